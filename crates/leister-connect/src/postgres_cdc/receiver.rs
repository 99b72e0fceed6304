//! The thread that receives the log: it gathers whole transactions for the planner, and tells the
//! server how far the job has committed.

use super::pgoutput::{self, Begin, Message, Relation, take_lsn};
use super::position::Point;
use super::wire::{TICK, Wire};
use crate::postgres::rows::{Cell, Lsn};
use leister::{Error, Result};
use postgres_protocol::message::frontend;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How often the server is told that the job is there, and asked how far it has read.
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// How long a stop waits for the server to take the last status and release the slot.
const GOODBYE_LIMIT: Duration = Duration::from_secs(2);
/// What a change takes in the queue, besides its message.
const CHANGE_OVERHEAD_BYTES: usize = 64;

/// The changes that one transaction has made to the job's tables, or a part of them if it is split.
pub(super) struct Transaction {
    pub begin: Begin,
    pub end: Point,
    pub changes: Vec<LoggedChange>,
    pub messages: Vec<u8>,
    pub truncates: bool,
    /// Whether an update changes a row's key and leaves out a large value.
    pub moves_large_values: bool,
}

pub(super) struct LoggedChange {
    /// Its number among all of its transaction's, from 1.
    pub number: u64,
    pub relation: Arc<Relation>,
    /// Where its message is. A `TRUNCATE` has none.
    pub message: Option<Range<usize>>,
}

impl Transaction {
    fn new(begin: Begin) -> Self {
        Self {
            begin,
            end: begin.lsn.into(),
            changes: Vec::new(),
            messages: Vec::new(),
            truncates: false,
            moves_large_values: false,
        }
    }

    pub fn bytes(&self) -> usize {
        self.messages.len() + self.changes.len() * CHANGE_OVERHEAD_BYTES
    }
}

/// How much of the log may be in memory.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// For the transactions that wait for the planner. One more is read while there is any room.
    pub buffer_bytes: usize,
    /// The job's `--memory`, which one transaction must fit in.
    pub memory_bytes: u64,
    pub splits_large_transactions: bool,
}

impl Limits {
    /// Whether one batch can have `rows` changes with `bytes` of values. On its way to the commit,
    /// each is copied several times, and has its place in a few tables.
    pub fn fits(&self, rows: usize, bytes: usize) -> bool {
        800 * rows as u64 + 10 * bytes as u64 <= self.memory_bytes
    }
}

/// What has been received, and not yet planned.
#[derive(Default)]
pub(super) struct Queue {
    transactions: VecDeque<Transaction>,
    bytes: usize,
    /// How far the log has been received.
    pub received: Point,
    /// Whether the server has asked how far the job is, as it does while it shuts down.
    pub is_asked: bool,
    /// Why nothing more will come.
    pub error: Option<Error>,
}

impl Queue {
    pub fn front(&self) -> Option<&Transaction> {
        self.transactions.front()
    }

    pub fn pop(&mut self) -> Option<Transaction> {
        self.transactions.pop_front().inspect(|transaction| self.bytes -= transaction.bytes())
    }
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    has_room: Condvar,
    confirmed: AtomicU64,
    must_stop: AtomicBool,
}

impl Shared {
    fn queue(&self) -> MutexGuard<'_, Queue> {
        self.queue.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The handle of the thread. Dropping it ends the thread, and the connection.
pub(super) struct Receiver {
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Receiver {
    /// Receives the changes of `tables` after `from`, on a `wire` that has begun to stream.
    pub fn start(wire: Wire, from: Point, tables: BTreeSet<u32>, limits: Limits) -> Result<Self> {
        let shared = Arc::new(Shared::default());
        shared.queue().received = from;
        let reader = Reader {
            wire,
            shared: shared.clone(),
            from,
            tables,
            limits,
            relations: BTreeMap::new(),
            open: None,
            number: 0,
            is_split: false,
            is_full: false,
            received: from.lsn,
        };
        let thread = std::thread::Builder::new().name("leister-postgres".into());
        Ok(Self { shared, thread: Some(thread.spawn(move || reader.run())?) })
    }

    /// Lets `take` take from the queue.
    pub fn with_queue<T>(&self, take: impl FnOnce(&mut Queue) -> T) -> T {
        let taken = take(&mut self.shared.queue());
        self.shared.has_room.notify_one();
        taken
    }

    /// Lets the server discard its log before `lsn`.
    pub fn confirm(&self, lsn: Lsn) {
        self.shared.confirmed.fetch_max(lsn.0, Ordering::Relaxed);
    }

    pub fn confirmed(&self) -> Lsn {
        Lsn(self.shared.confirmed.load(Ordering::Relaxed))
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.must_stop.store(true, Ordering::Release);
        self.shared.has_room.notify_one();
        self.thread.take().map(JoinHandle::join);
    }
}

/// The thread's own side.
struct Reader {
    wire: Wire,
    shared: Arc<Shared>,
    from: Point,
    tables: BTreeSet<u32>,
    limits: Limits,
    relations: BTreeMap<u32, Arc<Relation>>,
    /// The transaction that is arriving, the number of its last change, and whether a part of it has
    /// been queued.
    open: Option<Transaction>,
    number: u64,
    is_split: bool,
    is_full: bool,
    received: Lsn,
}

impl Reader {
    fn run(mut self) {
        if let Err(error) = self.receive() {
            self.shared.queue().error = Some(error);
        }
        // The server has taken the status, and released the slot, once it closes the connection.
        let started = Instant::now();
        let _ = self.send_status();
        let said_goodbye = self.wire.send(|out| {
            frontend::terminate(out);
            Ok(())
        });
        while said_goodbye.is_ok() && started.elapsed() < GOODBYE_LIMIT && self.wire.next().is_ok()
        {
        }
    }

    fn receive(&mut self) -> Result<()> {
        let (mut told, mut told_at) = (0, Instant::now());
        while !self.shared.must_stop.load(Ordering::Acquire) {
            let confirmed = self.shared.confirmed.load(Ordering::Relaxed);
            if told_at.elapsed() >= if confirmed > told { TICK } else { STATUS_INTERVAL } {
                self.send_status()?;
                (told, told_at) = (confirmed, Instant::now());
            }
            if self.is_full {
                let limit = self.limits.buffer_bytes;
                let is_full = |queue: &mut Queue| queue.bytes >= limit;
                let waited =
                    self.shared.has_room.wait_timeout_while(self.shared.queue(), TICK, is_full);
                self.is_full = waited.unwrap_or_else(PoisonError::into_inner).1.timed_out();
                self.wire.heard = Instant::now();
                continue;
            }
            let address = self.wire.address.clone();
            match self.wire.next()? {
                Some(message) if message.tag == b'd' => self.take_in(&message.body)?,
                Some(message) if message.tag == b'E' => return Err(self.wire.refusal(&message)),
                Some(message) if matches!(message.tag, b'c' | b'C') => {
                    return Err(address.unavailable("the server is shutting down"));
                }
                None if self.wire.heard.elapsed() > address.timeout => {
                    return Err(address.timed_out());
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Tells the server what has been received and committed, and asks for an answer.
    fn send_status(&mut self) -> Result<()> {
        let confirmed = self.shared.confirmed.load(Ordering::Relaxed);
        // The last number is the client's clock, which the server only shows.
        let numbers = [self.received.0, confirmed, confirmed, 0].map(u64::to_be_bytes);
        let status = [b"r", numbers.as_flattened(), &[1]].concat();
        self.wire.send(|out| frontend::CopyData::new(&status[..]).map(|data| data.write(out)))
    }

    /// Takes in a keepalive, or a message of pgoutput.
    fn take_in(&mut self, data: &[u8]) -> Result<()> {
        if let Some(mut keepalive) = data.strip_prefix(b"k") {
            let sent = take_lsn(&mut keepalive).ok_or_else(|| self.wire.unexpected())?;
            if self.open.is_none() {
                self.queue(None, sent.into());
            }
            self.shared.queue().is_asked |= data.ends_with(&[1]);
            return Ok(());
        }
        let message = data.get(25..).unwrap_or_default();
        match pgoutput::parse(message).ok_or_else(|| self.wire.unexpected())? {
            Message::Begin(begin) => {
                (self.open, self.number, self.is_split) = (Some(Transaction::new(begin)), 0, false);
            }
            Message::Commit { end } => {
                let transaction = self.open.take().filter(|own| !own.changes.is_empty());
                self.queue(transaction, end.into());
            }
            Message::Relation(relation) => _ = self.relations.insert(relation.oid, relation.into()),
            Message::Change { table } => self.add(table, Some(message))?,
            Message::Truncate { tables } => {
                tables.into_iter().try_for_each(|table| self.add(table, None))?;
            }
            Message::Other => {}
        }
        Ok(())
    }

    /// Adds a change to the open transaction. With no `message`, it is a `TRUNCATE`.
    fn add(&mut self, table: u32, message: Option<&[u8]>) -> Result<()> {
        self.number += 1;
        let (Some(open), Some(relation)) = (&mut self.open, self.relations.get(&table)) else {
            return Err(self.wire.unexpected());
        };
        let point = Point { lsn: open.begin.lsn, changes: self.number };
        if point <= self.from || !self.tables.contains(&table) {
            return Ok(());
        }
        let start = open.messages.len();
        open.messages.extend_from_slice(message.unwrap_or_default());
        open.changes.push(LoggedChange {
            number: self.number,
            relation: relation.clone(),
            message: message.map(|message| start..start + message.len()),
        });
        open.truncates |= message.is_none();
        if let Some(update) = message.filter(|own| pgoutput::is_update_with_old_row(own))
            && let Some([_, Some(new)]) = pgoutput::rows(update)
        {
            open.moves_large_values |= new.contains(&Cell::Unchanged);
        }

        // One change alone cannot be made any smaller.
        let count = open.changes.len();
        let is_too_large = count > 1 && !self.limits.fits(count, open.messages.len());
        if is_too_large && !self.limits.splits_large_transactions {
            return Err(Error::usage(format!(
                "{}: the transaction that commits at {} has more than {count} changes, which do not \
                 fit in one commit of this job; raise --memory, or let such a transaction be seen \
                 in parts with 'scan.large-transactions' = 'split'; nothing is lost",
                self.wire.address, point.lsn
            )));
        }
        if is_too_large || (self.is_split && open.bytes() >= self.limits.buffer_bytes / 4) {
            if !std::mem::replace(&mut self.is_split, true) {
                tracing::warn!("the large transaction at {} is committed in parts", point.lsn);
            }
            let part = std::mem::replace(open, Transaction::new(open.begin));
            self.queue(Some(part), point);
        }
        Ok(())
    }

    /// Notes that the log has been received up to `end`, where any `transaction` ends.
    fn queue(&mut self, transaction: Option<Transaction>, end: Point) {
        self.received = self.received.max(end.lsn);
        let mut queue = self.shared.queue();
        queue.received = queue.received.max(end);
        if let Some(transaction) = transaction {
            queue.bytes += transaction.bytes();
            queue.transactions.push_back(Transaction { end, ..transaction });
        }
        self.is_full = queue.bytes >= self.limits.buffer_bytes;
    }
}
