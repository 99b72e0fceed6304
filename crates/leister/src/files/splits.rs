//! Cutting a file's unread bytes into splits of whole records.

use super::bytes::{Bytes, changed};
use super::listing::{FileId, Seen};
use super::position::{FilePosition, SAMPLE_BYTES, is_plain, path_bytes};
use crate::connector::spout::Plan;
use crate::disk::paths::show;
use crate::error::{Error, Result};
use crate::text_formats::csv_dialect::LineScanner;
use crate::text_formats::decoder::Layout;
use crate::text_formats::framing::Framing;
use crate::text_formats::text_line::TOO_LONG;
use memchr::{memchr, memrchr};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// The usual size of a split, which stays in the processor's cache while it is parsed.
pub(super) const SPLIT_BYTES: u64 = 256 << 10;
/// The most that is read at once in a search for the start or the end of a line.
const SEARCH_BYTES: u64 = 1 << 20;

/// A range of whole records in one file, which one worker reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileSplit {
    #[serde(with = "path_bytes")]
    pub(super) path: PathBuf,
    pub(super) id: FileId,
    pub(super) start: u64,
    pub(super) end: u64,
    /// The hash of the split's last bytes, so that its reader can tell whether the file still holds
    /// them.
    pub(super) tail_hash: u64,
    #[serde(default, skip_serializing_if = "is_plain")]
    pub(super) layout: Arc<Layout>,
    /// The line that the split starts in. It is set only if the offsets count decompressed bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "unpacked_line")]
    pub(super) decompressed_line: Option<u64>,
    /// The decompressed bytes, unless the split has been read back from the changelog.
    #[serde(skip)]
    pub(super) held: Option<Arc<Vec<u8>>>,
    /// The decompressed bytes while the split is sent to another member of a cluster, or the record
    /// of a replayed dead letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sent: Option<serde_bytes::ByteBuf>,
    /// The name of the file's partition, unless that is its path.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) partition: Option<String>,
    /// In a second reading: the offsets of the records whose dead letters have been replayed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) replaced: BTreeSet<u64>,
}

impl FileSplit {
    /// The name of the file's partition.
    pub(super) fn partition(&self) -> &Path {
        self.partition.as_ref().map_or(&self.path, Path::new)
    }
}

pub(super) fn tail_hash(split: &[u8]) -> u64 {
    xxh3_64(&split[split.len().saturating_sub(SAMPLE_BYTES as usize)..])
}

/// How much input one batch may take from a file.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub bytes: u64,
    pub lines: Option<u64>,
    pub end: End,
}

/// Where the reading of a file ends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    /// The file may grow, so a last line that has no newline waits.
    Open,
    /// The file is complete, so such a line is read.
    OfFile,
    /// At the offset, or the record number, at which an earlier reading ended.
    At(u64),
}

impl End {
    /// The offset or the record number that must not be passed.
    pub fn limit(self) -> u64 {
        if let Self::At(limit) = self { limit } else { u64::MAX }
    }
}

pub(super) type FilePlan<'a> = Plan<'a, FilePosition, FileSplit>;

impl Limits {
    /// The size to aim for in a split. Small batches are cut finer, so that every worker still gets
    /// some.
    pub fn split_bytes(&self) -> u64 {
        (self.bytes / 8).clamp(1 << 10, SPLIT_BYTES).min(self.bytes)
    }

    /// Returns how many bytes of `block` the limit on records allows, and deducts those records
    /// from the limit.
    pub fn take_records(&mut self, block: &[u8], framing: Framing) -> usize {
        let Some(left) = &mut self.lines else { return block.len() };
        let ends = framing.record_ends(block).take(*left as usize);
        ends.inspect(|_| *left -= 1).last().unwrap_or(block.len())
    }
}

/// Adds the next splits of `file` and moves `position` past them. Says whether a limit stopped it.
pub(super) fn cut(
    position: &mut FilePosition,
    file: &Seen,
    mut limits: Limits,
    add: &mut impl FnMut(FileSplit),
) -> Result<bool> {
    let bytes = Bytes::open(&file.path)?;
    let layout = position.layout.clone();
    let framing = position.layout.framing;
    let mut start = position.offset.max(layout.start);
    if is_in_long_line(position, &bytes)? {
        start = skip_long_line(&bytes, file, &layout, start)?;
    } else if position.open_line {
        start += skip_line_ending(position, file, &bytes)?;
    }
    let split_bytes = limits.split_bytes();
    let goal = start.saturating_add(limits.bytes);
    let mut limited = false;
    let len = file.len.min(limits.end.limit());
    let take_open_line = limits.end != End::Open;
    while start < len {
        if start >= goal || limits.lines == Some(0) {
            limited = true;
            break;
        }
        // With this bound, a record is whole or cut off wherever the splits before it ended.
        let window = start..len.min(start + TOO_LONG);
        let mut end = if framing.ends_at_every_newline() {
            end_of_split(&bytes, window, split_bytes, take_open_line)?
        } else {
            scan_split(&bytes, window, split_bytes, framing, take_open_line)?
        };
        if limits.lines.is_some() {
            end = start + limits.take_records(&bytes.read(start, end)?, framing) as u64;
        }
        if end == start {
            break;
        }
        let tail_hash = tail_hash(&bytes.read(end.saturating_sub(SAMPLE_BYTES).max(start), end)?);
        let path = file.path.clone();
        let layout = layout.clone();
        add(FileSplit {
            path,
            id: file.id,
            start,
            end,
            tail_hash,
            layout,
            decompressed_line: None,
            held: None,
            sent: None,
            partition: None,
            replaced: BTreeSet::new(),
        });
        let is_long_line =
            end - start == TOO_LONG && framing.is_long_line(&bytes.read(start, end)?);
        start =
            if is_long_line { skip_long_line(&bytes, file, &position.layout, end)? } else { end };
    }
    if start > position.offset.max(layout.start) {
        let before = position.clone();
        position.move_to(start, file, &bytes)?;
        // Checked last: the name may have passed to another file since it was listed.
        if !before.is_in(&bytes)? || Seen::at(&file.path).is_none_or(|now| now.id != file.id) {
            return Err(changed(&file.path));
        }
    }
    Ok(limited)
}

/// Whether a last line that was read without its newline has since been continued.
pub(super) fn has_open_line_grown(position: &FilePosition, file: &Seen) -> Result<bool> {
    if !position.open_line {
        return Ok(false);
    }
    let bytes = Bytes::open(&file.path)?;
    let next = bytes.read(position.offset, position.offset + 1)?;
    Ok(!matches!(next[..], [b'\n' | b'\r']) && !is_in_long_line(position, &bytes)?)
}

/// Whether the position is inside a line that has been refused for its length.
fn is_in_long_line(position: &FilePosition, bytes: &Bytes) -> Result<bool> {
    match position.offset.checked_sub(TOO_LONG) {
        Some(from) if position.open_line && from >= position.layout.start => {
            Ok(last_newline(bytes, from..position.offset)?.is_none())
        }
        _ => Ok(false),
    }
}

/// The offset after the line over the limit that `offset` is in, or the file's length if that line
/// has not ended yet. It fails if the record goes on after the line.
fn skip_long_line(bytes: &Bytes, file: &Seen, layout: &Layout, offset: u64) -> Result<u64> {
    let Some(end) = first_newline(bytes, offset..file.len)? else { return Ok(file.len) };
    let Some(dialect) = layout.framing.dialect() else { return Ok(end + 1) };
    let start = last_newline(bytes, layout.start..offset)?.map_or(layout.start, |at| at + 1);
    let mut scanner = LineScanner::new(Some(dialect));
    for from in (start..end).step_by(SEARCH_BYTES as usize) {
        scanner.scan(&bytes.read(from, end.min(from + SEARCH_BYTES))?);
    }
    if scanner.is_in_cell() {
        return Err(Error::input(format!(
            "{}:{}: a quote in this row is not closed within the limit of 16 MiB; close it",
            show(&file.path),
            bytes.line_at(start)?
        )));
    }
    Ok(end + 1)
}

fn first_newline(bytes: &Bytes, mut range: Range<u64>) -> Result<Option<u64>> {
    let mut step = 512;
    while !range.is_empty() {
        let to = range.end.min(range.start + step);
        if let Some(at) = memchr(b'\n', &bytes.read(range.start, to)?) {
            return Ok(Some(range.start + at as u64));
        }
        range.start = to;
        step = SEARCH_BYTES.min(step * 4);
    }
    Ok(None)
}

fn last_newline(bytes: &Bytes, mut range: Range<u64>) -> Result<Option<u64>> {
    while !range.is_empty() {
        let from = range.start.max(range.end.saturating_sub(SEARCH_BYTES));
        if let Some(at) = memrchr(b'\n', &bytes.read(from, range.end)?) {
            return Ok(Some(from + at as u64));
        }
        range.end = from;
    }
    Ok(None)
}

/// Returns the length of the newline after a last line that was read without one. It fails if the
/// line has grown instead.
fn skip_line_ending(position: &FilePosition, file: &Seen, bytes: &Bytes) -> Result<u64> {
    match bytes.read(position.offset, file.len.min(position.offset + 2))?[..] {
        [b'\n', ..] | [b'\r'] => Ok(1),
        [b'\r', b'\n'] => Ok(2),
        _ => Err(Error::input(format!(
            "{}:{}: this line had no newline when an earlier run counted it, and has grown since; \
             put a newline back where it ended, after byte {}, or pass --fresh to read all the \
             input again. Use --follow or --keep-open for files that are still being \
             written",
            show(&file.path),
            bytes.line_at(position.offset)?,
            position.offset
        ))),
    }
}

/// The end of the first line that reaches `size` bytes into `window`, or of the last whole one.
/// A line that is too long becomes a split of its own, cut short, for its reader to report.
fn end_of_split(bytes: &Bytes, window: Range<u64>, size: u64, take_open_line: bool) -> Result<u64> {
    let reach = window.end.min(window.start + size);
    if let Some(newline) = first_newline(bytes, reach - 1..window.end)? {
        return Ok(newline + 1);
    }
    Ok(match last_newline(bytes, window.start..reach)? {
        Some(newline) => newline + 1,
        None if take_open_line || window.end - window.start == TOO_LONG => window.end,
        None => window.start,
    })
}

/// Like `end_of_split`, for CSV and JSON, where only a scan from the split's start tells which
/// newlines end a record.
fn scan_split(
    bytes: &Bytes,
    window: Range<u64>,
    size: u64,
    framing: Framing,
    take_open_line: bool,
) -> Result<u64> {
    let start = window.start;
    let mut extra = 512;
    loop {
        let end = window.end.min(start + size + extra);
        let block = bytes.read(start, end)?;
        if let Some(record_end) = framing.record_end(&block, block.len().min(size as usize)) {
            return Ok(start + record_end as u64);
        }
        if end == window.end {
            return Ok(start
                + framing.last_end(&block, take_open_line || framing.is_filler(&block)) as u64);
        }
        extra *= 8;
    }
}
