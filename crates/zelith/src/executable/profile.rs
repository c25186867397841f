//! The time of each node, and whatever else a caller measures around it.

use std::collections::HashMap;
use std::sync::Arc;

use zelith_cpu::Array;
use zelith_runtime::Stream;

use super::plans::{Compiled, Form, Parallelism, Route};
use super::report::node_times;
use super::stages::StagedRun;
use super::{Executable, NodeTime, arrays, claim_state};
use crate::execution::{Input, Meter};
use crate::schedule::Prepared;
use crate::{Result, Tensor};

/// A profile in the making.
pub(super) struct Profile<'a> {
    pub nodes: Vec<NodeTime>,
    /// It is told each node's place in `nodes`.
    meter: Option<&'a mut Meter<'a>>,
}

impl Executable {
    /// Runs a few times, and returns the time of each node in the order in which they ran.
    /// State is given as arrays here, and is not changed. Of a batch that is split among several
    /// GPUs, this times the first slab.
    pub fn profile(&self, inputs: &[(&str, Array)]) -> Result<Vec<NodeTime>> {
        self.profile_with_state::<&str>(inputs, &[])
    }

    /// As [`profile`](Self::profile), with further inputs that are on the device. Those that the
    /// graph updates are copied first.
    pub fn profile_with_state<N: AsRef<str>>(
        &self,
        inputs: &[(&str, Array)],
        state: &[(N, Tensor)],
    ) -> Result<Vec<NodeTime>> {
        self.profile_into(Profile { nodes: Vec::new(), meter: None }, inputs, state)
    }

    /// As [`profile_with_state`](Self::profile_with_state), and then runs once more, a node at a
    /// time, inside a measurement of your own, such as the hardware counters of `zelith-telemetry`.
    ///
    /// `measure` gets a stream, and a function that queues one node there, which it calls once.
    /// A node that runs on the host or the CPU, or is split among several GPUs, has no measurement.
    ///
    /// ```
    /// # use zelith::{Array, DType, Device, Graph, Options};
    /// # let g = Graph::new();
    /// # g.output("y", &g.relu(&g.input("x", DType::F32, &[3])?)?)?;
    /// # let executable = Device::auto().compile(g, &Options::default())?;
    /// # let inputs = [("x", Array::zeros(DType::F32, &[3])?)];
    /// let nodes = executable.profile_around::<&str, _>(&inputs, &[], |stream, queue_node| {
    ///     let start = std::time::Instant::now();
    ///     queue_node()?;
    ///     stream.synchronize()?;
    ///     Ok(start.elapsed())
    /// })?;
    /// for (node, waited) in nodes {
    ///     println!("{}: {} ms on the device, {waited:?} for the host", node.name, node.milliseconds);
    /// }
    /// # Ok::<(), zelith::Error>(())
    /// ```
    pub fn profile_around<N: AsRef<str>, T>(
        &self,
        inputs: &[(&str, Array)],
        state: &[(N, Tensor)],
        mut measure: impl FnMut(&Stream, &mut dyn FnMut() -> Result<()>) -> Result<T>,
    ) -> Result<Vec<(NodeTime, Option<T>)>> {
        let mut measured = HashMap::new();
        let meter: &mut Meter<'_> = &mut |node, stream, queue| {
            measured.insert(node, measure(stream, queue)?);
            Ok(())
        };
        let profile = Profile { nodes: Vec::new(), meter: Some(meter) };
        let nodes = self.profile_into(profile, inputs, state)?.into_iter().enumerate();
        Ok(nodes.map(|(place, node)| (node, measured.remove(&place))).collect())
    }

    fn profile_into<N: AsRef<str>>(
        &self,
        mut profile: Profile<'_>,
        inputs: &[(&str, Array)],
        state: &[(N, Tensor)],
    ) -> Result<Vec<NodeTime>> {
        let mut copies: Vec<Tensor> = state.iter().map(|(_, tensor)| tensor.clone()).collect();
        let inputs = &self.with_trial_key(inputs);
        let mut given = arrays(inputs);
        let names = state.iter().map(|(name, _)| name.as_ref());
        given.extend(names.zip(copies.iter_mut().map(Input::State)));
        let (variant, inputs) = self.prepare(given, Parallelism::for_state(state))?;
        match &variant.route {
            Route::Whole(compiled) => self.profile_compiled(compiled, inputs, &mut profile)?,
            Route::Staged(paths) => {
                let mut run = StagedRun::new(self, paths, &inputs);
                run.profile = Some(&mut profile);
                run.arrays()?;
            }
        }
        Ok(profile.nodes)
    }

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
