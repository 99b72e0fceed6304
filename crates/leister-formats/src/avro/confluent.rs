//! The format `avro-confluent`: messages that start with the id of their schema in a registry.

use super::mapping::columns_of;
use super::read::RowReader;
use super::resolve::{ReaderSchema, Target};
use super::schema::Schema;
use super::table::Table;
use super::write::RowWriter;
use crate::batch::{Batch, Decoded};
use crate::builder::BatchBuilder;
use crate::error::{Subject, TableError};
use crate::field_names::Warnings;
use crate::format::{Decoder, Encoder, Format, FormatContext, FoundColumns};
use crate::options::Options;
use crate::schema_registry::{Draft, Registered, Registry, SchemaCache, header, split_header};
use leister::format::FileType;
use leister::{Error, Result};
use std::path::Path;
use std::sync::{Arc, OnceLock};

const KIND: &str = "AVRO";

/// The format, with one table's columns and registry.
#[derive(Clone)]
pub(crate) struct Confluent {
    pub table: Table,
    registry: Arc<Registry>,
    /// The schema with the id in the table's options, once it has been fetched.
    chosen: Arc<OnceLock<Arc<Schema>>>,
    warnings: Arc<Warnings>,
}

/// Opens the format for one table.
pub(crate) fn open(
    context: &FormatContext,
    options: &mut Options,
) -> Result<Box<dyn Format>, TableError> {
    Ok(Box::new(Confluent::new(context, options)?))
}

/// The registry has accepted the schema, so its messages are not at fault if this fails.
fn parse(registered: &Registered) -> Result<Arc<Schema>> {
    let references = registered.references.iter().map(|(_, text)| text.as_str());
    Schema::parse(&registered.text, references).map(Arc::new).map_err(|reason| {
        Error::failed(format!("the registry's schema {} cannot be read: {reason}", registered.id))
    })
}

impl Confluent {
    pub fn new(context: &FormatContext, options: &mut Options) -> Result<Self, TableError> {
        let registry = Arc::new(Registry::open(context, options)?);
        let table = Table::new(context, options)?;
        if table.given.is_some() && registry.chooses_schema() {
            let message = "another option has the table use a registered schema; remove one";
            return Err(TableError::new(message).about(Subject::Key(table.schema_key)));
        }
        Ok(Self { table, registry, chosen: Arc::default(), warnings: Arc::default() })
    }

    /// The schema that a message names.
    pub fn writer_schema(&self, id: u32) -> Result<Arc<Schema>> {
        parse(&self.registry.of_message(id, KIND)?)
    }

    /// The table's own schema, if its options give one.
    pub fn reader_schema(&self) -> Result<Option<ReaderSchema>> {
        if self.registry.schema_id().is_none() {
            return Ok(self.table.reader_schema());
        } else if self.chosen.get().is_none() {
            _ = self.chosen.set(parse(&self.registry.of_table(KIND)?)?);
        }
        // It may only be the latest when the job started, which must not hide a later symbol.
        let reader = |schema: &Arc<Schema>| ReaderSchema {
            schema: schema.clone(),
            node: schema.root,
            limits_enums: false,
        };
        Ok(self.chosen.get().map(reader))
    }

    /// The schema to take the table's columns from, and the options that keep the table to it.
    pub fn find_schema(&self) -> Result<(Arc<Schema>, FoundColumns), TableError> {
        let mut found = FoundColumns::default();
        if let Some(given) = &self.table.given {
            return Ok((given.schema.clone(), found));
        }
        let registered = self.registry.of_table(KIND).map_err(TableError::new)?;
        found.options.push(self.registry.schema_id_option(registered.id));
        Ok((parse(&registered).map_err(TableError::new)?, found))
    }

    /// The latest schema of the topic's keys, if the table's subject is that of its values.
    pub fn find_key_schema(&self) -> Result<Option<Arc<Schema>>> {
        let subject = self.registry.subject().ok().filter(|_| self.table.given.is_none());
        let Some(topic) = subject.and_then(|subject| subject.strip_suffix("-value")) else {
            return Ok(None);
        };
        self.registry.latest(&format!("{topic}-key"), KIND)?.as_ref().map(parse).transpose()
    }

    /// Warns of the columns that the schema `id` lacks.
    pub fn warn_of_lacks(&self, id: u32, reader: &RowReader) {
        self.warnings.warn(format_args!("{}: the schema {id}", self.table.name), reader.lacks());
    }

    /// A decoder of records that have some of the table's columns, as keys do.
    pub fn decoder_of_keys(&self, columns: &[usize]) -> Box<dyn Decoder> {
        Box::new(ConfluentDecoder { reads_keys: true, ..self.new_decoder(columns) })
    }

    fn new_decoder(&self, columns: &[usize]) -> ConfluentDecoder {
        let target = self.table.target(columns);
        ConfluentDecoder {
            format: self.clone(),
            target,
            reads_keys: false,
            readers: SchemaCache::new(),
        }
    }
}

impl Format for Confluent {
    fn decoder(&self, columns: &[usize]) -> Result<Box<dyn Decoder>, TableError> {
        Ok(Box::new(self.new_decoder(columns)))
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>, TableError> {
        if self.registry.schema_id().is_none() {
            self.registry.subject().map_err(TableError::new)?;
        }
        let mut own = None;
        if !self.registry.chooses_schema() {
            let (schema, writer) = self.table.own_writer()?;
            own = Some((Draft::new(KIND, schema.text), Arc::new(writer)));
        }
        Ok(Box::new(ConfluentEncoder { format: self.clone(), own, ready: OnceLock::new() }))
    }

    fn find_columns(&self, _: Option<&Path>) -> Result<Option<FoundColumns>, TableError> {
        let (schema, found) = self.find_schema()?;
        let columns = columns_of(&schema, schema.root, self.table.bare_column())?;
        Ok(Some(FoundColumns { columns, ..found }))
    }
}

struct ConfluentDecoder {
    format: Confluent,
    target: Target,
    /// Whether the records are keys, to which the table's own schema does not apply.
    reads_keys: bool,
    readers: SchemaCache<u32, RowReader>,
}

impl ConfluentDecoder {
    fn load(&self, id: u32) -> Result<RowReader> {
        let writer = self.format.writer_schema(id)?;
        if self.reads_keys {
            return Ok(self.target.resolve(&writer, writer.root, None));
        }
        let reader =
            self.target.resolve(&writer, writer.root, self.format.reader_schema()?.as_ref());
        self.format.warn_of_lacks(id, &reader);
        Ok(reader)
    }
}

impl Decoder for ConfluentDecoder {
    fn decode(&self, records: &[&[u8]]) -> Result<Decoded> {
        let mut out = BatchBuilder::new(&self.target.wanted_fields());
        let decode = |reader: &RowReader, record: &[u8], out: &mut BatchBuilder| {
            out.record(|out| reader.read_message(record, out));
        };
        self.readers.decode_each(records, &mut out, split_header, |&id| self.load(id), decode)?;
        out.finish()
    }
}

struct ConfluentEncoder {
    format: Confluent,
    /// The table's own schema and its writer, unless the table writes with a registered one.
    own: Option<(Draft, Arc<RowWriter>)>,
    /// What each message starts with, and the writer, once the registry has been asked.
    ready: OnceLock<(Vec<u8>, Arc<RowWriter>)>,
}

impl ConfluentEncoder {
    fn ready(&self) -> Result<&(Vec<u8>, Arc<RowWriter>)> {
        if let Some(ready) = self.ready.get() {
            return Ok(ready);
        }
        let Confluent { registry, table, .. } = &self.format;
        let ready = if let Some((draft, writer)) = &self.own {
            (header(registry.register(registry.subject()?, draft)?), writer.clone())
        } else {
            let registered = registry.of_table(KIND)?;
            let id = registered.id;
            let writer = table.writer(&*parse(&registered)?).map_err(|reason| {
                Error::usage(format!("the table does not fit the registry's schema {id}: {reason}"))
            })?;
            (header(id), Arc::new(writer))
        };
        Ok(self.ready.get_or_init(|| ready))
    }
}

impl FileType for ConfluentEncoder {
    fn extension(&self) -> &'static str {
        "avro"
    }
}

impl Encoder for ConfluentEncoder {
    fn encode(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        let (prefix, writer) = self.ready()?;
        writer.each(batch, prefix, |record| write(Some(record)))
    }

    fn rehearse(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        match &self.own {
            Some((_, writer)) => writer.each(batch, &header(0), |record| write(Some(record))),
            None => self.encode(batch, write),
        }
    }
}
