//! The tensors that store weights, as a work-item reads a few columns of them.
//!
//! A work-item does so little that its addresses count. So its columns and its depth are clamped
//! once, by the caller, and not for each tensor as a [`Source`](crate::matrix::source::Source) does.

use zelith_ir::{Element, Pointer, Value};

use crate::recorder::{Index, Recorder, div_rem};
use crate::tensor::Tensor;

/// Floats, a plane of codes or a side table.
pub(super) struct Part<'k> {
    base: Pointer<'k>,
    /// Where the matrix starts, and the steps from column to column and along one.
    first: Index<'k>,
    strides: [Index<'k>; 2],
    /// How many weights one element stands for.
    span: usize,
    /// The most elements of one load.
    width: usize,
}

impl<'k> Part<'k> {
    /// `tensor` is `[matrix.., column, depth / span]`.
    pub fn new(k: &'k Recorder, (tensor, span): (&Tensor, usize), matrix: &[Index<'k>]) -> Self {
        let (view, axis) = (k.reading_early(tensor), matrix.len());
        Self {
            base: view.base,
            first: view.position(matrix),
            strides: [view.strides[axis], view.strides[axis + 1]],
            span,
            width: tensor.widest_vector(axis + 1, 16 / tensor.dtype().size()),
        }
    }

    /// Loads what stands for `len` weights from `depth` on, column by column. `len` is a power of two
    /// that divides `depth`. The values are plain bits, which no compiler will take apart too soon.
    pub fn load(&self, columns: &[Index<'k>], depth: Index<'k>, len: usize) -> Vec<Value<'k>> {
        let shared = 1 << (self.span | len).trailing_zeros();
        let width = if shared == self.span { self.width.min(len / shared) } else { 1 };
        let bits = match width * self.base.element().size() {
            1 => Element::U8,
            2 => Element::U16,
            _ => Element::U32,
        };
        let place = |at: usize| self.first + div_rem(depth + at, self.span).0 * self.strides[1];
        let places: Vec<Index> = (0..len).step_by(shared * width).map(place).collect();
        let mut loaded = Vec::new();
        for &column in columns {
            let address = |&place: &Index<'k>| self.base.at(column * self.strides[0] + place);
            loaded.extend(places.iter().map(|it| address(it).load_vector(width).bitcast_to(bits)));
        }
        loaded
    }

    /// The elements of one column's loads. They are equally far apart, so one may come twice.
    pub fn elements(&self, loaded: impl Iterator<Item = Value<'k>>) -> Vec<Value<'k>> {
        loaded.flat_map(|bits| bits.bitcast_to(self.base.element()).components()).collect()
    }
}
