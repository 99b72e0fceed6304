//! Tables in PostgreSQL and Redis.

use super::Schema;
use super::lookup::{Caching, Lookup};
use super::options::Options;
use crate::data::types::Type;
use crate::data::{Row, Value, json, text, time};
use crate::mistake::{Mistake, Result, refuse};
use jiff::tz::TimeZone;
use leister::Stream;
use leister_connect::Database;
use leister_connect::internal::{Change, TableLookup, TableShape, TableSink, with_login};

pub(crate) struct Target {
    database: Database,
    shape: TableShape,
    types: Vec<Type>,
    is_redis: bool,
    caching: Option<Caching>,
    zone: TimeZone,
}

impl Target {
    pub(super) fn new(
        connector: &str,
        schema: &Schema,
        options: &mut Options,
        zone: &TimeZone,
    ) -> Result<Self> {
        let is_redis = connector == "redis";
        let (schemes, example) = match is_redis {
            true => (["redis://", "rediss://"], "redis://HOST:6379"),
            false => (["postgresql://", "postgres://"], "jdbc:postgresql://HOST:5432/DATABASE"),
        };
        let database =
            options.need("url", example, |url| match url.trim_start_matches("jdbc:") {
                url if schemes.iter().any(|it| url.starts_with(it)) => {
                    Database::from_url(url).map_err(Mistake::new)
                }
                _ => refuse!("the url must be like {example}"),
            })?;
        let database = with_login(&database, options.text("username"), options.text("password"));
        let name = match is_redis {
            true if schema.key.is_empty() => refuse!("a table in Redis needs a PRIMARY KEY"),
            true => options.text("key-prefix").unwrap_or(schema.name.clone()),
            false => {
                options.choice("driver", &["org.postgresql.Driver"])?;
                options.need("table-name", &schema.name, |name| Ok(name.to_owned()))?
            }
        };
        let shape = TableShape {
            name,
            columns: schema.physical().map(|it| it.name.clone()).collect(),
            key: schema.key.clone(),
        };
        let (types, caching) =
            (schema.physical().map(|it| it.ty.clone()).collect(), Caching::new(options)?);
        Ok(Self { database, shape, types, is_redis, caching, zone: zone.clone() })
    }

    /// Whether rows can be looked up by their primary key only.
    pub fn needs_key(&self) -> bool {
        self.is_redis
    }

    /// Looks rows up by the columns at the places `key`.
    pub fn lookup(&self, key: &[usize]) -> Lookup {
        let shape = TableShape { key: key.to_vec(), ..self.shape.clone() };
        let types = Vec::from_iter(key.iter().map(|&at| self.types[at].clone()));
        let zone = self.written_zone();
        let spell = move |key: &Value| {
            key.key_parts(types.len())
                .iter()
                .zip(&types)
                .filter_map(|(it, ty)| cell(it, ty, &zone))
                .collect()
        };
        Lookup {
            columns: shape.columns.iter().cloned().zip(self.types.clone()).collect(),
            table: TableLookup::new(&self.database, shape),
            spell: Box::new(spell),
            reading: text::Reading {
                zone: self.zone.clone(),
                habits: Default::default(),
                format: None,
            },
            caching: self.caching,
            cache: Default::default(),
        }
    }

    /// Redis has times as files do.
    fn written_zone(&self) -> Option<TimeZone> {
        (!self.is_redis).then(|| self.zone.clone())
    }

    pub(super) fn describe(&self) -> String {
        format!("{} at {}", self.shape.name, self.database)
    }

    /// Each record is a key with its row, or with none to delete it. Keyless rows are appended.
    pub fn write(&self, name: &str, changes: &Stream<(Value, Option<Row>)>) {
        let (types, key) = (self.types.clone(), self.shape.key.clone());
        // No row has a null in its key, so there is none to delete.
        let (keys, zone) = (key.len(), self.written_zone());
        let changes = changes
            .filter(move |(key, _)| !key.key_parts(keys).iter().any(Value::is_null))
            .map(move |(own_key, row)| match row {
                Some(row) => Change::Put(
                    row.iter().zip(&types).map(|(value, ty)| cell(value, ty, &zone)).collect(),
                ),
                None => Change::Delete(
                    own_key
                        .key_parts(key.len())
                        .iter()
                        .zip(&key)
                        .map(|(value, &at)| cell(value, &types[at], &zone))
                        .collect(),
                ),
            });
        changes.sink(name, TableSink::new(&self.database, self.shape.clone()));
    }
}

/// The time on the zone's clocks, with its offset. PostgreSQL takes the one for a `timestamp` and
/// both for a `timestamptz`, so the server's own zone never matters.
fn zoned(count: i64, ty: &Type, zone: &TimeZone) -> Option<String> {
    let local = time::to_local(count, ty, zone)?;
    let offset = match ty {
        Type::Timestamp(_, Some(_)) => zone.to_offset(
            TimeZone::UTC.to_timestamp(time::to_local(count, ty, &TimeZone::UTC)?).ok()?,
        ),
        _ => zone.to_offset(zone.to_timestamp(local).ok()?),
    };
    Some(format!("{}{offset}", time::show(local, ty, None)))
}

fn cell(value: &Value, ty: &Type, zone: &Option<TimeZone>) -> Option<String> {
    Some(match value {
        Value::Int(count)
            if let (Type::Timestamp(..), Some(zone)) = (ty, zone)
                && let Some(text) = zoned(*count, ty, zone) =>
        {
            text
        }
        Value::Null => return None,
        Value::Bytes(bytes) => {
            bytes.iter().fold("\\x".into(), |hex, byte| hex + &format!("{byte:02x}"))
        }
        Value::List(_) | Value::Map(_) => {
            let mut bytes = Vec::new();
            json::write(value, ty, false, &mut bytes);
            String::from_utf8_lossy(&bytes).into()
        }
        _ => text::cell(value, ty).into(),
    })
}
