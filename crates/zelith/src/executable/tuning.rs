//! Tunes the operations of an executable's runs.

use std::collections::HashSet;
use std::ptr;
use std::sync::Arc;

use zelith_cpu::Array;
use zelith_graph::{Plan, Step};

use super::compiled::{Compiled, Form, Parallelism};
use super::computation::Built;
use super::plans::Route;
use super::stages::StagedRun;
use super::{Executable, arrays};
use crate::{Device, Result, Tuning};

impl Executable {
    /// Times every kernel that gives right answers for each product, convolution and attention in
    /// a run on `inputs`, and stores the fastest for this device and driver. Later runs use them,
    /// in any process.
    ///
    /// With no `inputs`, the shapes that the computation fixes are taken, and a plan that is cut is
    /// tuned up to its first cut. `progress` is told how many operations are done, and how many
    /// there are. The CPU has nothing to tune.
    pub fn tune(
        &self,
        inputs: &[(&str, Array)],
        mut progress: impl FnMut(usize, usize),
    ) -> Result<Vec<Tuning>> {
        let (mut steps, mut keys) = (Vec::new(), HashSet::new());
        for (device, plan) in self.plans_to_tune(inputs)? {
            let is_new = |step: &Step| {
                let key = device.as_gpu().and_then(|gpu| gpu.tuned_together(&step.call));
                key.is_some_and(|key| keys.insert((ptr::from_ref(device), key)))
            };
            steps.extend(plan.steps.into_iter().filter(is_new).map(|step| (device, step)));
        }
        if !self.device.is_gpu() {
            return Ok(Vec::new());
        }
        let mut results = Vec::new();
        for (done, (device, step)) in steps.iter().enumerate() {
            progress(done, steps.len());
            results.extend(device.tune(&step.name, &step.call)?);
        }
        progress(steps.len(), steps.len());
        Ok(results)
    }

    /// The plans of a run on `inputs`, each with the device that runs it.
    fn plans_to_tune(&self, inputs: &[(&str, Array)]) -> Result<Vec<(&Device, Plan)>> {
        if inputs.is_empty() {
            return match self.computation.build_for_shapes(&[])?.first_graph() {
                Some(graph) => self.plans_of(&graph),
                None => Ok(Vec::new()),
            };
        }
        let inputs = &self.with_trial_key(inputs);
        if let (Built::Whole(graph), _) = self.build(&self.in_order(arrays(inputs))?)? {
            return self.plans_of(&graph);
        }
        // Only a run shows what follows a cut.
        let (variant, inputs) = self.prepare(arrays(inputs), Parallelism::Batch)?;
        let Route::Staged(paths) = &variant.route else {
            unreachable!("the same inputs lead to the same first cut")
        };
        let mut run = StagedRun::new(self, paths, &inputs);
        run.arrays()?;
        let mut plans = Vec::new();
        for Compiled { form, .. } in run.compiled.iter().map(Arc::as_ref) {
            for (member, prepared) in form.plans() {
                let device = match form {
                    Form::Whole(..) => &self.device,
                    Form::Batch(_) => &self.device.members()[member],
                };
                plans.push((device, prepared.plan.clone()));
            }
        }
        Ok(plans)
    }
}
