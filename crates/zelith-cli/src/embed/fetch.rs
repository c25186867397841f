//! Brings an encoder's files into one folder: the small ones first, and of its weights only those
//! that will run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use zelith_embed::{Config, ModelKind, Modules};

use crate::hub::ModelFiles;
use crate::in_use::folder_of;

const TOKENIZER: &str = zelith_files::names::TOKENIZER;

/// What a model is for, from its small files alone. `None` if it neither embeds nor reranks.
pub fn kind(files: &ModelFiles) -> Result<Option<ModelKind>> {
    let mut found = None;
    for file in ModelKind::FILES {
        found = files.optional(file)?.or(found);
    }
    match found {
        Some(file) => Ok(ModelKind::of(folder_of(&file))?),
        // An exported encoder needs no settings.
        None => Ok(files.optional(TOKENIZER)?.map(|_| ModelKind::Embedder)),
    }
}

/// The folder of an embedder or a reranker, ready to load with the chosen `weights`.
pub fn model(files: &ModelFiles, weights: Option<&str>) -> Result<PathBuf> {
    // This comes first, so that a model that cannot be had fails before each optional file warns.
    let first = match files.find(TOKENIZER)? {
        Some(tokenizer) => tokenizer,
        None => files.find(Modules::FILE)?.context(
            "it has no tokenizer.json: it needs that, and onnx/model.onnx, model.onnx or \
             model.safetensors",
        )?,
    };
    let folder = folder_of(&first);
    files.optional(Modules::FILE)?;
    let modules = Modules::read(folder)?;
    files.require(&[&format!("{}{TOKENIZER}", modules.transformer)])?;
    for file in Config::files(&modules) {
        files.optional_settings(&file)?;
    }
    if let Some(file) = Config::read(folder)?.older_file() {
        files.optional_settings(&file)?;
    }
    encoder(files, folder, &modules.transformer, weights)?;
    // Loading refuses a module that lacks its weights, unless an ONNX file holds them too.
    for module in modules.with_weights() {
        files.optional(&format!("{module}{}", Config::SAFETENSORS[0]))?;
    }
    files.tidy();
    Ok(folder.to_owned())
}

/// Fetches the weights of the encoder, whose files start with `prefix`.
fn encoder(files: &ModelFiles, folder: &Path, prefix: &str, chosen: Option<&str>) -> Result<()> {
    let (config, mut advice) = (Config::read(folder)?, String::new());
    let mut candidates = Config::weight_files(chosen)?;
    if let Err(why) = config.check_architecture() {
        candidates.retain(|file| !Config::SAFETENSORS.contains(file));
        if candidates.is_empty() {
            return Err(why.into());
        }
        if chosen.is_none() {
            advice = format!(", and {why}");
        }
    }
    let candidates: Vec<String> = candidates.iter().map(|file| format!("{prefix}{file}")).collect();
    let candidates: Vec<&str> = candidates.iter().map(String::as_str).collect();
    // A failure of the hub has a cause. Mere absence has none.
    let path = files.require(&candidates).map_err(|error| match error.source() {
        Some(_) => error,
        None => anyhow!("{error}{advice}{}", config.choices()),
    })?;
    if path.extension().is_some_and(|extension| extension == "onnx") {
        return files.require_onnx(&candidates).map(drop);
    }
    files.find_shards(folder, prefix)
}
