//! The thread that asks the spouts for each next batch, and waits for input when there is none.

use super::generation::{Failure, Halt, Message, Shared};
use super::outside;
use super::spouts::{Batch, Planning};
use crate::changelog::ledger::{Entry, Intent, StoredInput};
use crate::error::{Result, contain};
use crate::fault::Point;
use crate::io::spout::{Allowance, Replay};
use crate::txn::Attempt;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::Duration;

const POLL: Duration = Duration::from_millis(25);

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
    spouts: Vec<Box<dyn Planning>>,
    clock_ms: u64,
}

enum Planned {
    Batch(Batch),
    Wait(Duration),
    Exhausted,
}

pub(super) fn run(shared: &Arc<Shared>, halt: &Halt, requests: Receiver<Request>) -> Result<()> {
    let mut planner = Planner::resume(shared, halt)?;
    let may_go_on = |delay| matches!(requests.recv_timeout(delay), Err(RecvTimeoutError::Timeout));
    while let Ok(Request::Plan { attempt, allowance_bytes }) = requests.recv() {
        let message = loop {
            match planner.plan(attempt, allowance_bytes) {
                Ok(Planned::Batch(batch)) => break Message::Planned(Arc::new(batch)),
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
        let ledger = shared.storage.changelog().ledger().clone();
        let spouts = shared.dataflow.parts.spouts.iter().map(|spout| {
            let positions = ledger.positions.get(&spout.name).cloned().unwrap_or_default();
            spout.part.clone().resume(&positions).map_err(|error| {
                error.at(format_args!("the position of the spout {:?}", spout.name))
            })
        });
        let spouts = spouts.collect::<Result<_>>()?;
        Ok(Self { shared, checked_outside: false, halt, spouts, clock_ms: ledger.clock_ms })
    }

    fn plan(&mut self, attempt: Attempt, allowance_bytes: u64) -> Result<Planned> {
        let Shared { options, dataflow, spout_context, storage, .. } = &**self.shared;
        if !std::mem::replace(&mut self.checked_outside, true) {
            outside::check_states(self.shared, self.halt, attempt)?;
        }
        let (mut intent, must_run) = {
            let changelog = storage.changelog();
            let ledger = changelog.ledger();
            let fresh = || Intent { clock_ms: options.clock.now_ms(), ..Intent::default() };
            let intent = ledger.intents.get(&attempt.txid).cloned().unwrap_or_else(fresh);
            // Even with no input now, a txid must run if it may have written outside, or if its
            // input is fixed: otherwise the spouts that gave it none could never be asked again.
            let must_run =
                (ledger.bound && ledger.txid + 1 == attempt.txid) || !intent.inputs.is_empty();
            (intent, must_run)
        };
        let bytes = (allowance_bytes / self.spouts.len().max(1) as u64).max(1);
        let allowance = Allowance { bytes, batch_size: options.batch_size };

        let (mut inputs, mut backlog, mut gaps) = (Vec::new(), 0u64, Vec::new());
        let (mut waiting, mut poll) = (options.follow, None::<Duration>);
        for (planning, spout) in self.spouts.iter_mut().zip(&dataflow.parts.spouts) {
            if let Some(stored) = intent.inputs.get(&spout.name) {
                inputs.push(planning.repeat(stored)?);
                gaps.extend_from_slice(&stored.gaps);
                continue;
            }
            let (input, report) = contain(&spout.name, || planning.plan(spout_context, allowance))?;
            if spout.part.replay() == Replay::Transactional {
                let stored = StoredInput {
                    splits: input.splits.encode()?,
                    moves: input.moves.clone(),
                    gaps: report.gaps.clone(),
                };
                intent.inputs.insert(spout.name.clone(), stored);
            }
            inputs.push(input);
            backlog = backlog.saturating_add(report.backlog);
            gaps.extend(report.gaps);
            waiting |= report.waiting;
            poll = Some(report.poll_after.unwrap_or(POLL).min(poll.unwrap_or(Duration::MAX)));
        }
        if inputs.iter().all(|input| input.is_empty()) && gaps.is_empty() && !must_run {
            return Ok(if waiting {
                Planned::Wait(poll.unwrap_or(POLL))
            } else {
                Planned::Exhausted
            });
        }

        self.clock_ms = self.clock_ms.max(intent.clock_ms);
        (intent.attempt, intent.clock_ms) = (attempt.number, self.clock_ms);
        self.halt.append(storage, Entry::Intent { txid: attempt.txid, intent })?;
        options.faults.reach(Point::Planned, attempt.txid)?;
        let clock_ms = self.clock_ms;
        Ok(Planned::Batch(Batch { attempt, clock_ms, inputs, allowance_bytes, backlog, gaps }))
    }
}
