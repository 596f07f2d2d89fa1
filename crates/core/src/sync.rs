//! Taking a mutex without a way to panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks `mutex`. The shipped binary aborts on panic, so it never meets a poisoned one.
pub fn hold<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
