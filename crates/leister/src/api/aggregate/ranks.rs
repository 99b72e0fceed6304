//! The least, the greatest, and the first few in some order.
//!
//! Records that tie are ordered by their encoded bytes, so that the result does not depend on which
//! worker saw which. A key that cannot be compared, such as NaN, is passed over.

use super::Combiner;
use super::adapters::combiner;
use crate::codec::{Data, value};
use crate::error::Result;
use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

fn is_comparable<K: PartialOrd>(key: &K) -> bool {
    key.partial_cmp(key).is_some()
}

fn extreme<T: 'static, V: Data + PartialOrd>(
    wanted: Ordering,
    value: impl Fn(&T) -> V + Send + Sync + 'static,
) -> impl Combiner<T, Value = Option<V>> {
    let init = move |record: &T| Some(value(record)).filter(is_comparable);
    combiner(
        || None,
        init,
        move |best, other| {
            if best.is_none() || (other.is_some() && other.partial_cmp(best) == Some(wanted)) {
                *best = other;
            }
            Ok(())
        },
    )
}

/// The least of a value from each record.
pub fn min<T: 'static, V: Data + PartialOrd>(
    value: impl Fn(&T) -> V + Send + Sync + 'static,
) -> impl Combiner<T, Value = Option<V>> {
    extreme(Ordering::Less, value)
}

/// The greatest of a value from each record.
pub fn max<T: 'static, V: Data + PartialOrd>(
    value: impl Fn(&T) -> V + Send + Sync + 'static,
) -> impl Combiner<T, Value = Option<V>> {
    extreme(Ordering::Greater, value)
}

fn compare<T: Data, K: PartialOrd>(key: &impl Fn(&T) -> K, a: &T, b: &T) -> Ordering {
    let by_key = key(a).partial_cmp(&key(b)).unwrap_or(Ordering::Equal);
    by_key.then_with(|| value::encode(a).ok().cmp(&value::encode(b).ok()))
}

/// The whole record with the least key.
pub fn min_by_key<T: Data, K: PartialOrd>(
    key: impl Fn(&T) -> K + Send + Sync + 'static,
) -> impl Combiner<T, Value = Option<T>> {
    let key = Arc::new(key);
    let for_init = key.clone();
    let init = move |record: &T| is_comparable(&for_init(record)).then(|| record.clone());
    combiner(
        || None,
        init,
        move |best: &mut Option<T>, other| {
            *best = best.take().into_iter().chain(other).min_by(|a, b| compare(&*key, a, b));
            Ok(())
        },
    )
}

/// The whole record with the greatest key.
pub fn max_by_key<T: Data, K: PartialOrd>(
    key: impl Fn(&T) -> K + Send + Sync + 'static,
) -> impl Combiner<T, Value = Option<T>> {
    min_by_key(move |record| Reverse(key(record)))
}

/// The `n` records with the least keys, least first.
pub fn first_n<T: Data, K: PartialOrd>(
    n: usize,
    key: impl Fn(&T) -> K + Send + Sync + 'static,
) -> impl Combiner<T, Value = Vec<T>> {
    FirstN { n, key }
}

/// The `n` records with the greatest keys, greatest first.
pub fn top_n<T: Data, K: PartialOrd>(
    n: usize,
    key: impl Fn(&T) -> K + Send + Sync + 'static,
) -> impl Combiner<T, Value = Vec<T>> {
    first_n(n, move |record| Reverse(key(record)))
}

struct FirstN<F> {
    n: usize,
    key: F,
}

impl<T: Data, K: PartialOrd, F: Fn(&T) -> K + Send + Sync + 'static> Combiner<T> for FirstN<F> {
    type Value = Vec<T>;

    fn zero(&self) -> Vec<T> {
        Vec::new()
    }

    fn init(&self, record: &T) -> Result<Vec<T>> {
        let mut first = Vec::new();
        self.add(&mut first, record).map(|()| first)
    }

    fn combine(&self, first: &mut Vec<T>, other: Vec<T>) -> Result<()> {
        other.iter().try_for_each(|record| self.add(first, record))
    }

    fn add(&self, first: &mut Vec<T>, record: &T) -> Result<()> {
        let at = first.partition_point(|kept| compare(&self.key, kept, record).is_le());
        if at < self.n && is_comparable(&(self.key)(record)) {
            first.truncate(self.n - 1);
            first.insert(at, record.clone());
        }
        Ok(())
    }
}
