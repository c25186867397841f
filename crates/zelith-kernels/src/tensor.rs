//! The operands and results that a generator works on.

use zelith_ops::{DType, Layout};

use crate::program::Buffer;

/// A tensor in one of a program's buffers.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Tensor {
    pub buffer: Buffer,
    pub layout: Layout,
}

impl Tensor {
    pub fn new(buffer: Buffer, layout: &Layout) -> Self {
        Self { buffer, layout: layout.clone() }
    }

    pub fn dtype(&self) -> DType {
        self.layout.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// Whether `width` neighbours along `axis` can move as one aligned vector.
    pub fn vectorises(&self, axis: usize, width: usize) -> bool {
        let Layout { shape, strides, offset, .. } = &self.layout;
        let aligned = |other: usize| {
            other == axis
                || shape[other] == 1
                || strides[other].unsigned_abs().is_multiple_of(width)
        };
        strides[axis] == 1
            && shape[axis].is_multiple_of(width)
            && offset.is_multiple_of(width)
            && (0..shape.len()).all(aligned)
    }

    /// The most neighbours along `axis`, up to `limit`, that can move as one vector.
    pub fn widest_vector(&self, axis: usize, limit: usize) -> usize {
        [16, 8, 4, 2].into_iter().find(|&w| w <= limit && self.vectorises(axis, w)).unwrap_or(1)
    }
}

/// How many neighbours along the last axis a work-item takes: enough to fill 16 bytes of the
/// narrowest tensor that allows vectors, up to 8.
pub(crate) fn vector_width<'a>(tensors: impl IntoIterator<Item = &'a Tensor>) -> usize {
    let width = |tensor: &Tensor| {
        let size = tensor.dtype().size();
        match tensor.widest_vector(tensor.shape().len() - 1, (16 / size).min(8)) {
            // A sub-group moves whole cache lines of such elements anyway, and each width is one
            // more kernel to compile.
            2 if size == 4 => 1,
            width => width,
        }
    };
    tensors.into_iter().map(width).max().unwrap_or(1)
}
