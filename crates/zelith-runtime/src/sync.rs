//! Locking.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks, ignoring poison: no update under these locks can be left half done by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
