//! Turns a decoder that joins its past keys to the new ones into one that writes a KV cache in place.
//!
//! An exported decoder has the past's length in its shapes, so each token would need a plan. But it
//! also takes sequences that are padded on the left, and attention does not depend on the order of
//! its keys. So the graph is built once for a past that is padded to the cache's capacity. The
//! tokens lie at the start of the cache, the mask is shifted to meet them, and attention reads their
//! number on the device.
//!
//! Other decoders, such as those with `GroupQueryAttention`, count the tokens in their mask and
//! scatter the new one into a past that has room on the right. They only need that done in place.
//!
//! Either holds only if the padded length decides nothing else, such as a token's position.
//! [`TokenGraph::require_same_as`] checks it against the graph for the true length.

mod check;
mod fingerprint;
mod in_place;
mod joins;

use std::collections::{HashMap, HashSet};

use zelith_ops::{Attention, Op, Operand};

use crate::error::{invalid, require};
use crate::program::Node;
use crate::view::{TensorId, View};
use crate::{Graph, Result, Value, passes};
use joins::Join;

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

/// Where a decoder takes the part of its past and its mask that is not in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Padding {
    /// Before the tokens. The present is the past and one more token.
    Left,
    /// After them. The present is as long as the past.
    Right,
}

impl Padding {
    /// How long the past is where the mask has `columns`.
    pub fn past_length(self, columns: usize) -> usize {
        columns - usize::from(self == Self::Left)
    }
}

/// A decoder's graph for one new token, in which only attention reads the joined keys and values.
#[derive(Debug)]
pub struct TokenGraph {
    graph: Graph,
    padding: Padding,
    /// By the tensor of each present.
    joins: HashMap<TensorId, Join>,
}

impl TokenGraph {
    /// Finds each join and the attention that reads it, or says why the graph has another form.
    pub fn new(source: &Graph, feedback: &[Feedback], padding: Padding) -> Result<Self> {
        let mut state = source.state().clone();
        let mut results = state.output_views();
        passes::recognize(&mut state.program, &mut results);
        state.outputs.iter_mut().zip(results).for_each(|(output, view)| output.1 = view);
        let graph = Graph::with_state(state);

        let mut joins = HashMap::new();
        for &feedback in feedback {
            let name = graph.state().outputs[feedback.present].0.clone();
            let join = Join::find(&graph, feedback)
                .filter(|join| join.positions.is_some() == (padding == Padding::Right))
                .ok_or_else(|| invalid!("{name:?} is not its past with one token appended"))?;
            joins.insert(join.present.tensor, join);
        }
        let found = Self { graph, padding, joins };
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

    /// The attention of `node`, if it is that of one query to the whole of two presents.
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
            && queries.layout.shape[TOKENS] == 1
            && shows_all_tokens(keys)
            && shows_all_tokens(values);
        let is_last_token = |shift| shift + 1 == keys.layout.shape[TOKENS] as isize;
        let is_bounded = match self.padding {
            Padding::Left => !attention.has_lengths && attention.causal.is_none_or(is_last_token),
            Padding::Right => attention.has_lengths,
        };
        (is_plain && is_bounded).then_some(attention)
    }

    /// The mask of each attention to the cache that has one, in order.
    fn masks(&self) -> Vec<Value> {
        self.attention_operands(|attention| Some(attention.mask_input()))
    }

    fn attention_operands(&self, place: impl Fn(&Attention) -> Option<usize>) -> Vec<Value> {
        let operand = |node: &Node| {
            let view = node.operands.get(place(self.attention_to_cache(node)?)?)?;
            Some(self.graph.value(view.clone()))
        };
        self.graph.state().program.nodes.iter().filter_map(operand).collect()
    }
}
