//! Reading object container files by record number.

use super::binary::Cursor;
use super::codec::Codec;
use super::container::{Header, MARKER_BYTES, damaged};
use super::json::to_json;
use super::read::RowReader;
use super::resolve::{ReaderSchema, Target};
use super::schema::Schema;
use crate::batch::Decoded;
use crate::builder::BatchBuilder;
use crate::field_names::Warnings;
use crate::file_cache::{FileCache, FileIdentity, read_range};
use crate::format::{BlockReader, Decoder};
use crate::partition_folders::{self, FolderValues};
use crate::record_groups::{Groups, changed};
use leister::format::{BlockFile, BlockSize, Collector};
use leister::{Error, Result};
use std::ops::Range;
use std::sync::Arc;

/// How many records are decoded before they are emitted.
const BATCH_RECORDS: u64 = 2048;

/// About how much a block grows when it is decompressed.
const USUAL_EXPANSION: u64 = 4;

/// How many records a byte of a damaged block can be believed to have held.
const MAX_RECORDS_IN_A_BYTE: u64 = 16;

/// The decoder of some columns of a table.
pub(super) struct FileReader {
    target: Target,
    own_schema: Option<ReaderSchema>,
    files: FileCache<ParsedFile>,
    warnings: Warnings,
}

/// A file's header and blocks, and how the table is read from that file.
struct ParsedFile {
    codec: Codec,
    schema: Arc<Schema>,
    groups: Groups,
    reader: RowReader,
}

impl FileReader {
    pub fn new(target: Target, own_schema: Option<ReaderSchema>) -> Self {
        Self { target, own_schema, files: FileCache::new(), warnings: Warnings::default() }
    }

    /// Lists a file's blocks, unless they are cached. Returns `None` if the file is not whole.
    fn parse(&self, file: &BlockFile) -> Result<Option<Arc<ParsedFile>>> {
        let identity = FileIdentity::of(file.file)?;
        if let Some(parsed) = self.files.get(&identity) {
            return Ok(Some(parsed));
        }
        let Some((header, start)) = Header::read(file.file, identity.len)? else { return Ok(None) };
        let schema = Schema::parse(&header.schema, []);
        let schema =
            Arc::new(schema.map_err(|reason| damaged(format!("in its schema, {reason}")))?);
        let Some(groups) = header.list_blocks(file.file, start, identity.len)? else {
            return Ok(None);
        };
        let reader = self.target.resolve(&schema, schema.root, self.own_schema.as_ref());
        let fields = self.target.wanted_fields();
        let is_in_folder =
            |column: usize| partition_folders::has_column(file.path, fields[column].name());
        let lacks = reader.lacks.iter().filter(|(column, _)| !column.is_some_and(is_in_folder));
        self.warnings.warn(file.path.display(), lacks.map(|(_, lack)| lack));
        let bytes = groups.memory_bytes() + 8 * header.schema.len();
        let parsed = Arc::new(ParsedFile { codec: header.codec, schema, groups, reader });
        self.files.insert(identity, parsed.clone(), bytes);
        Ok(Some(parsed))
    }
}

impl ParsedFile {
    /// Calls `visit` with the number of each of `records`, which lie in one group, and with a cursor
    /// at its start or the reason why it cannot be found. `visit` says whether it has read the record.
    fn scan(
        &self,
        file: &BlockFile,
        records: &Range<u64>,
        mut visit: impl FnMut(u64, Result<&mut Cursor, &Error>) -> Result<bool>,
    ) -> Result<()> {
        let group = self.groups.find(records)?;
        let bytes = read_range(file.file, group.bytes.clone())?;
        let (mut blocks, mut buffer) = (Cursor::new(&bytes), Vec::new());
        let mut end = group.records.start;
        while end < records.end {
            let place = group.bytes.end - blocks.rest.len() as u64;
            let mut next_block = || {
                Some((blocks.long().ok()?, blocks.bytes().ok()?, blocks.fixed(MARKER_BYTES).ok()?))
            };
            let (count, block, _) = next_block().ok_or_else(changed)?;
            let (start, count) = (end, count as u64);
            end = start.saturating_add(count);
            if end <= records.start {
                continue;
            }
            // Each record from here to the block's end is a bad one.
            let lost = |reason: &dyn std::fmt::Display| {
                let reason = format!("the block at byte {place} cannot be read: {reason}");
                let is_credible = count <= MAX_RECORDS_IN_A_BYTE * block.len() as u64;
                if is_credible { Ok(Error::input(reason)) } else { Err(damaged(reason)) }
            };
            let mut position = match self.codec.decompress(block, &mut buffer) {
                Ok(data) if count <= MAX_RECORDS_IN_A_BYTE * (data.len() as u64 + 1) => {
                    Ok(Cursor::new(data))
                }
                Ok(_) => Err(lost(&"it claims too many records")?),
                Err(error) => Err(lost(&error)?),
            };
            for number in start..end.min(records.end) {
                let is_wanted = number >= records.start;
                let Ok(cursor) = &mut position else {
                    if is_wanted {
                        visit(number, position.as_mut().map_err(|error| &*error))?;
                    }
                    continue;
                };
                let before = *cursor;
                if !is_wanted || !visit(number, Ok(cursor))? {
                    *cursor = before;
                    if cursor.skip(&self.schema, self.schema.root, 0).is_err() {
                        position = Err(lost(&"an earlier record in it is damaged")?);
                    }
                }
            }
            if end <= records.end && position.is_ok_and(|cursor| !cursor.rest.is_empty()) {
                return Err(damaged(format!(
                    "the block at byte {place} has more than its records"
                )));
            }
        }
        Ok(())
    }
}

impl Decoder for FileReader {
    fn decode(&self, _: &[&[u8]]) -> Result<Decoded> {
        Err(Error::usage("an Avro file can only be read whole, since its schema is at its start"))
    }

    fn blocks(&self) -> Option<&dyn BlockReader> {
        Some(self)
    }
}

impl BlockReader for FileReader {
    fn blocks(&self, file: &BlockFile) -> Result<Option<Vec<BlockSize>>> {
        let Some(parsed) = self.parse(file)? else { return Ok(None) };
        let expansion = if parsed.codec == Codec::Null { 1 } else { USUAL_EXPANSION };
        Ok(Some(parsed.groups.sizes(expansion, self.target.wanted.len())))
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
        let parsed = self.parse(file)?.ok_or_else(changed)?;
        let fields = self.target.wanted_fields();
        let lacking = parsed.reader.lacks.iter().filter_map(|(column, _)| *column);
        let folders =
            FolderValues::parse(file.path, &fields, lacking, &self.target.conversion.parsing)?;
        let mut out = BatchBuilder::new(&fields);
        parsed.scan(file, &records, |number, cursor| {
            if number > records.start && (number - records.start).is_multiple_of(BATCH_RECORDS) {
                emit(std::mem::replace(&mut out, BatchBuilder::new(&fields)).finish()?)?;
            }
            folders.set(&mut out);
            let read = cursor
                .map_err(Error::clone)
                .and_then(|cursor| parsed.reader.read(cursor, &mut out));
            let is_read = read.is_ok();
            match read {
                Ok(()) => out.emit(()),
                Err(error) => out.reject(error),
            }
            Ok(is_read)
        })?;
        emit(out.finish()?)
    }

    fn show(&self, file: &BlockFile, numbers: &[u64]) -> Vec<String> {
        let Ok(Some(parsed)) = self.parse(file) else { return Vec::new() };
        let mut texts = Vec::new();
        for numbers in parsed.groups.split(numbers) {
            let end = texts.len() + numbers.len();
            _ = parsed.scan(
                file,
                &(numbers[0]..numbers[numbers.len() - 1] + 1),
                |number, cursor| {
                    if numbers.binary_search(&number).is_ok() {
                        let text =
                            |cursor| to_json(cursor, &parsed.schema, parsed.schema.root).ok();
                        texts.push(cursor.ok().and_then(text).unwrap_or_default());
                    }
                    Ok(false)
                },
            );
            texts.resize(end, String::new());
        }
        texts
    }
}
