//! The one plan that serves every token until the cache is full.

use std::collections::HashMap;
use std::sync::Arc;

use zelith_cpu::Array;
use zelith_graph::{Graph, TokenGraph};
use zelith_ops::DType;

use super::{Decoder, MASK};
use crate::executable::Outputs;
use crate::executable::computation::Built;
use crate::executable::plans::{Compiled, Parallelism, planning_span};
use crate::execution::Input;
use crate::{Error, ErrorKind, Result};

/// The capacity that a cache starts with. Attention skips what is not in use.
const LEAST_CAPACITY: usize = 256;

/// The outcome of planning for one token, and what it holds for.
pub(super) struct TokenPlan {
    /// Or else why the model has none.
    compiled: Result<Arc<Compiled>, String>,
    capacity: usize,
    /// The name, type and shape of each input, with the mask at the capacity.
    inputs: Vec<(String, DType, Vec<usize>)>,
    /// The inputs whose values decided the graph.
    values_read: Vec<(String, Array)>,
    generation: u64,
}

impl TokenPlan {
    pub fn refusal(&self) -> Option<&str> {
        self.compiled.as_ref().err().map(String::as_str)
    }

    fn takes(&self, padded: &[(&str, Array)]) -> bool {
        let planned = self.inputs.iter().map(|(name, dtype, shape)| (&**name, *dtype, &**shape));
        let has_value = |(read, value): &(String, Array)| {
            padded.iter().any(|(name, array)| name == read && array == value)
        };
        planned.eq(padded.iter().map(|(name, array)| (*name, array.dtype(), array.shape())))
            && self.values_read.iter().all(has_value)
    }
}

impl Decoder {
    /// Runs one more token in place. `None` if the model cannot.
    pub(super) fn run_token(&mut self, inputs: &[(&str, Array)]) -> Result<Option<Outputs>> {
        let length = self.tokens() + 1;
        let plan = match self.token_plan.take() {
            Some(plan) if self.is_current(&plan, inputs)? => plan,
            earlier => {
                // A mistake in the inputs must not cost the plan.
                self.token_plan = earlier;
                self.plan_token(inputs)?
            }
        };
        let plan = self.token_plan.insert(plan);
        let Ok(compiled) = &plan.compiled else { return Ok(None) };

        let ports = &compiled.form.plan().inputs;
        for (place, feedback) in self.feedback.iter().enumerate() {
            self.cache.fit(place, plan.capacity, ports[feedback.past].dtype)?;
        }
        let padded = with_padded_mask(inputs, plan.capacity)?;
        let mut given = crate::executable::arrays(&padded);
        let past_names = self.feedback.iter().map(|it| self.executable.names[it.past].as_str());
        given.extend(past_names.zip(self.cache.tensors.iter_mut().map(Input::State)));
        let length_input = Array::from_slice(&[1], &[length as i32])?;
        let mut ordered = self.executable.in_order(given)?;
        ordered.push(Input::Array(&length_input));

        let outputs = self.executable.run_and_count(compiled, ordered)?;
        self.cache.tokens = length;
        Ok(Some(outputs))
    }

    fn is_current(&self, plan: &TokenPlan, inputs: &[(&str, Array)]) -> Result<bool> {
        Ok(self.tokens() < plan.capacity
            && plan.generation == self.executable.device.generation()
            && plan.takes(&with_padded_mask(inputs, plan.capacity)?))
    }

    fn plan_token(&self, inputs: &[(&str, Array)]) -> Result<TokenPlan> {
        let planning = planning_span();
        let generation = self.executable.device.generation();
        let mut values_read = Vec::new();
        // What fails at the true length is the caller's mistake, and no reason to run another way.
        let exact = self.build(inputs, self.tokens(), &mut values_read)?;

        // Some padding is always left, since the check would prove nothing without it.
        let least = (self.tokens() + 2).next_power_of_two();
        let mut capacity = least.max(LEAST_CAPACITY);
        let mut graph = self.in_place(&exact, inputs, capacity, &mut values_read);
        if graph.is_err() && least < capacity {
            // The model's own tables may be shorter.
            capacity = least;
            graph = self.in_place(&exact, inputs, capacity, &mut values_read);
        }
        let compiled = match graph {
            Ok(graph) => Ok(self.executable.compile_graph(&graph, Parallelism::None, planning)?),
            Err(error) if error.kind() == ErrorKind::LimitExceeded => return Err(error),
            Err(reason) => {
                if self.why_not_replayed().is_none() {
                    tracing::warn!("each token of this decoder takes a plan of its own: {reason}");
                }
                Err(reason.to_string())
            }
        };
        let padded = with_padded_mask(inputs, capacity)?.into_iter();
        let inputs = padded.map(|(name, x)| (name.to_owned(), x.dtype(), x.shape().to_vec()));
        Ok(TokenPlan { compiled, capacity, inputs: inputs.collect(), values_read, generation })
    }

    /// The graph that updates caches of `capacity` tokens, and computes what `exact` does.
    fn in_place(
        &self,
        exact: &Built,
        inputs: &[(&str, Array)],
        capacity: usize,
        values_read: &mut Vec<(String, Array)>,
    ) -> Result<Graph> {
        let token_graph = |built: &Built| match built {
            Built::Whole(graph) => Ok(TokenGraph::new(graph, &self.feedback)?),
            Built::FirstStage(_) => {
                Err(Error::Invalid("its data decides a shape or a branch".into()))
            }
        };
        let exact = token_graph(exact)?;
        let padded_inputs = with_padded_mask(inputs, capacity)?;
        let padded = token_graph(&self.build(&padded_inputs, capacity - 1, values_read)?)?;
        padded.require_same_as(by_name(&padded_inputs), &exact, by_name(inputs))?;
        Ok(padded.in_place(self.executable.options.precision)?)
    }

    /// Imports the model for these inputs and a past of `tokens`.
    fn build(
        &self,
        inputs: &[(&str, Array)],
        tokens: usize,
        values_read: &mut Vec<(String, Array)>,
    ) -> Result<Built> {
        let names = &self.executable.names;
        let pasts = (0..self.feedback.len()).map(|place| self.cache.signature(place, tokens));
        let pasts: Vec<_> = pasts.collect();
        let mut given: Vec<_> =
            inputs.iter().map(|(name, x)| (*name, x.dtype(), x.shape())).collect();
        for (feedback, (dtype, shape)) in self.feedback.iter().zip(&pasts) {
            given.push((&names[feedback.past], *dtype, shape));
        }
        self.executable.computation.build(&given, |index| {
            let array =
                inputs.iter().find(|(name, _)| *name == names[index]).map(|it| it.1.clone());
            values_read.extend(array.clone().map(|array| (names[index].clone(), array)));
            Ok(array)
        })
    }
}

fn by_name(inputs: &[(&str, Array)]) -> HashMap<String, Array> {
    inputs.iter().map(|(name, array)| (name.to_string(), array.clone())).collect()
}

/// The inputs, with zeros before each row of the mask to make it `capacity` long.
fn with_padded_mask<'a>(
    inputs: &[(&'a str, Array)],
    capacity: usize,
) -> Result<Vec<(&'a str, Array)>> {
    let mut inputs = inputs.to_vec();
    for (_, mask) in inputs.iter_mut().filter(|(name, _)| *name == MASK) {
        let (batch, size) = (mask.shape()[0], mask.dtype().size());
        let mut bytes = vec![0; batch * capacity * size];
        let rows = mask.bytes().chunks(mask.shape()[1] * size);
        for (padded, row) in bytes.chunks_mut(capacity * size).zip(rows) {
            padded[capacity * size - row.len()..].copy_from_slice(row);
        }
        *mask = Array::from_bytes(mask.dtype(), &[batch, capacity], bytes)?;
    }
    Ok(inputs)
}
