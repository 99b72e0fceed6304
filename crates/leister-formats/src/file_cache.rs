//! A bounded cache of what has been parsed of files, so that an index is not read for each split.

use leister::Result;
use std::collections::VecDeque;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

const MAX_FILES: usize = 256;
const MAX_BYTES: usize = 32 << 20;
/// How many files are kept whatever their size, since workers may be reading them all.
const MIN_FILES: usize = 4;
const HASHED_TAIL_BYTES: u64 = 4096;

pub(crate) fn read_range(file: &File, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start) as usize];
    file.read_exact_at(&mut bytes, range.start)?;
    Ok(bytes)
}

/// What tells a file from any other, and from its earlier contents.
#[derive(PartialEq)]
pub(crate) struct FileIdentity {
    device: u64,
    inode: u64,
    pub len: u64,
    modified: SystemTime,
    /// A file system may give a new file the inode and the coarse time of one that was just removed.
    tail_hash: u64,
}

impl FileIdentity {
    pub fn of(file: &File) -> Result<Self> {
        let metadata = file.metadata()?;
        let len = metadata.len();
        let tail = read_range(file, len.saturating_sub(HASHED_TAIL_BYTES)..len)?;
        Ok(Self {
            device: metadata.dev(),
            inode: metadata.ino(),
            len,
            modified: metadata.modified()?,
            tail_hash: xxhash_rust::xxh3::xxh3_64(&tail),
        })
    }
}

struct Entry<T> {
    identity: FileIdentity,
    value: Arc<T>,
    bytes: usize,
}

/// A value for each of the files that were used last.
pub(crate) struct FileCache<T> {
    /// The entries, with the one that was used last at the front.
    entries: Mutex<VecDeque<Entry<T>>>,
}

impl<T> FileCache<T> {
    pub fn new() -> Self {
        Self { entries: Mutex::default() }
    }

    pub fn get(&self, identity: &FileIdentity) -> Option<Arc<T>> {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        let place = entries.iter().position(|entry| entry.identity == *identity)?;
        let entry = entries.remove(place)?;
        let value = entry.value.clone();
        entries.push_front(entry);
        Some(value)
    }

    /// Adds a value that takes about `bytes` of memory.
    pub fn insert(&self, identity: FileIdentity, value: Arc<T>, bytes: usize) {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        entries.retain(|entry| entry.identity != identity);
        entries.push_front(Entry { identity, value, bytes });
        let mut total_bytes = 0;
        let fitting = entries.iter().take_while(|entry| {
            total_bytes += entry.bytes;
            total_bytes <= MAX_BYTES
        });
        let kept = fitting.count().clamp(MIN_FILES, MAX_FILES);
        entries.truncate(kept);
    }
}
