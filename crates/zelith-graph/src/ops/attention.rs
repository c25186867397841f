//! Attention.

use zelith_ops::{Attention, DType, Op};

use crate::error::invalid;
use crate::{Graph, Operand, Result, Value};

/// What [`Graph::attention`] does besides `softmax(q · kᵀ / √d) · v`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AttentionOptions {
    /// Multiplies the scores in place of `1 / √d`.
    pub scale: Option<f32>,
    /// Broadcasts to `[b, h, s, t]`. Floats are added to the scores; a `bool` is true where a query
    /// may see a key, and a key that it hides may hold anything.
    pub mask: Option<Value>,
    /// With `Some(shift)`, query `i` sees only the keys up to `i + shift`.
    pub causal: Option<isize>,
    /// With `causal`, a sliding window: a query sees only the last so many keys up to its bound.
    pub window: Option<usize>,
    /// How many keys each sequence has: `i32` that broadcasts to `[b]`, and is read on the device.
    /// Later keys are not seen and cost nothing. The queries are then the sequence's last `s`
    /// tokens, so the causal shift grows by `length - s`. A length is clamped to `0..=t + s`.
    pub lengths: Option<Value>,
    /// Whether a query that sees no key gives zeros, or NaN as softmax would.
    pub zero_if_all_masked: bool,
    /// A further score for each head, which joins every softmax and has no value: `f32` that
    /// broadcasts to `[b, h]`. It is not scaled.
    pub sinks: Option<Value>,
}

impl Graph {
    /// Attention of queries `[b, h, s, d]` to keys `[b, g, t, d]` and values `[b, g, t, e]`, which
    /// gives `[b, h, s, e]`. `g` divides `h`. The scores are never stored.
    pub fn attention(
        &self,
        q: &Value,
        k: &Value,
        v: &Value,
        options: &AttentionOptions,
    ) -> Result<Value> {
        self.attention_with(q, &Operand::dense(k), &Operand::dense(v), options)
    }

    /// As [`Graph::attention`], for keys and values that are compressed or lie in pages.
    pub fn attention_with(
        &self,
        q: &Value,
        keys: &Operand,
        values: &Operand,
        options: &AttentionOptions,
    ) -> Result<Value> {
        let (key_shape, value_shape) = (keys.stored_shape()?, values.stored_shape()?);
        let (&[b, h, s, d], &[_, _, _, _], &[_, _, stored, e]) =
            (q.shape(), &key_shape[..], &value_shape[..])
        else {
            return Err(invalid!(
                "attention takes [batch, heads, tokens, size], not {:?}, {key_shape:?} and {value_shape:?}",
                q.shape()
            ));
        };
        let t = values.tokens(stored);
        let mask = options.mask.as_ref().map(|mask| {
            let mask = match mask.dtype() {
                DType::Bool => self.map(DType::F32, mask.shape(), |at| {
                    at.read(mask).select(at.float(DType::F32, 0.0), f64::NEG_INFINITY)
                })?,
                _ => mask.clone(),
            };
            // Not `broadcast`, whose limit on size does not apply to scores that are never stored.
            let layout = mask.layout().broadcast(&[b, h, s, t]);
            layout.map(|layout| mask.with(layout)).ok_or_else(|| {
                invalid!("cannot broadcast the mask {:?} to {:?}", mask.shape(), [b, h, s, t])
            })
        });
        let mask = mask.transpose()?;
        let lengths = options.lengths.as_ref().map(|lengths| self.broadcast(lengths, &[b]));
        let lengths = lengths.transpose()?;
        let sinks =
            options.sinks.as_ref().map(|sinks| self.broadcast(sinks, &[b, h])).transpose()?;
        let scale = options.scale.unwrap_or_else(|| (d as f32).sqrt().recip());
        let op = Op::Attention(Attention {
            zero_if_all_masked: options.zero_if_all_masked,
            mask_replaces: options.mask.as_ref().is_some_and(|mask| mask.dtype() == DType::Bool),
            window: options.window,
            has_lengths: lengths.is_some(),
            has_sinks: sinks.is_some(),
            keys: keys.form,
            values: values.form,
            ..Attention::new(scale, options.causal)
        });
        let stored = [self.inputs_of(keys)?, self.inputs_of(values)?].concat();
        let operands: Vec<&Value> =
            [q].into_iter().chain(&stored).chain(&sinks).chain(&lengths).chain(&mask).collect();
        self.add_one(self.node(op, &operands, None)?, q.dtype(), &[b, h, s, e])
    }
}
