//! Computes values while a graph is still being built, because shapes depend on them.

use std::collections::HashMap;

use zelith_cpu::{Array, evaluate};

use crate::program::Origin;
use crate::view::TensorId;
use crate::{Error, Graph, Result, Value};

/// Computes values of one graph on the host, from its constants and the inputs that are given.
#[derive(Debug)]
pub struct Evaluator<'g> {
    graph: &'g Graph,
    given: HashMap<String, Array>,
    known: HashMap<TensorId, Array>,
}

impl<'g> Evaluator<'g> {
    /// An evaluator that knows the data of these inputs, by name.
    pub fn new(graph: &'g Graph, given: HashMap<String, Array>) -> Self {
        Self { graph, given, known: HashMap::new() }
    }

    /// The elements of `value`. It fails with [`Error::UnknownInput`] if they depend on an input
    /// that was not given.
    pub fn evaluate(&mut self, value: &Value) -> Result<Array> {
        let (view, state) = (self.graph.view(value)?, self.graph.state());
        let program = &state.program;
        let nodes = program.nodes_behind([view.tensor], |tensor| {
            if self.known.contains_key(&tensor) {
                return Ok(false);
            }
            let array = match &program.tensors[tensor].origin {
                Origin::Constant(constant) => constant.load()?,
                &Origin::Input(input) => {
                    let port = &state.inputs[input];
                    let array = self
                        .given
                        .get(&port.name)
                        .ok_or_else(|| Error::UnknownInput(port.name.clone()))?;
                    port.check(array)?;
                    array.clone()
                }
                Origin::Node(_) => return Ok(true),
            };
            self.known.insert(tensor, array);
            Ok(false)
        })?;
        for node in nodes.into_iter().map(|index| &program.nodes[index]) {
            let (call, inputs) = node.call();
            let inputs: Vec<&[u8]> =
                inputs.iter().map(|tensor| self.known[tensor].bytes()).collect();
            let results = evaluate(&call, &inputs)?;
            self.known.extend(node.outputs.iter().map(|view| view.tensor).zip(results));
        }
        let array = &self.known[&view.tensor];
        Ok(match program.is_whole(&view) {
            true => array.clone().reshape(&view.layout.shape)?,
            false => array.gather(&view.layout)?,
        })
    }
}
