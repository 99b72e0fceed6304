//! Exactly-once state for Leister jobs in memcached, Redis and PostgreSQL, and the clients of
//! Kafka, HTTP, Iceberg and PostgreSQL's log.
//!
//! ```no_run
//! use leister::aggregate::Count;
//! use leister::outside::Semantics;
//! use leister::text::{self, Text};
//! use leister::{Options, Topology, files};
//! use leister_connect::Database;
//!
//! let redis = Database::from_url("redis://localhost")?;
//! let topology = Topology::new("wordcount");
//! topology
//!     .stream("lines", files::lines("books"))
//!     .each(|line, words| words.emit_all(text::words(line)))
//!     .group_by(Text::clone)
//!     .persistent_aggregate_in("counts", redis.map(Semantics::Opaque), Count);
//! topology.run(Options::new())?;
//! # Ok::<(), leister::Error>(())
//! ```
//!
//! Each is a cargo feature of that name. All are on by default.

#[cfg(any(feature = "memcached", feature = "postgres", feature = "redis"))]
mod address;
#[cfg(any(feature = "memcached", feature = "postgres", feature = "redis"))]
mod database;
#[cfg(any(feature = "memcached", feature = "postgres"))]
mod digest;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "iceberg")]
pub mod iceberg;
#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "memcached")]
mod memcached;
#[cfg(any(feature = "memcached", feature = "postgres", feature = "redis"))]
mod position;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "postgres-cdc")]
pub mod postgres_cdc;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "postgres", feature = "redis"))]
pub mod table;
#[cfg(any(feature = "http", feature = "memcached", feature = "postgres"))]
mod tls;
#[cfg(any(feature = "memcached", feature = "postgres", feature = "redis"))]
mod url_parts;

#[cfg(any(feature = "memcached", feature = "postgres", feature = "redis"))]
pub use database::Database;
