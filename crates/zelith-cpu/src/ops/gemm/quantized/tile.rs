//! Sums one tile: walks its columns in strips, with the loops for its format.

use std::array::from_fn;
use std::ops::Range;

use bytemuck::{Zeroable, bytes_of, cast_slice};
use zelith_ops::{Blocks, CodeValues};

use super::codes::{BLOCK, Bits, MAX_DEPTH, Planes, QUADS, SUPER_BLOCK};
use super::factors::{Factors, group_of};
use super::kernel::{Block, Expanded, Kernel, WIDTH};
use super::outliers::{Outlier, Outliers};
use super::panel::{Panel, Slab, Strip};
use super::simd::Simd;
use super::weights::Part;
use crate::pieces::pieces;
use crate::scratch::Scratch;

/// The most terms of a strip that is expanded to bytes. They must stay in the first-level cache.
const MAX_EXPANDED: usize = 768;

type Vector<S> = <S as Simd>::Vector;
type Quads<S> = [[Vector<S>; WIDTH]; QUADS];
type Expand<S> = fn(&Kernel<S>, Strip<Vector<S>>, usize, &mut [Quads<S>]);
type AddRow<S, B> = fn(&Kernel<S>, &[B], Strip<Vector<S>>, &Factors<Vector<S>>, &mut Vector<S>);
type AddRows<S, B> = fn(&Kernel<S>, (&[B], usize), &Expanded<Vector<S>>, &mut [[Vector<S>; WIDTH]]);
type AddOutliers<S> =
    fn(&Kernel<S>, &[Outlier], (&Slab, Strip<Vector<S>>), &Factors<Vector<S>>, &mut [Vector<S>]);

/// Rows of activations, ready for the loops.
pub(super) struct Rows<B> {
    /// Each row's follow the last's.
    pub blocks: Scratch<B>,
    pub outliers: Outliers,
}

/// The loops of one format.
pub(super) struct Loops<S: Simd, B> {
    blocks: Blocks,
    pub kernel: Kernel<S>,
    add_row: Option<AddRow<S, B>>,
    expand: Expand<S>,
    add_rows: AddRows<S, B>,
    add_outliers: AddOutliers<S>,
}

impl<S: Simd, B: Block<S>> Loops<S, B> {
    /// `None` if there are none for the format's planes.
    pub fn new(simd: S, blocks: Blocks) -> Option<Self> {
        Some(match (blocks.format.planes, blocks.format.values) {
            ([4], CodeValues::Table(_)) => Self::of::<Bits<4, 0, true>>(simd, blocks),
            ([8], _) => Self::of::<Bits<8, 0, false>>(simd, blocks),
            ([4], _) => Self::of::<Bits<4, 0, false>>(simd, blocks),
            ([4, 1], _) => Self::of::<Bits<4, 1, false>>(simd, blocks),
            ([4, 2], _) => Self::of::<Bits<4, 2, false>>(simd, blocks),
            ([2], _) => Self::of::<Bits<2, 0, false>>(simd, blocks),
            ([2, 1], _) => Self::of::<Bits<2, 1, false>>(simd, blocks),
            _ => return None,
        })
    }

    fn of<P: Planes>(simd: S, blocks: Blocks) -> Self {
        let (table, zero) = match blocks.format.values {
            CodeValues::Table(values) => (values.map(|value| (value as u8).wrapping_add(128)), 128),
            CodeValues::Minus(zero) => ([0; 16], i32::from(zero)),
        };
        let kernel = Kernel {
            simd,
            bits: P::LOW,
            table,
            zero: if B::SATURATES && P::IS_WIDE { zero - 128 } else { zero },
            stored_zero: zero,
            in_halves: group_of(blocks) < BLOCK,
            has_offsets: blocks.format.offset.is_some(),
        };
        Self {
            blocks,
            kernel,
            // With floats one row is bound by arithmetic, and wants two vectors of sums at once.
            add_row: if const { B::STEPS == 1 } { Some(Kernel::add_row::<B, P>) } else { None },
            expand: Kernel::expand::<P>,
            add_rows: if const { B::SATURATES && P::IS_WIDE } {
                Kernel::add_rows::<B, true>
            } else {
                Kernel::add_rows::<B, false>
            },
            add_outliers: Kernel::add_outliers::<P>,
        }
    }

    /// Writes the row-major sums of some rows with these columns.
    ///
    /// The outliers have sums of their own, so that no slab's length decides the order of the terms.
    pub fn sum(&self, parts: &[Part], rows: &Rows<B>, columns: &Range<usize>, sums: &mut [f32]) {
        parts.iter().rev().for_each(|part| part.fetch_first(columns.start));
        let depth = rows.blocks.len() * BLOCK / (sums.len() / columns.len());
        let slabs = |most: usize| -> Vec<(Slab, &[Outlier])> {
            let even = depth.div_ceil(depth.div_ceil(most)).next_multiple_of(SUPER_BLOCK);
            let slab =
                |terms| (Slab::new(self.blocks, parts, &terms), rows.outliers.within(&terms));
            pieces(depth, even).map(slab).collect()
        };
        match self.add_row {
            Some(add_row) if sums.len() == columns.len() => {
                self.sum_row(add_row, &slabs(MAX_DEPTH), &rows.blocks, columns, sums)
            }
            _ => self.sum_rows(&slabs(MAX_EXPANDED), (&rows.blocks, depth / BLOCK), columns, sums),
        }
    }

    fn sum_row(
        &self,
        add_row: AddRow<S, B>,
        slabs: &[(Slab, &[Outlier])],
        row: &[B],
        columns: &Range<usize>,
        sums: &mut [f32],
    ) {
        let (mut panel, mut factors) = (Scratch::<Panel<_>>::small(1), Scratch::small(1));
        let (panel, factors) = (&mut panel[0], &mut factors[0]);
        for (first, out) in columns.clone().step_by(S::LANES).zip(sums.chunks_mut(S::LANES)) {
            let (mut sum, mut rest) = (S::Vector::zeroed(), [S::Vector::zeroed()]);
            for (slab, outliers) in slabs {
                let strip =
                    panel.read(self.kernel.simd, slab, &(first..first + out.len()), factors);
                add_row(&self.kernel, &row[slab.blocks.clone()], strip, factors, &mut sum);
                (self.add_outliers)(&self.kernel, outliers, (slab, strip), factors, &mut rest);
            }
            add_lanes(&sum, &rest[0], out);
        }
    }

    fn sum_rows(
        &self,
        slabs: &[(Slab, &[Outlier])],
        (rows, pitch): (&[B], usize),
        columns: &Range<usize>,
        sums: &mut [f32],
    ) {
        let (mut panel, mut factors) = (Scratch::<Panel<_>>::small(1), Scratch::small(WIDTH));
        let mut quads = Scratch::<Quads<S>>::small(MAX_EXPANDED / BLOCK);
        let height = rows.len() / pitch;
        let mut totals = Scratch::<[S::Vector; WIDTH]>::small(height);
        let mut rests: [_; WIDTH] = from_fn(|_| Scratch::<S::Vector>::small(height));
        let (panel, factors, totals) = (&mut panel[0], &mut *factors, &mut *totals);
        for stretch in pieces(columns.len(), WIDTH * S::LANES) {
            totals.fill(Zeroable::zeroed());
            rests.iter_mut().for_each(|rests| rests.fill(Zeroable::zeroed()));
            for (slab, outliers) in slabs {
                let quads = &mut quads[..slab.blocks.len()];
                for (side, lanes) in pieces(stretch.len(), S::LANES).enumerate() {
                    let first = columns.start + stretch.start + lanes.start;
                    let lanes = first..first + lanes.len();
                    let strip = panel.read(self.kernel.simd, slab, &lanes, &mut factors[side]);
                    (self.expand)(&self.kernel, strip, side, quads);
                    let (factors, rests) = (&factors[side], &mut rests[side]);
                    (self.add_outliers)(&self.kernel, outliers, (slab, strip), factors, rests);
                }
                let expanded = Expanded { quads, factors: [&factors[0], &factors[1]] };
                (self.add_rows)(
                    &self.kernel,
                    (&rows[slab.blocks.start..], pitch),
                    &expanded,
                    totals,
                );
            }
            let rests = rests.each_ref().map(|rests| &**rests);
            for (row, sums) in sums.chunks_mut(columns.len()).enumerate() {
                add_lanes(&totals[row], &rests.map(|it| it[row]), &mut sums[stretch.clone()]);
            }
        }
    }
}

#[inline(always)]
fn add_lanes<V: bytemuck::Pod>(first: &V, second: &V, out: &mut [f32]) {
    let [first, second] = [first, second].map(|it| cast_slice::<_, f32>(bytes_of(it)));
    for ((out, first), second) in out.iter_mut().zip(first).zip(second) {
        *out = first + second;
    }
}
