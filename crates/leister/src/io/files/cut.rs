//! Cutting a file's unread bytes into splits of whole records.

use super::decoder::Layout;
use super::framing::Framing;
use super::listing::{FileId, Seen, show};
use super::position::{Bytes, FilePosition, SAMPLE_BYTES, changed, is_plain, path_bytes};
use super::text_line::TOO_LONG;
use crate::error::{Error, Result};
use crate::io::spout::Plan;
use memchr::{memchr, memrchr};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// A split this large stays in the processor's cache while it is parsed.
pub(super) const SPLIT_BYTES: u64 = 256 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileSplit {
    #[serde(with = "path_bytes")]
    pub(super) path: PathBuf,
    pub(super) id: FileId,
    pub(super) start: u64,
    pub(super) end: u64,
    /// Of its last bytes, so that a reader can tell whether the file still holds them.
    pub(super) tail_hash: u64,
    #[serde(default, skip_serializing_if = "is_plain")]
    pub(super) layout: Arc<Layout>,
    /// If the offsets count unpacked bytes: the line that it starts in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) unpacked_line: Option<u64>,
    /// Those bytes, unless the split has been read back from the changelog.
    #[serde(skip)]
    pub(super) held: Option<Arc<Vec<u8>>>,
    /// The same, on their way to another member of a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) sent: Option<serde_bytes::ByteBuf>,
}

pub(super) fn tail_hash(split: &[u8]) -> u64 {
    xxh3_64(&split[split.len().saturating_sub(SAMPLE_BYTES as usize)..])
}

#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub bytes: u64,
    pub lines: Option<u64>,
    /// Whether a last line with no newline counts.
    pub take_open_line: bool,
}

pub(super) type FilePlan<'a> = Plan<'a, FilePosition, FileSplit>;

impl Limits {
    /// Small batches are cut finer, so that every worker still gets some.
    pub fn split_bytes(&self) -> u64 {
        (self.bytes / 8).clamp(1 << 10, SPLIT_BYTES).min(self.bytes)
    }

    /// How much of `block` the limit on records allows, which is then used up.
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
    let (layout, framing) = (position.layout.clone(), position.layout.framing);
    let mut start = position.offset.max(layout.start);
    if position.open_line {
        start += pass_line_ending(position, file, &bytes)?;
    }
    let split_bytes = limits.split_bytes();
    let goal = start.saturating_add(limits.bytes);
    let mut limited = false;
    while start < file.len {
        if start >= goal || limits.lines == Some(0) {
            limited = true;
            break;
        }
        let mut end = match framing {
            Framing::Lines => {
                end_of_split(&bytes, start, split_bytes, file.len, limits.take_open_line)?
            }
            _ => scan_split(&bytes, start..file.len, split_bytes, framing, limits.take_open_line)?,
        };
        if limits.lines.is_some() {
            end = start + limits.take_records(&bytes.read(start, end)?, framing) as u64;
        }
        if end == start {
            break;
        }
        let tail_hash = tail_hash(&bytes.read(end.saturating_sub(SAMPLE_BYTES).max(start), end)?);
        let (path, layout) = (file.path.clone(), layout.clone());
        add(FileSplit {
            path,
            id: file.id,
            start,
            end,
            tail_hash,
            layout,
            unpacked_line: None,
            held: None,
            sent: None,
        });
        start = end;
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

pub(super) fn has_open_line_grown(position: &FilePosition, file: &Seen) -> Result<bool> {
    let next = || Bytes::open(&file.path)?.read(position.offset, position.offset + 1);
    Ok(position.open_line && !matches!(next()?[..], [b'\n' | b'\r']))
}

/// A last line that was counted without its newline may get one, but nothing else.
fn pass_line_ending(position: &FilePosition, file: &Seen, bytes: &Bytes) -> Result<u64> {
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

/// The end of the first line that reaches `size` bytes from `start`, or of the last whole one.
/// A line that is too long becomes a split of its own, cut short, for its reader to report.
fn end_of_split(
    bytes: &Bytes,
    start: u64,
    size: u64,
    len: u64,
    take_open_line: bool,
) -> Result<u64> {
    let reach = (start + size).min(len);
    let (mut from, mut step) = (reach - 1, 512);
    while from < len.min(reach + TOO_LONG) {
        let block = bytes.read(from, len.min(from + step))?;
        if let Some(newline) = memchr(b'\n', &block) {
            return Ok(from + newline as u64 + 1);
        }
        (from, step) = (from + block.len() as u64, (step * 4).min(1 << 20));
    }
    Ok(match memrchr(b'\n', &bytes.read(start, reach)?) {
        Some(newline) => start + newline as u64 + 1,
        None if take_open_line || from - start >= TOO_LONG => from,
        None => start,
    })
}

/// As `end_of_split`, where only reading from the start tells which newlines end a record.
fn scan_split(
    bytes: &Bytes,
    unread: std::ops::Range<u64>,
    size: u64,
    framing: Framing,
    take_open_line: bool,
) -> Result<u64> {
    let (start, mut extra) = (unread.start, 512);
    loop {
        let end = unread.end.min(start + size + extra);
        let block = bytes.read(start, end)?;
        if let Some(record_end) = framing.record_end(&block, block.len().min(size as usize)) {
            return Ok(start + record_end as u64);
        }
        if end == unread.end || extra >= TOO_LONG {
            return Ok(start
                + framing.last_end(&block, take_open_line || framing.is_filler(&block)) as u64);
        }
        extra = TOO_LONG.min(extra * 8);
    }
}
