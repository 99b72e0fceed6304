//! Debezium's placeholder for a large value that PostgreSQL leaves out of a change, because the
//! value is stored apart from its row (TOAST) and has not changed.

use super::connect_schema::LogicalType;
use super::values::ValueReader;
#[cfg(feature = "avro")]
use crate::data::Value;
use crate::data::decimal;
use crate::data::types::Type;
use serde_json::value::RawValue;

/// The placeholder as text.
pub(super) const PLACEHOLDER: &str = "__debezium_unavailable_value";

/// The placeholder as bytes, in Base64 and in hexadecimal.
const ENCODED: [&str; 2] = [
    "X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==",
    "5f5f646562657a69756d5f756e617661696c61626c655f76616c7565",
];

/// The placeholder in an array of UUIDs: the UUID that is derived from its text.
const UUID: &str = "b68a35a7-17ad-35b3-af2a-ae46edb4545a";

/// Whether `json`, the value of a column of the type `ty`, is the placeholder in any of its forms.
#[inline]
pub(super) fn is_placeholder(
    json: &str,
    logical: &LogicalType,
    ty: &Type,
    values: &ValueReader,
) -> bool {
    if json.len() < PLACEHOLDER.len() {
        return false;
    }
    match json.as_bytes()[0] {
        b'"' => is_string(json) || (json.starts_with("\"{") && is_hstore(json)),
        b'{' => is_hstore(json),
        b'[' => is_array(json, logical, ty, values),
        _ => false,
    }
}

/// Whether a value that has been converted to its column's type is the placeholder.
#[cfg(feature = "avro")]
pub(super) fn is_placeholder_value(value: &Value) -> bool {
    let is_text = |text: &str| {
        let is_nested = text.starts_with(['{', '[']) && text.len() < 4 * PLACEHOLDER.len();
        text.len() >= PLACEHOLDER.len()
            && (is_string(text)
                || is_nested && (is_hstore(text) || is_string(text.trim_matches(['[', ']']))))
    };
    let is_byte = |(item, byte): (&Value, u8)| {
        item.as_int() == Some(byte.into()) || item.as_float() == Some(byte.into())
    };
    match (value.items(), value.entries()) {
        ([only], _) => only.as_str() == Some(UUID) || is_placeholder_value(only),
        (items, _) if items.len() == PLACEHOLDER.len() => {
            items.iter().zip(PLACEHOLDER.bytes()).all(is_byte)
        }
        (_, [(key, value)]) => [key, value].iter().all(|part| part.as_str() == Some(PLACEHOLDER)),
        _ => {
            value.as_str().is_some_and(is_text) || value.as_bytes() == Some(PLACEHOLDER.as_bytes())
        }
    }
}

fn is_string(json: &str) -> bool {
    let text = json.trim_matches('"');
    text == PLACEHOLDER || ENCODED.contains(&text)
}

/// An `hstore` maps the placeholder to itself. It comes as an object, or as the text of one.
fn is_hstore(json: &str) -> bool {
    let words = json.split(['{', '}', '"', '\\', ':', ' ']).filter(|word| !word.is_empty());
    words.eq([PLACEHOLDER; 2])
}

/// An array has the placeholder as its only item, or has a number for each of its bytes.
fn is_array(json: &str, logical: &LogicalType, ty: &Type, values: &ValueReader) -> bool {
    if let Ok([only]) = serde_json::from_str::<[&RawValue; 1]>(json) {
        return is_string(only.get()) || only.get().trim_matches('"') == UUID;
    }
    let Ok(items) = serde_json::from_str::<[&RawValue; PLACEHOLDER.len()]>(json) else {
        return false;
    };
    let number_type = match ty {
        Type::List(item) if item.data_type().is_numeric() => item.data_type(),
        _ => &Type::Float64,
    };
    items.iter().zip(PLACEHOLDER.bytes()).all(|(item, byte)| {
        let number = values.read(item.get(), logical.item(), number_type);
        number.is_ok_and(|number| decimal::to_float(&number, number_type) == f64::from(byte))
    })
}
