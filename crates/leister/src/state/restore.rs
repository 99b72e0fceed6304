//! From a changelog and whatever the store holds, to the rows as of the last commit.

use super::budget::Budget;
use super::store::{self, Backend, Mark, Store};
use super::view::{Tail, View};
use crate::changelog::Recovered;
use crate::changelog::ledger::Catalog;
use crate::error::Result;
use std::sync::Arc;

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
        (mark.job_id, mark.history) == (recovered.id(), catalog.history)
            && usable.contains(&mark.txid)
    }))
}

/// The rows for a tool, which changes none on disk: what the store lacks is read into memory.
pub(crate) fn read_only_view(recovered: &Recovered) -> Result<Arc<View>> {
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
    let (ledger, mark) = (recovered.ledger(), usable_mark(recovered, catalog, store)?);
    if mark.is_none() {
        store.clear()?;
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
        let mark = Mark { job_id: recovered.id(), history: catalog.history, txid: ledger.txid };
        store.ingest(tail.changes(), Some(mark))?;
        return Ok((Tail::default(), 0));
    }
    Ok((tail, bytes))
}
