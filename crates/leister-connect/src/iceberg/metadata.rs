//! A table's metadata, as its catalog gives it.

use super::partition::PartitionSpec;
use super::schema::{Field, Schema, null_as_default};
use leister::{Error, Result};
use serde::Deserialize;
use serde_json::{Map, Value as Json};
use std::collections::{BTreeMap, HashMap};

/// One version of a table.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Metadata {
    /// The version of the specification that it follows.
    pub format_version: u32,
    /// What tells the table from another one that had its name.
    #[serde(default)]
    pub table_uuid: String,
    /// The folder of its files.
    pub location: String,
    #[serde(default)]
    pub(super) last_sequence_number: i64,
    pub(super) last_updated_ms: i64,
    /// Its schemas, the oldest first.
    pub schemas: Vec<Schema>,
    current_schema_id: i32,
    partition_specs: Vec<PartitionSpec>,
    /// The partition spec of new files.
    pub default_spec_id: i32,
    /// Its properties.
    #[serde(default, deserialize_with = "null_as_default")]
    pub properties: BTreeMap<String, String>,
    #[serde(default)]
    current_snapshot_id: Option<i64>,
    #[serde(default, deserialize_with = "by_id")]
    snapshots: HashMap<i64, Snapshot>,
    #[serde(default, deserialize_with = "null_as_default")]
    refs: BTreeMap<String, Map<String, Json>>,
}

/// The files of a table after one commit.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Snapshot {
    /// Its id.
    pub snapshot_id: i64,
    /// The snapshot before it. Some catalogs drop this when that one expires.
    #[serde(default)]
    pub parent_snapshot_id: Option<i64>,
    /// Its place among the table's commits. It is always 0 in format version 1.
    #[serde(default)]
    pub sequence_number: i64,
    pub(super) manifest_list: String,
    /// What its writer has noted, such as the `operation`.
    #[serde(default, deserialize_with = "null_as_default")]
    pub summary: BTreeMap<String, String>,
}

fn by_id<'de, D: serde::Deserializer<'de>>(from: D) -> Result<HashMap<i64, Snapshot>, D::Error> {
    let snapshots: Vec<Snapshot> = null_as_default(from)?;
    Ok(snapshots.into_iter().map(|snapshot| (snapshot.snapshot_id, snapshot)).collect())
}

impl Metadata {
    /// The current schema.
    pub fn schema(&self) -> Result<&Schema> {
        let found = self.schemas.iter().find(|schema| schema.schema_id == self.current_schema_id);
        found.ok_or_else(|| Error::failed("the table's metadata lacks its current schema"))
    }

    /// The field with this id in its latest form, also if it has been dropped.
    pub fn field(&self, id: i32) -> Result<&Field> {
        let mut schemas = self.schema().into_iter().chain(self.schemas.iter().rev());
        let found = schemas.find_map(|schema| schema.field(id));
        found.ok_or_else(|| Error::failed(format!("the table's metadata lacks the field {id}")))
    }

    /// The partition spec with this id.
    pub fn spec(&self, id: i32) -> Result<&PartitionSpec> {
        let found = self.partition_specs.iter().find(|spec| spec.spec_id == id);
        found.ok_or_else(|| Error::failed(format!("the table's metadata lacks the spec {id}")))
    }

    /// The snapshot with this id, unless it has expired.
    pub fn snapshot(&self, id: i64) -> Option<&Snapshot> {
        self.snapshots.get(&id)
    }

    /// The current snapshot of the main branch, unless nothing has been written.
    pub fn current_snapshot(&self) -> Option<&Snapshot> {
        self.snapshot(self.current_snapshot_id?)
    }

    /// `snapshot`, its parent, and so on until one is missing.
    pub fn ancestry<'a>(
        &'a self,
        snapshot: Option<&'a Snapshot>,
    ) -> impl Iterator<Item = &'a Snapshot> {
        std::iter::successors(snapshot, |child| self.snapshot(child.parent_snapshot_id?))
            .take(self.snapshots.len())
    }

    /// The main branch's own settings for how long snapshots are kept, which a commit must repeat.
    pub(super) fn main_retention(&self) -> Map<String, Json> {
        let mut settings = self.refs.get("main").cloned().unwrap_or_default();
        settings.retain(|name, _| name.starts_with("max-") || name.starts_with("min-"));
        settings
    }

    /// A property that is a number.
    pub fn number(&self, property: &str) -> Option<u64> {
        self.properties.get(property)?.parse().ok()
    }
}
