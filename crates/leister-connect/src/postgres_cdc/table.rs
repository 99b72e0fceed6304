//! `CdcTable`: which table to follow, and how.

use crate::address::Kind;
use crate::database::Database;
use crate::postgres::connection::quoted;
use crate::table::TableShape;
use leister::{Error, Result};
use std::fmt::Display;
use std::time::Duration;

/// The longest name that PostgreSQL keeps.
const MAX_NAME_BYTES: usize = 63;

/// A table in PostgreSQL whose rows and changes a job reads, with [`spout`](Self::spout).
#[derive(Clone, Debug)]
pub struct CdcTable {
    pub(super) database: Database,
    pub(super) schema: String,
    pub(super) shape: TableShape,
    pub(super) slot: String,
    /// The publication to read. By default it is `leister_` and the slot's name.
    pub publication: Option<String>,
    /// Whether a new job reads the rows that the table already has, as it does by default.
    pub takes_snapshot: bool,
    /// How often the slot advances while the job's tables are quiet. The default is 5 s.
    pub heartbeat: Duration,
    /// Whether a transaction that does not fit in the job's memory is committed in parts. By default
    /// it stops the job.
    pub splits_large_transactions: bool,
    /// Whether the table may be partitioned. The log does not tell of the rows that come or go with
    /// a whole partition, so by default it may not. The same goes for a table that others inherit from,
    /// of which only its own rows are read.
    pub may_be_partitioned: bool,
}

impl CdcTable {
    /// The table `shape.name` in `schema`, read through the replication slot `slot`. Both names are
    /// taken as they are, with no quotes. Nothing is connected yet.
    pub fn new(database: &Database, schema: &str, shape: TableShape, slot: &str) -> Result<Self> {
        let address = &database.address;
        if address.kind != Kind::Postgres || address.servers.len() != 1 || address.user.is_none() {
            return Err(Error::usage(
                "changes are read from one PostgreSQL server, with a user's name",
            ));
        }
        Self::check_slot_name(slot)?;
        Ok(Self {
            database: database.clone(),
            schema: schema.to_owned(),
            shape,
            slot: slot.to_owned(),
            publication: None,
            takes_snapshot: true,
            heartbeat: Duration::from_secs(5),
            splits_large_transactions: false,
            may_be_partitioned: false,
        })
    }

    /// Refuses a name that PostgreSQL allows no slot to have.
    pub fn check_slot_name(name: &str) -> Result<()> {
        let is_allowed =
            |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        if (1..=MAX_NAME_BYTES).contains(&name.len()) && name.bytes().all(is_allowed) {
            return Ok(());
        }
        Err(Error::usage("a slot's name has up to 63 lower-case letters, digits and underscores"))
    }

    /// The table's name with its schema, as SQL spells it.
    pub fn quoted_name(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.shape.name))
    }

    /// The same, for users.
    pub(super) fn name(&self) -> String {
        format!("{}.{}", self.schema, self.shape.name)
    }

    /// The database and its server, for users.
    pub(super) fn source(&self) -> String {
        let name = self.database.address.database.as_deref().unwrap_or_default();
        format!("{name:?} at {}", self.database)
    }

    /// The error for a table that cannot be followed as it is.
    pub(super) fn refusal(&self, why: impl Display) -> Error {
        Error::usage(format!("{}: {} {why}", self.database, self.name()))
    }

    /// The error for a table whose rows may have changed in a way that the log does not tell.
    pub(super) fn lost(&self, why: impl Display) -> Error {
        self.refusal(format_args!(
            "{why}, so the job cannot keep its rows right; to read the table anew, give it another \
             name in the job, or pass --fresh"
        ))
    }
}
