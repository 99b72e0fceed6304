//! Votes: a worker's report that it has finished a batch, with all that it wants committed.

use super::node_counters::NodeCounters;
use super::sinks::Staged;
use crate::changelog::commit::{ExternalPositions, RefusedAgain, Share};
use crate::changelog::times::TimerState;
use crate::state::Delta;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The results of one batch on one worker or, once votes are merged, on several.
#[derive(Default)]
pub(crate) struct Vote {
    /// The changes to local state.
    pub deltas: Vec<Delta>,
    /// In a cluster: where the members have stored their deltas.
    pub shares: Vec<Share>,
    pub staged: Vec<Staged>,
    /// The positions that external states have set.
    pub external: ExternalPositions,
    /// The watermark and timers of each timed step, by its index.
    pub timer_states: BTreeMap<usize, TimerState>,
    pub refused_again: RefusedAgain,
    pub counts: Counts,
    pub node_counters: NodeCounters,
    /// An estimate of the memory that the batch held.
    pub memory_bytes: usize,
    /// The time spent working on the batch.
    pub time: Duration,
}

/// The record counts of one batch, over the whole job.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub read: u64,
    pub written: u64,
    pub dead: u64,
    pub late: u64,
    pub skipped: u64,
    /// The greatest lateness: how far behind the watermark any late record was.
    pub latest_ms: u64,
}

impl Vote {
    pub fn add(&mut self, delta: Delta) {
        self.memory_bytes += delta.memory_bytes;
        self.deltas.push(delta);
    }

    /// Merges `other` into this vote.
    pub fn absorb(&mut self, other: Self) {
        self.deltas.extend(other.deltas);
        self.shares.extend(other.shares);
        self.staged.extend(other.staged);
        for (state, positions) in other.external {
            self.external.entry(state).or_default().extend(positions);
        }
        for (step, timer_state) in other.timer_states {
            self.timer_states.entry(step).or_default().absorb(timer_state);
        }
        for (spout, letters) in other.refused_again {
            self.refused_again.entry(spout).or_default().extend(letters);
        }
        self.counts.read += other.counts.read;
        self.counts.written += other.counts.written;
        self.counts.dead += other.counts.dead;
        self.counts.late += other.counts.late;
        self.counts.skipped += other.counts.skipped;
        self.counts.latest_ms = self.counts.latest_ms.max(other.counts.latest_ms);
        self.node_counters.absorb(other.node_counters);
        self.memory_bytes += other.memory_bytes;
        self.time += other.time;
    }
}
