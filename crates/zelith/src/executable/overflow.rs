//! Tells the user where a lower precision has done more than round.

use std::collections::HashSet;
use std::sync::Mutex;

use zelith_cpu::Array;
use zelith_error::lock;
use zelith_graph::{ConstantId, Narrowing, Plan};
use zelith_onnx::stage::Operand;

use super::Outputs;
use crate::Result;

/// What an executable has checked and said, so that it says each thing once.
///
/// Reading an array uses the thread pool, so no lock is held meanwhile.
#[derive(Default)]
pub(super) struct OverflowWatch {
    weights_checked: Mutex<HashSet<ConstantId>>,
    values_reported: Mutex<HashSet<String>>,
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

    /// Warns of the outputs that are not finite after some operand was narrowed.
    pub fn check_outputs(&self, narrowing: &Narrowing, outputs: &Outputs) {
        for (name, array) in outputs.iter() {
            self.check_finite(narrowing, format!("output {name:?}"), array);
        }
    }

    /// The same for what the host reads for a node, whose results may well be finite all the same.
    pub fn check_operands(
        &self,
        narrowing: &Narrowing,
        node: &str,
        operands: &[Operand],
        arrays: &[Array],
    ) {
        for (operand, array) in operands.iter().zip(arrays) {
            if !matches!(operand, Operand::Constant(_)) {
                self.check_finite(narrowing, format!("an operand of node {node:?}"), array);
            }
        }
    }

    fn check_finite(&self, narrowing: &Narrowing, what: String, array: &Array) {
        if !array.dtype().is_float() || lock(&self.values_reported).contains(&what) {
            return;
        }
        let count = array.magnitudes().non_finite;
        if count > 0 && lock(&self.values_reported).insert(what.clone()) {
            let (precision, wider) = (narrowing.precision, narrowing.precision.wider());
            let warning = format!(
                "{count} of the {} values of {what} are NaN or infinite. Unless the model means \
                 them to be, an operand overflowed in {precision}: use the precision {wider}",
                array.len()
            );
            tracing::warn!("{warning}");
            lock(&self.warnings).push(warning);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }
}
