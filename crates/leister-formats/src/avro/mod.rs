//! The formats `avro`, in files and in messages, and `avro-confluent`.
//!
//! The decoder is our own. It takes each record alone, so that a bad one spoils no other; reads it
//! straight into the columns that the job uses; and converts its values to the table's types.

// The layers, from the top. Each imports only from those below it.
pub(crate) mod confluent;
mod file_encoder;
mod file_reader;
mod messages;

mod table;

pub(crate) mod mapping;
pub(crate) mod resolve;
mod write;

mod container;
pub(crate) mod read;

mod json;

pub(crate) mod binary;
mod codec;

pub(crate) mod schema;

use crate::error::TableError;
use crate::format::{Container, Decoder, Encoder, Format, FormatContext, FoundColumns};
use crate::options::Options;
use codec::Codec;
use container::Header;
use file_encoder::FileEncoder;
use file_reader::FileReader;
use messages::{MessageDecoder, MessageEncoder};
use std::path::Path;
use table::{SchemaText, Table};

/// The format `avro`, for one table.
struct Avro {
    table: Table,
    container: Container,
    codec: Codec,
}

/// Opens the format for one table.
pub(crate) fn open(
    context: &FormatContext,
    options: &mut Options,
) -> Result<Box<dyn Format>, TableError> {
    options.choice(&context.key("encoding"), &["binary"])?;
    let codec = options.choice(&context.key("codec"), &Codec::ALL.map(Codec::name))?;
    Ok(Box::new(Avro {
        table: Table::new(context, options)?,
        container: context.container,
        codec: codec.and_then(Codec::named).unwrap_or(Codec::Snappy),
    }))
}

/// The schema in the header of the file at `path`.
fn schema_in(path: &Path) -> leister::Result<SchemaText> {
    let file = std::fs::File::open(path)?;
    let header = Header::read(&file, file.metadata()?.len())?;
    let (header, _) = header.ok_or_else(|| leister::Error::input("its header is cut short"))?;
    SchemaText::parse(&header.schema).map_err(leister::Error::input)
}

impl Format for Avro {
    fn decoder(&self, columns: &[usize]) -> Result<Box<dyn Decoder>, TableError> {
        let target = self.table.target(columns);
        if self.container == Container::Files {
            return Ok(Box::new(FileReader::new(target, self.table.reader_schema())));
        }
        let schema = self.table.own_schema()?.schema;
        let reader = target.resolve(&schema, schema.root, None);
        if let Some(lack) = reader.lacks().next() {
            return Err(TableError::new(format!("{} has {lack}", self.table.schema_key)));
        }
        let missing_schema_key = self.table.given.is_none().then(|| self.table.schema_key.clone());
        Ok(Box::new(MessageDecoder { fields: target.wanted_fields(), reader, missing_schema_key }))
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>, TableError> {
        let (own, writer) = self.table.own_writer()?;
        Ok(match self.container {
            Container::Files => {
                Box::new(FileEncoder { table: self.table.clone(), own, writer, codec: self.codec })
            }
            Container::Messages => Box::new(MessageEncoder { writer }),
        })
    }

    fn find_columns(&self, file: Option<&Path>) -> Result<Option<FoundColumns>, TableError> {
        let mut found = FoundColumns::default();
        let key = &self.table.schema_key;
        let schema = match (&self.table.given, file) {
            (Some(given), _) => given.schema.clone(),
            (None, Some(path)) => {
                let own =
                    schema_in(path).map_err(|error| TableError::new(error.at(path.display())))?;
                found.options.push((key.clone(), own.text));
                own.schema
            }
            (None, None) => {
                return Err(TableError::new(format!(
                    "there is no local file with a schema; give '{key}'"
                )));
            }
        };
        found.columns = mapping::columns_of(&schema, schema.root, self.table.bare_column())?;
        Ok(Some(found))
    }
}
