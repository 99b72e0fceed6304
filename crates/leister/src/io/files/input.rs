//! The spout for files, in any format.

use super::cut::{FilePlan, FileSplit, Limits, SPLIT_BYTES, cut, has_open_line_grown, tail_hash};
use super::decoder::{self, Decoder, Piece};
use super::listing::{self, FileId, Seen, show, siblings};
use super::packed::{self, Unpacker};
use super::position::{Bytes, FilePosition, changed};
use super::rotation::{Match, is_rotated_name, match_files};
use crate::error::Result;
use crate::io::spout::{Origin, Replay, Spout, SpoutContext};
use crate::io::{BatchInfo, Emitter};
use crate::sync::lock;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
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
    unpacker: Unpacker,
}

/// A split's end and hash, which tell whether its file is still the same.
type KnownBy = (u64, u64);

impl<F> Input<F> {
    pub(crate) fn new(path: &Path, format: F) -> Self {
        let (last_input, unfinished, known_lines, unpacker) = Default::default();
        Self {
            input: listing::Input::new(path),
            format,
            last_input,
            unfinished,
            known_lines,
            unpacker,
        }
    }

    /// Lines are counted only when one must be named, so that reading need not keep count.
    fn first_line(&self, split: &FileSplit, path: &Path) -> Result<u64> {
        if let Some(line) = split.unpacked_line {
            return Ok(line);
        }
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
        let unfinished = self.take_records(plan, matches.files)?;
        self.name_unfinished(&unfinished, context.follow);
        plan.poll_after(self.poll_delay(started.elapsed(), !plan.splits.is_empty()));
        Ok(())
    }

    fn read(&self, split: &FileSplit, out: &mut Emitter<F::Record>, _: &BatchInfo) -> Result<()> {
        let (bytes, path) = self.load(split)?;
        let (layout, is_first) = (&*split.layout, split.start == split.layout.start);
        self.format.decode(&Piece { bytes: &bytes, path: &path, layout, is_first }, out)
    }

    fn portable(&self, split: &FileSplit) -> Option<FileSplit> {
        let sent = split.held.as_ref().map(|bytes| bytes.to_vec().into());
        Some(FileSplit { sent, ..split.clone() })
    }

    fn trace(&self, split: &FileSplit, numbers: &[usize]) -> Vec<Origin> {
        let Ok((bytes, path)) = self.load(split) else { return Vec::new() };
        let Ok(line) = self.first_line(split, &path) else { return Vec::new() };
        trace(&bytes, split.layout.framing, (&path, line), numbers)
    }
}

/// The origins of some records of `bytes`, which start in a line of a file.
pub(super) fn trace(
    bytes: &[u8],
    framing: super::framing::Framing,
    (path, mut line): (&Path, u64),
    numbers: &[usize],
) -> Vec<Origin> {
    let (spans, mut counted) = (framing.spans(bytes), 0);
    let origin = |span: &Range<usize>| {
        line += memchr::memchr_iter(b'\n', &bytes[counted..span.start]).count() as u64;
        counted = span.start;
        Origin::at(format_args!("{}:{line}", show(path))).with_record(&bytes[span.clone()])
    };
    numbers.iter().map_while(|&number| spans.get(number)).map(origin).collect()
}

fn forget_oldest_gone(plan: &mut FilePlan) {
    let gone = plan.positions().filter_map(|(name, at)| Some((at.gone_ns?, name.to_owned())));
    let mut gone: Vec<_> = gone.collect();
    gone.sort();
    gone.iter().rev().skip(MAX_GONE_FILES).for_each(|(_, name)| plan.remove_position(name));
}

impl<F: Decoder> Input<F> {
    /// Shares the batch's allowance among the files that have unread bytes. Those that are ahead in
    /// event time get what the others leave by ending, earliest first. Returns the files that end
    /// in an unfinished record, with its offset.
    fn take_records(&self, plan: &mut FilePlan, mut files: Vec<Match>) -> Result<Vec<(Seen, u64)>> {
        let mut unfinished = Vec::new();
        let (ahead, context) = (plan.ahead, plan.context());
        let lead = |found: &Match| ahead?.get(found.partition.as_ref()?).copied();
        files.sort_by_cached_key(lead);
        let is_unread = |found: &&Match| found.position.is_short_of(found.file.len);
        let is_probing = ahead.is_some() && files.iter().filter(is_unread).count() > 1;
        let mut sharing =
            files.iter().filter(is_unread).filter(|it| lead(it).is_none()).count() as u64;
        let (mut left, mut all_ended) = (plan.max_bytes(), sharing > 0);
        for found in files {
            let is_ahead = lead(&found).is_some();
            let Match { partition, mut position, file } = found;
            let name = partition.clone().unwrap_or_else(|| new_name(plan, &file));
            let mut has_more = false;
            if position.is_short_of(file.len) {
                let bytes = match is_ahead {
                    true if all_ended => left,
                    true => 0,
                    false if is_probing && position.offset == 0 => PROBE_BYTES.min(left),
                    false => (left / sharing).max(SPLIT_BYTES).min(left),
                };
                let take_open_line = context.is_final()
                    || (position.rotated && file.is_quiet_for(ROTATED_QUIET_SECONDS));
                let limits = Limits { bytes, lines: plan.allowance.batch_size, take_open_line };
                let before = plan.splits.len();
                has_more = bytes == 0 || self.take(plan, &name, &mut position, &file, limits)?;
                all_ended &= !has_more;
                sharing -= u64::from(!is_ahead);
                left = left
                    .saturating_sub(plan.splits[before..].iter().map(|it| it.end - it.start).sum());
            }
            let read = position.offset.max(position.layout.start);
            if has_more {
                plan.add_backlog(&name, (file.len - position.offset).max(1));
            } else if context.is_final() {
                plan.end_partition(&name);
            } else if file.len > read {
                unfinished.push((file, read));
            }
            if position.offset == 0 {
                (position.layout, position.unpacked) = Default::default();
            }
            // Even an empty file gets a position, or its rotation could go unnoticed.
            let is_kept =
                partition.is_some() || position.offset > 0 || position.rotated || left > 0;
            if is_kept && plan.position(&name) != Some(&position) {
                plan.set_position(&name, position);
            }
        }
        plan.report.unused_bytes = left;
        Ok(unfinished)
    }

    /// Adds one file's next splits. Says whether a limit stopped it.
    fn take(
        &self,
        plan: &mut FilePlan,
        name: &str,
        position: &mut FilePosition,
        file: &Seen,
        limits: Limits,
    ) -> Result<bool> {
        let is_new = position.offset == 0;
        if position.unpacked.is_some() || (is_new && packed::is_packed(&self.format, &file.path)) {
            return self.unpacker.cut(&self.format, plan, name, position, file, limits);
        }
        if is_new {
            let bytes = Bytes::open(&file.path)?;
            let head =
                |size| Ok((bytes.read(0, file.len.min(size as u64))?, limits.take_open_line));
            match decoder::detect(&self.format, &file.path, head)? {
                Some(layout) => position.layout = Arc::new(layout),
                None => return Ok(false),
            }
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
        if limits.take_open_line && position.offset == file.len && position.leaves_array_open()? {
            let path = show(&file.path);
            plan.report_gap(format!(
                "{path}: the array is never closed, so the file may be cut short"
            ));
        }
        Ok(has_more)
    }

    /// A split's bytes and the file they were in, which may have been rotated since the plan.
    fn load(&self, split: &FileSplit) -> Result<(Arc<Vec<u8>>, PathBuf)> {
        if let Some(bytes) =
            split.held.clone().or_else(|| Some(split.sent.as_ref()?.to_vec().into()))
        {
            return Ok((bytes, split.path.clone()));
        }
        let read = |path: &Path| {
            let bytes = match split.unpacked_line {
                Some(_) => self.unpacker.read_again(&self.format, path, split)?,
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
