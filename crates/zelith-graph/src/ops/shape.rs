//! Operations that rearrange a tensor. All are views, except a reshape that strides cannot say.

use zelith_ops::{DType, check_shape};

use crate::axes::axes_of;
use crate::error::require;
use crate::{Graph, Result, Value};

impl Graph {
    /// The same elements in the same order, under another shape.
    pub fn reshape(&self, x: &Value, shape: &[usize]) -> Result<Value> {
        check_shape(shape)?;
        require!(
            shape.iter().product::<usize>() == x.elements(),
            "cannot reshape {:?} to {shape:?}",
            x.shape()
        );
        match x.layout().reshaped(shape) {
            Some(layout) => Ok(x.with(layout)),
            None => {
                let copy = self.copy(x)?;
                Ok(copy.with(zelith_ops::Layout::contiguous(x.dtype(), shape)))
            }
        }
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of `x`.
    pub fn permute(&self, x: &Value, order: &[isize]) -> Result<Value> {
        require!(
            x.axes(order)?.len() == x.rank(),
            "{order:?} is not an order of the axes of {:?}",
            x.shape()
        );
        Ok(x.permuted(&order.iter().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?))
    }

    /// Swaps two axes.
    pub fn transpose(&self, x: &Value, first: isize, second: isize) -> Result<Value> {
        let mut order: Vec<usize> = (0..x.rank()).collect();
        order.swap(x.axis(first)?, x.axis(second)?);
        Ok(x.permuted(&order))
    }

    /// Repeats `x` to fill `shape`.
    pub fn broadcast(&self, x: &Value, shape: &[usize]) -> Result<Value> {
        x.broadcast(shape)
    }

    /// Inserts axes of length 1, which have these numbers in the result.
    pub fn unsqueeze(&self, x: &Value, axes: &[isize]) -> Result<Value> {
        let mut shape = x.shape().to_vec();
        axes_of(axes, x.rank() + axes.len())?.into_iter().for_each(|axis| shape.insert(axis, 1));
        self.reshape(x, &shape)
    }

    /// Removes these axes, which must have length 1.
    pub fn squeeze(&self, x: &Value, axes: &[isize]) -> Result<Value> {
        let mut shape = x.shape().to_vec();
        for axis in x.axes(axes)?.into_iter().rev() {
            require!(shape.remove(axis) == 1, "axis {axis} of {:?} is not of length 1", x.shape());
        }
        self.reshape(x, &shape)
    }

    /// The positions `range` of one axis.
    pub fn slice(&self, x: &Value, axis: isize, range: std::ops::Range<usize>) -> Result<Value> {
        require!(range.start <= range.end, "the range {range:?} runs backwards");
        self.slice_by(x, axis, range.start, range.len(), 1)
    }

    /// `len` positions of one axis, from `start` and `step` apart. A negative step goes backwards.
    pub fn slice_by(
        &self,
        x: &Value,
        axis: isize,
        start: usize,
        len: usize,
        step: isize,
    ) -> Result<Value> {
        let axis = x.axis(axis)?;
        let last = start as i128 + (len as i128 - 1) * step as i128;
        let inside = |position: i128| (0..x.shape()[axis] as i128).contains(&position);
        require!(
            step != 0 && (len == 0 || inside(start as i128) && inside(last)),
            "axis {axis} of {:?} has no {len} positions from {start} in steps of {step}",
            x.shape()
        );
        Ok(x.with(x.layout().sliced(axis, start, len, step)))
    }

    /// Reverses one axis.
    pub fn flip(&self, x: &Value, axis: isize) -> Result<Value> {
        let len = x.shape()[x.axis(axis)?];
        self.slice_by(x, axis, len.saturating_sub(1), len, -1)
    }

    /// Cuts one axis into consecutive parts of these lengths.
    pub fn split(&self, x: &Value, axis: isize, lengths: &[usize]) -> Result<Vec<Value>> {
        let total = lengths.iter().fold(0usize, |total, &len| total.saturating_add(len));
        require!(
            total == x.shape()[x.axis(axis)?],
            "cannot split axis {axis} of {:?} into {lengths:?}",
            x.shape()
        );
        let starts = lengths.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)));
        starts.zip(lengths).map(|(start, &len)| self.slice_by(x, axis, start, len, 1)).collect()
    }

    /// The numbers from 0 up to `len`, which is left out.
    pub fn arange(&self, dtype: DType, len: usize) -> Result<Value> {
        self.map(dtype, &[len], |at| at.position(0))
    }
}
