//! A model or a graph, compiled for a device.

mod ahead;
mod compiled;
mod computation;
mod decoder;
mod kernels;
mod node_times;
mod options;
mod outputs;
mod overflow;
mod plans;
mod profile;
mod random;
mod report;
mod stages;
mod tuning;

use std::collections::{HashMap, VecDeque};
use std::fmt;
use std::sync::{Arc, Mutex};

use zelith_cpu::Array;
use zelith_error::lock;
use zelith_graph::CpuExecutor;
use zelith_onnx::{Port, random_key};

use compiled::{Compiled, Form, Parallelism};
pub use computation::Computation;
pub use decoder::Decoder;
pub use kernels::{kernels_for, kernels_for_inputs};
pub use node_times::NodeTime;
pub use options::Options;
pub use outputs::Outputs;
use overflow::OverflowWatch;
use plans::{Route, Variant};
use random::RandomKeys;
use report::Tally;
pub use report::{Report, Share, Sharing};
use stages::StagedRun;

use crate::error::invalid;
use crate::execution::{Input, Times, Workspace};
use crate::schedule::Prepared;
use crate::stopwatch::timed;
use crate::{Device, Result, Tensor};

/// A model or a graph, compiled for one device.
///
/// The first run with inputs of new shapes makes a plan for them, with the weights and kernels that
/// the device has already. Later runs replay it. Threads may share an executable: runs that
/// overlap each take an arena.
///
/// On a discrete GPU, inputs and outputs pass through pinned memory, in one copy each way. On an
/// integrated one they lie in shared memory. So do the arena and the weights, except on Meteor and
/// Arrow Lake, whose kernels are faster on device memory.
///
/// Where a model's data decides a shape or a branch, as at `NonMaxSuppression`, the plan is cut.
/// The device runs the stretches between the cuts, and the host only the node at each.
///
/// On [several GPUs](Device::all_gpus), each takes its own rows of the batch if the graph shows
/// them to be independent. If not, the first runs it and shares out the large operations.
///
/// ```
/// use zelith::{Array, DType, Device, Graph, Options};
///
/// let g = Graph::new();
/// let x = g.input("x", DType::F32, &[3])?;
/// g.output("y", &g.relu(&x)?)?;
///
/// let executable = Device::auto().compile(g, &Options::default())?;
/// let outputs = executable.run(&[("x", Array::from_slice(&[3], &[-1.0f32, 0.5, 2.0])?)])?;
/// assert_eq!(outputs["y"].to_vec::<f32>()?, [0.0, 0.5, 2.0]);
/// # Ok::<(), zelith::Error>(())
/// ```
pub struct Executable {
    device: Device,
    computation: Computation,
    options: Options,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    /// The inputs in their order, and the place of each.
    names: Vec<String>,
    places: HashMap<String, usize>,
    /// The most recently used first.
    variants: Mutex<VecDeque<Arc<Variant>>>,
    /// Those that no run is using: one for each member of the device.
    workspaces: Mutex<Vec<Vec<Workspace>>>,
    cpu: CpuExecutor,
    tally: Mutex<Tally>,
    overflows: OverflowWatch,
    /// If the model has random operators. Their key is then the last of `names`.
    random: Option<RandomKeys>,
}

impl Device {
    /// Compiles a [`Model`](crate::Model) or a [`Graph`](crate::Graph). Kernels are built and
    /// weights uploaded by the first run.
    pub fn compile(
        &self,
        computation: impl Into<Computation>,
        options: &Options,
    ) -> Result<Executable> {
        for stream in self.members().iter().filter_map(Self::stream) {
            stream.context().status()?;
        }
        let computation: Computation = computation.into();
        let [inputs, outputs] = computation.ports();
        let mut names: Vec<String> = inputs.iter().map(|port| port.name.clone()).collect();
        let random = computation.is_random().then(|| RandomKeys::new(options));
        names.extend(random.is_some().then(|| random_key::NAME.to_owned()));
        Ok(Executable {
            device: self.clone(),
            computation,
            options: options.clone(),
            inputs,
            outputs,
            places: names.iter().cloned().zip(0..).collect(),
            names,
            variants: Mutex::default(),
            workspaces: Mutex::default(),
            cpu: CpuExecutor::new(),
            tally: Mutex::default(),
            overflows: OverflowWatch::default(),
            random,
        })
    }
}

fn arrays<'a>(inputs: &'a [(&str, Array)]) -> Vec<(&'a str, Input<'a>)> {
    inputs.iter().map(|(name, array)| (*name, Input::Array(array))).collect()
}

impl Executable {
    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What a run must be given. A model may leave the lengths of axes to the caller.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What a run gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// Runs on arrays, matched by name, and waits for the outputs.
    pub fn run(&self, inputs: &[(&str, Array)]) -> Result<Outputs> {
        self.run_with_state::<&str>(inputs, &mut [])
    }

    /// As [`run`](Self::run), with further inputs that stay on the device, such as a key-value
    /// cache. Those that the graph [updates](crate::Graph::update) are changed in place.
    ///
    /// While it is given the same tensors, a run records and allocates nothing on the device. After
    /// an error, the state may have been updated in part. Of several GPUs, the first runs it alone.
    pub fn run_with_state<N: AsRef<str>>(
        &self,
        inputs: &[(&str, Array)],
        state: &mut [(N, Tensor)],
    ) -> Result<Outputs> {
        let _span = tracing::debug_span!("Executable::run", device = self.device.name()).entered();
        let parallelism = Parallelism::for_state(state);
        let inputs = &self.with_next_key(inputs);
        let mut given = arrays(inputs);
        given
            .extend(state.iter_mut().map(|(name, tensor)| (N::as_ref(name), Input::State(tensor))));
        let (variant, inputs) = self.prepare(given, parallelism)?;
        let compiled = match &variant.route {
            Route::Whole(compiled) => compiled,
            Route::Staged(paths) => {
                let mut run = StagedRun::new(self, paths, &inputs);
                let outputs = run.arrays()?;
                lock(&self.tally).count(run.compiled, Some(run.times));
                return Ok(outputs);
            }
        };
        self.run_and_count(compiled, inputs)
    }

    /// Runs a whole computation, enters the run in the report, and checks its outputs.
    fn run_and_count(&self, compiled: &Arc<Compiled>, inputs: Vec<Input<'_>>) -> Result<Outputs> {
        let (outputs, times) = self.run_compiled(compiled, inputs)?;
        lock(&self.tally).count(vec![Arc::clone(compiled)], Some(times));
        let plan = compiled.form.plan();
        let outputs = Outputs::new(plan, outputs);
        if let Some(narrowing) = &plan.narrowing {
            self.overflows.check_outputs(narrowing, &outputs);
        }
        Ok(outputs)
    }

    /// The outputs of a model that runs in stages, under their names.
    fn named<T>(&self, values: Vec<T>) -> Outputs<T> {
        Outputs::named(self.outputs.iter().map(|port| port.name.clone()), values)
    }

    fn run_compiled(
        &self,
        compiled: &Compiled,
        inputs: Vec<Input<'_>>,
    ) -> Result<(Vec<Array>, Times)> {
        match &compiled.form {
            Form::Whole(prepared, _) => self.run_whole(prepared, inputs),
            Form::Batch(batch) => {
                self.in_workspaces(|workspaces| batch.run(&self.device, workspaces, &inputs))
            }
        }
    }

    fn run_whole(
        &self,
        prepared: &Arc<Prepared>,
        mut inputs: Vec<Input<'_>>,
    ) -> Result<(Vec<Array>, Times)> {
        refuse_stray_updates(prepared, &inputs)?;
        claim_state(prepared, &mut inputs)?;
        if self.device.is_gpu() {
            return self.in_workspaces(|it| it[0].run(&self.device, prepared, &inputs));
        }
        let (outputs, time) = timed(|| {
            let (outputs, _) = prepared.run_on_cpu(&self.device, &self.cpu, inputs)?;
            outputs.iter().map(Tensor::to_array).collect()
        })?;
        Ok((outputs, Times::of_one(time)))
    }

    /// Runs on tensors, with outputs that stay on the device. Like an operation on tensors, this
    /// queues the launches one by one and does not wait for them. Several GPUs share its large
    /// operations, which are waited for, but not its batch. Each cut in a model's plan is waited for too.
    pub fn run_on_device(&self, inputs: &[(&str, &Tensor)]) -> Result<Outputs<Tensor>> {
        let device = self.device.name();
        let _span = tracing::debug_span!("Executable::run_on_device", device).entered();
        let key = self.next_key_on_device()?;
        let given = inputs.iter().copied().chain(key.iter().map(|key| (random_key::NAME, key)));
        let given = given.map(|(name, tensor)| (name, Input::Tensor(tensor)));
        let (variant, inputs) = self.prepare(given.collect(), Parallelism::Operations)?;
        let compiled = match &variant.route {
            Route::Whole(compiled) => compiled,
            Route::Staged(paths) => {
                let mut run = StagedRun::new(self, paths, &inputs);
                let outputs = run.tensors()?;
                lock(&self.tally).count(run.compiled, None);
                return Ok(outputs);
            }
        };
        let Form::Whole(prepared, _) = &compiled.form else {
            unreachable!("a run on tensors is not split by batch")
        };
        refuse_stray_updates(prepared, &inputs)?;
        let tensors: Vec<&Tensor> = inputs.iter().filter_map(Input::tensor).collect();
        let outputs = prepared.start(&self.device, &self.cpu, &tensors)?;
        lock(&self.tally).count(vec![Arc::clone(compiled)], None);
        Ok(Outputs::new(&prepared.plan, outputs))
    }

    /// What the runs so far did.
    pub fn report(&self) -> Report {
        lock(&self.tally).report(&self.device, self.overflows.warnings())
    }

    fn in_workspaces<T>(&self, work: impl FnOnce(&mut [Workspace]) -> Result<T>) -> Result<T> {
        let mut workspaces = lock(&self.workspaces).pop().unwrap_or_default();
        workspaces.resize_with(self.device.members().len(), Workspace::default);
        let result = work(&mut workspaces)?;
        lock(&self.workspaces).push(workspaces);
        Ok(result)
    }
}

/// Refuses to update an input whose caller would never see the change.
fn refuse_stray_updates(prepared: &Prepared, inputs: &[Input<'_>]) -> Result<()> {
    let mut ports = prepared.plan.inputs.iter().zip(inputs);
    match ports.find(|(port, input)| port.updated && !matches!(input, Input::State(_))) {
        Some((port, _)) => Err(invalid!(
            "the graph updates its input {:?}: pass it as state to `Executable::run_with_state`",
            port.name
        )),
        None => Ok(()),
    }
}

/// Makes sure that the state is sound, and that updating it changes no other tensor.
fn claim_state(prepared: &Prepared, inputs: &mut [Input<'_>]) -> Result<()> {
    for (port, input) in prepared.plan.inputs.iter().zip(inputs) {
        if let Input::State(tensor) = input {
            tensor.checks.wait()?;
            tensor.checks = Default::default();
            if port.updated {
                tensor.make_writable()?;
            }
        }
    }
    Ok(())
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Executable");
        fields.field("device", &self.device).field("inputs", &self.names).finish_non_exhaustive()
    }
}
