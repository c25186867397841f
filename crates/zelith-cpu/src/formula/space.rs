//! A formula's positions, and the axes along which its terms vary.

use zelith_ops::{DType, Layout, Term, varying_axes};

/// A set of axes, as bits.
pub(super) type Axes = u32;

/// An iteration space, and the order in which flat positions go through it.
#[derive(Clone)]
pub(crate) struct Space {
    pub(super) shape: Vec<usize>,
    /// The axes, from the outermost to the innermost.
    order: Vec<usize>,
}

impl Space {
    pub fn row_major(shape: &[usize]) -> Self {
        Self { shape: shape.to_vec(), order: (0..shape.len()).collect() }
    }

    /// The axes from `first` on are outermost.
    pub fn rotated(shape: &[usize], first: usize) -> Self {
        Self { shape: shape.to_vec(), order: (first..shape.len()).chain(0..first).collect() }
    }

    /// How many positions these axes have.
    pub(super) fn len(&self, axes: Axes) -> usize {
        let lengths = self.shape.iter().enumerate().filter(|(axis, _)| axes >> axis & 1 == 1);
        lengths.fold(1, |count, (_, &len)| count.saturating_mul(len))
    }

    /// The innermost axis with more than one position.
    pub(super) fn row_axis(&self) -> Option<usize> {
        self.order.iter().copied().rfind(|&axis| self.shape[axis] > 1)
    }

    /// This space with one position along all other axes.
    pub(super) fn only(&self, axes: Axes) -> Self {
        let length = |(axis, &len): (usize, &usize)| if axes >> axis & 1 == 1 { len } else { 1 };
        Self { shape: self.shape.iter().enumerate().map(length).collect(), ..self.clone() }
    }

    /// The strides that find a position's entry in a table of the positions of these axes.
    pub(super) fn table_strides(&self, axes: Axes) -> Vec<isize> {
        let (mut strides, mut stride) = (vec![0; self.shape.len()], 1);
        for &axis in self.order.iter().rev().filter(|&axis| axes >> axis & 1 == 1) {
            strides[axis] = stride;
            stride *= self.shape[axis] as isize;
        }
        strides
    }

    /// A layout whose row-major order follows the flat positions.
    pub(super) fn layout(&self, dtype: DType, strides: &[isize], offset: usize) -> Layout {
        let shape = self.order.iter().map(|&axis| self.shape[axis]).collect();
        let strides = self.order.iter().map(|&axis| strides[axis]).collect();
        Layout { dtype, shape, strides, offset }
    }

    /// For each term, the axes along which it may vary.
    pub(super) fn dependence(&self, terms: &[Term], inputs: &[Layout]) -> Vec<Axes> {
        let such_that = |varies: &dyn Fn(usize) -> bool| {
            let axes = (0..self.shape.len()).filter(|&axis| self.shape[axis] > 1 && varies(axis));
            axes.fold(0, |axes, axis| axes | 1 << axis)
        };
        let of_input = |input: usize| such_that(&|axis| inputs[input].strides[axis] != 0);
        varying_axes(terms, of_input, Axes::MAX, such_that(&|_| true))
    }
}
