//! The input that a model with random operators takes after its own, anew in each run.

use zelith_cpu::Array;
use zelith_ops::DType;

/// Its name, which no model's input is likely to have.
pub const NAME: &str = "\0random key";

pub(crate) const DTYPE: DType = DType::U32;

/// The seed's low and high word, and the run's number. They are one row, so that no split of a
/// batch takes them for three.
pub(crate) const SHAPE: [usize; 2] = [1, 3];

/// Its value in one of the runs with this seed.
pub fn for_run(seed: u64, run: u32) -> Array {
    Array::from_slice(&SHAPE, &[seed as u32, (seed >> 32) as u32, run]).expect("three words fit")
}
