//! Turns a decoder that joins its past keys to the new ones into one that writes a KV cache in place.
//!
//! An exported decoder has the past's length in its shapes, so each token would need a plan. But it
//! also takes sequences that are padded on the left, and attention does not depend on the order of
//! its keys. So the graph is built once for a past that is padded to the cache's capacity. The
//! tokens lie at the start of the cache, the mask is shifted to meet them, and attention reads their
//! number on the device.
//!
//! That holds only if the padded length decides nothing else, such as a token's position.
//! [`TokenGraph::require_same_as`] checks it against the graph for the true length.

mod fingerprint;
mod in_place;

use std::collections::{HashMap, HashSet};

use zelith_ops::{Attention, Op, Operand};

use crate::error::{invalid, require};
use crate::program::{Node, Origin, Program, TensorId, View};
use crate::{Array, Evaluator, Graph, Result, Value, passes};

/// The axis of tokens in `[batch, heads, tokens, size]`.
const TOKENS: usize = 2;

/// An output that is the next run's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Feedback {
    /// Its place among the outputs.
    pub present: usize,
    /// Its place among the inputs.
    pub past: usize,
}

/// A decoder's graph for one new token, in which only attention reads the joined keys and values.
#[derive(Debug)]
pub struct TokenGraph {
    graph: Graph,
    /// By the tensor of each present.
    joins: HashMap<TensorId, Join>,
}

/// One present: a past, and the new token after it.
#[derive(Debug)]
struct Join {
    feedback: Feedback,
    past: View,
    new: View,
    present: View,
}

impl TokenGraph {
    /// Finds each join and the attention that reads it, or says why the graph has another form.
    pub fn new(source: &Graph, feedback: &[Feedback]) -> Result<Self> {
        let graph = Graph::new();
        let mut state = source.state().clone();
        let mut results: Vec<View> = state.outputs.iter().map(|(_, view)| view.clone()).collect();
        passes::recognize(&mut state.program, &mut results);
        state.outputs.iter_mut().zip(results).for_each(|(output, view)| output.1 = view);
        *graph.state() = state;

        let mut joins = HashMap::new();
        for &feedback in feedback {
            let name = graph.state().outputs[feedback.present].0.clone();
            let join = find_join(&graph, feedback)
                .ok_or_else(|| invalid!("{name:?} is not its past with one token appended"))?;
            joins.insert(join.present.tensor, join);
        }
        let found = Self { graph, joins };
        found.check_readers()?;
        Ok(found)
    }

    /// Refuses a graph that reads a past or a present in a way that padding would change.
    fn check_readers(&self) -> Result<()> {
        let state = self.graph.state();
        let pasts: HashSet<_> = self.joins.values().map(|join| join.past.tensor).collect();
        let is_cached = |view: &View| pasts.contains(&view.tensor) || self.is_present(view);
        for node in &state.program.nodes {
            let allowed = match self.joins.get(&node.outputs[0].tensor) {
                Some(_) => 1,
                None if self.attention_to_cache(node).is_some() => 2,
                None => 0,
            };
            require!(
                node.reads().filter(|view| is_cached(view)).count() == allowed,
                "the node {:?} reads the past keys or values, and is not plain attention",
                node.name
            );
        }
        let shown = state.outputs.iter().filter(|(_, view)| is_cached(view));
        require!(shown.count() == self.joins.len(), "an output that is not bound shows the past");
        Ok(())
    }

    fn is_present(&self, view: &View) -> bool {
        self.joins.contains_key(&view.tensor)
    }

    /// The attention of `node`, if one query may see every token of two presents.
    fn attention_to_cache<'n>(&self, node: &'n Node) -> Option<&'n Attention> {
        let (Op::Attention(attention), [queries, keys, values, ..]) =
            (&node.op, &node.operands[..])
        else {
            return None;
        };
        let shows_all_tokens = |view: &View| {
            let Some(join) = self.joins.get(&view.tensor) else { return false };
            let (seen, stored) = (&view.layout, &join.present.layout);
            let starts_heads = |axis: usize| {
                seen.shape[axis] == 1 || seen.strides[axis] % stored.strides[TOKENS - 1] == 0
            };
            seen.offset == 0
                && seen.shape[TOKENS..] == stored.shape[TOKENS..]
                && seen.strides[TOKENS..] == stored.strides[TOKENS..]
                && (0..TOKENS).all(starts_heads)
        };
        let is_plain = [attention.keys, attention.values] == [Operand::DENSE; 2]
            && !attention.has_lengths
            && queries.layout.shape[TOKENS] == 1
            && shows_all_tokens(keys)
            && shows_all_tokens(values);
        let is_last_token = |shift| shift + 1 == keys.layout.shape[TOKENS] as isize;
        (is_plain && attention.causal.is_none_or(is_last_token)).then_some(attention)
    }

    /// The mask of each attention to the cache that has one, in order.
    fn masks(&self) -> Vec<Value> {
        let state = self.graph.state();
        let mask = |node: &Node| {
            let view = node.operands.get(self.attention_to_cache(node)?.mask_input())?;
            Some(self.graph.value(view.clone()))
        };
        state.program.nodes.iter().filter_map(mask).collect()
    }

    /// Refuses this graph, whose past is padded, unless it computes what `exact` does. Each comes
    /// with those of its inputs that are not pasts.
    pub fn require_same_as(
        &self,
        inputs: HashMap<String, Array>,
        exact: &Self,
        exact_inputs: HashMap<String, Array>,
    ) -> Result<()> {
        require!(
            self.fingerprint() == exact.fingerprint(),
            "the length of the past decides more than the mask, as where it gives the positions"
        );
        let mut padded_masks = Evaluator::new(&self.graph, inputs);
        let mut exact_masks = Evaluator::new(&exact.graph, exact_inputs);
        let pairs: HashSet<_> = self.masks().into_iter().zip(exact.masks()).collect();
        for (padded, unpadded) in pairs {
            let [capacity, tokens] = [&padded, &unpadded].map(|mask| mask.shape()[3]);
            let in_use = self.graph.slice(&padded, 3, capacity.saturating_sub(tokens)..capacity)?;
            require!(
                padded_masks.evaluate(&in_use)? == exact_masks.evaluate(&unpadded)?,
                "its mask changes when the past is padded on the left"
            );
        }
        Ok(())
    }
}

fn find_join(graph: &Graph, feedback: Feedback) -> Option<Join> {
    let formula_of = |program: &Program, view: &View| {
        program.producer(view.tensor).filter(|_| program.is_whole(view))?.formula().cloned()
    };
    let (present, formula) = {
        let state = graph.state();
        let present = state.outputs[feedback.present].1.clone();
        let formula = formula_of(&state.program, &present)?;
        let past = formula.views.first().filter(|past| state.program.is_whole(past))?;
        let origin = &state.program.tensors[past.tensor].origin;
        matches!(origin, Origin::Input(input) if *input == feedback.past).then_some(())?;
        (present, formula)
    };
    let [past, new] = <[View; 2]>::try_from(formula.views.clone()).ok()?;

    // The surest way to know a concatenation is to write the same one again.
    let nodes = graph.state().program.nodes.len();
    let parts = [&past, &new].map(|view| graph.value(view.clone()));
    let again = graph.concat(&parts.each_ref(), TOKENS as isize).ok()?;
    let program = &mut graph.state().program;
    let is_join =
        formula_of(program, &again.view)? == formula && again.view.layout == present.layout;
    program.nodes.truncate(nodes);
    let is_one_token = matches!(new.layout.shape[..], [_, _, 1, _]);
    (is_join && is_one_token).then_some(Join { feedback, past, new, present })
}
