//! Cuts a product, a convolution or an attention into calls for some of its rows.

use std::ops::Range;

use zelith_graph::shares_axis;
use zelith_ops::{Call, Expr, Layout, Op};

/// The axis of the output to divide among `members`: the batch if that has enough for all, else
/// the longer of it and a product's rows. `None` if the call cannot be divided.
pub(super) fn axis_to_cut(call: &Call, members: usize) -> Option<usize> {
    let shape = &call.outputs[0].shape;
    let axes = match call.op {
        Op::Gemm(ref gemm) if !gemm.is_fused() => 0..shape.len() - 1,
        Op::Conv(_) | Op::Attention(_) => 0..1,
        _ => return None,
    };
    // A bad index is reported through a word that only the first member has.
    let checks_indices = call.op.formulas().any(Expr::checks_indices);
    let longest = axes.clone().max_by_key(|&axis| shape[axis]);
    let axis = axes.into_iter().find(|&axis| shape[axis] >= members).or(longest)?;
    (shape[axis] > 1 && !shape.contains(&0) && !checks_indices).then_some(axis)
}

/// The call for these positions along `axis`, in the same buffers, and which of the whole call's
/// inputs each of its own is.
pub(super) fn cut(whole: &Call, axis: usize, rows: &Range<usize>) -> (Call, Vec<usize>) {
    let operands = match &whole.op {
        Op::Gemm(gemm) => gemm.right_inputs().end(),
        Op::Conv(_) => 2,
        _ => whole.inputs.len(),
    };
    // Each input, and whether it is cut. An epilogue may read cut what the product reads whole.
    let has_axis = |input| shares_axis(&whole.op, input, axis, whole.outputs[0].rank());
    let mut reads: Vec<(usize, bool)> = (0..operands).map(|it| (it, has_axis(it))).collect();
    let mut op = whole.op.clone();
    if let Op::Gemm(zelith_ops::Gemm { epilogue, .. })
    | Op::Conv(zelith_ops::Conv { epilogue, .. }) = &mut op
    {
        epilogue.renumber_inputs(&mut reads);
        *epilogue = epilogue.counting_from(axis, rows.start);
    }
    let part = |layout: &Layout| layout.sliced(axis, rows.start, rows.len(), 1);
    let inputs = reads.iter().map(|&(input, is_cut)| match is_cut {
        true => part(&whole.inputs[input]),
        false => whole.inputs[input].clone(),
    });
    let call = Call { op, inputs: inputs.collect(), outputs: vec![part(&whole.outputs[0])] };
    (call, reads.into_iter().map(|(input, _)| input).collect())
}

/// The bytes from the first element of `layout` to its last, which it then counts from.
pub(super) fn rebase(layout: &mut Layout) -> Range<usize> {
    let backwards = layout.shape.iter().zip(&layout.strides).filter(|(_, stride)| **stride < 0);
    let offset: usize =
        backwards.map(|(len, stride)| len.saturating_sub(1) * stride.unsigned_abs()).sum();
    let start = std::mem::replace(&mut layout.offset, offset).saturating_sub(offset);
    match layout.required_bytes() {
        Some(bytes @ 1..) => start * layout.dtype.size()..start * layout.dtype.size() + bytes,
        _ => 0..0,
    }
}
