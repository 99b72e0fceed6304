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

impl<T: Record> Sink<T> for CollectingSink<T> {
    type Staged = Vec<T>;
    /// The last txid that had records.
    type Position = u64;

    fn stage(&self, records: &[T], staged: &mut Vec<T>) -> Result<usize> {
        staged.extend_from_slice(records);
        Ok(size_of_val(records))
    }

    fn prepare(&self, staged: Vec<Vec<T>>, txid: &mut u64, context: &SinkContext) -> Result<()> {
        if !staged.is_empty() {
            *txid = context.txid();
            lock(&self.0).batches.insert(*txid, staged.concat());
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
