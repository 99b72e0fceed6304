//! Turning a table's changes into batches, and finding the rows that the job keeps of it.

use super::metadata::Metadata;
use crate::connectors::database::decoder;
use crate::data::text::ParseOptions;
use crate::data::{Change, Row, Value};
use leister::spout::SpoutContext;
use leister::{Emitter, Error, Result};
use leister_connect::postgres_cdc::RowDecoder;
use leister_connect::table::{Cell, RowChange, Rows};
use leister_formats::{Batch, BatchBuilder, Column, TableSchema};

pub(super) struct ChangeDecoder {
    pub schema: TableSchema,
    /// The indexes of the physical columns among all.
    pub physical: Vec<usize>,
    /// The metadata columns, each with its index.
    pub metadata: Vec<(usize, Metadata)>,
    pub parsing: ParseOptions,
    /// See [`Scan`](crate::connector::Scan).
    pub key_states: Vec<String>,
    pub row_state: Option<String>,
}

fn kept(value: &Value) -> Result<Cell<'static>> {
    rmp_serde::to_vec(value).map(|bytes| Cell::Kept(bytes.into())).map_err(Error::failed)
}

impl ChangeDecoder {
    fn add(&self, builder: &mut BatchBuilder, change: &RowChange) -> Result<()> {
        let is_update = change.before.is_some() && change.after.is_some();
        let kinds = if is_update {
            [Change::Before, Change::After]
        } else {
            [Change::Delete, Change::Insert]
        };
        for (row, kind) in [&change.before, &change.after].into_iter().zip(kinds) {
            let Some(row) = row else { continue };
            for (cell, &at) in row.iter().zip(&self.physical) {
                decoder::set(builder, at, cell, &self.schema.columns[at], &self.parsing)?;
            }
            for (at, metadata) in &self.metadata {
                builder.set(*at, metadata.value(change));
            }
            builder.end_change(kind);
        }
        Ok(())
    }
}

impl RowDecoder for ChangeDecoder {
    type Record = Batch;

    fn decode(&self, rows: &Rows, out: &mut Emitter<Batch>) -> Result<()> {
        let mut builder =
            BatchBuilder::new(&self.schema.columns.iter().map(Column::field).collect());
        rows.iter().for_each(|change| builder.record(|builder| self.add(builder, &change)));
        builder.finish().map(|decoded| decoded.emit(out))
    }

    fn kept_keys(
        &self,
        context: &SpoutContext,
        visit: &mut dyn FnMut(Vec<Cell<'static>>) -> Result<()>,
    ) -> Result<()> {
        // The state of whole rows has every key that the others have a row for.
        let states =
            if self.row_state.is_some() { self.row_state.as_slice() } else { &self.key_states };
        states.iter().try_for_each(|state| {
            context.committed_keys(state, |key: Value| {
                let mut row = vec![Cell::Null; self.physical.len()];
                for (&at, part) in self.schema.key.iter().zip(key.key_parts(self.schema.key.len()))
                {
                    // A join also keeps the rows that wait under a null key.
                    if part.is_null() {
                        return Ok(());
                    }
                    row[at] = kept(part)?;
                }
                visit(row)
            })
        })
    }

    fn kept_row(&self, context: &SpoutContext, row: &[Cell]) -> Result<Option<Vec<Cell<'static>>>> {
        let part = |&at: &usize| {
            decoder::value(&row[at], &self.schema.columns[self.physical[at]], &self.parsing)
        };
        // A key that cannot be parsed is a bad record once it is read.
        let parts = self.schema.key.iter().map(part).collect::<Result<Vec<_>>>();
        let (Some(state), Ok(parts)) = (&self.row_state, parts) else { return Ok(None) };
        let stored: Option<Row> = context.committed_value(state, &Value::key(parts.into_iter()))?;
        stored.map(|stored| self.physical.iter().map(|&at| kept(&stored[at])).collect()).transpose()
    }
}
