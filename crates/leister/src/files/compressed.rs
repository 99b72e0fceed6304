//! Reading compressed files, and others that can only be read from their start. The planner
//! decompresses them batch by batch, and the workers parse the splits. After a restart, a file is
//! decompressed again up to its position.

use super::bytes::{Bytes, changed};
use super::decompress::{self, MAGIC_BYTES};
use super::decompressed_stream::{DecompressedStream, STEP_BYTES};
use super::feed::{Block, Feed};
use super::listing::{FileId, Seen};
use super::names::is_compressed_name;
use super::position::{FilePosition, Progress};
use super::splits::{End, FilePlan, FileSplit, Limits, tail_hash};
use crate::disk::paths::show;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::text_formats::decoder::{self, Decoder, Layout};
use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Mutex};

const MAX_OPEN_FILES: usize = 64;
/// How many bytes before a split a replay keeps, since its workers ask for splits only nearly in
/// order.
const LOOK_BACK_BYTES: u64 = 16 << 20;

/// Whether a file must be decompressed. A file that cannot be opened gives false, so that the read
/// that follows reports the error.
pub(super) fn is_compressed(format: &impl Decoder, path: &Path) -> bool {
    let Ok(file) = std::fs::File::open(path) else { return false };
    let mut head = Vec::new();
    file.take(MAGIC_BYTES as u64).read_to_end(&mut head).is_ok()
        && decompress::is_compressed(&head, format.encoding())
}

/// The cache of open compressed files, which spares each batch from decompressing a file from its
/// start. The planner and replays have separate streams.
#[derive(Default)]
pub(super) struct Decompressor {
    planning: Mutex<BTreeMap<FileId, DecompressedStream>>,
    replaying: Mutex<BTreeMap<FileId, DecompressedStream>>,
}

impl std::fmt::Debug for Decompressor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Decompressor")
    }
}

/// Caches an open stream. If the cache is then too large, closes the stream that costs least to
/// open again.
fn keep_open(
    open: &mut BTreeMap<FileId, DecompressedStream>,
    id: FileId,
    stream: DecompressedStream,
) {
    open.insert(id, stream);
    let cheapest = open.iter().min_by_key(|(_, stream)| stream.feed.offset).map(|(id, _)| *id);
    cheapest.filter(|_| open.len() > MAX_OPEN_FILES).map(|id| open.remove(&id));
}

impl Decompressor {
    /// Like `splits::cut`, for a compressed file. The splits carry their decompressed bytes.
    pub fn cut(
        &self,
        format: &impl Decoder,
        plan: &mut FilePlan,
        name: &str,
        position: &mut FilePosition,
        file: &Seen,
        mut limits: Limits,
    ) -> Result<bool> {
        let is_final = limits.end == End::OfFile;
        let open = &mut *lock(&self.planning);
        let is_begun = position.decompressed.is_some_and(|at| at.offset > position.layout.start);
        if !is_begun {
            let Some(layout) = detect(format, file, limits.end)? else { return Ok(false) };
            position.decompressed = Some(Progress { offset: layout.start, ..Progress::default() });
            position.layout = Arc::new(layout);
        }
        let mut progress = position.decompressed.unwrap_or_default();
        let layout = &position.layout;
        let known = open.remove(&file.id);
        let known =
            known.filter(|stream| stream.len == file.len && stream.feed.offset <= progress.offset);
        let mut stream =
            known.map_or_else(|| DecompressedStream::open(file, format.encoding()), Ok)?;
        if !stream.skip_to(progress.offset) {
            return stream.check(file, true).and(Err(changed(&file.path)));
        }
        // Damage is detected only at the end of a file, so an intact copy that replaces a damaged
        // one may differ in the part that has been read.
        if progress.checksum.is_some_and(|checksum| checksum != stream.feed.checksum()) {
            return Err(Error::input(format!(
                "{}: the {} lines that have been read from this file are not the ones that it \
                 gives now, so wrong records may have counted; empty the output and pass --fresh \
                 to read all the input again",
                show(&file.path),
                progress.lines
            )));
        }
        if progress.open_line && !skip_line_ending(&mut stream) {
            let place = format!("{}:{}", show(&file.path), stream.feed.lines + 1);
            if !position.rotated {
                return Err(Error::input(format!(
                    "{place}: this line had no newline when an earlier run counted it, and has \
                     grown since; pass --fresh to read all the input again"
                )));
            }
            plan.report_gap(format!(
                "{place}: this line was finished after it had been counted, so it is read as two"
            ));
            progress.open_line = false;
        }

        let goal = progress.offset.saturating_add(limits.bytes).min(limits.end.limit());
        let mut limited = true;
        while stream.feed.offset < goal && limits.lines != Some(0) {
            while stream.end.is_none() && stream.feed.wants_more(layout.framing, &limits) {
                stream.fill(2 * stream.feed.waiting().len() + STEP_BYTES);
            }
            stream.check(file, is_final)?;
            let is_last = (is_final && stream.end.is_some())
                || (limits.end != End::Open && stream.has_ended());
            let Some(block) = stream.feed.take(layout.framing, &mut limits, is_last) else {
                limited = false;
                break;
            };
            let Block { start, line, bytes } = block;
            progress = progress_of(&stream.feed, layout);
            let path = file.path.clone();
            let layout = layout.clone();
            let end = start + bytes.len() as u64;
            let tail_hash = tail_hash(&bytes);
            let decompressed_line = Some(line);
            let held = Some(Arc::new(bytes));
            plan.add_split(
                name,
                FileSplit {
                    path,
                    id: file.id,
                    start,
                    end,
                    tail_hash,
                    layout,
                    decompressed_line,
                    held,
                    sent: None,
                    partition: None,
                    replaced: Default::default(),
                },
            );
        }
        if stream.feed.offset >= limits.end.limit() {
            // All that was left may have been the newline that has been skipped above.
            progress = progress_of(&stream.feed, layout);
            limited = false;
        }
        progress.is_done = stream.feed.waiting().is_empty() && stream.has_ended();
        if !progress.is_done {
            keep_open(open, file.id, stream);
        }
        position.decompressed = Some(progress);
        // Rotation also compresses logs that have no records. These count as read, so that their
        // removal is no gap.
        let is_empty_archive = progress.is_done && is_compressed_name(&file.path);
        if progress.offset > position.layout.start || is_empty_archive {
            position.move_to(file.len, file, &Bytes::of(file)?)?;
        }
        Ok(limited && !progress.is_done)
    }

    /// Decompresses the bytes of a split that an earlier attempt planned.
    pub fn read_again(
        &self,
        format: &impl Decoder,
        path: &Path,
        split: &FileSplit,
    ) -> Result<Vec<u8>> {
        let open = &mut *lock(&self.replaying);
        let known = open.remove(&split.id).filter(|stream| stream.feed.offset <= split.start);
        let mut stream = match known {
            Some(stream) => stream,
            None => DecompressedStream::new(Bytes::open(path)?, u64::MAX, format.encoding()),
        };
        let is_there = stream.skip_to(split.start.saturating_sub(LOOK_BACK_BYTES));
        let from = stream.feed.offset;
        if !is_there || !stream.fill((split.end - from) as usize) {
            return Err(changed(path));
        }
        let bytes = stream.feed.waiting()
            [(split.start - from) as usize..(split.end - from) as usize]
            .to_vec();
        // One open stream is enough, since a batch's splits come file by file.
        *open = BTreeMap::from([(split.id, stream)]);
        Ok(bytes)
    }
}

/// The progress after all that `feed` has consumed.
fn progress_of(feed: &Feed, layout: &Layout) -> Progress {
    Progress {
        offset: feed.offset,
        lines: feed.lines,
        checksum: Some(feed.checksum()),
        open_line: layout.framing.needs_newline() && feed.is_in_line,
        ..Progress::default()
    }
}

/// Skips the newline after a last line that was read without one. Returns false if the line has
/// grown instead.
pub(super) fn skip_line_ending(stream: &mut DecompressedStream) -> bool {
    stream.fill(2);
    let ending = match stream.feed.waiting() {
        [] => 0,
        [b'\n', ..] | [b'\r'] => 1,
        [b'\r', b'\n', ..] => 2,
        _ => return false,
    };
    stream.feed.skip(ending);
    true
}

/// The layout of a file, or `None` if too little of it is there yet.
pub(super) fn detect(format: &impl Decoder, file: &Seen, end: End) -> Result<Option<Layout>> {
    let mut stream = DecompressedStream::open(file, format.encoding())?;
    stream.skip_nuls();
    let layout = decoder::detect(format, &file.path, |size| {
        stream.fill(size);
        stream.check(file, end == End::OfFile)?;
        Ok((stream.feed.waiting().to_vec(), end != End::Open))
    })?;
    let is_empty = stream.has_ended() && stream.feed.waiting().is_empty();
    let layout = layout.or_else(|| is_empty.then(Layout::default));
    Ok(layout.map(|layout| Layout { start: stream.feed.offset + layout.start, ..layout }))
}
