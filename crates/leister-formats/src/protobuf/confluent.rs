//! Messages as Confluent's serializers frame them: the id of a schema in a registry, the indexes of
//! a message in that schema, and then the message.

use super::built_in::is_built_in;
use super::read::{RowReader, Target};
use super::schema;
use super::table::Table;
use super::write::RowWriter;
use crate::batch::{Batch, Decoded};
use crate::builder::BatchBuilder;
use crate::error::TableError;
use crate::field_names::Warnings;
use crate::format::{Decoder, Encoder};
use crate::schema_registry::{Draft, Registered, Registry, SchemaCache, header, split_header};
use leister::format::FileType;
use leister::{Error, Result};
use prost_reflect::prost::encoding::{decode_varint, encode_varint};
use prost_reflect::{FileDescriptor, MessageDescriptor};
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

const KIND: &str = "PROTOBUF";

/// More than the compiler lets messages be nested in each other.
const MAX_INDEXES: u32 = 64;

/// What a message's header says: the id of its schema, and its indexes there.
type MessageType = (u32, SmallVec<[u32; 4]>);

/// A table with a registry.
#[derive(Clone)]
pub(super) struct Confluent {
    pub table: Table,
    pub registry: Arc<Registry>,
    /// The message in the table's own `.proto` file.
    pub local: Option<MessageDescriptor>,
}

/// The numbers are in zigzag encoding, and the list `[0]` is written as an empty one.
fn split(message: &[u8]) -> Result<(MessageType, &[u8])> {
    let (id, mut rest) = split_header(message)?;
    let mut number = || {
        let zigzag = decode_varint(&mut rest).ok().filter(|zigzag| zigzag.is_multiple_of(2))?;
        u32::try_from(zigzag / 2).ok()
    };
    let indexes = match number() {
        Some(0) => Some(smallvec![0]),
        Some(count @ ..=MAX_INDEXES) => (0..count).map(|_| number()).collect(),
        _ => None,
    };
    let indexes =
        indexes.ok_or_else(|| Error::input("no message's indexes follow its schema's id"))?;
    Ok(((id, indexes), rest))
}

fn prefix(id: u32, message: &MessageDescriptor) -> Vec<u8> {
    let mut indexes = schema::indexes_of(message);
    if indexes == [0] {
        indexes.clear();
    }
    let mut out = header(id);
    for number in [indexes.len() as u32].into_iter().chain(indexes) {
        encode_varint(2 * u64::from(number), &mut out);
    }
    out
}

impl Confluent {
    /// The registry has accepted the schema, so its messages are not at fault if this fails.
    fn compile(&self, registered: &Registered) -> Result<FileDescriptor> {
        schema::of_registered(registered, self.local.as_ref()).map_err(|reason| {
            Error::failed(format!(
                "the registry's schema {} cannot be read: {reason}; if an import is missing, give the \
                 table a 'protobuf.schema' that has it too, and put that import beside it",
                registered.id
            ))
        })
    }

    /// The table's message in the registry, with the id of its schema.
    pub fn registered(&self) -> Result<(u32, MessageDescriptor)> {
        let registered = self.registry.of_table(KIND)?;
        let (id, file) = (registered.id, self.compile(&registered)?);
        let message = self.table.message_in(&file).map_err(Error::usage)?;
        if message.parent_file() != file {
            let name = message.full_name();
            return Err(Error::usage(format!(
                "the schema {id} only imports {name}; name its own subject"
            )));
        }
        Ok((id, message))
    }

    pub fn decoder(&self, columns: &[usize]) -> Box<dyn Decoder> {
        Box::new(ConfluentDecoder {
            format: self.clone(),
            target: self.table.target(columns),
            own: self.local.clone().map(OnceLock::from).unwrap_or_default(),
            readers: SchemaCache::new(),
            warnings: Warnings::default(),
        })
    }

    pub fn encoder(&self) -> Result<Box<dyn Encoder>, TableError> {
        if self.registry.schema_id().is_none() {
            self.registry.subject().map_err(TableError::new)?;
        }
        let local = self.local.clone().filter(|_| !self.registry.chooses_schema());
        let own = local
            .map(|message| self.table.writer(&message).map(|writer| (message, Arc::new(writer))));
        let own = own.transpose().map_err(TableError::new)?;
        Ok(Box::new(ConfluentEncoder { format: self.clone(), own, ready: OnceLock::new() }))
    }
}

struct ConfluentDecoder {
    format: Confluent,
    target: Target,
    /// The table's own message, if it has one: the local one, or that with the id in its options.
    own: OnceLock<MessageDescriptor>,
    readers: SchemaCache<MessageType, RowReader>,
    warnings: Warnings,
}

impl ConfluentDecoder {
    /// With a message of the table's own, a field is found by its number, and otherwise by its name.
    fn load(&self, (id, indexes): &MessageType) -> Result<RowReader> {
        let Confluent { table, registry, .. } = &self.format;
        if self.own.get().is_none() && registry.schema_id().is_some() {
            _ = self.own.set(self.format.registered()?.1);
        }
        let file = self.format.compile(&registry.of_message(*id, KIND)?)?;
        let written = schema::message_at(&file, indexes).ok_or_else(|| {
            Error::input(format!("the schema {id} has no message at {indexes:?}"))
        })?;
        let is_expected = match self.own.get() {
            Some(own) => own.name() == written.name(),
            None => {
                table.message_name.is_none() || table.message_in(&file).as_ref() == Ok(&written)
            }
        };
        if !is_expected {
            return Err(Error::input(format!(
                "it is a {}, and not the table's message",
                written.full_name()
            )));
        }
        let reader =
            self.target.resolve(self.own.get().unwrap_or(&written)).map_err(Error::input)?;
        let lacks = reader.lacks.iter().map(|(_, lack)| lack);
        self.warnings.warn(format_args!("{}: the schema {id}", table.name), lacks);
        Ok(reader)
    }
}

impl Decoder for ConfluentDecoder {
    fn decode(&self, records: &[&[u8]]) -> Result<Decoded> {
        let mut out = BatchBuilder::new(&self.target.wanted_fields());
        let decode = |reader: &RowReader, record: &[u8], out: &mut BatchBuilder| {
            out.record(|out| reader.read(record, out));
        };
        self.readers.decode_each(records, &mut out, split, |key| self.load(key), decode)?;
        out.finish()
    }
}

struct ConfluentEncoder {
    format: Confluent,
    /// The local message and its writer, unless the table writes with a registered one.
    own: Option<(MessageDescriptor, Arc<RowWriter>)>,
    /// What each message starts with, and the writer, once the registry has been asked.
    ready: OnceLock<(Vec<u8>, Arc<RowWriter>)>,
}

impl ConfluentEncoder {
    /// Registers what `file` imports, each under its name, and returns the file's own draft.
    /// `versions` has the version of each import that is registered already.
    fn draft(&self, file: &FileDescriptor, versions: &mut BTreeMap<String, i64>) -> Result<Draft> {
        let mut draft = Draft::new(KIND, schema::to_registered_text(file));
        for import in file.dependencies().filter(|import| !is_built_in(import.name())) {
            let name = import.name();
            if !versions.contains_key(name) {
                let version = self
                    .format
                    .registry
                    .register_reference(name, &self.draft(&import, versions)?)?;
                versions.insert(name.to_owned(), version);
            }
            draft.refer_to(name, versions[name]);
        }
        Ok(draft)
    }

    fn ready(&self) -> Result<&(Vec<u8>, Arc<RowWriter>)> {
        if let Some(ready) = self.ready.get() {
            return Ok(ready);
        }
        let Confluent { registry, table, .. } = &self.format;
        let ready = if let Some((message, writer)) = &self.own {
            let draft = self.draft(&message.parent_file(), &mut BTreeMap::new())?;
            (prefix(registry.register(registry.subject()?, &draft)?, message), writer.clone())
        } else {
            let (id, message) = self.format.registered()?;
            let writer = table.writer(&message).map_err(|reason| {
                Error::usage(format!("the table does not fit the registry's schema {id}: {reason}"))
            })?;
            (prefix(id, &message), Arc::new(writer))
        };
        Ok(self.ready.get_or_init(|| ready))
    }
}

impl FileType for ConfluentEncoder {
    fn extension(&self) -> &'static str {
        "pb"
    }
}

impl Encoder for ConfluentEncoder {
    fn encode(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        let (prefix, writer) = self.ready()?;
        writer.each(batch, prefix, |message| write(Some(message)))
    }

    fn rehearse(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        match &self.own {
            Some((message, writer)) => {
                writer.each(batch, &prefix(0, message), |message| write(Some(message)))
            }
            None => self.encode(batch, write),
        }
    }
}
