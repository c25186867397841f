//! The floating-point lanes, and the arithmetic that only they have.

use num_traits::{AsPrimitive, Float};

use crate::lanes::{BLOCK, Lane, fold};
use crate::matrix::{Matrix, multiply_f32, multiply_f64};
use crate::microkernel::Word;

/// A floating-point lane.
pub(crate) trait Real: Lane + Float + AsPrimitive<f64> {
    fn of(value: f64) -> Self;
    fn exponential(self) -> Self;
    /// Does the work of [`Matrix::multiply`].
    fn multiply(factors: [Matrix<Self>; 2], out: &mut [Self], accumulate: bool);
}

impl Real for f32 {
    #[inline(always)]
    fn of(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn exponential(self) -> Self {
        crate::math::exp(self)
    }

    fn multiply(factors: [Matrix<Self>; 2], out: &mut [Self], accumulate: bool) {
        multiply_f32(factors, out, accumulate);
    }
}

impl Real for f64 {
    fn of(value: f64) -> Self {
        value
    }

    fn exponential(self) -> Self {
        self.exp()
    }

    fn multiply(factors: [Matrix<Self>; 2], out: &mut [Self], accumulate: bool) {
        multiply_f64(f64::microkernel(), factors, out, accumulate);
    }
}

impl<T: Real> Matrix<'_, T> {
    /// Writes `self · right` to the row-major `out`, or adds it if `accumulate`.
    pub fn multiply(self, right: Self, out: &mut [T], accumulate: bool) {
        let ([m, k], [depth, n]) = (self.shape(), right.shape());
        assert!(k == depth && out.len() == m * n);
        T::multiply([self, right], out, accumulate);
    }
}

/// The sum of `term` over `values`. Blocks are added in `f64`, so that long rows stay accurate.
#[inline(always)]
pub(crate) fn sum<T: Real>(values: &[T], term: impl Fn(T) -> T) -> f64 {
    let mut total = 0.0;
    for block in values.chunks(BLOCK) {
        total += fold::<_, 16>(block, T::zero(), &term, |a, b| a + b).as_();
    }
    total
}

/// The largest value that is not NaN, or -∞.
#[inline(always)]
pub(crate) fn largest<T: Real>(values: &[T]) -> T {
    fold::<_, 16>(values, T::neg_infinity(), |x| x, |a, b| if b > a { b } else { a })
}
