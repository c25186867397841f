//! Attention over the paged KV cache, with the norms of heads and RoPE before it.
//!
//! A layer's pool is `[pages, 2 · key heads, PAGE, head size]`: the key heads, then the value heads.

use zelith::graph::UnaryOp::{Cos, Sin};
use zelith::graph::{AttentionOptions, BlockFormat, Operand};
use zelith::{DType, Value};

use super::{Batch, Builder, PAGE, Scope};
use crate::config::{Heads, Rotary};
use crate::weights::GROUP;
use crate::{Error, Result};

/// One layer's attention.
pub(crate) struct Attention<'a> {
    pub heads: &'a Heads,
    pub norms: Option<HeadNorms>,
    /// `f32 [query heads]`: a score that joins each softmax, and has no value.
    pub sinks: Option<Value>,
    /// The earlier layer whose keys and values it reads, if it has none of its own.
    pub shares: Option<usize>,
}

/// RMS norms of each head, before RoPE.
pub(crate) struct HeadNorms {
    /// `f32`: the scales of a query head, then of a key head unless the layer has none.
    pub scales: Value,
    pub epsilon: f32,
    /// Whether value heads are normalized too. They have no scales.
    pub of_values: bool,
}

impl Builder<'_> {
    /// Puts the keys and values in the cache, and gives `[rows, query heads · head size]`.
    ///
    /// `qkv` is `[rows, heads · head size]` in the cache's type: query, key and value heads.
    pub fn attend(&self, layer: &Scope, attention: &Attention, qkv: &Value) -> Result<Value> {
        let (g, Batch { sequences, tokens }, heads) = (self.g, self.batch, attention.heads);
        let mut qkv =
            g.reshape(qkv, &[self.batch.rows(), qkv.shape()[1] / heads.size, heads.size])?;
        let cos_sin = self.cos_sin(&heads.rotary)?;
        let name = format!("cache.{}", attention.shares.unwrap_or(layer.index()));
        g.label(&name);
        if let Some(norms) = &attention.norms {
            qkv = self.normalize_heads(&qkv, heads, norms)?;
        }
        let qkv = self.rotate(&qkv, heads, &cos_sin)?;
        let mut pool = self.pool(&name, heads)?;
        if attention.shares.is_none() {
            let new = g.slice(&qkv, 1, heads.queries..heads.queries + 2 * heads.keys)?;
            pool = self.write(&pool, &new)?;
        }

        let queries = g.slice(&qkv, 1, 0..heads.queries)?;
        let queries = g.reshape(&queries, &[sequences, tokens, heads.queries, heads.size])?;
        let operand = |first: usize| -> Result<Operand> {
            let parts = pool.iter().map(|part| g.slice(part, 1, first..first + heads.keys));
            let operand = match &parts.collect::<Result<Vec<_>, _>>()?[..] {
                [values] => Operand::dense(values),
                parts => Operand::blocks(BlockFormat::int8(GROUP), parts),
            };
            Ok(operand.by_page(&self.step.table))
        };
        let mut options = AttentionOptions::default();
        (options.causal, options.window, options.scale) =
            (Some(0), heads.window, Some(heads.scale));
        options.lengths = Some(self.step.lengths.clone());
        options.sinks = attention.sinks.clone();
        // Padding sees no key.
        options.zero_if_all_masked = true;
        let (keys, values) = (operand(0)?, operand(heads.keys)?);
        let attended = g.attention_with(&g.transpose(&queries, 1, 2)?, &keys, &values, &options)?;
        let shape = [self.batch.rows(), heads.queries * heads.size];
        Ok(g.reshape(&g.transpose(&attended, 1, 2)?, &shape)?)
    }

    /// RoPE's cosines, then its sines: `f32 [2, rows, pairs]`.
    fn cos_sin(&self, rotary: &Rotary) -> Result<Value> {
        if let Some((_, known)) = self.rotations.borrow().iter().find(|(it, _)| it == rotary) {
            return Ok(known.clone());
        }
        let (g, frequencies) = (self.g, Scope::of_model(self).frequencies(rotary)?);
        let positions = g.unsqueeze(&self.step.positions, &[1])?;
        g.label("rotary angles");
        let cos_sin = g.map(DType::F32, &[2, self.batch.rows(), rotary.pairs()], |at| {
            let angle = at.read(&positions).cast(DType::F32) * at.read(&frequencies);
            let [cos, sin] = [Cos, Sin].map(|op| angle.unary(op));
            at.position(0).equal(0).select(cos, sin) * rotary.magnitude
        })?;
        self.rotations.borrow_mut().push((rotary.clone(), cos_sin.clone()));
        Ok(cos_sin)
    }

    fn normalize_heads(&self, qkv: &Value, heads: &Heads, norms: &HeadNorms) -> Result<Value> {
        let normalized = self.g.rms_norm(qkv, &[-1], norms.epsilon)?;
        Ok(self.g.map(qkv.dtype(), qkv.shape(), |at| {
            let (head, column) = (at.position(1), at.position(2));
            let place = head.less(heads.queries).select(column, column + heads.size);
            let scaled = at.read(&normalized) * at.lookup(&norms.scales, &[place]);
            let value = at.read(if norms.of_values { &normalized } else { qkv });
            head.less(heads.queries + heads.keys).select(scaled, value)
        })?)
    }

    /// Rotates the first values of the query and key heads. The rest passes through.
    fn rotate(&self, qkv: &Value, heads: &Heads, cos_sin: &Value) -> Result<Value> {
        let pairs = heads.rotary.pairs();
        Ok(self.g.map(qkv.dtype(), qkv.shape(), |at| {
            let (row, head, column) = (at.position(0), at.position(1), at.position(2));
            let is_first = column.less(pairs);
            let pair = is_first.select(column, column - pairs);
            let [cos, sin] = [0, 1].map(|kind| at.lookup(cos_sin, &[row.like(kind), row, pair]));
            let turned = at.lookup(qkv, &[row, head, is_first.select(column + pairs, pair)]) * sin;
            let rotated = at.read(qkv) * cos + is_first.select(-turned, turned);
            let is_rotated = head.less(heads.queries + heads.keys) & column.less(2 * pairs);
            is_rotated.select(rotated, at.read(qkv))
        })?)
    }

    /// A layer's pool as it now stands: its values, or its codes and their scales.
    fn pool(&self, name: &str, heads: &Heads) -> Result<Vec<Value>> {
        let shape = |len| [self.storage.pages, 2 * heads.keys, PAGE, len];
        if !self.storage.quantizes_cache {
            return Ok(vec![self.state(name, self.storage.dtype, &shape(heads.size))?]);
        }
        if !heads.size.is_multiple_of(GROUP) {
            return Err(Error::Unsupported(format!(
                "this model's cache cannot be quantized: it has heads of {}, and a group is {GROUP}",
                heads.size
            )));
        }
        Ok(vec![
            self.state(name, DType::U8, &shape(heads.size))?,
            self.state(&format!("{name}.scales"), DType::F16, &shape(heads.size / GROUP))?,
        ])
    }

    /// The pool with `new`, which is `[rows, 2 · key heads, head size]`, at the step's slots.
    fn write(&self, pool: &[Value], new: &Value) -> Result<Vec<Value>> {
        let g = self.g;
        let parts = if pool.len() == 1 { vec![new.clone()] } else { self.quantize(new)? };
        let slots = g.unsqueeze(&self.step.slots, &[1, 2])?;
        let mut written = Vec::new();
        for (stored, part) in pool.iter().zip(parts) {
            let (heads, len) = (part.shape()[1], part.shape()[2]);
            let places = g.map(DType::I32, part.shape(), |at| {
                let slot = at.read(&slots);
                let row = (slot / PAGE * heads + at.position(1)) * PAGE + slot % PAGE;
                slot.greater_or_equal(0).select(row * len + at.position(2), -1)
            })?;
            written.push(self.update(stored, &g.scatter_flat(stored, &places, &part, None)?)?);
        }
        Ok(written)
    }

    /// Codes and scales, as [`BlockFormat::int8`] reads them.
    fn quantize(&self, new: &Value) -> Result<Vec<Value>> {
        let (g, shape) = (self.g, new.shape());
        let groups = g.reshape(new, &[shape[0], shape[1], shape[2] / GROUP, GROUP])?;
        let largest = g.max(&g.abs(&groups)?, &[-1])?;
        let scales = g.zip(DType::F16, [&largest], |[largest]| largest / 127.0)?;
        let codes = g.zip(DType::U8, [&groups, &scales], |[x, scale]| {
            (x / scale.max(1e-30)).round().max(-127.0).min(127.0) + 128.0
        })?;
        Ok(vec![g.reshape(&codes, shape)?, g.squeeze(&scales, &[3])?])
    }
}
