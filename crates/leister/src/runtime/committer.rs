//! The thread that commits: it prepares the sinks, appends the commit record, and publishes.

use super::exporter::Exporter;
use super::message::{Cut, Message};
use super::publisher::Publisher;
use super::shared::Shared;
use super::spouts::Batch;
use super::vote::{Counts, Vote};
use super::watch::{Commit, Task, Trouble};
use crate::changelog::ledger::CommitRecord;
use crate::error::{Result, contain};
use crate::fault::Point;
use crate::state::Pace;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// How long to wait before going back to a sink that failed between transactions.
const SINK_RETRY: Duration = Duration::from_millis(250);

/// After this long with no commit, the job counts as idle and tidies its files. It also looks
/// this often whether another process has taken over its changelog.
const MAINTENANCE: Duration = Duration::from_secs(2);

#[allow(clippy::large_enum_variant, reason = "there are a few for each batch")]
pub(super) enum Request {
    Commit(Arc<Batch>, Vote),
    /// With `stopped`, someone is waiting for the job to end.
    Close {
        stopped: bool,
    },
    /// Publishes all output, and answers with the state as of then.
    Cut(Sender<Result<Cut>>),
}

struct Committer<'a> {
    shared: &'a Shared,
    exporter: Exporter,
    epoch: u64,
    sinks: Publisher<'a>,
    /// When the oldest output that may be unpublished must be published.
    roll_at_ms: Option<u64>,
    /// Whether this run has staged any.
    has_output: bool,
    /// Whether background work may be due even if no batch follows.
    is_maintaining: bool,
}

pub(super) fn run(shared: &Arc<Shared>, requests: Receiver<Request>) -> Result<()> {
    let epoch = shared.storage.changelog().ledger().epoch + 1;
    let recorder = shared.storage.recorder();
    let mut committer = Committer {
        shared,
        exporter: Exporter::start(shared)?,
        epoch,
        sinks: Publisher::new(shared),
        roll_at_ms: None,
        has_output: false,
        is_maintaining: false,
    };
    if !committer.sinks.positions.is_empty() {
        committer.schedule_roll();
    }
    loop {
        let tended = committer.between_transactions();
        shared.watch.note(Trouble::Sink, tended.as_ref().err().map(ToString::to_string));
        shared.watch.publishes_at(committer.roll_at_ms.filter(|_| committer.has_output));
        let timeout = match tended {
            Ok(()) => committer.roll_at_ms.map(|at| shared.options.clock.sleep_towards(at)),
            Err(error) if error.is_passing() => {
                tracing::warn!("{error}; trying again");
                Some(SINK_RETRY)
            }
            Err(error) => return Err(error),
        };
        let (before, is_watchful) =
            (committer.sinks.txid, committer.is_maintaining || recorder.shipper().is_some());
        let timeout = timeout.into_iter().chain(is_watchful.then_some(MAINTENANCE)).min();
        let result = match requests.recv_timeout(timeout.unwrap_or(Duration::MAX)) {
            Ok(Request::Commit(batch, vote)) => committer.commit(&batch, vote).map(|()| 0),
            Ok(Request::Close { stopped }) => committer.close(stopped),
            Ok(Request::Cut(answer)) => {
                let rolled = committer.roll();
                committer.sinks.recovered &= rolled.is_ok();
                // Nobody waits for it any more if this fails.
                let _ =
                    answer.send(rolled.map(|()| (recorder.local().reread(), shared.whole_view())));
                continue;
            }
            Err(RecvTimeoutError::Timeout) => {
                recorder.expect_unfenced()?;
                committer.is_maintaining =
                    committer.is_maintaining && committer.maintain(Pace::Idle)?;
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        committer.sinks.recovered &= result.is_ok();
        let is_final = result.as_ref().is_err_and(|e| !e.is_passing());
        let (durable, exported) = (committer.sinks.txid > before, *result.as_ref().unwrap_or(&0));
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
        self.sinks.recover()?;
        if !vote.staged.is_empty() {
            self.has_output = true;
            self.schedule_roll();
        }
        let roll = self.is_time_to_roll();
        let (sinks, output) = self.sinks.prepare(txid, vote.staged, roll)?;
        options.faults.reach(Point::Prepared, txid)?;

        let moves = spouts.iter().zip(&batch.inputs).filter(|(_, input)| !input.moves.is_empty());
        let moves = moves.map(|(spout, input)| (spout.name.clone(), input.moves.clone())).collect();
        let (epoch, clock_ms) = (self.epoch, batch.clock_ms);
        let (times, agendas) = (spouts.iter().zip(&batch.time.spouts), vote.agendas.iter());
        let steps = &dataflow.parts.timed_steps;
        let mut books = vote.postings.into_books(&dataflow.outline, batch);
        if storage.changelog().ledger().epoch == epoch {
            books.drop_empty();
        }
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
            shares: vote.shares,
            books: Some(books),
            ..CommitRecord::default()
        };
        let changed: Vec<_> = vote.deltas.iter().map(|delta| delta.state).collect();
        let has_shares = !record.shares.is_empty();
        self.sinks.lane.during(Task::Commit, || storage.commit(record, vote.deltas, &output))?;
        self.sinks.txid = txid;
        self.sinks.positions.extend(sinks);
        self.announce(batch, vote.counts);
        self.exporter.note_changes(|state| has_shares || changed.contains(state));
        options.faults.reach(Point::Committed, txid)?;

        self.sinks.publish(roll)?;
        self.roll_at_ms.take_if(|_| roll);
        for (spout, input) in spouts.iter().zip(&batch.inputs).filter(|_| !options.rehearses) {
            contain(&spout.name, || input.splits.committed())?;
        }
        options.faults.reach(Point::Published, txid)?;
        self.is_maintaining = true;
        self.maintain(Pace::Busy).map(drop)
    }

    fn announce(&self, batch: &Batch, counts: Counts) {
        let commit = Commit {
            txid: batch.attempt.txid,
            attempt: batch.attempt.number,
            time_ms: 0,
            latency_ms: batch.planned.elapsed().as_secs_f64() * 1e3,
            read: counts.read,
            written: counts.written,
            late: counts.late,
            lag: batch.backlog,
            live_bytes: self.shared.live_bytes(),
        };
        self.shared.watch.committed(commit);
        self.shared.peers.iter().for_each(|peers| peers.committed(commit, counts));
    }

    /// Says whether more may be due.
    fn maintain(&self, pace: Pace) -> Result<bool> {
        let shared = self.shared.peers.clone().map_or(Ok(false), |peers| peers.maintain(pace))?;
        Ok(self.shared.storage.maintain(pace)? || shared)
    }

    /// Returns the number of rows exported.
    fn close(&mut self, stopped: bool) -> Result<u64> {
        self.roll()?;
        let exported = self.exporter.write_all()?;
        self.is_maintaining = false;
        if !stopped {
            self.shared.storage.finish_snapshot()?;
            self.shared.peers.clone().map(|peers| peers.maintain(Pace::Ending)).transpose()?;
        }
        self.shared.storage.recorder().seal()?;
        Ok(exported)
    }

    fn between_transactions(&mut self) -> Result<()> {
        let result = if self.is_time_to_roll() { self.roll() } else { self.sinks.recover() };
        self.sinks.recovered &= result.is_ok();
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

    fn roll(&mut self) -> Result<()> {
        self.sinks.roll().map(|()| self.roll_at_ms = None)
    }
}
