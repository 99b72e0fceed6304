//! A generation: the planner and the workers between two failures.

use super::halt::Halt;
use super::message::{Failure, Message};
use super::peers::Peers;
use super::shared::Shared;
use super::spouts::Batch;
use super::{exchange, planner, worker};
use crate::error::{Result, contain};
use crate::sync::{lock, spawn};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::thread::Thread;
use std::time::Duration;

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
        let halt = Halt::numbered(number);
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
        self.halt.is(halt)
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
        if self.halt.set() {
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
