//! Fetching one version of an object in order, with several requests at once.

use super::super::{parallel, scratch};
use leister::s3::{Bytes, Client, Object};
use leister::{Error, Result};
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use xxhash_rust::xxh3::Xxh3;

/// How much one request fetches.
pub(super) const RANGE_BYTES: u64 = 2 << 20;
const RANGES_AT_ONCE: usize = 4;

/// The bytes of an object from `start`, up to `RANGE_BYTES`. It is `None` if that version has gone.
pub(super) fn fetch(client: &Client, object: &Object, start: u64) -> Result<Option<Bytes>> {
    client.get_range(&object.key, start..object.bytes.min(start + RANGE_BYTES), Some(&object.etag))
}

/// A reader of an object. Its errors hold an [`Error`].
pub(super) struct Download {
    client: Client,
    object: Object,
    fetched: VecDeque<Bytes>,
    /// Where the next request starts.
    next: u64,
}

impl Download {
    /// Reads from `start`, where the bytes that are `fetched` already begin.
    pub fn new(client: &Client, object: &Object, start: u64, fetched: Bytes) -> Self {
        let next = start + fetched.len() as u64;
        Self { client: client.clone(), object: object.clone(), fetched: [fetched].into(), next }
    }

    /// The next bytes, or `None` at the end.
    fn front(&mut self) -> Result<Option<&mut Bytes>> {
        self.fetched.retain(|bytes| !bytes.is_empty());
        if self.fetched.is_empty() {
            let starts = (self.next..self.object.bytes).step_by(RANGE_BYTES as usize);
            let ranges = parallel::map(&Vec::from_iter(starts.take(RANGES_AT_ONCE)), |&start| {
                fetch(&self.client, &self.object, start)?.ok_or_else(|| {
                    let url = self.client.url(&self.object.key);
                    Error::stale_input(format!("{url}: the object has changed while it was read"))
                })
            })?;
            self.next += ranges.iter().map(|bytes| bytes.len() as u64).sum::<u64>();
            self.fetched.extend(ranges);
        }
        Ok(self.fetched.front_mut())
    }

    /// Copies the object to a temporary file.
    pub fn into_copy(mut self, scratch_folder: &Path) -> Result<LocalCopy> {
        let mut file = scratch::file(Some(scratch_folder))?;
        let mut hasher = Xxh3::new();
        while let Some(bytes) = self.front()?.map(std::mem::take) {
            hasher.update(&bytes);
            file.write_all(&bytes).map_err(scratch::failure)?;
        }
        Ok(LocalCopy { file: Mutex::new(file), checksum: hasher.digest() as u32 })
    }
}

impl Read for Download {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(bytes) = self.front().map_err(io::Error::other)? else { return Ok(0) };
        let length = bytes.len().min(out.len());
        out[..length].copy_from_slice(&bytes.split_to(length));
        Ok(length)
    }
}

/// An object on the local disk, for a format that reads its files by their index.
pub(super) struct LocalCopy {
    file: Mutex<File>,
    pub checksum: u32,
}

impl LocalCopy {
    /// Gives `read` a handle that no other thread uses. On Linux, threads need not take turns.
    pub fn with_file<T>(&self, read: impl FnOnce(&File) -> T) -> T {
        use std::io::Seek;
        use std::os::fd::AsRawFd;
        let mut shared = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(own) = File::open(format!("/proc/self/fd/{}", shared.as_raw_fd())) {
            drop(shared);
            return read(&own);
        }
        // A regular file can always go back to its start.
        let _ = shared.rewind();
        read(&shared)
    }
}
