//! The named parts of a job: its spouts, sinks, exports and states.

use super::cache_share::CacheShare;
use super::sinks::AnySink;
use super::spouts::AnySpout;
use crate::changelog::catalog::{StateId, owner_of};
use crate::changelog::identity::StateIdentity;
use crate::changelog::shape::Shape;
use crate::connector::outside::StateContext;
use crate::disk::Disk;
use crate::error::Result;
use crate::event_time::watermarks::{TimeRules, TimedStep};
use crate::files::ExportContext;
use crate::state::View;
use crate::state::migrate::Convert;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// The things in a job that have a name of their own, under which their state is kept.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    pub spouts: Vec<Named<dyn AnySpout>>,
    pub sinks: Vec<Named<dyn AnySink>>,
    pub exports: Vec<Named<dyn AnyExport>>,
    pub states: Vec<Named<StateForm>>,
    /// By name, the identities that a front end has given. Some of those steps may keep no state.
    pub identities: BTreeMap<String, StateIdentity>,
    /// By sink that logs the changes of a result, a hash of that result's identity.
    pub logged_results: BTreeMap<String, u64>,
    /// The states that are outputs in themselves.
    pub views: Vec<String>,
    /// The states that a rewind leaves as they are.
    pub exempt_states: Vec<String>,
    pub external_states: Vec<Named<CheckExternal>>,
    /// By the index of the spout.
    pub time_rules: BTreeMap<usize, TimeRules>,
    pub timed_steps: Vec<TimedStep>,
    /// Pairs of spouts: the second gives nothing until the first has been read to its end.
    pub loaded_first: Vec<(usize, usize)>,
    pub cache_shares: Vec<CacheShare>,
    /// The node of each sink.
    pub sink_nodes: Vec<usize>,
    /// By sink, the spouts and timed steps whose event time reaches it.
    pub sink_times: BTreeMap<String, TimedStep>,
    /// The node that keeps each state, by the state's name.
    pub keepers: BTreeMap<String, usize>,
    /// The nodes that write to an external state, each with that state's name.
    pub external_nodes: BTreeMap<usize, String>,
    /// The names that a front end such as SQL has given.
    pub generated: BTreeSet<String>,
    /// The states from which a recomputation can get all that a node has emitted.
    pub result_feeds: Vec<StateFeed>,
    /// The states that record what a keyed table in another system has been sent.
    pub correction_feeds: Vec<StateFeed>,
}

/// A way to give the readers of `node` records that are made from the rows of a state.
#[derive(Clone)]
pub(crate) struct StateFeed {
    pub state: String,
    pub node: usize,
    pub make_spout: Arc<MakeScan>,
}

/// Makes a spout that reads the rows of a state. Given the earlier states of a
/// [`Correction`](crate::changelog::recomputation::Correction), it marks the keys that differ.
pub(crate) type MakeScan = dyn Fn(StateId, Vec<Option<StateId>>) -> Arc<dyn AnySpout> + Send + Sync;

impl Parts {
    /// The names of the spouts that cannot take their dead letters back.
    pub fn spouts_without_replay(&self) -> BTreeSet<String> {
        let spouts = self.spouts.iter().filter(|spout| !spout.part.takes_dead_letters());
        spouts.map(|spout| spout.name.clone()).collect()
    }

    /// The identities of the states that the job has.
    pub fn used_identities(&self) -> BTreeMap<String, StateIdentity> {
        let mut identities = self.identities.clone();
        identities.retain(|name, _| self.states.iter().any(|state| owner_of(&state.name) == name));
        identities
    }
}

/// A part of a job, with its name.
pub(crate) struct Named<T: ?Sized> {
    pub name: String,
    pub part: Arc<T>,
}

impl<T: ?Sized> Clone for Named<T> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), part: self.part.clone() }
    }
}

pub(crate) type CheckExternal = dyn Fn(&StateContext) -> Result<()> + Send + Sync;

pub(crate) trait AnyExport: Send + Sync {
    /// The name of the state whose rows it writes.
    fn state(&self) -> &str;
    fn location(&self) -> String;
    fn claim(&self, name: &str, replace: bool, disk: &Disk) -> Result<()>;
    /// Returns how many rows it wrote.
    fn write(&self, name: &str, view: &View, state: StateId, context: ExportContext)
    -> Result<u64>;
    /// What it would write for one stored row.
    fn show(&self, key: &[u8], value: &[u8]) -> Result<String>;
}

pub(crate) type CheckRow = Box<dyn Fn(&[u8], &[u8]) -> Result<()> + Send + Sync>;

/// What the job expects of a state's rows.
pub(crate) struct StateForm {
    pub shape: Shape,
    /// The names of its Rust types. They only tell when to check the rows again.
    pub types: &'static str,
    /// Says whether a stored key and value fit those types. A schedule has none.
    pub check: Option<CheckRow>,
    /// From each earlier version to this one.
    pub migrations: BTreeMap<u32, Convert>,
}
