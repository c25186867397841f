//! Whether a model has room for a request.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::response::{ApiError, ApiResult};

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
