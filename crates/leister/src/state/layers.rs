//! One worker's changes to one state that the view does not have yet, as runs on top of it.

use super::view::View;
use crate::changelog::cursor::{Cursor, merge};
use crate::changelog::ledger::StateId;
use crate::changelog::run::Run;
use crate::error::Result;
use std::collections::VecDeque;
use std::sync::Arc;

/// What one worker changed in one state in one batch.
pub(crate) struct Delta {
    pub state: StateId,
    pub run: Arc<Run>,
    pub growth: i64,
    /// What the batch made the worker hold: the run, and the rows that it brought into the cache.
    pub memory_bytes: usize,
}

pub(super) struct Layers {
    state: StateId,
    /// Earlier batches, oldest first.
    sealed: VecDeque<(u64, Arc<Run>)>,
    /// This batch, oldest first. Each is more than twice the size of the next.
    open: Vec<Arc<Run>>,
    growth: i64,
}

impl Layers {
    pub fn new(state: StateId) -> Self {
        Self { state, sealed: VecDeque::new(), open: Vec::new(), growth: 0 }
    }

    fn newest_first(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.open.iter().rev().chain(self.sealed.iter().rev().map(|(_, run)| run))
    }

    /// Replaces `value` with the row's, and says whether there is one.
    pub fn get(&self, view: &View, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        view.get_under(self.newest_first(), self.state, key, value)
    }

    /// The rows as they are now, deletions among them, whatever is added later.
    pub fn range(&self, view: &View, from: &[u8], to: &[u8]) -> Result<Box<dyn Cursor>> {
        view.range_under(self.newest_first(), self.state, from, Some(to))
    }

    /// Lets go of the runs that `view` has.
    pub fn catch_up(&mut self, view: &View) {
        self.sealed.retain(|(txid, _)| *txid > view.txid);
    }

    pub fn add(&mut self, run: Run, growth: i64) -> Result<()> {
        self.growth += growth;
        if !run.bytes().is_empty() {
            self.open.push(Arc::new(run));
        }
        while let Some([older, newer]) = self.open.last_chunk()
            && older.bytes().len() <= 2 * newer.bytes().len()
        {
            self.merge_from(self.open.len() - 2)?;
        }
        Ok(())
    }

    fn merge_from(&mut self, first: usize) -> Result<()> {
        let sources = self.open.drain(first..).rev().map(|run| run.range(&[], None)).collect();
        self.open.push(Arc::new(Run::collect(&mut *merge(sources, 0), true)?));
        Ok(())
    }

    /// Ends the batch.
    pub fn seal(&mut self, txid: u64) -> Result<Option<Delta>> {
        if self.open.len() > 1 {
            self.merge_from(0)?;
        }
        let growth = std::mem::take(&mut self.growth);
        Ok(self.open.pop().map(|run| {
            self.sealed.push_back((txid, run.clone()));
            Delta { state: self.state, memory_bytes: run.bytes().len(), run, growth }
        }))
    }
}
