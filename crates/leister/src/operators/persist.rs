//! Applying a batch's updates to a local state.

use crate::codec::{Data, Key, key};
use crate::error::Result;
use crate::runtime::operator::{Chunk, Flow, Operator, Setup, records};
use crate::state::{Slot, Table};
use std::sync::Arc;

/// How an update changes a key's value, which is `None` until the first.
pub(crate) type Apply<U, V> = dyn Fn(&mut Option<V>, U) -> Result<()> + Send + Sync;

/// Takes `(key, update)`, and emits `(key, new value)` once for each key of the batch.
pub(crate) struct Persist<K, U, V> {
    table: Table<V>,
    apply: Arc<Apply<U, V>>,
    /// Updates that wait for their rows to be loaded, all in one go.
    waiting: Vec<(Slot, K, U)>,
    /// Filled only if a step follows.
    changed: Vec<(Slot, K)>,
}

impl<K: Key, U: Data, V: Data> Persist<K, U, V> {
    pub fn new(name: &str, apply: Arc<Apply<U, V>>, setup: &Setup) -> Result<Self> {
        let shared = setup.shared;
        let budget_bytes =
            shared.budget.table_bytes / shared.dataflow.parts.states.len() / setup.partitions;
        let table = Table::new(shared.state_id(name)?, &shared.storage.view(), budget_bytes)?;
        Ok(Self { table, apply, waiting: Vec::new(), changed: Vec::new() })
    }

    fn apply_waiting(&mut self, flow: &Flow) -> Result<()> {
        self.table.load(&flow.work.view)?;
        for (slot, key, update) in self.waiting.drain(..) {
            if flow.is_used() && !self.table.is_changed(slot) {
                self.changed.push((slot, key));
            }
            (self.apply)(self.table.change(slot), update)?;
        }
        Ok(())
    }
}

impl<K: Key, U: Data, V: Data> Operator for Persist<K, U, V> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let updates = records::<(K, U)>(chunk);
        let (mut row, mut rows, mut ends) =
            (Vec::new(), Vec::new(), Vec::with_capacity(updates.len()));
        for (key, _) in &*updates {
            key::write_row(key, &mut row)?;
            rows.extend_from_slice(&row);
            ends.push((rows.len(), self.table.prefetch(&row)));
        }
        ends.iter().for_each(|&(_, hash)| self.table.prefetch_entry(hash));
        let mut start = 0;
        for ((key, update), (end, hash)) in updates.drain(..).zip(ends) {
            self.waiting.push((self.table.slot(&rows[start..end], hash), key, update));
            start = end;
        }
        if self.table.is_complete() { self.apply_waiting(flow) } else { Ok(()) }
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        flow.work.vote.memory_bytes += size_of_val(&self.waiting[..]);
        self.apply_waiting(flow)?;
        flow.emit_with(|out| {
            let changed = self.changed.drain(..);
            out.emit_all(
                changed.filter_map(|(slot, key)| Some((key, self.table.get(slot)?.clone()))),
            );
            Ok(())
        })?;
        flow.work.vote.seal(&mut self.table, flow.work.batch.txid)
    }
}
