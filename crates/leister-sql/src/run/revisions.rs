//! Reading a table whose messages change its rows.

use super::Builder;
use crate::connectors::kafka::Topic;
use crate::data::{Change, Row, Value};
use crate::plan::table::Table;
use leister::keyed::Process;
use leister::{Stream, internal};

impl Builder<'_> {
    /// All its columns, then the change.
    ///
    /// With a primary key it keeps each key's row, since a tombstone does not say what it deletes.
    pub(super) fn updating_table(
        &self,
        Table { schema, .. }: &Table,
        topic: &Topic,
        name: &str,
    ) -> Stream<Row> {
        let revisions = topic.read_revisions(self.topology, name, schema);
        let Some(state) = schema.rows_state() else {
            return revisions.each(|[before, after], out| {
                Change::between(before.clone(), after.clone(), |row| out.emit(row))
            });
        };
        let places = schema.key_places();
        let upserts = revisions.each(move |sides, out| {
            let key = |row: &Row| Value::key(places.iter().map(|&at| row[at].clone()));
            let [old, new] = sides.each_ref().map(|row| row.as_ref().map(key));
            out.emit_all(old.filter(|old| Some(old) != new.as_ref()).map(|key| (key, None)));
            out.emit_all(new.map(|key| (key, sides[1].clone())));
        });
        let mut step: Process<_, (Value, Option<Row>), Row> =
            internal::timeless(upserts.group_by_ref(|(key, _)| key).process(&state), "");
        // A row that had expired could never be taken back.
        let rows = step.value_state::<Row>(&*state);
        let changes = step.on_record(move |(_, after), context| {
            let before = rows.update(context, |stored| std::mem::replace(stored, after.clone()))?;
            Change::between(before, after, |row| context.emit(row));
            Ok(())
        });
        Stream::clone(&changes)
    }
}
