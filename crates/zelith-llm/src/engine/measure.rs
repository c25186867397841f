//! Reports, profiles and tuning of the step that takes one token.

use zelith::{Array, NodeTime, Report, Tuning};

use super::stage::Stage;
use super::{Engine, Session};
use crate::Result;
use crate::graph::Batch;

impl Engine {
    /// An account of the steps that took one token of one session, summed over the GPUs that share
    /// the model. `host_ops` covers prompts and batches too.
    pub fn report(&self) -> Report {
        let mut total = self.stages[0].report();
        for report in self.stages[1..].iter().map(Stage::report) {
            total.launches += report.launches;
            total.kernels_compiled += report.kernels_compiled;
            total.arena_bytes += report.arena_bytes;
            total.scratch_bytes += report.scratch_bytes;
            total.weight_bytes += report.weight_bytes;
            total.median_ms += report.median_ms;
            total.host_ops.extend(report.host_ops);
            total.precision_warnings.extend(report.precision_warnings);
        }
        total.host_ops.sort();
        total.host_ops.dedup();
        total.device = self.device.name().to_owned();
        total.precision_warnings.extend_from_slice(&self.precision_warnings);
        total
    }

    /// Finds and stores the fastest kernels for a step that takes one token of one session, as
    /// [`Executable::tune`](zelith::Executable::tune) does.
    pub(crate) fn tune(&self, mut progress: impl FnMut(usize, usize)) -> Result<Vec<Tuning>> {
        let mut results = Vec::new();
        for stage in &self.stages {
            results.extend(stage.decode.tune(&[], &mut progress)?);
        }
        Ok(results)
    }

    /// The time of each node in a step at the session's position.
    pub(crate) fn profile(&self, session: Session) -> Result<Vec<NodeTime>> {
        self.rehearse(session, |stage, inputs| {
            stage.decode.profile_with_state(inputs, &stage.tensors)
        })
    }

    /// What `measure` finds in each stage, given the inputs of such a step.
    pub(crate) fn rehearse<T>(
        &self,
        session: Session,
        mut measure: impl FnMut(&Stage, &[(&str, Array)]) -> zelith::Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        let step = Batch::ONE_TOKEN.input(&self.storage, &[self.cache.rehearsal(session.text)])?;
        let mut found = Vec::new();
        for stage in &self.stages {
            found.extend(measure(stage, &stage.stand_in_inputs(&step)?)?);
        }
        Ok(found)
    }
}
