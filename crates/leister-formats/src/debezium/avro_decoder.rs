//! Reading Debezium's change events in Avro as inserts, updates and deletes.

use super::placeholder::is_placeholder_value;
use super::refusals;
use crate::avro::binary::Cursor;
use crate::avro::confluent::Confluent;
use crate::avro::read::RowReader;
use crate::avro::resolve::{ReaderSchema, Target};
use crate::avro::schema::{NodeId, Schema};
use crate::batch::Decoded;
use crate::builder::BatchBuilder;
use crate::data::types::Type;
use crate::data::{Change, Value};
use crate::format::Decoder;
use crate::schema_registry::{SchemaCache, split_header};
use arrow::datatypes::{Field, Fields};
use leister::format::Collector;
use leister::{Error, Result};
use std::sync::Arc;

/// The type of a row in the schema of an event, whose `before` and `after` have the same.
pub(super) fn row_type(event: &Schema) -> Option<NodeId> {
    let fields = &event.record(event.root)?.fields;
    fields.iter().find(|field| field.name == "after").map(|field| field.node)
}

/// Decodes events, which are messages.
pub(super) struct EventDecoder {
    format: Confluent,
    target: Target,
    fields: Fields,
    /// For each wanted column, whether it is in the primary key.
    is_key: Vec<bool>,
    has_key: bool,
    /// The option that would have truncate events passed over, unless it is set.
    truncate_option: Option<String>,
    envelopes: SchemaCache<u32, Envelope>,
}

/// How the events of one schema are read.
struct Envelope {
    schema: Arc<Schema>,
    /// If the schema is a union, the index of the branch that is an event.
    branch: Option<i64>,
    /// Each field's type, and the index in [`Event::parts`] that it is read into, if any.
    fields: Vec<(NodeId, Option<(usize, RowReader)>)>,
}

const BEFORE: usize = 0;
const AFTER: usize = 1;
const OP: usize = 2;

/// The current event.
#[derive(Default)]
struct Event {
    /// The cells of its old row, of its new row and of its operation.
    parts: [Vec<Result<Value>>; 3],
    /// Whether it has each of those.
    has: [bool; 3],
}

impl Envelope {
    fn read(&self, message: &[u8], event: &mut Event) -> Result<()> {
        let cursor = &mut Cursor::new(message);
        event.has = [false; 3];
        if self.branch.is_some() && Some(cursor.long()?) != self.branch {
            return cursor.expect_end();
        }
        for (node, part) in &self.fields {
            match part {
                Some((at, reader)) => {
                    event.has[*at] = reader.read_cells(cursor, &mut event.parts[*at])?
                }
                None => cursor.skip(&self.schema, *node, 0)?,
            }
        }
        cursor.expect_end()
    }
}

impl EventDecoder {
    /// `key` are the indexes of the primary key's columns among all.
    pub fn new(
        format: &Confluent,
        columns: &[usize],
        key: &[usize],
        truncate_option: Option<String>,
    ) -> Self {
        let target = format.table.target(columns);
        Self {
            format: format.clone(),
            fields: target.wanted_fields(),
            target,
            is_key: columns.iter().map(|column| key.contains(column)).collect(),
            has_key: !key.is_empty(),
            truncate_option,
            envelopes: SchemaCache::new(),
        }
    }

    fn load(&self, id: u32) -> Result<Envelope> {
        let schema = self.format.writer_schema(id)?;
        let record = schema.record(schema.root).ok_or_else(refusals::no_op)?;
        let own = self.format.reader_schema()?;
        let own = own.and_then(|own| Some(ReaderSchema { node: row_type(&own.schema)?, ..own }));
        let op = Target {
            fields: vec![Field::new("op", Type::Utf8, true)].into(),
            wanted: vec![0],
            conversion: self.target.conversion.clone(),
        };
        let fields = record.fields.iter().map(|field| {
            let row = || self.target.resolve(&schema, field.node, own.as_ref());
            let part = match field.name.as_str() {
                "before" => Some((BEFORE, row())),
                "after" => Some((AFTER, row())),
                "op" => Some((OP, op.resolve(&schema, field.node, None))),
                _ => None,
            };
            if let Some((AFTER, reader)) = &part {
                self.format.warn_of_lacks(id, reader);
            }
            (field.node, part)
        });
        Ok(Envelope {
            fields: fields.collect(),
            branch: schema.record_branch(schema.root),
            schema: schema.clone(),
        })
    }

    /// Adds the changes of an event. Returns `false` if it is no change to the table.
    fn add(&self, event: &Event, out: &mut BatchBuilder) -> Result<bool> {
        let part = |at: usize| event.has[at].then_some(&event.parts[at][..]);
        let Some([op]) = part(OP) else { return Err(refusals::no_op()) };
        let (before, after) = (part(BEFORE), part(AFTER));
        match op.as_ref().map_err(Error::clone)?.as_str().ok_or_else(refusals::no_op)? {
            "c" | "r" => self.new_row(after, None, Change::Insert, out)?,
            "u" => match before {
                None if !self.has_key => return Err(refusals::no_before()),
                Some(old) if self.missing_key_column(old).is_none() => {
                    self.old_row(old, Change::Before, out)?;
                    self.new_row(after, before, Change::After, out)?;
                }
                _ => self.new_row(after, before, Change::Insert, out)?,
            },
            "d" => {
                let old = before.ok_or_else(refusals::no_before)?;
                if let Some(column) = self.missing_key_column(old) {
                    return Err(refusals::no_key(self.fields[column].name()));
                }
                self.old_row(old, Change::Delete, out)?;
            }
            // The text of `pg_logical_emit_message`, which belongs to no table.
            "m" => return Ok(false),
            "t" => {
                return self
                    .truncate_option
                    .as_deref()
                    .map(refusals::truncated)
                    .map_or(Ok(false), Err);
            }
            other => return Err(refusals::unknown_op(&format!("{other:?}"))),
        }
        Ok(true)
    }

    /// The first column of the primary key that the old row has no value for.
    fn missing_key_column(&self, old: &[Result<Value>]) -> Option<usize> {
        let mut cells = old.iter().zip(&self.is_key);
        cells.position(|(cell, &is_key)| is_key && matches!(cell, Ok(Value::Null)))
    }

    fn old_row(&self, old: &[Result<Value>], change: Change, out: &mut BatchBuilder) -> Result<()> {
        for (column, cell) in old.iter().enumerate() {
            let is_needed = !self.has_key || self.is_key[column];
            let is_temporal = self.fields[column].data_type().is_temporal();
            match cell {
                Err(error) if is_needed => return Err(error.clone()),
                Ok(value) if is_needed && is_placeholder_value(value) => {
                    return Err(self.unavailable(column));
                }
                Ok(value) if is_needed => out.set(column, value.clone()),
                // The start of 1970 stands for a `NOT NULL` time that is left out.
                Ok(Value::Int(0)) if is_temporal => {}
                Ok(value) if !is_placeholder_value(value) => out.set(column, value.clone()),
                // The key says which row is meant, so a cell that cannot be read stays null.
                _ => {}
            }
        }
        out.end_change(change);
        Ok(())
    }

    fn new_row(
        &self,
        new: Option<&[Result<Value>]>,
        old: Option<&[Result<Value>]>,
        change: Change,
        out: &mut BatchBuilder,
    ) -> Result<()> {
        for (column, cell) in new.ok_or_else(refusals::no_after)?.iter().enumerate() {
            let value = cell.clone()?;
            if !is_placeholder_value(&value) {
                out.set(column, value);
                continue;
            }
            match old.map(|old| &old[column]) {
                Some(Ok(old)) if !is_empty(old) && !is_placeholder_value(old) => {
                    out.set(column, old.clone())
                }
                _ if self.has_key && !self.is_key[column] => out.set_unchanged(column),
                _ => return Err(self.unavailable(column)),
            }
        }
        out.end_change(change);
        Ok(())
    }

    fn unavailable(&self, column: usize) -> Error {
        refusals::unavailable(self.fields[column].name(), self.has_key)
    }
}

/// Whether a cell of an old row is too short to be a large value. PostgreSQL sends such cells in
/// place of those that are not in the replica identity.
fn is_empty(value: &Value) -> bool {
    match value.as_str() {
        Some(text) => ["", "{}", "[]"].contains(&text),
        None => {
            value.as_bytes().is_none_or(<[u8]>::is_empty)
                && value.items().is_empty()
                && value.entries().is_empty()
        }
    }
}

impl Decoder for EventDecoder {
    fn decode(&self, records: &[&[u8]]) -> Result<Decoded> {
        let mut out = BatchBuilder::new(&self.fields);
        let mut event = Event::default();
        let decode = |envelope: &Envelope, message: &[u8], out: &mut BatchBuilder| match envelope
            .read(message, &mut event)
            .and_then(|()| self.add(&event, out))
        {
            Ok(true) => out.emit(()),
            Ok(false) => out.pass(),
            Err(error) => out.reject(error),
        };
        self.envelopes.decode_each(records, &mut out, split_header, |&id| self.load(id), decode)?;
        out.finish()
    }
}
