//! Comparing a job with what its state remembers, before anything is written.

use super::dataflow::Parts;
use super::options::Options;
use super::{letters, upgrade};
use crate::changelog::ledger::{Catalog, Item, Ledger};
use crate::error::{Error, Result, contain};
use crate::io::sink::SinkContext;
use crate::state::EXPIRY;
use std::collections::BTreeMap;
use std::mem::discriminant;

pub(super) fn kind(item: &Item) -> &'static str {
    match item {
        Item::Spout { .. } => "spout",
        Item::Sink { .. } => "sink",
        Item::Export { .. } => "export",
        Item::State { .. } => "state",
        Item::OutsideState { .. } => "outside state",
    }
}

fn location(item: &Item) -> Option<&str> {
    match item {
        Item::Spout { location } | Item::Sink { location } | Item::Export { location } => {
            Some(location)
        }
        Item::State { .. } | Item::OutsideState { .. } => None,
    }
}

pub(super) fn is_same(before: &Item, now: &Item) -> bool {
    discriminant(before) == discriminant(now) && location(before) == location(now)
}

/// All that the job names, as if it were new.
pub(super) fn items(parts: &Parts, first_txid: u64) -> impl Iterator<Item = (&String, Item)> {
    let spouts =
        parts.spouts.iter().map(|it| (&it.name, Item::Spout { location: it.part.location() }));
    let sinks =
        parts.sinks.iter().map(|it| (&it.name, Item::Sink { location: it.part.location() }));
    let exports =
        parts.exports.iter().map(|it| (&it.name, Item::Export { location: it.part.location() }));
    let states = parts
        .states
        .iter()
        .map(|it| (&it.name, Item::State { id: 0, shape: it.part.shape.clone() }));
    let outside =
        parts.outside_states.iter().map(move |it| (&it.name, Item::OutsideState { first_txid }));
    spouts.chain(sinks).chain(exports).chain(states).chain(outside)
}

/// The catalog for the job as it is now, unless running it could mislead or lose something.
pub(super) fn reconcile(parts: &Parts, ledger: &Ledger, options: &Options) -> Result<Catalog> {
    let mut catalog = Catalog { items: BTreeMap::new(), ..ledger.catalog };
    // Until something has happened, a run with the wrong path binds nobody.
    let is_used = ledger.txid > 0 || ledger.bound;
    let mut old = ledger.catalog.items.clone();
    for name in &options.dropped {
        if !old.keys().any(|it| {
            it.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        }) {
            tracing::warn!("--drop-state {name}: the state folder has nothing of that name");
        }
    }
    // What a state or step keeps for itself is named after it, with a `.`, and goes with it. A
    // schedule of expiry also goes with the time to live.
    old.retain(|name, item| {
        let owner = name.split_once('.').map_or(&**name, |(owner, _)| owner);
        let is_unused = || parts.states.iter().all(|state| state.name != *name);
        let goes = options.dropped.iter().any(|it| it == name || (it == owner && is_unused()))
            || (name.ends_with(EXPIRY) && is_unused());
        if let (true, Item::State { id, .. }) = (goes, item) {
            catalog.note_rewrite(*id);
        }
        !goes
    });
    catalog.checked_by = upgrade::program_id(parts);

    for (name, mut item) in items(parts, ledger.txid + 1) {
        if options.dropped.contains(name) && !upgrade::can_start_anew(name, &ledger.catalog, &item)
        {
            return Err(Error::usage(format!(
                "--drop-state {name}: the job still uses that {}; to start it afresh, give it \
                 another name in the job",
                kind(&item)
            )));
        }
        match old.remove(name) {
            Some(Item::State { id, .. }) if let Item::State { id: own, .. } = &mut item => {
                *own = id
            }
            Some(before) if is_same(&before, &item) => item = before,
            Some(before) if is_used => return Err(changed(name, &before, &item)),
            _ => {
                if let Item::State { id, .. } = &mut item {
                    catalog.last_state_id =
                        catalog.last_state_id.checked_add(1).ok_or_else(|| {
                            Error::usage(
                                "this state folder has used up its 65,535 state ids; start a \
                                 new one",
                            )
                        })?;
                    *id = catalog.last_state_id;
                }
                claim(parts, name, options)?;
            }
        }
        catalog.items.insert(name.clone(), item);
    }
    // Otherwise the changelog would have to keep them, and all that follows, for good.
    let waiting = old.keys().filter(|name| ledger.unpublished.contains_key(*name));
    if let Some(folder) = waiting.filter_map(|name| name.strip_prefix(letters::PREFIX)).next() {
        return Err(Error::usage(format!(
            "some dead letters are committed but not published; run once with --dead-letters {folder}"
        )));
    }
    catalog.items.extend(old.extract_if(.., |name, _| name.starts_with(letters::PREFIX)));
    match old.iter().find(|(_, item)| is_used && !matches!(item, Item::Export { .. })) {
        Some((name, item)) => Err(Error::usage(format!(
            "the job no longer has the {} {name:?}, which its state remembers; put it back under \
             that name, or pass --drop-state {name} to agree to lose it",
            kind(item)
        ))),
        None => Ok(catalog),
    }
}

pub(super) fn changed(name: &str, before: &Item, now: &Item) -> Error {
    let describe = |item| match location(item) {
        Some(location) if discriminant(before) == discriminant(now) => location.to_owned(),
        _ => format!("a {}", kind(item)),
    };
    Error::usage(format!(
        "the {} {name:?} was {} in earlier runs, and is now {}; go back to that, or pass another \
         --state folder for a separate job, or --fresh to discard the state and start again",
        kind(before),
        describe(before),
        describe(now)
    ))
}

/// Checks that an output which the state does not know yet holds nothing of anyone else's.
fn claim(parts: &Parts, name: &str, options: &Options) -> Result<()> {
    let disk = &options.disk;
    if let Some(sink) = parts.sinks.iter().find(|sink| sink.name == name) {
        contain(name, || sink.part.claim(&SinkContext::new(name, 0, false, disk)))?;
    }
    match parts.exports.iter().find(|export| export.name == name) {
        Some(export) => export.part.claim(name, options.fresh, disk),
        None => Ok(()),
    }
}
