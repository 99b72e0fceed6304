//! Reading a table whose messages change its rows.

use super::Builder;
use crate::connectors::Connector;
use crate::data::{Change, Row, Value};
use crate::plan::describe::plain_name;
use crate::plan::table::Table;
use leister::keyed::Process;
use leister::{Result, Stream, internal};

impl Builder<'_> {
    fn revisions(&mut self, Table { schema, connector, .. }: &Table) -> Stream<[Option<Row>; 2]> {
        let Connector::Kafka(topic) = connector else { unreachable!("only a topic updates") };
        let read = |name: &String| topic.read_revisions(self.topology, name, schema);
        self.revisions.entry(plain_name(&schema.name)).or_insert_with_key(read).clone()
    }

    /// Each new row of a key, and each deletion, with its event time. A deletion may have only a key.
    pub(super) fn versions(&mut self, table: &Table) -> Result<Stream<Row>> {
        let name = format!("versions of {}", table.schema.name);
        if let Some(rows) = self.built.get(&name) {
            return Ok(rows.clone());
        }
        let places = table.schema.key_places();
        let rows = self.revisions(table).each(move |[before, after], out| {
            let is_gone = |old: &&Row| {
                after.as_ref().is_none_or(|new| places.iter().any(|&at| old[at] != new[at]))
            };
            Change::between(before.as_ref().filter(is_gone).cloned(), None, |row| out.emit(row));
            Change::between(None, after.clone(), |row| out.emit(row));
        });
        let rows = self.with_time(table, &rows, &Vec::from_iter(0..=table.schema.columns.len()))?;
        Ok(self.built.entry(name).or_insert(rows).clone())
    }

    /// All its columns, then the change.
    ///
    /// With a primary key it keeps each key's row, since a tombstone does not say what it deletes.
    pub(super) fn updating_table(&mut self, table: &Table) -> Stream<Row> {
        let (revisions, schema) = (self.revisions(table), &table.schema);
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
