//! Finding the files that a path, a folder or a glob stands for.

use crate::error::{Error, Result};
use glob::{MatchOptions, Pattern};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use walkdir::{DirEntry, WalkDir};

/// What stays the same when a file is renamed. Inodes are reused, hence the time of birth.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct FileId {
    inode: u64,
    born_ns: u64,
}

/// A file as it was when listed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seen {
    pub path: PathBuf,
    pub id: FileId,
    pub len: u64,
    pub modified_ns: u64,
    /// When it was last written or renamed.
    changed_s: u64,
}

pub(super) fn nanoseconds(time: io::Result<SystemTime>) -> u64 {
    let since_epoch = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.map_or(0, |time| time.as_nanos() as u64)
}

impl Seen {
    fn new(path: PathBuf, metadata: &Metadata) -> Self {
        let id = FileId { inode: metadata.ino(), born_ns: nanoseconds(metadata.created()) };
        Self {
            path,
            id,
            len: metadata.len(),
            modified_ns: nanoseconds(metadata.modified()),
            changed_s: metadata.ctime().try_into().unwrap_or(0),
        }
    }

    /// The regular file at `path`, if there is one.
    pub fn at(path: &Path) -> Option<Self> {
        fs::metadata(path)
            .ok()
            .filter(Metadata::is_file)
            .map(|found| Self::new(path.into(), &found))
    }

    pub fn is_quiet_for(&self, seconds: u64) -> bool {
        nanoseconds(Ok(SystemTime::now())) / 1_000_000_000 > self.changed_s + seconds
    }
}

/// The files beside `path`, itself included.
pub(super) fn siblings(path: &Path) -> Vec<Seen> {
    let entries = path.parent().and_then(|dir| fs::read_dir(dir).ok()).into_iter().flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| Seen::at(&entry.ok()?.path())).collect();
    files.sort_by(|a, b| (a.modified_ns, &a.path).cmp(&(b.modified_ns, &b.path)));
    files
}

/// What the user named as input.
#[derive(Clone, Debug)]
pub(super) struct Input {
    pub typed: PathBuf,
    pub absolute: PathBuf,
    /// Unless a file or folder has that very name: the folder where a glob starts, and the glob.
    glob: Option<(PathBuf, PathBuf)>,
}

impl Input {
    pub fn new(typed: &Path) -> Self {
        let is_wild = |part: &Path| part.to_string_lossy().contains(['*', '?', '[']);
        // Only what was typed can be wild, and only from the first part that does not exist.
        let fixed = typed.ancestors().find(|part| part.exists() || !is_wild(part));
        let fixed = fixed.unwrap_or(typed);
        let rest = typed.strip_prefix(fixed).unwrap_or(typed);
        if fixed == typed {
            return Self { typed: typed.into(), absolute: super::normalize(typed), glob: None };
        }
        let base = super::normalize(&Path::new(".").join(fixed));
        Self { typed: typed.into(), absolute: base.join(rest), glob: Some((base, rest.into())) }
    }

    /// Says why nothing could ever be read, if so.
    pub fn check(&self, follow: bool, own_folders: &[PathBuf]) -> Result<()> {
        let refuse = |why: &str| Err(Error::usage(format!("{}: {why}", self.typed.display())));
        if own_folders.iter().any(|own| self.absolute.starts_with(own)) {
            return refuse("the input is in the job's own output or state folder; keep them apart");
        }
        if self.glob.is_some() {
            return match self.list(own_folders)?.is_empty() && !follow {
                true => refuse("no file matches; check the pattern, or pass --follow to wait"),
                false => Ok(()),
            };
        }
        match fs::metadata(&self.typed) {
            Ok(found) if found.is_file() || found.is_dir() => Ok(()),
            Ok(_) => {
                refuse("a pipe or a device cannot be read again after a crash; save it to a file")
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                refuse("no such file or folder; check the path")
            }
            Err(error) => Err(Error::io("read", &self.typed, &error)),
        }
    }

    /// The files there are now, by path. One with several names is listed once.
    pub fn list(&self, own_folders: &[PathBuf]) -> Result<Vec<Seen>> {
        let mut found = Vec::new();
        for root in self.roots()? {
            let walk = WalkDir::new(&root).follow_links(true).into_iter();
            let walk = walk.filter_entry(|entry| {
                !is_hidden(entry) && !own_folders.iter().any(|own| entry.path().starts_with(own))
            });
            for entry in walk {
                let entry = entry.and_then(|entry| Ok((entry.metadata()?, entry.into_path())));
                let file = if_still_there(entry, &root)?.filter(|(metadata, _)| metadata.is_file());
                found.extend(file.map(|(metadata, path)| (path, metadata)));
            }
        }
        found.sort_by(|(a, _), (b, _)| a.cmp(b));
        let mut listed = HashSet::new();
        found.retain(|(_, metadata)| listed.insert((metadata.dev(), metadata.ino())));
        Ok(found.into_iter().map(|(path, metadata)| Seen::new(path, &metadata)).collect())
    }

    /// The files and folders that match. The walk is not the glob crate's, which follows a loop of
    /// links for ever.
    fn roots(&self) -> Result<Vec<PathBuf>> {
        let Some((base, glob)) = &self.glob else { return Ok(vec![self.absolute.clone()]) };
        let compile = |glob: &OsStr| {
            Pattern::new(&glob.to_string_lossy()).map_err(|error| {
                let typed = self.typed.display();
                Error::usage(format!("{typed}: no such path, and not a valid glob: {}", error.msg))
            })
        };
        let whole = compile(glob.as_os_str())?;
        let fixed = glob.iter().take_while(|&part| part != "**").map(compile);
        let fixed: Vec<_> = fixed.collect::<Result<_>>()?;
        let depth = if fixed.len() == glob.iter().count() { fixed.len() } else { usize::MAX };
        let options = MatchOptions {
            require_literal_leading_dot: true,
            require_literal_separator: true,
            ..MatchOptions::new()
        };

        let walk = WalkDir::new(base).follow_links(true).min_depth(1).max_depth(depth).into_iter();
        let mut roots = Vec::new();
        for entry in walk.filter_entry(|entry| match fixed.get(entry.depth() - 1) {
            Some(part) => part.matches_with(&entry.file_name().to_string_lossy(), options),
            None => !is_hidden(entry),
        }) {
            let matches = |path: &PathBuf| {
                let below = path.strip_prefix(base).unwrap_or(path);
                whole.matches_with(&below.to_string_lossy(), options)
            };
            roots.extend(if_still_there(entry, base)?.map(DirEntry::into_path).filter(matches));
        }
        Ok(roots)
    }
}

fn is_hidden(entry: &DirEntry) -> bool {
    entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
}

/// A loop of links holds nothing new, and a file may go at any time.
fn if_still_there<T>(entry: walkdir::Result<T>, root: &Path) -> Result<Option<T>> {
    entry.map(Some).or_else(|error| match error.io_error() {
        Some(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(Error::io("read", error.path().unwrap_or(root), cause))
        }
        _ => Ok(None),
    })
}

/// A path as short as it can be said from the current folder.
pub fn show(path: &Path) -> std::path::Display<'_> {
    let here = std::env::current_dir().ok().filter(|here| here.parent().is_some());
    here.and_then(|here| path.strip_prefix(here).ok()).unwrap_or(path).display()
}
