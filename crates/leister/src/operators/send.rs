//! The step that ends a stage: it sorts records into parcels for the partitions of the next.

use crate::codec::key::{self, Owners};
use crate::codec::{Data, Key};
use crate::error::Result;
use crate::runtime::operator::{Chunk, Flow, Operator, Setup, records};
use crate::runtime::parcel::{Parcel, Payload, Port};
use crate::runtime::stamp::Stamp;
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

/// Where a record goes.
pub(crate) enum To {
    Partition(usize),
    OwnerOf(u16),
    All,
}

/// A route for `(key, anything)`: to the owner of the key's group.
pub(crate) fn by_key<K: Key, V>() -> impl FnMut(&(K, V), Choice) -> Result<To> {
    let mut row = Vec::new();
    move |(key, _), _| key::write_row(key, &mut row).map(To::OwnerOf)
}

pub(crate) struct Sender<T, R> {
    route: R,
    port: Port,
    owners: Owners,
    /// The split that the waiting records come from. A parcel never mixes two.
    split: u64,
    /// For each partition. Records after the last stamp have none.
    waiting: Vec<(Vec<T>, Vec<Stamp>)>,
}

impl<T: Data, R> Sender<T, R> {
    pub fn new(route: R, setup: &Setup) -> Self {
        let (port, partitions) = setup.target;
        let owners = setup.shared.layout.owners(partitions);
        Self { route, port, owners, split: 0, waiting: vec![Default::default(); partitions] }
    }

    fn send(&mut self, flow: &mut Flow, at_least: usize) {
        for (partition, (records, stamps)) in self.waiting.iter_mut().enumerate() {
            if records.len() >= at_least {
                let (records, mut stamps) = (take_fitted(records), take_fitted(stamps));
                if !stamps.is_empty() {
                    stamps.resize(records.len(), Stamp::NONE);
                }
                flow.work.vote.memory_bytes += estimate_bytes(&records) + size_of_val(&stamps[..]);
                let parcel =
                    Parcel::new(self.port, partition, self.split, Payload::new(records), stamps);
                flow.work.parcels.push(parcel);
            }
        }
    }
}

/// Leaves room for as many again.
fn take_fitted<T>(items: &mut Vec<T>) -> Vec<T> {
    let mut taken = std::mem::replace(items, Vec::with_capacity(items.len()));
    taken.shrink_to_fit();
    taken
}

impl<T: Data, R: FnMut(&T, Choice) -> Result<To>> Operator for Sender<T, R> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        if self.split != flow.work.split {
            self.send(flow, 1);
            self.split = flow.work.split;
        }
        let choice =
            Choice { own_partition: flow.work.batch.partition, partitions: self.waiting.len() };
        let stamps = (flow.stamps)();
        if !stamps.is_empty() {
            self.waiting.iter_mut().for_each(|(all, stamps)| stamps.resize(all.len(), Stamp::NONE));
        }
        for (index, record) in records::<T>(chunk).drain(..).enumerate() {
            let add = |(records, own): &mut (Vec<T>, Vec<Stamp>), record| {
                records.push(record);
                stamps.get(index).inspect(|stamp| own.push(**stamp));
            };
            match (self.route)(&record, choice) {
                Ok(To::Partition(partition)) => add(&mut self.waiting[partition], record),
                Ok(To::OwnerOf(group)) => add(&mut self.waiting[self.owners.of(group)], record),
                Ok(To::All) => {
                    self.waiting.iter_mut().for_each(|waiting| add(waiting, record.clone()))
                }
                Err(error) => flow.reject(index, error)?,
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
