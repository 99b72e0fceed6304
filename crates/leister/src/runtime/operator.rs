//! What a step is to the runtime. Types are erased for each chunk of records, never for each
//! record.

use super::dataflow::StepSpec;
use super::halt::Halt;
use super::letters::Reject;
pub(crate) use super::outside::Outside;
use super::parcel::{Parcel, Port};
use super::postings::Stray;
use super::query::Limits;
use super::shared::Shared;
use super::spouts::Batch;
use super::stamp::{Stamp, Stamps};
use super::vote::Vote;
use super::watch::{Lane, Task};
use crate::codec::Record;
use crate::codec::key::GroupSet;
use crate::error::{Error, Result, contain};
use crate::io::{BatchInfo, Emitter};
use crate::state::View;
use std::any::Any;
use std::sync::Arc;

/// A `Vec` of records.
pub(crate) trait Chunk: Any + Send {
    fn duplicate(&self) -> Box<dyn Chunk>;
    fn count(&self) -> usize;
}

impl<T: Record> Chunk for Vec<T> {
    fn duplicate(&self) -> Box<dyn Chunk> {
        Box::new(self.clone())
    }

    fn count(&self) -> usize {
        self.len()
    }
}

pub(crate) fn records<T: Record>(chunk: &mut dyn Chunk) -> &mut Vec<T> {
    (chunk as &mut dyn Any).downcast_mut().expect("a Stream<T> only ever carries chunks of T")
}

/// One worker's instance of a step. It gets a batch's chunks and then `finish`, batch after batch
/// in txid order, and is dropped if any of them fails.
pub(crate) trait Operator {
    /// It may take the records, unless it says that it only `reads` them.
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()>;

    fn finish(&mut self, _flow: &mut Flow) -> Result<()> {
        Ok(())
    }

    /// Whether it leaves chunks as they were, so that they need not be copied for another step.
    fn reads(&self) -> bool {
        false
    }
}

/// What an operator is made from.
pub(crate) struct Setup<'a> {
    pub shared: &'a Arc<Shared>,
    halt: &'a Halt,
    /// Which partition of the step's stage this is, and how many there are.
    pub partition: usize,
    pub partitions: usize,
    /// For a step that ends its stage: where it sends to, and how many partitions there are.
    pub target: (Port, usize),
}

impl Setup<'_> {
    pub fn outside(&self, state: &str) -> Outside {
        Outside::new(self.shared, self.halt, state)
    }

    /// The key groups of this partition.
    pub fn own_groups(&self) -> GroupSet {
        self.shared.layout.owners(self.partitions).groups(self.partition)
    }

    /// The index of the timed step named `name`, if it is one.
    pub fn timed_step(&self, name: &str) -> Option<usize> {
        self.shared.dataflow.parts.timed_steps.iter().position(|step| step.name == name)
    }
}

/// Where a stage is in one batch, and what it has produced.
pub(crate) struct Work {
    pub batch: BatchInfo,
    /// The split that the current records come from. Parcels and output are put in this order.
    pub split: u64,
    /// Which of its stage's senders they come from.
    pub sender: usize,
    /// `None` in a query.
    pub plan: Option<Arc<Batch>>,
    pub lane: Option<Arc<Lane>>,
    /// Where in the graph the work is.
    pub place: Place,
    pub keeps_letters: bool,
    pub rejects: Vec<Reject>,
    /// Committed state as of when the stage began this batch.
    pub view: Arc<View>,
    pub parcels: Vec<Parcel>,
    pub vote: Vote,
    /// For a spout: the records of the last split, which the next may write over.
    pub spent: Option<Box<dyn Chunk>>,
    /// For a query only: its limits, and the rows of its reply as JSON.
    pub limits: Option<Limits>,
    pub reply: Vec<String>,
}

impl Work {
    pub fn new(batch: BatchInfo, view: Arc<View>) -> Self {
        Self {
            batch,
            split: 0,
            sender: 0,
            plan: None,
            lane: None,
            place: Place::default(),
            keeps_letters: false,
            rejects: Vec::new(),
            view,
            parcels: Vec::new(),
            vote: Vote::default(),
            spent: None,
            limits: None,
            reply: Vec::new(),
        }
    }

    /// Makes a dead letter of a bad record.
    pub fn set_aside(&mut self, reject: Reject) {
        self.vote.counts.dead += 1;
        self.vote.postings.note(self.place.node, reject.stamp, Stray::Dead);
        self.rejects.push(reject);
    }

    pub fn count_late(&mut self, stamp: Stamp, delay_ms: u64) {
        self.vote.counts.late += 1;
        self.vote.counts.latest_ms = self.vote.counts.latest_ms.max(delay_ms);
        self.vote.postings.note(self.place.node, stamp, Stray::Late);
    }

    /// For a spout: counts records as read, of which some were passed over.
    pub(super) fn count_read(&mut self, read: u64, skipped: u64) {
        let Vote { counts, postings, .. } = &mut self.vote;
        let own = postings.of(self.place.node);
        (counts.read, counts.skipped) = (counts.read + read, counts.skipped + skipped);
        (own.taken, own.skipped) = (own.taken + read, own.skipped + skipped);
    }

    /// Gives the place that it was at.
    #[inline]
    pub(super) fn move_to(&mut self, place: Place) -> Place {
        self.lane.iter().for_each(|lane| lane.turn_to(place.block.map(Task::Work)));
        std::mem::replace(&mut self.place, place)
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    node: usize,
    block: Option<usize>,
}

impl Place {
    pub(super) fn of(node: usize, shared: &Shared) -> Self {
        Self { node, block: shared.dataflow.outline.block_of[node] }
    }
}

pub(crate) struct Step {
    name: Arc<str>,
    place: Place,
    operator: Box<dyn Operator>,
    outlet: usize,
    next: Vec<Step>,
}

impl Step {
    /// Makes one worker's instances of `specs`. `partitions_of` gives the size of a stage.
    pub fn build(
        specs: &[StepSpec],
        shared: &Arc<Shared>,
        halt: &Halt,
        (partition, partitions): (usize, usize),
        partitions_of: &dyn Fn(usize) -> usize,
    ) -> Result<Vec<Self>> {
        let build = |spec: &StepSpec| {
            let target =
                spec.target.map_or_else(Default::default, |port| (port, partitions_of(port.stage)));
            let setup = Setup { shared, halt, partition, partitions, target };
            let operator =
                contain(&spec.name, || (spec.make)(&setup)).map_err(|e| e.in_step(&spec.name))?;
            let next =
                Self::build(&spec.next, shared, halt, (partition, partitions), partitions_of)?;
            let place = Place::of(spec.node, shared);
            Ok(Self { name: spec.name.clone(), place, operator, outlet: spec.outlet, next })
        };
        specs.iter().map(build).collect()
    }

    fn call(
        &mut self,
        work: &mut Work,
        stamps: Stamps,
        call: impl FnOnce(&mut dyn Operator, &mut Flow) -> Result<()>,
    ) -> Result<()> {
        let outer = work.move_to(self.place);
        let mut flow = Flow { next: &mut self.next, work, stamps, step: &self.name };
        let outcome = contain(&self.name, || call(&mut *self.operator, &mut flow));
        work.move_to(outer);
        outcome.map_err(|e| e.in_step(&self.name).trace(|at| stamps().get(at)?.origin()))
    }
}

/// The steps that follow an operator.
pub(crate) struct Flow<'a> {
    next: &'a mut [Step],
    pub work: &'a mut Work,
    /// Those of the chunk that the operator has been given.
    pub stamps: Stamps<'a>,
    pub step: &'a Arc<str>,
}

impl<'a> Flow<'a> {
    /// The way into a stage.
    pub fn new(source: &'a Arc<str>, next: &'a mut [Step], work: &'a mut Work) -> Self {
        Self { next, work, stamps: &Vec::new, step: source }
    }

    /// Whether any step reads an outlet. The main one is 0.
    pub fn is_used(&self, outlet: usize) -> bool {
        self.next.iter().any(|step| step.outlet == outlet)
    }

    /// Passes on a chunk that has one record for each that came in. Whatever is left in it
    /// afterwards is the caller's to drop or reuse.
    pub fn emit(&mut self, chunk: &mut dyn Chunk) -> Result<()> {
        self.emit_to(0, chunk, self.stamps)
    }

    pub fn emit_stamped(&mut self, chunk: &mut dyn Chunk, stamps: Stamps) -> Result<()> {
        self.emit_to(0, chunk, stamps)
    }

    pub fn emit_to(&mut self, outlet: usize, chunk: &mut dyn Chunk, stamps: Stamps) -> Result<()> {
        if let Some(limits) = &self.work.limits {
            limits.check(self.work.vote.memory_bytes)?;
        }
        let mut steps = self.next.iter_mut().filter(|step| step.outlet == outlet).peekable();
        while let Some(step) = steps.next() {
            self.work.vote.postings.of(step.place.node).taken += chunk.count() as u64;
            if steps.peek().is_none() || step.operator.reads() {
                step.call(self.work, stamps, |operator, flow| operator.push(chunk, flow))?;
            } else {
                step.call(self.work, stamps, |operator, flow| {
                    operator.push(&mut *chunk.duplicate(), flow)
                })?;
            }
        }
        Ok(())
    }

    /// Passes on what `work` emits: records that stand for no one input record.
    pub fn emit_with<T: Record, R>(
        &mut self,
        work: impl FnOnce(&mut Emitter<T>) -> Result<R>,
    ) -> Result<R> {
        Emitter::run(&mut Vec::new(), &mut |chunk, _| self.emit_stamped(chunk, &Vec::new), work)?
    }

    /// Makes a dead letter of the record at `index` of the chunk if it can, and otherwise fails.
    pub fn reject(&mut self, index: usize, error: Error) -> Result<()> {
        if !self.work.keeps_letters || !error.can_be_set_aside() {
            return Err(error.for_record(index));
        }
        let stamp = (self.stamps)().get(index).copied().unwrap_or(Stamp::NONE);
        let (step, reason) = (self.step.clone(), error.to_string());
        self.work.set_aside(Reject { stamp, step, reason, record: None });
        Ok(())
    }

    /// Ends the batch in every step that follows.
    pub fn finish(&mut self) -> Result<()> {
        self.work.split = u64::MAX;
        self.next.iter_mut().try_for_each(|step| {
            step.call(self.work, &Vec::new, |operator, flow| operator.finish(flow))?;
            Flow::new(&step.name, &mut step.next, self.work).finish()
        })
    }
}
