//! A worker's yes to a batch, with all that it wants committed.

use super::postings::Postings;
use super::sinks::Staged;
use crate::changelog::ledger::Share;
use crate::changelog::times::Agenda;
use crate::state::Delta;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub(crate) struct Vote {
    pub deltas: Vec<Delta>,
    /// In a cluster: where the members have stored their deltas.
    pub shares: Vec<Share>,
    pub staged: Vec<Staged>,
    /// By the index of the timed step.
    pub agendas: BTreeMap<usize, Agenda>,
    pub counts: Counts,
    pub postings: Postings,
    /// What the batch held in memory.
    pub memory_bytes: usize,
    pub time: Duration,
}

/// How many records went which way.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub read: u64,
    pub written: u64,
    pub dead: u64,
    pub late: u64,
    pub skipped: u64,
    /// How far behind the watermark the latest of the late records was.
    pub latest_ms: u64,
}

impl Vote {
    pub fn add(&mut self, delta: Delta) {
        self.memory_bytes += delta.memory_bytes;
        self.deltas.push(delta);
    }

    pub fn absorb(&mut self, other: Self) {
        self.deltas.extend(other.deltas);
        self.shares.extend(other.shares);
        self.staged.extend(other.staged);
        for (step, agenda) in other.agendas {
            self.agendas.entry(step).or_default().absorb(agenda);
        }
        self.counts.read += other.counts.read;
        self.counts.written += other.counts.written;
        self.counts.dead += other.counts.dead;
        self.counts.late += other.counts.late;
        self.counts.skipped += other.counts.skipped;
        self.counts.latest_ms = self.counts.latest_ms.max(other.counts.latest_ms);
        self.postings.absorb(other.postings);
        self.memory_bytes += other.memory_bytes;
        self.time += other.time;
    }
}
