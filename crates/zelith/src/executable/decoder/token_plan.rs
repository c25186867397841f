//! The one plan that serves every token until the cache is full.

use std::collections::HashMap;
use std::sync::Arc;

use zelith_cpu::Array;
use zelith_graph::{Graph, Padding, TokenGraph};
use zelith_ops::DType;

use super::{Decoder, MASK};
use crate::error::invalid;
use crate::executable::Outputs;
use crate::executable::compiled::{Compiled, Parallelism, planning_span};
use crate::executable::computation::{Built, signatures_of};
use crate::execution::Input;
use crate::{ErrorKind, Result};

/// The capacity that a cache starts with. Attention skips what is not in use.
const USUAL_CAPACITY: usize = 256;

/// How many tokens a cache can hold, and where the model takes those that it lacks.
#[derive(Clone, Copy)]
struct Room {
    capacity: usize,
    padding: Padding,
}

impl Room {
    /// The inputs, with zeros in each row of the mask to make it as long as the cache.
    fn padded<'a>(self, inputs: &[(&'a str, Array)]) -> Result<Vec<(&'a str, Array)>> {
        let mut inputs = inputs.to_vec();
        for (_, mask) in inputs.iter_mut().filter(|(name, _)| *name == MASK) {
            let (batch, size) = (mask.shape()[0], mask.dtype().size());
            let (given, width) = (mask.shape()[1] * size, self.capacity * size);
            let first = if self.padding == Padding::Left { width - given } else { 0 };
            let mut bytes = vec![0; batch * width];
            for (padded, row) in bytes.chunks_mut(width).zip(mask.bytes().chunks(given)) {
                padded[first..][..given].copy_from_slice(row);
            }
            *mask = Array::from_bytes(mask.dtype(), &[batch, self.capacity], bytes)?;
        }
        Ok(inputs)
    }
}

/// The outcome of planning for one token, and what it holds for.
pub(super) struct TokenPlan {
    /// Or else why the model has none.
    compiled: Result<Arc<Compiled>, String>,
    room: Room,
    /// The name, type and shape of each input, with the mask at the capacity.
    inputs: Vec<(String, DType, Vec<usize>)>,
    /// The inputs whose values decided the graph.
    values_read: Vec<(String, Array)>,
    generation: u64,
    /// The length of the past that it was made for.
    first_past: usize,
}

impl TokenPlan {
    pub fn refusal(&self) -> Option<&str> {
        self.compiled.as_ref().err().map(String::as_str)
    }

    fn takes(&self, padded: &[(&str, Array)]) -> bool {
        let planned = self.inputs.iter().map(|(name, dtype, shape)| (&**name, *dtype, &**shape));
        planned.eq(signatures_of(padded)) && self.changed_value(padded).is_none()
    }

    /// An input that decided the graph, and now has another value.
    fn changed_value(&self, padded: &[(&str, Array)]) -> Option<&str> {
        let has_changed = |(read, value): &&(String, Array)| {
            !padded.iter().any(|(name, array)| name == read && array == value)
        };
        self.values_read.iter().find(has_changed).map(|(name, _)| name.as_str())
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
            self.cache.fit(place, plan.room.capacity, ports[feedback.past].dtype)?;
        }
        let padded = plan.room.padded(inputs)?;
        let padded = self.executable.with_next_key(&padded);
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
        Ok(self.tokens() < plan.room.capacity
            && plan.generation == self.executable.device.generation()
            && plan.takes(&plan.room.padded(inputs)?))
    }

    fn plan_token(&self, inputs: &[(&str, Array)]) -> Result<TokenPlan> {
        let planning = planning_span();
        let generation = self.executable.device.generation();
        let mut values_read = Vec::new();
        // What fails at the true length is the caller's mistake, and no reason to run another way.
        let exact = self.build(inputs, self.tokens(), &mut values_read)?;

        // Some padding is always left, since the check would prove nothing without it.
        let least = (self.tokens() + 2).next_power_of_two();
        let in_place = self.require_lasting_values(inputs);
        let in_place =
            in_place.and_then(|()| self.in_place(&exact, inputs, least, &mut values_read));
        let (compiled, room) = match in_place {
            Ok((graph, room)) => {
                (Ok(self.executable.compile_graph(&graph, Parallelism::None, planning)?), room)
            }
            Err(error) if error.kind() == ErrorKind::LimitExceeded => return Err(error),
            Err(reason) => {
                if self.why_not_replayed().is_none() {
                    tracing::warn!("each token of this decoder takes a plan of its own: {reason}");
                }
                // It is tried again only when the length has doubled.
                values_read.clear();
                (Err(reason.to_string()), Room { capacity: least, padding: Padding::Left })
            }
        };
        let (padded, first_past) = (room.padded(inputs)?.into_iter(), self.tokens());
        let inputs = padded.map(|(name, x)| (name.to_owned(), x.dtype(), x.shape().to_vec()));
        Ok(TokenPlan {
            compiled,
            room,
            inputs: inputs.collect(),
            values_read,
            generation,
            first_past,
        })
    }

    /// Fails if the last plan served one token only, because of a value that its graph rests on.
    fn require_lasting_values(&self, inputs: &[(&str, Array)]) -> Result<()> {
        let is_new = |plan: &&TokenPlan| {
            plan.first_past + 1 == self.tokens() && self.tokens() < plan.room.capacity
        };
        let Some(plan) = self.token_plan.as_ref().filter(is_new) else { return Ok(()) };
        match plan.changed_value(&plan.room.padded(inputs)?) {
            Some(name) => Err(invalid!("the value of {name:?} decides its graph")),
            None => Ok(()),
        }
    }

    /// The graph that updates caches of at least `least` tokens, and computes what `exact` does.
    fn in_place(
        &self,
        exact: &Built,
        inputs: &[(&str, Array)],
        least: usize,
        values_read: &mut Vec<(String, Array)>,
    ) -> Result<(Graph, Room)> {
        let mut import = |inputs: &[(&str, Array)], columns, padding: Padding| {
            let built = self.build(inputs, padding.past_length(columns), values_read)?;
            self.token_graph(&built, padding)
        };
        let (exact, padding) = match self.token_graph(exact, Padding::Left) {
            Ok(exact) => (exact, Padding::Left),
            Err(reason) => {
                let exact = import(inputs, self.tokens() + 1, Padding::Right);
                (exact.map_err(|_| reason)?, Padding::Right)
            }
        };
        let mut with_capacity = |capacity| -> Result<_> {
            let room = Room { capacity, padding };
            let padded_inputs = room.padded(inputs)?;
            let padded = import(&padded_inputs, capacity, padding)?;
            padded.require_same_as(by_name(&padded_inputs), &exact, by_name(inputs))?;
            Ok((padded.in_place(self.executable.options.precision)?, room))
        };
        match with_capacity(least.max(USUAL_CAPACITY)) {
            // The model's own tables may be shorter.
            Err(_) if least < USUAL_CAPACITY => with_capacity(least),
            outcome => outcome,
        }
    }

    fn token_graph(&self, built: &Built, padding: Padding) -> Result<TokenGraph> {
        let Built::Whole(graph) = built else {
            return Err(invalid!("its data decides a shape or a branch"));
        };
        Ok(TokenGraph::new(graph, &self.feedback, padding)?)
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
        let mut given = signatures_of(inputs);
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
