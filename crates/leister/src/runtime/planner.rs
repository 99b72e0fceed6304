//! The thread that asks the spouts for each next batch, and waits for input when there is none.

use super::halt::Halt;
use super::message::{Failure, Message};
use super::outside;
use super::shared::Shared;
use super::spouts::{Batch, Input, Planning};
use super::timekeeper::{Timekeeper, agendas};
use super::watch::{Lane, Task, Trouble};
use super::watermarks::SpoutTime;
use crate::changelog::ledger::{Entry, Intent, StoredInput};
use crate::changelog::times::Agenda;
use crate::error::{Result, contain};
use crate::fault::Point;
use crate::io::spout::{Allowance, Replay};
use crate::txn::Attempt;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(25);
/// How often to look whether the batches before have been read, or have committed.
const SOON: Duration = Duration::from_micros(500);

pub(super) enum Request {
    Plan {
        attempt: Attempt,
        allowance_bytes: u64,
    },
    /// Stop waiting for input.
    Stop,
}

struct Planner<'a> {
    shared: &'a Arc<Shared>,
    checked_outside: bool,
    halt: &'a Halt,
    lane: Arc<Lane>,
    spouts: Vec<Box<dyn Planning>>,
    time: Timekeeper<'a>,
    clock_ms: u64,
    /// The last batch, until its event time is known.
    reading: Option<Arc<Batch>>,
    /// The tables to be loaded first that have not been read to their end in this run.
    /// Each says whether it has shown that it reports its backlog.
    loading: BTreeMap<usize, bool>,
    /// Whether the clock has had its last turn, after the end of the input.
    has_woken: bool,
    /// Whether the last batch closed windows, whose result decides the next.
    has_flushed: bool,
    backlog: u64,
    /// How many spouts gave input last time, and so share the allowance.
    busy_spouts: usize,
}

enum Planned {
    Batch(Arc<Batch>),
    Wait(Duration),
    Exhausted,
}

/// What the spouts give for one batch.
#[derive(Default)]
struct Gathered {
    inputs: Vec<Input>,
    times: Vec<Option<SpoutTime>>,
    backlog: u64,
    used_bytes: u64,
    gaps: Vec<String>,
    waiting: bool,
    poll: Option<Duration>,
}

pub(super) fn run(shared: &Arc<Shared>, halt: &Halt, requests: Receiver<Request>) -> Result<()> {
    let mut planner = Planner::resume(shared, halt)?;
    let may_go_on = |delay| matches!(requests.recv_timeout(delay), Err(RecvTimeoutError::Timeout));
    while let Ok(Request::Plan { attempt, allowance_bytes }) = requests.recv() {
        let message = loop {
            match planner.plan(attempt, allowance_bytes) {
                Ok(Planned::Batch(batch)) => break Message::Planned(batch),
                Ok(Planned::Wait(delay)) if may_go_on(delay) => {}
                Ok(Planned::Wait(_) | Planned::Exhausted) => break Message::Exhausted(attempt),
                Err(error) => {
                    // The batches before it may yet commit, or hold an earlier bad record.
                    let is_next = || shared.storage.view().txid + 1 == attempt.txid;
                    while !is_next() && may_go_on(Duration::from_millis(1)) {}
                    let halt = Some(halt.clone());
                    break match is_next() {
                        true => Message::Failed(Failure {
                            error,
                            attempt: Some(attempt),
                            halt,
                            reading: None,
                        }),
                        false => Message::Exhausted(attempt),
                    };
                }
            }
        };
        // Nothing is planned after the end of the input, a stop or a failure.
        let is_last = !matches!(message, Message::Planned(_));
        shared.tell(message);
        if is_last {
            break;
        }
    }
    Ok(())
}

impl<'a> Planner<'a> {
    fn resume(shared: &'a Arc<Shared>, halt: &'a Halt) -> Result<Self> {
        let (ledger, parts) = (shared.storage.changelog().ledger().clone(), &shared.dataflow.parts);
        let spouts = parts.spouts.iter().map(|spout| {
            let positions = ledger.positions.get(&spout.name).cloned().unwrap_or_default();
            spout.part.clone().resume(&positions).map_err(|error| {
                error.at(format_args!("the position of the spout {:?}", spout.name))
            })
        });
        let now_ms = ledger.clock_ms.max(shared.options.clock.now_ms());
        Ok(Self {
            shared,
            checked_outside: false,
            halt,
            lane: shared.watch.lanes.open(),
            spouts: spouts.collect::<Result<_>>()?,
            time: Timekeeper::new(parts, &ledger, now_ms as i64),
            clock_ms: ledger.clock_ms,
            reading: None,
            loading: parts.loaded_first.iter().map(|&(table, _)| (table, false)).collect(),
            has_woken: false,
            has_flushed: false,
            backlog: ledger.backlog,
            busy_spouts: parts.spouts.len(),
        })
    }

    fn plan(&mut self, attempt: Attempt, allowance_bytes: u64) -> Result<Planned> {
        let Shared { options, dataflow, storage, budget, watch, .. } = &**self.shared;
        if !std::mem::replace(&mut self.checked_outside, true) {
            outside::check_states(self.shared, self.halt, attempt)?;
        }
        match self.reading.take_if(|batch| batch.is_read()) {
            Some(batch) => self.time.absorb(&batch.time),
            None if self.reading.is_some() => return Ok(Planned::Wait(SOON)),
            None => {}
        }
        let steps = &dataflow.parts.timed_steps;
        let (stored, is_next, is_bound, agendas) = {
            let changelog = storage.changelog();
            let ledger = changelog.ledger();
            let stored = ledger.intents.get(&attempt.txid).cloned();
            (stored, ledger.txid + 1 == attempt.txid, ledger.bound, agendas(steps, ledger))
        };
        let is_behind = agendas.iter().any(|agenda| agenda.behind);
        if (is_behind || self.has_flushed) && !is_next {
            return Ok(Planned::Wait(SOON));
        }
        // Input that an earlier run did not fix is planned afresh, and must not get that run's clock.
        let is_fixed =
            |it: &Intent| (is_bound && is_next) || !it.inputs.is_empty() || it.flush.is_some();
        let stored = stored.filter(|it| is_fixed(it) || it.clock_ms >= self.shared.started_ms);
        // With the clock held too, timers that keep setting new ones come to an end.
        let reads_clock = stored.is_none() && (options.follow || !is_behind);
        let mut intent = stored.unwrap_or_else(|| {
            let clock_ms = if reads_clock { options.clock.now_ms() } else { 0 };
            let crowded = steps.iter().zip(&agendas).filter(|(_, agenda)| agenda.behind);
            let crowded =
                crowded.map(|(step, agenda)| (step.name.clone(), agenda.crowded)).collect();
            Intent {
                clock_ms,
                quota: budget.quota(options.max_pending),
                crowded,
                ..Intent::default()
            }
        });
        (intent.attempt, intent.clock_ms) = (attempt.number, self.clock_ms.max(intent.clock_ms));
        // Even with no input now, a txid must run if it may have written outside, or if its input
        // is fixed: otherwise the spouts that gave it none could never be asked again.
        let must_run = is_fixed(&intent);

        let takes_input = !is_behind && intent.flush.is_none();
        let Gathered { inputs, times, backlog, used_bytes, gaps, waiting, poll } =
            self.gather(&mut intent, allowance_bytes, takes_input)?;
        if reads_clock {
            // No record may be in a batch whose clock reading is from before it came.
            intent.clock_ms = intent.clock_ms.max(options.clock.now_ms());
        }
        let mut time = self.time.batch_time(times, &intent, &agendas);
        if inputs.iter().any(|input| !input.is_empty()) || !gaps.is_empty() {
            self.has_woken = false;
        } else if !must_run && !is_behind {
            // What the batches in flight leave to do is known once they have committed.
            if !steps.is_empty() && !is_next {
                return Ok(Planned::Wait(poll.unwrap_or(POLL).min(10 * SOON)));
            }
            // All input was held back for a spout that has turned out to have none.
            if backlog > 0 && !(steps.is_empty() && dataflow.parts.loaded_first.is_empty()) {
                return Ok(Planned::Wait(2 * SOON));
            }
            let is_due = |(index, agenda): (usize, &Agenda)| {
                let may_wake = waiting || !self.has_woken;
                agenda.due.is_some_and(|due| due <= time.watermark_after(steps, index, &agendas))
                    || agenda.wake_ms.is_some_and(|wake_ms| may_wake && wake_ms <= time.clock_ms)
            };
            let mut flushes =
                agendas.iter().enumerate().filter_map(|(at, it)| Some((at, it.flush_target()?)));
            if agendas.iter().enumerate().any(is_due) {
                self.has_woken = true;
            } else if waiting {
                if is_next {
                    watch.recovered();
                }
                return Ok(Planned::Wait(poll.unwrap_or(POLL)));
            } else if let Some((step, target)) = flushes.next().filter(|_| !options.keep_open) {
                // One step at a time, since each may open windows in those that follow it.
                time.flush = Some((step, target));
                intent.flush = Some((steps[step].name.clone(), target));
            } else {
                return Ok(Planned::Exhausted);
            }
        }

        (self.clock_ms, self.has_flushed) = (intent.clock_ms, intent.flush.is_some());
        self.backlog = if takes_input { backlog } else { self.backlog };
        self.halt.append(storage, Entry::Intent { txid: attempt.txid, intent })?;
        options.faults.reach(Point::Planned, attempt.txid)?;
        let batch = Arc::new(Batch {
            attempt,
            clock_ms: self.clock_ms,
            inputs,
            time,
            allowance_bytes: used_bytes,
            backlog: self.backlog,
            gaps,
            planned: Instant::now(),
        });
        self.reading = (!dataflow.parts.time_rules.is_empty()).then(|| batch.clone());
        Ok(Planned::Batch(batch))
    }

    /// Asks each spout for input, or repeats what `intent` has, and completes `intent`.
    fn gather(
        &mut self,
        intent: &mut Intent,
        total_bytes: u64,
        takes_input: bool,
    ) -> Result<Gathered> {
        let Shared { options, dataflow, spout_contexts, watch, .. } = &**self.shared;
        let mut all = Gathered { waiting: options.follow, ..Gathered::default() };
        let (mut loaded, mut first_split) = (Vec::new(), 0);
        for (at, (planning, spout)) in
            self.spouts.iter_mut().zip(&dataflow.parts.spouts).enumerate()
        {
            let waits = |&(table, stream): &(usize, usize)| {
                stream == at && self.loading.contains_key(&table)
            };
            let (mut input, pace, gaps) = if let Some(stored) = intent.inputs.get(&spout.name) {
                (planning.repeat(stored)?, stored.pace.clone(), stored.gaps.clone())
            } else if !takes_input || dataflow.parts.loaded_first.iter().any(waits) {
                all.backlog += u64::from(takes_input);
                (planning.nothing(), self.time.standstill(at, takes_input), Vec::new())
            } else {
                let sharing = match all.used_bytes < total_bytes {
                    true => self.busy_spouts.max(1),
                    false => dataflow.parts.spouts.len(),
                };
                let bytes = (total_bytes / sharing as u64).max(1);
                let allowance = Allowance { bytes, batch_size: options.batch_size };
                let ahead = self.time.ahead(at);
                let plan = || planning.plan(&spout_contexts[at], allowance, ahead.as_ref());
                let task = Task::Plan(dataflow.outline.spouts[at]);
                let (input, mut report) = self.lane.during(task, || contain(&spout.name, plan))?;
                let down = Some(&report.down).filter(|down| !down.is_empty());
                watch
                    .note(Trouble::Partitions(at), down.map(|it| format!("the partitions {it:?}")));
                all.backlog = all.backlog.saturating_add(report.backlog);
                if !report.splits.is_empty() {
                    all.used_bytes += bytes.saturating_sub(report.unused_bytes);
                }
                all.waiting |= report.waiting;
                let poll = report.poll_after.unwrap_or(POLL);
                all.poll = Some(all.poll.map_or(poll, |other| other.min(poll)));
                if let Some(reports_backlog) = self.loading.get_mut(&at) {
                    *reports_backlog |= report.backlog > 0;
                    let has_ended = *reports_backlog || report.splits.is_empty();
                    loaded.extend(
                        (has_ended && report.backlog == 0 && report.down.is_empty()).then_some(at),
                    );
                }
                let (gaps, waiting) =
                    (std::mem::take(&mut report.gaps), options.follow || report.waiting);
                (input, self.time.pace(at, report, waiting, intent.clock_ms as i64), gaps)
            };
            if spout.part.replay() == Replay::Transactional {
                let (splits, moves) = (input.splits.encode()?, input.moves.clone());
                let stored = StoredInput { splits, moves, gaps: gaps.clone(), pace: pace.clone() };
                intent.inputs.insert(spout.name.clone(), stored);
            }
            let forgotten = input.moves.iter().filter(|(_, position)| position.is_none());
            let forgotten = forgotten.map(|(partition, _)| partition.clone()).collect();
            all.times.push(self.time.spout_time(at, pace, forgotten));
            (input.first_split, first_split) = (first_split, first_split + input.splits.len());
            all.inputs.push(input);
            all.gaps.extend(gaps);
        }
        self.busy_spouts = all.inputs.iter().filter(|input| input.splits.len() > 0).count();
        self.loading.retain(|table, _| !loaded.contains(table));
        Ok(all)
    }
}
