//! Chat templates, rendered as transformers renders them.

use std::fmt::Write;
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value as Variable, context};
use serde_json::Value;

use super::token_text;
use crate::files::read_text;
use crate::{Error, Result};

/// The most instructions that a template may take, so that a faulty one ends.
const FUEL: u64 = 10_000_000;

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

fn refusal(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}
