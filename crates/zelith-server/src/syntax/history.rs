//! Rewrites a conversation into one that the model's template can render.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::json;
use zelith_llm::{ChatOptions, Message, ToolCall};

use super::{Style, Syntax, Tool};

impl Syntax {
    pub fn adapt(
        &self,
        mut messages: Vec<Message>,
        tools: &[Tool],
        mut options: ChatOptions,
    ) -> (Vec<Message>, ChatOptions) {
        match self.style {
            Style::Taught => messages = teach(messages, tools),
            Style::Granite => messages.iter_mut().for_each(write_granite_calls),
            Style::Llama => messages = one_call_each(messages),
            Style::Harmony => {
                messages = one_call_each(messages);
                // The template takes either one as the reasoning before a call, and refuses both.
                let both = |it: &&mut Message| !it.tool_calls.is_empty() && it.reasoning.is_some();
                messages.iter_mut().filter(both).for_each(|it| it.content.clear());
            }
            Style::MistralList | Style::MistralNamed => messages.iter_mut().for_each(shorten_ids),
            Style::Hermes | Style::Xml | Style::Gemma => {}
        }
        if self.style != Style::Taught {
            for tool in tools {
                let mut description = tool.description.clone();
                if self.style == Style::Harmony && description["function"]["description"].is_null()
                {
                    description["function"]["description"] = "".into();
                }
                options = options.tool(description);
            }
        }
        if !self.takes_any_order {
            messages = self.in_usual_order(messages);
        }
        (messages, options)
    }

    /// At most one system message, which comes first. The user says any other.
    fn in_usual_order(&self, mut messages: Vec<Message>) -> Vec<Message> {
        let is_kept = |message: &&Message| self.takes_system_message && message.role == "system";
        let leading = messages.iter().take_while(is_kept).count();
        for message in messages[leading..].iter_mut().filter(|it| it.role == "system") {
            message.role = "user".to_owned();
        }
        join_turns(messages.into_iter())
    }
}

/// Describes the tools in the system message, and turns calls and results into plain turns.
fn teach(mut messages: Vec<Message>, tools: &[Tool]) -> Vec<Message> {
    if !tools.is_empty() {
        let listed: String =
            tools.iter().map(|it| format!("{}\n", it.description["function"])).collect();
        let lesson = format!(
            "You can call these functions:\n<tools>\n{listed}</tools>\n\n\
             To call one, write its name and its arguments as JSON, like this:\n\
             <tool_call>\n{{\"name\": \"NAME\", \"arguments\": {{\"KEY\": \"VALUE\"}}}}\n</tool_call>\n\
             Its result will come between <tool_response> and </tool_response>."
        );
        match messages.first_mut() {
            Some(first) if first.role == "system" => first.content += &format!("\n\n{lesson}"),
            _ => messages.insert(0, Message::system(lesson)),
        }
    }
    if messages.iter().all(|it| it.tool_calls.is_empty() && it.role != "tool") {
        return messages;
    }
    join_turns(messages.into_iter().map(|mut message| {
        if message.role == "tool" {
            return Message::user(format!(
                "<tool_response>\n{}\n</tool_response>",
                message.content
            ));
        }
        for call in std::mem::take(&mut message.tool_calls) {
            let gap = if message.content.is_empty() { "" } else { "\n" };
            message.content += &format!("{gap}<tool_call>\n{}\n</tool_call>", as_json(&call));
        }
        message
    }))
}

/// Many templates insist that the user and the assistant take turns.
fn join_turns(messages: impl Iterator<Item = Message>) -> Vec<Message> {
    let mut joined: Vec<Message> = Vec::new();
    for message in messages {
        match joined.last_mut() {
            Some(last)
                if last.role == message.role && ["system", "user"].contains(&&*last.role) =>
            {
                last.content.extend(["\n\n", &message.content]);
            }
            _ => joined.push(message),
        }
    }
    joined
}

/// Granite 3's template renders nothing but a message's content.
fn write_granite_calls(message: &mut Message) {
    if !message.tool_calls.is_empty() {
        let calls: Vec<_> = message.tool_calls.drain(..).map(|call| as_json(&call)).collect();
        message.content += &format!("<|tool_call|>[{}]", calls.join(", "));
    }
}

/// With the spaces that models write.
fn as_json(call: &ToolCall) -> String {
    format!(r#"{{"name": {}, "arguments": {}}}"#, json!(call.name), call.arguments)
}

/// Makes a turn of each call, with its result right after it.
fn one_call_each(messages: Vec<Message>) -> Vec<Message> {
    let (mut turns, mut messages) = (Vec::new(), messages.into_iter().peekable());
    while let Some(mut message) = messages.next() {
        if message.tool_calls.len() < 2 {
            turns.push(message);
            continue;
        }
        let mut results: Vec<_> =
            std::iter::from_fn(|| messages.next_if(|it| it.role == "tool")).collect();
        for call in std::mem::take(&mut message.tool_calls) {
            let result = results.iter().position(|it| it.tool_call_id.as_ref() == Some(&call.id));
            message.tool_calls.push(call);
            turns.push(std::mem::replace(&mut message, Message::assistant("")));
            turns.extend(result.map(|at| results.remove(at)));
        }
        turns.extend(results);
    }
    turns
}

/// Mistral's templates take only ids of nine letters and digits. An id always gets the same one, so
/// that the next turn finds this one's prompt in the cache.
fn shorten_ids(message: &mut Message) {
    let calls = message.tool_calls.iter_mut().map(|call| &mut call.id);
    for id in calls.chain(&mut message.tool_call_id) {
        if id.len() != 9 || !id.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            let mut hasher = DefaultHasher::new();
            id.hash(&mut hasher);
            *id = format!("{:09x}", hasher.finish() >> 28);
        }
    }
}
