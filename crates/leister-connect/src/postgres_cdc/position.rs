//! What a table's spout commits: how far it has read the log and the table, and what the table was
//! like when it began.

use crate::postgres::rows::Lsn;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The name of a spout's one partition.
pub(super) const PARTITION: &str = "log";

/// A place among the log's changes, which are in the order of their commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Point {
    /// Every transaction whose commit is before this place has been read.
    pub lsn: Lsn,
    /// How many changes have been read of the one whose commit is there. It is 0 unless that
    /// transaction is split.
    pub changes: u64,
}

impl From<Lsn> for Point {
    fn from(lsn: Lsn) -> Self {
        Self { lsn, changes: 0 }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The job's slot. The job commits this name before it makes the slot, so that after a crash it
    /// knows the slot for its own.
    pub slot: String,
    pub progress: Option<Progress>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub point: Point,
    pub snapshot: Snapshot,
    pub table: KnownTable,
}

/// Which of the table's rows the job has. It has them as of its point in the log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Snapshot {
    NotBegun,
    /// Those up to this key.
    UpTo(Vec<String>),
    Done,
}

/// All of a table that must not change, since the log would not tell how its rows have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownTable {
    /// The identifier of the server's installation, which its standbys share.
    pub system: String,
    pub oid: u32,
    /// The OID of the catalog's row by which the table is published.
    pub published_by: u32,
    /// The numbers of the columns that order the snapshot.
    pub order: Vec<i16>,
    pub columns: Vec<KnownColumn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KnownColumn {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// Where the log was when the job first read the column. Earlier changes may lack it.
    pub since: Lsn,
    /// The labels of its enum by their OIDs. Renaming one changes rows, with nothing in the log.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

impl KnownColumn {
    /// Whether the column keeps its values when it is altered to this type.
    pub fn widens_to(&self, type_oid: u32, type_modifier: i32) -> bool {
        const BIGINT: u32 = 20;
        const SMALLINT: u32 = 21;
        const INTEGER: u32 = 23;
        const TEXT: u32 = 25;
        const VARCHAR: u32 = 1043;
        const TIMESTAMP: u32 = 1114;
        const TIMESTAMPTZ: u32 = 1184;
        const NUMERIC: u32 = 1700;
        // A modifier of -1 sets no limit. A numeric's has its scale in its low 11 bits, plus 4.
        let scale =
            |modifier: i32| if modifier < 0 { i32::MAX } else { (modifier - 4) << 21 >> 21 };
        match (self.type_oid, type_oid) {
            (TEXT | VARCHAR, TEXT | VARCHAR) => true,
            (SMALLINT | INTEGER | BIGINT, SMALLINT | INTEGER | BIGINT) => true,
            (SMALLINT | INTEGER | BIGINT, NUMERIC) => scale(type_modifier) >= 0,
            (NUMERIC, NUMERIC) => scale(type_modifier) >= scale(self.type_modifier),
            (TIMESTAMP, TIMESTAMP) | (TIMESTAMPTZ, TIMESTAMPTZ) => {
                type_modifier as u32 >= self.type_modifier as u32
            }
            (old, new) => old == new && type_modifier == self.type_modifier,
        }
    }
}
