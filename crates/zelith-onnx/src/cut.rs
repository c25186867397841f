//! Cuts the graph while it is imported, wherever the host has to read a computed value.
//!
//! A cut gives the device all the work so far whose results are still wanted: what the host
//! reads, the model's outputs, and the values that later nodes take. So no node runs twice, and
//! the host sees the very numbers that the rest of the model does.
//!
//! A stretch that takes and leaves no tensor on the device is replayed as one recorded list, and
//! its batch may be split among GPUs. The others are queued launch by launch. Each input shape
//! keeps its latest `cached_plans` paths. `kernels_for` refuses a model with a cut, which
//! `kernels_for_inputs` takes. `prepare_shapes`, and `tune` without inputs, stop at the first cut.

use std::collections::HashSet;
use std::rc::{Rc, Weak};
use std::sync::Arc;

use zelith_cpu::Array;
use zelith_graph::{Graph, Slots, Value};

use crate::error::{Result, invalid};
use crate::stage::{HostStep, Operand, Stage, Stretch};
use crate::traced::{Source, Traced};

/// Runs a stage, and gives what [`HostStep::run`] made of it. `None` ends the import.
pub type RunStage<'a> = &'a mut dyn FnMut(Stage) -> Option<Vec<Array>>;

/// A value that the host reads.
pub enum Read<'v> {
    Constant(Array),
    Value(&'v Value),
}

pub struct Cutter<'a> {
    graph: &'a Graph,
    run_stage: RunStage<'a>,
    slots: Slots<'a>,
    /// The values that depend on the inputs. One is live while some [`Traced`] holds its token.
    named: Vec<(Weak<()>, Value)>,
    /// The model's outputs that have been imported since the last stretch.
    outputs: Vec<(String, Value)>,
    /// The slots that a stretch filled, and that may be released.
    temporaries: HashSet<usize>,
    /// Every slot that a stretch filled.
    computed: HashSet<usize>,
    stages: usize,
}

impl<'a> Cutter<'a> {
    pub fn new(graph: &'a Graph, run_stage: RunStage<'a>) -> Self {
        Self {
            graph,
            run_stage,
            slots: Slots::new(graph),
            named: Vec::new(),
            outputs: Vec::new(),
            temporaries: HashSet::new(),
            computed: HashSet::new(),
            stages: 0,
        }
    }

    pub fn has_cut(&self) -> bool {
        self.stages > 0
    }

    pub fn add_input(&mut self, name: &str, value: &Value) {
        self.slots.push(name, value);
    }

    pub fn add_output(&mut self, name: &str, value: &Value) {
        self.outputs.push((name.into(), value.clone()));
    }

    /// Notes a value that later nodes may take. Constants are left to the stretch that needs them.
    pub fn track(&mut self, traced: &Traced) {
        if traced.source != Source::Constant {
            self.named.push((Rc::downgrade(&traced.token), traced.value.clone()));
        }
    }

    /// Lets go of a value that the host is the last to read, unless it also has another name.
    pub fn forget(&mut self, traced: &Traced) {
        if Rc::strong_count(&traced.token) == 1 {
            self.named.retain(|(token, _)| token.as_ptr() != Rc::as_ptr(&traced.token));
        }
    }

    /// Reads an input of the model, after the first cut.
    pub fn read_input(&mut self, index: usize) -> Result<Array> {
        let (operands, host) = (vec![Operand::Slot(index)], HostStep::Decide { node: None });
        Ok(self.run(Stage { stretch: None, operands, released: Vec::new(), host })?.remove(0))
    }

    /// Ends a stage here, and runs it.
    pub fn cut(&mut self, reads: Vec<Read<'_>>, host: HostStep) -> Result<Vec<Array>> {
        let stage = self.stage(reads, host)?;
        self.run(stage)
    }

    /// Makes a result of the host an input of the graph, so that its values are in no plan.
    pub fn add_host_result(&mut self, node: &str, result: &Array) -> Result<Value> {
        // The graph wants a name that no other input has. Messages show the slot's.
        let unique = format!("\0{}", self.slots.count());
        let value = self.graph.input(&unique, result.dtype(), result.shape())?;
        self.slots.push(node, &value);
        Ok(value)
    }

    fn run(&mut self, stage: Stage) -> Result<Vec<Array>> {
        self.stages += 1;
        (self.run_stage)(stage).ok_or_else(|| invalid!("its data is not known yet"))
    }

    /// The last stage, in which the host reads the model's outputs.
    pub fn finish(mut self, outputs: &[&Value]) -> Result<Stage> {
        self.named.clear();
        self.stage(outputs.iter().map(|value| Read::Value(value)).collect(), HostStep::Finish)
    }

    fn stage(&mut self, reads: Vec<Read<'_>>, host: HostStep) -> Result<Stage> {
        let mut missing = Vec::new();
        for read in &reads {
            if let Read::Value(value) = read
                && self.slots.find(value).is_none()
            {
                missing.push(*value);
            }
        }
        let reader = host.node().map_or("output", |node| &node.name);
        let mut stretch = None;
        let mut released = HashSet::new();
        if !missing.is_empty() {
            let live = self.live_tensors();
            stretch = Some(self.stretch(reader, &missing, &live)?);
            let kept: HashSet<_> = live.iter().filter_map(|(_, it)| self.slots.find(it)).collect();
            released.extend(self.temporaries.extract_if(|slot| !kept.contains(slot)));
        }
        let operands = reads.into_iter().map(|read| self.operand(read)).collect();
        self.slots.release(&released);
        Ok(Stage { stretch, operands, released: released.into_iter().collect(), host })
    }

    /// The computed tensors that later nodes may read.
    fn live_tensors(&mut self) -> Vec<(String, Value)> {
        self.named.retain(|(token, _)| token.strong_count() > 0);
        self.named.iter().filter_map(|(_, value)| self.slots.computed_tensor(value)).collect()
    }

    /// The stretch that gives the outputs so far, what `reader` lacks, and the `live` tensors.
    fn stretch(
        &mut self,
        reader: &str,
        missing: &[&Value],
        live: &[(String, Value)],
    ) -> Result<Stretch> {
        // `filled` stands for the slots that this stretch fills, so that it gives each value once.
        let (mut results, mut filled) = (Vec::new(), Slots::new(self.graph));
        let mut want = |name: &str, value: &Value| {
            if self.slots.find(value).is_none() && filled.find(value).is_none() {
                filled.push(name, value);
                results.push((name.to_owned(), value.clone()));
            }
        };
        self.outputs.iter().for_each(|(name, value)| want(name, value));
        missing.iter().for_each(|value| want(reader, value));
        live.iter().for_each(|(name, value)| want(name, value));

        let (graph, inputs) = self.slots.stretch(&results)?;
        let takes = inputs.iter().any(|slot| self.computed.contains(slot));
        let leaves = live.iter().any(|(_, value)| filled.find(value).is_some());
        for (name, value) in &results {
            let slot = self.slots.push(name, value);
            self.computed.insert(slot);
            self.temporaries.insert(slot);
        }
        for (_, value) in self.outputs.drain(..) {
            if let Some(slot) = self.slots.find(&value) {
                self.temporaries.remove(&slot);
            }
        }
        Ok(Stretch { graph: Arc::new(graph), inputs, shares_tensors: takes || leaves })
    }

    fn operand(&self, read: Read<'_>) -> Operand {
        let value = match read {
            Read::Constant(array) => return Operand::Constant(array),
            Read::Value(value) => value,
        };
        let slot =
            self.slots.find(value).expect("a stretch has filled the slots that were missing");
        if self.slots.shape(slot) == value.shape() {
            Operand::Slot(slot)
        } else {
            Operand::Reshaped(slot, value.shape().to_vec())
        }
    }
}
