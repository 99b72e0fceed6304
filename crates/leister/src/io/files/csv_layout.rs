//! CSV as people save it: finding the delimiter and the header, and going through the rows.

use super::decoder::{Layout, Miss, Piece, Sample};
use super::framing::{Framing, csv_reader, csv_record_end};
use super::plain_csv::PlainRow;
use super::spelling::{CellKind, Evidence};
use super::text_line::{self, MAX_LINE_BYTES};
use crate::error::{Error, Result};
use crate::io::Emitter;
use csv::ByteRecord;

/// How many rows are searched for a header, and compared to choose a delimiter.
const FIRST_ROWS: usize = 30;
const DELIMITERS: &[u8] = b",;\t|";

/// The columns that a job expects, and what it has been told of its files.
#[derive(Clone, Debug, Default)]
pub struct CsvColumns {
    /// Empty if they have none.
    pub names: Vec<String>,
    /// Empty if their number is not known.
    pub kinds: Vec<CellKind>,
    /// `None` has it detected.
    pub delimiter: Option<u8>,
    /// Whether each file has a header. `None` has it detected.
    pub header: Option<bool>,
    /// How the job can be given a delimiter, for errors.
    pub delimiter_option: &'static str,
    /// How it can be told that there is no header.
    pub no_header_option: &'static str,
}

/// A row of the sample, and where it ends.
type Row = (Vec<String>, usize);

/// What is compared of a column's name: `User ID` is `user_id`.
fn letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| !c.is_whitespace() && !"_-\"".contains(*c)).flat_map(char::to_lowercase)
}

fn has_number(cells: &[String]) -> bool {
    cells.iter().any(|cell| cell.trim_start().starts_with(|c: char| c.is_ascii_digit() || c == '-'))
}

fn filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// The sample's whole rows from `start` on, but for the blank ones.
fn rows<'a>(sample: &Sample<'a>, start: usize, delimiter: u8) -> impl Iterator<Item = Row> + 'a {
    let bytes = &sample.bytes[start..];
    let whole = Framing::Csv(delimiter).record_ends(bytes).last().unwrap_or(0);
    let bytes = if sample.is_final { bytes } else { &bytes[..whole] };
    let (mut reader, mut row) = (csv_reader(bytes, delimiter), ByteRecord::new());
    let all = std::iter::from_fn(move || {
        reader.read_byte_record(&mut row).ok().filter(|&found| found)?;
        let text = |cell| text_line::decode(cell, true).unwrap_or("?".into()).into_owned();
        let end = reader.position().byte() as usize;
        let newline = usize::from(bytes[..end].ends_with(b"\r") && bytes.get(end) == Some(&b'\n'));
        Some((Vec::from_iter(row.iter().map(text)), start + end + newline))
    });
    all.filter(|(cells, _)| filled(cells) > 0)
}

impl CsvColumns {
    /// For each of the job's columns, its place in `header`.
    pub fn places(&self, header: &[String]) -> Vec<Option<usize>> {
        let place = |name: &String| {
            let is_near = |it: &String| !self.names.contains(it) && letters(it).eq(letters(name));
            header.iter().position(|it| it == name).or_else(|| header.iter().position(is_near))
        };
        self.names.iter().map(place).collect()
    }

    /// The row that names most of the columns, if only titles are above it: how many it names, and
    /// its index. Half will do for a first row that has them in their places, and no number.
    fn find_header(&self, rows: &[Row]) -> Option<(usize, usize)> {
        let (all, named) =
            (self.names.len(), |cells: &[String]| self.places(cells).iter().flatten().count());
        let is_header = |at: usize, cells: &[String]| {
            let in_place = self
                .places(cells)
                .iter()
                .enumerate()
                .filter(|(own, place)| **place == Some(*own))
                .count();
            2 * named(cells) > all
                || (at == 0 && all > 0 && 2 * in_place == all && !has_number(cells))
        };
        let at = (0..rows.len()).find(|&at| is_header(at, &rows[at].0))?;
        let header = &rows[at].0;
        // A title can have as many commas as a short header.
        let is_title = |(cells, _): &Row| {
            filled(cells) < filled(header) || (at == 1 && all > 1 && named(header) == all)
        };
        (self.header != Some(false) && rows[..at].iter().all(is_title)).then(|| (named(header), at))
    }

    /// Where a row that looks like a header could also be a record whose text equals those names.
    fn number_in_place_of_name(&self, cells: &[String]) -> Option<usize> {
        let (places, is_text) =
            (self.places(cells), |at| self.kinds.get(at) == Some(&CellKind::Text));
        let mut columns = places.iter().enumerate();
        let may_be_record =
            cells.len() == places.len() && places.iter().flatten().all(|&at| is_text(at));
        let found = columns
            .find(|&(at, place)| may_be_record && place.is_none() && has_number(&cells[at..=at]));
        found.map(|(at, _)| at)
    }

    /// How many rows have as many cells as the job has columns.
    fn fitting(&self, rows: &[Row]) -> usize {
        let fits = |cells: &[String]| match self.kinds.len() {
            0 => cells.len() > 1,
            count => cells.get(count..).is_some_and(|extra| filled(extra) == 0),
        };
        rows.iter().filter(|(cells, _)| fits(cells)).count()
    }

    /// The layout of a file that starts with `sample`.
    pub fn detect(&self, sample: &Sample) -> Result<Option<Layout>> {
        // Excel's own way to name the delimiter.
        let (mut start, named) = match sample.bytes {
            [b's', b'e', b'p', b'=', delimiter, b'\n', ..] => (6, Some(*delimiter)),
            [b's', b'e', b'p', b'=', delimiter, b'\r', b'\n', ..] => (7, Some(*delimiter)),
            _ => (0, None),
        };
        let given = self.delimiter.or(named);
        let choices = if given.is_some() { given.as_slice() } else { DELIMITERS };
        let tried = Vec::from_iter(choices.iter().map(|&delimiter| {
            let rows = Vec::from_iter(rows(sample, start, delimiter).take(FIRST_ROWS));
            (self.find_header(&rows), self.fitting(&rows), delimiter, rows)
        }));
        let score = |header: &Option<(usize, usize)>, fitting: usize, rows: &[Row]| match header {
            Some((named, at)) => (*named, rows[*at].0.len()),
            None => (0, if self.kinds.len() == 1 { 1 } else { fitting }),
        };
        let best = tried.iter().rev().max_by_key(|it| score(&it.0, it.1, &it.3));
        let Some((header, fitting, delimiter, first_rows)) = best else { return Ok(None) };
        if header.is_none() && *fitting == 0 && first_rows.len() < FIRST_ROWS && !sample.is_final {
            return Ok(None);
        }
        let rival = tried[1..].iter().find(|it| it.1 == *fitting && it.1 > 0);
        if let (None, b',', Some(rival)) = (header, delimiter, rival)
            && self.kinds.len() != 1
            && rival.3.iter().flat_map(|(cells, _)| cells).all(|cell| has_only_decimal_commas(cell))
        {
            return Err(Error::input(format!(
                "the fields may be separated by commas, or by {:?} with decimal commas; add a \
                 header, or {}",
                char::from(rival.2),
                self.delimiter_option
            )));
        }

        if let (None, None, Some((cells, _))) = (header, self.header, first_rows.first())
            && let Some(at) = self.places(cells).into_iter().flatten().next()
            && !has_number(cells)
        {
            return Err(Error::input(format!(
                "the first row has the name {:?}, but not most of {:?}; if it is a header, rename its \
                 columns or the job's, and if not, {}",
                cells[at], self.names, self.no_header_option
            )));
        }

        if let (Some((_, 0)), None, Some((cells, _))) = (header, self.header, first_rows.first())
            && let Some(at) = self.number_in_place_of_name(cells)
        {
            return Err(Error::input(format!(
                "the first row has most of {:?}, but the number {} in place of {:?}; if it is a \
                 header, name that column in it, and if not, {}",
                self.names, cells[at], self.names[at], self.no_header_option
            )));
        }

        let mut layout =
            Layout { framing: Framing::Csv(*delimiter), western: true, ..Layout::default() };
        let at = header.map(|(_, at)| at).or((self.header == Some(true)).then_some(0));
        if let Some((cells, end)) = at.and_then(|at| first_rows.get(at)) {
            layout.spaced = cells.len() > 1 && cells[1..].iter().all(|it| it.starts_with(' '));
            let name = |cell: &String| {
                if layout.spaced { cell.trim().trim_matches('"') } else { cell.trim() }.to_owned()
            };
            layout.header = cells.iter().map(name).collect();
            start = *end;
            self.refuse_twins(&layout.header)?;
        }
        let (places, mut evidence) = (self.places(&layout.header), Evidence::default());
        let by_name = places.iter().any(Option::is_some);
        for (cells, _) in rows(sample, start, *delimiter) {
            for (at, &kind) in self.kinds.iter().enumerate() {
                let place = if by_name { places.get(at).copied().flatten() } else { Some(at) };
                place.and_then(|at| cells.get(at)).inspect(|cell| evidence.note(cell, kind));
            }
        }
        let (habits, wants_more) = evidence.habits(*delimiter);
        (layout.start, layout.habits) = (start as u64, habits);
        Ok(Some(layout).filter(|_| !(wants_more && sample.has_more)))
    }

    fn refuse_twins(&self, header: &[String]) -> Result<()> {
        let mut used = self.places(header).into_iter().flatten();
        match used.find(|&at| header[at + 1..].contains(&header[at])) {
            Some(at) => Err(Error::input(format!(
                "the header has two columns named {:?}; rename one",
                header[at]
            ))),
            None => Ok(()),
        }
    }
}

fn has_only_decimal_commas(cell: &str) -> bool {
    !cell.contains(',') || super::spelling::plain_number(cell, Some(true)).is_ok()
}

/// Whether text follows a quote that closes a field.
fn has_stray_quote(row: &[u8], delimiter: u8) -> bool {
    let is_edge =
        |byte: Option<&u8>| byte.is_none_or(|it| [delimiter, b'\r', b'\n', b'"'].contains(it));
    let mut is_quoted = false;
    memchr::memchr_iter(b'"', row).any(|at| {
        let closes = is_quoted;
        is_quoted = !closes && is_edge(row[..at].last());
        closes && !is_edge(row.get(at + 1))
    })
}

/// A row without the spaces between its delimiters and its opening quotes, which hide those.
fn unspaced(row: &[u8], delimiter: u8) -> Vec<u8> {
    let (mut plain, mut is_quoted) = (Vec::new(), false);
    for &byte in row {
        is_quoted ^= byte == b'"';
        if byte != b' ' || is_quoted || plain.last() != Some(&delimiter) {
            plain.push(byte);
        }
    }
    plain
}

impl Piece<'_> {
    /// Emits what `decode` makes of each row of CSV that is not blank or the header again. A row
    /// has as many cells as the header or, without one, as `columns` if that is not 0. The first rows go to
    /// `short_cut` instead, until it misses.
    pub fn each_row<T>(
        &self,
        columns: usize,
        out: &mut Emitter<T>,
        short_cut: impl FnMut(&PlainRow) -> Result<T, Miss>,
        mut decode: impl FnMut(&ByteRecord) -> Result<T>,
    ) -> Result<()> {
        let header = &self.layout.header;
        let delimiter = if let Framing::Csv(it) = self.layout.framing { it } else { b',' };
        let count = if header.is_empty() { columns } else { header.len() };
        let taken = self.each_plain_row((count, delimiter), out, short_cut);
        let bytes @ [_, ..] = &self.bytes[taken..] else { return Ok(()) };
        let (mut rows, mut row) = (csv_reader(bytes, delimiter), ByteRecord::new());
        let ends_in_quotes = csv_record_end(bytes, bytes.len(), delimiter) == Err(true);
        let may_be_western = self.layout.western && simdutf8::basic::from_utf8(bytes).is_err();
        let (mut start, mut is_first) = (0, self.is_first && taken == 0 && header.is_empty());
        while rows.read_byte_record(&mut row).map_err(Error::failed)? && !out.has_failed() {
            let end = rows.position().byte() as usize;
            let raw = &bytes[std::mem::replace(&mut start, end)..end];
            if may_be_western && str::from_utf8(raw).is_err() {
                let text = |cell| text_line::decode(cell, true).map(|it| it.into_owned());
                row = row.iter().map(text).collect::<Result<_>>().unwrap_or(row);
            }
            if self.layout.spaced {
                if raw.contains(&b'"') && str::from_utf8(raw).is_ok() {
                    csv_reader(&unspaced(raw, delimiter), delimiter)
                        .read_byte_record(&mut row)
                        .map_err(Error::failed)?;
                }
                row.trim();
            }
            if count > 0 && row.iter().skip(count).all(|cell| cell.trim_ascii().is_empty()) {
                row.truncate(count);
            }
            let decoded = if ends_in_quotes && end == bytes.len() {
                Err(match bytes.len() > MAX_LINE_BYTES {
                    true => {
                        Error::input("a quote in this row is not closed within the limit of 16 MiB")
                            .firm()
                    }
                    false => Error::input("a quote in this row is never closed"),
                })
            } else if row.as_slice().contains(&b'\n') && has_stray_quote(raw, delimiter) {
                let why = "a quote in this row runs on into a later one; close it, or double it";
                Err(Error::input(why).firm())
            } else if row.as_slice().len() > MAX_LINE_BYTES {
                Err(text_line::too_long())
            } else if (row.as_slice().trim_ascii().is_empty() && !raw.contains(&b'"'))
                || (header.len() > 1 && row.iter().eq(header.iter().map(String::as_bytes)))
            {
                out.mark();
                continue;
            } else if count > 0 && row.len() != count {
                let (cells, plural) = (row.len(), if row.len() == 1 { "" } else { "s" });
                Err(Error::input(format!(
                    "the row has {cells} field{plural}, and {count} are expected"
                )))
            } else {
                decode(&row)
            };
            match (decoded, std::mem::take(&mut is_first)) {
                (Ok(record), _) => out.emit(record),
                (Err(error), false) => out.reject(error),
                (Err(error), true) => out
                    .reject(error.with_advice("if it is a header, it must name the job's columns")),
            }
        }
        Ok(())
    }
}
