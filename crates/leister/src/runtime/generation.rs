//! A generation: the planner and the workers between two failures.

use super::committer::Cut;
use super::peers::Peers;
use super::shared::Shared;
use super::spouts::Batch;
use super::vote::Vote;
use super::{exchange, planner, worker};
use crate::changelog::ledger::Entry;
use crate::error::{Error, Result, contain};
use crate::state::Storage;
use crate::sync::{lock, spawn};
use crate::txn::Attempt;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::Thread;
use std::time::Duration;

/// What the supervisor hears.
pub(super) enum Message {
    Planned(Arc<Batch>),
    Exhausted(Attempt),
    /// From a worker or, in a cluster, from a member.
    Voted(Attempt, usize, Vote),
    /// The committer's answer. `exported` counts the rows of the last exports.
    Written {
        durable: bool,
        exported: u64,
        failure: Option<Error>,
    },
    Failed(Failure),
    /// A savepoint is wanted.
    Cut(Sender<Result<Cut>>),
    Stop,
    /// The cluster's members have changed, so nothing more can commit.
    Abort(Error),
}

pub(super) struct Failure {
    pub error: Error,
    pub attempt: Option<Attempt>,
    /// `None` from a thread that outlives generations.
    pub halt: Option<Halt>,
    /// The split and the record at fault, as far as they are known.
    pub reading: Option<(u32, u32)>,
}

/// Tells a generation's threads to end, and tells their news from a later generation's.
#[derive(Clone, Default)]
pub(crate) struct Halt(Arc<HaltState>);

#[derive(Default)]
struct HaltState {
    /// Which generation it is, as all members count them.
    number: u64,
    is_set: AtomicBool,
    repaired: Mutex<BTreeSet<Arc<str>>>,
}

impl Halt {
    pub(super) fn number(&self) -> u64 {
        self.0.number
    }

    pub fn is_set(&self) -> bool {
        self.0.is_set.load(Ordering::SeqCst)
    }

    /// The outside states in which this generation has undone what earlier ones left.
    pub(super) fn repaired(&self) -> &Mutex<BTreeSet<Arc<str>>> {
        &self.0.repaired
    }

    /// Appends an entry, unless the generation has been discarded. The lock makes the two one step,
    /// so a later generation sees all that this one ever wrote.
    pub(super) fn append(&self, storage: &Storage, entry: Entry) -> Result<()> {
        // Nothing can have been done outside for a first attempt before a later entry is durable.
        if matches!(&entry, Entry::Intent { intent, .. } if intent.attempt == 0) {
            return storage.recorder().defer(entry, || self.expect_current());
        }
        storage.recorder().append_if(|ledger| {
            self.expect_current().map(|()| (!ledger.implies(&entry)).then_some(entry))
        })
    }

    pub(super) fn expect_current(&self) -> Result<()> {
        if self.is_set() { Err(Error::retry("the attempt has been given up")) } else { Ok(()) }
    }
}

pub(super) struct Generation {
    halt: Halt,
    peers: Option<Arc<dyn Peers>>,
    planner: Sender<planner::Request>,
    workers: Vec<(Sender<Arc<Batch>>, Thread)>,
    /// Disconnects when the last thread has ended.
    alive: mpsc::Receiver<()>,
}

/// What each of a generation's threads holds.
#[derive(Clone)]
struct Hand {
    shared: Arc<Shared>,
    halt: Halt,
    _alive: Sender<()>,
}

impl Hand {
    fn run(&self, work: impl FnOnce(&Arc<Shared>, &Halt) -> Result<()>) {
        if let Err(error) = contain("the job", || work(&self.shared, &self.halt)) {
            let halt = Some(self.halt.clone());
            self.shared.tell(Message::Failed(Failure {
                error,
                attempt: None,
                halt,
                reading: None,
            }));
        }
    }
}

impl Generation {
    pub fn start(shared: &Arc<Shared>, number: u64) -> Result<Self> {
        let (token, alive) = mpsc::channel();
        let halt = Halt(Arc::new(HaltState { number, ..HaltState::default() }));
        let hand = Hand { shared: shared.clone(), halt: halt.clone(), _alive: token };
        let ((planner, requests), peers) = (mpsc::channel(), shared.peers.clone());
        let mut this = Self { halt, peers, planner, workers: Vec::new(), alive };
        let threads = shared.layout.threads;
        let transport = match this.peers.clone() {
            Some(peers) => peers.connect(&this.halt)?,
            None => exchange::between_threads(threads, shared.options.serialize_parcels)?,
        };
        if shared.layout.member == 0 {
            let hand = hand.clone();
            spawn("leister-planner", move || {
                hand.run(|shared, halt| planner::run(shared, halt, requests))
            })?;
        }

        let (batches, orders): (Vec<_>, Vec<_>) = (0..threads).map(|_| mpsc::channel()).unzip();
        let orders: Vec<_> = orders.into_iter().map(Mutex::new).collect();
        let started = exchange::start_workers(transport, move |index, connection| {
            hand.run(|shared, halt| {
                worker::run(shared, halt, index, connection, &lock(&orders[index % threads]))
            });
        })?;
        this.workers = batches.into_iter().zip(started).collect();
        Ok(this)
    }

    /// A thread that has ended has reported why, so a failed send needs no answer.
    pub fn ask_planner(&self, request: planner::Request) {
        let _ = self.planner.send(request);
    }

    pub fn dispatch(&self, batch: &Arc<Batch>) {
        self.workers.iter().for_each(|(batches, _)| drop(batches.send(batch.clone())));
        self.wake();
    }

    pub fn wake(&self) {
        self.workers.iter().for_each(|(_, thread)| thread.unpark());
    }

    pub fn owns(&self, halt: &Halt) -> bool {
        Arc::ptr_eq(&self.halt.0, &halt.0)
    }

    /// Tells the threads to end, and waits up to `patience`. A thread stuck in user code is left
    /// behind: it can no longer vote or write to the changelog.
    pub fn halt(&self, patience: Duration) {
        self.signal();
        if self.alive.recv_timeout(patience) == Err(RecvTimeoutError::Timeout) {
            tracing::warn!("a step is still busy with a discarded batch; going on without it");
        }
    }

    fn signal(&self) {
        if !self.halt.0.is_set.swap(true, Ordering::SeqCst) {
            self.peers.iter().for_each(|peers| peers.discard(&self.halt));
        }
        self.ask_planner(planner::Request::Stop);
        self.wake();
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.signal();
    }
}
