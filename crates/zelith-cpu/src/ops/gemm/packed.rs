//! Dense products on the microkernel. The right operand is packed a block at a time, so that no
//! second copy of the weights is kept, and the next block is fetched meanwhile.

use bytemuck::{cast_slice, cast_slice_mut};
use zelith_ops::{DType, Layout};

use super::{Block, Job, MAX_WIDTH, Sizes};
use crate::Result;
use crate::allocation::try_resize;
use crate::formula::Operands;
use crate::lanes::Lane;
use crate::matrix::submatrix;
use crate::microkernel::{
    Left, Microkernel, Prefetch, Product, Right, RowStarts, SLACK, Word, row_pitch,
};
use crate::ops::compressed::Matrices;
use crate::ops::tiles::even_size;
use crate::pieces::pieces;
use crate::scratch::Scratch;
use crate::storage::{Run, Source, load_run};

/// The most rows of words in a packed block. A strip of them stays in the first-level cache.
const MAX_PACKED_ROWS: usize = 192;

/// With few rows on the left, the time goes into fetching the right operand, which small blocks
/// keep closer. This many is the least.
const MIN_PACKED_ROWS: usize = 32;

/// The width of the widest strip.
const COLUMN_STEP: usize = 64;

/// A block of an operand, as a layout of two axes and its buffer.
#[derive(Clone, Copy)]
pub(super) struct Operand<'a> {
    pub layout: &'a Layout,
    pub bytes: &'a [u8],
}

impl<'a> Operand<'a> {
    /// The offset of a row's first element.
    pub fn row_start(self, row: usize) -> usize {
        self.layout.offset.wrapping_add_signed(row as isize * self.layout.strides[0])
    }

    /// Its rows where they lie, if each is contiguous.
    pub fn as_left(self) -> Option<Left<'a>> {
        let Layout { dtype, ref shape, ref strides, offset } = *self.layout;
        let [stride @ (0..), 1] = strides[..] else { return None };
        let bytes = &self.bytes[offset * dtype.size()..];
        Some(Left { bytes, rows: shape[0], stride: stride as usize * dtype.size() })
    }
}

/// How elements become the words of a microkernel.
pub(super) trait Packing: Sync {
    type Word: Lane;

    fn microkernel(&self) -> Microkernel<Self::Word>;

    /// How many consecutive terms of a sum share a word.
    fn terms_per_word(&self) -> usize;

    /// The rows of `a` as words, in `scratch` if they cannot stay where they lie.
    fn left<'a>(&self, a: Operand<'a>, scratch: &'a mut Vec<Self::Word>) -> Result<Left<'a>>;

    /// Writes the words of `b` at the start of rows that lie `pitch` apart. Returns whether the
    /// microkernel can take their values.
    fn pack_right(&self, b: Operand, packed: &mut [Self::Word], pitch: usize) -> bool;

    /// Takes from the sums what packing these blocks has added to them.
    fn correct(&self, _operands: [Operand; 2], _sums: &mut [Self::Word]) {}
}

struct Floats(Microkernel<f32>);

/// Whether packing `b` is a plain copy, which enough rows use and enough columns fill.
pub(super) fn suits_floats(sizes: Sizes, b: &Layout) -> bool {
    // Elsewhere the `gemm` crates have kernels that are written for the processor.
    f32::microkernel().lanes >= 8 && b.strides.last() == Some(&1) && sizes.m >= 4 && sizes.n >= 16
}

impl Packing for Floats {
    type Word = f32;

    fn microkernel(&self) -> Microkernel<f32> {
        self.0
    }

    fn terms_per_word(&self) -> usize {
        1
    }

    fn left<'a>(&self, a: Operand<'a>, scratch: &'a mut Vec<f32>) -> Result<Left<'a>> {
        if let Some(left) = a.as_left().filter(|_| a.layout.dtype == DType::F32) {
            return Ok(left);
        }
        try_resize(scratch, a.layout.elements())?;
        Source::new(a.layout, a.bytes).read(0, scratch);
        let (rows, stride) = (a.layout.shape[0], a.layout.shape[1] * size_of::<f32>());
        Ok(Left { bytes: cast_slice(scratch), rows, stride })
    }

    fn pack_right(&self, b: Operand, packed: &mut [f32], pitch: usize) -> bool {
        let (width, size) = (b.layout.shape[1], b.layout.dtype.size());
        for (row, packed) in packed.chunks_mut(pitch).enumerate() {
            let (start, packed) = (b.row_start(row), cast_slice_mut(&mut packed[..width]));
            if b.layout.dtype == DType::F32 {
                packed.copy_from_slice(&b.bytes[start * size..][..width * size]);
            } else {
                let run = Run { positions: 0..width, offset: start, stride: 1 };
                load_run(b.layout.dtype, b.bytes, &run, packed);
            }
        }
        true
    }
}

/// One product's blocks, in one packing.
pub(super) struct Packed<'a, P> {
    packing: P,
    right: &'a Matrices<'a>,
    operands: &'a Operands<'a>,
    sizes: Sizes,
    /// Of a tile.
    pub width: usize,
    /// How many rows of words a block has.
    height: usize,
    /// The distance between them.
    pitch: usize,
    starts: RowStarts,
}

impl<'a, P: Packing> Packed<'a, P> {
    pub fn new(packing: P, right: &'a Matrices, operands: &'a Operands, sizes: Sizes) -> Self {
        let Sizes { m, k, n, .. } = sizes;
        let width = sizes.tile_width(MAX_WIDTH, COLUMN_STEP);
        let most_rows = m.saturating_mul(4).clamp(MIN_PACKED_ROWS, MAX_PACKED_ROWS);
        let height = even_size(k.div_ceil(packing.terms_per_word()), most_rows);
        let pitch = row_pitch(width.min(n));
        let starts = RowStarts::evenly_spaced(height, pitch);
        Self { packing, right, operands, sizes, width, height, pitch, starts }
    }

    /// Writes the sums of one tile, unless the packing refuses its values. Returns whether it has.
    pub fn sum(
        &self,
        block: &Block,
        scratch: &mut Vec<P::Word>,
        sums: &mut [P::Word],
    ) -> Result<bool> {
        let (Self { packing, operands, pitch, starts, .. }, Block { batch, rows, columns }) =
            (self, block);
        let (Sizes { k, n, .. }, per_word) = (self.sizes, packing.terms_per_word());
        let step = self.height * per_word;
        let mut packed = Scratch::new(self.height * pitch)?;
        // Stale words could be subnormal floats, which are slow even in lanes that are dropped.
        let padding = columns.len()..columns.len().next_multiple_of(SLACK);
        if !padding.is_empty() {
            packed.chunks_mut(*pitch).for_each(|row| row[padding.clone()].fill(num_traits::zero()));
        }
        let block_at = |first_row: usize, first_column: usize| {
            let rows = first_row..k.min(first_row + step);
            let columns = first_column.min(n)..n.min(first_column + self.width);
            submatrix(&operands.layouts[1], self.right.matrix_of(*batch), &rows, &columns)
        };
        let mut next = block_at(0, columns.start);
        for terms in pieces(k, step) {
            // The tile to the right most likely falls to this thread too.
            let following = match terms.end < k {
                true => block_at(terms.end, columns.start),
                false => block_at(0, columns.end),
            };
            let a = submatrix(&operands.layouts[0], *batch, rows, &terms);
            let b = std::mem::replace(&mut next, following);
            let a = Operand { layout: &a, bytes: operands.buffers[0] };
            let b = Operand { layout: &b, bytes: operands.buffers[1] };
            let depth = terms.len().div_ceil(per_word);
            if !packing.pack_right(b, &mut packed[..depth * pitch], *pitch) {
                return Ok(false);
            }
            packing.microkernel().multiply(Product {
                left: packing.left(a, scratch)?,
                right: Right { words: &packed, starts, depth, columns: columns.len() },
                sums,
                accumulate: terms.start > 0,
                prefetch: Prefetch::of_rows(&next, b.bytes),
            });
            packing.correct([a, b], sums);
        }
        Ok(true)
    }
}

pub(super) fn multiply_floats(
    microkernel: Microkernel<f32>,
    right: &Matrices,
    operands: &Operands,
    job: Job,
) -> Result {
    let packed = Packed::new(Floats(microkernel), right, operands, job.sizes);
    job.run(packed.width, |block, converted, sums| {
        packed.sum(block, &mut converted.left, sums).map(drop)
    })
}
