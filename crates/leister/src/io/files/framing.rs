//! Where one record ends and the next begins.

use super::text_line::TOO_LONG;
use memchr::{memchr, memchr2};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What sets a file's records apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Framing {
    /// Every newline ends a record.
    #[default]
    Lines,
    /// CSV with this delimiter. A newline between quotes ends nothing.
    Csv(u8),
    /// JSON objects of any number of lines, perhaps in an array.
    Json,
}

impl Framing {
    /// The end of the first record that reaches `at_least` bytes into `block`, which starts one.
    pub(super) fn record_end(self, block: &[u8], at_least: usize) -> Option<usize> {
        match self {
            Self::Lines => {
                let from = at_least.saturating_sub(1);
                Some(from + memchr(b'\n', &block[from..])? + 1)
            }
            Self::Csv(delimiter) => csv_record_end(block, at_least, delimiter).ok(),
            Self::Json => json_spans(block)
                .find(|(span, _)| span.end >= at_least)
                .and_then(|(span, is_whole)| is_whole.then_some(span.end)),
        }
    }

    pub(super) fn record_ends(self, block: &[u8]) -> impl Iterator<Item = usize> {
        let after = move |&start: &usize| Some(start + self.record_end(&block[start..], 0)?);
        std::iter::successors(Some(0), after).skip(1)
    }

    /// How much of `block` to take when no record reaches the size wanted: the whole records or
    /// else, if nothing will follow or it is too long to wait for, the one that is unfinished.
    pub(super) fn last_end(self, block: &[u8], is_last: bool) -> usize {
        let takes_all = is_last || block.len() as u64 >= TOO_LONG;
        self.record_ends(block).last().unwrap_or(if takes_all { block.len() } else { 0 })
    }

    /// Whether `rest` holds no part of a record.
    pub(super) fn is_filler(self, rest: &[u8]) -> bool {
        rest.is_empty() || (self == Self::Json && rest.iter().all(is_between_json))
    }

    /// Where each record lies, without its line ending.
    pub(super) fn spans(self, bytes: &[u8]) -> Vec<Range<usize>> {
        let trim =
            |span: Range<usize>| span.start..span.end - usize::from(bytes[span].ends_with(b"\r"));
        match self {
            Self::Lines => line_spans(bytes).map(trim).collect(),
            Self::Csv(delimiter) => csv_spans(bytes, delimiter),
            Self::Json => json_spans(bytes).map(|(span, _)| span).collect(),
        }
    }
}

#[inline]
pub(super) fn line_spans(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let unended = (!bytes.is_empty() && !bytes.ends_with(b"\n")).then_some(bytes.len());
    let ends = memchr::memchr_iter(b'\n', bytes).chain(unended);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
}

pub(super) fn csv_reader(bytes: &[u8], delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(delimiter).from_reader(bytes)
}

/// As `record_end`. If there is none, says whether the block ends between quotes.
pub(super) fn csv_record_end(block: &[u8], at_least: usize, delimiter: u8) -> Result<usize, bool> {
    let newline_from = |from: usize| memchr(b'\n', &block[from..]).map(|at| from + at);
    let (mut from, mut newline) = (0, newline_from(at_least.saturating_sub(1)));
    while let Some(quote) = memchr(b'"', &block[from..newline.unwrap_or(block.len())]) {
        let before = &block[..from + quote];
        from += quote + 1;
        // A quote means something only at the start of a field.
        if before.last().is_none_or(|byte| [delimiter, b'\n', b'\r'].contains(byte)) {
            from += memchr(b'"', &block[from..]).ok_or(true)? + 1;
            while block.get(from) == Some(&b'"') {
                from += memchr(b'"', &block[from + 1..]).ok_or(true)? + 2;
            }
            if newline.is_some_and(|newline| newline < from) {
                newline = newline_from(from);
            }
        }
    }
    newline.map(|at| at + 1).ok_or(false)
}

fn csv_spans(bytes: &[u8], delimiter: u8) -> Vec<Range<usize>> {
    let (mut rows, mut row) = (csv_reader(bytes, delimiter), csv::ByteRecord::new());
    let (is_ending, mut start) = (|byte: &&u8| matches!(byte, b'\r' | b'\n'), 0);
    let mut spans = Vec::new();
    while let Ok(true) = rows.read_byte_record(&mut row) {
        let end = rows.position().byte() as usize;
        start += bytes[start..end].iter().take_while(is_ending).count();
        spans.push(start..end - bytes[start..end].iter().rev().take_while(is_ending).count());
        start = end;
    }
    spans
}

pub(super) fn is_between_json(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || b",[]".contains(byte)
}

/// Each object, and whether it is closed. Anything else up to the next comma or newline also
/// counts as a record, for the decoder to refuse.
pub(super) fn json_spans(bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, bool)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        let start = from + bytes[from..].iter().position(|byte| !is_between_json(byte))?;
        let len = match bytes[start] {
            b'{' => json_extent(&bytes[start..]).0,
            _ => memchr2(b',', b'\n', &bytes[start..]),
        };
        from = len.map_or(bytes.len(), |len| start + len);
        Some((start..from, len.is_some()))
    })
}

/// The length of the object or array that `bytes` start with, if it is closed, and its depth.
pub fn json_extent(bytes: &[u8]) -> (Option<usize>, usize) {
    let (mut at, mut depth, mut deepest) = (0, 0usize, 0);
    while let Some(&byte) = bytes.get(at) {
        at += 1;
        match byte {
            b'{' | b'[' => (depth, deepest) = (depth + 1, deepest.max(depth + 1)),
            b'}' | b']' if depth <= 1 => return (Some(at), deepest),
            b'}' | b']' => depth -= 1,
            b'"' => loop {
                match bytes.get(at..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
                    Some(found) if bytes[at + found] == b'\\' => at += found + 2,
                    Some(found) => break at += found + 1,
                    None => return (None, deepest),
                }
            },
            _ => {}
        }
    }
    (None, deepest)
}
