//! Taking the sinks through prepare, publish and recover, and keeping their unpublished output in
//! the remote changelog.

use super::shared::Shared;
use super::sinks::{AnySink, Staged};
use super::watch::{Lane, Task};
use crate::changelog::ledger::Entry;
use crate::changelog::remote::Output;
use crate::codec::value::Blob;
use crate::error::{Result, contain};
use crate::io::sink::{Found, SinkContext, Spool};
use crate::sync::lock;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(super) type SinkPositions = BTreeMap<String, Blob>;

pub(super) struct Publisher<'a> {
    shared: &'a Shared,
    /// The last commit, and the sinks' positions as of it.
    pub txid: u64,
    pub positions: SinkPositions,
    /// Whether the sinks are known to be at `positions`, with nothing prepared beyond them.
    pub recovered: bool,
    is_starting: bool,
    pub lane: Arc<Lane>,
}

impl<'a> Publisher<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let changelog = shared.storage.changelog();
        let (txid, positions) = (changelog.ledger().txid, changelog.ledger().sinks.clone());
        let lane = shared.watch.lanes.open();
        Self { shared, txid, positions, recovered: false, is_starting: true, lane }
    }

    /// Publishes all committed output, without a transaction.
    pub fn roll(&mut self) -> Result<()> {
        self.recover()?;
        let (sinks, output) = self.prepare(self.txid, Vec::new(), true)?;
        if !sinks.is_empty() {
            self.shared.storage.recorder().append(Entry::Sinks(sinks.clone()), &[], &output)?;
            self.positions.extend(sinks);
        }
        self.publish(true)
    }

    pub fn recover(&mut self) -> Result<()> {
        if !self.recovered {
            self.each_sink(self.txid, false, |_, sink, position, context| {
                sink.recover(position, context)
            })?;
            if std::mem::take(&mut self.is_starting) {
                self.shared.storage.changelog().reread().remove_output()?;
            }
            self.recovered = true;
        }
        Ok(())
    }

    /// The positions that moved, and the output that the changelog must keep.
    pub fn prepare(
        &self,
        txid: u64,
        mut staged: Vec<Staged>,
        roll: bool,
    ) -> Result<(SinkPositions, Output)> {
        staged.sort_by_key(|part| part.split);
        let (mut moved, mut output) = (SinkPositions::new(), Output::new());
        self.each_sink(txid, roll, |index, sink, position, context| {
            let own = staged.extract_if(.., |part| part.sink == index).collect();
            let name = &self.shared.dataflow.parts.sinks[index].name;
            moved.extend(sink.prepare(own, position, context)?.map(|to| (name.clone(), to)));
            let kept = std::mem::take(&mut lock(&context.spool).kept);
            output.extend((!kept.is_empty()).then(|| (name.clone(), kept)));
            Ok(())
        })?;
        Ok((moved, output))
    }

    pub fn publish(&self, roll: bool) -> Result<()> {
        self.each_sink(self.txid, roll, |_, sink, position, context| {
            sink.publish(position, context)
        })
    }

    fn each_sink(
        &self,
        txid: u64,
        roll: bool,
        mut call: impl FnMut(usize, &dyn AnySink, Option<&Blob>, &SinkContext) -> Result<()>,
    ) -> Result<()> {
        let Shared { dataflow, options, storage, .. } = self.shared;
        let writer = storage.recorder().shipper().map(|shipper| shipper.fence());
        dataflow.parts.sinks.iter().enumerate().try_for_each(|(index, sink)| {
            let is_unpublished =
                || storage.changelog().ledger().unpublished.contains_key(&sink.name);
            let found = match self.is_starting {
                true if is_unpublished() => {
                    let folder = storage.changelog().reread();
                    Some(folder.read_output(&sink.name)?.map_or(Found::Elsewhere, Found::Output))
                }
                true => writer.map(|_| Found::Nothing),
                false => None,
            };
            // With no remote changelog, output that was restored is the sink's own from here on.
            let is_handed_over = found.is_some() && writer.is_none();
            let spool = Spool { found, ..Spool::default() }.into();
            let context = SinkContext {
                writer,
                spool,
                ..SinkContext::new(&sink.name, txid, roll, &options.disk)
            };
            // The dead letters have no block.
            let task =
                dataflow.outline.sinks.get(index).map_or(Task::Commit, |&it| Task::Write(it));
            let call = || call(index, &*sink.part, self.positions.get(&sink.name), &context);
            self.lane.during(task, || contain(&sink.name, call))?;
            if (is_handed_over || lock(&context.spool).is_published) && is_unpublished() {
                storage.recorder().append(
                    Entry::Published(sink.name.clone()),
                    &[],
                    &Output::new(),
                )?;
                lock(&context.spool).is_released = true;
                contain(&sink.name, || {
                    sink.part.publish(self.positions.get(&sink.name), &context)
                })?;
            }
            Ok(())
        })
    }
}
