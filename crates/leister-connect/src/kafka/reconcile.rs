//! Finding the keys that the job's state has and its topics no longer have, because their
//! tombstones expired unread.
//!
//! Reconciling loads the state's keys into memory, reads the topics from their start, and strikes
//! off each key that it meets. A state that is too large for that is taken in slices, by the hashes
//! of its keys. No progress is stored: after a crash, reconciling starts again and finds what is
//! left.

use super::cluster::Kafka;
use super::discovery::TopicMetadata;
use super::fetcher::{Fetcher, queue_bytes};
use super::message::Message;
use super::partition::Partition;
use super::position::Position;
use leister::spout::{SpoutContext, decode_key, encode_key};
use leister::{Key, Result};
use serde_bytes::ByteBuf;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use xxhash_rust::xxh3::xxh3_64;

/// How much memory the keys of one slice may take.
const SLICE_BYTES: u64 = 64 << 20;
/// What a key takes in a set, besides its bytes.
const KEY_OVERHEAD_BYTES: u64 = 48;
/// How long one plan reads the topics.
const TIME_PER_PLAN: Duration = Duration::from_millis(200);

/// The states that hold a topic's keys, with the key's type erased. Keys are encoded as in state.
pub(super) trait KeyedStates<T>: Send + Sync {
    /// Visits each committed key.
    fn each_key(&self, context: &SpoutContext, visit: &mut dyn FnMut(Vec<u8>)) -> Result<()>;
    fn key_of(&self, message: &Message) -> Result<Option<Vec<u8>>>;
    /// The record that deletes a key.
    fn deletion(&self, key: &[u8]) -> Result<T>;
}

type KeyOf<K> = Box<dyn Fn(&Message) -> Result<Option<K>> + Send + Sync>;

/// `KeyedStates` for keys of the type `K`.
pub(super) struct TypedStates<K, T> {
    pub names: Vec<String>,
    pub key_of: KeyOf<K>,
    pub deletion: Box<dyn Fn(K) -> T + Send + Sync>,
}

impl<K: Key, T> KeyedStates<T> for TypedStates<K, T> {
    fn each_key(&self, context: &SpoutContext, visit: &mut dyn FnMut(Vec<u8>)) -> Result<()> {
        self.names.iter().try_for_each(|name| {
            context.committed_keys(name, |key: K| encode_key(&key).map(&mut *visit))
        })
    }

    fn key_of(&self, message: &Message) -> Result<Option<Vec<u8>>> {
        Ok((self.key_of)(message)?.and_then(|key| encode_key(&key).ok()))
    }

    fn deletion(&self, key: &[u8]) -> Result<T> {
        decode_key(key).map(&self.deletion)
    }
}

/// One comparison of the state with the topics, over as many plans as it takes.
pub(super) struct Reconciliation {
    /// The positions that the last plan left. If the next finds others, batches have been discarded
    /// and the comparison starts again.
    pub positions: BTreeMap<Partition, Position>,
    slices: u64,
    /// How many slices have been begun.
    begun: u64,
    /// The keys of the current slice that have not been met in the topics.
    missing: BTreeSet<Vec<u8>>,
    /// Reads the topics, while the current slice is being searched for.
    search: Option<Fetcher>,
}

impl Reconciliation {
    pub fn begin<T>(states: &dyn KeyedStates<T>, context: &SpoutContext) -> Result<Self> {
        let mut bytes = 0;
        states.each_key(context, &mut |key| bytes += key.len() as u64 + KEY_OVERHEAD_BYTES)?;
        Ok(Self {
            positions: BTreeMap::new(),
            slices: bytes.div_ceil(SLICE_BYTES),
            begun: 0,
            missing: BTreeSet::new(),
            search: None,
        })
    }

    pub fn is_done(&self) -> bool {
        self.begun == self.slices && self.missing.is_empty()
    }

    /// Searches for up to `TIME_PER_PLAN`, and returns up to `most` keys that are to be deleted.
    pub fn advance<T>(
        &mut self,
        states: &dyn KeyedStates<T>,
        kafka: &Kafka,
        context: &SpoutContext,
        metadata: &TopicMetadata,
        most: u64,
    ) -> Result<Vec<ByteBuf>> {
        if self.missing.is_empty() && self.begun < self.slices {
            states.each_key(context, &mut |key| {
                if xxh3_64(&key) % self.slices == self.begun {
                    self.missing.insert(key);
                }
            })?;
            let starts =
                metadata.ranges.iter().map(|(partition, range)| (partition.clone(), range.start));
            let queue_bytes = queue_bytes(context.buffer_bytes(), metadata.ranges.len());
            let mut search = Fetcher::new(kafka, false, queue_bytes)?;
            search.add(&starts.collect())?;
            self.search = Some(search);
            self.begun += 1;
        }
        let started = Instant::now();
        while let Some(search) = &mut self.search {
            if started.elapsed() > TIME_PER_PLAN {
                return Ok(Vec::new());
            }
            search.serve()?;
            let mut has_read = false;
            for (partition, reader) in &mut search.readers {
                let split =
                    reader.take(&search.consumer, context.name(), partition, i64::MAX, u64::MAX)?;
                for message in split.iter().flat_map(|split| split.messages()) {
                    has_read = true;
                    if let Some(key) = states.key_of(&message)? {
                        self.missing.remove(&key);
                    }
                }
            }
            let has_ended = search.readers.iter().all(|(partition, reader)| {
                reader.is_at_end
                    || metadata.ranges.get(partition).is_some_and(|range| reader.next >= range.end)
            });
            if has_ended || self.missing.is_empty() {
                self.search = None;
            } else if !has_read {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        Ok((0..most).map_while(|_| self.missing.pop_first()).map(ByteBuf::from).collect())
    }
}
