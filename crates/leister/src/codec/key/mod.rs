//! The key encoding. Encoded keys sort as the keys do, none is a prefix of another, and they can be
//! decoded without their type.
//!
//! Every item starts with a tag. Integers of all widths share one form, so a key type can widen.
//!
//! A *row key*, often just `row` here, is a key group, then a key, and then perhaps a namespace and
//! a map key.

mod format;
mod groups;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub(crate) use groups::{GroupSet, Owners};

use super::untyped::Untyped;
use crate::error::{Error, Result};
use format::tag;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The longest encoded key.
pub(crate) const MAX_KEY_BYTES: usize = 32 << 10;
/// The longest encoded key with its namespace and map key. The difference is more than windows and
/// SQL's operators add, so they can store any key that was accepted.
const MAX_ROW_KEY_BYTES: usize = MAX_KEY_BYTES + (4 << 10);
/// How many key groups a new state folder gets, which is also the most workers that can hold state.
pub(crate) const KEY_GROUPS: u16 = 256;
/// A row's key starts with its key group, big-endian.
pub(crate) const GROUP_BYTES: usize = 2;
/// The namespace `()`.
pub(crate) const DEFAULT_NAMESPACE: &[u8] = &[tag::NULL];

/// Appends `key` to `out`.
#[inline]
pub(crate) fn write<K: Serialize + ?Sized>(key: &K, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    match key.serialize(&mut write::Writer { out, depth: 0 }) {
        Ok(()) if out.len() - start <= MAX_KEY_BYTES => Ok(()),
        Ok(()) => Err(too_long(&out[start..], MAX_KEY_BYTES)),
        Err(problem) => Err(Error::usage(format!("cannot be used as a key: {problem}"))),
    }
}

/// Appends a key that was given as JSON: a struct is a list, and a map of one entry is an enum's
/// variant.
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

/// Encodes a row key from a key and the parts that follow it, all given as JSON.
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

/// The prefix of the rows of a key's map or list, in the default namespace.
pub(crate) fn default_prefix<K: Serialize + ?Sized>(key: &K) -> Result<Vec<u8>> {
    let mut row = Vec::new();
    write_row(key, &mut row)?;
    row.extend_from_slice(DEFAULT_NAMESPACE);
    Ok(row)
}

#[cold]
fn too_long(key: &[u8], limit_bytes: usize) -> Error {
    let start = String::from_utf8_lossy(&key[1..40]);
    Error::input(format!(
        "a key of {} bytes, starting {start:?}, is over the limit of {} KiB; filter such keys \
         out, or shorten or hash them",
        key.len(),
        limit_bytes >> 10
    ))
}

/// Replaces `out` with the start of the row key for `key`: its key group, then the key. Returns the
/// key group.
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
    if row.len() - GROUP_BYTES <= MAX_ROW_KEY_BYTES {
        Ok(())
    } else {
        Err(too_long(&row[GROUP_BYTES..], MAX_ROW_KEY_BYTES))
    }
}

/// The exclusive upper bound of the rows that start with `prefix`.
pub(crate) fn end_of(prefix: &[u8]) -> Vec<u8> {
    [prefix, &[u8::MAX]].concat()
}

/// Decodes one key from the front of `bytes`, and advances past it.
pub(crate) fn read<K: DeserializeOwned>(bytes: &mut &[u8]) -> Result<K> {
    let mut reader = read::Reader { rest: bytes, depth: 0 };
    let key = K::deserialize(&mut reader).map_err(|problem| {
        Error::usage(format!("a stored key does not fit the job's type: {problem}"))
    })?;
    *bytes = reader.rest;
    Ok(key)
}

/// Decodes the key in a row key.
pub(crate) fn read_row<K: DeserializeOwned>(row: &[u8]) -> Result<K> {
    read(&mut row.get(GROUP_BYTES..).unwrap_or_default())
}
