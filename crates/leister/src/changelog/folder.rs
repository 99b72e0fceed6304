//! The state folder: its lock, its manifest and the names of its files.

use super::file::{self, Frames};
use crate::codec::key::KEY_GROUPS;
use crate::disk::{Disk, Lock};
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A tool such as `leister status` locks a stopped job's folder while it reads, so a job that starts
/// tries for two seconds.
const LOCK_ATTEMPTS: u32 = 200;
const LOCK_PAUSE: Duration = Duration::from_millis(10);

const MANIFEST: &str = "manifest";
const LOCK: &str = "lock";

/// The file that identifies a state folder: whose state it is, and how far its changelog must at
/// least reach.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub job: String,
    /// A random number that is chosen when the state is created. It ties every other file, and the
    /// external states, to this manifest.
    pub id: u64,
    /// A random number that is chosen whenever the folder is filled from scratch. It ties the store
    /// to this copy of the state.
    pub copy: u64,
    /// If the folder is only a copy of a remote changelog, that changelog's URL without its
    /// settings.
    pub changelog: Option<String>,
    pub key_groups: u16,
    /// The last segment that is known to exist. It is 0 until the first one does, and any other
    /// file in the folder is then a leftover.
    pub segment: u64,
    /// The size that this segment must at least have.
    pub segment_bytes: u64,
}

pub(super) fn random_id() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ())
}

impl Manifest {
    pub fn new(job: &str) -> Self {
        let job = job.to_owned();
        let id = random_id();
        Self {
            job,
            id,
            copy: id,
            changelog: None,
            key_groups: KEY_GROUPS,
            segment: 0,
            segment_bytes: 0,
        }
    }
}

/// The kinds of numbered file in the changelog's folder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Segment,
    Snapshot,
}

impl Kind {
    fn extension(self) -> &'static str {
        match self {
            Self::Segment => "log",
            Self::Snapshot => "snapshot",
        }
    }
}

/// A state folder on a disk.
#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub disk: Disk,
    pub root: PathBuf,
}

impl Folder {
    /// Creates the folder if need be, and keeps other processes out of it.
    pub fn lock(&self) -> Result<Lock> {
        let names = self.disk.list(&self.root)?;
        let root = self.root.display();
        let is_foreign = |name: &&String| !name.starts_with('.') && *name != "lost+found";
        if !names.iter().any(|name| name == MANIFEST || name == LOCK)
            && let Some(name) = names.iter().find(is_foreign)
        {
            return Err(Error::usage(format!(
                "{root}: not a state folder, and not empty (it holds {name:?}); pass a new or \
                 empty folder to --state"
            )));
        }
        self.disk.create_dir(&self.root)?;
        for attempt in 0..LOCK_ATTEMPTS {
            if let Some(lock) = self.try_lock()? {
                return Ok(lock);
            }
            if attempt == 0 {
                tracing::info!("{root}: waiting for another process to let go of this state");
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        Err(Error::state(format!(
            "{root}: another process is running on this state, or reading it; stop it, or use \
             another --state folder"
        )))
    }

    pub fn try_lock(&self) -> Result<Option<Lock>> {
        self.disk.lock(&self.root.join(LOCK))
    }

    /// Reads the manifest, if the folder has a state. `Ok(Err(_))` means a damaged manifest, which
    /// `--fresh` may discard.
    pub fn read_manifest(&self) -> Result<Result<Option<Manifest>>> {
        let path = self.root.join(MANIFEST);
        if self.disk.len(&path)?.is_none() && self.numbers(Kind::Segment)?.is_empty() {
            return Ok(Ok(None));
        }
        let mut frames = match Frames::open(&self.disk, &path, 0) {
            Ok(frames) => frames,
            Err(missing) => return Ok(Err(missing)),
        };
        let manifest = frames.next()?.map(|(manifest, _)| Some(manifest));
        Ok(manifest.ok_or_else(|| frames.bad_frame()))
    }

    pub fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        self.disk.replace(&self.root.join(MANIFEST), |out| file::append(out, 0, manifest, &[]))
    }

    /// Discards the changelog, after writing `manifest`, which must name no segment.
    pub fn empty(&self, manifest: &Manifest) -> Result<()> {
        self.write_manifest(manifest)?;
        self.disk.create_dir(&self.changelog())?;
        self.remove_unless(|_| false)
    }

    pub fn changelog(&self) -> PathBuf {
        self.root.join("changelog")
    }

    pub fn path(&self, kind: Kind, number: u64) -> PathBuf {
        self.changelog().join(format!("{number:012}.{}", kind.extension()))
    }

    /// The numbers of the files of one kind, in order.
    pub fn numbers(&self, kind: Kind) -> Result<Vec<u64>> {
        let number = |name: &String| {
            name.strip_suffix(kind.extension())?.strip_suffix('.')?.parse::<u64>().ok()
        };
        Ok(self.disk.list(&self.changelog())?.iter().filter_map(number).collect())
    }

    pub fn frames(&self, id: u64, kind: Kind, number: u64) -> Result<Frames> {
        Frames::open(&self.disk, &self.path(kind, number), salt(id, kind, number))
    }

    /// Removes every file of the changelog that `keep` does not want.
    pub fn remove_unless(&self, keep: impl Fn(&Path) -> bool) -> Result<()> {
        let dir = self.changelog();
        let paths = self.disk.list(&dir)?.into_iter().map(|name| dir.join(name));
        paths.filter(|path| !keep(path)).try_for_each(|path| self.disk.remove(&path))
    }
}

/// The value that goes into the checksum of every frame of one file, so that a frame of another
/// file or another state is rejected.
pub(super) fn salt(id: u64, kind: Kind, number: u64) -> u64 {
    id ^ (number << 1 | u64::from(kind == Kind::Snapshot))
}
