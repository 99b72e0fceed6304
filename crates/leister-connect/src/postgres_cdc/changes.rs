//! One table's changes in a round, with the job's columns.

use super::layout::places_in;
use super::pgoutput::{self, Begin, Relation};
use super::position::{Point, Progress};
use super::round::Round;
use super::table::CdcTable;
use crate::postgres::rows::{Cell, RowChange};
use leister::{Error, Result};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct TableChanges<'a> {
    /// The transaction that has truncated the table, if one has. It is the round's first, and the
    /// `changes` follow its last `TRUNCATE`.
    pub truncated_by: Option<Begin>,
    pub changes: Vec<Logged<'a>>,
}

/// A change, with the id of its transaction.
pub(super) struct Logged<'a> {
    pub xid: u32,
    pub change: RowChange<'a>,
}

/// The changes that `round` has for a table, after its `progress`.
pub(super) fn of_table<'a>(
    round: &'a Round,
    table: &CdcTable,
    progress: &Progress,
) -> Result<TableChanges<'a>> {
    let mut found = TableChanges::default();
    let mut last: Option<(&Arc<Relation>, Vec<Option<usize>>)> = None;
    for transaction in &round.transactions {
        let Begin { lsn, time_us, xid } = transaction.begin;
        for logged in &transaction.changes {
            let point = Point { lsn, changes: logged.number };
            if logged.relation.oid != progress.table.oid || point <= progress.point {
                continue;
            }
            let Some(message) = logged.message.clone() else {
                found = TableChanges { truncated_by: Some(transaction.begin), changes: Vec::new() };
                continue;
            };
            let places = match &last {
                Some((relation, places)) if Arc::ptr_eq(relation, &logged.relation) => places,
                _ => {
                    let places = places_in(&logged.relation, table, &progress.table.columns, lsn)?;
                    &last.insert((&logged.relation, places)).1
                }
            };
            let rows = pgoutput::rows(&transaction.messages[message]).ok_or_else(|| {
                Error::failed(format!("{}: a change at {lsn} is malformed", table.name()))
            })?;
            let [before, after] = rows.map(|row| row.map(|row| project(&row, places)));
            let before = before.and_then(|row| old_key(row, after.as_deref(), &table.shape.key));
            found
                .changes
                .push(Logged { xid, change: RowChange { lsn: lsn.0, time_us, before, after } });
        }
    }
    Ok(found)
}

fn project<'a>(row: &[Cell<'a>], places: &[Option<usize>]) -> Vec<Cell<'a>> {
    let cell = |place: &Option<usize>| row.get((*place)?).cloned();
    places.iter().map(|place| cell(place).unwrap_or(Cell::Null)).collect()
}

/// What the job needs of a row `before`: with a `key`, only that, and only if it goes.
fn old_key<'a>(
    mut before: Vec<Cell<'a>>,
    after: Option<&[Cell]>,
    key: &[usize],
) -> Option<Vec<Cell<'a>>> {
    if key.is_empty() {
        return Some(before);
    } else if after.is_some_and(|after| key.iter().all(|&at| before[at] == after[at])) {
        return None;
    }
    for (_, cell) in before.iter_mut().enumerate().filter(|(at, _)| !key.contains(at)) {
        *cell = Cell::Null;
    }
    Some(before)
}
