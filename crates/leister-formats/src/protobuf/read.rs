//! Reading messages as rows.

use super::mapping::entry_of;
use super::well_known::{WellKnown, wrapped};
use crate::builder::BatchBuilder;
use crate::data::text::ParseError;
use crate::data::types::{self, Type};
use crate::data::{Value, json};
use crate::field_names::Matches;
use crate::scalar::{Conversion, Scalar};
use arrow::datatypes::Fields;
use leister::Error;
use prost_reflect::{
    DynamicMessage, EnumDescriptor, FieldDescriptor, Kind, MapKey, MessageDescriptor,
    Value as ProtoValue,
};
use std::collections::HashMap;

/// Some of a table's columns, which messages are read into.
#[derive(Clone)]
pub(super) struct Target {
    /// All the columns. Which field a column gets does not depend on which are wanted.
    pub fields: Fields,
    /// The indexes of the wanted ones.
    pub wanted: Vec<usize>,
    pub conversion: Conversion,
    /// Whether a field that is not set has its default, where it would otherwise be null.
    pub reads_defaults: bool,
}

/// How a field's value becomes a value of a SQL type.
enum Read {
    Scalar(Type),
    /// An enum's value, by its name.
    Symbol(EnumDescriptor, Type),
    Wrapped(FieldDescriptor, Box<Self>),
    WellKnown(WellKnown, Type),
    List(Box<Self>),
    /// The key and the value.
    Map(Box<[Self; 2]>),
    Row(Vec<FieldRead>),
    /// A nested value of this field, as a string.
    Json(FieldDescriptor),
}

struct FieldRead {
    name: String,
    /// The column's field, unless the message lacks it.
    source: Option<(FieldDescriptor, Read)>,
}

/// Reads one type of message as rows with some of a table's columns.
pub(super) struct RowReader {
    message: MessageDescriptor,
    columns: Vec<FieldRead>,
    target: Target,
    /// Words for each field that the message lacks, with the index of its column if it is one.
    pub lacks: Vec<(Option<usize>, String)>,
}

/// Matches columns to the fields of a message, which are `fields`.
pub(super) fn match_fields<'a>(columns: &'a Fields, fields: &'a [FieldDescriptor]) -> Matches<'a> {
    let names = columns.iter().map(|column| column.name().as_str());
    Matches::exact(names, fields.iter().map(FieldDescriptor::name))
        .or(|column, field| fields[field].json_name() == columns[column].name())
        .or_in_any_case()
}

impl Target {
    pub fn wanted_fields(&self) -> Fields {
        self.wanted.iter().map(|&at| self.fields[at].clone()).collect()
    }

    /// Plans the reading of `message`. It fails if a field cannot have its column's type.
    pub fn resolve(&self, message: &MessageDescriptor) -> Result<RowReader, String> {
        let mut lacks = Vec::new();
        let columns = plan_row(message, &self.fields, Some(&self.wanted), &mut lacks)?;
        Ok(RowReader { message: message.clone(), columns, target: self.clone(), lacks })
    }
}

/// Only a whole row has columns that are `wanted`.
fn plan_row(
    message: &MessageDescriptor,
    columns: &Fields,
    wanted: Option<&[usize]>,
    lacks: &mut Vec<(Option<usize>, String)>,
) -> Result<Vec<FieldRead>, String> {
    let fields = Vec::from_iter(message.fields());
    let matches = match_fields(columns, &fields);
    let all = Vec::from_iter(0..columns.len());
    let reads = wanted.unwrap_or(&all).iter().enumerate().map(|(at, &column)| {
        let name = columns[column].name().clone();
        let Some(field) = matches.found[column].map(|field| &fields[field]) else {
            lacks.push((wanted.map(|_| at), matches.lack(column)));
            return Ok(FieldRead { name, source: None });
        };
        Ok(FieldRead {
            source: Some((field.clone(), plan(field, columns[column].data_type(), lacks)?)),
            name,
        })
    });
    reads.collect()
}

fn plan(
    field: &FieldDescriptor,
    to: &Type,
    lacks: &mut Vec<(Option<usize>, String)>,
) -> Result<Read, String> {
    let parts = types::parts(to);
    Ok(match to {
        Type::Map(..) if let Some([key, value]) = entry_of(field) => {
            Read::Map(Box::new([plan(&key, parts[0], lacks)?, plan(&value, parts[1], lacks)?]))
        }
        Type::List(_) if field.is_list() => Read::List(Box::new(plan_one(field, parts[0], lacks)?)),
        _ if !field.is_list() && !field.is_map() => plan_one(field, to, lacks)?,
        Type::Utf8 => Read::Json(field.clone()),
        _ => return Err(mismatch(field, to)),
    })
}

/// Plans the reading of one value of a field, which may be repeated.
fn plan_one(
    field: &FieldDescriptor,
    to: &Type,
    lacks: &mut Vec<(Option<usize>, String)>,
) -> Result<Read, String> {
    Ok(match (field.kind(), to) {
        (Kind::Message(message), Type::Struct(fields)) => {
            Read::Row(plan_row(&message, fields, None, lacks)?)
        }
        _ if to.is_nested() => return Err(mismatch(field, to)),
        (Kind::Message(message), _) if let Some(inner) = wrapped(&message) => {
            Read::Wrapped(inner.clone(), Box::new(plan(&inner, to, lacks)?))
        }
        (Kind::Message(message), _) if let Some(known) = WellKnown::of(&message) => {
            Read::WellKnown(known, to.clone())
        }
        (Kind::Message(_), Type::Utf8) => Read::Json(field.clone()),
        (Kind::Message(_), _) => return Err(mismatch(field, to)),
        (Kind::Enum(symbols), _) if !to.is_numeric() => Read::Symbol(symbols, to.clone()),
        _ => Read::Scalar(to.clone()),
    })
}

fn mismatch(field: &FieldDescriptor, to: &Type) -> String {
    format!(
        "the field {} cannot be read as {}; change the column's type",
        field.full_name(),
        types::name(to)
    )
}

/// A value that is not nested. An enum's is its number.
fn scalar(value: &ProtoValue) -> Option<Scalar<'_>> {
    Some(match value {
        ProtoValue::Bool(truth) => Scalar::Bool(*truth),
        ProtoValue::I32(number) | ProtoValue::EnumNumber(number) => {
            Scalar::Integer((*number).into())
        }
        ProtoValue::I64(number) => Scalar::Integer((*number).into()),
        ProtoValue::U32(number) => Scalar::Integer((*number).into()),
        ProtoValue::U64(number) => Scalar::Integer((*number).into()),
        ProtoValue::F32(number) => Scalar::Float(*number),
        ProtoValue::F64(number) => Scalar::Double(*number),
        ProtoValue::String(text) => Scalar::Text(text),
        ProtoValue::Bytes(bytes) => Scalar::Bytes(bytes),
        ProtoValue::Message(_) | ProtoValue::List(_) | ProtoValue::Map(_) => return None,
    })
}

/// A map's entries in the order of their keys, since a message gives them none.
fn in_order(
    entries: &HashMap<MapKey, ProtoValue>,
) -> impl Iterator<Item = (ProtoValue, &ProtoValue)> {
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|(key, _)| *key);
    entries.into_iter().map(|(key, value)| (key.clone().into(), value))
}

impl RowReader {
    fn parse(&self, bytes: &[u8]) -> leister::Result<DynamicMessage> {
        DynamicMessage::decode(self.message.clone(), bytes).map_err(|error| {
            let advice = if bytes.starts_with(&[0]) {
                "; if it starts with a schema's id, give the registry's url"
            } else {
                ""
            };
            let error = error.to_string();
            let reason =
                error.strip_prefix("failed to decode Protobuf message: ").unwrap_or(&error);
            Error::input(format!(
                "it is damaged, or is no {}: {reason}{advice}",
                self.message.full_name()
            ))
        })
    }

    /// Reads a message into the current row of `out`.
    pub fn read(&self, bytes: &[u8], out: &mut BatchBuilder) -> leister::Result<()> {
        let message = self.parse(bytes)?;
        for (at, column) in
            self.columns.iter().enumerate().filter(|(_, column)| column.source.is_some())
        {
            out.set(
                at,
                self.field(column, &message).map_err(|error| error.in_column(&column.name))?,
            );
        }
        Ok(())
    }

    /// A message as JSON, or its bytes in Base64 if it is damaged.
    pub fn show(&self, bytes: &[u8]) -> String {
        let mut out = Vec::new();
        match self.parse(bytes) {
            Ok(message) => write_message(&message, &mut out),
            Err(_) => Scalar::Bytes(bytes).write_json(&mut out),
        }
        String::from_utf8_lossy(&out).into_owned()
    }

    fn field(&self, column: &FieldRead, message: &DynamicMessage) -> Result<Value, ParseError> {
        match &column.source {
            Some((field, read)) if self.target.reads_defaults || is_there(field, message) => {
                self.value(read, &message.get_field(field))
            }
            _ => Ok(Value::Null),
        }
    }

    fn value(&self, read: &Read, value: &ProtoValue) -> Result<Value, ParseError> {
        let convert = |scalar, to| self.target.conversion.value(scalar, to);
        Ok(match (read, value) {
            (Read::Symbol(symbols, to), ProtoValue::EnumNumber(number)) => match symbols
                .get_value(*number)
            {
                Some(symbol) => self.target.conversion.value(Scalar::Text(symbol.name()), to)?,
                None => convert(Scalar::Integer((*number).into()), to)?,
            },
            (Read::Scalar(to), _) if let Some(scalar) = scalar(value) => convert(scalar, to)?,
            (Read::Wrapped(field, read), ProtoValue::Message(message)) => {
                self.value(read, &message.get_field(field))?
            }
            (Read::WellKnown(known, to), ProtoValue::Message(message)) => {
                convert(known.read(message)?, to)?
            }
            (Read::List(read), ProtoValue::List(items)) => Value::List(
                items.iter().map(|item| self.value(read, item)).collect::<Result<_, _>>()?,
            ),
            (Read::Map(parts), ProtoValue::Map(entries)) => {
                let entry = |(key, value)| match self.value(&parts[0], &key)? {
                    Value::Null => Err(ParseError::new("a key of the map is null".into())),
                    key => Ok((key, self.value(&parts[1], value)?)),
                };
                json::map_of(in_order(entries).map(entry).collect::<Result<_, _>>()?)
            }
            (Read::Row(fields), ProtoValue::Message(message)) => {
                let value = |field: &FieldRead| {
                    self.field(field, message).map_err(|error| error.within(&field.name))
                };
                Value::List(fields.iter().map(value).collect::<Result<_, _>>()?)
            }
            (Read::Json(field), _) => {
                let mut out = Vec::new();
                write_json(field, value, &mut out);
                Value::text(&String::from_utf8_lossy(&out))
            }
            _ => return Err(ParseError::new("it does not have its field's type".into())),
        })
    }
}

/// Whether a field has a value. One that cannot tell its default from no value always has.
fn is_there(field: &FieldDescriptor, message: &DynamicMessage) -> bool {
    !field.supports_presence() || message.has_field(field)
}

/// Its recursion is bounded by the decoder's limit on depth.
fn write_message(message: &DynamicMessage, out: &mut Vec<u8>) {
    let descriptor = prost_reflect::ReflectMessage::descriptor(message);
    if let Some(Ok(scalar)) = WellKnown::of(&descriptor).map(|known| known.read(message)) {
        return scalar.write_json(out);
    } else if let Some(field) = wrapped(&descriptor) {
        return write_json(&field, &message.get_field(&field), out);
    }
    json::write_list(
        descriptor.fields().filter(|field| is_there(field, message)),
        b"{}",
        out,
        |field, out| {
            json::write_string(field.name(), out);
            out.push(b':');
            write_json(&field, &message.get_field(&field), out);
        },
    );
}

/// Writes the value of a field, or one of its items.
fn write_json(field: &FieldDescriptor, value: &ProtoValue, out: &mut Vec<u8>) {
    match value {
        ProtoValue::Message(message) => write_message(message, out),
        ProtoValue::List(items) => {
            json::write_list(items.iter(), b"[]", out, |item, out| write_json(field, item, out))
        }
        ProtoValue::Map(entries) if let Some([_, value_field]) = entry_of(field) => {
            json::write_list(in_order(entries), b"{}", out, |(key, value), out| {
                json::write_string(&scalar(&key).map(Scalar::to_text).unwrap_or_default(), out);
                out.push(b':');
                write_json(&value_field, value, out);
            });
        }
        ProtoValue::EnumNumber(number)
            if let Some(symbol) =
                field.kind().as_enum().and_then(|symbols| symbols.get_value(*number)) =>
        {
            json::write_string(symbol.name(), out);
        }
        _ => scalar(value).into_iter().for_each(|scalar| scalar.write_json(out)),
    }
}
