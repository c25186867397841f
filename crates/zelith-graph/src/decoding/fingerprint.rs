//! A hash of what a decoder computes, which leaves out its masks and the length of its past.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use zelith_ops::{Attention, Term};

use super::{TOKENS, TokenGraph};
use crate::formula::Formula;
use crate::program::{Node, Origin};
use crate::view::View;

fn hash_of(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl TokenGraph {
    /// One hash for each output.
    pub(super) fn fingerprint(&self) -> Vec<u64> {
        let state = self.graph.state();
        let tensors = state.program.tensors.iter().map(|tensor| match &tensor.origin {
            Origin::Input(input) => hash_of(input),
            Origin::Constant(constant) => hash_of(constant.id()),
            Origin::Node(_) => 0,
        });
        let mut hashes = Hashes(tensors.collect());
        for node in &state.program.nodes {
            let hash = if let Some(join) = self.joins.get(&node.outputs[0].tensor) {
                hash_of((join.feedback.past, hashes.of_view(&join.new)))
            } else if let Some(attention) = self.attention_to_cache(node) {
                hashes.of_attention(attention, node)
            } else {
                hashes.of_node(node)
            };
            for (place, output) in node.outputs.iter().enumerate() {
                hashes.0[output.tensor] = hash_of((hash, place));
            }
        }
        let output = |view: &View| match self.is_present(view) {
            true => hashes.0[view.tensor],
            false => hashes.of_view(view),
        };
        state.outputs.iter().map(|(_, view)| output(view)).collect()
    }
}

/// The hash of each tensor so far.
struct Hashes(Vec<u64>);

impl Hashes {
    fn of_view(&self, view: &View) -> u64 {
        hash_of((self.0[view.tensor], &view.layout))
    }

    fn of_attention(&self, attention: &Attention, node: &Node) -> u64 {
        let unshifted = Attention { causal: attention.causal.map(|_| 0), ..attention.clone() };
        let cached = [1, 2].map(|place| {
            let View { tensor, layout } = &node.operands[place];
            (self.0[*tensor], &layout.shape[..TOKENS])
        });
        hash_of((unshifted, self.of_view(&node.operands[0]), cached, node.operands.len()))
    }

    fn of_node(&self, node: &Node) -> u64 {
        let operands = Vec::from_iter(node.operands.iter().map(|view| self.of_view(view)));
        let formulas = node.value.iter().chain(&node.epilogue).map(|it| self.of_formula(it));
        let outputs = Vec::from_iter(node.outputs.iter().map(|view| &view.layout));
        hash_of((&node.op, operands, Vec::from_iter(formulas), outputs))
    }

    /// Where a table ends is left out: models cut their rotary tables to the sequence's length, and
    /// then look positions up in them.
    fn of_formula(&self, formula: &Formula) -> u64 {
        let term = |term: &Term| match term {
            Term::CheckedIndex { index, .. } => {
                hash_of(Term::CheckedIndex { index: *index, len: 0 })
            }
            Term::Input(input) => self.of_view(&formula.views[*input]),
            Term::Lookup { input, indices } => {
                let View { tensor, layout } = &formula.views[*input];
                hash_of((self.0[*tensor], layout.offset, &layout.strides, indices))
            }
            other => hash_of(other),
        };
        hash_of(Vec::from_iter(formula.terms.iter().map(term)))
    }
}
