//! Encoding rows for a file.

use super::formats::{Csv, Format, Kind};
use super::{Schema, parquet};
use crate::data::types::Type;
use crate::data::{Row, Value, json, text};
use arrow::datatypes::Fields;
use leister::files::ExportRow;
use leister::internal::{Encode, NamedFormat};
use leister::{Error, Result};
use std::io::{Read, Write};

pub(crate) struct Writer {
    format: Format,
    fields: Fields,
    header: Vec<u8>,
}

impl Writer {
    pub fn new(schema: &Schema, format: &Format) -> Self {
        let mut this = Self { format: format.clone(), fields: schema.fields(), header: Vec::new() };
        if let Kind::Csv(csv @ Csv { header: Some(true), .. }) = &format.kind {
            let names = Vec::from_iter(schema.physical().map(|column| Value::text(&column.name)));
            let mut header = Vec::new();
            this.write_csv(csv, names.iter().map(|name| (name, &Type::Utf8)), &mut header);
            header.push(b'\n');
            this.header = header;
        }
        this
    }

    fn write_csv<'a>(
        &self,
        csv: &Csv,
        cells: impl Iterator<Item = (&'a Value, &'a Type)>,
        out: &mut Vec<u8>,
    ) {
        let (delimiter, start) = (csv.delimiter.unwrap_or(b','), out.len());
        for (at, (value, ty)) in cells.enumerate() {
            out.extend((at > 0).then_some(delimiter));
            let mut digits = itoa::Buffer::new();
            let cell = match value {
                Value::Null => csv.null.as_deref().unwrap_or_default().into(),
                Value::Int(number) if ty.is_integer() => digits.format(*number).into(),
                _ if ty.is_numeric() && self.format.reading.habits.decimal_comma == Some(true) => {
                    text::cell(value, ty).replace('.', ",").into()
                }
                _ => text::cell(value, ty),
            };
            let is_formula = csv.escapes_formulas
                && *ty == Type::Utf8
                && cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
            let guard = if is_formula { "'" } else { "" };
            if is_formula
                || cell
                    .bytes()
                    .any(|byte| byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r'))
            {
                out.extend(format!("\"{guard}{}\"", cell.replace('"', "\"\"")).as_bytes());
            } else {
                out.extend_from_slice(cell.as_bytes());
            }
        }
        // A row with nothing in it would be taken for a blank one.
        if out[start..].iter().all(|&byte| byte == delimiter || byte.is_ascii_whitespace()) {
            let first = out[start..]
                .iter()
                .position(|&byte| byte == delimiter)
                .map_or(out.len(), |at| start + at);
            out.insert(first, b'"');
            out.insert(start, b'"');
        }
    }

    /// Appends a message's key or value, unless it is null.
    pub(super) fn message(&self, row: &[Value], out: &mut Vec<u8>) -> Result<bool> {
        match (&self.format.kind, &row[0]) {
            (Kind::Raw, Value::Null) => return Ok(false),
            (Kind::Raw, Value::Int(number)) => {
                let skipped = if *self.fields[0].data_type() == Type::Int32 { 4 } else { 0 };
                out.extend(&number.to_be_bytes()[skipped..]);
            }
            (Kind::Raw, value) => out
                .extend(value.as_bytes().or(value.as_str().map(str::as_bytes)).unwrap_or_default()),
            _ => self.write(row, out).map(|()| _ = out.pop())?,
        }
        Ok(true)
    }

    fn write(&self, row: &[Value], out: &mut Vec<u8>) -> Result<()> {
        match &self.format.kind {
            Kind::Csv(csv) => self.write_csv(
                csv,
                row.iter().zip(self.fields.iter().map(|it| it.data_type())),
                out,
            ),
            Kind::Json { iso } | Kind::Debezium { iso } => {
                json::write_row(row, &self.fields, *iso, out)
            }
            Kind::Raw => match row[0].as_str().unwrap_or_default() {
                line if line.contains('\n') => {
                    return Err(Error::input(format!(
                        "{} holds a line break, so it would read back as two rows; remove it, or \
                         write CSV or JSON",
                        text::quote(line)
                    )));
                }
                line => out.extend(line.as_bytes()),
            },
            Kind::Parquet => return rmp_serde::encode::write(out, row).map_err(Error::failed),
        }
        out.push(b'\n');
        Ok(())
    }
}

impl NamedFormat for Writer {
    fn extension(&self) -> &'static str {
        match self.format.kind {
            Kind::Json { .. } => "jsonl",
            Kind::Raw => "txt",
            _ => self.format.name(),
        }
    }

    fn header(&self) -> &[u8] {
        &self.header
    }

    /// Parquet cannot be appended to, so its rows wait in MessagePack.
    fn packs(&self) -> bool {
        matches!(self.format.kind, Kind::Parquet)
    }

    fn show(&self, mut encoded: &[u8]) -> Result<Vec<String>> {
        let mut text = Vec::new();
        while self.packs() && !encoded.is_empty() {
            let row: Row = rmp_serde::from_read(&mut encoded).map_err(Error::failed)?;
            json::write_row(&row, &self.fields, false, &mut text);
            text.push(b'\n');
        }
        text.extend_from_slice(encoded);
        Ok(String::from_utf8_lossy(&text).split_terminator('\n').map(Into::into).collect())
    }

    fn pack(&self, encoded: &mut dyn Read, file: &mut (dyn Write + Send)) -> Result<()> {
        parquet::write(encoded, &self.fields, file)
            .map_err(|error| Error::failed(format!("cannot write Parquet: {error}")))
    }
}

impl Encode<Row> for Writer {
    fn encode(&self, rows: &[Row], out: &mut Vec<u8>) -> Result<()> {
        rows.iter().try_for_each(|row| self.write(row, out))
    }
}

impl Encode<ExportRow<Value, Row>> for Writer {
    fn encode(&self, rows: &[ExportRow<Value, Row>], out: &mut Vec<u8>) -> Result<()> {
        rows.iter().try_for_each(|row| self.write(&row.value, out))
    }
}
