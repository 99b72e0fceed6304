//! The Avro files that hold manifests and their lists.

use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use apache_avro::{Codec, Reader, Schema, Writer};
use leister::{Error, Result};
use serde_json::{Value as Json, json};
use std::fmt::Display;

pub(super) fn damaged(reason: impl Display) -> Error {
    Error::failed(format!(
        "the file cannot be decoded, and may be damaged ({reason}); restore it, or roll the table \
         back to an earlier snapshot"
    ))
}

/// Calls `parse` for each record of a file.
pub(super) fn read<T>(file: &[u8], mut parse: impl FnMut(Record) -> Result<T>) -> Result<Vec<T>> {
    let records = Reader::new(file).map_err(damaged)?;
    records.map(|record| parse(Record(&record.map_err(damaged)?))).collect()
}

/// A file of `records`, which hold the values that underlie the schema's logical types.
pub(super) fn write(
    schema: &Json,
    metadata: &[(&str, String)],
    records: impl Iterator<Item = Value>,
) -> Result<Vec<u8>> {
    write_with(Codec::Deflate(Default::default()), schema, metadata, records)
}

pub(super) fn write_with(
    codec: Codec,
    schema: &Json,
    metadata: &[(&str, String)],
    records: impl Iterator<Item = Value>,
) -> Result<Vec<u8>> {
    // The header is written here, since the crate drops attributes that Iceberg's readers need.
    let own = [("avro.schema", schema.to_string()), ("avro.codec", <&str>::from(codec).into())];
    let header = metadata.iter().chain(&own);
    let header = header.map(|(key, text)| (key.to_string(), Value::Bytes(text.clone().into())));
    let write = || {
        let mut file = b"Obj\x01".to_vec();
        let header_schema = Schema::parse(json!({"type": "map", "values": "bytes"}))?;
        let header_writer = GenericDatumWriter::builder(&header_schema).build()?;
        header_writer.write_value_ref(&mut file, &Value::Map(header.collect()))?;
        let marker = fastrand::u128(..).to_le_bytes();
        file.extend(marker);
        let schema = Schema::parse(without_logical_types(schema))?;
        let writer = Writer::builder().schema(&schema).writer(file).has_header(true).marker(marker);
        let mut writer = writer.codec(codec).build()?;
        for record in records {
            writer.unvalidated_append_value_ref(&record)?;
        }
        writer.into_inner()
    };
    write().map_err(|error| Error::failed(format!("cannot write Avro: {error}")))
}

fn without_logical_types(schema: &Json) -> Json {
    match schema {
        Json::Array(items) => items.iter().map(without_logical_types).collect(),
        Json::Object(members) => {
            let kept = members.iter().filter(|(key, _)| *key != "logicalType");
            kept.map(|(key, value)| (key.clone(), without_logical_types(value))).collect()
        }
        other => other.clone(),
    }
}

/// The schema of a field that is never null.
pub(super) fn required(id: i32, name: &str, ty: impl Into<Json>) -> Json {
    json!({"name": name, "type": ty.into(), "field-id": id})
}

/// The schema of a field whose values are made by [`nullable`].
pub(super) fn optional(id: i32, name: &str, ty: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", ty.into()], "default": null, "field-id": id})
}

pub(super) fn record_schema(name: &str, fields: &[Json]) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

pub(super) fn list_schema(element_id: i32, element: impl Into<Json>) -> Json {
    json!({"type": "array", "items": element.into(), "element-id": element_id})
}

pub(super) fn nullable(value: Option<impl Into<Value>>) -> Value {
    match value {
        Some(value) => Value::Union(1, value.into().into()),
        None => Value::Union(0, Value::Null.into()),
    }
}

pub(super) fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    Value::Record(fields.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

/// A value without the union around it, or `None` for null.
pub(super) fn present(value: &Value) -> Option<&Value> {
    match value {
        Value::Union(_, inner) => present(inner),
        Value::Null => None,
        other => Some(other),
    }
}

pub(super) fn integer(value: &Value) -> Option<i64> {
    match *present(value)? {
        Value::Int(number) | Value::Date(number) => Some(number.into()),
        Value::Long(number)
        | Value::TimeMicros(number)
        | Value::TimestampMicros(number)
        | Value::LocalTimestampMicros(number) => Some(number),
        Value::Boolean(truth) => Some(truth.into()),
        _ => None,
    }
}

/// A record that has been read. A field that it lacks counts as null.
#[derive(Clone, Copy)]
pub(super) struct Record<'a>(pub &'a Value);

impl<'a> Record<'a> {
    pub fn fields(self) -> &'a [(String, Value)] {
        if let Value::Record(fields) = self.0 { fields } else { &[] }
    }

    pub fn get(self, name: &str) -> Option<&'a Value> {
        present(&self.fields().iter().find(|(own, _)| own == name)?.1)
    }

    pub fn integer<T: TryFrom<i64>>(self, name: &str) -> Option<T> {
        integer(self.get(name)?)?.try_into().ok()
    }

    pub fn text(self, name: &str) -> Option<String> {
        if let Value::String(text) = self.get(name)? { Some(text.clone()) } else { None }
    }

    pub fn bytes(self, name: &str) -> Option<Vec<u8>> {
        if let Value::Bytes(bytes) = self.get(name)? { Some(bytes.clone()) } else { None }
    }

    pub fn items(self, name: &str) -> &'a [Value] {
        if let Some(Value::Array(items)) = self.get(name) { items } else { &[] }
    }

    /// A field that must be there, as `get` reads it.
    pub fn need<T>(self, name: &str, get: impl FnOnce(Self, &str) -> Option<T>) -> Result<T> {
        get(self, name).ok_or_else(|| damaged(format_args!("it has no valid {name}")))
    }
}
