//! Writes ONNX's messages, with field numbers from its specification, and runs them.

use zelith_graph::{Array, CpuExecutor, PlanOptions};
use zelith_onnx::{Error, Model, Specialized};

pub const FLOAT: i64 = 1;
pub const INT64: i64 = 7;

#[derive(Clone, Default)]
pub struct Message(pub Vec<u8>);

impl Message {
    fn varint(mut self, mut value: u64) -> Self {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
        self
    }

    pub fn int(self, field: u64, value: i64) -> Self {
        self.varint(field << 3).varint(value as u64)
    }

    pub fn with(self, field: u64, contents: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(contents.as_ref().len() as u64);
        message.0.extend(contents.as_ref());
        message
    }

    pub fn each(self, field: u64, items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        items.into_iter().fold(self, |message, item| message.with(field, item))
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn new() -> Message {
    Message::default()
}

/// A node from text such as `y = Add a b`.
pub fn node(text: &str) -> Message {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let mut words = call.split(' ');
    let operator = words.next().unwrap();
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    new().each(1, words).each(2, outputs.split(' ')).with(4, operator).with(7, domain)
}

pub fn with_subgraph(node: Message, name: &str, graph: &Message) -> Message {
    node.with(5, new().with(1, name).with(6, graph).int(20, 5))
}

/// An input or output. Each axis is a number or a name.
pub fn port(name: &str, dtype: i64, dims: &[&str]) -> Message {
    let dim = |dim: &&str| dim.parse().map_or(new().with(2, dim), |len| new().int(1, len));
    let tensor = new().int(1, dtype).with(2, new().each(1, dims.iter().map(dim)));
    new().with(1, name).with(2, new().with(1, tensor))
}

/// A tensor that has yet to be given its data.
pub fn tensor(name: &str, dtype: i64, dims: &[i64]) -> Message {
    dims.iter().fold(new(), |tensor, &len| tensor.int(1, len)).int(2, dtype).with(8, name)
}

pub fn float_bytes(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

/// A graph from the float vector `x` to `y`.
pub fn graph(nodes: &[&str]) -> Message {
    let ports = new().with(11, port("x", FLOAT, &["n"])).with(12, port("y", FLOAT, &["n"]));
    ports.each(1, nodes.iter().map(|text| node(text)))
}

pub fn model(graph: Message) -> Message {
    new().int(1, 10).with(7, graph).with(8, new().int(2, 17))
}

pub fn load(model: Message) -> Result<Model, Error> {
    Model::from_bytes(model.0)
}

pub fn floats(values: &[f32]) -> Array {
    Array::from_slice(&[values.len()], values).unwrap()
}

pub fn specialize(model: &Model, inputs: &[Array]) -> Result<Specialized, Error> {
    let named = model.inputs().iter().zip(inputs);
    let given: Vec<_> = named.map(|(port, x)| (&*port.name, x.dtype(), x.shape())).collect();
    model.graph(&given, |input| Some(inputs[input].clone()))
}

pub fn run(model: &Model, inputs: &[Array]) -> Array {
    let plan = specialize(model, inputs).unwrap().graph.plan(&PlanOptions::default()).unwrap();
    CpuExecutor::new().run(&plan, inputs).unwrap().remove(0)
}

#[track_caller]
pub fn assert_refused<T>(result: Result<T, Error>, words: &str) {
    zelith_rigs::assert_refused(result, &[words]);
}
