//! Operations that pick elements by index, or place them.
//!
//! Indices have any integer type. A negative one counts from the end; one out of range fails the run.

use zelith_ops::{Combine, DType, Op, Term};

use super::elementwise::same_type;
use crate::error::{invalid, require};
use crate::{Graph, Point, Result, Value, Var};

/// The most parts that one formula joins.
const PARTS_PER_JOIN: usize = 8;

/// What [`Graph::pad`] puts around a tensor.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum PadMode<'a> {
    /// Zeros.
    Zero,
    /// This scalar. One that [`Graph::full`] or [`Graph::constant`] made may be of any graph.
    Constant(&'a Value),
    /// The nearest element.
    Edge,
    /// The mirror image, without repeating the edge.
    Reflect,
    /// The elements of the other end.
    Wrap,
    /// This number, in the tensor's type.
    Number(f64),
}

impl Graph {
    /// Replaces `axis` by the axes of `indices`, which select along it: NumPy's `take`.
    pub fn gather(&self, x: &Value, indices: &Value, axis: isize) -> Result<Value> {
        self.gather_from(x.dtype(), x.shape(), indices, x.axis(axis)?, |at, index| {
            at.lookup(x, index)
        })
    }

    /// As [`gather`](Self::gather), from a tensor of this type and shape whose `element` at an
    /// index is a formula.
    #[doc(hidden)]
    pub fn gather_from(
        &self,
        dtype: DType,
        from: &[usize],
        indices: &Value,
        axis: usize,
        element: impl for<'p> FnOnce(&'p Point<'p>, &[Var<'p>]) -> Var<'p>,
    ) -> Result<Value> {
        let (len, (shape, aligned)) = (from[axis], self.gather_shape(from, indices, axis)?);
        require!(
            len > 0 || shape.contains(&0),
            "cannot gather from the empty axis {axis} of {from:?}"
        );
        self.map(dtype, &shape, |at| {
            let mut index = at.positions();
            index.splice(axis..axis + indices.rank(), [at.read(&aligned).checked_index(len)]);
            element(at, &index)
        })
    }

    /// The shape of a gather's result, and the indices as they broadcast to it.
    #[doc(hidden)]
    pub fn gather_shape(
        &self,
        from: &[usize],
        indices: &Value,
        axis: usize,
    ) -> Result<(Vec<usize>, Value)> {
        let (before, after) = (&from[..axis], &from[axis + 1..]);
        let aligned = self.reshape(indices, &[indices.shape(), &vec![1; after.len()]].concat())?;
        Ok(([before, indices.shape(), after].concat(), aligned))
    }

    /// For each element of `indices`, the element of `x` at the same position but for `axis`:
    /// PyTorch's `gather`.
    pub fn gather_elements(&self, x: &Value, indices: &Value, axis: isize) -> Result<Value> {
        let axis = elements_axis(x, indices, axis)?;
        self.map(x.dtype(), indices.shape(), |at| {
            at.lookup(x, &element_index(at, x, indices, axis))
        })
    }

    /// The reverse of [`gather_elements`](Self::gather_elements): `x` with `updates`, which have the
    /// shape of `indices`, put in or combined with what is there.
    pub fn scatter_elements(
        &self,
        x: &Value,
        indices: &Value,
        updates: &Value,
        axis: isize,
        combine: Option<Combine>,
    ) -> Result<Value> {
        let axis = elements_axis(x, indices, axis)?;
        let positions = self.map(DType::I32, indices.shape(), |at| {
            at.flat_position(&element_index(at, x, indices, axis), x.shape())
        })?;
        self.scatter_flat(x, &positions, updates, combine)
    }

    /// The reverse of [`gather`](Self::gather) for a vector of indices: `x` with the slices of
    /// `updates` along `axis` put at `indices`. This is how a key-value cache grows.
    pub fn scatter(
        &self,
        x: &Value,
        indices: &Value,
        updates: &Value,
        axis: isize,
        combine: Option<Combine>,
    ) -> Result<Value> {
        let mut shape = x.shape().to_vec();
        shape[x.axis(axis)?] = indices.elements();
        let aligned = self.reshape(
            indices,
            &[&[indices.elements()][..], &vec![1; x.rank() - 1 - x.axis(axis)?]].concat(),
        )?;
        self.scatter_elements(x, &self.broadcast(&aligned, &shape)?, updates, axis, combine)
    }

    /// `x` with `updates` at these `i32` row-major positions; those outside `x` are ignored.
    /// Without `combine`, any one of several updates of a position wins.
    pub fn scatter_flat(
        &self,
        x: &Value,
        positions: &Value,
        updates: &Value,
        combine: Option<Combine>,
    ) -> Result<Value> {
        let updates = self.broadcast(updates, positions.shape())?;
        let node = self.node(Op::Scatter(combine), &[x, positions, &updates], None)?;
        self.add_one(node, same_type(x, &updates)?, x.shape())
    }

    /// Joins tensors along `axis`.
    pub fn concat(&self, parts: &[&Value], axis: isize) -> Result<Value> {
        let first = parts.first().ok_or_else(|| invalid!("there is nothing to concatenate"))?;
        let axis = first.axis(axis)?;
        for part in parts {
            same_type(first, part)?;
            let agrees = |other| other == axis || part.shape()[other] == first.shape()[other];
            require!(
                part.rank() == first.rank() && (0..part.rank()).all(agrees),
                "cannot concatenate {:?} and {:?} along axis {axis}",
                first.shape(),
                part.shape()
            );
        }
        let mut parts: Vec<Value> =
            parts.iter().filter(|part| part.shape()[axis] > 0).map(|&part| part.clone()).collect();
        while parts.len() > 1 {
            parts = parts
                .chunks(PARTS_PER_JOIN)
                .map(|parts| self.join(parts, axis))
                .collect::<Result<_>>()?;
        }
        Ok(parts.pop().unwrap_or_else(|| (*first).clone()))
    }

    fn join(&self, parts: &[Value], axis: usize) -> Result<Value> {
        let mut shape = parts[0].shape().to_vec();
        shape[axis] = parts.iter().map(|part| part.shape()[axis]).sum();
        self.map(parts[0].dtype(), &shape, |at| {
            let mut index = at.positions();
            let (mut joined, mut start) = (at.lookup(&parts[0], &index), parts[0].shape()[axis]);
            for part in &parts[1..] {
                index[axis] = at.position(axis) - start;
                joined = at.position(axis).less(start).select(joined, at.lookup(part, &index));
                start += part.shape()[axis];
            }
            joined
        })
    }

    /// Adds elements before and after each axis. A negative amount removes them.
    pub fn pad(&self, x: &Value, amounts: &[(isize, isize)], mode: PadMode) -> Result<Value> {
        let wrong = || invalid!("cannot pad {:?} by {amounts:?}", x.shape());
        let fills = matches!(mode, PadMode::Zero | PadMode::Constant(_) | PadMode::Number(_));
        if amounts.len() != x.rank() {
            return Err(wrong());
        }
        let (mut x, mut shape) = (x.clone(), Vec::new());
        for (axis, &(before, after)) in amounts.iter().enumerate() {
            let [head, tail] = [before, after].map(|amount| amount.min(0).unsigned_abs());
            let kept = x.shape()[axis].checked_sub(head.saturating_add(tail)).ok_or_else(wrong)?;
            x = x.with(x.layout().sliced(axis, head, kept, 1));
            shape.push(
                kept.saturating_add(before.max(0) as usize).saturating_add(after.max(0) as usize),
            );
        }
        if shape == x.shape() {
            return Ok(x);
        }
        require!(fills || x.elements() > 0, "an empty tensor can be padded only with a constant");
        self.map(x.dtype(), &shape, |at| {
            let (mut index, mut inside) = (at.positions(), Vec::new());
            for axis in (0..x.rank()).filter(|&axis| shape[axis] != x.shape()[axis]) {
                let (shifted, len) = (index[axis] - amounts[axis].0.max(0), x.shape()[axis]);
                inside.push(shifted.is_within(len));
                index[axis] = match mode {
                    PadMode::Reflect => {
                        let phase = shifted.abs() % (2 * len - 2);
                        phase.min(phase.like(2 * len - 2) - phase)
                    }
                    PadMode::Wrap => (shifted % len + len) % len,
                    _ => shifted,
                };
            }
            let element = at.lookup(&x, &index);
            match (mode, inside.into_iter().reduce(|all, one| all & one)) {
                (PadMode::Zero, Some(inside)) => inside.select(element, 0),
                (PadMode::Number(fill), Some(inside)) => inside.select(element, fill),
                (PadMode::Constant(fill), Some(inside)) => match fill.scalar() {
                    Some(fill) => {
                        inside.select(element, at.var(fill.dtype(), Term::Constant(fill)))
                    }
                    None => inside.select(element, at.read(fill)),
                },
                _ => element,
            }
        })
    }
}

fn elements_axis(x: &Value, indices: &Value, axis: isize) -> Result<usize> {
    let axis = x.axis(axis)?;
    let fits = |other| other == axis || indices.shape()[other] <= x.shape()[other];
    require!(
        indices.rank() == x.rank()
            && (0..x.rank()).all(fits)
            && (x.elements() > 0 || indices.elements() == 0),
        "indices {:?} do not fit {:?} along axis {axis}",
        indices.shape(),
        x.shape()
    );
    Ok(axis)
}

fn element_index<'p>(at: &'p Point<'p>, x: &Value, indices: &Value, axis: usize) -> Vec<Var<'p>> {
    let mut index = at.positions();
    index[axis] = at.read(indices).checked_index(x.shape()[axis]);
    index
}
