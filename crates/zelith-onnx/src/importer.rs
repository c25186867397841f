//! The state of one import, which all its nodes share: the graph, its cuts and the host's work.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap, HashSet};

use zelith_cpu::{Array, require_room};
use zelith_graph::{Evaluator, Graph, Value};

use crate::body::{self, Contents};
use crate::cut::{Cutter, Read, RunStage};
use crate::error::{Result, require};
use crate::held::HeldType;
use crate::stage::{HostFunction, HostStep, NodeName, Stage};
use crate::traced::{Source, Traced};
use crate::{MAX_NODES, Port, random_key};

pub struct Importer<'a> {
    pub graph: &'a Graph,
    pub model: &'a Contents,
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
    draws: RefCell<HashMap<Option<*const body::Node>, u32>>,
    pub exponentials: RefCell<HashMap<Value, Exponential>>,
}

/// Says that a value is `exp(of)`, perhaps summed, so that its logarithm can be taken without
/// overflow or loss.
#[derive(Clone)]
pub struct Exponential {
    pub of: Value,
    pub summed: Vec<isize>,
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

    pub fn add_input(
        &self,
        port: &Port,
        held: Option<HeldType>,
        shape: &[usize],
    ) -> Result<Traced> {
        let value = self.graph.input(&port.name, port.dtype, shape)?;
        if let Some(cutter) = &self.cutter {
            cutter.borrow_mut().add_input(&port.name, &value);
        }
        let traced = Traced::input(self.graph, value, held)?;
        if let Some(cutter) = self.cutter.as_ref().filter(|_| held.is_some()) {
            cutter.borrow_mut().track(&traced);
        }
        Ok(traced)
    }

    /// Takes note of a node's result, which a later cut may have to compute.
    pub fn add_result(&self, name: &str, result: &Traced, is_in_main_graph: bool) {
        if let Some(cutter) = &self.cutter {
            cutter.borrow_mut().track(result);
            if is_in_main_graph && self.output_names.contains(name) {
                cutter.borrow_mut().add_output(name, &result.value);
            }
        }
    }

    pub fn finish(self, outputs: &[&Value]) -> Result<Summary> {
        let cutter = self.cutter.map(RefCell::into_inner).filter(Cutter::has_cut);
        let last_stage = cutter.map(|cutter| cutter.finish(outputs)).transpose()?;
        let (inputs, Host { fetched, operations, .. }) =
            (&self.model.inputs, self.host.into_inner());
        let read = (0..inputs.len()).filter(|&input| fetched.contains_key(&inputs[input].name));
        let host_ops = operations.into_iter().collect();
        Ok(Summary { inputs_read: read.collect(), host_ops, last_stage })
    }

    pub fn add_random_key(&self) -> Result {
        if let Some(cutter) = self.cutter.as_ref().filter(|_| self.model.is_random) {
            let key = self.graph.input(random_key::NAME, random_key::DTYPE, &random_key::SHAPE)?;
            cutter.borrow_mut().add_input(random_key::NAME, self.random_key.get_or_init(|| key));
        }
        Ok(())
    }

    /// The key, and the number of a new draw by a node that has its own seed, or by any other.
    pub fn next_draw(&self, seeded: Option<&body::Node>) -> Result<(Value, u32)> {
        let key = match self.random_key.get() {
            Some(key) => key.clone(),
            None => self.graph.constant(random_key::for_run(0, 0))?,
        };
        let mut draws = self.draws.borrow_mut();
        let count = draws.entry(seeded.map(std::ptr::from_ref)).or_default();
        *count += 1;
        Ok((key, *count))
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
