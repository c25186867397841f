//! Attention over the paged KV cache, with the norms of heads and RoPE before it.
//!
//! A layer's pool is `[pages, 2 · key heads, PAGE, head size]`: the key heads, then the value heads.

use zelith::graph::UnaryOp::{Cos, Sin};
use zelith::graph::{AttentionOptions, BlockFormat, CacheWrite, NewHeads, NewTokens, Operand};
use zelith::{DType, Value};

use super::{Batch, Builder, PAGE, Scope};
use crate::settings::{Heads, Rotary};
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
        let qkv = g.reshape(qkv, &[self.batch.rows(), qkv.shape()[1] / heads.size, heads.size])?;
        let (queries, pool) = self.append(layer, attention, &qkv)?;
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

    /// The norms, RoPE and the write to the pool, as one launch. Gives the queries and the pool.
    fn append(
        &self,
        layer: &Scope,
        attention: &Attention,
        qkv: &Value,
    ) -> Result<(Value, Vec<Value>)> {
        let (g, heads, norms) = (self.g, attention.heads, attention.norms.as_ref());
        let cos_sin =
            (heads.rotary.pairs() > 0).then(|| self.cos_sin(&heads.rotary)).transpose()?;
        let name = format!("cache.{}", attention.shares.unwrap_or(layer.index()));
        g.label(&name);
        let pool = self.pool(&name, heads)?;
        // `scales` says which of the norms' scales these heads have.
        let new_heads = |first: usize, count: usize, scales: Option<usize>| -> Result<NewHeads> {
            let scales = norms.zip(scales).map(|(norms, nth)| {
                g.slice(&norms.scales, 0, nth * heads.size..(nth + 1) * heads.size)
            });
            Ok(NewHeads {
                values: g.slice(qkv, 1, first..first + count)?,
                is_normalized: norms.is_some_and(|norms| norms.of_values),
                scales: scales.transpose()?,
            })
        };
        let write = match attention.shares {
            Some(_) => None,
            None => Some(CacheWrite {
                keys: new_heads(heads.queries, heads.keys, Some(1))?,
                values: new_heads(heads.queries + heads.keys, heads.keys, None)?,
                slots: self.step.slots.clone(),
                cache: pool.clone(),
            }),
        };
        let queries = new_heads(0, heads.queries, Some(0))?;
        let epsilon = norms.map_or(0.0, |norms| norms.epsilon);
        let (queries, written) =
            g.append(&NewTokens { queries, write, cos_sin, epsilon }, self.storage.dtype)?;
        pool.iter().zip(&written).for_each(|(old, new)| self.replace(old, new));
        Ok((queries, if written.is_empty() { pool } else { written }))
    }

    /// Each row's cosines, then its sines: `f32 [rows, 2, pairs]`.
    fn cos_sin(&self, rotary: &Rotary) -> Result<Value> {
        if let Some((_, known)) = self.rotations.borrow().iter().find(|(it, _)| it == rotary) {
            return Ok(known.clone());
        }
        let (g, frequencies) = (self.g, Scope::of_model(self).frequencies(rotary)?);
        let positions = g.unsqueeze(&self.step.positions, &[1, 2])?;
        g.label("rotary angles");
        let cos_sin = g.map(DType::F32, &[self.batch.rows(), 2, rotary.pairs()], |at| {
            let angle = at.read(&positions).cast(DType::F32) * at.read(&frequencies);
            let [cos, sin] = [Cos, Sin].map(|op| angle.unary(op));
            at.position(1).equal(0).select(cos, sin) * rotary.magnitude
        })?;
        self.rotations.borrow_mut().push((rotary.clone(), cos_sin.clone()));
        Ok(cos_sin)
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
}
