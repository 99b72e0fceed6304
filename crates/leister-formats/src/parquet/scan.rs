//! Decoding some records of a file, and converting them to a table's columns.

use super::footer::{Footer, damaged};
use super::projection::Projection;
use super::row_group;
use super::scalar::Converted;
use crate::batch::{Decoded, Omitted};
use crate::data::text::ParseOptions;
use crate::data::{Row, arrays, json};
use arrow::array::{BooleanArray, RecordBatch, RecordBatchOptions};
use arrow::compute::filter_record_batch;
use arrow::datatypes::{Fields, SchemaRef};
use leister::{Error, Result};
use parquet::file::reader::ChunkReader;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// Runs `decode`, and turns its panic into an error. The `parquet` crate panics on some damage.
pub(super) fn without_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(|_| Err(damaged("its data is invalid")))
}

/// The error for a file that no longer has the records that were planned.
pub(super) fn changed() -> Error {
    Error::stale_input("the file has changed since its row groups were listed")
}

/// What is decoded of a file, and how.
pub(super) struct Scan<'a> {
    pub footer: &'a Footer,
    pub projection: &'a Projection,
    pub parsing: &'a ParseOptions,
}

impl Scan<'_> {
    /// Decodes and converts `records`, which rise and lie in one row group. It calls `take` with the
    /// columns and the number of rows of each batch.
    pub fn run<R: ChunkReader + 'static>(
        &self,
        file: Arc<R>,
        records: &[Range<u64>],
        take: &mut dyn FnMut(Vec<Converted>, usize) -> Result<()>,
    ) -> Result<()> {
        let Self { footer, projection, parsing } = *self;
        let [first, ..] = records else { return Ok(()) };
        let index = footer.row_group_of(first.start);
        let group = footer.records.get(index);
        let group = group.filter(|group| records.iter().all(|records| records.end <= group.end));
        let start = group.ok_or_else(changed)?.start;
        let in_group = |record: u64| (record - start) as usize;
        let rows = Vec::from_iter(records.iter().map(|run| in_group(run.start)..in_group(run.end)));
        let mut batches = without_panic(|| {
            row_group::decode(file, footer, index, &projection.leaves, &rows).map_err(damaged)
        })?;
        let mut rows_left: usize = rows.iter().map(Range::len).sum();
        while rows_left > 0 {
            let (columns, count) = without_panic(|| {
                let batch = batches.next().transpose().map_err(damaged)?;
                let batch = batch.filter(|batch| (1..=rows_left).contains(&batch.num_rows()));
                let batch = batch.ok_or_else(|| damaged("its pages and its footer disagree"))?;
                let count = batch.num_rows();
                let members = projection.members.iter();
                let columns = members.map(|member| member.convert(batch.columns(), count, parsing));
                Ok((columns.collect::<Result<_, _>>().map_err(damaged)?, count))
            })?;
            rows_left -= count;
            take(columns, count)?;
        }
        Ok(())
    }

    /// The records with these rising `numbers`, as JSON objects of `fields`. `open` gives the bytes
    /// of the row group at an index.
    pub fn to_json<R: ChunkReader + 'static>(
        &self,
        open: impl Fn(usize) -> Result<Arc<R>>,
        numbers: &[u64],
        fields: &Fields,
    ) -> Result<Vec<String>> {
        let group_of = |number: u64| self.footer.row_group_of(number);
        let mut texts = Vec::new();
        for numbers in numbers.chunk_by(|&a, &b| group_of(a) == group_of(b)) {
            let records = Vec::from_iter(numbers.iter().map(|&number| number..number + 1));
            self.run(open(group_of(numbers[0]))?, &records, &mut |columns, count| {
                let columns =
                    Vec::from_iter(columns.iter().map(|column| arrays::to_values(&column.array)));
                for index in 0..count {
                    let row = Row::from_iter(columns.iter().map(|column| column[index].clone()));
                    let mut text = Vec::new();
                    json::write_row(&row, fields, false, &mut text);
                    texts.push(String::from_utf8_lossy(&text).into_owned());
                }
                Ok(())
            })?;
        }
        Ok(texts)
    }
}

/// The batch of the records that have no failure. Each other one has its first column's error.
pub(super) fn without_bad_records(
    schema: &SchemaRef,
    columns: Vec<Converted>,
    records: usize,
) -> Result<Decoded> {
    let mut arrays = Vec::new();
    let mut omitted = Vec::new();
    for (column, field) in columns.into_iter().zip(schema.fields()) {
        arrays.push(column.array);
        omitted.extend(column.failures.into_iter().map(|failure| Omitted {
            record: failure.index,
            error: Some(failure.error.in_column(field.name())),
        }));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(records));
    let rows = RecordBatch::try_new_with_options(schema.clone(), arrays, &options);
    let rows = rows.map_err(damaged)?;
    if omitted.is_empty() {
        return Ok(rows.into());
    }
    omitted.sort_by_key(|bad| bad.record);
    omitted.dedup_by_key(|bad| bad.record);
    let mut is_good = vec![true; records];
    omitted.iter().for_each(|bad| is_good[bad.record] = false);
    let rows = filter_record_batch(&rows, &BooleanArray::from(is_good));
    Ok(Decoded { batch: rows.map_err(Error::failed)?.into(), records, omitted })
}
