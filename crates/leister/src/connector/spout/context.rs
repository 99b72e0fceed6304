//! What a spout is told about its job.

use super::keys::{decode_key, encode_key};
use super::origin::DeadLetter;
use crate::changelog::catalog::{StateId, shadow_of};
use crate::changelog::commit::Positions;
use crate::changelog::cursor::Cursor;
use crate::changelog::replays::ReplayedLetter;
use crate::codec::{Data, Key, value};
use crate::error::{Error, Result};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

/// What a spout can know about the run.
#[derive(Clone, Debug)]
pub struct SpoutContext {
    pub(crate) name: String,
    pub(crate) follow: bool,
    pub(crate) keep_open: bool,
    pub(crate) rehearses: bool,
    pub(crate) fresh: bool,
    pub(crate) is_only_run: bool,
    /// Whether the spout is read for a recomputation, whose states and positions are shadows.
    pub(crate) is_shadow: bool,
    pub(crate) buffer_bytes: usize,
    pub(crate) memory_bytes: u64,
    /// The job's state, once that is open.
    pub(crate) state: Option<Weak<dyn CommittedState>>,
    /// The job's state and output folders, absolute, which must never be read as input.
    pub(crate) own_folders: Vec<PathBuf>,
    /// The locations of the job's sinks and changelog that are URLs.
    pub(crate) own_urls: Vec<String>,
    pub(crate) state_folder: PathBuf,
}

impl SpoutContext {
    /// The name under which the topology has the spout.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the job keeps running at the end of its input.
    pub fn follow(&self) -> bool {
        self.follow
    }

    /// Whether the run has `--fresh`, so that what earlier runs left in the source no longer counts.
    pub fn is_fresh(&self) -> bool {
        self.fresh
    }

    /// Whether the run is a rehearsal, in which the spout must leave no trace in its source.
    /// [`Spout::committed`](super::Spout::committed) is then never called.
    pub fn is_rehearsal(&self) -> bool {
        self.rehearses
    }

    /// The spout's share of `--memory`, for input that it fetches ahead of its batches.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// A folder on the job's own disk, for temporary files that have no name. It may not exist yet.
    /// Spouts in one process have the same folder only if they are of one job.
    pub fn scratch_folder(&self) -> &Path {
        &self.state_folder
    }

    /// The [locations](crate::sink::Sink::location) of the job's sinks and of its changelog that are
    /// URLs. A spout must not read those back.
    pub fn own_urls(&self) -> &[String] {
        &self.own_urls
    }

    /// The job's whole `--memory`, for a spout that cannot cut some of its input into batches.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    /// Whether the state is [discarded](crate::Options::temporary_state) after this run, so that the
    /// source need keep nothing for a later one.
    pub fn has_temporary_state(&self) -> bool {
        self.is_only_run
    }

    /// Whether the input counts as complete once this run has read it: neither `--follow` nor
    /// `--keep-open` is given.
    pub fn is_final(&self) -> bool {
        !self.follow && !self.keep_open
    }
}

/// The rows of a job as of its last commit.
pub(crate) trait CommittedState: Send + Sync {
    /// Gives `visit` the stored key of each row of `state`.
    fn each_row(&self, state: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()>;

    /// The stored value of `state` under the stored key `row`.
    fn value(&self, state: &str, row: &[u8]) -> Result<Option<Vec<u8>>>;

    fn has_state(&self, state: &str) -> bool;

    /// As `positions`, but `None` while the last commit is not yet durable and readable.
    fn durable_positions(&self, spout: &str) -> Option<Positions>;

    /// Whether the job has gone back to the start of its run, and reads the input a second time.
    fn is_rereading(&self) -> bool;

    /// The dead letters that have been given back to a spout, whether it has read them or not.
    fn replayed_letters(&self, spout: &str) -> Option<Arc<Vec<ReplayedLetter>>>;

    /// How many recomputations the job has finished.
    fn recomputations(&self) -> u64;

    /// The rows of `state` in their stored order, from the stored key `from` on.
    fn rows(&self, state: StateId, from: &[u8]) -> Result<Box<dyn Cursor>>;

    /// The positions of the spout named `spout`.
    fn positions(&self, spout: &str) -> Positions;
}

impl SpoutContext {
    pub(crate) fn with_state(&self, state: &Weak<impl CommittedState + 'static>) -> Self {
        Self { state: Some(state.clone() as _), ..self.clone() }
    }

    pub(crate) fn recomputations(&self) -> u64 {
        self.committed().map_or(0, |state| state.recomputations())
    }

    pub(crate) fn replayed_letters(&self) -> Option<Arc<Vec<ReplayedLetter>>> {
        self.state.as_ref()?.upgrade()?.replayed_letters(&self.name)
    }

    /// Gives `visit` each dead letter that has been replayed to the spout. A
    /// [second reading](super::Spout::plan_again) must skip their originals.
    pub fn each_replayed(&self, visit: impl FnMut(DeadLetter)) {
        self.replayed_letters().unwrap_or_default().iter().map(DeadLetter).for_each(visit);
    }

    /// Whether the job has [gone back](super::Spout::can_rewind) to where this run began. What
    /// [`committed`](super::Spout::committed) has left in the source since then no longer counts.
    pub fn is_rereading(&self) -> bool {
        self.state.as_ref().and_then(Weak::upgrade).is_some_and(|state| state.is_rereading())
    }

    /// Gives `visit` the key of each committed row of the job's state named `state`. A spout can
    /// call it while it plans, to find the keys that its source no longer has.
    pub fn committed_keys<K: Key>(
        &self,
        state: &str,
        mut visit: impl FnMut(K) -> Result<()>,
    ) -> Result<()> {
        let committed = self.committed()?;
        committed.each_row(&self.fed_state(&*committed, state), &mut |row| visit(decode_key(row)?))
    }

    /// The committed value of `key` in the job's value state named `state`.
    pub fn committed_value<K: Key, V: Data>(&self, state: &str, key: &K) -> Result<Option<V>> {
        let committed = self.committed()?;
        let stored = committed.value(&self.fed_state(&*committed, state), &encode_key(key)?)?;
        stored.map(|bytes| value::decode(&bytes)).transpose()
    }

    /// The committed position of a partition of any of the job's spouts, leaving aside what a
    /// recomputation has read. The outer `None` says to ask again, because a commit is under way. A
    /// position that is returned is durable.
    pub fn committed_position<P: Data>(
        &self,
        spout: &str,
        partition: &str,
    ) -> Result<Option<Option<P>>> {
        let positions = self.committed()?.durable_positions(spout);
        let decode = |all: Positions| all.get(partition).map(|own| value::decode(own)).transpose();
        positions.map(decode).transpose()
    }

    /// Whether `position` is the committed one of this spout's `partition`. The committed rows then
    /// have all its records up to there.
    pub fn has_committed<P: Data + PartialEq>(
        &self,
        partition: &str,
        position: &P,
    ) -> Result<bool> {
        let name = if self.is_shadow { shadow_of(&self.name) } else { self.name.clone() };
        Ok(self.committed_position::<P>(&name, partition)?.flatten().as_ref() == Some(position))
    }

    /// The name under which `state` takes the spout's records in this phase of the run.
    fn fed_state(&self, committed: &dyn CommittedState, state: &str) -> String {
        let shadow =
            Some(shadow_of(state)).filter(|own| self.is_shadow && committed.has_state(own));
        shadow.unwrap_or_else(|| state.to_owned())
    }

    pub(crate) fn committed(&self) -> Result<Arc<dyn CommittedState>> {
        let state = self.state.as_ref().and_then(Weak::upgrade);
        state.ok_or_else(|| Error::failed("the job's state is not open"))
    }
}
