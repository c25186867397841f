//! A result, a refusal or a failure, as OpenAI's clients expect it.

use std::fmt::Display;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::ErrorKind;
use crate::error::is_final;

pub fn json_response(json: &Value) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], json.to_string()).into_response()
}

pub type ApiResult<T> = Result<T, ApiError>;

/// It may quote the request, so it is never logged.
#[derive(Clone, Debug)]
pub struct ApiError {
    status: StatusCode,
    message: String,
    param: Option<String>,
    code: Option<&'static str>,
}

impl ApiError {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into(), param: None, code: None }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    /// `problem` continues a sentence that starts with the field's name.
    pub fn field(name: &str, problem: impl Display) -> Self {
        Self::invalid(format!("{name} {problem}")).param(name)
    }

    /// A field that we know and cannot honour.
    pub fn unsupported(name: &str, advice: &str) -> Self {
        Self::field(name, format_args!("is not supported as given: {advice}"))
            .code("unsupported_parameter")
    }

    pub fn internal(message: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn stopped() -> Self {
        let message = "a model's device has failed, and the server is stopping";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message).code("device_lost")
    }

    pub fn of_kind(kind: ErrorKind, error: &dyn Display) -> Self {
        match kind {
            _ if is_final(kind) => Self::stopped(),
            ErrorKind::InvalidInput => Self::invalid(error.to_string()),
            _ => Self::internal(error.to_string()),
        }
    }

    pub fn param(mut self, name: &str) -> Self {
        self.param = Some(name.to_owned());
        self
    }

    pub fn code(mut self, code: &'static str) -> Self {
        self.code = Some(code);
        self
    }

    pub fn json(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

impl From<zelith_llm::Error> for ApiError {
    fn from(error: zelith_llm::Error) -> Self {
        use zelith_llm::Error::{PromptTooLong, TextTooLong};
        match error {
            PromptTooLong { .. } | TextTooLong { .. } => {
                Self::invalid(error.to_string()).code("context_length_exceeded")
            }
            _ => Self::of_kind(error.kind(), &error),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, json_response(&self.json())).into_response();
        let (name, value) = match self.status {
            StatusCode::TOO_MANY_REQUESTS => (header::RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
