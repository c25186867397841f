//! Operands for benchmarks and checks.

use fastrand::Rng;
use zelith::{Array, DType, Result};

/// Floats from −1 to 1, or else integers of eight bits.
pub fn array(generator: &mut Rng, dtype: DType, shape: &[usize]) -> Result<Array> {
    let len = shape.iter().product();
    if dtype.is_float() {
        let values: Vec<f32> = (0..len).map(|_| 2.0 * generator.f32() - 1.0).collect();
        return Ok(Array::from_vec(shape, values)?.cast(dtype)?);
    }
    let mut bytes = vec![0; len];
    generator.fill(&mut bytes);
    Ok(Array::from_bytes(DType::I8, shape, bytes)?.cast(dtype)?)
}
