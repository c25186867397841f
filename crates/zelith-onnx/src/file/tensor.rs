//! ONNX's element types, and its stored tensors as arrays.

use zelith_cpu::{Array, Bytes};
use zelith_ops::{DType, MAX_ELEMENTS, MAX_RANK};

use super::external::ExternalFiles;
use super::proto;
use crate::error::{Result, require};
use crate::narrow::{NarrowType, PackedArray};

/// The type with this code, or else ONNX's name for it.
pub fn dtype(code: i64) -> Result<DType, String> {
    let name = match code {
        1 => return Ok(DType::F32),
        2 => return Ok(DType::U8),
        3 => return Ok(DType::I8),
        4 => return Ok(DType::U16),
        5 => return Ok(DType::I16),
        6 => return Ok(DType::I32),
        7 => return Ok(DType::I64),
        9 => return Ok(DType::Bool),
        10 => return Ok(DType::F16),
        11 => return Ok(DType::F64),
        12 => return Ok(DType::U32),
        13 => return Ok(DType::U64),
        16 => return Ok(DType::BF16),
        17 => return Ok(DType::F8E4M3),
        19 => return Ok(DType::F8E5M2),
        8 => "string",
        14 => "complex64",
        15 => "complex128",
        18 => "float8e4m3fnuz",
        20 => "float8e5m2fnuz",
        21 => "uint4",
        22 => "int4",
        23 => "float4e2m1",
        24 => "float8e8m0",
        25 => "uint2",
        26 => "int2",
        27 => "float6e2m3",
        28 => "float6e3m2",
        _ => return Err(format!("the element type number {code}")),
    };
    Err(format!("the element type {name}"))
}

/// These lengths as a shape, if a tensor can have it.
pub fn shape(dims: &[i64]) -> Result<Vec<usize>> {
    require!(dims.len() <= MAX_RANK, "{} axes are too many: the limit is {MAX_RANK}", dims.len());
    require!(dims.iter().all(|&len| len >= 0), "the shape {dims:?} has a negative length");
    require!(
        dims.iter().fold(1i64, |count, &len| count.saturating_mul(len.max(1)))
            <= MAX_ELEMENTS as i64,
        "the shape {dims:?} is too large: the limit is {MAX_ELEMENTS} elements"
    );
    Ok(dims.iter().map(|&len| len as usize).collect())
}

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
