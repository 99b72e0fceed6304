//! The thread that asks the spouts for each next batch, and waits for input when there is none.

use super::generation::{Failure, Halt, Message, Shared};
use super::spouts::{Batch, Planning};
use crate::changelog::ledger::Intent;
use crate::error::{Result, contain};
use crate::fault::Point;
use crate::io::spout::Allowance;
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
    shared: &'a Shared,
    spouts: Vec<Box<dyn Planning>>,
    clock_ms: u64,
}

enum Planned {
    Batch(Batch),
    Wait(Duration),
    Exhausted,
}

pub(super) fn run(shared: &Arc<Shared>, halt: &Halt, requests: Receiver<Request>) -> Result<()> {
    let mut planner = Planner::resume(shared)?;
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
        shared.tell(message);
    }
    Ok(())
}

impl<'a> Planner<'a> {
    fn resume(shared: &'a Shared) -> Result<Self> {
        let ledger = shared.storage.changelog().ledger().clone();
        let spouts = shared.dataflow.parts.spouts.iter().map(|spout| {
            let positions = ledger.positions.get(&spout.name).cloned().unwrap_or_default();
            spout.part.clone().resume(&positions).map_err(|error| {
                error.at(format_args!("the position of the spout {:?}", spout.name))
            })
        });
        Ok(Self { shared, spouts: spouts.collect::<Result<_>>()?, clock_ms: ledger.clock_ms })
    }

    fn plan(&mut self, attempt: Attempt, allowance_bytes: u64) -> Result<Planned> {
        let Shared { options, dataflow, spout_context, .. } = self.shared;
        let earlier: Option<Intent> =
            self.shared.storage.changelog().ledger().intents.get(&attempt.txid).cloned();
        let bytes = (allowance_bytes / self.spouts.len().max(1) as u64).max(1);
        let allowance = Allowance { bytes, batch_size: options.batch_size };

        let (mut inputs, mut backlog, mut gaps) = (Vec::new(), 0u64, Vec::new());
        let (mut waiting, mut poll) = (options.follow, None::<Duration>);
        for (planning, spout) in self.spouts.iter_mut().zip(&dataflow.parts.spouts) {
            if let Some(stored) = earlier.as_ref().and_then(|intent| intent.inputs.get(&spout.name))
            {
                inputs.push(planning.repeat(stored)?);
                continue;
            }
            let (input, report) = contain(&spout.name, || planning.plan(spout_context, allowance))?;
            inputs.push(input);
            backlog = backlog.saturating_add(report.backlog);
            gaps.extend(report.gaps);
            waiting |= report.waiting;
            poll = Some(report.poll_after.unwrap_or(POLL).min(poll.unwrap_or(Duration::MAX)));
        }
        if inputs.iter().all(|input| input.is_empty()) && gaps.is_empty() {
            return Ok(if waiting {
                Planned::Wait(poll.unwrap_or(POLL))
            } else {
                Planned::Exhausted
            });
        }

        let now_ms = earlier.map_or_else(|| options.clock.now_ms(), |intent| intent.clock_ms);
        self.clock_ms = self.clock_ms.max(now_ms);
        let batch =
            Batch { attempt, clock_ms: self.clock_ms, inputs, allowance_bytes, backlog, gaps };
        options.faults.reach(Point::Planned, attempt.txid)?;
        Ok(Planned::Batch(batch))
    }
}
