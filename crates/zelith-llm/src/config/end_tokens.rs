//! The tokens that end an answer. A GGUF file has keys for three, so the rest are known by their names.

use std::collections::HashMap;
use std::path::Path;

use zelith_gguf::{Header, Value};

use crate::Result;
use crate::settings::settings_under;

const KEYS: [&str; 6] = [
    "eos_token_id",
    "eot_token_id",
    "eom_token_id",
    "fim_pad_token_id",
    "fim_rep_token_id",
    "fim_sep_token_id",
];

const END_OF_TURN: [&str; 19] = [
    "</s>",
    "<EOT>",
    "<end_of_turn>",
    "<end_of_utterance>",
    "<eos>",
    "<turn|>",
    "<|call|>",
    "<|end_of_text|>",
    "<|endoftext|>",
    "<|end|>",
    "<|eom_id|>",
    "<|eot_id|>",
    "<|eot|>",
    "<|im_end|>",
    "<|return|>",
    "<|tool_response>",
    "<｜end▁of▁sentence｜>",
    "[EOS]",
    "[EOT]",
];

/// A model that fills in code ends with padding, or by starting another file or repository.
const END_OF_FILE: [&str; 11] = [
    "<PAD>",
    "<REPO>",
    "<fim-pad>",
    "<fim-repo>",
    "<fim_pad>",
    "<reponame>",
    "<|file_sep|>",
    "<|fim_pad|>",
    "<|fim_repo|>",
    "<|repo_name|>",
    "[PAD]",
];

/// In `token_type`, a token that is ordinary text.
const NORMAL: f64 = 1.0;

/// Their ids in a GGUF file, in order.
pub(crate) fn end_tokens(header: &Header, path: &Path) -> Result<Vec<u32>> {
    let texts = header.get("tokenizer.ggml.tokens").and_then(Value::strings).into_iter().flatten();
    let (mut named, mut len) = (HashMap::new(), 0);
    for (id, text) in (0u32..).zip(texts) {
        named.extend(is_end_marker(text).then_some((text, id)));
        len = id + 1;
    }
    let kinds =
        header.get("tokenizer.ggml.token_type").and_then(Value::numbers).unwrap_or_default();
    let has = |name| named.contains_key(name);
    let ends = |name: &str, id: u32| match name {
        // gpt-oss ends each message of its turn so, its reasoning included.
        "<|end|>" => !(has("<|return|>") && has("<|call|>")),
        // To Qwen and Gemma this is a tag of HTML.
        "</s>" => kinds.get(id as usize).is_some_and(|&kind| kind != NORMAL) && !has("<eos>"),
        _ => true,
    };
    let mut ids: Vec<u32> =
        named.iter().filter(|&(name, &id)| ends(name, id)).map(|(_, &id)| id).collect();
    let stated = settings_under("tokenizer.ggml.", header, path);
    let ends_message = named.get("<|end|>").filter(|&&id| !ends("<|end|>", id));
    for key in KEYS {
        let is_sound = |id: &u32| Some(id) != ends_message && (len == 0 || *id < len);
        ids.extend(stated.tokens(key)?.into_iter().filter(is_sound));
    }
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

pub(crate) fn is_end_marker(text: &str) -> bool {
    text.starts_with(['<', '[']) && (END_OF_TURN.contains(&text) || END_OF_FILE.contains(&text))
}
