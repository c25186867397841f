//! `/v1/chat/completions`.

use std::sync::Arc;
use std::time::Instant;

use axum::body::Body;
use axum::response::Response;
use serde_json::{Value, json};
use zelith_llm::{ChatOptions, LogProbabilities};

use super::reply::{Reply, Shape, finish_reason, finite};
use super::sampling::{Generation, MAX_ALTERNATIVES};
use super::tools::Toolbox;
use super::{ApiError, ApiResult, Fields, messages, random_id, receive};
use crate::language::{Answer, Language, Update};
use crate::state::{Model, Shared};
use crate::syntax::{Call, Parser, Part, Syntax};

pub async fn chat(state: Shared, body: Body) -> ApiResult<Response> {
    receive(&state, body, Model::language, start).await?.send().await
}

fn start(language: &Arc<Language>, fields: &Fields<'_>) -> ApiResult<Reply<Chat>> {
    let (arrival, syntax) = (Instant::now(), &language.syntax);
    if !language.tokenizer.has_chat_template() {
        return Err(fields.error("model", "has no chat template: use /v1/completions"));
    }
    refuse_unsupported(fields)?;
    let (messages, toolbox) = (messages::read(fields)?, Toolbox::read(fields)?);
    let mut generation = Generation::read(fields, language, usize::MAX)?
        .with_log_probabilities(alternatives(fields)?, 1);
    if !toolbox.may_call_many {
        generation.settings.max_calls = 1;
    }
    let (messages, options) =
        syntax.adapt(messages, &toolbox.described, variables(fields, syntax)?);
    let places = language.places.take(generation.choices)?;

    let prompt = language.tokenizer.encode_chat_with(&messages, &options);
    let prompt: Arc<[u32]> =
        prompt.map_err(|error| ApiError::from(error).param("messages"))?.into();
    let room = language.room_after(&prompt, "messages")?;
    let (opening, demand) = (syntax.opening(&prompt), toolbox.demand());
    let matcher =
        demand.needs_grammar().then(|| language.matchers.matcher(syntax, opening, &demand));
    let matcher = matcher.transpose().map_err(|problem| {
        fields
            .error(toolbox.param(), format_args!("has a schema that cannot be enforced: {problem}"))
    })?;
    let answer = |choice| {
        let parser = Parser::new(syntax.clone(), toolbox.callable.clone(), opening);
        let (settings, matcher) =
            (generation.settings(choice, room), matcher.as_ref().map(|it| it.deep_clone()));
        Ok((prompt.clone(), Answer::new(syntax.clone(), &prompt, settings, Some(parser), matcher)?))
    };
    let answers = (0..generation.choices).map(answer).collect::<ApiResult<_>>()?;
    let shape = Chat {
        syntax: syntax.clone(),
        has_log_probabilities: generation.settings.alternatives.is_some(),
        calls: vec![None; generation.choices],
    };
    Ok(Reply::new(
        shape,
        &language.name,
        &generation,
        1,
        language.submit(answers, places, arrival)?,
    ))
}

fn refuse_unsupported(fields: &Fields<'_>) -> ApiResult<()> {
    let never = |_: &Value| false;
    fields.refuse_unless("audio", never, "the models give only text")?;
    fields.refuse_unless("modalities", |it| *it == json!(["text"]), "the models give only text")?;
    fields.refuse_unless("functions", |it| *it == json!([]), "use tools")?;
    fields.refuse_unless("function_call", |it| it == "none", "use tool_choice")?;
    fields.refuse_unless("prediction", never, "answers are not predicted")?;
    fields.refuse_unless("store", |it| it == false, "the server keeps no answers")?;
    fields.refuse_unless("verbosity", |it| it == "medium", "say it in the system message")?;
    fields.refuse_unless("web_search_options", never, "offer a search as one of the tools")
}

fn alternatives(fields: &Fields<'_>) -> ApiResult<Option<usize>> {
    match (fields.flag("logprobs")?, fields.count("top_logprobs", 0..=MAX_ALTERNATIVES)?) {
        (Some(true), count) => Ok(Some(count.unwrap_or(0))),
        (_, Some(1..)) => Err(fields.error("top_logprobs", "needs logprobs to be true")),
        _ => Ok(None),
    }
}

fn variables(fields: &Fields<'_>, syntax: &Syntax) -> ApiResult<ChatOptions> {
    let mut options = ChatOptions::default();
    if let Some(effort) = fields.text("reasoning_effort")? {
        let thinks = effort != "none";
        if thinks && !syntax.reasons() {
            return Err(fields.unsupported("reasoning_effort", "this model does not reason"));
        }
        // Each family reads one of these. gpt-oss always reasons, and knows three efforts.
        let effort = match effort {
            "none" | "minimal" | "low" => "low",
            "medium" => "medium",
            "high" | "xhigh" => "high",
            _ => return Err(fields.error("reasoning_effort", "must be none, low, medium or high")),
        };
        options = options.variable("enable_thinking", thinks).variable("thinking", thinks);
        options = options.variable("reasoning_effort", effort);
    }
    let given = fields.read("chat_template_kwargs", "an object", Value::as_object)?;
    for (name, value) in given.into_iter().flatten() {
        options = options.variable(name, value.clone());
    }
    Ok(options)
}

struct Chat {
    syntax: Arc<Syntax>,
    has_log_probabilities: bool,
    /// For each choice whose stream has begun, how many calls it has made.
    calls: Vec<Option<usize>>,
}

impl Shape for Chat {
    const ID_PREFIX: &str = "chatcmpl-";
    const OBJECT: &str = "chat.completion";
    const CHUNK_OBJECT: &str = "chat.completion.chunk";

    fn chunks(&mut self, index: usize, update: Update) -> Vec<Value> {
        let choice = |delta: Value, reason: Option<&str>| json!({"index": index, "delta": delta, "logprobs": null, "finish_reason": reason});
        let mut chunks = Vec::new();
        let calls = self.calls[index].get_or_insert_with(|| {
            chunks.push(choice(json!({"role": "assistant", "content": ""}), None));
            0
        });
        if !update.parts.is_empty() || !update.log_probabilities.is_empty() {
            let mut delta = message(&update.parts);
            for call in
                delta.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten()
            {
                call["index"] = (*calls).into();
                *calls += 1;
            }
            let mut chunk = choice(delta, None);
            chunk["logprobs"] = self.log_probabilities(&update);
            chunks.push(chunk);
        }
        chunks.extend(finish_reason(&update).map(|reason| choice(json!({}), Some(reason))));
        chunks
    }

    fn whole(&mut self, index: usize, answer: Update) -> Value {
        let mut message = message(&answer.parts);
        message["role"] = "assistant".into();
        message["refusal"] = Value::Null;
        if message.get("content").is_none() {
            message["content"] = message.get("tool_calls").is_none().then_some("").into();
        }
        let (logprobs, reason) = (self.log_probabilities(&answer), finish_reason(&answer));
        json!({"index": index, "message": message, "logprobs": logprobs, "finish_reason": reason})
    }
}

impl Chat {
    fn log_probabilities(&self, update: &Update) -> Value {
        let entry = |token: u32, log_probability| {
            let bytes = &self.syntax.vocabulary.tokens[token as usize].bytes;
            json!({"token": String::from_utf8_lossy(bytes), "logprob": finite(log_probability), "bytes": bytes})
        };
        let with_alternatives = |(token, found): &(u32, LogProbabilities)| {
            let mut json = entry(*token, found.chosen);
            json["top_logprobs"] = found.top.iter().map(|it| entry(it.0, it.1)).collect();
            json
        };
        if !self.has_log_probabilities {
            return Value::Null;
        }
        let content: Value = update.log_probabilities.iter().map(with_alternatives).collect();
        json!({"content": content, "refusal": null})
    }
}

/// Only the fields for which there is something.
fn message(parts: &[Part]) -> Value {
    let (mut reasoning, mut content, mut calls) = (String::new(), String::new(), Vec::new());
    for part in parts {
        match part {
            Part::Reasoning(text) => reasoning += text,
            Part::Content(text) => content += text,
            Part::Call(Call { name, arguments }) => {
                let function = json!({"name": name, "arguments": json!(arguments).to_string()});
                calls.push(
                    json!({"id": random_id("call_"), "type": "function", "function": function}),
                );
            }
        }
    }
    let mut json = json!({});
    for (name, text) in [("reasoning_content", reasoning), ("content", content)] {
        if !text.is_empty() {
            json[name] = text.into();
        }
    }
    if !calls.is_empty() {
        json["tool_calls"] = calls.into();
    }
    json
}
