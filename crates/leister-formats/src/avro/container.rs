//! The layout of an object container file: a header with the schema, and then blocks of records.

use super::binary::{Cursor, Damage, put_bytes, put_long};
use super::codec::{Codec, MAX_BLOCK_BYTES};
use crate::file_cache::read_range;
use crate::record_groups::Groups;
use leister::{Error, Result};
use std::fs::File;

const MAGIC: &[u8] = b"Obj\x01";
const SCHEMA_KEY: &[u8] = b"avro.schema";
const CODEC_KEY: &[u8] = b"avro.codec";
const MAX_HEADER_BYTES: u64 = 16 << 20;

/// The length of the marker that ends the header and each block.
pub(super) const MARKER_BYTES: usize = 16;
/// The most that a block's count and length take.
const MAX_BLOCK_START_BYTES: u64 = 20;

pub(super) struct Header {
    pub schema: String,
    pub codec: Codec,
    pub marker: [u8; MARKER_BYTES],
}

/// The error for a file whose blocks cannot be told apart, so that no record can be named.
pub(super) fn damaged(reason: impl std::fmt::Display) -> Error {
    Error::input(format!("the Avro file is damaged: {reason}; replace it with a whole copy"))
        .fatal()
}

impl Header {
    /// Reads the header of a file of `len` bytes, with its length. It is `None` if it is not whole.
    pub fn read(file: &File, len: u64) -> Result<Option<(Self, u64)>> {
        let mut size = len.min(16 << 10);
        loop {
            let bytes = read_range(file, 0..size)?;
            if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
                let reason =
                    "this is not an Avro container file; move it away, or correct the format";
                return Err(Error::input(reason).fatal());
            }
            let cursor = &mut Cursor::new(&bytes);
            match Self::parse(cursor) {
                Ok(header) => return Ok(Some((header?, size - cursor.rest.len() as u64))),
                Err(Damage::CutShort | Damage::Length) if size == len => return Ok(None),
                Err(Damage::CutShort | Damage::Length) if size < MAX_HEADER_BYTES => {
                    size = len.min(size * 4)
                }
                Err(_) => return Err(damaged("its header has no end")),
            }
        }
    }

    fn parse(cursor: &mut Cursor) -> Result<Result<Self>, Damage> {
        let (mut schema, mut codec) = (String::new(), String::from("null"));
        cursor.fixed(MAGIC.len())?;
        cursor.each_item(|cursor| {
            match (cursor.bytes()?, cursor.bytes()?) {
                (SCHEMA_KEY, value) => schema = String::from_utf8_lossy(value).into(),
                (CODEC_KEY, value) => codec = String::from_utf8_lossy(value).into(),
                _ => {}
            }
            Ok::<_, Damage>(())
        })?;
        let marker = cursor.array()?;
        Ok(Codec::named(&codec).map(|codec| Self { schema, codec, marker }).ok_or_else(|| {
            let (codec, known) = (leister::format::shorten(&codec), Codec::ALL.map(Codec::name));
            Error::input(format!("its codec {codec} is none of {}", known.join(", "))).fatal()
        }))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        put_long(2, &mut out);
        for text in [SCHEMA_KEY, self.schema.as_bytes(), CODEC_KEY, self.codec.name().as_bytes()] {
            put_bytes(text, &mut out);
        }
        put_long(0, &mut out);
        out.extend(self.marker);
        out
    }

    /// A block of `count` records whose encodings are `data`.
    pub fn block(&self, count: u64, data: &[u8]) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        put_long(count as i64, &mut out);
        put_bytes(&self.codec.compress(data)?, &mut out);
        out.extend(self.marker);
        Ok(out)
    }

    /// Lists the blocks from the byte `start` on. It is `None` if the last is not whole.
    pub fn list_blocks(&self, file: &File, mut start: u64, len: u64) -> Result<Option<Groups>> {
        let mut groups = Groups::default();
        let read_ahead = |from: u64, bytes: u64| read_range(file, from..len.min(from + bytes));
        let mut ahead = read_ahead(start, MAX_BLOCK_START_BYTES)?;
        while start < len {
            let cursor = &mut Cursor::new(&ahead);
            let (count, size) = match cursor.long().and_then(|count| Ok((count, cursor.long()?))) {
                Err(Damage::CutShort) => return Ok(None),
                Ok((count @ 0.., size @ 0..)) if count.max(size) as usize <= MAX_BLOCK_BYTES => {
                    (count as u64, size as u64)
                }
                _ => {
                    let limit = MAX_BLOCK_BYTES >> 20;
                    return Err(damaged(format!(
                        "the block at byte {start} claims over {limit} MiB"
                    )));
                }
            };
            let data_end = start + (ahead.len() - cursor.rest.len()) as u64 + size;
            let end = data_end + MARKER_BYTES as u64;
            if end > len {
                return Ok(None);
            }
            ahead = read_ahead(data_end, MARKER_BYTES as u64 + MAX_BLOCK_START_BYTES)?;
            if !ahead.drain(..MARKER_BYTES).eq(self.marker) {
                return Err(damaged(format!(
                    "the block at byte {start} does not end where it says"
                )));
            }
            groups.push(start..end, count);
            start = end;
        }
        Ok(Some(groups))
    }
}
