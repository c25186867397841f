//! Gives the operands of products, convolutions and attention the type that the user asked for.
//!
//! Formulas compute every narrow float as `f32`, so a tensor can change its stored type without any
//! change to the formulas that write and read it.
//!
//! An activation is stored narrow by the step that computes it, so its other readers see the
//! rounded values too. Outer products keep their types, because exported models compute rotary
//! angles with them.

use std::collections::HashMap;

use zelith_ops::{Combine, Content, DType, Encoding, Layout, Op, Reduction, Role, Term};

use super::weights::side_by_side;
use crate::formula::Formula;
use crate::precision::is_convertible;
use crate::program::{Node, Program};
use crate::view::View;
use crate::{Narrowing, Precision};

/// The places of a node's operands that are matrices of a type that can change.
fn matrices(node: &Node) -> Vec<usize> {
    let is_matrix = |&place: &usize| match &node.op {
        // An outer product gains nothing, and is how exported models turn positions into angles.
        Op::Gemm(gemm)
            if gemm.right.encoding == Encoding::Dense
                && node.operands[0].layout.shape.ends_with(&[1]) =>
        {
            false
        }
        Op::Gemm(_) | Op::Attention(_) => {
            place == 0 || matches!(node.op.role(place), Role::Part { content: Content::Values, .. })
        }
        Op::Conv(_) => true,
        _ => false,
    };
    let can_change = node.operands.first().is_some_and(|first| is_convertible(first.layout.dtype));
    (0..node.operands.len()).filter(|place| can_change && is_matrix(place)).collect()
}

pub(super) fn convert(program: &mut Program, precision: Precision) {
    let dtype = precision.dtype();
    program.narrowing = narrowing(program, precision);
    let stored_so = stored_in(program, dtype);
    let mut copies = HashMap::new();
    program.rewrite(|program, mut node| {
        let retype = |view: &mut View| {
            if stored_so[view.tensor] {
                view.layout.dtype = dtype;
            }
        };
        node.reads_mut().for_each(retype);
        node.outputs.iter_mut().for_each(retype);
        for place in matrices(&node) {
            let view = &mut node.operands[place];
            if view.layout.dtype != dtype {
                view.tensor = *copies.entry(view.tensor).or_insert_with(|| {
                    let len = [program.tensors[view.tensor].len];
                    let whole = view.with(Layout::contiguous(view.layout.dtype, &len));
                    let copy = side_by_side(program, &[&whole], dtype);
                    copy.unwrap_or_else(|| {
                        program.push_map(node.name.clone(), Formula::of(whole), dtype, &len)
                    })
                    .tensor
                });
                view.layout.dtype = dtype;
            }
        }
        program.push(node);
    });
}

/// The matrix operands that lose range, unless there are none.
fn narrowing(program: &Program, precision: Precision) -> Option<Narrowing> {
    let operands = program.nodes.iter().flat_map(|node| {
        matrices(node).into_iter().map(move |place| (&node.name, &node.operands[place]))
    });
    let narrowed: Vec<_> =
        operands.filter(|(_, view)| precision.narrows(view.layout.dtype)).collect();
    let weights = narrowed.iter().filter_map(|(name, view)| {
        Some((name.to_string(), program.constant_of(view.tensor)?.clone()))
    });
    (!narrowed.is_empty()).then(|| Narrowing { precision, weights: weights.collect() })
}

/// For each tensor, whether its producer is to store it as `dtype`.
///
/// A tensor is narrowed only as far as it is a matrix operand anyway, which keeps masks and
/// residual streams in `f32`. So is one whose values are only passed on to narrowed tensors, by a
/// concatenation or a max pool, since they round alike before and after. Widening is always safe.
fn stored_in(program: &Program, dtype: DType) -> Vec<bool> {
    #[derive(Clone, Default)]
    struct Reads {
        matrix_elements: usize,
        by_formula: bool,
        needs_its_type: bool,
    }
    let mut reads = vec![Reads::default(); program.tensors.len()];
    let mut stored_so = vec![false; program.tensors.len()];
    // Backwards, so that a tensor's readers are all known when its node is reached.
    for node in program.nodes.iter().rev() {
        let output = &node.outputs[0];
        let (tensor, own) = (&program.tensors[output.tensor], &reads[output.tensor]);
        let loses_nothing =
            dtype == DType::F32 || !own.by_formula || own.matrix_elements >= tensor.len;
        stored_so[output.tensor] = is_convertible(output.layout.dtype)
            && !matches!(node.op, Op::Scan { .. } | Op::TopK { .. } | Op::Scatter(_))
            && !tensor.pinned
            && !own.needs_its_type
            && loses_nothing;

        let (matrices, rounds) = (matrices(node), stored_so[output.tensor] && only_picks(node));
        for (place, view) in node.reads().enumerate() {
            let reads = &mut reads[view.tensor];
            if matrices.contains(&place) {
                reads.matrix_elements += view.distinct_elements();
            } else if place < node.operands.len() {
                reads.needs_its_type = true;
            } else if !rounds {
                reads.by_formula = true;
            }
        }
    }
    stored_so
}

/// Whether each result of `node` is one of the floats that it reads, or a constant, unchanged.
fn only_picks(node: &Node) -> bool {
    let Some(value) = &node.value else { return false };
    let is_picking = match &node.op {
        Op::Map(_) => true,
        Op::Reduce(reduce) => {
            matches!(reduce.reduction, Reduction::Fold(Combine::Max | Combine::Min))
                && node.epilogue == Some(Formula::computed())
        }
        _ => false,
    };
    // For each term, whether it can be such a float.
    let mut holds = Vec::with_capacity(value.terms.len());
    for term in &value.terms {
        holds.push(match *term {
            Term::Select(_, x, y) => holds[x.index()] || holds[y.index()],
            _ if term.operands().any(|id| holds[id.index()]) => return false,
            Term::Input(input) | Term::Lookup { input, .. } => {
                is_convertible(value.views[input].layout.dtype)
            }
            _ => false,
        });
    }
    is_picking
}
