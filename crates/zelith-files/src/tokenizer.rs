//! `tokenizer.json`.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;
use tokenizers::Tokenizer;
use tokenizers::normalizers::Precompiled;

use crate::text::{missing, read_text};
use crate::{Error, Result};

/// The library panics on a syntax error inside the decoder, and on a damaged `Precompiled`
/// normalizer. Reading this first finds both.
#[derive(Deserialize)]
struct Outline {
    #[serde(default)]
    normalizer: Value,
    #[serde(default, rename = "decoder")]
    _decoder: Value,
}

/// The tokenizer in a model's folder.
pub fn read_tokenizer(path: &Path) -> Result<Tokenizer> {
    let text = read_text(path)?.ok_or_else(|| missing(path))?;
    let outline = serde_json::from_str::<Outline>(&text);
    outline.and_then(|it| check(&it.normalizer)).map_err(|error| Error::new(path, error))?;
    text.parse().map_err(|error| Error::new(path, error))
}

fn check(normalizer: &Value) -> serde_json::Result<()> {
    if normalizer["type"] == "Precompiled" {
        serde_json::from_str::<Precompiled>(&normalizer.to_string())?;
    }
    normalizer["normalizers"].as_array().into_iter().flatten().try_for_each(check)
}
