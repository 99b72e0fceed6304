//! Grouping records by key within one batch.

use crate::codec::{Key, key};
use crate::error::{Error, Result};
use crate::hint;
use crate::runtime::operator::Flow;
use crate::state::Index;
use foldhash::fast::RandomState;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

/// Keys are made this many at a time.
pub(crate) const BLOCK: usize = 512;
/// A key's slot is fetched this many keys before its entry, and that as many before it is used.
const LEAD: usize = 24;

type MakeKeys<T, K> = dyn Fn(&[T], &mut Vec<K>) + Send + Sync;
type FindKeys<T, K> = dyn for<'a> Fn(&'a [T], &mut Vec<&'a K>) + Send + Sync;

/// How a grouped stream gets the keys of a chunk of records.
pub(crate) enum KeyOf<T, K> {
    Made(Arc<MakeKeys<T, K>>),
    Borrowed(Arc<FindKeys<T, K>>),
}

impl<T, K> Clone for KeyOf<T, K> {
    fn clone(&self) -> Self {
        match self {
            Self::Made(make) => Self::Made(make.clone()),
            Self::Borrowed(find) => Self::Borrowed(find.clone()),
        }
    }
}

impl<T, K: Key> KeyOf<T, K> {
    pub fn made(key: impl Fn(&T) -> K + Send + Sync + 'static) -> Self {
        Self::Made(Arc::new(move |records, keys| keys.extend(records.iter().map(&key))))
    }

    pub fn borrowed(key: impl Fn(&T) -> &K + Send + Sync + 'static) -> Self {
        Self::Borrowed(Arc::new(move |records, keys| keys.extend(records.iter().map(&key))))
    }

    /// Gives `work` the keys, which are copied only if they are made.
    pub fn with_keys<R>(&self, records: &[T], work: impl FnOnce(&[&K]) -> R) -> R {
        let (mut made, mut keys) = (Vec::new(), Vec::new());
        match self {
            Self::Made(make) => make(records, &mut made),
            Self::Borrowed(find) => find(records, &mut keys),
        }
        keys.extend(&made);
        work(&keys)
    }

    pub fn keys(&self, records: &[T]) -> Vec<K> {
        let (mut keys, mut borrowed) = (Vec::new(), Vec::new());
        match self {
            Self::Made(make) => make(records, &mut keys),
            Self::Borrowed(find) => find(records, &mut borrowed),
        }
        keys.extend(borrowed.into_iter().cloned());
        keys
    }
}

/// What stands for a key that may not have been made yet.
pub(crate) trait Sought<K>: Hash {
    fn is(&self, key: &K) -> bool;
    fn to_key(&self) -> K;
}

impl<K: Key> Sought<K> for &K {
    #[inline(always)]
    fn is(&self, key: &K) -> bool {
        *self == key
    }

    fn to_key(&self) -> K {
        K::clone(self)
    }
}

impl<K: Key> Sought<K> for K {
    #[inline(always)]
    fn is(&self, key: &K) -> bool {
        self == key
    }

    fn to_key(&self) -> K {
        self.clone()
    }
}

impl<K: Key> Sought<(K, i64)> for (&K, i64) {
    #[inline(always)]
    fn is(&self, key: &(K, i64)) -> bool {
        *self.0 == key.0 && self.1 == key.1
    }

    fn to_key(&self) -> (K, i64) {
        (self.0.clone(), self.1)
    }
}

/// A value for each key, in the order in which the keys first came. Frequent keys come early, so
/// they end up close together.
pub(crate) struct Groups<K, V> {
    index: Index,
    hasher: RandomState,
    entries: Vec<(K, V)>,
    scratch: Vec<u8>,
}

impl<K, V> Default for Groups<K, V> {
    fn default() -> Self {
        Self {
            index: Index::default(),
            hasher: RandomState::default(),
            entries: Vec::new(),
            scratch: Vec::new(),
        }
    }
}

impl<K: Key, V> Groups<K, V> {
    pub fn entries(&self) -> &[(K, V)] {
        &self.entries
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (K, V)> {
        self.index.clear();
        self.entries.drain(..)
    }

    /// Gives each record to `add` with its key's value, or to `init` if the key is new.
    pub fn fold<T>(
        &mut self,
        key_of: &KeyOf<T, K>,
        records: &[T],
        init: impl Fn(&T) -> Result<V>,
        add: impl Fn(&mut V, &T) -> Result<()>,
        flow: &mut Flow,
    ) -> Result<()> {
        let (mut made, mut borrowed) = (Vec::new(), Vec::new());
        for (number, block) in records.chunks(BLOCK).enumerate() {
            let reject = &mut |index, error| flow.reject(number * BLOCK + index, error);
            match key_of {
                KeyOf::Made(make) => {
                    made.clear();
                    make(block, &mut made);
                    self.fold_block(&made, block, &init, &add, reject)?;
                }
                KeyOf::Borrowed(find) => {
                    borrowed.clear();
                    find(block, &mut borrowed);
                    self.fold_block(&borrowed, block, &init, &add, reject)?;
                }
            }
        }
        Ok(())
    }

    /// As `fold`, for at most `BLOCK` records whose keys are known.
    #[inline]
    #[allow(clippy::manual_hash_one, reason = "`hash_one` is not inlined")]
    pub fn fold_block<T>(
        &mut self,
        keys: &[impl Sought<K>],
        records: &[T],
        init: &impl Fn(&T) -> Result<V>,
        add: &impl Fn(&mut V, &T) -> Result<()>,
        reject: &mut dyn FnMut(usize, Error) -> Result<()>,
    ) -> Result<()> {
        // Three keys are at three stages, so that waiting for memory overlaps with work.
        let (mut hashes, mut guesses) = ([0; BLOCK], [0; BLOCK]);
        let count = keys.len().min(records.len()).min(BLOCK);
        let (keys, records) = (&keys[..count], &records[..count]);
        for step in 0..count + 2 * LEAD {
            if let Some(key) = keys.get(step) {
                let mut hasher = self.hasher.build_hasher();
                key.hash(&mut hasher);
                hashes[step] = hasher.finish();
                self.index.prefetch(hashes[step]);
            }
            if let at = step.wrapping_sub(LEAD)
                && at < count
            {
                guesses[at] = self.index.guess(hashes[at], &self.entries);
            }
            if let at = step.wrapping_sub(2 * LEAD)
                && at < count
            {
                let (key, record) = (&keys[at], &records[at]);
                match self.entries.get_mut(guesses[at]) {
                    Some((guessed, value)) if key.is(guessed) => add(value, record),
                    _ => self.fold_unguessed(hashes[at], key, record, init, add),
                }
                .or_else(|error| reject(at, error))?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    fn fold_unguessed<T>(
        &mut self,
        hash: u64,
        key: &impl Sought<K>,
        record: &T,
        init: &impl Fn(&T) -> Result<V>,
        add: &impl Fn(&mut V, &T) -> Result<()>,
    ) -> Result<()> {
        if let Some(at) = self.index.find(hash, |at| key.is(&self.entries[at].0)) {
            return add(&mut self.entries[at].1, record);
        }
        // A key that cannot be stored is refused here, where its record can still be named.
        let key = key.to_key();
        self.scratch.clear();
        key::write(&key, &mut self.scratch)?;
        hint::make_room(&mut self.entries);
        self.entries.push((key, init(record)?));
        self.index.push(hash);
        Ok(())
    }
}
