//! The thread that commits: it prepares the sinks, appends the commit record, and publishes.

use super::exporter::Exporter;
use super::generation::{Message, Shared};
use super::sinks::{AnySink, Staged};
use super::spouts::Batch;
use super::vote::Vote;
use crate::changelog::ledger::{CommitRecord, Entry};
use crate::codec::value::Blob;
use crate::error::{Result, contain};
use crate::fault::Point;
use crate::io::sink::SinkContext;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

/// How long to wait before going back to a sink that failed between transactions.
const SINK_RETRY: Duration = Duration::from_millis(250);

/// After this long with no commit, the job counts as idle and tidies its files.
const MAINTENANCE: Duration = Duration::from_secs(2);

pub(super) enum Request {
    Commit(Arc<Batch>, Vote),
    /// With `stopped`, someone is waiting for the job to end.
    Close {
        stopped: bool,
    },
}

type SinkPositions = BTreeMap<String, Blob>;

struct Committer<'a> {
    shared: &'a Shared,
    exporter: Exporter,
    epoch: u64,
    txid: u64,
    positions: SinkPositions,
    /// Whether the sinks are known to be at `positions`, with nothing prepared beyond them.
    recovered: bool,
    /// When the oldest output that may be unpublished must be published.
    roll_at_ms: Option<u64>,
    /// Whether background work may be due even if no batch follows.
    is_maintaining: bool,
}

pub(super) fn run(shared: &Arc<Shared>, requests: Receiver<Request>) -> Result<()> {
    let ledger = shared.storage.changelog().ledger().clone();
    let mut committer = Committer {
        shared,
        exporter: Exporter::start(shared)?,
        epoch: ledger.epoch + 1,
        txid: ledger.txid,
        positions: ledger.sinks,
        recovered: false,
        roll_at_ms: None,
        is_maintaining: false,
    };
    if !committer.positions.is_empty() {
        committer.schedule_roll();
    }
    loop {
        let timeout = match committer.between_transactions() {
            Ok(()) => committer.roll_at_ms.map(|at| shared.options.clock.sleep_towards(at)),
            Err(error) if error.is_passing() => {
                tracing::warn!("{error}; trying again");
                Some(SINK_RETRY)
            }
            Err(error) => return Err(error),
        };
        let before = committer.txid;
        let timeout =
            timeout.into_iter().chain(committer.is_maintaining.then_some(MAINTENANCE)).min();
        let result = match requests.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
            Ok(Request::Commit(batch, vote)) => committer.commit(&batch, vote).map(|()| 0),
            Ok(Request::Close { stopped }) => committer.close(stopped),
            Err(RecvTimeoutError::Timeout) => {
                committer.is_maintaining =
                    committer.is_maintaining && shared.storage.maintain(true)?;
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        committer.recovered &= result.is_ok();
        let is_final = result.as_ref().is_err_and(|e| !e.is_passing());
        let (durable, exported) = (committer.txid > before, *result.as_ref().unwrap_or(&0));
        shared.tell(Message::Written { durable, exported, failure: result.err() });
        if is_final {
            return Ok(());
        }
    }
}

impl Committer<'_> {
    fn commit(&mut self, batch: &Batch, vote: Vote) -> Result<()> {
        let Shared { storage, options, dataflow, .. } = self.shared;
        let (txid, spouts) = (batch.attempt.txid, &dataflow.parts.spouts);
        self.recover()?;
        if !vote.staged.is_empty() {
            self.schedule_roll();
        }
        let roll = self.is_time_to_roll();
        let sinks = self.prepare(txid, vote.staged, roll)?;
        options.faults.reach(Point::Prepared, txid)?;

        let moves = spouts.iter().zip(&batch.inputs).filter(|(_, input)| !input.moves.is_empty());
        let moves = moves.map(|(spout, input)| (spout.name.clone(), input.moves.clone())).collect();
        let (epoch, clock_ms) = (self.epoch, batch.clock_ms);
        let (times, agendas) = (spouts.iter().zip(&batch.time.spouts), vote.agendas.iter());
        let steps = &dataflow.parts.timed_steps;
        let record = CommitRecord {
            txid,
            epoch,
            clock_ms,
            backlog: batch.backlog,
            moves,
            sinks: sinks.clone(),
            times: times
                .filter_map(|(spout, time)| Some((spout.name.clone(), time.as_ref()?.moves())))
                .collect(),
            agendas: agendas.map(|(&step, agenda)| (steps[step].name.clone(), *agenda)).collect(),
            ..CommitRecord::default()
        };
        let changed: Vec<_> = vote.deltas.iter().map(|delta| delta.state).collect();
        storage.commit(record, vote.deltas)?;
        self.txid = txid;
        self.positions.extend(sinks);
        self.exporter.note_changes(&changed);
        options.faults.reach(Point::Committed, txid)?;

        self.publish(roll)?;
        for (spout, input) in spouts.iter().zip(&batch.inputs) {
            contain(&spout.name, || input.splits.committed())?;
        }
        options.faults.reach(Point::Published, txid)?;
        self.is_maintaining = true;
        storage.maintain(false).map(drop)
    }

    /// Returns the number of rows exported.
    fn close(&mut self, stopped: bool) -> Result<u64> {
        self.roll()?;
        let exported = self.exporter.write_all()?;
        self.is_maintaining = false;
        if !stopped {
            self.shared.storage.finish_snapshot()?;
        }
        self.shared.storage.changelog().seal()?;
        Ok(exported)
    }

    fn between_transactions(&mut self) -> Result<()> {
        let result = if self.is_time_to_roll() { self.roll() } else { self.recover() };
        self.recovered &= result.is_ok();
        result
    }

    fn schedule_roll(&mut self) {
        let options = &self.shared.options;
        let interval_ms = u64::try_from(options.roll_interval.as_millis()).unwrap_or(u64::MAX);
        self.roll_at_ms.get_or_insert(options.clock.now_ms().saturating_add(interval_ms));
    }

    fn is_time_to_roll(&self) -> bool {
        self.roll_at_ms.is_some_and(|at| at <= self.shared.options.clock.now_ms())
    }

    /// Publishes all committed output, without a transaction.
    fn roll(&mut self) -> Result<()> {
        self.recover()?;
        let sinks = self.prepare(self.txid, Vec::new(), true)?;
        if !sinks.is_empty() {
            self.shared.storage.changelog().append(Entry::Sinks(sinks.clone()), &[])?;
            self.positions.extend(sinks);
        }
        self.publish(true)
    }

    fn recover(&mut self) -> Result<()> {
        if !self.recovered {
            self.each_sink(self.txid, false, |_, sink, position, context| {
                sink.recover(position, context)
            })?;
            self.recovered = true;
        }
        Ok(())
    }

    fn prepare(&self, txid: u64, mut staged: Vec<Staged>, roll: bool) -> Result<SinkPositions> {
        staged.sort_by_key(|part| part.split);
        let mut moved = SinkPositions::new();
        self.each_sink(txid, roll, |index, sink, position, context| {
            let own = staged.extract_if(.., |part| part.sink == index).collect();
            let name = &self.shared.dataflow.parts.sinks[index].name;
            moved.extend(sink.prepare(own, position, context)?.map(|to| (name.clone(), to)));
            Ok(())
        })?;
        Ok(moved)
    }

    fn publish(&mut self, roll: bool) -> Result<()> {
        self.each_sink(self.txid, roll, |_, sink, position, context| {
            sink.publish(position, context)
        })?;
        self.roll_at_ms.take_if(|_| roll);
        Ok(())
    }

    fn each_sink(
        &self,
        txid: u64,
        roll: bool,
        mut call: impl FnMut(usize, &dyn AnySink, Option<&Blob>, &SinkContext) -> Result<()>,
    ) -> Result<()> {
        self.shared.dataflow.parts.sinks.iter().enumerate().try_for_each(|(index, sink)| {
            let context = SinkContext::new(&sink.name, txid, roll, &self.shared.options.disk);
            contain(&sink.name, || {
                call(index, &*sink.part, self.positions.get(&sink.name), &context)
            })
        })
    }
}
