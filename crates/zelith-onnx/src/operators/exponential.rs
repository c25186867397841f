//! Softmax, and logarithms of sums of exponentials.

use zelith_graph::{DType, Graph, UnaryOp, Value};

use super::operands::widened;
use super::reduce::{real, reduce};
use super::row::{Operator, one};
use super::shape::flatten;
use crate::error::Result;
use crate::importer::Exponential;
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("Exp", 1, exp),
    one("Hardmax", 1, |g, n| by_rows(g, n, hardmax)),
    one("Log", 1, log),
    one("LogCumSumExp", 29, log_cum_sum_exp),
    one("LogSoftmax", 1, |g, n| by_rows(g, n, log_softmax)),
    one("ReduceLogSumExp", 1, |g, n| reduce(g, n, log_sum_exp)),
    one("ReduceSum", 1, sum),
    one("Softmax", 1, |g, n| by_rows(g, n, Graph::softmax)),
];

fn exp(g: &Graph, n: &Node) -> Result<Value> {
    let (of, result) = (n.input(0)?.clone(), g.exp(n.input(0)?)?);
    n.exponentials().insert(result.clone(), Exponential { of, summed: Vec::new() });
    Ok(result)
}

/// `ReduceSum`, which notes a sum of exponentials for [`log`].
fn sum(g: &Graph, n: &Node) -> Result<Value> {
    let mut summed = Vec::new();
    let result = reduce(g, n, |g, x, axes| {
        summed = axes.to_vec();
        g.sum(x, axes)
    })?;
    let known = n.exponentials().get(n.input(0)?).filter(|known| known.summed.is_empty()).cloned();
    n.exponentials().extend(known.map(|known| (result.clone(), Exponential { summed, ..known })));
    Ok(result)
}

fn log(g: &Graph, n: &Node) -> Result<Value> {
    let x = n.input(0)?;
    match n.exponentials().get(x).filter(|known| !known.summed.is_empty()) {
        Some(Exponential { of, summed }) => {
            g.reshape(&g.cast(&log_sum_exp(g, of, summed)?, x.dtype())?, x.shape())
        }
        None => g.log(x),
    }
}

/// The largest value, and `log Σ exp(x - largest)`. The largest's own term, 1, stays out of the
/// sum, where it would swallow the small terms that a confident classifier's loss consists of.
fn log_sum_parts(g: &Graph, x: &Value, axes: &[isize]) -> Result<[Value; 2]> {
    let x = real(g, x)?;
    let largest = g.max(&x, axes)?;
    let ties = g.sum(&g.cast(&g.equal(&x, &largest)?, DType::I32)?, axes)?;
    let others = g.zip(x.dtype(), [&x, &largest], |[x, largest]| {
        (!x.equal(largest)).select((x - largest).exp(), 0)
    })?;
    let rest = g.zip(x.dtype(), [&g.sum(&others, axes)?, &ties], |[others, ties]| {
        (others + (ties - 1).cast(others.dtype())).unary(UnaryOp::Log1p)
    })?;
    Ok([largest, rest])
}

fn log_sum_exp(g: &Graph, x: &Value, axes: &[isize]) -> Result<Value> {
    let [largest, rest] = log_sum_parts(g, x, axes)?;
    g.add(&largest, &rest)
}

pub fn log_softmax(g: &Graph, x: &Value, axis: isize) -> Result<Value> {
    let [largest, rest] = log_sum_parts(g, x, &[axis])?;
    g.zip(x.dtype(), [x, &largest, &rest], |[x, largest, rest]| x - largest - rest)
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
