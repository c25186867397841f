//! Attention that stores its scores, for what the fused kernel cannot do to them.
//!
//! ONNX's own `Attention` has other steps between its two products: it can give the scores before
//! their cap or mask, has its bounds in that mask, and gives zero for a row that sees no key.

use zelith_graph::{AttentionOptions, DType, Graph, Value};

use crate::error::Result;
use crate::operators::attention::squeezed;
use crate::operators::heads::repeat_heads;
use crate::operators::operands::{dims, widened};

pub struct Unfused {
    pub y: Value,
    /// With their cap and their mask. Those that a bound hides are zero.
    pub scores: Value,
    pub weights: Value,
}

impl Unfused {
    /// As [`Graph::attention`]. Scores are squeezed to within `cap`, and each head's entry of
    /// `sinks` joins the softmax as the score of a key with no value.
    pub fn new(
        g: &Graph,
        [q, k, v]: [&Value; 3],
        options: &AttentionOptions,
        cap: Option<f64>,
        sinks: Option<&Value>,
    ) -> Result<Self> {
        let ([batch, heads, queries, _], [_, _, keys, _]) = (dims(q)?, dims(k)?);
        let operand = |x| widened(g, &repeat_heads(g, x, heads)?);
        let products = g.matmul(&operand(q)?, &g.transpose(&operand(k)?, 2, 3)?)?;
        let scores = g.map(products.dtype(), products.shape(), |at| {
            let score = at.read(&products) * f64::from(options.scale.unwrap_or(1.0));
            let score = squeezed(score, cap);
            options.mask.as_ref().map_or(score, |mask| score + at.read(mask))
        })?;
        let shown = bounded(g, &scores, options, 0.0)?;
        let mut bounded = bounded(g, &scores, options, f64::NEG_INFINITY)?;
        if let Some(sinks) = sinks {
            let sinks = g.reshape(&g.cast(sinks, scores.dtype())?, &[heads, 1, 1])?;
            bounded =
                g.concat(&[&bounded, &g.broadcast(&sinks, &[batch, heads, queries, 1])?], 3)?;
        }
        let weights = g.slice(&g.softmax(&bounded, 3)?, 3, 0..keys)?;
        let y = g.matmul(&weights, &operand(v)?)?;
        let narrow = |x| g.cast(x, q.dtype());
        Ok(Self { y: narrow(&y)?, scores: narrow(&shown)?, weights: narrow(&weights)? })
    }
}

/// `scores` with `fill` for the keys that a length, a causal bound or a window hides.
fn bounded(g: &Graph, scores: &Value, options: &AttentionOptions, fill: f64) -> Result<Value> {
    let [_, _, queries, _] = dims(scores)?;
    let lengths = options.lengths.as_ref().map(|all| g.unsqueeze(all, &[1, 2, 3])).transpose()?;
    g.map(scores.dtype(), scores.shape(), |at| {
        let (key, mut last) = (at.position(3), at.position(2) + options.causal.unwrap_or(0));
        let mut seen = at.integer(DType::Bool, 1);
        if let Some(lengths) = &lengths {
            seen = key.less(at.read(lengths));
            last = last + at.read(lengths) - queries;
        }
        if options.causal.is_some() {
            seen = seen & key.less_or_equal(last);
        }
        if let Some(window) = options.window {
            seen = seen & key.greater(last - window);
        }
        seen.select(at.read(scores), fill)
    })
}
