//! Grouping records by key within one batch.

use crate::codec::{Key, key};
use crate::error::{Error, Result};
use crate::hint;
use crate::runtime::operator::Flow;
use crate::state::Index;
use foldhash::fast::RandomState;
use std::borrow::Borrow;
use std::hash::BuildHasher;
use std::sync::Arc;

/// Keys are hashed and their slots fetched this many at a time, so that cache misses overlap.
pub(crate) const BLOCK: usize = 256;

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
    pub fn fold_block<T>(
        &mut self,
        keys: &[impl Borrow<K>],
        records: &[T],
        init: &impl Fn(&T) -> Result<V>,
        add: &impl Fn(&mut V, &T) -> Result<()>,
        reject: &mut dyn FnMut(usize, Error) -> Result<()>,
    ) -> Result<()> {
        let mut hashes = [0; BLOCK];
        for (hash, key) in hashes.iter_mut().zip(keys) {
            *hash = self.hasher.hash_one(key.borrow());
            self.index.prefetch(*hash);
        }
        let mut guesses = [0; BLOCK];
        for (guess, &hash) in guesses.iter_mut().zip(&hashes[..keys.len()]) {
            *guess = self.index.guess(hash, &self.entries);
        }
        for (index, ((&guess, key), record)) in guesses.iter().zip(keys).zip(records).enumerate() {
            match self.entries.get_mut(guess) {
                Some((guessed, value)) if guessed == key.borrow() => add(value, record),
                _ => self.fold_unguessed(hashes[index], key.borrow(), record, init, add),
            }
            .or_else(|error| reject(index, error))?;
        }
        Ok(())
    }

    #[inline(never)]
    fn fold_unguessed<T>(
        &mut self,
        hash: u64,
        key: &K,
        record: &T,
        init: &impl Fn(&T) -> Result<V>,
        add: &impl Fn(&mut V, &T) -> Result<()>,
    ) -> Result<()> {
        if let Some(at) = self.index.find(hash, |at| self.entries[at].0 == *key) {
            return add(&mut self.entries[at].1, record);
        }
        // A key that cannot be stored is refused here, where its record can still be named.
        key::write_row(key, &mut self.scratch)?;
        hint::make_room(&mut self.entries);
        self.entries.push((key.clone(), init(record)?));
        self.index.push(hash);
        Ok(())
    }
}
