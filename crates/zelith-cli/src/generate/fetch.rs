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
    zelith_llm::weight_files(folder)?.iter().try_for_each(|name| files.find(name).map(drop))?;
    files.tidy();
    Ok(())
}
