//! Values from JSON and to it.

use super::Value;
use super::text::{self, Reading, Unreadable};
use super::types::{self, Type};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use std::borrow::Cow;

pub(crate) const MAX_DEPTH: usize = 128;

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
pub(crate) struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's members in their order, with their values unparsed.
pub(crate) struct Members<'a>(pub Vec<(Name<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Each;

        impl<'de> Visitor<'de> for Each {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Members<'de>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Members)
            }
        }

        from.deserialize_map(Each)
    }
}

impl<'a> Members<'a> {
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|(own, _)| own.0 == name).map(|(_, value)| *value)
    }
}

pub(crate) fn is_too_deep(json: &str) -> bool {
    json.len() > 2 * MAX_DEPTH
        && memchr::memchr2_iter(b'{', b'[', json.as_bytes()).nth(MAX_DEPTH).is_some()
        && leister::internal::json_extent(json.trim_start().as_bytes()).1 > MAX_DEPTH
}

/// The text of a string, or any other value as it is written.
pub(crate) fn unquote(json: &str) -> Option<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|it| it.strip_suffix('"')) {
        Some(text) if !text.contains('\\') => Some(text.into()),
        Some(_) => serde_json::from_str::<String>(json).ok().map(Cow::Owned),
        None => Some(json.into()),
    }
}

/// Sound JSON without the spaces between its parts.
pub(crate) fn compact(json: &str) -> String {
    let (mut in_string, mut is_escaped) = (false, false);
    let keep = |&c: &char| {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

/// The value of a type that one piece of sound JSON stands for.
#[inline]
pub(crate) fn read(json: &str, ty: &Type, reading: &Reading) -> Result<Value, Unreadable> {
    let malformed = || text::malformed(json, ty, "");
    match (json.as_bytes().first(), ty) {
        (Some(b'n'), _) => Ok(Value::Null),
        (Some(b'{' | b'['), _) => read_nested(json, ty, reading),
        _ => reading.cell(&unquote(json).ok_or_else(malformed)?, ty),
    }
}

fn read_nested(json: &str, ty: &Type, reading: &Reading) -> Result<Value, Unreadable> {
    let (malformed, parts) = (|_| text::malformed(json, ty, ""), types::parts(ty));
    match ty {
        Type::Utf8 => Ok(Value::text(&compact(json))),
        Type::List(_) => {
            let items: Vec<&RawValue> = serde_json::from_str(json).map_err(malformed)?;
            let items = items.iter().map(|item| read(item.get(), parts[0], reading));
            items.collect::<Result<_, _>>().map(Value::List)
        }
        Type::Struct(fields) => {
            let members: Members = serde_json::from_str(json).map_err(malformed)?;
            let values = fields.iter().map(|field| {
                let json = members.get(field.name()).map_or("null", RawValue::get);
                read(json, field.data_type(), reading).map_err(|it| it.within(field.name()))
            });
            values.collect::<Result<_, _>>().map(Value::List)
        }
        Type::Map(..) => {
            let Members(members) = serde_json::from_str(json).map_err(malformed)?;
            let entries = members.iter().map(|(Name(key), item)| {
                Ok((reading.value(key, parts[0])?, read(item.get(), parts[1], reading)?))
            });
            entries.collect::<Result<_, _>>().map(map_of)
        }
        _ => Err(text::malformed(json, ty, "")),
    }
}

/// A map in which the last of several entries with one key counts.
pub(crate) fn map_of(mut entries: Vec<(Value, Value)>) -> Value {
    let mut seen = foldhash::HashSet::default();
    entries.reverse();
    entries.retain(|(key, _)| seen.insert(key.clone()));
    Value::Map(entries.into_iter().rev().collect())
}

pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a string can be written to memory");
}

fn write_list<T>(
    items: impl Iterator<Item = T>,
    ends: &[u8; 2],
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    out.push(ends[0]);
    for (at, item) in items.enumerate() {
        out.extend((at > 0).then_some(b','));
        write(item, out);
    }
    out.push(ends[1]);
}

/// With `iso`, a timestamp has a `T` in place of its space.
pub(crate) fn write(value: &Value, ty: &Type, iso: bool, out: &mut Vec<u8>) {
    match (value, ty) {
        (Value::Null, _) => out.extend(b"null"),
        (Value::List(values), Type::Struct(fields)) => write_row(values, fields, iso, out),
        (Value::List(items), Type::List(item)) => {
            write_list(items.iter(), b"[]", out, |it, out| write(it, item.data_type(), iso, out));
        }
        (Value::Map(entries), _) => {
            let parts = types::parts(ty);
            write_list(entries.iter(), b"{}", out, |(key, item), out| {
                write_string(&text::cell(key, parts[0]), out);
                out.push(b':');
                write(item, parts[1], iso, out);
            });
        }
        (_, Type::Timestamp(..)) if iso => {
            write_string(&text::cell(value, ty).replace(' ', "T"), out)
        }
        _ if (ty.is_numeric() || *ty == Type::Boolean)
            && value.as_float().is_none_or(f64::is_finite) =>
        {
            out.extend(text::cell(value, ty).as_bytes());
        }
        _ => write_string(&text::cell(value, ty), out),
    }
}

pub(crate) fn write_row(
    values: &[Value],
    fields: &arrow::datatypes::Fields,
    iso: bool,
    out: &mut Vec<u8>,
) {
    write_list(values.iter().zip(fields), b"{}", out, |(value, field), out| {
        write_string(field.name(), out);
        out.push(b':');
        write(value, field.data_type(), iso, out);
    });
}

/// A value that makes sense without its type, for the state tools: rows have their fields' names,
/// and times and decimals are text.
pub(crate) fn self_describing(value: &Value, ty: &Type) -> Value {
    let parts = types::parts(ty);
    match (value, ty) {
        (Value::List(values), Type::Struct(fields)) => {
            let fields = fields.iter().zip(values.iter());
            let entry = |(field, value): (&arrow::datatypes::FieldRef, _)| {
                (Value::text(field.name()), self_describing(value, field.data_type()))
            };
            Value::Map(fields.map(entry).collect())
        }
        (Value::List(items), _) => {
            Value::List(items.iter().map(|it| self_describing(it, parts[0])).collect())
        }
        (Value::Map(entries), _) => {
            let entry = |(key, item): &(_, _)| {
                (self_describing(key, parts[0]), self_describing(item, parts[1]))
            };
            Value::Map(entries.iter().map(entry).collect())
        }
        (Value::Int(_) | Value::Long(_), _) if !ty.is_integer() => {
            Value::text(&text::cell(value, ty))
        }
        _ => value.clone(),
    }
}
