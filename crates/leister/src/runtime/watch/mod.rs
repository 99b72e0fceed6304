//! What a running job notes about itself for those who operate it. None of it is stored, and no
//! lock here is held while anything is waited for.

mod lanes;
pub(crate) mod why;

pub(crate) use lanes::{Lane, Lanes, Task};

use crate::clock::Clock;
use crate::sync::lock;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// How many commits, and how many retries, are remembered.
const RECENT: usize = 20;
pub(crate) const HISTORY_SECONDS: u64 = 300;
const MAX_MESSAGE_CHARS: usize = 1000;
const LATENCY_BUCKETS: [f64; 12] =
    [0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0];

pub(crate) struct Watch {
    pub lanes: Lanes,
    pub latency: prometheus::Histogram,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    troubles: BTreeMap<Trouble, String>,
    commits: VecDeque<Commit>,
    retries: VecDeque<Retry>,
    history: VecDeque<Commit>,
    last_commit: Option<Instant>,
    /// By the job's clock.
    publishes_at_ms: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Trouble {
    Regrouping,
    /// A batch has met an outage.
    Outage,
    /// So has a sink, between batches.
    Sink,
    Retry,
    /// A spout, by its index, goes on without some partitions.
    Partitions(usize),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub txid: u64,
    pub attempt: u32,
    pub time_ms: u64,
    /// From when the batch was planned.
    pub latency_ms: f64,
    pub read: u64,
    pub written: u64,
    pub late: u64,
    pub lag: u64,
    pub live_bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Retry {
    txid: u64,
    time_ms: u64,
    error: String,
}

/// What one process can tell about now.
#[derive(Serialize, Deserialize)]
pub(crate) struct Sighting {
    troubles: BTreeMap<Trouble, String>,
    /// Why the changelog cannot be written.
    changelog: Option<String>,
    /// Each with how long it has lasted since the last commit.
    current: Vec<(Task, Duration)>,
    load: Vec<(Task, f64)>,
    publishes_at_ms: Option<u64>,
    pub retries: Vec<Retry>,
}

fn remember<T>(recent: &mut VecDeque<T>, item: T) {
    recent.truncate(RECENT - 1);
    recent.push_front(item);
}

impl Watch {
    pub(super) fn new(blocks: usize) -> Self {
        let options = prometheus::HistogramOpts::new(
            "leister_commit_duration_seconds",
            "The time from planning a batch to its commit.",
        );
        let latency = prometheus::Histogram::with_opts(options.buckets(LATENCY_BUCKETS.into()));
        let latency = latency.expect("the name and the buckets are valid");
        Self { lanes: Lanes::new(blocks), latency, notes: Mutex::default() }
    }

    /// Notes that a trouble lasts, with its message, or that it is over.
    pub(super) fn note(&self, trouble: Trouble, message: Option<String>) {
        let troubles = &mut lock(&self.notes).troubles;
        match message {
            Some(text) => troubles.insert(trouble, text.chars().take(MAX_MESSAGE_CHARS).collect()),
            None => troubles.remove(&trouble),
        };
    }

    /// Notes that no batch is failing.
    pub(super) fn recovered(&self) {
        lock(&self.notes).troubles.retain(|it, _| !matches!(it, Trouble::Outage | Trouble::Retry));
    }

    /// Forgets all that only held while this process led.
    pub(super) fn regrouping(&self, reason: &str) {
        let notes = &mut *lock(&self.notes);
        (notes.troubles, notes.publishes_at_ms) =
            ([(Trouble::Regrouping, reason.into())].into(), None);
    }

    pub(super) fn retried(&self, trouble: Trouble, txid: u64, error: &crate::Error) {
        let error = String::from_iter(error.to_string().chars().take(MAX_MESSAGE_CHARS));
        self.recovered();
        self.note(trouble, Some(format!("txid {txid}: {error}")));
        remember(
            &mut lock(&self.notes).retries,
            Retry { txid, time_ms: Clock::System.now_ms(), error },
        );
    }

    pub(super) fn publishes_at(&self, clock_ms: Option<u64>) {
        lock(&self.notes).publishes_at_ms = clock_ms;
    }

    pub(super) fn committed(&self, commit: Commit) {
        let commit = Commit { time_ms: Clock::System.now_ms(), ..commit };
        self.latency.observe(commit.latency_ms / 1000.0);
        self.lanes.mark();
        self.recovered();
        let Notes { commits, history, last_commit, .. } = &mut *lock(&self.notes);
        *last_commit = Some(Instant::now());
        remember(commits, commit);
        let mut sum = commit;
        if let Some(own) = history.pop_back_if(|it| it.time_ms / 1000 >= commit.time_ms / 1000) {
            (sum.read, sum.latency_ms) = (sum.read + own.read, sum.latency_ms.max(own.latency_ms));
        }
        history.push_back(sum);
        if history.len() as u64 > HISTORY_SECONDS + 1 {
            history.pop_front();
        }
    }

    /// The latest first.
    pub fn commits(&self) -> Vec<Commit> {
        lock(&self.notes).commits.iter().copied().collect()
    }

    /// The last commit of each second that had any, with all that was read in it and its longest
    /// latency. The earliest is first.
    pub fn history(&self) -> Vec<Commit> {
        lock(&self.notes).history.iter().copied().collect()
    }

    pub(super) fn sighting(&self, changelog: Option<String>) -> Sighting {
        let (mut current, load, notes) =
            (self.lanes.current(), self.lanes.load(), lock(&self.notes));
        // While commits go on, a task that lasts holds nothing up.
        let quiet = notes.last_commit.map_or(Duration::MAX, |at| at.elapsed());
        current.iter_mut().for_each(|(_, time)| *time = quiet.min(*time));
        Sighting {
            troubles: notes.troubles.clone(),
            changelog,
            current,
            load,
            publishes_at_ms: notes.publishes_at_ms,
            retries: notes.retries.iter().cloned().collect(),
        }
    }
}

impl Sighting {
    /// Adds another member's.
    pub(super) fn absorb(&mut self, other: Self) {
        self.troubles.extend(other.troubles);
        self.changelog = self.changelog.take().or(other.changelog);
        self.current.extend(other.current);
        self.load.iter_mut().zip(other.load).for_each(|(own, other)| own.1 += other.1);
        self.publishes_at_ms = self.publishes_at_ms.or(other.publishes_at_ms);
        self.retries.extend(other.retries);
        self.retries.sort_by_key(|retry| std::cmp::Reverse(retry.time_ms));
        self.retries.truncate(RECENT);
    }
}
