//! `zelith info`: what an ONNX file takes and gives, and whether zelith can load it.

use std::io::Write;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use zelith::onnx::{DeclaredPort, Description, Dim, describe};
use zelith_runtime::Bytes;

use crate::{console, in_use};

/// A property may hold a whole vocabulary.
const SHOWN_CHARACTERS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The model
    #[arg(value_name = "MODEL.onnx")]
    model: PathBuf,
    /// Print JSON, with every text in full
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        in_use::reads_model(&self.model)?;
        let description = describe(&self.model)?;
        let mut out = console::stdout();
        if self.json {
            return Ok(writeln!(out, "{:#}", to_json(&description))?);
        }
        for (heading, lines) in sections(&description) {
            for (index, line) in lines.iter().filter(|line| !line.is_empty()).enumerate() {
                let heading = if index == 0 { heading } else { "" };
                writeln!(out, "{heading:<13}{}", console::printable(line))?;
            }
        }
        Ok(())
    }
}

fn sections(description: &Description) -> Vec<(&'static str, Vec<String>)> {
    let Description { metadata, bytes, parameters, operators, .. } = description;
    let producer = format!("{} {}", metadata.producer, metadata.producer_version);
    let opsets = metadata.opsets.iter().map(|(domain, version)| format!("{domain} {version}"));
    let properties = metadata.properties.iter().map(|(key, value)| format!("{key}: {value}"));
    let nodes: usize = operators.values().sum();
    let counts = operators.iter().map(|(name, count)| format!("{name} {count}"));
    let mut unsupported = description.unsupported.clone();
    if unsupported.is_empty() {
        unsupported.push("nothing".into());
    }
    vec![
        ("producer", vec![producer.trim().to_owned()]),
        ("description", vec![shortened(metadata.description.clone())]),
        ("opsets", wrapped(opsets)),
        ("size", vec![format!("{}, {parameters} parameters, {nodes} nodes", Bytes(*bytes))]),
        ("properties", properties.map(shortened).collect()),
        ("inputs", description.inputs.iter().map(port_line).collect()),
        ("outputs", description.outputs.iter().map(port_line).collect()),
        ("operators", wrapped(counts)),
        ("unsupported", unsupported),
    ]
}

fn shortened(text: String) -> String {
    match text.char_indices().nth(SHOWN_CHARACTERS) {
        Some((end, _)) => format!("{}… ({} characters)", &text[..end], text.chars().count()),
        None => text,
    }
}

/// A list with commas, over as many lines as it needs.
fn wrapped(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in items {
        match lines.last_mut() {
            Some(line) if line.len() + item.len() < SHOWN_CHARACTERS => {
                line.push_str(", ");
                line.push_str(&item);
            }
            _ => lines.push(item),
        }
    }
    lines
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
