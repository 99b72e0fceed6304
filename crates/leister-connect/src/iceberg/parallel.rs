//! Making several slow requests at once.

use leister::{Error, Result};

const REQUESTS_AT_ONCE: usize = 8;

/// Calls `request` for each item on a few threads, and returns the results in the items' order.
pub fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    request: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let each = |items: &[T]| items.iter().map(&request).collect::<Result<Vec<R>>>();
    if items.len() <= 1 {
        return each(items);
    }
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(REQUESTS_AT_ONCE));
        let threads = Vec::from_iter(shares.map(|share| scope.spawn(move || each(share))));
        let mut results = Vec::with_capacity(items.len());
        for thread in threads {
            results.extend(thread.join().map_err(|_| Error::failed("a request has panicked"))??);
        }
        Ok(results)
    })
}
