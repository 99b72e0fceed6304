//! What a job would do with the state that is there, worked out without writing.

use super::dataflow::Parts;
use super::{catalog, letters, upgrade};
use crate::changelog::ledger::{Catalog, Item};

/// What becomes of a spout's position, a state or an output.
#[derive(Debug, PartialEq)]
pub enum Fate {
    /// It goes on from where it is.
    Kept,
    /// It starts empty.
    New,
    /// The job has no use for what is there, and runs only with `--drop-state`.
    Dropped,
    /// The job is refused, for this reason.
    Refused(String),
}

/// Each thing that has a name: its kind, that name, and its fate.
pub(crate) fn preview(parts: &Parts, before: &Catalog) -> Vec<(&'static str, String, Fate)> {
    let mut old = before.items.clone();
    let mut fates = Vec::from_iter(catalog::items(parts, 0).map(|(name, item)| {
        let fate = match (old.remove(name), &item) {
            (None, _) => Fate::New,
            _ if upgrade::can_start_anew(name, before, &item) => Fate::Dropped,
            (Some(Item::State { shape: was, .. }), Item::State { shape, .. }) => {
                upgrade::expect_same_meaning(name, &was, shape)
                    .map_or_else(|error| Fate::Refused(error.to_string()), |()| Fate::Kept)
            }
            (Some(was), _) if catalog::is_same(&was, &item) => Fate::Kept,
            (Some(was), _) => Fate::Refused(catalog::changed(name, &was, &item).to_string()),
        };
        (catalog::kind(&item), name.clone(), fate)
    }));
    old.retain(|name, item| {
        !name.starts_with(letters::PREFIX) && !matches!(item, Item::Export { .. })
    });
    fates.extend(old.into_iter().map(|(name, item)| (catalog::kind(&item), name, Fate::Dropped)));
    // What a state keeps for itself goes with it.
    fates.retain(|(_, name, _)| !name.contains('.'));
    fates
}
