//! Picking the wanted members out of a JSON object in one pass.

use crate::data::Value;
use leister::internal::{FlatNames, Miss};
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

pub(super) struct Member {
    pub name: String,
    pub is_bigint: bool,
}

pub(super) enum Found<'a> {
    /// The value of a `BIGINT` that is spelt plainly.
    Plain(Value),
    /// A string, without its quotes.
    Text(&'a str),
    Unparsed(&'a str),
}

/// Gives `take` each wanted member with its index. With `plain`, it fails if a `BIGINT` is spelt in
/// another way, and is quicker otherwise.
#[inline]
pub(super) fn pick<'a>(
    json: &'a str,
    wanted: &[Member],
    plain: bool,
    take: impl FnMut(usize, Found<'a>),
) -> serde_json::Result<()> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Object { wanted, plain, take })?;
    parser.end()
}

/// As `pick`, several times faster, for a flat object that `json` starts with. It returns the
/// object's length, and may miss after it has given some members.
#[inline(always)]
pub(super) fn pick_flat<'a>(
    json: &'a str,
    wanted: &[Member],
    names: &mut FlatNames<Option<usize>>,
    mut take: impl FnMut(usize, Found<'a>) -> Result<(), Miss>,
) -> Result<usize, Miss> {
    let mut members = names.members(json)?;
    loop {
        if let Some(length) = members.length() {
            return Ok(length);
        }
        let (_, &at, value) = members.take(&|name| place(wanted, name))?;
        let Some(at) = at else {
            value.check()?;
            continue;
        };
        let number = || value.natural().filter(|_| wanted[at].is_bigint);
        match value.string() {
            Some(text) => take(at, Found::Text(text))?,
            None if let Some(number) = number() => {
                take(at, Found::Plain(Value::Int(number as i64)))?
            }
            None => {
                value.check().and_then(|()| take(at, Found::Unparsed(value.raw().trim_ascii())))?
            }
        }
    }
}

/// Names are short, so a loop beats a call to `memcmp`.
#[inline(always)]
fn place(wanted: &[Member], name: &str) -> Option<usize> {
    wanted.iter().position(|it| {
        it.name.len() == name.len() && it.name.bytes().zip(name.bytes()).all(|(a, b)| a == b)
    })
}

struct Object<'w, F> {
    wanted: &'w [Member],
    plain: bool,
    take: F,
}

impl<'de, F: FnMut(usize, Found<'de>)> Visitor<'de> for Object<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    #[inline]
    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(place) = map.next_key_seed(Name(self.wanted))? {
            match place {
                Some(at) if self.plain && self.wanted[at].is_bigint => {
                    (self.take)(
                        at,
                        Found::Plain(
                            map.next_value::<Option<i64>>()?.map_or(Value::Null, Value::Int),
                        ),
                    );
                }
                Some(at) => (self.take)(at, Found::Unparsed(map.next_value::<&RawValue>()?.get())),
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

/// Reads a name as its index among those wanted.
struct Name<'w>(&'w [Member]);

impl<'de> DeserializeSeed<'de> for Name<'_> {
    type Value = Option<usize>;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        from.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a name")
    }

    #[inline]
    fn visit_str<E: Error>(self, name: &str) -> Result<Self::Value, E> {
        Ok(place(self.0, name))
    }
}
