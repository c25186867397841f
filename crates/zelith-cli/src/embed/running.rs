//! What `embed` and `rerank` share: loading a model, and running texts through it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use indicatif::{ProgressBar, ProgressFinish};
use zelith_embed::{Error, Job, LoadOptions};

use super::fetch;
use super::texts::Text;
use crate::console;
use crate::hub::ModelFiles;
use crate::options::RunOptions;
use crate::output::{Destination, Staged};
use crate::profile::Subject;

const CUTS_SHOWN: usize = 5;

#[derive(clap::Args)]
pub struct EncoderOptions {
    /// The model's file to run, such as onnx/model_O2.onnx or model.safetensors [default: onnx/model.onnx, model.onnx, or else the safetensors]
    #[arg(long, value_name = "FILE", visible_alias = "onnx")]
    weights: Option<String>,
    /// Cut each text to this many tokens, special ones included [default: the model's limit]
    #[arg(long, value_name = "TOKENS")]
    max_length: Option<usize>,
    #[command(flatten)]
    pub running: RunOptions,
}

impl EncoderOptions {
    /// Fetches `model`, and returns its folder and how to load it.
    pub fn fetch(&self, model: &Path) -> Result<(PathBuf, LoadOptions)> {
        let folder = fetch::model(&ModelFiles::locate(model)?, self.weights.as_deref());
        let folder = folder.with_context(|| format!("cannot use {}", model.display()))?;
        let mut options = LoadOptions::default().precision(self.running.compile.precision);
        if let Some(file) = &self.weights {
            options = options.weights(file);
        }
        Ok((folder, options.max_length(self.max_length)))
    }

    /// Says which texts are cut, tunes, lets `run` do the job, and then profiles and stages the report.
    pub fn run<'a, T>(
        &self,
        job: zelith_embed::Result<Job<'_>>,
        texts: &[Text],
        report: Option<&'a Destination>,
        run: impl FnOnce(&Job<'_>, &dyn Fn(usize)) -> zelith_embed::Result<T>,
    ) -> Result<(T, Option<Staged<'a>>)> {
        let job = job.map_err(|error| explain(error, texts))?;
        note_cuts(&job, texts);
        let (executable, inputs) = job.longest().map_err(|error| explain(error, texts))?;
        let subject = Subject::Run(executable, &inputs);
        self.running.tuning.run(subject)?;
        let bar = if job.batches() > 1 {
            ProgressBar::new(texts.len() as u64)
        } else {
            ProgressBar::hidden()
        };
        let bar = bar.with_finish(ProgressFinish::AndClear);
        let results = run(&job, &|done| bar.inc(done as u64));
        drop(bar);
        let results = results.map_err(|error| explain(error, texts))?;
        Ok((results, self.running.review(subject, report)?))
    }
}

fn note_cuts(job: &Job<'_>, texts: &[Text]) {
    let cuts = texts.iter().zip(job.lengths()).filter_map(|(text, (_, cut))| Some((text, cut?)));
    let cuts: Vec<_> = cuts.collect();
    for (text, cut) in cuts.iter().take(CUTS_SHOWN) {
        console::note(format_args!("{} {cut}", text.place));
    }
    if cuts.len() > CUTS_SHOWN {
        console::note(format_args!("{} texts in all were cut", cuts.len()));
    }
}

/// The library numbers the texts, and knows no flags.
fn explain(error: Error, texts: &[Text]) -> anyhow::Error {
    match error {
        Error::Text { index, problem, .. } => anyhow!("{} {problem}", texts[index].place),
        Error::NotFinite { index, .. } => anyhow!(
            "the result for {} is not finite: the model's values overflow in this precision (use \
             --precision bf16 or f32), or its weights are damaged",
            texts[index].place
        ),
        // The GPU that failed is named by this error's type.
        Error::Device(error) => error.into(),
        other => other.into(),
    }
}
