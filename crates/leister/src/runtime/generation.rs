//! A generation: the planner and the workers between two failures, and what all threads share.

use super::committer::Cut;
use super::dataflow::Dataflow;
use super::options::Options;
use super::outside::Readers;
use super::spouts::Batch;
use super::vote::Vote;
use super::{exchange, planner, worker};
use crate::changelog::ledger::{Catalog, Entry, Item, Ledger, StateId};
use crate::changelog::remote::savepoint;
use crate::error::{Error, Result, contain};
use crate::io::spout::SpoutContext;
use crate::state::{Budget, Storage};
use crate::sync::{lock, spawn};
use crate::txn::Attempt;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::Thread;
use std::time::Duration;

/// What stays the same for a whole run.
pub(crate) struct Shared {
    pub dataflow: Dataflow,
    pub options: Options,
    pub budget: Budget,
    /// The bytes that all tables hold.
    pub table_pool: Arc<AtomicUsize>,
    pub catalog: Catalog,
    pub(super) started_ms: u64,
    pub storage: Arc<Storage>,
    /// One for each spout.
    pub spout_contexts: Vec<SpoutContext>,
    /// Whether queries can arrive over HTTP.
    pub is_serving: AtomicBool,
    pub(super) readers: Readers,
    pub(super) supervisor: Sender<Message>,
}

impl Shared {
    pub fn state_id(&self, name: &str) -> Result<StateId> {
        self.catalog.state_id(name)
    }

    /// The first txid that had the outside state `name`.
    pub fn first_txid(&self, name: &str) -> u64 {
        match self.catalog.items.get(name) {
            Some(Item::OutsideState { first_txid }) => *first_txid,
            _ => 0,
        }
    }

    /// Lets a query's thread have the core. Otherwise it can wait out a worker's whole time slice,
    /// once for each thread that it passes through.
    pub fn make_way_for_queries(&self) {
        if self.is_serving.load(Ordering::Relaxed) {
            std::thread::yield_now();
        }
    }

    /// Publishes all output, and keeps the state as of then under `name`. It goes to `place`, or
    /// else to the remote changelog, or else to the state folder.
    pub(super) fn savepoint(&self, name: &str, place: Option<&str>) -> Result<u64> {
        let (answer, answered) = mpsc::channel();
        self.tell(Message::Cut(answer));
        // A job that has ended changes nothing more.
        let ended = |_| Ok((self.storage.changelog().reread(), self.storage.view()));
        let (folder, view) = answered.recv().unwrap_or_else(ended)?;
        let remote = match (place, self.storage.recorder().remote()) {
            (None, Some(remote)) => remote.clone(),
            _ => savepoint::place(&folder, place)?,
        };
        savepoint::create(&remote, name, &folder, view.runs(&folder.ledger().catalog)?)?;
        Ok(view.txid)
    }

    /// Once the supervisor has ended, nobody needs to know.
    pub(super) fn tell(&self, message: Message) {
        let _ = self.supervisor.send(message);
    }
}

/// What the supervisor hears.
pub(super) enum Message {
    Planned(Arc<Batch>),
    Exhausted(Attempt),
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
    is_set: AtomicBool,
    repaired: Mutex<BTreeSet<Arc<str>>>,
}

impl Halt {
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
        storage.recorder().append_if(|&Ledger { bound, pinned, .. }| {
            let is_known = matches!(entry, Entry::Bind { pin, .. } if bound && (pinned || !pin));
            self.expect_current().map(|()| (!is_known).then_some(entry))
        })
    }

    pub(super) fn expect_current(&self) -> Result<()> {
        if self.is_set() { Err(Error::retry("the attempt has been given up")) } else { Ok(()) }
    }
}

pub(super) struct Generation {
    halt: Halt,
    planner: Sender<planner::Request>,
    workers: Vec<(Sender<Arc<Batch>>, Thread)>,
    /// Disconnects when the last thread has ended.
    alive: mpsc::Receiver<()>,
}

/// What each of a generation's threads holds.
#[derive(Clone)]
struct Member {
    shared: Arc<Shared>,
    halt: Halt,
    _alive: Sender<()>,
}

impl Member {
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
    pub fn start(shared: &Arc<Shared>) -> Result<Self> {
        let (token, alive) = mpsc::channel();
        let member = Member { shared: shared.clone(), halt: Halt::default(), _alive: token };
        let (planner, requests) = mpsc::channel();
        let mut this = Self { halt: member.halt.clone(), planner, workers: Vec::new(), alive };
        let for_planner = member.clone();
        spawn("leister-planner", move || {
            for_planner.run(|shared, halt| planner::run(shared, halt, requests))
        })?;

        let Options { workers, serialize_parcels, .. } = shared.options;
        let (batches, orders): (Vec<_>, Vec<_>) = (0..workers).map(|_| mpsc::channel()).unzip();
        let orders: Vec<_> = orders.into_iter().map(Mutex::new).collect();
        let threads =
            exchange::start_workers(workers, serialize_parcels, move |index, connection| {
                member.run(|shared, halt| {
                    worker::run(shared, halt, index, connection, &lock(&orders[index]))
                });
            })?;
        this.workers = batches.into_iter().zip(threads).collect();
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
        self.halt.0.is_set.store(true, Ordering::SeqCst);
        self.ask_planner(planner::Request::Stop);
        self.wake();
    }
}

impl Drop for Generation {
    fn drop(&mut self) {
        self.signal();
    }
}
