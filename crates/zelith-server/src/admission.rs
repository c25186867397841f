//! Whether a request is taken: the server is well, and its model has room.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::response::{ApiError, ApiResult};
use crate::{Error, ErrorKind};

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
