//! The working state of one stage, on one worker, in one batch.

use super::chunk::Chunk;
use super::exchange_message::ExchangeMessage;
use super::job_graph::JobGraph;
use super::node_counters::Rejection;
use super::profiler::{Task, ThreadProfile};
use super::query_limits::Limits;
use super::record_info::RecordInfo;
use super::vote::Vote;
use crate::connector::BatchInfo;
use crate::event_time::spout_time::Observed;
use crate::event_time::watermarks::BatchTime;
use crate::state::View;

use std::sync::Arc;

/// Gives operators the event time of the batch that their stage is working on.
pub(crate) trait TimedBatch: Send + Sync {
    fn time(&self) -> &BatchTime;

    /// Records the event times seen in `split`, which move its partition's watermark.
    fn note_times(&self, split: u64, observed: Observed);
}

/// One stage's progress through one batch on one worker, and what the stage has produced so far.
pub(crate) struct Work {
    pub batch: BatchInfo,
    /// The split that the current records come from. Exchange messages and output are sorted by it.
    pub split: u64,
    /// Whether this worker is reading that split, and has not been sent its records.
    pub is_reading: bool,
    /// Which of the stage's inputs the current records come from.
    pub sender: usize,
    /// The batch's event time. It is `None` in a query.
    pub plan: Option<Arc<dyn TimedBatch>>,
    pub profile: Option<Arc<ThreadProfile>>,
    /// The node that is running now, to which records and time are counted.
    pub place: Place,
    /// Whether a bad record becomes a dead letter. Otherwise it stops the job.
    pub keeps_dead_letters: bool,
    /// Whether the run is a rehearsal.
    pub rehearses: bool,
    /// The bad and late records that have yet to be written as dead letters.
    pub rejects: Vec<Reject>,
    /// The committed state as of when the stage began this batch.
    pub view: Arc<View>,
    /// The exchange messages that have yet to be sent.
    pub messages: Vec<ExchangeMessage>,
    pub vote: Vote,
    /// In a spout's stage: the records of the last split, whose allocations the next split may
    /// reuse.
    pub spent: Option<Box<dyn Chunk>>,
    /// In a query: its limits on time and memory.
    pub limits: Option<Limits>,
    /// In a query: the rows of its reply, as JSON.
    pub reply: Vec<String>,
}

impl Work {
    pub fn new(batch: BatchInfo, view: Arc<View>) -> Self {
        Self {
            batch,
            split: 0,
            is_reading: false,
            sender: 0,
            plan: None,
            profile: None,
            place: Place::default(),
            keeps_dead_letters: false,
            rehearses: false,
            rejects: Vec::new(),
            view,
            messages: Vec::new(),
            vote: Vote::default(),
            spent: None,
            limits: None,
            reply: Vec::new(),
        }
    }

    /// Makes a dead letter of a bad record.
    pub fn set_aside(&mut self, reject: Reject) {
        self.vote.counts.dead += 1;
        self.vote.node_counters.note(self.place.node, reject.info, Rejection::Dead);
        self.rejects.push(reject);
    }

    pub fn count_late(&mut self, info: RecordInfo, delay_ms: u64) {
        self.vote.counts.late += 1;
        self.vote.counts.latest_ms = self.vote.counts.latest_ms.max(delay_ms);
        self.vote.node_counters.note(self.place.node, info, Rejection::Late);
    }

    /// Adds `read` records to the current spout's counts. `skipped` of them were not emitted.
    pub(super) fn count_read(&mut self, read: u64, skipped: u64) {
        let Vote { counts, node_counters, .. } = &mut self.vote;
        let own = node_counters.of(self.place.node);
        counts.read += read;
        counts.skipped += skipped;
        own.taken += read;
        own.skipped += skipped;
    }

    /// Makes `place` the current one, and returns the previous one.
    #[inline]
    pub(crate) fn move_to(&mut self, place: Place) -> Place {
        self.profile.iter().for_each(|profile| profile.switch_to(place.block.map(Task::Work)));
        std::mem::replace(&mut self.place, place)
    }
}

/// A node of the job, with the block of the job graph that the node is shown in.
#[derive(Clone, Copy, Default)]
pub(crate) struct Place {
    pub(super) node: usize,
    block: Option<usize>,
}

impl Place {
    pub(crate) fn of(node: usize, job_graph: &JobGraph) -> Self {
        Self { node, block: job_graph.block_of[node] }
    }
}

/// A bad or late record on its way to the dead letters.
pub(crate) struct Reject {
    pub info: RecordInfo,
    pub step: Arc<str>,
    pub reason: String,
    /// The record as JSON, for when the spout cannot give its original bytes.
    pub record: Option<String>,
    pub is_late: bool,
}
