//! Attention as BERT's and the encoder-decoders' optimisers write it.
//!
//! Causal bounds go to the kernel as bounds, so the keys that they hide cost nothing. So does a
//! mask of lengths, unless attention is also causal or `mask_filter_value` is above −10,000.

use zelith_graph::{AttentionOptions, DType, Graph, Value};

use super::scores::Unfused;
use crate::checked;
use crate::error::{Result, refuse, require};
use crate::node::Node;
use crate::operators::attention::scale;
use crate::operators::heads::{join_heads, split_heads};
use crate::operators::integer::{self, Codes};
use crate::operators::operands::{dims, pick, plus, stack};
use crate::operators::row::{Operator, many};

pub const OPERATORS: &[Operator] = &[
    many("Attention", 1, attention),
    many("MultiHeadAttention", 1, multi_head),
    many("QAttention", 1, quantized),
];

/// The default `mask_filter_value`. A score that is lowered by this much has no weight left.
const HIDING_FILTER: f64 = -10_000.0;

fn attention(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let projected = plus(g, &g.matmul(n.input(0)?, n.input(1)?)?, n.optional(2))?;
    self_attention(g, n, &projected, n.optional(3), n.optional(4), n.optional(5))
}

fn quantized(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let [_, _, bias, x_scale, weight_scale] = n.inputs()?;
    let sums = integer::matmul(g, &Codes::of(n, 0, 6)?, &Codes::of(n, 1, 7)?)?;
    let projected = integer::scaled(g, bias.dtype(), &sums, [x_scale, weight_scale])?;
    self_attention(g, n, &g.add(&projected, bias)?, n.optional(5), n.optional(8), None)
}

/// `projected` has the queries, keys and values side by side, and `past` the last two stacked.
fn self_attention(
    g: &Graph,
    n: &Node,
    projected: &Value,
    mask: Option<&Value>,
    past: Option<&Value>,
    bias: Option<&Value>,
) -> Result<Vec<Value>> {
    for name in ["do_rotary", "past_present_share_buffer"] {
        require!(!n.flag(name, false), "its attribute {name} is not supported");
    }
    let ([_, _, width], heads) = (dims(projected)?, n.size("num_heads", None)?);
    let widths = n.ints("qkv_hidden_sizes").map_or(Ok(vec![width / 3; 3]), sizes)?;
    let parts = g.split(projected, 2, &widths)?;
    let [q, k, v] = [0, 1, 2].map(|part| split_heads(g, &parts[part], heads));
    let (q, mut k, mut v) = (q?, k?, v?);
    if let Some(past) = past {
        k = g.concat(&[&pick(g, past, 0, 0)?, &k], 2)?;
        v = g.concat(&[&pick(g, past, 0, 1)?, &v], 2)?;
    }
    let earlier = k.shape()[2] - q.shape()[2];
    let options = options(g, n, [&q, &k], earlier, mask, bias)?;
    let mut results = vec![join_heads(g, &g.attention(&q, &k, &v, &options)?)?];
    if n.wants(1) {
        results.push(stack(g, &[k.clone(), v], &k, 0)?);
    }
    Ok(results)
}

fn sizes(given: &[i64]) -> Result<Vec<usize>> {
    require!(given.len() == 3, "its qkv_hidden_sizes must be three numbers, not {given:?}");
    given.iter().map(|&size| checked::length(size)).collect()
}

fn multi_head(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    require!(
        n.optional(8).is_none() && n.optional(9).is_none(),
        "a past that shares its buffer with the present is not supported"
    );
    let [q, mut k, mut v] = queries_keys_and_values(g, n)?;
    let new = k.shape()[2];
    if let Some(past) = n.optional(6) {
        k = g.concat(&[past, &k], 2)?;
        v = g.concat(&[n.input(7)?, &v], 2)?;
    }
    let options = options(g, n, [&q, &k], k.shape()[2] - new, n.optional(4), n.optional(5))?;
    if n.wants(3) {
        let Unfused { y, scores, .. } = Unfused::new(g, [&q, &k, &v], &options, None, None)?;
        return Ok(vec![join_heads(g, &y)?, k, v, scores]);
    }
    Ok(vec![join_heads(g, &g.attention(&q, &k, &v, &options)?)?, k, v])
}

/// Each as `[batch, heads, tokens, size]` with its bias, however they came.
fn queries_keys_and_values(g: &Graph, n: &Node) -> Result<[Value; 3]> {
    let (query, heads) = (n.input(0)?, n.size("num_heads", None)?);
    let unpacked = |all: &Value, part| g.transpose(&pick(g, all, 3, part)?, 1, 2);
    let apart = |x: &Value| split_heads(g, x, heads);
    // Keys and values that come with their heads apart are an earlier step's, bias and all.
    let (mut all, unbiased) = match (n.optional(1), n.optional(2)) {
        (None, None) if query.rank() == 5 => {
            ([unpacked(query, 0)?, unpacked(query, 1)?, unpacked(query, 2)?], 3)
        }
        (Some(both), None) if both.rank() == 5 => {
            ([apart(query)?, unpacked(both, 0)?, unpacked(both, 1)?], 3)
        }
        (Some(k), Some(v)) if k.rank() == 4 && v.rank() == 4 => {
            ([apart(query)?, k.clone(), v.clone()], 1)
        }
        (Some(k), Some(v)) => ([apart(query)?, apart(k)?, apart(v)?], 3),
        _ => refuse!("it takes keys and values, either apart or packed into five axes"),
    };
    if let Some(bias) = n.optional(3) {
        let biases = g.split(bias, 0, &all.each_ref().map(|x| heads * x.shape()[3]))?;
        for (x, bias) in all.iter_mut().zip(&biases).take(unbiased) {
            // Tokens come before heads in memory, where the sum can join the product that makes `x`.
            let bias = g.reshape(bias, &[heads, x.shape()[3]])?;
            *x = g.transpose(&g.add(&g.transpose(x, 1, 2)?, &bias)?, 1, 2)?;
        }
    }
    Ok(all)
}

/// `earlier` keys come before the first query's own.
fn options(
    g: &Graph,
    n: &Node,
    [q, k]: [&Value; 2],
    earlier: usize,
    mask: Option<&Value>,
    bias: Option<&Value>,
) -> Result<AttentionOptions> {
    let ([batch, _, queries, size], [_, _, keys, _]) = (dims(q)?, dims(k)?);
    let filter = n.float("mask_filter_value").unwrap_or(HIDING_FILTER);
    let mut options = AttentionOptions::default();
    options.scale = Some(scale(n, size) as f32);
    if n.flag("unidirectional", false) && queries > 1 {
        // Nothing says which key would be a query's own.
        require!(earlier + queries == keys, "unidirectional needs one new key for each query");
        options.causal = Some(earlier as isize);
    }
    options.mask = bias.cloned();
    let Some(mask) = mask else { return Ok(options) };

    let seen = match *mask.shape() {
        [len] if len == batch || len == 3 * batch + 2 => {
            let ends = g.slice(mask, 0, 0..batch)?;
            // Kernels skip the keys after a length, but a length would move a causal bound.
            if options.causal.is_none() && filter <= HIDING_FILTER {
                // Lowering every score alike hides no key.
                let lengths = g.apply(&ends, |end| end.greater(0).select(end.min(keys), keys))?;
                options.lengths = Some(lengths);
                return Ok(options);
            }
            between(g, &g.full(mask.dtype(), &[batch], 0.0)?, &ends, keys)?
        }
        [len] if len == 2 * batch => {
            between(g, &g.slice(mask, 0, batch..len)?, &g.slice(mask, 0, 0..batch)?, keys)?
        }
        [_, 1] => return Ok(options),
        [_, _] => g.unsqueeze(mask, &[1, 2])?,
        [_, _, _] => g.unsqueeze(mask, &[1])?,
        _ => refuse!("a mask of {:?} is not supported for a batch of {batch}", mask.shape()),
    };
    let added = g.zip(DType::F32, [&seen], |[seen]| {
        let seen = seen.cast(DType::F32);
        seen.greater(0).select(seen.like(0), filter)
    })?;
    let bias = bias.map(|bias| g.cast(bias, DType::F32)).transpose()?;
    options.mask = Some(plus(g, &added, bias.as_ref())?);
    Ok(options)
}

/// Whether each key lies from its sequence's start up to its end, as `[batch, 1, 1, keys]`.
fn between(g: &Graph, starts: &Value, ends: &Value, keys: usize) -> Result<Value> {
    let (starts, ends) = (g.unsqueeze(starts, &[1, 2, 3])?, g.unsqueeze(ends, &[1, 2, 3])?);
    g.map(DType::Bool, &[ends.shape()[0], 1, 1, keys], |at| {
        at.position(3).greater_or_equal(at.read(&starts)) & at.position(3).less(at.read(&ends))
    })
}
