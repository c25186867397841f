//! Layer norms that take in the residual connection, or the embeddings, before them.

use zelith_graph::{DType, Graph, Value};

use crate::error::{Result, require};
use crate::node::Node;
use crate::operators::normalize::{inverse_deviation, mean_square, moments};
use crate::operators::operands::{dims, plus};
use crate::operators::row::{Operator, many};

pub const OPERATORS: &[Operator] = &[
    many("EmbedLayerNormalization", 1, embed),
    many("SkipLayerNormalization", 1, skip_layer_norm),
    many("SkipSimplifiedLayerNormalization", 1, skip_rms_norm),
];

fn epsilon(n: &Node) -> f32 {
    n.float("epsilon").unwrap_or(1e-12) as f32
}

fn residual_sum(g: &Graph, n: &Node, bias: Option<&Value>) -> Result<Value> {
    let [x, skip] = n.inputs()?;
    g.add(&plus(g, x, bias)?, &g.broadcast(skip, x.shape())?)
}

fn skip_layer_norm(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let sum = residual_sum(g, n, n.optional(4))?;
    let scaled = g.mul(&g.layer_norm(&sum, &[-1], epsilon(n))?, n.input(2)?)?;
    let y = plus(g, &scaled, n.optional(3))?;
    let [mean, variance] = moments(g, &sum, &[-1])?;
    Ok(vec![y, mean, inverse_deviation(g, &variance, epsilon(n))?, sum])
}

fn skip_rms_norm(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let sum = residual_sum(g, n, n.optional(3))?;
    let y = g.mul(&g.rms_norm(&sum, &[-1], epsilon(n))?, n.input(2)?)?;
    let inverse = inverse_deviation(g, &mean_square(g, &sum, &[-1])?, epsilon(n))?;
    Ok(vec![y, g.full(inverse.dtype(), inverse.shape(), 0.0)?, inverse, sum])
}

fn embed(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let (ids, words, places) = (n.input(0)?, n.input(2)?, n.input(3)?);
    let ([batch, tokens], [longest, _]) = (dims(ids)?, dims(places)?);
    let placed = match n.optional(8) {
        Some(positions) => g.gather(places, positions, 0)?,
        None => {
            require!(tokens <= longest, "it has positions for {longest} tokens, not {tokens}");
            g.slice(places, 0, 0..tokens)?
        }
    };
    let mut sum = g.add(&g.gather(words, ids, 0)?, &placed)?;
    if let Some(segments) = n.optional(1) {
        sum = g.add(&sum, &g.gather(n.input(4)?, segments, 0)?)?;
    }
    let y = g.affine(&g.layer_norm(&sum, &[-1], epsilon(n))?, n.input(5)?, n.input(6)?)?;
    let lengths = match n.optional(7) {
        Some(mask) => g.sum(&g.zip(DType::I32, [mask], |[mask]| mask.equal(1))?, &[1])?,
        None => g.full(DType::I32, &[batch], 0.0)?,
    };
    Ok(vec![y, g.reshape(&lengths, &[batch])?, sum])
}
