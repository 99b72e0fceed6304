//! Flink's SQL dialect for Leister, in a Rust program. The `leister` command runs the same SQL.
//!
//! ```
//! use leister::{Options, Topology};
//! use leister_sql::Sql;
//!
//! let topology = Topology::new("initials");
//! Sql::new(
//!     "CREATE MATERIALIZED VIEW people AS
//!      SELECT INITIAL(name) AS letter, COUNT(*) AS n
//!      FROM (VALUES ('ann'), ('al'), ('bo')) AS t (name) GROUP BY INITIAL(name)",
//! )
//! .function("initial", |name: String| name.chars().next().map(String::from))
//! .add_to(&topology)?;
//!
//! # let state = tempfile::tempdir()?;
//! let job = topology.start(Options::new().state(state.path()))?;
//! job.wait()?;
//! let row: Option<serde_json::Value> = job.get("people", "a")?;
//! assert_eq!(row.unwrap()["n"], 2);
//! # Ok::<(), leister::Error>(())
//! ```

// The layers, from the top. Each imports only from those below it.
mod library;

mod export;
mod job;

mod check;

mod run;

mod plan;

mod connectors;

mod functions;

mod syntax;

mod data;

mod mistake;

pub use library::{ScalarFunction, Sql, SqlType};

/// What the command needs. Their versions are locked together, and none of it is promised to others.
#[doc(hidden)]
pub mod internal {
    pub use crate::export::{ExportFormat, export};
    pub use crate::job::{STACK_BYTES, SqlJob};
}

/// The Rust in the manual is compiled and run with the tests.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/sql.md")]
struct Manual;
