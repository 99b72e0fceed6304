//! Where a table is.

use leister::{Error, Result};
use leister_connect::iceberg::{Catalog, Table, TableName};
use std::fmt;
use std::sync::Arc;

/// A table's catalog, and its name there.
#[derive(Clone)]
pub(super) struct Address {
    pub catalog: Arc<Catalog>,
    pub name: TableName,
}

impl Address {
    /// The table as it is now, if it exists.
    pub fn find(&self) -> Result<Option<Table>> {
        Table::load(&self.catalog, &self.name)
    }

    /// The table as it is now.
    pub fn load(&self) -> Result<Table> {
        self.find()?.ok_or_else(|| {
            Error::usage(
                "the catalog has no such table; check 'warehouse', 'catalog-database' and \
                 'catalog-table'",
            )
        })
    }

    /// Runs `work`, and names the table in its error.
    pub fn during<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        work().map_err(|error| error.at(self))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.name, self.catalog)
    }
}
