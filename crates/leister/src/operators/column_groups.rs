//! Grouping rows that come by column, within one batch. A row's key is encoded and hashed once, to
//! give the number of its group, and the combiner then updates its accumulators by those numbers.

use super::columns::{ColumnCombiner, Columns};
use crate::codec::key;
use crate::dataflow::chunk::{Chunk, records};
use crate::dataflow::operator::{Flow, Operator};
use crate::dataflow::setup::Setup;
use crate::error::{Error, Result};
use crate::hint;
use crate::state::{CachedKey, Index, Keys};
use smallvec::SmallVec;
use std::sync::Arc;

/// How many keys are looked up together, so that their cache misses overlap.
const BLOCK: usize = 64;
/// How many bytes of encoded keys may wait to be looked up. Rows can share a long key, as they do
/// after an `UNNEST`, so a record's encoded keys may take far more memory than the record.
const MAX_ENCODED_BYTES: usize = 1 << 20;

/// The groups that a worker has seen in a batch, with their accumulators.
pub(crate) struct ColumnGroups<B, C: ColumnCombiner<B>> {
    pub combiner: Arc<C>,
    accumulators: C::Accumulators,
    numbers: KeyNumbers,
    budget_bytes: usize,
    /// The encoded keys that wait to be looked up, back to back, and where each ends.
    encoded: Vec<u8>,
    ends: Vec<usize>,
    /// The group of each row of the current record.
    groups: Vec<u32>,
}

/// A hash table that numbers encoded keys in the order in which they first come.
#[derive(Default)]
struct KeyNumbers {
    index: Index,
    keys: Keys,
    entries: Vec<CachedKey>,
    long_bytes: usize,
}

impl KeyNumbers {
    /// Appends the number of each key to `numbers`. The keys lie in `encoded`, and end at `ends`.
    fn find(&mut self, encoded: &[u8], ends: &[usize], numbers: &mut Vec<u32>) {
        let mut start = 0;
        let mut hashed = SmallVec::<[_; BLOCK]>::new();
        for ends in ends.chunks(BLOCK) {
            hashed.clear();
            hashed.extend(ends.iter().map(|&end| {
                let key = self.keys.hash(&encoded[std::mem::replace(&mut start, end)..end]);
                self.index.prefetch(key.hash);
                key
            }));
            let mut guesses = [0; BLOCK];
            for (guess, key) in guesses.iter_mut().zip(&hashed) {
                *guess = self.index.guess(key.hash, &self.entries);
            }
            for (&guess, &key) in guesses.iter().zip(&hashed) {
                let is_at = |at: usize| self.keys.matches(&self.entries[at], key);
                let found = if guess < self.entries.len() && is_at(guess) {
                    Some(guess)
                } else {
                    self.index.find(key.hash, is_at)
                };
                let number = found.unwrap_or_else(|| {
                    let cached = self.keys.add(key);
                    self.long_bytes += cached.long_bytes();
                    hint::make_room(&mut self.entries);
                    self.entries.push(cached);
                    self.index.push(key.hash)
                });
                numbers.push(number as u32);
            }
        }
    }

    fn bytes(&self) -> usize {
        size_of_val(&self.entries[..]) + self.index.bytes() + self.long_bytes
    }

    fn clear(&mut self) {
        self.index.clear();
        self.entries.clear();
        self.keys = Keys::default();
        self.long_bytes = 0;
    }
}

impl<B: Columns, C: ColumnCombiner<B>> ColumnGroups<B, C> {
    pub fn new(combiner: Arc<C>, setup: &Setup) -> Self {
        Self {
            combiner,
            accumulators: C::Accumulators::default(),
            numbers: KeyNumbers::default(),
            budget_bytes: setup.combiner_bytes(),
            encoded: Vec::new(),
            ends: Vec::new(),
            groups: Vec::new(),
        }
    }

    /// Adds the rows of `columns` to their groups, except those at the indexes `skipped`, which rise.
    /// `extend_key` may append to the encoded key of a row. A row whose key cannot be stored goes to
    /// `reject`.
    pub fn add(
        &mut self,
        columns: &B,
        skipped: &[usize],
        mut extend_key: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
        mut reject: impl FnMut(usize, Error) -> Result<()>,
    ) -> Result<()> {
        let Self { combiner, encoded, ends, groups, .. } = self;
        encoded.clear();
        ends.clear();
        groups.clear();
        let mut skipped = skipped.iter().copied().peekable();
        let mut left_out = Vec::new();
        for row in 0..columns.row_count() {
            if skipped.next_if_eq(&row).is_some() {
                left_out.push(row);
            } else if let Err(error) = key::write(&combiner.key(columns, row), encoded) {
                encoded.truncate(ends.last().copied().unwrap_or(0));
                left_out.push(row);
                let record = serde_json::to_string(&combiner.row(columns, row));
                reject(row, error.with_record(record.unwrap_or_default()))?;
            } else {
                extend_key(row, encoded)?;
                ends.push(encoded.len());
                if encoded.len() > MAX_ENCODED_BYTES {
                    self.numbers.find(encoded, ends, groups);
                    encoded.clear();
                    ends.clear();
                }
            }
        }
        self.numbers.find(encoded, ends, groups);
        let rest = (!left_out.is_empty()).then(|| columns.without(&left_out)).transpose()?;
        let columns = rest.as_ref().unwrap_or(columns);
        let group_count = self.numbers.entries.len();
        combiner.update(&mut self.accumulators, columns, groups, group_count).map_err(Error::fatal)
    }

    /// Whether the groups have outgrown their memory, and so must be emitted early.
    pub fn is_full(&self) -> bool {
        self.numbers.bytes() + self.combiner.bytes(&self.accumulators) > self.budget_bytes
    }

    /// Removes the groups, and gives each to `take`: its key, what was appended to the encoded key,
    /// and its result.
    pub fn drain(
        &mut self,
        mut take: impl FnMut(C::Key, &[u8], C::Partial) -> Result<()>,
    ) -> Result<()> {
        let KeyNumbers { keys, entries, .. } = &self.numbers;
        let partials = self.combiner.partials(std::mem::take(&mut self.accumulators));
        for (entry, partial) in entries.iter().zip(partials) {
            let mut rest = keys.get(entry);
            let key = key::read(&mut rest)?;
            take(key, rest, partial)?;
        }
        self.numbers.clear();
        Ok(())
    }
}

/// Combines a batch's rows by key before the shuffle, and emits `(key, partial result)`.
impl<B: Columns, C: ColumnCombiner<B>> Operator for ColumnGroups<B, C> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let mut first_row = 0;
        for columns in records::<B>(chunk).iter() {
            let reject = |row, error| flow.reject(first_row + row, error);
            self.add(columns, &[], |_, _| Ok(()), reject)?;
            first_row += columns.row_count();
        }
        if self.is_full() { self.finish(flow) } else { Ok(()) }
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        flow.emit_with(|out| {
            self.drain(|key, _, partial| {
                out.emit((key, partial));
                Ok(())
            })
        })
    }

    fn reads(&self) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde::Serialize;

    /// Rows that are just keys, which they may share.
    #[derive(Clone)]
    struct Texts(Vec<Arc<str>>);

    impl Columns for Texts {
        fn row_count(&self) -> usize {
            self.0.len()
        }

        fn without(&self, indexes: &[usize]) -> Result<Self> {
            let kept = (0..self.0.len()).filter(|row| !indexes.contains(row));
            Ok(Self(kept.map(|row| self.0[row].clone()).collect()))
        }
    }

    struct CountTexts;

    impl ColumnCombiner<Texts> for CountTexts {
        type Key = String;
        type Row = ();
        type Partial = u64;
        type Accumulators = Vec<u64>;

        fn key<'a>(&self, columns: &'a Texts, row: usize) -> impl Serialize + 'a {
            &*columns.0[row]
        }

        fn row(&self, columns: &Texts, row: usize) -> (String, ()) {
            (columns.0[row].to_string(), ())
        }

        fn update(
            &self,
            counts: &mut Vec<u64>,
            _: &Texts,
            groups: &[u32],
            group_count: usize,
        ) -> Result<()> {
            counts.resize(group_count, 0);
            groups.iter().for_each(|&group| counts[group as usize] += 1);
            Ok(())
        }

        fn bytes(&self, counts: &Vec<u64>) -> usize {
            size_of_val(&counts[..])
        }

        fn partials(&self, counts: Vec<u64>) -> impl Iterator<Item = u64> {
            counts.into_iter()
        }
    }

    #[test]
    fn rows_that_share_long_keys_are_grouped_in_bounded_memory() {
        // The last key is too long to be stored.
        let keys = [("a", 20_000), ("b", 30_000), ("c", 40_000)]
            .map(|(letter, length)| Arc::<str>::from(letter.repeat(length)));
        let rows = Texts(keys.iter().cycle().take(600).cloned().collect());
        let mut groups = ColumnGroups::<Texts, CountTexts> {
            combiner: Arc::new(CountTexts),
            accumulators: Vec::new(),
            numbers: KeyNumbers::default(),
            budget_bytes: usize::MAX,
            encoded: Vec::new(),
            ends: Vec::new(),
            groups: Vec::new(),
        };
        let mut rejected = Vec::new();
        let reject = |row: usize, _: Error| -> Result<()> {
            rejected.push(row);
            Ok(())
        };
        groups.add(&rows, &[], |_, _| Ok(()), reject).unwrap();
        assert!(groups.encoded.capacity() < 4 * MAX_ENCODED_BYTES);
        assert_eq!(rejected, Vec::from_iter((2..600_usize).step_by(3)));

        let mut counts = Vec::new();
        let drained = groups.drain(|key, _, count| {
            counts.push((key.len(), count));
            Ok(())
        });
        drained.unwrap();
        assert_eq!(counts, [(20_000, 200), (30_000, 200)]);
    }
}
