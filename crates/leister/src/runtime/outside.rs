//! What the runtime does for a step that uses an outside state.

use super::dataflow::Named;
use super::halt::Halt;
use super::peers::{Peers, PutBack};
use super::shared::Shared;
use crate::changelog::ledger::Entry;
use crate::codec::value;
use crate::error::Result;
use crate::fault::Point;
use crate::io::BatchInfo;
use crate::io::outside::{Journal, Role, Semantics, State, StateContext, StateFactory};
use crate::state::Storage;
use crate::sync::lock;
use crate::txn::Attempt;
use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

/// Connections that are kept between reads, by state, partition and number of partitions.
#[derive(Default)]
pub(crate) struct Readers(Mutex<HashMap<ReaderKey, Vec<Box<dyn Any + Send>>>>);

type ReaderKey = (Arc<str>, usize, usize);

pub(crate) struct Outside {
    shared: Arc<Shared>,
    journal: Arc<StateJournal>,
}

impl Outside {
    pub(super) fn new(shared: &Arc<Shared>, halt: &Halt, state: &str) -> Self {
        let journal = StateJournal {
            storage: shared.storage.clone(),
            peers: shared.peers.clone(),
            halt: halt.clone(),
            state: state.into(),
        };
        Self { shared: shared.clone(), journal: Arc::new(journal) }
    }

    pub fn context(&self, batch: BatchInfo, role: Role) -> StateContext {
        StateContext {
            name: self.journal.state.clone(),
            batch,
            role,
            journal: self.journal.clone(),
        }
    }

    /// Notes that the transaction may write to a state with these semantics.
    pub fn bind(&self, txid: u64, semantics: Semantics) -> Result<()> {
        let pin = semantics == Semantics::Transactional;
        self.journal.append(Entry::Bind { txid, pin })
    }

    pub fn before_write(&self, txid: u64, semantics: Semantics) -> Result<()> {
        self.bind(txid, semantics)?;
        self.reach(Point::BeforeOutsideWrite, txid)
    }

    pub fn reach(&self, point: Point, txid: u64) -> Result<()> {
        self.shared.options.faults.reach(point, txid)
    }

    /// Lends `read` an instance of the state. One that fails is not kept.
    pub fn with_reader<S: State, T>(
        &self,
        context: &StateContext,
        factory: &StateFactory<S>,
        read: impl Fn(&mut S) -> Result<T>,
    ) -> Result<T> {
        let (pool, batch) = (&self.shared.readers.0, context.batch);
        let key = (context.name.clone(), batch.partition, batch.partitions);
        let kept = lock(pool)
            .get_mut(&key)
            .and_then(Vec::pop)
            .and_then(|state| state.downcast::<S>().ok());
        let attempt = |mut state: Box<S>| read(&mut state).map(|result| (result, state));
        let (result, state) = match kept.map(attempt) {
            Some(Ok(done)) => done,
            Some(Err(error)) if !error.is_passing() => return Err(error),
            // A kept connection may simply be older than the server.
            _ => attempt(Box::new((factory.make)(context)?))?,
        };
        lock(pool).entry(key).or_default().push(state);
        Ok(result)
    }
}

/// What the changelog remembers about writes to one outside state.
struct StateJournal {
    storage: Arc<Storage>,
    peers: Option<Arc<dyn Peers>>,
    halt: Halt,
    state: Arc<str>,
}

impl StateJournal {
    fn append(&self, entry: Entry) -> Result<()> {
        let by_leader = self.peers.as_ref().and_then(|peers| peers.append(&self.halt, &entry));
        by_leader.unwrap_or_else(|| self.halt.append(&self.storage, entry))
    }
}

impl Journal for StateJournal {
    fn job_id(&self) -> u64 {
        self.storage.job_id()
    }

    fn committed_txid(&self) -> u64 {
        self.storage.view().txid
    }

    fn expect_current(&self) -> Result<()> {
        self.halt.expect_current()
    }

    fn touch(&self, txid: u64, keys: &[&str]) -> Result<()> {
        let keys = value::encode(keys)?;
        self.append(Entry::Touch { txid, state: self.state.to_string(), keys })
    }

    fn repair(&self, put_back: PutBack) -> Result<()> {
        let mut repaired = lock(self.halt.repaired());
        if repaired.contains(&self.state) {
            return Ok(());
        }
        match self.peers.as_ref().and_then(|peers| peers.repair(&self.halt, &self.state, put_back))
        {
            Some(outcome) => outcome?,
            None => put_back_touched(&self.storage, &self.state, put_back)?,
        }
        repaired.insert(self.state.clone());
        Ok(())
    }
}

/// As `Journal::repair`, for the worker of another member.
pub(super) fn repair_for(
    shared: &Arc<Shared>,
    halt: &Halt,
    state: &str,
    put_back: PutBack,
) -> Result<()> {
    Outside::new(shared, halt, state).journal.repair(put_back)
}

fn put_back_touched(storage: &Storage, state: &str, put_back: PutBack) -> Result<()> {
    let touched = storage.changelog().ledger().touched.get(state).cloned();
    let mut keys = Vec::new();
    for list in touched.iter().flatten() {
        keys.extend(value::decode::<Vec<String>>(list)?);
    }
    keys.sort_unstable();
    keys.dedup();
    put_back(&keys.iter().map(String::as_str).collect::<Vec<_>>())
}

/// Checks the outside states that earlier txids have written, so that a run with nothing new to
/// read does not vouch for a database that is empty, or another one.
pub(super) fn check_states(shared: &Arc<Shared>, halt: &Halt, attempt: Attempt) -> Result<()> {
    let Attempt { txid, number } = attempt;
    let batch = BatchInfo { txid, attempt: number, clock_ms: 0, partition: 0, partitions: 1 };
    shared.dataflow.parts.outside_states.iter().try_for_each(|Named { name, part: check }| {
        let first_txid = shared.first_txid(name);
        let context = Outside::new(shared, halt, name).context(batch, Role::Writer { first_txid });
        let checked = if first_txid < txid { check(&context) } else { Ok(()) };
        checked.map_err(|error| error.in_step(&format!("state {name:?}")))
    })
}
