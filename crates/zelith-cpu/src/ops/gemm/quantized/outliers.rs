//! The few activations that are too large to share a block's scale, and so stay floats.
//!
//! A trained model has channels that are tens of times larger than the rest. Each would leave its
//! 31 neighbours only a few bits.

use std::ops::Range;

use super::codes::{BLOCK, Planes};
use super::factors::Factors;
use super::kernel::Kernel;
use super::panel::{Slab, Strip};
use super::simd::Simd;

/// Of a row's mean magnitude. Granite and SmolLM2 then have one to four outliers in a hundred
/// terms, without which the rounding's variance is two to fourteen times smaller.
const LIMIT: f32 = 4.0;

#[derive(Clone, Copy)]
pub(super) struct Outlier {
    row: usize,
    term: usize,
    value: f32,
}

/// Those of some rows.
#[derive(Default)]
pub(super) struct Outliers(Vec<Outlier>);

impl Outliers {
    /// Leaves zeros in their place. A row that is not finite has none.
    pub fn take_from(&mut self, row: usize, blocks: &mut [[f32; BLOCK]]) {
        let mut sums = [0.0; BLOCK];
        for block in blocks.iter() {
            sums.iter_mut().zip(block).for_each(|(sum, value)| *sum += value.abs());
        }
        let limit = LIMIT * sums.iter().sum::<f32>() / (blocks.len() * BLOCK) as f32;
        for (place, block) in blocks.iter_mut().enumerate() {
            // Without an early exit, this test takes whole vectors.
            if !block.iter().fold(false, |any, value| any | (value.abs() > limit)) {
                continue;
            }
            for (term, value) in (place * BLOCK..).zip(block) {
                if value.abs() > limit {
                    self.0.push(Outlier { row, term, value: std::mem::take(value) });
                }
            }
        }
    }

    /// Must follow the last row, so that those of a slab are neighbours.
    pub fn sort(&mut self) {
        self.0.sort_unstable_by_key(|it| it.term);
    }

    pub fn within(&self, terms: &Range<usize>) -> &[Outlier] {
        let first_from = |term: usize| self.0.partition_point(|it| it.term < term);
        &self.0[first_from(terms.start)..first_from(terms.end)]
    }
}

impl<S: Simd> Kernel<S> {
    /// Adds each outlier's product with a strip of `slab` to the sum for its row.
    pub fn add_outliers<P: Planes>(
        &self,
        outliers: &[Outlier],
        (slab, strip): (&Slab, Strip<S::Vector>),
        [scales, offsets]: &Factors<S::Vector>,
        sums: &mut [S::Vector],
    ) {
        let simd = self.simd;
        simd.run(
            #[inline(always)]
            move || {
                let zero = simd.splat_float(self.stored_zero as f32);
                for &Outlier { row, term, value } in outliers {
                    let term = term - slab.blocks.start * BLOCK;
                    let group = if self.in_halves { term / (BLOCK / 2) } else { term / BLOCK };
                    let code = simd.to_float(strip.code::<S, P>(simd, term, self.table));
                    let offset = if self.has_offsets { offsets[group] } else { simd.splat(0) };
                    let weight = simd.mul_add(simd.sub(code, zero), scales[group], offset);
                    sums[row] = simd.mul_add(weight, simd.splat_float(value), sums[row]);
                }
            },
        );
    }
}
