//! The grammar of an answer: its reasoning, and then its content or its calls.

use serde_json::Value;

use super::rules::{Grammar, either, text};
use super::{Opening, Style, Syntax, Tool, arguments, gemma_grammar, schema};

/// What an answer may be, after its reasoning.
pub struct Demand<'a> {
    /// Those that it may call.
    pub tools: &'a [Tool],
    pub must_call: bool,
    pub may_call_many: bool,
    /// What an answer that is no call must meet.
    pub schema: Option<&'a Value>,
}

impl Demand<'_> {
    pub fn needs_grammar(&self) -> bool {
        self.must_call || self.schema.is_some() || self.tools.iter().any(|tool| tool.is_strict)
    }

    fn admits_free_text(&self) -> bool {
        !self.must_call && self.schema.is_none()
    }
}

impl Grammar<'_> {
    pub fn answer(
        &mut self,
        syntax: &Syntax,
        opening: Opening,
        demand: &Demand<'_>,
    ) -> Result<String, String> {
        let is_harmony = syntax.style == Style::Harmony;
        let mut bodies = Vec::new();
        if !demand.must_call {
            let header =
                if is_harmony { self.marker("<|channel|>final<|message|>") } else { String::new() };
            let content = match demand.schema {
                Some(schema) => self.json(schema, true)?,
                // What starts with a brace is a call.
                None if syntax.style == Style::Llama => r"/\s*[^{\s](?s:.*)/".to_owned(),
                None => "TEXT?".to_owned(),
            };
            bodies.push(format!("{header} {content}"));
        }
        if !demand.tools.is_empty() {
            bodies.push(self.calls(syntax, demand)?);
        }
        let body = either(bodies);
        let Some([open, close]) = &syntax.thought else { return Ok(body) };
        let gap = if is_harmony { self.marker("<|start|>assistant") } else { self.gap(demand) };
        Ok(match opening {
            Opening::Answering => body,
            Opening::Reasoning => format!("{} {gap} {body}", self.until(close)),
            Opening::MayReason => {
                format!("({} {} {gap})? {body}", self.spelled(open), self.until(close))
            }
        })
    }

    /// Free text has its own white space.
    fn gap(&self, demand: &Demand<'_>) -> String {
        if demand.admits_free_text() { String::new() } else { "SPACE?".to_owned() }
    }

    fn calls(&mut self, syntax: &Syntax, demand: &Demand<'_>) -> Result<String, String> {
        let calls = demand.tools.iter().map(|tool| self.call(syntax.style, tool));
        let call = either(calls.collect::<Result<_, _>>()?);
        let call = self.rule(call)?;
        let openers = syntax.call_openers();
        let again = self.spelled(openers.first().map_or("", String::as_str));
        let first = match syntax.style {
            Style::Harmony => return Ok(call),
            Style::Llama => return Ok(format!("{again}? {call}")),
            _ if demand.admits_free_text() => {
                either(openers.iter().map(|it| self.until(it)).collect())
            }
            _ => again.clone(),
        };
        let more =
            |next: String| if demand.may_call_many { format!("({next})*") } else { String::new() };
        Ok(match syntax.style {
            Style::Granite | Style::MistralList => {
                format!(r#"{first} " "? "[" {call} {} "]""#, more(format!(r#"", " {call}"#)))
            }
            Style::MistralNamed | Style::Gemma => {
                format!("{first} {call} {}", more(format!("{again} {call}")))
            }
            _ => format!("{first} {call} {}", more(format!(r#""\n" {again} {call}"#))),
        })
    }

    /// What follows the opener.
    fn call(&mut self, style: Style, tool: &Tool) -> Result<String, String> {
        let name = &tool.name;
        let arguments = match style {
            Style::Xml => arguments::xml(self, tool)?,
            Style::Gemma => gemma_grammar::arguments(self, tool)?,
            _ => self.json(&schema::closed(&tool.parameters), tool.is_strict)?,
        };
        let (before, after) = match style {
            Style::Hermes | Style::Taught => {
                (format!("\n{{\"name\": \"{name}\", \"arguments\": "), "}\n</tool_call>")
            }
            Style::Granite | Style::MistralList => {
                (format!(r#"{{"name": "{name}", "arguments": "#), "}")
            }
            Style::Llama => (format!(r#"{{"name": "{name}", "parameters": "#), "}"),
            Style::Xml => (format!("\n<function={name}>\n"), "</function>\n</tool_call>"),
            Style::Gemma => (format!("call:{name}"), "<tool_call|>"),
            Style::MistralNamed => {
                let [id, args] = ["[CALL_ID]", "[ARGS]"].map(|it| self.marker(it));
                return Ok(format!("{} ({id} /[0-9A-Za-z]{{9}}/)? {args} {arguments}", text(name)));
            }
            Style::Harmony => {
                let headers = [
                    format!(
                        "<|channel|>commentary to=functions.{name} <|constrain|>json<|message|>"
                    ),
                    format!(" to=functions.{name}<|channel|>commentary json<|message|>"),
                ];
                return Ok(format!(
                    "{} {arguments}",
                    either(headers.map(|it| self.marker(&it)).into())
                ));
            }
        };
        Ok(format!("{} {arguments} {}", self.marker(&before), self.marker(after)))
    }
}
