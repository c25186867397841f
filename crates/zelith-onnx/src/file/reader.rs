//! Turns a file's messages into a model's contents, and lists all that is unsupported.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::Path;

use zelith_cpu::{Array, Bytes};
use zelith_ops::{DType, MAX_ELEMENTS, MAX_RANK};

use super::declared::{dim, drop_stored_inputs, is_standard, metadata, operator_name, text};
use super::decode::decode;
use super::external::ExternalFiles;
use super::proto::{self, kind};
use super::storage::Access;
use super::tensor;
use crate::body::{Attribute, Attributes, Body, Callee, Contents, Function, Node, too_deep};
use crate::checked::dtype;
use crate::error::{Error, Result, invalid, refuse, require};
use crate::held::HeldType;
use crate::narrow::NarrowType;
use crate::{ErrorKind, MAX_NESTING, NEWEST_OPSET, Port, operators};

pub fn read(bytes: Bytes, path: Option<&Path>, access: Access) -> Result<Contents, Error> {
    let model = path.map_or("the model".into(), |path| path.display().to_string());
    let mut reader = Reader {
        files: ExternalFiles::beside(path, access),
        functions: HashMap::new(),
        called: Vec::new(),
        unsupported: BTreeSet::new(),
        is_random: false,
    };
    let contents = decode(bytes).and_then(|model| reader.model(model));
    // Whatever else is wrong may only follow from what had to be left out.
    if !reader.unsupported.is_empty() {
        let features = reader.unsupported.into_iter().collect();
        return Err(Error::Unsupported { model, features });
    }
    contents.map_err(|reason| Error::in_model(model, reason))
}

fn unusable(tensor: &str, reason: zelith_graph::Error) -> zelith_graph::Error {
    match reason.kind() {
        ErrorKind::LimitExceeded => reason,
        _ => invalid!("the tensor {tensor:?} is unusable: {reason}"),
    }
}

fn held_type(value: &proto::ValueInfo) -> Option<HeldType> {
    HeldType::of(value.kind.as_ref()?.tensor.as_ref()?.data_type.into())
}

fn standard_version(opsets: &[proto::Opset]) -> Option<i64> {
    opsets.iter().find(|opset| is_standard(&opset.domain)).map(|opset| opset.version)
}

/// Where in the model a node stands.
#[derive(Clone, Copy)]
struct Place {
    opset: Option<i64>,
    depth: usize,
}

struct Reader<'a> {
    files: ExternalFiles<'a>,
    /// By domain, name and overload. Each moves to `called` when a node first calls it.
    functions: HashMap<[String; 3], Result<usize, proto::Function>>,
    called: Vec<proto::Function>,
    unsupported: BTreeSet<String>,
    is_random: bool,
}

impl Reader<'_> {
    fn model(&mut self, model: proto::Model) -> Result<Contents> {
        let metadata = metadata(&model);
        let mut graph =
            model.graph.ok_or_else(|| invalid!("it has no graph: it is truncated, or not ONNX"))?;
        require!(!model.opsets.is_empty(), "it names no opset: it is truncated, or not ONNX");
        require!(!graph.outputs.is_empty(), "its graph has no outputs");
        for function in model.functions {
            let key = [&function.domain, &function.name, &function.overload].map(String::clone);
            self.functions.insert(key, Err(function));
        }

        drop_stored_inputs(&mut graph);
        let (inputs, outputs) = (self.ports(&graph.inputs)?, self.ports(&graph.outputs)?);
        let held_inputs = graph.inputs.iter().map(held_type).collect();
        let mut names = HashSet::new();
        if let Some(port) = inputs.iter().find(|port| !names.insert(&port.name)) {
            refuse!("it has two inputs named {:?}", port.name);
        }

        let place = Place { opset: standard_version(&model.opsets), depth: 0 };
        let mut main = self.graph(graph, place)?;
        // The importer takes note of each output as it is made, so none has to be kept for later.
        main.find_last_uses(&[]);
        let mut functions = Vec::new();
        while let Some(function) = self.called.get_mut(functions.len()).map(std::mem::take) {
            functions.push(self.function(function, place)?);
        }
        let bodies = functions.iter().map(|function| &function.body).chain([&main]);
        if let Some(name) = bodies.flat_map(|body| &body.captured).next() {
            refuse!("the value {name:?} is used, but nothing defines it");
        }
        let is_random = self.is_random;
        Ok(Contents { metadata, inputs, held_inputs, outputs, main, functions, is_random })
    }

    fn ports(&mut self, declared: &[proto::ValueInfo]) -> Result<Vec<Port>> {
        let mut ports = Vec::new();
        for value @ proto::ValueInfo { name, kind } in declared {
            let kind = kind.as_ref().ok_or_else(|| invalid!("{name:?} has no declared type"))?;
            let Some(tensor) = &kind.tensor else {
                self.unsupported.insert("inputs or outputs that are not tensors".into());
                continue;
            };
            let dims = tensor.shape.as_ref().map(|shape| &shape.dims);
            let rank = dims.map_or(0, Vec::len);
            require!(rank <= MAX_RANK, "{name:?} has {rank} axes: the limit is {MAX_RANK}");
            for len in dims.into_iter().flatten().filter_map(|dim| dim.value) {
                require!(
                    len <= MAX_ELEMENTS as i64,
                    "{name:?} has an axis of {len}: the limit is {MAX_ELEMENTS} elements"
                );
            }
            let shape = dims.map(|dims| dims.iter().map(dim).collect());
            let held = held_type(value).map(HeldType::dtype);
            if let Some(dtype) = held.or_else(|| self.dtype(tensor.data_type)) {
                ports.push(Port { name: name.clone(), dtype, shape });
            }
        }
        Ok(ports)
    }

    fn dtype(&mut self, code: i32) -> Option<DType> {
        dtype(code.into()).map_err(|other| self.unsupported.insert(other.to_string())).ok()
    }

    fn tensor(&mut self, tensor: proto::Tensor) -> Result<Option<Array>> {
        let Some(dtype) = self.dtype(tensor.data_type) else { return Ok(None) };
        let name = tensor.name.clone();
        tensor::array(tensor, dtype, &mut self.files).map(Some).map_err(|why| unusable(&name, why))
    }

    fn graph(&mut self, graph: proto::Graph, place: Place) -> Result<Body> {
        require!(place.depth <= MAX_NESTING, "{}", too_deep());
        if !graph.sparse_initializers.is_empty() {
            self.unsupported.insert("sparse initializers".into());
        }
        let names = |values: Vec<proto::ValueInfo>| values.into_iter().map(|v| v.name).collect();
        let nodes = self.nodes(graph.nodes, place)?;
        let (mut constants, mut packed) = (Vec::new(), Vec::new());
        for tensor in graph.initializers {
            let name = tensor.name.clone();
            if let Some(kind) = NarrowType::of(tensor.data_type.into()) {
                let array = tensor::packed(tensor, kind, &mut self.files);
                packed.push((name.clone(), array.map_err(|why| unusable(&name, why))?));
            } else {
                constants.extend(self.tensor(tensor)?.map(|array| (name, array)));
            }
        }
        let (inputs, outputs) = (names(graph.inputs), names(graph.outputs));
        Body { inputs, constants, packed, nodes, outputs, ..Body::default() }.finish()
    }

    fn function(&mut self, function: proto::Function, model: Place) -> Result<Function> {
        let proto::Function { name, inputs, outputs, nodes, opsets, defaults, .. } = function;
        let place = Place { opset: standard_version(&opsets).or(model.opset), ..model };
        let nodes = self.nodes(nodes, place)?;
        let body = Body { inputs, nodes, outputs, ..Body::default() }.finish()?;
        Ok(Function { name, defaults: self.attributes(defaults, place)?, body })
    }

    fn nodes(&mut self, stored: Vec<proto::Node>, place: Place) -> Result<Vec<Node>> {
        let mut nodes = Vec::with_capacity(stored.len());
        for node in stored {
            let callee = self.callee(&node, place.opset);
            let callee = callee.map_err(|name| self.unsupported.insert(name));
            let attributes = self.attributes(node.attributes, place)?;
            let Ok(callee) = callee else { continue };
            self.is_random |= matches!(callee, Callee::Standard(operator) if operator.is_random);
            let proto::Node { mut name, inputs, outputs, .. } = node;
            if name.is_empty() {
                name = outputs.iter().find(|name| !name.is_empty()).cloned().unwrap_or_default();
            }
            let opset = place.opset.unwrap_or(NEWEST_OPSET);
            nodes.push(Node {
                name,
                callee,
                opset,
                inputs,
                outputs,
                attributes,
                last_uses: Vec::new(),
            });
        }
        Ok(nodes)
    }

    /// What a node calls, or else a name for it among the unsupported.
    fn callee(&mut self, node: &proto::Node, opset: Option<i64>) -> Result<Callee, String> {
        let proto::Node { operator: name, domain, overload, .. } = node;
        let standard = operators::find("", name).filter(|_| is_standard(domain));
        match (standard, opset) {
            (Some(_), None) => return Err("standard operators with no opset named".into()),
            (Some(_), Some(opset)) if opset > NEWEST_OPSET => {
                return Err(format!("opset {opset} (the newest known is {NEWEST_OPSET})"));
            }
            (Some(operator), Some(opset)) if opset < operator.since => {
                return Err(format!("{name} of opset {opset} (known from {})", operator.since));
            }
            (Some(operator), _) => return Ok(Callee::Standard(operator)),
            (None, _) => {}
        }
        let Some(entry) = self.functions.get_mut(&[domain, name, overload].map(String::clone))
        else {
            let operator = operators::find(domain, name);
            return operator.map(Callee::Standard).ok_or_else(|| operator_name(node));
        };
        let index = entry.as_ref().map_or(self.called.len(), |&index| index);
        self.called.extend(std::mem::replace(entry, Ok(index)).err());
        Ok(Callee::Function(index))
    }

    fn attributes(&mut self, stored: Vec<proto::Attribute>, place: Place) -> Result<Attributes> {
        let mut attributes = Vec::with_capacity(stored.len());
        for stored in stored {
            let attribute = match (stored.kind, stored.tensor, stored.graph) {
                _ if !stored.reference.is_empty() => Attribute::Reference(stored.reference),
                (kind::FLOAT, ..) => Attribute::Float(stored.float),
                (kind::INT, ..) => Attribute::Int(stored.int),
                (kind::STRING, ..) => Attribute::Text(text(&stored.text)),
                (kind::TENSOR, Some(tensor), _) => {
                    self.tensor(*tensor)?.map_or(Attribute::Other, Attribute::Tensor)
                }
                (kind::GRAPH, _, Some(graph)) => {
                    let inner = Place { depth: place.depth + 1, ..place };
                    Attribute::Graph(Box::new(self.graph(*graph, inner)?))
                }
                (kind::FLOATS, ..) => Attribute::Floats(stored.floats),
                (kind::INTS, ..) => Attribute::Ints(stored.ints),
                (kind::STRINGS, ..) => {
                    Attribute::Texts(stored.texts.iter().map(|it| text(it)).collect())
                }
                _ => Attribute::Other,
            };
            attributes.push((stored.name, attribute));
        }
        Ok(attributes)
    }
}
