//! The planner's account of time: which partitions are idle, which are ahead, and whether a batch
//! with no input has work to do.

use super::dataflow::Parts;
use super::watermarks::{BatchTime, SpoutTime, TimeRules, TimedStep};
use crate::changelog::ledger::{Intent, Ledger};
use crate::changelog::times::{Agenda, NO_TIME, Pace, PartitionTimes};
use crate::io::spout::{Ahead, Report};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicI64;

/// Holds the watermark back for a spout that has no partitions, until it is idle.
const NO_PARTITION: &str = "(no partition yet)";

pub(super) struct Timekeeper<'a> {
    steps: &'a [TimedStep],
    spouts: Vec<Option<Timeline>>,
    ceilings: Vec<i64>,
    started_ms: i64,
}

struct Timeline {
    rules: TimeRules,
    /// As of the last batch that has been read.
    times: Arc<PartitionTimes>,
    /// When each partition last had input, in this run.
    heard_ms: BTreeMap<String, i64>,
    /// Where each partition's last share of a batch began.
    began: BTreeMap<String, i64>,
    unread: BTreeSet<String>,
}

impl<'a> Timekeeper<'a> {
    pub fn new(parts: &'a Parts, ledger: &Ledger, started_ms: i64) -> Self {
        let timeline = |spout: usize| {
            let times = ledger.times.get(&parts.spouts[spout].name).cloned().unwrap_or_default();
            let began = times.iter().map(|(name, time)| (name.clone(), time.watermark)).collect();
            let (rules, (heard_ms, unread)) = (*parts.time_rules.get(&spout)?, Default::default());
            Some(Timeline { rules, times: Arc::new(times), heard_ms, began, unread })
        };
        let agendas = agendas(&parts.timed_steps, ledger);
        Self {
            steps: &parts.timed_steps,
            spouts: (0..parts.spouts.len()).map(timeline).collect(),
            ceilings: agendas.iter().map(|agenda| agenda.watermark).collect(),
            started_ms,
        }
    }

    /// Takes in a batch whose splits have all been read.
    pub fn absorb(&mut self, batch: &BatchTime) {
        for (timeline, time) in self.spouts.iter_mut().zip(&batch.spouts) {
            let (Some(timeline), Some(time)) = (timeline, time) else { continue };
            for (partition, _) in &time.pace.splits {
                let known = |times: &PartitionTimes| {
                    Some(times.get(partition)?.watermark).filter(|&time| time != NO_TIME)
                };
                let began = known(&timeline.times).or(known(time.after())).unwrap_or(NO_TIME);
                timeline.began.insert(partition.clone(), began);
            }
            timeline.times = time.after().clone();
            timeline.began.retain(|partition, _| timeline.times.contains_key(partition));
        }
        for (index, ceiling) in self.ceilings.iter_mut().enumerate() {
            *ceiling = batch.ceiling(self.steps, index).max(*ceiling);
        }
    }

    /// The partitions of a spout whose last share began after the slowest partition that has input
    /// left and feeds the same step. So none gets more than two shares ahead of the watermark.
    pub fn ahead(&self, spout: usize) -> Option<Ahead> {
        let peers = self.steps.iter().map(|step| &step.spouts).filter(|it| it.contains(&spout));
        let peers = BTreeSet::from_iter(peers.flatten());
        let timeline = self.spouts[spout].as_ref().filter(|_| !peers.is_empty())?;
        let watermarks = peers.iter().flat_map(|&&peer| &self.spouts[peer]).flat_map(|peer| {
            peer.unread.iter().map(|it| peer.times.get(it).map_or(NO_TIME, |time| time.watermark))
        });
        let slowest = watermarks.min().unwrap_or(i64::MAX);
        let ahead = timeline.began.iter().filter(|(_, began)| **began > slowest);
        Some(ahead.map(|(partition, began)| (partition.clone(), *began)).collect())
    }

    /// Decides which partitions hold the watermark back. Unless the job is `waiting` for input,
    /// one that has had none in this run has been silent for ever.
    pub fn pace(&mut self, spout: usize, report: Report, waiting: bool, now_ms: i64) -> Pace {
        let Some(Timeline { rules, heard_ms, unread, .. }) = &mut self.spouts[spout] else {
            return Pace::default();
        };
        let Report { splits, mut partitions, down, ended, .. } = report;
        *unread = report.unread;
        let busy = splits.iter().map(|(partition, _)| partition).chain(&*unread).chain(&down);
        let busy = BTreeSet::from_iter(busy.cloned());
        heard_ms.extend(busy.iter().map(|partition| (partition.clone(), now_ms)));
        partitions.extend(busy.iter().cloned());
        heard_ms.retain(|partition, _| partitions.contains(partition));
        if partitions.is_empty() {
            partitions.insert(NO_PARTITION.into());
        }

        let start_ms = waiting.then_some(self.started_ms);
        let silence = |heard: Option<&i64>| heard.copied().or(start_ms).map(|since| now_ms - since);
        let quiet_ms = silence(heard_ms.values().max()).filter(|&silent_ms| {
            busy.is_empty() && rules.quiet_ms.is_some_and(|quiet_ms| silent_ms >= quiet_ms)
        });
        let is_recent = |partition: &String| {
            let silent_ms = silence(heard_ms.get(partition));
            rules.idle_ms.is_none_or(|idle_ms| silent_ms.is_some_and(|it| it < idle_ms))
        };
        partitions.retain(|it| {
            quiet_ms.is_none() && !ended.contains(it) && (busy.contains(it) || is_recent(it))
        });
        Pace { splits, active: partitions, quiet_ms: quiet_ms.unwrap_or(0) }
    }

    /// The pace of a spout that is not asked for input. If others are, it must hold them back,
    /// since even its idle partitions may have input that nobody has looked for.
    pub fn standstill(&self, spout: usize, others_go_on: bool) -> Pace {
        let Some(Timeline { times, .. }) = &self.spouts[spout] else { return Pace::default() };
        let active = times.iter().filter(|(_, time)| time.active).map(|(name, _)| name.clone());
        let active = active.chain(others_go_on.then(|| NO_PARTITION.into())).collect();
        Pace { active, ..Pace::default() }
    }

    pub fn spout_time(
        &self,
        spout: usize,
        pace: Pace,
        forgotten: Vec<String>,
    ) -> Option<SpoutTime> {
        Some(SpoutTime::new(self.spouts[spout].as_ref()?.times.clone(), pace, forgotten))
    }

    pub fn batch_time(
        &self,
        spouts: Vec<Option<SpoutTime>>,
        intent: &Intent,
        agendas: &[Agenda],
    ) -> BatchTime {
        BatchTime {
            spouts,
            ceilings: self.ceilings.clone(),
            horizons: agendas.iter().map(|agenda| agenda.horizon).collect(),
            first_timers: self.steps.iter().map(|_| AtomicI64::new(i64::MAX)).collect(),
            flush: intent.flush.as_ref().and_then(|(name, horizon)| {
                Some((self.steps.iter().position(|step| step.name == *name)?, *horizon))
            }),
            clock_ms: intent.clock_ms as i64,
            quota: intent.quota,
            crowded: self
                .steps
                .iter()
                .map(|it| intent.crowded.get(&it.name).copied().unwrap_or_default())
                .collect(),
        }
    }
}

/// Each step's agenda as of the last commit.
pub(super) fn agendas(steps: &[TimedStep], ledger: &Ledger) -> Vec<Agenda> {
    steps.iter().map(|step| ledger.agendas.get(&step.name).copied().unwrap_or_default()).collect()
}
