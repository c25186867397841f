//! Products of a few rows with weights whose columns are contiguous, as a language model's are.
//!
//! Each weight is used once, so it goes from memory to a register, and is widened or expanded there.

use std::arch::x86_64::*;
use std::ops::{Range, RangeInclusive};

use bytemuck::cast;
use zelith_ops::{Encoding, Gemm, Layout};

use super::MAX_ROW_LEN;
use crate::avx2::{self, LANES, padded, total, with_widening};
use crate::formula::Operands;
use crate::ops::compressed::{LEAST_GROUP, symmetric_bits};
use crate::storage::Source;

const MAX_ROWS: usize = 4;
/// The bytes of one register.
const BLOCK: usize = 32;

/// One product that these loops suit, on a processor that has their instructions.
pub(super) struct Dots<'a> {
    operands: &'a Operands<'a>,
    encoding: Encoding,
    /// The bits of a code, unless the weights are dense.
    bits: Option<usize>,
    /// Each row of the left operand, as the loop wants it.
    rows: Vec<Vec<__m256>>,
}

impl<'a> Dots<'a> {
    pub fn new(gemm: &Gemm, operands: &'a Operands) -> Option<Self> {
        let (a, b, encoding) = (&operands.layouts[0], &operands.layouts[1], gemm.right.encoding);
        let &[1..=MAX_ROWS, k @ BLOCK..=MAX_ROW_LEN] = &a.shape[..] else { return None };
        let bits = match encoding {
            Encoding::Dense => None,
            // Only for one row of floats does this beat the loops that take any format.
            Encoding::Blocks(blocks) if a.shape[0] == 1 && !gemm.quantized_activations => {
                Some(symmetric_bits(blocks)?)
            }
            _ => return None,
        };
        let arrange: fn(&[f32]) -> Vec<__m256> = match bits {
            _ if !avx2::is_supported() || b.strides[0] != 1 => return None,
            _ if !avx2::widens(a.dtype) => return None,
            None if b.dtype == a.dtype => in_order,
            Some(4) => by_place::<4>,
            Some(8) => by_place::<8>,
            _ => return None,
        };
        let rows = operands.source(0).to_vec().chunks(k).map(arrange).collect();
        Some(Self { operands, encoding, bits, rows })
    }

    /// A few tiles for each thread, each worth handing over, and with scales that stay in cache.
    pub fn tile_width(&self) -> usize {
        const WEIGHTS: RangeInclusive<usize> = 1 << 15..=1 << 20;
        let (depth, columns) =
            (self.operands.layouts[0].shape[1], self.operands.layouts[1].shape[1]);
        let share = columns.div_ceil(2 * rayon::current_num_threads());
        share.clamp(WEIGHTS.start().div_ceil(depth), WEIGHTS.end().div_ceil(depth))
    }

    /// Writes the row-major sums of every row with these columns. `scales` is scratch space.
    pub fn sum(&self, columns: &Range<usize>, scales: &mut Vec<f32>, sums: &mut [f32]) {
        // SAFETY: `new` found all of these features.
        unsafe { self.sum_with_avx2(columns, scales, sums) }
    }

    #[target_feature(enable = "avx2,fma,f16c")]
    fn sum_with_avx2(&self, columns: &Range<usize>, scales: &mut Vec<f32>, sums: &mut [f32]) {
        let (b, bytes) = (&self.operands.layouts[1], self.operands.buffers[1]);
        let (size, depth) = (b.dtype.size(), self.operands.layouts[0].shape[1]);
        if let Encoding::Blocks(blocks) = self.encoding {
            self.read_scales(columns, blocks.group, scales);
        }
        let per_column = depth / LEAST_GROUP;
        for (place, column) in columns.clone().enumerate() {
            let start = b.offset.wrapping_add_signed(column as isize * b.strides[1]);
            let weights = &bytes[start * size..][..b.shape[0] * size];
            let scales = || &scales[place * per_column..][..per_column];
            for (row, x) in self.rows.iter().enumerate() {
                let lanes = match self.bits {
                    Some(4) => quantized::<4>(x, weights, scales()),
                    Some(_) => quantized::<8>(x, weights, scales()),
                    None => with_widening!(b.dtype, widen => dense(x, weights, widen)),
                };
                sums[row * columns.len() + place] = total(lanes);
            }
        }
    }

    /// For each of these columns, the scale of each run of [`LEAST_GROUP`] weights.
    fn read_scales(&self, columns: &Range<usize>, group: usize, scales: &mut Vec<f32>) {
        let by_column = self.operands.layouts[2].permuted(&[1, 0]);
        let mut repeated: Layout = by_column.sliced(0, columns.start, columns.len(), 1);
        repeated.shape.push(group / LEAST_GROUP);
        repeated.strides.push(0);
        scales.resize(repeated.elements(), 0.0);
        Source::new(&repeated, self.operands.buffers[2]).read(0, scales);
    }
}

fn in_order(row: &[f32]) -> Vec<__m256> {
    row.chunks(LANES).map(|values| cast(padded::<f32, LANES>(values))).collect()
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn dense<const N: usize>(
    x: &[__m256],
    weights: &[u8],
    widen: impl Fn([u8; N]) -> __m256,
) -> __m256 {
    const CHAINS: usize = 4;
    let mut sums = [_mm256_setzero_ps(); CHAINS];
    let (whole, ragged) = weights.as_chunks::<N>();
    let (steps, rest) = whole.as_chunks::<CHAINS>();
    for (weights, x) in steps.iter().zip(x.as_chunks::<CHAINS>().0) {
        for chain in 0..CHAINS {
            sums[chain] = _mm256_fmadd_ps(widen(weights[chain]), x[chain], sums[chain]);
        }
    }
    for (&weights, &x) in rest.iter().zip(&x[steps.len() * CHAINS..]) {
        sums[0] = _mm256_fmadd_ps(widen(weights), x, sums[0]);
    }
    if !ragged.is_empty() {
        sums[1] = _mm256_fmadd_ps(widen(padded(ragged)), x[whole.len()], sums[1]);
    }
    _mm256_add_ps(_mm256_add_ps(sums[0], sums[1]), _mm256_add_ps(sums[2], sums[3]))
}

/// A lane of a register of codes holds `32 / BITS` of them. A code is masked out where it lies, so
/// it comes multiplied by a power of two; only the top one is shifted down, to clear the sign bit.
///
/// For each register of codes, this gives the row's values for each place in a lane, divided by that
/// power, and then what the codes' midpoint takes from the sum.
fn by_place<const BITS: usize>(row: &[f32]) -> Vec<__m256> {
    let places = 32 / BITS;
    let mut arranged = Vec::with_capacity(row.len() / LANES * 2);
    for values in row.chunks(LANES * places) {
        let mut midpoints = [0f32; LANES];
        for place in 0..places {
            let weight = if place == places - 1 { 1.0 } else { (1u32 << (place * BITS)) as f32 };
            let lanes: [f32; LANES] = std::array::from_fn(|lane| {
                let value = values.get(lane * places + place).copied().unwrap_or(0.0);
                midpoints[lane] -= value * (1 << (BITS - 1)) as f32;
                value * weight.recip()
            });
            arranged.push(cast(lanes));
        }
        arranged.push(cast(midpoints));
    }
    arranged
}

#[inline]
#[target_feature(enable = "avx2,fma,f16c")]
fn quantized<const BITS: usize>(x: &[__m256], codes: &[u8], scales: &[f32]) -> __m256 {
    let places = 32 / BITS;
    let unscaled = |codes: [u8; BLOCK], x: &[__m256]| {
        let codes: __m256i = cast(codes);
        let top = _mm256_srlv_epi32(codes, _mm256_set1_epi32(32 - BITS as i32));
        let mut sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(top), x[places - 1], x[places]);
        for (place, &x) in x[..places - 1].iter().enumerate() {
            let mask = _mm256_set1_epi32(((1 << BITS) - 1) << (place * BITS));
            sum = _mm256_fmadd_ps(_mm256_cvtepi32_ps(_mm256_and_si256(codes, mask)), x, sum);
        }
        sum
    };
    let (blocks, half) = codes.as_chunks::<BLOCK>();
    let mut sum = _mm256_setzero_ps();
    // With 4 bits, each half of a register has a scale of its own.
    let steps = blocks.iter().zip(x.chunks_exact(places + 1)).zip(scales.chunks_exact(8 / BITS));
    for ((&codes, x), scales) in steps {
        let scales = _mm256_set_m128(_mm_set1_ps(scales[8 / BITS - 1]), _mm_set1_ps(scales[0]));
        sum = _mm256_fmadd_ps(unscaled(codes, x), scales, sum);
    }
    if !half.is_empty() {
        let last = unscaled(padded(half), &x[blocks.len() * (places + 1)..]);
        sum = _mm256_fmadd_ps(last, _mm256_set1_ps(scales[scales.len() - 1]), sum);
    }
    sum
}
