//! What the catalog records about a recomputation: rebuilding the states of a changed job from the
//! job's history.
//!
//! Each state is rebuilt in a *shadow*, a second state whose name begins with `~`. Each input is read
//! again by a shadow spout, with positions of its own. The job's other states and positions stay as
//! they are, so the old job can go on at any time. One catalog entry, the *switch*, then gives the
//! shadows their real names.

use super::names::{StateId, is_shadow, original_of, owner_of};
use crate::codec::value::Blob;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// What a recomputation rebuilds, and from what. It is resumed only by a job that needs an equal one.
///
/// Its keys are the names that the changed job has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Recomputation {
    /// The states that have a shadow, each with a hash of its identity and shape.
    pub states: BTreeMap<String, u64>,
    /// The sinks that the old job does not have.
    pub new_sinks: BTreeSet<String>,
    /// The spouts that have a shadow, each with the stored spout whose positions end its history. A
    /// new spout, or one that begins anew, has none, and is read to its present end. If the job itself
    /// must read all of a new one, it has its own name, under which no positions are stored.
    pub spouts: BTreeMap<String, Option<String>>,
    /// The locations of the spouts and sinks that the old job does not have.
    pub locations: BTreeMap<String, String>,
    /// The states that are kept, and whose rows stand in for the history.
    pub sources: BTreeMap<String, StateId>,
    /// For each step that goes by event time: the old job's step whose watermark it must not pass, if
    /// the old job has such a step.
    pub predecessors: BTreeMap<String, String>,
    /// The steps that feed an output which the old job has appended to. They end at exactly their
    /// predecessor's watermark, so that the output neither misses a window nor gets one twice.
    pub appending_steps: BTreeSet<String>,
}

impl Recomputation {
    /// The names of what it fills, for users.
    pub fn describe(&self) -> String {
        let states = self.states.keys().map(|state| owner_of(state));
        let names = BTreeSet::from_iter(states.chain(self.new_sinks.iter().map(String::as_str)));
        Vec::from_iter(names).join(", ")
    }

    /// Whether `spout` is the one that reads a state in `sources`. It is named as that state's shadow.
    pub fn has_scan(&self, spout: &str) -> bool {
        original_of(spout).is_some_and(|state| self.sources.contains_key(state))
    }
}

/// The work of sending a keyed table in another system the rows that a switch has changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Correction {
    /// The name under which its position is stored.
    pub spout: String,
    /// The states that record what the table may still hold. `None` stands for an empty table.
    pub earlier: Vec<Option<StateId>>,
}

/// How far a spout has read the rows of a state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ScanPosition {
    /// The stored key to go on from.
    pub next: Blob,
    pub is_done: bool,
}

impl ScanPosition {
    /// The name of the one partition of such a spout.
    pub const PARTITION: &str = "rows";
}

/// Removes the shadows from `map`, and returns them under their real names.
pub(super) fn take_shadows<T>(map: &mut BTreeMap<String, T>) -> BTreeMap<String, T> {
    let shadows = map.extract_if(.., |name, _| is_shadow(name));
    shadows.filter_map(|(name, value)| Some((original_of(&name)?.to_owned(), value))).collect()
}
