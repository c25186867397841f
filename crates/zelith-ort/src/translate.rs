//! Writes some of onnxruntime's nodes as an ONNX model, and loads that.

// The messages gain fields as the importer reads more of them.
#![allow(clippy::needless_update)]

use std::collections::HashSet;

use prost::Message;
use zelith::onnx::proto::{self, kind};
use zelith::{Bytes, Model};

use crate::api::onnx_code;
use crate::error::{Error, Result};
use crate::sys::{
    ORT_OP_ATTR_FLOAT, ORT_OP_ATTR_FLOATS, ORT_OP_ATTR_GRAPH, ORT_OP_ATTR_INT, ORT_OP_ATTR_INTS,
    ORT_OP_ATTR_STRING, ORT_OP_ATTR_STRINGS, ORT_OP_ATTR_TENSOR, OrtGraph, OrtNode, OrtOpAttr,
    OrtValue, OrtValueInfo,
};

/// The model of `nodes`, with a copy of each initializer that they read and `inputs` lacks.
pub fn model(
    nodes: &[&OrtNode],
    opsets: &[(String, i64)],
    inputs: &[&OrtValueInfo],
    outputs: &[&OrtValueInfo],
) -> Result<Model> {
    let mut graph =
        proto::Graph { inputs: ports(inputs)?, outputs: ports(outputs)?, ..Default::default() };
    let mut known: HashSet<String> = graph.inputs.iter().map(|port| port.name.clone()).collect();
    let mut weights = Vec::new();
    for &source in nodes {
        for value in source.uses()? {
            let name = value.name()?;
            if known.insert(name.clone()) {
                weights.extend(value.initializer()?.map(|weight| (name, weight)));
            }
        }
        let node = node(source)?;
        known.extend(node.outputs.iter().cloned());
        graph.nodes.push(node);
    }
    let opsets = opsets.iter().cloned().map(|(domain, version)| proto::Opset { domain, version });
    let model = proto::Model { graph: Some(graph), opsets: opsets.collect(), ..Default::default() };
    Ok(Model::from_bytes(encode(&model, weights)?)?)
}

/// Protobuf merges messages that follow each other, so each weight is appended as a model of its
/// own. Then no more than one of them is held twice.
fn encode(model: &proto::Model, weights: Vec<(String, &OrtValue)>) -> Result<Vec<u8>> {
    /// More than a tensor's tags, lengths and shape take.
    const FRAMING: usize = 256;
    let mut file = model.encode_to_vec();
    let mut room = 0;
    for (name, weight) in &weights {
        room += name.len() + weight.view()?.bytes.len() + FRAMING;
    }
    zelith_cpu::try_reserve(&mut file, room)?;
    for (name, weight) in weights {
        let graph =
            proto::Graph { initializers: vec![tensor(name, weight)?], ..Default::default() };
        let addition = proto::Model { graph: Some(graph), ..Default::default() };
        addition.encode(&mut file).map_err(Error::failed)?;
    }
    Ok(file)
}

fn ports(values: &[&OrtValueInfo]) -> Result<Vec<proto::ValueInfo>> {
    values.iter().copied().map(port).collect()
}

/// An input or output with no shape: onnxruntime checks the model's, and only guesses the others.
fn port(value: &OrtValueInfo) -> Result<proto::ValueInfo> {
    let tensor = value.tensor_type()?;
    let tensor = tensor
        .map(|it| proto::TensorType { data_type: onnx_code(it.element), ..Default::default() });
    let kind = Some(proto::Type { tensor, ..Default::default() });
    Ok(proto::ValueInfo { name: value.name()?, kind, ..Default::default() })
}

fn node(node: &OrtNode) -> Result<proto::Node> {
    let name = |value: Option<&OrtValueInfo>| value.map_or(Ok(String::new()), OrtValueInfo::name);
    let mut attributes = Vec::new();
    for source in node.attributes()? {
        attributes.extend(attribute(source)?);
    }
    for (name, source) in node.subgraphs()? {
        let graph = Some(Box::new(subgraph(source)?));
        attributes.push(proto::Attribute { name, kind: kind::GRAPH, graph, ..Default::default() });
    }
    Ok(proto::Node {
        name: node.name()?,
        operator: node.operator()?,
        domain: node.domain()?,
        inputs: node.inputs()?.into_iter().map(name).collect::<Result<_>>()?,
        outputs: node.outputs()?.into_iter().map(name).collect::<Result<_>>()?,
        attributes,
        ..Default::default()
    })
}

/// What it captures is among the uses of its node.
fn subgraph(graph: &OrtGraph) -> Result<proto::Graph> {
    let mut initializers = Vec::new();
    for value in graph.initializers()? {
        if let Some(weight) = value.initializer()? {
            initializers.push(tensor(value.name()?, weight)?);
        }
    }
    Ok(proto::Graph {
        nodes: graph.nodes()?.into_iter().map(node).collect::<Result<_>>()?,
        inputs: ports(&graph.inputs()?)?,
        outputs: ports(&graph.outputs()?)?,
        initializers,
        ..Default::default()
    })
}

/// `None` for a subgraph, which only its node can give.
fn attribute(source: &OrtOpAttr) -> Result<Option<proto::Attribute>> {
    let mut it = proto::Attribute { name: source.name()?, ..Default::default() };
    // ONNX numbers the kinds differently.
    match source.kind()? {
        ORT_OP_ATTR_FLOAT => (it.kind, it.float) = (kind::FLOAT, source.read()?[0]),
        ORT_OP_ATTR_INT => (it.kind, it.int) = (kind::INT, source.read()?[0]),
        ORT_OP_ATTR_STRING => (it.kind, it.text) = (kind::STRING, source.read()?),
        ORT_OP_ATTR_TENSOR => {
            (it.kind, it.tensor) =
                (kind::TENSOR, Some(Box::new(tensor(String::new(), &*source.tensor()?)?)));
        }
        ORT_OP_ATTR_FLOATS => (it.kind, it.floats) = (kind::FLOATS, source.read()?),
        ORT_OP_ATTR_INTS => (it.kind, it.ints) = (kind::INTS, source.read()?),
        ORT_OP_ATTR_STRINGS => {
            let bytes: Vec<u8> = source.read()?;
            let texts = bytes.split_inclusive(|&byte| byte == 0);
            (it.kind, it.texts) =
                (kind::STRINGS, texts.map(|text| text[..text.len() - 1].into()).collect());
        }
        ORT_OP_ATTR_GRAPH => return Ok(None),
        _ => return Err(Error::failed(format!("its attribute {} cannot be read", it.name))),
    }
    Ok(Some(it))
}

fn tensor(name: String, value: &OrtValue) -> Result<proto::Tensor> {
    let view = value.view()?;
    let (dims, raw) = (view.dims.to_vec(), Some(Bytes::from(view.copy_bytes()?)));
    Ok(proto::Tensor { name, data_type: onnx_code(view.element), dims, raw, ..Default::default() })
}
