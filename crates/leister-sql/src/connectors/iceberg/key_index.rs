//! An index from keys to the rows of a table's data files that have them.
//!
//! A data file never changes, so its part of the index is made once, from its key columns. The
//! index is only a cache, in a temporary file, with one entry in memory for each block there.

use super::data_file::OpenFile;
use super::keys::KeyEntry;
use leister::Result;
use leister_connect::iceberg::{DataFile, Table, in_parallel};
use leister_formats::parquet::Wanted;
use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

const BLOCK_ENTRIES: usize = 256;
const ENTRY_BYTES: usize = size_of::<KeyEntry>();
const BLOCK_BYTES: u64 = (BLOCK_ENTRIES * ENTRY_BYTES) as u64;
/// Files are indexed side by side up to this many rows in all.
const ROWS_AT_ONCE: u64 = 4 << 20;
/// The blocks of files that have left the table are dropped when they outnumber the others by this.
const SPARE_BLOCKS: u64 = 4096;

pub(super) struct KeyIndex {
    blocks: File,
    block_count: u64,
    /// Each data file's part, by its path.
    parts: HashMap<String, Part>,
}

/// The sorted entries of one data file.
struct Part {
    first_block: u64,
    entries: usize,
    /// The first hash of each block.
    starts: Vec<u128>,
}

impl KeyIndex {
    pub fn new(table: &Table) -> Result<Self> {
        Ok(Self {
            blocks: tempfile::tempfile_in(table.scratch_folder())?,
            block_count: 0,
            parts: HashMap::new(),
        })
    }

    /// Indexes those of `files` that are new to it, by the columns `key`.
    pub fn add(&mut self, table: &Table, files: &[&DataFile], key: &Wanted) -> Result<()> {
        let new = Vec::from_iter(files.iter().filter(|file| !self.parts.contains_key(&file.path)));
        let mut rest = &new[..];
        while !rest.is_empty() {
            let mut rows = 0;
            let fitting = rest.iter().take_while(|file| {
                rows += file.rows;
                rows <= ROWS_AT_ONCE
            });
            let (now, later) = rest.split_at(fitting.count().max(1));
            let all = in_parallel(now, |file| {
                let mut entries = OpenFile::open(table, file, key)?.key_entries()?;
                entries.sort_unstable();
                Ok(entries)
            })?;
            for (file, entries) in now.iter().zip(all) {
                let part = self.append(&entries)?;
                self.parts.insert(file.path.clone(), part);
            }
            rest = later;
        }
        Ok(())
    }

    fn append(&mut self, entries: &[KeyEntry]) -> Result<Part> {
        let first_block = self.block_count;
        for blocks in entries.chunks(BLOCK_ENTRIES * 256) {
            let bytes = Vec::from_iter(blocks.iter().map(|entry| entry.0.to_le_bytes()));
            self.blocks.write_all_at(bytes.as_flattened(), self.block_count * BLOCK_BYTES)?;
            self.block_count += blocks.len().div_ceil(BLOCK_ENTRIES) as u64;
        }
        let starts = entries.iter().step_by(BLOCK_ENTRIES).map(|entry| entry.hash());
        Ok(Part { first_block, entries: entries.len(), starts: starts.collect() })
    }

    /// The rows of an indexed file that have any of the sorted `hashes`, in rising order.
    pub fn find(&self, file: &DataFile, hashes: &[u128]) -> Result<Vec<u64>> {
        let part = &self.parts[&file.path];
        let mut rows = Vec::new();
        let mut buffer = [[0; ENTRY_BYTES]; BLOCK_ENTRIES];
        let mut hashes = hashes;
        for (block, start) in part.starts.iter().enumerate() {
            hashes = &hashes[hashes.partition_point(|hash| hash < start)..];
            let end = part.starts.get(block + 1).unwrap_or(&u128::MAX);
            let near = &hashes[..hashes.partition_point(|hash| hash <= end)];
            if near.is_empty() {
                continue;
            }
            let entries = self.read(part, block, &mut buffer)?.iter();
            let entries = entries.map(|&bytes| KeyEntry(u128::from_le_bytes(bytes)));
            let found = entries.filter(|entry| near.binary_search(&entry.hash()).is_ok());
            rows.extend(found.map(KeyEntry::row));
        }
        rows.sort_unstable();
        Ok(rows)
    }

    fn read<'a>(
        &self,
        part: &Part,
        block: usize,
        buffer: &'a mut [[u8; ENTRY_BYTES]; BLOCK_ENTRIES],
    ) -> Result<&'a [[u8; ENTRY_BYTES]]> {
        let entries = &mut buffer[..BLOCK_ENTRIES.min(part.entries - block * BLOCK_ENTRIES)];
        let offset = (part.first_block + block as u64) * BLOCK_BYTES;
        self.blocks.read_exact_at(entries.as_flattened_mut(), offset)?;
        Ok(entries)
    }

    /// Forgets all files but the `live` ones.
    pub fn retain(&mut self, table: &Table, live: &HashSet<&str>) -> Result<()> {
        self.parts.retain(|path, _| live.contains(path.as_str()));
        let used: u64 = self.parts.values().map(|part| part.starts.len() as u64).sum();
        if self.block_count <= 2 * used + SPARE_BLOCKS {
            return Ok(());
        }
        let mut smaller = Self::new(table)?;
        let mut buffer = [[0; ENTRY_BYTES]; BLOCK_ENTRIES];
        for (path, part) in &self.parts {
            let moved =
                Part { first_block: smaller.block_count, starts: part.starts.clone(), ..*part };
            for block in 0..part.starts.len() {
                let bytes = self.read(part, block, &mut buffer)?.as_flattened();
                smaller.blocks.write_all_at(bytes, smaller.block_count * BLOCK_BYTES)?;
                smaller.block_count += 1;
            }
            smaller.parts.insert(path.clone(), moved);
        }
        *self = smaller;
        Ok(())
    }
}
