//! Reductions, scans and sorting.

use zelith_graph::{Combine, DType, Graph, Value};

use super::operands::{axes_from, axis_set, widened};
use super::row::{Operator, many, one};
use crate::checked;
use crate::error::Result;
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, |g, n| arg(g, n, true)),
    one("ArgMin", 1, |g, n| arg(g, n, false)),
    one("CumProd", 26, |g, n| cumulative(g, n, Combine::Product)),
    one("CumSum", 11, |g, n| cumulative(g, n, Combine::Sum)),
    one("ReduceL1", 1, |g, n| reduce(g, n, |g, x, axes| g.sum(&g.abs(x)?, axes))),
    one("ReduceL2", 1, |g, n| reduce(g, n, |g, x, axes| g.sqrt(&squares(g, &real(g, x)?, axes)?))),
    one("ReduceLogSum", 1, |g, n| reduce(g, n, |g, x, axes| g.log(&g.sum(&real(g, x)?, axes)?))),
    one("ReduceMax", 1, |g, n| reduce(g, n, Graph::max)),
    one("ReduceMean", 1, |g, n| reduce(g, n, Graph::mean)),
    one("ReduceMin", 1, |g, n| reduce(g, n, Graph::min)),
    one("ReduceProd", 1, |g, n| reduce(g, n, Graph::product)),
    one("ReduceSumSquare", 1, |g, n| reduce(g, n, squares)),
    many("TopK", 1, top_k),
];

pub fn reduce(
    g: &Graph,
    n: &Node,
    reduction: impl FnOnce(&Graph, &Value, &[isize]) -> Result<Value>,
) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = axis_set(x, &n.list("axes", 1)?.unwrap_or_default())?;
    if axes.is_empty() && !n.flag("noop_with_empty_axes", false) {
        axes = axes_from(0, x);
    }
    drop_axes(g, n, g.cast(&reduction(g, x, &axes)?, x.dtype())?, &axes)
}

fn drop_axes(g: &Graph, n: &Node, reduced: Value, axes: &[isize]) -> Result<Value> {
    if n.flag("keepdims", true) { Ok(reduced) } else { g.squeeze(&reduced, axes) }
}

/// `x` as floats that are wide enough to compute with.
pub fn real(g: &Graph, x: &Value) -> Result<Value> {
    if x.dtype().is_float() { widened(g, x) } else { g.cast(x, DType::F64) }
}

pub fn squares(g: &Graph, x: &Value, axes: &[isize]) -> Result<Value> {
    g.sum(&g.zip(x.dtype().computed_as(), [x], |[x]| x * x)?, axes)
}

fn arg(g: &Graph, n: &Node, largest: bool) -> Result<Value> {
    let found =
        g.arg_extreme(n.input(0)?, n.axis(0), largest, n.flag("select_last_index", false))?;
    drop_axes(g, n, found, &[n.axis(0)])
}

fn cumulative(g: &Graph, n: &Node, combine: Combine) -> Result<Value> {
    let axis = n.integer(1)? as isize;
    let turn = |x: &Value| if n.flag("reverse", false) { g.flip(x, axis) } else { Ok(x.clone()) };
    turn(&g.scan(combine, &turn(n.input(0)?)?, axis, n.flag("exclusive", false))?)
}

fn top_k(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let k = checked::length(n.int("k").map_or_else(|| n.integer(1), Ok)?)?;
    let (values, indices) = g.top_k(n.input(0)?, n.axis(-1), k, n.flag("largest", true))?;
    Ok(vec![values, indices])
}
