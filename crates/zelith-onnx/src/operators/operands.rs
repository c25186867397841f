//! Small steps that many operators take with their operands.

use std::collections::BTreeSet;

use zelith_graph::{DType, Graph, Value};

use crate::error::{Result, invalid, require};

/// The lengths of a tensor that must have `N` axes.
pub fn dims<const N: usize>(x: &Value) -> Result<[usize; N]> {
    x.shape().try_into().map_err(|_| invalid!("it takes {N} axes here, not {:?}", x.shape()))
}

pub fn signed(axes: &[i64]) -> Vec<isize> {
    axes.iter().map(|&axis| axis as isize).collect()
}

/// The axes of `x` with these numbers. As in onnxruntime, one may be named twice.
pub fn axis_set(x: &Value, axes: &[i64]) -> Result<Vec<isize>> {
    let axes = axes.iter().map(|&axis| Ok(x.axis(axis as isize)? as isize));
    Ok(axes.collect::<Result<BTreeSet<_>>>()?.into_iter().collect())
}

pub fn axes_from(first: usize, x: &Value) -> Vec<isize> {
    (first as isize..x.rank() as isize).collect()
}

/// `x` in the type that it is computed in, so that the steps that follow round only once.
pub fn widened(g: &Graph, x: &Value) -> Result<Value> {
    g.cast(x, x.dtype().computed_as())
}

/// `x` plus an optional term.
pub fn plus(g: &Graph, x: &Value, term: Option<&Value>) -> Result<Value> {
    term.map_or_else(|| Ok(x.clone()), |term| g.add(x, term))
}

/// Views a scalar, or a vector along `axis` of `x`, so that it broadcasts to `x`.
pub fn along(g: &Graph, vector: &Value, x: &Value, axis: isize) -> Result<Value> {
    if vector.elements() == 1 {
        return g.reshape(vector, &[]);
    }
    let axis = x.axis(axis)?;
    g.reshape(vector, &[&[x.shape()[axis]][..], &vec![1; x.rank() - axis - 1]].concat())
}

/// One position of an axis, without that axis.
pub fn pick(g: &Graph, x: &Value, axis: isize, position: usize) -> Result<Value> {
    g.squeeze(&g.slice_by(x, axis, position, 1, 1)?, &[axis])
}

/// Joins `parts` along a new axis. If there are none, `like` tells what one would look like.
pub fn stack(g: &Graph, parts: &[Value], like: &Value, axis: isize) -> Result<Value> {
    if parts.is_empty() {
        return g.slice(&g.unsqueeze(like, &[axis])?, axis, 0..0);
    }
    let parts = parts.iter().map(|part| g.unsqueeze(part, &[axis])).collect::<Result<Vec<_>>>()?;
    g.concat(&parts.iter().collect::<Vec<_>>(), axis)
}

/// An optional operand of this shape, which is zeros if it is left out.
pub fn or_zeros(g: &Graph, given: Option<&Value>, dtype: DType, shape: &[usize]) -> Result<Value> {
    let Some(given) = given else { return g.full(dtype, shape, 0.0) };
    require!(given.shape() == shape, "it takes {shape:?} here, not {:?}", given.shape());
    Ok(given.clone())
}
