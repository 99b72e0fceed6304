//! Reading a table: its connector's batches, with their types and `NOT NULL` columns checked.

use crate::connector::{PartitionFilter, Scan};
use crate::plan::relation::Table;
use crate::run::chunk_of_batches::{expect_fields, origin_in_chunk};
use arrow::array::{Array, BooleanArray};
use arrow::compute::filter_record_batch;
use arrow::datatypes::Fields;
use leister::{ChunkOutput, Error, Result, Stream, Topology};
use leister_formats::Batch;

/// Adds the spout of a table that only appends. Its batches have the `columns` at these indexes.
/// For the rest, see [`Scan`].
pub(crate) fn build(
    topology: &Topology,
    name: &str,
    table: &Table,
    columns: &[usize],
    in_order: bool,
    partition_filter: Option<&PartitionFilter>,
) -> Result<Stream<Batch>> {
    let scan = Scan {
        topology,
        name,
        columns,
        key_states: &[],
        row_state: None,
        in_order,
        partition_filter,
    };
    let batches = table.source().map_err(Error::usage)?.read(&scan)?;
    let required = (0..columns.len()).filter(|&at| table.schema.columns[columns[at]].not_null);
    let required = Vec::from_iter(required);
    if required.is_empty() {
        return Ok(batches);
    }
    let fields = table.schema.fields_at(columns);
    Ok(batches.map_chunks(&format!("in {}", table.schema.name), move |batches, out| {
        for (index, batch) in batches.iter().enumerate() {
            let origin = |row| origin_in_chunk(batches, index, row);
            if let Err(error) = refuse_nulls(batch, &fields, &required, origin, out) {
                out.reject(origin(0), error);
            }
        }
        if batches.len() > 1 {
            // A chunk of several batches has one origin for each.
            out.origins.dedup();
        }
    }))
}

/// The error for a null in the `NOT NULL` column `name`.
pub(crate) fn null_error(name: &str) -> Error {
    Error::input(format!("column {name:?} has no value, and is NOT NULL"))
}

/// Rejects the rows that have a null in one of the `required` columns, and emits the others.
fn refuse_nulls(
    batch: &Batch,
    fields: &Fields,
    required: &[usize],
    origin: impl Fn(usize) -> usize,
    out: &mut ChunkOutput<Batch>,
) -> Result<()> {
    expect_fields(batch, fields)?;
    let mut rows = batch.rows.clone();
    let mut is_kept = vec![true; rows.num_rows()];
    if required.iter().any(|&column| rows.column(column).null_count() > 0) {
        for (row, is_kept) in is_kept.iter_mut().enumerate() {
            // Without dead letters the first bad record ends the job, and no later one may.
            *is_kept = out.keeps_dead_letters() || out.rejected.is_empty();
            let null = required.iter().find(|&&column| rows.column(column).is_null(row));
            if let Some(&column) = null.filter(|_| *is_kept) {
                out.reject(origin(row), null_error(fields[column].name()));
                *is_kept = false;
            }
        }
        rows = filter_record_batch(&rows, &BooleanArray::from(is_kept.clone()))
            .map_err(Error::failed)?;
    }
    if rows.num_rows() > 0 {
        let kept = (0..is_kept.len()).filter(|&row| is_kept[row]);
        out.origins.extend(kept.map(|row| origin(row) as u32));
        out.records.push(rows.into());
    }
    Ok(())
}
