//! What a job has done so far, and waiting for it to do more.

use super::vote::Counts;
use crate::error::Result;
use crate::sync::lock;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// What a run has done. The counts cover this run only, and only what it committed.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The last txid that was committed before this run; 0 for new state.
    pub resumed_txid: u64,
    /// The last txid committed.
    pub txid: u64,
    /// Records read from all spouts.
    pub records_read: u64,
    /// Records written to sinks, and rows in the last exports.
    pub records_written: u64,
    /// Bad records that became dead letters.
    pub records_dead: u64,
    /// Records that came too late for a window or a join.
    pub records_late: u64,
    /// How far behind the watermark the latest of those was.
    pub max_lateness: Duration,
    /// Records that a spout passed over, such as tombstones in a stream of events.
    pub records_skipped: u64,
    /// How much input the spouts knew to be left after that txid, in their own units.
    pub backlog: u64,
    /// How many gaps in the input were reported.
    pub gaps: u64,
    /// How often the job went back to its last commit.
    pub retries: u64,
    /// Whether the job was told to stop.
    pub stopped: bool,
    /// How long it has run.
    pub elapsed: Duration,
}

pub(super) struct Progress {
    status: Mutex<Status>,
    changed: Condvar,
    started: Instant,
}

pub(super) struct Status {
    pub summary: Summary,
    pub outcome: Option<Result<()>>,
    pub has_started: bool,
}

impl Progress {
    pub fn new() -> Self {
        let status = Status { summary: Summary::default(), outcome: None, has_started: false };
        Self { status: Mutex::new(status), changed: Condvar::new(), started: Instant::now() }
    }

    /// Notes that the state is open at `txid`.
    pub fn resume(&self, txid: u64) {
        let mut status = lock(&self.status);
        if !std::mem::replace(&mut status.has_started, true) {
            status.summary.resumed_txid = txid;
        }
        status.summary.txid = txid;
        self.changed.notify_all();
    }

    pub fn outcome(&self) -> Option<Result<()>> {
        lock(&self.status).outcome.clone()
    }

    pub fn has_started(&self) -> bool {
        lock(&self.status).has_started
    }

    pub fn count(&self, txid: u64, backlog: u64, counts: &Counts) {
        self.change(|summary| {
            (summary.txid, summary.backlog) = (txid, backlog);
            summary.records_read += counts.read;
            summary.records_written += counts.written;
            summary.records_dead += counts.dead;
            summary.records_late += counts.late;
            summary.records_skipped += counts.skipped;
            summary.max_lateness =
                summary.max_lateness.max(Duration::from_millis(counts.latest_ms));
        });
    }

    pub fn summary(&self) -> Summary {
        let Status { summary, outcome, .. } = &*lock(&self.status);
        let elapsed = if outcome.is_some() { summary.elapsed } else { self.started.elapsed() };
        Summary { elapsed, ..summary.clone() }
    }

    pub fn change(&self, change: impl FnOnce(&mut Summary)) {
        change(&mut lock(&self.status).summary);
        self.changed.notify_all();
    }

    pub fn end(&self, outcome: Result<()>) {
        let mut status = lock(&self.status);
        (status.summary.elapsed, status.outcome) = (self.started.elapsed(), Some(outcome));
        self.changed.notify_all();
    }

    /// Waits until `reached`, the end of the job, or the timeout.
    pub fn wait(
        &self,
        timeout: Duration,
        reached: impl Fn(&Status) -> bool,
    ) -> MutexGuard<'_, Status> {
        let waiting = |status: &mut Status| status.outcome.is_none() && !reached(status);
        let waited = self.changed.wait_timeout_while(lock(&self.status), timeout, waiting);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}
