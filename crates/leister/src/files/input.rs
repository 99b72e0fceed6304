//! The spout for text files, in any format.

use super::bytes::{Bytes, changed};
use super::compressed::{self, Decompressor};
use super::encoded::Encoded;
use super::history::{self, Rereader, SecondReading};
use super::line_numbers::LineNumbers;
use super::listing::{Seen, siblings};
use super::names::is_rotated_name;
use super::planner::{self, FilePlanner};
use super::position::{FilePosition, Progress};
use super::replay;
use super::replay_originals;
use super::shares::{Share, Splitter, Taken};
use super::splits::{
    End, FilePlan, FileSplit, Limits, SPLIT_BYTES, cut, has_open_line_grown, tail_hash,
};
use crate::connector::spout::{DeadLetter, History, Origin, Replay, Spout, SpoutContext};
use crate::connector::{BatchInfo, Emitter};
use crate::disk::paths::show;
use crate::error::Result;
use crate::text_formats::decoder::{self, Decoder, Layout, Piece};
use crate::text_formats::encoding::{Encoding, StoredEncoding};
use crate::text_formats::framing::Framing;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A file, a folder or a glob that a job reads. Each file is a partition.
#[derive(Debug)]
pub struct Input<F> {
    planner: FilePlanner,
    pub(super) format: F,
    line_numbers: LineNumbers,
    decompressor: Decompressor,
    second_reading: SecondReading,
}

impl<F> Input<F> {
    /// Reads the files that [`lines`](super::lines) would find at `path`, in any
    /// [format](crate::format::Decoder).
    pub fn new(path: impl AsRef<Path>, format: F) -> Self {
        Self {
            planner: FilePlanner::new(path.as_ref()),
            format,
            line_numbers: LineNumbers::default(),
            decompressor: Decompressor::default(),
            second_reading: SecondReading::default(),
        }
    }

    /// Reads each file to its end before the next, for records whose order matters across files. The
    /// files go by their paths, with `2` before `10`, and a log comes after its rotations.
    #[must_use]
    pub fn sequential(mut self) -> Self {
        self.planner.is_sequential = true;
        self
    }

    /// Does not begin to read the folders, given by their absolute paths, that are not wanted.
    #[must_use]
    pub fn only_folders(
        mut self,
        is_wanted: impl Fn(&Path) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.planner.folder_filter = Some(planner::FolderFilter(Box::new(is_wanted)));
        self
    }

    /// Sets the encoding of files that have no byte order mark, as in
    /// `.encoding("windows-1250".parse()?)`. The default is UTF-8. Call it after the format's own
    /// options.
    pub fn encoding(self, encoding: Encoding) -> Input<Encoded<F>> {
        let Self { planner, format, line_numbers, decompressor, second_reading } = self;
        let format = Encoded { format, encoding };
        Input { planner, format, line_numbers, decompressor, second_reading }
    }
}

impl<F: Decoder> Spout for Input<F> {
    type Record = F::Record;
    type Position = FilePosition;
    type Split = FileSplit;

    fn replay(&self) -> Replay {
        Replay::Transactional
    }

    fn open(&self, context: &SpoutContext) -> Result<()> {
        self.planner.check(context)
    }

    fn location(&self) -> String {
        self.planner.location()
    }

    fn has_moved(&self, from: &str, positions: &BTreeMap<String, FilePosition>) -> bool {
        self.planner.has_moved(self, from, positions)
    }

    fn plan(&self, plan: &mut FilePlan) -> Result<()> {
        self.planner.plan(self, plan)
    }

    fn read(&self, split: &FileSplit, out: &mut Emitter<F::Record>, _: &BatchInfo) -> Result<()> {
        self.decode(split, out)
    }

    fn history(
        &self,
        positions: &BTreeMap<String, FilePosition>,
        context: &SpoutContext,
    ) -> Result<History> {
        history::check(self, &self.planner, positions, context)
    }

    fn plan_again(
        &self,
        plan: &mut FilePlan,
        until: &BTreeMap<String, FilePosition>,
    ) -> Result<()> {
        self.second_reading.plan(self, &self.planner, plan, until)?;
        replay_originals::mark(plan, until, |split| {
            let (bytes, path) = self.load(split)?;
            Ok((bytes, self.line_numbers.first_line(split, &path)?))
        })
    }

    fn can_rewind(
        &self,
        then: &BTreeMap<String, FilePosition>,
        now: &BTreeMap<String, FilePosition>,
    ) -> bool {
        planner::can_rewind(then, now)
    }

    fn takes_dead_letters(&self) -> bool {
        true
    }

    fn split_of(
        &self,
        letter: DeadLetter,
        positions: &BTreeMap<String, FilePosition>,
    ) -> Result<FileSplit> {
        replay::split_of(letter, positions)
    }

    fn portable(&self, split: &FileSplit) -> Option<FileSplit> {
        let sent = split.held.as_ref().map(|bytes| bytes.to_vec().into());
        Some(FileSplit { sent, ..split.clone() })
    }

    fn trace(&self, split: &FileSplit, numbers: &[usize]) -> Vec<Origin> {
        let Ok((bytes, path)) = self.load(split) else { return Vec::new() };
        let Ok(line) = self.line_numbers.first_line(split, &path) else { return Vec::new() };
        let origins = locate(&bytes, split.layout.framing, (&path, line), numbers);
        origins
            .map(|(offset, origin)| {
                replay_originals::with_id(origin, split.partition(), split.start + offset as u64)
            })
            .collect()
    }
}

/// The origins of some records of `bytes`, which start in a line of a file.
pub(super) fn trace(
    bytes: &[u8],
    framing: Framing,
    start: (&Path, u64),
    numbers: &[usize],
) -> Vec<Origin> {
    locate(bytes, framing, start, numbers).map(|(_, origin)| origin).collect()
}

/// As [`trace`], with the offset of each record in `bytes`.
pub(super) fn locate(
    bytes: &[u8],
    framing: Framing,
    (path, mut line): (&Path, u64),
    numbers: &[usize],
) -> impl Iterator<Item = (usize, Origin)> {
    let spans = framing.spans(bytes);
    let mut counted = 0;
    let origin = move |span: Range<usize>| {
        line += memchr::memchr_iter(b'\n', &bytes[counted..span.start]).count() as u64;
        counted = span.start;
        (span.start, Origin::at(format_args!("{}:{line}", show(path))).with_record(&bytes[span]))
    };
    numbers.iter().map_while(move |&number| spans.get(number).cloned()).map(origin)
}

impl<F: Decoder> Splitter for Input<F> {
    type Split = FileSplit;

    fn take(
        &self,
        plan: &mut FilePlan,
        name: &str,
        position: &mut FilePosition,
        file: &Seen,
        share: Share,
    ) -> Result<Taken> {
        let before = plan.splits.len();
        let has_more = self.add_splits(plan, name, position, file, share.limits)?;
        for split in plan.splits[before..].iter_mut().filter(|split| split.path != Path::new(name))
        {
            split.partition = Some(name.to_owned());
        }
        let bytes = plan.splits[before..].iter().map(|split| split.end - split.start).sum();
        Ok(Taken { bytes, has_more })
    }

    fn describe_unfinished(&self, file: &Seen, offset: u64) -> Result<String> {
        Ok(format!(
            "{}:{}: the {} bytes from here on wait for a newline or a closing quote",
            show(&file.path),
            Bytes::open(&file.path)?.line_at(offset)?,
            file.len - offset
        ))
    }

    fn encoding(&self) -> Option<Encoding> {
        self.format.encoding()
    }
}

impl<F: Decoder> Rereader for Input<F> {
    const UNIT: &'static str = "bytes";

    fn extent(position: &FilePosition) -> u64 {
        position.in_text().offset
    }

    fn has_records(position: &FilePosition) -> bool {
        Self::extent(position) > position.layout.start
    }

    fn holds(&self, end: &FilePosition, file: &Seen) -> Result<bool> {
        // Another encoding may have made the offset count other bytes.
        Ok(end.decompressed.is_some() == compressed::is_compressed(&self.format, &file.path))
    }

    fn resume(
        &self,
        reached: Option<&FilePosition>,
        end: &FilePosition,
        file: &Seen,
    ) -> Result<FilePosition> {
        let mut position = FilePosition { rotated: end.rotated, ..FilePosition::start_of(file) };
        // The layout is detected anew, since the job's options may have changed.
        let Some(reached) = reached else { return Ok(position) };
        if reached.id == file.id {
            return Ok(FilePosition {
                path: position.path,
                rotated: end.rotated,
                ..reached.clone()
            });
        }
        let progress = Progress { is_done: false, ..reached.in_text() };
        position.layout = reached.layout.clone();
        position.decompressed = end.decompressed.map(|_| progress);
        let offset = if end.decompressed.is_some() { file.len } else { progress.offset };
        position.move_to(offset, file, &Bytes::of(file)?)?;
        Ok(position)
    }
}

impl<F: Decoder> Input<F> {
    /// Adds one file's next splits. Says whether a limit stopped it.
    fn add_splits(
        &self,
        plan: &mut FilePlan,
        name: &str,
        position: &mut FilePosition,
        file: &Seen,
        limits: Limits,
    ) -> Result<bool> {
        let is_new = position.offset == 0;
        let recomputations = plan.context().recomputations();
        if std::mem::replace(&mut position.recomputations, recomputations) < recomputations
            && !is_new
        {
            self.detect_again(position, file)?;
        }
        if position.decompressed.is_some()
            || (is_new && compressed::is_compressed(&self.format, &file.path))
        {
            return self.decompressor.cut(&self.format, plan, name, position, file, limits);
        }
        if is_new {
            let Some(layout) = self.detect(file, limits.end)? else { return Ok(false) };
            position.layout = Arc::new(layout);
        } else {
            self.reframe(position, file)?;
        }
        if position.rotated && has_open_line_grown(position, file)? {
            plan.report_gap(format!(
                "{}: the line at byte {} was finished long after the rotation, so it is read as two",
                show(&file.path),
                position.offset
            ));
            position.open_line = false;
        }
        let has_more = cut(position, file, limits, &mut |split| plan.add_split(name, split))?;
        if limits.end == End::OfFile
            && position.offset == file.len
            && let Some(why) = position.why_cut_short()?
        {
            plan.report_gap(format!("{}: {why}, so the file may be cut short", show(&file.path)));
        }
        Ok(has_more)
    }

    /// The layout of a file that is not compressed, or `None` if too little of it is there yet.
    fn detect(&self, file: &Seen, end: End) -> Result<Option<Layout>> {
        let bytes = Bytes::open(&file.path)?;
        let nuls = bytes.leading_nuls(file.len)?;
        let head =
            |size| Ok((bytes.read(nuls, file.len.min(nuls + size as u64))?, end != End::Open));
        let layout = decoder::detect(&self.format, &file.path, head)?;
        Ok(layout.map(|layout| Layout { start: nuls + layout.start, ..layout }))
    }

    /// Gives a begun file the layout that a second reading finds in it, since a recomputation may
    /// have read it under other options.
    fn detect_again(&self, position: &mut FilePosition, file: &Seen) -> Result<()> {
        let end = End::At(Self::extent(position));
        let detected = if position.decompressed.is_some() {
            compressed::detect(&self.format, file, end)
        } else {
            self.detect(file, end)
        };
        // An older release's layout may hold what is no longer detected.
        if position.layout.encoding != StoredEncoding::Detected
            && let Ok(Some(layout)) = detected
            && layout != *position.layout
        {
            position.layout = Arc::new(layout);
            position.move_to(position.offset, file, &Bytes::of(file)?)?;
        }
        Ok(())
    }

    /// Gives a begun file the framing that the options now ask for, unless that would have read its
    /// start in another way. The decoder then refuses the file.
    fn reframe(&self, position: &mut FilePosition, file: &Seen) -> Result<()> {
        let stored = position.layout.framing;
        let framing = self.format.reframe(stored);
        if framing == stored {
            return Ok(());
        }
        let bytes = Bytes::open(&file.path)?;
        for start in (0..position.offset).step_by(SPLIT_BYTES as usize) {
            // Blocks overlap by a byte, since a mark is judged by its neighbour.
            let block = bytes.read(start, position.offset.min(start + SPLIT_BYTES + 1))?;
            if !stored.reads_alike(framing, &block) {
                return Ok(());
            }
        }
        Arc::make_mut(&mut position.layout).framing = framing;
        Ok(())
    }

    pub(super) fn decode(&self, split: &FileSplit, out: &mut Emitter<F::Record>) -> Result<()> {
        let (bytes, path) = self.load(split)?;
        let layout = &*split.layout;
        let is_first = split.start == layout.start;
        let piece = Piece { bytes: &bytes, path: &path, layout, is_first };
        replay_originals::decode_without(&self.format, &piece, split.start, &split.replaced, out)
    }

    /// A split's bytes and the file they were in, which may have been rotated since the plan.
    fn load(&self, split: &FileSplit) -> Result<(Arc<Vec<u8>>, PathBuf)> {
        if let Some(bytes) =
            split.held.clone().or_else(|| Some(split.sent.as_ref()?.to_vec().into()))
        {
            return Ok((bytes, split.path.clone()));
        }
        let read = |path: &Path| {
            let bytes = match split.decompressed_line {
                Some(_) => self.decompressor.read_again(&self.format, path, split)?,
                None => Bytes::open(path)?.into_bytes(split.start, split.end)?,
            };
            let is_same = tail_hash(&bytes) == split.tail_hash;
            is_same.then(|| (Arc::new(bytes), path.into())).ok_or_else(|| changed(path))
        };
        read(&split.path).or_else(|error| {
            let mut others = siblings(&split.path).into_iter();
            let is_related =
                |file: &Seen| file.id == split.id || is_rotated_name(&split.path, &file.path);
            others.find_map(|file| is_related(&file).then(|| read(&file.path).ok())?).ok_or(error)
        })
    }
}
