//! A job beside what its state remembers: which of its spouts, states and outputs are new or changed.

use super::matching::{LostState, Matched, match_states};
use super::spout_names;
use crate::changelog::catalog::{Catalog, is_shadow, owner_of};
use crate::changelog::commit::Positions;
use crate::changelog::metadata::JobMetadata;
use crate::changelog::shape::Shape;
use crate::connector::spout::History;
use crate::dataflow::Dataflow;
use crate::dataflow::parts::{Named, Parts, StateForm};
use crate::error::Result;
use crate::options::Options;
use std::collections::{BTreeMap, BTreeSet};

/// A job that is to start on some stored state.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub dataflow: &'a Dataflow,
    pub options: &'a Options,
    /// Asks the spout with this index whether it can read again up to these positions.
    pub history: &'a dyn Fn(usize, &Positions) -> Result<History>,
    /// Whether to read the history even where kept states could stand in for it. Only the history can
    /// be read while the old job runs.
    pub prefers_history: bool,
    /// Whether the stored recomputation has been run to its end.
    pub has_caught_up: bool,
    /// Whether no job will start, so that no server may be asked about an output.
    pub is_preview: bool,
}

pub(super) struct Change<'a> {
    pub request: Request<'a>,
    pub parts: &'a Parts,
    pub metadata: &'a JobMetadata,
    /// The stored catalog, without what a recomputation has added to it.
    pub stored: Catalog,
    /// The same under the names that the job has now, and without the lost states.
    pub matched: Matched,
    /// The spouts that read what a stored one of another name did, each with that name.
    pub renamed_spouts: BTreeMap<String, String>,
    /// Those that cannot go on from that one's positions, since it has had dead letters replayed.
    pub stranded_spouts: BTreeMap<String, String>,
}

impl<'a> Change<'a> {
    pub fn new(request: Request<'a>, metadata: &'a JobMetadata) -> Self {
        let parts = &request.dataflow.parts;
        let mut stored = metadata.catalog.clone();
        let new_sinks = stored.recomputation.take().unwrap_or_default().new_sinks;
        stored.items.retain(|name, _| !is_shadow(name) && !new_sinks.contains(name));
        stored.renamed_spouts.clear();
        let mut matched = match_states(parts, &stored);
        let pairs = spout_names::predecessors(request.dataflow, &stored, request.options);
        // Replayed dead letters are found by their spout's name.
        let (renamed_spouts, stranded_spouts): (BTreeMap<_, _>, _) =
            pairs.into_iter().partition(|(_, old)| metadata.replays.of(old).is_none());
        for (new, old) in &renamed_spouts {
            matched.catalog.items.insert(new.clone(), stored.items[old].clone());
            if !spout_names::has_spout(parts, old) {
                matched.catalog.items.remove(old);
            }
        }
        Self { request, parts, metadata, stored, matched, renamed_spouts, stranded_spouts }
    }

    /// Whether anything has been written. Until then a job may change freely, so that a first run
    /// with a wrong path is harmless.
    pub fn is_used(&self) -> bool {
        self.metadata.txid > 0 || self.metadata.bound
    }

    /// Whether the stored job has nothing of this name.
    pub fn is_new(&self, name: &str) -> bool {
        !self.matched.catalog.items.contains_key(name)
    }

    /// The name under which the positions of the job's spout `name` are stored, unless it is new.
    pub fn stored_spout(&self, name: &str) -> Option<String> {
        let stored = self.renamed_spouts.get(name).map_or(name, |old| old);
        (!self.is_new(name)).then(|| stored.to_owned())
    }

    /// Whether the spout with this index can read again all that the job has read of it.
    pub fn history(&self, spout: usize) -> Result<History> {
        let Some(stored) = self.stored_spout(&self.parts.spouts[spout].name) else {
            return Ok(History::Whole { amount: 0, unit: "records" });
        };
        let none = Positions::new();
        (self.request.history)(spout, self.metadata.positions.get(&stored).unwrap_or(&none))
    }

    /// Whether all the spouts with these indexes have their whole history.
    pub fn has_history(&self, spouts: impl IntoIterator<Item = usize>) -> Result<bool> {
        for spout in spouts {
            if !matches!(self.history(spout)?, History::Whole { .. }) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The lost state that the job's state or step `name` takes the place of.
    pub fn replaced_by(&self, name: &str) -> Option<&LostState> {
        // In format 1 a name ended in a hash.
        let had_hash = |lost: &str| {
            !self.stored.has_identities && lost.rsplit_once('-').is_some_and(|(own, _)| own == name)
        };
        self.matched.lost.iter().find(|lost| lost.name == name || had_hash(&lost.name))
    }

    /// The stored name of the job's state or step `name`, or of the one that it takes the place of.
    pub fn stored_name(&self, name: &str) -> String {
        let mut owners = self.stored.states().map(|(state, _)| owner_of(state));
        let renames = &self.matched.renames;
        let kept = owners.find(|owner| renames.apply(owner).is_some_and(|new| new == name));
        kept.or(self.replaced_by(name).map(|lost| &*lost.name)).unwrap_or(name).to_owned()
    }

    /// The states whose meaning is new or changed.
    pub fn changed_states(&self) -> BTreeSet<String> {
        let kept = BTreeSet::from_iter(self.matched.catalog.states().map(|(own, _)| owner_of(own)));
        let is_edited = self.is_edited();
        let is_changed = |Named { name, part }: &&Named<StateForm>| {
            let version = part.shape.version;
            match self.matched.catalog.state(name) {
                Ok(_) if self.lacks_expired_rows(name, &part.shape) => true,
                Ok((_, old)) => {
                    old.version != version && !part.migrations.contains_key(&old.version)
                }
                Err(_) if self.parts.identities.contains_key(owner_of(name)) => {
                    is_edited && !kept.contains(owner_of(name))
                }
                Err(_) => version > 0,
            }
        };
        self.parts.states.iter().filter(is_changed).map(|state| state.name.clone()).collect()
    }

    /// Whether the generated state `name` has had a time to live, and now has a `shape` with none.
    fn lacks_expired_rows(&self, name: &str, shape: &Shape) -> bool {
        let had_ttl = self.matched.catalog.state(name).is_ok_and(|(_, old)| old.ttl.is_some());
        had_ttl && shape.ttl.is_none() && self.parts.identities.contains_key(owner_of(name))
    }

    /// Whether a state that is not stored comes from an edit. If the stored job is of format 1, it
    /// may instead be one that the same job did not have in that format.
    fn is_edited(&self) -> bool {
        let Parts { sinks, exports, views, .. } = self.parts;
        let mut outputs = sinks.iter().map(|sink| &sink.name).filter(|own| self.is_generated(own));
        self.stored.has_identities
            || !self.matched.lost.is_empty()
            || outputs.any(|name| self.is_new(name))
            || exports.iter().map(|export| &export.name).chain(views).any(|name| self.is_new(name))
    }

    pub fn is_generated(&self, name: &str) -> bool {
        self.parts.generated.contains(name)
    }
}
