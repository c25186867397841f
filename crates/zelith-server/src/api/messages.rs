//! A request's conversation.

use std::collections::HashMap;

use serde_json::{Value, json};
use zelith_llm::{Message, ToolCall};

use super::{ApiResult, Fields};

const MAX_MESSAGES: usize = 4096;

pub fn read(fields: &Fields<'_>) -> ApiResult<Vec<Message>> {
    let listed = fields.objects("messages")?;
    if !(1..=MAX_MESSAGES).contains(&listed.len()) {
        return Err(
            fields.error("messages", format_args!("must hold 1 to {MAX_MESSAGES} messages"))
        );
    }
    let (mut messages, mut tool_names) = (Vec::new(), HashMap::new());
    for fields in &listed {
        let mut message = message(fields)?;
        tool_names.extend(message.tool_calls.iter().map(|it| (it.id.clone(), it.name.clone())));
        // Some templates want the tool's name with its result, which OpenAI's API leaves out.
        if let (None, Some(id)) = (&message.name, &message.tool_call_id) {
            message.name = tool_names.get(id).cloned();
        }
        messages.push(message);
    }
    Ok(messages)
}

fn message(fields: &Fields<'_>) -> ApiResult<Message> {
    // A template writes the role beside its special tokens, so no other is let through.
    let role = match fields.required_text("role")? {
        "system" | "developer" => "system",
        role @ ("user" | "assistant" | "tool") => role,
        _ => return Err(fields.error("role", "must be system, developer, user, assistant or tool")),
    };
    fields.refuse_unless("function_call", |_| false, "use tool_calls")?;
    fields.refuse_unless("audio", |_| false, "the models take only text")?;
    if role != "assistant" && fields.value("content").is_none() {
        return Err(fields.missing("content"));
    }
    let mut message = Message::new(role, content(fields)?);
    message.name = fields.text("name")?.map(str::to_owned);
    if role == "assistant" {
        let reasoning = fields.text("reasoning_content")?.or(fields.text("reasoning")?);
        message.reasoning = reasoning.filter(|it| !it.is_empty()).map(str::to_owned);
        message.tool_calls =
            fields.objects("tool_calls")?.iter().map(call).collect::<ApiResult<_>>()?;
    } else if role == "tool" {
        message.tool_call_id = Some(fields.required_text("tool_call_id")?.to_owned());
    }
    Ok(message)
}

fn content(fields: &Fields<'_>) -> ApiResult<String> {
    if !fields.value("content").is_some_and(Value::is_array) {
        let text = fields.read("content", "a string or a list of parts", Value::as_str)?;
        return Ok(text.unwrap_or_default().to_owned());
    }
    let mut texts = Vec::new();
    for part in fields.objects("content")? {
        match part.required_text("type")? {
            kind @ ("text" | "refusal") => texts.push(part.required_text(kind)?),
            kind => {
                return Err(
                    part.unsupported("type", &format!("the models take text, and no {kind}"))
                );
            }
        }
    }
    Ok(texts.join("\n"))
}

fn call(fields: &Fields<'_>) -> ApiResult<ToolCall> {
    let function = fields.required_object("function")?;
    let arguments = function.read("arguments", "a JSON object in a string", |value| {
        let parsed = match value.as_str().map(str::trim) {
            Some("") => json!({}),
            Some(text) => serde_json::from_str(text).ok()?,
            None => value.clone(),
        };
        parsed.is_object().then_some(parsed)
    })?;
    let (id, name) = (fields.required_text("id")?, function.required_text("name")?);
    Ok(ToolCall::new(id, name, arguments.unwrap_or_else(|| json!({}))))
}
