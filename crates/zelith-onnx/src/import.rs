//! Walks a model's nodes, adding what each computes to a graph.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};

use zelith_cpu::{Array, require_room};
use zelith_graph::{Evaluator, Graph, Value};

use crate::cut::{Cutter, Read, RunStage};
use crate::error::{Error, Result, invalid, require};
use crate::file::{self, Attribute, Body, Callee, Contents};
use crate::node::Node;
use crate::operators::Exponential;
use crate::stage::{HostFunction, HostStep, NodeName, Stage};
use crate::traced::{Source, Traced};
use crate::{MAX_NESTING, MAX_NODES, random_key};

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
    /// `None` if the whole model is to be one graph, with all that decides it computed on the CPU.
    cutter: Option<RefCell<Cutter<'a>>>,
    /// Whether the nodes being added are in a branch that may not be taken.
    speculating: Cell<bool>,
    output_names: HashSet<&'a str>,
    nodes_done: Cell<usize>,
    /// The input that random operators draw from.
    random_key: OnceCell<Value>,
    /// How often each node with a seed of its own has drawn, and under `None` all the others.
    draws: RefCell<HashMap<Option<*const file::Node>, u32>>,
    pub exponentials: RefCell<HashMap<Value, Exponential>>,
}

/// The work done on the host to learn values that decide the graph.
struct Host<'a> {
    evaluator: Evaluator<'a>,
    fetch: &'a mut dyn FnMut(usize) -> Option<Array>,
    fetched: HashMap<String, Array>,
    operations: BTreeSet<String>,
}

/// What an import leaves, besides its graph.
pub struct Summary {
    /// The inputs whose values were read.
    pub inputs_read: Vec<usize>,
    /// The nodes for which the host did real work.
    pub host_ops: Vec<String>,
    /// `None` if there was no cut, so that the graph is the whole model.
    pub last_stage: Option<Stage>,
}

impl<'a> Importer<'a> {
    pub fn new(
        graph: &'a Graph,
        model: &'a Contents,
        fetch: &'a mut dyn FnMut(usize) -> Option<Array>,
        run_stage: Option<RunStage<'a>>,
    ) -> Self {
        let evaluator = Evaluator::new(graph, HashMap::new());
        let host = Host { evaluator, fetch, fetched: HashMap::new(), operations: BTreeSet::new() };
        Self {
            graph,
            model,
            host: RefCell::new(host),
            cutter: run_stage.map(|run_stage| RefCell::new(Cutter::new(graph, run_stage))),
            speculating: Cell::new(false),
            output_names: model.outputs.iter().map(|port| port.name.as_str()).collect(),
            nodes_done: Cell::new(0),
            random_key: OnceCell::new(),
            draws: RefCell::default(),
            exponentials: RefCell::default(),
        }
    }

    /// Fills the graph.
    pub fn import(self, shapes: &[&[usize]]) -> Result<Summary, Error> {
        let Contents { inputs, held_inputs, outputs, main, .. } = self.model;
        let about = |name: &str, reason| Error::Input(format!("cannot use {name:?}: {reason}"));
        let mut scope = Scope::default();
        for ((port, held), shape) in inputs.iter().zip(held_inputs).zip(shapes) {
            let value = self.graph.input(&port.name, port.dtype, shape);
            let value = value.map_err(|reason| about(&port.name, reason))?;
            if let Some(cutter) = &self.cutter {
                cutter.borrow_mut().add_input(&port.name, &value);
            }
            let traced = Traced::input(self.graph, value, *held);
            let traced = traced.map_err(|reason| about(&port.name, reason))?;
            if let Some(cutter) = self.cutter.as_ref().filter(|_| held.is_some()) {
                cutter.borrow_mut().track(&traced);
            }
            scope.values.insert(&port.name, traced);
        }
        self.add_random_key().map_err(|reason| about(random_key::NAME, reason))?;
        self.add_body(main, &mut scope)?;
        let mut results = Vec::new();
        for name in outputs.iter().map(|port| &port.name) {
            let result = scope.get(name).and_then(Traced::require_tensor);
            let value = &result.map_err(|reason| about(name, reason))?.value;
            self.graph.output(name, value).map_err(|reason| about(name, reason))?;
            results.push(value);
        }
        let cutter = self.cutter.map(RefCell::into_inner).filter(Cutter::has_cut);
        let last_stage = cutter.map(|cutter| cutter.finish(&results)).transpose();
        let last_stage = last_stage.map_err(|reason| about("the outputs", reason))?;
        let Host { fetched, operations, .. } = self.host.into_inner();
        let read = (0..inputs.len()).filter(|&input| fetched.contains_key(&inputs[input].name));
        let host_ops = operations.into_iter().collect();
        Ok(Summary { inputs_read: read.collect(), host_ops, last_stage })
    }

    fn add_random_key(&self) -> Result {
        if let Some(cutter) = self.cutter.as_ref().filter(|_| self.model.is_random) {
            let key = self.graph.input(random_key::NAME, random_key::DTYPE, &random_key::SHAPE)?;
            cutter.borrow_mut().add_input(random_key::NAME, self.random_key.get_or_init(|| key));
        }
        Ok(())
    }

    /// The key, and the number of a new draw by a node that has its own seed, or by any other.
    pub fn next_draw(&self, seeded: Option<&file::Node>) -> Result<(Value, u32)> {
        let key = match self.random_key.get() {
            Some(key) => key.clone(),
            None => self.graph.constant(random_key::for_run(0, 0))?,
        };
        let mut draws = self.draws.borrow_mut();
        let count = draws.entry(seeded.map(std::ptr::from_ref)).or_default();
        *count += 1;
        Ok((key, *count))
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
        for (name, array) in &body.packed {
            self.graph.label(name);
            let traced = Traced::packed(self.graph, array);
            scope
                .values
                .entry(name)
                .or_insert(traced.map_err(|why| failed("Constant", name, why))?);
        }
        for node in &body.nodes {
            let operator = match node.callee {
                Callee::Standard(operator) => operator.name,
                Callee::Function(index) => &self.model.functions[index].name,
            };
            let results = self.add_node(node, scope);
            let results = results.map_err(|reason| failed(operator, &node.name, reason))?;
            let named = node.outputs.iter().map(String::as_str).zip(results);
            for (name, result) in named.filter(|(name, _)| !name.is_empty()) {
                if let Some(cutter) = &self.cutter {
                    cutter.borrow_mut().track(&result);
                    if scope.depth == 0 && self.output_names.contains(name) {
                        cutter.borrow_mut().add_output(name, &result.value);
                    }
                }
                scope.values.insert(name, result);
            }
            for name in &node.last_uses {
                if let Some(spent) = scope.values.get_mut(name.as_str()) {
                    spent.release();
                }
            }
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
                Node::new(self, scope, stored, operator, inputs).lower(self.graph)?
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

    /// Calls `add` for nodes that may turn out not to be wanted. It fails where it would cut.
    pub fn speculate<T>(&self, add: impl FnOnce() -> T) -> T {
        let before = self.speculating.replace(true);
        let added = add();
        self.speculating.set(before);
        added
    }

    /// The elements of a value that decides what `node` becomes.
    pub fn decide(&self, node: NodeName, traced: &Traced) -> Result<Array> {
        if traced.source != Source::Computed {
            return self.evaluate(&traced.value);
        }
        let Some(cutter) = self.cutter_for(&node)? else { return self.evaluate(&traced.value) };
        let (reads, host) =
            (vec![Read::Value(&traced.value)], HostStep::Decide { node: Some(node) });
        Ok(cutter.borrow_mut().cut(reads, host)?.remove(0))
    }

    /// Has the host compute a node. Each operand comes with whether this is the last use of it.
    pub fn compute_on_host(
        &self,
        node: NodeName,
        function: HostFunction,
        operands: &[(&Traced, bool)],
        shapes_matter: bool,
    ) -> Result<Vec<Traced>> {
        let varies = operands.iter().any(|(operand, _)| operand.source != Source::Constant);
        let cutter = if varies { self.cutter_for(&node)? } else { None };
        let Some(cutter) = cutter else {
            let arrays = operands.iter().map(|(operand, _)| self.evaluate(&operand.value));
            let results = function.0(&arrays.collect::<Result<Vec<_>>>()?)?;
            let constant = |array| Ok(Traced::new(self.graph.constant(array)?, Source::Constant));
            return results.into_iter().map(constant).collect();
        };
        let mut reads = Vec::new();
        for &(operand, is_last_use) in operands {
            if is_last_use {
                cutter.borrow_mut().forget(operand);
            }
            reads.push(match operand.source {
                Source::Constant => Read::Constant(self.evaluate(&operand.value)?),
                Source::Setting | Source::Computed => Read::Value(&operand.value),
            });
        }
        let (name, mut cutter) = (node.name.clone(), cutter.borrow_mut());
        let results = cutter.cut(reads, HostStep::Compute { node, function, shapes_matter })?;
        let input =
            |array| Ok(Traced::new(cutter.add_host_result(&name, array)?, Source::Computed));
        results.iter().map(input).collect()
    }

    /// Notes that the host works for `node`, and gives what makes the cut.
    fn cutter_for(&self, node: &NodeName) -> Result<Option<&RefCell<Cutter<'a>>>> {
        require!(!self.speculating.get(), "a branch that may not be taken needs the host");
        self.host.borrow_mut().operations.insert(node.name.clone());
        Ok(self.cutter.as_ref())
    }

    /// Computes a value on the CPU, asking for the inputs that it depends on.
    fn evaluate(&self, value: &Value) -> Result<Array> {
        let host = &mut *self.host.borrow_mut();
        loop {
            let name = match host.evaluator.evaluate(value) {
                Err(zelith_graph::Error::UnknownInput(name)) => name,
                result => return result,
            };
            let index = self.model.inputs.iter().position(|port| port.name == name);
            let array = match (index, &self.cutter) {
                // Which inputs are read may differ from here on, so a stage has to say it.
                (Some(index), Some(cutter)) if cutter.borrow().has_cut() => {
                    Some(cutter.borrow_mut().read_input(index)?)
                }
                (Some(index), _) => (host.fetch)(index),
                (None, _) => None,
            };
            let Some(array) = array else { return Err(zelith_graph::Error::UnknownInput(name)) };
            host.fetched.insert(name, array);
            host.evaluator = Evaluator::new(self.graph, host.fetched.clone());
        }
    }
}
