//! A worker: it runs its partition of every stage, always for the oldest batch that can go on.

use super::dataflow::{Source, Stage};
use super::exchange::{Connection, Exchange};
use super::halt::Halt;
use super::letters;
use super::message::{Failure, Message};
use super::operator::{Flow, Place, Step, Work};
use super::parcel::{NOTES, Parcel};
use super::shared::Shared;
use super::spouts::Batch;
use super::vote::Vote;
use super::watch::Lane;
use crate::error::{Error, Result, contain};
use crate::fault::Point;
use crate::io::BatchInfo;
use std::cmp::Reverse;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

struct Worker<'a> {
    shared: &'a Arc<Shared>,
    halt: &'a Halt,
    index: usize,
    lane: Arc<Lane>,
    exchange: Exchange,
    stages: Vec<RunningStage>,
    /// The batches not yet voted for, in order.
    batches: VecDeque<(Arc<Batch>, Vote)>,
    parcels_sent: u64,
    /// The split being read, for a failure to name.
    reading: Option<u32>,
}

struct RunningStage {
    steps: Vec<Step>,
    /// The batch it is working on, or waiting for.
    txid: u64,
    work: Option<Work>,
    /// The splits of that batch which it has read.
    splits: Vec<u64>,
}

pub(super) fn run(
    shared: &Arc<Shared>,
    halt: &Halt,
    index: usize,
    connection: Connection,
    orders: &Receiver<Arc<Batch>>,
) -> Result<()> {
    let mut worker = Worker::new(shared, halt, index, connection)?;
    while !halt.is_set() {
        worker.batches.extend(orders.try_iter().map(|batch| (batch, Vote::default())));
        let Some((batch, stage)) = worker.next_task() else {
            worker.exchange.step_or_park();
            continue;
        };
        if let Err(error) = worker.advance(stage, &batch) {
            let (attempt, halt) = (Some(batch.attempt), Some(halt.clone()));
            let reading = error.origin().or(worker.reading.map(|split| (split, u32::MAX)));
            let error = name_the_record(error, &batch);
            shared.tell(Message::Failed(Failure { error, attempt, halt, reading }));
            break;
        }
        worker.exchange.step();
        shared.make_way_for_queries();
    }
    Ok(())
}

fn name_the_record(error: Error, batch: &Batch) -> Error {
    let Some((split, number)) = error.origin() else { return error };
    let error = match error.can_be_set_aside() {
        true => error.with_advice("--dead-letters DIR sets such records aside"),
        false => error,
    };
    match batch.trace(split, &[number as usize]).1.first() {
        Some(origin) => error.at(&origin.position),
        None => error,
    }
}

impl<'a> Worker<'a> {
    fn new(
        shared: &'a Arc<Shared>,
        halt: &'a Halt,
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
            let (partitions, is_member) = (partitions_of(at), spec.width.includes(index));
            let specs = if is_member { &spec.steps[..] } else { &[] };
            let steps =
                Step::build(specs, shared, halt, (index % partitions, partitions), &partitions_of)?;
            stages.push(RunningStage { steps, txid, work: None, splits: Vec::new() });
        }
        Ok(Self {
            shared,
            halt,
            index,
            lane: shared.watch.lanes.open(),
            exchange,
            stages,
            batches: VecDeque::new(),
            parcels_sent: 0,
            reading: None,
        })
    }

    /// The oldest batch that a stage can work on. Later stages go first, since they free memory.
    fn next_task(&self) -> Option<(Arc<Batch>, usize)> {
        let first = self.batches.front()?.0.attempt.txid;
        let tasks = self.stages.iter().enumerate().filter_map(|(at, stage)| {
            let (batch, _) = self.batches.get((stage.txid - first) as usize)?;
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

    /// Does one piece of a stage's work on a batch: one split, or all that is left.
    fn advance(&mut self, at: usize, batch: &Arc<Batch>) -> Result<()> {
        let (spec, workers) = (&self.shared.dataflow.stages[at], self.shared.layout.workers());
        let (txid, started) = (batch.attempt.txid, Instant::now());
        let mut vote = Vote::default();
        if let Some(partition) = spec.width.partition_of(self.index, txid, workers) {
            let mut work = self.stages[at].work.take().unwrap_or_else(|| {
                let (attempt, partitions) = (batch.attempt.number, spec.width.partitions(workers));
                let info =
                    BatchInfo { txid, attempt, clock_ms: batch.clock_ms, partition, partitions };
                let keeps_letters = self.shared.options.dead_letters.is_some();
                // Only such a stage reads other steps' state, and so other workers' keys.
                let view = if spec.is_gated() {
                    self.shared.whole_view()
                } else {
                    self.shared.storage.view()
                };
                let work = Work::new(info, view);
                Work {
                    plan: Some(batch.clone()),
                    lane: Some(self.lane.clone()),
                    keeps_letters,
                    ..work
                }
            });
            for notes in self.exchange.take(NOTES, txid) {
                notes.into_notes()?.iter().for_each(|note| batch.absorb(note));
            }
            work.move_to(Place::of(spec.node, self.shared));
            let finished = self.work_on(at, batch, &mut work)?;
            self.lane.turn_to(None);
            self.send_parcels(at, &mut work);
            if !work.rejects.is_empty() {
                letters::stage(
                    self.shared,
                    batch,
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
            self.share_time(at, batch, &vote);
        }
        self.stages[at].txid += 1;
        self.exchange.advance(at, txid + 1);
        self.tally(batch, vote)
    }

    /// Says whether the stage has finished the batch.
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
                let mut parcels = self.exchange.take(at, batch.attempt.txid);
                parcels.sort_unstable_by_key(|parcel| parcel.order);
                for parcel in parcels {
                    if self.halt.is_set() {
                        return Ok(false);
                    }
                    parcel.deliver(decode, &mut flow)?;
                    self.shared.make_way_for_queries();
                }
            }
        }
        flow.finish().map(|()| true)
    }

    /// Notes travel as parcels do, so a later stage has them all once its input is complete.
    fn share_time(&mut self, at: usize, batch: &Batch, vote: &Vote) {
        let (Shared { peers, layout, dataflow, .. }, stage) =
            (&**self.shared, &mut self.stages[at]);
        let splits = std::mem::take(&mut stage.splits);
        let has_read = !splits.is_empty() && !dataflow.parts.time_rules.is_empty();
        if let Some(peers) = peers.as_ref().filter(|_| has_read || !vote.agendas.is_empty()) {
            let note = batch.note(&splits, vote);
            let parcel = |worker| Parcel::of_note(&note, batch.attempt.txid, worker);
            self.exchange.send(at, &mut layout.others().map(parcel).collect());
            if has_read {
                peers.note_reading(batch.attempt, &note);
            }
        }
    }

    fn send_parcels(&mut self, at: usize, work: &mut Work) {
        let (stages, workers) = (&self.shared.dataflow.stages, self.shared.layout.workers());
        for parcel in &mut work.parcels {
            parcel.txid = work.batch.txid;
            parcel.worker =
                stages[parcel.port.stage].width.worker_of(parcel.partition, parcel.txid, workers);
            (parcel.order.from_stage, parcel.order.from_worker) = (at, self.index);
            parcel.order.sequence = self.parcels_sent;
            self.parcels_sent += 1;
        }
        self.exchange.send(at, &mut work.parcels);
    }

    /// Adds one stage's results, and votes once every stage has finished the batch.
    fn tally(&mut self, batch: &Batch, results: Vote) -> Result<()> {
        let txid = batch.attempt.txid;
        if let Some((_, vote)) = self.batches.iter_mut().find(|(b, _)| b.attempt.txid == txid) {
            vote.absorb(results);
        }
        if self.stages.iter().all(|stage| stage.txid > txid)
            && let Some((_, vote)) = self.batches.pop_front()
        {
            self.shared.options.faults.reach(Point::Processed, txid)?;
            self.exchange.forget_notes(txid);
            match &self.shared.peers {
                Some(peers) => peers.vote(self.halt, batch.attempt, vote),
                None => self.shared.tell(Message::Voted(batch.attempt, self.index, vote)),
            }
        }
        Ok(())
    }
}
