//! A worker's share of each state of a keyed step, with the type of its values erased.

use crate::changelog::cursor::Cursor;
use crate::changelog::shape::TimeDomain;
use crate::codec::serializer::Codec;
use crate::codec::{Data, Key, Record, key, value};
use crate::error::Result;
use crate::io::CHUNK_RECORDS;
use crate::runtime::operator::{Chunk, Flow, Setup, records};
use crate::state::EXPIRY;
use crate::state::{Backend, Claim, Moment, Rows, Schedule, Table, Ttl, View};
use smallvec::SmallVec;
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

/// A row that a batch changed, on its way to a stream of changes.
pub(crate) type RawChange<V> = (SmallVec<[u8; 16]>, Option<V>);
pub(crate) type Reduce<V> = Arc<dyn Fn(&mut V, V) -> Result<()> + Send + Sync>;

pub(crate) struct Kept<V> {
    pub rows: Rows<V>,
    pub reduce: Option<Reduce<V>>,
}

pub(crate) trait AnyState: Any {
    /// Whether every row is in the cache.
    fn is_complete(&self) -> bool;
    /// Has the next `load` read this row too.
    fn expect(&mut self, row: &[u8]);
    fn load(&mut self, view: &View) -> Result<()>;
    /// Starts fetching the rows, which lie one after another in `rows`, into the processor's cache.
    fn prefetch(&self, rows: &[u8], ends: &[usize]);
    fn settle(&mut self, keep: bool, at: &Moment) -> Result<()>;
    fn sweep(&mut self, at: &Moment, quota: u32) -> Result<Option<(TimeDomain, i64)>>;
    /// Ends the batch, and emits its changes to `outlet`.
    fn seal(&mut self, outlet: usize, flow: &mut Flow) -> Result<()>;
}

pub(crate) fn schedule(name: &str, setup: &Setup) -> Result<Schedule> {
    Schedule::new(setup.shared.state_id(name)?, setup.own_groups(), &setup.shared.storage.view())
}

impl<V: Record> Kept<V> {
    pub fn new(
        name: &str,
        codec: Codec<V>,
        ttl: Option<Ttl>,
        undoable: bool,
        setup: &Setup,
    ) -> Result<Self> {
        let shared = setup.shared;
        let tables = shared.dataflow.parts.states.iter().filter(|it| it.part.check.is_some());
        let budget_bytes = match shared.options.backend {
            Backend::Memory => usize::MAX,
            _ => shared.budget.table_bytes,
        };
        let claims = tables.count() * setup.partitions.min(shared.layout.threads);
        let claim = Claim::new(shared.table_pool.clone(), budget_bytes, claims);
        let (state, view) = (shared.state_id(name)?, shared.storage.view());
        let table = Table::new(state, codec, ttl.is_some(), &view, claim)?;
        let ttl = ttl.map(|ttl| schedule(&format!("{name}{EXPIRY}"), setup).map(|it| (ttl, it)));
        let rows =
            Rows::new(table, ttl.transpose()?, undoable && shared.options.dead_letters.is_some());
        Ok(Self { rows, reduce: None })
    }

    fn emit_changes(
        &self,
        mut rows: Box<dyn Cursor>,
        outlet: usize,
        flow: &mut Flow,
    ) -> Result<()> {
        let mut changes = Vec::<RawChange<V>>::new();
        while let Some(row) = rows.row() {
            let value = row.value.map(|bytes| self.rows.table.codec().decode(bytes));
            changes.push((row.key.into(), value.transpose()?));
            rows.advance()?;
            if changes.len() >= CHUNK_RECORDS || rows.row().is_none() {
                flow.emit_to(outlet, &mut changes, &Vec::new)?;
                changes.clear();
            }
        }
        Ok(())
    }
}

impl<V: Record> AnyState for Kept<V> {
    fn is_complete(&self) -> bool {
        self.rows.table.is_complete()
    }

    fn expect(&mut self, row: &[u8]) {
        self.rows.table.expect(row);
    }

    fn load(&mut self, view: &View) -> Result<()> {
        self.rows.table.load(view)
    }

    fn prefetch(&self, rows: &[u8], ends: &[usize]) {
        let (table, mut start) = (&self.rows.table, 0);
        let row_to = |&end: &usize| table.prefetch(&rows[std::mem::replace(&mut start, end)..end]);
        let hashes: SmallVec<[u64; super::BLOCK]> = ends.iter().map(row_to).collect();
        hashes.iter().for_each(|&hash| table.prefetch_entry(hash));
    }

    fn settle(&mut self, keep: bool, at: &Moment) -> Result<()> {
        self.rows.settle(keep, at)
    }

    fn sweep(&mut self, at: &Moment, quota: u32) -> Result<Option<(TimeDomain, i64)>> {
        self.rows.sweep(at, quota)
    }

    fn seal(&mut self, outlet: usize, flow: &mut Flow) -> Result<()> {
        let [rows, schedule] = self.rows.seal(flow.work.batch.txid, &flow.work.view)?;
        if let Some(delta) = rows.as_ref().filter(|_| flow.is_used(outlet)) {
            self.emit_changes(delta.run.range(&[], None), outlet, flow)?;
        }
        rows.into_iter().chain(schedule).for_each(|delta| flow.work.vote.add(delta));
        Ok(())
    }
}

/// A worker's whole copy of a broadcast state. It stores only the keys that it owns.
pub(crate) struct Broadcast<K, V> {
    pub entries: BTreeMap<Vec<u8>, (K, V)>,
    /// The index of the state that holds the rows.
    state: usize,
    own_groups: key::GroupSet,
}

pub(crate) trait AnyBroadcast: Any {
    fn apply(
        &mut self,
        chunk: &mut dyn Chunk,
        states: &mut [Box<dyn AnyState>],
        at: &Moment,
    ) -> Result<()>;
}

impl<K: Key, V: Data> Broadcast<K, V> {
    pub fn new(name: &str, state: usize, setup: &Setup) -> Result<Self> {
        let (mut entries, view) = (BTreeMap::new(), setup.shared.whole_view());
        for row in view.rows(setup.shared.state_id(name)?, |bytes| value::decode::<V>(bytes))? {
            let ((key, value), mut bytes) = (row?, Vec::new());
            key::write::<K>(&key, &mut bytes)?;
            entries.insert(bytes, (key, value));
        }
        Ok(Self { entries, state, own_groups: setup.own_groups() })
    }
}

impl<K: Key, V: Data> AnyBroadcast for Broadcast<K, V> {
    fn apply(
        &mut self,
        chunk: &mut dyn Chunk,
        states: &mut [Box<dyn AnyState>],
        at: &Moment,
    ) -> Result<()> {
        let (rows, mut row) = (&mut downcast::<V>(&mut *states[self.state]).rows, Vec::new());
        for (key, value) in records::<(K, Option<V>)>(chunk).drain(..) {
            if self.own_groups.contains(key::write_row(&key, &mut row)?) {
                rows.update(&row, at, |stored| stored.clone_from(&value))?;
            }
            match value {
                Some(value) => self.entries.insert(row[key::GROUP_BYTES..].to_vec(), (key, value)),
                None => self.entries.remove(&row[key::GROUP_BYTES..]),
            };
        }
        rows.settle(true, at)
    }
}

#[inline]
pub(super) fn downcast<V: 'static>(state: &mut dyn AnyState) -> &mut Kept<V> {
    (state as &mut dyn Any).downcast_mut().expect("a handle has the type of its state")
}
