//! Comparing a job with what its state remembers, before anything is written.

use super::dataflow::Parts;
use super::options::Options;
use crate::changelog::ledger::{Catalog, Item, Ledger};
use crate::error::{Error, Result, contain};
use crate::io::sink::SinkContext;
use crate::state::View;
use std::collections::BTreeMap;
use std::mem::discriminant;

fn kind(item: &Item) -> &'static str {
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

/// The catalog for the job as it is now, unless running it could mislead or lose something.
pub(super) fn reconcile(parts: &Parts, ledger: &Ledger, options: &Options) -> Result<Catalog> {
    let mut catalog = Catalog { items: BTreeMap::new(), ..ledger.catalog };
    // Until something has happened, a run with the wrong path binds nobody.
    let is_used = ledger.txid > 0 || ledger.bound;
    let mut old = ledger.catalog.items.clone();
    for name in &options.dropped {
        catalog.drops += u32::from(matches!(old.remove(name), Some(Item::State { .. })));
    }

    let spouts =
        parts.spouts.iter().map(|it| (&it.name, Item::Spout { location: it.part.location() }));
    let sinks =
        parts.sinks.iter().map(|it| (&it.name, Item::Sink { location: it.part.location() }));
    let exports =
        parts.exports.iter().map(|it| (&it.name, Item::Export { location: it.part.location() }));
    let states = parts.states.iter().map(|it| (&it.name, Item::State { id: 0 }));
    let outside = parts
        .outside_states
        .iter()
        .map(|it| (&it.name, Item::OutsideState { first_txid: ledger.txid + 1 }));
    for (name, mut item) in spouts.chain(sinks).chain(exports).chain(states).chain(outside) {
        if options.dropped.contains(name) {
            return Err(Error::usage(format!(
                "--drop-state {name}: the job still uses that {}; to start it afresh, give it \
                 another name in the job",
                kind(&item)
            )));
        }
        match old.remove(name) {
            Some(before)
                if discriminant(&before) == discriminant(&item)
                    && location(&before) == location(&item) =>
            {
                item = before;
            }
            Some(before) if is_used => return Err(changed(name, &before, &item)),
            _ => {
                if let Item::State { id } = &mut item {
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
    match old.iter().find(|(_, item)| is_used && !matches!(item, Item::Export { .. })) {
        Some((name, item)) => Err(Error::usage(format!(
            "the job no longer has the {} {name:?}, which its state remembers; put it back under \
             that name, or pass --drop-state {name} to agree to lose it",
            kind(item)
        ))),
        None => Ok(catalog),
    }
}

fn changed(name: &str, before: &Item, now: &Item) -> Error {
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
        contain(name, || sink.part.claim(&SinkContext { name, txid: 0, roll: false, disk }))?;
    }
    match parts.exports.iter().find(|export| export.name == name) {
        Some(export) => export.part.claim(name, options.fresh, disk),
        None => Ok(()),
    }
}

/// Tries the first rows of each state on the job's types.
pub(super) fn check_rows(parts: &Parts, catalog: &Catalog, view: &View) -> Result<()> {
    const SAMPLE_ROWS: usize = 64;
    for state in &parts.states {
        let Some(&Item::State { id }) = catalog.items.get(&state.name) else { continue };
        let mut rows = view.range(id, &[], None)?;
        for _ in 0..SAMPLE_ROWS {
            let Some(row) = rows.row() else { break };
            row.value.map_or(Ok(()), |value| (state.part)(row.key, value)).map_err(|error| {
                let name = &state.name;
                Error::usage(format!(
                    "the state {name:?} cannot be kept: {error}; go back to the old type, or give \
                     the state another name and pass --drop-state {name}"
                ))
            })?;
            rows.advance()?;
        }
    }
    Ok(())
}
