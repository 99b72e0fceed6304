//! Changelog normalize, which turns the messages of an updating table into changelog rows.
//!
//! If the table has a primary key, each key's current row is kept in a state, since a tombstone
//! does not say which row it deletes, and an update may leave out the values that it keeps.

use super::unchanged;
use crate::data::{Change, Row, Value};
use crate::plan::relation::Table;
use leister::Stream;
use leister::keyed::Process;

/// Turns `messages`, each with a row before and a row after, into rows that have all columns and
/// then the change. A table with a primary key keeps its rows in `state`.
pub(crate) fn build(
    messages: &Stream<[Option<Row>; 2]>,
    table: &Table,
    state: Option<&str>,
) -> Stream<Row> {
    let schema = &table.schema;
    let Some(state) = state.filter(|_| !schema.key.is_empty()) else {
        return messages.each(|[before, after], out| {
            Change::between(before.clone(), after.clone(), |row| out.emit(row))
        });
    };
    let key_columns = schema.key_columns();
    let upserts = messages.each(move |[before, after], out| {
        let key = |row: &Row| Value::key(key_columns.iter().map(|&at| row[at].clone()));
        let old_key = before.as_ref().map(key);
        let new_key = after.as_ref().map(key);
        out.emit_all(old_key.filter(|old| Some(old) != new_key.as_ref()).map(|key| (key, None)));
        out.emit_all(new_key.map(|key| (key, after.clone())));
    });
    let mut step: Process<_, (Value, Option<Row>), Row> =
        upserts.group_by_ref(|(key, _)| key).process(state).without_event_time();
    // The state has no time to live, since a row that had expired could never be retracted.
    let rows = step.value_state::<Row>(state);
    let columns = schema.columns.clone();
    let changes = step.on_record(move |(_, mut after), context| {
        if let Some(row) = &mut after
            && let Some(column) = row.iter().position(unchanged::is_unchanged)
        {
            let stored = rows.get(context)?;
            let error = || unchanged::error(&columns[column].name, unchanged::NO_ROW);
            unchanged::fill(row, stored.ok_or_else(error)?);
        }
        let before = rows.update(context, |stored| std::mem::replace(stored, after.clone()))?;
        Change::between(before, after, |row| context.emit(row));
        Ok(())
    });
    if table.connector.source().is_some_and(|source| source.forgets_changes()) {
        changes.restorable_from(&changes.table(rows), |_, mut row| {
            row.push(Change::Insert.into());
            Ok(Some(row))
        });
    }
    Stream::clone(&changes)
}
