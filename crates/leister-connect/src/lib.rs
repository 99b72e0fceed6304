//! Exactly-once state for Leister jobs in memcached, Redis and PostgreSQL, and Kafka in and out.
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
//! Each is a cargo feature of that name. All four are on by default.
#![cfg_attr(
    not(all(feature = "memcached", feature = "postgres", feature = "redis")),
    allow(dead_code)
)]

mod address;
#[cfg(feature = "kafka")]
pub mod kafka;
mod lookup;
#[cfg(feature = "memcached")]
mod memcached;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "redis")]
mod redis;
mod table;
mod tls;

/// What SQL needs. It is promised to nobody else.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "kafka")]
    pub use crate::kafka::topic::check_topic;
    pub use crate::lookup::TableLookup;
    pub use crate::table::{Change, TableShape, TableSink, with_login};
}

use address::{Address, Kind};
use leister::outside::{BackingMap, OutsideMap, Semantics};
use leister::{Error, Result};
use sha2::{Digest, Sha256};
use std::fmt;
use std::sync::Arc;

/// Where a database is, and how to log in to it. It prints without its password.
///
/// | URL | With TLS |
/// |---|---|
/// | `memcached://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]…]` | `memcacheds://…` |
/// | `redis://[[USER]:PASSWORD@]HOST[:PORT][/NUMBER]` | `rediss://…` |
/// | `postgres://[USER[:PASSWORD]@]HOST[:PORT][/DATABASE]` | `…?sslmode=require` |
///
/// `?ca=FILE` names the certificates to trust in place of the system's, and `?timeout=SECONDS` how
/// long a server may stay silent before it counts as down (20 by default). A password can also come
/// from the variable `LEISTER_DATABASE_PASSWORD`.
#[derive(Clone)]
pub struct Database(Arc<Address>);

impl Database {
    /// Checks the URL. Nothing is connected yet.
    pub fn from_url(url: &str) -> Result<Self> {
        Ok(Self(Arc::new(Address::parse(url)?)))
    }

    /// A map in this database, for `persistent_aggregate_in`.
    pub fn map(&self, semantics: Semantics) -> OutsideMap {
        let this = self.clone();
        OutsideMap::new(semantics, move |_| this.connect()).conditional()
    }

    /// One connection, for a job that wraps it in a [`BackingMap`] of its own.
    pub fn connect(&self) -> Result<Box<dyn BackingMap>> {
        match self.0.kind {
            #[cfg(feature = "memcached")]
            Kind::Memcached => Ok(Box::new(memcached::Memcached::connect(self.0.clone())?)),
            #[cfg(feature = "postgres")]
            Kind::Postgres => Ok(Box::new(postgres::Postgres::connect(self.0.clone())?)),
            #[cfg(feature = "redis")]
            Kind::Redis => Ok(Box::new(redis::Redis::connect(self.0.clone())?)),
            #[allow(unreachable_patterns, reason = "it is reached when a feature is off")]
            kind => Err(Error::usage(format!(
                "{self}: turn on leister-connect's feature {:?}",
                Kind::name(kind)
            ))),
        }
    }
}

impl std::str::FromStr for Database {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        Self::from_url(url)
    }
}

impl fmt::Display for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Database({self})")
    }
}

/// What stands for a key that a database cannot take as it is: its SHA-256, in hex.
fn digest(key: &str) -> String {
    Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect()
}

/// A conditional write was refused, so this attempt's view of the database is out of date.
fn overtaken(address: &Address) -> Error {
    Error::retry(format!(
        "{address}: a write was refused, because something else has written since; if this goes \
         on, another job uses the same state there, or this job's state is an older copy"
    ))
}
