//! A stand-in for a call that keeps its epilogue and the type of its result.
//!
//! A candidate's own probe stores its sums whole, since an activation would hide most wrong ones.
//! But the epilogue is compiled into the kernel, so the one that runs needs a check of its own.

use zelith_ops::{Call, Layout};

use crate::probe::{resized, shortened};
use crate::unfuse::epilogue;

/// The rows that are kept of each axis of a table. Lookups are clamped, so any number will do.
const TABLE_ROWS: usize = 64;

/// `probe` with the epilogue and the output of `call`; or `call` itself, if that is no larger.
pub fn with_epilogue_of(call: &Call, probe: &Call) -> Call {
    let mut small = probe.clone();
    let shape = &probe.outputs[0].shape;
    small.outputs[0] = resized(&call.outputs[0], shape);
    if let (Some(real), Some(epilogue)) = (call.op.formulas().last(), epilogue(&mut small.op)) {
        // The probe's last input is its bias.
        small.inputs.pop();
        // Counting the operands as read numbers the epilogue's inputs after them.
        let mut reads = vec![(usize::MAX, true); small.inputs.len()];
        *epilogue = real.clone();
        epilogue.renumber_inputs(&mut reads);
        for &(input, is_at_position) in &reads[small.inputs.len()..] {
            let layout = &call.inputs[input];
            small.inputs.push(if is_at_position { resized(layout, shape) } else { table(layout) });
        }
    }
    if bytes(call) <= bytes(&small) { call.clone() } else { small }
}

fn table(layout: &Layout) -> Layout {
    let cut = |&len: &usize| len.min(shortened(len, TABLE_ROWS, 1));
    resized(layout, &Vec::from_iter(layout.shape.iter().map(cut)))
}

fn bytes(call: &Call) -> usize {
    let sizes = call.inputs.iter().chain(&call.outputs).map(|it| it.required_bytes());
    sizes.fold(0, |sum, size| sum.saturating_add(size.unwrap_or(usize::MAX)))
}
