//! A table in a database as the destination of a spooled sink.

use super::rows::{Change, TableShape, TableWriter};
use crate::address::Kind;
use crate::database::Database;
use leister::sink::{Destination, Fence, Sink, Spool, SpooledSink};
use leister::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

impl Database {
    /// A sink that upserts and deletes the rows of a table, exactly once. Each batch is one
    /// transaction. Nothing is connected yet.
    pub fn table_sink(&self, shape: TableShape) -> impl Sink<Change> + use<> {
        SpooledSink::new(Table { database: self.clone(), shape, types: None })
    }

    /// As [`table_sink`](Self::table_sink), but a new job creates a table that PostgreSQL lacks.
    /// `types` has each column's type in PostgreSQL's SQL, and goes into `CREATE TABLE` as it is.
    pub fn creating_table_sink(
        &self,
        shape: TableShape,
        types: Vec<String>,
    ) -> impl Sink<Change> + use<> {
        SpooledSink::new(Table { database: self.clone(), shape, types: Some(types) })
    }
}

struct Table {
    database: Database,
    shape: TableShape,
    /// The types of the columns, if a missing table is created.
    types: Option<Vec<String>>,
}

/// The table's columns and key when a batch was made.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Schema {
    columns: Vec<String>,
    key: Vec<usize>,
}

impl Table {
    fn shape_of(&self, Schema { columns, key }: &Schema) -> TableShape {
        TableShape { name: self.shape.name.clone(), columns: columns.clone(), key: key.clone() }
    }
}

impl Destination for Table {
    type Record = Change;
    type Connection = Box<dyn TableWriter>;
    type Schema = Schema;

    fn location(&self) -> String {
        format!("{} at {}", self.shape.name, self.database)
    }

    fn connect(&self) -> Result<Self::Connection> {
        let address = self.database.address.clone();
        match address.kind {
            #[cfg(feature = "postgres")]
            Kind::Postgres => {
                Ok(Box::new(crate::postgres::Postgres::connect(address, &self.database.postgres)?))
            }
            #[cfg(feature = "redis")]
            Kind::Redis => Ok(Box::new(crate::redis::RedisTable::connect(address)?)),
            kind => Err(Error::usage(format!(
                "{address}: this build keeps no tables in {}",
                Kind::name(kind)
            ))),
        }
    }

    fn begin(&self, writer: &mut Self::Connection, schema: &Schema) -> Result<Fence> {
        writer.begin(&self.shape_of(schema))
    }

    fn write(&self, writer: &mut Self::Connection, batch: &Spool<Change, Schema>) -> Result<()> {
        writer.apply(&self.shape_of(&batch.schema), &batch.records, batch.fence)
    }

    fn commit(&self, writer: &mut Self::Connection) -> Result<()> {
        writer.commit()
    }

    fn schema(&self) -> Schema {
        Schema { columns: self.shape.columns.clone(), key: self.shape.key.clone() }
    }

    /// Only a key's last change counts, which keeps a delete and an insert in their order.
    fn compact(&self, changes: &mut Vec<Change>) {
        if self.shape.key.is_empty() {
            return;
        }
        let mut later = HashSet::new();
        let mut is_last = Vec::from_iter(
            changes.iter().rev().map(|change| later.insert(change.key(&self.shape))),
        );
        changes.retain(|_| is_last.pop() == Some(true));
    }

    fn record_bytes(&self, (Change::Put(cells) | Change::Delete(cells)): &Change) -> usize {
        cells.iter().map(|cell| 64 + 4 * cell.as_deref().map_or(0, str::len)).sum()
    }

    fn show(&self, change: &Change) -> Result<String> {
        let (sign, cells) = match change {
            Change::Put(cells) => ('+', cells),
            Change::Delete(cells) => ('-', cells),
        };
        Ok(format!("{sign} {}", serde_json::to_string(cells).map_err(Error::failed)?))
    }

    fn claim(&self) -> Result<()> {
        let mut writer = self.connect()?;
        self.types.iter().try_for_each(|types| writer.create_table(&self.shape, types))?;
        writer.claim_table(&self.shape)
    }

    fn how_to_empty(&self, writer: &Self::Connection) -> String {
        writer.how_to_empty(&self.shape)
    }
}
