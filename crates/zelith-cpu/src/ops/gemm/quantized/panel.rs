//! A strip of weights in the first-level cache: some terms of one vector of columns.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use zelith_ops::Blocks;

use super::codes::{BLOCK, MAX_DEPTH, Planes, QUADS, quads};
use super::factors::{Factors, Formula, PerGroup};
use super::simd::{Simd, fetch};
use super::weights::{Band, Part};
use crate::memory::LINE;

/// Where some terms of a matrix lie, in every column.
pub(super) struct Slab<'a> {
    /// Counted from the start of a column.
    pub blocks: Range<usize>,
    planes: (Band<'a>, Option<Band<'a>>),
    formulas: [Option<Formula<'a>>; 2],
}

impl<'a> Slab<'a> {
    pub fn new(blocks: Blocks, parts: &[Part<'a>], terms: &Range<usize>) -> Self {
        let format = blocks.format;
        let formula = |formula| Formula::new(blocks, formula, parts, terms);
        Self {
            blocks: terms.start / BLOCK..terms.end / BLOCK,
            planes: (parts[0].band(terms), (format.planes.len() > 1).then(|| parts[1].band(terms))),
            formulas: [Some(formula(format.scale)), format.offset.map(formula)],
        }
    }
}

/// Room for a strip's planes, with a column in each lane.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Panel<V> {
    tables: [PerGroup<V>; 3],
    /// The words of the second plane, which has at most two bits.
    high: [V; MAX_DEPTH / 16],
    low: [V; MAX_DEPTH / 4],
    spare: [V; MAX_DEPTH / 4],
}

// SAFETY: these are arrays of `V` alone, so any bits will do and there is no padding.
unsafe impl<V: Pod> Zeroable for Panel<V> {}
// SAFETY: as above.
unsafe impl<V: Pod> Pod for Panel<V> {}

/// The planes of the strip that a panel has read.
#[derive(Clone, Copy)]
pub(super) struct Strip<'a, V> {
    panel: &'a Panel<V>,
    /// The half of a later strip's first plane that is yet to be fetched. Reading and multiplying
    /// each fetch their share, so that the memory never rests.
    ahead: *const u8,
}

impl<V: Copy> Panel<V> {
    /// Reads a strip's planes, and writes its scales and offsets to `factors`.
    #[inline(always)]
    pub fn read<S: Simd<Vector = V>>(
        &mut self,
        simd: S,
        slab: &Slab,
        columns: &Range<usize>,
        factors: &mut Factors<V>,
    ) -> Strip<'_, V> {
        let (low, high) = &slab.planes;
        simd.run(
            #[inline(always)]
            || {
                for (formula, out) in slab.formulas.iter().zip(factors) {
                    if let Some(formula) = formula {
                        formula.evaluate(simd, columns, out, &mut self.tables);
                    }
                }
                low.transpose::<S, 2>(simd, columns, &mut self.low, &mut self.spare);
                if let Some(high) = high {
                    high.transpose::<S, 1>(simd, columns, &mut self.high, &mut self.spare);
                }
            },
        );
        let ahead = low.ahead(columns.start, S::LANES).wrapping_add(low.entries * S::LANES / 2);
        Strip { panel: self, ahead }
    }
}

impl<V: Copy> Strip<'_, V> {
    /// The quads of one of its blocks.
    #[inline(always)]
    pub fn quads<S: Simd<Vector = V>, P: Planes>(
        self,
        simd: S,
        block: usize,
        table: [u8; 16],
    ) -> [V; QUADS] {
        let share = P::LOW * size_of::<V>() / 2;
        for line in 0..share.div_ceil(LINE) {
            fetch(self.ahead.wrapping_add(block * share + line * LINE));
        }
        let Panel { low, high, .. } = self.panel;
        let planes = [&low[block * P::LOW..][..P::LOW], &high[block * P::HIGH..][..P::HIGH]];
        quads::<S, P>(simd, planes, table)
    }

    /// The byte that a quad has for one term, alone in its lane.
    #[inline(always)]
    pub fn code<S: Simd<Vector = V>, P: Planes>(self, simd: S, term: usize, table: [u8; 16]) -> V {
        let (low, high) = (term * P::LOW, term * P::HIGH);
        let code = simd.field(self.panel.low[low / 32], low as u32 % 32, (1 << P::LOW) - 1);
        match P::HIGH {
            0 if P::LOOKS_UP => simd.and(simd.look_up(code, table), simd.splat(0xff)),
            0 => code,
            _ => {
                let word = self.panel.high[high / 32];
                let above = simd.field(word, high as u32 % 32, (1 << P::HIGH) - 1);
                simd.or(code, simd.shift_left(above, P::LOW as u32))
            }
        }
    }
}
