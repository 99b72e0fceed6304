//! Keys as bytes that sort as the keys do, are prefix-free, and describe themselves.
//!
//! Every item starts with a tag. Integers of all widths share one form, so a key type can widen.

mod groups;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use groups::{GroupSet, Owners};

use super::untyped::Untyped;
use crate::error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt::{self, Display};

/// The longest encoded key, with its namespace and map key.
pub(crate) const MAX_KEY_BYTES: usize = 32 << 10;
/// How many key groups a new state folder gets, which is also the most workers that can hold state.
pub(crate) const KEY_GROUPS: u16 = 256;
/// A row's key starts with its key group, big-endian.
pub(crate) const GROUP_BYTES: usize = 2;
/// The namespace `()`.
pub(crate) const DEFAULT_NAMESPACE: &[u8] = &[tag::NULL];
const MAX_DEPTH: usize = 64;

mod tag {
    /// Ends a sequence, a string or bytes.
    pub const END: u8 = 0x00;
    pub const NULL: u8 = 0x01;
    /// Written only where `Some(x)` could otherwise be taken for `None`.
    pub const SOME: u8 = 0x02;
    pub const FALSE: u8 = 0x03;
    pub const TRUE: u8 = 0x04;
    /// `ZERO + n` starts a positive integer of n bytes, and `ZERO - n` a negative one.
    pub const ZERO: u8 = 0x20;
    pub const FLOAT: u8 = 0x40;
    pub const STRING: u8 = 0x41;
    pub const BYTES: u8 = 0x42;
    pub const SEQUENCE: u8 = 0x43;
    /// An enum's variant with data: its name, then the data.
    pub const VARIANT: u8 = 0x44;
}

/// Inside a string or bytes, 0 is written as `[ESCAPE, 1]` and 1 as `[ESCAPE, 2]`.
const ESCAPE: u8 = 1;

/// Appends `key` to `out`.
#[inline]
pub(crate) fn write<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    match key.serialize(&mut write::Writer { out, depth: 0 }) {
        Ok(()) if out.len() - start <= MAX_KEY_BYTES => Ok(()),
        Ok(()) => Err(too_long(&out[start..])),
        Err(problem) => Err(Error::usage(format!("cannot be used as a key: {problem}"))),
    }
}

/// Appends a key as JSON shows it: a struct is a list, and a map of one entry is an enum's variant.
pub(crate) fn write_untyped(key: &Untyped, out: &mut Vec<u8>) -> Result<()> {
    match key {
        Untyped::List(items) => {
            out.push(tag::SEQUENCE);
            items.iter().try_for_each(|item| write_untyped(item, out))?;
            out.push(tag::END);
            Ok(())
        }
        Untyped::Map(entries) => match &entries[..] {
            [(name @ Untyped::String(_), data)] => {
                let start = out.len();
                write(name, out)?;
                out[start] = tag::VARIANT;
                write_untyped(data, out)
            }
            _ => Err(Error::usage("give a key of several fields as a JSON list of their values")),
        },
        scalar => write(scalar, out),
    }
}

/// The row of a key and what follows it, as JSON shows them.
pub(crate) fn untyped_row<'a>(
    key: &Untyped,
    mut rest: impl Iterator<Item = &'a Untyped>,
) -> Result<Vec<u8>> {
    let mut row = vec![0; GROUP_BYTES];
    write_untyped(key, &mut row)?;
    set_group(&mut row);
    rest.try_for_each(|part| write_untyped(part, &mut row))?;
    // Reading checks the depth.
    read_row::<Untyped>(&row)?;
    expect_short(&row).map(|()| row)
}

/// What the rows of a key's map or list start with, in the default namespace.
pub(crate) fn default_prefix<K: Serialize + ?Sized>(key: &K) -> Result<Vec<u8>> {
    let mut row = Vec::new();
    write_row(key, &mut row)?;
    row.extend_from_slice(DEFAULT_NAMESPACE);
    Ok(row)
}

#[cold]
fn too_long(key: &[u8]) -> Error {
    let start = String::from_utf8_lossy(&key[1..40]);
    Error::input(format!(
        "a key of {} bytes, starting {start:?}, is over the limit of {} KiB; filter such keys \
         out, or shorten or hash them",
        key.len(),
        MAX_KEY_BYTES >> 10
    ))
}

/// Replaces `out` with the start of the row for `key`: its key group, then the key.
#[inline]
pub(crate) fn write_row<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<u16> {
    out.clear();
    out.extend_from_slice(&[0; GROUP_BYTES]);
    write(key, out)?;
    Ok(set_group(out))
}

/// Fills in the key group of a row that has only its key.
#[inline]
pub(crate) fn set_group(row: &mut [u8]) -> u16 {
    let group = group_of(&row[GROUP_BYTES..]);
    row[..GROUP_BYTES].copy_from_slice(&group.to_be_bytes());
    group
}

/// The key group of an encoded key: XXH3-64 with seed 0, modulo the number of groups.
#[inline]
pub(crate) fn group_of(key: &[u8]) -> u16 {
    (xxhash_rust::xxh3::xxh3_64(key) % u64::from(KEY_GROUPS)) as u16
}

/// The key group that a row starts with.
#[inline]
pub(crate) fn group_in(row: &[u8]) -> u16 {
    row.first_chunk().map_or(0, |group| u16::from_be_bytes(*group))
}

/// Appends a namespace or an entry's key to a row.
#[inline]
pub(crate) fn extend_row<K: Serialize + ?Sized>(part: &K, row: &mut Vec<u8>) -> Result<()> {
    write(part, row)?;
    expect_short(row)
}

#[inline]
fn expect_short(row: &[u8]) -> Result<()> {
    match row.len() - GROUP_BYTES <= MAX_KEY_BYTES + DEFAULT_NAMESPACE.len() {
        true => Ok(()),
        false => Err(too_long(&row[GROUP_BYTES..])),
    }
}

/// Sorts after every row that starts with `prefix`, and before all later ones.
pub(crate) fn end_of(prefix: &[u8]) -> Vec<u8> {
    [prefix, &[u8::MAX]].concat()
}

/// Takes one key off the front of `bytes`.
pub(crate) fn read<K: DeserializeOwned>(bytes: &mut &[u8]) -> Result<K> {
    let mut reader = read::Reader { rest: bytes, depth: 0 };
    let key = K::deserialize(&mut reader).map_err(|problem| {
        Error::usage(format!("a stored key does not fit the job's type: {problem}"))
    })?;
    *bytes = reader.rest;
    Ok(key)
}

/// The key of a row.
pub(crate) fn read_row<K: DeserializeOwned>(row: &[u8]) -> Result<K> {
    read(&mut row.get(GROUP_BYTES..).unwrap_or_default())
}

#[derive(Debug)]
struct Problem(Box<str>);

impl Problem {
    #[cold]
    fn new(message: impl Display) -> Self {
        Self(message.to_string().into())
    }

    fn too_deep() -> Self {
        Self::new(format!("it is nested more than {MAX_DEPTH} deep"))
    }
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Problem {}

impl serde::ser::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for Problem {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }
}
