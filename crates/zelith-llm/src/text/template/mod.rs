//! Chat templates, rendered as transformers renders them.
//!
//! A template has `tojson` with all its options, `raise_exception`, `strftime_now`, the
//! `generation` tag, `%` on strings, and Python's common methods of strings, lists and mappings.
//!
//! Four rare results differ from Python's: the entities that `escape` writes, `title()` after an
//! apostrophe, the spelling of a very large or small float that is not printed on its own or as
//! JSON, and a namespace that is changed after it was stored in another. A namespace takes no
//! function.

mod json;
mod limits;
mod message;
mod methods;
mod python;
mod source;

use std::path::Path;
use std::thread;

use minijinja::{ErrorKind, Value as Variable};
use serde_json::Value;
use zelith_files::{names, read_text};

use super::settings::token_text;
use crate::{Error, Result};
use limits::Limits;
pub use message::{ChatOptions, Message, ToolCall};

pub(super) struct Template {
    source: String,
    /// Some models have another for conversations with tools.
    tool_source: Option<String>,
    /// `bos_token` and its like, with their texts.
    tokens: Vec<(String, String)>,
}

impl Template {
    /// `settings` are those of `tokenizer_config.json`.
    pub fn load(folder: &Path, settings: &Value) -> Result<Option<Self>> {
        let named = |name, file| match read_text(&folder.join(file))? {
            Some(source) => Ok(Some(source)),
            None => stated_in(settings, name).map_err(|problem| {
                zelith_files::Error::new(&folder.join(names::TOKENIZER_CONFIG), problem)
            }),
        };
        let Some(source) = named("default", names::CHAT_TEMPLATE)? else { return Ok(None) };
        let tool_source = named("tool_use", names::TOOL_TEMPLATE)?;
        let tokens = settings.as_object().into_iter().flatten();
        let tokens = tokens.filter(|(name, _)| name.ends_with("_token"));
        let tokens =
            tokens.filter_map(|(name, it)| Some((name.clone(), token_text(it)?.to_owned())));
        Ok(Some(Self::new(source, tool_source, tokens.collect())))
    }

    pub fn new(source: String, tool_source: Option<String>, tokens: Vec<(String, String)>) -> Self {
        Self { source, tool_source, tokens }
    }

    /// `variables` is an object.
    pub fn render(&self, variables: &Value) -> Result<String> {
        let for_tools = self.tool_source.as_ref().filter(|_| !variables["tools"].is_null());
        let failure = |error: minijinja::Error| Error::Template(error.to_string());
        let (source, limits) =
            source::prepare(for_tools.unwrap_or(&self.source)).map_err(failure)?;
        // The engine recurses as deeply as a template nests, and the caller's stack may be small.
        thread::scope(|scope| {
            let thread = thread::Builder::new().stack_size(limits.stack_bytes());
            // The engine's errors hold the template's values, so they too must be dropped there.
            let render = || self.evaluate(&source, &limits, variables).map_err(failure);
            let running = thread
                .spawn_scoped(scope, render)
                .map_err(|error| Error::Template(format!("cannot start its thread: {error}")))?;
            running.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn evaluate(&self, source: &str, limits: &Limits, variables: &Value) -> Jinja<String> {
        let mut jinja = python::environment();
        limits.apply(&mut jinja);
        for (name, text) in &self.tokens {
            jinja.add_global(name.as_str(), text.as_str());
        }
        python::render(&jinja, source, variable(variables, 0)?)
    }
}

fn variable(json: &Value, depth: usize) -> Jinja<Variable> {
    limits::check_depth(depth)?;
    Ok(match json {
        Value::Null => Variable::from(()),
        Value::Bool(flag) => Variable::from(*flag),
        Value::Number(number) => match number.as_i128() {
            Some(whole) => Variable::from(whole),
            None => Variable::from(number.as_f64().unwrap_or(f64::NAN)),
        },
        Value::String(text) => Variable::from(text.as_str()),
        Value::Array(items) => {
            items.iter().map(|item| variable(item, depth + 1)).collect::<Jinja<Vec<_>>>()?.into()
        }
        Value::Object(fields) => {
            let fields =
                fields.iter().map(|(key, it)| Ok((key.as_str(), variable(it, depth + 1)?)));
            Variable::from_pairs(fields.collect::<Jinja<Vec<_>>>()?)
        }
    })
}

/// Settings hold one template, or a list of named ones.
fn stated_in(settings: &Value, name: &str) -> Result<Option<String>, &'static str> {
    const WRONG: &str =
        "chat_template must be text, or a list of objects with a name and a template";
    let stated = match &settings["chat_template"] {
        Value::Array(named) if named.iter().all(Value::is_object) => {
            named.iter().find(|it| it["name"] == name).map_or(&Value::Null, |it| &it["template"])
        }
        one if name == "default" => one,
        _ => &Value::Null,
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
