//! Building a batch a row at a time.

use crate::batch::{Batch, Cell, Decoded, Omitted};
use crate::column_builder::ColumnBuilder;
use crate::data::{Change, Value};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Fields, Schema};
use leister::Error;
use leister::format::Collector;
use std::sync::Arc;

/// Builds the result of decoding some records, for a format that reads them one by one.
///
/// Give each record to [`record`](Self::record). Or set a record's values, and then end it as a
/// [`Collector`] does, which is how the methods of a [`Piece`](leister::format::Piece) call it.
#[derive(Debug)]
pub struct BatchBuilder {
    fields: Fields,
    columns: Vec<ColumnBuilder>,
    /// How many rows have been ended.
    rows: usize,
    /// How many of those belong to records that have been ended.
    kept_rows: usize,
    good_records: usize,
    changes: Vec<Change>,
    origins: Vec<u32>,
    unchanged: Vec<Cell>,
    omitted: Vec<Omitted>,
}

impl BatchBuilder {
    /// Starts a batch with these columns.
    pub fn new(fields: &Fields) -> Self {
        Self {
            fields: fields.clone(),
            columns: fields.iter().map(|field| ColumnBuilder::new(field.data_type())).collect(),
            rows: 0,
            kept_rows: 0,
            good_records: 0,
            changes: Vec::new(),
            origins: Vec::new(),
            unchanged: Vec::new(),
            omitted: Vec::new(),
        }
    }

    /// Adds one record, whose values `fill` sets. If it fails, the record is a bad one.
    pub fn record(&mut self, fill: impl FnOnce(&mut Self) -> leister::Result<()>) {
        match fill(self) {
            Ok(()) => self.emit(()),
            Err(error) => self.reject(error),
        }
    }

    /// Sets a value of the current row, which must fit its column's type. A value that is not set
    /// is null, and one that is set again is replaced.
    #[inline]
    pub fn set(&mut self, column: usize, value: Value) {
        self.columns[column].set(self.rows, value);
    }

    /// As [`set`](Self::set), for a column of integers, dates, times or timestamps.
    #[inline]
    pub fn set_integer(&mut self, column: usize, number: i64) {
        self.columns[column].set_integer(self.rows, number);
    }

    /// As [`set`](Self::set), for a column of strings.
    #[inline]
    pub fn set_text(&mut self, column: usize, text: &str) {
        self.columns[column].set_text(self.rows, text);
    }

    /// As [`set_text`](Self::set_text), with bytes that the caller has found to be UTF-8.
    #[cfg(feature = "avro")]
    #[inline]
    pub(crate) fn set_utf8(&mut self, column: usize, text: &[u8]) {
        self.columns[column].set_utf8(self.rows, text);
    }

    /// Says that a column of the current row keeps the value that it had before the change.
    pub fn set_unchanged(&mut self, column: usize) {
        self.unchanged.push(Cell { row: self.rows, column });
    }

    /// Ends the current row, in a format that has changes. Such a format calls this for each row,
    /// and a record may have several.
    pub fn end_change(&mut self, change: Change) {
        self.changes.resize(self.rows, Change::Insert);
        self.changes.push(change);
        self.origins.extend(self.origins.len() as u32..self.rows as u32);
        self.origins.push(self.good_records as u32);
        self.rows += 1;
    }

    /// Takes back all that has been set for the current record.
    pub fn discard(&mut self) {
        self.rows = self.kept_rows;
        self.columns.iter_mut().for_each(|column| column.truncate(self.rows));
        self.changes.truncate(self.rows);
        self.origins.truncate(self.rows);
        self.unchanged.truncate(self.unchanged.partition_point(|cell| cell.row < self.rows));
    }

    fn omit(&mut self, error: Option<Error>) {
        self.discard();
        self.omitted.push(Omitted { record: self.good_records + self.omitted.len(), error });
    }

    /// The batch, with the records that are not in it.
    pub fn finish(mut self) -> leister::Result<Decoded> {
        self.discard();
        let types = self.fields.iter().map(|field| field.data_type());
        let columns = self.columns.into_iter().zip(types);
        let columns = columns.map(|(column, ty)| column.finish(self.rows, ty));
        let columns = columns.collect::<Result<_, _>>().map_err(Error::failed)?;
        let options = RecordBatchOptions::new().with_row_count(Some(self.rows));
        let schema = Arc::new(Schema::new(self.fields));
        let rows = RecordBatch::try_new_with_options(schema, columns, &options);
        let Self { changes, origins, unchanged, omitted, .. } = self;
        Ok(Decoded {
            batch: Batch { changes, origins, unchanged, ..rows.map_err(Error::failed)?.into() },
            records: self.good_records + omitted.len(),
            omitted,
        })
    }
}

impl Collector for BatchBuilder {
    type Record = ();

    /// Ends a good record. It is one new row, unless it has ended changes.
    #[inline]
    fn emit(&mut self, (): ()) {
        if self.rows == self.kept_rows {
            if self.changes.is_empty() {
                self.rows += 1;
            } else {
                self.end_change(Change::Insert);
            }
        }
        self.kept_rows = self.rows;
        self.good_records += 1;
    }

    fn reject(&mut self, error: Error) {
        self.omit(Some(error));
    }

    fn pass(&mut self) {
        self.omit(None);
    }

    fn has_failed(&self) -> bool {
        false
    }
}
