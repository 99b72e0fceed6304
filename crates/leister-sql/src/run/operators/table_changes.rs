//! Reading a table of changes: its connector's batches, as pairs of a row before and a row after.

use super::table_scan::null_error;
use super::{known_rows, unchanged};
use crate::connector::Scan;
use crate::data::{Change, Row};
use crate::plan::relation::Table;
use crate::run::chunk_of_batches::{expect_fields, origin_in_chunk};
use leister::{Error, Record, Result, Stream, Topology};
use leister_formats::{Batch, Column, TableSchema};

/// What a record does to a table: the row before, of which only the key may be known, and the row
/// after, which may have [unchanged] values.
pub(crate) type ChangeMessage = [Option<Row>; 2];

/// Adds the spout of a table that updates. Its rows have all columns. `states` names the states that
/// keep its rows: under its primary key or, if it has none, the one that counts them. `input_rows`
/// is the name that the state of its changelog normalize has, if that is among them.
pub(crate) fn build(
    topology: &Topology,
    name: &str,
    table: &Table,
    states: &[String],
    input_rows: Option<&str>,
) -> Result<Stream<ChangeMessage>> {
    let schema = &table.schema;
    let columns = &Vec::from_iter(0..schema.columns.len());
    let key_states = if schema.key.is_empty() { &[] } else { states };
    let batches = table.source().map_err(Error::usage)?.read(&Scan {
        in_order: true,
        partition_filter: None,
        topology,
        name,
        columns,
        key_states,
        row_state: input_rows.filter(|name| key_states.iter().any(|state| state == name)),
    })?;
    Ok(match states {
        [state] if schema.key.is_empty() => {
            let messages =
                to_messages(&batches, schema, |batch, message| (batch.partition, message));
            known_rows::build(&messages, name, table, state)
        }
        _ => to_messages(&batches, schema, |_, message| message),
    })
}

/// Checks the changes of `batches` and pairs them up. `to_record` makes a record of each pair.
fn to_messages<U: Record>(
    batches: &Stream<Batch>,
    schema: &TableSchema,
    to_record: impl Fn(&Batch, ChangeMessage) -> U + Send + Sync + 'static,
) -> Stream<U> {
    let schema = schema.clone();
    let fields = schema.columns.iter().map(Column::field).collect();
    let key = schema.key_columns();
    batches.map_chunks(&format!("in {}", schema.name), move |batches, out| {
        for (index, batch) in batches.iter().enumerate() {
            if let Err(error) = expect_fields(batch, &fields) {
                return out.reject(origin_in_chunk(batches, index, 0), error);
            }
            let mut rows = unchanged::marked_rows(batch).enumerate().peekable();
            while let Some((at, row)) = rows.next() {
                let message = match batch.change(at) {
                    Change::Insert | Change::After => [None, Some(row)],
                    Change::Delete => [Some(row), None],
                    Change::Before => {
                        let after = rows.next_if(|&(next, _)| batch.change(next) == Change::After);
                        [Some(row), after.map(|(_, row)| row)]
                    }
                };
                let origin = origin_in_chunk(batches, index, at);
                let mut checked = expect_no_nulls(&message, &schema, &key);
                if !batch.unchanged.is_empty() {
                    checked = checked.and_then(|()| expect_findable(&message, &schema, &key));
                }
                match checked {
                    Ok(()) => out.emit(origin, to_record(batch, message)),
                    Err(error) if out.keeps_dead_letters() => out.reject(origin, error),
                    Err(error) => return out.reject(origin, error),
                }
            }
        }
    })
}

/// Checks that a row which has an unchanged value also has the `key` under which that is kept.
fn expect_findable(
    [before, after]: &ChangeMessage,
    schema: &TableSchema,
    key: &[usize],
) -> Result<()> {
    let Some(after) = after else { return Ok(()) };
    let Some(column) = after.iter().position(unchanged::is_unchanged) else { return Ok(()) };
    let name = &schema.columns[column].name;
    if key.is_empty() || key.iter().any(|&at| unchanged::is_unchanged(&after[at])) {
        return Err(unchanged::error(name, "no PRIMARY KEY says which row has it").fatal());
    }
    // The two keys may belong to different workers, whose changes have no order among them.
    if before.as_ref().is_some_and(|before| key.iter().any(|&at| before[at] != after[at])) {
        return Err(unchanged::error(name, "it changes the row's key"));
    }
    Ok(())
}

/// Checks the `NOT NULL` columns. A row before needs only those of the primary `key`, if there is one.
fn expect_no_nulls(
    [before, after]: &ChangeMessage,
    schema: &TableSchema,
    key: &[usize],
) -> Result<()> {
    let is_null = |row: &Option<Row>, at: usize| row.as_ref().is_some_and(|row| row[at].is_null());
    for (at, column) in schema.columns.iter().enumerate().filter(|(_, column)| column.not_null) {
        if is_null(after, at) || (is_null(before, at) && (key.is_empty() || key.contains(&at))) {
            return Err(null_error(&column.name));
        }
    }
    Ok(())
}
