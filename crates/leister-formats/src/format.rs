//! The traits of a format. The built-in formats implement these and nothing else.

use crate::batch::{Batch, Decoded};
use crate::data::text::ParseOptions;
use crate::error::TableError;
use crate::options::Options;
use crate::table::{Column, TableSchema};
use jiff::tz::TimeZone;
use leister::format::{BlockFile, BlockSize, Encoding, FileType, Framing, Layout, Piece, Sample};
use leister::{Error, Result};
use std::ops::Range;
use std::path::Path;

/// What a format is opened for.
#[derive(Clone, Copy, Debug)]
pub struct FormatContext<'a> {
    /// The columns that the records hold. None is a metadata column.
    pub schema: &'a TableSchema,
    /// What the keys of the format's options start with, such as `csv.` or `value.json.`.
    pub prefix: &'a str,
    /// The job's time zone.
    pub zone: &'a TimeZone,
    /// What holds the records.
    pub container: Container,
}

/// What holds a table's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Container {
    /// Files or a pipe, in which the format must find where each record ends.
    Files,
    /// Messages, each of which is one record.
    Messages,
}

impl FormatContext<'_> {
    /// The whole key of the format's option `name`.
    pub fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// Takes the option `date-order`, and returns how to parse the table's values from text.
    pub fn parsing(&self, options: &mut Options) -> Result<ParseOptions, TableError> {
        let date_order = options.choice(&self.key("date-order"), &["dmy", "mdy"])?;
        let mut parsing = ParseOptions::new(self.zone);
        parsing.locale.day_first = date_order.map(|order| order == "dmy");
        parsing.prefix = Some(self.prefix.into());
        Ok(parsing)
    }

    /// Takes the option `encoding`, which every text format has.
    pub fn encoding(&self, options: &mut Options) -> Result<Option<Encoding>, TableError> {
        options.get(&self.key("encoding"), |name| name.parse().map_err(TableError::new))
    }
}

/// A format, with one table's columns and options.
pub trait Format: Send + Sync + 'static {
    /// Makes a decoder whose batches have the columns at these rising indexes, and no others.
    fn decoder(&self, columns: &[usize]) -> Result<Box<dyn Decoder>, TableError>;

    /// Makes an encoder of batches that have all the columns.
    fn encoder(&self) -> Result<Box<dyn Encoder>, TableError> {
        Err(TableError::new("this format can only be read"))
    }

    /// Whether its records are changes, which can update and delete rows.
    fn has_changes(&self) -> bool {
        false
    }

    /// For a format of changes: makes a decoder of a message's key, as that format's producers write
    /// it, into rows with the columns at these indexes. A message with no value then deletes that key.
    fn key_decoder(&self, columns: &[usize]) -> Option<Box<dyn Decoder>> {
        let _ = columns;
        None
    }

    /// For a format that has schemas: the columns for a table that declares none. The format has then
    /// been opened with no columns, and may ask a server. `file` is one of the table's files.
    fn find_columns(&self, file: Option<&Path>) -> Result<Option<FoundColumns>, TableError> {
        let _ = file;
        Ok(None)
    }
}

/// What a format's schema says of a table.
#[derive(Clone, Debug, Default)]
pub struct FoundColumns {
    /// The physical columns.
    pub columns: Vec<Column>,
    /// The names of the primary key's columns, if the schema has one.
    pub key: Vec<String>,
    /// The options to open the format with, so that it keeps to this schema. They are not stored, and
    /// are no part of what a state means.
    pub options: Vec<(String, String)>,
}

/// Turns bytes into batches. Workers call it side by side.
///
/// Only [`decode`](Self::decode) is required. A file then has one record on each line.
pub trait Decoder: Send + Sync + 'static {
    /// Decodes records, such as messages. A bad one is [omitted](Decoded::omitted) with its error.
    fn decode(&self, records: &[&[u8]]) -> Result<Decoded>;

    /// Finds where a file's records start and end, as [`leister::format::Decoder::detect`] does.
    fn detect(&self, sample: &Sample) -> Result<Option<Layout>> {
        let _ = sample;
        Ok(Some(Layout::default()))
    }

    /// Decodes some whole records of a file.
    fn decode_piece(&self, piece: &Piece) -> Result<Decoded> {
        crate::lines::decode_lines(piece, |lines| self.decode(lines))
    }

    /// The encoding of files that have no byte order mark. The default, `None`, is UTF-8.
    fn encoding(&self) -> Option<Encoding> {
        None
    }

    /// The framing that the options now ask for, as [`leister::format::Decoder::reframe`] gives it.
    fn reframe(&self, stored: Framing) -> Framing {
        stored
    }

    /// For a binary format whose files have an index: what reads its files, in place of
    /// [`detect`](Self::detect) and [`decode_piece`](Self::decode_piece).
    fn blocks(&self) -> Option<&dyn BlockReader> {
        None
    }
}

/// Reads files by record number, as [`leister::format::BlockDecoder`] does, into batches.
pub trait BlockReader: Send + Sync {
    /// Lists a file's blocks, or returns `None` if the file may still be being written.
    fn blocks(&self, file: &BlockFile) -> Result<Option<Vec<BlockSize>>>;

    /// Decodes `records`, which lie in one block, and gives them to `emit` in any number of parts.
    fn decode(
        &self,
        file: &BlockFile,
        records: Range<u64>,
        emit: &mut dyn FnMut(Decoded) -> Result<()>,
    ) -> Result<()>;

    /// The records with these rising `numbers`, as text for their dead letters.
    fn show(&self, file: &BlockFile, numbers: &[u64]) -> Vec<String>;
}

/// Turns batches into bytes. Workers call it side by side.
///
/// To refuse one row, return an [`Error::input`] [for its index](Error::for_record).
pub trait Encoder: FileType {
    /// Calls `write` once for each row, with its record. `None` is a message with no value.
    fn encode(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()>;

    /// As [`encode`](Self::encode), for a rehearsal. It must change nothing, such as a registry.
    fn rehearse(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        self.encode(batch, write)
    }

    /// Appends the rows to a file. By default, each record is a line.
    fn encode_file(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        let mut row = 0;
        let mut first_broken = None;
        self.encode(batch, &mut |record| {
            let record = record.unwrap_or_default();
            if memchr::memchr(b'\n', record).is_some() {
                first_broken.get_or_insert(row);
            }
            out.extend_from_slice(record);
            out.push(b'\n');
            row += 1;
        })?;
        let Some(row) = first_broken else { return Ok(()) };
        let reason = "the row holds a line break, so it would read back as two rows; remove it, or \
                      write CSV or JSON";
        Err(Error::input(reason).for_record(row))
    }
}
