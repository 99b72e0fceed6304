//! `--rehearse`: which jobs can be rehearsed, and how their views and exports would change.

use super::rehearsed_outputs::print;
use super::shared::Shared;
use crate::changelog::catalog::{Catalog, StateId, is_shadow};
use crate::dataflow::Dataflow;
use crate::error::{Error, Result};
use crate::state::View;
use crate::state_tools::difference::Difference;
use std::sync::Arc;

/// The rows that a rehearsal starts with.
pub(crate) struct Baseline {
    view: Arc<View>,
    /// The stored states, under the names of the job that has written them.
    catalog: Catalog,
}

impl Baseline {
    pub fn of(shared: &Shared) -> Self {
        Self { view: shared.storage.view(), catalog: shared.catalog.clone() }
    }

    /// Prints how the rows of each export and view of `shared` differ from these.
    #[cfg_attr(not(feature = "app"), allow(dead_code))]
    pub fn print_differences(&self, shared: &Shared) -> Result<()> {
        let parts = &shared.dataflow.parts;
        for export in &parts.exports {
            let show = |row: Difference| export.part.show(row.key, row.value);
            self.print_state(shared, &export.name, export.part.state(), show)?;
        }
        parts
            .views
            .iter()
            .try_for_each(|name| self.print_state(shared, name, name, |row| row.json()))
    }

    /// Prints the differences in `state`, which the output `name` shows.
    fn print_state(
        &self,
        shared: &Shared,
        name: &str,
        state: &str,
        show: impl Fn(Difference) -> Result<String>,
    ) -> Result<()> {
        let id = shared.state_id(state)?;
        let is_kept = self.catalog.states().any(|(_, stored)| stored == id && !self.is_shadow(id));
        // In format 1 a name ended in a hash.
        let is_predecessor = |stored: &str| {
            stored == state
                || (!self.catalog.has_identities
                    && stored.rsplit_once('-').is_some_and(|(own, _)| own == state))
        };
        let predecessor = self.catalog.states().find(|(stored, _)| is_predecessor(stored));
        let mut id_before = if is_kept { Some(id) } else { predecessor.map(|(_, id)| id) };
        let has_other_type = row_type(&self.catalog, state) != row_type(&shared.catalog, state);
        if !is_kept && has_other_type && id_before.take().is_some() {
            print(name, "- all earlier rows, since its columns change")?;
        }
        // Rows that go with no recomputation are gone before the job starts, and cannot be listed.
        let may_drop = shared.options.from_now || !shared.options.dropped.is_empty();
        if may_drop && is_kept && self.view.scan(id, &[], None)?.row().is_none() {
            print(name, "- any earlier rows, since its state starts empty")?;
        }
        self.view.differences(id_before, &shared.storage.view(), id, |row| {
            let sign = row.sign;
            print(name, &format!("{sign} {}", show(row)?))
        })
    }

    fn is_shadow(&self, id: StateId) -> bool {
        self.catalog.states().any(|(name, stored)| stored == id && is_shadow(name))
    }
}

fn row_type<'a>(catalog: &'a Catalog, state: &str) -> Option<&'a str> {
    catalog.identities.get(state)?.row_type()
}

/// Refuses a job that has effects other than its sinks and exports, since a rehearsal cannot
/// prevent those.
#[cfg_attr(not(feature = "app"), allow(dead_code))]
pub(crate) fn expect_harmless(dataflow: &Dataflow) -> Result<()> {
    use crate::connector::spout::Replay::{AtLeastOnce, AtMostOnce};
    let mut spouts = dataflow.parts.spouts.iter();
    if let Some(spout) =
        spouts.find(|spout| matches!(spout.part.replay(), AtLeastOnce | AtMostOnce))
    {
        return Err(Error::usage(format!(
            "--rehearse would take records from the spout {:?} for good; rehearse on a file or a log",
            spout.name
        )));
    }
    dataflow.external_writers.first().map_or(Ok(()), |name| {
        Err(Error::usage(format!(
            "--rehearse cannot keep {name:?} from writing to its database; run the job on a \
             restored savepoint, with a copy of that database"
        )))
    })
}
