//! Rotary embeddings, whose angles come from tables with a row for each position.

use zelith_graph::{Graph, Value};

use crate::error::{Result, require};
use crate::node::Node;
use crate::operators::heads::{as_given, split_heads};
use crate::operators::operands::dims;
use crate::operators::rotary::rotate;
use crate::operators::row::{Operator, one};

pub const OPERATORS: &[Operator] = &[one("RotaryEmbedding", 1, rotary)];

/// The rows of the tables of cosines and sines for these positions.
pub fn angles(g: &Graph, tables: [&Value; 2], positions: &Value) -> Result<[Value; 2]> {
    Ok([g.gather(tables[0], positions, 0)?, g.gather(tables[1], positions, 0)?])
}

/// Positions `[sequences, tokens]` that count up from each sequence's start.
pub fn counted_from(g: &Graph, starts: &Value, tokens: usize) -> Result<Value> {
    let starts = g.reshape(starts, &[starts.elements(), 1])?;
    g.add(&starts, &g.arange(starts.dtype(), tokens)?)
}

fn rotary(g: &Graph, n: &Node) -> Result<Value> {
    let [given, positions, cos, sin] = n.inputs()?;
    let [_, pairs] = dims(cos)?;
    let is_partial = n.flag("rotary_embedding_dim", false);
    let turned = if is_partial { n.size("rotary_embedding_dim", None)? } else { 2 * pairs };
    require!(turned > 0, "its tables of angles are empty");
    let x = match given.rank() {
        4 => given.clone(),
        _ if is_partial => split_heads(g, given, n.size("num_heads", None)?)?,
        _ => split_heads(g, given, (dims::<3>(given)?[2] / turned).max(1))?,
    };
    let positions = match positions.shape() {
        [] | [1] => counted_from(g, positions, x.shape()[2])?,
        _ => g.broadcast(positions, &[x.shape()[0], x.shape()[2]])?,
    };
    let y =
        rotate(g, &x, &angles(g, [cos, sin], &positions)?, turned, n.flag("interleaved", false))?;
    as_given(g, n, y)
}
