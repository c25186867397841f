//! What an ONNX file takes and gives.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use zelith::onnx::{DeclaredPort, Description, Dim, describe};
use zelith_runtime::Bytes;

use super::{Summary, or_nothing, shortened};
use crate::in_use;
use crate::words::wrap_items;

/// A longer list goes on in the next line.
const LIST_WIDTH: usize = 101;

pub fn summary(model: &Path) -> Result<Summary> {
    in_use::reads_model(model)?;
    let description = describe(model)?;
    Ok(Summary { sections: sections(&description), json: to_json(&description) })
}

fn sections(description: &Description) -> Vec<(&'static str, Vec<String>)> {
    let Description { metadata, bytes, parameters, operators, .. } = description;
    let producer = format!("{} {}", metadata.producer, metadata.producer_version);
    let opsets = metadata.opsets.iter().map(|(domain, version)| format!("{domain} {version}"));
    let properties = metadata.properties.iter().map(|(key, value)| format!("{key}: {value}"));
    let nodes: usize = operators.values().sum();
    let counts = operators.iter().map(|(name, count)| format!("{name} {count}"));
    vec![
        ("producer", vec![producer.trim().to_owned()]),
        ("description", vec![shortened(metadata.description.clone())]),
        ("opsets", wrap_items(opsets, ", ", LIST_WIDTH)),
        ("size", vec![format!("{}, {parameters} parameters, {nodes} nodes", Bytes(*bytes))]),
        ("properties", properties.map(shortened).collect()),
        ("inputs", description.inputs.iter().map(port_line).collect()),
        ("outputs", description.outputs.iter().map(port_line).collect()),
        ("operators", wrap_items(counts, ", ", LIST_WIDTH)),
        ("unsupported", or_nothing(&description.unsupported)),
    ]
}

fn port_line(DeclaredPort { name, dtype, shape }: &DeclaredPort) -> String {
    let Some(dims) = shape else { return format!("{name}: {dtype}") };
    let dims: Vec<String> = dims.iter().map(Dim::to_string).collect();
    format!("{name}: {dtype}[{}]", dims.join(", "))
}

fn to_json(description: &Description) -> Value {
    let dim = |dim: &Dim| match dim {
        Dim::Fixed(len) => json!(len),
        Dim::Named(name) => json!(name),
        _ => Value::Null,
    };
    let port = |port: &DeclaredPort| {
        let shape = port.shape.as_ref().map(|dims| Vec::from_iter(dims.iter().map(dim)));
        json!({ "name": port.name, "dtype": port.dtype, "shape": shape })
    };
    let metadata = &description.metadata;
    json!({
        "producer": metadata.producer,
        "producer_version": metadata.producer_version,
        "graph_name": metadata.graph_name,
        "description": metadata.description,
        "domain": metadata.domain,
        "version": metadata.version,
        "opsets": metadata.opsets,
        "properties": metadata.properties,
        "bytes": description.bytes,
        "parameters": description.parameters,
        "inputs": Vec::from_iter(description.inputs.iter().map(port)),
        "outputs": Vec::from_iter(description.outputs.iter().map(port)),
        "operators": description.operators,
        "unsupported": description.unsupported,
    })
}
