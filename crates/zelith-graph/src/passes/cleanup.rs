//! Passes that remove nodes: repeated ones, and those that no result needs.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use crate::program::{Node, Program};
use crate::view::{TensorId, View};

/// Everything that decides what a node computes.
fn meaning(node: &Node) -> impl std::hash::Hash + Eq {
    let outputs: Vec<_> = node.outputs.iter().map(|view| &view.layout).collect();
    (&node.op, &node.operands, &node.value, &node.epilogue, outputs)
}

pub(super) fn share_common_nodes(program: &mut Program, results: &mut [View]) {
    let mut stand_in: Vec<TensorId> = (0..program.tensors.len()).collect();
    let (hasher, mut seen) = (RandomState::new(), HashMap::new());
    program.rewrite(|program, mut node| {
        node.reads_mut().for_each(|view| view.tensor = stand_in[view.tensor]);
        // Two views of a formula may have become one.
        if let Some(value) = node.value.as_mut().filter(|value| value.views.len() > 1) {
            *value = value.finished(value.root());
        }
        let first = *seen.entry(hasher.hash_one(meaning(&node))).or_insert(program.nodes.len());
        match program.nodes.get(first).filter(|first| meaning(first) == meaning(&node)) {
            Some(first) => {
                for (repeat, first) in node.outputs.iter().zip(&first.outputs) {
                    stand_in[repeat.tensor] = first.tensor;
                }
            }
            None => program.push(node),
        }
    });
    results.iter_mut().for_each(|view| view.tensor = stand_in[view.tensor]);
}

pub(crate) fn remove_dead_nodes(program: &mut Program, results: &[View]) {
    let mut needed = vec![false; program.tensors.len()];
    results.iter().for_each(|view| needed[view.tensor] = true);
    let mut alive = Vec::with_capacity(program.nodes.len());
    for node in program.nodes.iter().rev() {
        alive.push(node.outputs.iter().any(|view| needed[view.tensor]));
        if alive.ends_with(&[true]) {
            node.reads().for_each(|view| needed[view.tensor] = true);
        }
    }
    program.retain(|_| alive.pop() == Some(true));
}
