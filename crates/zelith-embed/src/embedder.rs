//! Texts to vectors.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use zelith::Device;
use zelith_files::MAX_SIZE;

use crate::batch::Row;
use crate::config::Config;
use crate::error::require;
use crate::job::{Job, Pipeline};
use crate::network::Network;
use crate::pooling::PoolingConfig;
use crate::stages::Stage;
use crate::tokenizer::Tokenizer;
use crate::{Cut, LoadOptions, Pooling, Result};

/// A sentence model, which gives each text a vector. Threads may share it.
///
/// ```no_run
/// use zelith::Device;
/// use zelith_embed::{Embedder, LoadOptions};
///
/// let model = Embedder::load("e5-small-v2", &Device::auto(), &LoadOptions::default())?;
/// let query = model.embed_with_prompt("query: ", &["Where is the cat?"])?;
/// let passages = model.embed_with_prompt("passage: ", &["a kitten rested", "tax law"])?;
/// # Ok::<(), zelith_embed::Error>(())
/// ```
pub struct Embedder {
    pipeline: Pipeline,
    prompts: BTreeMap<String, String>,
    default_prompt: String,
    pools_prompt: bool,
    assumed_pooling: Option<Pooling>,
}

/// The vector of one text.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Embedding {
    /// It has unit length, unless [`LoadOptions::normalize`] was turned off.
    pub vector: Vec<f32>,
    /// How many tokens the model saw, with the prompt's and the special ones.
    pub tokens: usize,
    /// What was lost, if the text was too long.
    pub cut: Option<Cut>,
}

impl Embedder {
    /// Loads the model in a folder. Its first run builds the kernels and uploads the weights.
    pub fn load(folder: impl AsRef<Path>, device: &Device, options: &LoadOptions) -> Result<Self> {
        let config = Config::read(folder.as_ref())?;
        let (prompts, default_prompt) = config.prompts()?;
        let pooling = PoolingConfig::read(&config, options.pooling)?;
        let mut stages = Vec::new();
        if !config.pipeline.json["truncate_dim"].is_null() {
            stages.push(Stage::Truncate(config.pipeline.size("truncate_dim", MAX_SIZE, None)?));
        }
        stages.extend(options.normalize.then_some(Stage::Normalize));
        let tokenizer = Tokenizer::load(&config, options.max_length, false)?;
        let network = Network::of_embedder(&config, &pooling, device, options)?;
        let is_stated = options.pooling.is_some() || config.modules.pooling.is_some();
        let assumed_pooling = (!is_stated && network.pools_on_the_host()).then(|| pooling.modes[0]);
        let pipeline = Pipeline { tokenizer, network, stages };
        Ok(Self {
            pipeline,
            prompts,
            default_prompt,
            pools_prompt: pooling.includes_prompt,
            assumed_pooling,
        })
    }

    /// Embeds texts, each after the model's default prompt if it has one. A text that is too long
    /// is cut. Give many at once: they run in batches of similar length.
    pub fn embed(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Embedding>> {
        embeddings(&self.job(None, texts)?)
    }

    /// As [`embed`](Self::embed), with the model's prompt named `query` if it has one.
    pub fn embed_queries(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Embedding>> {
        self.embed_with_prompt(self.first_prompt(&["query"]), texts)
    }

    /// As [`embed`](Self::embed), for the texts that queries search. The prompt is the first that
    /// the model has of `document`, `passage` and `corpus`.
    pub fn embed_documents(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Embedding>> {
        self.embed_with_prompt(self.first_prompt(&["document", "passage", "corpus"]), texts)
    }

    fn first_prompt(&self, names: &[&str]) -> &str {
        names.iter().find_map(|name| self.prompts.get(*name)).unwrap_or(&self.default_prompt)
    }

    /// As [`embed`](Self::embed), with this text as the prompt. It may be empty.
    pub fn embed_with_prompt(
        &self,
        prompt: &str,
        texts: &[impl AsRef<str> + Sync],
    ) -> Result<Vec<Embedding>> {
        embeddings(&self.job(Some(prompt), texts)?)
    }

    /// Embeds texts that the model's own tokenizer has encoded, special tokens included. Nothing
    /// is added, and one that is empty or too long is refused.
    #[doc(hidden)]
    pub fn embed_tokens(&self, texts: &[impl AsRef<[u32]>]) -> Result<Vec<Embedding>> {
        let tokenizer = &self.pipeline.tokenizer;
        let rows = texts.iter().enumerate().map(|(index, it)| tokenizer.given(index, it.as_ref()));
        embeddings(&Job::new(&self.pipeline, rows.collect::<Result<_>>()?, 0))
    }

    /// The size of a vector. An ONNX file need not state it, so this runs the model on one token.
    pub fn dimensions(&self) -> Result<usize> {
        let row = Row { tokens: vec![0], types: Vec::new(), cut: None };
        Ok(Job::new(&self.pipeline, vec![row], 0).run(drop)?[0].len())
    }

    /// The most tokens of a text that count, special ones included.
    pub fn max_length(&self) -> usize {
        self.pipeline.tokenizer.length
    }

    /// The prompts that the model names, such as one for `query` and one for `document`.
    pub fn prompts(&self) -> &BTreeMap<String, String> {
        &self.prompts
    }

    /// The pooling in use, if no file states one. Exports to ONNX often leave `modules.json` behind.
    #[doc(hidden)]
    pub fn assumed_pooling(&self) -> Option<Pooling> {
        self.assumed_pooling
    }

    #[doc(hidden)]
    pub fn job(&self, prompt: Option<&str>, texts: &[impl AsRef<str> + Sync]) -> Result<Job<'_>> {
        let (prompt, tokenizer) =
            (prompt.unwrap_or(&self.default_prompt), &self.pipeline.tokenizer);
        let pools_all = self.pools_prompt || prompt.is_empty();
        let unpooled = if pools_all { 0 } else { tokenizer.prompt_length(prompt)? };
        require!(
            unpooled < tokenizer.length,
            "the prompt alone fills the model's {} tokens",
            tokenizer.length
        );
        Ok(Job::new(&self.pipeline, tokenizer.texts(prompt, texts)?, unpooled))
    }
}

fn embeddings(job: &Job<'_>) -> Result<Vec<Embedding>> {
    let results = job.run(drop)?.into_iter().zip(job.lengths());
    Ok(results.map(|(vector, (tokens, cut))| Embedding { vector, tokens, cut }).collect())
}

impl fmt::Debug for Embedder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embedder").field("max_length", &self.max_length()).finish_non_exhaustive()
    }
}
