//! Flink's SQL dialect for the `leister` command.
//!
//! It has no public API: what the command needs is hidden, and their versions are locked together.

// The layers, from the top. Each imports only from those below it.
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

#[doc(hidden)]
pub use export::{ExportFormat, export};
#[doc(hidden)]
pub use job::{STACK_BYTES, SqlJob};
