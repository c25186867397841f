//! Takes the epilogue out of a product or a convolution.

use zelith_ops::{Call, Expr, Layout, Op, Term};

/// A call as two: the sums alone, and a map that takes them as its last input. `None` if it has no
/// epilogue, or one that reads a gate.
pub fn unfused(call: &Call) -> Option<[Call; 2]> {
    if call.op.formulas().any(|formula| formula.terms.contains(&Term::Gate)) {
        return None;
    }
    let mut sums = call.clone();
    let mut formula = std::mem::replace(epilogue(&mut sums.op)?, Expr::computed());
    let dtype = call.inputs[0].dtype.accumulated_as();
    sums.outputs[0] = Layout::contiguous(dtype, &call.outputs[0].shape);
    formula.replace(&Term::Computed, &Term::Input(call.inputs.len()));
    let inputs = [call.inputs.as_slice(), &sums.outputs].concat();
    Some([sums, Call { op: Op::Map(formula), inputs, outputs: call.outputs.clone() }])
}

pub(crate) fn epilogue(op: &mut Op) -> Option<&mut Expr> {
    match op {
        Op::Gemm(gemm) => Some(&mut gemm.epilogue),
        Op::Conv(conv) => Some(&mut conv.epilogue),
        _ => None,
    }
}
