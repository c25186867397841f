//! Connections and routes.

mod guard;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Path;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_io_timeout::TimeoutStream;

use crate::api;
use crate::blocking::off_thread;
use crate::options::PATIENCE;
use crate::response::{ApiError, ApiResult, json_response};
use crate::state::{Model, Shared, State};

/// More wait in the system's backlog. With the usual limit of 1,024 files, this leaves enough.
const MAX_CONNECTIONS: usize = 768;
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Once `stop` is ready it takes no more connections, and waits for the requests under way.
pub async fn serve(
    listener: std::net::TcpListener,
    state: Arc<State>,
    stop: impl Future<Output = ()>,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let service = TowerToHyperService::new(router(state));
    let (open, places) = (GracefulShutdown::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(MAX_HEAD_BYTES);
    tokio::pin!(stop);
    loop {
        let (stream, place) = tokio::select! {
            () = &mut stop => break,
            accepted = accept(&listener, &places) => accepted,
        };
        // Each token is a small write, which must not wait for the next.
        let _ = stream.set_nodelay(true);
        let mut stream = TimeoutStream::new(stream);
        stream.set_write_timeout(Some(PATIENCE));
        let connection =
            open.watch(http.serve_connection(TokioIo::new(Box::pin(stream)), service.clone()));
        tokio::spawn(async move {
            let _ = connection.await;
            drop(place);
        });
    }
    drop(listener);
    open.shutdown().await;
    Ok(())
}

async fn accept(
    listener: &TcpListener,
    places: &Arc<Semaphore>,
) -> (TcpStream, OwnedSemaphorePermit) {
    loop {
        if let (Ok(place), Ok((stream, _))) =
            (places.clone().acquire_owned().await, listener.accept().await)
        {
            return (stream, place);
        }
        // Descriptors have run out, or the client has left.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn router(state: Arc<State>) -> Router {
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
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page).into_response())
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
