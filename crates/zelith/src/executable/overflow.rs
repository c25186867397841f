//! Tells the user where a lower precision has done more than round.

use std::collections::HashSet;
use std::sync::Mutex;

use zelith_cpu::Array;
use zelith_graph::{ConstantId, Plan};

use crate::Result;
use crate::cache::lock;

/// What an executable has checked and said, so that it says each thing once.
///
/// Reading an array uses the thread pool, so no lock is held meanwhile.
#[derive(Default)]
pub(super) struct OverflowWatch {
    weights_checked: Mutex<HashSet<ConstantId>>,
    outputs_reported: Mutex<HashSet<String>>,
    warnings: Mutex<Vec<String>>,
}

impl OverflowWatch {
    /// Warns of the weights that `plan` narrows to a type that cannot hold them.
    pub fn check_weights(&self, plan: &Plan) -> Result<()> {
        let Some(narrowing) = &plan.narrowing else { return Ok(()) };
        let mut spoilt = Vec::new();
        for (node, weights) in &narrowing.weights {
            if lock(&self.weights_checked).insert(weights.id()) {
                let harm = narrowing.precision.spoils(weights.load()?.magnitudes().largest);
                spoilt.extend(harm.map(|harm| format!("the weights of node {node:?} {harm}")));
            }
        }
        match &spoilt[..] {
            [] => {}
            [only] => tracing::warn!("{only}"),
            [first, rest @ ..] => tracing::warn!("{first} ({} more are spoilt too)", rest.len()),
        }
        lock(&self.warnings).extend(spoilt);
        Ok(())
    }

    /// Warns of the outputs that are not finite after `plan` has narrowed some operand.
    pub fn check_outputs(&self, plan: &Plan, outputs: &[Array]) {
        let Some(narrowing) = &plan.narrowing else { return };
        for (port, array) in plan.outputs.iter().zip(outputs) {
            let name = &port.name;
            if !array.dtype().is_float() || lock(&self.outputs_reported).contains(name) {
                continue;
            }
            let count = array.magnitudes().non_finite;
            if count > 0 && lock(&self.outputs_reported).insert(name.clone()) {
                let (precision, wider) = (narrowing.precision, narrowing.precision.wider());
                let warning = format!(
                    "{count} of the {} values of output {name:?} are NaN or infinite. Unless the \
                     model means them to be, an operand overflowed in {precision}: use the \
                     precision {wider}",
                    array.len()
                );
                tracing::warn!("{warning}");
                lock(&self.warnings).push(warning);
            }
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }
}
