//! The connectors `jdbc` and `redis`: tables that are written to, that a lookup join reads, or in
//! PostgreSQL that are read once.

mod array_text;
mod cells;
pub(super) mod decoder;
mod lookup;
mod scan;

pub(super) use scan::DatabaseScan;

use super::Opened;
use crate::connector::{Connector, Lookup, LookupSource, Sink, SinkInput, Source, TableContext};
use crate::data::batches::to_rows;
use crate::data::text::{self, ParseOptions};
use crate::data::{Row, Value};
use arrow::datatypes::Fields;
use jiff::tz::TimeZone;
use leister::Result;
use leister_connect::Database;
use leister_connect::table::{Change, TableLookup, TableShape};
use leister_formats::{Options, TableError};
use lookup::DatabaseLookup;

/// A table in PostgreSQL or Redis.
#[derive(Clone)]
struct DatabaseTable {
    database: Database,
    shape: TableShape,
    fields: Fields,
    is_redis: bool,
    zone: TimeZone,
    /// What reads it, if it is in PostgreSQL.
    scan: Option<DatabaseScan>,
}

pub(super) fn open_jdbc(table: &TableContext, options: &mut Options) -> Opened {
    let schemes = ["postgresql://", "postgres://"];
    let database = database(schemes, "jdbc:postgresql://HOST:5432/DATABASE", options)?;
    options.choice("driver", &["org.postgresql.Driver"])?;
    let name = options.need("table-name", &table.schema.name, |name| Ok(name.to_owned()))?;
    let scan = Some(DatabaseScan {
        database: database.clone(),
        name: name.clone(),
        schema: table.schema.clone(),
        parsing: ParseOptions::new(table.zone),
    });
    // A scan always has a transaction of its own.
    options.flag("scan.auto-commit")?;
    Ok(Box::new(DatabaseTable { scan, ..DatabaseTable::new(database, name, table) }))
}

pub(super) fn open_redis(table: &TableContext, options: &mut Options) -> Opened {
    let database = database(["redis://", "rediss://"], "redis://HOST:6379", options)?;
    if table.schema.key.is_empty() {
        return Err(TableError::new("a table in Redis needs a PRIMARY KEY"));
    }
    let prefix = options.text("key-prefix").unwrap_or(table.schema.name.clone());
    Ok(Box::new(DatabaseTable { is_redis: true, ..DatabaseTable::new(database, prefix, table) }))
}

/// The database at the option `url`, which must have one of `schemes`.
fn database(
    schemes: [&str; 2],
    example: &str,
    options: &mut Options,
) -> Result<Database, TableError> {
    let database = options.need("url", example, |url| match url.trim_start_matches("jdbc:") {
        url if schemes.iter().any(|scheme| url.starts_with(scheme)) => {
            Database::from_url(url).map_err(TableError::new)
        }
        _ => Err(TableError::new(format!("the url must be like {example}"))),
    })?;
    Ok(database.with_login(options.text("username"), options.text("password")))
}

impl DatabaseTable {
    fn new(database: Database, name: String, table: &TableContext) -> Self {
        let columns = table.schema.physical().map(|column| column.name.clone()).collect();
        Self {
            database,
            shape: TableShape { name, columns, key: table.schema.key.clone() },
            fields: table.schema.fields(),
            is_redis: false,
            zone: table.zone.clone(),
            scan: None,
        }
    }

    /// The zone in which timestamps are written. Redis has none, and gets them as files do.
    fn written_zone(&self) -> Option<&TimeZone> {
        (!self.is_redis).then_some(&self.zone)
    }

    /// What to do in the database for a row that is put or deleted, if anything.
    fn change(&self, row: &Row, is_deleted: bool) -> Result<Option<Change>> {
        let cell =
            |at: usize| cells::write(&row[at], self.fields[at].data_type(), self.written_zone());
        let nul = row.iter().position(has_nul).filter(|_| !self.is_redis);
        if is_deleted {
            // No row in PostgreSQL has a NUL in its key, so there is none to delete.
            let key = self.shape.key.iter().map(|&at| cell(at));
            return Ok(nul.is_none().then(|| Change::Delete(key.collect())));
        }
        let cells = Vec::from_iter((0..row.len()).map(cell));
        match nul {
            Some(at) => Err(nul_error(&self.shape.columns[at], &cells)),
            None => Ok(Some(Change::Put(cells))),
        }
    }
}

impl Connector for DatabaseTable {
    fn describe(&self) -> String {
        format!("{} at {}", self.shape.name, self.database)
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self.scan.as_ref()?)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self)
    }

    fn lookup_source(&self) -> Option<&dyn LookupSource> {
        Some(self)
    }
}

impl Sink for DatabaseTable {
    fn write(&self, input: &SinkInput) -> Result<()> {
        let table = self.clone();
        let changes = input.map(&format!("writing {}", self.shape.name), move |batch, out| {
            for (at, row) in to_rows(&batch.rows).enumerate() {
                match table.change(&row, batch.change(at).retracts()) {
                    Ok(Some(change)) => out.emit(at, change),
                    Ok(None) => {}
                    Err(error) => out.reject(at, error),
                }
            }
            Ok(())
        })?;
        let types = self.fields.iter().map(|field| cells::postgres_type(field.data_type()));
        let sink = self.database.creating_table_sink(self.shape.clone(), types.collect());
        changes.sink(input.name(), sink);
        Ok(())
    }
}

impl LookupSource for DatabaseTable {
    fn lookup(&self, key: &[usize]) -> Box<dyn Lookup> {
        let shape = TableShape { key: key.to_vec(), ..self.shape.clone() };
        Box::new(DatabaseLookup {
            table: TableLookup::new(&self.database, shape),
            fields: self.fields.clone(),
            written_zone: self.written_zone().cloned(),
            parsing: ParseOptions::new(&self.zone),
        })
    }

    fn needs_primary_key(&self) -> bool {
        self.is_redis
    }
}

/// Whether any text in a value has the character U+0000.
fn has_nul(value: &Value) -> bool {
    match value {
        Value::List(items) => items.iter().any(has_nul),
        Value::Map(entries) => entries.iter().any(|(key, value)| has_nul(key) || has_nul(value)),
        _ => value.as_str().is_some_and(|text| text.contains('\0')),
    }
}

/// The error for a NUL character. It shows the row, since a row that an aggregate made has no line
/// in the input.
fn nul_error(column: &str, cells: &[Option<String>]) -> leister::Error {
    let shown = cells.iter().map(|cell| cell.as_deref().map_or("NULL".into(), text::quote));
    leister::Error::input(format!(
        "column {column:?} of the row ({}) has a NUL character, which PostgreSQL cannot store; \
         remove it with REPLACE(text, CHR(0), '')",
        Vec::from_iter(shown).join(", ")
    ))
}
