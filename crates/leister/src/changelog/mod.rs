//! The changelog: the job's write-ahead log and its one durable record, in the place of Flink's
//! checkpoints. Everything else can be rebuilt from it.
//!
//! It is a snapshot and the segments after it. A transaction is one frame in a segment, holding its
//! commit record and its runs, and has happened once that frame is synced.

pub(crate) mod catalog;
pub(crate) mod commit;
pub(crate) mod counters;
pub(crate) mod cursor;
mod file;
pub(crate) mod filter;
mod folder;
pub(crate) mod identity;
pub(crate) mod lookup;
pub(crate) mod metadata;
mod names;
mod overwrite;
pub(crate) mod prefetch;
pub(crate) mod recomputation;
mod recorder;
mod recover;
pub(crate) mod rejudged_letters;
pub(crate) mod remote;
pub(crate) mod renames;
pub(crate) mod replays;
pub(crate) mod rewind;
pub(crate) mod run;
pub(crate) mod shape;
pub(crate) mod snapshot;
#[cfg(test)]
mod tests;
pub(crate) mod times;

pub(crate) use recorder::Recorder;
pub(crate) use recover::Recovered;
pub(crate) use snapshot::PendingSnapshot;

use crate::disk::{Lock, Writer};
use crate::error::{Error, Result};
use folder::{Folder, Kind, Manifest, salt};
use metadata::{Entry, JobMetadata, LogPosition, SnapshotInfo};
use recover::{LogEnd, bug, first_segment};
use std::collections::BTreeSet;

/// The size at which a new segment is begun. It is bounded because recovery reads the whole last
/// segment.
const SEGMENT_BYTES: u64 = 64 << 20;

/// The one writer of the changelog in the state folder.
pub(crate) struct Changelog {
    folder: Folder,
    manifest: Manifest,
    metadata: JobMetadata,
    /// The number of the segment that is being written.
    segment: u64,
    /// The size of the snapshot and the finished segments.
    older_bytes: u64,
    /// The open segment, or the error of a failed write. That error is permanent, since it leaves
    /// unknown what is on the disk.
    writer: Result<Writer>,
    lock: Option<Lock>,
    /// Entries that have been applied to the job metadata, and will be written with the next log
    /// object.
    deferred: Vec<Entry>,
    /// The txids of the intents that are not known to be in any log object. They are kept off the
    /// disk, since another writer may meanwhile commit other input before them.
    unshipped: BTreeSet<u64>,
}

impl Changelog {
    /// Opens the changelog for writing. It creates the changelog or cuts off its torn end, and
    /// syncs what recovery has read.
    pub fn start(recovered: Recovered) -> Result<Self> {
        let Recovered { folder, lock, mut manifest, metadata, end, unsynced_from } = recovered;
        let mut number = end.segment;
        let segment = if number == 0 {
            folder.empty(&manifest)?;
            number = 1;
            begin_segment(&folder, &mut manifest, number, &metadata)?
        } else {
            // A killed process may have left its last commit in the page cache only.
            let path = folder.path(Kind::Segment, number);
            let mut segment = folder.disk.write(&path, end.offset)?;
            unsynced_from.map_or(Ok(()), |start| folder.disk.write_again(&path, start))?;
            segment.sync()?;
            folder.disk.sync_dir(&folder.changelog())?;
            folder.disk.sync_dir(&folder.root)?;
            segment
        };
        let writer = Ok(segment);
        let mut this = Self {
            folder,
            manifest,
            metadata,
            segment: number,
            older_bytes: 0,
            writer,
            lock,
            deferred: Vec::new(),
            unshipped: BTreeSet::new(),
        };
        this.remove_unneeded()?;
        Ok(this)
    }

    pub fn metadata(&self) -> &JobMetadata {
        &self.metadata
    }

    /// The size of the snapshot and all segments.
    pub fn bytes(&self) -> u64 {
        self.older_bytes + self.writer.as_ref().map_or(0, Writer::len)
    }

    /// Returns a handle that reads the changelog up to its current end, while the job goes on.
    pub fn reread(&self) -> Recovered {
        let folder = self.folder.clone();
        let manifest = self.manifest.clone();
        let end = LogEnd { segment: self.segment, offset: self.bytes() - self.older_bytes };
        Recovered {
            folder,
            lock: None,
            manifest,
            metadata: self.metadata.clone(),
            end,
            unsynced_from: None,
        }
    }

    /// Appends `entry` with its runs, and returns once they are durable.
    pub fn append(&mut self, entry: Entry, runs: &[&[u8]]) -> Result<()> {
        self.write(entry.clone(), &entry, runs)
    }

    /// Applies `entry` to the job metadata now, and keeps it for the next log object.
    fn defer(&mut self, entry: Entry) -> Result<()> {
        self.poison_on_error(|this| this.metadata.apply(entry.clone()).map_err(bug))?;
        if let Entry::Intent { txid, .. } = entry {
            self.unshipped.insert(txid);
        }
        self.deferred.push(entry);
        Ok(())
    }

    /// Checks that `entries` can come next, and takes the deferred ones that must go before them.
    fn prepare_log_object(&mut self, entries: &[Entry]) -> Result<Vec<Entry>> {
        self.writer()?;
        entries.iter().try_for_each(|entry| self.metadata.check(entry)).map_err(bug)?;
        Ok(std::mem::take(&mut self.deferred))
    }

    /// Appends the entries and runs of a log object. The first `deferred` entries have been applied
    /// to the job metadata already.
    fn append_log_object(
        &mut self,
        log_position: LogPosition,
        all: Vec<Entry>,
        deferred: usize,
        runs: &[&[u8]],
    ) -> Result<()> {
        for entry in &all {
            if let Entry::Intent { txid, .. } = entry {
                self.unshipped.remove(txid);
            }
        }
        self.write(
            Entry::Shipped(log_position, all[deferred..].to_vec()),
            &Entry::Shipped(log_position, all),
            runs,
        )
    }

    /// Applies `applied` to the job metadata, then appends `entry` and syncs. The two differ only
    /// by deferred entries.
    fn write(&mut self, applied: Entry, entry: &Entry, runs: &[&[u8]]) -> Result<()> {
        if self.writer()?.len() >= SEGMENT_BYTES {
            self.roll()?;
        }
        self.poison_on_error(|this| {
            // Applied first, so that an entry which makes no sense is never written.
            this.metadata.apply(applied).map_err(bug)?;
            let salt = salt(this.manifest.id, Kind::Segment, this.segment);
            let writer = this.writer()?;
            file::append(writer, salt, entry, runs)?;
            writer.sync()?;
            // Writing to a file that has been deleted succeeds, and keeps nothing.
            let Folder { disk, root } = &this.folder;
            disk.len(&this.folder.path(Kind::Segment, this.segment))?.map(drop).ok_or_else(|| {
                Error::state(format!(
                    "{}: the state was removed or moved while the job was running; put it back, \
                     or pass --fresh to start again",
                    root.display()
                ))
            })
        })
    }

    /// Begins a new segment, so that recovery can skip the earlier ones.
    pub fn roll(&mut self) -> Result<()> {
        self.poison_on_error(|this| {
            this.older_bytes += this.writer()?.len();
            this.segment += 1;
            // The store ingests rows only after a roll.
            this.metadata.rewinds.point.iter_mut().for_each(|point| point.is_in_store = true);
            let mut metadata = this.metadata.clone();
            metadata.intents.retain(|txid, _| !this.unshipped.contains(txid));
            *this.writer()? =
                begin_segment(&this.folder, &mut this.manifest, this.segment, &metadata)?;
            Ok(())
        })
    }

    /// Begins a new segment, and reserves a snapshot as of the last commit before that segment.
    pub fn begin_snapshot(&mut self) -> Result<PendingSnapshot> {
        self.roll()?;
        let JobMetadata { txid, growth, .. } = self.metadata;
        let info = SnapshotInfo { segment: self.segment, txid, bytes: 0, growth };
        Ok(PendingSnapshot { folder: self.folder.clone(), id: self.manifest.id, info })
    }

    /// Appends the entry that announces a snapshot, and removes the files that the snapshot
    /// replaces.
    pub fn finish_snapshot(&mut self, entry: Entry) -> Result<()> {
        self.append(entry, &[])?;
        self.remove_unneeded()
    }

    /// Records in the manifest where the changelog ends, so that the loss of its last frames is not
    /// mistaken for a crash.
    pub fn seal(&mut self) -> Result<()> {
        let segment_bytes = self.writer()?.len();
        let sealed = Manifest { segment: self.segment, segment_bytes, ..self.manifest.clone() };
        if sealed != self.manifest {
            self.folder.write_manifest(&sealed)?;
            self.manifest = sealed;
        }
        Ok(())
    }

    /// Whether the folder is only a copy of a remote changelog.
    pub fn is_copy(&self) -> bool {
        self.manifest.changelog.is_some()
    }

    /// Marks the folder as a copy of the remote changelog at `location`. From then on, a run that
    /// names no changelog is refused.
    fn become_copy_of(&mut self, location: &str) -> Result<()> {
        if self.manifest.changelog.as_deref() != Some(location) {
            self.manifest.changelog = Some(location.to_owned());
            self.poison_on_error(|this| this.folder.write_manifest(&this.manifest))?;
        }
        Ok(())
    }

    /// Gives up the lock. A thread that is still running can write nothing from here on.
    pub fn close(&mut self) {
        self.writer = Err(Error::failed("the job has ended"));
        self.lock = None;
    }

    fn writer(&mut self) -> Result<&mut Writer> {
        self.writer.as_mut().map_err(|error| error.clone())
    }

    /// Runs `write`. If it fails, every later write fails with the same error.
    fn poison_on_error(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.writer()?;
        write(self).inspect_err(|error| self.writer = Err(error.clone()))
    }

    /// Removes all files but the current snapshot and the segments after it.
    fn remove_unneeded(&mut self) -> Result<()> {
        let folder = &self.folder;
        let first = first_segment(&self.metadata);
        let mut older: Vec<_> =
            (first..self.segment).map(|n| folder.path(Kind::Segment, n)).collect();
        older.extend(self.metadata.snapshot.map(|info| folder.path(Kind::Snapshot, info.segment)));
        let current = folder.path(Kind::Segment, self.segment);
        folder.remove_unless(|path| path == current || older.iter().any(|kept| kept == path))?;
        self.older_bytes = 0;
        for path in &older {
            self.older_bytes += folder.disk.len(path)?.unwrap_or(0);
        }
        Ok(())
    }
}

/// Creates a segment that opens with `metadata`, and records it in the manifest.
fn begin_segment(
    folder: &Folder,
    manifest: &mut Manifest,
    number: u64,
    metadata: &JobMetadata,
) -> Result<Writer> {
    let path = folder.path(Kind::Segment, number);
    let salt = salt(manifest.id, Kind::Segment, number);
    let opening = Entry::Opening(Box::new(metadata.clone()));
    let bytes = folder
        .disk
        .replace(&path, |out| file::append(out, salt, &opening, &[]).map(|()| out.len()))?;
    manifest.segment = number;
    manifest.segment_bytes = bytes;
    folder.write_manifest(manifest)?;
    folder.disk.write(&path, bytes)
}
