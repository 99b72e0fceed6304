//! Tables of rows in PostgreSQL and Redis: a sink that upserts and deletes rows exactly once,
//! lookups by key, and for PostgreSQL a spout that reads a table once. Values are text, as the database
//! parses and prints them.
//!
//! ```no_run
//! use leister::{Options, Topology, files};
//! use leister_connect::Database;
//! use leister_connect::table::{Change, TableShape};
//!
//! let postgres = Database::from_url("postgres://localhost/shop")?;
//! let columns = vec!["id".to_owned(), "name".to_owned()];
//! let shape = TableShape { name: "users".to_owned(), columns, key: vec![0] };
//!
//! let topology = Topology::new("users");
//! topology
//!     .stream("users", files::read_csv::<(String, String)>("users.csv"))
//!     .map(|(id, name)| Change::Put(vec![Some(id), Some(name)]))
//!     .sink("table", postgres.table_sink(shape));
//! topology.run(Options::new())?;
//! # Ok::<(), leister::Error>(())
//! ```

mod lookup;
mod rows;
#[cfg(feature = "postgres")]
mod scan;
mod sink;

#[cfg(feature = "postgres")]
pub use crate::postgres::rows::{Cell, RowChange, Rows};
pub use lookup::TableLookup;
pub use rows::{Cells, Change, TableShape};
pub(crate) use rows::{TableReader, TableWriter};
