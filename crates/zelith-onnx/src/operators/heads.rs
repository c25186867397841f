//! Moves between the layouts in which the heads of attention come.

use zelith_graph::{Graph, Value};

use super::operands::dims;
use crate::error::{Result, require};
use crate::node::Node;

/// Views `[batch, tokens, heads · size]` as `[batch, heads, tokens, size]`.
pub fn split_heads(g: &Graph, x: &Value, heads: usize) -> Result<Value> {
    let [batch, tokens, width] = dims(x)?;
    g.transpose(&g.reshape(x, &[batch, tokens, heads, width / heads])?, 1, 2)
}

pub fn join_heads(g: &Graph, x: &Value) -> Result<Value> {
    let [batch, heads, tokens, size] = dims(x)?;
    g.reshape(&g.transpose(x, 1, 2)?, &[batch, tokens, heads * size])
}

/// An operand with its heads apart, however it came.
pub fn headed(g: &Graph, n: &Node, index: usize, heads: &str) -> Result<Value> {
    let x = n.input(index)?;
    if x.rank() == 4 { Ok(x.clone()) } else { split_heads(g, x, n.size(heads, None)?) }
}

/// Undoes [`headed`] for a result that is laid out as the first operand was.
pub fn as_given(g: &Graph, n: &Node, y: Value) -> Result<Value> {
    if n.input(0)?.rank() == 4 { Ok(y) } else { join_heads(g, &y) }
}

/// Repeats each head of `[batch, groups, rows, columns]` until there are `heads`.
pub fn repeat_heads(g: &Graph, x: &Value, heads: usize) -> Result<Value> {
    let [batch, groups, rows, columns] = dims(x)?;
    require!(groups > 0 && heads.is_multiple_of(groups), "{heads} heads cannot share {groups}");
    let each =
        g.broadcast(&g.unsqueeze(x, &[2])?, &[batch, groups, heads / groups, rows, columns])?;
    g.reshape(&each, &[batch, heads, rows, columns])
}
