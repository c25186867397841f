//! `.npy` files, which hold one array.

use std::io::{Read, Write};

use zelith_cpu::Array;
use zelith_ops::{DType, Layout};

use crate::Error;
use crate::header::{self, Header};

/// Whether NumPy has this type. It lacks `bf16` and the 8-bit floats.
pub fn can_store(dtype: DType) -> bool {
    header::type_code(dtype).is_some()
}

/// Reads one `.npy` array, and leaves `reader` just after it.
pub fn read(mut reader: impl Read) -> Result<Array, Error> {
    let header = Header::read(&mut reader)?;
    let Header { dtype, ref shape, .. } = header;
    let wanted = header.data_bytes()?;
    let mut data = Vec::new();
    let found = reader.take(wanted as u64).read_to_end(&mut data)?;
    if found < wanted {
        return Err(Error::Truncated { wanted, found });
    }
    if header.swapped {
        data.chunks_exact_mut(dtype.size()).for_each(<[u8]>::reverse);
    }
    if dtype == DType::Bool {
        data.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
    let array = Array::from_bytes(dtype, shape, data)?;
    if !header.fortran_order || array.len() < 2 {
        return Ok(array);
    }
    let reversed: Vec<usize> = shape.iter().rev().copied().filter(|&len| len > 1).collect();
    let mut transposed = Layout::contiguous(dtype, &reversed);
    transposed.shape.reverse();
    transposed.strides.reverse();
    Ok(array.gather(&transposed)?.reshape(shape)?)
}

/// Writes `array` in the `.npy` format. Its type must be one that NumPy [can store](can_store).
pub fn write(mut writer: impl Write, array: &Array) -> Result<(), Error> {
    writer.write_all(&header::encode(array.dtype(), array.shape())?)?;
    Ok(writer.write_all(array.bytes())?)
}
