//! A reader's place among a table's snapshots, and the snapshots that follow it.

use leister::{Error, Result};
use leister_connect::iceberg::{Metadata, Snapshot};
use serde::{Deserialize, Serialize};

/// How far a table has been read.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Position {
    /// The table's UUID.
    table: String,
    /// The snapshot that is read whole. Of each later one, only the appended rows are read.
    pub first: i64,
    /// The snapshot that is being read.
    pub snapshot: i64,
    sequence_number: i64,
    /// How many rows of its files have been read, counting deleted ones.
    pub rows: u64,
    /// Whether those are all.
    pub is_done: bool,
}

impl Position {
    /// The start of a reading that begins with all the rows of `first`.
    pub fn start(table: &Metadata, first: &Snapshot) -> Self {
        let Snapshot { snapshot_id: id, sequence_number, .. } = *first;
        let table = table.table_uuid.clone();
        Self { table, first: id, snapshot: id, sequence_number, rows: 0, is_done: false }
    }

    /// Goes on to the start of the next snapshot.
    pub fn enter(&mut self, next: &Snapshot) {
        (self.snapshot, self.sequence_number) = (next.snapshot_id, next.sequence_number);
        (self.rows, self.is_done) = (0, false);
    }

    /// The snapshots that are left to read up to `last`, the oldest first.
    pub fn ahead<'a>(&self, table: &'a Metadata, last: Option<i64>) -> Result<Vec<&'a Snapshot>> {
        if table.table_uuid != self.table {
            return Err(gone("the table has been made anew since the job read it"));
        }
        if self.is_done && last == Some(self.snapshot) {
            return Ok(Vec::new());
        }
        let mut ahead = Vec::new();
        for snapshot in table.ancestry(last.and_then(|id| table.snapshot(id))) {
            if snapshot.snapshot_id != self.snapshot
                && snapshot.sequence_number < self.sequence_number
            {
                return Err(gone("the table has been rolled back since the job read it"));
            }
            ahead.push(snapshot);
            let is_reached = if self.is_done {
                self.is_parent_of(snapshot, table)
            } else {
                snapshot.snapshot_id == self.snapshot
            };
            if is_reached {
                ahead.reverse();
                return Ok(ahead);
            }
        }
        Err(gone(&format!(
            "the job stands at the snapshot {}, and what it has yet to read has expired or been \
             rolled back",
            self.snapshot
        )))
    }

    fn is_parent_of(&self, snapshot: &Snapshot, table: &Metadata) -> bool {
        // Some catalogs forget a parent that has expired.
        let has_expired = self.sequence_number > 0 && table.snapshot(self.snapshot).is_none();
        snapshot
            .parent_snapshot_id
            .map_or(has_expired && snapshot.sequence_number == self.sequence_number + 1, |parent| {
                parent == self.snapshot
            })
    }

    /// The start of the reading that has led here, if all its snapshots are still there.
    pub fn first_position(&self, table: &Metadata) -> Result<Self> {
        let first = table.snapshot(self.first).filter(|_| table.table_uuid == self.table);
        let first =
            first.ok_or_else(|| gone(&format!("the snapshot {} has expired", self.first)))?;
        let start = Self::start(table, first);
        start.ahead(table, Some(self.snapshot))?;
        Ok(start)
    }
}

fn gone(problem: &str) -> Error {
    Error::usage(format!("{problem}; pass --fresh to read the table as it is now"))
}
