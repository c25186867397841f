//! The tokenizer that a GGUF file describes, which gives the ids that llama.cpp gives.

mod byte_level;
mod keys;
mod sentencepiece;
mod vocabulary;

use std::path::Path;

use tokenizers::AddedToken;
use tokenizers::processors::template::{SpecialToken, TemplateProcessing};
use zelith_gguf::{Header, Value};

use super::Tokenizer;
use super::template::Template;
use crate::config::end_tokens::{end_tokens, is_end_marker};
use crate::{Error, Result};
use keys::Keys;
use vocabulary::{Family, Kind, Vocabulary};

/// The tokens that a template may name, and their keys.
const NAMED_TOKENS: [(&str, &str); 4] = [
    ("bos_token", "bos_token_id"),
    ("eos_token", "eos_token_id"),
    ("unk_token", "unknown_token_id"),
    ("pad_token", "padding_token_id"),
];

impl Tokenizer {
    /// The tokenizer of a GGUF file that need not be at hand. Errors name it `path`.
    #[doc(hidden)]
    pub fn of_gguf(header: &Header, path: &Path) -> Result<Self> {
        let keys = Keys { header, path };
        let model = keys.get("model", "a string", Value::as_str)?;
        let build = match model {
            Some("gpt2") => byte_level::build,
            Some("llama") => sentencepiece::from_scores,
            Some("gemma4") => sentencepiece::from_merges,
            None | Some("none" | "no_vocab") => return Err(keys.error("it holds no tokenizer")),
            Some(other) => {
                let what = format!("the tokenizer {other:?}");
                return Err(Error::unsupported(&what, "only gpt2, llama and gemma4 are"));
            }
        };
        let mut vocabulary = Vocabulary::read(&keys, model == Some("llama"))?;
        let end_tokens = end_tokens(header, path)?;
        // Converters have often left such tokens as text, which a message could end its turn with.
        for &id in &end_tokens {
            if is_end_marker(vocabulary.text(id)) {
                vocabulary.make_control(id);
            }
        }
        let Family { tokenizer: mut inner, adds_start } = build(&keys, &vocabulary)?;
        inner.add_tokens(added_tokens(&keys, &vocabulary)).map_err(|error| keys.error(error))?;

        // Gemma 4 cannot do without its start token, which its first files said to leave out.
        let adds_start = model == Some("gemma4")
            || keys.get("add_bos_token", "true or false", Value::as_bool)?.unwrap_or(adds_start);
        let start = vocabulary.id_under(&keys, "bos_token_id")?.filter(|_| adds_start);
        let start = start.map(|id| (id, vocabulary.text(id)));
        let processor = start.map(starting_with).transpose().map_err(|error| keys.error(error))?;
        inner.with_post_processor(processor);
        let template = template(&keys, &vocabulary, start.map(|(_, text)| text))?;
        Ok(Self::new(inner, template, end_tokens))
    }
}

/// The tokens that are found in a text before the rest is split.
fn added_tokens(keys: &Keys<'_>, vocabulary: &Vocabulary<'_>) -> Vec<AddedToken> {
    let general = |key| keys.header.get(key).and_then(Value::as_str).unwrap_or_default();
    let name = general("general.name").to_lowercase();
    // Phi-3's markers swallow the white space after them, which no key says. Phi-4 shares the
    // architecture, but not the tokenizer.
    let is_phi3 = ["phi-3", "phi3"].iter().any(|word| name.contains(word))
        || (general("general.architecture") == "phi3"
            && general("tokenizer.ggml.model") == "llama");
    let added = vocabulary.tokens().filter(|token| token.kind != Kind::Normal).map(|token| {
        let strips = is_phi3 && !["<unk>", "<s>", "<|endoftext|>"].contains(&&*token.text);
        AddedToken::from(&*token.text, token.kind == Kind::Control).normalized(false).rstrip(strips)
    });
    added.collect()
}

fn starting_with((id, text): (u32, &str)) -> tokenizers::Result<TemplateProcessing> {
    let token = SpecialToken::new("start".to_owned(), vec![id], vec![text.to_owned()])?;
    Ok(TemplateProcessing::builder().try_single("start $A")?.special_tokens(vec![token]).build()?)
}

/// `start` is the token that every text begins with.
fn template(
    keys: &Keys<'_>,
    vocabulary: &Vocabulary<'_>,
    start: Option<&str>,
) -> Result<Option<Template>> {
    let source = |key| {
        let source = keys.whole_key(key, "a string", Value::as_str)?.unwrap_or_default();
        // Some files only name one of the templates that are built into llama.cpp.
        if !source.contains('{') {
            return Ok(None);
        }
        // llama.cpp adds the start token itself, so some publishers take it out of the template.
        let lacks_start =
            start.is_some_and(|it| !source.contains(it) && !source.contains("bos_token"));
        let source = source.trim_start_matches('\u{feff}');
        Ok::<_, Error>(Some(format!(
            "{}{source}",
            if lacks_start { "{{ bos_token }}" } else { "" }
        )))
    };
    let mut tokens = Vec::new();
    for (name, key) in NAMED_TOKENS {
        if let Some(id) = vocabulary.id_under(keys, key)? {
            tokens.push((name.to_owned(), vocabulary.text(id).to_owned()));
        }
    }
    let for_tools = source("tokenizer.chat_template.tool_use")?;
    Ok(source("tokenizer.chat_template")?.map(|source| Template::new(source, for_tools, tokens)))
}
