//! What members say to each other. All run the same build, so only `Purpose::Join` and
//! `Order::Refused` have to be understood by another.

use crate::changelog::ledger::{Catalog, Entry, Link as Piece, Share, StateId};
use crate::changelog::remote::Parts;
use crate::changelog::times::Agenda;
use crate::codec::key::GroupSet;
use crate::codec::value::Blob;
use crate::error::SentError;
use crate::network::Seat;
use crate::runtime::postings::Postings;
use crate::runtime::spouts::Note;
use crate::runtime::vote::Counts;
use crate::runtime::watch::Commit;
use crate::txn::Attempt;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::time::Duration;

/// What all members must have in common, by the words for it.
pub(super) type Identity = BTreeMap<String, String>;

/// The first message on a wire.
#[derive(Serialize, Deserialize)]
pub(super) enum Purpose {
    /// To the leader, with an `Application`. `Order`s come back, and `Report`s follow.
    Join(Identity, Blob),
    /// `Call`s follow.
    Calls { term: u64 },
    /// The wire is for timely.
    Workers { term: u64, generation: u64, member: usize },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Application {
    pub seat: Seat,
    pub address: String,
    pub workers: usize,
    /// The key groups on its disk, and the last piece that it has of them.
    pub held: (GroupSet, u64),
}

/// Who does what in a term.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Charter {
    /// The number of the leader's fence.
    pub term: u64,
    pub txid: u64,
    pub catalog: Catalog,
    /// The leader's first.
    pub addresses: Vec<String>,
    pub shares: Vec<GroupSet>,
    pub threads: usize,
}

/// From the leader.
#[derive(Serialize, Deserialize)]
pub(super) enum Order {
    Refused(String),
    /// Start to restore these key groups.
    Prepare(GroupSet),
    /// With the receiver's place in it.
    Begin(Charter, usize),
    Build(u64),
    Batch(SentBatch),
    Discard,
    Piece(Piece, Vec<Entry>),
    Committed {
        commit: Commit,
        counts: Counts,
        live_bytes: Vec<u64>,
    },
    /// Store all rows as of the last commit, for a base that is begun at this piece.
    Snapshot(u64),
    /// The job is done or has failed, for every member.
    End(Result<(), SentError>),
    Regroup(String),
}

#[derive(Serialize, Deserialize)]
pub(super) struct SentBatch {
    pub attempt: Attempt,
    pub clock_ms: u64,
    pub time: Blob,
    /// For each spout: all its splits, and the portable form of those that the receiver reads.
    pub inputs: Vec<(Blob, Vec<(usize, Blob)>)>,
}

/// To the leader.
#[derive(Serialize, Deserialize)]
pub(super) enum Report {
    Ready {
        live_bytes: u64,
    },
    Read(Attempt, Note),
    Voted(Attempt, Ballot),
    Failed {
        generation: u64,
        error: SentError,
        attempt: Option<Attempt>,
        reading: Option<(u32, u32)>,
    },
    Rows(Result<Parts, SentError>),
    /// It cannot reach another member, for this reason.
    Unreachable(String),
    /// It has been told to stop.
    Leaving,
}

/// A member's vote, without the rows.
#[derive(Serialize, Deserialize)]
pub(super) struct Ballot {
    pub shares: Vec<Share>,
    /// The sink, the split and the output.
    pub staged: Vec<(usize, u64, Blob)>,
    pub agendas: BTreeMap<usize, Agenda>,
    pub counts: Counts,
    pub postings: Postings,
    pub memory_bytes: usize,
    pub time: Duration,
    pub live_bytes: u64,
}

/// A question that a thread waits to have answered, with a `Result<T, SentError>`.
#[derive(Serialize, Deserialize)]
#[allow(clippy::large_enum_variant, reason = "there are a few for each batch")]
pub(super) enum Call {
    /// The answer is a run of about `bytes`, and whether more rows follow.
    Read {
        txid: u64,
        state: StateId,
        from: Blob,
        to: Blob,
        bytes: usize,
    },
    /// The caller needs that txid no more. It has no answer.
    Release,
    Append {
        generation: u64,
        entry: Entry,
    },
    /// The answer is the keys to put back, if that is the caller's turn. It then sends its outcome.
    Repair {
        generation: u64,
        state: String,
    },
    Savepoint {
        name: String,
        place: Option<String>,
    },
    Sighting,
}
