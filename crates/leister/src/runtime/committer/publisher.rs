//! Taking the sinks through prepare, publish and recover, and keeping their unpublished output in
//! the remote changelog.

use crate::changelog::metadata::Entry;
use crate::changelog::remote::Output;
use crate::changelog::rewind::Phase;
use crate::codec::value::Blob;
use crate::connector::sink::{Flushes, Found, SinkContext, SpoolBackup};
use crate::dataflow::profiler::{Task, ThreadProfile};
use crate::dataflow::sinks::{AnySink, Staged};
use crate::error::{Result, contain};
use crate::runtime::shared::Shared;
use crate::sync::lock;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

pub(super) type SinkPositions = BTreeMap<String, Blob>;

/// Whether the sinks now publish the output that they have gathered over several commits.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Roll {
    No,
    /// Publish, except for output that a rewind may take back.
    Now,
    /// The run has read all its input, so publish everything, including the results of open
    /// windows.
    Ending,
}

/// Calls all of a job's sinks, and tracks their positions.
pub(crate) struct Publisher<'a> {
    shared: &'a Shared,
    /// The txid of the last commit.
    pub txid: u64,
    /// The sinks' positions as of that commit.
    pub positions: SinkPositions,
    /// Whether the sinks are known to be at `positions`, with nothing prepared beyond them.
    pub recovered: bool,
    /// Whether the sinks have yet to be recovered for the first time in this run.
    is_starting: bool,
    pub profile: Arc<ThreadProfile>,
    /// While a batch is prepared: by sink, the watermark after it.
    pub watermarks: BTreeMap<String, i64>,
    /// Whether a sink has asked for another roll.
    pub wants_roll: Cell<bool>,
    state_folder: PathBuf,
    buffer_bytes: usize,
}

impl<'a> Publisher<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        let changelog = shared.storage.changelog();
        let txid = changelog.metadata().txid;
        let positions = changelog.metadata().sinks.clone();
        let profile = shared.monitor.profiler.open();
        Self {
            shared,
            txid,
            positions,
            recovered: false,
            is_starting: true,
            profile,
            watermarks: BTreeMap::new(),
            wants_roll: Cell::new(false),
            state_folder: shared.options.state_folder(&shared.dataflow.job),
            buffer_bytes: usize::try_from(shared.options.memory_bytes() / 4).unwrap_or(usize::MAX),
        }
    }

    /// Publishes all committed output, without a transaction.
    pub fn roll(&mut self, roll: Roll) -> Result<()> {
        self.recover()?;
        self.watermarks.clear();
        let (sinks, output) = self.prepare(self.txid, Vec::new(), roll)?;
        if !sinks.is_empty() {
            self.shared.storage.recorder().append(Entry::Sinks(sinks.clone()), &[], &output)?;
            self.positions.extend(sinks);
        }
        self.publish(roll)
    }

    /// Takes the txid and the positions from the job metadata, after a rewind.
    pub fn reload(&mut self) {
        let changelog = self.shared.storage.changelog();
        self.txid = changelog.metadata().txid;
        self.positions = changelog.metadata().sinks.clone();
        self.recovered = false;
    }

    /// Whether every sink can still withdraw the open results that it shows.
    pub fn have_open_results(&self) -> Result<bool> {
        let mut have_all = true;
        self.each_sink(self.txid, Roll::No, |_, sink, position, context| {
            sink.has_open_results(position, context).map(|has| have_all &= has)
        })?;
        Ok(have_all)
    }

    /// Brings the sinks back to their committed positions, unless they are known to be there.
    pub fn recover(&mut self) -> Result<()> {
        if !self.recovered {
            self.each_sink(self.txid, Roll::No, |_, sink, position, context| {
                sink.recover(position, context)
            })?;
            if std::mem::take(&mut self.is_starting) {
                self.shared.storage.changelog().reread().remove_output()?;
            }
            self.recovered = true;
        }
        Ok(())
    }

    /// Gives each sink its staged output. Returns the positions that changed, and the unpublished
    /// output that the changelog must keep.
    pub fn prepare(
        &self,
        txid: u64,
        mut staged: Vec<Staged>,
        roll: Roll,
    ) -> Result<(SinkPositions, Output)> {
        staged.sort_by_key(|part| part.split);
        let mut moved = SinkPositions::new();
        let mut output = Output::new();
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

    pub fn publish(&self, roll: Roll) -> Result<()> {
        self.each_sink(self.txid, roll, |_, sink, position, context| {
            sink.publish(position, context)
        })
    }

    /// Calls `call` for each sink, with its index, position and context.
    fn each_sink(
        &self,
        txid: u64,
        roll: Roll,
        mut call: impl FnMut(usize, &dyn AnySink, Option<&Blob>, &SinkContext) -> Result<()>,
    ) -> Result<()> {
        let Shared { dataflow, options, storage, .. } = self.shared;
        let writer = storage.recorder().remote_writer().map(|remote_writer| remote_writer.fence());
        let (phase, flush) = {
            let changelog = storage.changelog();
            let rewinds = &changelog.metadata().rewinds;
            let current = rewinds.flush_txid();
            let is_writing = rewinds.phase() == Some(Phase::Flushing);
            let is_lost = writer.is_some() && current < Some(self.shared.started_txid);
            (rewinds.phase(), Flushes { current, is_writing, is_lost, past: rewinds.past_flush })
        };
        let is_ending = roll == Roll::Ending;
        let may_rewind = matches!(phase, Some(Phase::Reading | Phase::Flushing)) && !is_ending;
        dataflow.parts.sinks.iter().enumerate().try_for_each(|(index, sink)| {
            let holds = may_rewind && sink.part.can_rewind();
            let is_unpublished =
                || storage.changelog().metadata().unpublished.contains_key(&sink.name);
            let found = if !self.is_starting {
                None
            } else if is_unpublished() {
                let folder = storage.changelog().reread();
                Some(folder.read_output(&sink.name)?.map_or(Found::Elsewhere, Found::Output))
            } else {
                writer.map(|_| Found::Nothing)
            };
            // With no remote changelog, a sink that is given restored output keeps it from here on.
            let is_handed_over = found.is_some() && writer.is_none();
            let spool = SpoolBackup { found, ..SpoolBackup::default() }.into();
            let context = SinkContext {
                writer,
                recorder: Some(storage.recorder()),
                spool,
                holds,
                is_ending,
                flush,
                keeps_open: options.keep_open,
                watermark_ms: self.watermarks.get(&sink.name).copied(),
                state_folder: Some(&self.state_folder),
                buffer_bytes: self.buffer_bytes,
                ..SinkContext::new(&sink.name, txid, roll != Roll::No && !holds, &options.disk)
            };
            // The sink for dead letters has no block in the job graph.
            let task = dataflow
                .job_graph
                .sinks
                .get(index)
                .map_or(Task::Commit, |&block| Task::Write(block));
            let call = || call(index, &*sink.part, self.positions.get(&sink.name), &context);
            self.profile.during(task, || contain(&sink.name, call))?;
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
            self.wants_roll.set(self.wants_roll.get() || context.wants_roll.into_inner());
            Ok(())
        })
    }
}
