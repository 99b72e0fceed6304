//! Writing a state's rows to a file, for `leister state export`.
//!
//! CSV and Parquet get a column for the key, the namespace and the entry, and one for the value or
//! for each of its fields. What is nested, or of mixed types, is JSON text.

use crate::connectors::filesystem::FileEncoder;
use crate::data::batches::changes_to_batch;
use crate::data::json::Members;
use crate::data::types::Type;
use crate::data::{Row, Value};
use arrow::datatypes::Schema;
use jiff::tz::TimeZone;
use leister::format::{Encoder, FileType};
use leister::{Error, ErrorKind, Result};
use leister_formats::{Column, Container, Formats, Options, TableSchema};
use serde_json::value::RawValue;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;
use std::sync::Arc;

/// Values with more fields than this between them are taken for maps, and stay whole.
const MAX_FIELDS: usize = 256;
const BATCH_ROWS: usize = 1024;

/// The form of an exported state.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ExportFormat {
    /// The rows as they were printed, which can be imported again.
    JsonLines,
    /// CSV with a header.
    Csv {
        /// Whether to put a `'` before text that a spreadsheet would run as a formula.
        escapes_formulas: bool,
    },
    /// Parquet.
    Parquet,
}

/// The narrowest type that holds all the JSON values of a column.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Null,
    Boolean,
    /// With whether every one is exact as a float too.
    Integer(bool),
    Float,
    Text,
    Json,
}

impl Kind {
    fn of(json: &str) -> Self {
        match json.as_bytes()[0] {
            b'n' => Self::Null,
            b't' | b'f' => Self::Boolean,
            b'"' => Self::Text,
            b'[' | b'{' => Self::Json,
            _ if json.contains(['.', 'e']) => Self::Float,
            _ => json
                .parse()
                .map_or(Self::Json, |number: i64| Self::Integer(number.unsigned_abs() <= 1 << 53)),
        }
    }

    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Null, kind) | (kind, Self::Null) => kind,
            (Self::Integer(a), Self::Integer(b)) => Self::Integer(a && b),
            (Self::Integer(true), Self::Float) | (Self::Float, Self::Integer(true)) => Self::Float,
            (a, b) if a == b => a,
            _ => Self::Json,
        }
    }

    fn ty(self) -> Type {
        match self {
            Self::Boolean => Type::Boolean,
            Self::Integer(_) => Type::Int64,
            Self::Float => Type::Float64,
            _ => Type::Utf8,
        }
    }

    fn read(self, json: &str) -> serde_json::Result<Value> {
        match self {
            _ if json == "null" => Ok(Value::Null),
            Self::Json => Ok(Value::text(json)),
            Self::Float => serde_json::from_str(json).map(Value::float),
            _ => serde_json::from_str(json),
        }
    }
}

/// The names and kinds of the columns that have been seen.
#[derive(Default)]
struct Columns {
    all: Vec<(String, Kind)>,
}

impl Columns {
    fn note(&mut self, name: String, json: &RawValue) {
        let kind = Kind::of(json.get());
        match self.all.iter_mut().find(|(own, _)| *own == name) {
            Some((_, own)) => *own = own.and(kind),
            None => self.all.push((name, kind)),
        }
    }
}

fn members(json: &str) -> Result<Vec<(String, &RawValue)>> {
    let Members(all) = serde_json::from_str(json).map_err(Error::failed)?;
    Ok(all.into_iter().map(|(name, value)| (name.0.into(), value)).collect())
}

fn fields(value: &RawValue) -> Option<Vec<(String, &RawValue)>> {
    let fields = members(value.get()).ok().filter(|fields| !fields.is_empty())?;
    Some(fields.into_iter().map(|(name, json)| (format!("value.{name}"), json)).collect())
}

fn lines(mut file: &File) -> Result<impl Iterator<Item = Result<String>>> {
    file.rewind()?;
    Ok(BufReader::new(file).lines().map(|line| line.map_err(Error::from)))
}

/// The columns, and whether the values are taken apart.
fn survey(rows: &File) -> Result<(Columns, bool)> {
    let mut whole = Columns::default();
    let mut parts = Some(Columns::default());
    ["key", "value"].into_iter().for_each(|name| whole.note(name.into(), RawValue::NULL));
    for line in lines(rows)? {
        for (name, json) in members(&line?)?.into_iter().filter(|(name, _)| name != "raw") {
            if let Some(mut columns) = parts.take_if(|_| name == "value") {
                parts =
                    fields(json).filter(|fields| fields.len() <= MAX_FIELDS).and_then(|fields| {
                        fields.into_iter().for_each(|(name, json)| columns.note(name, json));
                        (columns.all.len() <= MAX_FIELDS).then_some(columns)
                    });
            }
            whole.note(name, json);
        }
    }
    whole.all.sort_by_key(|(name, _)| {
        ["key", "namespace", "entry", "value"].iter().position(|known| known == name)
    });
    let Some(parts) = parts.filter(|parts| !parts.all.is_empty()) else {
        return Ok((whole, false));
    };
    whole.all.pop();
    whole.all.extend(parts.all);
    Ok((whole, true))
}

fn file_encoder(schema: &TableSchema, format: ExportFormat) -> Result<FileEncoder> {
    let mut options = match format {
        ExportFormat::Csv { escapes_formulas } => Options::new([
            ("format", "csv"),
            ("csv.header", "true"),
            ("csv.escape-formulas", if escapes_formulas { "true" } else { "false" }),
        ]),
        _ => Options::new([("format", "parquet")]),
    };
    let format =
        Formats::default().open("", schema, &TimeZone::UTC, Container::Files, &mut options);
    format.and_then(|format| FileEncoder::new(&format)).map_err(Error::failed)
}

fn convert(
    rows: &File,
    format: ExportFormat,
    scratch: &Path,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let (Columns { all: columns }, is_split) = survey(rows)?;
    let column = |(name, kind): &(String, Kind)| Column::plain(name, kind.ty());
    let schema = TableSchema {
        name: String::new(),
        columns: columns.iter().map(column).collect(),
        key: Vec::new(),
        partitioned_by: Vec::new(),
    };
    let writer = file_encoder(&schema, format)?;
    let fields_schema = Arc::new(Schema::new(schema.fields()));
    let to_row = |line: Result<String>| {
        let line = line?;
        let mut cells = members(&line)?;
        let value = cells.iter().find(|(name, _)| is_split && name == "value");
        cells.extend(value.and_then(|(_, json)| fields(json)).into_iter().flatten());
        let cell = |(name, kind): &(String, Kind)| {
            cells
                .iter()
                .find(|(own, _)| own == name)
                .map_or(Ok(Value::Null), |(_, json)| kind.read(json.get()))
        };
        columns.iter().map(cell).collect::<Result<Row, _>>().map_err(Error::failed)
    };
    let encode = |out: &mut dyn Write| {
        out.write_all(writer.header())?;
        let mut rows = lines(rows)?.map(to_row).peekable();
        while rows.peek().is_some() {
            let some: Vec<Row> = rows.by_ref().take(BATCH_ROWS).collect::<Result<_>>()?;
            let mut bytes = Vec::new();
            writer.encode(&[changes_to_batch(&some, &fields_schema)?], &mut bytes)?;
            out.write_all(&bytes)?;
        }
        Ok(())
    };
    if !writer.needs_finalizing() {
        return encode(out);
    }
    let mut encoded = BufWriter::new(tempfile::tempfile_in(scratch)?);
    encode(&mut encoded)?;
    encoded.rewind()?;
    writer.finalize(&mut encoded.get_ref(), out)
}

/// Replaces the file `path` with a state's rows, and returns their number.
///
/// `print` writes the rows as JSON Lines, as [`Inspector::export`](leister::stored::Inspector::export)
/// does. CSV and Parquet get a column for the key, and one for the value or for each of its fields.
pub fn export(
    path: &Path,
    format: ExportFormat,
    print: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<u64> {
    let folder =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let failed = |error| {
        Error::new(
            ErrorKind::Io,
            format!("{}: cannot write: {error}; check the path", path.display()),
        )
    };
    let create = || {
        let usual = std::os::unix::fs::PermissionsExt::from_mode(0o666);
        tempfile::Builder::new()
            .permissions(usual)
            .tempfile_in(folder)
            .map(BufWriter::new)
            .map_err(failed)
    };
    let mut file = create()?;
    print(&mut file)?;
    file.flush()?;
    let count =
        lines(file.get_ref().as_file())?.try_fold(0, |count, line| line.map(|_| count + 1))?;
    if format != ExportFormat::JsonLines {
        let rows = std::mem::replace(&mut file, create()?);
        convert(rows.get_ref().as_file(), format, folder, &mut file)?;
    }
    let file = file.into_inner().map_err(|error| failed(error.into_error()))?;
    file.as_file().sync_all().map_err(failed)?;
    file.persist(path).map(|_| count).map_err(|error| failed(error.error))
}
