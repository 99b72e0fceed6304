//! Spouts with their types erased, and the batches planned from them.

use super::operator::Flow;
use crate::changelog::ledger::{Moves, Positions, StoredInput};
use crate::codec::value::{self, Blob};
use crate::error::Result;
use crate::io::Emitter;
use crate::io::spout::{Allowance, Plan, Replay, Report, Spout, SpoutContext};
use crate::txn::Attempt;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub(crate) struct Batch {
    pub attempt: Attempt,
    pub clock_ms: u64,
    /// One for each spout.
    pub inputs: Vec<Input>,
    pub allowance_bytes: u64,
    pub backlog: u64,
    pub gaps: Vec<String>,
}

pub(crate) struct Input {
    pub splits: Box<dyn Splits>,
    pub moves: Moves,
    claimed: AtomicUsize,
}

impl Input {
    /// The next split that no worker has taken. They go out in order, so when one holds a bad
    /// record, every split before it is being read already.
    pub fn claim(&self) -> Option<usize> {
        Some(self.claimed.fetch_add(1, Ordering::Relaxed)).filter(|&at| at < self.splits.len())
    }

    pub fn is_empty(&self) -> bool {
        self.splits.len() == 0 && self.moves.is_empty()
    }
}

pub(crate) trait Splits: Send + Sync {
    fn len(&self) -> usize;
    fn read(&self, index: usize, flow: &mut Flow) -> Result<()>;
    fn encode(&self) -> Result<Blob>;
    fn committed(&self) -> Result<()>;
}

pub(crate) trait AnySpout: Send + Sync {
    fn replay(&self) -> Replay;
    fn open(&self, context: &SpoutContext) -> Result<()>;
    fn location(&self) -> String;
    fn resume(self: Arc<Self>, positions: &Positions) -> Result<Box<dyn Planning>>;
}

/// A spout with the positions that follow the last batch planned.
pub(crate) trait Planning: Send {
    fn plan(&mut self, context: &SpoutContext, allowance: Allowance) -> Result<(Input, Report)>;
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

    fn location(&self) -> String {
        Spout::location(self)
    }

    fn resume(self: Arc<Self>, positions: &Positions) -> Result<Box<dyn Planning>> {
        let decoded =
            positions.iter().map(|(name, bytes)| Ok((name.clone(), value::decode(bytes)?)));
        Ok(Box::new(Positioned { spout: self, positions: decoded.collect::<Result<_>>()? }))
    }
}

struct Positioned<S: Spout> {
    spout: Arc<S>,
    positions: BTreeMap<String, S::Position>,
}

impl<S: Spout> Positioned<S> {
    fn input(&self, splits: Vec<S::Split>, moves: Moves) -> Input {
        let splits = Box::new(TypedSplits { spout: self.spout.clone(), splits });
        Input { splits, moves, claimed: AtomicUsize::new(0) }
    }
}

impl<S: Spout> Planning for Positioned<S> {
    fn plan(&mut self, context: &SpoutContext, allowance: Allowance) -> Result<(Input, Report)> {
        let mut plan = Plan::new(context, allowance, &mut self.positions);
        self.spout.plan(&mut plan)?;
        let Plan { moved, splits, report, .. } = plan;
        let encode = |name: String| {
            let position = self.positions.get(&name).map(value::encode).transpose()?;
            Ok((name, position))
        };
        let moves = moved.into_iter().map(encode).collect::<Result<_>>()?;
        Ok((self.input(splits, moves), report))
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
        let (split, batch) = (&self.splits[index], flow.work.batch);
        let mut deliver = |chunk: &mut Vec<S::Record>| {
            flow.work.vote.records_read += chunk.len() as u64;
            flow.emit(chunk)
        };
        let read =
            Emitter::run(&mut Vec::new(), &mut deliver, |out| self.spout.read(split, out, &batch));
        read.map_err(|error| match error.record().and_then(|at| self.spout.locate(split, at)) {
            Some(place) => error.at(place),
            None => error,
        })?
    }

    fn encode(&self) -> Result<Blob> {
        value::encode(&self.splits)
    }

    fn committed(&self) -> Result<()> {
        self.splits.iter().try_for_each(|split| self.spout.committed(split))
    }
}
