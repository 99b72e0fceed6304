//! Leister's formats. A format turns bytes into Arrow batches and back, and works with any connector.
//!
//! To add one, implement [`Format`] and its [`Decoder`] or [`Encoder`], and register it with
//! `leister_sql::Sql::format`. `docs/reference/extending-sql.md` has an example.

// The layers, from the top. Each imports only from those below it.
mod registry;

mod debezium;

mod csv;
mod json;
pub mod parquet;
mod raw;

mod format;
mod partition_folders;

mod builder;
mod column_builder;
mod lines;

mod batch;
mod options;
mod table;

pub mod data;

mod error;

pub use batch::{Batch, Cell, Decoded, Omitted};
pub use builder::BatchBuilder;
pub use error::{Subject, TableError, nearest};
pub use format::{BlockReader, Container, Decoder, Encoder, Format, FormatContext};
pub use options::{Options, parse_duration};
pub use registry::{Formats, NamedFormat};
pub use table::{Column, TableSchema};
pub use {arrow, jiff};
