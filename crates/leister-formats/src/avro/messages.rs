//! Messages that hold one record and nothing that names its schema, so that must be the table's.

use super::read::RowReader;
use super::write::RowWriter;
use crate::batch::{Batch, Decoded};
use crate::builder::BatchBuilder;
use crate::format::{Decoder, Encoder};
use arrow::datatypes::Fields;
use leister::format::FileType;
use leister::{Error, Result};

pub(super) struct MessageDecoder {
    pub fields: Fields,
    pub reader: RowReader,
    /// The key of the option for the writer's schema, if the table's is only made of its columns.
    pub missing_schema_key: Option<String>,
}

impl MessageDecoder {
    /// Adds the likeliest remedy to a record's error.
    fn advise(&self, record: &[u8], error: Error) -> Error {
        Error::input(match (record, &self.missing_schema_key) {
            ([0, 0, _, _, _, ..], _) => {
                format!("{error}; if it starts with a schema's id, use the format avro-confluent")
            }
            (_, Some(key)) => format!(
                "{error}; declare just the writer's fields, in their order and with their NOT NULL, \
                 or give its schema in '{key}'"
            ),
            _ => return error,
        })
    }
}

impl Decoder for MessageDecoder {
    fn decode(&self, records: &[&[u8]]) -> Result<Decoded> {
        let mut out = BatchBuilder::new(&self.fields);
        for record in records {
            out.record(|out| {
                self.reader.read_message(record, out).map_err(|error| self.advise(record, error))
            });
        }
        out.finish()
    }
}

pub(super) struct MessageEncoder {
    pub writer: RowWriter,
}

impl FileType for MessageEncoder {
    fn extension(&self) -> &'static str {
        "avro"
    }
}

impl Encoder for MessageEncoder {
    fn encode(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        self.writer.each(batch, &[], |record| write(Some(record)))
    }
}
