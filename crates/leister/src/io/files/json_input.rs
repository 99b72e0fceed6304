//! Reading JSON into the job's types.

use super::csv_input::Columns;
use super::decoder::{Decoder, Layout, Piece, Sample};
use super::flat_json::FlatNames;
use super::framing::{Framing, json_extent};
use super::spelling::{self, CellKind, Evidence};
use super::{flat_serde, text_line};
use crate::codec::Record;
use crate::error::{Error, Result};
use crate::io::Emitter;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;

/// A record is parsed again for each value that is spelt as a string, so their number is limited.
const MAX_RESPELT: usize = 256;

/// The format of [`read_json_lines`](super::read_json_lines).
#[derive(Debug)]
pub struct JsonRecords<T>(pub(super) PhantomData<fn() -> T>);

/// The layout of a file of JSON. Unless the job `wants_objects`, an array that fits on a line is
/// one record. The members that are `dated` show the order of day and month.
pub fn detect_json(sample: &Sample, wants_objects: bool, dated: &[String]) -> Option<Layout> {
    let bytes = sample.bytes.trim_ascii_start();
    let first_line = bytes.split(|&byte| byte == b'\n').next().unwrap_or_default().trim_ascii();
    let is_line_whole = first_line.len() < bytes.trim_ascii_end().len() || sample.is_final;
    let is_multiline = match (bytes.first(), bytes.get(1..).and_then(|it| it.trim_ascii().first()))
    {
        (Some(b'['), Some(b'{' | b']')) if wants_objects => true,
        (Some(b'['), Some(b'{')) => is_line_whole && json_extent(first_line).0.is_none(),
        (Some(b'{'), Some(_)) => first_line == b"{",
        (None | Some(b'[' | b'{'), None) if !sample.is_final => return None,
        _ => false,
    };
    let mut evidence = Evidence::default();
    let parts =
        Vec::from_iter(sample.bytes.split(|&byte| byte == b'"').filter(|_| !dated.is_empty()));
    for member in parts
        .windows(3)
        .filter(|it| it[1].trim_ascii_start().starts_with(b":") && !it[1].contains(&b','))
    {
        if let (true, Ok(text)) =
            (dated.iter().any(|it| it.as_bytes() == member[0]), str::from_utf8(member[2]))
        {
            evidence.note(text, CellKind::Date);
        }
    }
    let (habits, wants_more) = evidence.habits(b';');
    let framing = if is_multiline { Framing::Json } else { Framing::Lines };
    let layout = Layout { framing, western: true, habits, ..Layout::default() };
    Some(layout).filter(|_| !(wants_more && sample.has_more))
}

impl<T: Record + DeserializeOwned> Decoder for JsonRecords<T> {
    type Record = T;

    fn detect(&self, sample: &Sample) -> Result<Option<Layout>> {
        Ok(detect_json(sample, !Columns::of::<T>().names.is_empty(), &[]))
    }

    fn decode(&self, piece: &Piece, out: &mut Emitter<T>) -> Result<()> {
        let mut names = FlatNames::default();
        piece.each_json(
            out,
            |text| flat_serde::read(text, &mut names),
            |text, out| {
                match serde_json::from_str(text) {
                    Ok(record) => out.emit(record),
                    Err(_) if text.trim_ascii().is_empty() => return Ok(false),
                    Err(error) => out.emit(respell(text, error)?),
                }
                Ok(true)
            },
        );
        Ok(())
    }
}

/// Takes the quotes off each string that stands where the type has a number or a truth value.
#[cold]
fn respell<T: DeserializeOwned>(record: &str, mut error: serde_json::Error) -> Result<T> {
    let mut text = record.to_owned();
    for _ in 0..MAX_RESPELT {
        let message = error.to_string();
        let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
        let end = lines.map(str::len).sum::<usize>() + error.column();
        let quoted = text.get(..end).and_then(|it| it.strip_suffix('"')?.rsplit_once('"'));
        let plain = quoted.filter(|_| message.starts_with("invalid type: string")).and_then(
            |(before, cell)| match cell {
                _ if spelling::is_missing(cell) => Some((before.len(), "null".into())),
                _ if message.contains("expected a boolean") => {
                    Some((before.len(), spelling::boolean(cell)?.to_string()))
                }
                _ => Some((
                    before.len(),
                    spelling::plain_number(cell, (!cell.contains(',')).then_some(false)).ok()?,
                )),
            },
        );
        let Some((start, plain)) = plain else { break };
        // Padded, so that an error further on has the place that it has in the file.
        let plain = format!("{plain:<width$}", width = end - start);
        text.replace_range(start..end, &plain);
        match serde_json::from_str(&text) {
            Ok(record) => return Ok(record),
            Err(next) => error = next,
        }
    }
    Err(explain_json(&error, record))
}

/// Why `record` is not the JSON that was expected.
#[cold]
pub fn explain_json(error: &serde_json::Error, record: &str) -> Error {
    let text = error.to_string();
    let problem = text.rsplit_once(" at line ").map_or(&*text, |(problem, _)| problem);
    let rest = record.get(error.column().saturating_sub(1)..).filter(|_| error.line() == 1);
    let hint = match rest.unwrap_or_default() {
        rest if rest.starts_with("NaN") || rest.starts_with("Infinity") => {
            "; JSON has no NaN or Infinity, so write null or a string"
        }
        _ if error.is_eof() || record.starts_with('[') => "; each line must hold one whole record",
        _ if error.is_syntax() && error.column() <= 2 && !record.starts_with('{') => {
            "; check that the file is JSON"
        }
        _ => "",
    };
    let line = match error.line() {
        0 | 1 => String::new(),
        line => format!("line {line} of the record, "),
    };
    Error::input(format!("{line}byte {}: {}{hint}", error.column(), text_line::shorten(problem)))
}
