//! From a changelog and whatever the store holds, to the rows as of the last commit.

use super::budget::Budget;
use super::store::{self, Backend, Mark, Store};
use super::view::{Tail, View};
use crate::changelog::Recovered;
use crate::changelog::ledger::{Catalog, StateId};
use crate::changelog::run::{self, Run, blocks};
use crate::changelog::snapshot::{self, Runs};
use crate::codec::key::GroupSet;
use crate::error::{Error, Result};
use crate::progress::Progress;
use crate::sync::{lock, spawn};
use std::sync::{Arc, Mutex, mpsc};

const TOOL_CACHE_BYTES: usize = 32 << 20;

/// The store's mark, if the changelog can take it from there.
fn usable_mark(
    recovered: &Recovered,
    catalog: &Catalog,
    store: &dyn Store,
) -> Result<Option<Mark>> {
    let ledger = recovered.ledger();
    let usable = ledger.snapshot.map_or(0, |snapshot| snapshot.txid)..=ledger.txid;
    Ok(store.mark()?.filter(|mark| {
        (mark.copy_id, mark.history) == (recovered.copy_id(), catalog.history)
            && usable.contains(&mark.txid)
    }))
}

/// The rows for a tool, which changes none on disk: what the store lacks is read into memory.
pub(crate) fn read_only_view(recovered: &Recovered) -> Result<Arc<View>> {
    recovered.expect_whole().and_then(|()| held_view(recovered))
}

/// The rows that a folder has of some key groups.
pub(crate) fn rows_of(recovered: &Recovered, groups: GroupSet) -> Result<Runs> {
    let (view, mut ranges) = (held_view(recovered)?, Vec::new());
    let groups = Vec::from_iter(groups.iter());
    for (_, state) in recovered.ledger().catalog.states() {
        for adjacent in groups.chunk_by(|a, b| a + 1 == *b) {
            let (from, to) = (adjacent[0], adjacent[0] + adjacent.len() as u16);
            ranges.push((state, view.range(state, &from.to_be_bytes(), Some(&to.to_be_bytes()))?));
        }
    }
    Ok(Box::new(snapshot::runs(ranges).inspect(move |_| _ = &view)))
}

fn held_view(recovered: &Recovered) -> Result<Arc<View>> {
    let (ledger, mut tail) = (recovered.ledger(), Tail::default());
    let (mut store, mut mark) = (store::open(Backend::Memory, recovered.root(), 0)?, None::<Mark>);
    let on_disk =
        [Backend::Disk].into_iter().chain(cfg!(feature = "rocksdb").then_some(Backend::RocksDb));
    for backend in on_disk {
        let other = store::open(backend, recovered.root(), TOOL_CACHE_BYTES)?;
        let other_mark = usable_mark(recovered, &ledger.catalog, &*other)?;
        if other_mark.map(|mark| mark.txid) > mark.map(|mark| mark.txid) {
            (store, mark) = (other, other_mark);
        }
    }
    recovered.replay(mark.map(|mark| mark.txid), |state, run| tail.push(state, Arc::new(run)))?;
    Ok(Arc::new(View { txid: ledger.txid, tail, flushing: Tail::default(), store: store.reader() }))
}

/// Replays what the store lacks into a tail, and returns that with the bytes it took to read.
pub(super) fn restore(
    recovered: &Recovered,
    catalog: &Catalog,
    store: &dyn Store,
    backend: Backend,
    budget: Budget,
) -> Result<(Tail, usize)> {
    let (ledger, mut mark) = (recovered.ledger(), usable_mark(recovered, catalog, store)?);
    let mark_at = |txid| Mark { copy_id: recovered.copy_id(), history: catalog.history, txid };
    if mark.is_none() {
        store.clear()?;
        if let Some(info) = ledger.snapshot.filter(|info| info.bytes > budget.tail_bytes as u64 / 8)
        {
            mark = Some(mark_at(info.txid));
            load(recovered.runs_of(info)?, info.bytes, catalog, store)?;
            store.ingest(Vec::new(), mark)?;
        }
    }
    let (mut tail, mut bytes, mut spilled) = (Tail::default(), 0, false);
    recovered.replay(mark.map(|mark| mark.txid), |state, run| {
        if catalog.states().all(|(_, id)| id != state) {
            return Ok(());
        }
        bytes += run.bytes().len();
        tail.push(state, Arc::new(run))?;
        if backend != Backend::Memory && bytes > 3 * budget.churning_tail_bytes {
            (bytes, spilled) = (0, true);
            store.ingest(std::mem::take(&mut tail).changes(), mark)?;
        }
        Ok(())
    })?;
    if spilled {
        store.ingest(tail.changes(), Some(mark_at(ledger.txid)))?;
        return Ok((Tail::default(), 0));
    }
    Ok((tail, bytes))
}

/// Streams a snapshot into an empty store, while another thread reads ahead.
fn load(runs: Runs, bytes: u64, catalog: &Catalog, store: &dyn Store) -> Result<()> {
    let (sender, receiver) = mpsc::sync_channel(4);
    let reader = spawn("leister-restore", move || {
        let mut progress = Progress::new("building the store".into(), bytes);
        // A store takes in rising keys only, so each time they fall back another series begins.
        let (mut series, mut last_key) = (0u64, Vec::new());
        let mut number = |(state, run): (StateId, Run)| {
            progress.add(run.bytes().len() as u64);
            let mut keys = run::keys(run.bytes()).map(|(key, _)| key);
            let first = keys.next().unwrap_or_default();
            series += u64::from(first <= &last_key[..]);
            keys.last().unwrap_or(first).clone_into(&mut last_key);
            ((state, series), run)
        };
        runs.map(|run| run.map(&mut number)).all(|run| sender.send(run).is_ok())
    })?;
    let runs = Arc::new(Mutex::new(receiver.into_iter().peekable()));
    loop {
        let own @ (state, _) = match lock(&runs).peek() {
            Some(run) => run.as_ref().map_err(Error::clone)?.0,
            None if reader.join().is_ok() => return Ok(()),
            None => return Err(Error::failed("the thread that reads the snapshot has panicked")),
        };
        let source = runs.clone();
        let mut rows = blocks(move |block: &mut Run| {
            let is_own = |run: &Result<(_, Run)>| !matches!(run, Ok((other, _)) if *other != own);
            lock(&source).next_if(is_own).transpose().map(|run| *block = run.unwrap_or_default().1)
        })?;
        if catalog.states().any(|(_, id)| id == state) {
            store.ingest(vec![(state, rows)], None)?;
        } else {
            while rows.row().is_some() {
                rows.advance()?;
            }
        }
    }
}

/// Builds the store of a folder that has been restored, so that neither a job nor a tool has to.
pub(crate) fn build_store(recovered: &Recovered) -> Result<()> {
    let (ledger, budget) = (recovered.ledger(), Budget::new(2 << 30));
    let store = store::open(Backend::Disk, recovered.root(), TOOL_CACHE_BYTES)?;
    restore(recovered, &ledger.catalog, &*store, Backend::Disk, budget).map(drop)
}
