//! Event time in one batch.
//!
//! The planner fixes which partitions count. Workers note the latest time in each split as they
//! read. A keyed step judges the batch's records by the watermark of the batch before, and moves on
//! to this batch's when it has had them all.

use crate::changelog::times::{Agenda, NO_TIME, Pace, PartitionTime, PartitionTimes};
use crate::codec::key::GroupSet;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};

/// A spout's rules for event time.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimeRules {
    pub delay_ms: i64,
    pub idle_ms: Option<i64>,
    pub quiet_ms: Option<i64>,
    pub max_ahead_ms: Option<i64>,
}

/// A keyed step that has to do with time. Each comes after those that feed it.
#[derive(Clone, Debug, Default)]
pub(crate) struct TimedStep {
    pub name: String,
    /// The spouts whose event time reaches it, and the timed steps on the way.
    pub spouts: Vec<usize>,
    pub upstream: Vec<usize>,
    /// How much older than its own watermark its output can be.
    pub lag_ms: i64,
    /// Whether the clock is its watermark.
    pub by_clock: bool,
}

/// One spout's event time in one batch.
#[derive(Serialize, Deserialize)]
pub(crate) struct SpoutTime {
    before: Arc<PartitionTimes>,
    pub(super) pace: Pace,
    forgotten: Vec<String>,
    /// The watermark that each split's own records give.
    splits: Vec<AtomicI64>,
    #[serde(skip)]
    after: OnceLock<Arc<PartitionTimes>>,
}

impl SpoutTime {
    pub(super) fn new(before: Arc<PartitionTimes>, pace: Pace, forgotten: Vec<String>) -> Self {
        let count = pace.splits.iter().map(|(_, count)| count).sum();
        let splits = (0..count).map(|_| AtomicI64::new(NO_TIME)).collect();
        Self { before, pace, forgotten, splits, after: OnceLock::new() }
    }

    pub(super) fn note(&self, split: usize, watermark: i64) {
        self.splits.get(split).map(|noted| noted.fetch_max(watermark, Ordering::SeqCst));
    }

    pub(super) fn noted(&self, split: usize) -> i64 {
        self.splits.get(split).map_or(NO_TIME, |noted| noted.load(Ordering::SeqCst))
    }

    /// Ask only once every split has been read.
    pub(super) fn after(&self) -> &Arc<PartitionTimes> {
        self.after.get_or_init(|| {
            let mut after = PartitionTimes::clone(&self.before);
            after.retain(|partition, _| !self.forgotten.contains(partition));
            after.values_mut().for_each(|time| time.active = false);
            let new = PartitionTime { watermark: NO_TIME, active: false };
            for partition in &self.pace.active {
                after.entry(partition.clone()).or_insert(new).active = true;
            }
            let mut noted = self.splits.iter().map(|split| split.load(Ordering::SeqCst));
            for (partition, count) in &self.pace.splits {
                let time = after.entry(partition.clone()).or_insert(new);
                time.watermark = noted.by_ref().take(*count).fold(time.watermark, i64::max);
            }
            after.retain(|_, time| *time != new);
            Arc::new(after)
        })
    }

    pub(super) fn moves(&self) -> BTreeMap<String, Option<PartitionTime>> {
        let (before, after) = (&self.before, self.after());
        let moved =
            before.keys().chain(after.keys()).filter(|it| before.get(*it) != after.get(*it));
        moved.map(|partition| (partition.clone(), after.get(partition).copied())).collect()
    }
}

/// The least watermark among the active partitions of some spouts or, if all are idle, the
/// greatest of all.
pub(super) fn combined(spouts: &[&SpoutTime]) -> i64 {
    let active = spouts.iter().flat_map(|spout| spout.after().values()).filter(|time| time.active);
    let latest = |spout: &&SpoutTime| {
        let latest = spout.after().values().map(|time| time.watermark).max()?;
        Some(latest + spout.pace.quiet_ms)
    };
    let least = active.map(|time| time.watermark).min();
    least.or_else(|| spouts.iter().filter_map(latest).max()).unwrap_or(NO_TIME)
}

/// All that a batch knows about time.
#[derive(Serialize, Deserialize)]
pub(crate) struct BatchTime {
    pub(super) spouts: Vec<Option<SpoutTime>>,
    /// For each timed step: no watermark that it had before this batch is later than this.
    pub ceilings: Vec<i64>,
    /// For each timed step: its horizon as last committed.
    pub horizons: Vec<i64>,
    /// For each timed step that has had this batch: its earliest event-time timer.
    pub(super) first_timers: Vec<AtomicI64>,
    pub(super) flush: Option<(usize, i64)>,
    pub(super) clock_ms: i64,
    pub quota: u32,
    /// For each timed step.
    pub crowded: Vec<GroupSet>,
}

impl BatchTime {
    /// How far a step's watermark may go in this batch. Ask once its input is complete.
    pub fn watermark(&self, steps: &[TimedStep], index: usize) -> i64 {
        let first_timer = |step: usize| self.first_timers[step].load(Ordering::SeqCst);
        self.by_records(steps, index, first_timer).max(self.by_flush(index))
    }

    /// As `watermark`, with the timers that were last committed.
    pub(super) fn watermark_after(
        &self,
        steps: &[TimedStep],
        index: usize,
        agendas: &[Agenda],
    ) -> i64 {
        self.by_records(steps, index, |step| agendas[step].first_timer.unwrap_or(i64::MAX))
    }

    /// As `watermark`, if no step held it back.
    pub(super) fn ceiling(&self, steps: &[TimedStep], index: usize) -> i64 {
        self.reached(steps, index).max(self.by_flush(index))
    }

    /// How far the records themselves have brought a step's event time.
    pub fn reached(&self, steps: &[TimedStep], index: usize) -> i64 {
        self.by_records(steps, index, |_| i64::MAX)
    }

    fn by_flush(&self, index: usize) -> i64 {
        self.flush.filter(|&(flushed, _)| flushed == index).map_or(NO_TIME, |(_, target)| target)
    }

    /// A step stays before every timer upstream, whose output would otherwise come late: that step
    /// may have more due than one batch can do, or have only idle inputs.
    fn by_records(
        &self,
        steps: &[TimedStep],
        index: usize,
        first_timer: impl Fn(usize) -> i64,
    ) -> i64 {
        let step = &steps[index];
        let spouts = Vec::from_iter(step.spouts.iter().flat_map(|&spout| &self.spouts[spout]));
        let source = if step.by_clock { self.clock_ms - 1 } else { combined(&spouts) };
        let holds = step.upstream.iter().map(|&at| first_timer(at).saturating_sub(1));
        holds
            .fold(source, i64::min)
            .saturating_sub(step.upstream.iter().map(|&at| steps[at].lag_ms).sum())
    }

    pub fn note_first_timer(&self, step: usize, time: i64) {
        self.first_timers[step].fetch_min(time, Ordering::SeqCst);
    }
}
