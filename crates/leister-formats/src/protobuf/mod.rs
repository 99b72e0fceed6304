//! The format `protobuf`, with a `.proto` file, with a schema registry, or with both.

// The layers, from the top. Each imports only from those below it.
mod confluent;
mod plain;

mod table;

mod write;

mod read;

mod mapping;
mod schema;

mod built_in;
mod well_known;

use crate::error::{Subject, TableError};
use crate::format::{Container, Decoder, Encoder, Format, FormatContext, FoundColumns};
use crate::options::Options;
use crate::schema_registry::Registry;
use confluent::Confluent;
use plain::{PlainDecoder, PlainEncoder};
use prost_reflect::MessageDescriptor;
use std::path::Path;
use table::Table;

type Result<T> = std::result::Result<T, TableError>;

/// The format, for one table.
enum Protobuf {
    Plain { table: Table, message: MessageDescriptor, container: Container },
    Confluent(Confluent),
}

/// Opens the format for one table.
pub(crate) fn open(context: &FormatContext, options: &mut Options) -> Result<Box<dyn Format>> {
    let table = Table::new(context, options)?;
    let key = context.key("schema");
    let has_registry = Registry::is_given(context, options);
    let local = |options: &mut Options| {
        options.need(&key, "FILE.proto", |path| {
            let file = schema::of_file(Path::new(path));
            file.and_then(|file| table.message_in(&file)).map_err(TableError::new)
        })
    };
    if !has_registry {
        let message = local(options)?;
        return Ok(Box::new(Protobuf::Plain { table, message, container: context.container }));
    }
    let local = options.has(&key).then(|| local(options)).transpose()?;
    let registry = Registry::open(context, options)?;
    if local.is_some() && registry.schema_id().is_some() {
        let message = "another option gives the table a registered schema; remove one";
        return Err(TableError::new(message).about(Subject::Key(key)));
    }
    Ok(Box::new(Protobuf::Confluent(Confluent { table, registry: registry.into(), local })))
}

impl Format for Protobuf {
    fn decoder(&self, columns: &[usize]) -> Result<Box<dyn Decoder>> {
        let (table, message, container) = match self {
            Self::Plain { table, message, container } => (table, message, *container),
            Self::Confluent(format) => return Ok(format.decoder(columns)),
        };
        let target = table.target(columns);
        let reader = target.resolve(message).map_err(TableError::new)?;
        // A file's column may be in the name of its folder.
        let is_needed =
            |column: &Option<usize>| container == Container::Messages || column.is_none();
        if let Some((_, lack)) = reader.lacks.iter().find(|(column, _)| is_needed(column)) {
            return Err(TableError::new(format!("{}: its schema has {lack}", table.name)));
        }
        Ok(Box::new(PlainDecoder::new(target, reader, container)))
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>> {
        match self {
            Self::Plain { table, message, .. } => Ok(Box::new(PlainEncoder {
                writer: table.writer(message).map_err(TableError::new)?,
                reader: table.target(&[]).resolve(message).map_err(TableError::new)?,
            })),
            Self::Confluent(format) => format.encoder(),
        }
    }

    fn find_columns(&self, _: Option<&Path>) -> Result<Option<FoundColumns>> {
        let mut found = FoundColumns::default();
        found.columns = match self {
            Self::Plain { message, .. }
            | Self::Confluent(Confluent { local: Some(message), .. }) => {
                mapping::columns_of(message)?
            }
            Self::Confluent(format) => {
                let (id, message) = format.registered().map_err(TableError::new)?;
                found.options.push(format.registry.schema_id_option(id));
                mapping::columns_of(&message)?
            }
        };
        Ok(Some(found))
    }
}
