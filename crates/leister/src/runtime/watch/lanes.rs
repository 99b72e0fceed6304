//! Where the time goes. Each thread has a *lane*, in which it notes what it turns to.

use crate::sync::lock;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// "Lately" is between one and two of these.
const PERIOD: Duration = Duration::from_secs(5);
const RESTING: usize = usize::MAX;

/// With a block of the outline.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Task {
    /// A worker's.
    Work(usize),
    /// The planner's call to a spout.
    Plan(usize),
    /// The committer's call to a sink.
    Write(usize),
    Commit,
}

impl Task {
    fn number(self) -> usize {
        match self {
            Self::Commit => 0,
            Self::Work(block) => 3 * block + 1,
            Self::Plan(block) => 3 * block + 2,
            Self::Write(block) => 3 * block + 3,
        }
    }

    fn of(number: usize) -> Self {
        let kinds = [Self::Work, Self::Plan, Self::Write];
        number.checked_sub(1).map_or(Self::Commit, |at| kinds[at % 3](at / 3))
    }

    pub fn block(self) -> Option<usize> {
        self.number().checked_sub(1).map(|at| at / 3)
    }
}

struct Totals {
    start: Instant,
    /// By the number of the task.
    spent_ns: Vec<AtomicU64>,
}

/// Only its own thread writes it. A reader may see it between two writes, which costs one turn.
pub(crate) struct Lane {
    totals: Arc<Totals>,
    task: AtomicUsize,
    since_ns: AtomicU64,
}

pub(crate) struct Lanes {
    totals: Arc<Totals>,
    lanes: Mutex<Vec<Weak<Lane>>>,
    /// The time spent as of two moments, the earlier first.
    marks: Mutex<[(u64, Vec<u64>); 2]>,
}

impl Totals {
    fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }
}

impl Lane {
    #[inline]
    pub fn turn_to(&self, task: Option<Task>) {
        let (before, task) = (self.task.load(Relaxed), task.map_or(RESTING, Task::number));
        if before != task {
            let (since_ns, now_ns) = (self.since_ns.load(Relaxed), self.totals.now_ns());
            self.totals.spent_ns.get(before).map(|it| it.fetch_add(now_ns - since_ns, Relaxed));
            self.since_ns.store(now_ns, Relaxed);
            self.task.store(task, Relaxed);
        }
    }

    pub fn during<T>(&self, task: Task, work: impl FnOnce() -> T) -> T {
        self.turn_to(Some(task));
        (work(), self.turn_to(None)).0
    }
}

impl Lanes {
    pub(super) fn new(blocks: usize) -> Self {
        let tasks = 3 * blocks + 1;
        let spent_ns = (0..tasks).map(|_| 0.into()).collect();
        let marks = [(); 2].map(|()| (0, vec![0; tasks])).into();
        Self {
            totals: Totals { start: Instant::now(), spent_ns }.into(),
            lanes: Mutex::default(),
            marks,
        }
    }

    pub fn open(&self) -> Arc<Lane> {
        let lane = Arc::new(Lane {
            totals: self.totals.clone(),
            task: RESTING.into(),
            since_ns: 0.into(),
        });
        let lanes = &mut *lock(&self.lanes);
        lanes.retain(|lane| lane.strong_count() > 0);
        lanes.push(Arc::downgrade(&lane));
        lane
    }

    /// What each thread is at, and for how long it has been.
    pub(super) fn current(&self) -> Vec<(Task, Duration)> {
        let current = |lane: Arc<Lane>| {
            let task = Some(lane.task.load(Relaxed)).filter(|&task| task != RESTING)?;
            let since_ns = lane.since_ns.load(Relaxed);
            Some((
                Task::of(task),
                Duration::from_nanos(self.totals.now_ns().saturating_sub(since_ns)),
            ))
        };
        lock(&self.lanes).iter().filter_map(Weak::upgrade).filter_map(current).collect()
    }

    fn spent_ns(&self) -> Vec<u64> {
        self.totals.spent_ns.iter().map(|spent| spent.load(Relaxed)).collect()
    }

    /// In this whole run.
    pub fn spent(&self) -> impl Iterator<Item = (Task, Duration)> {
        (0..).map(Task::of).zip(self.spent_ns().into_iter().map(Duration::from_nanos))
    }

    /// Moves "lately" on, if that is due.
    pub(super) fn mark(&self) {
        let (marks, now_ns) = (&mut *lock(&self.marks), self.totals.now_ns());
        if now_ns - marks[1].0 > PERIOD.as_nanos() as u64 {
            marks[0] = std::mem::replace(&mut marks[1], (now_ns, self.spent_ns()));
        }
    }

    /// How many threads each task has kept busy lately, on average.
    pub(super) fn load(&self) -> Vec<(Task, f64)> {
        let ((since_ns, before), mut spent_ns) = (lock(&self.marks)[0].clone(), self.spent_ns());
        for (task, time) in self.current() {
            spent_ns[task.number()] += time.as_nanos() as u64;
        }
        let period_ns = (self.totals.now_ns() - since_ns).max(1) as f64;
        let load =
            spent_ns.iter().zip(before).map(|(now, before)| (now - before) as f64 / period_ns);
        (0..).map(Task::of).zip(load).collect()
    }
}
