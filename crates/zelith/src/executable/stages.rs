//! Runs a model that is cut where its data decides a shape or a branch.
//!
//! Which stage comes next depends on what the host has found so far, so one set of input shapes
//! has many paths. A run follows the known paths as far as one agrees with it. From there on it
//! imports the model again, and compiles and runs each further stage as the importer makes it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use zelith_cpu::Array;
use zelith_error::lock;
use zelith_graph::Narrowing;
use zelith_onnx::stage::{HostStep, Operand, Stage};

use super::compiled::{Compiled, Form, Parallelism, planning_span};
use super::node_times::Profile;
use super::{Executable, NodeTime, Outputs};
use crate::cache::put_first;
use crate::execution::{Input, Times};
use crate::stopwatch::{milliseconds, timed};
use crate::team::Team;
use crate::{Device, Result, Tensor};

/// The stages that runs with inputs of some shapes have gone through.
pub(super) struct Paths {
    first: Arc<CompiledStage>,
    parallelism: Parallelism,
    /// What followed the first stage. The most recently taken is first.
    known: Mutex<VecDeque<Arc<[Link]>>>,
}

impl Paths {
    /// Whether `team` would still divide the rows of every known stretch as it did.
    pub fn is_current(&self, team: &Team) -> bool {
        let known = lock(&self.known);
        let later = known.iter().flat_map(|path| path.iter()).map(|link| &link.stage);
        let mut stretches = later.chain([&self.first]).filter_map(|stage| stage.stretch.as_ref());
        stretches.all(|stretch| stretch.compiled.is_current(team))
    }
}

/// A stage, and the outcome of the one before it that leads to it.
#[derive(Clone)]
struct Link {
    after: Outcome,
    stage: Arc<CompiledStage>,
}

/// As much of a host step's results as the later stages depend on.
#[derive(Clone, PartialEq)]
enum Outcome {
    Values(Vec<Array>),
    Shapes(Vec<Vec<usize>>),
    Any,
}

impl Outcome {
    fn of(host: &HostStep, results: &[Array]) -> Self {
        match host {
            HostStep::Decide { .. } => Self::Values(results.to_vec()),
            HostStep::Compute { shapes_matter: true, .. } => {
                Self::Shapes(results.iter().map(|array| array.shape().to_vec()).collect())
            }
            HostStep::Compute { .. } | HostStep::Finish => Self::Any,
        }
    }
}

/// A [`Stage`] with a plan in place of its graph.
struct CompiledStage {
    stretch: Option<CompiledStretch>,
    operands: Vec<Operand>,
    released: Vec<usize>,
    host: HostStep,
}

struct CompiledStretch {
    compiled: Arc<Compiled>,
    inputs: Vec<usize>,
    shares_tensors: bool,
}

impl Executable {
    pub(super) fn paths_from(&self, first: Stage, parallelism: Parallelism) -> Result<Paths> {
        let first = self.compile_stage(first, parallelism)?;
        Ok(Paths { first, parallelism, known: Mutex::default() })
    }

    fn compile_stage(&self, stage: Stage, parallelism: Parallelism) -> Result<Arc<CompiledStage>> {
        let Stage { stretch, operands, released, host } = stage;
        let mut stage = CompiledStage { stretch: None, operands, released, host };
        if let Some(stretch) = stretch {
            let (inputs, shares_tensors) = (stretch.inputs, stretch.shares_tensors);
            let parallelism = match parallelism {
                // Slabs of a batch come from the host and go back to it.
                Parallelism::Batch if shares_tensors => Parallelism::Operations,
                other => other,
            };
            let compiled = self.compile_graph(&stretch.graph, parallelism, planning_span())?;
            stage.stretch = Some(CompiledStretch { compiled, inputs, shares_tensors });
        }
        if let Some(node) = stage.host.node()
            && self.device.is_gpu()
        {
            lock(&self.tally).host_ops.insert(node.name.clone());
        }
        Ok(Arc::new(stage))
    }
}

/// A value of a run, on the host, on the device, or both. It moves only when it is asked for.
#[derive(Default)]
struct Slot {
    array: Option<Array>,
    tensor: Option<Tensor>,
}

impl Slot {
    fn on_host(array: Array) -> Self {
        Self { array: Some(array), tensor: None }
    }

    fn on_device(tensor: Tensor) -> Self {
        Self { array: None, tensor: Some(tensor) }
    }

    fn array(&mut self) -> Result<Array> {
        if let Some(array) = &self.array {
            return Ok(array.clone());
        }
        let tensor = self.tensor.as_ref().expect("no stage reads a slot that was released");
        Ok(self.array.insert(tensor.to_array()?).clone())
    }

    fn tensor(&mut self, device: &Device) -> Result<Tensor> {
        if let Some(tensor) = &self.tensor {
            return Ok(tensor.clone());
        }
        let array = self.array.as_ref().expect("no stage reads a slot that was released");
        Ok(self.tensor.insert(Tensor::from_array(device, array)?).clone())
    }
}

/// One run through the stages.
pub(super) struct StagedRun<'a, 'm> {
    executable: &'a Executable,
    paths: &'a Paths,
    inputs: &'a [Input<'a>],
    slots: Vec<Slot>,
    /// The results of each host step so far, with which an import can catch up.
    results: Vec<Vec<Array>>,
    path: Vec<Link>,
    /// Whether the model's outputs are wanted as arrays.
    to_host: bool,
    /// The plans that have run.
    pub compiled: Vec<Arc<Compiled>>,
    /// The time of all but importing and compiling.
    pub times: Times,
    /// The time of each node so far, if that is wanted.
    pub profile: Option<&'a mut Profile<'m>>,
}

impl<'a> StagedRun<'a, '_> {
    pub fn new(executable: &'a Executable, paths: &'a Paths, inputs: &'a [Input<'a>]) -> Self {
        let slot = |input: &Input<'_>| match input {
            Input::Array(array) => Slot::on_host((*array).clone()),
            Input::Tensor(tensor) => Slot::on_device((*tensor).clone()),
            Input::State(tensor) => Slot::on_device((**tensor).clone()),
        };
        let busy = vec![Duration::ZERO; executable.device.members().len()];
        Self {
            executable,
            paths,
            inputs,
            slots: inputs.iter().map(slot).collect(),
            results: Vec::new(),
            path: Vec::new(),
            to_host: false,
            compiled: Vec::new(),
            times: Times { whole: Duration::ZERO, busy },
            profile: None,
        }
    }

    /// Runs, and waits for the outputs.
    pub fn arrays(&mut self) -> Result<Outputs> {
        self.to_host = true;
        let last = self.run_to_last_stage()?;
        self.run_stretch(&last)?;
        let outputs = self.executable.named(self.read(&last.operands)?);
        if let Some(narrowing) = self.narrowing() {
            self.executable.overflows.check_outputs(narrowing, &outputs);
        }
        Ok(outputs)
    }

    /// Runs, with outputs that stay on the device. The last stretch is only queued.
    pub fn tensors(&mut self) -> Result<Outputs<Tensor>> {
        let last = self.run_to_last_stage()?;
        self.run_stretch(&last)?;
        let device = &self.executable.device;
        let tensor = |operand: &Operand| match operand {
            Operand::Constant(array) => Tensor::from_array(device, array),
            Operand::Slot(slot) => self.slots[*slot].tensor(device),
            Operand::Reshaped(slot, shape) => self.slots[*slot].tensor(device)?.reshape(shape),
        };
        Ok(self.executable.named(last.operands.iter().map(tensor).collect::<Result<_>>()?))
    }

    /// Runs only as far as the first cut, as [`arrays`](Self::arrays) would.
    pub fn first_stretch(&mut self) -> Result<()> {
        self.to_host = true;
        self.run_stretch(&self.paths.first)
    }

    /// Runs every stage that ends in a cut, and returns the one that follows them.
    fn run_to_last_stage(&mut self) -> Result<Arc<CompiledStage>> {
        let mut candidates: Vec<_> = lock(&self.paths.known).iter().cloned().collect();
        let mut stage = Arc::clone(&self.paths.first);
        let path = loop {
            let (outcome, depth) = (self.run_stage(&stage)?, self.path.len());
            candidates.retain(|path| path.get(depth).is_some_and(|link| link.after == outcome));
            let Some(path) = candidates.first() else { break self.import_the_rest(outcome)? };
            if path.len() == depth + 1 {
                break Arc::clone(path);
            }
            stage = Arc::clone(&path[depth].stage);
            self.path.push(path[depth].clone());
        };
        put_first(&mut lock(&self.paths.known), &path, self.executable.options.plans);
        Ok(Arc::clone(&path[path.len() - 1].stage))
    }

    /// Goes on from an outcome that no known path has, and returns the new path.
    fn import_the_rest(&mut self, mut outcome: Outcome) -> Result<Arc<[Link]>> {
        let (executable, inputs, parallelism) =
            (self.executable, self.inputs, self.paths.parallelism);
        let mut done = std::mem::take(&mut self.results).into_iter();
        let last = executable.import(inputs, |stage| {
            if let Some(results) = done.next() {
                return Ok(results);
            }
            let stage = executable.compile_stage(stage, parallelism)?;
            let next = self.run_stage(&stage)?;
            self.path.push(Link { after: std::mem::replace(&mut outcome, next), stage });
            Ok(self.results.pop().expect("a stage leaves its results"))
        })?;
        let stage = executable.compile_stage(last, parallelism)?;
        self.path.push(Link { after: outcome, stage });
        Ok(std::mem::take(&mut self.path).into())
    }

    fn run_stage(&mut self, stage: &CompiledStage) -> Result<Outcome> {
        self.run_stretch(stage)?;
        let operands = self.read(&stage.operands)?;
        stage.released.iter().for_each(|&slot| self.slots[slot] = Slot::default());
        if let (Some(node), Some(narrowing)) = (stage.host.node(), self.narrowing()) {
            self.executable.overflows.check_operands(
                narrowing,
                &node.name,
                &stage.operands,
                &operands,
            );
        }

        let (results, time) = timed(|| Ok(stage.host.run(operands)?))?;
        self.times.whole += time;
        if let (Some(node), Some(profile)) = (stage.host.node(), &mut self.profile) {
            let on_host = self.executable.device.is_gpu();
            profile.nodes.push(NodeTime {
                name: node.name.clone(),
                operation: node.operator.to_owned(),
                on_host,
                launches: usize::from(!on_host),
                milliseconds: milliseconds(time),
            });
        }
        if matches!(stage.host, HostStep::Compute { .. }) {
            self.slots.extend(results.iter().cloned().map(Slot::on_host));
        }
        let outcome = Outcome::of(&stage.host, &results);
        self.results.push(results);
        Ok(outcome)
    }

    fn run_stretch(&mut self, stage: &CompiledStage) -> Result<()> {
        let Some(stretch) = &stage.stretch else { return Ok(()) };
        let is_on_host = |&slot: &usize| self.slots[slot].array.is_some();
        if self.to_host && !stretch.shares_tensors && stretch.inputs.iter().all(is_on_host) {
            self.replay(stretch)?;
        } else {
            self.queue(stretch)?;
        }
        self.compiled.push(Arc::clone(&stretch.compiled));
        Ok(())
    }

    /// Runs a stretch from the host to the host, just as a model without cuts is run.
    fn replay(&mut self, stretch: &CompiledStretch) -> Result<()> {
        let arrays = stretch.inputs.iter().map(|&slot| self.slots[slot].array());
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let inputs = || arrays.iter().map(Input::Array).collect();
        if let Some(profile) = &mut self.profile {
            self.executable.profile_compiled(&stretch.compiled, inputs(), profile)?;
        }
        let (outputs, times) = self.executable.run_compiled(&stretch.compiled, inputs())?;
        self.times.whole += times.whole;
        self.times.busy.iter_mut().zip(times.busy).for_each(|(sum, busy)| *sum += busy);
        self.slots.extend(outputs.into_iter().map(Slot::on_host));
        Ok(())
    }

    /// Queues a stretch whose inputs and outputs are on the device.
    fn queue(&mut self, stretch: &CompiledStretch) -> Result<()> {
        let Executable { device, cpu, .. } = self.executable;
        let Form::Whole(prepared, _) = &stretch.compiled.form else {
            unreachable!("only a stretch from the host to the host is split by batch")
        };
        let (tensors, uploading) = timed(|| {
            let tensors = stretch.inputs.iter().map(|&slot| self.slots[slot].tensor(device));
            tensors.collect::<Result<Vec<_>>>()
        })?;
        if let Some(profile) = &mut self.profile {
            let inputs = tensors.iter().map(Input::Tensor).collect();
            self.executable.profile_compiled(&stretch.compiled, inputs, profile)?;
        }
        let inputs: Vec<&Tensor> = tensors.iter().collect();
        let (outputs, queueing) = timed(|| prepared.start(device, cpu, &inputs))?;
        self.count_device_time(uploading + queueing);
        self.slots.extend(outputs.into_iter().map(Slot::on_device));
        Ok(())
    }

    /// Waits for these values, and brings them and no others to the host.
    fn read(&mut self, operands: &[Operand]) -> Result<Vec<Array>> {
        let array = |operand: &Operand| operand.array(|slot| self.slots[slot].array());
        let (arrays, time) = timed(|| operands.iter().map(array).collect())?;
        self.count_device_time(time);
        Ok(arrays)
    }

    fn count_device_time(&mut self, time: Duration) {
        self.times.whole += time;
        self.times.busy[0] += time;
    }

    /// The lower precision of the latest stretch that had one.
    fn narrowing(&self) -> Option<&Narrowing> {
        self.executable.options.precision?;
        self.compiled.iter().rev().find_map(|compiled| compiled.form.plan().narrowing.as_ref())
    }
}
