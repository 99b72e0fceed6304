//! The column chunks that have been fetched of one row group. They wait in a temporary file, since
//! a row group may take hundreds of megabytes.

use bytes::Bytes;
use leister::Result;
use parquet::file::reader::{ChunkReader, Length};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

/// Chunks that are this close are fetched together.
const MAX_GAP_BYTES: u64 = 256 << 10;
const MAX_REQUEST_BYTES: u64 = 16 << 20;

/// Some ranges of a file, at their own offsets in a sparse copy.
pub(super) struct Fetched {
    copy: Arc<File>,
    len: u64,
}

impl Fetched {
    pub fn new(
        folder: &Path,
        mut ranges: Vec<Range<u64>>,
        fetch: impl Fn(Range<u64>) -> Result<Bytes>,
    ) -> Result<Self> {
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|next, joined| {
            let is_near = next.start <= joined.end + MAX_GAP_BYTES;
            if is_near {
                joined.end = joined.end.max(next.end);
            }
            is_near
        });
        let copy = tempfile::tempfile_in(folder)?;
        for range in &ranges {
            for start in range.clone().step_by(MAX_REQUEST_BYTES as usize) {
                copy.write_all_at(&fetch(start..range.end.min(start + MAX_REQUEST_BYTES))?, start)?;
            }
        }
        Ok(Self { copy: copy.into(), len: ranges.last().map_or(0, |last| last.end) })
    }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for Fetched {
    type T = BufReader<ReadFrom>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(ReadFrom { file: self.copy.clone(), offset: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if start.saturating_add(length as u64) > self.len {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut bytes = vec![0; length];
        self.copy.read_exact_at(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

/// A reader with an offset of its own, so that threads can share the file.
pub(super) struct ReadFrom {
    file: Arc<File>,
    offset: u64,
}

impl Read for ReadFrom {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.offset).inspect(|&count| self.offset += count as u64)
    }
}
