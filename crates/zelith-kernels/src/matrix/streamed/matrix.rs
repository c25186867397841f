//! Tensors that 2D block instructions can read and write, and the fragments that they give.

use zelith_ir::{Block, Surface, Value};
use zelith_ops::DType;

use super::LANES;
use crate::matrix::source::{DEPTH, OUTER};
use crate::recorder::{Index, Recorder};
use crate::storage;
use crate::tensor::Tensor;

/// The widest block, which is a cache line, and the narrowest surface.
pub(super) const LINE_BYTES: usize = 64;
/// The rows of the tallest block.
pub(super) const MAX_HEIGHT: usize = 32;
/// The most rows of a surface. Its pitch must stay under as many bytes: Xe2 and Xe3 fail at this one.
pub(in crate::matrix) const SURFACE_LIMIT: usize = 1 << 24;

/// How many rows run along `axis` in each matrix of `tensor`, and the bytes of one.
fn rows_and_bytes(tensor: &Tensor, axis: usize) -> (usize, usize) {
    let shape = &tensor.shape()[tensor.shape().len() - 2..];
    (shape[1 - axis], shape[axis] * tensor.dtype().size())
}

/// Whether each matrix of `tensor` is a surface, with rows along `axis` that lie `pitch` bytes apart.
pub(in crate::matrix) fn keeps_block_rules(tensor: &Tensor, axis: usize, pitch: usize) -> bool {
    let (layout, size) = (&tensor.layout, tensor.dtype().size());
    let batch = layout.rank() - 2;
    let (rows, row) = rows_and_bytes(tensor, axis);
    let mut bases = layout.strides[..batch].iter().map(|s| s.unsigned_abs()).chain([layout.offset]);
    layout.strides[batch + axis] == 1
        && bases.all(|elements| (elements * size).is_multiple_of(64))
        && row >= LINE_BYTES
        && row.is_multiple_of(4)
        && (row..SURFACE_LIMIT).contains(&pitch)
        && pitch.is_multiple_of(16)
        && rows <= SURFACE_LIMIT
}

/// A tensor whose last two axes keep the rules of 2D block I/O.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    pub tensor: &'a Tensor,
    /// Which of those two axes is contiguous.
    pub axis: usize,
    /// In elements.
    pitch: usize,
}

impl<'a> Matrix<'a> {
    pub fn of(tensor: &'a Tensor, axis: usize) -> Option<Self> {
        let (layout, size) = (&tensor.layout, tensor.dtype().size());
        let batch = layout.rank() - 2;
        let (rows, row) = rows_and_bytes(tensor, axis);
        let pitch = match rows {
            1 => row.next_multiple_of(16),
            _ => usize::try_from(layout.strides[batch + 1 - axis]).ok()? * size,
        };
        keeps_block_rules(tensor, axis, pitch).then_some(Self { tensor, axis, pitch: pitch / size })
    }

    /// The bytes of an element.
    pub fn size(&self) -> usize {
        self.tensor.dtype().size()
    }

    /// The length of its last axis.
    pub fn depth(&self) -> usize {
        self.tensor.shape()[self.tensor.shape().len() - 1]
    }

    /// One matrix of the batch, to be read in elements of `dtype`.
    pub fn reading<'k>(&self, k: &'k Recorder, batch: &[Index<'k>], dtype: DType) -> Surface<'k> {
        self.surface(k, k.reading(self.tensor).address(batch).cast_to(storage::stored_as(dtype)))
    }

    pub fn writing<'k>(&self, k: &'k Recorder, batch: &[Index<'k>]) -> Surface<'k> {
        self.surface(k, k.writing(self.tensor).address(batch))
    }

    fn surface<'k>(&self, k: &'k Recorder, base: zelith_ir::Pointer<'k>) -> Surface<'k> {
        let shape = &self.tensor.shape()[self.tensor.shape().len() - 2..];
        let count = |elements: usize| k.size(elements * self.size() / base.element().size());
        base.surface(k.size(shape[1 - self.axis]), count(shape[self.axis]), count(self.pitch))
    }

    /// Blocks that are a cache line wide.
    pub fn lines(&self, height: usize) -> Block {
        Block { width: LINE_BYTES / 2 / self.size(), height, count: 2 }
    }

    /// The type in which [`Matrix::right_fragments`] wants its surface. Where each column is a row
    /// in memory, its words are already packed as a matrix instruction takes them.
    pub fn right_unit(&self) -> DType {
        if self.axis == DEPTH { DType::U32 } else { self.tensor.dtype() }
    }

    /// For each half of a cache line along the depth, the left operand of each 8 of `rows` rows.
    pub fn left_fragments<'k>(
        &self,
        surface: Surface<'k>,
        at: [Index<'k>; 2],
        rows: usize,
    ) -> [Vec<Value<'k>>; 2] {
        let (mut halves, mut row) = ([Vec::new(), Vec::new()], 0);
        while row < rows {
            let height = 1 << (rows - row).min(MAX_HEIGHT).ilog2();
            let loaded = surface.load(self.lines(height), [at[OUTER] + row, at[DEPTH]]);
            for (half, part) in halves.iter_mut().zip(loaded.chunks(height / 8)) {
                half.extend(part);
            }
            row += height;
        }
        halves
    }

    /// For each half of a cache line along the depth, the right operand of `count` (1 or 2) sets
    /// of 16 columns. The depth of `at` is in [`Matrix::right_unit`]s.
    pub fn right_fragments<'k>(
        &self,
        surface: Surface<'k>,
        at: [Index<'k>; 2],
        count: usize,
    ) -> [Vec<Value<'k>>; 2] {
        let half = LINE_BYTES / 2 / self.size();
        let block = |height, count| Block { width: LANES, height, count };
        let from = |down: usize, across: usize| [at[DEPTH] + down, at[OUTER] + across];
        let columns = || (0..count).map(|i| i * LANES);
        // Loads that are a whole cache line deep give both halves of one set, then of the next.
        let by_half = |all: Vec<Value<'k>>| {
            [0, 1].map(|half| all.iter().copied().skip(half).step_by(2).collect())
        };
        match (self.axis, self.size()) {
            (DEPTH, _) => [0, 8].map(|word| {
                let load = |column| surface.load_transposed([at[OUTER] + column, at[DEPTH] + word]);
                columns().map(load).collect()
            }),
            (_, 1) => [0, half].map(|down| surface.load_packed(block(half, count), from(down, 0))),
            (_, 2) => by_half(surface.load_packed(block(2 * half, count), from(0, 0))),
            _ => {
                let load = |across| surface.load(block(2 * half, 1), from(0, across));
                by_half(columns().flat_map(load).collect())
            }
        }
    }
}
