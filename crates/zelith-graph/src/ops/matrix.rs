//! Matrix products, attention and rotary embeddings.

use zelith_ops::{Attention, DType, Encoding, Expr, Gemm, Op};

use super::broadcast_shape;
use crate::error::{invalid, require};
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

/// The type of a product: bytes give `i32`, and floats keep theirs.
pub(super) fn product_type(operand: DType) -> DType {
    if operand.is_float() { operand } else { operand.accumulated_as() }
}

impl Graph {
    /// The matrix product, as NumPy's: leading axes broadcast, and a vector counts as one row on
    /// the left or one column on the right.
    ///
    /// Floats are summed in at least `f32`. `i8` and `u8` may be mixed, and give `i32`.
    pub fn matmul(&self, a: &Value, b: &Value) -> Result<Value> {
        let mismatch = || invalid!("cannot multiply {:?} by {:?}", a.shape(), b.shape());
        let depth = b.shape().get(b.rank().saturating_sub(2));
        if a.rank() == 0 || a.shape().last() != depth {
            return Err(mismatch());
        }
        if b.rank() == 1 {
            return self.squeeze(&self.matmul(a, &self.unsqueeze(b, &[1])?)?, &[-1]);
        }
        if a.rank() == 1 {
            return self.squeeze(&self.matmul(&self.unsqueeze(a, &[0])?, b)?, &[-2]);
        }
        let ((left, &[m, k]), (right, &[_, n])) = (matrix_axes(a)?, matrix_axes(b)?);
        let batch = broadcast_shape(&[left, right]).map_err(|_| mismatch())?;
        let is_byte = |x: &Value| matches!(x.dtype(), DType::I8 | DType::U8);
        if !(a.dtype().is_float() || is_byte(a) && is_byte(b)) {
            // No matrix engine takes wide integers.
            let (rows, columns) =
                (self.unsqueeze(a, &[-2])?, self.unsqueeze(&self.transpose(b, -1, -2)?, &[-3])?);
            return self.squeeze(&self.sum(&self.mul(&rows, &columns)?, &[-1])?, &[-1]);
        }
        let shape = [&batch[..], &[m, n]].concat();
        if b.rank() == 2 {
            return self.product_by_matrix(Encoding::Dense, a, &[b], n);
        }
        let a = self.broadcast(a, &[&batch[..], &[m, k]].concat())?;
        let b = self.broadcast(b, &[&batch[..], &[k, n]].concat())?;
        let node = self.node(Op::Gemm(Gemm::new(Expr::default())), &[&a, &b], None)?;
        self.add_one(node, product_type(a.dtype()), &shape)
    }

    /// `[.., k]` times one matrix of `n` columns, as a single product over all the rows.
    pub(super) fn product_by_matrix(
        &self,
        encoding: Encoding,
        a: &Value,
        right: &[&Value],
        n: usize,
    ) -> Result<Value> {
        let mut gemm = Gemm::new(Expr::default());
        gemm.right.encoding = encoding;
        self.product_as(gemm, a, right, n)
    }

    /// As [`Graph::product_by_matrix`], for any `gemm` that has no index.
    pub(super) fn product_as(
        &self,
        gemm: Gemm,
        a: &Value,
        right: &[&Value],
        n: usize,
    ) -> Result<Value> {
        let (&k, rows) =
            a.shape().split_last().ok_or_else(|| invalid!("a scalar is not a matrix"))?;
        let flat = self.reshape(a, &[rows.iter().product(), k])?;
        let node = self.node(Op::Gemm(gemm), &[&[&flat], right].concat(), None)?;
        let product = self.add_one(node, product_type(a.dtype()), &[flat.shape()[0], n])?;
        self.reshape(&product, &[rows, &[n]].concat())
    }

    /// `x · weightsᵀ + bias`, for weights stored `[outputs, inputs]` as PyTorch stores them.
    pub fn linear(&self, x: &Value, weights: &Value, bias: Option<&Value>) -> Result<Value> {
        let product = self.matmul(x, &self.transpose(weights, -1, -2)?)?;
        bias.map_or_else(|| Ok(product.clone()), |bias| self.add(&product, bias))
    }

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

    /// Rotates pairs of the last axis of `x`, `[.., d]`, by angles whose `cos` and `sin` broadcast
    /// to `[.., d / 2]`. Pairs are neighbours if `interleaved`, else `d / 2` apart as in Llama.
    pub fn rope(&self, x: &Value, cos: &Value, sin: &Value, interleaved: bool) -> Result<Value> {
        let last = x.axis(-1)?;
        let (rows, d) = (&x.shape()[..last], x.shape()[last]);
        require!(d.is_multiple_of(2), "rotary embeddings need an even length, not {d}");
        let (pairs, axis) = if interleaved { ([d / 2, 2], last + 1) } else { ([2, d / 2], last) };
        let paired = self.reshape(x, &[rows, &pairs].concat())?;
        let partner = self.flip(&paired, axis as isize)?;
        let table = |table| {
            self.unsqueeze(&self.broadcast(table, &[rows, &[d / 2]].concat())?, &[axis as isize])
        };
        let (cos, sin) = (table(cos)?, table(sin)?);
        let rotated = self.map(x.dtype(), paired.shape(), |at| {
            let turned = at.read(&partner) * at.read(&sin);
            at.read(&paired) * at.read(&cos) + at.position(axis).equal(0).select(-turned, turned)
        })?;
        self.reshape(&rotated, x.shape())
    }
}

/// The batch axes, and the last two.
fn matrix_axes(x: &Value) -> Result<(&[usize], &[usize; 2])> {
    x.shape().split_last_chunk().ok_or_else(|| invalid!("{:?} is not a matrix", x.shape()))
}
