//! The size of a call, by which work is weighed.

use zelith_ops::{Call, Op};

/// About how many arithmetic operations a call takes.
pub(crate) fn arithmetic(call: &Call) -> f64 {
    let output = call.outputs[0].elements() as f64;
    let last = |input: usize| call.inputs[input].shape.last().map_or(0.0, |&len| len as f64);
    let filter = || call.inputs[1].shape[1..].iter().product::<usize>() as f64;
    match &call.op {
        Op::Gemm(_) => 2.0 * output * last(0),
        Op::Conv(_) => 2.0 * output * filter(),
        Op::Attention(attention) => {
            let queries = call.inputs[0].shape[..3].iter().product::<usize>() as f64;
            let keys = attention.key_inputs().tokens(&call.inputs) as f64;
            2.0 * keys * (queries * last(0) + output)
        }
        _ => output,
    }
}
