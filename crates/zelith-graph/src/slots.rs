//! Cuts a graph that is still being built into stretches, which pass tensors on through slots.

use std::collections::{BTreeSet, HashMap, HashSet};

use zelith_ops::Layout;

use crate::program::Origin;
use crate::view::{TensorId, View};
use crate::{Graph, Port, Result, Value};

/// The values of one graph that a run has at hand by now. Each is in a numbered slot.
#[derive(Debug)]
pub struct Slots<'g> {
    graph: &'g Graph,
    /// What each slot is filled with.
    ports: Vec<Port>,
    /// The slots that hold all of a tensor in order, so that a later node can read any view of it.
    tensors: HashMap<TensorId, usize>,
    /// The slots that hold a copy of some other view.
    copies: HashMap<View, usize>,
}

impl<'g> Slots<'g> {
    /// No slots yet.
    pub fn new(graph: &'g Graph) -> Self {
        Self { graph, ports: Vec::new(), tensors: HashMap::new(), copies: HashMap::new() }
    }

    /// Notes that the next slot is filled with `value`, and returns that slot.
    pub fn push(&mut self, name: &str, value: &Value) -> usize {
        let (slot, dtype, shape) = (self.ports.len(), value.dtype(), value.shape().to_vec());
        self.ports.push(Port { name: name.into(), dtype, shape, updated: false });
        if self.is_whole(value) {
            self.tensors.insert(value.view.tensor, slot);
        } else {
            self.copies.insert(value.view.clone(), slot);
        }
        slot
    }

    /// The slot that has the elements of `value` in order, perhaps under another shape.
    pub fn find(&self, value: &Value) -> Option<usize> {
        if self.is_whole(value) {
            self.tensors.get(&value.view.tensor).copied()
        } else {
            self.copies.get(&value.view).copied()
        }
    }

    /// How many slots have been filled.
    pub fn count(&self) -> usize {
        self.ports.len()
    }

    /// The shape that a slot was filled with.
    pub fn shape(&self, slot: usize) -> &[usize] {
        &self.ports[slot].shape
    }

    /// Notes that these slots are empty again. What they held would have to be computed anew.
    pub fn release(&mut self, slots: &HashSet<usize>) {
        self.tensors.retain(|_, slot| !slots.contains(slot));
        self.copies.retain(|_, slot| !slots.contains(slot));
    }

    /// All of the tensor that `value` is a view of, with the name of the node that computes it.
    /// An input or a constant has no such node, and gives `None`.
    pub fn computed_tensor(&self, value: &Value) -> Option<(String, Value)> {
        let state = self.graph.state();
        let node = state.program.producer(value.view.tensor)?;
        let whole = node.outputs.iter().find(|view| view.tensor == value.view.tensor)?;
        Some((node.name.to_string(), value.with(whole.layout.clone())))
    }

    /// A graph that computes `results` from what the slots hold, and the slot of each of its
    /// inputs. It has only the nodes between the two, so its cost is that of the stretch alone.
    pub fn stretch(&self, results: &[(String, Value)]) -> Result<(Graph, Vec<usize>)> {
        let whole = self.graph.state();
        let (wanted, mut tensors) = (results.iter().map(|it| it.1.view.tensor), BTreeSet::new());
        let nodes = whole.program.nodes_behind(wanted, |tensor| {
            tensors.insert(tensor);
            Ok(!self.tensors.contains_key(&tensor))
        })?;
        let (graph, mut input_slots) = (Graph::new(), Vec::new());
        let mut state = graph.state();
        let mut renumbered = HashMap::new();
        for tensor in tensors {
            let view = if let Some(&slot) = self.tensors.get(&tensor) {
                let port = &self.ports[slot];
                let origin = Origin::Input(input_slots.len());
                input_slots.push(slot);
                state.inputs.push(port.clone());
                state.program.tensor(origin, Layout::contiguous(port.dtype, &port.shape))
            } else if let Some(constant) = whole.program.constant_of(tensor) {
                let array = constant.load()?;
                state.program.constant(constant.clone(), array.layout())
            } else {
                continue;
            };
            renumbered.insert(tensor, view.tensor);
        }
        for index in nodes {
            let mut node = whole.program.nodes[index].clone();
            node.reads_mut().for_each(|view| view.tensor = renumbered[&view.tensor]);
            for output in &mut node.outputs {
                let new = state.program.result(output.layout.dtype, &output.layout.shape).tensor;
                // A node with several results may be run again for one while a slot has another.
                renumbered.entry(output.tensor).or_insert(new);
                output.tensor = new;
            }
            state.program.push(node);
        }
        for (name, Value { view, .. }) in results {
            let view = View { tensor: renumbered[&view.tensor], layout: view.layout.clone() };
            state.outputs.push((name.clone(), view));
        }
        drop(state);
        Ok((graph, input_slots))
    }

    fn is_whole(&self, value: &Value) -> bool {
        self.graph.state().program.is_whole(&value.view)
    }
}
