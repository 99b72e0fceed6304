//! What a step is to the runtime. Types are erased for each chunk of records, never for each
//! record.

use super::dataflow::StepSpec;
use super::generation::{Halt, Shared};
pub(crate) use super::outside::Outside;
use super::parcel::{Parcel, Payload};
use super::query::Limits;
use super::sinks::Staged;
use crate::codec::{Data, Record};
use crate::error::{Result, contain};
use crate::io::{BatchInfo, Emitter};
use crate::state::{Delta, Table, View};
use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

/// A `Vec` of records.
pub(crate) trait Chunk: Any + Send {
    fn duplicate(&self) -> Box<dyn Chunk>;
}

impl<T: Record> Chunk for Vec<T> {
    fn duplicate(&self) -> Box<dyn Chunk> {
        Box::new(self.clone())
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
    /// How many partitions the step's own stage has.
    pub partitions: usize,
    /// For a step that ends its stage: the stage it sends to, and how many partitions that has.
    pub target: (usize, usize),
}

impl Setup<'_> {
    pub fn outside(&self, state: &str) -> Outside {
        Outside::new(self.shared, self.halt, state)
    }
}

/// Where a stage is in one batch, and what it has produced.
pub(crate) struct Work {
    pub batch: BatchInfo,
    /// The split that the current records come from. Parcels and output are put in this order.
    pub split: u64,
    /// Committed state as of when the stage began this batch.
    pub view: Arc<View>,
    pub parcels: Vec<Parcel>,
    pub vote: Vote,
    /// For a query only: its limits, and the rows of its reply as JSON.
    pub limits: Option<Limits>,
    pub reply: Vec<String>,
}

impl Work {
    pub fn new(batch: BatchInfo, view: Arc<View>) -> Self {
        Self {
            batch,
            split: 0,
            view,
            parcels: Vec::new(),
            vote: Vote::default(),
            limits: None,
            reply: Vec::new(),
        }
    }

    pub fn send(&mut self, stage: usize, partition: usize, split: u64, payload: Payload) {
        self.parcels.push(Parcel::new(stage, partition, split, payload));
    }
}

/// A worker's yes to a batch, with all that it wants committed.
#[derive(Default)]
pub(crate) struct Vote {
    pub deltas: Vec<Delta>,
    pub staged: Vec<Staged>,
    pub records_read: u64,
    pub records_written: u64,
    /// What the batch held in memory.
    pub memory_bytes: usize,
    pub time: Duration,
}

impl Vote {
    /// Ends the batch in a table, and asks for its changes to be committed.
    pub fn seal<V: Data>(&mut self, table: &mut Table<V>, txid: u64) -> Result<()> {
        let delta = table.seal(txid)?;
        self.memory_bytes += delta.as_ref().map_or(0, |delta| delta.memory_bytes);
        self.deltas.extend(delta);
        Ok(())
    }

    pub fn absorb(&mut self, other: Self) {
        self.deltas.extend(other.deltas);
        self.staged.extend(other.staged);
        self.records_read += other.records_read;
        self.records_written += other.records_written;
        self.memory_bytes += other.memory_bytes;
        self.time += other.time;
    }
}

pub(crate) struct Step {
    name: Arc<str>,
    operator: Box<dyn Operator>,
    next: Vec<Step>,
}

impl Step {
    /// Makes one worker's instances of `specs`. `partitions_of` gives the size of a stage.
    pub fn build(
        specs: &[StepSpec],
        shared: &Arc<Shared>,
        halt: &Halt,
        partitions: usize,
        partitions_of: &dyn Fn(usize) -> usize,
    ) -> Result<Vec<Self>> {
        let build = |spec: &StepSpec| {
            let target = spec.target.map_or((0, 0), |stage| (stage, partitions_of(stage)));
            let setup = Setup { shared, halt, partitions, target };
            let operator =
                contain(&spec.name, || (spec.make)(&setup)).map_err(|e| e.in_step(&spec.name))?;
            let next = Self::build(&spec.next, shared, halt, partitions, partitions_of)?;
            Ok(Self { name: spec.name.clone(), operator, next })
        };
        specs.iter().map(build).collect()
    }

    fn call(
        &mut self,
        work: &mut Work,
        call: impl FnOnce(&mut dyn Operator, &mut Flow) -> Result<()>,
    ) -> Result<()> {
        let mut flow = Flow { next: &mut self.next, work };
        contain(&self.name, || call(&mut *self.operator, &mut flow))
            .map_err(|e| e.in_step(&self.name))
    }
}

/// The steps that follow an operator.
pub(crate) struct Flow<'a> {
    pub next: &'a mut [Step],
    pub work: &'a mut Work,
}

impl Flow<'_> {
    pub fn is_used(&self) -> bool {
        !self.next.is_empty()
    }

    /// Passes a chunk on. Whatever is left in it afterwards is the caller's to drop or reuse.
    pub fn emit(&mut self, chunk: &mut dyn Chunk) -> Result<()> {
        if let Some(limits) = &self.work.limits {
            limits.check(self.work.vote.memory_bytes)?;
        }
        let count = self.next.len();
        for (at, step) in self.next.iter_mut().enumerate() {
            if at + 1 == count || step.operator.reads() {
                step.call(self.work, |operator, flow| operator.push(chunk, flow))?;
            } else {
                step.call(self.work, |operator, flow| {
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
        let result = Emitter::run(&mut Vec::new(), &mut |chunk| self.emit(chunk), work);
        result.map_err(|error| error.trace(|_| None))?
    }

    /// Ends the batch in every step that follows.
    pub fn finish(&mut self) -> Result<()> {
        self.work.split = u64::MAX;
        self.next.iter_mut().try_for_each(|step| {
            step.call(self.work, |operator, flow| operator.finish(flow))?;
            Flow { next: &mut step.next, work: self.work }.finish()
        })
    }
}
