//! What a file format is: it finds a file's layout from its start, and then decodes pieces of it.

use super::framing::{Framing, json_spans, line_spans};
use super::spelling::Habits;
use super::text_line::{self, BOM, TOO_LONG};
use crate::codec::Record;
use crate::error::{Error, Result};
use crate::io::Emitter;
use serde::{Deserialize, Serialize};
use std::io::Read;
use std::path::Path;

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

impl Piece<'_> {
    /// Gives `decode` the text of each line or JSON object, and rejects those that are not text.
    /// It returns whether it has emitted a record.
    #[inline]
    pub fn each_text<T>(
        &self,
        out: &mut Emitter<T>,
        mut decode: impl FnMut(&str, &mut Emitter<T>) -> Result<bool>,
    ) {
        let text = simdutf8::basic::from_utf8(self.bytes);
        let mut take = |span: std::ops::Range<usize>, is_whole: bool| {
            let decoded = match text {
                _ if !is_whole => Err(Error::input("the file ends inside this record").firm()),
                Ok(text) => text_line::trim(&text[span]).and_then(|line| decode(line, out)),
                Err(_) => text_line::decode(&self.bytes[span], self.layout.western)
                    .and_then(|line| decode(text_line::trim(&line)?, out)),
            };
            match decoded {
                Ok(true) => {}
                Ok(false) => out.mark(),
                Err(error) => out.reject(error),
            }
            !out.has_failed()
        };
        match self.layout.framing {
            Framing::Json => json_spans(self.bytes).all(|(span, is_whole)| take(span, is_whole)),
            _ => line_spans(self.bytes).all(|span| take(span, true)),
        };
    }
}
