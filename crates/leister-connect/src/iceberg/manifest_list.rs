//! The file that lists a snapshot's manifests.

use super::avro::{self, Record, list_schema, nullable, optional, record, record_schema, required};
use apache_avro::types::Value;
use leister::Result;

/// What a manifest list says of one manifest.
#[derive(Clone, Debug, Default)]
pub(super) struct Manifest {
    pub path: String,
    pub bytes: u64,
    pub spec_id: i32,
    /// Whether it lists delete files, and not data files.
    pub has_deletes: bool,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    /// How many files it has of each status: existing, added and deleted. Format version 1 may not
    /// say.
    pub files: Option<[i32; 3]>,
    /// How many rows those have.
    pub rows: [i64; 3],
    /// The range of each partition field.
    pub partitions: Vec<FieldSummary>,
    pub key_metadata: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub(super) struct FieldSummary {
    pub contains_null: bool,
    pub contains_nan: Option<bool>,
    pub lower_bound: Option<Vec<u8>>,
    pub upper_bound: Option<Vec<u8>>,
}

const STATUSES: [&str; 3] = ["existing", "added", "deleted"];

pub(super) fn read(file: &[u8]) -> Result<Vec<Manifest>> {
    avro::read(file, |record| {
        // Older writers name the counts in another way.
        let [existing, added, deleted] = STATUSES.map(|status| {
            (record.integer(&format!("{status}_files_count")))
                .or(record.integer(&format!("{status}_data_files_count")))
        });
        let summary = |summary: Record| FieldSummary {
            contains_null: summary.integer::<u8>("contains_null") != Some(0),
            contains_nan: summary.integer("contains_nan").map(|truth: u8| truth != 0),
            lower_bound: summary.bytes("lower_bound"),
            upper_bound: summary.bytes("upper_bound"),
        };
        Ok(Manifest {
            path: record.need("manifest_path", Record::text)?,
            bytes: record.need("manifest_length", Record::integer)?,
            spec_id: record.need("partition_spec_id", Record::integer)?,
            has_deletes: record.integer("content") == Some(1),
            sequence_number: record.integer("sequence_number").unwrap_or(0),
            min_sequence_number: record.integer("min_sequence_number").unwrap_or(0),
            added_snapshot_id: record.need("added_snapshot_id", Record::integer)?,
            files: existing.zip(added).zip(deleted).map(|((a, b), c)| [a, b, c]),
            rows: STATUSES
                .map(|status| record.integer(&format!("{status}_rows_count")).unwrap_or(0)),
            partitions: record.items("partitions").iter().map(Record).map(summary).collect(),
            key_metadata: record.bytes("key_metadata"),
        })
    })
}

pub(super) fn write(manifests: &[Manifest], metadata: &[(&str, String)]) -> Result<Vec<u8>> {
    let summary = [
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let fields = [
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        required(504, "added_files_count", "int"),
        required(505, "existing_files_count", "int"),
        required(506, "deleted_files_count", "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", list_schema(508, record_schema("r508", &summary))),
        optional(519, "key_metadata", "bytes"),
    ];
    avro::write(&record_schema("manifest_file", &fields), metadata, manifests.iter().map(to_avro))
}

fn to_avro(manifest: &Manifest) -> Value {
    let summaries = manifest.partitions.iter().map(|summary| {
        record([
            ("contains_null", summary.contains_null.into()),
            ("contains_nan", nullable(summary.contains_nan)),
            ("lower_bound", nullable(summary.lower_bound.clone())),
            ("upper_bound", nullable(summary.upper_bound.clone())),
        ])
    });
    let [existing_files, added_files, deleted_files] = manifest.files.unwrap_or_default();
    let [existing_rows, added_rows, deleted_rows] = manifest.rows;
    record([
        ("manifest_path", manifest.path.as_str().into()),
        ("manifest_length", (manifest.bytes as i64).into()),
        ("partition_spec_id", manifest.spec_id.into()),
        ("content", i32::from(manifest.has_deletes).into()),
        ("sequence_number", manifest.sequence_number.into()),
        ("min_sequence_number", manifest.min_sequence_number.into()),
        ("added_snapshot_id", manifest.added_snapshot_id.into()),
        ("added_files_count", added_files.into()),
        ("existing_files_count", existing_files.into()),
        ("deleted_files_count", deleted_files.into()),
        ("added_rows_count", added_rows.into()),
        ("existing_rows_count", existing_rows.into()),
        ("deleted_rows_count", deleted_rows.into()),
        ("partitions", nullable(Some(Value::Array(summaries.collect())))),
        ("key_metadata", nullable(manifest.key_metadata.clone())),
    ])
}
