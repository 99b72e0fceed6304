//! The step that ends a stage: it sorts records into parcels for the partitions of the next.

use crate::codec::{Data, Key, key};
use crate::error::Result;
use crate::runtime::operator::{Chunk, Flow, Operator, Setup, records};
use crate::runtime::parcel::Payload;
use serde::Serialize;

const PARCEL_RECORDS: usize = 2048;

/// About how much memory records take, judging what they own by the encoded size of the last.
pub(crate) fn estimate_bytes<T: Serialize>(records: &[T]) -> usize {
    let owned = records.last().filter(|_| std::mem::needs_drop::<T>());
    let owned = owned.and_then(|record| crate::codec::value::encode(record).ok());
    records.len() * (size_of::<T>() + owned.map_or(0, |bytes| bytes.len()))
}

/// Where the sender stands, and how many partitions it can choose from.
#[derive(Clone, Copy)]
pub(crate) struct Choice {
    pub own_partition: usize,
    pub partitions: usize,
}

/// A route for `(key, anything)`: to the owner of the key's group.
pub(crate) fn by_key<K: Key, V>() -> impl FnMut(&(K, V), Choice) -> Result<Option<usize>> {
    let mut row = Vec::new();
    move |(key, _), choice| {
        Ok(Some(key::owner_of(key::write_row(key, &mut row)?, choice.partitions)))
    }
}

/// `route` gives a record's partition, or `None` for all of them.
pub(crate) struct Sender<T, R> {
    route: R,
    stage: usize,
    /// The split that the waiting records come from. A parcel never mixes two.
    split: u64,
    waiting: Vec<Vec<T>>,
}

impl<T: Data, R> Sender<T, R> {
    pub fn new(route: R, setup: &Setup) -> Self {
        let (stage, partitions) = setup.target;
        Self { route, stage, split: 0, waiting: vec![Vec::new(); partitions] }
    }

    fn send(&mut self, flow: &mut Flow, at_least: usize) {
        for (partition, waiting) in self.waiting.iter_mut().enumerate() {
            if waiting.len() >= at_least {
                let mut records = std::mem::replace(waiting, Vec::with_capacity(waiting.len()));
                records.shrink_to_fit();
                flow.work.vote.memory_bytes += estimate_bytes(&records);
                flow.work.send(self.stage, partition, self.split, Payload::new(records));
            }
        }
    }
}

impl<T: Data, R: FnMut(&T, Choice) -> Result<Option<usize>>> Operator for Sender<T, R> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        if self.split != flow.work.split {
            self.send(flow, 1);
            self.split = flow.work.split;
        }
        let choice =
            Choice { own_partition: flow.work.batch.partition, partitions: self.waiting.len() };
        for (index, record) in records::<T>(chunk).drain(..).enumerate() {
            match (self.route)(&record, choice).map_err(|error| error.for_record(index))? {
                Some(partition) => self.waiting[partition].push(record),
                None => self.waiting.iter_mut().for_each(|waiting| waiting.push(record.clone())),
            }
        }
        self.send(flow, PARCEL_RECORDS);
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        self.send(flow, 1);
        Ok(())
    }
}
