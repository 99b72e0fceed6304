//! What a table remembers of the last snapshot that a job has written to it.
//!
//! The marker is a property of the table, which is set in the snapshot's own commit. So it is still
//! there when the snapshot has expired.

use leister::sink::Fence;
use leister::{Error, Result};
use leister_connect::iceberg::Metadata;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Marker {
    /// A random id of the job.
    pub job: i64,
    /// How many snapshots the job has written.
    pub number: i64,
    /// The last transaction whose rows the snapshot has.
    pub txid: u64,
    pub snapshot_id: i64,
    pub sequence_number: i64,
}

impl Marker {
    /// The name of the property.
    pub fn property(writer_id: &str) -> String {
        format!("leister.writer.{writer_id}")
    }

    /// A writer's marker, or the default if it has written nothing.
    pub fn read(table: &Metadata, writer_id: &str) -> Result<Self> {
        let property = Self::property(writer_id);
        table.properties.get(&property).map_or(Ok(Self::default()), |text| {
            serde_json::from_str(text).map_err(|_| {
                Error::usage(format!("its property {property} is damaged; put it back as it was"))
            })
        })
    }

    pub fn fence(self) -> Fence {
        Fence { owner: self.job, number: self.number }
    }

    /// Whether the table has been rolled back to before the snapshot.
    pub fn is_undone(self, table: &Metadata) -> bool {
        let current = table.current_snapshot();
        let mut ancestry = table.ancestry(current);
        let nearest = ancestry.find(|snapshot| snapshot.sequence_number <= self.sequence_number);
        let is_passed_over = nearest.is_some_and(|nearest| nearest.snapshot_id != self.snapshot_id);
        self.number > 0 && (current.is_none() || is_passed_over)
    }
}
