//! Reading Debezium's change events as inserts, updates and deletes.

use super::columns::{Cells, Columns, RecordReader};
use super::connect_schema::LogicalType;
use super::object::Object;
use super::refusals;
use crate::batch::Decoded;
use crate::builder::BatchBuilder;
use crate::data::Change;
use crate::data::types::Type;
use crate::format::Decoder;
use leister::format::{Collector, Encoding};
use leister::{Error, Result};

/// Decodes events, from messages or from the lines of a file.
pub(super) struct EventDecoder {
    pub columns: Columns,
    /// Whether the table has a primary key.
    pub has_key: bool,
    pub encoding: Option<Encoding>,
    /// The option that would have truncate events passed over, unless it is set.
    pub truncate_option: Option<String>,
}

impl Decoder for EventDecoder {
    fn decode(&self, records: &[&[u8]]) -> Result<Decoded> {
        let mut out = BatchBuilder::new(&self.columns.fields);
        let mut events = EventReader {
            decoder: self,
            reader: RecordReader::new(&self.columns, row_type),
            before: Cells::new(),
            after: Cells::new(),
        };
        for record in records {
            match events.read(record, &mut out) {
                Ok(true) => out.emit(()),
                Ok(false) => out.pass(),
                Err(error) => out.reject(error),
            }
        }
        out.finish()
    }

    fn encoding(&self) -> Option<Encoding> {
        self.encoding
    }
}

/// The type of a row in that of an event, whose `before` and `after` have the same.
fn row_type(event: &LogicalType) -> &LogicalType {
    match event.field("after") {
        LogicalType::Unknown => event.field("before"),
        row => row,
    }
}

fn is_wrapper(record: &Object) -> bool {
    record.get("op").is_none() && record.get("payload").is_some()
}

/// Whether a cell of an old row is too short to be a large value. PostgreSQL sends such cells in
/// place of those that are not in the replica identity.
fn is_empty(json: &str) -> bool {
    ["null", r#""""#, "[]", "{}", r#""{}""#, r#""[]""#].contains(&json)
}

/// Whether a cell is the start of 1970, which stands for a `NOT NULL` time that is left out.
fn is_epoch(json: &str, ty: &Type) -> bool {
    ty.is_temporal() && (json == "0" || json.starts_with("\"1970-01-01T00:00:00"))
}

/// Reads the events of one batch.
struct EventReader<'a> {
    decoder: &'a EventDecoder,
    reader: RecordReader<'a>,
    /// The current event's old row. It is empty if the event has none.
    before: Cells<'a>,
    after: Cells<'a>,
}

impl<'a> EventReader<'a> {
    /// Adds the changes of an event. Returns `false` if it is no change to the table.
    fn read(&mut self, record: &'a [u8], out: &mut BatchBuilder) -> Result<bool> {
        if self.reader.start(record, is_wrapper)?.is_none() {
            return Ok(false);
        }
        self.before.clear();
        match self.reader.payload.get("op") {
            Some(r#""c""# | r#""r""#) => self.new_row(Change::Insert, out)?,
            Some(r#""u""#) => self.update(out)?,
            Some(r#""d""#) => self.delete(out)?,
            // The text of `pg_logical_emit_message`, which belongs to no table.
            Some(r#""m""#) => return Ok(false),
            Some(r#""t""#) => {
                let Some(option) = &self.decoder.truncate_option else { return Ok(false) };
                return Err(refusals::truncated(option));
            }
            Some(other) => return Err(refusals::unknown_op(other)),
            None => return Err(refusals::no_op()),
        }
        Ok(true)
    }

    fn update(&mut self, out: &mut BatchBuilder) -> Result<()> {
        let has_before = self.split_before()?;
        if !self.decoder.has_key && !has_before {
            return Err(refusals::no_before());
        }
        if has_before && self.missing_key_column().is_none() {
            self.old_row(Change::Before, out)?;
            self.new_row(Change::After, out)
        } else {
            self.new_row(Change::Insert, out)
        }
    }

    fn delete(&mut self, out: &mut BatchBuilder) -> Result<()> {
        if !self.split_before()? {
            return Err(refusals::no_before());
        }
        if let Some(column) = self.missing_key_column() {
            return Err(refusals::no_key(self.decoder.columns.fields[column].name()));
        }
        self.old_row(Change::Delete, out)
    }

    /// Takes the old row apart, and returns whether there is one.
    fn split_before(&mut self) -> Result<bool> {
        let Some(json) = self.reader.payload.non_null("before") else { return Ok(false) };
        self.reader.split(json, &mut self.before).map(|()| true)
    }

    /// The first column of the primary key that the old row has no value for.
    fn missing_key_column(&self) -> Option<usize> {
        let mut cells = self.before.iter().zip(&self.decoder.columns.is_key);
        cells.position(|(cell, &is_key)| is_key && cell.is_none_or(|json| json == "null"))
    }

    fn old_row(&self, change: Change, out: &mut BatchBuilder) -> Result<()> {
        let columns = &self.decoder.columns;
        for (column, cell) in self.before.iter().enumerate() {
            let Some(json) = cell else { continue };
            let is_placeholder = self.reader.is_placeholder(column, json);
            if !self.decoder.has_key || columns.is_key[column] {
                if is_placeholder {
                    return Err(self.unavailable(column));
                }
                self.reader.set(column, json, out)?;
            } else if !is_placeholder && !is_epoch(json, columns.fields[column].data_type()) {
                // The key says which row is meant, so a cell that cannot be read stays null.
                _ = self.reader.set(column, json, out);
            }
        }
        out.end_change(change);
        Ok(())
    }

    fn new_row(&mut self, change: Change, out: &mut BatchBuilder) -> Result<()> {
        let json = self.reader.payload.non_null("after");
        let json = json.ok_or_else(refusals::no_after)?;
        self.reader.split(json, &mut self.after)?;
        for (column, cell) in self.after.iter().enumerate() {
            match cell {
                None => self.reader.warn_of_missing(column),
                Some(json) if self.reader.is_placeholder(column, json) => {
                    self.keep_old_value(column, out)?;
                }
                Some(json) => self.reader.set(column, json, out)?,
            }
        }
        out.end_change(change);
        Ok(())
    }

    fn keep_old_value(&self, column: usize, out: &mut BatchBuilder) -> Result<()> {
        let old = self.before.get(column).copied().flatten();
        match old.filter(|json| !is_empty(json) && !self.reader.is_placeholder(column, json)) {
            Some(json) => self.reader.set(column, json, out),
            None if self.decoder.has_key && !self.decoder.columns.is_key[column] => {
                out.set_unchanged(column);
                Ok(())
            }
            None => Err(self.unavailable(column)),
        }
    }

    fn unavailable(&self, column: usize) -> Error {
        refusals::unavailable(self.decoder.columns.fields[column].name(), self.decoder.has_key)
    }
}
