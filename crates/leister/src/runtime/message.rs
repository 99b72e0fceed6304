//! What the supervisor hears.

use super::halt::Halt;
use super::spouts::Batch;
use super::vote::Vote;
use crate::changelog::Recovered;
use crate::error::{Error, Result};
use crate::state::View;
use crate::txn::Attempt;
use std::sync::Arc;
use std::sync::mpsc::Sender;

/// The changelog and the rows as of one commit.
pub(super) type Cut = (Recovered, Arc<View>);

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
