//! The part of a model that the device runs: an ONNX file, or an encoder built from safetensors.

use zelith::{Device, Executable, Options};
use zelith_files::Checkpoint;

use crate::batch::{Batch, Inputs};
use crate::config::Config;
use crate::encoder::{self, Architecture, Encoder};
use crate::onnx::{self, Exported};
use crate::pooling::PoolingConfig;
use crate::stages::{Stage, rows_of};
use crate::{Error, LoadOptions, ModelKind, Pooling, Result};

/// The outputs of an ONNX file that have been through all of the model's modules.
const EMBEDDING: &str = "sentence_embedding";
const SCORES: &str = "logits";

pub(crate) struct Network {
    source: Source,
    /// What is left to do with the pooled vectors.
    stages: Vec<Stage>,
}

enum Source {
    Built(Encoder),
    /// The host pools the vectors of its tokens.
    Tokens(Exported, Vec<Pooling>),
    /// This output has a row for each text.
    Finished(Exported, &'static str),
}

impl Network {
    pub fn of_embedder(
        config: &Config,
        pooling: &PoolingConfig,
        device: &Device,
        options: &LoadOptions,
    ) -> Result<Self> {
        let exported = exported(config, device, options)?;
        let only_scores = exported.as_ref().is_none_or(|it| it.executable.outputs().len() == 1);
        if only_scores && ModelKind::of(&config.folder)? == Some(ModelKind::Reranker) {
            return Err(Error::Unsupported(format!(
                "{} is a cross-encoder, which gives scores and no embeddings: rerank with it",
                config.folder.display()
            )));
        }
        // The file's own pooling can be neither replaced nor told where a prompt ends.
        let is_own = options.pooling.is_none() && pooling.includes_prompt;
        match exported {
            Some(exported) if is_own && exported.gives(EMBEDDING) => {
                Ok(Self { source: Source::Finished(exported, EMBEDDING), stages: Vec::new() })
            }
            _ => Self::of_modules(config, exported, &pooling.modes, device, options),
        }
    }

    pub fn of_reranker(config: &Config, device: &Device, options: &LoadOptions) -> Result<Self> {
        let refusal = || {
            Err(Error::Unsupported(format!(
                "{} is not a cross-encoder: it has no head that scores a pair of texts",
                config.folder.display()
            )))
        };
        let kind = ModelKind::of(&config.folder)?;
        match exported(config, device, options)? {
            Some(exported) if exported.gives(SCORES) => {
                Ok(Self { source: Source::Finished(exported, SCORES), stages: Vec::new() })
            }
            _ if kind != Some(ModelKind::Reranker) => refusal(),
            exported if config.modules.pooling.is_some() => {
                let pooling = PoolingConfig::read(config, None)?;
                Self::of_modules(config, exported, &pooling.modes, device, options)
            }
            Some(_) => refusal(),
            None => {
                let (architecture, checkpoint) = open(config)?;
                let stages = encoder::classifier(&checkpoint, &architecture)?;
                let encoder =
                    Encoder::load(architecture, &checkpoint, &[Pooling::Cls], device, options)?;
                Ok(Self { source: Source::Built(encoder), stages })
            }
        }
    }

    fn of_modules(
        config: &Config,
        exported: Option<Exported>,
        pooling: &[Pooling],
        device: &Device,
        options: &LoadOptions,
    ) -> Result<Self> {
        let stages = Stage::of_modules(config)?;
        let source = match exported {
            Some(exported) => Source::Tokens(exported, pooling.to_vec()),
            None => {
                let (architecture, checkpoint) = open(config)?;
                Source::Built(Encoder::load(architecture, &checkpoint, pooling, device, options)?)
            }
        };
        Ok(Self { source, stages })
    }

    pub fn is_exported(&self) -> bool {
        !matches!(self.source, Source::Built(_))
    }

    /// Whether an ONNX file's tokens are pooled here, and not in the file.
    pub fn pools_on_the_host(&self) -> bool {
        matches!(self.source, Source::Tokens(..))
    }

    pub fn prepare(&self, batch: &Batch<'_>) -> Result<(&Executable, Inputs)> {
        match &self.source {
            Source::Built(encoder) => Ok((&encoder.executable, encoder.inputs(batch)?)),
            Source::Tokens(exported, _) | Source::Finished(exported, _) => {
                Ok((&exported.executable, exported.inputs(batch)?))
            }
        }
    }

    /// A vector for each row, and the stages that it has yet to go through.
    pub fn run(&self, batch: &Batch<'_>) -> Result<(Vec<Vec<f32>>, &[Stage])> {
        let (executable, inputs) = self.prepare(batch)?;
        let outputs = executable.run(&inputs)?;
        let vectors = match &self.source {
            Source::Built(_) => rows_of(&outputs[0])?,
            Source::Tokens(_, modes) => onnx::pool(&outputs, batch, modes)?,
            Source::Finished(_, name) => onnx::pooled(&outputs, batch, name)?,
        };
        Ok((vectors, &self.stages))
    }
}

fn exported(config: &Config, device: &Device, options: &LoadOptions) -> Result<Option<Exported>> {
    let compiling = Options::default().precision(options.precision);
    let path = config.onnx_file(options.weights.as_deref())?;
    path.map(|path| Exported::load(&path, device, &compiling)).transpose()
}

fn open(config: &Config) -> Result<(Architecture, Checkpoint)> {
    Ok((Architecture::read(&config.model)?, Checkpoint::open(&config.encoder_folder())?))
}
