//! Says what a file holds, whether or not zelith can run it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use super::{Access, decode, dtype, external, is_standard, proto, read};
use crate::{Dim, Error, Metadata};

/// An account of an ONNX file.
#[derive(Debug, Default)]
pub struct Description {
    /// What it says about itself.
    pub metadata: Metadata,
    /// What a run must be given.
    pub inputs: Vec<DeclaredPort>,
    /// What a run gives.
    pub outputs: Vec<DeclaredPort>,
    /// The size of the file, with those that hold its weights.
    pub bytes: u64,
    /// The elements of all stored tensors.
    pub parameters: u64,
    /// How many nodes call each operator, in subgraphs and functions too.
    pub operators: BTreeMap<String, usize>,
    /// What makes [`Model::load`](crate::Model::load) refuse it.
    pub unsupported: Vec<String>,
}

/// As [`Port`](crate::Port), for any type.
#[derive(Debug)]
pub struct DeclaredPort {
    /// Its name.
    pub name: String,
    /// The name of its type.
    pub dtype: String,
    /// Its axes, unless even their number is open.
    pub shape: Option<Vec<Dim>>,
}

/// Describes the model at `path`. It fails where loading does, except for what is unsupported.
pub fn describe(path: impl AsRef<Path>) -> Result<Description, Error> {
    let path = path.as_ref();
    let bytes = Access::READ.model(path).map_err(|cause| Error::Io { path: path.into(), cause })?;
    let unsupported = match read(bytes.clone(), Some(path), Access::READ) {
        Ok(_) => Vec::new(),
        Err(Error::Unsupported { features, .. }) => features,
        Err(error) => return Err(error),
    };
    let own_bytes = bytes.len() as u64;
    let model = decode(bytes).map_err(|why| Error::in_model(path.display().to_string(), why))?;

    let mut census = Census::default();
    model.functions.iter().for_each(|function| census.add_nodes(&function.nodes));
    let mut description =
        Description { metadata: metadata(&model), unsupported, ..Description::default() };
    if let Some(graph) = &model.graph {
        census.add_graph(graph);
        let stored: HashSet<_> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
        let inputs = graph.inputs.iter().filter(|input| !stored.contains(&input.name));
        description.inputs = inputs.map(declared).collect();
        description.outputs = graph.outputs.iter().map(declared).collect();
    }
    let names = census.files.iter().filter(|name| external::require_downward(name).is_ok());
    let files = names.filter_map(|name| path.with_file_name(name).metadata().ok());
    description.bytes = files.map(|file| file.len()).fold(own_bytes, u64::saturating_add);
    Ok(Description { parameters: census.parameters, operators: census.operators, ..description })
}

pub(super) fn metadata(model: &proto::Model) -> Metadata {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let opset = |opset: &proto::Opset| {
        let domain = if is_standard(&opset.domain) { "ai.onnx" } else { &opset.domain };
        (domain.to_owned(), opset.version)
    };
    Metadata {
        producer: text(&model.producer),
        producer_version: text(&model.producer_version),
        graph_name: model.graph.as_ref().map(|graph| text(&graph.name)).unwrap_or_default(),
        description: text(&model.description),
        domain: text(&model.domain),
        version: model.version,
        opsets: model.opsets.iter().map(opset).collect(),
        properties: model.properties.iter().map(|it| (text(&it.key), text(&it.value))).collect(),
    }
}

fn declared(value: &proto::ValueInfo) -> DeclaredPort {
    let name = value.name.clone();
    let Some(tensor) = value.kind.as_ref().and_then(|kind| kind.tensor.as_ref()) else {
        return DeclaredPort { name, dtype: "not a tensor".into(), shape: None };
    };
    let dtype = match dtype(tensor.data_type.into()) {
        Ok(dtype) => dtype.to_string(),
        Err(words) => words.trim_start_matches("the element type ").to_owned(),
    };
    let dim = |dim: &proto::Dim| match dim.value.and_then(|len| len.try_into().ok()) {
        Some(len) => Dim::Fixed(len),
        None if dim.name.is_empty() => Dim::Unknown,
        None => Dim::Named(dim.name.clone()),
    };
    let shape = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(dim).collect());
    DeclaredPort { name, dtype, shape }
}

#[derive(Default)]
struct Census<'a> {
    operators: BTreeMap<String, usize>,
    parameters: u64,
    files: BTreeSet<&'a str>,
}

impl<'a> Census<'a> {
    fn add_graph(&mut self, graph: &'a proto::Graph) {
        graph.initializers.iter().for_each(|tensor| self.add_tensor(tensor));
        self.add_nodes(&graph.nodes);
    }

    fn add_nodes(&mut self, nodes: &'a [proto::Node]) {
        for proto::Node { operator, domain, attributes, .. } in nodes {
            let name =
                if is_standard(domain) { operator.clone() } else { format!("{domain}.{operator}") };
            *self.operators.entry(name).or_default() += 1;
            for attribute in attributes {
                attribute.tensor.iter().for_each(|tensor| self.add_tensor(tensor));
                attribute.graph.iter().for_each(|graph| self.add_graph(graph));
            }
        }
    }

    fn add_tensor(&mut self, tensor: &'a proto::Tensor) {
        let lengths = tensor.dims.iter().map(|&len| len.max(0) as u64);
        self.parameters = self.parameters.saturating_add(lengths.fold(1, u64::saturating_mul));
        let location = tensor.external.iter().find(|entry| entry.key == "location");
        self.files.extend(location.filter(|_| tensor.is_external).map(|entry| &*entry.value));
    }
}
