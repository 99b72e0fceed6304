//! Writing rows as messages.

use super::mapping::entry_of;
use super::read::match_fields;
use super::well_known::{WellKnown, wrapped};
use crate::batch::Batch;
use crate::data::types::{self, Type};
use crate::data::{Value, arrays, decimal, text};
use crate::scalar::Conversion;
use arrow::datatypes::Fields;
use jiff::tz::TimeZone;
use leister::Error;
use prost_reflect::prost::Message;
use prost_reflect::{
    DynamicMessage, FieldDescriptor, Kind, MessageDescriptor, Value as ProtoValue,
};

type Result<T> = std::result::Result<T, String>;

/// How a value of a SQL type becomes a field's value.
enum Write {
    Scalar(Type, Kind),
    Wrapped(MessageDescriptor, Box<Self>),
    WellKnown(WellKnown, MessageDescriptor, Type),
    List(Box<Item>),
    /// The key and the value.
    Map(Box<[Item; 2]>),
    Row(RowWrite),
}

/// An item of a list or a map, which cannot be null.
struct Item {
    write: Write,
    kind: Kind,
}

struct RowWrite {
    message: MessageDescriptor,
    /// The field of each column.
    fields: Vec<(FieldDescriptor, Write)>,
}

/// Writes a table's rows as messages of one type.
pub(super) struct RowWriter {
    row: RowWrite,
    conversion: Conversion,
    /// What a null string is in a list or a map.
    null_text: String,
}

impl RowWriter {
    /// Fails unless each column has a field that can hold it, and each required field has a column.
    pub fn new(
        message: &MessageDescriptor,
        columns: &Fields,
        conversion: &Conversion,
        null_text: &str,
    ) -> Result<Self> {
        Ok(Self {
            row: plan_row(message, columns)?,
            conversion: conversion.clone(),
            null_text: null_text.into(),
        })
    }

    /// Calls `write` with each row's message, which follows `prefix`.
    pub fn each(
        &self,
        batch: &Batch,
        prefix: &[u8],
        mut write: impl FnMut(&[u8]),
    ) -> leister::Result<()> {
        let columns =
            Vec::from_iter(batch.rows.columns().iter().map(|array| arrays::to_values(array)));
        let mut out = prefix.to_vec();
        for row in 0..batch.rows.num_rows() {
            let message = self.message(&self.row, columns.iter().map(|column| &column[row]));
            let message = message
                .map_err(|reason| Error::input(format!("column {reason}")).for_record(row))?;
            out.truncate(prefix.len());
            message.encode(&mut out).map_err(Error::failed)?;
            write(&out);
        }
        Ok(())
    }

    fn message<'a>(
        &self,
        row: &RowWrite,
        values: impl Iterator<Item = &'a Value>,
    ) -> Result<DynamicMessage> {
        let mut message = DynamicMessage::new(row.message.clone());
        for ((field, write), value) in row.fields.iter().zip(values) {
            self.set(field, write, value, &mut message)
                .map_err(|reason| format!("{:?}: {reason}", field.name()))?;
        }
        Ok(message)
    }

    fn set(
        &self,
        field: &FieldDescriptor,
        write: &Write,
        value: &Value,
        message: &mut DynamicMessage,
    ) -> Result<()> {
        if value.is_null() {
            return if field.is_required() {
                Err("it is NULL, and its field is required".into())
            } else {
                Ok(())
            };
        }
        if let Some(oneof) = field.containing_oneof()
            && let Some(other) = oneof.fields().find(|other| message.has_field(other))
        {
            return Err(format!("{:?} has a value too, and their oneof holds one", other.name()));
        }
        message.try_set_field(field, self.value(write, value)?).map_err(|error| error.to_string())
    }

    /// As in Flink, a null becomes the default of its type.
    fn item(&self, item: &Item, value: &Value) -> Result<ProtoValue> {
        match (value, &item.kind) {
            (Value::Null, Kind::String) => Ok(ProtoValue::String(self.null_text.clone())),
            (Value::Null, kind) => Ok(kind.default_value()),
            _ => self.value(&item.write, value),
        }
    }

    fn value(&self, write: &Write, value: &Value) -> Result<ProtoValue> {
        let misfit = |from: &Type, to: &dyn std::fmt::Debug| {
            format!(
                "{} does not fit its field's type, {to:?}",
                text::quote(&text::show(value, from, &TimeZone::UTC))
            )
        };
        let message_of = |descriptor: &MessageDescriptor, fields: Vec<ProtoValue>| {
            let mut message = DynamicMessage::new(descriptor.clone());
            let set = |(number, field)| message.try_set_field_by_number(number, field);
            (1..).zip(fields).try_for_each(set).map_err(|error| error.to_string())?;
            Ok::<_, String>(ProtoValue::Message(message))
        };
        Ok(match write {
            Write::Scalar(from, kind) => {
                scalar(value, from, kind).ok_or_else(|| misfit(from, kind))?
            }
            Write::Wrapped(wrapper, inner) => message_of(wrapper, vec![self.value(inner, value)?])?,
            Write::WellKnown(known, message, from) => {
                let fields = known.write(value, from, &self.conversion);
                message_of(message, fields.ok_or_else(|| misfit(from, &message.name()))?)?
            }
            Write::List(item) => ProtoValue::List(
                value.items().iter().map(|value| self.item(item, value)).collect::<Result<_>>()?,
            ),
            Write::Map(parts) => {
                let entry = |(key, value): &(Value, Value)| {
                    let key = self
                        .item(&parts[0], key)?
                        .into_map_key()
                        .ok_or("a map cannot have this key")?;
                    Ok((key, self.item(&parts[1], value)?))
                };
                ProtoValue::Map(value.entries().iter().map(entry).collect::<Result<_>>()?)
            }
            Write::Row(row) => ProtoValue::Message(self.message(row, value.items().iter())?),
        })
    }
}

/// Converts a value of a type that [`fits`] the `kind`. It is `None` if the value does not.
fn scalar(value: &Value, from: &Type, kind: &Kind) -> Option<ProtoValue> {
    Some(match kind {
        Kind::Bool => ProtoValue::Bool(value.as_bool()?),
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => {
            ProtoValue::I32(value.as_wide()?.try_into().ok()?)
        }
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => {
            ProtoValue::I64(value.as_wide()?.try_into().ok()?)
        }
        Kind::Uint32 | Kind::Fixed32 => ProtoValue::U32(value.as_wide()?.try_into().ok()?),
        Kind::Uint64 | Kind::Fixed64 => ProtoValue::U64(value.as_wide()?.try_into().ok()?),
        Kind::Float => ProtoValue::F32(decimal::to_float(value, from) as f32),
        Kind::Double => ProtoValue::F64(decimal::to_float(value, from)),
        Kind::String => ProtoValue::String(text::cell(value, from).into_owned()),
        Kind::Bytes => ProtoValue::Bytes(
            value.as_bytes().or(value.as_str().map(str::as_bytes))?.to_vec().into(),
        ),
        Kind::Enum(symbols) => {
            let symbol = value.as_str().and_then(|name| symbols.get_value_by_name(name));
            // A number that the schema has no name for was read as its digits.
            let number = || value.as_wide()?.try_into().ok();
            ProtoValue::EnumNumber(symbol.map(|symbol| symbol.number()).or_else(number)?)
        }
        Kind::Message(_) => return None,
    })
}

/// Whether values of the type `from` can be written as a `kind` that is no message.
fn fits(from: &Type, kind: &Kind) -> bool {
    let is_whole = types::exact(from).is_some_and(|(_, scale)| scale == 0);
    match kind {
        Kind::Bool => *from == Type::Boolean,
        Kind::Float => is_whole || *from == Type::Float32,
        Kind::Double => is_whole || from.is_floating(),
        Kind::String => matches!(from, Type::Utf8 | Type::Decimal128(..)) || from.is_temporal(),
        Kind::Bytes => matches!(from, Type::Binary | Type::Utf8),
        Kind::Enum(_) => is_whole || *from == Type::Utf8,
        Kind::Message(_) => false,
        _ => is_whole,
    }
}

fn plan_row(message: &MessageDescriptor, columns: &Fields) -> Result<RowWrite> {
    let all = Vec::from_iter(message.fields());
    let matches = match_fields(columns, &all);
    let lacks_column = |&at: &usize| all[at].is_required() && !matches.found.contains(&Some(at));
    if let Some(at) = (0..all.len()).find(lacks_column) {
        return Err(format!("the field {} is required; add a column for it", all[at].full_name()));
    }
    let fields = matches.found.iter().enumerate().map(|(column, found)| {
        let lack = || format!("{} has {}", message.full_name(), matches.lack(column));
        let field = &all[found.ok_or_else(lack)?];
        Ok((field.clone(), plan(field, columns[column].data_type())?))
    });
    Ok(RowWrite { message: message.clone(), fields: fields.collect::<Result<_>>()? })
}

fn plan(field: &FieldDescriptor, from: &Type) -> Result<Write> {
    let parts = types::parts(from);
    let item = |field: &FieldDescriptor, from| {
        plan_one(field, from).map(|write| Item { write, kind: field.kind() })
    };
    Ok(match from {
        Type::Map(..) if let Some([key, value]) = entry_of(field) => {
            Write::Map(Box::new([item(&key, parts[0])?, item(&value, parts[1])?]))
        }
        Type::List(_) if field.is_list() => Write::List(Box::new(item(field, parts[0])?)),
        _ if field.is_list() || field.is_map() => return Err(mismatch(field, from)),
        _ => plan_one(field, from)?,
    })
}

/// Plans the writing of one value of a field, which may be repeated.
fn plan_one(field: &FieldDescriptor, from: &Type) -> Result<Write> {
    Ok(match (field.kind(), from) {
        (Kind::Message(message), Type::Struct(fields)) => Write::Row(plan_row(&message, fields)?),
        (Kind::Message(message), _)
            if let Some(inner) = wrapped(&message)
                && fits(from, &inner.kind()) =>
        {
            Write::Wrapped(message, Box::new(Write::Scalar(from.clone(), inner.kind())))
        }
        (Kind::Message(message), _)
            if let Some(known) = WellKnown::of(&message)
                && known.takes(from) =>
        {
            Write::WellKnown(known, message, from.clone())
        }
        (kind, _) if fits(from, &kind) => Write::Scalar(from.clone(), kind),
        _ => return Err(mismatch(field, from)),
    })
}

fn mismatch(field: &FieldDescriptor, from: &Type) -> String {
    format!(
        "{} cannot be written as the field {}; change the column's type",
        types::name(from),
        field.full_name()
    )
}
