//! Makes maps, reductions and norms walk the channels-last tensors that they read in memory order.

use zelith_ops::{Layout, Normalization, Op, Reduction, Term, varying_axes};

use super::{Pass, statistics};
use crate::formula::Formula;
use crate::program::{Node, Program};
use crate::view::View;

/// A set of axes, as bits.
type AxisSet = u32;

fn contains(set: AxisSet, axis: usize) -> bool {
    set >> axis & 1 == 1
}

/// The axes along which `layout` moves by less than `limit`.
fn steps_below(layout: &Layout, limit: usize) -> AxisSet {
    let steps = |&axis: &usize| {
        layout.shape[axis] > 1 && (1..limit).contains(&layout.strides[axis].unsigned_abs())
    };
    (0..layout.rank()).filter(steps).fold(0, |set, axis| set | 1 << axis)
}

impl Pass {
    pub(super) fn follow(&mut self, program: &mut Program, node: Node) {
        match node.value.as_ref().map_or(0, |value| self.channel_axes(value)) {
            0 => program.push(node),
            channels => self.reorder(program, node, channels),
        }
    }

    /// Pushes `node` with the axes of its iteration space that are `channels` last.
    pub(super) fn reorder(&mut self, program: &mut Program, node: Node, channels: AxisSet) {
        let shape = node.outputs[0].layout.shape.clone();
        let rank = shape.len();
        // Axes move only within the outer ones, or within the rows that are reduced or normalised.
        let (space, outer, may_move_rows) = match &node.op {
            Op::Reduce(op) => (op.space.clone(), rank, matches!(op.reduction, Reduction::Fold(_))),
            Op::Normalize(op) => (shape.clone(), rank - op.axes, true),
            _ => (shape.clone(), rank, false),
        };
        if let Op::Normalize(op) = &node.op
            && (0..outer).any(|axis| contains(channels, axis))
        {
            // The rows run across pixels, and so are scattered among each other.
            let Normalization::Layer { epsilon } = op.normalization else {
                return program.push(node);
            };
            for step in statistics::spell_out(program, &node, outer, epsilon) {
                self.visit(program, step);
            }
            return;
        }
        let mut order: Vec<usize> = (0..space.len()).collect();
        order[..outer].sort_by_key(|&axis| contains(channels, axis));
        if may_move_rows {
            order[outer..].sort_by_key(|&axis| contains(channels, axis));
        }
        let kept = &order[..rank];
        let permuted = |formula: &Formula, space: &[usize], order: &[usize]| {
            formula.moved(space, |layout| Some(layout.permuted(order)))
        };
        let mut moved = Node {
            value: node.value.as_ref().and_then(|value| permuted(value, &space, &order)),
            epilogue: node.epilogue.as_ref().and_then(|epilogue| permuted(epilogue, &shape, kept)),
            ..node
        };
        if let Op::Reduce(op) = &mut moved.op {
            op.space = order.iter().map(|&axis| space[axis]).collect();
        }
        let count = (0..rank).filter(|&axis| contains(channels, axis)).map(|axis| shape[axis]);
        self.push_moved(program, moved, (kept, count.product()), View::clone);
    }

    /// The axes of a formula's space that run along the channels of the largest tensor that it
    /// reads. There are none unless that tensor is channels-last.
    fn channel_axes(&self, formula: &Formula) -> AxisSet {
        let of_input = |input: usize| steps_below(&formula.views[input].layout, usize::MAX);
        let varies = varying_axes(&formula.terms, of_input, 0, AxisSet::MAX);
        let mut largest = (0, 0);
        for term in &formula.terms {
            let (Term::Input(input) | Term::Lookup { input, .. }) = *term else { continue };
            let view @ View { tensor, layout } = &formula.views[input];
            let own = steps_below(layout, self.channels.get(tensor).copied().unwrap_or(0));
            let axes = match term {
                Term::Lookup { indices, .. } => (0..layout.rank())
                    .filter(|&axis| contains(own, axis))
                    .fold(0, |set, axis| set | varies[indices[axis].index()]),
                _ => own,
            };
            largest = largest.max((view.distinct_elements(), axes));
        }
        largest.1
    }
}
