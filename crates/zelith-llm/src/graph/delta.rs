//! The gated delta rule: a layer that keeps a matrix for each head in place of a KV cache.
//!
//! For each token, with a decay `γ` and a rate `β`: `S ← γS + k · β(v − γSᵀk)ᵀ`, and the output is
//! `Sᵀq`. See Yang, Kautz and Hatamizadeh, "Gated Delta Networks" (2024). All of it is `f32`.

use zelith::DType::{F32, I32};
use zelith::Value;
use zelith::graph::Combine::Sum;
use zelith::graph::{PadMode, UnaryOp};

use super::{Batch, Builder, Scope};
use crate::Result;

/// A prompt takes this many tokens at a time, as matrix products.
const CHUNK: usize = 64;
const L2_EPSILON: f32 = 1e-6;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DeltaSizes {
    pub key_heads: usize,
    pub value_heads: usize,
    pub key_size: usize,
    pub value_size: usize,
    /// How many tokens the convolution before the rule sees.
    pub taps: usize,
    /// Whether value heads take the key heads in turn, or neighbours share one.
    pub takes_keys_in_turn: bool,
}

impl DeltaSizes {
    pub fn keys(&self) -> usize {
        self.key_heads * self.key_size
    }

    pub fn values(&self) -> usize {
        self.value_heads * self.value_size
    }

    /// Queries, keys and values.
    pub fn channels(&self) -> usize {
        2 * self.keys() + self.values()
    }
}

/// One layer's small weights.
pub(crate) struct Delta {
    pub sizes: DeltaSizes,
    /// `[channels, taps]`.
    pub filters: Value,
    /// `[value heads]`: `log γ = rate · softplus(a + bias)`.
    pub decay_rates: Value,
    pub decay_biases: Value,
}

/// What the rule takes. Each is `[value heads, rows, ..]`.
struct Terms {
    q: Value,
    k: Value,
    v: Value,
    /// `β` and `log γ`, with a last axis of 1. Both are 0 for padding, which so changes nothing.
    rate: Value,
    log_decay: Value,
}

impl Builder<'_> {
    /// Gives `[rows, value heads, value size]`, and moves the layer's state on.
    ///
    /// `qkv` is `[rows, channels]`. `b` and `a`, which give `β` and `γ`, are `[rows, value heads]`.
    pub fn delta_rule(
        &self,
        layer: &Scope,
        delta: &Delta,
        [qkv, b, a]: [&Value; 3],
    ) -> Result<Value> {
        let (g, sizes) = (self.g, &delta.sizes);
        let name = format!("state.{}", layer.index());
        g.label(&name);
        let mixed = self.convolve(&format!("{name}.tokens"), delta, qkv)?;
        let terms = self.terms(delta, &mixed, b, a)?;
        let shape = [self.storage.states, sizes.value_heads, sizes.key_size, sizes.value_size];
        let stored = self.state(&name, F32, &shape)?;
        let (output, state) = match self.batch.tokens {
            1 => self.one_token(&terms, &stored)?,
            _ => self.chunks(&terms, &g.squeeze(&self.read_state(&stored)?, &[0])?)?,
        };
        self.write_state(&stored, &state)?;
        Ok(g.transpose(&output, 0, 1)?)
    }

    /// Each sequence's slot of `stored`, or zeros at its start.
    fn read_state(&self, stored: &Value) -> Result<Value> {
        let shape = [&[self.batch.sequences], &stored.shape()[1..]].concat();
        Ok(self.g.map(F32, &shape, |at| {
            let mut place = at.positions();
            place[0] = at.lookup(&self.step.states_before, &[place[0]]);
            place[0].greater_or_equal(0).select(at.lookup(stored, &place), 0.0)
        })?)
    }

    fn write_state(&self, stored: &Value, new: &Value) -> Result<()> {
        let (g, len) = (self.g, stored.elements() / self.storage.states);
        let shape = [self.batch.sequences, len];
        let places = g.map(I32, &shape, |at| {
            let slot = at.lookup(&self.step.states_after, &[at.position(0)]);
            slot.greater_or_equal(0).select(slot * len + at.position(1), -1)
        })?;
        self.update(stored, &g.scatter_flat(stored, &places, &g.reshape(new, &shape)?, None)?)?;
        Ok(())
    }

    /// A causal convolution of each channel, and SiLU. Its state is the latest tokens.
    fn convolve(&self, name: &str, delta: &Delta, x: &Value) -> Result<Value> {
        let (g, Batch { sequences, tokens }) = (self.g, self.batch);
        let (channels, kept) = (delta.sizes.channels(), delta.sizes.taps - 1);
        let stored = self.state(name, F32, &[self.storage.states, kept, channels])?;
        let (before, x) =
            (self.read_state(&stored)?, g.reshape(x, &[sequences, tokens, channels])?);
        // The kept tokens stand right before the first that is no padding.
        let window = g.map(F32, &[sequences, kept + tokens, channels], |at| {
            let (sequence, row, channel) = (at.position(0), at.position(1), at.position(2));
            let unpadded = row - at.lookup(&self.step.padding, &[sequence]);
            let old = at.lookup(&before, &[sequence, unpadded, channel]);
            unpadded.less(kept).select(old, at.lookup(&x, &[sequence, row - kept, channel]))
        })?;
        let mut taps = Vec::new();
        for tap in 0..=kept {
            let filter = g.squeeze(&g.slice(&delta.filters, 1, tap..tap + 1)?, &[1])?;
            taps.push((g.slice(&window, 1, tap..tap + tokens)?, filter));
        }
        let mixed = g.map(F32, x.shape(), |at| {
            let mut sum = at.float(F32, 0.0);
            for (row, filter) in &taps {
                sum = sum + at.read(row) * at.read(filter);
            }
            sum * sum.sigmoid()
        })?;
        self.write_state(&stored, &g.slice(&window, 1, tokens..tokens + kept)?)?;
        Ok(g.reshape(&mixed, &[self.batch.rows(), channels])?)
    }

    fn terms(&self, delta: &Delta, mixed: &Value, b: &Value, a: &Value) -> Result<Terms> {
        let (g, sizes, rows) = (self.g, &delta.sizes, self.batch.rows());
        let &DeltaSizes { key_heads, value_heads, key_size, value_size, .. } = sizes;
        let parts = g.split(mixed, 1, &[2 * sizes.keys(), sizes.values()])?;
        // An L2 norm is an RMS norm divided by the root of the length.
        let qk = g.reshape(&parts[0], &[rows, 2 * key_heads, key_size])?;
        let qk = g.rms_norm(&qk, &[-1], L2_EPSILON / key_size as f32)?;
        let for_value_heads = |first: usize, scale: f64| {
            g.map(F32, &[value_heads, rows, key_size], |at| {
                let head = match sizes.takes_keys_in_turn {
                    true => at.position(0) % key_heads,
                    false => at.position(0) / (value_heads / key_heads),
                };
                at.lookup(&qk, &[at.position(1), head + first, at.position(2)]) * scale
            })
        };
        let softplus = g.zip(F32, [a, &delta.decay_biases], |[a, bias]| {
            (a + bias).max(0.0) + (-(a + bias).abs()).exp().unary(UnaryOp::Log1p)
        })?;
        let slots = g.unsqueeze(&self.step.slots, &[1])?;
        let unless_padding = |x: Value| -> Result<Value> {
            let kept =
                g.zip(F32, [&x, &slots], |[x, slot]| slot.greater_or_equal(0).select(x, 0.0))?;
            Ok(g.unsqueeze(&g.transpose(&kept, 0, 1)?, &[2])?)
        };
        let size = key_size as f64;
        Ok(Terms {
            q: for_value_heads(0, 1.0 / size)?,
            k: for_value_heads(key_heads, 1.0 / size.sqrt())?,
            v: g.transpose(&g.reshape(&parts[1], &[rows, value_heads, value_size])?, 0, 1)?,
            rate: unless_padding(g.sigmoid(b)?)?,
            log_decay: unless_padding(g.mul(&softplus, &delta.decay_rates)?)?,
        })
    }

    /// The rule itself, for one token of each sequence. Gives the output and the new state.
    fn one_token(&self, terms: &Terms, stored: &Value) -> Result<(Value, Value)> {
        let (g, Terms { q, k, v, rate, log_decay }) = (self.g, terms);
        let state = g.transpose(&self.read_state(stored)?, 0, 1)?;
        let decay = g.exp(log_decay)?;
        let recall = |state: &Value, key: &Value| {
            let (columns, key) = (g.transpose(state, 2, 3)?, g.unsqueeze(key, &[2])?);
            g.fold(Sum, F32, v.shape(), &k.shape()[2..], |at| at.read(&columns) * at.read(&key))
        };
        let change =
            g.zip(F32, [v, &recall(&state, k)?, &decay, rate], |[v, old, decay, rate]| {
                (v - old * decay) * rate
            })?;
        let (decay, k) = (g.unsqueeze(&decay, &[3])?, g.unsqueeze(k, &[3])?);
        let terms = [&state, &decay, &k, &g.unsqueeze(&change, &[2])?];
        let state = g.zip(F32, terms, |[state, decay, k, change]| state * decay + k * change)?;
        Ok((recall(&state, q)?, g.transpose(&state, 0, 1)?))
    }

    /// The same for many tokens of one sequence.
    ///
    /// Within a chunk, let `G` be the running sum of `log γ`, and `D[i, j] = exp(G[i] − G[j])`. The
    /// tokens' changes `U` then solve `(I + A) · U = β(V − exp(G) · K · S)`, where `A` is the part of
    /// `β · K · Kᵀ ∘ D` below the diagonal. Only the products with `S` must wait for earlier chunks.
    fn chunks(&self, terms: &Terms, state: &Value) -> Result<(Value, Value)> {
        let (g, rows, heads) = (self.g, self.batch.rows(), state.shape()[0]);
        let len = rows.next_power_of_two().min(CHUNK);
        let (count, padding) = (rows.div_ceil(len), rows.next_multiple_of(len) - rows);
        let in_chunks = |x: &Value| -> Result<Value> {
            let x = g.pad(x, &[(0, 0), (padding as isize, 0), (0, 0)], PadMode::Zero)?;
            Ok(g.transpose(&g.reshape(&x, &[heads, count, len, x.shape()[2]])?, 0, 1)?)
        };
        let (q, k, v) = (in_chunks(&terms.q)?, in_chunks(&terms.k)?, in_chunks(&terms.v)?);
        let rate = in_chunks(&terms.rate)?;
        let sums = g.scan(Sum, &in_chunks(&terms.log_decay)?, 2, false)?;
        let (earlier_sums, total) = (g.transpose(&sums, 2, 3)?, g.slice(&sums, 2, len - 1..len)?);
        let decayed_scores = |x: &Value| {
            let scores = g.matmul(x, &g.transpose(&k, 2, 3)?)?;
            g.map(F32, scores.shape(), |at| {
                let decayed = at.read(&scores) * (at.read(&sums) - at.read(&earlier_sums)).exp();
                at.position(3).less_or_equal(at.position(2)).select(decayed, 0.0)
            })
        };
        let decayed = |x: &Value| g.zip(F32, [x, &sums], |[x, sum]| x * sum.exp());
        let rated_keys = g.mul(&k, &rate)?;
        let inverse = self.invert_unit_lower(&decayed_scores(&rated_keys)?)?;
        let fresh = g.matmul(&inverse, &g.mul(&v, &rate)?)?;
        let erased = g.matmul(&inverse, &decayed(&rated_keys)?)?;
        let (scores, q) = (decayed_scores(&q)?, decayed(&q)?);
        let lasting = g.zip(F32, [&k, &sums, &total], |[k, sum, total]| k * (total - sum).exp())?;
        let (lasting, decay) = (g.transpose(&lasting, 2, 3)?, g.exp(&total)?);

        let (mut state, mut outputs) = (state.clone(), Vec::new());
        for chunk in 0..count {
            let of = |x: &Value| g.squeeze(&g.slice(x, 0, chunk..chunk + 1)?, &[0]);
            let changes = g.sub(&of(&fresh)?, &g.matmul(&of(&erased)?, &state)?)?;
            outputs.push(g.add(&g.matmul(&of(&q)?, &state)?, &g.matmul(&of(&scores)?, &changes)?)?);
            let terms = [&g.matmul(&of(&lasting)?, &changes)?, &state, &of(&decay)?];
            state = g.zip(F32, terms, |[added, state, decay]| state * decay + added)?;
        }
        let output = g.concat(&outputs.iter().collect::<Vec<_>>(), 1)?;
        Ok((g.slice(&output, 1, padding..padding + rows)?, state))
    }

    /// `(I + A)⁻¹`, where `A` is the part of `matrices` below the diagonal.
    ///
    /// Blocks along the diagonal double in size, by `[P 0; C Q]⁻¹ = [P⁻¹ 0; −Q⁻¹CP⁻¹ Q⁻¹]`. The series
    /// in powers of `A` needs fewer products, but cancels ruinously when tokens repeat.
    fn invert_unit_lower(&self, matrices: &Value) -> Result<Value> {
        let (g, shape) = (self.g, matrices.shape());
        let corners = |size: usize| {
            g.map(F32, shape, |at| {
                let (row, column) = (at.position(2) / size, at.position(3) / size);
                ((row % 2).equal(1) & column.equal(row - 1)).select(at.read(matrices), 0.0)
            })
        };
        let identity = g.map(F32, shape, |at| at.position(2).equal(at.position(3)).cast(F32))?;
        let mut inverse = g.sub(&identity, &corners(1)?)?;
        for level in 1..shape[3].ilog2() {
            let correction = g.matmul(&g.matmul(&inverse, &corners(1 << level)?)?, &inverse)?;
            inverse = g.sub(&inverse, &correction)?;
        }
        Ok(inverse)
    }
}
