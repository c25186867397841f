//! An ONNX decoder whose past keys and values stay on the device.

mod cache;
mod ports;
mod token_plan;

use std::fmt;

use zelith_cpu::Array;
use zelith_graph::Feedback;

use super::{Executable, Outputs};
use crate::error::invalid;
use crate::{Result, Tensor};
use cache::KvCache;
use token_plan::TokenPlan;

/// The input that has a column for each token, past ones included.
const MASK: &str = "attention_mask";

/// A decoder whose `present` outputs are bound to its `past` inputs, and stay on the device.
///
/// A run takes the model's other inputs, just as onnxruntime would, and gives its other outputs.
/// A run of one token writes into a KV cache in place and is one replay, whatever the length.
/// Others, such as the prompt, are planned for their own sizes.
///
/// ```no_run
/// use zelith::{Array, Decoder, Device, Model, Options};
///
/// let executable = Device::auto().compile(Model::load("model.onnx")?, &Options::default())?;
/// let mut decoder = Decoder::new(executable)?;
/// let row = |values: Vec<i64>| Array::from_vec(&[1, values.len()], values);
/// let mut tokens = vec![504, 3575, 282];
/// for _ in 0..40 {
///     let (past, total) = (decoder.tokens(), decoder.tokens() + tokens.len());
///     let outputs = decoder.run(&[
///         ("input_ids", row(tokens)?),
///         ("attention_mask", row(vec![1; total])?),
///         ("position_ids", row((past as i64..total as i64).collect())?),
///     ])?;
///     let logits = outputs["logits"].to_vec::<f32>()?;
///     let last = &logits[logits.len() - outputs["logits"].shape()[2]..];
///     let best = (0..last.len()).max_by(|&a, &b| last[a].total_cmp(&last[b]));
///     tokens = vec![best.unwrap_or(0) as i64];
/// }
/// # Ok::<(), zelith::Error>(())
/// ```
pub struct Decoder {
    executable: Executable,
    feedback: Vec<Feedback>,
    cache: KvCache,
    token_plan: Option<TokenPlan>,
}

impl Decoder {
    /// Binds each output whose name starts with `present` to the input that has `past_key_values`
    /// or `past` in that word's place, as exporters name them.
    pub fn new(executable: Executable) -> Result<Self> {
        let feedback = ports::by_convention(&executable)?;
        Self::around(executable, feedback)
    }

    /// Binds these pairs of an output and an input. Each input is `[batch, heads, tokens, size]`,
    /// with `heads` and `size` fixed by the model.
    pub fn with_bindings(executable: Executable, pairs: &[(&str, &str)]) -> Result<Self> {
        let feedback = ports::by_name(&executable, pairs)?;
        Self::around(executable, feedback)
    }

    fn around(executable: Executable, feedback: Vec<Feedback>) -> Result<Self> {
        let cache = KvCache::new(feedback.iter().map(|it| &executable.inputs[it.past]))?;
        Ok(Self { executable, feedback, cache, token_plan: None })
    }

    /// The executable, whose [report](Executable::report) counts the decoder's runs.
    pub fn executable(&self) -> &Executable {
        &self.executable
    }

    /// How many past tokens it holds.
    pub fn tokens(&self) -> usize {
        self.cache.tokens
    }

    /// Forgets all but the first `tokens`. After 0, the next run may have another batch size.
    pub fn truncate(&mut self, tokens: usize) {
        self.cache.tokens = self.cache.tokens.min(tokens);
    }

    /// Why a token cannot be one replay, once a run has shown that. The results are the same, but
    /// each length then takes a plan of its own, and copies the past on the device.
    pub fn why_not_replayed(&self) -> Option<&str> {
        self.token_plan.as_ref()?.refusal()
    }

    /// Runs on the inputs that are not bound, and returns the outputs that are not.
    ///
    /// A run that fails adds no token.
    pub fn run(&mut self, inputs: &[(&str, Array)]) -> Result<Outputs> {
        let device = self.executable.device.name();
        let _span = tracing::debug_span!("Decoder::run", device).entered();
        if let Some((name, _)) = inputs.iter().find(|(name, _)| self.past_named(name).is_some()) {
            return Err(invalid!("the input {name:?} is bound: leave it out"));
        }
        let batch = new_tokens(inputs).map_or(1, |[batch, _]| batch);
        self.cache.require_batch(batch)?;
        if self.is_one_more_token(inputs)
            && let Some(outputs) = self.run_token(inputs)?
        {
            return Ok(outputs);
        }
        self.run_at_own_size(inputs, batch)
    }

    /// The place in the cache of the bound input of this name.
    fn past_named(&self, name: &str) -> Option<usize> {
        self.feedback.iter().position(|it| self.executable.names[it.past] == name)
    }

    fn is_one_more_token(&self, inputs: &[(&str, Array)]) -> bool {
        let Some([batch, 1]) = new_tokens(inputs) else { return false };
        let mut masks = inputs.iter().filter(|(name, _)| *name == MASK);
        self.tokens() > 0 && masks.all(|(_, mask)| mask.shape() == [batch, self.tokens() + 1])
    }

    /// Runs the model as it was written, with each present as the next past.
    fn run_at_own_size(&mut self, inputs: &[(&str, Array)], batch: usize) -> Result<Outputs> {
        let Executable { device, names, .. } = &self.executable;
        let uploaded = inputs.iter().map(|(name, x)| Ok((*name, Tensor::from_array(device, x)?)));
        let mut given = uploaded.collect::<Result<Vec<_>>>()?;
        let past_names = self.feedback.iter().map(|it| names[it.past].as_str());
        given.extend(past_names.zip(self.cache.pasts(device, batch)?));
        let given: Vec<_> = given.iter().map(|(name, tensor)| (*name, tensor)).collect();
        let results = self.executable.run_on_device(&given)?;

        let (mut names, mut arrays) = (Vec::new(), Vec::new());
        for (place, (name, tensor)) in results.iter().enumerate() {
            if self.feedback.iter().all(|it| it.present != place) {
                names.push(name.to_owned());
                arrays.push(tensor.to_array()?);
            }
        }
        self.cache.replace(self.feedback.iter().map(|it| results[it.present].clone()).collect())?;
        Ok(Outputs::named(names.into_iter(), arrays))
    }
}

/// The batch size and the number of new tokens, from their ids or embeddings.
fn new_tokens(inputs: &[(&str, Array)]) -> Option<[usize; 2]> {
    let named = inputs.iter().filter(|(name, _)| ["input_ids", "inputs_embeds"].contains(name));
    let others = inputs.iter().filter(|(name, _)| *name != MASK);
    named.chain(others).find_map(|(_, array)| array.shape().first_chunk().copied())
}

impl fmt::Debug for Decoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Decoder");
        fields.field("executable", &self.executable).field("tokens", &self.tokens());
        fields.finish_non_exhaustive()
    }
}
