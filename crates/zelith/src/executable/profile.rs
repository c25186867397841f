//! The time of each node, and whatever else a caller measures around it.

use std::collections::HashMap;

use zelith_cpu::Array;
use zelith_runtime::Stream;

use super::compiled::Parallelism;
use super::node_times::Profile;
use super::plans::Route;
use super::stages::StagedRun;
use super::{Executable, NodeTime, arrays};
use crate::execution::{Input, Meter};
use crate::{Result, Tensor};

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
}
