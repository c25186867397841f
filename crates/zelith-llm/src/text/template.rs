//! Chat templates, rendered as transformers renders them.

use std::fmt::Write;
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, ErrorKind, Value as Variable, context};
use serde_json::Value;

use super::token_text;
use crate::files::read_text;
use crate::{Error, Result};

/// The most instructions that a template may take, so that a faulty one ends.
const FUEL: u64 = 10_000_000;
const MAX_JSON_BYTES: usize = 1 << 20;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, or another that the model's template knows.
    pub role: String,
    /// What they say.
    pub content: String,
}

impl Message {
    /// A message with any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into() }
    }

    /// Instructions for the whole conversation.
    pub fn system(content: impl Into<String>) -> Self {
        Self::new("system", content)
    }

    /// What the user says.
    pub fn user(content: impl Into<String>) -> Self {
        Self::new("user", content)
    }

    /// An earlier answer.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::new("assistant", content)
    }
}

pub(super) struct Template {
    source: String,
    /// `bos_token` and its like, with their texts.
    tokens: Vec<(String, String)>,
}

impl Template {
    /// `settings` are those of `tokenizer_config.json`.
    pub fn load(folder: &Path, settings: &Value) -> Result<Option<Self>> {
        let stated = match &settings["chat_template"] {
            Value::Array(named) => named
                .iter()
                .find(|it| it["name"] == "default")
                .and_then(|it| it["template"].as_str()),
            one => one.as_str(),
        };
        let source = read_text(&folder.join("chat_template.jinja"))?.or(stated.map(str::to_owned));
        let tokens = settings.as_object().into_iter().flatten();
        let tokens = tokens.filter(|(name, _)| name.ends_with("_token"));
        let tokens =
            tokens.filter_map(|(name, it)| Some((name.clone(), token_text(it)?.to_owned())));
        let source = source.as_deref().map(without_generation_blocks);
        Ok(source.map(|source| Self { source, tokens: tokens.collect() }))
    }

    pub fn render(&self, messages: &[Message]) -> Result<String> {
        self.try_render(messages).map_err(|error| Error::Template(error.to_string()))
    }

    fn try_render(&self, messages: &[Message]) -> Result<String, minijinja::Error> {
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_fuel(Some(FUEL));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        // In Python `none` cannot be iterated over, and strings and mappings are sequences.
        jinja.add_test("iterable", |it: &Variable| !it.is_none() && it.try_iter().is_ok());
        jinja.add_test("sequence", |it: &Variable| {
            minijinja::tests::is_sequence(it)
                || matches!(it.kind(), ValueKind::String | ValueKind::Map)
        });
        jinja.add_filter("tojson", to_json);
        jinja.add_function("raise_exception", |message: String| Err::<(), _>(refusal(message)));
        jinja.add_function("strftime_now", |format: &str| {
            let mut date = String::new();
            let written = write!(date, "{}", chrono::Local::now().format(format));
            written.map(|()| date).map_err(|_| refusal(format!("{format:?} is no date format")))
        });
        for (name, text) in &self.tokens {
            jinja.add_global(name.as_str(), text.as_str());
        }
        let message =
            |it: &Message| context!(role => it.role.as_str(), content => it.content.as_str());
        let messages: Vec<Variable> = messages.iter().map(message).collect();
        let variables =
            context!(messages, add_generation_prompt => true, tools => (), documents => ());
        jinja.render_named_str("chat_template", &self.source, variables)
    }
}

/// transformers marks the assistant's words for training with a block of its own, which is
/// otherwise only a scope.
fn without_generation_blocks(source: &str) -> String {
    let rename = |piece: &str| {
        let tag = piece.split_once("%}").map_or("", |(tag, _)| tag);
        match tag.trim_matches(['-', '+']).trim() {
            "generation" | "endgeneration" => piece.replacen("generation", "with", 1),
            _ => piece.to_owned(),
        }
    };
    source.split_inclusive("{%").map(rename).collect()
}

/// Jinja's own filter escapes what HTML would misread, and that of transformers does not.
fn to_json(
    value: &Variable,
    indent: Option<Variable>,
    options: Kwargs,
) -> Result<String, minijinja::Error> {
    const ESCAPES: [(&str, &str); 4] =
        [(r"\u003c", "<"), (r"\u003e", ">"), (r"\u0026", "&"), (r"\u0027", "'")];
    let json = minijinja::filters::tojson(value, indent, options)?.to_string();
    // A filter of our own burns no fuel, and each round of escaping can double a text.
    if json.len() > MAX_JSON_BYTES {
        return Err(refusal("tojson is limited to 1 MiB".to_owned()));
    }
    let unescape = |part: &str| {
        ESCAPES.iter().fold(part.to_owned(), |part, (escape, plain)| part.replace(escape, plain))
    };
    Ok(json.split_inclusive(r"\\").map(unescape).collect())
}

fn refusal(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}
