//! A decoder's attention on its KV cache.
//!
//! `GroupQueryAttention` reads `seqlens_k` on the device, and one that does not fit fails any run
//! after the first prompt. `total_sequence_length` decides shapes, so each value has its own plan.
//! The scores are stored only for a `softcap`, a `head_sink`, `smooth_softmax` or an output of
//! them.

use zelith_graph::{AttentionOptions, DType, Graph, Value};

use super::rotary::{angles, counted_from};
use super::scores::Unfused;
use crate::checked;
use crate::error::{Result, refuse, require};
use crate::node::Node;
use crate::operators::attention::{scale, softcap};
use crate::operators::heads::{join_heads, split_heads};
use crate::operators::operands::dims;
use crate::operators::rotary::rotate;
use crate::operators::row::{Operator, many};

pub const OPERATORS: &[Operator] = &[many("GroupQueryAttention", 1, grouped)];

/// Where a step's new tokens go in each sequence.
struct Step {
    tokens: usize,
    /// The most keys that a sequence has with them.
    total: usize,
    /// How many keys each sequence has with them, and before them.
    lengths: Value,
    starts: Value,
}

impl Step {
    fn new(g: &Graph, n: &Node, batch: usize, tokens: usize) -> Result<Self> {
        let total = checked::length(n.integer(6)?)?;
        require!(total >= tokens, "its total_sequence_length is {total}, for {tokens} new tokens");
        let lengths = g.reshape(n.input(5)?, &[batch])?;
        let lengths = g.zip(DType::I32, [&lengths], |[last]| last + 1)?;
        let starts = match total == tokens {
            true => g.full(DType::I32, &[batch], 0.0)?,
            // The check would count a negative start from the end.
            false => g.apply(&lengths, |length| {
                let start = length.greater_or_equal(tokens).select(length - tokens, total);
                start.checked_index(total - tokens + 1)
            })?,
        };
        Ok(Self { tokens, total, lengths, starts })
    }

    /// Whether no sequence has a past. Shorter ones are then padded on the right.
    fn is_first(&self) -> bool {
        self.total == self.tokens
    }

    /// The cache with `new` in it. It grows only if it must.
    fn present(&self, g: &Graph, past: Option<&Value>, new: &Value) -> Result<Value> {
        let Some(past) = past else {
            require!(self.is_first(), "it has no past keys and values for {} tokens", self.total);
            return Ok(new.clone());
        };
        let ([batch, heads, _, size], [_, _, capacity, _]) = (dims(new)?, dims(past)?);
        require!(
            (past.dtype(), past.shape()) == (new.dtype(), &[batch, heads, capacity, size])
                && capacity + self.tokens >= self.total,
            "the past, {} {:?}, does not make {} tokens with {} {:?}",
            past.dtype(),
            past.shape(),
            self.total,
            new.dtype(),
            new.shape()
        );
        if capacity >= self.total {
            let places = g.unsqueeze(&counted_from(g, &self.starts, self.tokens)?, &[1, 3])?;
            return g.scatter_elements(past, &g.broadcast(&places, new.shape())?, new, 2, None);
        }
        let starts = g.unsqueeze(&self.starts, &[1, 2, 3])?;
        g.map(new.dtype(), &[batch, heads, self.total, size], |at| {
            let mut index = at.positions();
            let old = at.lookup(past, &index);
            index[2] = index[2] - at.read(&starts);
            let fresh = index[2].less(self.tokens).select(at.lookup(new, &index), 0);
            index[2].less(0).select(old, fresh)
        })
    }
}

fn grouped(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let is_quantized = |name| n.text(name).is_some_and(|kind| kind != "NONE");
    require!(
        !is_quantized("k_quant_type") && !is_quantized("v_quant_type"),
        "a quantized KV cache is not supported"
    );
    require!(!n.flag("sliding_window_cache", false), "sliding_window_cache is not supported");
    require!(n.optional(16).is_none(), "query_seqlens is not supported");

    let [mut q, mut k, v] = queries_keys_and_values(g, n)?;
    let [batch, heads, tokens, _] = dims(&q)?;
    require!(
        k.shape()[2] == tokens && v.shape()[2] == tokens,
        "keys for other tokens than its {tokens} queries are not supported"
    );
    let step = Step::new(g, n, batch, tokens)?;
    q = normalized(g, n, &q, 14, "q_norm_epsilon")?;
    k = normalized(g, n, &k, 15, "k_norm_epsilon")?;
    if n.flag("do_rotary", false) {
        let positions = match n.optional(9) {
            None => counted_from(g, &step.starts, tokens)?,
            Some(given) if step.is_first() => {
                let first = g.slice(&g.reshape(given, &[given.elements()])?, 0, 0..1)?;
                counted_from(g, &first, tokens)?
            }
            Some(given) => g.broadcast(given, &[batch, tokens])?,
        };
        let (cos, sin) = (n.input(7)?, n.input(8)?);
        let (angles, turned) = (angles(g, [cos, sin], &positions)?, 2 * dims::<2>(cos)?[1]);
        let interleaved = n.flag("rotary_interleaved", false);
        q = rotate(g, &q, &angles, turned, interleaved)?;
        k = rotate(g, &k, &angles, turned, interleaved)?;
    }
    let (keys, values) = (step.present(g, n.optional(3), &k)?, step.present(g, n.optional(4), &v)?);
    let (k, v) = (g.slice(&keys, 2, 0..step.total)?, g.slice(&values, 2, 0..step.total)?);

    let options = options(g, n, &step, q.shape()[3])?;
    let cap = softcap(n);
    let sinks = match n.optional(11) {
        None if n.int("smooth_softmax") == Some(1) => Some(g.full(q.dtype(), &[heads], 0.0)?),
        given => given.cloned(),
    };
    if cap.is_none() && sinks.is_none() && !n.wants(3) {
        return Ok(vec![join_heads(g, &g.attention(&q, &k, &v, &options)?)?, keys, values]);
    }
    let Unfused { y, scores, weights } =
        Unfused::new(g, [&q, &k, &v], &options, cap, sinks.as_ref())?;
    let mut results = vec![join_heads(g, &y)?, keys, values];
    match n.int("qk_output").unwrap_or(0) {
        0 => {}
        1 => results.push(scores),
        2 => results.push(weights),
        other => refuse!("its qk_output cannot be {other}"),
    }
    Ok(results)
}

/// Each as `[batch, heads, tokens, size]`, whether they came apart or side by side.
fn queries_keys_and_values(g: &Graph, n: &Node) -> Result<[Value; 3]> {
    let (heads, shared) = (n.size("num_heads", None)?, n.size("kv_num_heads", None)?);
    let query = n.input(0)?;
    let Some(k) = n.optional(1) else {
        let all = split_heads(g, query, heads + 2 * shared)?;
        let parts = g.split(&all, 1, &[heads, shared, shared])?;
        return Ok(std::array::from_fn(|part| parts[part].clone()));
    };
    Ok([
        split_heads(g, query, heads)?,
        split_heads(g, k, shared)?,
        split_heads(g, n.input(2)?, shared)?,
    ])
}

/// The RMS norm of each head, if the node has its weights at `place`.
fn normalized(g: &Graph, n: &Node, x: &Value, place: usize, epsilon: &str) -> Result<Value> {
    let Some(weights) = n.optional(place) else { return Ok(x.clone()) };
    let epsilon = n.float(epsilon).or(n.float("qk_norm_epsilon")).unwrap_or(1e-6);
    g.mul(&g.rms_norm(x, &[3], epsilon as f32)?, weights)
}

fn options(g: &Graph, n: &Node, step: &Step, size: usize) -> Result<AttentionOptions> {
    let (mut options, is_causal) = (AttentionOptions::default(), n.flag("causal", true));
    options.scale = Some(scale(n, size) as f32);
    options.causal = is_causal.then_some(0);
    if n.int("local_window_size").is_some_and(|window| window != -1) {
        require!(is_causal, "a local_window_size needs causal attention");
        options.window = Some(n.size("local_window_size", None)?);
    }
    // A length would take the queries for a sequence's last tokens. Padding after them is hidden
    // by the causal bound already.
    if !(is_causal && step.is_first()) {
        options.lengths = Some(g.apply(&step.lengths, |length| length.min(step.total))?);
    }
    options.mask = n.optional(10).map(|bias| g.slice(bias, -1, 0..step.total)).transpose()?;
    Ok(options)
}
