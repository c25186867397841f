//! Linear attention, with or without gates and the delta rule.

use zelith_graph::{Graph, Value};

use super::attention::scale;
use super::heads::{join_heads, repeat_heads, split_heads};
use super::operands::{dims, or_zeros, pick, stack, widened};
use super::row::{Operator, many};
use crate::error::Result;
use crate::node::Node;

pub const OPERATORS: &[Operator] = &[many("LinearAttention", 27, linear)];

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
    let reads = stack(g, &reads, &g.full(q.dtype(), &[batch, q.shape()[1], value_size], 0.0)?, 2)?;
    Ok(vec![
        g.cast(&g.scale(&join_heads(g, &reads)?, scale(n, key_size))?, dtype)?,
        g.cast(&state, past.dtype())?,
        g.cast(&stack(g, &states, &state, 1)?, past.dtype())?,
    ])
}
