//! The routes, with those that only describe the server.

use std::sync::Arc;

use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use serde_json::{Value, json};

use super::guard;
use crate::api;
use crate::blocking::off_thread;
use crate::metrics::METRICS_CONTENT_TYPE;
use crate::response::{ApiError, ApiResult, json_response};
use crate::state::{Model, Shared, State};

pub fn router(state: Arc<State>) -> Router {
    Router::new()
        .route(
            "/",
            get(|| async { "zelith's API is under /v1, and its metrics are at /metrics\n" }),
        )
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/v1/models", get(models))
        .route("/v1/models/{*name}", get(model))
        .route("/v1/chat/completions", post(api::chat))
        .route("/v1/completions", post(api::completions))
        .route("/v1/embeddings", post(api::embeddings))
        .route("/v1/rerank", post(api::rerank))
        .fallback(|uri: Uri| async move {
            let message =
                format!("there is no route {}: the API's base URL ends in /v1", uri.path());
            ApiError::new(StatusCode::NOT_FOUND, message).code("unknown_url")
        })
        .method_not_allowed_fallback(|method: Method, uri: Uri| async move {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                format!("{} takes no {method}", uri.path()),
            )
        })
        .layer(middleware::from_fn_with_state(state.clone(), guard::guard))
        .with_state(state)
}

async fn health(state: Shared) -> ApiResult<Response> {
    state.health.check().map(|()| json_response(&json!({"status": "ok"})))
}

async fn metrics(state: Shared) -> ApiResult<Response> {
    let page = off_thread(move || Ok((state.other_metrics)() + &state.metrics.page())).await?;
    Ok(([(CONTENT_TYPE, METRICS_CONTENT_TYPE)], page).into_response())
}

async fn models(state: Shared) -> Response {
    let data: Value =
        state.models.iter().map(|(name, model)| describe(&state, name, model)).collect();
    json_response(&json!({"object": "list", "data": data}))
}

async fn model(state: Shared, Path(name): Path<String>) -> ApiResult<Response> {
    Ok(json_response(&describe(&state, &name, state.model(&name)?)))
}

fn describe(state: &State, name: &str, model: &Model) -> Value {
    let mut json =
        json!({"id": name, "object": "model", "created": state.started, "owned_by": "zelith"});
    if let Model::Language(language) = model {
        json["max_model_len"] = language.context.into();
    }
    json
}
