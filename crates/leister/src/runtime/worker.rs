//! The worker: a thread that runs its partition of every stage. It always works on the oldest batch
//! that can make progress.

use super::cancel_token::CancelToken;
use super::exchange::{Connection, Exchange};
use super::message::{Failure, Message};
use super::shared::Shared;
use super::{dead_letters, steps};
use crate::connector::BatchInfo;
use crate::dataflow::batch::Batch;
use crate::dataflow::exchange_message::{ExchangeMessage, TIME_UPDATES};
use crate::dataflow::operator::{Flow, Step};
use crate::dataflow::profiler::ThreadProfile;
use crate::dataflow::stage::{Source, Stage};
use crate::dataflow::vote::Vote;
use crate::dataflow::work::{Place, Work};
use crate::error::{Error, Result, contain};
use crate::fault::Point;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

struct Worker<'a> {
    shared: &'a Arc<Shared>,
    cancel_token: &'a CancelToken,
    index: usize,
    profile: Arc<ThreadProfile>,
    exchange: Exchange,
    stages: Vec<RunningStage>,
    /// The batches that the worker has not yet voted for, in txid order.
    batches: VecDeque<PendingBatch>,
    messages_sent: u64,
    /// The split being read, so that a failure can name it.
    reading: Option<u32>,
}

struct PendingBatch {
    batch: Arc<Batch>,
    /// The results of the stages that have finished the batch.
    vote: Vote,
}

/// One worker's partition of a stage.
struct RunningStage {
    steps: Vec<Step>,
    /// The batch that the stage is working on, or waiting for.
    txid: u64,
    work: Option<Work>,
    /// The splits of that batch which the stage has read.
    splits: Vec<u64>,
}

/// Works on batches until the generation is cancelled or a step fails.
pub(crate) fn run(
    shared: &Arc<Shared>,
    cancel_token: &CancelToken,
    index: usize,
    connection: Connection,
    new_batches: &Receiver<Arc<Batch>>,
) -> Result<()> {
    let mut worker = Worker::new(shared, cancel_token, index, connection)?;
    while !cancel_token.is_set() {
        worker.batches.extend(
            new_batches.try_iter().map(|batch| PendingBatch { batch, vote: Vote::default() }),
        );
        let Some((batch, stage)) = worker.next_task() else {
            worker.exchange.step_or_park();
            continue;
        };
        // A panic must not unwind through the exchange. That would make the other workers panic
        // too, and one of them could report first.
        if let Err(error) = contain("the job", || worker.advance(stage, &batch)) {
            let attempt = Some(batch.attempt);
            let cancel_token = Some(cancel_token.clone());
            let reading = error.origin().or(worker.reading.map(|split| (split, u32::MAX)));
            let error = name_the_record(error, &batch);
            shared.tell(Message::Failed(Failure { error, attempt, cancel_token, reading }));
            break;
        }
        worker.exchange.step();
        shared.query_priority.make_way();
    }
    Ok(())
}

/// Adds to an error the position in the input of the record that caused it.
fn name_the_record(error: Error, batch: &Batch) -> Error {
    let Some((split, number)) = error.origin() else { return error };
    let error = if error.can_be_set_aside() {
        error.with_advice("--dead-letters DIR sets such records aside")
    } else {
        error
    };
    let (_, origins) = batch.trace(split, &[number as usize]);
    match origins.first() {
        Some(origin) => error.at(&origin.position),
        None => error,
    }
}

impl<'a> Worker<'a> {
    fn new(
        shared: &'a Arc<Shared>,
        cancel_token: &'a CancelToken,
        index: usize,
        connection: Connection,
    ) -> Result<Self> {
        let specs = &shared.dataflow.stages;
        let mut exchange = Exchange::new(connection, specs.len());
        let txid = shared.storage.view().txid + 1;
        let partitions_of = |stage: usize| specs[stage].width.partitions(shared.layout.workers());
        let mut stages = Vec::new();
        for (at, spec) in specs.iter().enumerate() {
            exchange.advance(at, txid);
            let partitions = partitions_of(at);
            let is_member = spec.width.includes(index);
            let specs = if is_member { &spec.steps[..] } else { &[] };
            let partition = index % partitions;
            let steps = contain("the job", || {
                steps::build(shared, cancel_token, specs, partition, partitions, &partitions_of)
            })?;
            stages.push(RunningStage { steps, txid, work: None, splits: Vec::new() });
        }
        Ok(Self {
            shared,
            cancel_token,
            index,
            profile: shared.monitor.profiler.open(),
            exchange,
            stages,
            batches: VecDeque::new(),
            messages_sent: 0,
            reading: None,
        })
    }

    /// The oldest batch that a stage can work on, with that stage's index. Later stages go first,
    /// since they free memory.
    fn next_task(&self) -> Option<(Arc<Batch>, usize)> {
        let first = self.batches.front()?.batch.attempt.txid;
        let tasks = self.stages.iter().enumerate().filter_map(|(at, stage)| {
            let PendingBatch { batch, .. } = self.batches.get((stage.txid - first) as usize)?;
            self.is_ready(&self.shared.dataflow.stages[at], stage.txid).then_some((batch, at))
        });
        let (batch, at) = tasks.min_by_key(|&(batch, at)| (batch.attempt.txid, Reverse(at)))?;
        Some((batch.clone(), at))
    }

    fn is_ready(&self, spec: &Stage, txid: u64) -> bool {
        match &spec.source {
            Source::Spout(_) | Source::Query => true,
            Source::Exchange { from, gated, .. } => {
                from.iter().all(|&at| self.exchange.is_complete(at, txid))
                    && (!gated || self.shared.storage.view().txid + 1 == txid)
            }
        }
    }

    /// Does one piece of the work of the stage `at` on a batch: reads one split, or else finishes
    /// the batch.
    fn advance(&mut self, at: usize, batch: &Arc<Batch>) -> Result<()> {
        let spec = &self.shared.dataflow.stages[at];
        let workers = self.shared.layout.workers();
        let txid = batch.attempt.txid;
        let started = Instant::now();
        let mut vote = Vote::default();
        if let Some(partition) = spec.width.partition_of(self.index, txid, workers) {
            let mut work = self.stages[at].work.take().unwrap_or_else(|| {
                let attempt = batch.attempt.number;
                let partitions = spec.width.partitions(workers);
                let info =
                    BatchInfo { txid, attempt, clock_ms: batch.clock_ms, partition, partitions };
                let keeps_dead_letters = self.shared.options.dead_letters.is_some();
                // Only a gated stage reads other steps' state, and so needs the keys of other
                // members.
                let view = if spec.is_gated() {
                    self.shared.whole_view()
                } else {
                    self.shared.storage.view()
                };
                let work = Work::new(info, view);
                Work {
                    plan: Some(batch.clone()),
                    profile: Some(self.profile.clone()),
                    keeps_dead_letters,
                    rehearses: self.shared.options.rehearses,
                    ..work
                }
            });
            for message in self.exchange.take(TIME_UPDATES, txid) {
                message
                    .into_time_updates()?
                    .iter()
                    .for_each(|update| batch.apply_time_update(update));
            }
            work.move_to(Place::of(spec.node, &self.shared.dataflow.job_graph));
            let finished = self.work_on(at, batch, &mut work)?;
            self.profile.switch_to(None);
            self.send_messages(at, &mut work);
            if !work.rejects.is_empty() {
                dead_letters::stage(
                    self.shared,
                    batch,
                    at,
                    self.index,
                    std::mem::take(&mut work.rejects),
                    &mut work.vote,
                )?;
            }
            work.vote.time += started.elapsed();
            if !finished {
                self.stages[at].work = Some(work);
                return Ok(());
            }
            vote = work.vote;
            self.send_time_updates(at, batch, &vote);
        }
        self.stages[at].txid += 1;
        self.exchange.advance(at, txid + 1);
        self.tally(batch, vote)
    }

    /// Runs the stage's steps for `advance`, and says whether the stage has finished the batch.
    fn work_on(&mut self, at: usize, batch: &Batch, work: &mut Work) -> Result<bool> {
        let Shared { dataflow, options, .. } = &**self.shared;
        let mut flow = Flow::new(&dataflow.stages[at].name, &mut self.stages[at].steps, work);
        match &dataflow.stages[at].source {
            &Source::Spout(spout) => {
                let input = &batch.inputs[spout];
                if let Some(split) = input.claim() {
                    self.reading = Some((input.first_split + split) as u32);
                    contain(&dataflow.parts.spouts[spout].name, || input.read(split, &mut flow))?;
                    self.stages[at].splits.extend(self.reading.take().map(u64::from));
                    return Ok(false);
                }
                options.faults.reach(Point::Read, batch.attempt.txid)?;
            }
            Source::Query => {}
            Source::Exchange { decode, .. } => {
                let mut messages = self.exchange.take(at, batch.attempt.txid);
                messages.sort_unstable_by_key(|message| message.order);
                for message in messages {
                    if self.cancel_token.is_set() {
                        return Ok(false);
                    }
                    flow.receive(message, decode)?;
                    self.shared.query_priority.make_way();
                }
            }
        }
        flow.finish().map(|()| true)
    }

    /// Tells the other members' workers what a stage has learned about event time. The updates
    /// travel as exchange messages, so a later stage has them all once its input is complete.
    fn send_time_updates(&mut self, at: usize, batch: &Batch, vote: &Vote) {
        let Shared { peers, layout, dataflow, .. } = &**self.shared;
        let stage = &mut self.stages[at];
        let splits = std::mem::take(&mut stage.splits);
        let has_read = !splits.is_empty() && !dataflow.parts.time_rules.is_empty();
        if let Some(peers) = peers.as_ref().filter(|_| has_read || !vote.timer_states.is_empty()) {
            let update = batch.time_update(&splits, vote);
            let message =
                |worker| ExchangeMessage::of_time_update(&update, batch.attempt.txid, worker);
            self.exchange.send(at, &mut layout.others().map(message).collect());
            if has_read {
                peers.report_read_splits(batch.attempt, &update);
            }
        }
    }

    fn send_messages(&mut self, at: usize, work: &mut Work) {
        let stages = &self.shared.dataflow.stages;
        let workers = self.shared.layout.workers();
        for message in &mut work.messages {
            message.txid = work.batch.txid;
            message.worker = stages[message.port.stage].width.worker_of(
                message.partition,
                message.txid,
                workers,
            );
            message.order.from_stage = at;
            message.order.from_worker = self.index;
            message.order.sequence = self.messages_sent;
            self.messages_sent += 1;
        }
        self.exchange.send(at, &mut work.messages);
    }

    /// Adds one stage's results, and votes once every stage has finished the batch.
    fn tally(&mut self, batch: &Batch, results: Vote) -> Result<()> {
        let txid = batch.attempt.txid;
        if let Some(PendingBatch { vote, .. }) =
            self.batches.iter_mut().find(|pending| pending.batch.attempt.txid == txid)
        {
            vote.absorb(results);
        }
        if self.stages.iter().all(|stage| stage.txid > txid)
            && let Some(PendingBatch { vote, .. }) = self.batches.pop_front()
        {
            self.shared.options.faults.reach(Point::Processed, txid)?;
            self.exchange.forget_time_updates(txid);
            match &self.shared.peers {
                Some(peers) => peers.vote(self.cancel_token, batch.attempt, vote),
                None => self.shared.tell(Message::Voted(batch.attempt, self.index, Box::new(vote))),
            }
        }
        Ok(())
    }
}
