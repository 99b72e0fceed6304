//! Cutting one object into splits.

use super::super::decoder::FileDecoder;
use super::super::metadata::FileFacts;
use super::download::{Download, LocalCopy};
use super::positions::{Entry, UNFINISHED, Unfinished, key_hash, version};
use leister::files::{TextOffset, TextSplit, TextStream};
use leister::format::{BlockDecoder, BlockFile, BlockSize};
use leister::s3::{Bytes, Client, Object};
use leister::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Some records of an object, which the planner has fetched.
#[derive(Clone, Serialize, Deserialize)]
pub(in super::super) struct Split {
    pub(super) facts: FileFacts,
    #[serde(skip)]
    pub(super) held: Option<Records>,
    /// The records, while they are sent to another member of a cluster.
    pub(super) sent: Option<TextSplit>,
}

#[derive(Clone)]
pub(super) enum Records {
    Text(TextSplit),
    Numbered { copy: Arc<LocalCopy>, path: PathBuf, numbers: Range<u64> },
}

/// What is left of a batch's allowance.
pub(super) struct Allowance {
    /// The whole batch's.
    pub batch_bytes: u64,
    pub bytes: u64,
    pub records: Option<u64>,
}

impl Allowance {
    pub fn is_spent(&self) -> bool {
        self.bytes == 0 || self.records == Some(0)
    }
}

/// An object that is being read.
pub(super) struct Reading {
    pub object: Object,
    /// The page of its entry, once it has one.
    pub page: Option<u32>,
    /// In a second reading: the entry at which the first one ended.
    pub end: Option<Entry>,
    pub is_done: bool,
    path: PathBuf,
    cursor: Cursor,
}

enum Cursor {
    Text(Box<TextStream>),
    Numbered { copy: Arc<LocalCopy>, blocks: Vec<BlockSize>, next: u64 },
}

pub(super) fn facts(object: &Object) -> FileFacts {
    FileFacts { bytes: object.bytes, modified_ms: object.modified_ms }
}

impl Reading {
    /// Opens an object at its start, of which `head` has been fetched.
    pub fn open(
        client: &Client,
        decoder: &FileDecoder,
        object: Object,
        head: Bytes,
        scratch_folder: &Path,
    ) -> Result<Self> {
        let path = PathBuf::from(client.url(&object.key));
        let download = Download::new(client, &object, 0, head);
        let cursor = if decoder.reads_blocks() {
            let copy = Arc::new(download.into_copy(scratch_folder)?);
            let blocks = copy.with_file(|file| decoder.blocks(&BlockFile { file, path: &path }));
            let cut_short =
                || Error::input("the object is cut short; replace it with a whole copy");
            let blocks = blocks.and_then(|blocks| blocks.ok_or_else(cut_short));
            let blocks = blocks.map_err(|error| error.at(path.display()))?;
            Cursor::Numbered { copy, blocks, next: 0 }
        } else {
            Cursor::Text(Box::new(TextStream::open(decoder, &path, download)?))
        };
        Ok(Self { object, page: None, end: None, is_done: false, path, cursor })
    }

    /// Goes past the records that `entry` says have been read. It fails if those are others now.
    pub fn resume(
        &mut self,
        client: &Client,
        entry: Entry,
        unfinished: Option<&Unfinished>,
    ) -> Result<()> {
        let object = &self.object;
        let is_same = match &mut self.cursor {
            _ if entry.extent == 0 => true,
            Cursor::Text(stream) => {
                let same = unfinished.filter(|at| at.key == object.key && at.etag == object.etag);
                same.is_some_and(|Unfinished { offset, .. }| {
                    let rest = Download::new(client, object, offset.bytes, Bytes::new());
                    stream.jump_to(*offset, rest)
                }) || stream.skip_to(entry.extent, entry.checksum)?
            }
            Cursor::Numbered { copy, next, .. } => {
                *next = entry.extent;
                copy.checksum == entry.checksum
            }
        };
        if is_same {
            return Ok(());
        }
        Err(Error::input(format!(
            "{}: the object has been replaced since the job read it, and starts with other records \
             now; put it back as it was, delete it, or pass --fresh to read all the input again",
            self.path.display()
        ))
        .fatal())
    }

    /// Cuts the next split, and counts it off the `allowance`. At the end it notes that it is done.
    pub fn next_split(&mut self, allowance: &mut Allowance) -> Result<Option<Split>> {
        let end = self.end.map(|end| end.extent);
        let records = match &mut self.cursor {
            Cursor::Text(stream) => {
                let split =
                    stream.next_split(allowance.batch_bytes, &mut allowance.records, end)?;
                let bytes = split.as_ref().map_or(0, TextSplit::bytes);
                allowance.bytes = allowance.bytes.saturating_sub(bytes);
                split.map(Records::Text)
            }
            Cursor::Numbered { copy, blocks, next } => {
                next_records(blocks, *next..end.unwrap_or(u64::MAX), allowance).map(|numbers| {
                    *next = numbers.end;
                    Records::Numbered { copy: copy.clone(), path: self.path.clone(), numbers }
                })
            }
        };
        self.is_done = records.is_none();
        Ok(records.map(|held| Split { facts: facts(&self.object), held: Some(held), sent: None }))
    }

    pub fn offset(&self) -> TextOffset {
        match &self.cursor {
            Cursor::Text(stream) => stream.offset(),
            Cursor::Numbered { copy, next, .. } => {
                TextOffset { bytes: *next, lines: 0, checksum: copy.checksum }
            }
        }
    }

    /// The entry for what has been read so far.
    pub fn entry(&self) -> Entry {
        let TextOffset { bytes: extent, checksum, .. } = self.offset();
        let version = match self.end {
            _ if !self.is_done => UNFINISHED,
            Some(end) => end.version,
            None => version(&self.object),
        };
        Entry { key_hash: key_hash(&self.object.key), extent, checksum, version }
    }
}

/// The first of the `wanted` records, up to the end of their block. Skipping into a block costs
/// time, so one is cut only if it is larger than a whole batch.
fn next_records(
    blocks: &[BlockSize],
    wanted: Range<u64>,
    allowance: &mut Allowance,
) -> Option<Range<u64>> {
    let mut block_end = 0u64;
    let block = blocks.iter().filter(|_| !wanted.is_empty()).find(|block| {
        block_end = block_end.saturating_add(block.records);
        block_end > wanted.start
    })?;
    let record_bytes = (block.bytes / block.records).max(1);
    let most = (allowance.batch_bytes / record_bytes).max(1);
    let left = block_end.min(wanted.end) - wanted.start;
    let count = left.min(most).min(allowance.records.unwrap_or(u64::MAX));
    allowance.bytes = allowance.bytes.saturating_sub(count * record_bytes);
    allowance.records = allowance.records.map(|records| records - count);
    Some(wanted.start..wanted.start + count)
}
