//! The format `debezium-json`: Debezium's change events, as Kafka Connect's `JsonConverter` writes
//! them, with or without their schemas. `avro` has the same events in Avro.

// The layers, from the top. Each imports only from those below it.
#[cfg(feature = "avro")]
pub(crate) mod avro;

#[cfg(feature = "avro")]
mod avro_decoder;
mod decoder;
mod encoder;
mod key_decoder;

mod columns;
mod refusals;

mod placeholder;
mod values;

mod connect_schema;
mod object;

use crate::error::TableError;
use crate::format::{Decoder, Encoder, Format, FormatContext};
use crate::options::Options;
use crate::table::TableSchema;
use columns::Columns;
use values::ValueReader;

/// The format, with one table's columns and options.
struct Debezium {
    schema: TableSchema,
    values: ValueReader,
    /// The whole key of the option `ignore-truncate`, unless that is set.
    truncate_option: Option<String>,
    /// The format `json`, which writes the rows inside the events, and knows the files' encoding.
    rows: Box<dyn Format>,
}

/// Opens the format for one table.
pub(crate) fn open(
    context: &FormatContext,
    options: &mut Options,
) -> Result<Box<dyn Format>, TableError> {
    // The option is accepted and ignored, since each event shows whether it has a schema.
    options.flag(&context.key("schema-include"))?;
    let truncate_option = context.key("ignore-truncate");
    let ignores_truncate = options.flag(&truncate_option)?.unwrap_or(false);
    Ok(Box::new(Debezium {
        schema: context.schema.clone(),
        values: ValueReader::new(context, options)?,
        truncate_option: (!ignores_truncate).then_some(truncate_option),
        rows: crate::json::open(context, options)?,
    }))
}

impl Debezium {
    fn columns(&self, indexes: &[usize]) -> Columns {
        Columns::new(&self.schema, indexes, self.values.clone())
    }
}

impl Format for Debezium {
    fn decoder(&self, columns: &[usize]) -> Result<Box<dyn Decoder>, TableError> {
        Ok(Box::new(decoder::EventDecoder {
            columns: self.columns(columns),
            has_key: !self.schema.key.is_empty(),
            encoding: self.rows.decoder(columns)?.encoding(),
            truncate_option: self.truncate_option.clone(),
        }))
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>, TableError> {
        Ok(Box::new(encoder::EventEncoder { rows: self.rows.encoder()? }))
    }

    fn has_changes(&self) -> bool {
        true
    }

    fn key_decoder(&self, columns: &[usize]) -> Option<Box<dyn Decoder>> {
        Some(Box::new(key_decoder::KeyDecoder { columns: self.columns(columns) }))
    }
}
