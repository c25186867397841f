//! The handle to a tensor in a graph.

use zelith_ops::{DType, Layout, Scalar, check_shape};

use crate::axes::{axes_of, axis_of, inverse};
use crate::error::invalid;
use crate::view::View;
use crate::{Array, Result};

/// A tensor in a [`Graph`](crate::Graph).
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Value {
    pub(crate) graph: u64,
    pub(crate) view: View,
    /// Its one element, if it is a view of a constant that has only one.
    pub(crate) scalar: Option<Scalar>,
}

impl Value {
    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.view.layout.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.view.layout.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape().len()
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.view.layout.elements()
    }

    /// The axis with this number, where -1 is the last.
    #[doc(hidden)]
    pub fn axis(&self, axis: isize) -> Result<usize> {
        axis_of(axis, self.rank())
    }

    /// The distinct axes with these numbers, in ascending order.
    #[doc(hidden)]
    pub fn axes(&self, axes: &[isize]) -> Result<Vec<usize>> {
        axes_of(axes, self.rank())
    }

    /// Its number, if it is a constant of one element. That means the same in any graph.
    #[doc(hidden)]
    pub fn scalar(&self) -> Option<Scalar> {
        self.scalar.filter(|_| self.elements() == 1)
    }

    pub(crate) fn layout(&self) -> &Layout {
        &self.view.layout
    }

    pub(crate) fn with(&self, layout: Layout) -> Self {
        Self { view: self.view.with(layout), ..*self }
    }

    /// The view with `axes` at the end, and the permutation that undoes it.
    pub(crate) fn with_last(&self, axes: &[usize]) -> (Self, Vec<usize>) {
        let mut order: Vec<usize> = (0..self.rank()).filter(|axis| !axes.contains(axis)).collect();
        order.extend(axes);
        (self.permuted(&order), inverse(&order))
    }

    pub(crate) fn permuted(&self, order: &[usize]) -> Self {
        self.with(self.layout().permuted(order))
    }

    pub(crate) fn broadcast(&self, shape: &[usize]) -> Result<Self> {
        check_shape(shape)?;
        let misfit = || invalid!("cannot broadcast {:?} to {shape:?}", self.shape());
        Ok(self.with(self.layout().broadcast(shape).ok_or_else(misfit)?))
    }
}

/// The element of an array that has exactly one.
pub(crate) fn only_element(array: &Array) -> Option<Scalar> {
    (array.len() == 1).then(|| match array.dtype() {
        dtype if dtype.is_float() => Scalar::float(dtype, array.to_f64_vec()[0]),
        dtype => Scalar::integer(dtype, array.to_i64_vec()[0]),
    })
}
