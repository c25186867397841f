//! How large an array's values are, which tells whether a narrower type can hold them.

use multiversion::multiversion;
use rayon::prelude::*;

use crate::Array;
use crate::lanes::{BLOCK, fold, with_types};
use crate::pieces::pieces;
use crate::real::Real;
use crate::storage::Source;

/// About how many elements are worth handing to another thread.
const TASK_ELEMENTS: usize = 1 << 18;

/// A summary of an array of floats.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Magnitudes {
    /// The largest finite absolute value, or zero.
    pub largest: f64,
    /// How many values are infinite or NaN.
    pub non_finite: usize,
}

impl Magnitudes {
    fn join(self, other: Self) -> Self {
        Self {
            largest: self.largest.max(other.largest),
            non_finite: self.non_finite + other.non_finite,
        }
    }
}

impl Array {
    /// Reads every element once.
    #[doc(hidden)]
    pub fn magnitudes(&self) -> Magnitudes {
        let source = Source::new(&self.layout(), self.bytes());
        let task = |task: usize| {
            let first = task * TASK_ELEMENTS;
            let len = TASK_ELEMENTS.min(self.len() - first);
            with_types!(self.dtype().computed_as(), T => {
                let (mut block, mut all) = ([T::default(); BLOCK], Magnitudes::default());
                for range in pieces(len, BLOCK) {
                    let values = &mut block[..range.len()];
                    source.read(first + range.start, values);
                    all = all.join(of_block(values));
                }
                all
            }; F32: f32; f64)
        };
        match self.len().div_ceil(TASK_ELEMENTS) {
            1 => task(0),
            tasks => {
                (0..tasks).into_par_iter().map(task).reduce(Default::default, Magnitudes::join)
            }
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn of_block<T: Real>(values: &[T]) -> Magnitudes {
    let is_finite = |x: T| x.abs() < T::infinity();
    let finite_size = |x: T| if is_finite(x) { x.abs() } else { T::zero() };
    let largest = fold::<_, 16>(values, T::zero(), finite_size, |a, b| if b > a { b } else { a });
    let non_finite: u32 = values.iter().map(|&x| u32::from(!is_finite(x))).sum();
    Magnitudes { largest: largest.as_(), non_finite: non_finite as usize }
}

#[cfg(test)]
mod tests {
    use zelith_ops::DType;

    use super::*;

    #[test]
    fn every_task_counts_in_every_float_type() {
        let mut values = vec![0.5; 2 * TASK_ELEMENTS + 3];
        (values[0], values[TASK_ELEMENTS]) = (f64::NAN, -384.0);
        values[2 * TASK_ELEMENTS + 2] = f64::NEG_INFINITY;
        let array = Array::from_vec(&[values.len()], values).unwrap();
        for dtype in [DType::F64, DType::F32, DType::F16, DType::BF16] {
            let found = array.cast(dtype).unwrap().magnitudes();
            assert_eq!(found, Magnitudes { largest: 384.0, non_finite: 2 });
        }
        assert_eq!(Array::zeros(DType::F32, &[0]).unwrap().magnitudes(), Magnitudes::default());
    }
}
