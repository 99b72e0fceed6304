//! The changelog: the one durable record of a job. Everything else can be rebuilt from it.
//!
//! It is a snapshot and the segments after it. A transaction is one frame in a segment, holding its
//! commit record and its runs, and has happened once that frame is synced.

pub(crate) mod books;
pub(crate) mod cursor;
mod file;
mod folder;
pub(crate) mod helped;
pub(crate) mod ledger;
mod recorder;
mod recover;
mod refill;
pub(crate) mod remote;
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
use ledger::{Entry, Ledger, Link, SnapshotInfo};
use recover::first_segment;
use std::collections::BTreeSet;

/// A start reads the last segment whole, so a new one is begun at this size.
const SEGMENT_BYTES: u64 = 64 << 20;

/// The one writer of the changelog in the state folder.
pub(crate) struct Changelog {
    folder: Folder,
    manifest: Manifest,
    ledger: Ledger,
    segment: u64,
    /// The size of the snapshot and the finished segments.
    older_bytes: u64,
    /// After a failed write nobody knows what is on the disk, so that error is final.
    writer: Result<Writer>,
    lock: Option<Lock>,
    /// Entries that the ledger has, and that go out with the next piece.
    deferred: Vec<Entry>,
    /// The txids of the intents that no piece is known to have. They stay off the disk, since
    /// another writer may meanwhile commit other input before them.
    unshipped: BTreeSet<u64>,
}

fn bug(what: String) -> Error {
    Error::failed(format!("a bug in Leister: {what}"))
}

impl Changelog {
    /// Creates the changelog or cuts off its torn end, and makes what was read durable.
    pub fn start(recovered: Recovered) -> Result<Self> {
        let Recovered { folder, lock, mut manifest, ledger, end: (mut number, keep), unsure } =
            recovered;
        let segment = if number == 0 {
            folder.empty(&manifest)?;
            number = 1;
            begin_segment(&folder, &mut manifest, number, &ledger)?
        } else {
            // A killed process may have left its last commit in the page cache only.
            let path = folder.path(Kind::Segment, number);
            let mut segment = folder.disk.write(&path, keep)?;
            unsure.map_or(Ok(()), |start| folder.disk.write_again(&path, start))?;
            segment.sync()?;
            folder.disk.sync_dir(&folder.changelog())?;
            folder.disk.sync_dir(&folder.root)?;
            segment
        };
        let writer = Ok(segment);
        let mut this = Self {
            folder,
            manifest,
            ledger,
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

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn bytes(&self) -> u64 {
        self.older_bytes + self.writer.as_ref().map_or(0, Writer::len)
    }

    /// The changelog as it stands, for reading while the job goes on.
    pub fn reread(&self) -> Recovered {
        let (folder, manifest) = (self.folder.clone(), self.manifest.clone());
        let end = (self.segment, self.bytes() - self.older_bytes);
        Recovered { folder, lock: None, manifest, ledger: self.ledger.clone(), end, unsure: None }
    }

    /// Returns once `entry` is durable.
    pub fn append(&mut self, entry: Entry, runs: &[&[u8]]) -> Result<()> {
        self.write(entry.clone(), &entry, runs)
    }

    fn defer(&mut self, entry: Entry) -> Result<()> {
        self.or_stop(|this| this.ledger.apply(entry.clone()).map_err(bug))?;
        if let Entry::Intent { txid, .. } = entry {
            self.unshipped.insert(txid);
        }
        self.deferred.push(entry);
        Ok(())
    }

    /// Checks that `entries` can come next, and takes the deferred ones that must go before them.
    fn prepare_piece(&mut self, entries: &[Entry]) -> Result<Vec<Entry>> {
        self.writer()?;
        entries.iter().try_for_each(|entry| self.ledger.check(entry)).map_err(bug)?;
        Ok(std::mem::take(&mut self.deferred))
    }

    /// Appends what a piece holds, of which the ledger has the first `deferred` entries.
    fn append_piece(
        &mut self,
        link: Link,
        all: Vec<Entry>,
        deferred: usize,
        runs: &[&[u8]],
    ) -> Result<()> {
        for entry in &all {
            if let Entry::Intent { txid, .. } = entry {
                self.unshipped.remove(txid);
            }
        }
        self.write(Entry::Shipped(link, all[deferred..].to_vec()), &Entry::Shipped(link, all), runs)
    }

    fn write(&mut self, applied: Entry, entry: &Entry, runs: &[&[u8]]) -> Result<()> {
        if self.writer()?.len() >= SEGMENT_BYTES {
            self.roll()?;
        }
        self.or_stop(|this| {
            // Applied first, so that an entry which makes no sense is never written.
            this.ledger.apply(applied).map_err(bug)?;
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

    /// Begins a new segment, so that a start can skip all before it.
    pub fn roll(&mut self) -> Result<()> {
        self.or_stop(|this| {
            this.older_bytes += this.writer()?.len();
            this.segment += 1;
            let mut ledger = this.ledger.clone();
            ledger.intents.retain(|txid, _| !this.unshipped.contains(txid));
            *this.writer()? =
                begin_segment(&this.folder, &mut this.manifest, this.segment, &ledger)?;
            Ok(())
        })
    }

    /// Begins a new segment, and makes room for a snapshot of the last commit before it.
    pub fn begin_snapshot(&mut self) -> Result<PendingSnapshot> {
        self.roll()?;
        let Ledger { txid, growth, .. } = self.ledger;
        let info = SnapshotInfo { segment: self.segment, txid, bytes: 0, growth };
        Ok(PendingSnapshot { folder: self.folder.clone(), id: self.manifest.id, info })
    }

    /// Takes the entry that announces a snapshot.
    pub fn finish_snapshot(&mut self, entry: Entry) -> Result<()> {
        self.append(entry, &[])?;
        self.remove_unneeded()
    }

    /// Notes where the changelog ends, so that losing its last frames is not taken for a crash.
    pub fn seal(&mut self) -> Result<()> {
        let segment_bytes = self.writer()?.len();
        let sealed = Manifest { segment: self.segment, segment_bytes, ..self.manifest.clone() };
        if sealed != self.manifest {
            self.folder.write_manifest(&sealed)?;
            self.manifest = sealed;
        }
        Ok(())
    }

    pub fn is_copy(&self) -> bool {
        self.manifest.changelog.is_some()
    }

    /// From here on, a run that does not name a changelog is refused.
    fn become_copy_of(&mut self, location: &str) -> Result<()> {
        if self.manifest.changelog.as_deref() != Some(location) {
            self.manifest.changelog = Some(location.to_owned());
            self.or_stop(|this| this.folder.write_manifest(&this.manifest))?;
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

    fn or_stop(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.writer()?;
        write(self).inspect_err(|error| self.writer = Err(error.clone()))
    }

    fn remove_unneeded(&mut self) -> Result<()> {
        let (folder, first) = (&self.folder, first_segment(&self.ledger));
        let mut older: Vec<_> =
            (first..self.segment).map(|n| folder.path(Kind::Segment, n)).collect();
        older.extend(self.ledger.snapshot.map(|info| folder.path(Kind::Snapshot, info.segment)));
        let current = folder.path(Kind::Segment, self.segment);
        folder.remove_unless(|path| path == current || older.iter().any(|kept| kept == path))?;
        self.older_bytes = 0;
        for path in &older {
            self.older_bytes += folder.disk.len(path)?.unwrap_or(0);
        }
        Ok(())
    }
}

fn begin_segment(
    folder: &Folder,
    manifest: &mut Manifest,
    number: u64,
    ledger: &Ledger,
) -> Result<Writer> {
    let (path, salt) =
        (folder.path(Kind::Segment, number), salt(manifest.id, Kind::Segment, number));
    let opening = Entry::Opening(Box::new(ledger.clone()));
    let bytes = folder
        .disk
        .replace(&path, |out| file::append(out, salt, &opening, &[]).map(|()| out.len()))?;
    (manifest.segment, manifest.segment_bytes) = (number, bytes);
    folder.write_manifest(manifest)?;
    folder.disk.write(&path, bytes)
}
