//! The format `debezium-avro-confluent`: Debezium's change events, as Confluent's `AvroConverter`
//! writes them.

use super::avro_decoder::{EventDecoder, row_type};
use crate::avro::confluent::Confluent;
use crate::avro::mapping::columns_of;
use crate::batch::Batch;
use crate::data::types::Type;
use crate::error::TableError;
use crate::format::{Decoder, Encoder, Format, FormatContext, FoundColumns};
use crate::options::Options;
use crate::table::Column;
use arrow::array::{ArrayRef, RecordBatch, StringArray, StructArray};
use leister::format::FileType;
use leister::{Error, Result};
use std::path::Path;
use std::sync::Arc;

/// The format, with one table's columns and options.
struct DebeziumAvro {
    rows: Confluent,
    /// The indexes of the primary key's columns.
    key: Vec<usize>,
    /// The whole key of the option `ignore-truncate`, unless that is set.
    truncate_option: Option<String>,
}

/// Opens the format for one table.
pub(crate) fn open(
    context: &FormatContext,
    options: &mut Options,
) -> Result<Box<dyn Format>, TableError> {
    let truncate_option = context.key("ignore-truncate");
    let ignores_truncate = options.flag(&truncate_option)?.unwrap_or(false);
    Ok(Box::new(DebeziumAvro {
        rows: Confluent::new(context, options)?,
        key: context.schema.key.clone(),
        truncate_option: (!ignores_truncate).then_some(truncate_option),
    }))
}

impl Format for DebeziumAvro {
    fn decoder(&self, columns: &[usize]) -> Result<Box<dyn Decoder>, TableError> {
        Ok(Box::new(EventDecoder::new(
            &self.rows,
            columns,
            &self.key,
            self.truncate_option.clone(),
        )))
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>, TableError> {
        let mut events = self.rows.clone();
        let row = Type::Struct(events.table.columns.iter().map(Column::field).collect());
        let columns = [("before", row.clone()), ("after", row), ("op", Type::Utf8)];
        events.table.columns =
            columns.into_iter().map(|(name, ty)| Column::plain(name, ty)).collect();
        Ok(Box::new(EventEncoder { events: events.encoder()? }))
    }

    fn has_changes(&self) -> bool {
        true
    }

    fn key_decoder(&self, columns: &[usize]) -> Option<Box<dyn Decoder>> {
        Some(self.rows.decoder_of_keys(columns))
    }

    fn find_columns(&self, _: Option<&Path>) -> Result<Option<FoundColumns>, TableError> {
        let (schema, mut found) = self.rows.find_schema()?;
        let row = row_type(&schema).ok_or_else(|| {
            TableError::new(
                "the schema has no \"after\", so it is not Debezium's; use avro-confluent",
            )
        })?;
        found.columns = columns_of(&schema, row, "after")?;
        if let Some(key) = self.rows.find_key_schema().map_err(TableError::new)? {
            let fields = key.record(key.root).into_iter().flat_map(|record| &record.fields);
            found.key = fields.map(|field| field.name.clone()).collect();
        }
        // A transformation may have put other fields into the key, which then is not the table's.
        if !found.key.iter().all(|name| found.columns.iter().any(|column| column.name == *name)) {
            found.key.clear();
        }
        Ok(Some(found))
    }
}

/// Puts each row into an event. As in Flink, an update is a delete and then a create.
struct EventEncoder {
    events: Box<dyn Encoder>,
}

fn to_events(batch: &Batch) -> Result<Batch> {
    let retracts = (0..batch.rows.num_rows()).map(|row| batch.change(row).retracts());
    let side = |is_before: bool| {
        let (fields, columns) =
            (batch.rows.schema().fields().clone(), batch.rows.columns().to_vec());
        let present = retracts.clone().map(|retracts| retracts == is_before).collect();
        StructArray::try_new(fields, columns, Some(present)).map(|rows| Arc::new(rows) as ArrayRef)
    };
    let ops = StringArray::from_iter_values(
        retracts.clone().map(|retracts| if retracts { "d" } else { "c" }),
    );
    let events = side(true).and_then(|before| {
        RecordBatch::try_from_iter([
            ("before", before),
            ("after", side(false)?),
            ("op", Arc::new(ops)),
        ])
    });
    events.map(Batch::from).map_err(Error::failed)
}

impl FileType for EventEncoder {
    fn extension(&self) -> &'static str {
        self.events.extension()
    }
}

impl Encoder for EventEncoder {
    fn encode(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        self.events.encode(&to_events(batch)?, write)
    }

    fn rehearse(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        self.events.rehearse(&to_events(batch)?, write)
    }
}
