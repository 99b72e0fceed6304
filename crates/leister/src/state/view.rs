//! Committed state as of one txid: the store, under the runs that it has not taken in yet.

use super::store::Reader;
use crate::changelog::cursor::{Cursor, decoded, merge};
use crate::changelog::helped::Helper;
use crate::changelog::ledger::{Catalog, StateId};
use crate::changelog::run::{Run, blocks, read_ahead};
use crate::changelog::snapshot::{self, Runs};
use crate::codec::key::{self, GROUP_BYTES, KEY_GROUPS};
use crate::error::Result;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// This many small runs of a like size are merged into one, to keep reads short.
const MERGE_RUNS: usize = 8;
/// Merging delays a commit, so only this much is merged at once.
const MERGE_BYTES: usize = 2 << 20;

/// Committed runs in memory: for each state, oldest first.
#[derive(Clone, Default)]
pub(super) struct Tail(BTreeMap<StateId, Vec<Arc<Run>>>);

impl Tail {
    pub fn push(&mut self, state: StateId, run: Arc<Run>) -> Result<()> {
        let runs = self.0.entry(state).or_default();
        runs.push(run);
        while let Some(last) = runs.last_chunk::<MERGE_RUNS>() {
            let bytes: usize = last.iter().map(|run| run.bytes().len()).sum();
            if bytes > MERGE_BYTES || last[0].bytes().len() * 2 > bytes {
                break;
            }
            let sources = last.iter().rev().map(|run| run.range(&[], None)).collect();
            let merged = Run::collect(&mut *merge(sources, 0), true)?;
            runs.truncate(runs.len() - MERGE_RUNS);
            runs.push(Arc::new(merged));
        }
        Ok(())
    }

    /// The most runs that a read may have to search.
    pub fn depth(&self) -> usize {
        self.0.values().map(Vec::len).max().unwrap_or(0)
    }

    fn newest_first(&self, state: StateId) -> impl Iterator<Item = &Arc<Run>> {
        self.0.get(&state).into_iter().flatten().rev()
    }

    /// Each state's latest rows, deletions included.
    pub fn changes(&self) -> Vec<(StateId, Box<dyn Cursor>)> {
        let rows = |state| self.newest_first(state).map(|run| run.range(&[], None)).collect();
        self.0.keys().map(|&state| (state, merge(rows(state), 0))).collect()
    }

    /// As `changes`, without the deletions of rows that `store` never had. It reads the whole
    /// store, which pays when most rows have come and gone.
    pub fn changes_to(&self, store: &dyn Reader) -> Result<Vec<(StateId, Box<dyn Cursor>)>> {
        let needed = |(state, mut changes): (StateId, Box<dyn Cursor>)| {
            let mut stored = store.range(state, &[], None)?;
            let rows = blocks(move |block: &mut Run| {
                while let Some(row) = changes.row().filter(|_| !block.is_full()) {
                    while row.value.is_none() && stored.row().is_some_and(|it| it.key < row.key) {
                        stored.advance()?;
                    }
                    if row.value.is_some() || stored.row().is_some_and(|it| it.key == row.key) {
                        block.push(row);
                    }
                    changes.advance()?;
                }
                Ok(())
            });
            Ok((state, rows?))
        };
        self.changes().into_iter().map(needed).collect()
    }
}

/// It never changes, so a reader holds no lock and sees no later commit.
#[derive(Clone)]
pub(crate) struct View {
    pub txid: u64,
    pub(super) tail: Tail,
    /// The runs that the store is taking in now.
    pub(super) flushing: Tail,
    pub(super) store: Arc<dyn Reader>,
}

impl View {
    /// The rows that `reader` has, which are those as of `txid`.
    pub fn of(txid: u64, reader: Arc<dyn Reader>) -> Self {
        Self { txid, tail: Tail::default(), flushing: Tail::default(), store: reader }
    }

    fn unflushed(&self, state: StateId) -> impl Iterator<Item = &Arc<Run>> {
        self.tail.newest_first(state).chain(self.flushing.newest_first(state))
    }

    /// Replaces `value` with the row's, and says whether there is one.
    pub fn get(&self, state: StateId, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        self.get_under([].iter(), state, key, value)
    }

    /// As `get`, with `newer` runs on top, newest first.
    pub(super) fn get_under<'a>(
        &'a self,
        newer: impl Iterator<Item = &'a Arc<Run>>,
        state: StateId,
        key: &[u8],
        value: &mut Vec<u8>,
    ) -> Result<bool> {
        value.clear();
        match newer.chain(self.unflushed(state)).find_map(|run| run.get(key)) {
            Some(row) => Ok(row.value.map(|bytes| value.extend_from_slice(bytes)).is_some()),
            None => self.store.get(state, key, value),
        }
    }

    /// The rows from `from` up to but not including `to`, in stored order, deletions among them.
    pub fn range(&self, state: StateId, from: &[u8], to: Option<&[u8]>) -> Result<Box<dyn Cursor>> {
        self.range_under([].iter(), state, from, to)
    }

    /// As `range`, with `newer` runs on top, newest first.
    pub(super) fn range_under<'a>(
        &'a self,
        newer: impl Iterator<Item = &'a Arc<Run>>,
        state: StateId,
        from: &[u8],
        to: Option<&[u8]>,
    ) -> Result<Box<dyn Cursor>> {
        let runs = newer.chain(self.unflushed(state));
        let mut sources: Vec<_> = runs.map(|run| run.range(from, to)).collect();
        sources.push(self.store.range(state, from, to)?);
        Ok(merge(sources, 0))
    }

    /// All live rows, for a snapshot.
    pub fn runs(&self, catalog: &Catalog) -> Result<Runs> {
        let rows = catalog.states().map(|(_, state)| Ok((state, self.range(state, &[], None)?)));
        rows.collect::<Result<_>>().map(snapshot::runs)
    }

    /// The live rows across the key groups: bounds and order are those of the keys themselves.
    pub fn scan(&self, state: StateId, from: &[u8], to: Option<&[u8]>) -> Result<Box<dyn Cursor>> {
        self.scan_groups(0..KEY_GROUPS, state, from, to)
    }

    /// As `scan`, for all rows. Two more threads share the merging.
    pub fn scan_all(&self, state: StateId) -> Result<Box<dyn Cursor>> {
        let start = |groups: Range<u16>| {
            let view = self.clone();
            Helper::start(move || view.scan_groups(groups, state, &[], None))
        };
        let halves = [start(0..KEY_GROUPS / 2)?, start(KEY_GROUPS / 2..KEY_GROUPS)?];
        Ok(merge(halves.into_iter().map(Helper::rows).collect::<Result<_>>()?, GROUP_BYTES))
    }

    fn scan_groups(
        &self,
        groups: Range<u16>,
        state: StateId,
        from: &[u8],
        to: Option<&[u8]>,
    ) -> Result<Box<dyn Cursor>> {
        let groups = groups.map(|group| {
            let bound = |key: &[u8]| [&group.to_be_bytes()[..], key].concat();
            let end = to.map_or_else(|| (group + 1).to_be_bytes().to_vec(), bound);
            read_ahead(self.range(state, &bound(from), Some(&end))?)
        });
        Ok(merge(groups.collect::<Result<_>>()?, GROUP_BYTES))
    }

    /// Every row of a state, decoded, in key order.
    pub fn rows<K: DeserializeOwned, V, D: Fn(&[u8]) -> Result<V>>(
        &self,
        state: StateId,
        decode: D,
    ) -> Result<impl Iterator<Item = Result<(K, V)>> + use<K, V, D>> {
        let rows = self.scan(state, &[], None)?;
        Ok(decoded(rows, move |row, value| Ok((key::read_row(row)?, decode(value)?))))
    }
}
