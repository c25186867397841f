//! Reductions, scans, sorting and softmax.

use zelith_graph::{Combine, DType, Graph, UnaryOp, Value, Var};

use super::shape::flatten;
use super::{Operator, axes_from, many, one, signed, widened};
use crate::error::Result;
use crate::file;
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("ArgMax", 1, |g, n| arg(g, n, true)),
    one("ArgMin", 1, |g, n| arg(g, n, false)),
    one("CumProd", 26, |g, n| cumulative(g, n, Combine::Product)),
    one("CumSum", 11, |g, n| cumulative(g, n, Combine::Sum)),
    one("Hardmax", 1, |g, n| by_rows(g, n, hardmax)),
    one("LogCumSumExp", 29, log_cum_sum_exp),
    one("LogSoftmax", 1, |g, n| by_rows(g, n, Graph::log_softmax)),
    one("ReduceL1", 1, |g, n| reduce(g, n, |g, x, axes| g.sum(&g.abs(x)?, axes))),
    one("ReduceL2", 1, |g, n| reduce(g, n, |g, x, axes| g.sqrt(&squares(g, &real(g, x)?, axes)?))),
    one("ReduceLogSum", 1, |g, n| reduce(g, n, |g, x, axes| g.log(&g.sum(&real(g, x)?, axes)?))),
    one("ReduceLogSumExp", 1, |g, n| reduce(g, n, log_sum_exp)),
    one("ReduceMax", 1, |g, n| reduce(g, n, Graph::max)),
    one("ReduceMean", 1, |g, n| reduce(g, n, Graph::mean)),
    one("ReduceMin", 1, |g, n| reduce(g, n, Graph::min)),
    one("ReduceProd", 1, |g, n| reduce(g, n, Graph::product)),
    one("ReduceSum", 1, |g, n| reduce(g, n, Graph::sum)),
    one("ReduceSumSquare", 1, |g, n| reduce(g, n, squares)),
    one("Softmax", 1, |g, n| by_rows(g, n, Graph::softmax)),
    many("TopK", 1, top_k),
];

pub type Reduction = fn(&Graph, &Value, &[isize]) -> Result<Value>;

fn reduce(g: &Graph, n: &Node, reduction: Reduction) -> Result<Value> {
    let x = n.input(0)?;
    let mut axes = signed(&n.list("axes", 1)?.unwrap_or_default());
    if axes.is_empty() && !n.flag("noop_with_empty_axes", false) {
        axes = axes_from(0, x);
    }
    drop_axes(g, n, g.cast(&reduction(g, x, &axes)?, x.dtype())?, &axes)
}

fn drop_axes(g: &Graph, n: &Node, reduced: Value, axes: &[isize]) -> Result<Value> {
    if n.flag("keepdims", true) { Ok(reduced) } else { g.squeeze(&reduced, axes) }
}

/// `x` as floats that are wide enough to compute with.
fn real(g: &Graph, x: &Value) -> Result<Value> {
    if x.dtype().is_float() { widened(g, x) } else { g.cast(x, DType::F64) }
}

pub fn squares(g: &Graph, x: &Value, axes: &[isize]) -> Result<Value> {
    g.sum(&g.zip(x.dtype().computed_as(), [x], |[x]| x * x)?, axes)
}

/// `x` if it is finite, else `other`.
pub fn finite_or(x: Var, other: f64) -> Var {
    x.abs().less(f64::INFINITY).select(x, other)
}

fn log_sum_exp(g: &Graph, x: &Value, axes: &[isize]) -> Result<Value> {
    let x = real(g, x)?;
    let shift = g.apply(&g.max(&x, axes)?, |most| finite_or(most, 0.0))?;
    g.add(&g.log(&g.sum(&g.exp(&g.sub(&x, &shift)?)?, axes)?)?, &shift)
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

/// Doubles the reach of each total in every round: no one shift would keep all prefixes in range.
fn log_cum_sum_exp(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    let (axis, mut totals) = (x.axis(n.axis(0))?, widened(g, x)?);
    for reach in (0..).map(|round| 1usize << round).take_while(|&reach| reach < x.shape()[axis]) {
        totals = g.map(totals.dtype(), x.shape(), |at| {
            let mut earlier = at.positions();
            earlier[axis] = earlier[axis] - reach;
            let (own, other) = (at.read(&totals), at.lookup(&totals, &earlier));
            let gap = own.equal(other).select(own.like(0), -(own - other).abs());
            earlier[axis].less(0).select(own, own.max(other) + gap.exp().unary(UnaryOp::Log1p))
        })?;
    }
    g.cast(&totals, x.dtype())
}

/// Before opset 13 a row is all the axes from `axis` on.
fn by_rows(g: &Graph, n: &Node, each: fn(&Graph, &Value, isize) -> Result<Value>) -> Result<Value> {
    let (x, flattens) = (n.input(0)?, n.opset() < 13);
    let axis = n.axis(if flattens { 1 } else { -1 });
    if flattens && x.axis(axis)? + 1 < x.rank() {
        return g.reshape(&each(g, &flatten(g, x, axis)?, 1)?, x.shape());
    }
    each(g, x, axis)
}

fn hardmax(g: &Graph, x: &Value, axis: isize) -> Result<Value> {
    let (winner, axis) = (g.arg_max(x, axis)?, x.axis(axis)?);
    g.map(x.dtype(), x.shape(), |at| at.read(&winner).cast(DType::I32).equal(at.position(axis)))
}

fn top_k(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let k = file::shape(&[n.int("k").map_or_else(|| n.integer(1), Ok)?])?[0];
    let (values, indices) = g.top_k(n.input(0)?, n.axis(-1), k, n.flag("largest", true))?;
    Ok(vec![values, indices])
}
