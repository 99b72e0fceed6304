//! The watermark of each keyed step in one batch.
//!
//! A keyed step checks a batch's records for lateness against the watermark of the batch before. It
//! advances to this batch's watermark only after it has processed all the records.

use super::spout_time::{SpoutTime, combined};
use crate::changelog::times::{NO_TIME, TimerState};
use crate::codec::key::GroupSet;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicI64, Ordering};

/// A time that is further ahead of the clock than this moves no watermark. It is more than any time
/// zone's offset from UTC.
const FAR_AHEAD_MS: i64 = 24 * 3_600_000;

/// The start of the year 2000. A clock that reads less has never been set, like a new `ManualClock`.
const EARLIEST_CLOCK_MS: i64 = 946_684_800_000;

/// The latest time that is not far ahead of the clock. If the clock has never been set, any time is
/// plausible.
pub(crate) fn latest_plausible_time(clock_ms: i64) -> i64 {
    if clock_ms < EARLIEST_CLOCK_MS { i64::MAX } else { clock_ms + FAR_AHEAD_MS }
}

/// A spout's watermark strategy.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeRules {
    /// How far the watermark stays behind the latest record.
    pub delay_ms: i64,
    pub idleness: Idleness,
    /// After this long with no input, the watermark advances with the clock.
    pub quiet_ms: Option<i64>,
    /// A record whose time is further ahead of the clock than this is a bad record.
    pub max_ahead_ms: Option<i64>,
}

impl TimeRules {
    /// The latest time that moves a watermark.
    pub fn latest_time(&self, clock_ms: i64) -> i64 {
        self.max_ahead_ms.map_or(latest_plausible_time(clock_ms), |ms| clock_ms + ms)
    }

    /// The idle timeout, if there is one.
    pub fn timeout_ms(&self) -> Option<i64> {
        if let Idleness::AfterMs(timeout_ms) = self.idleness { Some(timeout_ms) } else { None }
    }
}

/// When a partition with no input stops holding the watermark back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Idleness {
    /// Only if it has never had a record, while other partitions of its spout have.
    IfEmpty,
    Never,
    /// After it has had no input for this long.
    AfterMs(i64),
}

/// What drives a timed step's watermark.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Measure {
    #[default]
    EventTime,
    Clock,
    /// The txid up to which the results of flushes have been withdrawn. It drives the step that
    /// corrects a keyed table in another system.
    Flushes,
}

/// A keyed step that has a watermark, timers or expiring state. In a list of them, each comes after
/// those that feed it.
#[derive(Clone, Debug, Default)]
pub(crate) struct TimedStep {
    pub name: String,
    /// Its node in the job's graph.
    pub node: usize,
    /// The spouts whose event time reaches the step.
    pub spouts: Vec<usize>,
    /// The timed steps between those spouts and this step.
    pub upstream: Vec<usize>,
    /// How far the times of its output can be behind its own watermark.
    pub lag_ms: i64,
    pub measure: Measure,
    /// Whether the flush at the end of the input can make it emit.
    pub has_open_results: bool,
    /// Whether its output reaches a sink or an external state that cannot take it back.
    pub is_final: bool,
}

/// An instruction to move one step's watermark to `target` at the end of the input, so that its
/// open windows fire.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Flush {
    pub step: usize,
    pub target: i64,
    /// Whether the step's watermark stops at the last timer that fires, short of `target`.
    pub stops_at_timer: bool,
}

/// What happens to a record that is behind a step's watermark.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) enum Disorder {
    /// The record counts in the windows that are still open, and is late only if none is.
    #[default]
    Tolerated,
    /// The record is late if any of its windows has closed.
    Strict,
    /// The run goes back to its start and reads the input again, if the step's watermark has moved
    /// since that start. The list has each timed step's watermark at the start.
    Rewinds(Vec<i64>),
}

/// The event time and processing time of one batch, which all its workers share.
#[derive(Serialize, Deserialize)]
pub(crate) struct BatchTime {
    /// One for each spout, or `None` for a spout with no event time.
    pub(crate) spouts: Vec<Option<SpoutTime>>,
    /// For each timed step: an upper bound on its watermark before this batch.
    pub ceilings: Vec<i64>,
    /// For each timed step: its `TimerState::horizon` as last committed.
    pub horizons: Vec<i64>,
    /// For each timed step that has finished this batch: its earliest event-time timer.
    pub(crate) first_timers: Vec<AtomicI64>,
    pub flush: Option<Flush>,
    pub(crate) clock_ms: i64,
    /// How many timers or join results each key group may process in this batch.
    pub quota: u32,
    /// For each timed step: the key groups that have timers left over from the batch before.
    pub crowded: Vec<GroupSet>,
    /// Whether the watermarks stand still until the run has read all its input.
    pub(crate) is_held: bool,
    /// In a recomputation, for each timed step: the highest watermark that records may give it.
    pub(crate) limits: Vec<i64>,
    pub disorder: Disorder,
    /// In a flush that a later run may withdraw: the txid of the flush's rewind point.
    pub open_since: Option<u64>,
    /// The results of flushes up to this txid are now deleted from keyed tables in other systems.
    pub(crate) withdraws_until: Option<u64>,
}

impl BatchTime {
    /// How far a step's watermark may advance in this batch. Call it only once the step's input is
    /// complete.
    pub fn watermark(&self, steps: &[TimedStep], index: usize) -> i64 {
        self.before_flush(steps, index).max(self.by_flush(index))
    }

    /// Like `watermark`, but ignores the batch's flush.
    pub fn before_flush(&self, steps: &[TimedStep], index: usize) -> i64 {
        self.by_records(steps, index, |step| self.first_timers[step].load(Ordering::SeqCst))
    }

    /// Like `before_flush`, but with the upstream timers as last committed.
    pub(crate) fn watermark_after(
        &self,
        steps: &[TimedStep],
        index: usize,
        timer_states: &[TimerState],
    ) -> i64 {
        self.by_records(steps, index, |step| timer_states[step].first_timer.unwrap_or(i64::MAX))
    }

    /// Like `watermark`, but ignores the timers of upstream steps.
    pub(crate) fn ceiling(&self, steps: &[TimedStep], index: usize) -> i64 {
        self.reached(steps, index).max(self.by_flush(index))
    }

    /// How far the records alone have advanced a step's event time, with no flush and no upstream
    /// timers.
    pub fn reached(&self, steps: &[TimedStep], index: usize) -> i64 {
        self.by_records(steps, index, |_| i64::MAX)
    }

    fn by_flush(&self, index: usize) -> i64 {
        self.flush.filter(|flush| flush.step == index).map_or(NO_TIME, |flush| flush.target)
    }

    /// The watermark of a step's sources, capped before every timer of the steps upstream.
    ///
    /// Without the cap, the output of such a timer would be late. An upstream step can lag because
    /// it has more timers due than one batch may fire, or because all its inputs are idle.
    fn by_records(
        &self,
        steps: &[TimedStep],
        index: usize,
        first_timer: impl Fn(usize) -> i64,
    ) -> i64 {
        let limit = self.limits.get(index).copied().unwrap_or(i64::MAX);
        self.at_input_of(&steps[index], steps, first_timer).min(limit)
    }

    /// As `by_records`, for a `step` that need not be among the `steps`, such as a sink.
    pub(crate) fn at_input_of(
        &self,
        step: &TimedStep,
        steps: &[TimedStep],
        first_timer: impl Fn(usize) -> i64,
    ) -> i64 {
        let source = match step.measure {
            Measure::EventTime if self.is_held => NO_TIME,
            Measure::EventTime => {
                combined(step.spouts.iter().flat_map(|&spout| &self.spouts[spout]))
            }
            Measure::Clock => self.clock_ms - 1,
            Measure::Flushes => self.withdraws_until.map_or(NO_TIME, |txid| txid as i64),
        };
        let holds = step.upstream.iter().map(|&at| first_timer(at).saturating_sub(1));
        holds
            .fold(source, i64::min)
            .saturating_sub(step.upstream.iter().map(|&at| steps[at].lag_ms).sum())
    }

    pub fn note_first_timer(&self, step: usize, time: i64) {
        self.first_timers[step].fetch_min(time, Ordering::SeqCst);
    }
}
