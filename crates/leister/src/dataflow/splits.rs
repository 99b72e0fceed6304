//! One spout's splits in one batch: reading them, tracing their records, and storing them.

use super::batch::{Input, Splits};
use super::chunk::records;
use super::operator::Flow;
use super::record_info::RecordInfo;
use super::work::Reject;
use crate::changelog::commit::Moves;
use crate::changelog::replays::ReplayedLetter;
use crate::codec::value::{self, Blob};
use crate::connector::spout::{Origin, Spout};
use crate::connector::{Emitter, Trail};
use crate::error::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, OnceLock};

const WITHDRAW_ADVICE: &str =
    "`leister dead-letters withdraw` takes back the replayed records that have not counted yet";

/// The splits of the spout `S`.
pub(super) struct TypedSplits<S: Spout> {
    pub spout: Arc<S>,
    pub splits: Vec<S::Split>,
    /// They come after `splits`, and are in no partition. So their times move no watermark.
    pub replays: Vec<ReplaySplit<S::Split>>,
    /// Whether they belong to a second reading, of whose commits the spout is not told.
    pub is_history: bool,
}

/// The split of one replayed dead letter.
#[derive(Serialize, Deserialize)]
pub(super) struct ReplaySplit<T> {
    /// The letter's index among its spout's.
    pub index: usize,
    pub letter: ReplayedLetter,
    /// The spout's split, or why it could make none.
    pub split: Result<T, String>,
    /// Whether a second reading leaves it out, since a later letter has taken its place.
    #[serde(default)]
    pub is_replaced: bool,
}

/// The stored form of splits among which there are replays. Otherwise they are a plain list.
#[derive(Serialize, Deserialize)]
struct WithReplays<T, R> {
    splits: T,
    replays: R,
}

impl<S: Spout> TypedSplits<S> {
    pub fn new(spout: Arc<S>, splits: Vec<S::Split>) -> Self {
        Self { spout, splits, replays: Vec::new(), is_history: false }
    }

    /// Decodes what [`Splits::encode`] has made.
    pub fn decode(spout: Arc<S>, bytes: &[u8]) -> Result<Self> {
        let stored = value::decode(bytes).map(|splits| WithReplays { splits, replays: Vec::new() });
        let WithReplays { splits, replays } =
            stored.or_else(|error| value::decode(bytes).map_err(|_| error))?;
        Ok(Self { spout, splits, replays, is_history: false })
    }

    pub fn into_input(self, moves: Moves) -> Input {
        Input {
            splits: Box::new(self),
            moves,
            first_split: 0,
            own: OnceLock::new(),
            claimed: 0.into(),
            read: 0.into(),
        }
    }

    fn replay_at(&self, index: usize) -> Option<&ReplaySplit<S::Split>> {
        self.replays.get(index.checked_sub(self.splits.len())?)
    }

    /// Reads a split into `flow`. `has_emitted` is set once a record has gone there.
    fn read_split(&self, split: &S::Split, flow: &mut Flow, has_emitted: &mut bool) -> Result<()> {
        let batch = flow.work.batch;
        let keeps_dead_letters = flow.work.keeps_dead_letters;
        let batch_split = flow.work.split;
        let mut spent = flow.work.spent.take().unwrap_or_else(|| Box::new(Vec::<S::Record>::new()));
        let info = |number: usize| RecordInfo::read_from(batch_split, number);
        let mut deliver = |chunk: &mut Vec<S::Record>, trail: Trail| {
            let records = trail.many.unwrap_or(chunk.len());
            *has_emitted |= records > 0;
            flow.work.count_read(records as u64, 0);
            let infos = || trail.walk(records).map(|(at, passed)| info(at + passed)).collect();
            flow.emit_counted(chunk, records, &infos)
        };
        let read = Emitter::run(&mut Vec::new(), &mut deliver, |out| {
            out.swap_spent(records(&mut *spent));
            let read = out.read(keeps_dead_letters, |out| self.spout.read(split, out, &batch));
            out.swap_spent(records(&mut *spent));
            read
        });
        flow.work.spent = Some(spent);
        let (rejects, skipped) = read.map_err(|error| error.trace(|at| info(at).origin()))??;
        flow.work.count_read(skipped, skipped);
        for (number, error) in rejects {
            set_aside(number, &error, flow);
        }
        Ok(())
    }

    /// Reads a replayed record. It stands alone, so whatever keeps it from being decoded is its own
    /// fault, even an error that would stop the reading of a file.
    fn read_replay(&self, replay: &ReplaySplit<S::Split>, flow: &mut Flow) -> Result<()> {
        let mut has_emitted = false;
        let read = match &replay.split {
            Ok(split) => self.read_split(split, flow, &mut has_emitted),
            Err(reason) => Err(Error::input(reason)),
        };
        let error = match read {
            Err(error) if error.kind() == ErrorKind::Input => error,
            read => return read,
        };
        if flow.work.keeps_dead_letters && !has_emitted {
            set_aside(0, &error, flow);
            return Ok(());
        }
        let origin = RecordInfo::read_from(flow.work.split, 0).origin();
        let error = error.for_record(0).trace(|_| origin);
        Err(if self.is_history { error } else { error.with_advice(WITHDRAW_ADVICE) })
    }
}

/// Makes a dead letter of the current split's record `number`, which the spout has refused.
fn set_aside(number: usize, error: &Error, flow: &mut Flow) {
    flow.work.count_read(1, 0);
    flow.work.set_aside(Reject {
        info: RecordInfo::read_from(flow.work.split, number),
        step: flow.step.clone(),
        reason: error.to_string(),
        record: error.quoted_record(),
        is_late: false,
    });
}

impl<S: Spout> Splits for TypedSplits<S> {
    fn len(&self) -> usize {
        self.splits.len() + self.replays.len()
    }

    fn read(&self, index: usize, flow: &mut Flow) -> Result<()> {
        match self.replay_at(index) {
            Some(replay) if replay.is_replaced => Ok(()),
            Some(replay) => self.read_replay(replay, flow),
            None => self.read_split(&self.splits[index], flow, &mut false),
        }
    }

    fn trace(&self, index: usize, numbers: &[usize]) -> Vec<Origin> {
        match self.replay_at(index) {
            Some(replay) => vec![Origin::of_replay(&replay.letter, replay.index); numbers.len()],
            None => self.spout.trace(&self.splits[index], numbers),
        }
    }

    fn encode(&self) -> Result<Blob> {
        if self.replays.is_empty() {
            value::encode(&self.splits)
        } else {
            value::encode(&WithReplays { splits: &self.splits, replays: &self.replays })
        }
    }

    fn portable(&self, index: usize) -> Option<Result<Blob>> {
        self.spout.portable(self.splits.get(index)?).map(|split| value::encode(&split))
    }

    fn committed(&self) -> Result<()> {
        if self.is_history {
            return Ok(());
        }
        self.splits.iter().map(|split| self.spout.committed(split)).fold(Ok(()), Result::and)
    }
}
