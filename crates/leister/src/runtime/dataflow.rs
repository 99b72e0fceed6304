//! What the runtime is given to run: stages of fused steps, joined by exchanges.

use super::operator::{Operator, Setup};
use super::outline::Outline;
use super::parcel::{Decode, Port};
use super::sinks::AnySink;
use super::spouts::AnySpout;
use super::watermarks::{TimeRules, TimedStep};
use crate::changelog::ledger::StateId;
use crate::changelog::shape::Shape;
use crate::disk::Disk;
use crate::error::Result;
use crate::io::files::Desk;
use crate::io::outside::StateContext;
use crate::state::View;
use crate::state::migrate::Convert;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct Dataflow {
    pub job: String,
    /// A hash of what shaped the job and does not show in its stages.
    pub recipe: u64,
    /// Each after all the stages that send to it.
    pub stages: Vec<Stage>,
    /// The stages of each query, by its function's name.
    pub queries: BTreeMap<String, Vec<Stage>>,
    pub parts: Parts,
    pub outline: Outline,
    /// The names of the steps that write to a database by themselves.
    pub outside_writers: Vec<String>,
}

/// The things in a job that have a name of their own, under which their state is kept.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    pub spouts: Vec<Named<dyn AnySpout>>,
    pub sinks: Vec<Named<dyn AnySink>>,
    pub exports: Vec<Named<dyn AnyExport>>,
    pub states: Vec<Named<StateForm>>,
    /// The states that are outputs in themselves.
    pub views: Vec<String>,
    pub outside_states: Vec<Named<CheckOutside>>,
    /// By the index of the spout.
    pub time_rules: BTreeMap<usize, TimeRules>,
    pub timed_steps: Vec<TimedStep>,
    /// Pairs of spouts: the second gives nothing until the first has been read to its end.
    pub loaded_first: Vec<(usize, usize)>,
}

pub(crate) struct Named<T: ?Sized> {
    pub name: String,
    pub part: Arc<T>,
}

impl<T: ?Sized> Clone for Named<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), part: self.part.clone() }
    }
}

pub(crate) type CheckOutside = dyn Fn(&StateContext) -> Result<()> + Send + Sync;

pub(crate) trait AnyExport: Send + Sync {
    /// The name of the state whose rows it writes.
    fn state(&self) -> &str;
    fn location(&self) -> String;
    fn claim(&self, name: &str, replace: bool, disk: &Disk) -> Result<()>;
    /// Returns how many rows it wrote.
    fn write(&self, name: &str, view: &View, state: StateId, desk: Desk) -> Result<u64>;
    /// What it would write for one stored row.
    fn show(&self, key: &[u8], value: &[u8]) -> Result<String>;
}

/// Steps that run on one worker with no exchange between them, one batch at a time.
pub(crate) struct Stage {
    pub name: Arc<str>,
    pub node: usize,
    pub source: Source,
    pub width: Width,
    pub steps: Vec<StepSpec>,
}

#[derive(Clone)]
pub(crate) enum Source {
    Spout(usize),
    Query,
    /// A `gated` stage starts a batch only when the one before it has committed.
    Exchange {
        from: Vec<usize>,
        gated: bool,
        /// One for each sender.
        decode: Vec<Decode>,
    },
}

/// How many partitions a stage has, and which workers hold them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Width {
    /// The first so many workers.
    AtMost(usize),
    /// One, on another worker for each batch.
    Rotating,
}

impl Stage {
    /// Whether it starts a batch only when the one before has committed.
    pub fn is_gated(&self) -> bool {
        matches!(self.source, Source::Exchange { gated: true, .. })
    }
}

impl Width {
    pub const ALL: Self = Self::AtMost(usize::MAX);

    pub fn partitions(self, workers: usize) -> usize {
        match self {
            Self::AtMost(limit) => limit.min(workers),
            Self::Rotating => 1,
        }
    }

    /// Whether `worker` ever holds a partition.
    pub fn includes(self, worker: usize) -> bool {
        !matches!(self, Self::AtMost(limit) if worker >= limit)
    }

    pub fn worker_of(self, partition: usize, txid: u64, workers: usize) -> usize {
        match self {
            Self::AtMost(_) => partition,
            Self::Rotating => (txid % workers as u64) as usize,
        }
    }

    /// The partition that `worker` holds, if any.
    pub fn partition_of(self, worker: usize, txid: u64, workers: usize) -> Option<usize> {
        (0..self.partitions(workers))
            .find(|&partition| self.worker_of(partition, txid, workers) == worker)
    }
}

pub(crate) type MakeOperator = dyn Fn(&Setup) -> Result<Box<dyn Operator>> + Send + Sync;

pub(crate) struct StepSpec {
    pub name: Arc<str>,
    pub node: usize,
    pub make: Arc<MakeOperator>,
    pub next: Vec<StepSpec>,
    /// Which output of the step before it it reads. The main one is 0.
    pub outlet: usize,
    /// For a step that ends its stage: where it sends to.
    pub target: Option<Port>,
}

pub(crate) type CheckRow = Box<dyn Fn(&[u8], &[u8]) -> Result<()> + Send + Sync>;

/// What the job expects of a state's rows.
pub(crate) struct StateForm {
    pub shape: Shape,
    /// The names of its Rust types. They only tell when to check the rows again.
    pub types: &'static str,
    /// Says whether a stored key and value fit those types. A schedule has none.
    pub check: Option<CheckRow>,
    /// From each earlier version to this one.
    pub migrations: BTreeMap<u32, Convert>,
}
