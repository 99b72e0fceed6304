//! What the spouts for files share: planning a batch by listing the files, matching them to their
//! positions, and sharing the batch's allowance among them.

use super::listing::{FileId, InputPath, Seen};
use super::matches::{Duplicate, Match};
use super::names::is_rotated_name;
use super::position::FilePosition;
use super::relocation::{self, relocate};
use super::rotation::match_files;
use super::shares::{Shares, Splitter, Taken};
use super::splits::End;
use crate::connector::spout::{Plan, SpoutContext};
use crate::disk::paths::show;
use crate::error::Result;
use crate::sync::lock;
use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How many files that have gone are remembered, in case they come back.
const MAX_GONE_FILES: usize = 1000;
/// A rotated file's last line counts without a newline once the file has been still this long.
const ROTATED_QUIET_SECONDS: u64 = 5;
/// While following, an unfinished record or a copy is named once it has waited this long.
const UNFINISHED_WARNING_DELAY: Duration = Duration::from_secs(10);

/// A file whose bytes from `offset` on are left unread.
struct Waiting {
    file: Seen,
    offset: u64,
    /// The file that it is a copy of. Without one, it ends in an unfinished record.
    original: Option<PathBuf>,
}

/// Says whether a folder may hold records that the job wants.
pub(super) struct FolderFilter(pub Box<dyn Fn(&Path) -> bool + Send + Sync>);

impl std::fmt::Debug for FolderFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FolderFilter")
    }
}

/// The planner of one spout's batches.
#[derive(Debug)]
pub(super) struct FilePlanner {
    pub input: InputPath,
    /// Whether each file is read to its end before the next is begun.
    pub is_sequential: bool,
    pub folder_filter: Option<FolderFilter>,
    last_input: Mutex<Option<Instant>>,
    /// By file and offset: since when some bytes have been left unread. It is `None` once a warning
    /// has named them.
    waiting: Mutex<BTreeMap<(FileId, u64), Option<Instant>>>,
}

impl FilePlanner {
    pub fn new(path: &Path) -> Self {
        Self {
            input: InputPath::new(path),
            is_sequential: false,
            folder_filter: None,
            last_input: Mutex::default(),
            waiting: Mutex::default(),
        }
    }

    /// Fails if nothing could ever be read from the input.
    pub fn check(&self, context: &SpoutContext) -> Result<()> {
        self.input.check(context.follow, &context.own_folders)
    }

    pub fn location(&self) -> String {
        self.input.absolute.display().to_string()
    }

    /// Whether the input is the one that was read up to `positions` at the location `from`.
    pub fn has_moved(
        &self,
        splitter: &impl Splitter,
        from: &str,
        positions: &BTreeMap<String, FilePosition>,
    ) -> bool {
        relocation::has_moved(&self.input, from, positions, splitter.encoding()).unwrap_or(false)
    }

    /// Plans the next batch.
    pub fn plan<S: Splitter>(
        &self,
        splitter: &S,
        plan: &mut Plan<FilePosition, S::Split>,
    ) -> Result<()> {
        let started = Instant::now();
        let context = plan.context();
        plan.report.has_files = true;
        if let Some(relocated) = relocate(plan.positions(), self.input.folder()) {
            for (name, position) in relocated.positions {
                plan.set_position(&name, position);
            }
        }
        let listed = self.list(plan)?;
        let encoding = splitter.encoding();
        let matches =
            match_files(plan.positions(), &self.input, &listed, context.follow, encoding)?;
        matches.gaps.iter().for_each(|gap| plan.report_gap(gap));
        if !matches.gone.is_empty() {
            for (name, position) in matches.gone {
                plan.set_position(&name, position);
            }
            forget_oldest_gone(plan);
        }
        let gone = plan.positions().filter(|(_, position)| position.gone_ns.is_some());
        for name in Vec::from_iter(gone.map(|(name, _)| name.to_owned())) {
            plan.end_partition(&name);
        }
        let mut waiting = share_batch(splitter, plan, matches.files, self.is_sequential)?;
        let copies = matches.duplicates.into_iter().filter(|copy| copy.file.len > 0);
        waiting.extend(copies.map(|Duplicate { file, original }| Waiting {
            file,
            offset: 0,
            original: Some(original),
        }));
        self.name_waiting(splitter, &waiting, context.follow);
        plan.poll_after(self.poll_delay(started.elapsed(), !plan.splits.is_empty()));
        Ok(())
    }

    /// Lists the files. A folder that has known files is never left out, or those would count as
    /// gone, and might be read twice under a later filter.
    fn list<S>(&self, plan: &Plan<FilePosition, S>) -> Result<Vec<Seen>> {
        let own_folders = &plan.context().own_folders;
        let Some(FolderFilter(is_wanted)) = &self.folder_filter else {
            return self.input.list(own_folders);
        };
        let known = plan.positions().flat_map(|(_, position)| position.path.ancestors().skip(1));
        let known = HashSet::<&Path>::from_iter(known);
        self.input.list_within(own_folders, &|folder| known.contains(folder) || is_wanted(folder))
    }

    /// Says why the rest of some files is not read, which could otherwise go unnoticed for good.
    fn name_waiting(&self, splitter: &impl Splitter, files: &[Waiting], follow: bool) {
        let known = &mut *lock(&self.waiting);
        let mut before = std::mem::take(known);
        for Waiting { file, offset, original } in files {
            let describe = || match original {
                Some(original) => Ok(format!(
                    "{}: not read, since it is a copy of {}; if it is not, give it another name",
                    show(&file.path),
                    show(original)
                )),
                None => splitter.describe_unfinished(file, *offset),
            };
            let mut since = before.remove(&(file.id, *offset)).unwrap_or(Some(Instant::now()));
            if since
                .take_if(|since| !follow || since.elapsed() >= UNFINISHED_WARNING_DELAY)
                .is_some()
                && let Ok(warning) = describe()
            {
                tracing::warn!("{warning}");
            }
            known.insert((file.id, *offset), since);
        }
    }

    /// How long to wait before listing the files again, which last took `look`. The wait is short
    /// while lines keep coming. Otherwise listing takes a 300th of the time at most.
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

/// Whether the files can be read again from the positions `then`.
///
/// A file cannot be read again if it has gone. Nor can one that has been renamed out of the
/// listing, unless it is known at `then` or is a rotation of a file that is.
pub(super) fn can_rewind(
    then: &BTreeMap<String, FilePosition>,
    now: &BTreeMap<String, FilePosition>,
) -> bool {
    let is_later_rotation = |file: &FilePosition| {
        then.values().any(|known| {
            is_rotated_name(&known.path, &file.path) && known.modified_ns < file.modified_ns
        })
    };
    now.iter().all(|(name, position)| match then.get(name) {
        Some(then)
            if (then.offset, then.decompressed) == (position.offset, position.decompressed) =>
        {
            true
        }
        None if position.rotated && !is_later_rotation(position) => false,
        _ => position.gone_ns.is_none() && position.path.exists(),
    })
}

/// Forgets the files that went first. Those of which nothing was read go before the others, so that
/// some position always shows that the history is incomplete.
fn forget_oldest_gone<S>(plan: &mut Plan<FilePosition, S>) {
    let gone = plan
        .positions()
        .filter_map(|(name, at)| Some((at.offset > 0, at.gone_ns?, name.to_owned())));
    let mut gone: Vec<_> = gone.collect();
    gone.sort();
    gone.iter().rev().skip(MAX_GONE_FILES).for_each(|(_, _, name)| plan.remove_position(name));
}

/// Takes each file's share of the batch, and returns the files that end in an unfinished record.
fn share_batch<S: Splitter>(
    splitter: &S,
    plan: &mut Plan<FilePosition, S::Split>,
    mut files: Vec<Match>,
    is_sequential: bool,
) -> Result<Vec<Waiting>> {
    let mut unfinished = Vec::new();
    let context = plan.context();
    let is_unread = |found: &Match| found.position.is_short_of(found.file.len);
    let mut shares = Shares::among(&mut files, is_unread, plan, is_sequential);
    for mut found in files {
        let name = found.partition.clone().unwrap_or_else(|| new_name(plan, &found.file));
        let mut taken = Taken::default();
        if is_unread(&found) {
            let is_finished = context.is_final()
                || (found.position.rotated && found.file.is_quiet_for(ROTATED_QUIET_SECONDS));
            let end = if is_finished { End::OfFile } else { End::Open };
            taken = shares.take(splitter, plan, &name, &mut found, end)?;
        }
        let Match { partition, mut position, file } = found;
        let offset = position.offset.max(position.layout.start);
        if taken.has_more {
            plan.add_backlog(&name, (file.len - position.offset).max(1));
        } else if file.len > offset && !context.is_final() {
            unfinished.push(Waiting { file, offset, original: None });
        }
        if position.offset == 0 {
            position.layout = Arc::default();
            position.decompressed = None;
        }
        // Even an empty file gets a position, or its rotation could go unnoticed.
        let is_kept =
            partition.is_some() || position.offset > 0 || position.rotated || shares.bytes_left > 0;
        if is_kept && plan.position(&name) != Some(&position) {
            plan.set_position(&name, position);
        }
    }
    plan.report.unused_bytes = shares.bytes_left;
    Ok(unfinished)
}

/// A partition name for a new file: its path, with a number if an earlier file had that path.
fn new_name<S>(plan: &Plan<FilePosition, S>, file: &Seen) -> String {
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
