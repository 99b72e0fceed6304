//! Reading CSV into the job's types.

use super::input::{Decoder, Input, Piece};
use super::position::Bytes;
use super::text_line::{self, BOM, MAX_LINE_BYTES};
use crate::codec::Record;
use crate::error::{Error, Result};
use crate::io::Emitter;
use csv::ByteRecord;
use memchr::memchr;
use serde::de::{self, DeserializeOwned, Visitor};
use std::marker::PhantomData;
use std::ops::Range;

/// The format of [`read_csv`](super::read_csv).
#[derive(Debug)]
pub struct CsvRecords<T> {
    delimiter: u8,
    header: Option<bool>,
    columns: Columns,
    records: PhantomData<fn() -> T>,
}

impl<T> Input<CsvRecords<T>> {
    /// Sets what separates the fields, in place of a comma.
    #[must_use]
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        self.format.delimiter = delimiter;
        self
    }

    /// Says whether each file starts with a header, so that nothing is guessed.
    #[must_use]
    pub fn header(mut self, header: bool) -> Self {
        self.format.header = Some(header);
        self
    }
}

/// The end of the first record that reaches `at_least` bytes into `block`, which starts a record.
/// If there is none, says whether the block ends between quotes.
pub(super) fn record_end(block: &[u8], at_least: usize, delimiter: u8) -> Result<usize, bool> {
    let newline_from = |from: usize| memchr(b'\n', &block[from..]).map(|at| from + at);
    let (mut from, mut newline) = (0, newline_from(at_least.saturating_sub(1)));
    while let Some(quote) = memchr(b'"', &block[from..newline.unwrap_or(block.len())]) {
        let before = &block[..from + quote];
        from += quote + 1;
        // A quote means something only at the start of a field.
        let opens = before.last().is_none_or(|byte| [delimiter, b'\n', b'\r'].contains(byte));
        if opens || before == BOM.as_bytes() {
            from += memchr(b'"', &block[from..]).ok_or(true)? + 1;
            while block.get(from) == Some(&b'"') {
                from += memchr(b'"', &block[from + 1..]).ok_or(true)? + 2;
            }
            if newline.is_some_and(|newline| newline < from) {
                newline = newline_from(from);
            }
        }
    }
    newline.map(|at| at + 1).ok_or(false)
}

impl<T: DeserializeOwned> CsvRecords<T> {
    pub(super) fn new() -> Self {
        let mut columns = Columns::default();
        let _always_fails = T::deserialize(&mut columns);
        Self { delimiter: b',', header: None, columns, records: PhantomData }
    }

    fn reader<R: std::io::Read>(&self, bytes: R) -> csv::Reader<R> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.delimiter).from_reader(bytes)
    }

    /// The file's header, with its names spelt as the struct's fields are, and where it ends.
    fn header(&self, piece: &Piece) -> Result<Option<(ByteRecord, u64)>> {
        let (names, mut first) = (self.columns.names, ByteRecord::new());
        if !self.header.unwrap_or(!names.is_empty()) {
            return Ok(None);
        }
        let file = Bytes::open(piece.path)?;
        let mut rows = self.reader(file.head());
        rows.read_byte_record(&mut first).map_err(Error::failed)?;
        let field_of = |column: &[u8]| {
            let exact = names.iter().map(|name| name.as_bytes()).find(|name| *name == column);
            let near = |name: &&[u8]| name.eq_ignore_ascii_case(column.trim_ascii());
            exact.or_else(|| names.iter().map(|name| name.as_bytes()).find(near))
        };
        let is_header = 2 * first.iter().filter_map(field_of).count() >= names.len();
        let header = first.iter().map(|column| field_of(column).unwrap_or(column));
        Ok(self.header.unwrap_or(is_header).then(|| (header.collect(), rows.position().byte())))
    }

    #[inline]
    fn parse(&self, row: &ByteRecord, header: Option<&ByteRecord>) -> Result<T> {
        if row.as_slice().len() > MAX_LINE_BYTES {
            return Err(text_line::too_long());
        }
        match header.map(ByteRecord::len).or(self.columns.count) {
            Some(count) if row.len() > count || (row.len() < count && header.is_some()) => {
                Err(self.wrong_count(row, count))
            }
            _ => row.deserialize(header).map_err(|error| self.explain(&error, row, header)),
        }
    }

    #[cold]
    fn wrong_count(&self, row: &ByteRecord, count: usize) -> Error {
        let other = row.as_slice().iter().find(|byte| b",;\t|".contains(byte) && row.len() == 1);
        let hint = other.map(|&byte| format!("; is the delimiter {:?}?", char::from(byte)));
        let (fields, hint) = (row.len(), hint.unwrap_or_default());
        Error::input(format!("the row has {fields} fields, and {count} are expected{hint}"))
    }

    #[cold]
    fn explain(&self, error: &csv::Error, row: &ByteRecord, header: Option<&ByteRecord>) -> Error {
        let csv::ErrorKind::Deserialize { err, .. } = error.kind() else {
            return Error::input(error);
        };
        let text = |bytes: &[u8]| text_line::shorten(&String::from_utf8_lossy(bytes));
        match (err.field().map(|at| at as usize), self.columns.count) {
            (_, Some(count)) if header.is_none() && row.len() < count => {
                self.wrong_count(row, count)
            }
            (Some(at), _) if at < row.len() => {
                let own_name = || self.columns.names.get(at).map(|name| name.as_bytes());
                let name = header.map_or_else(own_name, |header| header.get(at));
                let column = name.map_or((at + 1).to_string(), |name| format!("{:?}", text(name)));
                let problem = match err.kind() {
                    csv::DeserializeErrorKind::InvalidUtf8(_) => {
                        "it is not UTF-8; save the file as UTF-8".into()
                    }
                    other => other.to_string(),
                };
                Error::input(format!("column {column}: {:?}: {problem}", text(&row[at])))
            }
            _ => Error::input(text_line::shorten(&err.kind().to_string())),
        }
    }
}

impl<T: Record + DeserializeOwned> Decoder for CsvRecords<T> {
    type Record = T;

    fn delimiter(&self) -> Option<u8> {
        Some(self.delimiter)
    }

    fn decode(&self, piece: &Piece, out: &mut Emitter<T>) -> Result<()> {
        let ((header, header_end), mut row) = (self.header(piece)?.unzip(), ByteRecord::new());
        let (bytes, mut rows) = (piece.bytes, self.reader(piece.bytes));
        let ends_in_quotes = record_end(bytes, bytes.len(), self.delimiter) == Err(true);
        let mut is_header = header_end.is_some_and(|end| piece.start < end);
        while rows.read_byte_record(&mut row).map_err(Error::failed)? && !out.has_failed() {
            if ends_in_quotes && rows.position().byte() == bytes.len() as u64 {
                let error = Error::input("a quote in this row is never closed");
                out.reject(if bytes.len() > MAX_LINE_BYTES { error.firm() } else { error });
            } else if std::mem::take(&mut is_header) {
                out.mark();
            } else {
                match self.parse(&row, header.as_ref()) {
                    Ok(record) => out.emit(record),
                    Err(error) => out.reject(error),
                }
            }
        }
        Ok(())
    }

    fn spans(&self, piece: &Piece) -> Vec<Range<usize>> {
        let (mut rows, mut row, mut spans) =
            (self.reader(piece.bytes), ByteRecord::new(), Vec::new());
        let (is_ending, mut start) = (|byte: &&u8| matches!(byte, b'\r' | b'\n'), 0);
        while let Ok(true) = rows.read_byte_record(&mut row) {
            let end = rows.position().byte() as usize;
            start += piece.bytes[start..end].iter().take_while(is_ending).count();
            spans.push(
                start..end - piece.bytes[start..end].iter().rev().take_while(is_ending).count(),
            );
            start = end;
        }
        spans
    }
}

/// Learns what columns a type has, by letting it start to deserialize.
#[derive(Debug, Default)]
struct Columns {
    names: &'static [&'static str],
    count: Option<usize>,
}

impl<'de> de::Deserializer<'de> for &mut Columns {
    type Error = de::value::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Self::Error> {
        Err(de::Error::custom("only the columns are wanted"))
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.names = names;
        self.deserialize_tuple(names.len(), visitor)
    }

    fn deserialize_tuple<V: Visitor<'de>>(
        self,
        count: usize,
        visitor: V,
    ) -> Result<V::Value, Self::Error> {
        self.count = Some(count);
        self.deserialize_any(visitor)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple_struct map enum identifier ignored_any
    }
}
