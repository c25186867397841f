//! What all requests share.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract;
use axum::http::StatusCode;
use zelith_embed::{Embedder, Reranker};

use crate::Options;
use crate::encoder::Encoder;
use crate::health::Health;
use crate::language::Language;
use crate::metrics::Metrics;
use crate::response::{ApiError, ApiResult};

pub type Shared = extract::State<Arc<State>>;
pub type OtherMetrics = Box<dyn Fn() -> String + Send + Sync>;

pub enum Model {
    Language(Arc<Language>),
    Embedder(Arc<Encoder<Embedder>>),
    Reranker(Arc<Encoder<Reranker>>),
}

impl Model {
    pub fn language(&self) -> Option<&Arc<Language>> {
        if let Self::Language(model) = self { Some(model) } else { None }
    }

    pub fn embedder(&self) -> Option<&Arc<Encoder<Embedder>>> {
        if let Self::Embedder(model) = self { Some(model) } else { None }
    }

    pub fn reranker(&self) -> Option<&Arc<Encoder<Reranker>>> {
        if let Self::Reranker(model) = self { Some(model) } else { None }
    }
}

pub struct State {
    pub options: Options,
    pub address: SocketAddr,
    pub models: Vec<(String, Model)>,
    pub health: Arc<Health>,
    pub metrics: Metrics,
    pub other_metrics: OtherMetrics,
    /// In seconds since 1970.
    pub started: u64,
}

impl State {
    /// A name is only ever compared with those that are served. It is never a path to open.
    pub fn model(&self, name: &str) -> ApiResult<&Model> {
        self.models.iter().find(|it| it.0 == name).map(|it| &it.1).ok_or_else(|| {
            let names: Vec<_> = self.models.iter().map(|it| it.0.as_str()).collect();
            let name: String = name.chars().take(200).collect();
            let message = format!("there is no model {name:?} here: use {}", names.join(" or "));
            ApiError::new(StatusCode::NOT_FOUND, message).param("model").code("model_not_found")
        })
    }
}
