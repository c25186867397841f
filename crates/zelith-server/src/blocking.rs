//! Work that blocks, taken off the thread of the connections.

use crate::response::{ApiError, ApiResult};

/// Runs what would hold up the one thread that serves all connections.
pub async fn off_thread<T: Send + 'static>(
    work: impl FnOnce() -> ApiResult<T> + Send + 'static,
) -> ApiResult<T> {
    let outcome = tokio::task::spawn_blocking(work).await;
    outcome.unwrap_or_else(|_| Err(ApiError::internal("the server met a fault: please report it")))
}
