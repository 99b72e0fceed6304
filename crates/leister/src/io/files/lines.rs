//! The spout for lines of text.

use super::cut::{FileSplit, Limits, SPLIT_BYTES, cut, has_open_line_grown, tail_hash};
use super::listing::{Input, Seen, show, siblings};
use super::position::{Bytes, FilePosition, changed};
use super::rotation::{Match, is_rotated_name, match_files};
use super::text_line::{self, BOM};
use crate::error::Result;
use crate::io::spout::{Plan, Replay, Spout, SpoutContext};
use crate::io::{BatchInfo, Emitter};
use crate::sync::lock;
use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// How many files that have gone are remembered, in case they come back.
const MAX_GONE_FILES: usize = 1000;
/// A rotated file's last line counts without a newline once the file has been still this long.
const ROTATED_QUIET_SECONDS: u64 = 5;

/// The spout made by [`lines`](super::lines).
#[derive(Debug)]
pub struct Lines {
    input: Input,
    last_input: Mutex<Option<Instant>>,
}

type FilePlan<'a> = Plan<'a, FilePosition, FileSplit>;

impl Lines {
    pub(super) fn new(path: &Path) -> Self {
        Self { input: Input::new(path), last_input: Mutex::default() }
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

impl Spout for Lines {
    type Record = String;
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
        take_lines(plan, matches.files)?;
        plan.poll_after(self.poll_delay(started.elapsed(), !plan.splits.is_empty()));
        Ok(())
    }

    fn read(&self, split: &FileSplit, out: &mut Emitter<String>, _: &BatchInfo) -> Result<()> {
        let (bytes, path) = load(split)?;
        let valid = simdutf8::compat::from_utf8(&bytes).or_else(|error| {
            let valid = &bytes[..error.valid_up_to()];
            str::from_utf8(&valid[..memchr::memrchr(b'\n', valid).map_or(0, |at| at + 1)])
        })?;
        let text = valid.strip_prefix(BOM).filter(|_| split.start == 0).unwrap_or(valid);
        let (mut start, before) = (0, out.count());
        let unended = (!text.is_empty() && !text.ends_with('\n')).then_some(text.len());
        for end in memchr::memchr_iter(b'\n', text.as_bytes()).chain(unended) {
            let line = text_line::trim(&text[start..end])
                .map_err(|error| error.at(place(split, &path, out.count() - before)))?;
            out.emit_reusing(|record| line.clone_into(record));
            start = end + 1;
        }
        if valid.len() < bytes.len() {
            let error = text_line::not_utf8(&bytes[valid.len()..]);
            return Err(error.at(place(split, &path, out.count() - before)));
        }
        Ok(())
    }

    fn locate(&self, split: &FileSplit, index: usize) -> Option<String> {
        Some(place(split, &load(split).ok()?.1, index))
    }
}

fn forget_oldest_gone(plan: &mut FilePlan) {
    let gone = plan.positions().filter_map(|(name, at)| Some((at.gone_ns?, name.to_owned())));
    let mut gone: Vec<_> = gone.collect();
    gone.sort();
    gone.iter().rev().skip(MAX_GONE_FILES).for_each(|(_, name)| plan.remove_position(name));
}

/// Shares the batch's allowance among the files that have unread bytes.
fn take_lines(plan: &mut FilePlan, files: Vec<Match>) -> Result<()> {
    let is_unread = |found: &&Match| found.file.len > found.position.offset;
    let (mut unread_files, mut left) =
        (files.iter().filter(is_unread).count() as u64, plan.max_bytes());
    for Match { partition, mut position, file } in files {
        if file.len > position.offset {
            let (before, follow) = (position.offset, plan.context().follow);
            let limits = Limits {
                bytes: (left / unread_files).max(SPLIT_BYTES).min(left),
                lines: plan.allowance.batch_size,
                take_open_line: !follow
                    || (position.rotated && file.is_quiet_for(ROTATED_QUIET_SECONDS)),
            };
            if position.rotated && has_open_line_grown(&position, &file)? {
                let (path, offset) = (show(&file.path), position.offset);
                plan.report_gap(format!(
                    "{path}: the line at byte {offset} was finished long after the rotation, so \
                     it is read as two"
                ));
                position.open_line = false;
            }
            if left == 0 || cut(&mut position, &file, limits, &mut |split| plan.add(split))? {
                plan.add_backlog(file.len - position.offset);
            }
            (unread_files, left) =
                (unread_files - 1, left.saturating_sub(position.offset - before));
        }
        match partition {
            Some(name) if plan.position(&name) != Some(&position) => {
                plan.set_position(&name, position)
            }
            // Even an empty file gets a position, or its rotation could go unnoticed.
            None if position.offset > 0 || position.rotated || left > 0 => {
                plan.set_position(&new_name(plan, &file), position)
            }
            _ => {}
        }
    }
    Ok(())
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

/// `PATH:LINE`. Lines are counted only now, so that reading need not keep count.
fn place(split: &FileSplit, path: &Path, index: usize) -> String {
    match Bytes::open(path).and_then(|bytes| bytes.line_at(split.start)) {
        Ok(first) => format!("{}:{}", show(path), first + index as u64),
        Err(_) => show(path).to_string(),
    }
}
