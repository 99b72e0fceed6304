//! Finding the files that a path, a folder or a glob stands for.

use crate::disk::paths::{normalize, show};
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

/// The identity of a file, which survives a rename. It includes the creation time because inodes
/// are reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct FileId {
    inode: u64,
    born_ns: u64,
}

impl FileId {
    /// Whether this file was made before `other`, as far as the file system tells.
    pub fn is_older_than(self, other: Self) -> bool {
        self.born_ns < other.born_ns
    }
}

/// A file's path and metadata at the time when it was listed.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Seen {
    pub path: PathBuf,
    pub id: FileId,
    pub len: u64,
    pub modified_ns: u64,
    /// When it was last written or renamed, in seconds since the epoch.
    changed_s: u64,
}

/// A file as it was at one time, under any name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct FileVersion {
    pub id: FileId,
    len: u64,
    modified_ns: u64,
}

/// A time in nanoseconds since the epoch, or 0 if it is unknown.
pub(super) fn nanoseconds(time: io::Result<SystemTime>) -> u64 {
    let since_epoch = time.ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    since_epoch.map_or(0, |time| time.as_nanos() as u64)
}

impl Seen {
    pub fn new(path: PathBuf, metadata: &Metadata) -> Self {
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

    pub fn version(&self) -> FileVersion {
        FileVersion { id: self.id, len: self.len, modified_ns: self.modified_ns }
    }

    /// Whether `other` is the same file, and was not written between the two listings.
    pub fn is_same_version(&self, other: &Self) -> bool {
        self.version() == other.version()
    }

    /// Whether the file's last write or rename was more than `seconds` ago.
    pub fn is_quiet_for(&self, seconds: u64) -> bool {
        nanoseconds(Ok(SystemTime::now())) / 1_000_000_000 > self.changed_s + seconds
    }
}

/// The files in the folder of `path`, including that one, oldest first.
pub(super) fn siblings(path: &Path) -> Vec<Seen> {
    let entries = path.parent().and_then(|dir| fs::read_dir(dir).ok()).into_iter().flatten();
    let mut files: Vec<_> = entries.filter_map(|entry| Seen::at(&entry.ok()?.path())).collect();
    files.sort_by(|a, b| (a.modified_ns, &a.path).cmp(&(b.modified_ns, &b.path)));
    files
}

/// A path, folder or glob that the user named as input.
#[derive(Clone, Debug)]
pub(super) struct InputPath {
    /// The path as the user wrote it.
    pub typed: PathBuf,
    pub absolute: PathBuf,
    /// Set if the path is a glob, and no file or folder has that exact name.
    glob: Option<Glob>,
    /// Whether names that start with `.` or `_` are left out.
    skips_names: bool,
}

/// A glob, split into the folder where the search starts and the pattern below that folder.
#[derive(Clone, Debug)]
struct Glob {
    base: PathBuf,
    pattern: PathBuf,
}

impl InputPath {
    pub fn new(typed: &Path) -> Self {
        let is_wild = |part: &Path| part.to_string_lossy().contains(['*', '?', '[']);
        // Wildcards count only in the path as it was typed, and only from its first part that does
        // not exist.
        let fixed = typed.ancestors().find(|part| part.exists() || !is_wild(part));
        let fixed = fixed.unwrap_or(typed);
        let rest = typed.strip_prefix(fixed).unwrap_or(typed);
        if fixed == typed {
            return Self {
                typed: typed.into(),
                absolute: normalize(typed),
                glob: None,
                skips_names: true,
            };
        }
        let base = normalize(&Path::new(".").join(fixed));
        Self {
            typed: typed.into(),
            absolute: base.join(rest),
            glob: Some(Glob { base, pattern: rest.into() }),
            skips_names: true,
        }
    }

    /// The folder that holds all the input's files.
    pub fn folder(&self) -> &Path {
        match &self.glob {
            Some(glob) => &glob.base,
            None if self.absolute.is_dir() => &self.absolute,
            None => self.absolute.parent().unwrap_or(&self.absolute),
        }
    }

    /// Whether the listing leaves out the file at `path` for a name in it that starts with `_`.
    pub fn passes_over(&self, path: &Path) -> bool {
        let root = self.glob.as_ref().map_or(&self.absolute, |glob| &glob.base);
        let Ok(below) = path.strip_prefix(root) else { return false };
        let mut names = below.iter().rev();
        names.next().is_some_and(|file| self.is_bookkeeping(file, false))
            || names.any(|folder| self.is_bookkeeping(folder, true))
    }

    /// Whether a name is one that Spark, Hive and Flink keep for their own use, such as `_SUCCESS`.
    /// That is any that starts with `_`, except for a partition such as `_day=1`, and for a name
    /// whose `_` the glob spells out.
    fn is_bookkeeping(&self, name: &OsStr, is_folder: bool) -> bool {
        if !self.skips_names || !name.as_encoded_bytes().starts_with(b"_") {
            return false;
        }
        let name = name.to_string_lossy();
        let parts = self.glob.iter().flat_map(|glob| &glob.pattern).map(OsStr::to_string_lossy);
        let is_asked_for = parts
            .filter(|part| part.starts_with('_'))
            .any(|part| Pattern::new(&part).is_ok_and(|part| part.matches(&name)));
        let is_partition = is_folder && name.contains('=');
        !is_asked_for && !is_partition
    }

    fn is_bookkeeping_entry(&self, entry: &DirEntry) -> bool {
        entry.depth() > 0 && self.is_bookkeeping(entry.file_name(), entry.file_type().is_dir())
    }

    fn is_hidden(&self, entry: &DirEntry) -> bool {
        self.skips_names
            && entry.depth() > 0
            && entry.file_name().as_encoded_bytes().starts_with(b".")
    }

    /// Explains an empty listing, if a file was left out of it for its name.
    fn describe_skipped(&self, own_folders: &[PathBuf]) -> Option<String> {
        let all = Self { skips_names: false, ..self.clone() }.list(own_folders).ok()?;
        Some(format!(
            "{} is skipped, as are all files and folders whose names start with `_` or `.`; \
             if it is input, rename it, or spell out that name in the path",
            show(&all.first()?.path)
        ))
    }

    /// Fails if nothing could ever be read from this input. Warns if all its files are skipped.
    pub fn check(&self, follow: bool, own_folders: &[PathBuf]) -> Result<()> {
        let refuse = |why: &str| Err(Error::usage(format!("{}: {why}", self.typed.display())));
        if own_folders.iter().any(|own| self.absolute.starts_with(own)) {
            return refuse("the input is in the job's own output or state folder; keep them apart");
        }
        if self.glob.is_some() || self.absolute.is_dir() {
            if !self.list(own_folders)?.is_empty() {
                return Ok(());
            }
            let must_match = self.glob.is_some() && !follow;
            match self.describe_skipped(own_folders) {
                Some(skipped) if must_match => {
                    return refuse(&format!("no file matches; {skipped}"));
                }
                None if must_match => {
                    return refuse("no file matches; check the pattern, or pass --follow to wait");
                }
                Some(skipped) => {
                    tracing::warn!("{}: no file to read; {skipped}", self.typed.display());
                }
                None => {}
            }
            return Ok(());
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

    /// Lists the files that the input has now, sorted by path. A file with several names is listed
    /// once.
    pub fn list(&self, own_folders: &[PathBuf]) -> Result<Vec<Seen>> {
        self.list_within(own_folders, &|_| true)
    }

    /// As `list`, without going into the folders that are not `wanted`.
    pub fn list_within(
        &self,
        own_folders: &[PathBuf],
        is_wanted: &dyn Fn(&Path) -> bool,
    ) -> Result<Vec<Seen>> {
        let mut found = Vec::new();
        for root in self.roots()? {
            let walk = WalkDir::new(&root).follow_links(true).into_iter();
            let walk = walk.filter_entry(|entry| {
                !self.is_hidden(entry)
                    && !self.is_bookkeeping_entry(entry)
                    && !own_folders.iter().any(|own| entry.path().starts_with(own))
                    && match entry.path().parent() {
                        _ if entry.file_type().is_dir() => is_wanted(entry.path()),
                        Some(folder) if entry.depth() == 0 => is_wanted(folder),
                        _ => true,
                    }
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

    /// The files and folders that match the glob. This does not use the `glob` crate's own walk,
    /// which follows a loop of links for ever.
    fn roots(&self) -> Result<Vec<PathBuf>> {
        let Some(Glob { base, pattern: glob }) = &self.glob else {
            return Ok(vec![self.absolute.clone()]);
        };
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
            require_literal_leading_dot: self.skips_names,
            require_literal_separator: true,
            ..MatchOptions::new()
        };

        let walk = WalkDir::new(base).follow_links(true).min_depth(1).max_depth(depth).into_iter();
        let mut roots = Vec::new();
        for entry in walk.filter_entry(|entry| match fixed.get(entry.depth() - 1) {
            _ if self.is_bookkeeping_entry(entry) => false,
            Some(part) => part.matches_with(&entry.file_name().to_string_lossy(), options),
            None => !self.is_hidden(entry),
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

/// Turns two harmless errors of a walk into `None`: a loop of links, which holds nothing new, and a
/// file that has just been removed.
fn if_still_there<T>(entry: walkdir::Result<T>, root: &Path) -> Result<Option<T>> {
    entry.map(Some).or_else(|error| match error.io_error() {
        Some(cause) if cause.kind() != ErrorKind::NotFound => {
            Err(Error::io("read", error.path().unwrap_or(root), cause))
        }
        _ => Ok(None),
    })
}
