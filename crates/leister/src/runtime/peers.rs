//! What the runtime asks of a cluster. A job in one process has no peers.

use super::exchange::Transport;
use super::halt::Halt;
use super::spouts::{Batch, Note};
use super::vote::{Counts, Vote};
use super::watch::{Commit, Sighting};
use crate::changelog::ledger::Entry;
use crate::error::Result;
use crate::state::{MemberStatus, Pace, View};
use crate::txn::Attempt;
use std::sync::Arc;

/// Puts back the opaque keys that earlier attempts may have written.
pub(crate) type PutBack<'a> = &'a mut dyn FnMut(&[&str]) -> Result<()>;

/// The other members, for as long as they stay the same.
pub(super) trait Peers: Send + Sync {
    /// Has every member start the generation, and joins their workers.
    fn connect(self: Arc<Self>, halt: &Halt) -> Result<Transport>;
    /// Ends the generation everywhere.
    fn discard(&self, halt: &Halt);
    /// Sends a batch to the others. Unless it is `spread`, the leader reads all of it.
    fn dispatch(&self, batch: &Arc<Batch>, spread: bool) -> Result<()>;
    /// Tells the planner what a worker has read.
    fn note_reading(&self, attempt: Attempt, note: &Note);
    /// Takes a worker's vote. The supervisor gets one from each member, once its share is durable.
    fn vote(&self, halt: &Halt, attempt: Attempt, vote: Vote);

    /// Has the leader append an entry, unless this is the leader.
    fn append(&self, halt: &Halt, entry: &Entry) -> Option<Result<()>>;
    /// Runs `put_back` if no member has for this generation, unless this is the leader.
    fn repair(&self, halt: &Halt, state: &str, put_back: PutBack) -> Option<Result<()>>;
    /// Has the leader make a savepoint, unless this is the leader.
    fn savepoint(&self, name: &str, place: Option<&str>) -> Option<Result<u64>>;

    /// Follows each commit.
    fn committed(&self, commit: Commit, counts: Counts);
    /// Keeps the remote changelog short, and says whether it should be called again.
    fn maintain(self: Arc<Self>, pace: Pace) -> Result<bool>;

    /// The rows of all members, as of the txid of this one's `view`.
    fn whole(self: Arc<Self>, view: Arc<View>) -> Arc<View>;
    fn members(&self) -> Vec<MemberStatus>;
    /// What the others that answer can tell.
    fn sightings(&self) -> Vec<Sighting>;
}
