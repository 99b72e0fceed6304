//! The messages between members. All members run the same build, so only `Hello::Join` and
//! `Command::Refused` must stay compatible across builds.

use super::network::Registration;
use crate::changelog::catalog::{Catalog, StateId};
use crate::changelog::commit::{ExternalPositions, RefusedAgain, Share};
use crate::changelog::metadata::{Entry, LogPosition};
use crate::changelog::remote::Parts;
use crate::changelog::times::TimerState;
use crate::codec::key::GroupSet;
use crate::codec::value::Blob;
use crate::dataflow::node_counters::NodeCounters;
use crate::dataflow::shadows::Mode;
use crate::dataflow::vote::Counts;
use crate::error::SentError;
use crate::event_time::update::TimeUpdate;
use crate::observe::ApplyRequest;
use crate::observe::monitor::Commit;
use crate::runtime::peers::ApplyCall;
use crate::state_tools::replay::ReplayRequest;
use crate::txn::Attempt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// The settings that all members must have in common. Each key is the setting's name in error
/// messages.
pub(super) type Identity = BTreeMap<String, String>;

/// The first message on a connection.
#[derive(Serialize, Deserialize)]
pub(super) enum Hello {
    /// Asks the leader to join, with an encoded `JoinRequest`. The connection then carries
    /// `Command`s and `Report`s.
    Join(Identity, Blob),
    /// The connection carries `Call`s.
    Calls { term: u64 },
    /// The connection carries timely's messages for one generation.
    Workers { term: u64, generation: u64, member: usize },
}

/// What a member tells the leader about itself.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct JoinRequest {
    pub registration: Registration,
    pub address: String,
    pub workers: usize,
    pub held: StoredGroups,
}

/// The key groups whose rows a member has on its disk.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct StoredGroups {
    pub groups: GroupSet,
    /// The number of the last log object that is applied to those rows.
    pub last_log_object: u64,
}

/// The members of a term, and the key groups of each.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Assignment {
    /// The term's id: the number of the leader's fence in the changelog.
    pub term: u64,
    /// The last commit before the term.
    pub txid: u64,
    pub catalog: Catalog,
    /// The request that has sent the job's text, unless that is the one that the members started with.
    pub current: Option<ApplyRequest>,
    /// The request of a `leister apply` whose text is being recomputed.
    pub next: Option<ApplyRequest>,
    /// How the term recomputes the job, or `None` if it runs it.
    pub mode: Option<Mode>,
    /// Each member's address, the leader's first.
    pub addresses: Vec<String>,
    /// Each member's key groups.
    pub shares: Vec<GroupSet>,
    /// How many workers each member runs.
    pub threads: usize,
}

/// A message from the leader to a follower.
#[derive(Serialize, Deserialize)]
pub(super) enum Command {
    /// The process may not join, for this reason.
    Refused(String),
    /// Starts restoring these key groups, ahead of `Begin`.
    Prepare(GroupSet),
    /// Begins the term. The number is the receiver's index in the assignment.
    Begin(Box<Assignment>, usize),
    /// Starts the generation with this number.
    Build(u64),
    Batch(SentBatch),
    /// Ends the current generation.
    Discard,
    /// The leader has written these entries to the changelog, and the follower applies them to its
    /// copy.
    LogObject(LogPosition, Vec<Entry>),
    Committed {
        commit: Commit,
        counts: Counts,
        live_bytes: Vec<u64>,
    },
    /// Uploads all rows as of the last commit, for a base that begins at the log object with this
    /// number.
    Snapshot(u64),
    /// The job is done or has failed, so every member ends.
    End(Result<(), SentError>),
    /// The term has ended for this reason, and the members form a new one.
    Regroup(String),
}

/// A planned batch, as the leader sends it to one follower.
#[derive(Serialize, Deserialize)]
pub(super) struct SentBatch {
    pub attempt: Attempt,
    pub clock_ms: u64,
    /// The encoded `BatchTime`.
    pub time: Blob,
    /// One for each spout.
    pub inputs: Vec<SentInput>,
}

/// One spout's part of a `SentBatch`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct SentInput {
    /// All the spout's splits, encoded.
    pub all_splits: Blob,
    /// The splits that the receiver reads, each as its index and its portable form.
    pub own_splits: Vec<(usize, Blob)>,
}

/// A message from a follower to the leader.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    /// The follower has restored its key groups.
    Ready {
        live_bytes: u64,
    },
    /// One of the follower's workers has read some splits.
    Read(Attempt, TimeUpdate),
    Voted(Attempt, RemoteVote),
    Failed {
        generation: u64,
        error: SentError,
        attempt: Option<Attempt>,
        reading: Option<(u32, u32)>,
    },
    /// The follower has uploaded its rows for a base, or has failed to.
    Rows(Result<Parts, SentError>),
    /// The follower cannot reach another member, for this reason.
    Unreachable(String),
    /// The follower has been told to stop.
    Leaving,
}

/// A follower's vote. Its state changes are not in it, since `shares` says where they are stored.
#[derive(Serialize, Deserialize)]
pub(super) struct RemoteVote {
    pub shares: Vec<Share>,
    pub staged: Vec<SentStaged>,
    pub external: ExternalPositions,
    pub timer_states: BTreeMap<usize, TimerState>,
    pub refused_again: RefusedAgain,
    pub counts: Counts,
    pub node_counters: NodeCounters,
    pub memory_bytes: usize,
    pub time: Duration,
    pub live_bytes: u64,
}

/// A `Staged`, with its output encoded.
#[derive(Serialize, Deserialize)]
pub(super) struct SentStaged {
    pub sink: usize,
    pub split: u64,
    pub bytes: Blob,
}

/// A remote call. The calling thread waits for the answer, a `Result<T, SentError>`.
#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "there are a few for each batch")]
pub(super) enum Call {
    /// Reads a range of rows, and pins `txid` for the connection. The answer is a run of about
    /// `bytes`, and whether more rows follow.
    Read {
        txid: u64,
        state: StateId,
        from: Blob,
        to: Blob,
        bytes: usize,
    },
    /// Unpins the txid of the last `Read`. It has no answer.
    Release,
    /// Has the leader append an entry to the changelog.
    Append {
        generation: u64,
        entry: Entry,
    },
    /// Asks the leader whether an external state needs repair. If the caller is to do it, the
    /// answer is the keys to restore, and the caller then sends its outcome.
    Repair {
        generation: u64,
        state: String,
    },
    Savepoint {
        name: String,
        place: Option<String>,
    },
    /// Has the leader take back dead letters.
    Replay(ReplayRequest),
    Apply(ApplyCall),
    Diagnostics,
}
