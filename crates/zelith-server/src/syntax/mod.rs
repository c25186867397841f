//! How each family of models writes tool calls and reasoning.
//!
//! `history` gives a template what it can render, `grammar` forces an answer into the syntax, and
//! `parser` takes an answer apart.

mod arguments;
mod calls;
mod gemma;
mod gemma_grammar;
mod grammar;
mod history;
mod matchers;
mod parser;
mod rules;
mod schema;
#[cfg(test)]
mod tests;
mod transcript;
mod vocabulary;

use serde_json::{Value, json};
use zelith_llm::{ChatOptions, Message, Tokenizer, ToolCall};

pub use calls::Call;
pub use grammar::Demand;
pub use matchers::Matchers;
pub use parser::{Parser, Part};
pub use schema::depth;
pub use transcript::Transcript;
pub use vocabulary::Vocabulary;

/// A function that the model may call.
#[derive(Clone, Debug)]
pub struct Tool {
    pub name: String,
    /// The JSON schema of its arguments.
    pub parameters: Value,
    /// Whether every keyword of that schema must be enforced.
    pub is_strict: bool,
    /// All that the client said of it, for the template.
    pub description: Value,
}

impl Tool {
    /// What a name may hold. Some syntaxes end a name only by a character that it cannot.
    pub fn is_name_character(character: char) -> bool {
        character.is_ascii_alphanumeric() || "_-.".contains(character)
    }
}

/// The syntax of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// `<tool_call>{"name": …, "arguments": …}</tool_call>`
    Hermes,
    /// The same, for a template that knows no tools. The server explains it to the model.
    Taught,
    /// `{"name": …, "parameters": …}` as the whole answer.
    Llama,
    /// `<|tool_call|>[{"name": …, "arguments": …}]`
    Granite,
    /// `[TOOL_CALLS][{"name": …, "arguments": …}]`
    MistralList,
    /// `[TOOL_CALLS]name[ARGS]{…}`, in some models with `[CALL_ID]…` after the name.
    MistralNamed,
    /// `<tool_call><function=name><parameter=key>value</parameter></function></tool_call>`
    Xml,
    /// `<|tool_call>call:name{key:<|"|>value<|"|>}<tool_call|>`
    Gemma,
    /// `<|channel|>commentary to=functions.name<|message|>{…}<|call|>`
    Harmony,
}

/// Where the prompt leaves the model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opening {
    MayReason,
    Reasoning,
    Answering,
}

/// One model's syntax. Its markers are [spelled](Vocabulary::spell) as its tokens decode.
pub struct Syntax {
    pub vocabulary: Vocabulary,
    style: Style,
    /// What opens and closes reasoning.
    thought: Option<[String; 2]>,
    takes_system_message: bool,
    /// Whether system messages may come anywhere, and a user may speak twice running.
    takes_any_order: bool,
}

impl Syntax {
    /// A model's name and architecture say little about how it was tuned, so this has its template
    /// render a call, and looks at the result.
    pub fn detect(tokenizer: &Tokenizer, vocabulary_size: usize, stop_tokens: &[u32]) -> Self {
        let call = ToolCall::new("probe1234", "probe_tool", json!({"probe_key": "probe_value"}));
        let mut answer = Message::assistant("");
        answer.tool_calls.push(call.clone());
        answer.reasoning = Some("probe_thought".to_owned());
        let function = json!({"name": call.name, "description": "A tool.", "parameters":
            {"type": "object", "properties": {"probe_key": {"type": "string", "description": "A key."}}}});
        let render = |messages: &[Message], options: ChatOptions| {
            tokenizer.render_chat(messages, &options).unwrap_or_default()
        };
        let called = render(
            &[Message::user("Hi"), answer, Message::tool_result(&call, "Done")],
            ChatOptions::default().tool(json!({"type": "function", "function": function})),
        );
        let style = style_of(&called);
        let thinking =
            ChatOptions::default().variable("enable_thinking", true).variable("thinking", true);
        let thinking = render(&[Message::user("Hi")], thinking);
        let system = [Message::system("probe_system"), Message::user("Hi")];
        let takes_system_message = render(&system, ChatOptions::default()).contains("probe_system");
        let roles = ["system", "system", "user", "user", "system", "user"].iter().enumerate();
        let unusual =
            Vec::from_iter(roles.map(|(at, &role)| Message::new(role, format!("probe{at}"))));
        let rendered = render(&unusual, ChatOptions::default());
        let takes_any_order = unusual.iter().all(|message| rendered.contains(&message.content));

        let mut vocabulary = Vocabulary::new(tokenizer, vocabulary_size, stop_tokens);
        match style {
            Style::Harmony => vocabulary.end_at(&["<|call|>", "<|return|>"], &["<|end|>"]),
            Style::Gemma => vocabulary.end_at(&["<|tool_response>"], &[]),
            Style::Llama => vocabulary.end_at(&["<|eom_id|>"], &[]),
            _ => {}
        }
        let is_used =
            |marker| called.contains(marker) || thinking.contains(marker) || vocabulary.has(marker);
        let thought = match style {
            Style::Harmony => Some(["<|channel|>analysis<|message|>", "<|end|>"]),
            Style::Gemma => Some(["<|channel>thought", "<channel|>"]),
            _ if is_used("<think>") => Some(["<think>", "</think>"]),
            _ if is_used("[THINK]") => Some(["[THINK]", "[/THINK]"]),
            _ => None,
        };
        let thought = thought.map(|markers| markers.map(|marker| vocabulary.spell(marker)));
        Self { vocabulary, style, thought, takes_system_message, takes_any_order }
    }

    pub fn reasons(&self) -> bool {
        self.thought.is_some()
    }

    /// Some templates end the prompt by opening the reasoning, or by closing an empty one.
    pub fn opening(&self, prompt: &[u32]) -> Opening {
        const TAIL: usize = 24;
        let Some([open, close]) = &self.thought else { return Opening::Answering };
        let mut tail = Vec::new();
        for &token in &prompt[prompt.len().saturating_sub(TAIL)..] {
            self.vocabulary.append_spelled(token, &mut tail);
        }
        match tail.trim_ascii_end() {
            tail if tail.ends_with(open.as_bytes()) => Opening::Reasoning,
            tail if tail.ends_with(close.as_bytes()) => Opening::Answering,
            _ => Opening::MayReason,
        }
    }

    /// What comes before a call. The first is the usual one.
    fn call_openers(&self) -> Vec<String> {
        let marker = match self.style {
            Style::Hermes | Style::Taught | Style::Xml => "<tool_call>",
            Style::Llama => "<|python_tag|>",
            Style::Granite => "<|tool_call|>",
            Style::MistralList | Style::MistralNamed => "[TOOL_CALLS]",
            Style::Gemma => "<|tool_call>",
            Style::Harmony => return Vec::new(),
        };
        let mut openers = vec![self.vocabulary.spell(marker)];
        if self.style == Style::Granite {
            // Its earlier calls are in the prompt as text, and its small models write either form.
            openers.extend([marker, "<tool_call>"].map(String::from));
        }
        openers
    }
}

fn style_of(rendered: &str) -> Style {
    let has = |part| rendered.contains(part);
    if has("to=functions.probe_tool") {
        Style::Harmony
    } else if has("<|tool_call>call:probe_tool") {
        Style::Gemma
    } else if has("<function=probe_tool>") && has("<parameter=probe_key>") {
        Style::Xml
    } else if has("[TOOL_CALLS]probe_tool") {
        Style::MistralNamed
    } else if has("[TOOL_CALLS]") {
        Style::MistralList
    } else if has("<tool_call>") && has(r#""probe_key": "probe_value""#) {
        Style::Hermes
    } else if has(r#"{"name": "probe_tool", "parameters": "#) && has("probe_value") {
        Style::Llama
    } else if has("<|tool_call|>") && has("probe_tool") {
        Style::Granite
    } else {
        Style::Taught
    }
}
