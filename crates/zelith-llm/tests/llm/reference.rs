//! What transformers generated, and comparing a model with it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use zelith::Device;
use zelith_llm::{LanguageModel, Sampling};
use zelith_rigs::relative_error;

pub fn read<T: DeserializeOwned>(name: &str) -> T {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/llm/references");
    serde_json::from_slice(&std::fs::read(folder.join(format!("{name}.json"))).unwrap()).unwrap()
}

/// A greedy run in `f32`.
#[derive(Deserialize)]
pub struct Run {
    pub prompt: Vec<u32>,
    pub tokens: Vec<u32>,
    stride: usize,
    /// For some steps, every `stride`th logit.
    logits: BTreeMap<usize, Vec<f32>>,
}

impl Run {
    #[track_caller]
    pub fn assert_same_tokens(&self, model: &mut LanguageModel, count: usize) {
        let tokens = model.generate(&self.prompt, &Sampling::default()).unwrap().take(count);
        assert_eq!(tokens.map(Result::unwrap).collect::<Vec<_>>(), self.tokens[..count]);
        assert_eq!(model.report().host_ops, [""; 0]);
    }

    /// The largest relative error of the logits in the first `steps`, when the model is fed the
    /// reference's tokens: in a chunk up to the step before each recorded one, and then alone.
    pub fn error(&self, model: &mut LanguageModel, steps: usize) -> f64 {
        let sequence = [&self.prompt[..], &self.tokens].concat();
        model.truncate(0);
        let errors = self.logits.range(..steps).map(|(&step, want)| {
            let (start, end) = (model.history().len(), self.prompt.len() + step);
            let alone = if step == 0 { start } else { end - 1 };
            if alone > start {
                model.feed(&sequence[start..alone]).unwrap();
            }
            let got = model.feed(&sequence[alone..end]).unwrap();
            relative_error(&got.into_iter().step_by(self.stride).collect::<Vec<_>>(), want)
        });
        errors.max_by(f64::total_cmp).unwrap()
    }
}

pub fn gpu() -> Device {
    Device::gpu(0).unwrap()
}
