//! Walks a model's nodes, adding what each computes to a graph.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use zelith_cpu::{Array, require_room};
use zelith_graph::{Evaluator, Graph, Value};

use crate::error::{Error, Result, invalid, require};
use crate::file::{self, Attribute, Body, Callee, Contents};
use crate::node::Node;
use crate::operators::Exponential;
use crate::{MAX_NESTING, MAX_NODES};

/// The most elements in a tensor that can still pass for a shape or a list of settings.
const SETTING_ELEMENTS: usize = 64;

/// What it would take to know a value while the graph is being built.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// Nothing but the model and the inputs' shapes.
    Constant,
    /// A small input, or a little integer arithmetic on such.
    Setting,
    /// Some of the model's real work.
    Computed,
}

#[derive(Clone)]
pub struct Traced {
    pub value: Value,
    pub source: Source,
}

impl Traced {
    pub fn new(value: Value, source: Source) -> Self {
        let large = source == Source::Setting && value.elements() > SETTING_ELEMENTS;
        Self { value, source: if large { Source::Computed } else { source } }
    }
}

/// The values that have names in one run through a body.
#[derive(Default)]
pub struct Scope<'a> {
    values: HashMap<&'a str, Traced>,
    outer: Option<&'a Scope<'a>>,
    /// Inside a function, what its attribute references stand for.
    arguments: &'a [(&'a str, &'a Attribute)],
    depth: usize,
}

impl<'a> Scope<'a> {
    fn get(&self, name: &str) -> Result<&Traced> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes.find_map(|scope| scope.values.get(name));
        found.ok_or_else(|| invalid!("the value {name:?} is used, but nothing gives it"))
    }

    /// The scope of a subgraph, which sees this one's values.
    pub fn inner(&'a self) -> Self {
        Self { values: HashMap::new(), outer: Some(self), depth: self.depth + 1, ..*self }
    }

    /// The attribute itself, or what it refers to if the function's caller gave that.
    pub fn resolve(&self, attribute: &'a Attribute) -> Option<&'a Attribute> {
        let Attribute::Reference(wanted) = attribute else { return Some(attribute) };
        self.arguments.iter().find(|(name, _)| name == wanted).map(|&(_, attribute)| attribute)
    }
}

pub struct Importer<'a> {
    graph: &'a Graph,
    model: &'a Contents,
    host: RefCell<Host<'a>>,
    nodes_done: Cell<usize>,
    pub exponentials: RefCell<HashMap<Value, Exponential>>,
}

/// The work done on the host to learn values that decide the graph.
struct Host<'a> {
    evaluator: Evaluator<'a>,
    fetch: &'a mut dyn FnMut(usize) -> Option<Array>,
    fetched: HashMap<String, Array>,
    operations: BTreeSet<String>,
}

impl<'a> Importer<'a> {
    pub fn new(
        graph: &'a Graph,
        model: &'a Contents,
        fetch: &'a mut dyn FnMut(usize) -> Option<Array>,
    ) -> Self {
        let evaluator = Evaluator::new(graph, HashMap::new());
        let host = Host { evaluator, fetch, fetched: HashMap::new(), operations: BTreeSet::new() };
        let (nodes_done, exponentials) = Default::default();
        Self { graph, model, host: RefCell::new(host), nodes_done, exponentials }
    }

    /// Fills the graph. Returns the inputs that were read, and the nodes that worked on the host.
    pub fn import(self, shapes: &[&[usize]]) -> Result<(Vec<usize>, Vec<String>), Error> {
        let Contents { inputs, outputs, main, .. } = self.model;
        let about = |name: &str, reason| Error::Input(format!("cannot use {name:?}: {reason}"));
        let mut scope = Scope::default();
        for (port, shape) in inputs.iter().zip(shapes) {
            let value = self.graph.input(&port.name, port.dtype, shape);
            let value = value.map_err(|reason| about(&port.name, reason))?;
            scope.values.insert(&port.name, Traced::new(value, Source::Setting));
        }
        self.add_body(main, &mut scope)?;
        for name in outputs.iter().map(|port| &port.name) {
            let declared = scope.get(name).and_then(|found| self.graph.output(name, &found.value));
            declared.map_err(|reason| about(name, reason))?;
        }
        let Host { fetched, operations, .. } = self.host.into_inner();
        let read = (0..inputs.len()).filter(|&input| fetched.contains_key(&inputs[input].name));
        Ok((read.collect(), operations.into_iter().collect()))
    }

    /// Adds a subgraph or a function, and returns its results.
    pub fn call<'s>(
        &self,
        body: &'s Body,
        mut scope: Scope<'s>,
        inputs: impl IntoIterator<Item = Option<Traced>>,
    ) -> Result<Vec<Traced>> {
        require!(scope.depth <= MAX_NESTING, "{}", file::too_deep());
        self.count_nodes(1)?;
        let named = body.inputs.iter().zip(inputs);
        scope.values.extend(named.filter_map(|(name, input)| Some((name.as_str(), input?))));
        self.add_body(body, &mut scope).map_err(Error::into_reason)?;
        body.outputs.iter().map(|name| scope.get(name).cloned()).collect()
    }

    /// Counts nodes, or the steps of a recurrence, against the limit.
    pub fn count_nodes(&self, count: usize) -> Result {
        /// What an unrolled pass holds besides its nodes in the graph, and how often that is checked.
        const BYTES_PER_NODE: usize = 1024;
        const CHECK_EVERY: usize = 4096;
        let before = self.nodes_done.replace(self.nodes_done.get() + count);
        require!(
            self.nodes_done.get() <= MAX_NODES,
            "the model passes the limit of {MAX_NODES} nodes, with its functions and loops expanded"
        );
        if before / CHECK_EVERY != self.nodes_done.get() / CHECK_EVERY {
            require_room(self.nodes_done.get() * BYTES_PER_NODE)?;
        }
        Ok(())
    }

    fn add_body<'s>(&self, body: &'s Body, scope: &mut Scope<'s>) -> Result<(), Error> {
        let failed = Error::in_node;
        for (name, array) in &body.constants {
            let value = self.graph.constant(array.clone());
            let value = value.map_err(|reason| failed("Constant", name, reason))?;
            scope.values.entry(name).or_insert(Traced::new(value, Source::Constant));
        }
        for node in &body.nodes {
            let operator = match node.callee {
                Callee::Standard(operator) => operator.name,
                Callee::Function(index) => &self.model.functions[index].name,
            };
            let results = self.add_node(node, scope);
            let results = results.map_err(|reason| failed(operator, &node.name, reason))?;
            let named = node.outputs.iter().map(String::as_str).zip(results);
            scope.values.extend(named.filter(|(name, _)| !name.is_empty()));
        }
        Ok(())
    }

    fn add_node(&self, stored: &file::Node, scope: &Scope) -> Result<Vec<Traced>> {
        self.count_nodes(1)?;
        self.graph.label(&stored.name);
        // Loading found every name, so one that is absent now is an operand left out.
        let inputs: Vec<_> = stored.inputs.iter().map(|name| scope.get(name).ok()).collect();
        let results = match stored.callee {
            Callee::Standard(operator) => {
                Node::new(self, scope, stored, inputs).lower(self.graph, operator)?
            }
            Callee::Function(index) => {
                let function = &self.model.functions[index];
                let arguments: Vec<_> = (stored.attributes.iter().chain(&function.defaults))
                    .filter_map(|(name, given)| Some((name.as_str(), scope.resolve(given)?)))
                    .collect();
                let depth = scope.depth + 1;
                let inner = Scope { arguments: &arguments, depth, ..Scope::default() };
                self.call(&function.body, inner, inputs.into_iter().map(|input| input.cloned()))?
            }
        };
        let extra = stored.outputs.iter().skip(results.len()).find(|name| !name.is_empty());
        extra.map_or(Ok(results), |name| Err(invalid!("it cannot give the output {name:?}")))
    }

    /// Computes a value now, asking for the inputs that it depends on.
    pub fn evaluate(&self, value: &Value) -> Result<Array> {
        let host = &mut *self.host.borrow_mut();
        loop {
            let name = match host.evaluator.evaluate(value) {
                Err(zelith_graph::Error::UnknownInput(name)) => name,
                result => return result,
            };
            let index = self.model.inputs.iter().position(|port| port.name == name);
            let Some(array) = index.and_then(&mut *host.fetch) else {
                return Err(zelith_graph::Error::UnknownInput(name));
            };
            host.fetched.insert(name, array);
            host.evaluator = Evaluator::new(self.graph, host.fetched.clone());
        }
    }

    pub fn note_host_work(&self, node: &str) {
        self.host.borrow_mut().operations.insert(node.into());
    }
}
