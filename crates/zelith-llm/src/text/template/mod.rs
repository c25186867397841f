//! Chat templates, rendered as transformers renders them.

mod json;
mod limits;
mod methods;
mod python;
mod source;

use std::path::Path;
use std::thread;

use minijinja::{ErrorKind, Value as Variable, context};
use serde_json::Value;
use zelith_files::read_text;

use super::token_text;
use crate::{Error, Result};
use limits::Limits;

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
        let source = match read_text(&folder.join("chat_template.jinja"))? {
            Some(source) => Some(source),
            None => stated_in(settings).map_err(|problem| {
                zelith_files::Error::new(&folder.join("tokenizer_config.json"), problem)
            })?,
        };
        let tokens = settings.as_object().into_iter().flatten();
        let tokens = tokens.filter(|(name, _)| name.ends_with("_token"));
        let tokens =
            tokens.filter_map(|(name, it)| Some((name.clone(), token_text(it)?.to_owned())));
        Ok(source.map(|source| Self { source, tokens: tokens.collect() }))
    }

    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let failure = |error: minijinja::Error| Error::Template(error.to_string());
        let (source, limits) = source::prepare(&self.source).map_err(failure)?;
        // The engine recurses as deeply as a template nests, and the caller's stack may be small.
        thread::scope(|scope| {
            let thread = thread::Builder::new().stack_size(limits.stack_bytes());
            // The engine's errors hold the template's values, so they too must be dropped there.
            let render = || self.evaluate(&source, &limits, messages).map_err(failure);
            let running = thread
                .spawn_scoped(scope, render)
                .map_err(|error| Error::Template(format!("cannot start its thread: {error}")))?;
            running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn evaluate(&self, source: &str, limits: &Limits, messages: &[Message]) -> Jinja<String> {
        let mut jinja = python::environment();
        limits.apply(&mut jinja);
        for (name, text) in &self.tokens {
            jinja.add_global(name.as_str(), text.as_str());
        }
        let message = |it: &Message| {
            Variable::from_pairs([("role", it.role.as_str()), ("content", it.content.as_str())])
        };
        let messages: Vec<Variable> = messages.iter().map(message).collect();
        let variables =
            context!(messages, add_generation_prompt => true, tools => (), documents => ());
        python::render(&jinja, source, variables)
    }
}

/// Settings hold one template, or a list of named ones.
fn stated_in(settings: &Value) -> Result<Option<String>, &'static str> {
    const WRONG: &str =
        "chat_template must be text, or a list of objects with a name and a template";
    let stated = match &settings["chat_template"] {
        Value::Array(named) if named.iter().all(Value::is_object) => named
            .iter()
            .find(|it| it["name"] == "default")
            .map_or(&Value::Null, |it| &it["template"]),
        one => one,
    };
    match stated {
        Value::Null => Ok(None),
        Value::String(source) => Ok(Some(source.clone())),
        _ => Err(WRONG),
    }
}

type Jinja<T> = Result<T, minijinja::Error>;

fn refusal(message: impl Into<String>) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message.into())
}
