//! One worker's share of one state: a cache of decoded values, which remembers what each batch
//! changed.

use super::index::Index;
use super::view::View;
use crate::changelog::cursor::{Row, sort_prefix};
use crate::changelog::ledger::StateId;
use crate::changelog::run::Run;
use crate::codec::{Data, value};
use crate::error::{Error, Result};
use crate::hint;
use foldhash::fast::RandomState;
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

/// The longest encoded value.
const MAX_VALUE_BYTES: usize = 64 << 20;
/// How far ahead of a pass over scattered entries they are prefetched.
const PREFETCH_DISTANCE: usize = 16;

/// What one worker changed in one state in one batch.
pub(crate) struct Delta {
    pub state: StateId,
    pub run: Arc<Run>,
    pub growth: i64,
    /// What the batch made the worker hold: the run, and the rows that it brought into the cache.
    pub memory_bytes: usize,
}

/// Stands for a row until the batch is sealed.
#[derive(Clone, Copy)]
pub(crate) struct Slot(u32);

struct Entry<V> {
    key: SmallVec<[u8; 16]>,
    value: Option<V>,
    /// The row's size as last sealed or loaded; 0 if there was none.
    stored_bytes: u32,
    dirty: bool,
    /// Whether it was found again since it came, or since the last eviction.
    reused: bool,
}

pub(crate) struct Table<V> {
    state: StateId,
    index: Index,
    hasher: RandomState,
    entries: Vec<Entry<V>>,
    dirty: Vec<u32>,
    /// The entries from here on have not been looked up below the cache yet.
    loaded: usize,
    /// Whether every row is in the cache, so that a miss needs no look-up.
    complete: bool,
    /// This worker's runs that the view may not have yet, oldest first.
    sealed: VecDeque<(u64, Arc<Run>)>,
    heap_bytes: usize,
    bytes_at_last_seal: usize,
    budget_bytes: usize,
}

impl<V: Data> Table<V> {
    pub fn new(state: StateId, view: &View, budget_bytes: usize) -> Result<Self> {
        Ok(Self {
            state,
            index: Index::default(),
            hasher: RandomState::default(),
            entries: Vec::new(),
            dirty: Vec::new(),
            loaded: 0,
            complete: view.range(state, &[], None)?.row().is_none(),
            sealed: VecDeque::new(),
            heap_bytes: 0,
            bytes_at_last_seal: 0,
            budget_bytes,
        })
    }

    /// Hashes a row's key, and starts fetching its place in the index.
    #[inline]
    pub fn prefetch(&self, key: &[u8]) -> u64 {
        let hash = self.hash(key);
        self.index.prefetch(hash);
        hash
    }

    /// Starts fetching the entry too, some time after `prefetch`.
    #[inline]
    pub fn prefetch_entry(&self, hash: u64) {
        self.index.guess(hash, &self.entries);
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish()
    }

    /// Finds or makes a row's slot. Call `load` before using it.
    #[inline]
    pub fn slot(&mut self, key: &[u8], hash: u64) -> Slot {
        if let Some(at) = self.index.find(hash, |at| *self.entries[at].key == *key) {
            self.entries[at].reused = true;
            return Slot(at as u32);
        }
        hint::make_room(&mut self.entries);
        let key = SmallVec::from_slice(key);
        let entry = Entry { key, value: None, stored_bytes: 0, dirty: false, reused: false };
        self.heap_bytes += entry.heap_bytes();
        self.entries.push(entry);
        Slot(self.index.push(hash) as u32)
    }

    /// Whether `load` costs nothing, so that there is no gain in gathering misses first.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Reads all the rows that the cache missed, in key order, which is how the store reads best.
    pub fn load(&mut self, view: &View) -> Result<()> {
        let misses = self.loaded as u32..self.entries.len() as u32;
        self.loaded = self.entries.len();
        self.sealed.retain(|(txid, _)| *txid > view.txid);
        if self.complete {
            return Ok(());
        }
        let mut bytes = Vec::new();
        for at in self.in_key_order(misses) {
            let entry = &mut self.entries[at as usize];
            let sealed = self.sealed.iter().rev().map(|(_, run)| run);
            if view.get_under(sealed, self.state, &entry.key, &mut bytes)? {
                entry.value = Some(value::decode(&bytes)?);
                entry.resize(entry.key.len() + bytes.len() + 2, &mut self.heap_bytes);
            }
        }
        Ok(())
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&V> {
        self.entries[slot.0 as usize].value.as_ref()
    }

    /// Whether this batch has changed the row.
    #[inline]
    pub fn is_changed(&self, slot: Slot) -> bool {
        self.entries[slot.0 as usize].dirty
    }

    /// The row's value, to be changed. `None` is no row.
    #[inline]
    pub fn change(&mut self, slot: Slot) -> &mut Option<V> {
        let entry = &mut self.entries[slot.0 as usize];
        if !std::mem::replace(&mut entry.dirty, true) {
            self.dirty.push(slot.0);
        }
        &mut entry.value
    }

    fn in_key_order(&self, entries: impl Iterator<Item = u32>) -> Vec<u32> {
        let key = |at: u32| &self.entries[at as usize].key[..];
        // The first twelve bytes and the entry's number make one integer, which sorts fast.
        let mut order: Vec<u128> = entries
            .map(|at| {
                let (head, rest) = (key(at), key(at).get(8..).unwrap_or_default());
                let low = sort_prefix(rest) & !u64::from(u32::MAX) | u64::from(at);
                u128::from(sort_prefix(head)) << 64 | u128::from(low)
            })
            .collect();
        order.sort_unstable();
        for tied in order.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|&item| key(item as u32));
        }
        order.into_iter().map(|item| item as u32).collect()
    }

    /// Ends a batch: encodes each changed row once, and then shrinks the cache to its budget.
    pub fn seal(&mut self, txid: u64) -> Result<Option<Delta>> {
        let (mut run, mut growth, mut bytes) = (Run::default(), 0, Vec::new());
        let order = self.in_key_order(self.dirty.iter().copied());
        self.dirty.clear();
        for (done, &at) in order.iter().enumerate() {
            if let Some(&ahead) = order.get(done + PREFETCH_DISTANCE) {
                hint::prefetch(&self.entries[ahead as usize]);
            }
            let entry = &mut self.entries[at as usize];
            entry.dirty = false;
            bytes.clear();
            let size = match &entry.value {
                Some(value) => {
                    value::write(value, &mut bytes)?;
                    check_size(&bytes)?;
                    run.push(Row { key: &entry.key, value: Some(&bytes) });
                    entry.key.len() + bytes.len() + 2
                }
                None if entry.stored_bytes > 0 => {
                    run.push(Row { key: &entry.key, value: None });
                    0
                }
                None => 0,
            };
            growth += size as i64 - i64::from(entry.stored_bytes);
            entry.resize(size, &mut self.heap_bytes);
        }
        let brought_in = self.bytes().saturating_sub(self.bytes_at_last_seal);
        let memory_bytes = brought_in + run.bytes().len() + order.len() * size_of::<u128>();
        if self.bytes() > self.budget_bytes {
            self.evict();
        }
        self.bytes_at_last_seal = self.bytes();
        if run.bytes().is_empty() {
            return Ok(None);
        }
        let run = Arc::new(run);
        self.sealed.push_back((txid, run.clone()));
        Ok(Some(Delta { state: self.state, run, growth, memory_bytes }))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + self.index.bytes() + self.heap_bytes
    }

    /// Keeps the rows that proved useful, up to half the budget. Any row may go, since one that is
    /// not committed yet can be read again from `sealed`.
    fn evict(&mut self) {
        let mut room = self.budget_bytes / 2;
        self.entries.retain_mut(|entry| {
            let bytes = size_of::<Entry<V>>() + 32 + entry.heap_bytes();
            let keep = std::mem::take(&mut entry.reused) && bytes <= room;
            room -= if keep { bytes } else { 0 };
            keep
        });
        self.entries.shrink_to(self.budget_bytes / size_of::<Entry<V>>());
        self.index = Index::default();
        for entry in &self.entries {
            self.index.push(self.hash(&entry.key));
        }
        self.heap_bytes = self.entries.iter().map(Entry::heap_bytes).sum();
        (self.loaded, self.complete) = (self.entries.len(), false);
    }
}

fn check_size(value: &[u8]) -> Result<()> {
    if value.len() <= MAX_VALUE_BYTES {
        return Ok(());
    }
    Err(Error::input(format!(
        "a value of {} bytes is over the limit of {} MiB; spread it over several keys",
        value.len(),
        MAX_VALUE_BYTES >> 20
    )))
}

impl<V> Entry<V> {
    /// A guess at what the entry owns elsewhere, since only a value's encoded size is known.
    fn heap_bytes(&self) -> usize {
        let key = if self.key.spilled() { self.key.len() + 16 } else { 0 };
        let owns_memory = std::mem::needs_drop::<V>() && self.stored_bytes > 0;
        key + if owns_memory { 2 * self.stored_bytes as usize + 16 } else { 0 }
    }

    fn resize(&mut self, stored_bytes: usize, total_heap_bytes: &mut usize) {
        *total_heap_bytes -= self.heap_bytes();
        self.stored_bytes = stored_bytes as u32;
        *total_heap_bytes += self.heap_bytes();
    }
}
