//! Making several slow calls, such as requests or syncs, at once.

use leister::{Error, Result};
use std::sync::atomic::{AtomicUsize, Ordering};

/// How many small calls are made at once.
pub(super) const MAX_CALLS: usize = 16;

/// The results of `call` for all `items`, in order. After a failure, no more calls begin.
pub(super) fn map<T: Sync, U: Send>(
    items: &[T],
    call: impl Fn(&T) -> Result<U> + Sync,
) -> Result<Vec<U>> {
    if items.len() <= 1 {
        return items.iter().map(call).collect();
    }
    let next = AtomicUsize::new(0);
    let work = || -> Result<Vec<(usize, U)>> {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return Ok(done) };
            let result = call(item).inspect_err(|_| next.store(items.len(), Ordering::Relaxed));
            done.push((index, result?));
        }
    };
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, work);
        let threads = Vec::from_iter((0..items.len().min(MAX_CALLS)).map(start));
        let outcomes = Vec::from_iter(threads.into_iter().map(|thread| {
            thread?.join().unwrap_or_else(|_| Err(Error::failed("a format has panicked")))
        }));
        let mut all = Vec::new();
        for outcome in outcomes {
            all.extend(outcome?);
        }
        all.sort_unstable_by_key(|(index, _)| *index);
        Ok(all.into_iter().map(|(_, result)| result).collect())
    })
}
