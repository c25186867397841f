//! Fuses maps into the formulas that read them, and into the epilogues of what they read.

use zelith_ops::{BinaryOp, Layout, Op, Term};

use super::compose::compose;
use crate::axes::{inverse, memory_order};
use crate::formula::Formula;
use crate::program::{Node, Program};
use crate::view::View;

/// Fusion stops short of a formula with more terms, or of a call with more inputs.
const MAX_TERMS: usize = 64;
const MAX_INPUTS: usize = 12;
/// Weights in a block format are many inputs, and must leave room for a bias and a residual.
const COUNTED_OPERANDS: usize = 8;

/// The most maps that are inlined into one node, whatever its formula's size.
const MAX_ROUNDS: usize = 2 * MAX_INPUTS;

/// Leaves the nodes that it has fused away for dead-code removal.
pub(super) fn fuse(program: &mut Program) {
    let mut uses = program.uses();
    program.rewrite(|program, mut node| {
        for _ in 0..MAX_ROUNDS {
            let Some((fused, producer)) = inline(program, &node, &uses) else { break };
            recount(&mut uses, &node, &fused, producer);
            node = fused;
        }
        if let Some((fused, producer)) = absorb(program, &node, &uses) {
            recount(&mut uses, &node, &fused, producer);
            node = fused;
        }
        program.push(node);
    });
}

fn recount(uses: &mut [usize], old: &Node, new: &Node, producer: &Node) {
    new.reads().for_each(|view| uses[view.tensor] += 1);
    old.reads().for_each(|view| uses[view.tensor] -= 1);
    if uses[producer.outputs[0].tensor] == 0 {
        producer.reads().for_each(|view| uses[view.tensor] -= 1);
    }
}

fn is_bounded(node: &Node) -> bool {
    let mut formulas = node.value.iter().chain(&node.epilogue);
    let inputs = node.reads().count() - node.operands.len().saturating_sub(COUNTED_OPERANDS);
    inputs <= MAX_INPUTS && formulas.all(|formula| formula.terms.len() <= MAX_TERMS)
}

/// Whether computing a formula again costs no more than reading its stored value.
fn is_cheap(formula: &Formula) -> bool {
    use BinaryOp::{Atan2, Div, Pow, Rem};
    let costly = |term: &Term| {
        matches!(
            term,
            Term::Unary(..) | Term::Lookup { .. } | Term::Binary(Div | Rem | Pow | Atan2, ..)
        )
    };
    formula.views.len() <= 1 && formula.terms.len() <= 4 && !formula.terms.iter().any(costly)
}

/// `node` with one map that it reads computed in place, and that map.
fn inline<'p>(program: &'p Program, node: &Node, uses: &[usize]) -> Option<(Node, &'p Node)> {
    let value = node.value.as_ref()?;
    value.views.iter().enumerate().find_map(|(input, View { tensor, layout })| {
        let producer = program.producer(*tensor)?;
        let (definition, output) = (producer.formula()?, &producer.outputs[0].layout);
        let computed_once = uses[*tensor] == 1 && layout.elements() <= output.elements();
        let fits = value.terms.len() + definition.terms.len() <= 2 * MAX_TERMS;
        if value.looks_up(input) || !fits || !(computed_once || is_cheap(definition)) {
            return None;
        }
        let definition = match layout == output {
            true => definition.clone(),
            false => definition.moved(&output.shape, |inner| compose(layout, inner))?,
        };
        let fused = Node { value: Some(value.substituted(input, &definition)), ..node.clone() };
        is_bounded(&fused).then_some((fused, producer))
    })
}

/// The map `node` as the epilogue of the latest operation that only it reads, and that operation.
fn absorb<'p>(program: &'p Program, node: &Node, uses: &[usize]) -> Option<(Node, &'p Node)> {
    let formula = node.formula().filter(|_| is_bounded(node))?;
    let candidates = formula
        .views
        .iter()
        .enumerate()
        .filter(|&(input, view)| uses[view.tensor] == 1 && !formula.looks_up(input));
    let mut candidates: Vec<&View> = candidates.map(|(_, view)| view).collect();
    candidates.sort_by_key(|view| program.producer_index(view.tensor));
    candidates.into_iter().rev().find_map(|view| {
        let producer = program.producer(view.tensor)?;
        Some((as_epilogue(program, producer, view, formula, &node.outputs[0])?, producer))
    })
}

/// `producer` going on to compute `formula`, which reads it through `view`, into `output`.
fn as_epilogue(
    program: &Program,
    producer: &Node,
    view: &View,
    formula: &Formula,
    output: &View,
) -> Option<Node> {
    let is_attention = matches!(producer.op, Op::Attention(_));
    let (written, read_order) = (&producer.outputs[0].layout, memory_order(&view.layout));
    if !(is_attention || producer.epilogue.is_some() || producer.formula().is_some())
        || !program.is_whole(&view.with(view.layout.permuted(&read_order)))
    {
        return None;
    }
    // Both sides walk the same memory, which pairs the map's positions with the producer's.
    let write_order = memory_order(written);
    let (stored_shape, back) = (written.permuted(&write_order).shape, inverse(&write_order));
    let convert = |layout: &Layout| {
        Some(layout.permuted(&read_order).reshaped(&stored_shape)?.permuted(&back))
    };
    let output = output.with(convert(&output.layout)?);
    // Kernels store rows: a transposing store would cost more than the copy that it saves.
    let innermost = write_order.iter().copied().rfind(|&axis| written.shape[axis] > 1);
    if innermost.is_some_and(|axis| output.layout.strides[axis] != 1) {
        return None;
    }
    let after = |first: &Formula| {
        let moved = formula.moved(&view.layout.shape, convert)?;
        let input = moved.views.iter().position(|other| other.tensor == view.tensor)?;
        Some(moved.substituted(input, first))
    };
    // A map that could not be inlined, because only its own axes tell the groups of a norm apart.
    if let Some(value) = producer.formula() {
        let fused = Node { value: Some(after(value)?), outputs: vec![output], ..producer.clone() };
        return Some(fused).filter(|it| is_bounded(it) && it.outputs[0].layout.is_contiguous());
    }
    let epilogue = match (&producer.epilogue, &formula.terms[..]) {
        (Some(epilogue), _) => Some(after(epilogue)?),
        // An explicit cast that it has taken over must not give way to another.
        (None, _)
            if written.dtype != producer.operands[0].layout.dtype
                && written.dtype != output.layout.dtype =>
        {
            return None;
        }
        // Attention has no epilogue, but stores any float type in any order.
        (None, [Term::Input(_)]) => None,
        (None, &[Term::Input(_), Term::Cast(dtype, _)])
            if dtype == output.layout.dtype && dtype.is_float() =>
        {
            None
        }
        (None, _) => return None,
    };
    Some(Node { epilogue, outputs: vec![output], ..producer.clone() }).filter(is_bounded)
}
