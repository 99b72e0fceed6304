//! Opening a table's connector with the options of its `WITH` clause.

use super::caching::Caching;
use super::relation::Table;
use crate::connector::{Connector, TableContext};
use crate::connectors::expect_all_taken;
use crate::error::{At, Result, SqlError};
use crate::extensions::Extensions;
use crate::syntax::secrets::Revealed;
use crate::syntax::setting::Setting;
use jiff::tz::TimeZone;
use leister_formats::{Options, Subject, TableError, TableSchema};
use sqlparser::ast::Ident;

/// How the options start that only tune Flink's connectors.
const TUNING: [&str; 10] = [
    "connection.max-retry-timeout",
    "lookup.async",
    "lookup.max-retries",
    "scan.fetch-size",
    "scan.parallelism",
    "scan.watermark.alignment.",
    "scan.watermark.emit.strategy",
    "sink.buffer-flush.",
    "sink.max-retries",
    "sink.parallelism",
];

/// How the options of Flink's formats end that ask for nothing when they are `false`.
const SWITCHES: [&str; 2] = [".fail-on-missing-field", ".ignore-parse-errors"];

/// A table's connector, with the options that the job itself acts on.
pub(super) struct Opened {
    pub connector: Box<dyn Connector>,
    pub caching: Option<Caching>,
    pub has_whole_old_rows: bool,
    /// The keys of the options that only tune Flink.
    pub ignored: Vec<String>,
}

/// Opens the connector, and reads the table's other options. An error points at the option, or
/// at the one of `columns`, that it is about.
pub(super) fn open<'a>(
    schema: &TableSchema,
    label: &str,
    settings: &[Setting],
    columns: impl Iterator<Item = &'a Ident>,
    extensions: &Extensions,
    zone: &TimeZone,
) -> Result<Opened> {
    let is_switched_off = |setting: &&Setting| {
        setting.value.eq_ignore_ascii_case("false")
            && SWITCHES.iter().any(|end| setting.key.ends_with(end))
    };
    let switched_off = settings.iter().filter(is_switched_off).map(|setting| setting.key.as_str());
    let table = TableContext { schema, zone, formats: &extensions.formats, label };
    with_options(settings, columns, extensions, |options| {
        open_with(&table, options, switched_off, extensions)
    })
}

/// Gives `work` a table's options, with their secrets filled in. Its error gets a place, and shows
/// no secret.
pub(super) fn with_options<'a, T>(
    settings: &[Setting],
    mut columns: impl Iterator<Item = &'a Ident>,
    extensions: &Extensions,
    work: impl FnOnce(Options) -> Result<T, TableError>,
) -> Result<T> {
    for (at, setting) in settings.iter().enumerate() {
        if settings[..at].iter().any(|earlier| earlier.key == setting.key) {
            let message = format!("the option {} is given twice", setting.key);
            return Err(SqlError::new(message).at(setting.key_place));
        }
    }
    let reveal = |setting: &Setting| {
        let secrets = if extensions.leaves_secrets { &Vec::new() } else { &setting.secrets };
        Revealed::new(&setting.key, &setting.value, secrets).at(setting.value_place)
    };
    let values = settings.iter().map(reveal).collect::<Result<Vec<_>>>()?;
    let pairs = settings.iter().zip(&values);
    let options = Options::new(pairs.map(|(setting, revealed)| (&setting.key, &revealed.value)));
    work(options).map_err(|error| {
        let setting = |key: &String| settings.iter().find(|setting| setting.key == *key);
        let place = match error.subject() {
            Subject::Table => None,
            Subject::Column(name) => {
                columns.find(|column| column.value == *name).map(|name| name.span)
            }
            Subject::Key(key) => setting(key).map(|setting| setting.key_place),
            Subject::Value(key) => setting(key).map(|setting| setting.value_place),
        };
        let message = values.iter().fold(error.to_string(), |text, value| value.hide_in(text));
        place.into_iter().fold(SqlError::new(message), SqlError::at)
    })
}

/// `switched_off` are the keys of the `SWITCHES` that are `false`.
fn open_with<'a>(
    table: &TableContext,
    mut options: Options,
    switched_off: impl Iterator<Item = &'a str>,
    extensions: &Extensions,
) -> Result<Opened, TableError> {
    let connector = extensions.connectors.open(table, &mut options)?;
    let caching =
        if connector.lookup_source().is_some() { Caching::new(&mut options)? } else { None };
    let has_changes = connector.source().is_some_and(|source| source.has_changes());
    let has_whole_old_rows = has_changes
        && table.schema.key.is_empty()
        && options.flag(Table::WHOLE_OLD_ROWS)? == Some(true);
    for key in switched_off {
        options.text(key);
    }
    let tuning = options.keys().filter(|key| TUNING.iter().any(|start| key.starts_with(start)));
    let ignored = Vec::from_iter(tuning.map(str::to_owned));
    for key in &ignored {
        options.text(key);
    }
    expect_all_taken(&options).map(|()| Opened { connector, caching, has_whole_old_rows, ignored })
}
