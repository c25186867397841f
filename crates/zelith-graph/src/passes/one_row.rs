//! Folds norms and gates into products of one row, where a launch costs as much as its work.
//!
//! It runs last, so no other pass meets a norm or a gate inside a product.

use std::collections::HashMap;

use zelith_ops::{
    BinaryOp, DType, Encoding, Gemm, Indexing, Layout, Normalization, Op, Others, Term,
};

use crate::formula::Formula;
use crate::program::{Node, Program, TensorId, View};

/// Leaves the nodes that it has folded away for dead-code removal.
pub(super) fn fold_gates(program: &mut Program) {
    let uses = program.uses();
    program.rewrite(|program, node| {
        let gated = with_gate(program, &node, &uses);
        program.push(gated.unwrap_or(node));
    });
}

/// As [`fold_gates`]. A norm is folded only if all that read it can take it.
pub(super) fn fold_norms(program: &mut Program) {
    let (uses, mut takers) = (program.uses(), HashMap::<TensorId, usize>::new());
    for node in program.nodes.iter().filter(|node| with_norm(program, node).is_some()) {
        *takers.entry(node.operands[0].tensor).or_default() += 1;
    }
    program.rewrite(|program, node| {
        let is_taken = |left: &View| takers.get(&left.tensor) == Some(&uses[left.tensor]);
        let folds = node.operands.first().is_some_and(is_taken);
        let fused = folds.then(|| with_norm(program, &node)).flatten();
        program.push(fused.unwrap_or(node));
    });
}

/// The product, if one kernel runs it well whatever is fused with it: each matrix has one row, and
/// each column of weights is contiguous.
pub(crate) fn one_row_product(node: &Node) -> Option<&Gemm> {
    let Op::Gemm(gemm) = &node.op else { return None };
    let left = &node.operands[0].layout;
    let suits = gemm.all_right_inputs().iter().all(|right| {
        right.operand.encoding != Encoding::Sparse
            && matches!(right.operand.indexing, Indexing::None | Indexing::Expert)
            && node.operands[right.parts.start].layout.strides[left.rank() - 2] == 1
    });
    let has_one_row = matches!(left.shape[..], [.., 1, (2..)]);
    let has_results = node.outputs[0].layout.elements() > 0;
    (suits && has_one_row && has_results && is_float(left)).then_some(gemm)
}

fn is_float(layout: &Layout) -> bool {
    layout.dtype.computed_as() == DType::F32
}

/// `node` with a sibling product that only its epilogue reads as its gate.
fn with_gate(program: &Program, node: &Node, uses: &[usize]) -> Option<Node> {
    let gemm = one_row_product(node).filter(|gemm| !gemm.is_fused())?;
    let epilogue = node.epilogue.as_ref()?;
    epilogue.views.iter().enumerate().find_map(|(input, view)| {
        let gate = program.producer(view.tensor)?;
        let operand = one_row_product(gate).filter(|gemm| !gemm.is_fused())?.right;
        let is_sibling = uses[view.tensor] == 1
            && !epilogue.looks_up(input)
            && gate.operands[0] == node.operands[0]
            && gate.outputs[0].layout.shape == view.layout.shape
            && is_float(&view.layout)
            && program.is_whole(view)
            && program.is_whole(&gate.outputs[0]);
        let mut activation = gate.epilogue.clone().filter(|_| is_sibling)?;
        for term in activation.terms.iter_mut().filter(|term| **term == Term::Computed) {
            *term = Term::Gate;
        }
        let mut joined = Formula::default();
        let value = joined.include(epilogue, |joined, place| {
            (epilogue.terms[place] == Term::Input(input))
                .then(|| joined.include(&activation, |_, _| None))
        });
        let mut gemm = gemm.clone();
        gemm.fusion.others = Others::Gate(operand);
        Some(Node {
            name: if gate.name == node.name {
                node.name.clone()
            } else {
                format!("{} + {}", gate.name, node.name).into()
            },
            op: Op::Gemm(gemm),
            operands: [&node.operands[..], &gate.operands[1..]].concat(),
            epilogue: Some(joined.finished(value)),
            ..node.clone()
        })
    })
}

/// `node` reading what the RMS norm of one row reads, if that norm gives its left operand.
fn with_norm(program: &Program, node: &Node) -> Option<Node> {
    let (mut gemm, left) = (one_row_product(node)?.clone(), &node.operands[0]);
    let norm = program.producer(left.tensor)?;
    let Op::Normalize(op) = &norm.op else { return None };
    let (value, epilogue) = (norm.value.as_ref()?, norm.epilogue.as_ref()?);
    let is_scaling = match epilogue.terms[..] {
        [Term::Computed, Term::Input(_), Term::Binary(BinaryOp::Mul, x, y)]
        | [Term::Input(_), Term::Computed, Term::Binary(BinaryOp::Mul, x, y)] => x != y,
        _ => false,
    };
    let depth = *left.layout.shape.last()?;
    let is_one_row = op.axes == 1
        && norm.outputs[0].layout.shape.last() == Some(&depth)
        && program.tensors[left.tensor].len == depth
        && program.is_whole(&norm.outputs[0])
        && left.layout.strides.last() == Some(&1);
    let is_rms = matches!(op.normalization, Normalization::Rms { .. });
    if !(is_rms && is_one_row && is_scaling && value.terms == [Term::Input(0)]) {
        return None;
    }
    let [row, scales] = [&value.views[0], &epilogue.views[0]]
        .map(|view| view.with(view.layout.permuted(&[view.layout.rank() - 1])));
    if !(is_float(&row.layout) && is_float(&scales.layout)) {
        return None;
    }
    gemm.fusion.norm = Some(op.normalization);
    let mut operands = node.operands.clone();
    operands[0] = row.with(row.layout.broadcast(&left.layout.shape)?);
    operands.push(scales);
    Some(Node { op: Op::Gemm(gemm), operands, ..node.clone() })
}
