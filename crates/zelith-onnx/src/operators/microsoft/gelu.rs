//! GELU and its approximations.

use zelith_graph::{Graph, Value};

use crate::error::Result;
use crate::node::Node;
use crate::operators::operands::{dims, plus};
use crate::operators::row::{Operator, one};

pub const OPERATORS: &[Operator] = &[
    one("BiasGelu", 1, |g, n| g.gelu(&g.add(n.input(0)?, n.input(1)?)?)),
    one("BiasSplitGelu", 1, split),
    one("FastGelu", 1, |g, n| g.gelu_tanh(&plus(g, n.input(0)?, n.optional(1))?)),
    one("Gelu", 1, |g, n| g.gelu(n.input(0)?)),
    one("QuickGelu", 1, quick),
];

fn quick(g: &Graph, n: &Node) -> Result<Value> {
    let alpha = n.float("alpha").unwrap_or(1.702);
    g.apply(n.input(0)?, |x| x * (x * alpha).sigmoid())
}

/// The second half of the last axis gates the first.
fn split(g: &Graph, n: &Node) -> Result<Value> {
    let x = g.add(n.input(0)?, n.input(1)?)?;
    let [_, _, width] = dims(&x)?;
    let halves = g.split(&x, -1, &[width / 2; 2])?;
    g.mul(&halves[0], &g.gelu(&halves[1])?)
}
