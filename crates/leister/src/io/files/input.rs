//! The spout for files, in any format.

use super::cut::{FileSplit, Limits, SPLIT_BYTES, cut, has_open_line_grown, tail_hash};
use super::listing::{self, FileId, Seen, show, siblings};
use super::position::{Bytes, FilePosition, changed};
use super::rotation::{Match, is_rotated_name, match_files};
use super::text_line::{self, BOM};
use crate::codec::Record;
use crate::error::Result;
use crate::io::spout::{Origin, Plan, Replay, Spout, SpoutContext};
use crate::io::{BatchInfo, Emitter};
use crate::sync::lock;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// How many files that have gone are remembered, in case they come back.
const MAX_GONE_FILES: usize = 1000;
/// A rotated file's last line counts without a newline once the file has been still this long.
const ROTATED_QUIET_SECONDS: u64 = 5;

/// How much of a new file is read to learn where it lies in event time.
const PROBE_BYTES: u64 = 4 << 10;
/// While following, an unfinished record is named once it has waited this long.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_KNOWN_LINES: usize = 4096;

/// A split's bytes, without a byte order mark.
pub struct Piece<'a> {
    pub(super) bytes: &'a [u8],
    pub(super) path: &'a Path,
    pub(super) start: u64,
}

/// A format that files can be read in. It cannot be named outside the library.
pub trait Decoder: Send + Sync + 'static {
    type Record: Record;

    /// For CSV.
    fn delimiter(&self) -> Option<u8> {
        None
    }

    /// Emits, rejects or marks each record.
    fn decode(&self, piece: &Piece, out: &mut Emitter<Self::Record>) -> Result<()>;

    /// Where each of those records lies.
    fn spans(&self, piece: &Piece) -> Vec<Range<usize>>;
}

/// A file, a folder or a glob that a job reads. Each file is a partition.
#[derive(Debug)]
pub struct Input<F> {
    input: listing::Input,
    pub(super) format: F,
    last_input: Mutex<Option<Instant>>,
    /// By file and offset: since when an unfinished record has waited, until that has been said.
    unfinished: Mutex<BTreeMap<(FileId, u64), Option<Instant>>>,
    /// The line at which some splits start, so that lines are not counted twice.
    known_lines: Mutex<BTreeMap<(FileId, u64), (u64, KnownBy)>>,
}

/// A split's end and hash, which tell whether its file is still the same.
type KnownBy = (u64, u64);
type FilePlan<'a> = Plan<'a, FilePosition, FileSplit>;

impl<F> Input<F> {
    pub(super) fn new(path: &Path, format: F) -> Self {
        let (last_input, unfinished, known_lines) = Default::default();
        Self { input: listing::Input::new(path), format, last_input, unfinished, known_lines }
    }

    /// Lines are counted only when one must be named, so that reading need not keep count.
    fn first_line(&self, split: &FileSplit, path: &Path) -> Result<u64> {
        let (file, known) = (Bytes::open(path)?, &mut *lock(&self.known_lines));
        let earlier = known.range((split.id, 0)..=(split.id, split.start)).next_back();
        let earlier = earlier.filter(|&(&(_, start), &(_, (end, hash)))| {
            file.read(start, end).is_ok_and(|bytes| tail_hash(&bytes) == hash)
        });
        let from = earlier.map_or((0, 1), |(&(_, start), &(line, _))| (start, line));
        let line = file.line_from(from, split.start)?;
        if known.len() >= MAX_KNOWN_LINES {
            known.clear();
        }
        known.insert((split.id, split.start), (line, (split.end, split.tail_hash)));
        Ok(line)
    }

    /// Says why the rest of some files is not read, which could otherwise go unnoticed for good.
    fn name_unfinished(&self, files: &[(Seen, u64)], follow: bool) {
        let known = &mut *lock(&self.unfinished);
        let mut before = std::mem::take(known);
        for (file, offset) in files {
            let mut since = before.remove(&(file.id, *offset)).unwrap_or(Some(Instant::now()));
            if since.take_if(|since| !follow || since.elapsed() >= PATIENCE).is_some()
                && let Ok(line) = Bytes::open(&file.path).and_then(|bytes| bytes.line_at(*offset))
            {
                tracing::warn!(
                    "{}:{line}: the {} bytes from here on wait for a newline or a closing quote",
                    show(&file.path),
                    file.len - offset
                );
            }
            known.insert((file.id, *offset), since);
        }
    }

    /// Looks often while lines keep coming. Otherwise looking takes a 300th of the time at most.
    fn poll_delay(&self, look: Duration, found_input: bool) -> Duration {
        let mut last_input = lock(&self.last_input);
        if found_input {
            *last_input = Some(Instant::now());
        }
        match *last_input {
            Some(time) if time.elapsed() < Duration::from_secs(1) => {
                (look * 5).max(Duration::from_millis(2))
            }
            _ => (look * 300).max(Duration::from_millis(40)),
        }
        .min(Duration::from_secs(5))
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
        self.input.check(context.follow, &context.own_folders)
    }

    fn location(&self) -> String {
        self.input.absolute.display().to_string()
    }

    fn plan(&self, plan: &mut FilePlan) -> Result<()> {
        let (started, context) = (Instant::now(), plan.context());
        let listed = self.input.list(&context.own_folders)?;
        let matches = match_files(plan.positions(), &listed, context.follow)?;
        matches.gaps.iter().for_each(|gap| plan.report_gap(gap));
        if !matches.gone.is_empty() {
            matches
                .gone
                .into_iter()
                .for_each(|(name, position)| plan.set_position(&name, position));
            forget_oldest_gone(plan);
        }
        let gone = plan.positions().filter(|(_, position)| position.gone_ns.is_some());
        Vec::from_iter(gone.map(|(name, _)| name.to_owned()))
            .iter()
            .for_each(|it| plan.end_partition(it));
        let unfinished = take_records(plan, matches.files, self.format.delimiter())?;
        self.name_unfinished(&unfinished, context.follow);
        plan.poll_after(self.poll_delay(started.elapsed(), !plan.splits.is_empty()));
        Ok(())
    }

    fn read(&self, split: &FileSplit, out: &mut Emitter<F::Record>, _: &BatchInfo) -> Result<()> {
        let (bytes, path) = load(split)?;
        if split.start == 0 {
            text_line::check_start(&bytes).map_err(|e| e.at(format_args!("{}:1", show(&path))))?;
        }
        self.format.decode(&piece(split, &bytes, &path), out)
    }

    fn trace(&self, split: &FileSplit, numbers: &[usize]) -> Vec<Origin> {
        let Ok((bytes, path)) = load(split) else { return Vec::new() };
        let Ok(mut line) = self.first_line(split, &path) else { return Vec::new() };
        let piece = piece(split, &bytes, &path);
        let (spans, mut counted) = (self.format.spans(&piece), 0);
        let origin = |span: &Range<usize>| {
            line += memchr::memchr_iter(b'\n', &piece.bytes[counted..span.start]).count() as u64;
            counted = span.start;
            Origin::at(format_args!("{}:{line}", show(&path)))
                .with_record(&piece.bytes[span.clone()])
        };
        numbers.iter().map_while(|&number| spans.get(number)).map(origin).collect()
    }
}

fn piece<'a>(split: &FileSplit, bytes: &'a [u8], path: &'a Path) -> Piece<'a> {
    let bytes = bytes.strip_prefix(BOM.as_bytes()).filter(|_| split.start == 0).unwrap_or(bytes);
    Piece { bytes, path, start: split.start }
}

fn forget_oldest_gone(plan: &mut FilePlan) {
    let gone = plan.positions().filter_map(|(name, at)| Some((at.gone_ns?, name.to_owned())));
    let mut gone: Vec<_> = gone.collect();
    gone.sort();
    gone.iter().rev().skip(MAX_GONE_FILES).for_each(|(_, name)| plan.remove_position(name));
}

/// Shares the batch's allowance among the files that have unread bytes. Those that are ahead in
/// event time get what the others leave by ending, earliest first. Returns the files that end in an
/// unfinished record, with its offset.
fn take_records(
    plan: &mut FilePlan,
    mut files: Vec<Match>,
    delimiter: Option<u8>,
) -> Result<Vec<(Seen, u64)>> {
    let mut unfinished = Vec::new();
    let (ahead, context) = (plan.ahead, plan.context());
    let lead = |found: &Match| ahead?.get(found.partition.as_ref()?).copied();
    files.sort_by_cached_key(lead);
    let is_unread = |found: &&Match| found.file.len > found.position.offset;
    let is_probing = ahead.is_some() && files.iter().filter(is_unread).count() > 1;
    let mut sharing = files.iter().filter(is_unread).filter(|it| lead(it).is_none()).count() as u64;
    let (mut left, mut all_ended) = (plan.max_bytes(), sharing > 0);
    for found in files {
        let is_ahead = lead(&found).is_some();
        let Match { partition, mut position, file } = found;
        let name = partition.clone().unwrap_or_else(|| new_name(plan, &file));
        let (before, mut has_more) = (position.offset, false);
        if file.len > before {
            let bytes = match is_ahead {
                true => {
                    if all_ended {
                        left
                    } else {
                        0
                    }
                }
                false if is_probing && before == 0 => PROBE_BYTES.min(left),
                false => (left / sharing).max(SPLIT_BYTES).min(left),
            };
            let take_open_line = context.is_final()
                || (position.rotated && file.is_quiet_for(ROTATED_QUIET_SECONDS));
            let limits =
                Limits { bytes, lines: plan.allowance.batch_size, take_open_line, delimiter };
            if position.rotated && has_open_line_grown(&position, &file)? {
                plan.report_gap(format!(
                    "{}: the line at byte {before} was finished long after the rotation, so it is \
                     read as two",
                    show(&file.path)
                ));
                position.open_line = false;
            }
            has_more =
                bytes == 0 || cut(&mut position, &file, limits, &mut |it| plan.add(&name, it))?;
            all_ended &= !has_more;
            sharing -= u64::from(!is_ahead);
            left = left.saturating_sub(position.offset - before);
        }
        if has_more {
            plan.add_backlog(&name, file.len - position.offset);
        } else if context.is_final() {
            plan.end_partition(&name);
        } else if file.len > position.offset {
            unfinished.push((file, position.offset));
        }
        // Even an empty file gets a position, or its rotation could go unnoticed.
        let is_kept = partition.is_some() || position.offset > 0 || position.rotated || left > 0;
        if is_kept && plan.position(&name) != Some(&position) {
            plan.set_position(&name, position);
        }
    }
    plan.report.unused_bytes = left;
    Ok(unfinished)
}

fn new_name(plan: &FilePlan, file: &Seen) -> String {
    let path = file.path.display().to_string();
    if plan.position(&path).is_none() {
        return path;
    }
    let taken: HashSet<_> = plan
        .positions()
        .filter_map(|(name, _)| name.strip_prefix(&path)?.strip_prefix('#')?.parse::<u64>().ok())
        .collect();
    format!("{path}#{:06}", taken.into_iter().max().unwrap_or(1) + 1)
}

/// A split's bytes and the file they were in, which may have been rotated since the plan.
fn load(split: &FileSplit) -> Result<(Vec<u8>, PathBuf)> {
    let read = |path: &Path| {
        let bytes = Bytes::open(path)?.read(split.start, split.end)?;
        if tail_hash(&bytes) == split.tail_hash {
            Ok((bytes, path.into()))
        } else {
            Err(changed(path))
        }
    };
    read(&split.path).or_else(|error| {
        let mut others = siblings(&split.path).into_iter();
        let is_related =
            |file: &Seen| file.id == split.id || is_rotated_name(&split.path, &file.path);
        others.find_map(|file| is_related(&file).then(|| read(&file.path).ok())?).ok_or(error)
    })
}
