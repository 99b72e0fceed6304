//! Leister's formats. A format turns bytes into Arrow batches and back, and works with any connector.
//!
//! To add one, implement [`Format`] and its [`Decoder`] or [`Encoder`], and register it with
//! `leister_sql::Sql::format`. `docs/reference/extending-sql.md` has an example.
//!
//! The cargo features `avro` and `protobuf`, which are on by default, add those formats.

// The layers, from the top. Each imports only from those below it.
mod registry;

mod debezium;

#[cfg(feature = "avro")]
mod avro;
mod csv;
mod json;
pub mod parquet;
#[cfg(feature = "protobuf")]
mod protobuf;
mod raw;

#[cfg(any(feature = "avro", feature = "protobuf"))]
mod schema_registry;

#[cfg(any(feature = "avro", feature = "protobuf"))]
mod field_names;
mod file_cache;
mod format;
mod partition_folders;
#[cfg(any(feature = "avro", feature = "protobuf"))]
mod record_groups;
#[cfg(any(feature = "avro", feature = "protobuf"))]
mod scalar;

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
pub use format::{BlockReader, Container, Decoder, Encoder, Format, FormatContext, FoundColumns};
pub use options::{Options, parse_duration};
pub use registry::{Formats, NamedFormat};
pub use table::{Column, TableSchema};
pub use {arrow, jiff};
