//! Times the nodes of one compiled graph.

use std::sync::Arc;
use std::time::Duration;

use super::compiled::{Compiled, Form};
use super::{Executable, claim_state};
use crate::execution::{Input, Meter};
use crate::schedule::{Action, Prepared};
use crate::stopwatch::milliseconds;
use crate::{Result, Tensor};

/// The time of one node, with all that was fused into it.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct NodeTime {
    /// The node's name.
    pub name: String,
    /// The primitive that it came down to, such as `gemm`. At a cut in the plan it is the ONNX
    /// operator.
    pub operation: String,
    /// Whether it ran on the host although the device is a GPU.
    pub on_host: bool,
    /// How many kernels it launched; 1 on the CPU.
    pub launches: usize,
    /// Its time, by the device's clock where it ran on a GPU.
    pub milliseconds: f64,
}

/// A profile in the making.
pub(super) struct Profile<'a> {
    pub nodes: Vec<NodeTime>,
    /// It is told each node's place in `nodes`.
    pub meter: Option<&'a mut Meter<'a>>,
}

impl Executable {
    pub(super) fn profile_compiled(
        &self,
        compiled: &Compiled,
        mut inputs: Vec<Input<'_>>,
        profile: &mut Profile<'_>,
    ) -> Result<()> {
        let prepared = match &compiled.form {
            Form::Whole(prepared, _) => prepared,
            Form::Batch(batch) => {
                let slab = &batch.slabs[0];
                let arrays = batch.inputs_of(slab, &inputs)?;
                let inputs: Vec<_> = arrays.iter().map(Input::Array).collect();
                return self.profile_on_gpu(Some(slab.member), &slab.prepared, &inputs, profile);
            }
        };
        claim_state(prepared, &mut inputs)?;
        if self.device.is_gpu() {
            return self.profile_on_gpu(None, prepared, &inputs, profile);
        }
        let on_cpu = || {
            let copies = inputs.iter().map(|it| Tensor::from_array(&self.device, &it.to_array()?));
            let mut copies = copies.collect::<Result<Vec<_>>>()?;
            let inputs = copies.iter_mut().map(Input::State).collect();
            prepared.run_on_cpu(&self.device, &self.cpu, inputs)
        };
        // The first run converts weights and touches fresh memory.
        on_cpu()?;
        profile.nodes.extend(node_times(prepared, on_cpu()?.1));
        Ok(())
    }

    /// Profiles a plan of one `member`, or else of the whole device.
    fn profile_on_gpu(
        &self,
        member: Option<usize>,
        prepared: &Arc<Prepared>,
        inputs: &[Input<'_>],
        Profile { nodes, meter }: &mut Profile<'_>,
    ) -> Result<()> {
        let device = member.map_or(&self.device, |member| &self.device.members()[member]);
        self.in_workspaces(|workspaces| {
            let (workspace, first) = (&mut workspaces[member.unwrap_or(0)], nodes.len());
            nodes.extend(node_times(prepared, workspace.profile(device, prepared, inputs)?));
            let Some(meter) = meter else { return Ok(()) };
            workspace.run_metered(device, prepared, inputs, &mut |step, stream, queue| {
                meter(first + step, stream, queue)
            })
        })
    }
}

/// Pairs each step of a plan with its time.
fn node_times(prepared: &Prepared, times: Vec<Duration>) -> Vec<NodeTime> {
    let node = |(index, time): (usize, Duration)| {
        let step = &prepared.plan.steps[index];
        let action = prepared.schedule.as_ref().map(|schedule| &schedule.actions[index]);
        NodeTime {
            name: step.name.clone(),
            operation: step.call.op.name().to_owned(),
            on_host: matches!(action, Some(Action::OnHost)),
            launches: action.map_or(1, Action::launches),
            milliseconds: milliseconds(time),
        }
    };
    times.into_iter().enumerate().map(node).collect()
}
