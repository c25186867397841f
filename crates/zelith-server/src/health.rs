//! Whether the server can go on.

use std::sync::{Mutex, MutexGuard};

use zelith_error::lock;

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
        lock(&self.0)
    }
}
