//! Brings a model's files into one folder, the small ones first.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::hub::ModelFiles;

/// Returns the folder that all of the model's files go to.
pub fn configuration(files: &ModelFiles) -> Result<PathBuf> {
    let config = files.require(&["config.json"])?;
    files.optional("generation_config.json")?;
    Ok(config.parent().context("config.json lies in no folder")?.to_owned())
}

pub fn tokenizer(files: &ModelFiles) -> Result<()> {
    files.require(&["tokenizer.json"])?;
    files.optional("tokenizer_config.json")?;
    files.optional("special_tokens_map.json")?;
    files.optional("chat_template.jinja").map(drop)
}

/// A shard that the model lacks is left for loading to refuse.
pub fn weights(files: &ModelFiles, folder: &Path) -> Result<()> {
    files.require(&["model.safetensors", "model.safetensors.index.json"])?;
    zelith_llm::weight_files(folder)?.iter().try_for_each(|name| files.find(name).map(drop))
}

/// The files of a model that is given as a folder, which no output may replace.
pub fn files_in(model: &Path) -> Vec<PathBuf> {
    let small = [
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "chat_template.jinja",
        "model.safetensors.index.json",
    ];
    let weights = zelith_llm::weight_files(model).unwrap_or_default();
    let paths = weights.iter().map(String::as_str).chain(small).map(|name| model.join(name));
    paths.filter(|path| path.exists()).collect()
}
