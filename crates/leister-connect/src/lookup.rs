//! Reading the rows of many keys from a table at once.

use crate::Database;
use crate::address::Kind;
use crate::table::{Cells, TableShape};
use leister::{Error, Result};
use std::sync::{Mutex, PoisonError};

pub(crate) trait TableReader: Send {
    /// Each row that has one of `keys` in the shape's key columns, after the index of that key.
    fn look_up(&mut self, shape: &TableShape, keys: &[Vec<String>]) -> Result<Vec<(usize, Cells)>>;
}

/// It keeps a connection for each thread that has used it at once.
pub struct TableLookup {
    database: Database,
    shape: TableShape,
    idle: Mutex<Vec<Box<dyn TableReader>>>,
}

impl TableLookup {
    /// The shape's key is the columns to search by. Nothing is connected yet.
    pub fn new(database: &Database, shape: TableShape) -> Self {
        Self { database: database.clone(), shape, idle: Mutex::default() }
    }

    fn connect(&self) -> Result<Box<dyn TableReader>> {
        let address = self.database.0.clone();
        match address.kind {
            #[cfg(feature = "postgres")]
            Kind::Postgres => Ok(Box::new(crate::postgres::Postgres::connect(address)?)),
            #[cfg(feature = "redis")]
            Kind::Redis => Ok(Box::new(crate::redis::RedisTable::connect(address)?)),
            kind => Err(Error::usage(format!(
                "{address}: this build reads no tables in {}",
                Kind::name(kind)
            ))),
        }
    }

    /// Each row that has one of `keys`, after the index of that key.
    pub fn get(&self, keys: &[Vec<String>]) -> Result<Vec<(usize, Cells)>> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let kept = idle().pop();
        let mut reader = kept.map_or_else(|| self.connect(), Ok)?;
        // After a failure the others are likely to be as stale.
        let rows = reader.look_up(&self.shape, keys).inspect_err(|_| idle().clear())?;
        idle().push(reader);
        Ok(rows)
    }
}
