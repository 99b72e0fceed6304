//! Decoding records into rows. A column that the job does not use is not parsed.

use super::formats::{Csv, Format, Kind};
use super::object::{self, Found, Member};
use super::{Column, Schema, parquet};
use crate::data::json;
use crate::data::text::{Reading, Unreadable};
use crate::data::types::{self, Type};
use crate::data::{Row, Value};
use crate::mistake::{self, Mistake};
use leister::internal::{
    self, CellKind, CsvColumns, Decoder, FlatNames, Layout, Miss, Piece, PlainRow, Sample,
};
use leister::{Emitter, Error, Result};
use std::borrow::Cow;
use std::io::Read;
use std::sync::Once;

const METADATA: [&str; 4] = ["file.modification-time", "file.name", "file.path", "file.size"];

pub(super) fn check_metadata(column: &Column, is_file: bool) -> mistake::Result<()> {
    let ty = match column.metadata.as_deref() {
        None => return Ok(()),
        Some(_) if !is_file => {
            return Err(Mistake::new("only files and Kafka have metadata").at(column.place));
        }
        Some("file.name" | "file.path") => Type::Utf8,
        Some("file.size") => Type::Int64,
        Some("file.modification-time") => types::timestamp(types::unit(3), true),
        Some(other) => return Err(Mistake::unknown("metadata", other, METADATA).at(column.place)),
    };
    if ty == column.ty {
        Ok(())
    } else {
        Err(Mistake::new(format!("this metadata is {}", types::name(&ty))).at(column.place))
    }
}

fn dated(name: &str, ty: &Type) -> Vec<String> {
    match ty {
        Type::Date32 | Type::Timestamp(..) => vec![name.to_owned()],
        Type::Struct(fields) => {
            fields.iter().flat_map(|it| dated(it.name(), it.data_type())).collect()
        }
        _ => types::parts(ty).into_iter().flat_map(|part| dated(name, part)).collect(),
    }
}

/// A physical column that the job uses.
struct Wanted {
    column: Column,
    /// Its place among the physical columns, and in a row.
    physical: usize,
    in_row: usize,
}

pub(super) struct Reader {
    format: Format,
    csv: CsvColumns,
    wanted: Vec<Wanted>,
    /// The same, for JSON.
    members: Vec<Member>,
    /// The names of the columns and fields that hold dates.
    dated: Vec<String>,
    /// For each value of a row: the metadata that it is, if any.
    metadata: Vec<Option<String>>,
    warning: Once,
}

impl Reader {
    pub fn new(schema: &Schema, format: &Format, places: &[usize]) -> Self {
        let kind = |column: &Column| match &column.ty {
            Type::Date32 | Type::Timestamp(..) => CellKind::Date,
            ty if ty.is_numeric() => CellKind::Fraction,
            _ => CellKind::Text,
        };
        let (delimiter, header) = if let Kind::Csv(csv) = &format.kind {
            (csv.delimiter, csv.header)
        } else {
            (None, None)
        };
        let csv = CsvColumns {
            names: schema.physical().map(|column| column.name.clone()).collect(),
            kinds: schema.physical().map(kind).collect(),
            delimiter,
            header,
            delimiter_option: "give the table 'csv.field-delimiter'",
            no_header_option: "give the table 'csv.header' = 'false'",
        };
        let columns = || places.iter().map(|&at| &schema.columns[at]);
        let wanted = columns().enumerate().filter_map(|(in_row, column)| {
            Some(Wanted {
                column: column.clone(),
                physical: csv.names.iter().position(|it| *it == column.name)?,
                in_row,
            })
        });
        let (wanted, metadata) =
            (Vec::from_iter(wanted), columns().map(|column| column.metadata.clone()).collect());
        let member = |it: &Wanted| Member {
            name: it.column.name.clone(),
            is_bigint: it.column.ty == Type::Int64,
        };
        let (members, dated) = (
            wanted.iter().map(member).collect(),
            schema.physical().flat_map(|it| dated(&it.name, &it.ty)).collect(),
        );
        Self { format: format.clone(), csv, wanted, members, dated, metadata, warning: Once::new() }
    }

    /// A row with the file's metadata, and otherwise nulls.
    fn blank_row(&self, piece: &Piece) -> Row {
        let file = || std::fs::metadata(piece.path).ok();
        let value = |key: &str| match key {
            "file.path" => Some(Value::text(&piece.path.to_string_lossy())),
            "file.name" => Some(Value::text(&piece.path.file_name()?.to_string_lossy())),
            "file.size" => Some(Value::wide(file()?.len().into())),
            _ => Some(Value::Int(
                jiff::Timestamp::try_from(file()?.modified().ok()?).ok()?.as_millisecond(),
            )),
        };
        self.metadata.iter().map(|key| key.as_deref().and_then(value).unwrap_or_default()).collect()
    }

    #[inline]
    fn start_row(&self, blank: &Row) -> Row {
        match blank.len() {
            width @ ..=4 if width == self.wanted.len() => {
                Row::from_buf_and_len(Default::default(), width)
            }
            _ => blank.clone(),
        }
    }

    #[inline]
    fn check_nulls(&self, row: &Row) -> Result<()> {
        match self.wanted.iter().find(|it| it.column.not_null && row[it.in_row].is_null()) {
            Some(it) => Err(Error::input(format!(
                "column {:?} has no value, and is NOT NULL",
                it.column.name
            ))),
            None => Ok(()),
        }
    }

    #[inline]
    fn fill(
        &self,
        blank: &Row,
        mut read: impl FnMut(usize, &Type) -> Result<Value, Unreadable>,
    ) -> Result<Row> {
        let mut row = self.start_row(blank);
        for (at, Wanted { column, in_row, .. }) in self.wanted.iter().enumerate() {
            row[*in_row].set(read(at, &column.ty).map_err(|why| why.in_column(&column.name))?);
        }
        self.check_nulls(&row).map(|()| row)
    }

    /// Where each wanted column is in a file's rows.
    fn csv_places(&self, header: &[String]) -> Result<Vec<usize>> {
        let places = self.csv.places(header);
        if places.iter().all(Option::is_none) && [0, places.len()].contains(&header.len()) {
            return Ok(self.wanted.iter().map(|it| it.physical).collect());
        }
        let place = |Wanted { column, physical, .. }: &Wanted| {
            places[*physical].ok_or_else(|| {
                let unused =
                    header.iter().enumerate().filter(|(at, _)| !places.contains(&Some(*at)));
                let unused = Vec::from_iter(unused.map(|(_, name)| name.as_str()));
                let has = mistake::nearest(&column.name, &unused)
                    .map_or(format!("only {header:?}"), |near| format!("{near:?}"));
                Error::input(format!(
                    "the header has no column {:?}, but has {}; rename it in the file or in the \
                     table",
                    column.name,
                    internal::shorten(&has)
                ))
            })
        };
        self.wanted.iter().map(place).collect()
    }

    fn decode_csv(
        &self,
        piece: &Piece,
        csv: &Csv,
        reading: &Reading,
        out: &mut Emitter<Row>,
    ) -> Result<()> {
        let places = self.csv_places(&piece.layout.header);
        let places = places.map_err(|error| {
            internal::firm(Error::input(format!("{}: {error}", internal::show(piece.path))))
        })?;
        let blank = self.blank_row(piece);
        let read = |cell: &str, ty: &Type| match csv.null.as_deref() == Some(cell) {
            true => Ok(Value::Null),
            false => reading.cell(cell, ty),
        };
        let short_cut = |cells: &PlainRow| {
            self.fill(&blank, |at, ty| match cells.natural(places[at]) {
                Some(number) if *ty == Type::Int64 && csv.null.is_none() => {
                    Ok(Value::Int(number as i64))
                }
                _ => read(cells.cell(places[at]), ty),
            })
            .map_err(|_| Miss)
        };
        piece.each_row(self.csv.names.len(), out, short_cut, |cells| {
            self.fill(&blank, |at, ty| match str::from_utf8(&cells[places[at]]) {
                Ok(cell) => read(cell, ty),
                Err(_) => Err(Unreadable::new(
                    "it is neither UTF-8 nor Windows-1252; save the file as UTF-8".into(),
                )),
            })
        })
    }

    fn decode_json(&self, piece: &Piece, reading: &Reading, out: &mut Emitter<Row>) {
        let (blank, mut is_plain, mut names) = (self.blank_row(piece), true, FlatNames::default());
        piece.each_json(
            out,
            |text| self.flat_row(text, &mut names, reading, &blank),
            |text, out| {
                let mut row = self.start_row(&blank);
                let is_record = self.fill_from_json(text, reading, &mut is_plain, &mut row)?;
                if is_record {
                    out.emit(row);
                }
                Ok(is_record)
            },
        );
    }

    #[inline(always)]
    fn read_member(
        &self,
        at: usize,
        found: Found,
        reading: &Reading,
        row: &mut Row,
    ) -> Result<(), Unreadable> {
        let Wanted { column, in_row, .. } = &self.wanted[at];
        row[*in_row].set(match found {
            Found::Plain(value) => value,
            Found::Text(text) => reading.cell(text, &column.ty)?,
            Found::Unparsed(own) => json::read(own, &column.ty, reading)?,
        });
        Ok(())
    }

    /// Any mistake is left for the usual way to explain.
    #[inline(always)]
    fn flat_row(
        &self,
        text: &str,
        names: &mut FlatNames<Option<usize>>,
        reading: &Reading,
        blank: &Row,
    ) -> Result<(Row, usize), Miss> {
        let mut row = self.start_row(blank);
        let length = object::pick_flat(
            text,
            &self.members,
            names,
            #[inline(always)]
            |at, found| self.read_member(at, found, reading, &mut row).map_err(|_| Miss),
        )?;
        self.check_nulls(&row).map(|()| (row, length)).map_err(|_| Miss)
    }

    /// Says whether there is a record. `is_plain` is cleared once a `BIGINT` needs the slow way.
    #[inline]
    fn fill_from_json(
        &self,
        text: &str,
        reading: &Reading,
        is_plain: &mut bool,
        row: &mut Row,
    ) -> Result<bool> {
        let mut failure = None;
        let mut pick = |plain| {
            object::pick(text, &self.members, plain, |at, found| {
                if let Err(why) = self.read_member(at, found, reading, row) {
                    failure.get_or_insert_with(|| why.in_column(&self.wanted[at].column.name));
                }
            })
        };
        if !*is_plain || pick(true).is_err() {
            match pick(false) {
                Ok(()) => *is_plain = false,
                Err(_) if text.trim_ascii().is_empty() => return Ok(false),
                Err(error) => return Err(internal::explain_json(&error, text)),
            }
        }
        if json::is_too_deep(text) {
            return Err(Error::input(format!(
                "the record is nested more than {} deep",
                json::MAX_DEPTH
            )));
        }
        failure.map_or_else(|| self.check_nulls(row), Err).map(|()| true)
    }

    /// The row in a message's key or value.
    pub fn message(&self, bytes: &[u8]) -> Result<Row> {
        let (reading, blank) =
            (&self.format.reading, Row::from_elem(Value::Null, self.wanted.len()));
        let text = || {
            str::from_utf8(bytes)
                .map(|it| it.trim_start_matches('\u{feff}'))
                .map_err(|_| Error::input("it is not UTF-8"))
        };
        match &self.format.kind {
            Kind::Raw => self.fill(&blank, |_, ty| raw(bytes, ty).map_err(Unreadable::new)),
            Kind::Csv(csv) => {
                let cells =
                    cells(text()?.trim_end_matches(['\r', '\n']), csv.delimiter.unwrap_or(b','))?;
                if cells.len() != self.csv.names.len() {
                    return Err(Error::input(format!(
                        "it has {} fields, and {} are expected",
                        cells.len(),
                        self.csv.names.len()
                    )));
                }
                self.fill(&blank, |at, ty| match &*cells[self.wanted[at].physical] {
                    cell if csv.null.as_deref() == Some(cell) => Ok(Value::Null),
                    cell => reading.cell(cell, ty),
                })
            }
            _ => {
                let mut row = blank;
                let is_record = self.fill_from_json(text()?, reading, &mut true, &mut row)?;
                is_record.then_some(row).ok_or_else(|| Error::input("it is empty"))
            }
        }
    }

    /// A field that is missing is null, which would hide a misspelt column.
    fn warn_of_missing_names(&self, sample: &Sample) {
        let text = String::from_utf8_lossy(sample.bytes);
        let parts = Vec::from_iter(text.split('"'));
        let names =
            parts.windows(2).filter(|it| it[1].trim_start().starts_with(':')).map(|it| it[0]);
        let names = Vec::from_iter(std::collections::BTreeSet::from_iter(names));
        for Member { name, .. } in self.members.iter().filter(|it| !names.contains(&&*it.name)) {
            let near = mistake::nearest(name, &names)
                .map_or(String::new(), |it| format!("; did you mean {it:?}?"));
            tracing::warn!(
                "{}: its first records have no {name:?}, which is NULL there{near}",
                internal::show(sample.path)
            );
        }
    }
}

/// Numbers are big-endian, as Kafka's serializers write them.
fn raw(bytes: &[u8], ty: &Type) -> Result<Value, String> {
    let number = match ty {
        Type::Binary => return Ok(Value::Bytes(bytes.into())),
        Type::Utf8 => {
            return str::from_utf8(bytes)
                .map(Value::text)
                .map_err(|_| "it is not UTF-8; declare it as BYTES".into());
        }
        Type::Int32 => bytes.try_into().map(|it| i32::from_be_bytes(it).into()),
        _ => bytes.try_into().map(i64::from_be_bytes),
    };
    number
        .map(Value::Int)
        .map_err(|_| format!("{} bytes are no raw {}", bytes.len(), types::name(ty)))
}

/// The cells of one row of CSV.
fn cells(row: &str, delimiter: u8) -> Result<Vec<Cow<'_, str>>> {
    if !row.contains(['"', '\n']) {
        return Ok(row.split(char::from(delimiter)).map(Cow::from).collect());
    }
    let mut reader = csv::ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .from_reader(row.as_bytes());
    match &reader.records().collect::<Result<Vec<_>, _>>().map_err(Error::input)?[..] {
        [cells] if row.matches('"').count().is_multiple_of(2) => {
            Ok(cells.iter().map(|cell| cell.to_owned().into()).collect())
        }
        _ => Err(Error::input("it is not one row of CSV with its quotes closed")),
    }
}

impl Decoder for Reader {
    type Record = Row;

    fn detect(&self, sample: &Sample) -> Result<Option<Layout>> {
        match self.format.kind {
            Kind::Csv(_) => self.csv.detect(sample),
            Kind::Json { .. } | Kind::Debezium { .. } => {
                if sample.bytes.contains(&b'}') {
                    self.warning.call_once(|| self.warn_of_missing_names(sample));
                }
                Ok(internal::detect_json(sample, true, &self.dated))
            }
            Kind::Raw | Kind::Parquet => Ok(Some(Layout { western: true, ..Layout::default() })),
        }
    }

    fn decode(&self, piece: &Piece, out: &mut Emitter<Row>) -> Result<()> {
        let (mut reading, found) = (self.format.reading.clone(), piece.layout.habits);
        reading.habits.day_first = reading.habits.day_first.or(found.day_first);
        reading.habits.decimal_comma = reading.habits.decimal_comma.or(found.decimal_comma);
        match &self.format.kind {
            Kind::Csv(csv) => self.decode_csv(piece, csv, &reading, out)?,
            Kind::Json { .. } | Kind::Debezium { .. } | Kind::Parquet => {
                self.decode_json(piece, &reading, out)
            }
            Kind::Raw => {
                let blank = self.blank_row(piece);
                piece.each_text(out, |line, out| {
                    self.fill(&blank, |_, _| Ok(Value::text(line)))
                        .map(|row| out.emit(row))
                        .map(|()| true)
                });
            }
        }
        Ok(())
    }

    fn unpack(&self, file: &std::fs::File) -> std::io::Result<Option<Box<dyn Read + Send>>> {
        let names = || Vec::from_iter(self.wanted.iter().map(|it| &*it.column.name));
        matches!(self.format.kind, Kind::Parquet)
            .then(|| parquet::as_json_lines(file.try_clone()?, &names()))
            .transpose()
    }
}
