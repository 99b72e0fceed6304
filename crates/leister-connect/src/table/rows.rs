//! Tables of rows in a database: their shape, the changes to them, and the traits through which
//! each kind of database reads and writes them.

use leister::Result;
use leister::sink::Fence;
use serde::{Deserialize, Serialize};

/// What a table is called in its database, and what its rows hold.
#[derive(Clone, Debug)]
pub struct TableShape {
    /// The table's name, or in Redis the prefix of its keys.
    pub name: String,
    /// The names of the columns.
    pub columns: Vec<String>,
    /// The indexes of the primary key's columns. A table with none is appended to.
    pub key: Vec<usize>,
}

/// A row's values as text. `None` is null.
pub type Cells = Vec<Option<String>>;

/// What happens to one row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// Inserts or replaces the row that has these values.
    Put(Cells),
    /// Deletes the row that has this key.
    Delete(Cells),
}

impl Change {
    pub(crate) fn key<'a>(&'a self, shape: &TableShape) -> Vec<&'a str> {
        let text = |cell: &'a Option<String>| cell.as_deref().unwrap_or_default();
        match self {
            Self::Put(cells) => shape.key.iter().map(|&at| text(&cells[at])).collect(),
            Self::Delete(key) => key.iter().map(text).collect(),
        }
    }
}

/// A connection that looks rows up.
pub(crate) trait TableReader: Send {
    /// Returns each row that has one of `keys` in the shape's key columns, with the index of that
    /// key.
    fn look_up(&mut self, shape: &TableShape, keys: &[Vec<String>]) -> Result<Vec<(usize, Cells)>>;
}

/// A connection that writes rows. It is dropped after any failure, which aborts its transaction.
pub(crate) trait TableWriter: Send {
    /// Creates the table, with columns of these `types`, if it is missing and must exist.
    fn create_table(&mut self, shape: &TableShape, types: &[String]) -> Result<()> {
        let _ = (shape, types);
        Ok(())
    }
    /// Checks that a new job can write the table.
    fn claim_table(&mut self, shape: &TableShape) -> Result<()>;
    /// Opens a transaction in which the table's fence cannot change unnoticed, and
    /// returns that fence.
    fn begin(&mut self, shape: &TableShape) -> Result<Fence>;
    /// Adds the changes and the new fence to the transaction. No two changes have the
    /// same key.
    fn apply(&mut self, shape: &TableShape, changes: &[Change], fence: Fence) -> Result<()>;
    fn commit(&mut self) -> Result<()>;
    /// Advice for an error message: how to let a new job fill the table.
    fn how_to_empty(&self, shape: &TableShape) -> String;
}
