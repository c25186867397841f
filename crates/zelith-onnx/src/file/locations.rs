//! Lists the files that a model keeps its weights in, without opening them.

use std::collections::BTreeSet;
use std::path::Path;

use super::{Access, decode, external, proto};
use crate::error::Error;

/// The files of weights that the model at `path` names, relative to its folder, sorted and each
/// once. They need not exist yet. A name that leads out of the folder is refused.
///
/// A pipe is left unread, since it can be read only once, and names nothing.
pub fn external_files(path: impl AsRef<Path>) -> Result<Vec<String>, Error> {
    let path = path.as_ref();
    let unreadable = |cause| Error::Io { path: path.into(), cause };
    let malformed = |reason: zelith_graph::Error| Error::Malformed {
        model: path.display().to_string(),
        reason: reason.to_string(),
    };
    if !path.metadata().map_err(unreadable)?.is_file() {
        return Ok(Vec::new());
    }
    let model = decode(Access::READ.model(path).map_err(unreadable)?).map_err(malformed)?;
    let mut locations = Locations::default();
    if let Some(graph) = &model.graph {
        locations.add_graph(graph);
    }
    for function in &model.functions {
        locations.add_nodes(&function.nodes);
        locations.add_attributes(&function.defaults);
    }
    for location in &locations.0 {
        external::require_downward(location).map_err(malformed)?;
    }
    Ok(locations.0.into_iter().collect())
}

#[derive(Default)]
struct Locations(BTreeSet<String>);

impl Locations {
    fn add_graph(&mut self, graph: &proto::Graph) {
        graph.initializers.iter().for_each(|tensor| self.add_tensor(tensor));
        self.add_nodes(&graph.nodes);
    }

    fn add_nodes(&mut self, nodes: &[proto::Node]) {
        nodes.iter().for_each(|node| self.add_attributes(&node.attributes));
    }

    fn add_attributes(&mut self, attributes: &[proto::Attribute]) {
        for attribute in attributes {
            if let Some(tensor) = &attribute.tensor {
                self.add_tensor(tensor);
            }
            if let Some(graph) = &attribute.graph {
                self.add_graph(graph);
            }
        }
    }

    fn add_tensor(&mut self, tensor: &proto::Tensor) {
        let location = tensor.external.iter().find(|entry| entry.key == "location");
        if let Some(location) = location.filter(|_| tensor.is_external) {
            self.0.insert(location.value.clone());
        }
    }
}
