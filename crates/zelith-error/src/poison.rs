//! Locking after a panic.
//!
//! What zelith's locks guard is whole between statements, so a panic elsewhere does not spoil it.

use std::sync::{LockResult, Mutex, MutexGuard, PoisonError};

/// Locks, even if an earlier holder has panicked.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unpoisoned(mutex.lock())
}

/// As [`lock`], for what a `RwLock` or a `Condvar` gives.
pub fn unpoisoned<Guard>(result: LockResult<Guard>) -> Guard {
    result.unwrap_or_else(PoisonError::into_inner)
}
