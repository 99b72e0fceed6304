//! Tables in PostgreSQL and Redis.

use super::Schema;
use super::options::Options;
use crate::data::types::Type;
use crate::data::{Row, Value, json, text};
use crate::mistake::{Mistake, Result, refuse};
use leister::Stream;
use leister_connect::Database;
use leister_connect::internal::{Change, TableShape, TableSink, with_login};

pub(crate) struct Target {
    database: Database,
    shape: TableShape,
    types: Vec<Type>,
}

impl Target {
    pub(super) fn new(connector: &str, schema: &Schema, options: &mut Options) -> Result<Self> {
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
        Ok(Self { database, shape, types: schema.physical().map(|it| it.ty.clone()).collect() })
    }

    pub(super) fn describe(&self) -> String {
        format!("{} at {}", self.shape.name, self.database)
    }

    /// Each record is a key with its row, or with none to delete it. Keyless rows are appended.
    pub fn write(&self, name: &str, changes: &Stream<(Value, Option<Row>)>) {
        let (types, key) = (self.types.clone(), self.shape.key.clone());
        // No row has a null in its key, so there is none to delete.
        let keys = key.len();
        let changes = changes
            .filter(move |(key, _)| !key.key_parts(keys).iter().any(Value::is_null))
            .map(move |(own_key, row)| match row {
                Some(row) => {
                    Change::Put(row.iter().zip(&types).map(|(value, ty)| cell(value, ty)).collect())
                }
                None => Change::Delete(
                    own_key
                        .key_parts(key.len())
                        .iter()
                        .zip(&key)
                        .map(|(value, &at)| cell(value, &types[at]))
                        .collect(),
                ),
            });
        changes.sink(name, TableSink::new(&self.database, self.shape.clone()));
    }
}

fn cell(value: &Value, ty: &Type) -> Option<String> {
    Some(match value {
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
