//! Products of a few rows with weights whose rows are contiguous, as an ONNX decoder's are.
//!
//! Each weight is used once, so the time goes into fetching it. The weights are read where they lie
//! and in their order, and a multiple of each row is added to sums that stay in cache.

use std::arch::x86_64::*;
use std::ops::Range;

use bytemuck::cast;
use zelith_ops::Encoding;

use super::MAX_ROW_LEN;
use crate::avx2::{self, LANES, padded, with_widening};
use crate::formula::Operands;
use crate::pieces::pieces;

/// More rows repay packing the weights.
const MAX_ROWS: usize = 3;
/// How many rows of weights are added in one pass over the sums.
const STEP: usize = 4;
/// Narrower weights would mostly take the slow path for a ragged end.
const MIN_WIDTH: usize = 64;

/// One product that this loop suits, on a processor that has its instructions.
pub(super) struct Axpys<'a> {
    operands: &'a Operands<'a>,
    /// The left operand, row-major.
    factors: Vec<f32>,
}

impl<'a> Axpys<'a> {
    pub fn new(encoding: Encoding, operands: &'a Operands) -> Option<Self> {
        let (a, b) = (&operands.layouts[0], &operands.layouts[1]);
        let suits = encoding == Encoding::Dense
            && matches!(a.shape[..], [1..=MAX_ROWS, 1..=MAX_ROW_LEN])
            && matches!((&b.shape[..], &b.strides[..]), ([_, (MIN_WIDTH..)], [(0..), 1]))
            && avx2::widens(a.dtype)
            && a.dtype == b.dtype;
        (suits && avx2::is_supported())
            .then(|| Self { operands, factors: operands.source(0).to_vec() })
    }

    /// As wide as the threads and the first-level cache allow, since long runs are fetched fastest.
    pub fn widest_tile(&self) -> usize {
        4096 / self.operands.layouts[0].shape[0]
    }

    /// Writes the row-major sums of every row with these columns.
    pub fn sum(&self, columns: &Range<usize>, sums: &mut [f32]) {
        // SAFETY: `new` found all of these features.
        unsafe { self.sum_with_avx2(columns, sums) }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn sum_with_avx2(&self, columns: &Range<usize>, sums: &mut [f32]) {
        let dtype = self.operands.layouts[1].dtype;
        with_widening!(dtype, widen => self.sum_widened(columns, sums, widen));
    }

    #[inline]
    #[target_feature(enable = "avx2,fma,f16c")]
    fn sum_widened<const N: usize>(
        &self,
        columns: &Range<usize>,
        sums: &mut [f32],
        widen: impl Fn([u8; N]) -> __m256 + Copy,
    ) {
        let (b, bytes) = (&self.operands.layouts[1], self.operands.buffers[1]);
        let (depth, size) = (b.shape[0], N / LANES);
        let pitch = b.strides[0] as usize * size;
        let first = (b.offset + columns.start) * size;
        let weights = |row: usize| &bytes[first + row * pitch..][..columns.len() * size];
        sums.fill(0.0);
        for terms in pieces(depth, STEP) {
            for (factors, sums) in self.factors.chunks(depth).zip(sums.chunks_mut(columns.len())) {
                let term = |row: usize| (factors[row], weights(row));
                if terms.len() == STEP {
                    let terms: [_; STEP] = std::array::from_fn(|row| term(terms.start + row));
                    add_rows(terms, STEP * pitch, sums, widen);
                } else {
                    terms.clone().for_each(|row| add_rows([term(row)], 0, sums, widen));
                }
            }
        }
    }
}

/// Adds a multiple of each row to `sums`, and fetches the weights that lie `ahead` bytes further.
#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn add_rows<const ROWS: usize, const N: usize>(
    terms: [(f32, &[u8]); ROWS],
    ahead: usize,
    sums: &mut [f32],
    widen: impl Fn([u8; N]) -> __m256,
) {
    let (whole, ragged) = sums.as_chunks_mut::<LANES>();
    let count = whole.len();
    let rows =
        terms.map(|(factor, row)| (_mm256_set1_ps(factor), &row.as_chunks::<N>().0[..count]));
    for (place, sum) in whole.iter_mut().enumerate() {
        let mut lanes = cast(*sum);
        for (factor, row) in &rows {
            _mm_prefetch::<_MM_HINT_T0>(row[place].as_ptr().wrapping_add(ahead).cast());
            lanes = _mm256_fmadd_ps(widen(row[place]), *factor, lanes);
        }
        *sum = cast(lanes);
    }
    if ragged.is_empty() {
        return;
    }
    for (factor, row) in terms {
        let weights: [f32; LANES] = cast(widen(padded(&row[count * N..])));
        ragged
            .iter_mut()
            .zip(weights)
            .for_each(|(sum, weight)| *sum = weight.mul_add(factor, *sum));
    }
}
