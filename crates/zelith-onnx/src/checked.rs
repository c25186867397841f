//! ONNX's integers as element types and shapes, where they are valid ones.

use zelith_ops::{DType, check_shape};

use crate::error::{Result, require};

/// ONNX's name for a type that the graph lacks.
#[derive(Debug, thiserror::Error)]
#[error("the element type {0}")]
pub struct OtherType(pub String);

/// The type with this code.
pub fn dtype(code: i64) -> Result<DType, OtherType> {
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
        _ => return Err(OtherType(format!("number {code}"))),
    };
    Err(OtherType(name.into()))
}

/// These lengths as a shape, if a tensor can have it.
pub fn shape(dims: &[i64]) -> Result<Vec<usize>> {
    let length = |&len: &i64| usize::try_from(len.max(0)).unwrap_or(usize::MAX);
    let shape: Vec<usize> = dims.iter().map(length).collect();
    check_shape(&shape)?;
    require!(dims.iter().all(|&len| len >= 0), "the shape {dims:?} has a negative length");
    Ok(shape)
}

/// As [`shape`], for one axis.
pub fn length(len: i64) -> Result<usize> {
    Ok(shape(&[len])?[0])
}
