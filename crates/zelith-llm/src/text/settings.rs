//! A folder's `tokenizer_config.json`.

use std::path::Path;

use serde_json::{Map, Value};
use zelith_files::{names, read_json};

use crate::Result;

/// Older versions of transformers, which wrote no `added_tokens_decoder`, named the special tokens
/// in a file of their own.
pub(super) fn read_settings(folder: &Path) -> Result<Value> {
    let read = |name| read_json::<Map<_, _>>(&folder.join(name)).map(Option::unwrap_or_default);
    let mut settings = read(names::TOKENIZER_CONFIG)?;
    if !settings.contains_key("added_tokens_decoder") {
        settings.extend(read(names::SPECIAL_TOKENS)?);
    }
    Ok(settings.into())
}

/// Settings give a token as its text, or as an object that holds it.
pub(super) fn token_text(token: &Value) -> Option<&str> {
    token.as_str().or(token["content"].as_str())
}
