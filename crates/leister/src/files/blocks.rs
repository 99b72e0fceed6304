//! The spout for files that are read by record number, such as Parquet files.

use super::block_decoder::{BlockDecoder, BlockFile, BlockSize};
use super::bytes::{Bytes, changed};
use super::history::{self, Rereader, SecondReading};
use super::listing::{FileId, Seen, siblings};
use super::planner::{self, FilePlanner};
use super::position::{FilePosition, Progress, path_bytes};
use super::shares::{Share, Splitter, Taken};
use crate::connector::spout::{History, Origin, Plan, Replay, Spout, SpoutContext};
use crate::connector::{BatchInfo, Emitter};
use crate::disk::paths::show;
use crate::error::{Error, Result};
use crate::sync::lock;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use xxhash_rust::xxh3::Xxh3;

/// With `--keep-open`, a file that is not whole counts as still being written until it has been
/// unchanged for this long.
const QUIET_SECONDS: u64 = 30;
/// A batch's part of a block that exceeds the allowance is shared among up to this many splits.
const MAX_SPLITS_OF_A_PART: u64 = 4;
/// The least size of such a split, since each one has to skip into the block.
const MIN_SPLIT_BYTES: u64 = 2 << 20;

/// A file, a folder or a glob that a job reads in a [binary format](BlockDecoder). Each file is a
/// partition, whose position counts records.
#[derive(Debug)]
pub struct BlockInput<F> {
    planner: FilePlanner,
    format: F,
    /// The indexes of the files that have records left.
    indexes: Mutex<HashMap<FileId, Arc<Index>>>,
    second_reading: SecondReading,
}

/// The blocks of a whole file.
#[derive(Debug)]
struct Index {
    /// The file as it was when the blocks were listed.
    file: Seen,
    fingerprint: u64,
    blocks: Vec<BlockSize>,
}

/// A range of records within one block of a file, which one worker reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockSplit {
    #[serde(with = "path_bytes")]
    path: PathBuf,
    id: FileId,
    start: u64,
    end: u64,
    /// The file's fingerprint. A split of storage format 1 has none, and its range counts the bytes
    /// of a JSON text.
    #[serde(default)]
    fingerprint: Option<u64>,
}

impl<F> BlockInput<F> {
    /// Reads each file to its end before the next, as [`Input::sequential`](super::Input::sequential)
    /// does.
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

    /// Reads the files that [`lines`](super::lines) would find at `path`.
    pub fn new(path: impl AsRef<Path>, format: F) -> Self {
        Self {
            planner: FilePlanner::new(path.as_ref()),
            format,
            indexes: Mutex::default(),
            second_reading: SecondReading::default(),
        }
    }
}

impl<F: BlockDecoder> Spout for BlockInput<F> {
    type Record = F::Record;
    type Position = FilePosition;
    type Split = BlockSplit;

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

    fn plan(&self, plan: &mut Plan<FilePosition, BlockSplit>) -> Result<()> {
        self.planner.plan(self, plan)
    }

    fn read(&self, split: &BlockSplit, out: &mut Emitter<F::Record>, _: &BatchInfo) -> Result<()> {
        split.with_file(|file| self.format.decode(file, split.start..split.end, out))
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
        plan: &mut Plan<FilePosition, BlockSplit>,
        until: &BTreeMap<String, FilePosition>,
    ) -> Result<()> {
        self.second_reading.plan(self, &self.planner, plan, until)
    }

    fn can_rewind(
        &self,
        then: &BTreeMap<String, FilePosition>,
        now: &BTreeMap<String, FilePosition>,
    ) -> bool {
        planner::can_rewind(then, now)
    }

    fn trace(&self, split: &BlockSplit, numbers: &[usize]) -> Vec<Origin> {
        let numbers = Vec::from_iter(numbers.iter().map(|&number| split.start + number as u64));
        let texts = split.with_file(|file| Ok(self.format.show(file, &numbers)));
        let mut texts = texts.unwrap_or_default().into_iter();
        let origin = |number: &u64| {
            let origin = Origin::at(format_args!("{}:{}", show(&split.path), number + 1));
            match texts.next() {
                Some(text) => origin.with_record(text),
                None => origin,
            }
        };
        numbers.iter().map(origin).collect()
    }
}

impl<F: BlockDecoder> Splitter for BlockInput<F> {
    type Split = BlockSplit;

    fn take(
        &self,
        plan: &mut Plan<FilePosition, BlockSplit>,
        name: &str,
        position: &mut FilePosition,
        file: &Seen,
        share: Share,
    ) -> Result<Taken> {
        let mut progress = position.decompressed.unwrap_or_default();
        let is_begun = position.offset > 0;
        let is_same = |index: &Index| {
            (!is_begun || file.len == position.offset)
                && progress.fingerprint.is_none_or(|stored| stored == index.fingerprint)
        };
        let index = match self.index(file)? {
            Some(index) if is_same(&index) => index,
            _ if is_begun || progress.fingerprint.is_some() => {
                return Err(rewritten(file, progress.lines));
            }
            _ if may_wait_for(file, plan.context()) => return Ok(Taken::default()),
            _ => {
                return Err(Error::input(format!(
                    "{}: the file is cut short, or is still being written; replace it with a \
                     whole copy, or pass --follow to wait for it",
                    show(&file.path)
                )));
            }
        };
        let (ranges, taken) = next_ranges(&index.blocks, progress.lines, share, plan.max_bytes());
        if ranges.is_empty() && taken.has_more {
            return Ok(taken);
        }
        progress.fingerprint = Some(index.fingerprint);
        progress.is_done = !taken.has_more;
        for Range { start, end } in ranges {
            let path = file.path.clone();
            let fingerprint = progress.fingerprint;
            plan.add_split(name, BlockSplit { path, id: file.id, start, end, fingerprint });
            progress.lines = end;
        }
        position.decompressed = Some(progress);
        if !is_begun {
            let bytes = Bytes::open(&file.path)?;
            position.move_to(file.len, file, &bytes)?;
            if !bytes.seen()?.is_same_version(file) {
                return Err(changed(&file.path));
            }
        }
        if progress.is_done {
            lock(&self.indexes).remove(&file.id);
        }
        Ok(taken)
    }

    fn describe_unfinished(&self, file: &Seen, _: u64) -> Result<String> {
        Ok(format!("{}: the file is not whole yet, so none of it is read", show(&file.path)))
    }
}

impl<F: BlockDecoder> Rereader for BlockInput<F> {
    const UNIT: &'static str = "records";

    fn extent(position: &FilePosition) -> u64 {
        position.decompressed.map_or(0, |progress| progress.lines)
    }

    fn holds(&self, end: &FilePosition, file: &Seen) -> Result<bool> {
        let found = fingerprint(&Bytes::of(file)?, file.len)?;
        let stored = end.decompressed.and_then(|progress| progress.fingerprint);
        Ok(file.len == end.offset && stored.is_none_or(|stored| stored == found))
    }

    fn resume(
        &self,
        reached: Option<&FilePosition>,
        end: &FilePosition,
        file: &Seen,
    ) -> Result<FilePosition> {
        let fingerprint = end.decompressed.and_then(|progress| progress.fingerprint);
        let lines = reached.map_or(0, Self::extent);
        let decompressed = Some(Progress { lines, fingerprint, ..Progress::default() });
        let known = if reached.is_some() { end.clone() } else { FilePosition::start_of(file) };
        Ok(FilePosition { decompressed, ..known })
    }
}

impl<F: BlockDecoder> BlockInput<F> {
    /// The index of `file`, or `None` if the file is not whole.
    fn index(&self, file: &Seen) -> Result<Option<Arc<Index>>> {
        let indexes = &mut *lock(&self.indexes);
        if let Some(index) = indexes.get(&file.id).filter(|index| index.file.is_same_version(file))
        {
            return Ok(Some(index.clone()));
        }
        let bytes = Bytes::open(&file.path)?;
        let blocks = self.format.blocks(&BlockFile { file: bytes.file(), path: &file.path });
        if matches!(blocks, Ok(None)) {
            return Ok(None);
        }
        let fingerprint = fingerprint(&bytes, file.len)?;
        if !bytes.seen()?.is_same_version(file) {
            return Err(changed(&file.path));
        }
        let blocks = blocks.map_err(|error| error.at(show(&file.path)))?.unwrap_or_default();
        let index = Arc::new(Index { file: file.clone(), fingerprint, blocks });
        indexes.insert(file.id, index.clone());
        Ok(Some(index))
    }
}

impl BlockSplit {
    /// Gives `read` the split's file, which may have been renamed since the plan. It fails if the
    /// file is not the one that was planned, or changes meanwhile.
    fn with_file<T>(&self, read: impl FnOnce(&BlockFile) -> Result<T>) -> Result<T> {
        if self.fingerprint.is_none() {
            return Err(Error::stale_input(format!(
                "{}: an older release left a batch of this file unfinished; if this goes on, let \
                 that release finish the batch",
                show(&self.path)
            )));
        }
        let planned = self.check(&self.path).or_else(|error| {
            let renamed = siblings(&self.path).into_iter().find(|file| file.id == self.id);
            self.check(&renamed.ok_or(error)?.path)
        })?;
        let bytes = Bytes::open(&planned.path)?;
        let result = read(&BlockFile { file: bytes.file(), path: &planned.path });
        if !bytes.seen()?.is_same_version(&planned) {
            return Err(changed(&planned.path));
        }
        result.map_err(|error| error.at(show(&planned.path)))
    }

    /// The file at `path`, if it has the split's fingerprint.
    fn check(&self, path: &Path) -> Result<Seen> {
        let bytes = Bytes::open(path)?;
        let file = bytes.seen()?;
        let is_planned = Some(fingerprint(&bytes, file.len)?) == self.fingerprint;
        is_planned.then_some(file).ok_or_else(|| changed(path))
    }
}

/// Whether a file that is not whole may be left for later.
fn may_wait_for(file: &Seen, context: &SpoutContext) -> bool {
    context.follow() || (!context.is_final() && !file.is_quiet_for(QUIET_SECONDS))
}

fn rewritten(file: &Seen, records: u64) -> Error {
    Error::input(format!(
        "{}: the file has been replaced or edited since {records} rows of it were read; put it \
         back as it was, or pass --fresh to read all the input again",
        show(&file.path)
    ))
}

/// A hash of a file's length, of its end, where the index of the blocks is, and of samples from all
/// over it. It is the same for a copy on another machine.
fn fingerprint(bytes: &Bytes, len: u64) -> Result<u64> {
    const END_BYTES: u64 = 64 << 10;
    const SAMPLE_BYTES: u64 = 4 << 10;
    const SAMPLES: u64 = 16;
    let mut hasher = Xxh3::with_seed(len);
    let end = len.saturating_sub(END_BYTES);
    for from in (0..end).step_by((end / SAMPLES).max(SAMPLE_BYTES) as usize) {
        hasher.update(&bytes.read(from, from + SAMPLE_BYTES)?);
    }
    hasher.update(&bytes.read(end, len)?);
    Ok(hasher.digest())
}

/// The splits that follow the record number `next`, as ranges of records.
///
/// Skipping into a block costs time. So a block is taken whole even beyond the file's share, or is
/// left for the next batch, unless it exceeds the `allowance` of a whole batch.
fn next_ranges(
    blocks: &[BlockSize],
    mut next: u64,
    share: Share,
    allowance: u64,
) -> (Vec<Range<u64>>, Taken) {
    let max_bytes = if share.is_probe { share.limits.bytes } else { share.batch_bytes_left };
    let limit = share.limits.end.limit();
    let mut records_left = share.limits.lines.unwrap_or(u64::MAX).min(limit.saturating_sub(next));
    let mut ranges = Vec::new();
    let mut bytes = 0;
    let mut block_end = 0u64;
    for block in blocks {
        block_end = block_end.saturating_add(block.records);
        if next >= block_end {
            continue;
        }
        if bytes >= share.limits.bytes || records_left == 0 {
            break;
        }
        let record_bytes = (block.bytes / block.records).max(1);
        let mut count = (block_end - next).min(records_left);
        let mut splits = 1;
        let wanted_bytes = count.saturating_mul(record_bytes);
        if wanted_bytes > max_bytes - bytes {
            if !share.is_probe && (wanted_bytes <= allowance || bytes > 0) {
                break;
            }
            count = ((max_bytes - bytes) / record_bytes).max(1);
            splits = (count * record_bytes / MIN_SPLIT_BYTES).clamp(1, MAX_SPLITS_OF_A_PART);
        }
        let end = next + count;
        let step = count.div_ceil(splits);
        let range = |start: u64| start..end.min(start.saturating_add(step));
        ranges.extend((next..end).step_by(step as usize).map(range));
        bytes = bytes.saturating_add(count * record_bytes);
        records_left -= count;
        next = end;
        if next < block_end {
            break;
        }
    }
    (ranges, Taken { bytes, has_more: next < block_end.min(limit) })
}
