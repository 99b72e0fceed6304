//! The formats that have one record in each line: text and JSON.

use super::input::{Decoder, Piece};
use super::text_line;
use crate::codec::Record;
use crate::error::{Error, Result};
use crate::io::Emitter;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;
use std::ops::Range;

/// The format of [`lines`](super::lines).
#[derive(Debug)]
pub struct Lines(pub(super) ());

/// The format of [`read_json_lines`](super::read_json_lines).
#[derive(Debug)]
pub struct JsonRecords<T>(pub(super) PhantomData<fn() -> T>);

#[inline]
fn line_spans(bytes: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let unended = (!bytes.is_empty() && !bytes.ends_with(b"\n")).then_some(bytes.len());
    let ends = memchr::memchr_iter(b'\n', bytes).chain(unended);
    ends.scan(0, |start, end| Some(std::mem::replace(start, end + 1)..end))
}

fn trimmed_spans(bytes: &[u8]) -> Vec<Range<usize>> {
    let trim =
        |span: Range<usize>| span.start..span.end - usize::from(bytes[span].ends_with(b"\r"));
    line_spans(bytes).map(trim).collect()
}

/// Gives `decode` each line without its ending, and rejects those that are not text.
#[inline]
fn each_line<T>(
    bytes: &[u8],
    out: &mut Emitter<T>,
    mut decode: impl FnMut(&str, &mut Emitter<T>) -> Result<()>,
) {
    let text = simdutf8::basic::from_utf8(bytes);
    for span in line_spans(bytes) {
        let line = match text {
            Ok(text) => text_line::trim(&text[span]),
            Err(_) => text_line::decode(&bytes[span], false),
        };
        if let Err(error) = line.and_then(|line| decode(line, out)) {
            out.reject(error);
            if out.has_failed() {
                return;
            }
        }
    }
}

impl Decoder for Lines {
    type Record = String;

    fn decode(&self, piece: &Piece, out: &mut Emitter<String>) -> Result<()> {
        each_line(piece.bytes, out, |line, out| {
            out.emit_reusing(|record| line.clone_into(record));
            Ok(())
        });
        Ok(())
    }

    fn spans(&self, piece: &Piece) -> Vec<Range<usize>> {
        trimmed_spans(piece.bytes)
    }
}

impl<T: Record + DeserializeOwned> Decoder for JsonRecords<T> {
    type Record = T;

    fn decode(&self, piece: &Piece, out: &mut Emitter<T>) -> Result<()> {
        each_line(piece.bytes, out, |line, out| {
            match parse_json(line) {
                Ok(record) => out.emit(record),
                Err(_) if line.trim_ascii().is_empty() => out.mark(),
                Err(error) => return Err(error),
            }
            Ok(())
        });
        Ok(())
    }

    fn spans(&self, piece: &Piece) -> Vec<Range<usize>> {
        trimmed_spans(piece.bytes)
    }
}

#[inline]
fn parse_json<T: DeserializeOwned>(line: &str) -> Result<T> {
    serde_json::from_str(line).map_err(|error| {
        let text = error.to_string();
        let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
        let hint = match error.is_eof() || line.starts_with('[') {
            true => "; each line must hold one whole record",
            false => "",
        };
        Error::input(format!("byte {}: {}{hint}", error.column(), text_line::shorten(problem)))
    })
}
