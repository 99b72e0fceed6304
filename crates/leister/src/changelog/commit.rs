//! What the changelog records about a transaction: its *intent*, which is the batch's plan and is
//! written before the batch runs, and then its commit record.

use super::catalog::StateId;
use super::counters::Counters;
use super::times::{PartitionTime, TimerState, WatermarkInputs};
use crate::codec::key::GroupSet;
use crate::codec::value::Blob;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// One spout's encoded position in each of its partitions, by partition name.
pub(crate) type Positions = BTreeMap<String, Blob>;

/// By external state, the positions that its database is known to have reached.
pub(crate) type ExternalPositions = BTreeMap<String, BTreeMap<String, String>>;

/// The positions of one spout that a batch changed, by partition name. `None` removes the
/// partition.
pub(crate) type Moves = BTreeMap<String, Option<Blob>>;

/// By spout, hashes of the letters whose records a recomputation has refused again.
pub(crate) type RefusedAgain = BTreeMap<String, BTreeSet<u64>>;

/// The record whose durable write commits a transaction. It holds all that the transaction changed,
/// except the rows of state, which follow it as runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CommitRecord {
    pub txid: u64,
    /// Which run of the job wrote the record. Only runs that committed something are counted.
    pub epoch: u64,
    /// The batch's processing time.
    pub clock_ms: u64,
    /// How much input the spouts knew to be left after this batch.
    pub backlog: u64,
    /// By spout, the positions that changed.
    pub moves: BTreeMap<String, Moves>,
    /// The sinks' positions that changed.
    pub sinks: BTreeMap<String, Blob>,
    /// The external states' positions that changed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(rename = "outside")]
    pub external: ExternalPositions,
    /// By spout, the partitions whose event time changed. `None` removes the partition.
    pub times: BTreeMap<String, BTreeMap<String, Option<PartitionTime>>>,
    /// The watermark and pending timers of every keyed step that uses time, by step name.
    #[serde(rename = "agendas")]
    pub timer_states: BTreeMap<String, TimerState>,
    /// The state and the size of each run that follows the record.
    pub runs: Vec<RunInfo>,
    /// How many bytes the live rows grew by. The total decides when a snapshot is worth taking.
    pub growth: i64,
    /// In a cluster, the objects of the remote changelog that hold the members' runs. A state
    /// folder has only the runs of its own member.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<Share>,
    /// The record counters. The first commit of a run of the job lists all of them, and later
    /// commits list those that changed. A commit by the state tools has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "books")]
    pub counters: Option<Counters>,
    /// The dead letters whose records a recomputation has refused again.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refused_again: RefusedAgain,
    /// Whether this commit goes back to the rewind point. If so, it holds nothing else but its
    /// txid.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rewinds: bool,
}

/// A reference to the remote object that holds one cluster member's runs of a transaction.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Share {
    pub name: String,
    /// All the key groups that the member owned.
    pub groups: GroupSet,
    pub bytes: u64,
    pub growth: i64,
}

/// The state that a stored run belongs to, and the run's size.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RunInfo {
    pub state: StateId,
    pub bytes: u64,
}

/// The plan of one attempt at a transaction. It is logged before the attempt starts, so that a
/// replay gets the same input and the same clock reading.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Intent {
    pub attempt: u32,
    pub clock_ms: u64,
    /// The input of each transactional spout.
    pub inputs: BTreeMap<String, StoredInput>,
    /// How many timers each key group of a step may fire.
    pub quota: u32,
    /// By step, the key groups that had timers left over from the last batch. They divide the quota
    /// of all key groups between them.
    pub crowded: BTreeMap<String, GroupSet>,
    /// Set at the end of the input: the name of the keyed step to flush, and the watermark that
    /// closes all its open windows.
    pub flush: Option<(String, i64)>,
    /// Whether the flushed step's watermark stops at the last timer that fires.
    #[serde(default)]
    pub stops_at_timer: bool,
    /// Whether the watermarks are held back, so that event time does not advance in this batch.
    #[serde(default)]
    pub is_held: bool,
}

/// One spout's part of an [`Intent`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredInput {
    /// The spout's splits, encoded.
    pub splits: Blob,
    pub moves: Moves,
    /// Warnings about input that was lost before it could be read.
    pub gaps: Vec<String>,
    #[serde(rename = "pace")]
    pub watermark_inputs: WatermarkInputs,
}
