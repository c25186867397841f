//! Reading a request's body, within limits on its size and its time.

use axum::body::{Body, HttpBody};
use axum::http::StatusCode;
use futures_util::StreamExt;
use tokio::time::timeout;

use crate::options::PATIENCE;
use crate::response::{ApiError, ApiResult};

/// Most clients read no response until they have sent all, and closing on unread bytes resets the
/// connection. So a body is read and thrown away if it is too large by no more than this.
const MAX_DISCARDED: usize = 64 << 20;

pub async fn read(body: Body, limit: usize) -> ApiResult<Vec<u8>> {
    let too_large = || {
        let message = format!("the request is larger than {limit} bytes, the server's --max-body");
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message).code("request_too_large")
    };
    let (stated, most) = (body.size_hint().lower(), limit.saturating_add(MAX_DISCARDED));
    if stated > most as u64 {
        return Err(too_large());
    }
    let (mut chunks, mut bytes, mut length) = (body.into_data_stream(), Vec::new(), 0);
    let reading = async {
        // A client that only states a length, to see whether it may send it, is not kept waiting.
        let pause = if stated > limit as u64 { PATIENCE / 30 } else { PATIENCE };
        while length <= most
            && let Some(chunk) = timeout(pause, chunks.next()).await.map_err(|_| too_slow())?
        {
            let chunk =
                chunk.map_err(|_| ApiError::invalid("the body is cut short or malformed"))?;
            length += chunk.len();
            if length <= limit {
                bytes.extend_from_slice(&chunk);
            }
        }
        Ok(())
    };
    let outcome = timeout(PATIENCE, reading).await.unwrap_or_else(|_| Err(too_slow()));
    if length > limit || stated > limit as u64 {
        return Err(too_large());
    }
    outcome.map(|()| bytes)
}

fn too_slow() -> ApiError {
    let message = format!("the body did not arrive within {} seconds", PATIENCE.as_secs());
    ApiError::new(StatusCode::REQUEST_TIMEOUT, message)
}
