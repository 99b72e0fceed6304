//! What counts as a line of text, and what to say about one that does not.

use crate::error::{Error, Result};

pub(crate) const BOM: &str = "\u{feff}";
pub(crate) const MAX_LINE_BYTES: usize = 16 << 20;
/// The longest line with a byte order mark and CRLF, and one byte more.
pub(crate) const TOO_LONG: u64 = MAX_LINE_BYTES as u64 + 6;

/// One line without its ending or, if it is the `first`, a byte order mark.
pub(crate) fn decode(bytes: &[u8], first: bool) -> Result<&str> {
    if first {
        check_start(bytes)?;
    }
    let line = str::from_utf8(bytes).map_err(|_| not_utf8(bytes))?;
    let line = line.strip_prefix(BOM).filter(|_| first).unwrap_or(line);
    trim(line.strip_suffix('\n').unwrap_or(line))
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
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => "the file is UTF-16; save it as UTF-8",
        [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'P', b'K', 3, 4, ..] => {
            "the file is compressed; unpack it, or leave it out with a glob such as '*.log'"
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
pub(crate) fn shorten(text: &str) -> String {
    const ENDS: usize = 80;
    if text.len() <= 2 * ENDS {
        return text.to_owned();
    }
    let (head, tail) = (text.floor_char_boundary(ENDS), text.ceil_char_boundary(text.len() - ENDS));
    format!("{}…{}", &text[..head], &text[tail..])
}
