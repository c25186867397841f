//! What all requests share.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use zelith_embed::{Embedder, Reranker};

use crate::api::{ApiError, ApiResult};
use crate::encoder::Encoder;
use crate::language::Language;
use crate::metrics::Metrics;
use crate::{Error, ErrorKind, Options};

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

/// The first failure that ends the server.
#[derive(Default)]
pub struct Health(Mutex<Option<Error>>);

impl Health {
    pub fn check(&self) -> ApiResult<()> {
        match &*self.lock() {
            Some(_) => Err(ApiError::stopped()),
            None => Ok(()),
        }
    }

    pub fn fail(
        &self,
        name: &str,
        kind: ErrorKind,
        source: Box<dyn std::error::Error + Send + Sync>,
    ) {
        self.lock().get_or_insert(Error::Model { name: name.to_owned(), kind, source });
    }

    pub fn take_failure(&self) -> Option<Error> {
        self.lock().take()
    }

    fn lock(&self) -> MutexGuard<'_, Option<Error>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Bounds the requests that a model has taken, running and waiting together.
pub struct Places {
    free: Arc<Semaphore>,
    count: usize,
}

impl Places {
    pub fn new(count: usize) -> Self {
        Self { free: Arc::new(Semaphore::new(count)), count }
    }

    /// All of them or none. Each is free again when it is dropped.
    pub fn take(&self, wanted: usize) -> ApiResult<Vec<OwnedSemaphorePermit>> {
        let count = self.count;
        let Some(wanted) = u32::try_from(wanted).ok().filter(|_| wanted <= count) else {
            let problem =
                format!("asks for {wanted} answers, but the server takes {count} at once");
            return Err(ApiError::field("n", problem));
        };
        let mut all = self.free.clone().try_acquire_many_owned(wanted).map_err(|_| {
            let message = format!("the model already has {count} requests: try again soon");
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, message).code("rate_limit_exceeded")
        })?;
        Ok((0..wanted).filter_map(|_| all.split(1)).collect())
    }
}
