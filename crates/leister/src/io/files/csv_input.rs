//! Reading CSV into the job's types.

use super::csv_layout::CsvColumns;
use super::decoder::{Decoder, Layout, Piece, Sample};
use super::input::Input;
use super::listing::show;
use super::plain_csv::PlainRow;
use super::spelling::{self, CellKind, NotANumber};
use super::{plain_serde, text_line};
use crate::codec::Record;
use crate::error::{Error, Result};
use crate::io::Emitter;
use csv::{ByteRecord, DeserializeErrorKind};
use serde::de::{self, DeserializeOwned, Visitor};
use std::marker::PhantomData;
use std::sync::Once;

/// The format of [`read_csv`](super::read_csv).
#[derive(Debug)]
pub struct CsvRecords<T> {
    columns: CsvColumns,
    decimal_comma: Option<bool>,
    warning: Once,
    records: PhantomData<fn() -> T>,
}

impl<T> Input<CsvRecords<T>> {
    /// Sets what separates the fields, so that it is not detected.
    #[must_use]
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        self.format.columns.delimiter = Some(delimiter);
        self
    }

    /// Says whether each file starts with a header, so that it is not detected.
    #[must_use]
    pub fn header(mut self, header: bool) -> Self {
        self.format.columns.header = Some(header);
        self
    }

    /// Says whether the comma in `1,234` is a decimal one, for files that do not show it.
    #[must_use]
    pub fn decimal_comma(mut self, decimal_comma: bool) -> Self {
        self.format.decimal_comma = Some(decimal_comma);
        self
    }
}

fn quote(cell: &[u8]) -> String {
    format!("{:?}", text_line::shorten(&String::from_utf8_lossy(cell)))
}

impl<T: DeserializeOwned> CsvRecords<T> {
    pub(super) fn new() -> Self {
        let Columns { names, count } = Columns::of::<T>();
        let columns = CsvColumns {
            names: names.iter().map(|&name| name.to_owned()).collect(),
            kinds: Self::kinds(names, count.unwrap_or(0)),
            delimiter_option: "give the job .delimiter(…)",
            no_header_option: "give the job .header(false)",
            ..CsvColumns::default()
        };
        Self { columns, decimal_comma: None, warning: Once::new(), records: PhantomData }
    }

    /// Learns each column's kind from how it refuses a letter.
    fn kinds(names: &[&str], count: usize) -> Vec<CellKind> {
        let mut cells = Vec::new();
        let kind_of = |at: usize| {
            let header = names.get(at).map(|name| ByteRecord::from(vec![name]));
            cells.truncate(if header.is_some() { 0 } else { at });
            let row = ByteRecord::from_iter(cells.iter().copied().chain(["x"]));
            let error = row.deserialize::<T>(header.as_ref()).err().map(csv::Error::into_kind);
            let kind = match error {
                Some(csv::ErrorKind::Deserialize { err, .. }) => match err.kind() {
                    DeserializeErrorKind::ParseInt(_) => CellKind::Whole,
                    DeserializeErrorKind::ParseFloat(_) => CellKind::Fraction,
                    DeserializeErrorKind::ParseBool(_) => CellKind::Boolean,
                    _ => CellKind::Text,
                },
                _ => CellKind::Text,
            };
            cells.push(if kind == CellKind::Boolean { "true" } else { "1" });
            kind
        };
        (0..count).map(kind_of).collect()
    }

    /// The row with its numbers and truth values as Rust spells them.
    fn respell(row: &ByteRecord, kinds: &[CellKind], comma: Option<bool>) -> Result<ByteRecord> {
        let respell = |(at, cell): (usize, &[u8])| {
            let plain = match (kinds.get(at), str::from_utf8(cell)) {
                (None | Some(CellKind::Text), _) | (_, Err(_)) => None,
                (_, Ok(text)) if spelling::is_missing(text) => Some(String::new()),
                (Some(CellKind::Boolean), Ok(text)) => {
                    spelling::boolean(text).map(|it| it.to_string())
                }
                (_, Ok(text)) => match spelling::plain_number(text, comma) {
                    Err(NotANumber::Ambiguous) => {
                        let advice = "the mark may be a decimal one or group thousands; give the \
                                      job .decimal_comma(true) or .decimal_comma(false)";
                        return Err(Error::input(format!("{}: {advice}", quote(cell))).firm());
                    }
                    plain => plain.ok(),
                },
            };
            Ok(plain.map_or_else(|| cell.to_vec(), String::into_bytes))
        };
        row.iter().enumerate().map(respell).collect()
    }

    #[cold]
    fn explain(&self, error: &csv::Error, row: &ByteRecord, header: Option<&ByteRecord>) -> Error {
        let csv::ErrorKind::Deserialize { err, .. } = error.kind() else {
            return Error::input(error);
        };
        match err.field().map(|at| at as usize) {
            Some(at) if at < row.len() => {
                let own_name = || self.columns.names.get(at).map(|name| name.as_bytes());
                let name = header.map_or_else(own_name, |header| header.get(at));
                let column = name.map_or((at + 1).to_string(), quote);
                let problem = match err.kind() {
                    DeserializeErrorKind::InvalidUtf8(_) => {
                        "it is not UTF-8; save the file as UTF-8".into()
                    }
                    other => other.to_string(),
                };
                Error::input(format!("column {column}: {}: {problem}", quote(&row[at])))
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

    fn detect(&self, sample: &Sample) -> Result<Option<Layout>> {
        self.columns.detect(sample)
    }

    fn decode(&self, piece: &Piece, out: &mut Emitter<T>) -> Result<()> {
        let (columns, mut names) = (&self.columns, piece.layout.header.clone());
        let mut kinds = columns.kinds.clone();
        if !names.is_empty() && !columns.names.is_empty() {
            let (places, mut lacking) = (columns.places(&names), Vec::new());
            kinds = vec![CellKind::Text; names.len()];
            for ((name, &kind), place) in columns.names.iter().zip(&columns.kinds).zip(places) {
                match place {
                    Some(at) => (names[at], kinds[at]) = (name.clone(), kind),
                    None => lacking.push(name),
                }
            }
            if !lacking.is_empty() {
                self.warning.call_once(|| {
                    tracing::warn!("{}: the header does not name {lacking:?}", show(piece.path))
                });
            }
        }
        let header = (!names.is_empty()).then(|| ByteRecord::from(&names[..]));
        let (header, comma) =
            (header.as_ref(), self.decimal_comma.or(piece.layout.habits.decimal_comma));
        let short_cut = |row: &PlainRow| plain_serde::read(row, &names, comma == Some(false));
        piece.each_row(columns.kinds.len(), out, short_cut, |row| {
            if (comma == Some(false) || !row.as_slice().contains(&b'.'))
                && let Ok(record) = row.deserialize(header)
            {
                return Ok(record);
            }
            let plain = Self::respell(row, &kinds, comma)?;
            plain.deserialize(header).map_err(|error| self.explain(&error, row, header))
        })
    }
}

/// Learns what columns a type has, by letting it start to deserialize.
#[derive(Debug, Default)]
pub(super) struct Columns {
    pub names: &'static [&'static str],
    count: Option<usize>,
}

impl Columns {
    pub fn of<T: DeserializeOwned>() -> Self {
        let mut columns = Self::default();
        let _always_fails = T::deserialize(&mut columns);
        columns
    }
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
