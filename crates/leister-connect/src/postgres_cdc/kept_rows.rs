//! Completing what the log leaves out from the rows that the job keeps: the keys that a `TRUNCATE`
//! deletes, and the large values of a row whose key changes.

use super::layout::Layout;
use super::pgoutput::Begin;
use super::receiver::Limits;
use super::snapshot::text_of;
use super::table::CdcTable;
use crate::postgres::Postgres;
use crate::postgres::catalog::{column_list, literal_list};
use crate::postgres::connection::begin_with_text_forms;
use crate::postgres::rows::{Cell, Packer, RowChange, Rows, texts_of};
use leister::spout::SpoutContext;
use leister::{Emitter, Record, Result};
use std::collections::{HashMap, HashSet};

/// What makes records of a table's changes, and finds the rows that the job has made of those.
///
/// A row has a cell for each of the table's columns. The spout passes a [`Cell::Kept`] on as it is.
pub trait RowDecoder: Send + Sync + 'static {
    /// What the spout emits.
    type Record: Record;

    /// Emits or rejects one record for each change.
    fn decode(&self, rows: &Rows, out: &mut Emitter<Self::Record>) -> Result<()>;

    /// Gives `visit` each key that the job has committed, as a row whose other cells are null.
    fn kept_keys(
        &self,
        context: &SpoutContext,
        visit: &mut dyn FnMut(Vec<Cell<'static>>) -> Result<()>,
    ) -> Result<()>;

    /// The committed row that has the key of `row`, if the job keeps that.
    fn kept_row(&self, context: &SpoutContext, row: &[Cell]) -> Result<Option<Vec<Cell<'static>>>>;
}

/// The rows of a table in a job whose earlier batches have all committed.
pub(super) struct KeptRows<'a, D> {
    pub table: &'a CdcTable,
    pub decoder: &'a D,
    pub context: &'a SpoutContext,
}

impl<D: RowDecoder> KeptRows<'_, D> {
    /// Deletes every row, for a `TRUNCATE` in the transaction `begin`.
    pub fn delete_all(&self, begin: Begin, limits: Limits, packer: &mut Packer) -> Result<()> {
        if self.table.shape.key.is_empty() {
            return Err(self.table.lost("has been truncated, and has no PRIMARY KEY in the job"));
        }
        let mut count = 0;
        self.decoder.kept_keys(self.context, &mut |key| {
            count += 1;
            if !limits.fits(count, 0) {
                return Err(self.table.refusal(format_args!(
                    "has been truncated, and deleting more than {count} rows does not fit in one \
                     commit of this job; raise --memory, or pass --fresh to read the tables anew"
                )));
            }
            let Begin { lsn, time_us, .. } = begin;
            packer.push(&RowChange { lsn: lsn.0, time_us, before: Some(key), after: None });
            Ok(())
        })
    }

    /// Fills in the values that a change of key leaves out. They are those of the old key: in an
    /// earlier one of `changes`, or else in the job's state, or else in the table as it is now.
    pub fn complete_moves<'a>(
        &self,
        changes: &mut [RowChange<'a>],
        server: &Postgres,
        layout: &Layout,
    ) -> Result<()> {
        let lacks_values = |row: &Vec<Cell>| row.contains(&Cell::Unchanged);
        let is_move = |own: &RowChange| own.before.is_some() && own.after.iter().any(lacks_values);
        if !changes.iter().any(is_move) {
            return Ok(());
        }
        let key = &self.table.shape.key;
        let key_of = |row: &[Cell<'a>]| Vec::from_iter(key.iter().map(|&at| row[at].clone()));
        let mut latest = HashMap::<_, Vec<Cell<'a>>>::new();
        // The keys whose rows are left out. The state may have other rows under them.
        let mut skipped = HashSet::new();
        for change in changes {
            let Some(old) = change.before.as_ref().or(change.after.as_ref()) else { continue };
            let (earlier, was_skipped) =
                (latest.remove(&key_of(old)), skipped.remove(&key_of(old)));
            let Some(after) = &mut change.after else { continue };
            fill(after, earlier);
            if let Some(before) = &change.before
                && !was_skipped
                && lacks_values(after)
            {
                fill(after, self.decoder.kept_row(self.context, before)?);
            }
            let must_be_whole = was_skipped || change.before.is_some();
            if must_be_whole && lacks_values(after) {
                let current = current_row(server, layout, key, after)?;
                fill(after, current);
            }
            if must_be_whole && lacks_values(after) {
                // The row has gone or moved on since, and a later change says so.
                skipped.insert(key_of(after));
                change.after = None;
            } else {
                latest.insert(key_of(after), after.clone());
            }
        }
        Ok(())
    }
}

/// Replaces each value that `row` leaves out with that of `source`.
fn fill<'a>(row: &mut [Cell<'a>], source: Option<Vec<Cell<'a>>>) {
    for (cell, value) in row.iter_mut().zip(source.unwrap_or_default()) {
        if *cell == Cell::Unchanged {
            *cell = value;
        }
    }
}

/// The row that the table has now under the `key` of `row`.
fn current_row(
    server: &Postgres,
    layout: &Layout,
    key: &[usize],
    row: &[Cell],
) -> Result<Option<Vec<Cell<'static>>>> {
    let limit = server.address.timeout;
    let statements = format!(
        "{} SELECT {} FROM {} WHERE ({}) = ({}); COMMIT",
        begin_with_text_forms("READ COMMITTED", limit),
        column_list(&layout.columns),
        layout.only_name(),
        column_list(layout.columns_at(key)),
        literal_list(&Vec::from_iter(key.iter().map(|&at| text_of(&row[at]))))
    );
    let mut found = None;
    server.each_row(&statements, limit, |row| {
        let cell = |text: &str| Cell::Text(text.as_bytes().to_vec().into());
        found = Some(texts_of(&row).map(|text| text.map_or(Cell::Null, cell)).collect());
        Ok(())
    })?;
    Ok(found)
}
