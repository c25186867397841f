//! The graph of an encoder and its pooling, for one shape of batch.

use zelith::graph::{AttentionOptions, Result};
use zelith::{Array, DType, Graph, Value};

use super::Architecture;
use super::weights::{Layer, MAX_DISTANCE, Weights};
use crate::Pooling;
use crate::layers::Linear;

pub(super) struct Model {
    pub architecture: Architecture,
    pub weights: Weights,
    pub pooling: Vec<Pooling>,
}

impl Model {
    /// Its first input is the tokens, `[rows, width]`.
    pub fn graph(&self, rows: usize, width: usize) -> Result<Graph> {
        let g = Graph::new();
        let mut x = self.embeddings(&g, rows, width)?;
        let mut attention = AttentionOptions::default();
        // Unlike a mask, lengths let the kernel skip the padding.
        attention.lengths = Some(g.input("lengths", DType::I32, &[rows])?);
        if let Some(bias) = &self.weights.distance_bias {
            attention.mask = Some(distance_bias(&g, bias, width)?);
        }
        for (number, layer) in self.weights.layers.iter().enumerate() {
            x = self.layer(&g, &format!("layer {number}"), layer, &x, &attention)?;
        }

        g.label("pooling");
        let weights = g.input("pooling", DType::F32, &[rows, width, self.pooling.len()])?;
        let mut pooled = Vec::new();
        for (place, mode) in self.pooling.iter().enumerate() {
            pooled.push(mode.in_graph(&g, &x, &g.slice(&weights, 2, place..place + 1)?)?);
        }
        g.output("pooled", &g.concat(&pooled.iter().collect::<Vec<_>>(), 1)?)?;
        Ok(g)
    }

    fn embeddings(&self, g: &Graph, rows: usize, width: usize) -> Result<Value> {
        g.label("embeddings");
        let look_up = |table: &Array, input: &str| {
            let indices = g.input(input, DType::I32, &[rows, width])?;
            g.cast(&g.gather(&g.constant(table.clone())?, &indices, 0)?, DType::F32)
        };
        let mut sum = look_up(&self.weights.words, "tokens")?;
        if let Some(table) = &self.weights.token_types {
            sum = g.add(&sum, &look_up(table, "types")?)?;
        }
        sum = g.add(&sum, &look_up(&self.weights.positions, "positions")?)?;
        self.weights.norm.apply(g, &sum)
    }

    fn layer(
        &self,
        g: &Graph,
        name: &str,
        layer: &Layer,
        x: &Value,
        attention: &AttentionOptions,
    ) -> Result<Value> {
        let label = |part: &str| g.label(&format!("{name} {part}"));
        let (rows, width, heads) = (x.shape()[0], x.shape()[1], self.architecture.heads);
        let by_head = |part: &str, linear: &Linear| {
            label(part);
            let shape = [rows, width, heads, self.architecture.hidden / heads];
            g.transpose(&g.reshape(&linear.apply(g, x)?, &shape)?, 1, 2)
        };
        let q = by_head("query", &layer.query)?;
        let k = by_head("key", &layer.key)?;
        let v = by_head("value", &layer.value)?;
        label("attention");
        let mixed = g.transpose(&g.attention(&q, &k, &v, attention)?, 1, 2)?;
        let mixed = g.reshape(&mixed, x.shape())?;
        label("output");
        let x = layer.attention_norm.apply(g, &g.add(&layer.output.apply(g, &mixed)?, x)?)?;
        label("up");
        let wide = self.architecture.activation.apply(g, &layer.up.apply(g, &x)?)?;
        label("down");
        layer.norm.apply(g, &g.add(&layer.down.apply(g, &wide)?, &x)?)
    }
}

/// `[heads, queries, keys]`, which every layer and text shares.
fn distance_bias(g: &Graph, by_offset: &Array, width: usize) -> Result<Value> {
    g.label("distance bias");
    let (table, most) = (g.constant(by_offset.clone())?, MAX_DISTANCE as i32);
    g.map(DType::F32, &[table.shape()[0], width, width], |at| {
        let offset = (at.position(2) - at.position(1)).max(-most).min(most);
        at.lookup(&table, &[at.position(0), offset + most])
    })
}
