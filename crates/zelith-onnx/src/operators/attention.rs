//! Attention, and rotary position embeddings.
//!
//! `Attention` is one fused kernel, unless it has a `softcap` or gives its scores as an output.

use zelith_graph::{AttentionOptions, DType, Graph, PadMode, Value, broadcast_shape};

use super::{Operator, dims, many, one, or_zeros, pick, stack, widened};
use crate::error::{Result, refuse, require};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[
    many("Attention", 23, attention),
    many("LinearAttention", 27, linear),
    one("RotaryEmbedding", 23, rotary),
];

/// Views `[batch, tokens, heads · size]` as `[batch, heads, tokens, size]`.
pub fn split_heads(g: &Graph, x: &Value, heads: usize) -> Result<Value> {
    let [batch, tokens, width] = dims(x)?;
    g.transpose(&g.reshape(x, &[batch, tokens, heads, width / heads])?, 1, 2)
}

pub fn join_heads(g: &Graph, x: &Value) -> Result<Value> {
    let [batch, heads, tokens, size] = dims(x)?;
    g.reshape(&g.transpose(x, 1, 2)?, &[batch, tokens, heads * size])
}

/// An operand with its heads apart, however it came.
fn headed(g: &Graph, n: &Node, index: usize, heads: &str) -> Result<Value> {
    let x = n.input(index)?;
    if x.rank() == 4 { Ok(x.clone()) } else { split_heads(g, x, n.size(heads, None)?) }
}

/// Undoes [`headed`] for a result that is laid out as the first operand was.
fn as_given(g: &Graph, n: &Node, y: Value) -> Result<Value> {
    if n.input(0)?.rank() == 4 { Ok(y) } else { join_heads(g, &y) }
}

/// Repeats each head of `[batch, groups, rows, columns]` until there are `heads`.
pub fn repeat_heads(g: &Graph, x: &Value, heads: usize) -> Result<Value> {
    let [batch, groups, rows, columns] = dims(x)?;
    require!(groups > 0 && heads.is_multiple_of(groups), "{heads} heads cannot share {groups}");
    let each =
        g.broadcast(&g.unsqueeze(x, &[2])?, &[batch, groups, heads / groups, rows, columns])?;
    g.reshape(&each, &[batch, heads, rows, columns])
}

fn attention(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let q = headed(g, n, 0, "q_num_heads")?;
    let cached = |index, past| {
        let new = headed(g, n, index, "kv_num_heads")?;
        n.optional(past).map_or_else(|| Ok(new.clone()), |past| g.concat(&[past, &new], 2))
    };
    let (k, v) = (cached(1, 4)?, cached(2, 5)?);
    let ([_, heads, queries, size], keys) = (dims(&q)?, k.shape()[2]);
    let past = n.optional(4).map_or(0, |past| past.shape()[2]);
    let scale = n.float("scale").unwrap_or_else(|| (size as f64).sqrt().recip());
    let cap = n.float("softcap").filter(|&cap| cap > 0.0);
    let fuses = cap.is_none() && !n.wants(3) && q.dtype() == v.dtype();
    let bound = |name| n.int(name).filter(|&keys| keys >= 0).map(|keys| keys.min(1 << 30));
    let mut reach = [bound("left_window_size"), bound("right_window_size")];

    let mut options = AttentionOptions::default();
    (options.scale, options.zero_if_all_masked) = (Some(scale as f32), true);
    let (is_causal, mut valid) = (n.flag("is_causal", false), n.optional(6));
    if is_causal {
        reach[1] = Some(0);
    }
    // Kernels skip the keys that a bound hides, but not those that a mask does.
    if fuses && (is_causal || reach == [None; 2]) {
        options.causal = is_causal.then_some(if valid.is_some() { 0 } else { past as isize });
        options.window = reach[0].map(|before| before as usize + 1);
        let lengths =
            |counts: &Value| g.cast(&g.reshape(counts, &[counts.elements()])?, DType::I32);
        options.lengths = valid.take().map(lengths).transpose()?;
        reach = [None; 2];
    }
    options.mask = bias(g, n, [queries, keys, past], valid, reach)?;
    if fuses {
        return Ok(vec![as_given(g, n, g.attention(&q, &k, &v, &options)?)?, k, v]);
    }

    let operand = |x| g.cast(&repeat_heads(g, x, heads)?, q.dtype().computed_as());
    let raw = g.scale(&g.matmul(&operand(&q)?, &g.transpose(&operand(&k)?, 2, 3)?)?, scale)?;
    let capped = g.apply(&raw, |score| cap.map_or(score, |cap| (score / cap).tanh() * cap))?;
    let masked = options.mask.map_or_else(|| Ok(capped.clone()), |bias| g.add(&capped, &bias))?;
    let (best, shares) = (g.max(&masked, &[3])?, g.softmax(&masked, 3)?);
    let shares = g.zip(raw.dtype(), [&best, &shares], |[best, share]| {
        (!best.equal(f64::NEG_INFINITY)).select(share, 0)
    })?;
    let y = g.cast(&g.matmul(&shares, &operand(&v)?)?, q.dtype())?;
    let stage = n.int("qk_matmul_output_mode").unwrap_or(0);
    let Some(&shown) = [&raw, &capped, &masked, &shares].get(stage as usize) else {
        refuse!("its qk_matmul_output_mode cannot be {stage}");
    };
    Ok(vec![as_given(g, n, y)?, k, v, g.cast(shown, q.dtype())?])
}

/// What is added to the scores for the mask, for the number of valid keys, and for how many keys a
/// query may `reach` before and after its own place. It has only the axes that it varies along.
fn bias(
    g: &Graph,
    n: &Node,
    [queries, keys, past]: [usize; 3],
    valid: Option<&Value>,
    reach: [Option<i64>; 2],
) -> Result<Option<Value>> {
    let (dtype, banded) = (n.input(0)?.dtype().computed_as(), reach != [None; 2]);
    let valid = valid.map(|counts| g.reshape(counts, &[counts.elements(), 1, 1, 1]));
    let valid = valid.transpose()?;
    let mask = n.optional(3).map(|mask| {
        let mask = g.zip(dtype, [mask], |[mask]| match mask.dtype() {
            DType::Bool => mask.select(mask.cast(dtype).like(0), f64::NEG_INFINITY),
            _ => mask,
        })?;
        let (last, mut amounts) = (mask.axis(-1)?, vec![(0, 0); mask.rank()]);
        amounts[last].1 = keys.saturating_sub(mask.shape()[last]) as isize;
        g.pad(&mask, &amounts, PadMode::Constant(&g.full(dtype, &[], f64::NEG_INFINITY)?))
    });
    let mask = mask.transpose()?;
    if !banded && valid.is_none() {
        return Ok(mask);
    }
    let own = [1, 1, if banded { queries } else { 1 }, keys];
    let shapes: Vec<_> = mask.iter().chain(&valid).map(Value::shape).chain([&own[..]]).collect();
    let bias = g.map(dtype, &broadcast_shape(&shapes)?, |at| {
        let (key, valid) = (at.position(3), valid.as_ref().map(|v| at.read(v).cast(DType::I32)));
        let ahead = key - at.position(2) - valid.map_or(key.like(past), |valid| valid - queries);
        let limits = [
            valid.map(|valid| key.less(valid)),
            reach[0].map(|before| ahead.greater_or_equal(-before)),
            reach[1].map(|after| ahead.less_or_equal(after)),
        ];
        let bias = mask.as_ref().map_or(at.float(dtype, 0.0), |mask| at.read(mask));
        limits.into_iter().flatten().fold(bias, |bias, seen| seen.select(bias, f64::NEG_INFINITY))
    });
    bias.map(Some)
}

fn rotary(g: &Graph, n: &Node) -> Result<Value> {
    let x = headed(g, n, 0, "num_heads")?;
    let size = x.shape()[3];
    let turned =
        n.int("rotary_embedding_dim").filter(|&len| len != 0).map_or(size, |len| len as usize);
    let [cos, sin] = [1, 2].map(|index| {
        let table = n.input(index)?;
        n.optional(3).map_or_else(|| Ok(table.clone()), |ids| g.gather(table, ids, 0))
    });
    as_given(g, n, rotate(g, &x, &[cos?, sin?], turned, n.flag("interleaved", false))?)
}

/// Rotates the first `turned` elements of each head by cosines and sines `[batch, tokens, pairs]`.
pub fn rotate(
    g: &Graph,
    x: &Value,
    angles: &[Value; 2],
    turned: usize,
    interleaved: bool,
) -> Result<Value> {
    let [cos, sin] =
        angles.each_ref().map(|all| g.unsqueeze(&g.slice(all, -1, 0..turned / 2)?, &[1]));
    let rotated = g.rope(&g.slice(x, 3, 0..turned)?, &cos?, &sin?, interleaved)?;
    g.concat(&[&rotated, &g.slice(x, 3, turned..x.shape()[3])?], 3)
}

/// The recurrence, unrolled: each token decays the state, corrects it, writes to it and reads it.
fn linear(g: &Graph, n: &Node) -> Result<Vec<Value>> {
    let rules = [
        ("gated_delta", (true, true)),
        ("gated", (true, false)),
        ("delta", (false, true)),
        ("linear", (false, false)),
    ];
    let ((gated, corrects), dtype) = (n.choice("update_rule", &rules)?, n.input(0)?.dtype());
    let [query_heads, key_heads] = [n.size("q_num_heads", None)?, n.size("kv_num_heads", None)?];
    let heads = if n.flag("v_num_heads", false) { n.size("v_num_heads", None)? } else { key_heads };
    let operand = |index, heads| split_heads(g, &widened(g, n.input(index)?)?, heads);
    let q = repeat_heads(g, &operand(0, query_heads)?, query_heads.max(heads))?;
    let (k, v) = (repeat_heads(g, &operand(1, key_heads)?, heads)?, operand(2, heads)?);
    let decay = gated.then(|| g.exp(&operand(4, heads)?)).transpose()?;
    let rate = corrects.then(|| operand(5, dims::<3>(n.input(5)?)?[2].max(1))).transpose()?;

    let ([batch, _, tokens, key_size], value_size) = (dims(&k)?, v.shape()[3]);
    let shape = [batch, heads, key_size, value_size];
    let past = or_zeros(g, n.optional(3), dtype, &shape)?;
    let (mut state, mut reads, mut states) = (widened(g, &past)?, Vec::new(), Vec::new());
    n.count_steps(tokens)?;
    for token in 0..tokens {
        let row = |x| g.slice(x, 2, token..token + 1);
        let column = |x| g.transpose(&row(x)?, 2, 3);
        if let Some(decay) = &decay {
            state = g.mul(&state, &column(decay)?)?;
        }
        let mut value = row(&v)?;
        if let Some(rate) = &rate {
            value = g.mul(&row(rate)?, &g.sub(&value, &g.matmul(&row(&k)?, &state)?)?)?;
        }
        state = g.add(&state, &g.mul(&column(&k)?, &value)?)?;
        let read = g.matmul(&row(&q)?, &repeat_heads(g, &state, q.shape()[1])?)?;
        reads.push(pick(g, &read, 2, 0)?);
        states.push(state.clone());
    }
    let scale = n.float("scale").filter(|&scale| scale != 0.0);
    let scale = scale.unwrap_or_else(|| (key_size as f64).sqrt().recip());
    let reads = stack(g, &reads, &g.full(q.dtype(), &[batch, q.shape()[1], value_size], 0.0)?, 2)?;
    Ok(vec![
        g.cast(&g.scale(&join_heads(g, &reads)?, scale)?, dtype)?,
        g.cast(&state, past.dtype())?,
        g.cast(&stack(g, &states, &state, 1)?, past.dtype())?,
    ])
}
