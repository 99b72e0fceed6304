//! Values as the text that a database takes and gives.

use crate::data::text::{ParseError, ParseOptions, malformed};
use crate::data::types::{self, Type};
use crate::data::{Value, json, text, time};
use arrow::datatypes::TimeUnit;
use jiff::tz::TimeZone;

/// Formats a timestamp as the local time in `zone`, with its offset. PostgreSQL takes the local
/// time for a `timestamp` and both for a `timestamptz`, so the server's zone never matters.
fn zoned(count: i64, ty: &Type, zone: &TimeZone) -> Option<String> {
    let local = time::to_local(count, ty, zone)?;
    let offset = match ty {
        Type::Timestamp(_, Some(_)) => zone.to_offset(
            TimeZone::UTC.to_timestamp(time::to_local(count, ty, &TimeZone::UTC)?).ok()?,
        ),
        _ => zone.to_offset(zone.to_timestamp(local).ok()?),
    };
    Some(format!("{}{offset}", time::show(local, ty, None)))
}

/// Formats a value for the database. `None` is null.
pub(super) fn write(value: &Value, ty: &Type, zone: Option<&TimeZone>) -> Option<String> {
    Some(match value {
        Value::Int(count)
            if let (Type::Timestamp(..), Some(zone)) = (ty, zone)
                && let Some(text) = zoned(*count, ty, zone) =>
        {
            text
        }
        Value::Null => return None,
        Value::Bytes(bytes) => format!("\\x{}", hex::encode(&**bytes)),
        Value::List(_) | Value::Map(_) => {
            let mut bytes = Vec::new();
            json::write(value, ty, false, &mut bytes);
            String::from_utf8_lossy(&bytes).into()
        }
        _ => text::cell(value, ty).into(),
    })
}

/// The type of PostgreSQL's that holds what [`write`] gives for `ty`.
pub(super) fn postgres_type(ty: &Type) -> String {
    match ty {
        Type::Boolean => "boolean",
        Type::Int8 | Type::Int16 => "smallint",
        Type::Int32 => "integer",
        Type::Int64 => "bigint",
        Type::Float32 => "real",
        Type::Float64 => "double precision",
        Type::Decimal128(precision, scale) => return format!("numeric({precision}, {scale})"),
        Type::Binary => "bytea",
        Type::Date32 => "date",
        Type::Time32(_) => "time(3)",
        Type::Timestamp(unit, zone) => {
            let name = if zone.is_some() { "timestamptz" } else { "timestamp" };
            return format!("{name}({})", types::digits(*unit).min(6));
        }
        _ if ty.is_nested() => "jsonb",
        _ => "text",
    }
    .into()
}

/// Parses a cell in the form that [`write`] gives.
pub(super) fn read(text: &str, ty: &Type, parsing: &ParseOptions) -> Result<Value, ParseError> {
    match ty {
        Type::Binary => {
            let digits = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
            digits.map(|bytes| Value::Bytes(bytes.into())).ok_or_else(|| malformed(text, ty, ""))
        }
        // The day of a `timestamptz` is that in the job's zone, whichever zone it is printed in.
        Type::Date32
            if text.contains(':')
                && let local = Type::Timestamp(TimeUnit::Microsecond, None)
                && let Ok(Value::Int(count)) = parsing.value(text, &local) =>
        {
            Ok(Value::Int(count.div_euclid(time::tick_ns(ty) / time::tick_ns(&local))))
        }
        _ if ty.is_nested() => json::read(text, ty, parsing),
        _ => parsing.value(text, ty),
    }
}
