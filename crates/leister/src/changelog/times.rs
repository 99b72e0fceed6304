//! What a commit record says about time: each partition's watermark, and what each keyed step is
//! waiting for.

use crate::codec::key::GroupSet;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// The watermark before any record has been seen.
pub(crate) const NO_TIME: i64 = i64::MIN;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionTime {
    pub watermark: i64,
    /// Whether it holds its spout's watermark back, which an idle or ended one does not.
    pub active: bool,
}

pub(crate) type PartitionTimes = BTreeMap<String, PartitionTime>;

/// Where a keyed step stands in time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Agenda {
    pub watermark: i64,
    /// How far the watermark must go at the end of the input to close all that records opened.
    pub horizon: i64,
    /// The latest timer that was set while going there. The watermark goes on to it, and no
    /// further, so that timers that always set the next one come to an end.
    pub encore: i64,
    /// Its earliest event-time timer, which the steps that follow must not pass.
    pub first_timer: Option<i64>,
    /// The first watermark, and the first clock reading, at which it has work.
    pub due: Option<i64>,
    pub wake_ms: Option<i64>,
    /// More was due than one batch may do, so input must wait.
    pub behind: bool,
    /// The key groups that have timers left.
    pub crowded: GroupSet,
}

impl Default for Agenda {
    fn default() -> Self {
        Self {
            watermark: NO_TIME,
            horizon: NO_TIME,
            encore: NO_TIME,
            first_timer: None,
            due: None,
            wake_ms: None,
            behind: false,
            crowded: GroupSet::default(),
        }
    }
}

impl Agenda {
    /// Where the end of the input must take the watermark next.
    pub fn flush_target(&self) -> Option<i64> {
        [self.horizon, self.encore]
            .into_iter()
            .find(|&target| self.due.is_some_and(|due| due <= target))
    }

    pub fn absorb(&mut self, other: Self) {
        let earlier = |a: Option<i64>, b| a.into_iter().chain(b).min();
        *self = Self {
            watermark: self.watermark.max(other.watermark),
            horizon: self.horizon.max(other.horizon),
            encore: self.encore.max(other.encore),
            first_timer: earlier(self.first_timer, other.first_timer),
            due: earlier(self.due, other.due),
            wake_ms: earlier(self.wake_ms, other.wake_ms),
            behind: self.behind || other.behind,
            crowded: self.crowded | other.crowded,
        };
    }
}

/// What decides a spout's watermark in one batch, apart from the records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pace {
    /// The partitions of the splits, in order, each with how many follow one another.
    pub splits: Vec<(String, usize)>,
    pub active: BTreeSet<String>,
    /// How far the clock has carried the watermark of a quiet spout.
    pub quiet_ms: i64,
}
