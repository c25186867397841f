//! Locking, for this crate and for `zelith`.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// What these locks guard is whole between statements, so a panic elsewhere does not spoil it.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
