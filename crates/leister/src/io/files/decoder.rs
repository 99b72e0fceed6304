//! What a file format is: it finds a file's layout from its start, and then decodes pieces of it.

use super::framing::{Framing, is_between_json, json_spans, line_spans};
use super::spelling::Habits;
use super::text_line::{self, BOM, MAX_LINE_BYTES, TOO_LONG};
use crate::codec::Record;
use crate::error::{Error, Result};
use crate::io::Emitter;
use serde::{Deserialize, Serialize};
use std::io::Read;
use std::path::Path;

/// A piece gives up on a short cut that has missed this many more records than it has read.
const MAX_MISSES: u32 = 32;

/// A format that files can be read in. It is no part of the public API.
pub trait Decoder: Send + Sync + 'static {
    /// What it emits.
    type Record: Record;

    /// The file's layout, or `None` if only more of it can tell. A final sample must get one.
    fn detect(&self, sample: &Sample) -> Result<Option<Layout>>;

    /// Emits, rejects or marks each record.
    fn decode(&self, piece: &Piece, out: &mut Emitter<Self::Record>) -> Result<()>;

    /// For a binary format: the file's records as text.
    fn unpack(&self, file: &std::fs::File) -> std::io::Result<Option<Box<dyn Read + Send>>> {
        let _ = file;
        Ok(None)
    }
}

/// What was found out about one file. It is kept with the file's position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// The bytes before the first record: a byte order mark, a title and a header.
    pub start: u64,
    /// What sets the records apart.
    pub framing: Framing,
    /// Whether a record that is not UTF-8 may be Windows-1252.
    pub western: bool,
    /// The names of the columns, if the file gives them.
    pub header: Vec<String>,
    /// Whether a space follows each delimiter, which is then no part of any field.
    pub spaced: bool,
    /// How it writes numbers and dates.
    pub habits: Habits,
}

/// The start of a file, without its byte order mark.
#[derive(Debug)]
pub struct Sample<'a> {
    /// It may end inside a record.
    pub bytes: &'a [u8],
    /// The file.
    pub path: &'a Path,
    /// Whether more could be had right now.
    pub has_more: bool,
    /// Whether no more will be offered.
    pub is_final: bool,
}

/// Offers `format` more and more of the file. `head` gives at least as many bytes as it is asked
/// for, if there are that many, and says whether the file has ended for good.
pub(super) fn detect<F: Decoder>(
    format: &F,
    path: &Path,
    mut head: impl FnMut(usize) -> Result<(Vec<u8>, bool)>,
) -> Result<Option<Layout>> {
    let mut size = 64 << 10;
    loop {
        let (all, has_ended) = head(size)?;
        let (is_full, is_largest) = (all.len() >= size, size as u64 >= TOO_LONG / 2);
        let at_start = |error: Error| error.at(format_args!("{}:1", super::listing::show(path)));
        text_line::check_start(&all).map_err(at_start)?;
        if BOM.as_bytes().starts_with(&all) && !has_ended {
            return Ok(None);
        }
        let bytes = all.strip_prefix(BOM.as_bytes()).unwrap_or(&all);
        let is_final = if is_full { is_largest } else { has_ended };
        let sample = Sample { bytes, path, has_more: is_full && !is_largest, is_final };
        match format.detect(&sample).map_err(at_start)? {
            Some(mut layout) => {
                layout.start += (all.len() - bytes.len()) as u64;
                layout.western &= !text_line::shows_utf8(&all);
                return Ok(Some(layout));
            }
            None if sample.has_more => size *= 16,
            None => return Ok(None),
        }
    }
}

/// Some whole records of a file.
#[derive(Debug)]
pub struct Piece<'a> {
    pub(super) bytes: &'a [u8],
    /// The file.
    pub path: &'a Path,
    /// Its layout.
    pub layout: &'a Layout,
    /// Whether the first of these records is the file's first.
    pub is_first: bool,
}

/// A record is not of the simple kind that a short cut reads, or is not right.
#[derive(Clone, Copy, Debug)]
pub struct Miss;

impl std::fmt::Display for Miss {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the record is not simple")
    }
}

impl std::error::Error for Miss {}

impl serde::de::Error for Miss {
    fn custom<T>(_: T) -> Self {
        Self
    }
}

impl Piece<'_> {
    /// Gives `decode` the text of each line or JSON object, and rejects those that are not text.
    /// It returns whether it has emitted a record.
    #[inline]
    pub fn each_text<T>(
        &self,
        out: &mut Emitter<T>,
        mut decode: impl FnMut(&str, &mut Emitter<T>) -> Result<bool>,
    ) {
        let text = simdutf8::basic::from_utf8(self.bytes).ok();
        if self.layout.framing == Framing::Json {
            json_spans(self.bytes).all(|record| self.take(text, record, out, &mut decode));
            return;
        }
        for span in line_spans(self.bytes) {
            if !self.take(text, (span, true), out, &mut decode) {
                break;
            }
        }
    }

    /// As `each_text`, with a short cut to try first. That gets the text from a record's start on,
    /// and gives the record and its length.
    #[inline]
    pub fn each_json<T>(
        &self,
        out: &mut Emitter<T>,
        mut short_cut: impl FnMut(&str) -> Result<(T, usize), Miss>,
        mut decode: impl FnMut(&str, &mut Emitter<T>) -> Result<bool>,
    ) {
        let Ok(text) = simdutf8::basic::from_utf8(self.bytes) else {
            return self.each_text(out, decode);
        };
        let is_lines = self.layout.framing != Framing::Json;
        let (bytes, mut start, mut misses) = (self.bytes, 0, 0_u32);
        while start < bytes.len() && !out.has_failed() {
            if !is_lines {
                start += bytes[start..].iter().take_while(|it| is_between_json(it)).count();
            }
            if misses < MAX_MISSES
                && let Ok((record, length)) = short_cut(&text[start..])
                && length < MAX_LINE_BYTES
                && let Some(ending) = match bytes[start + length..] {
                    [b'\n', ..] => Some(1),
                    [b'\r', b'\n', ..] => Some(2),
                    _ => (!is_lines).then_some(0),
                }
            {
                out.emit(record);
                (start, misses) = (start + length + ending, misses.saturating_sub(1));
                continue;
            }
            let next = match is_lines {
                true => line_spans(&bytes[start..]).next().map(|span| (span, true)),
                false => json_spans(&bytes[start..]).next(),
            };
            let Some((span, is_whole)) = next else { return };
            self.take(
                Some(text),
                (start + span.start..start + span.end, is_whole),
                out,
                &mut decode,
            );
            (start, misses) = (start + span.end + usize::from(is_lines), misses + 1);
        }
    }

    /// Decodes one record, and says whether to go on. `text` is the whole piece, if that is UTF-8.
    #[inline(always)]
    fn take<T>(
        &self,
        text: Option<&str>,
        (span, is_whole): (std::ops::Range<usize>, bool),
        out: &mut Emitter<T>,
        decode: &mut impl FnMut(&str, &mut Emitter<T>) -> Result<bool>,
    ) -> bool {
        let line = match text {
            _ if !is_whole => Err(Error::input("the file ends inside this record").firm()),
            Some(text) => Ok(text[span].into()),
            None => text_line::decode(&self.bytes[span], self.layout.western),
        };
        match line.and_then(|line| decode(text_line::trim(&line)?, out)) {
            Ok(true) => {}
            Ok(false) => out.mark(),
            Err(error) => out.reject(error),
        }
        !out.has_failed()
    }
}
