//! Reads the calls at the end of an answer.

use serde_json::{Map, Value};
use zelith_files::{map_strings, one_or_many};

use super::{Style, Syntax, Tool, gemma, schema};

/// In Harmony's header of a call, the name follows this.
pub const RECIPIENT: &str = "to=functions.";

#[derive(Clone, Debug, PartialEq)]
pub struct Call {
    pub name: String,
    pub arguments: Map<String, Value>,
}

/// The calls that `text` starts with, and what follows them.
pub fn parse<'a>(syntax: &Syntax, tools: &[Tool], mut text: &'a str) -> (Vec<Call>, &'a str) {
    let (mut calls, openers) = (Vec::new(), syntax.call_openers());
    let needs_opener = !matches!(syntax.style, Style::Llama | Style::Harmony);
    loop {
        let start = text.trim_start();
        let opened = openers.iter().find_map(|opener| start.strip_prefix(opener));
        let body = opened.or((!needs_opener).then_some(start));
        let Some((more, rest)) = body.and_then(|body| read(syntax, tools, body.trim_start()))
        else {
            return (calls, text);
        };
        // Within a string, a marker is text.
        let unspell = |text: &str| syntax.vocabulary.unspell(text);
        for Call { name, arguments } in more {
            let field = |(key, value): (String, _)| (unspell(&key), map_strings(value, &unspell));
            let arguments = arguments.into_iter().map(field).collect();
            calls.push(Call { name: unspell(&name), arguments });
        }
        let closers = ["</tool_call>", "<tool_call|>", ";"].map(|it| syntax.vocabulary.spell(it));
        text = closers.iter().find_map(|it| rest.trim_start().strip_prefix(it)).unwrap_or(rest);
    }
}

/// What follows one opener.
fn read<'a>(syntax: &Syntax, tools: &[Tool], text: &'a str) -> Option<(Vec<Call>, &'a str)> {
    let spell = |marker| syntax.vocabulary.spell(marker);
    let (name, (arguments, rest)) = match syntax.style {
        Style::Hermes | Style::Taught | Style::Granite | Style::MistralList | Style::Llama => {
            let (value, rest) = json(text)?;
            let calls: Vec<Call> =
                one_or_many(&value).iter().map(call_in).collect::<Option<_>>()?;
            // Llama has no marker to tell a call from an answer in JSON.
            let is_known = |call: &Call| tools.iter().any(|tool| tool.name == call.name);
            let is_call = syntax.style != Style::Llama || calls.iter().all(is_known);
            return (is_call && !calls.is_empty()).then_some((calls, rest));
        }
        Style::MistralNamed => {
            let (head, rest) = text.split_once(&spell("[ARGS]"))?;
            (leading_name(head), json(rest)?)
        }
        Style::Harmony => {
            let (header, rest) = text.split_once(&spell("<|message|>"))?;
            (leading_name(header.split_once(RECIPIENT)?.1), json(rest)?)
        }
        Style::Gemma => {
            let text = text.strip_prefix("call:")?;
            let name = leading_name(text);
            (name, gemma::parse(&text[name.len()..], &spell(gemma::QUOTE))?)
        }
        Style::Xml => {
            let (name, rest) = text.strip_prefix("<function=")?.split_once('>')?;
            let tool = tools.iter().find(|tool| tool.name == name);
            (name, xml_arguments(tool.map_or(&Value::Null, |it| &it.parameters), rest)?)
        }
    };
    let Value::Object(arguments) = arguments else { return None };
    (!name.is_empty()).then(|| (vec![Call { name: name.to_owned(), arguments }], rest))
}

fn leading_name(text: &str) -> &str {
    text.split(|it| !Tool::is_name_character(it)).next().unwrap_or_default()
}

fn json(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter();
    let value = values.next()?.ok()?;
    Some((value, &text[values.byte_offset()..]))
}

fn call_in(value: &Value) -> Option<Call> {
    let arguments = match value.get("arguments").or(value.get("parameters")) {
        Some(Value::String(text)) => serde_json::from_str(text).ok()?,
        Some(arguments) => arguments.as_object()?.clone(),
        None => Map::new(),
    };
    Some(Call { name: value["name"].as_str()?.to_owned(), arguments })
}

fn xml_arguments<'a>(root: &Value, mut text: &'a str) -> Option<(Value, &'a str)> {
    let mut arguments = Map::new();
    while let Some(rest) = text.trim_start().strip_prefix("<parameter=") {
        let (key, rest) = rest.split_once('>')?;
        let (value, rest) =
            rest.split_once("\n</parameter>").or_else(|| rest.split_once("</parameter>"))?;
        let value = value.strip_prefix('\n').unwrap_or(value).to_owned();
        let property = &schema::resolve(root, root)["properties"][key];
        arguments.insert(key.to_owned(), typed(value, &schema::types(property, root)));
        text = rest;
    }
    Some((arguments.into(), text.trim_start().strip_prefix("</function>")?))
}

/// XML has no quotes, so only the schema tells the number 7 from the text.
fn typed(text: String, types: &[&str]) -> Value {
    let parsed = match text.trim() {
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        "None" => Some(Value::Null),
        other => serde_json::from_str(other).ok(),
    };
    let may_be_text = types.contains(&"string");
    let fits = |it: &Value| !may_be_text || (!it.is_string() && schema::admits(types, it));
    parsed.filter(fits).unwrap_or(Value::String(text))
}
