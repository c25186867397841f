//! Replaces each join by a write into a cache, and tells attention how much of that is in use.

use std::collections::HashMap;

use zelith_ops::{Attention, DType, Layout, Op};

use super::{Padding, TOKENS, TokenGraph};
use crate::precision::operand_type;
use crate::program::Node;
use crate::view::{TensorId, View};
use crate::{Graph, Precision, Result, Value};

/// No model has an input of this name.
const LENGTH: &str = "\0length";

/// What a scatter into one cache takes besides the cache.
struct Append {
    positions: View,
    token: View,
}

impl TokenGraph {
    /// The graph in which each past is a cache with its present's shape, and is updated in place.
    ///
    /// The presents are outputs no more. A last input, `i32` `[1]`, is the number of tokens with the
    /// new one. The caches have the type that `precision` gives attention's operands.
    pub fn in_place(self, precision: Option<Precision>) -> Result<Graph> {
        let g = &self.graph;
        let first_added = g.state().program.nodes.len();
        let length = g.input(LENGTH, DType::I32, &[1])?;

        g.label("append to the cache");
        let mut appends = HashMap::new();
        for (&tensor, join) in &self.joins {
            let dtype = operand_type(precision, join.new.layout.dtype);
            let positions = match &join.positions {
                Some(own) => own.clone(),
                None => last_token(g, &join.present.layout, &length)?.view,
            };
            let token = g.cast(&g.value(join.new.clone()), dtype)?.view;
            appends.insert(tensor, Append { positions, token });
        }
        g.label("shift the mask");
        let mut masks = HashMap::new();
        if self.padding == Padding::Left {
            for mask in self.masks() {
                let shifted = without_padding(g, &mask, &length)?;
                masks.insert(mask.view, shifted.view);
            }
        }

        self.replace_nodes(first_added, &length.view, &appends, &masks);
        self.replace_ports(&appends);
        Ok(self.graph)
    }

    /// The nodes from `first_added` on each move to just before their first reader.
    fn replace_nodes(
        &self,
        first_added: usize,
        length: &View,
        appends: &HashMap<TensorId, Append>,
        masks: &HashMap<View, View>,
    ) {
        let program = &mut self.graph.state().program;
        let added = program.nodes.split_off(first_added).into_iter();
        let mut added: HashMap<_, _> = added.map(|node| (node.outputs[0].tensor, node)).collect();
        program.rewrite(|program, mut node| {
            if let Some(join) = self.joins.get(&node.outputs[0].tensor) {
                let Append { positions, token } = &appends[&join.present.tensor];
                let layout = Layout { dtype: token.layout.dtype, ..join.present.layout.clone() };
                let operands =
                    vec![join.past.with(layout.clone()), positions.clone(), token.clone()];
                node = Node::new(node.name, Op::Scatter(None), operands, None);
                node.outputs.push(join.present.with(layout));
            } else if let Some(attention) = self.attention_to_cache(&node).cloned() {
                for cached in &mut node.operands[1..=2] {
                    cached.layout.dtype = appends[&cached.tensor].token.layout.dtype;
                }
                if self.padding == Padding::Left {
                    bound_by_length(&mut node, attention, length, masks);
                }
            }
            for view in node.reads() {
                if let Some(needed) = added.remove(&view.tensor) {
                    program.push(needed);
                }
            }
            program.push(node);
        });
    }

    fn replace_ports(&self, appends: &HashMap<TensorId, Append>) {
        let state = &mut *self.graph.state();
        for (tensor, join) in &self.joins {
            let dtype = appends[tensor].token.layout.dtype;
            let layout = Layout { dtype, ..join.present.layout.clone() };
            let port = &mut state.inputs[join.feedback.past];
            (port.dtype, port.shape) = (dtype, layout.shape.clone());
            state.program.tensors[join.past.tensor].len = layout.elements();
            state.updates.insert(join.feedback.past, join.present.with(layout));
        }
        state.outputs.retain(|(_, view)| !self.is_present(view));
    }
}

/// Has the `attention` of `node` see only the first `length` keys, through its shifted mask.
fn bound_by_length(
    node: &mut Node,
    attention: Attention,
    length: &View,
    masks: &HashMap<View, View>,
) {
    if let Some(mask) = node.operands.get_mut(attention.mask_input()) {
        *mask = masks[mask].clone();
    }
    let batch = node.operands[0].layout.shape[0];
    let lengths = Layout { shape: vec![batch], strides: vec![0], ..length.layout };
    node.operands.insert(attention.mask_input(), length.with(lengths));
    let causal = attention.causal.map(|_| 0);
    node.op = Op::Attention(Attention { has_lengths: true, causal, ..attention });
}

/// Where in `cache` each element of the token before `length` lies.
fn last_token(g: &Graph, cache: &Layout, length: &Value) -> Result<Value> {
    let mut shape = cache.shape.clone();
    shape[TOKENS] = 1;
    g.map(DType::I32, &shape, |at| {
        let mut index = at.positions();
        index[TOKENS] = at.read(length) - 1;
        at.flat_position(&index, &cache.shape)
    })
}

/// A mask whose last `length` columns have moved to its start.
fn without_padding(g: &Graph, mask: &Value, length: &Value) -> Result<Value> {
    // Heads mostly share one mask, which is then shifted once.
    let mut distinct = mask.clone();
    for axis in (0..3).filter(|&axis| mask.layout().strides[axis] == 0) {
        distinct = g.slice(&distinct, axis as isize, 0..1)?;
    }
    let shifted = g.map(mask.dtype(), distinct.shape(), |at| {
        let mut index = at.positions();
        index[3] = index[3] + mask.shape()[3] - at.read(length);
        at.lookup(&distinct, &index)
    })?;
    g.broadcast(&shifted, mask.shape())
}
