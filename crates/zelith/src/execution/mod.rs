//! Runs a plan: on the CPU, queued on a GPU's stream, or as a recorded list.

mod batch;
mod queue;
mod replay;
mod staging;

use std::sync::Arc;
use std::time::Duration;

use zelith_cpu::Array;
use zelith_graph::{Binding, CpuExecutor, Plan};
use zelith_ops::DType;

pub(crate) use batch::{Batch, slab_plans};
pub(crate) use replay::{Meter, Times, Workspace};

use crate::schedule::{Prepared, Schedule};
use crate::{Device, Result, Tensor};

/// One input of a run.
pub(crate) enum Input<'a> {
    Array(&'a Array),
    Tensor(&'a Tensor),
    /// The only kind that a plan may update.
    State(&'a mut Tensor),
}

impl Input<'_> {
    pub fn tensor(&self) -> Option<&Tensor> {
        match self {
            Self::Array(_) => None,
            Self::Tensor(tensor) => Some(tensor),
            Self::State(tensor) => Some(tensor),
        }
    }

    pub fn signature(&self) -> (DType, &[usize]) {
        match self {
            Self::Array(array) => (array.dtype(), array.shape()),
            Self::Tensor(tensor) => (tensor.dtype(), tensor.shape()),
            Self::State(tensor) => (tensor.dtype(), tensor.shape()),
        }
    }

    pub fn to_array(&self) -> Result<Array> {
        match self {
            Self::Array(array) => Ok((*array).clone()),
            Self::Tensor(tensor) => tensor.to_array(),
            Self::State(tensor) => tensor.to_array(),
        }
    }
}

impl Prepared {
    /// Builds the plan's kernels and uploads its weights, where the device does not have them.
    pub fn new(device: &Device, plan: Plan) -> Result<Arc<Self>> {
        let schedule = device.as_gpu().map(|gpu| Schedule::new(gpu, device.team(), &plan));
        Ok(Arc::new(Self { plan, schedule: schedule.transpose()? }))
    }

    /// Runs with results that stay on `device`. On a GPU this only queues the work.
    pub fn start(
        self: &Arc<Self>,
        device: &Device,
        cpu: &CpuExecutor,
        inputs: &[&Tensor],
    ) -> Result<Vec<Tensor>> {
        match device.as_gpu() {
            Some(gpu) => self.queue(device, gpu, inputs),
            None => {
                let inputs = inputs.iter().copied().map(Input::Tensor).collect();
                Ok(self.run_on_cpu(device, cpu, inputs)?.0)
            }
        }
    }

    /// The outputs, and the time of each step.
    pub fn run_on_cpu(
        &self,
        device: &Device,
        cpu: &CpuExecutor,
        inputs: Vec<Input<'_>>,
    ) -> Result<(Vec<Tensor>, Vec<Duration>)> {
        let mut bindings = Vec::new();
        for (input, port) in inputs.into_iter().zip(&self.plan.inputs) {
            bindings.push(match input {
                Input::Array(array) => Binding::Shared(array.bytes()),
                Input::State(tensor) if port.updated => {
                    Binding::Mutable(tensor.make_writable()?.host_mut())
                }
                Input::State(tensor) => Binding::Shared(tensor.storage.host()),
                Input::Tensor(tensor) => Binding::Shared(tensor.storage.host()),
            });
        }
        let mut outputs = self.new_outputs(device)?;
        let targets = outputs.iter_mut().map(|output| Ok(output.make_writable()?.host_mut()));
        let times = cpu.run_in(&self.plan, bindings, targets.collect::<Result<_>>()?)?;
        Ok((outputs, times))
    }

    fn new_outputs(&self, device: &Device) -> Result<Vec<Tensor>> {
        let ports = self.plan.outputs.iter();
        ports.map(|port| Tensor::unwritten(device, port.dtype, &port.shape)).collect()
    }
}
