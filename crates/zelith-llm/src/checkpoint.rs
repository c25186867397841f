//! The table of embeddings and the head, which a model's files may hold once or twice.

use std::path::Path;

use zelith_files::{Checkpoint, Saved};

use crate::Result;

pub(crate) const EMBEDDINGS: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

/// The names of the files that hold a model's weights: `model.safetensors`, or in its absence
/// those that `model.safetensors.index.json` lists. They need not be in the folder yet.
pub fn weight_files(folder: impl AsRef<Path>) -> Result<Vec<String>> {
    Ok(zelith_files::weight_files(folder)?)
}

/// A table that is `tied` to the head may have been saved under either name.
pub(crate) fn open(folder: &Path, tied: bool) -> Result<Checkpoint> {
    let mut checkpoint = Checkpoint::open(folder)?;
    if tied {
        checkpoint.alias(EMBEDDINGS, HEAD);
    }
    Ok(checkpoint)
}

/// Whether there is a head that is no copy of the embeddings, as after fine-tuning it alone.
pub(crate) fn has_own_head(checkpoint: &Checkpoint, table: &Saved<'_>) -> Result<bool> {
    if !checkpoint.contains(HEAD) {
        return Ok(false);
    }
    let head = checkpoint.find(HEAD, table.shape())?;
    for rows in table.pieces() {
        if head.read(rows.clone())?.bytes() != table.read(rows)?.bytes() {
            return Ok(true);
        }
    }
    Ok(head.precision != table.precision)
}
