//! Spouts with their types erased, and the batches planned from them.

use super::letters::Reject;
use super::operator::{self, Flow};
use super::stamp::Stamp;
use super::vote::Vote;
use super::watermarks::BatchTime;
use crate::changelog::ledger::{Moves, Positions, StoredInput};
use crate::changelog::times::NO_TIME;
use crate::codec::value::{self, Blob};
use crate::error::Result;
use crate::io::spout::{Ahead, Allowance, Origin, Plan, Replay, Report, Spout, SpoutContext};
use crate::io::{Emitter, Trail};
use crate::txn::Attempt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

pub(crate) struct Batch {
    pub attempt: Attempt,
    pub clock_ms: u64,
    /// One for each spout.
    pub inputs: Vec<Input>,
    pub time: BatchTime,
    /// How much of the allowance the spouts used.
    pub allowance_bytes: u64,
    pub backlog: u64,
    pub gaps: Vec<String>,
    pub planned: std::time::Instant,
}

/// What a worker has learned about a batch's time, for the processes that share no memory with it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Note {
    /// The splits that it has read, each with its watermark.
    pub splits: Vec<(u64, i64)>,
    /// By timed step.
    pub first_timers: Vec<(usize, i64)>,
}

impl Batch {
    /// What a stage's work has shown, given the splits that it read.
    pub(super) fn note(&self, splits: &[u64], vote: &Vote) -> Note {
        let watermark = |&split: &u64| {
            let (spout, own) = self.find(split);
            (split, self.time.spouts[spout].as_ref().map_or(NO_TIME, |time| time.noted(own)))
        };
        let timers = vote.agendas.iter().filter_map(|(&step, it)| Some((step, it.first_timer?)));
        Note { splits: splits.iter().map(watermark).collect(), first_timers: timers.collect() }
    }

    pub(super) fn absorb(&self, note: &Note) {
        note.splits.iter().for_each(|&(split, time)| self.note_watermark(split, time));
        note.first_timers.iter().for_each(|&(step, time)| self.time.note_first_timer(step, time));
    }

    /// Counts the splits of another member's note as read.
    pub(super) fn count_as_read(&self, note: &Note) {
        self.absorb(note);
        for &(split, _) in &note.splits {
            self.inputs[self.find(split).0].read.fetch_add(1, Ordering::SeqCst);
        }
    }

    pub fn is_read(&self) -> bool {
        self.inputs.iter().all(|input| input.read.load(Ordering::SeqCst) == input.splits.len())
    }

    /// The spout of a split that is counted over the whole batch, and its own number for it.
    pub(super) fn find(&self, split: u64) -> (usize, usize) {
        let spout = self.inputs.partition_point(|input| input.first_split as u64 <= split) - 1;
        (spout, split as usize - self.inputs[spout].first_split)
    }

    /// The spout of a split, and where some of its records came from.
    pub fn trace(&self, split: u32, numbers: &[usize]) -> (usize, Vec<Origin>) {
        let (spout, split) = self.find(split.into());
        (spout, self.inputs[spout].splits.trace(split, numbers))
    }

    /// Notes that the records of `split` bring its partition's watermark this far.
    pub fn note_watermark(&self, split: u64, watermark: i64) {
        let (spout, split) = self.find(split);
        self.time.spouts[spout].iter().for_each(|time| time.note(split, watermark));
    }
}

pub(crate) struct Input {
    pub splits: Box<dyn Splits>,
    pub moves: Moves,
    /// How many splits the spouts before it have.
    pub first_split: usize,
    /// The splits that this process reads, if not all.
    pub own: OnceLock<Vec<usize>>,
    claimed: AtomicUsize,
    read: AtomicUsize,
}

impl Input {
    /// The next split that no worker has taken. They go out in order, so when one holds a bad
    /// record, every split before it is being read already.
    pub fn claim(&self) -> Option<usize> {
        let at = self.claimed.fetch_add(1, Ordering::Relaxed);
        self.own.get().map_or((at < self.splits.len()).then_some(at), |own| own.get(at).copied())
    }

    pub fn read(&self, split: usize, flow: &mut Flow) -> Result<()> {
        flow.work.split = (self.first_split + split) as u64;
        self.splits.read(split, flow)?;
        self.read.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.splits.len() == 0 && self.moves.is_empty()
    }
}

pub(crate) trait Splits: Send + Sync {
    fn len(&self) -> usize;
    fn read(&self, index: usize, flow: &mut Flow) -> Result<()>;
    fn trace(&self, index: usize, numbers: &[usize]) -> Vec<Origin>;
    fn encode(&self) -> Result<Blob>;
    /// One split, encoded for another process to read, if it can.
    fn portable(&self, index: usize) -> Option<Result<Blob>>;
    fn committed(&self) -> Result<()>;
}

pub(crate) trait AnySpout: Send + Sync {
    fn replay(&self) -> Replay;
    fn open(&self, context: &SpoutContext) -> Result<()>;
    fn close(&self);
    fn location(&self) -> String;
    fn resume(self: Arc<Self>, positions: &Positions) -> Result<Box<dyn Planning>>;
    /// Takes all the splits that another process has planned, and the portable form of its own.
    fn adopt(self: Arc<Self>, all: &[u8], own: &[(usize, Blob)]) -> Result<Input>;
}

/// A spout with the positions that follow the last batch planned.
pub(crate) trait Planning: Send {
    fn plan(
        &mut self,
        context: &SpoutContext,
        allowance: Allowance,
        ahead: Option<&Ahead>,
    ) -> Result<(Input, Report)>;
    fn nothing(&self) -> Input;
    /// Takes a batch that an earlier attempt planned.
    fn repeat(&mut self, stored: &StoredInput) -> Result<Input>;
}

impl<S: Spout> AnySpout for S {
    fn replay(&self) -> Replay {
        Spout::replay(self)
    }

    fn open(&self, context: &SpoutContext) -> Result<()> {
        Spout::open(self, context)
    }

    fn close(&self) {
        Spout::close(self);
    }

    fn location(&self) -> String {
        Spout::location(self)
    }

    fn resume(self: Arc<Self>, positions: &Positions) -> Result<Box<dyn Planning>> {
        let decoded =
            positions.iter().map(|(name, bytes)| Ok((name.clone(), value::decode(bytes)?)));
        Ok(Box::new(Positioned { spout: self, positions: decoded.collect::<Result<_>>()? }))
    }

    fn adopt(self: Arc<Self>, all: &[u8], own: &[(usize, Blob)]) -> Result<Input> {
        let mut splits: Vec<S::Split> = value::decode(all)?;
        for (index, split) in own {
            splits[*index] = value::decode(split)?;
        }
        let input =
            Positioned { spout: self, positions: BTreeMap::new() }.input(splits, Moves::new());
        Ok(Input { own: Vec::from_iter(own.iter().map(|(index, _)| *index)).into(), ..input })
    }
}

struct Positioned<S: Spout> {
    spout: Arc<S>,
    positions: BTreeMap<String, S::Position>,
}

impl<S: Spout> Positioned<S> {
    fn input(&self, splits: Vec<S::Split>, moves: Moves) -> Input {
        let splits = Box::new(TypedSplits { spout: self.spout.clone(), splits });
        Input {
            splits,
            moves,
            first_split: 0,
            own: OnceLock::new(),
            claimed: 0.into(),
            read: 0.into(),
        }
    }
}

impl<S: Spout> Planning for Positioned<S> {
    fn plan(
        &mut self,
        context: &SpoutContext,
        allowance: Allowance,
        ahead: Option<&Ahead>,
    ) -> Result<(Input, Report)> {
        let mut plan = Plan::new(context, allowance, ahead, &mut self.positions);
        self.spout.plan(&mut plan)?;
        let Plan { moved, splits, mut report, .. } = plan;
        if ahead.is_some() {
            report.partitions.extend(self.positions.keys().cloned());
        }
        let encode = |name: String| {
            let position = self.positions.get(&name).map(value::encode).transpose()?;
            Ok((name, position))
        };
        let moves = moved.into_iter().map(encode).collect::<Result<_>>()?;
        Ok((self.input(splits, moves), report))
    }

    fn nothing(&self) -> Input {
        self.input(Vec::new(), Moves::new())
    }

    fn repeat(&mut self, stored: &StoredInput) -> Result<Input> {
        for (name, position) in &stored.moves {
            match position {
                Some(bytes) => self.positions.insert(name.clone(), value::decode(bytes)?),
                None => self.positions.remove(name),
            };
        }
        Ok(self.input(value::decode(&stored.splits)?, stored.moves.clone()))
    }
}

struct TypedSplits<S: Spout> {
    spout: Arc<S>,
    splits: Vec<S::Split>,
}

impl<S: Spout> Splits for TypedSplits<S> {
    fn len(&self) -> usize {
        self.splits.len()
    }

    fn read(&self, index: usize, flow: &mut Flow) -> Result<()> {
        let (split, batch, go_on) = (&self.splits[index], flow.work.batch, flow.work.keeps_letters);
        let place = flow.work.split;
        let mut spent = flow.work.spent.take().unwrap_or_else(|| Box::new(Vec::<S::Record>::new()));
        let stamp = |number: usize| Stamp::read_from(place, number);
        let mut deliver = |chunk: &mut Vec<S::Record>, trail: Trail| {
            let records = chunk.len();
            flow.work.count_read(records as u64, 0);
            let stamps = || trail.walk(records).map(|(at, passed)| stamp(at + passed)).collect();
            flow.emit_stamped(chunk, &stamps)
        };
        let read = Emitter::run(&mut Vec::new(), &mut deliver, |out| {
            out.swap_spent(operator::records(&mut *spent));
            let read = out.read(go_on, |out| self.spout.read(split, out, &batch));
            out.swap_spent(operator::records(&mut *spent));
            read
        });
        flow.work.spent = Some(spent);
        let (rejects, skipped) = read.map_err(|error| error.trace(|at| stamp(at).origin()))??;
        flow.work.count_read(skipped + rejects.len() as u64, skipped);
        for (number, error) in rejects {
            let (step, reason) = (flow.step.clone(), error.to_string());
            flow.work.set_aside(Reject { stamp: stamp(number), step, reason, record: None });
        }
        Ok(())
    }

    fn trace(&self, index: usize, numbers: &[usize]) -> Vec<Origin> {
        self.spout.trace(&self.splits[index], numbers)
    }

    fn encode(&self) -> Result<Blob> {
        value::encode(&self.splits)
    }

    fn portable(&self, index: usize) -> Option<Result<Blob>> {
        self.spout.portable(&self.splits[index]).map(|split| value::encode(&split))
    }

    fn committed(&self) -> Result<()> {
        self.splits.iter().try_for_each(|split| self.spout.committed(split))
    }
}
