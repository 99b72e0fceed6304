//! Locks and threads that outlive a panic elsewhere.

use crate::error::{Error, Result};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

/// Takes a lock even if its last holder panicked: that panic already ends the job with an error,
/// and a second one would hide it.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    // As much stack as a main thread has, since steps run the same code that it does.
    thread::Builder::new().name(name.to_owned()).stack_size(8 << 20).spawn(work).map_err(|error| {
        Error::failed(format!("cannot start the thread {name}: {error}; pass fewer --workers"))
    })
}
