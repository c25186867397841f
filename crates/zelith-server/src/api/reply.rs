//! Sends a request's answers: as server-sent events while they come, or whole at their end.

use std::convert::Infallible;

use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::sampling::Generation;
use super::{ApiError, ApiResult, json_response, now, off_thread, random_id};
use crate::language::{End, Reason, Update, Updates, Usage};

/// How a route writes a choice.
pub trait Shape: Send + 'static {
    const ID_PREFIX: &str;
    const OBJECT: &str;
    const CHUNK_OBJECT: &str;

    /// The choice of each chunk that `update` makes.
    fn chunks(&mut self, index: usize, update: Update) -> Vec<Value>;

    fn whole(&mut self, index: usize, answer: Update) -> Value;
}

pub struct Reply<S> {
    shape: S,
    updates: Updates,
    id: String,
    created: u64,
    model: String,
    unfinished: usize,
    choices_per_prompt: usize,
    streams: bool,
    streams_usage: bool,
    usage: Usage,
}

impl<S: Shape> Reply<S> {
    pub fn new(
        shape: S,
        model: &str,
        generation: &Generation,
        prompts: usize,
        updates: Updates,
    ) -> Self {
        Self {
            shape,
            updates,
            id: random_id(S::ID_PREFIX),
            created: now(),
            model: model.to_owned(),
            unfinished: prompts * generation.choices,
            choices_per_prompt: generation.choices,
            streams: generation.streams,
            streams_usage: generation.streams_usage,
            usage: Usage::default(),
        }
    }

    /// Dropping this, or the response, abandons the answers.
    pub async fn send(self) -> ApiResult<Response> {
        if self.streams { self.stream().await } else { self.gather().await }
    }

    async fn gather(mut self) -> ApiResult<Response> {
        let mut answers: Vec<_> = (0..self.unfinished).map(|_| Update::default()).collect();
        while self.unfinished > 0 {
            let (index, update) = self.next().await?;
            answers[index].append(update);
        }
        off_thread(move || {
            let choices =
                answers.into_iter().enumerate().map(|(at, it)| self.shape.whole(at, it)).collect();
            let mut json = self.envelope(S::OBJECT, choices);
            json["usage"] = self.usage();
            Ok(json_response(&json))
        })
        .await
    }

    async fn stream(mut self) -> ApiResult<Response> {
        // Until the first token, a failure can still have its own status.
        let first = self.next().await?;
        let first = self.events(first);
        let rest = stream::unfold(self, |mut reply| async move {
            if reply.unfinished == 0 {
                return None;
            }
            let events = match reply.next().await {
                Ok(update) => reply.events(update),
                Err(error) => {
                    reply.unfinished = 0;
                    vec![error.json().to_string()]
                }
            };
            Some((stream::iter(events), reply))
        });
        let events = stream::iter(first).chain(rest.flatten());
        let events = events.map(|data| Ok::<_, Infallible>(Event::default().data(data)));
        Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
    }

    async fn next(&mut self) -> ApiResult<(usize, Update)> {
        let (index, update) =
            self.updates.recv().await.unwrap_or_else(|| Err(ApiError::stopped()))?;
        if let Some(End { usage, .. }) = update.end {
            self.unfinished -= 1;
            self.usage.generated += usage.generated;
            self.usage.reasoning += usage.reasoning;
            if index.is_multiple_of(self.choices_per_prompt) {
                self.usage.prompt += usage.prompt;
                self.usage.cached += usage.cached;
            }
        }
        Ok((index, update))
    }

    fn events(&mut self, (index, update): (usize, Update)) -> Vec<String> {
        let choices = self.shape.chunks(index, update).into_iter();
        let chunk = |choices, usage| {
            let mut json = self.envelope(S::CHUNK_OBJECT, choices);
            if self.streams_usage {
                json["usage"] = usage;
            }
            json.to_string()
        };
        let mut events: Vec<_> = choices.map(|choice| chunk(vec![choice], Value::Null)).collect();
        if self.unfinished == 0 {
            events.extend(self.streams_usage.then(|| chunk(Vec::new(), self.usage())));
            events.push("[DONE]".to_owned());
        }
        events
    }

    fn envelope(&self, object: &str, choices: Vec<Value>) -> Value {
        let mut json =
            json!({"id": self.id, "object": object, "created": self.created, "model": self.model});
        json["choices"] = choices.into();
        json
    }

    fn usage(&self) -> Value {
        let Usage { prompt, cached, generated, reasoning } = self.usage;
        json!({
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
            "prompt_tokens_details": {"cached_tokens": cached},
            "completion_tokens_details": {"reasoning_tokens": reasoning},
        })
    }
}

pub fn finish_reason(update: &Update) -> Option<&'static str> {
    update.end.map(|end| match end.reason {
        Reason::Stop => "stop",
        Reason::Length => "length",
        Reason::ToolCalls => "tool_calls",
    })
}

/// JSON has no −∞, and OpenAI writes this for it.
pub fn finite(log_probability: f32) -> f32 {
    log_probability.max(-9999.0)
}
