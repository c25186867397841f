//! What a template is given: messages, tools and variables.

use serde_json::{Map, Value, json};

use crate::Result;
use crate::error::require;

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: `system`, `user`, `assistant`, `tool`, or another that the model's template
    /// knows.
    pub role: String,
    /// What they say.
    pub content: String,
    /// What the assistant thought before it answered.
    pub reasoning: Option<String>,
    /// The tools that the assistant called.
    pub tool_calls: Vec<ToolCall>,
    /// The call that a tool's message answers.
    pub tool_call_id: Option<String>,
    /// The name of the tool, or of the speaker.
    pub name: Option<String>,
}

impl Message {
    /// A message with any role.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self {
            role: role.into(),
            content: content.into(),
            reasoning: None,
            tool_calls: Vec::new(),
            tool_call_id: None,
            name: None,
        }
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

    /// What a tool gave for a call.
    pub fn tool_result(call: &ToolCall, content: impl Into<String>) -> Self {
        let (tool_call_id, name) = (Some(call.id.clone()), Some(call.name.clone()));
        Self { tool_call_id, name, ..Self::new("tool", content) }
    }

    /// Templates ask whether a key is there, so what is absent gets none.
    fn json(&self) -> Value {
        let mut json = json!({"role": self.role, "content": self.content});
        let optional = [
            // Families differ in their name for it.
            ("reasoning_content", &self.reasoning),
            ("thinking", &self.reasoning),
            ("tool_call_id", &self.tool_call_id),
            ("name", &self.name),
        ];
        for (key, text) in optional {
            if let Some(text) = text {
                json[key] = text.as_str().into();
            }
        }
        if !self.tool_calls.is_empty() {
            json["tool_calls"] = self.tool_calls.iter().map(ToolCall::json).collect();
        }
        json
    }
}

/// A call of a tool, in an earlier answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ToolCall {
    /// What its result refers to.
    pub id: String,
    /// The tool.
    pub name: String,
    /// An object, with a value for each parameter.
    pub arguments: Value,
}

impl ToolCall {
    /// A call with these arguments.
    pub fn new(id: impl Into<String>, name: impl Into<String>, arguments: Value) -> Self {
        Self { id: id.into(), name: name.into(), arguments }
    }

    fn json(&self) -> Value {
        let function = json!({"name": self.name, "arguments": self.arguments});
        json!({"id": self.id, "type": "function", "function": function})
    }
}

/// What a chat template is given beside the messages.
///
/// ```
/// let tool = serde_json::json!({"type": "function", "function": {"name": "now"}});
/// let options = zelith_llm::ChatOptions::default().tool(tool).variable("enable_thinking", false);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct ChatOptions {
    tools: Vec<Value>,
    variables: Map<String, Value>,
}

impl ChatOptions {
    /// Adds a tool, described as for OpenAI's API and transformers.
    pub fn tool(mut self, description: Value) -> Self {
        self.tools.push(description);
        self
    }

    /// Sets a variable of the template, such as `enable_thinking` or `documents`.
    pub fn variable(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// All that the template gets from its caller, as one object.
    pub(in crate::text) fn with_messages(&self, messages: &[Message]) -> Result<Value> {
        let mut all = json!({
            "messages": messages.iter().map(Message::json).collect::<Value>(),
            "tools": Some(&self.tools).filter(|tools| !tools.is_empty()),
            "documents": null,
            "add_generation_prompt": true,
        });
        for (name, value) in &self.variables {
            require!(name != "messages" && name != "tools", "{name} cannot be set as a variable");
            all[name] = value.clone();
        }
        Ok(all)
    }
}
