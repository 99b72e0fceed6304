//! The file formats, and their options.

use super::Schema;
use super::options::{Options, choose};
use crate::data::text::Reading;
use crate::data::types::Type;
use crate::mistake::{Result, refuse};
use jiff::tz::TimeZone;
use leister::internal::Habits;
use std::path::PathBuf;

#[derive(Clone, Debug)]
pub(crate) struct Format {
    pub(super) kind: Kind,
    /// With the habits that the options give, which then hold for every file.
    pub(super) reading: Reading,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Csv(Csv),
    Json { iso: bool },
    Raw,
    Parquet,
}

#[derive(Clone, Debug)]
pub(super) struct Csv {
    pub delimiter: Option<u8>,
    pub header: Option<bool>,
    pub null: Option<String>,
    pub escapes_formulas: bool,
}

pub(super) fn local_path(text: &str) -> Result<PathBuf> {
    match text.strip_prefix("file://").unwrap_or(text) {
        "" => refuse!("the path is empty"),
        path if let Some((scheme, _)) = path.split_once("://") => {
            refuse!("{scheme}:// is not supported; give a local path")
        }
        path => Ok(path.into()),
    }
}

fn delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"\\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => refuse!("a delimiter is one ASCII character, such as ';' or '\\t'"),
    }
}

impl Format {
    pub(super) fn new(schema: &Schema, options: &mut Options, zone: &TimeZone) -> Result<Self> {
        let name = options.need("format", "csv", |name| {
            choose("format", name, &["csv", "json", "parquet", "raw"])
        })?;
        let mut habits = Habits::default();
        if ["csv", "json"].contains(&name) {
            habits.day_first = options
                .choice(&format!("{name}.date-order"), &["dmy", "mdy"])?
                .map(|it| it == "dmy");
        }
        let kind = match name {
            "csv" => {
                schema.expect_flat("CSV")?;
                habits.decimal_comma =
                    options.choice("csv.decimal-separator", &[",", "."])?.map(|it| it == ",");
                Kind::Csv(Csv {
                    delimiter: options.get("csv.field-delimiter", delimiter)?,
                    header: options.flag("csv.header")?,
                    null: options.text("csv.null-literal"),
                    escapes_formulas: options.flag("csv.escape-formulas")?.unwrap_or(false),
                })
            }
            "json" => Kind::Json {
                iso: options.choice("json.timestamp-format.standard", &["SQL", "ISO-8601"])?
                    == Some("ISO-8601"),
            },
            "raw" if schema.physical().map(|it| &it.ty).eq([&Type::Utf8]) => Kind::Raw,
            "raw" => {
                refuse!("the format raw needs exactly one column, a STRING, which holds each line")
            }
            _ => Kind::Parquet,
        };
        if schema.physical().next().is_none() {
            refuse!("the table needs a column that is in its files");
        }
        Ok(Self { kind, reading: Reading { zone: zone.clone(), habits, format: Some(name) } })
    }

    pub(super) fn name(&self) -> &'static str {
        self.reading.format.unwrap_or_default()
    }
}
