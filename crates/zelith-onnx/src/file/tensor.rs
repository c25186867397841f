//! ONNX's stored tensors as arrays.

use zelith_cpu::{Array, Bytes};
use zelith_ops::DType;

use super::external::ExternalFiles;
use super::proto;
use crate::checked::shape;
use crate::error::Result;
use crate::narrow::{NarrowType, PackedArray};

/// However it is stored, it is stored as a vector of `u8` would be.
pub fn packed(
    tensor: proto::Tensor,
    kind: NarrowType,
    files: &mut ExternalFiles,
) -> Result<PackedArray> {
    let shape = shape(&tensor.dims)?;
    let len = shape.iter().product::<usize>().div_ceil(kind.per_byte());
    let bytes = array(proto::Tensor { dims: vec![len as i64], ..tensor }, DType::U8, files)?;
    Ok(PackedArray { bytes, kind, shape })
}

/// The tensor's values, still where they lie in the file unless they are stored as varints.
pub fn array(tensor: proto::Tensor, dtype: DType, files: &mut ExternalFiles) -> Result<Array> {
    let shape = shape(&tensor.dims)?;
    let size = dtype.size();
    let low_bytes = |value: u64| value.to_le_bytes().into_iter().take(size);
    let joined = |runs: &[Bytes]| match runs {
        [run] => run.clone(),
        _ => runs.concat().into(),
    };
    let data = match (tensor.raw, dtype) {
        _ if tensor.is_external => {
            files.read(&tensor.external, shape.iter().product::<usize>() * size)?
        }
        (Some(raw), _) => raw,
        (_, DType::F32) => joined(&tensor.floats),
        (_, DType::F64) => joined(&tensor.doubles),
        (_, DType::I64) => tensor.signed_values.iter().flat_map(|&v| low_bytes(v as u64)).collect(),
        (_, DType::U32 | DType::U64) => {
            tensor.unsigned_values.into_iter().flat_map(low_bytes).collect()
        }
        _ => tensor.narrow_values.iter().flat_map(|&v| low_bytes(v as u64)).collect(),
    };
    if dtype == DType::Bool && data.iter().any(|&byte| byte > 1) {
        return Ok(Array::from_vec(&shape, data.iter().map(|&byte| byte != 0).collect())?);
    }
    Ok(Array::from_bytes(dtype, &shape, data)?)
}
