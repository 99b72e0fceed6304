//! Manifests, which list data files or delete files.

use super::avro::{self, Record, list_schema, nullable, optional, record, record_schema, required};
use super::literal::Literal;
use super::manifest_list::{FieldSummary, Manifest};
use super::metadata::Metadata;
use super::partition::Partition;
use super::schema::Type;
use apache_avro::types::Value;
use leister::Result;
use serde_json::{Value as Json, json};
use std::sync::Arc;

/// The field id of the column `file_path` in a file of position deletes.
pub const FILE_PATH_ID: i32 = 2_147_483_546;
/// The field id of the column `pos` in a file of position deletes.
pub const POSITION_ID: i32 = 2_147_483_545;

/// What a file holds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Content {
    /// Rows.
    #[default]
    Data,
    /// The numbers of deleted rows in data files.
    PositionDeletes,
    /// Values. A row of an earlier file that has them is deleted.
    EqualityDeletes,
}

/// What a manifest says of a data file or a delete file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataFile {
    /// What it holds.
    pub content: Content,
    /// Its URL.
    pub path: String,
    /// Its format, such as `PARQUET`.
    pub format: String,
    /// The spec of its partition.
    pub spec_id: i32,
    /// Its partition.
    pub partition: Partition,
    /// How many records it has.
    pub rows: u64,
    /// Its length.
    pub bytes: u64,
    /// What is known of its columns.
    pub metrics: Metrics,
    /// Where its row groups start.
    pub split_offsets: Vec<i64>,
    /// For equality deletes: the columns that are compared.
    pub equality_ids: Vec<i32>,
    /// For position deletes: their data file, if they have only one.
    pub referenced_data_file: Option<String>,
    /// How its rows are sorted.
    pub sort_order_id: Option<i32>,
    /// What decrypts it.
    pub key_metadata: Option<Vec<u8>>,
}

/// Figures of a file's columns, each with its field id.
#[derive(Clone, Debug, Default, PartialEq)]
#[allow(missing_docs, reason = "the fields are named as in Iceberg's specification")]
pub struct Metrics {
    pub column_sizes: Vec<(i32, i64)>,
    pub value_counts: Vec<(i32, i64)>,
    pub null_value_counts: Vec<(i32, i64)>,
    pub nan_value_counts: Vec<(i32, i64)>,
    pub lower_bounds: Vec<(i32, Vec<u8>)>,
    pub upper_bounds: Vec<(i32, Vec<u8>)>,
}

impl Metrics {
    /// The lower and the upper bound of a column.
    pub fn bounds(&self, id: i32) -> Option<(&[u8], &[u8])> {
        let [lower, upper] = [&self.lower_bounds, &self.upper_bounds]
            .map(|bounds| bounds.iter().find(|(own, _)| *own == id).map(|(_, bound)| &bound[..]));
        lower.zip(upper)
    }
}

impl DataFile {
    /// The one data file that all these position deletes are for, if that is known.
    pub fn target(&self) -> Option<&str> {
        let only = || self.metrics.bounds(FILE_PATH_ID).filter(|(lower, upper)| lower == upper);
        let target =
            self.referenced_data_file.as_deref().or_else(|| str::from_utf8(only()?.0).ok());
        target.filter(|_| self.content == Content::PositionDeletes)
    }
}

/// What the snapshot that wrote a manifest did with a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Status {
    Existing,
    Added,
    Deleted,
}

/// A file in a manifest.
#[derive(Clone, Debug)]
pub struct Entry {
    pub(super) status: Status,
    /// The snapshot that added the file, or that deleted it.
    pub(super) snapshot_id: i64,
    /// The age of its rows, which decides the deletes that apply to them.
    pub sequence_number: i64,
    pub(super) file_sequence_number: Option<i64>,
    /// The file.
    pub file: Arc<DataFile>,
}

pub(super) fn read(file: &[u8], manifest: &Manifest) -> Result<Vec<Entry>> {
    avro::read(file, |entry| {
        let status = entry.need("status", |entry, name| {
            let statuses = [Status::Existing, Status::Added, Status::Deleted];
            statuses.get(entry.integer::<usize>(name)?).copied()
        })?;
        let inherited = Some(manifest.sequence_number).filter(|_| status == Status::Added);
        let file = entry.need("data_file", |entry, name| entry.get(name).map(Record))?;
        Ok(Entry {
            status,
            snapshot_id: entry.integer("snapshot_id").unwrap_or(manifest.added_snapshot_id),
            sequence_number: entry.integer("sequence_number").unwrap_or(manifest.sequence_number),
            file_sequence_number: entry.integer("file_sequence_number").or(inherited),
            file: read_file(file, manifest.spec_id)?.into(),
        })
    })
}

fn read_file(file: Record, spec_id: i32) -> Result<DataFile> {
    let pairs = |name: &str| file.items(name).iter().map(Record);
    let counts = |name: &str| {
        Vec::from_iter(
            pairs(name).filter_map(|pair| pair.integer("key").zip(pair.integer("value"))),
        )
    };
    let bounds = |name: &str| {
        Vec::from_iter(pairs(name).filter_map(|pair| pair.integer("key").zip(pair.bytes("value"))))
    };
    let integers = |name: &str| file.items(name).iter().filter_map(avro::integer);
    let partition = file.get("partition").map_or(&[][..], |values| Record(values).fields());
    Ok(DataFile {
        content: file.need("content", |file, name| {
            let contents = [Content::Data, Content::PositionDeletes, Content::EqualityDeletes];
            contents.get(file.integer(name).unwrap_or(0_usize)).copied()
        })?,
        path: file.need("file_path", Record::text)?,
        format: file.need("file_format", Record::text)?,
        spec_id,
        partition: partition.iter().map(|(_, value)| to_literal(value)).collect(),
        rows: file.need("record_count", Record::integer)?,
        bytes: file.need("file_size_in_bytes", Record::integer)?,
        metrics: Metrics {
            column_sizes: counts("column_sizes"),
            value_counts: counts("value_counts"),
            null_value_counts: counts("null_value_counts"),
            nan_value_counts: counts("nan_value_counts"),
            lower_bounds: bounds("lower_bounds"),
            upper_bounds: bounds("upper_bounds"),
        },
        split_offsets: integers("split_offsets").collect(),
        equality_ids: integers("equality_ids").map(|id| id as i32).collect(),
        referenced_data_file: file.text("referenced_data_file"),
        sort_order_id: file.integer("sort_order_id"),
        key_metadata: file.bytes("key_metadata"),
    })
}

fn to_literal(value: &Value) -> Option<Literal> {
    Some(match avro::present(value)? {
        Value::Float(number) => Literal::float((*number).into()),
        Value::Double(number) => Literal::float(*number),
        Value::String(text) => Literal::Bytes(text.as_bytes().into()),
        Value::Bytes(bytes) | Value::Fixed(_, bytes) => Literal::Bytes(bytes.clone()),
        Value::Uuid(uuid) => Literal::Bytes(uuid.as_bytes().into()),
        Value::Decimal(number) => Literal::from_big_endian(&Vec::try_from(number).ok()?)?,
        other => Literal::Int(avro::integer(other)?.into()),
    })
}

/// Encodes the entries of a manifest, and completes its description with all but its path.
pub(super) fn write(
    entries: &[Entry],
    manifest: &mut Manifest,
    table: &Metadata,
) -> Result<Vec<u8>> {
    let spec = table.spec(manifest.spec_id)?;
    let mut columns = Vec::new();
    let mut fields = Vec::new();
    for (at, field) in spec.fields.iter().enumerate() {
        let ty = field.transform()?.result_type(&table.field(field.source_id)?.ty);
        let name = avro_name(&field.name);
        fields.push(optional(field.field_id, &name, avro_type(&ty, field.field_id)));
        manifest.partitions.push(summarize(entries, at, &ty));
        columns.push((name, ty));
    }
    let mut files = [0; 3];
    for entry in entries {
        files[entry.status as usize] += 1;
        manifest.rows[entry.status as usize] += entry.file.rows as i64;
    }
    manifest.files = Some(files);
    let live = entries.iter().filter(|entry| entry.status != Status::Deleted);
    let oldest = live.map(|entry| entry.sequence_number).min();
    manifest.min_sequence_number = oldest.unwrap_or(manifest.sequence_number);
    let metadata = [
        ("schema", json!(table.schema()?).to_string()),
        ("schema-id", table.schema()?.schema_id.to_string()),
        ("partition-spec", json!(spec.fields).to_string()),
        ("partition-spec-id", spec.spec_id.to_string()),
        ("format-version", "2".into()),
        ("content", if manifest.has_deletes { "deletes" } else { "data" }.into()),
    ];
    let records = entries.iter().map(|entry| to_avro(entry, &columns));
    let file = avro::write(&entry_schema(&fields), &metadata, records)?;
    manifest.bytes = file.len() as u64;
    Ok(file)
}

fn summarize(entries: &[Entry], field: usize, ty: &Type) -> FieldSummary {
    let values = entries.iter().map(|entry| entry.file.partition.get(field)?.as_ref());
    let is_nan = |value: &Literal| value.as_float().is_some_and(f64::is_nan);
    let ordered = values.clone().flatten().filter(|value| !is_nan(value));
    FieldSummary {
        contains_null: values.clone().any(|value| value.is_none()),
        contains_nan: Some(values.flatten().any(is_nan)),
        lower_bound: ordered.clone().min().map(|value| value.to_bytes(ty)),
        upper_bound: ordered.max().map(|value| value.to_bytes(ty)),
    }
}

/// A name of the letters that Avro allows. Readers find the field by its id.
fn avro_name(name: &str) -> String {
    let letters = name.chars().enumerate().map(|(at, letter)| match letter {
        '0'..='9' if at == 0 => format!("_{letter}"),
        '0'..='9' | 'a'..='z' | 'A'..='Z' | '_' => letter.to_string(),
        _ => format!("_x{:X}", u32::from(letter)),
    });
    letters.collect()
}

/// How many bytes a decimal of this precision takes in Avro.
fn decimal_bytes(precision: u8) -> usize {
    (10_u128.pow(precision.into()).ilog2() as usize + 1) / 8 + 1
}

fn avro_type(ty: &Type, id: i32) -> Json {
    let name = format!("fixed_{id}");
    match *ty {
        Type::Decimal { precision, scale } => json!({
            "type": "fixed", "name": name, "size": decimal_bytes(precision),
            "logicalType": "decimal", "precision": precision, "scale": scale,
        }),
        Type::Date => json!({"type": "int", "logicalType": "date"}),
        Type::Time => json!({"type": "long", "logicalType": "time-micros"}),
        Type::Timestamp | Type::Timestamptz => json!({
            "type": "long", "logicalType": "timestamp-micros",
            "adjust-to-utc": *ty == Type::Timestamptz,
        }),
        Type::Uuid => json!({"type": "fixed", "name": name, "size": 16, "logicalType": "uuid"}),
        Type::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
        Type::Binary => "bytes".into(),
        _ => ty.to_string().into(),
    }
}

fn avro_value(value: &Literal, ty: &Type) -> Value {
    let float = value.as_float().unwrap_or_default();
    match (value, ty) {
        (Literal::Float(_), Type::Float) => Value::Float(float as f32),
        (Literal::Float(_), _) => Value::Double(float),
        (Literal::Bytes(bytes), Type::String) => String::from_utf8_lossy(bytes).into_owned().into(),
        (Literal::Bytes(bytes), Type::Binary) => Value::Bytes(bytes.clone()),
        (Literal::Bytes(bytes), _) => Value::Fixed(bytes.len(), bytes.clone()),
        (Literal::Int(number), Type::Decimal { precision, .. }) => {
            let size = decimal_bytes(*precision);
            Value::Fixed(size, number.to_be_bytes()[16 - size..].into())
        }
        (Literal::Int(number), Type::Boolean) => Value::Boolean(*number != 0),
        (Literal::Int(number), Type::Int | Type::Date) => Value::Int(*number as i32),
        (Literal::Int(number), _) => Value::Long(*number as i64),
    }
}

fn entry_schema(partition: &[Json]) -> Json {
    let map = |key_id: i32, value: &str| {
        let pair = [required(key_id, "key", "int"), required(key_id + 1, "value", value)];
        let pair = record_schema(&format!("k{key_id}_v{}", key_id + 1), &pair);
        json!({"type": "array", "logicalType": "map", "items": pair})
    };
    let file = [
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record_schema("r102", partition)),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        optional(108, "column_sizes", map(117, "long")),
        optional(109, "value_counts", map(119, "long")),
        optional(110, "null_value_counts", map(121, "long")),
        optional(137, "nan_value_counts", map(138, "long")),
        optional(125, "lower_bounds", map(126, "bytes")),
        optional(128, "upper_bounds", map(129, "bytes")),
        optional(131, "key_metadata", "bytes"),
        optional(132, "split_offsets", list_schema(133, "long")),
        optional(135, "equality_ids", list_schema(136, "int")),
        optional(140, "sort_order_id", "int"),
        optional(143, "referenced_data_file", "string"),
    ];
    let entry = [
        required(0, "status", "int"),
        optional(1, "snapshot_id", "long"),
        optional(3, "sequence_number", "long"),
        optional(4, "file_sequence_number", "long"),
        required(2, "data_file", record_schema("r2", &file)),
    ];
    record_schema("manifest_entry", &entry)
}

fn to_avro(entry: &Entry, partition_columns: &[(String, Type)]) -> Value {
    fn list(items: impl ExactSizeIterator<Item = Value>) -> Value {
        nullable((items.len() > 0).then(|| Value::Array(items.collect())))
    }
    fn map<V: Clone + Into<Value>>(pairs: &[(i32, V)]) -> Value {
        let pairs = pairs.iter().cloned();
        list(pairs.map(|(key, value)| record([("key", key.into()), ("value", value.into())])))
    }
    let (file, metrics) = (&entry.file, &entry.file.metrics);
    let partition = partition_columns.iter().enumerate().map(|(at, (name, ty))| {
        let value = file.partition.get(at).and_then(Option::as_ref);
        (name.as_str(), nullable(value.map(|value| avro_value(value, ty))))
    });
    let data_file = record([
        ("content", (file.content as i32).into()),
        ("file_path", file.path.as_str().into()),
        ("file_format", file.format.as_str().into()),
        ("partition", record(partition)),
        ("record_count", (file.rows as i64).into()),
        ("file_size_in_bytes", (file.bytes as i64).into()),
        ("column_sizes", map(&metrics.column_sizes)),
        ("value_counts", map(&metrics.value_counts)),
        ("null_value_counts", map(&metrics.null_value_counts)),
        ("nan_value_counts", map(&metrics.nan_value_counts)),
        ("lower_bounds", map(&metrics.lower_bounds)),
        ("upper_bounds", map(&metrics.upper_bounds)),
        ("key_metadata", nullable(file.key_metadata.clone())),
        ("split_offsets", list(file.split_offsets.iter().copied().map(Value::Long))),
        ("equality_ids", list(file.equality_ids.iter().copied().map(Value::Int))),
        ("sort_order_id", nullable(file.sort_order_id)),
        ("referenced_data_file", nullable(file.referenced_data_file.clone())),
    ]);
    record([
        ("status", (entry.status as i32).into()),
        ("snapshot_id", nullable(Some(entry.snapshot_id))),
        ("sequence_number", nullable(Some(entry.sequence_number))),
        ("file_sequence_number", nullable(entry.file_sequence_number)),
        ("data_file", data_file),
    ])
}
