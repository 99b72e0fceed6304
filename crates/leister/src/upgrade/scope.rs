//! What a changed job must recompute, and from what.
//!
//! A changed state needs all that its inputs have ever given. Those come from the spouts' history,
//! through the steps upstream, whose states are rebuilt on the way. Every state downstream of a
//! rebuilt one is rebuilt too, since it must hold exactly the rows that will later be retracted.

use super::change::Change;
use super::walk::Nodes;
use crate::changelog::catalog::owner_of;
use crate::changelog::identity::StateIdentity;
use crate::changelog::recomputation::Recomputation;
use crate::connector::spout::History;
use crate::dataflow::Dataflow;
use crate::dataflow::stage::Source;
use crate::error::Result;
use crate::event_time::watermarks::Measure;
use crate::state::dead_letters::SINK_PREFIX;
use std::collections::{BTreeMap, BTreeSet};
use xxhash_rust::xxh3::xxh3_64;

/// One way to recompute a job.
pub(super) struct Scope {
    pub recomputation: Recomputation,
    /// The nodes that it runs.
    pub nodes: Nodes,
    /// Those of them that feed an output which the old job has appended to.
    pub appending: Nodes,
}

/// The nodes that `recomputation` runs.
pub(super) fn nodes_of(dataflow: &Dataflow, recomputation: &Recomputation) -> Nodes {
    let mut targets = dataflow.keepers(recomputation.states.keys());
    targets.extend(dataflow.appended_sinks(|sink| recomputation.new_sinks.contains(sink)));
    let feeds = dataflow.parts.result_feeds.iter();
    let cuts = feeds.filter(|feed| recomputation.sources.contains_key(&feed.state));
    dataflow.upstream(&targets, &cuts.map(|feed| feed.node).collect())
}

/// The node of the spout with this index, and all nodes that it feeds.
fn fed_by(dataflow: &Dataflow, spout: usize) -> Nodes {
    let stages = dataflow.stages.iter();
    let own = stages.filter(|stage| matches!(stage.source, Source::Spout(at) if at == spout));
    dataflow.downstream(&own.map(|stage| stage.node).collect())
}

/// Whether the changes of a spout only keep a table current in which a stream looks rows up. If they
/// were passed on too, the step that keeps their rows would offer those to a recomputation.
fn is_only_looked_up(dataflow: &Dataflow, spout: usize) -> bool {
    let streams = dataflow.parts.loaded_first.iter().filter(|&&(table, _)| table == spout);
    let joined = Nodes::from_iter(streams.flat_map(|&(_, stream)| fed_by(dataflow, stream)));
    let alone = &fed_by(dataflow, spout) - &joined;
    !joined.is_empty() && !dataflow.parts.result_feeds.iter().any(|feed| alone.contains(&feed.node))
}

impl Change<'_> {
    /// Whether any of the `changed` states, or a new sink, would miss records that have been read.
    pub fn misses_history(&self, changed: &BTreeSet<String>) -> bool {
        let dataflow = self.request.dataflow;
        let mut targets = dataflow.keepers(changed);
        targets.extend(dataflow.appended_sinks(|own| self.is_generated(own) && self.is_new(own)));
        let spouts = dataflow.spouts_among(&dataflow.upstream(&targets, &Nodes::new()));
        self.is_used() && spouts.iter().any(|&spout| !self.is_new(&self.parts.spouts[spout].name))
    }

    /// The recomputation of the `changed` states from the spouts' history.
    pub fn scope_by_history(&self, changed: &BTreeSet<String>) -> Scope {
        self.scope(changed, false, &BTreeSet::new())
    }

    /// The recomputation of the `changed` states from states that are kept, if those are enough.
    pub fn scope_by_states(&self, changed: &BTreeSet<String>) -> Option<Scope> {
        Some(self.scope(changed, true, &BTreeSet::new()))
            .filter(|scope| scope.recomputation.spouts.is_empty())
    }

    /// The recomputation of the `changed` states from the states that are kept, and for the rest
    /// from the spouts: from their history, or else from their current rows.
    pub fn scope_by_both(&self, changed: &BTreeSet<String>) -> Result<Scope> {
        let dataflow = self.request.dataflow;
        // An old output that is appended to would miss the changes that a new start passes over.
        let is_old = |sink: &String| !self.is_new(sink) && !sink.starts_with(SINK_PREFIX);
        let mut old_outputs = dataflow.appended_sinks(is_old);
        old_outputs.extend(self.parts.external_nodes.keys());
        let mut appending = dataflow.spouts_among(&dataflow.upstream(&old_outputs, &Nodes::new()));
        appending.retain(|&spout| !is_only_looked_up(dataflow, spout));
        let mut restarted = BTreeSet::new();
        loop {
            let scope = self.scope(changed, true, &restarted);
            let count = restarted.len();
            for spout in dataflow.spouts_among(&scope.nodes) {
                if !appending.contains(&spout)
                    && matches!(self.history(spout)?, History::CurrentRows(_))
                {
                    restarted.insert(spout);
                }
            }
            if restarted.len() == count {
                return Ok(scope);
            }
        }
    }

    /// The spouts with the indexes `restarted` are read as if they were new.
    fn scope(
        &self,
        changed: &BTreeSet<String>,
        uses_states: bool,
        restarted: &BTreeSet<usize>,
    ) -> Scope {
        let dataflow = self.request.dataflow;
        let parts = self.parts;
        let sinks = parts.sinks.iter().map(|sink| &sink.name);
        let new_sinks = sinks.filter(|sink| self.is_new(sink) && !sink.starts_with(SINK_PREFIX));
        let new_sinks = BTreeSet::from_iter(new_sinks.cloned());
        let stateful = Nodes::from_iter(parts.keepers.values().copied());
        let mut rebuilt = dataflow.keepers(changed);
        // A new spout keeps the positions that its shadow reaches, so all that is new must take part.
        let new_steps = stateful
            .iter()
            .filter(|&&node| dataflow.states_among(&[node].into()).all(|state| self.is_new(state)));
        rebuilt.extend(new_steps);
        for &spout in restarted {
            rebuilt.extend(&fed_by(dataflow, spout) & &stateful);
        }
        let sink_nodes = dataflow.appended_sinks(|sink| new_sinks.contains(sink));
        let mut old_outputs = dataflow.appended_sinks(|sink| !new_sinks.contains(sink));
        old_outputs.extend(parts.external_nodes.keys());
        let appending = dataflow.upstream(&old_outputs, &Nodes::new());
        let passed_on = dataflow.spouts_among(&dataflow.upstream(&old_outputs, &stateful));
        loop {
            let affected = dataflow.downstream(&rebuilt);
            let feeds = parts.result_feeds.iter();
            let feeds =
                Vec::from_iter(feeds.filter(|own| uses_states && !affected.contains(&own.node)));
            let cuts = feeds.iter().map(|feed| feed.node).collect();
            let nodes = dataflow.upstream(&(&rebuilt | &sink_nodes), &cuts);
            let needed = &(&nodes | &affected) & &stateful;
            if needed != rebuilt {
                rebuilt = needed;
                continue;
            }
            let is_read =
                |node: usize| nodes.iter().any(|&own| dataflow.inputs[own].contains(&node));
            let sources = feeds.iter().filter(|feed| is_read(feed.node)).filter_map(|feed| {
                Some((feed.state.clone(), self.matched.catalog.state_id(&feed.state).ok()?))
            });
            let spouts = dataflow.spouts_among(&nodes).into_iter().map(|at| {
                let end = self.history_end(at, passed_on.contains(&at));
                (parts.spouts[at].name.clone(), end.filter(|_| !restarted.contains(&at)))
            });
            let appending = &nodes & &appending;
            let appending_steps = dataflow.timed_steps_among(&appending, Measure::EventTime);
            let recomputation = Recomputation {
                states: self.fingerprints(&rebuilt),
                spouts: spouts.collect(),
                locations: self.new_locations(),
                sources: sources.collect(),
                predecessors: self.predecessors(&nodes),
                appending_steps: appending_steps.into_iter().collect(),
                new_sinks,
            };
            return Scope { recomputation, nodes, appending };
        }
    }

    /// The name of the positions at which the history of a spout ends. `is_passed_on` says that its
    /// records go straight to an old output. No shadow writes there, so a new one has no history.
    fn history_end(&self, spout: usize, is_passed_on: bool) -> Option<String> {
        let name = &self.parts.spouts[spout].name;
        let is_lookup_table = self.parts.loaded_first.iter().any(|&(table, _)| table == spout);
        self.stored_spout(name).or_else(|| (is_passed_on && !is_lookup_table).then(|| name.clone()))
    }

    /// The locations of the job's new spouts and sinks.
    fn new_locations(&self) -> BTreeMap<String, String> {
        let spouts = self.parts.spouts.iter().map(|own| (own.name.clone(), own.part.location()));
        let sinks = self.parts.sinks.iter().map(|own| (own.name.clone(), own.part.location()));
        let is_new = |name: &str| self.is_new(name) && !name.starts_with(SINK_PREFIX);
        spouts.chain(sinks).filter(|(name, _)| is_new(name)).collect()
    }

    /// For each step among `nodes` that goes by event time, the old step whose place it takes: the one
    /// that stood there in front of the same sink, or else the one of its name.
    fn predecessors(&self, nodes: &Nodes) -> BTreeMap<String, String> {
        let dataflow = self.request.dataflow;
        let steps = dataflow.timed_steps_among(nodes, Measure::EventTime);
        let mut predecessors =
            BTreeMap::from_iter(steps.iter().map(|step| (step.clone(), self.stored_name(step))));
        for (sink, now) in dataflow.timed_steps_by_sink() {
            let Some(before) = self.stored.timed_steps.get(&sink) else { continue };
            let by_name = Vec::from_iter(now.iter().map(|step| self.stored_name(step)));
            let gone = before.iter().rev().filter(|old| !by_name.contains(old));
            let come = now.iter().rev().filter(|new| !before.contains(&self.stored_name(new)));
            for (new, old) in come.zip(gone).filter(|(new, _)| steps.contains(new)) {
                predecessors.insert(new.clone(), old.clone());
            }
        }
        predecessors
    }

    /// The states of `nodes`, each with a hash of all that its rows depend on.
    fn fingerprints(&self, nodes: &Nodes) -> BTreeMap<String, u64> {
        let names = BTreeSet::from_iter(self.request.dataflow.states_among(nodes));
        let states = self.parts.states.iter().filter(|state| names.contains(&state.name));
        let fingerprints = states.map(|state| {
            let identity = self.parts.identities.get(owner_of(&state.name));
            let identity = identity.map(StateIdentity::compared_text).unwrap_or_default();
            let shape = serde_json::to_string(&state.part.shape).unwrap_or_default();
            (state.name.clone(), xxh3_64((identity + &shape).as_bytes()))
        });
        fingerprints.collect()
    }
}
