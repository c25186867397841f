//! Rotary position embeddings.

use zelith_graph::{Graph, Value};

use super::heads::{as_given, headed};
use super::row::{Operator, one};
use crate::error::Result;
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[one("RotaryEmbedding", 23, rotary)];

fn rotary(g: &Graph, n: &Node) -> Result<Value> {
    let x = headed(g, n, 0, "num_heads")?;
    let size = x.shape()[3];
    let turned =
        n.int("rotary_embedding_dim").filter(|&len| len != 0).map_or(size, |len| len as usize);
    let [cos, sin] = [1, 2].map(|index| {
        let table = n.input(index)?;
        n.optional(3).map_or_else(|| Ok(table.clone()), |ids| g.gather(table, ids, 0))
    });
    as_given(g, n, rotate(g, &x, &[cos?, sin?], turned, n.flag("interleaved", false))?)
}

/// Rotates the first `turned` elements of each head by cosines and sines `[batch, tokens, pairs]`.
pub fn rotate(
    g: &Graph,
    x: &Value,
    angles: &[Value; 2],
    turned: usize,
    interleaved: bool,
) -> Result<Value> {
    let [cos, sin] =
        angles.each_ref().map(|all| g.unsqueeze(&g.slice(all, -1, 0..turned / 2)?, &[1]));
    let rotated = g.rope(&g.slice(x, 3, 0..turned)?, &cos?, &sin?, interleaved)?;
    g.concat(&[&rotated, &g.slice(x, 3, turned..x.shape()[3])?], 3)
}
