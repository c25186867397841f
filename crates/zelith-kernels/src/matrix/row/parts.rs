//! The tensors that store a few columns of weights, as a work-item reads them.
//!
//! A work-item does so little that its addresses count. So its columns and its depth are clamped
//! once, by the caller, and not for each tensor as a [`Source`](crate::matrix::source::Source) does.

use zelith_ir::{Pointer, Value};

use crate::program::Tensor;
use crate::recorder::{Index, Recorder, div_rem};

/// Floats, a plane of codes or a side table.
pub(super) struct Part<'k> {
    base: Pointer<'k>,
    /// Where each column starts, and the step along it.
    starts: Vec<Index<'k>>,
    stride: Index<'k>,
    /// How many weights one element stands for.
    span: usize,
    /// The most elements of one load.
    width: usize,
}

impl<'k> Part<'k> {
    /// `tensor` is `[matrix.., column, depth / span]`.
    pub fn new(
        k: &'k Recorder,
        (tensor, span): (&Tensor, usize),
        matrix: &[Index<'k>],
        columns: &[Index<'k>],
    ) -> Self {
        let (view, axis) = (k.reading_early(tensor), matrix.len());
        let first = view.position(matrix);
        Self {
            base: view.base,
            starts: columns.iter().map(|&column| first + column * view.strides[axis]).collect(),
            stride: view.strides[axis + 1],
            span,
            width: tensor.widest_vector(axis + 1, 16 / tensor.dtype().size()),
        }
    }

    /// For each column, the elements that stand for `len` weights from `depth` on. `len` is a power
    /// of two that divides `depth`. They are equally far apart, so one may come more than once.
    pub fn load(&self, depth: Index<'k>, len: usize) -> Vec<Vec<Value<'k>>> {
        let shared = 1 << (self.span | len).trailing_zeros();
        let width = if shared == self.span { self.width.min(len / shared) } else { 1 };
        let place = |at: usize| div_rem(depth + at, self.span).0 * self.stride;
        let places: Vec<Index> = (0..len).step_by(shared * width).map(place).collect();
        let column = |&start: &Index<'k>| {
            let load = |&place: &Index<'k>| self.base.at(start + place).load_vector(width);
            places.iter().map(load).flat_map(Value::components).collect()
        };
        self.starts.iter().map(column).collect()
    }
}
