//! The tokens that end an answer. A file has keys for three, so the rest are known by their names.

use super::Keys;
use super::vocabulary::{Kind, Vocabulary};
use crate::Result;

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

/// Their ids, in order.
pub fn find(keys: &Keys<'_>, vocabulary: &Vocabulary<'_>) -> Result<Vec<u32>> {
    let has = |name| vocabulary.id(name).is_some();
    let ends = |name: &str, id| match name {
        // gpt-oss ends each message of its turn so, its reasoning included.
        "<|end|>" => !(has("<|return|>") && has("<|call|>")),
        // To Qwen and Gemma this is a tag of HTML.
        "</s>" => vocabulary.kind(id) != Kind::Normal && !has("<eos>"),
        _ => true,
    };
    let named = END_OF_TURN.into_iter().chain(END_OF_FILE);
    let mut ids: Vec<u32> =
        named.filter_map(|name| vocabulary.id(name).filter(|&id| ends(name, id))).collect();
    for key in KEYS {
        let id = vocabulary.id_under(keys, key)?;
        ids.extend(id.filter(|&id| vocabulary.text(id) != "<|end|>" || ends("<|end|>", id)));
    }
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

/// Converters have often left such tokens as text, which a message could then end its turn with.
pub fn mark(ids: &[u32], vocabulary: &mut Vocabulary<'_>) {
    for &id in ids {
        let text = vocabulary.text(id);
        if END_OF_TURN.contains(&text) || END_OF_FILE.contains(&text) {
            vocabulary.make_control(id);
        }
    }
}
