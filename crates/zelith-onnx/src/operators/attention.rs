//! Attention.
//!
//! `Attention` is one fused kernel, unless it has a `softcap` or gives its scores as an output.

use zelith_graph::{AttentionOptions, DType, Graph, PadMode, Value, Var, broadcast_shape};

use super::heads::{as_given, headed, repeat_heads};
use super::operands::dims;
use super::row::{Operator, many};
use crate::error::{Result, refuse};
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[many("Attention", 23, attention)];

/// What the scores of heads of this size are multiplied by, where an attribute of zero means none.
pub fn scale(n: &Node, size: usize) -> f64 {
    let given = n.float("scale").filter(|&scale| scale != 0.0);
    given.unwrap_or_else(|| (size as f64).sqrt().recip())
}

/// The bound on the node's scores, if it has one.
pub fn softcap(n: &Node) -> Option<f64> {
    n.float("softcap").filter(|&cap| cap > 0.0)
}

/// `score` squeezed to within its [`softcap`].
pub fn squeezed(score: Var, cap: Option<f64>) -> Var {
    cap.map_or(score, |cap| (score / cap).tanh() * cap)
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
    let cap = softcap(n);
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
    let capped = g.apply(&raw, |score| squeezed(score, cap))?;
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
