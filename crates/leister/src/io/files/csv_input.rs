//! Reading CSV into the job's types.

use super::input::{Decoder, Input, Piece};
use super::listing::show;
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
use std::sync::Once;

/// The format of [`read_csv`](super::read_csv).
#[derive(Debug)]
pub struct CsvRecords<T> {
    delimiter: u8,
    header: Option<bool>,
    columns: Columns,
    warning: Once,
    records: PhantomData<fn() -> T>,
}

struct Header {
    /// Spelt as the struct's fields are.
    names: ByteRecord,
    end: u64,
    /// Whether a space follows each delimiter, which is then no part of any field.
    is_spaced: bool,
}

/// What is compared of a column's name: `User ID` is `user_id`.
fn letters(name: &[u8]) -> impl Iterator<Item = u8> {
    name.iter().filter(|byte| !b" _-".contains(byte)).map(u8::to_ascii_lowercase)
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
        Self { delimiter: b',', header: None, columns, warning: Once::new(), records: PhantomData }
    }

    fn reader<R: std::io::Read>(&self, bytes: R) -> csv::Reader<R> {
        let mut builder = csv::ReaderBuilder::new();
        builder.has_headers(false).flexible(true).delimiter(self.delimiter).from_reader(bytes)
    }

    fn header(&self, piece: &Piece) -> Result<Option<Header>> {
        let (names, mut first) = (self.columns.names, ByteRecord::new());
        if !self.header.unwrap_or(!names.is_empty()) {
            return Ok(None);
        }
        let file = Bytes::open(piece.path)?;
        let mut rows = self.reader(file.head());
        rows.read_byte_record(&mut first).map_err(Error::failed)?;
        let field_of = |column: &[u8]| {
            let exact = names.iter().map(|name| name.as_bytes()).find(|name| *name == column);
            let near = |name: &&[u8]| letters(name).eq(letters(column));
            exact.or_else(|| names.iter().map(|name| name.as_bytes()).find(near))
        };
        let is_header = 2 * first.iter().filter_map(field_of).count() >= names.len();
        let header = first.iter().map(|column| field_of(column).unwrap_or(column));
        let is_spaced = first.len() > 1 && first.iter().skip(1).all(|name| name.starts_with(b" "));
        let end = rows.position().byte();
        Ok(self.header.unwrap_or(is_header).then(|| Header {
            names: header.collect(),
            end,
            is_spaced,
        }))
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
        let fields =
            if row.len() == 1 { "1 field".into() } else { format!("{} fields", row.len()) };
        Error::input(format!("the row has {fields}, and {count} are expected"))
    }

    /// What is wrong with a file's first row may be wrong with all, and then none is set aside.
    #[cold]
    fn explain_first(&self, error: Error, row: &ByteRecord) -> Error {
        let is_other = |byte: &&u8| b",;\t|".contains(byte) && **byte != self.delimiter;
        match row.as_slice().iter().find(is_other).map(|&byte| char::from(byte)) {
            Some(other) if row.len() == 1 => error
                .with_advice(&format!("for this file, the job needs .delimiter(b{other:?})"))
                .firm(),
            _ if self.columns.names.is_empty() => {
                error.with_advice("if it is a header, the job needs .header(true)")
            }
            _ => error
                .with_advice(&format!("if it is a header, it must name {:?}", self.columns.names)),
        }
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
            _ if header.is_some() && err.kind().to_string().starts_with("missing field") => {
                Error::input(format!("{}, which the header does not name", err.kind())).firm()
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
        let (header, mut row) = (self.header(piece)?, ByteRecord::new());
        let (names, is_spaced) =
            (header.as_ref().map(|it| &it.names), header.as_ref().is_some_and(|it| it.is_spaced));
        let (bytes, mut rows) = (piece.bytes, self.reader(piece.bytes));
        let ends_in_quotes = record_end(bytes, bytes.len(), self.delimiter) == Err(true);
        let mut is_header = header.as_ref().is_some_and(|it| piece.start < it.end);
        let mut is_first = piece.start == 0;
        while rows.read_byte_record(&mut row).map_err(Error::failed)? && !out.has_failed() {
            if ends_in_quotes && rows.position().byte() == bytes.len() as u64 {
                let error = Error::input("a quote in this row is never closed");
                out.reject(if bytes.len() > MAX_LINE_BYTES { error.firm() } else { error });
            } else if std::mem::take(&mut is_header) {
                let is_named = |field: &&&str| {
                    names.iter().flat_map(|it| it.iter()).any(|it| it == field.as_bytes())
                };
                let lacking = Vec::from_iter(self.columns.names.iter().filter(|it| !is_named(it)));
                if !lacking.is_empty() {
                    self.warning.call_once(|| {
                        tracing::warn!("{}: the header does not name {lacking:?}", show(piece.path))
                    });
                }
                out.mark();
            } else {
                if is_spaced {
                    row.trim();
                }
                match self.parse(&row, names) {
                    Ok(record) => out.emit(record),
                    Err(_) if row.as_slice().trim_ascii().is_empty() => out.mark(),
                    Err(error) if is_first => out.reject(self.explain_first(error, &row)),
                    Err(error) => out.reject(error),
                }
            }
            is_first = false;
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
