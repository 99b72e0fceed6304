//! One worker's share of one state: a cache of decoded values, which remembers what each batch
//! changed.

use super::budget::Claim;
use super::cached_key::{CachedKey, Keys, Sought};
use super::gaps::Gaps;
use super::index::Index;
use super::layers::{Delta, Layers};
use super::ttl::{UNSTAMPED, append_stamp, split_stamp};
use super::view::View;
use crate::changelog::cursor::{Cursor, Row};
use crate::changelog::ledger::StateId;
use crate::changelog::run::Run;
use crate::codec::serializer::Codec;
use crate::codec::value::swelling;
use crate::error::{Error, Result};
use crate::hint;

/// The longest encoded value.
const MAX_VALUE_BYTES: usize = 64 << 20;
/// This many deletions at the start of a scan are worth remembering.
const GAP_ROWS: usize = 8;
/// How far ahead of a pass over scattered entries they are prefetched.
const PREFETCH_DISTANCE: usize = 16;

/// Stands for a row until the batch is sealed.
#[derive(Clone, Copy)]
pub(crate) struct Slot(u32);

struct Entry<V> {
    key: CachedKey,
    value: Option<V>,
    /// The row's size as last sealed or loaded; 0 if there was none.
    stored_bytes: u32,
    /// How many times that the value is taken to be in memory.
    swelling: u8,
    dirty: bool,
    /// Whether it was found again since it came, or since the last eviction.
    reused: bool,
}

pub(crate) struct Table<V> {
    layers: Layers,
    codec: Codec<V>,
    index: Index,
    keys: Keys,
    entries: Vec<Entry<V>>,
    /// One for each entry, if the state has a time to live.
    stamps: Option<Vec<i64>>,
    dirty: Vec<u32>,
    /// How many entries hold a row, as last sealed or loaded.
    live: usize,
    /// The entries from here on have not been looked up below the cache yet.
    loaded: usize,
    /// Whether every row is in the cache, so that a miss needs no look-up.
    complete: bool,
    gaps: Gaps,
    scratch: Vec<u8>,
    heap_bytes: usize,
    claim: Claim,
}

impl<V: 'static> Table<V> {
    pub fn new(
        state: StateId,
        codec: Codec<V>,
        stamped: bool,
        view: &View,
        claim: Claim,
    ) -> Result<Self> {
        Ok(Self {
            layers: Layers::new(state),
            codec,
            index: Index::default(),
            keys: Keys::default(),
            entries: Vec::new(),
            stamps: stamped.then(Vec::new),
            dirty: Vec::new(),
            live: 0,
            loaded: 0,
            complete: view.range(state, &[], None)?.row().is_none(),
            gaps: Gaps::default(),
            scratch: Vec::new(),
            heap_bytes: 0,
            claim,
        })
    }

    pub fn codec(&self) -> &Codec<V> {
        &self.codec
    }

    /// Hashes a row's key, and starts fetching its place in the index.
    #[inline]
    pub fn prefetch(&self, key: &[u8]) -> u64 {
        let hash = self.keys.seek(key).hash;
        self.index.prefetch(hash);
        hash
    }

    /// Starts fetching the entry too, some time after `prefetch`.
    #[inline]
    pub fn prefetch_entry(&self, hash: u64) {
        self.index.guess(hash, &self.entries);
    }

    #[inline(always)]
    fn place_of(&mut self, key: Sought) -> Option<Slot> {
        let at = self.index.find(key.hash, |at| self.keys.is(&self.entries[at].key, key))?;
        self.entries[at].reused = true;
        Some(Slot(at as u32))
    }

    /// Finds or makes a row's slot. Call `load` before using it.
    #[inline]
    pub fn slot(&mut self, key: &[u8]) -> Slot {
        let sought = self.keys.seek(key);
        if let Some(slot) = self.place_of(sought) {
            return slot;
        }
        hint::make_room(&mut self.entries);
        let key = self.keys.add(sought);
        let entry =
            Entry { key, value: None, stored_bytes: 0, swelling: 0, dirty: false, reused: false };
        self.heap_bytes += entry.heap_bytes();
        self.entries.push(entry);
        self.stamps.iter_mut().for_each(|stamps| stamps.push(UNSTAMPED));
        Slot(self.index.push(sought.hash) as u32)
    }

    /// A slot for a row that cannot exist yet.
    pub fn new_slot(&mut self, key: &[u8], view: &View) -> Result<Slot> {
        self.load(view)?;
        let slot = self.slot(key);
        self.loaded = self.entries.len();
        Ok(slot)
    }

    /// A row's slot, loaded, unless the row is known not to exist.
    #[inline]
    pub fn find(&mut self, key: &[u8], view: &View) -> Result<Option<Slot>> {
        if self.complete {
            return Ok(self.place_of(self.keys.seek(key)));
        }
        let slot = self.slot(key);
        self.load(view).map(|()| Some(slot))
    }

    /// Has the next `load` read this row too.
    pub fn expect(&mut self, key: &[u8]) {
        if !self.complete {
            self.slot(key);
        }
    }

    /// Whether `load` costs nothing, so that there is no gain in gathering misses first.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// Reads all the rows that the cache missed, in key order, which is how the store reads best.
    #[inline]
    pub fn load(&mut self, view: &View) -> Result<()> {
        if self.complete || self.loaded == self.entries.len() {
            return Ok(());
        }
        self.layers.catch_up(view);
        let misses = self.loaded as u32..self.entries.len() as u32;
        self.loaded = self.entries.len();
        // After a failure, the entries that are left look like rows that do not exist.
        match misses.len() {
            1 => self.load_entries(&[misses.start], view),
            _ => self.load_entries(&self.in_key_order(misses), view),
        }
        .map_err(Error::firm)
    }

    fn load_entries(&mut self, order: &[u32], view: &View) -> Result<()> {
        let first = self.keys.get(&self.entries[order[0] as usize].key);
        let (mut lookup, bytes) =
            (self.layers.lookup(view, first, order.len())?, &mut self.scratch);
        for (done, &at) in order.iter().enumerate() {
            prefetch_ahead(&self.entries, order, done);
            let entry = &mut self.entries[at as usize];
            let key = self.keys.get(&entry.key);
            if lookup.get(key, bytes)? {
                entry.value = Some(self.codec.decode(bytes)?);
                let size = Row { key, value: Some(bytes) }.stored_bytes();
                entry.resize(size, bytes, &mut self.heap_bytes, &mut self.live);
                self.stamps
                    .iter_mut()
                    .for_each(|stamps| stamps[at as usize] = split_stamp(bytes).1);
            }
        }
        Ok(())
    }

    /// The rows as they are now, deletions among them. Later changes do not show in it.
    pub fn range(&mut self, from: &[u8], to: &[u8], view: &View) -> Result<Box<dyn Cursor>> {
        self.layers.catch_up(view);
        self.encode_changes().map_err(Error::firm)?;
        let to = to.max(from);
        let start = self.gaps.end_at(from).map_or(from, |end| to.min(end));
        let (mut rows, mut passed) = (self.layers.range(view, start, to)?, 0);
        while rows.row().is_some_and(|row| row.value.is_none()) {
            passed += 1;
            rows.advance()?;
        }
        if passed >= GAP_ROWS {
            self.gaps.add(from, rows.row().map_or(to, |row| row.key));
        }
        Ok(rows)
    }

    #[inline]
    pub fn get(&self, slot: Slot) -> Option<&V> {
        self.entries[slot.0 as usize].value.as_ref()
    }

    pub fn stamp(&self, slot: Slot) -> i64 {
        self.stamps.as_ref().map_or(UNSTAMPED, |stamps| stamps[slot.0 as usize])
    }

    /// It is stored with the next change to the row.
    pub fn set_stamp(&mut self, slot: Slot, stamp: i64) {
        self.stamps.iter_mut().for_each(|stamps| stamps[slot.0 as usize] = stamp);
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
        let sort_key = |at: u32| self.keys.sort_key(&self.entries[at as usize].key, at);
        self.sorted(entries.map(sort_key).collect())
    }

    /// The entries of some sort keys, in the order of their whole keys.
    fn sorted(&self, mut order: Vec<u128>) -> Vec<u32> {
        let key = |at: u32| self.keys.get(&self.entries[at as usize].key);
        order.sort_unstable();
        for tied in order.chunk_by_mut(|a, b| a >> 32 == b >> 32).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|&item| key(item as u32));
        }
        order.into_iter().map(|item| item as u32).collect()
    }

    /// Encodes each changed row once, into a run on top of the layers.
    fn encode_changes(&mut self) -> Result<()> {
        let (mut run, mut growth) = (Run::default(), 0);
        let dirty = std::mem::take(&mut self.dirty);
        let mut order = Vec::with_capacity(dirty.len());
        for (done, &at) in dirty.iter().enumerate() {
            prefetch_ahead(&self.entries, &dirty, done);
            let entry = &mut self.entries[at as usize];
            entry.dirty = false;
            // A row that came and went leaves no trace.
            if entry.value.is_some() || entry.stored_bytes > 0 {
                order.push(self.keys.sort_key(&entry.key, at));
            }
        }
        let order = self.sorted(order);
        for (done, &at) in order.iter().enumerate() {
            prefetch_ahead(&self.entries, &order, done);
            let (entry, bytes) = (&mut self.entries[at as usize], &mut self.scratch);
            let key = self.keys.get(&entry.key);
            if let Some(value) = &entry.value {
                bytes.clear();
                self.codec.encode(value, bytes)?;
                check_size(bytes)?;
                self.gaps.fill(key);
                self.stamps.iter().for_each(|stamps| append_stamp(stamps[at as usize], bytes));
            }
            let row = Row { key, value: entry.value.as_ref().map(|_| &bytes[..]) };
            run.push(row);
            let size = row.stored_bytes();
            growth += size as i64 - i64::from(entry.stored_bytes);
            entry.resize(size, bytes, &mut self.heap_bytes, &mut self.live);
        }
        self.layers.add(run, growth)
    }

    /// Ends a batch, and shrinks the cache to its budget.
    pub fn seal(&mut self, txid: u64, view: &View) -> Result<Option<Delta>> {
        self.load(view)?;
        let sorting_bytes = self.dirty.len() * size_of::<u128>();
        self.encode_changes()?;
        let held_bytes = self.bytes().saturating_sub(self.claim.held_bytes()) + sorting_bytes;
        let budget_bytes = self.claim.allowed_bytes();
        if self.bytes() > budget_bytes {
            self.evict(budget_bytes);
        } else if self.entries.len() > 2 * self.live + 1024 {
            self.retain(|entry| entry.value.is_some());
        }
        self.claim.hold(self.bytes());
        self.layers.catch_up(view);
        let delta = self.layers.seal(txid)?;
        Ok(delta.map(|delta| Delta { memory_bytes: delta.memory_bytes + held_bytes, ..delta }))
    }

    fn bytes(&self) -> usize {
        let stamps = self.stamps.as_deref().map_or(0, size_of_val);
        size_of_val(&self.entries[..]) + stamps + self.index.bytes() + self.heap_bytes
    }

    /// Keeps the rows that proved useful, up to half the budget. Any row may go, since one that is
    /// not committed yet can be read again from the layers.
    fn evict(&mut self, budget_bytes: usize) {
        let (mut room, live) = (budget_bytes / 2, self.live);
        let row_bytes = size_of::<Entry<V>>() + 32;
        let all_fit = live * row_bytes + self.heap_bytes <= room;
        self.retain(|entry| {
            let bytes = row_bytes + entry.heap_bytes();
            let is_useful = std::mem::take(&mut entry.reused) || all_fit;
            let keep = entry.value.is_some() && is_useful && bytes <= room;
            room -= if keep { bytes } else { 0 };
            keep
        });
        self.entries.shrink_to(budget_bytes / size_of::<Entry<V>>());
        self.complete &= self.live == live;
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut Entry<V>) -> bool) {
        let (mut seen, mut kept) = (0, 0);
        self.entries.retain_mut(|entry| {
            let stays = keep(entry);
            self.stamps.iter_mut().for_each(|stamps| stamps[kept] = stamps[seen]);
            (seen, kept) = (seen + 1, kept + usize::from(stays));
            stays
        });
        self.stamps.iter_mut().for_each(|stamps| stamps.truncate(kept));
        self.keys.retain(self.entries.iter_mut().map(|entry| &mut entry.key));
        self.index = Index::with_room_for(kept);
        for entry in &self.entries {
            self.index.push(self.keys.seek(self.keys.get(&entry.key)).hash);
        }
        self.heap_bytes = self.entries.iter().map(Entry::heap_bytes).sum();
        (self.loaded, self.live) = (kept, kept);
    }
}

#[inline]
fn prefetch_ahead<V>(entries: &[Entry<V>], order: &[u32], done: usize) {
    if let Some(&ahead) = order.get(done + PREFETCH_DISTANCE) {
        hint::prefetch_whole(entries.as_ptr().wrapping_add(ahead as usize));
    }
}

pub(super) fn check_size(value: &[u8]) -> Result<()> {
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
    /// A guess at what the entry owns elsewhere, since only a value's encoding is known.
    fn heap_bytes(&self) -> usize {
        let key = self.key.long_bytes();
        let owns_memory = std::mem::needs_drop::<V>() && self.stored_bytes > 0;
        key + if owns_memory {
            usize::from(self.swelling) * self.stored_bytes as usize + 16
        } else {
            0
        }
    }

    fn resize(
        &mut self,
        stored_bytes: usize,
        value: &[u8],
        total_heap_bytes: &mut usize,
        live: &mut usize,
    ) {
        *live = *live + usize::from(stored_bytes > 0) - usize::from(self.stored_bytes > 0);
        *total_heap_bytes -= self.heap_bytes();
        self.stored_bytes = stored_bytes as u32;
        if std::mem::needs_drop::<V>() {
            self.swelling = swelling(value);
        }
        *total_heap_bytes += self.heap_bytes();
    }
}
