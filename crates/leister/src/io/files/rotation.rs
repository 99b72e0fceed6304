//! Matching positions to the files there are now, after any renaming, copying or truncation.

use super::listing::{Seen, nanoseconds, show, siblings};
use super::position::{Bytes, FilePosition, SAMPLE_BYTES};
use crate::error::{Error, Result};
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// How long a copy of a file being followed is left unread, in case the file is now truncated.
const COPY_WAIT_SECONDS: u64 = 30;

/// A file to read.
pub(super) struct Match {
    /// `None` for a new one.
    pub partition: Option<String>,
    pub position: FilePosition,
    pub file: Seen,
}

#[derive(Default)]
pub(super) struct Matches {
    pub files: Vec<Match>,
    /// The positions of files that have just gone.
    pub gone: Vec<(String, FilePosition)>,
    pub gaps: Vec<String>,
}

/// Whether `other` is what rotation would call `original`: `app.log.1`, `app.log-20260101` or
/// `app.1.log` for `app.log`.
pub(super) fn is_rotated_name(original: &Path, other: &Path) -> bool {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let is_stamp = |text: &str| {
        text.starts_with(['.', '-', '_'])
            && text.contains(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_digit() || ".-_T".contains(c))
    };
    let (original, other) = (name(original), name(other));
    let inside = original.rsplit_once('.').and_then(|(stem, extension)| {
        other.strip_prefix(stem)?.strip_suffix(extension)?.strip_suffix('.')
    });
    other.strip_prefix(&original).is_some_and(is_stamp) || inside.is_some_and(is_stamp)
}

/// Whether `file` begins as the file at `original` does now. A copy starts out empty.
fn is_copy_of(file: &Seen, original: &Path) -> Result<bool> {
    let shared = Seen::at(original).map_or(0, |it| it.len).min(file.len).min(SAMPLE_BYTES);
    let head = |path| Bytes::open(path)?.read(0, shared);
    Ok(file.len == 0 || (shared > 0 && head(original)? == head(&file.path)?))
}

pub(super) fn match_files<'a>(
    positions: impl Iterator<Item = (&'a str, &'a FilePosition)>,
    listed: &[Seen],
    follow: bool,
) -> Result<Matches> {
    let mut matcher =
        Matcher { listed, follow, claimed: HashSet::new(), found: Matches::default() };
    let by_id: HashMap<_, _> = listed.iter().map(|file| (file.id, file)).collect();
    let (positions, mut lost) = (Vec::from_iter(positions), Vec::new());
    for &(partition, position) in &positions {
        let outside =
            || Seen::at(&position.path).filter(|file| file.id == position.id && position.rotated);
        match by_id.get(&position.id).copied().cloned().or_else(outside) {
            Some(file) if !matcher.is_claimed(&file) && position.continues_in(&file)? => {
                matcher.claim(Some(partition), position.clone(), file);
            }
            _ => lost.push((partition, position)),
        }
    }
    // Renamed files first, so that none of them is taken for another one's copy or replacement.
    let mut still_lost = Vec::new();
    for (partition, position) in lost {
        if !matcher.find_renamed(partition, position)? {
            still_lost.push((partition, position));
        }
    }
    still_lost.sort_by_key(|(_, position)| position.gone_ns.is_some());
    for (partition, position) in still_lost {
        if !matcher.find_copy(partition, position)? {
            matcher.give_up(partition, position)?;
        }
    }
    matcher.add_missed_rotations(&positions)?;
    matcher.add_new_files()?;
    Ok(matcher.found)
}

struct Matcher<'a> {
    listed: &'a [Seen],
    follow: bool,
    claimed: HashSet<PathBuf>,
    found: Matches,
}

impl Matcher<'_> {
    fn is_claimed(&self, file: &Seen) -> bool {
        self.claimed.contains(&file.path)
    }

    fn is_listed(&self, path: &Path) -> bool {
        self.listed.binary_search_by(|file| file.path.as_path().cmp(path)).is_ok()
    }

    fn unclaimed_at(&self, path: &Path) -> Option<Seen> {
        let at = self.listed.binary_search_by(|file| file.path.as_path().cmp(path)).ok()?;
        Some(&self.listed[at]).filter(|file| !self.is_claimed(file)).cloned()
    }

    fn claim(&mut self, partition: Option<&str>, mut position: FilePosition, file: Seen) {
        position.rotated |=
            !self.is_listed(&file.path) || is_rotated_name(&position.path, &file.path);
        (position.path, position.id, position.gone_ns) = (file.path.clone(), file.id, None);
        self.claimed.insert(file.path.clone());
        self.found.files.push(Match { partition: partition.map(str::to_owned), position, file });
    }

    /// The unclaimed files beside a position's, oldest first. Only a file just missed is worth it.
    fn neighbours(&self, position: &FilePosition) -> Vec<Seen> {
        let mut files =
            if position.gone_ns.is_none() { siblings(&position.path) } else { Vec::new() };
        files.retain(|file| !self.is_claimed(file));
        files
    }

    /// Whether another file under the position's name has all of its first sample.
    fn is_saved_anew(&self, position: &FilePosition) -> Result<bool> {
        let file =
            self.unclaimed_at(&position.path).filter(|file| file.len >= position.head.len() as u64);
        file.map_or(Ok(false), |file| position.begins_like(&file))
    }

    fn find_renamed(&mut self, partition: &str, position: &FilePosition) -> Result<bool> {
        for file in self.neighbours(position) {
            if file.id == position.id && position.continues_in(&file)? {
                // An editor keeps the old file as a backup, and saves a new one under its name.
                if !is_rotated_name(&position.path, &file.path) && self.is_saved_anew(position)? {
                    return Ok(false);
                }
                self.claim(Some(partition), position.clone(), file);
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn find_copy(&mut self, partition: &str, position: &FilePosition) -> Result<bool> {
        // Saved by an editor, or restored from a backup: the same lines in another file.
        if let Some(file) = self.unclaimed_at(&position.path)
            && position.continues_in(&file)?
        {
            self.claim(Some(partition), position.clone(), file);
            return Ok(true);
        }
        // Nothing tells an unread file's copy from any other, or a copy from an edit's backup.
        if position.offset == 0 || (!self.follow && self.is_saved_anew(position)?) {
            return Ok(false);
        }
        let mut copies = self.neighbours(position);
        copies.retain(|file| is_rotated_name(&position.path, &file.path));
        let mut found = None;
        for file in &copies {
            if position.continues_in(file)? {
                found = Some((position.clone(), file));
                break;
            }
            // The job may have read lines that were written after the copy was made.
            if file.len < position.offset && position.begins_like(file)? {
                let mut shorter = position.clone();
                shorter.move_to(file.len, file, &Bytes::open(&file.path)?)?;
                found = Some((shorter, file));
            }
        }
        let Some((in_copy, file)) = found else { return Ok(false) };
        self.found.gaps.push(format!(
            "{}: copied to {} and truncated; any lines written between those two steps are lost \
             (rotating by rename loses none)",
            show(&position.path),
            show(&file.path)
        ));
        self.claim(Some(partition), in_copy, file.clone());
        Ok(true)
    }

    /// A name that has a new file may have been rotated any number of times unseen. This takes up
    /// the rotated files that the listing leaves out and that are newer than the oldest one known.
    fn add_missed_rotations(&mut self, positions: &[(&str, &FilePosition)]) -> Result<()> {
        // A file of which nothing was read still matches after it has been truncated.
        let unread: HashSet<_> = (self.found.files.iter())
            .filter(|it| it.position.offset == 0 && it.position.modified_ns != it.file.modified_ns)
            .map(|it| it.file.path.clone())
            .collect();
        let mut unlisted = HashMap::new();
        for current in self.listed {
            let is_unread = unread.contains(&current.path);
            if self.is_claimed(current) && !is_unread {
                continue;
            }
            let beside = unlisted.entry(current.path.parent()).or_insert_with(|| {
                Vec::from_iter(
                    siblings(&current.path).into_iter().filter(|it| !self.is_listed(&it.path)),
                )
            });
            for file in beside.iter().filter(|file| is_rotated_name(&current.path, &file.path)) {
                let is_being_copied = is_unread && is_copy_of(file, &current.path)?;
                if !self.is_claimed(file) && !is_being_copied {
                    self.add_rotated(file, &current.path, positions)?;
                }
            }
        }
        Ok(())
    }

    fn add_rotated(
        &mut self,
        file: &Seen,
        name: &Path,
        positions: &[(&str, &FilePosition)],
    ) -> Result<()> {
        let is_related = |it: &FilePosition| it.path == name || is_rotated_name(name, &it.path);
        let family = || positions.iter().copied().filter(|(_, position)| is_related(position));
        // A known file can be missed while the files are being renamed, or be seen under two names.
        if self.found.files.iter().any(|it| it.file.id == file.id) {
            return Ok(());
        }
        for (partition, position) in family() {
            let is_matched =
                self.found.files.iter().any(|it| it.partition.as_deref() == Some(partition));
            if !is_matched
                && (position.id == file.id || position.offset > 0)
                && position.continues_in(file)?
            {
                self.found.gone.retain(|(gone, _)| gone != partition);
                self.claim(Some(partition), position.clone(), file.clone());
                return Ok(());
            }
        }
        if family().any(|(_, position)| position.modified_ns < file.modified_ns) {
            self.claim(None, FilePosition::start_of(file), file.clone());
        }
        Ok(())
    }

    fn give_up(&mut self, partition: &str, position: &FilePosition) -> Result<()> {
        if position.gone_ns.is_some() {
            return Ok(());
        }
        let FilePosition { path, offset, len, .. } = position;
        let successor = self.unclaimed_at(path).filter(|_| !position.rotated);
        if let Some(file) = &successor {
            // Reading an edited file from its start would count its lines twice.
            let is_edited = position.begins_like(file)?;
            if is_edited || !self.follow {
                let what =
                    if file.len < *offset { "has shrunk" } else { "has been replaced or edited" };
                let or_follow = if is_edited { "" } else { " If it was rotated, pass --follow." };
                return Err(Error::input(format!(
                    "{}: the file {what} since {offset} bytes of it were read; put it back as it \
                     was, or pass --fresh to read all the input again.{or_follow}",
                    show(path)
                )));
            }
            self.found.gaps.push(format!(
                "{}: replaced or truncated, with no copy beside it; any lines after byte {offset} \
                 of the old file are lost, and the new one is read from its start",
                show(path)
            ));
        } else if position.is_short_of(*len)
            || (self.follow && !position.rotated && self.listed.is_empty())
        {
            // Not for every file that goes: old ones are cleared away long after they were read.
            let gap = format!("{}: removed; any lines after byte {offset} are lost", show(path));
            self.found.gaps.push(gap);
        }
        let gone_ns = Some(nanoseconds(Ok(SystemTime::now())));
        self.found.gone.push((partition.to_owned(), FilePosition { gone_ns, ..position.clone() }));
        Ok(())
    }

    fn add_new_files(&mut self) -> Result<()> {
        let known = self.found.files.len();
        for file in self.listed {
            if !self.is_claimed(file) && !self.may_be_a_copy(file, known)? {
                self.claim(None, FilePosition::start_of(file), file.clone());
            }
        }
        Ok(())
    }

    /// Between the copy and the truncation, a copy looks like a new file.
    fn may_be_a_copy(&self, file: &Seen, known: usize) -> Result<bool> {
        if !self.follow || file.is_quiet_for(COPY_WAIT_SECONDS) {
            return Ok(false);
        }
        for Match { position, .. } in &self.found.files[..known] {
            if is_rotated_name(&position.path, &file.path)
                && (position.begins_like(file)? || is_copy_of(file, &position.path)?)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
