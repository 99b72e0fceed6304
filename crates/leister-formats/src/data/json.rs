//! Reading values from JSON, and writing them as JSON.

use super::Value;
use super::text::{self, ParseError, ParseOptions};
use super::types::{self, Type};
use arrow::datatypes::Fields;
use leister::format::json::{CaseMatcher, is_same_ignoring_case};
use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;
use smallvec::SmallVec;
use std::borrow::Cow;

/// How many levels of objects and arrays a record may have.
pub const MAX_DEPTH: usize = 128;

/// A string that is copied only if it has escapes.
#[derive(serde::Deserialize)]
pub struct Name<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// An object's members in their order, with their values unparsed.
pub struct Members<'a>(pub Vec<(Name<'a>, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct MembersVisitor;

        impl<'de> Visitor<'de> for MembersVisitor {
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

        from.deserialize_map(MembersVisitor)
    }
}

impl<'a> Members<'a> {
    /// The value of the last member that is called `name`.
    pub fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|(Name(member), _)| member == name).map(|(_, value)| *value)
    }
}

/// The members of an object that a row's fields may stand for, with their values unparsed.
#[derive(Default)]
pub(crate) struct Picked<'a> {
    /// For each field, the value of the last member that has exactly its name.
    values: SmallVec<[Option<&'a str>; 16]>,
    /// The name and the value of each member that has a field's name in another case.
    in_other_case: SmallVec<[(Cow<'a, str>, &'a str); 4]>,
}

impl<'a> Picked<'a> {
    /// Picks the members of the object `json`. Those named in `unwanted` stand for no field.
    pub fn parse(
        &mut self,
        json: &'a str,
        fields: &Fields,
        unwanted: &[String],
    ) -> serde_json::Result<()> {
        self.values.resize(fields.len(), None);
        let mut parser = serde_json::Deserializer::from_str(json);
        parser.deserialize_map(Picker { picked: self, fields, unwanted })?;
        parser.end()
    }

    /// The value of each field, if the object has one. It fails if names match in two ways.
    pub fn values(&mut self, fields: &Fields) -> Result<&[Option<&'a str>], ParseError> {
        if !self.in_other_case.is_empty() {
            let exact = self.values.clone();
            let mut matcher = CaseMatcher::default();
            for (name, value) in self.in_other_case.drain(..) {
                let names = fields.iter().map(|field| field.name().as_str()).enumerate();
                let missing = names.filter(|&(field, _)| exact[field].is_none());
                match matcher.claim(name, missing) {
                    Ok(Some(field)) => self.values[field] = Some(value),
                    Ok(None) => {}
                    Err(reason) => return Err(ParseError { reason, needs_option: true }),
                }
            }
        }
        Ok(&self.values)
    }
}

/// The visitor that fills a `Picked`.
struct Picker<'p, 'a> {
    picked: &'p mut Picked<'a>,
    fields: &'p Fields,
    unwanted: &'p [String],
}

impl<'de> Visitor<'de> for Picker<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let Self { picked, fields, unwanted } = self;
        while let Some(Name(name)) = map.next_key()? {
            if let Some(field) = fields.iter().position(|field| *field.name() == name) {
                picked.values[field] = Some(map.next_value::<&RawValue>()?.get());
            } else if fields.iter().any(|field| is_same_ignoring_case(field.name(), &name))
                && unwanted.iter().all(|other| *other != name)
            {
                picked.in_other_case.push((name, map.next_value::<&RawValue>()?.get()));
            } else {
                map.next_value::<IgnoredAny>()?;
            }
        }
        Ok(())
    }
}

/// Whether `json` nests more than `MAX_DEPTH` deep. The cheap tests come first.
pub(crate) fn is_too_deep(json: &str) -> bool {
    json.len() > 2 * MAX_DEPTH
        && memchr::memchr2_iter(b'{', b'[', json.as_bytes()).nth(MAX_DEPTH).is_some()
        && leister::format::json::depth(json) > MAX_DEPTH
}

/// The text of a string, or any other value as it is written.
pub fn unquote(json: &str) -> Option<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(text) if !text.contains('\\') => Some(text.into()),
        Some(_) => serde_json::from_str::<String>(json).ok().map(Cow::Owned),
        None => Some(json.into()),
    }
}

/// Removes the spaces between the tokens of valid JSON.
pub fn compact(json: &str) -> String {
    let mut in_string = false;
    let mut is_escaped = false;
    let keep = |&c: &char| {
        in_string ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        in_string || !c.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

/// Converts valid JSON to a value of type `ty`. A number means what JSON says, whatever `options`
/// say of numbers in text.
#[inline]
pub fn read(json: &str, ty: &Type, options: &ParseOptions) -> Result<Value, ParseError> {
    let malformed = || text::malformed(json, ty, "");
    match json.as_bytes().first() {
        Some(b'n') => Ok(Value::Null),
        Some(b'{' | b'[') => read_nested(json, ty, options),
        Some(b'-' | b'0'..=b'9') if ty.is_numeric() => text::number(json, ty).ok_or_else(malformed),
        _ => options.cell(&unquote(json).ok_or_else(malformed)?, ty),
    }
}

fn read_nested(json: &str, ty: &Type, options: &ParseOptions) -> Result<Value, ParseError> {
    let malformed = |_| text::malformed(json, ty, "");
    match ty {
        Type::Utf8 => Ok(Value::text(&compact(json))),
        Type::List(field) => {
            let items: SmallVec<[&RawValue; 16]> = serde_json::from_str(json).map_err(malformed)?;
            let items = items.iter().map(|item| read(item.get(), field.data_type(), options));
            items.collect::<Result<_, _>>().map(Value::List)
        }
        Type::Struct(fields) => {
            let mut picked = Picked::default();
            picked.parse(json, fields, &[]).map_err(malformed)?;
            let values = fields.iter().zip(picked.values(fields)?).map(|(field, json)| {
                read(json.unwrap_or("null"), field.data_type(), options)
                    .map_err(|error| error.within(field.name()))
            });
            values.collect::<Result<_, _>>().map(Value::List)
        }
        Type::Map(..) => {
            let parts = types::parts(ty);
            let Members(members) = serde_json::from_str(json).map_err(malformed)?;
            let entries = members.iter().map(|(Name(key), item)| {
                Ok((options.value(key, parts[0])?, read(item.get(), parts[1], options)?))
            });
            entries.collect::<Result<_, _>>().map(map_of)
        }
        _ => Err(text::malformed(json, ty, "")),
    }
}

/// Makes a map. Of several entries with one key, the last is kept.
pub fn map_of(mut entries: Vec<(Value, Value)>) -> Value {
    let mut seen = foldhash::HashSet::default();
    entries.reverse();
    entries.retain(|(key, _)| seen.insert(key.clone()));
    Value::Map(entries.into_iter().rev().collect())
}

/// Writes a text as a JSON string.
pub fn write_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a string can be written to memory");
}

/// Writes `items` with commas between them, inside the brackets `ends`.
pub(crate) fn write_list<T>(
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

/// Writes a value as JSON. With `iso`, a timestamp has a `T` in place of its space.
pub fn write(value: &Value, ty: &Type, iso: bool, out: &mut Vec<u8>) {
    match (value, ty) {
        (Value::Null, _) => out.extend(b"null"),
        (Value::List(values), Type::Struct(fields)) => write_row(values, fields, iso, out),
        (Value::List(items), Type::List(item)) => {
            write_list(items.iter(), b"[]", out, |value, out| {
                write(value, item.data_type(), iso, out)
            });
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

/// Writes a row as a JSON object.
pub fn write_row(values: &[Value], fields: &Fields, iso: bool, out: &mut Vec<u8>) {
    write_list(values.iter().zip(fields), b"{}", out, |(value, field), out| {
        write_string(field.name(), out);
        out.push(b':');
        write(value, field.data_type(), iso, out);
    });
}

/// Converts a value to one that makes sense without its type, for the state commands: a row becomes
/// a map by its fields' names, and times and decimals become text.
pub fn self_describing(value: &Value, ty: &Type) -> Value {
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
            Value::List(items.iter().map(|item| self_describing(item, parts[0])).collect())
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
