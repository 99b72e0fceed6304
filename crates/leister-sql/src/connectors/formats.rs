//! The file formats, and their options.

use super::options::{Options, choose};
use super::{Column, Schema};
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
    Debezium { iso: bool },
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
        let this = Self::among(&["csv", "json", "parquet", "raw"], schema, "", options, zone)?;
        if matches!(this.kind, Kind::Raw) && !schema.physical().map(|it| &it.ty).eq([&Type::Utf8]) {
            refuse!("the format raw needs exactly one column, a STRING, which holds each line");
        } else if schema.physical().next().is_none() {
            refuse!("the table needs a column that is in its files");
        }
        Ok(this)
    }

    /// For a message's key or value, whose options start with `prefix`.
    pub(super) fn for_messages(
        schema: &Schema,
        prefix: &str,
        options: &mut Options,
        zone: &TimeZone,
    ) -> Result<Self> {
        let this =
            Self::among(&["csv", "debezium-json", "json", "raw"], schema, prefix, options, zone)?;
        let is_raw =
            |it: &Column| matches!(it.ty, Type::Utf8 | Type::Binary | Type::Int32 | Type::Int64);
        match (&this.kind, &schema.columns[..]) {
            (Kind::Raw, [column]) if is_raw(column) => Ok(this),
            (Kind::Raw, _) => {
                refuse!("the format raw needs exactly one column: STRING, BYTES, INT or BIGINT")
            }
            (Kind::Csv(Csv { header: Some(true), .. }), _) => {
                refuse!("a message has no header row")
            }
            _ => Ok(this),
        }
    }

    fn among(
        names: &[&'static str],
        schema: &Schema,
        prefix: &str,
        options: &mut Options,
        zone: &TimeZone,
    ) -> Result<Self> {
        let name = options.need(&format!("{prefix}format"), "csv", |name| match name {
            "debezium-json" if !names.contains(&name) => {
                refuse!("debezium-json is not supported here; it goes with 'connector' = 'kafka'")
            }
            _ => choose("format", name, names),
        })?;
        let (mut habits, own) =
            (Habits::default(), |option: &str| format!("{prefix}{name}.{option}"));
        if !["parquet", "raw"].contains(&name) {
            habits.day_first =
                options.choice(&own("date-order"), &["dmy", "mdy"])?.map(|it| it == "dmy");
        }
        let mut iso = || {
            let standard = options.choice(&own("timestamp-format.standard"), &["SQL", "ISO-8601"]);
            standard.map(|it| it == Some("ISO-8601"))
        };
        let kind = match name {
            "csv" => {
                schema.expect_flat("CSV")?;
                habits.decimal_comma =
                    options.choice(&own("decimal-separator"), &[",", "."])?.map(|it| it == ",");
                Kind::Csv(Csv {
                    delimiter: options.get(&own("field-delimiter"), delimiter)?,
                    header: options.flag(&own("header"))?,
                    null: options.text(&own("null-literal")),
                    escapes_formulas: options.flag(&own("escape-formulas"))?.unwrap_or(false),
                })
            }
            "json" => Kind::Json { iso: iso()? },
            "debezium-json" => {
                let iso = iso()?;
                // Each message shows whether it has one.
                options.flag(&own("schema-include"))?;
                Kind::Debezium { iso }
            }
            "raw" => Kind::Raw,
            _ => Kind::Parquet,
        };
        Ok(Self { kind, reading: Reading { zone: zone.clone(), habits, format: Some(name) } })
    }

    pub(super) fn json(zone: &TimeZone) -> Self {
        let mut this = Self::plain("json", Kind::Json { iso: false });
        this.reading.zone = zone.clone();
        this
    }

    pub(super) fn is_debezium(&self) -> bool {
        matches!(self.kind, Kind::Debezium { .. })
    }

    fn plain(name: &'static str, kind: Kind) -> Self {
        Self {
            kind,
            reading: Reading { zone: TimeZone::UTC, habits: Habits::default(), format: Some(name) },
        }
    }

    pub fn csv_with_header(escapes_formulas: bool) -> Self {
        Self::plain(
            "csv",
            Kind::Csv(Csv { delimiter: None, header: Some(true), null: None, escapes_formulas }),
        )
    }

    pub fn parquet() -> Self {
        Self::plain("parquet", Kind::Parquet)
    }

    pub(super) fn name(&self) -> &'static str {
        self.reading.format.unwrap_or_default()
    }
}
