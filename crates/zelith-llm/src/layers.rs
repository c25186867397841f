//! The model as a graph, which takes some tokens into the cache and scores the next one.
//!
//! The residual stream is `f32`. Biases and residual sums become the epilogues of their products.

use std::collections::HashMap;

use zelith::graph::UnaryOp::{Cos, Sin};
use zelith::graph::{AttentionOptions, QuantizedWeights, Result};
use zelith::{Array, DType, Graph, Value};

use crate::weights::{GROUP, Layer, Layout, Linear, Resident, Weight};

/// `i32 [chunk]`: the tokens, padded with any.
pub(crate) const TOKENS: &str = "tokens";
/// `i32 [1]`: how many of them are no padding. A graph for one token lacks it.
pub(crate) const COUNT: &str = "count";
/// `f32 [1, vocabulary]`.
pub(crate) const LOGITS: &str = "logits";

/// The graph for `chunk` tokens at a time.
pub(crate) fn graph(layout: &Layout, chunk: usize) -> crate::Result<Graph> {
    let g = Graph::new();
    let frequencies = layout.config.rotary.frequencies(layout.config.head_size);
    let frequencies = Array::from_vec(&[frequencies.len()], frequencies);
    let frequencies = g.constant(frequencies.map_err(zelith::Error::from)?)?;
    Builder::new(&g, layout, chunk)?.model(&frequencies)?;
    Ok(g)
}

struct Builder<'a> {
    g: &'a Graph,
    layout: &'a Layout,
    chunk: usize,
    residents: HashMap<&'a str, Value>,
}

/// What the layers share, all of it computed from the position.
struct Positions {
    /// RoPE's cosines, then its sines: `[2, chunk, 1, 1, head size / 2]`.
    cos_sin: Value,
    /// Where each element of the new keys and values goes in a cache.
    slots: Value,
    /// `[1]`: the tokens in the cache once the whole chunk is, with its padding.
    length: Value,
}

impl<'a> Builder<'a> {
    fn new(g: &'a Graph, layout: &'a Layout, chunk: usize) -> Result<Self> {
        let residents = layout.state().chain(layout.weights().flat_map(Weight::residents));
        let declare = |it: &'a Resident| Ok((&*it.name, g.input(&it.name, it.dtype, &it.shape)?));
        Ok(Self { g, layout, chunk, residents: residents.map(declare).collect::<Result<_>>()? })
    }

    fn value(&self, resident: &Resident) -> &Value {
        &self.residents[&*resident.name]
    }

    fn model(&self, frequencies: &Value) -> Result<()> {
        let &Self { g, layout, chunk, .. } = self;
        let tokens = g.input(TOKENS, DType::I32, &[chunk])?;
        let count = match chunk {
            1 => g.full(DType::I32, &[1], 1.0)?,
            _ => g.input(COUNT, DType::I32, &[1])?,
        };
        let positions = self.positions(frequencies, &count)?;
        let mut x = self.embed(&tokens)?;
        for (layer, window) in layout.layers.iter().zip(&layout.config.windows) {
            let attended = self.attend(layer, &x, &positions, *window)?;
            x = self.project(&layer.output, &attended, Some(&x))?;
            x = self.project(&layer.down, &self.gated(layer, &x)?, Some(&x))?;
        }
        if chunk > 1 {
            x = g.gather(&x, &g.apply(&count, |count| count - 1)?, 0)?;
        }
        let head = layout.head.as_ref().unwrap_or(&layout.embeddings);
        let logits = self.multiply(&self.normalize(&x, &layout.norm)?, head)?;
        g.output(LOGITS, &g.zip(DType::F32, [&logits], |[logit]| logit)?)?;

        g.label("position");
        let position = self.value(&layout.position);
        g.update(position, &g.add(position, &count)?)
    }

    fn positions(&self, frequencies: &Value, count: &Value) -> Result<Positions> {
        let &Self { g, layout, chunk, .. } = self;
        let (config, first) = (&layout.config, self.value(&layout.position));
        g.label("rotary angles");
        let cos_sin = g.map(DType::F32, &[2, chunk, 1, 1, config.head_size / 2], |at| {
            let angle = (at.read(first) + at.position(1)).cast(DType::F32) * at.read(frequencies);
            let [cos, sin] = [Cos, Sin].map(|op| angle.unary(op));
            at.position(0).equal(0).select(cos, sin)
        })?;
        g.label("cache slots");
        let slots = g.map(DType::I32, &[chunk, 2 * config.key_heads, config.head_size], |at| {
            let (row, position) = (at.position(0), at.read(first) + at.position(0));
            let slot = (at.position(1) * layout.context + position) * config.head_size;
            let is_kept = row.less(at.read(count)) & position.less(layout.context);
            is_kept.select(slot + at.position(2), -1)
        })?;
        g.label("length");
        let length = g.apply(first, |first| first + chunk)?;
        Ok(Positions { cos_sin, slots, length })
    }

    fn embed(&self, tokens: &Value) -> Result<Value> {
        let &Self { g, layout, chunk, .. } = self;
        let (table, tokens) = (&layout.embeddings, g.unsqueeze(tokens, &[1])?);
        g.label(&table.values.name);
        g.map(DType::F32, &[chunk, layout.config.hidden], |at| {
            let (token, column) = (at.read(&tokens), at.position(1));
            let value = at.lookup(self.value(&table.values), &[token, column]).cast(DType::F32);
            // The table's codes always have 8 bits.
            table.scales.as_ref().map_or(value, |(_, scales)| {
                (value - 128.0) * at.lookup(self.value(scales), &[token, column / GROUP])
            })
        })
    }

    /// Puts the keys and values in the cache, and gives `[chunk, heads · head size]`.
    fn attend(
        &self,
        layer: &Layer,
        x: &Value,
        at: &Positions,
        window: Option<usize>,
    ) -> Result<Value> {
        let &Self { g, layout, chunk, .. } = self;
        let (heads, key_heads) = (layout.config.heads, layout.config.key_heads);
        let size = layout.config.head_size;
        let qkv = self.project(&layer.qkv, &self.normalize(x, &layer.attention_norm)?, None)?;
        let mut qkv = g.reshape(&qkv, &[chunk, heads + 2 * key_heads, size])?;
        if let Some(scales) = &layer.head_norms {
            qkv = self.normalize_heads(&qkv, scales)?;
        }
        g.label(&layer.cache.name);
        let qkv = g.split(&self.rotate(&qkv, &at.cos_sin)?, 1, &[heads, 2 * key_heads])?;
        let cache = g.scatter_flat(self.value(&layer.cache), &at.slots, &qkv[1], None)?;
        g.update(self.value(&layer.cache), &cache)?;

        let queries = g.unsqueeze(&g.transpose(&qkv[0], 0, 1)?, &[0])?;
        let cache = g.split(&g.unsqueeze(&cache, &[0])?, 1, &[key_heads; 2])?;
        let mut options = AttentionOptions::default();
        (options.causal, options.window) = (Some(0), window);
        options.lengths = Some(at.length.clone());
        // Padding may lie so far past the cache's end that its window holds no key.
        options.zero_if_all_masked = true;
        let attended = g.attention(&queries, &cache[0], &cache[1], &options)?;
        g.reshape(&g.transpose(&attended, 1, 2)?, &[chunk, heads * size])
    }

    /// The norms of the query and key heads. Value heads pass through, so that it is one launch.
    fn normalize_heads(&self, qkv: &Value, scales: &Weight) -> Result<Value> {
        let (g, config) = (self.g, &self.layout.config);
        g.label(&scales.values.name);
        let scales = g.split(self.value(&scales.values), 0, &[config.head_size; 2])?;
        let normalized = g.rms_norm(qkv, &[-1], config.epsilon)?;
        g.map(qkv.dtype(), qkv.shape(), |at| {
            let head = at.position(1);
            let scale = head.less(config.heads).select(at.read(&scales[0]), at.read(&scales[1]));
            let is_value = head.greater_or_equal(config.heads + config.key_heads);
            is_value.select(at.read(qkv), at.read(&normalized) * scale)
        })
    }

    /// Rotates the query and key heads. Value heads pass through, so that one scatter takes the
    /// keys and values together.
    fn rotate(&self, qkv: &Value, cos_sin: &Value) -> Result<Value> {
        let (g, config) = (self.g, &self.layout.config);
        let [cos, sin] =
            [0, 1].map(|kind| g.squeeze(&g.slice(cos_sin, 0, kind..kind + 1)?, &[0, 2]));
        let rotated = g.rope(qkv, &cos?, &sin?, false)?;
        // In the shape that RoPE works in, the choice of heads joins its launch.
        let halves = [self.chunk, qkv.shape()[1], 2, config.head_size / 2];
        let (rotated, plain) = (g.reshape(&rotated, &halves)?, g.reshape(qkv, &halves)?);
        let chosen = g.map(qkv.dtype(), &halves, |at| {
            let is_rotated = at.position(1).less(config.heads + config.key_heads);
            is_rotated.select(at.read(&rotated), at.read(&plain))
        })?;
        g.reshape(&chosen, qkv.shape())
    }

    /// `silu(gate) · up`.
    fn gated(&self, layer: &Layer, x: &Value) -> Result<Value> {
        let both = self.project(&layer.gate_up, &self.normalize(x, &layer.mlp_norm)?, None)?;
        let both = self.g.split(&both, 1, &[self.layout.config.intermediate; 2])?;
        self.g.zip(self.layout.dtype, [&both[0], &both[1]], |[gate, up]| gate * gate.sigmoid() * up)
    }

    fn normalize(&self, x: &Value, scales: &Weight) -> Result<Value> {
        let &Self { g, layout, .. } = self;
        g.label(&scales.values.name);
        let normalized = g.rms_norm(x, &[-1], layout.config.epsilon)?;
        g.zip(layout.dtype, [&normalized, self.value(&scales.values)], |[x, scale]| x * scale)
    }

    /// With a `residual`, the result is added to it and has its type.
    fn project(&self, linear: &Linear, x: &Value, residual: Option<&Value>) -> Result<Value> {
        let mut sum = self.multiply(x, &linear.matrix)?;
        for term in linear.bias.iter().map(|bias| self.value(&bias.values)).chain(residual) {
            sum = self
                .g
                .zip(residual.unwrap_or(x).dtype(), [&sum, term], |[sum, term]| sum + term)?;
        }
        Ok(sum)
    }

    fn multiply(&self, x: &Value, matrix: &Weight) -> Result<Value> {
        let g = self.g;
        g.label(&matrix.values.name);
        let values = g.transpose(self.value(&matrix.values), 0, 1)?;
        let Some((bits, scales)) = &matrix.scales else { return g.matmul(x, &values) };
        let scales = g.transpose(self.value(scales), 0, 1)?;
        g.quantized_matmul(x, &QuantizedWeights::new(values, scales, *bits))
    }
}
