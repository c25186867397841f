//! Moves work on weights out of the run, into recipes that are followed when they are loaded.
//!
//! Dequantizing more than 1,024 codes stays a step, so that they stay small on the device. Plans
//! that derive a constant from the same array in the same way share it.

use std::collections::HashSet;

use zelith_ops::{Call, DType, Expr, Layout, Op};

use crate::Constant;
use crate::program::{Node, Origin, Program};
use crate::view::View;

/// The most calls that loading one constant may take.
const MAX_COST: usize = 32;

/// Parameters of up to this many elements may be read in part.
const SMALL_ELEMENTS: usize = 1024;

/// Turns nodes that only transform whole weights into constants.
pub(super) fn derive(program: &mut Program) {
    let mut stand_in: Vec<usize> = (0..program.tensors.len()).collect();
    let convolutions = program.nodes.iter().filter(|node| matches!(node.op, Op::Conv(_)));
    let filters: HashSet<_> = convolutions.map(|node| node.operands[1].tensor).collect();
    program.rewrite(|program, mut node| {
        node.reads_mut().for_each(|view| view.tensor = stand_in[view.tensor]);
        match recipe(program, &node, filters.contains(&node.outputs[0].tensor)) {
            Some(constant) => {
                let output = node.outputs.remove(0);
                stand_in[output.tensor] = program.constant(constant, output.layout).tensor;
            }
            None => program.push(node),
        }
    });
}

/// What reads part of a weight, or repeats it, tends to depend on the sizes of the inputs. It
/// stays a step, or every new size would leave more constants behind. Filters are exempt: they
/// are padded, and split into phases, in the same way for every size.
fn recipe(program: &Program, node: &Node, is_filters: bool) -> Option<Constant> {
    let [output] = &node.outputs[..] else { return None };
    let len = |view: &View| program.tensors[view.tensor].len;
    if program.tensors[output.tensor].pinned
        || node
            .reads()
            .any(|view| !matches!(program.tensors[view.tensor].origin, Origin::Constant(_)))
    {
        return None;
    }
    let read_of = |view: &View| -> usize {
        node.reads()
            .filter(|other| other.tensor == view.tensor)
            .map(|other| other.layout.elements())
            .sum()
    };
    let whole = node.reads().all(|view| len(view) <= SMALL_ELEMENTS || read_of(view) >= len(view));
    let (call, inputs) = node.call();
    let gathers = call.op.formulas().any(Expr::checks_indices);
    let keeps_size = whole && len(output) <= node.reads().map(len).sum();
    if gathers || expands_codes(program, node) || !(keeps_size || is_filters) {
        return None;
    }
    let inputs = inputs
        .into_iter()
        .map(|tensor| program.constant_of(tensor).cloned())
        .collect::<Option<_>>()?;
    Some(Constant::derived(output.layout.dtype, len(output), vec![(call, inputs)]))
        .filter(|constant| constant.cost() <= MAX_COST)
}

/// Whether `node` makes floats of quantized weights, which are to stay small on the device.
fn expands_codes(program: &Program, node: &Node) -> bool {
    let is_narrow = |view: &View| view.layout.dtype.size() == 1 && view.layout.dtype != DType::Bool;
    let longest = |narrow: bool| {
        let views = node.reads().filter(|view| is_narrow(view) == narrow);
        views.map(|view| program.tensors[view.tensor].len).max().unwrap_or(0)
    };
    let output = &node.outputs[0];
    let len = program.tensors[output.tensor].len;
    output.layout.dtype.is_float()
        && !is_narrow(output)
        && len.min(longest(true)) > longest(false).max(SMALL_ELEMENTS)
}

/// A row-major constant of `dtype` that holds constant views side by side along their last axis.
///
/// Axes along which all of them repeat are stored once.
pub(super) fn side_by_side(program: &mut Program, views: &[&View], dtype: DType) -> Option<View> {
    let mut shape = views[0].layout.shape.clone();
    let last = shape.len() - 1;
    shape[last] = views.iter().map(|view| view.layout.shape[last]).sum();
    let mut stored = shape.clone();
    for axis in (0..last).filter(|&axis| views.iter().all(|view| view.layout.strides[axis] == 0)) {
        stored[axis] = stored[axis].min(1);
    }
    let (whole, mut start) = (Layout::contiguous(dtype, &stored), 0);
    let parts = views.iter().map(|view| {
        let output = whole.sliced(last, start, view.layout.shape[last], 1);
        start += view.layout.shape[last];
        let call =
            Call::copy(Layout { shape: output.shape.clone(), ..view.layout.clone() }, output);
        Some((call, vec![program.constant_of(view.tensor)?.clone()]))
    });
    let constant = Constant::derived(dtype, whole.elements(), parts.collect::<Option<_>>()?);
    let view = program.constant(constant, whole);
    Some(view.with(view.layout.broadcast(&shape)?))
}

/// Stores the constant right operands of products with their columns adjacent.
pub(super) fn make_row_major(program: &mut Program) {
    program.rewrite(|program, mut node| {
        let right = if matches!(node.op, Op::Gemm(_)) { &mut node.operands[1..] } else { &mut [] };
        // The index of experts is no matrix.
        for view in right.iter_mut().filter(|view| view.layout.rank() >= 2) {
            let rank = view.layout.rank();
            let matrix = Layout { offset: 0, ..view.layout.permuted(&[rank - 2, rank - 1]) };
            if !matrix.is_contiguous()
                && let Some(stored) = side_by_side(program, &[view], view.layout.dtype)
            {
                *view = stored;
            }
        }
        program.push(node);
    });
}
