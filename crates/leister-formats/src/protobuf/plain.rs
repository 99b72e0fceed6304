//! Messages whose schema is the table's: bare in a topic, and each after its length in a file.

use super::read::{RowReader, Target};
use super::write::RowWriter;
use crate::batch::{Batch, Decoded};
use crate::builder::BatchBuilder;
use crate::field_names::Warnings;
use crate::file_cache::{FileCache, FileIdentity, read_range};
use crate::format::{BlockReader, Container, Decoder, Encoder};
use crate::partition_folders::{self, FolderValues};
use crate::record_groups::{Groups, changed};
use leister::format::{BlockFile, BlockSize, FileType};
use leister::{Error, Result};
use prost_reflect::prost::encoding::{decode_varint, encode_varint};
use std::ops::Range;
use std::sync::Arc;

/// The longest message in a file.
const MAX_MESSAGE_BYTES: u64 = 64 << 20;
const MAX_LENGTH_BYTES: usize = 10;

/// How much of a file is read at once, to find where its messages are.
const SCAN_BYTES: u64 = 256 << 10;

/// How many messages are decoded before they are emitted.
const BATCH_RECORDS: usize = 2048;

/// The messages in a part of a file.
fn messages(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = decode_varint(&mut bytes).ok()?;
        bytes.split_off(..length as usize)
    })
}

pub(super) struct PlainDecoder {
    target: Target,
    reader: RowReader,
    container: Container,
    files: FileCache<Groups>,
    warnings: Warnings,
}

impl PlainDecoder {
    pub fn new(target: Target, reader: RowReader, container: Container) -> Self {
        Self { target, reader, container, files: FileCache::new(), warnings: Warnings::default() }
    }

    /// Finds a file's messages, unless that is cached. Returns `None` if the last is not whole.
    fn groups(&self, file: &BlockFile) -> Result<Option<Arc<Groups>>> {
        let identity = FileIdentity::of(file.file)?;
        if let Some(groups) = self.files.get(&identity) {
            return Ok(Some(groups));
        }
        let (mut groups, mut start, len) = (Groups::default(), 0, identity.len);
        let (mut ahead, mut ahead_start) = (Vec::new(), 0);
        while start < len {
            let ahead_end = ahead_start + ahead.len() as u64;
            if start + MAX_LENGTH_BYTES as u64 > ahead_end && ahead_end < len {
                (ahead, ahead_start) =
                    (read_range(file.file, start..len.min(start + SCAN_BYTES))?, start);
            }
            let mut rest = &ahead[(start - ahead_start) as usize..];
            let available = rest.len();
            let end = match decode_varint(&mut rest) {
                Ok(length @ ..=MAX_MESSAGE_BYTES) => {
                    start + (available - rest.len()) as u64 + length
                }
                Err(_) if available < MAX_LENGTH_BYTES => return Ok(None),
                _ => return Err(too_long(start)),
            };
            if end > len {
                return Ok(None);
            }
            groups.push(start..end, 1);
            start = end;
        }
        let (bytes, groups) = (groups.memory_bytes(), Arc::new(groups));
        self.files.insert(identity, groups.clone(), bytes);
        Ok(Some(groups))
    }

    /// Gives `take` the messages with the numbers `records`, which lie in one group.
    fn with_messages<T>(
        &self,
        file: &BlockFile,
        records: Range<u64>,
        take: impl FnOnce(&[&[u8]]) -> Result<T>,
    ) -> Result<T> {
        let groups = self.groups(file)?.ok_or_else(changed)?;
        let group = groups.find(&records)?;
        let bytes = read_range(file.file, group.bytes.clone())?;
        let [start, end] =
            [records.start, records.end].map(|number| (number - group.records.start) as usize);
        take(Vec::from_iter(messages(&bytes).take(end)).get(start..end).ok_or_else(changed)?)
    }

    fn decode_with(&self, records: &[&[u8]], folders: &FolderValues) -> Result<Decoded> {
        let mut out = BatchBuilder::new(&self.target.wanted_fields());
        for record in records {
            folders.set(&mut out);
            out.record(|out| self.reader.read(record, out));
        }
        out.finish()
    }
}

/// With no length to go by, the later messages cannot be found.
fn too_long(start: u64) -> Error {
    Error::input(format!(
        "the message at byte {start} claims over {} MiB, so the file is damaged, or does not have a \
         length before each message; replace it",
        MAX_MESSAGE_BYTES >> 20
    ))
    .fatal()
}

impl Decoder for PlainDecoder {
    fn decode(&self, records: &[&[u8]]) -> Result<Decoded> {
        self.decode_with(records, &FolderValues::default())
    }

    fn blocks(&self) -> Option<&dyn BlockReader> {
        (self.container == Container::Files).then_some(self)
    }
}

impl BlockReader for PlainDecoder {
    fn blocks(&self, file: &BlockFile) -> Result<Option<Vec<BlockSize>>> {
        let fields = self.target.wanted_fields();
        let is_in_folder =
            |column: usize| partition_folders::has_column(file.path, fields[column].name());
        let lacks =
            self.reader.lacks.iter().filter(|(column, _)| !column.is_some_and(is_in_folder));
        self.warnings.warn(file.path.display(), lacks.map(|(_, lack)| lack));
        Ok(self.groups(file)?.map(|groups| groups.sizes(1, self.target.wanted.len())))
    }

    fn decode(
        &self,
        file: &BlockFile,
        records: Range<u64>,
        emit: &mut dyn FnMut(Decoded) -> Result<()>,
    ) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let lacking = self.reader.lacks.iter().filter_map(|(column, _)| *column);
        let parsing = &self.target.conversion.parsing;
        let folders =
            FolderValues::parse(file.path, &self.target.wanted_fields(), lacking, parsing)?;
        self.with_messages(file, records, |messages| {
            messages
                .chunks(BATCH_RECORDS)
                .try_for_each(|some| emit(self.decode_with(some, &folders)?))
        })
    }

    fn show(&self, file: &BlockFile, numbers: &[u64]) -> Vec<String> {
        let Ok(Some(groups)) = self.groups(file) else { return Vec::new() };
        let texts = groups.split(numbers).map_while(|numbers| {
            let first = numbers[0];
            let show = |messages: &[&[u8]]| {
                Ok(Vec::from_iter(
                    numbers
                        .iter()
                        .map(|number| self.reader.show(messages[(number - first) as usize])),
                ))
            };
            self.with_messages(file, first..numbers[numbers.len() - 1] + 1, show).ok()
        });
        texts.flatten().collect()
    }
}

pub(super) struct PlainEncoder {
    pub writer: RowWriter,
    /// What shows the written messages in a rehearsal.
    pub reader: RowReader,
}

impl FileType for PlainEncoder {
    fn extension(&self) -> &'static str {
        "pb"
    }

    fn show(&self, encoded: &[u8]) -> Result<Vec<String>> {
        Ok(messages(encoded).map(|message| self.reader.show(message)).collect())
    }
}

impl Encoder for PlainEncoder {
    fn encode(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        self.writer.each(batch, &[], |message| write(Some(message)))
    }

    fn encode_file(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        let (mut row, mut first_too_long) = (0, None);
        self.writer.each(batch, &[], |message| {
            if message.len() as u64 > MAX_MESSAGE_BYTES {
                first_too_long.get_or_insert(row);
            }
            encode_varint(message.len() as u64, out);
            out.extend_from_slice(message);
            row += 1;
        })?;
        let Some(row) = first_too_long else { return Ok(()) };
        let reason = format!(
            "the row has over {} MiB, so it could not be read back",
            MAX_MESSAGE_BYTES >> 20
        );
        Err(Error::input(reason).for_record(row))
    }
}
