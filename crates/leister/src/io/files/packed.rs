//! Files that can only be read from their start. The planner unpacks them, batch by batch, and the
//! workers parse the pieces. A restart unpacks again up to the position.

use super::cut::{FilePlan, FileSplit, Limits, tail_hash};
use super::decoder::{self, Decoder};
use super::feed::{Block, Feed};
use super::framing::Framing;
use super::listing::{FileId, Seen, show};
use super::position::{Bytes, FilePosition, Progress, SAMPLE_BYTES, changed};
use super::rotation::is_rotated_name;
use super::unpack::{self, MAGIC_BYTES, Reader};
use crate::error::{Error, Result};
use crate::sync::lock;
use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Arc, Mutex};

const MAX_OPEN_FILES: usize = 64;
const STEP_BYTES: usize = 64 << 10;
/// A replay keeps this much, since its workers ask for splits only nearly in order.
const LOOK_BACK_BYTES: u64 = 16 << 20;
/// A followed file that cannot be unpacked counts as unfinished until it has been still this long.
const WRITING_SECONDS: u64 = 30;

struct Cursor {
    reader: Reader,
    feed: Feed,
    /// The file's length when it was opened.
    len: u64,
    /// Why nothing more comes.
    end: Option<io::Result<()>>,
}

impl Cursor {
    fn open(format: &impl Decoder, path: &Path, len: u64) -> Result<Self> {
        let file = Bytes::open(path)?.into_file();
        let opened = format.unpack(&file).transpose();
        let (reader, end) = match opened.unwrap_or_else(|| unpack::unpack(Box::new(file.take(len))))
        {
            Ok(reader) => (reader, None),
            Err(error) => (Box::new(io::empty()) as _, Some(Err(error))),
        };
        Ok(Self { reader, feed: Feed::default(), len, end })
    }

    /// Says whether that many bytes are waiting now.
    fn fill(&mut self, bytes: usize) -> bool {
        if let (None, Some(lack)) = (&self.end, bytes.checked_sub(self.feed.waiting().len())) {
            match self.reader.by_ref().take(lack as u64).read_to_end(self.feed.room()) {
                Ok(read) if read == lack => {}
                ended => self.end = Some(ended.map(drop)),
            }
        }
        self.feed.waiting().len() >= bytes
    }

    /// Says whether there were that many bytes.
    fn skip_to(&mut self, offset: u64) -> bool {
        while self.feed.offset < offset {
            let step = (offset - self.feed.offset).min(STEP_BYTES as u64) as usize;
            if !self.fill(step) {
                return false;
            }
            self.feed.skip(step);
        }
        true
    }

    /// Fails if the file is damaged, as opposed to unfinished.
    fn check(&self, file: &Seen, is_final: bool) -> Result<()> {
        match &self.end {
            Some(Err(error)) if error.kind() == io::ErrorKind::Unsupported => {
                Err(Error::input(format!("{}: {error}", show(&file.path))))
            }
            Some(Err(error))
                if is_final
                    || (error.kind() != io::ErrorKind::UnexpectedEof
                        && file.is_quiet_for(WRITING_SECONDS)) =>
            {
                Err(Error::input(format!(
                    "{}: the file cannot be unpacked ({error}); if it is compressed and cut short \
                     or damaged, replace it with a whole copy",
                    show(&file.path)
                )))
            }
            _ => Ok(()),
        }
    }
}

/// Whether a file must be unpacked. One that cannot be opened is left for the next step to name.
pub(super) fn is_packed(format: &impl Decoder, path: &Path) -> bool {
    let (Ok(file), mut head) = (std::fs::File::open(path), Vec::new()) else { return false };
    !matches!(format.unpack(&file), Ok(None))
        || (file.take(MAGIC_BYTES as u64).read_to_end(&mut head).is_ok()
            && unpack::is_packed(&head))
}

/// The files that are open, for the planner and for replays.
#[derive(Default)]
pub(super) struct Unpacker {
    planning: Mutex<BTreeMap<FileId, Cursor>>,
    replaying: Mutex<BTreeMap<FileId, Cursor>>,
}

impl std::fmt::Debug for Unpacker {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Unpacker")
    }
}

/// Makes room by closing the file that costs least to open again.
fn keep(open: &mut BTreeMap<FileId, Cursor>, id: FileId, cursor: Cursor) {
    open.insert(id, cursor);
    let cheapest = open.iter().min_by_key(|(_, cursor)| cursor.feed.offset).map(|(id, _)| *id);
    cheapest.filter(|_| open.len() > MAX_OPEN_FILES).map(|id| open.remove(&id));
}

impl Unpacker {
    /// As `cut::cut`.
    pub fn cut(
        &self,
        format: &impl Decoder,
        plan: &mut FilePlan,
        name: &str,
        position: &mut FilePosition,
        file: &Seen,
        mut limits: Limits,
    ) -> Result<bool> {
        let (is_final, open) = (limits.take_open_line, &mut *lock(&self.planning));
        if position.unpacked.is_none() && !begin(format, plan, position, file, is_final)? {
            return Ok(false);
        }
        let (mut progress, layout) = (position.unpacked.unwrap_or_default(), &position.layout);
        let known = open.remove(&file.id);
        let known = known.filter(|it| it.len == file.len && it.feed.offset <= progress.offset);
        let mut cursor = known.map_or_else(|| Cursor::open(format, &file.path, file.len), Ok)?;
        if !cursor.skip_to(progress.offset) {
            return cursor.check(file, true).and(Err(changed(&file.path)));
        }
        if progress.open_line {
            pass_line_ending(&mut cursor, file)?;
        }

        let (goal, mut limited) = (progress.offset.saturating_add(limits.bytes), true);
        while cursor.feed.offset < goal && limits.lines != Some(0) {
            while cursor.end.is_none() && cursor.feed.wants_more(layout.framing, &limits) {
                cursor.fill(2 * cursor.feed.waiting().len() + STEP_BYTES);
            }
            cursor.check(file, is_final)?;
            let is_last = is_final && cursor.end.is_some();
            let Some(block) = cursor.feed.take(layout.framing, &mut limits, is_last) else {
                limited = false;
                break;
            };
            let Block { start, line, bytes } = block;
            progress.open_line = layout.framing != Framing::Json && !bytes.ends_with(b"\n");
            (progress.offset, progress.lines) = (cursor.feed.offset, cursor.feed.lines);
            let (path, layout) = (file.path.clone(), layout.clone());
            let (end, tail_hash) = (progress.offset, tail_hash(&bytes));
            let (unpacked_line, held) = (Some(line), Some(Arc::new(bytes)));
            plan.add_split(
                name,
                FileSplit {
                    path,
                    id: file.id,
                    start,
                    end,
                    tail_hash,
                    layout,
                    unpacked_line,
                    held,
                    sent: None,
                },
            );
        }
        progress.is_done = cursor.feed.waiting().is_empty() && matches!(cursor.end, Some(Ok(())));
        if !progress.is_done {
            keep(open, file.id, cursor);
        }
        position.unpacked = Some(progress);
        if progress.offset > position.layout.start {
            position.move_to(file.len, file, &Bytes::open(&file.path)?)?;
        }
        Ok(limited && !progress.is_done)
    }

    /// The bytes of a split that an earlier attempt planned.
    pub fn read_again(
        &self,
        format: &impl Decoder,
        path: &Path,
        split: &FileSplit,
    ) -> Result<Vec<u8>> {
        let open = &mut *lock(&self.replaying);
        let known = open.remove(&split.id).filter(|it| it.feed.offset <= split.start);
        let mut cursor = known.map_or_else(|| Cursor::open(format, path, u64::MAX), Ok)?;
        let is_there = cursor.skip_to(split.start.saturating_sub(LOOK_BACK_BYTES));
        let from = cursor.feed.offset;
        if !is_there || !cursor.fill((split.end - from) as usize) {
            return Err(changed(path));
        }
        let bytes = cursor.feed.waiting()
            [(split.start - from) as usize..(split.end - from) as usize]
            .to_vec();
        // One is enough: a batch's splits come file by file.
        *open = BTreeMap::from([(split.id, cursor)]);
        Ok(bytes)
    }
}

/// A last line that was counted without its newline may get one, but nothing else.
fn pass_line_ending(cursor: &mut Cursor, file: &Seen) -> Result<()> {
    cursor.fill(2);
    let ending = match cursor.feed.waiting() {
        [] => 0,
        [b'\n', ..] | [b'\r'] => 1,
        [b'\r', b'\n', ..] => 2,
        _ => {
            return Err(Error::input(format!(
                "{}:{}: this line had no newline when an earlier run counted it, and has grown \
                 since; pass --fresh to read all the input again",
                show(&file.path),
                cursor.feed.lines + 1
            )));
        }
    };
    cursor.feed.skip(ending);
    Ok(())
}

/// Finds a new file's layout and where to start in it. Says whether it can be read yet.
fn begin(
    format: &impl Decoder,
    plan: &FilePlan,
    position: &mut FilePosition,
    file: &Seen,
    is_final: bool,
) -> Result<bool> {
    let plain = file.path.with_extension("");
    for (_, original) in plan.positions().filter(|(_, it)| it.offset > 0 && it.unpacked.is_none()) {
        let is_gone = original.gone_ns.is_some();
        let is_related = (original.path == plain && (is_gone || plan.context().follow()))
            || is_rotated_name(&original.path, &plain)
            || (original.rotated && original.path.parent() == plain.parent());
        // The compressed copy of a file goes on where that ended, once it has gone.
        if is_related && holds(Cursor::open(format, &file.path, file.len)?, original) {
            let (offset, open_line) = (original.offset, original.open_line);
            position.layout = original.layout.clone();
            position.unpacked = Some(Progress { offset, open_line, ..Progress::default() });
            return Ok(is_gone);
        }
    }
    let mut cursor = Cursor::open(format, &file.path, file.len)?;
    let layout = decoder::detect(format, &file.path, |size| {
        cursor.fill(size);
        cursor.check(file, is_final).map(|()| (cursor.feed.waiting().to_vec(), is_final))
    })?;
    let Some(layout) = layout else { return Ok(false) };
    position.unpacked = Some(Progress { offset: layout.start, ..Progress::default() });
    position.layout = Arc::new(layout);
    Ok(true)
}

/// Whether the unpacked bytes hold what was read of `original`, or may once they are all written.
fn holds(mut cursor: Cursor, original: &FilePosition) -> bool {
    let (from, head) = (original.offset.saturating_sub(SAMPLE_BYTES), &original.head);
    let tail = (original.offset - from) as usize;
    if cursor.fill(head.len()) && !cursor.feed.waiting().starts_with(head) {
        return false;
    }
    match cursor.skip_to(from) && cursor.fill(tail) {
        true => tail_hash(&cursor.feed.waiting()[..tail]) == original.tail_hash,
        false => matches!(cursor.end, Some(Err(_))) && original.gone_ns.is_none(),
    }
}
