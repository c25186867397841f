//! OpenAI's shapes of requests and responses.

mod body;
mod chat;
mod completions;
mod encoders;
mod fields;
mod messages;
mod reply;
mod sampling;
mod texts;
mod tools;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::body::Body;
use serde_json::Value;

pub use chat::chat;
pub use completions::completions;
pub use encoders::{embeddings, rerank};
use fields::Fields;

use crate::blocking::off_thread;
use crate::response::{ApiError, ApiResult, json_response};
use crate::state::{Model, State};

/// In seconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_secs())
}

/// Reads a request, and has `prepare` work on it with the model that it names. `choose` gives the
/// models that serve this route; if there is only one, the request need not name it.
async fn receive<M: 'static, T: Send + 'static>(
    state: &Arc<State>,
    body: Body,
    choose: fn(&Model) -> Option<&Arc<M>>,
    prepare: impl FnOnce(&Arc<M>, &Fields<'_>) -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let (bytes, state) = (body::read(body, state.options.max_body).await?, state.clone());
    state.health.check()?;
    off_thread(move || {
        let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        let json: Value = serde_json::from_slice(text)
            .map_err(|error| ApiError::invalid(format!("the body is not valid JSON: {error}")))?;
        let fields = Fields::of_body(&json)?;
        let fit: Vec<_> = state.models.iter().filter(|it| choose(&it.1).is_some()).collect();
        let name = match (fields.text("model")?, &fit[..]) {
            (Some(name), _) => name,
            (None, [only]) => &only.0,
            (None, _) => return Err(fields.missing("model")),
        };
        let model = choose(state.model(name)?).ok_or_else(|| {
            let names: Vec<_> = fit.iter().map(|it| it.0.as_str()).collect();
            let others = if names.is_empty() {
                "no model here does".to_owned()
            } else {
                format!("use {}", names.join(" or "))
            };
            ApiError::field("model", format!("{name} does not serve this route: {others}"))
        })?;
        prepare(model, &fields)
    })
    .await
}

fn random_id(prefix: &str) -> String {
    prefix.chars().chain(std::iter::repeat_with(fastrand::alphanumeric).take(24)).collect()
}
