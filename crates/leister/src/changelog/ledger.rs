//! The entries of the changelog, and the ledger that they add up to: all that a job must remember
//! apart from the rows of its states.

use super::books::Books;
use super::shape::Shape;
use super::times::{Agenda, Pace, PartitionTime, PartitionTimes};
use crate::codec::key::GroupSet;
use crate::codec::value::Blob;
use crate::error::Error;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub(crate) type StateId = u16;

/// One spout's position in each of its partitions.
pub(crate) type Positions = BTreeMap<String, Blob>;
/// The positions that moved. `None` forgets a partition.
pub(crate) type Moves = BTreeMap<String, Option<Blob>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    /// Starts a segment, so that the segments before it can be removed.
    Opening(Box<Ledger>),
    /// The job has started with other spouts, states or sinks.
    Catalog(Catalog),
    /// An attempt is about to start. A replay takes its input and clock reading from here.
    Intent { txid: u64, intent: Intent },
    /// The next transaction is about to write outside. With `pin`, it writes to a transactional
    /// state, so its input can never change again.
    Bind { txid: u64, pin: bool },
    /// Input could not be read as planned, so every intent that is not pinned gives up its input.
    Release,
    /// An attempt is about to write these keys, a list of strings, of an opaque outside state.
    Touch { txid: u64, state: String, keys: Blob },
    /// The commit point of a transaction. Its runs follow in the same frame.
    Commit(CommitRecord),
    /// Sinks have closed output between two transactions.
    Sinks(BTreeMap<String, Blob>),
    /// A snapshot is complete and replaces the segments before it.
    Snapshot(SnapshotInfo),
    /// A snapshot whose rows were rewritten for a changed job, with that job's catalog.
    Migration(SnapshotInfo, Catalog),
    /// The entries of one piece of the remote changelog.
    Shipped(Link, Vec<Entry>),
    /// This piece holds output of a sink, which is needed until it is published.
    Kept(String),
    /// A sink no longer needs the output that was kept for it.
    Published(String),
    /// The state goes on without the remote changelog that it was restored from.
    Detach,
    /// From here on the folder has the rows of these key groups.
    Hold(GroupSet),
}

/// A piece of a remote changelog.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    pub number: u64,
    pub writer: u64,
}

impl Entry {
    pub fn as_commit(&mut self) -> Option<&mut CommitRecord> {
        if let Self::Commit(record) = self { Some(record) } else { None }
    }

    pub fn into_commit(self) -> Option<CommitRecord> {
        match self {
            Self::Commit(record) => Some(record),
            Self::Shipped(_, entries) => entries.into_iter().find_map(Self::into_commit),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CommitRecord {
    pub txid: u64,
    /// Which run of the job wrote it, counting those that committed something.
    pub epoch: u64,
    pub clock_ms: u64,
    /// How much input the spouts knew to be left after this batch.
    pub backlog: u64,
    pub moves: BTreeMap<String, Moves>,
    /// The sinks' positions that changed.
    pub sinks: BTreeMap<String, Blob>,
    /// By spout, the partitions whose time changed. `None` forgets one.
    pub times: BTreeMap<String, BTreeMap<String, Option<PartitionTime>>>,
    /// For every keyed step that has to do with time.
    pub agendas: BTreeMap<String, Agenda>,
    pub runs: Vec<RunInfo>,
    /// By how many bytes the live rows grew, which tells when a snapshot pays.
    pub growth: i64,
    /// In a cluster, the remote changelog has the runs there, and a folder has only its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Share>,
    /// A run's first commit names all that the job has, and later ones what has changed. An edit has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub books: Option<Books>,
}

/// The object that holds one member's runs of a transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub name: String,
    /// All that the member owned.
    pub groups: GroupSet,
    pub bytes: u64,
    pub growth: i64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RunInfo {
    pub state: StateId,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub attempt: u32,
    pub clock_ms: u64,
    /// The input of each transactional spout.
    pub inputs: BTreeMap<String, StoredInput>,
    /// How many timers each key group of a step may fire.
    pub quota: u32,
    /// By step, the key groups that have timers left over, and share the quota of all.
    pub crowded: BTreeMap<String, GroupSet>,
    /// At the end of the input: a keyed step, and the watermark that closes all it has open.
    pub flush: Option<(String, i64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredInput {
    pub splits: Blob,
    pub moves: Moves,
    pub gaps: Vec<String>,
    pub pace: Pace,
}

/// The named things of a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub items: BTreeMap<String, Item>,
    /// Ids are never reused, so the rows of a dropped state cannot come back.
    pub last_state_id: StateId,
    /// A hash of every drop and migration so far. A store that was made for another is rebuilt.
    pub history: u64,
    /// Stands for the program whose types every row is known to fit.
    pub checked_by: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Item {
    Spout { location: String },
    Sink { location: String },
    Export { location: String },
    State { id: StateId, shape: Shape },
    OutsideState { first_txid: u64 },
}

impl Catalog {
    /// Notes that the rows of `state` are no longer what the changelog's runs make them.
    pub fn note_rewrite(&mut self, state: StateId) {
        self.history = xxhash_rust::xxh3::xxh3_64_with_seed(&state.to_be_bytes(), self.history);
    }

    pub fn state_id(&self, name: &str) -> crate::Result<StateId> {
        self.state(name).map(|(id, _)| id)
    }

    pub fn state(&self, name: &str) -> crate::Result<(StateId, &Shape)> {
        match self.items.get(name) {
            Some(Item::State { id, shape }) => Ok((*id, shape)),
            _ => {
                let names: Vec<_> = self.states().map(|(name, _)| name).collect();
                Err(Error::usage(format!("the job has no local state {name:?}; it has {names:?}")))
            }
        }
    }

    pub fn states(&self) -> impl Iterator<Item = (&str, StateId)> {
        self.items.iter().filter_map(|(name, item)| match item {
            Item::State { id, .. } => Some((name.as_str(), *id)),
            _ => None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SnapshotInfo {
    /// It holds every row as of the opening of this segment.
    pub segment: u64,
    pub txid: u64,
    pub bytes: u64,
    /// The ledger's `growth` at `txid`.
    pub growth: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub txid: u64,
    pub epoch: u64,
    pub clock_ms: u64,
    pub backlog: u64,
    pub catalog: Catalog,
    pub positions: BTreeMap<String, Positions>,
    pub sinks: BTreeMap<String, Blob>,
    pub times: BTreeMap<String, PartitionTimes>,
    pub agendas: BTreeMap<String, Agenda>,
    pub intents: BTreeMap<u64, Intent>,
    /// Whether an attempt at the next transaction may have written outside.
    pub bound: bool,
    pub pinned: bool,
    /// By state, the opaque keys that attempts at the next transaction may have written.
    pub touched: BTreeMap<String, Vec<Blob>>,
    pub growth: i64,
    pub snapshot: Option<SnapshotInfo>,
    /// The last piece of the remote changelog that it has.
    pub link: Option<Link>,
    /// By sink, the first piece that holds output which is not known to be published.
    pub unpublished: BTreeMap<String, u64>,
    /// The key groups whose rows this folder lacks, because other members of a cluster have them.
    #[serde(default)]
    pub lacking: GroupSet,
    #[serde(default)]
    pub books: Books,
}

fn apply_moves<T>(all: &mut BTreeMap<String, T>, moves: BTreeMap<String, Option<T>>) {
    for (partition, moved) in moves {
        match moved {
            Some(moved) => all.insert(partition, moved),
            None => all.remove(&partition),
        };
    }
}

impl Ledger {
    /// Takes in the next entry, or says why it cannot follow those before it.
    pub fn apply(&mut self, entry: Entry) -> Result<(), String> {
        self.check(&entry)?;
        match entry {
            Entry::Opening(ledger) => *self = *ledger,
            Entry::Catalog(catalog) => {
                self.positions.retain(|name, _| catalog.items.contains_key(name));
                self.times.retain(|name, _| catalog.items.contains_key(name));
                self.sinks.retain(|name, _| catalog.items.contains_key(name));
                self.touched.retain(|name, _| catalog.items.contains_key(name));
                self.unpublished.retain(|name, _| catalog.items.contains_key(name));
                for intent in self.intents.values_mut() {
                    intent
                        .inputs
                        .retain(|name, _| catalog.items.get(name) == self.catalog.items.get(name));
                }
                self.catalog = catalog;
            }
            Entry::Intent { txid, intent } => _ = self.intents.insert(txid, intent),
            Entry::Bind { pin, .. } => (self.bound, self.pinned) = (true, self.pinned || pin),
            Entry::Release => {
                let first = self.txid + 1 + u64::from(self.pinned);
                for (_, intent) in self.intents.range_mut(first..) {
                    (intent.inputs, intent.flush) = Default::default();
                }
            }
            Entry::Touch { state, keys, .. } => {
                let lists = self.touched.entry(state).or_default();
                if !lists.contains(&keys) {
                    lists.push(keys);
                }
            }
            Entry::Commit(record) => {
                if let Some(books) = record.books {
                    self.books.add(books, record.epoch != self.epoch);
                }
                (self.txid, self.epoch, self.clock_ms) =
                    (record.txid, record.epoch, record.clock_ms);
                for (spout, moves) in record.moves {
                    apply_moves(self.positions.entry(spout).or_default(), moves);
                }
                for (spout, moves) in record.times {
                    apply_moves(self.times.entry(spout).or_default(), moves);
                }
                self.agendas = record.agendas;
                self.sinks.extend(record.sinks);
                (self.growth, self.backlog) = (self.growth + record.growth, record.backlog);
                self.intents.remove(&record.txid);
                self.touched.clear();
                (self.bound, self.pinned) = (false, false);
            }
            Entry::Sinks(sinks) => self.sinks.extend(sinks),
            Entry::Snapshot(snapshot) => self.snapshot = Some(snapshot),
            Entry::Migration(snapshot, catalog) => {
                self.snapshot = Some(snapshot);
                self.apply(Entry::Catalog(catalog))?;
            }
            Entry::Shipped(link, entries) => {
                self.link = Some(link);
                entries.into_iter().try_for_each(|entry| self.apply(entry))?;
            }
            Entry::Kept(sink) => {
                self.unpublished.entry(sink).or_insert(self.link.map_or(0, |link| link.number));
            }
            Entry::Published(sink) => _ = self.unpublished.remove(&sink),
            Entry::Detach => self.link = None,
            Entry::Hold(groups) => self.lacking = !groups,
        }
        Ok(())
    }

    /// Says why an entry cannot come next, if so.
    pub fn check(&self, entry: &Entry) -> Result<(), String> {
        match *entry {
            Entry::Intent { txid, .. } if txid <= self.txid => {
                Err(format!("an intent for txid {txid} follows txid {}", self.txid))
            }
            Entry::Bind { txid, .. }
            | Entry::Touch { txid, .. }
            | Entry::Commit(CommitRecord { txid, .. })
                if txid != self.txid + 1 =>
            {
                Err(format!("txid {txid} follows txid {}", self.txid))
            }
            _ => Ok(()),
        }
    }

    /// Whether an entry would add nothing.
    pub fn implies(&self, entry: &Entry) -> bool {
        matches!(*entry, Entry::Bind { txid, pin } if txid == self.txid + 1 && self.bound && (self.pinned || !pin))
    }

    /// About how many bytes a snapshot would take now.
    pub fn live_bytes(&self) -> u64 {
        let (bytes, growth) = self.snapshot.map_or((0, 0), |taken| (taken.bytes, taken.growth));
        bytes.saturating_add_signed(self.growth - growth)
    }
}
