//! What counts as a line of text, and what to say about one that does not.

use crate::error::{Error, Result};
use std::borrow::Cow;

pub(crate) const BOM: &str = "\u{feff}";
pub(crate) const MAX_LINE_BYTES: usize = 16 << 20;
/// The longest line with a byte order mark and CRLF, and one byte more.
pub(crate) const TOO_LONG: u64 = MAX_LINE_BYTES as u64 + 6;

/// Bytes as text: UTF-8 or, if they may be `western` and look it, Windows-1252.
pub(crate) fn decode(bytes: &[u8], western: bool) -> Result<Cow<'_, str>> {
    // Other encodings, and noise, have bytes that it hardly uses, or many high ones in a row.
    let is_odd = |byte: &u8| matches!(byte, 0..9 | 0x81 | 0x8d | 0x8f | 0x90 | 0x9d | 0xfe | 0xff);
    let is_dense = |run: &[u8]| run.iter().all(|byte| !byte.is_ascii());
    match str::from_utf8(bytes) {
        Ok(text) => Ok(text.into()),
        Err(_) if !western || bytes.iter().any(is_odd) || bytes.windows(4).any(is_dense) => {
            Err(not_utf8(bytes))
        }
        Err(_) => Ok(encoding_rs::WINDOWS_1252.decode_without_bom_handling(bytes).0),
    }
}

/// Whether the first character that is not ASCII is UTF-8.
pub(crate) fn shows_utf8(bytes: &[u8]) -> bool {
    bytes.utf8_chunks().next().is_some_and(|chunk| !chunk.valid().is_ascii())
}

/// Takes a line without its newline, and removes the rest of its ending.
#[inline]
pub(crate) fn trim(line: &str) -> Result<&str> {
    let line = line.strip_suffix('\r').unwrap_or(line);
    if line.len() > MAX_LINE_BYTES { Err(too_long()) } else { Ok(line) }
}

/// The rest of such a line is never read, so it cannot be set aside.
#[cold]
pub(crate) fn too_long() -> Error {
    Error::input(format!(
        "the line is over the limit of {} MiB; break it up, or leave this file out",
        MAX_LINE_BYTES >> 20
    ))
    .firm()
}

/// Refuses a file that is not text at all, by its first bytes.
pub(crate) fn check_start(bytes: &[u8]) -> Result<()> {
    let problem = match bytes {
        [b'P', b'K', 3, 4, ..] => {
            "the file is a ZIP archive or a workbook; unpack it, or save it as CSV"
        }
        [0xd0, 0xcf, 0x11, 0xe0, ..] => "the file is a workbook; save it as CSV",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "the file is Parquet, not text",
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] => {
            "the file is compressed with xz or bzip2; unpack it, or use gzip or zstd"
        }
        _ => return Ok(()),
    };
    Err(Error::input(problem).firm())
}

/// Why a line is not UTF-8.
pub(crate) fn not_utf8(line: &[u8]) -> Error {
    if line.len() > MAX_LINE_BYTES {
        return too_long();
    }
    let column = str::from_utf8(line).err().map_or(0, |error| error.valid_up_to()) + 1;
    Error::input(format!(
        "byte {column} of the line is not valid UTF-8; fix the line, or save the file as UTF-8"
    ))
}

/// Keeps a message that quotes the input short.
pub fn shorten(text: &str) -> String {
    const ENDS: usize = 80;
    if text.len() <= 2 * ENDS {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(ENDS), text.ceil_char_boundary(text.len() - ENDS));
    format!("{}…{}", &text[..head], &text[tail..])
}
