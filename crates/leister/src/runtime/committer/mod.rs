//! The thread that commits: it prepares the sinks, appends the commit record, and publishes.

mod exporter;
pub(crate) mod publisher;
#[cfg(test)]
mod tests;

use super::cancel_token::CancelToken;
use super::message::{Cut, Message, RewindPointChange};
use super::run_progress::can_read_again;
use super::shared::Shared;
use crate::changelog::commit::CommitRecord;
use crate::changelog::metadata::Entry;
use crate::changelog::remote::Output;
use crate::changelog::rewind::{Exempt, Phase};
use crate::changelog::times::NO_TIME;
use crate::dataflow::batch::Batch;
use crate::dataflow::profiler::Task;
use crate::dataflow::vote::{Counts, Vote};
use crate::error::{Error, Result, contain};
use crate::event_time::watermarks::Measure;
use crate::fault::Point;
use crate::observe::monitor::{Commit, Problem};
use crate::state::Pace;
use exporter::Exporter;
use publisher::{Publisher, Roll};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

/// How long to wait before retrying a sink that failed between transactions.
const SINK_RETRY_DELAY: Duration = Duration::from_millis(250);

/// The least time until a roll that a sink has asked for.
const MIN_IDLE_ROLL_INTERVAL: Duration = Duration::from_millis(250);

/// After this long with no commit, the job counts as idle and compacts its files. It also checks
/// this often whether another process has taken over its changelog.
const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(2);

/// What the supervisor asks of the committer.
#[allow(clippy::large_enum_variant, reason = "there are a few for each batch")]
pub(super) enum Request {
    Commit(Arc<Batch>, Vote),
    /// Ends the phase, and the run too if that `is_final`. `stopped` means that it was told to stop, so
    /// someone is waiting for it to end.
    Close {
        stopped: bool,
        is_final: bool,
    },
    /// Publishes all output, and answers with the state at that moment, for a savepoint.
    Cut(Sender<Result<Cut>>),
    RewindPointChange(RewindPointChange, CancelToken, Sender<Result<()>>),
    /// Goes back to the rewind point if that is possible, and answers with the phase that was
    /// undone.
    Rewind(Sender<Result<Option<Phase>>>),
}

struct Committer<'a> {
    shared: &'a Shared,
    exporter: Exporter,
    epoch: u64,
    sinks: Publisher<'a>,
    /// When to *roll* next: to publish the output that the sinks have gathered over several
    /// commits.
    roll_at_ms: Option<u64>,
    /// Whether this run has staged any output.
    has_output: bool,
    /// Whether compaction or a snapshot may be due even if no batch follows.
    is_maintaining: bool,
}

/// Serves the supervisor's requests until it hangs up.
///
/// After a fatal error, which it reports to the supervisor, it answers every request with that
/// error. So a thread that waits for an answer never has another error to report in its place.
pub(super) fn run(shared: &Arc<Shared>, requests: &Receiver<Request>) {
    if let Err(error) = contain("the commit", || Committer::start(shared)?.serve(requests)) {
        let failure = Some(error.clone());
        shared.tell(Message::Written { durable: false, exported: 0, failure });
        requests.iter().for_each(|request| request.refuse(error.clone()));
    }
}

impl Request {
    /// Answers with the error that has ended the committer.
    fn refuse(self, error: Error) {
        match self {
            // The committer's report to the supervisor is the answer to these.
            Self::Commit(..) | Self::Close { .. } => {}
            Self::Cut(answer) => drop(answer.send(Err(error))),
            Self::RewindPointChange(_, _, answer) => drop(answer.send(Err(error))),
            Self::Rewind(answer) => drop(answer.send(Err(error))),
        }
    }
}

impl<'a> Committer<'a> {
    fn start(shared: &'a Arc<Shared>) -> Result<Self> {
        let epoch = shared.storage.changelog().metadata().epoch + 1;
        let mut committer = Self {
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
        Ok(committer)
    }

    /// Serves requests until the supervisor hangs up, or until a fatal error.
    fn serve(&mut self, requests: &Receiver<Request>) -> Result<()> {
        loop {
            match requests.recv_timeout(self.tend_sinks()?) {
                Ok(request) => self.handle(request)?,
                Err(RecvTimeoutError::Timeout) => self.maintain_while_idle()?,
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    /// Rolls or recovers the sinks if that is due, and returns how long to wait for a request.
    fn tend_sinks(&mut self) -> Result<Duration> {
        let Shared { monitor, options, storage, .. } = self.shared;
        let sinks_result = self.between_transactions();
        if self.sinks.wants_roll.take() {
            self.schedule_roll_after(options.roll_interval.max(MIN_IDLE_ROLL_INTERVAL));
        }
        monitor.note(Problem::Sink, sinks_result.as_ref().err().map(ToString::to_string));
        monitor.publishes_at(self.roll_at_ms.filter(|_| self.has_output));
        let timeout = match sinks_result {
            Ok(()) => self.roll_at_ms.map_or(Duration::MAX, |at| options.clock.sleep_towards(at)),
            Err(error) if error.is_passing() => {
                tracing::warn!("{error}; trying again");
                SINK_RETRY_DELAY
            }
            Err(error) => return Err(error),
        };
        let wakes_periodically =
            self.is_maintaining || storage.recorder().remote_writer().is_some();
        Ok(if wakes_periodically { timeout.min(MAINTENANCE_INTERVAL) } else { timeout })
    }

    /// Checks that no other process has taken over, and does the maintenance that is due.
    fn maintain_while_idle(&mut self) -> Result<()> {
        self.shared.storage.recorder().expect_unfenced()?;
        if self.is_maintaining {
            match self.maintain(Pace::Idle) {
                Ok(may_have_more) => self.is_maintaining = may_have_more,
                Err(error) if error.is_passing() => tracing::warn!("{error}; trying again"),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Carries out one request and answers it. Only a fatal error is returned.
    fn handle(&mut self, request: Request) -> Result<()> {
        match request {
            Request::Commit(batch, vote) => {
                self.write(|this| this.commit(&batch, vote).map(|()| 0))
            }
            Request::Close { stopped, is_final: true } => self.write(|this| this.close(stopped)),
            Request::Close { stopped, is_final: false } => {
                self.write(|this| this.hand_over(stopped).map(|()| 0))
            }
            Request::Cut(answer) => match self.expect_no_held_output() {
                Ok(()) => self.answer(&answer, Self::cut),
                Err(refusal) => {
                    let _ = answer.send(Err(refusal));
                    Ok(())
                }
            },
            Request::RewindPointChange(change, cancel_token, answer) => {
                self.answer(&answer, |this| {
                    cancel_token.expect_current()?;
                    this.change_rewind_point(change)
                })
            }
            Request::Rewind(answer) => self.answer(&answer, Self::rewind),
        }
    }

    /// Runs a commit or the close, and tells the supervisor how it went. `work` returns the number
    /// of rows exported.
    fn write(&mut self, work: impl FnOnce(&mut Self) -> Result<u64>) -> Result<()> {
        let before = self.sinks.txid;
        let outcome = self.attempt(work);
        self.shared.tell(Message::Written {
            durable: self.sinks.txid > before,
            exported: *outcome.as_ref().unwrap_or(&0),
            failure: outcome.as_ref().err().cloned(),
        });
        only_fatal(&outcome)
    }

    /// Runs `work`, and sends its outcome to the thread that asked.
    fn answer<T>(
        &mut self,
        answer: &Sender<Result<T>>,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<()> {
        let outcome = self.attempt(work);
        let fatal = only_fatal(&outcome);
        // The send fails only if the caller has stopped waiting.
        let _ = answer.send(outcome);
        fatal
    }

    /// Runs `work`, and turns a panic into an error. After any error, the sinks must be recovered.
    fn attempt<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outcome = contain("the commit", || work(self));
        self.sinks.recovered &= outcome.is_ok();
        outcome
    }

    /// Publishes all output, and returns the state at that moment.
    fn cut(&mut self) -> Result<Cut> {
        self.roll()?;
        let changelog = self.shared.storage.changelog().reread();
        Ok((changelog, self.shared.whole_view()))
    }

    /// Commits one batch: prepares the sinks, appends the commit record, and publishes.
    fn commit(&mut self, batch: &Batch, vote: Vote) -> Result<()> {
        let Shared { storage, options, dataflow, .. } = self.shared;
        let txid = batch.attempt.txid;
        let spouts = &dataflow.parts.spouts;
        self.sinks.recover()?;
        if !vote.staged.is_empty() {
            self.has_output = true;
            self.schedule_roll();
        }
        let roll = if self.is_time_to_roll() { Roll::Now } else { Roll::No };
        self.sinks.watermarks = self.sink_watermarks(batch, &vote);
        let (sinks, output) = self.sinks.prepare(txid, vote.staged, roll)?;
        options.faults.reach(Point::Prepared, txid)?;

        let moves = spouts.iter().zip(&batch.inputs).filter(|(_, input)| !input.moves.is_empty());
        let moves = moves.map(|(spout, input)| (spout.name.clone(), input.moves.clone())).collect();
        let epoch = self.epoch;
        let clock_ms = batch.clock_ms;
        let times = spouts.iter().zip(&batch.time.spouts);
        let timer_states = vote.timer_states.iter();
        let steps = &dataflow.parts.timed_steps;
        let mut counters = vote.node_counters.into_counters(&dataflow.job_graph, |split| {
            let (spout, _) = batch.locate_split(split.into());
            spout
        });
        if storage.changelog().metadata().epoch == epoch {
            counters.drop_empty();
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
            timer_states: timer_states
                .map(|(&step, timer_state)| (steps[step].name.clone(), *timer_state))
                .collect(),
            shares: vote.shares,
            external: vote.external,
            refused_again: vote.refused_again,
            counters: Some(counters),
            ..CommitRecord::default()
        };
        let changed: Vec<_> = vote.deltas.iter().map(|delta| delta.state).collect();
        let has_shares = !record.shares.is_empty();
        self.sinks.profile.during(Task::Commit, || storage.commit(record, vote.deltas, &output))?;
        self.sinks.txid = txid;
        self.sinks.positions.extend(sinks);
        self.report_commit(batch, vote.counts);
        self.exporter.note_changes(|state| has_shares || changed.contains(state));

        // The spouts are told of the commit even if a sink is down, since no later call would tell
        // them.
        let reached = options.faults.reach(Point::Committed, txid);
        if reached.as_ref().is_err_and(|error| !error.is_passing()) {
            return reached;
        }
        let published = reached.and_then(|()| self.sinks.publish(roll));
        self.roll_at_ms.take_if(|_| roll == Roll::Now && published.is_ok());
        let inputs = spouts.iter().zip(&batch.inputs).filter(|_| !options.rehearses);
        let notified =
            inputs.map(|(spout, input)| contain(&spout.name, || input.splits.committed()));
        notified.fold(published, Result::and)?;
        options.faults.reach(Point::Published, txid)?;
        self.is_maintaining = true;
        self.maintain(Pace::Busy).map(drop)
    }

    /// By sink, the watermark of its input after `batch`. A recomputation gives none.
    fn sink_watermarks(&self, batch: &Batch, vote: &Vote) -> BTreeMap<String, i64> {
        let dataflow = &self.shared.dataflow;
        let first_timer = |step| {
            let timer_state = vote.timer_states.get(&step);
            timer_state.and_then(|timer_state| timer_state.first_timer).unwrap_or(i64::MAX)
        };
        let watermarks = dataflow.parts.sink_times.iter().filter(|_| dataflow.shadows.is_none());
        let watermarks = watermarks.filter_map(|(name, sink)| {
            let watermark = batch.time.at_input_of(sink, &dataflow.parts.timed_steps, first_timer);
            (watermark != NO_TIME).then(|| (name.clone(), watermark))
        });
        watermarks.collect()
    }

    /// Tells the monitor and the other members about a commit.
    fn report_commit(&self, batch: &Batch, counts: Counts) {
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
        self.shared.monitor.committed(commit);
        self.shared.peers.iter().for_each(|peers| peers.committed(commit, counts));
    }

    /// Does the compaction and snapshots that are due, and says whether more may be.
    fn maintain(&self, pace: Pace) -> Result<bool> {
        let shared = self.shared.peers.clone().map_or(Ok(false), |peers| peers.maintain(pace))?;
        Ok(self.shared.storage.maintain(pace)? || shared)
    }

    /// Publishes all output, writes the exports and seals the changelog. Returns the number of rows
    /// exported.
    fn close(&mut self, stopped: bool) -> Result<u64> {
        if stopped {
            self.roll()?;
        } else {
            self.settle_reading()?;
            self.sinks.roll(Roll::Ending)?;
            if self.phase() == Some(Phase::Flushing) {
                self.append(Entry::Flushed)?;
            }
        }
        let exported = self.exporter.write_all()?;
        self.is_maintaining = false;
        if !stopped {
            self.finish_snapshot()?;
        }
        self.shared.storage.recorder().seal()?;
        Ok(exported)
    }

    /// Publishes all output, which the next phase may encode in another way.
    fn hand_over(&mut self, stopped: bool) -> Result<()> {
        if !stopped {
            self.settle_reading()?;
        }
        self.roll()
    }

    fn finish_snapshot(&self) -> Result<()> {
        self.shared.storage.finish_snapshot()?;
        self.shared.peers.clone().map(|peers| peers.maintain(Pace::Ending)).transpose().map(drop)
    }

    fn phase(&self) -> Option<Phase> {
        self.shared.storage.changelog().metadata().rewinds.phase()
    }

    fn append(&self, entry: Entry) -> Result<()> {
        self.shared.storage.recorder().append(entry, &[], &Output::new())
    }

    /// Refuses a savepoint while output is held back. A savepoint publishes all output, and the run
    /// could then no longer rewind.
    fn expect_no_held_output(&self) -> Result<()> {
        if self.phase() == Some(Phase::Reading) {
            return Err(Error::usage(
                "the job is in a run without --follow, and may yet take its output back; take the \
                 savepoint when that run has ended",
            ));
        }
        Ok(())
    }

    /// Makes the commits of the reading phase final, so that no rewind undoes them.
    fn settle_reading(&self) -> Result<()> {
        let is_unordered = self.shared.storage.changelog().metadata().rewinds.is_unordered;
        let is_reading = is_unordered || self.phase() == Some(Phase::Reading);
        if is_reading { self.append(Entry::Settle) } else { Ok(()) }
    }

    fn change_rewind_point(&mut self, change: RewindPointChange) -> Result<()> {
        let parts = &self.shared.dataflow.parts;
        self.sinks.recover()?;
        match change {
            // The sinks' positions at the point must have nothing left to publish.
            RewindPointChange::Read => {
                self.roll()?;
                self.append(Entry::Mark(Phase::Reading, Exempt::default()))
            }
            RewindPointChange::Flush => {
                // This entry also tells a cluster's other members that they may take a snapshot.
                self.append(Entry::Settle)?;
                self.finish_snapshot()?;
                let states = parts.exempt_states.iter().map(|name| self.shared.state_id(name));
                let steps =
                    parts.timed_steps.iter().filter(|step| step.measure == Measure::Flushes);
                let steps = steps.map(|step| step.name.clone()).collect();
                let exempt = Exempt { states: states.collect::<Result<_>>()?, steps };
                self.append(Entry::Mark(Phase::Flushing, exempt))
            }
            RewindPointChange::Settle => self.append(Entry::Settle).and_then(|()| self.roll()),
        }
    }

    /// Undoes the commits since the rewind point, and returns the phase that was undone.
    ///
    /// If the input cannot be read again, or the open results have been moved, the commits are made
    /// final instead. A record that needed the rewind is then late.
    fn rewind(&mut self) -> Result<Option<Phase>> {
        self.sinks.recover()?;
        let Shared { storage, dataflow, version, .. } = self.shared;
        let phase = self.phase();
        let can_rewind = match phase {
            None => return Ok(None),
            Some(Phase::Reading) => {
                let metadata = storage.changelog().metadata().clone();
                // In a recomputation, the point may be one that the old job has left.
                [&**dataflow, &version.dataflow]
                    .iter()
                    .all(|own| can_read_again(&own.parts, &metadata))
            }
            Some(Phase::Flushing) => true,
            Some(Phase::Flushed) => self.sinks.have_open_results()?,
        };
        if !can_rewind {
            return self.change_rewind_point(RewindPointChange::Settle).map(|()| None);
        }
        storage.rewind()?;
        self.sinks.reload();
        self.exporter.note_changes(|_| true);
        Ok(phase)
    }

    /// Rolls the sinks if that is due, and otherwise recovers them if one has failed.
    fn between_transactions(&mut self) -> Result<()> {
        let result = if self.is_time_to_roll() { self.roll() } else { self.sinks.recover() };
        self.sinks.recovered &= result.is_ok();
        result
    }

    fn schedule_roll(&mut self) {
        self.schedule_roll_after(self.shared.options.roll_interval);
    }

    fn schedule_roll_after(&mut self, interval: Duration) {
        let options = &self.shared.options;
        let interval_ms = u64::try_from(interval.as_millis()).unwrap_or(u64::MAX);
        let at_ms = options.clock.now_ms().saturating_add(interval_ms);
        self.roll_at_ms = Some(self.roll_at_ms.map_or(at_ms, |planned| planned.min(at_ms)));
    }

    fn is_time_to_roll(&self) -> bool {
        self.roll_at_ms.is_some_and(|at| at <= self.shared.options.clock.now_ms())
    }

    fn roll(&mut self) -> Result<()> {
        self.sinks.roll(Roll::Now).map(|()| self.roll_at_ms = None)
    }
}

/// The error of `outcome`, unless trying again may help.
fn only_fatal<T>(outcome: &Result<T>) -> Result<()> {
    match outcome {
        Err(error) if !error.is_passing() => Err(error.clone()),
        _ => Ok(()),
    }
}
