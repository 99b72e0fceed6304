//! The index of a binary file that has none of its own: runs of records, each for one worker.

use leister::format::BlockSize;
use leister::{Error, Result};
use std::ops::Range;

/// A group ends once it has this many bytes, or this many records.
const GROUP_BYTES: u64 = 256 << 10;
const GROUP_RECORDS: u64 = 32 << 10;

/// About what a decoded value takes at the least.
const VALUE_BYTES: u64 = 8;

/// Some whole records of a file.
pub(crate) struct Group {
    /// Where they are in the file.
    pub bytes: Range<u64>,
    /// Their numbers.
    pub records: Range<u64>,
}

/// The groups of a file, in order.
#[derive(Default)]
pub(crate) struct Groups(Vec<Group>);

impl Groups {
    /// Adds the next part of the file that can be decoded alone, which has `records` records.
    pub fn push(&mut self, bytes: Range<u64>, records: u64) {
        let next = self.0.last().map_or(0, |last| last.records.end);
        match self.0.last_mut() {
            Some(last)
                if last.bytes.end - last.bytes.start < GROUP_BYTES
                    && next - last.records.start < GROUP_RECORDS =>
            {
                (last.bytes.end, last.records.end) = (bytes.end, next + records);
            }
            _ if records == 0 => {}
            _ => self.0.push(Group { bytes, records: next..next + records }),
        }
    }

    /// The size of each group, when its bytes grow by `expansion` into `columns` columns.
    pub fn sizes(&self, expansion: u64, columns: usize) -> Vec<BlockSize> {
        let size = |Group { bytes, records }: &Group| {
            let records = records.end - records.start;
            let least = records * VALUE_BYTES * columns as u64;
            BlockSize { records, bytes: least.max((bytes.end - bytes.start) * expansion) }
        };
        self.0.iter().map(size).collect()
    }

    /// The group that has all of `records`.
    pub fn find(&self, records: &Range<u64>) -> Result<&Group> {
        let group = self.0.get(self.0.partition_point(|group| group.records.end <= records.start));
        group.filter(|group| records.end <= group.records.end).ok_or_else(changed)
    }

    /// Splits rising numbers of records into those of one group each.
    pub fn split<'a>(&'a self, numbers: &'a [u64]) -> impl Iterator<Item = &'a [u64]> {
        numbers.chunk_by(|&first, &second| self.find(&(first..second + 1)).is_ok())
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

/// The error for a file that no longer has the records that were planned.
pub(crate) fn changed() -> Error {
    Error::stale_input("the file has changed since its records were listed")
}
