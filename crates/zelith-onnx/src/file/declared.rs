//! What a file declares, in this crate's own terms.

use std::collections::HashSet;

use super::proto;
use crate::{Dim, Metadata};

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

/// The node's operator, after its domain unless that is the standard one.
pub fn operator_name(node: &proto::Node) -> String {
    let proto::Node { operator, domain, .. } = node;
    if is_standard(domain) { operator.clone() } else { format!("{domain}.{operator}") }
}

/// Leaves the inputs that a run must be given. Older exporters list the weights among them too.
pub fn drop_stored_inputs(graph: &mut proto::Graph) {
    let stored: HashSet<_> = graph.initializers.iter().map(|tensor| &tensor.name).collect();
    graph.inputs.retain(|input| !stored.contains(&input.name));
}

pub fn dim(declared: &proto::Dim) -> Dim {
    match declared.value.and_then(|len| len.try_into().ok()) {
        Some(len) => Dim::Fixed(len),
        None if declared.name.is_empty() => Dim::Unknown,
        None => Dim::Named(declared.name.clone()),
    }
}

pub fn metadata(model: &proto::Model) -> Metadata {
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
