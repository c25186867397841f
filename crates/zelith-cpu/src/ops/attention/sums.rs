//! Weighted values under a running softmax.

use multiversion::multiversion;

use crate::ops::normalize::exponentiate;
use crate::real::{Real, largest};
use crate::{Result, try_zeros};

/// What some rows have made of the keys so far.
pub(super) struct Sums<T> {
    /// Row by row.
    pub values: Vec<T>,
    pub softmaxes: Vec<Running<T>>,
    width: usize,
}

impl<T: Real> Sums<T> {
    pub fn new(rows: usize, width: usize) -> Result<Self> {
        let softmaxes = vec![Running { largest: T::neg_infinity(), sum: T::zero() }; rows];
        Ok(Self { values: try_zeros(rows * width)?, softmaxes, width })
    }

    /// Turns further scores of a row into weights. The caller adds their values.
    pub fn absorb(&mut self, row: usize, scale: T, scores: &mut [T], mask: &[T]) {
        let values = &mut self.values[row * self.width..][..self.width];
        absorb(&mut self.softmaxes[row], scale, scores, mask, values);
    }

    /// With what the same rows made of other keys.
    #[cfg(target_arch = "x86_64")]
    pub fn joined(mut self, other: Self) -> Self {
        let rows = self.values.chunks_mut(self.width).zip(other.values.chunks(self.width));
        for ((values, more), (mine, theirs)) in
            rows.zip(self.softmaxes.iter_mut().zip(other.softmaxes))
        {
            let largest = mine.largest.max(theirs.largest);
            let [a, b] =
                [mine.largest, theirs.largest].map(|it| (it - shift(largest)).exponential());
            *mine = Running { largest, sum: mine.sum * a + theirs.sum * b };
            values.iter_mut().zip(more).for_each(|(x, &y)| *x = *x * a + y * b);
        }
        self
    }
}

/// What is subtracted from a row's scores.
#[inline(always)]
fn shift<T: Real>(largest: T) -> T {
    if largest == T::neg_infinity() { T::zero() } else { largest }
}

/// The softmax of the scores so far.
#[derive(Clone, Copy)]
pub(super) struct Running<T> {
    largest: T,
    pub sum: T,
}

/// Turns further scores into weights, and rescales the result so far to match them.
#[multiversion(targets("x86_64+avx2"))]
fn absorb<T: Real>(
    softmax: &mut Running<T>,
    scale: T,
    scores: &mut [T],
    mask: &[T],
    result: &mut [T],
) {
    for (score, &mask) in scores.iter_mut().zip(mask) {
        *score = *score * scale + mask;
    }
    let largest = largest(scores).max(softmax.largest);
    let shift = shift(largest);
    let decay = (softmax.largest - shift).exponential();
    *softmax = Running { largest, sum: softmax.sum * decay + exponentiate(scores, shift) };
    for value in result {
        *value *= decay;
    }
}
