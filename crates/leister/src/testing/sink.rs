//! A sink that keeps committed records for a test to look at.

use crate::codec::Record;
use crate::error::Result;
use crate::io::sink::{Sink, SinkContext};
use crate::sync::lock;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

/// Collects the records of committed batches, each once, through failures and crashes. Clones
/// share one collection, which outlasts a run.
#[derive(Clone, Debug)]
pub struct CollectingSink<T>(Arc<Mutex<Collected<T>>>);

#[derive(Debug)]
struct Collected<T> {
    batches: BTreeMap<u64, Vec<T>>,
    published_txid: u64,
}

impl<T> Default for CollectingSink<T> {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Collected { batches: BTreeMap::new(), published_txid: 0 })))
    }
}

impl<T: Clone> CollectingSink<T> {
    /// An empty sink.
    pub fn new() -> Self {
        Self::default()
    }

    /// All committed records, batch after batch.
    pub fn records(&self) -> Vec<T> {
        self.batches().into_iter().flat_map(|(_, records)| records).collect()
    }

    /// The txid and the records of each committed batch that had any.
    pub fn batches(&self) -> Vec<(u64, Vec<T>)> {
        let collected = lock(&self.0);
        let published = collected.batches.range(..=collected.published_txid);
        published.map(|(&txid, records)| (txid, records.clone())).collect()
    }
}

/// Records that need not be serializable, and so stay in their process.
#[derive(Clone)]
pub struct Collecting<T>(Vec<T>);

const ONE_PROCESS: &str = "a CollectingSink works in one process only";

impl<T> Default for Collecting<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> serde::Serialize for Collecting<T> {
    fn serialize<S: serde::Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom(ONE_PROCESS))
    }
}

impl<'de, T> serde::Deserialize<'de> for Collecting<T> {
    fn deserialize<D: serde::Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(serde::de::Error::custom(ONE_PROCESS))
    }
}

impl<T: Record> Sink<T> for CollectingSink<T> {
    type Staged = Collecting<T>;
    /// The last txid that had records.
    type Position = u64;

    fn stage(
        &self,
        records: &[T],
        staged: &mut Collecting<T>,
        _: &crate::BatchInfo,
    ) -> Result<usize> {
        staged.0.extend_from_slice(records);
        Ok(size_of_val(records))
    }

    fn prepare(
        &self,
        staged: Vec<Collecting<T>>,
        txid: &mut u64,
        context: &SinkContext,
    ) -> Result<()> {
        if !staged.is_empty() {
            *txid = context.txid();
            lock(&self.0).batches.insert(*txid, staged.into_iter().flat_map(|it| it.0).collect());
        }
        Ok(())
    }

    fn publish(&self, txid: &u64, _: &SinkContext) -> Result<()> {
        lock(&self.0).published_txid = *txid;
        Ok(())
    }

    fn recover(&self, txid: &u64, context: &SinkContext) -> Result<()> {
        lock(&self.0).batches.retain(|prepared, _| prepared <= txid);
        self.publish(txid, context)
    }
}
