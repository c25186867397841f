//! Classification losses.

use zelith_graph::{DType, Graph, Value};

use super::exponential::log_softmax;
use super::operands::{axes_from, widened};
use super::row::{Operator, many, one};
use crate::error::{Result, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    one("NegativeLogLikelihoodLoss", 12, |g, n| likelihood(g, n, &widened(g, n.input(0)?)?)),
    many("SoftmaxCrossEntropyLoss", 12, cross_entropy),
];

fn cross_entropy(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let scores = n.input(0)?;
    let logarithms = log_softmax(g, &widened(g, scores)?, 1)?;
    Ok(vec![likelihood(g, n, &logarithms)?, g.cast(&logarithms, scores.dtype())?])
}

fn likelihood(g: &Graph, n: &Node, logarithms: &Value) -> Result<Value> {
    let ([scores, labels], dtype) = (n.inputs()?, logarithms.dtype());
    let mut shape = scores.shape().to_vec();
    let classes = shape.remove(scores.axis(1)?);
    require!(
        labels.shape() == shape,
        "the labels {:?} do not fit {:?}",
        labels.shape(),
        scores.shape()
    );
    let ignored = match n.int("ignore_index") {
        Some(ignored) => g.zip(DType::Bool, [labels], |[label]| label.equal(ignored))?,
        None => g.full(DType::Bool, &[], 0.0)?,
    };
    let labels = g.select(&ignored, &g.full(labels.dtype(), &[], 0.0)?, labels)?;
    let weights = match n.optional(2) {
        Some(weights) => g.gather(&g.reshape(weights, &[classes])?, &labels, 0)?,
        None => g.full(dtype, &shape, 1.0)?,
    };
    let picked =
        g.squeeze(&g.gather_elements(logarithms, &g.unsqueeze(&labels, &[1])?, 1)?, &[1])?;
    let losses = g.zip(dtype, [&ignored, &picked, &weights], |[ignored, picked, weight]| {
        (!ignored).select(-picked * weight, 0)
    })?;
    let total = |x: &Value| g.reshape(&g.sum(x, &axes_from(0, x))?, &[]);
    let reductions = [("mean", (true, true)), ("sum", (true, false)), ("none", (false, false))];
    let (sums, divides) = n.choice("reduction", &reductions)?;
    let mut loss = if sums { total(&losses)? } else { losses };
    if divides {
        let counted =
            g.zip(dtype, [&ignored, &weights], |[skip, weight]| (!skip).select(weight, 0))?;
        loss = g.div(&loss, &total(&counted)?)?;
    }
    g.cast(&loss, scores.dtype())
}
