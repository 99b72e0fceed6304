//! Deciding how a job starts on its stored state: as it is, with a recomputation, or not at all.
//! Nothing is written here.

use super::catalog::{Replaced, next_state_id};
use super::change::{Change, Request};
use super::refusals::{Refusals, Remedy};
use super::scope::Scope;
use super::states;
use crate::changelog::catalog::{Catalog, Item, is_shadow, owner_of, shadow_of};
use crate::changelog::metadata::JobMetadata;
use crate::changelog::recomputation::Recomputation;
use crate::connector::spout::History;
use crate::error::Result;
use crate::event_time::watermarks::Measure;
use crate::state::dead_letters::SINK_PREFIX;
use crate::state::migrate::Migration;
use std::collections::BTreeSet;

/// How a job starts.
pub(crate) struct Upgrade {
    pub catalog: Catalog,
    pub migrations: Vec<Migration>,
    /// Whether the job must first run the recomputation in `catalog`. The catalog is then the stored
    /// one, with shadows.
    pub recomputes: bool,
}

/// All that has been found out about a changed job.
pub(super) struct Findings {
    /// The states whose meaning is new or changed.
    pub changed: BTreeSet<String>,
    pub scope: Option<Scope>,
    /// The catalog with which the job itself will run, after any recomputation.
    pub catalog: Catalog,
    pub migrations: Vec<Migration>,
    pub refusals: Refusals,
}

/// Compares the job with `metadata`. It fails with every reason why the job cannot start.
pub(crate) fn decide(request: Request, metadata: &JobMetadata) -> Result<Upgrade> {
    let change = Change::new(request, metadata);
    let Findings { changed, scope, catalog, migrations, refusals } = change.examine()?;
    refusals.expect_none()?;
    if request.options.from_now && !changed.is_empty() && change.misses_history(&changed) {
        let names = BTreeSet::from_iter(changed.iter().map(|state| owner_of(state)));
        let names = Vec::from_iter(names).join(", ");
        tracing::warn!("--from-now: these states start empty, as do those that they feed: {names}");
    }
    match scope.filter(|scope| !change.is_complete(scope)) {
        Some(Scope { recomputation, .. }) => Ok(Upgrade {
            catalog: change.with_shadows(recomputation, &catalog)?,
            migrations: Vec::new(),
            recomputes: true,
        }),
        None => {
            change.warn_of_idle_flags();
            Ok(Upgrade { catalog, migrations, recomputes: false })
        }
    }
}

impl Change<'_> {
    pub(super) fn examine(&self) -> Result<Findings> {
        let Request { dataflow, options, .. } = self.request;
        let mut refusals = Refusals::default();
        let changed = self.changed_states();
        let scope = (!options.from_now && self.misses_history(&changed))
            .then(|| self.choose_scope(&changed, &mut refusals))
            .transpose()?;
        let resumed = scope.as_ref().filter(|scope| self.has_begun(scope));

        let replaced: Replaced = match &scope {
            Some(scope) => {
                let shadow = |name| self.metadata.catalog.state_id(&shadow_of(name)).ok();
                let names = scope.recomputation.states.keys();
                names.map(|name| (name.clone(), resumed.and_then(|_| shadow(name)))).collect()
            }
            // A table that is not corrected still holds what it has been sent.
            None => {
                let sent = |name| self.sent_before(name).filter(|_| options.from_now);
                let mut nodes = dataflow.keepers(&changed);
                if options.from_now {
                    // An emptied state retracts none of its rows from the states that it has fed.
                    let fed = dataflow.downstream(&nodes);
                    let is_generated =
                        |name: &&String| self.parts.identities.contains_key(owner_of(name));
                    nodes
                        .extend(dataflow.keepers(dataflow.states_among(&fed).filter(is_generated)));
                }
                dataflow.states_among(&nodes).map(|name| (name.clone(), sent(name))).collect()
            }
        };
        let claimed = resumed.map(|own| own.recomputation.new_sinks.clone()).unwrap_or_default();
        let mut catalog = self.reconcile(&replaced, &claimed, &mut refusals)?;
        catalog.corrections = self.corrections(&catalog, scope.is_some());
        catalog.switches += u64::from(scope.is_some());
        if resumed.is_none() {
            self.set_aside_recomputation(scope.is_some(), &mut catalog, &mut refusals);
        }
        let before = &self.matched.catalog;
        let migrations = states::migrations(self.parts, before, &catalog, &mut refusals)?;
        Ok(Findings { changed, scope, catalog, migrations, refusals })
    }

    fn has_begun(&self, scope: &Scope) -> bool {
        self.metadata.catalog.recomputation.as_ref() == Some(&scope.recomputation)
    }

    fn is_complete(&self, scope: &Scope) -> bool {
        self.request.has_caught_up && self.has_begun(scope)
    }

    /// Chooses between the history and the states that are kept, and says what stands against it.
    fn choose_scope(&self, changed: &BTreeSet<String>, refusals: &mut Refusals) -> Result<Scope> {
        let by_history = self.scope_by_history(changed);
        let spouts = self.request.dataflow.spouts_among(&by_history.nodes);
        let wants_history = self.request.prefers_history || self.has_begun(&by_history);
        let scope = match self.scope_by_states(changed) {
            Some(by_states) if self.has_begun(&by_states) => by_states,
            Some(by_states) if !wants_history || !self.has_history(spouts.clone())? => by_states,
            _ => {
                // Kept states stand in for a history that has gone, as far as they can.
                let is_whole = self.has_history(spouts)?;
                let scope = if is_whole { by_history } else { self.scope_by_both(changed)? };
                for spout in self.request.dataflow.spouts_among(&scope.nodes) {
                    self.check_history(spout, &scope.recomputation, refusals)?;
                }
                scope
            }
        };
        for (node, state) in &self.parts.external_nodes {
            if scope.nodes.contains(node) {
                let reason = format!(
                    "a state that has changed is fed by the outside state {state:?}, which would \
                     take the input a second time"
                );
                refusals.add(state, reason, Remedy::FromNow);
            }
        }
        for step in self.request.dataflow.timed_steps_among(&scope.appending, Measure::Clock) {
            let reason = format!(
                "{step:?} has windows of processing time, so it would append the whole history to \
                 its output again, as one window"
            );
            refusals.add(&step, reason, Remedy::FromNow);
        }
        if self.metadata.bound {
            let reason = "the job ended while it was writing to an outside database; first run it as \
                          it was until it has committed";
            refusals.add(&self.request.dataflow.job, reason, Remedy::InReason);
        }
        Ok(scope)
    }

    fn check_history(
        &self,
        spout: usize,
        recomputation: &Recomputation,
        refusals: &mut Refusals,
    ) -> Result<()> {
        let name = &self.parts.spouts[spout].name;
        if let History::Gone(why) | History::CurrentRows(why) = self.history(spout)?
            && recomputation.spouts.get(name) != Some(&None)
        {
            let what = recomputation.describe();
            let reason = format!("{what} must be computed from all of {name:?}, but {why}");
            refusals.add(name, reason, Remedy::FromNow);
        }
        Ok(())
    }

    /// Deals with a stored recomputation that this job does not go on with.
    ///
    /// It is given up, unless a new sink has had a part of the history. That sink would get the part
    /// again, so the recomputation is kept in `catalog` for a later job if that is possible.
    fn set_aside_recomputation(
        &self,
        is_replaced: bool,
        catalog: &mut Catalog,
        refusals: &mut Refusals,
    ) {
        let stored = &self.metadata.catalog;
        let Some(recomputation) = &stored.recomputation else { return };
        let is_written = |sink: &&String| {
            self.metadata.sinks.contains_key(*sink) && !self.request.options.dropped.contains(sink)
        };
        let written = Vec::from_iter(recomputation.new_sinks.iter().filter(is_written));
        let is_used = |sink: &String| catalog.items.contains_key(sink);
        let can_keep = !is_replaced
            && recomputation.sources.is_empty()
            && !recomputation.new_sinks.iter().any(is_used);
        if can_keep && !written.is_empty() {
            let is_own = |name: &String| is_shadow(name) || recomputation.new_sinks.contains(name);
            catalog.items.extend(stored.items.clone().extract_if(.., |name, _| is_own(name)));
            catalog.recomputation = Some(recomputation.clone());
            return;
        }
        let has_same_target = |sink: &&String| catalog.items.get(*sink) == stored.items.get(*sink);
        for sink in written.into_iter().filter(has_same_target) {
            let reason = format!(
                "the sink {sink:?} has a part of the history from a change that was not finished; \
                 go back to that change, or empty the sink's target first"
            );
            refusals.add(sink, reason, Remedy::DropState);
        }
    }

    /// The stored catalog, with what `recomputation` adds to it. `later` is the job's own catalog.
    fn with_shadows(&self, recomputation: Recomputation, later: &Catalog) -> Result<Catalog> {
        let stored = &self.metadata.catalog;
        let mut catalog = Catalog { renamed_spouts: Default::default(), ..stored.clone() };
        if stored.recomputation.as_ref() != Some(&recomputation) {
            catalog = self.stored.clone();
            for name in recomputation.states.keys() {
                let shape = later.state(name)?.1.clone();
                let id = next_state_id(&mut catalog)?;
                catalog.items.insert(shadow_of(name), Item::State { id, shape });
            }
        }
        for (name, item) in &later.items {
            if recomputation.spouts.contains_key(name) {
                catalog.items.insert(shadow_of(name), item.clone());
            } else if recomputation.new_sinks.contains(name) || name.starts_with(SINK_PREFIX) {
                catalog.items.insert(name.clone(), item.clone());
            }
        }
        Ok(Catalog { recomputation: Some(recomputation), ..catalog })
    }
}
