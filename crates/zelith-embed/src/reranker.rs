//! Scores for how well texts answer a query.

use std::fmt;
use std::path::Path;

use zelith::Device;

use crate::config::Config;
use crate::job::{Job, Pipeline};
use crate::layers::Activation;
use crate::network::Network;
use crate::stages::Stage;
use crate::tokenizer::Tokenizer;
use crate::{Cut, Error, LoadOptions, Result};

/// A cross-encoder, which reads a query together with each text. Threads may share it.
pub struct Reranker {
    pipeline: Pipeline,
    default_prompt: String,
}

/// How well one text answers the query.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// Higher is better. It lies between 0 and 1, unless the model names another activation than
    /// the sigmoid.
    pub score: f32,
    /// How many tokens the model saw, with the query's and the special ones.
    pub tokens: usize,
    /// What was lost, if the query and the text were too long together.
    pub cut: Option<Cut>,
}

impl Reranker {
    /// Loads the model in a folder. Its first run builds the kernels and uploads the weights.
    pub fn load(folder: impl AsRef<Path>, device: &Device, options: &LoadOptions) -> Result<Self> {
        let config = Config::read(folder.as_ref())?;
        let (_, default_prompt) = config.prompts()?;
        let stages = vec![Stage::Activation(activation(&config)?)];
        let tokenizer = Tokenizer::load(&config, options.max_length, true)?;
        let network = Network::of_reranker(&config, device, options)?;
        Ok(Self { pipeline: Pipeline { tokenizer, network, stages }, default_prompt })
    }

    /// A score for each text, in the texts' own order. Of a query and a text that are too long
    /// together, the longer is cut first.
    pub fn score(&self, query: &str, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Score>> {
        Self::scores(&self.job(query, texts)?, drop)
    }

    /// The most tokens of a query and a text that count, special ones included.
    pub fn max_length(&self) -> usize {
        self.pipeline.tokenizer.length
    }

    #[doc(hidden)]
    pub fn job(&self, query: &str, texts: &[impl AsRef<str> + Sync]) -> Result<Job<'_>> {
        let rows = self.pipeline.tokenizer.pairs(&[&self.default_prompt, query].concat(), texts)?;
        Ok(Job::new(&self.pipeline, rows, 0))
    }

    #[doc(hidden)]
    pub fn scores(job: &Job<'_>, progress: impl FnMut(usize)) -> Result<Vec<Score>> {
        let score = |(labels, (tokens, cut)): (Vec<f32>, _)| match labels[..] {
            [score] => Ok(Score { score, tokens, cut }),
            _ => Err(Error::too_many_labels(labels.len())),
        };
        job.run(progress)?.into_iter().zip(job.lengths()).map(score).collect()
    }
}

/// sentence-transformers has kept it in three places, of which the newest counts.
fn activation(config: &Config) -> Result<Activation> {
    let nested = config.model.json["sentence_transformers"]["activation_fn"].as_str();
    let oldest = config.model.text("sbert_ce_default_activation_function")?;
    let name = config.pipeline.text("activation_fn")?.or(nested).or(oldest);
    name.map_or(Ok(Activation::Sigmoid), Activation::named)
}

impl fmt::Debug for Reranker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reranker").field("max_length", &self.max_length()).finish_non_exhaustive()
    }
}
