//! Spouts with their types erased, so that the runtime can hold all of a job's spouts in one list.

use super::batch::Input;
use super::splits::{ReplaySplit, TypedSplits};
use crate::changelog::commit::{Moves, Positions, StoredInput};
use crate::changelog::replays::{REPLAY_PARTITION, ReplayPosition, ReplayedLetter, replay_number};
use crate::codec::value::{self, Blob};
use crate::connector::spout::{
    Ahead, Allowance, DeadLetter, History, Plan, Replay, Report, Spout, SpoutContext,
};
use crate::error::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The most replayed dead letters in one batch. Each is a split.
const MAX_REPLAYS: usize = 1024;

/// A [`Spout`] with its record, split and position types erased.
pub(crate) trait AnySpout: Send + Sync {
    fn replay(&self) -> Replay;
    fn open(&self, context: &SpoutContext) -> Result<()>;
    fn close(&self);
    fn location(&self) -> String;
    fn takes_dead_letters(&self) -> bool;
    fn has_moved(&self, from: &str, positions: &Positions) -> bool;
    /// Refuses to go on from the committed positions. A second reading has nothing to check.
    fn check_positions(&self, _: &Positions, _: &SpoutContext) -> Result<()> {
        Ok(())
    }
    fn can_rewind(&self, then: &Positions, now: &Positions) -> bool;
    /// Whether the records up to the committed `positions` can all be read again.
    fn history(&self, positions: &Positions, context: &SpoutContext) -> Result<History>;
    /// Starts planning batches from the committed `positions`.
    fn resume(self: Arc<Self>, positions: &Positions) -> Result<Box<dyn Planning>>;
    /// Builds a follower's input from what the leader planned: `all` the encoded splits, and the
    /// portable form of the splits that this process reads.
    #[cfg_attr(not(feature = "cluster"), allow(dead_code))]
    fn adopt(self: Arc<Self>, all: &[u8], own: &[(usize, Blob)]) -> Result<Input>;
}

/// A spout as the planner holds it, with its positions after the last batch planned.
pub(crate) trait Planning: Send {
    /// Asks the spout for its part of the next batch.
    fn plan(
        &mut self,
        context: &SpoutContext,
        allowance: Allowance,
        ahead: Option<&Ahead>,
    ) -> Result<(Input, Report)>;
    /// Asks the spout for its part of the next batch of a second reading, which stops at `until`.
    fn plan_again(
        &mut self,
        context: &SpoutContext,
        allowance: Allowance,
        ahead: Option<&Ahead>,
        until: &Positions,
    ) -> Result<(Input, Report)>;
    /// An input with no splits.
    fn nothing(&self) -> Input;
    /// Rebuilds the input that an earlier attempt planned and stored.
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

    fn takes_dead_letters(&self) -> bool {
        Spout::takes_dead_letters(self)
    }

    fn has_moved(&self, from: &str, positions: &Positions) -> bool {
        decoded::<S>(positions).is_ok_and(|positions| Spout::has_moved(self, from, &positions))
    }

    // Positions that cannot be decoded may be another kind of spout's, which is refused elsewhere.
    fn check_positions(&self, positions: &Positions, context: &SpoutContext) -> Result<()> {
        decoded::<S>(positions).map_or(Ok(()), |own| Spout::check_positions(self, &own, context))
    }

    fn history(&self, positions: &Positions, context: &SpoutContext) -> Result<History> {
        let positions = decoded::<S>(positions)?;
        if positions.is_empty() {
            return Ok(History::Whole { amount: 0, unit: "records" });
        }
        Spout::history(self, &positions, context)
    }

    fn resume(self: Arc<Self>, positions: &Positions) -> Result<Box<dyn Planning>> {
        Ok(Box::new(PositionedSpout {
            spout: self,
            positions: decoded::<S>(positions)?,
            replay_position: ReplayPosition::among(positions)?,
        }))
    }

    // Positions that cannot be decoded give `false` here, and `resume` reports the error.
    fn can_rewind(&self, then: &Positions, now: &Positions) -> bool {
        let both = decoded::<S>(then).ok().zip(decoded::<S>(now).ok());
        both.is_some_and(|(then, now)| Spout::can_rewind(self, &then, &now))
    }

    fn adopt(self: Arc<Self>, all: &[u8], own: &[(usize, Blob)]) -> Result<Input> {
        let mut splits = TypedSplits::decode(self, all)?;
        for (index, split) in own {
            splits.splits[*index] = value::decode(split)?;
        }
        let input = splits.into_input(Moves::new());
        Ok(Input { own: Vec::from_iter(own.iter().map(|(index, _)| *index)).into(), ..input })
    }
}

/// The spout's positions in its own partitions.
fn decoded<S: Spout>(positions: &Positions) -> Result<BTreeMap<String, S::Position>> {
    let own = positions.iter().filter(|(name, _)| *name != REPLAY_PARTITION);
    own.map(|(name, bytes)| Ok((name.clone(), value::decode(bytes)?))).collect()
}

struct PositionedSpout<S: Spout> {
    spout: Arc<S>,
    positions: BTreeMap<String, S::Position>,
    replay_position: ReplayPosition,
}

/// A spout's part of a batch, while it is being planned.
struct Draft<S: Spout> {
    splits: TypedSplits<S>,
    moved: BTreeSet<String>,
    report: Report,
}

impl<S: Spout> Draft<S> {
    fn new(spout: &Arc<S>, plan: Plan<S::Position, S::Split>) -> Self {
        let Plan { moved, splits, mut report, ahead, positions, .. } = plan;
        if ahead.is_some() {
            report.partitions.extend(positions.keys().cloned());
        }
        Self { splits: TypedSplits::new(spout.clone(), splits), moved, report }
    }
}

impl<S: Spout> PositionedSpout<S> {
    /// Adds a batch's worth of the `letters` that have not been read, and says where that ends.
    fn add_replays(
        &self,
        draft: &mut Draft<S>,
        letters: &[ReplayedLetter],
        allowance: Allowance,
    ) -> usize {
        let mut end = self.replay_position.replayed;
        let mut bytes = 0;
        for letter in letters.iter().skip(end).take(MAX_REPLAYS) {
            let split = self.spout.split_of(DeadLetter(letter), &self.positions);
            let split = split.map_err(|error| error.to_string());
            let replay =
                ReplaySplit { index: end, letter: letter.clone(), split, is_replaced: false };
            draft.splits.replays.push(replay);
            end += 1;
            bytes += letter.bytes() as u64;
            if bytes >= allowance.bytes {
                break;
            }
        }
        let backlog = letters.len().saturating_sub(end) as u64;
        draft.report.backlog = draft.report.backlog.saturating_add(backlog);
        end
    }

    /// Plans a second reading's way to the positions `then`, at which some dead letters were
    /// replayed, and says whether it is there. It will go on from there to `latest`.
    fn plan_up_to_replays(
        &mut self,
        context: &SpoutContext,
        allowance: Allowance,
        ahead: Option<&Ahead>,
        then: &Positions,
        latest: &Positions,
    ) -> Result<(Draft<S>, bool)> {
        let later = latest.iter().filter(|(name, at)| then.get(*name) != Some(*at));
        let later = later.map(|(name, _)| name.clone()).filter(|name| name != REPLAY_PARTITION);
        let later = BTreeSet::from_iter(later);
        let (then, latest) = (decoded::<S>(then)?, decoded::<S>(latest)?);
        let none_ahead = Ahead::new();
        let mut plan = Plan::new(context, allowance, ahead, &mut self.positions);
        plan.latest = Some(&latest);
        if !then.is_empty() {
            self.spout.plan_again(&mut plan, &then)?;
        }
        if plan.splits.is_empty()
            && plan.report.backlog > 0
            && !later.is_subset(&plan.report.unread)
        {
            // The others must not wait for a partition that waits for them.
            plan.ahead = ahead.map(|_| &none_ahead);
            plan.report = Report::default();
            self.spout.plan_again(&mut plan, &then)?;
        }
        let has_arrived =
            plan.splits.is_empty() && plan.report.backlog == 0 && plan.report.down.is_empty();
        // The input that is still to come holds the watermark back.
        plan.report.backlog = plan.report.backlog.saturating_add(1);
        plan.report.unread.extend(later);
        Ok((Draft::new(&self.spout, plan), has_arrived))
    }

    fn finish(&self, Draft { splits, moved, report }: Draft<S>) -> Result<(Input, Report)> {
        let encode = |name: String| {
            let position = self.positions.get(&name).map(value::encode).transpose()?;
            Ok((name, position))
        };
        let mut moves = moved.into_iter().map(encode).collect::<Result<Moves>>()?;
        if !splits.replays.is_empty() {
            moves.insert(REPLAY_PARTITION.into(), Some(value::encode(&self.replay_position)?));
        }
        Ok((splits.into_input(moves), report))
    }
}

impl<S: Spout> Planning for PositionedSpout<S> {
    fn plan(
        &mut self,
        context: &SpoutContext,
        allowance: Allowance,
        ahead: Option<&Ahead>,
    ) -> Result<(Input, Report)> {
        let mut plan = Plan::new(context, allowance, ahead, &mut self.positions);
        self.spout.plan(&mut plan)?;
        let mut draft = Draft::new(&self.spout, plan);
        if let Some(letters) = context.replayed_letters()
            && self.replay_position.replayed < letters.len()
        {
            let end = self.add_replays(&mut draft, &letters, allowance);
            let positions = self.positions.iter();
            let positions = positions.map(|(name, at)| Ok((name.clone(), value::encode(at)?)));
            self.replay_position.advance(end, &positions.collect::<Result<Positions>>()?)?;
        }
        self.finish(draft)
    }

    // A replayed letter comes at the same place in the input as it did the first time, since its
    // record may have replaced others, or been replaced.
    fn plan_again(
        &mut self,
        context: &SpoutContext,
        allowance: Allowance,
        ahead: Option<&Ahead>,
        until: &Positions,
    ) -> Result<(Input, Report)> {
        let round = ReplayPosition::among(until)?.round_of(self.replay_position.replayed)?;
        let mut draft = if let Some((end, then)) = round {
            let (mut draft, has_arrived) =
                self.plan_up_to_replays(context, allowance, ahead, &then, until)?;
            if has_arrived {
                let letters = context.replayed_letters().unwrap_or_default();
                let lost = || Error::failed("the state lacks the dead letters that were replayed");
                let so_far = letters.get(..end).ok_or_else(lost)?;
                self.replay_position.replayed = self.add_replays(&mut draft, so_far, allowance);
                // A repair that was still bad has been replaced in its turn.
                let replaced = letters.iter().filter_map(|letter| replay_number(&letter.position));
                let replaced = BTreeSet::from_iter(replaced);
                for replay in &mut draft.splits.replays {
                    replay.is_replaced = replaced.contains(&(replay.index + 1));
                }
            }
            draft
        } else {
            let until = decoded::<S>(until)?;
            let mut plan = Plan::new(context, allowance, ahead, &mut self.positions);
            if !until.is_empty() {
                self.spout.plan_again(&mut plan, &until)?;
            }
            Draft::new(&self.spout, plan)
        };
        draft.splits.is_history = true;
        self.finish(draft)
    }

    fn nothing(&self) -> Input {
        TypedSplits::new(self.spout.clone(), Vec::new()).into_input(Moves::new())
    }

    fn repeat(&mut self, stored: &StoredInput) -> Result<Input> {
        for (name, position) in &stored.moves {
            match position {
                Some(bytes) if name == REPLAY_PARTITION => {
                    self.replay_position = value::decode(bytes)?;
                }
                Some(bytes) => _ = self.positions.insert(name.clone(), value::decode(bytes)?),
                None => _ = self.positions.remove(name),
            }
        }
        let splits = TypedSplits::decode(self.spout.clone(), &stored.splits)?;
        Ok(splits.into_input(stored.moves.clone()))
    }
}
