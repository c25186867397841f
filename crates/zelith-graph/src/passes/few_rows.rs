//! Folds norms and gates into products of a few rows, where a launch costs as much as its work.
//!
//! It runs last, so no other pass meets a norm or a gate inside a product.

use std::collections::HashMap;

use zelith_ops::{
    BinaryOp, Encoding, Expr, Gemm, Indexing, Layout, Normalization, Op, Others, Term,
};

use super::compose::compose;
use crate::formula::Formula;
use crate::program::{Node, Program};
use crate::view::{TensorId, View};

/// Leaves the nodes that it has folded away for dead-code removal.
pub(super) fn fold_gates(program: &mut Program, rows: usize) {
    let uses = program.uses();
    program.rewrite(|program, node| {
        let gated = with_gate(program, &node, &uses, rows);
        program.push(gated.unwrap_or(node));
    });
}

/// As [`fold_gates`]. A norm is folded only if all that read it can take it.
pub(super) fn fold_norms(program: &mut Program, rows: usize) {
    let (uses, mut takers) = (program.uses(), HashMap::<TensorId, usize>::new());
    for node in program.nodes.iter().filter(|node| with_norm(program, node, rows).is_some()) {
        *takers.entry(node.operands[0].tensor).or_default() += 1;
    }
    program.rewrite(|program, node| {
        let is_taken = |left: &View| takers.get(&left.tensor) == Some(&uses[left.tensor]);
        let folds = node.operands.first().is_some_and(is_taken);
        let fused = folds.then(|| with_norm(program, &node, rows)).flatten();
        program.push(fused.unwrap_or(node));
    });
}

/// The product, if one kernel runs it well whatever is fused with it: each matrix has at most so many
/// `rows`, and each column of weights is contiguous.
pub(crate) fn few_rows_product(node: &Node, rows: usize) -> Option<&Gemm> {
    let Op::Gemm(gemm) = &node.op else { return None };
    let left = &node.operands[0].layout;
    let suits = gemm.all_right_inputs().iter().all(|right| {
        right.operand.encoding != Encoding::Sparse
            && matches!(right.operand.indexing, Indexing::None | Indexing::Expert)
            && node.operands[right.parts.start].layout.strides[left.rank() - 2] == 1
    });
    let has_few_rows = matches!(left.shape[..], [.., m, (2..)] if m <= rows);
    let has_results = node.outputs[0].layout.elements() > 0;
    (suits && has_few_rows && has_results && left.dtype.is_float_up_to_f32()).then_some(gemm)
}

/// `node` with a sibling product that only its epilogue reads as its gate.
fn with_gate(program: &Program, node: &Node, uses: &[usize], rows: usize) -> Option<Node> {
    let gemm = few_rows_product(node, rows).filter(|gemm| !gemm.is_fused())?;
    let epilogue = node.epilogue.as_ref()?;
    epilogue.views.iter().enumerate().find_map(|(input, view)| {
        let gate = program.producer(view.tensor)?;
        let operand = few_rows_product(gate, rows).filter(|gemm| !gemm.is_fused())?.right;
        let is_sibling = uses[view.tensor] == 1
            && !epilogue.looks_up(input)
            && gate.operands[0] == node.operands[0]
            && gate.outputs[0].layout.shape == view.layout.shape
            && view.layout.dtype.is_float_up_to_f32()
            && program.is_whole(view)
            && program.is_whole(&gate.outputs[0]);
        let Formula { terms, views } = gate.epilogue.clone().filter(|_| is_sibling)?;
        let mut activation = Expr { terms };
        activation.replace(&Term::Computed, &Term::Gate);
        let joined = epilogue.substituted(input, &Formula { terms: activation.terms, views });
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
            epilogue: Some(joined.finished(joined.root())),
            ..node.clone()
        })
    })
}

/// `node` reading what an RMS norm reads, if that norm and its scales give its left operand.
fn with_norm(program: &Program, node: &Node, rows: usize) -> Option<Node> {
    let (mut gemm, left) = (few_rows_product(node, rows)?.clone(), &node.operands[0]);
    let producer = program.producer(left.tensor)?;
    let (norm, scales) = scaled_norm(program, producer)?;
    let (Op::Normalize(op), Some(value)) = (&norm.op, &norm.value) else { return None };
    let ([Term::Input(0)], [raw]) = (&value.terms[..], &value.views[..]) else { return None };
    let last = scales.layout.rank().checked_sub(1)?;
    let by_column = (0..last).all(|i| scales.layout.shape[i] == 1 || scales.layout.strides[i] == 0);
    let fits = matches!((op.normalization, op.axes), (Normalization::Rms { .. }, 1))
        && by_column
        && raw.layout.shape == scales.layout.shape
        && program.is_whole(&producer.outputs[0])
        && reads_whole_rows(&left.layout, scales.layout.shape[last])
        && raw.layout.dtype.is_float_up_to_f32()
        && scales.layout.dtype.is_float_up_to_f32();
    let mut operands = node.operands.clone();
    operands[0] = raw.with(compose(&left.layout, &raw.layout).filter(|_| fits)?);
    operands.push(scales.with(scales.layout.permuted(&[last])));
    gemm.fusion.norm = Some(op.normalization);
    Some(Node { op: Op::Gemm(gemm), operands, ..node.clone() })
}

/// The node whose result `node` multiplies by something, and that something. That is `node` itself
/// with its epilogue, or, where a norm is stored in two types, a map after the norm.
fn scaled_norm<'p>(program: &'p Program, node: &'p Node) -> Option<(&'p Node, &'p View)> {
    let formula = node.formula().or(node.epilogue.as_ref())?;
    let [first, second, Term::Binary(BinaryOp::Mul, ..)] = &formula.terms[..] else { return None };
    match (first, second, &formula.views[..]) {
        (Term::Computed, Term::Input(_), [scales]) | (Term::Input(_), Term::Computed, [scales]) => {
            Some((node, scales))
        }
        (Term::Input(_), Term::Input(_), [normalized, scales]) => {
            let norm = program.producer(normalized.tensor)?;
            let is_bare = norm.epilogue == Some(Formula::computed())
                && program.is_whole(&norm.outputs[0])
                && program.is_whole(normalized);
            is_bare.then_some((norm, scales))
        }
        _ => None,
    }
}

/// Whether each row of `view` is a row of a row-major tensor whose rows have `len` elements.
fn reads_whole_rows(view: &Layout, len: usize) -> bool {
    let last = view.rank() - 1;
    let steps = (0..last).filter(|&axis| view.shape[axis] > 1).map(|axis| view.strides[axis]);
    let mut starts = steps.map(isize::unsigned_abs).chain([view.offset]);
    (view.shape[last], view.strides[last]) == (len, 1) && starts.all(|it| it.is_multiple_of(len))
}
