//! Counts what a file holds, in its subgraphs and functions too.

use std::collections::{BTreeMap, BTreeSet};

use super::declared::operator_name;
use super::proto;

#[derive(Default)]
pub struct Census<'a> {
    /// How many nodes call each.
    pub operators: BTreeMap<String, usize>,
    /// The elements of all stored tensors.
    pub parameters: u64,
    /// The files that hold external tensors.
    pub files: BTreeSet<&'a str>,
}

impl<'a> Census<'a> {
    pub fn of(model: &'a proto::Model) -> Self {
        let mut census = Self::default();
        model.graph.iter().for_each(|graph| census.add_graph(graph));
        for function in &model.functions {
            census.add_nodes(&function.nodes);
            census.add_attributes(&function.defaults);
        }
        census
    }

    fn add_graph(&mut self, graph: &'a proto::Graph) {
        graph.initializers.iter().for_each(|tensor| self.add_tensor(tensor));
        self.add_nodes(&graph.nodes);
    }

    fn add_nodes(&mut self, nodes: &'a [proto::Node]) {
        for node in nodes {
            *self.operators.entry(operator_name(node)).or_default() += 1;
            self.add_attributes(&node.attributes);
        }
    }

    fn add_attributes(&mut self, attributes: &'a [proto::Attribute]) {
        for attribute in attributes {
            attribute.tensor.iter().for_each(|tensor| self.add_tensor(tensor));
            attribute.graph.iter().for_each(|graph| self.add_graph(graph));
        }
    }

    fn add_tensor(&mut self, tensor: &'a proto::Tensor) {
        let lengths = tensor.dims.iter().map(|&len| len.max(0) as u64);
        self.parameters = self.parameters.saturating_add(lengths.fold(1, u64::saturating_mul));
        let location = tensor.external.iter().find(|entry| entry.key == "location");
        self.files.extend(location.filter(|_| tensor.is_external).map(|entry| &*entry.value));
    }
}
