//! Reading a state folder. Nothing here writes, so a job can still be refused afterwards.

use super::folder::{Folder, Kind, Manifest};
use super::ledger::{Entry, Ledger, SnapshotInfo, StateId};
use super::run::Run;
use super::snapshot::{self, Runs};
use crate::disk::{Disk, Lock};
use crate::error::{Error, Result};
use std::path::Path;

/// A locked state folder and what its changelog says.
pub(crate) struct Recovered {
    pub(super) folder: Folder,
    /// `None` when the changelog's own writer reads it again.
    pub(super) lock: Option<Lock>,
    /// As on disk, unless the state is new.
    pub(super) manifest: Manifest,
    pub(super) ledger: Ledger,
    /// The last segment, and where its sound frames end.
    pub(super) end: (u64, u64),
    /// Where the last of those frames starts, unless it is known to have been synced.
    pub(super) unsure: Option<u64>,
}

impl Recovered {
    /// With `fresh`, the folder is read as empty, and emptied once the changelog is started.
    pub fn open(disk: Disk, root: &Path, job: &str, fresh: bool) -> Result<Self> {
        let folder = Folder { disk, root: root.to_owned() };
        let lock = Some(folder.lock()?);
        let found = match folder.read_manifest()? {
            Err(_) if fresh => None,
            found => found?,
        };
        if let Some(other) = found.as_ref().filter(|it| it.job != job && it.segment > 0) {
            return Err(Error::usage(format!(
                "{}: this is the state of the job {:?}, not of {job:?}; use another --state folder or, \
                 to take this one over, give the job that name (in SQL, SET 'pipeline.name')",
                root.display(),
                other.job
            )));
        }
        let manifest = found.filter(|manifest| !fresh && manifest.segment > 0);
        let manifest = manifest.unwrap_or_else(|| Manifest::new(job));
        Self::read(folder, lock, manifest)
    }

    /// Opens a folder that holds no state, for that of any job.
    pub fn open_empty(disk: Disk, root: &Path) -> Result<Self> {
        let folder = Folder { disk, root: root.to_owned() };
        let lock = Some(folder.lock()?);
        if !matches!(folder.read_manifest()?, Ok(None | Some(Manifest { segment: 0, .. }))) {
            return Err(Error::usage(format!(
                "{}: this folder holds a state already; pass a new or empty one to --state",
                root.display()
            )));
        }
        Self::read(folder, lock, Manifest::new(""))
    }

    /// Leaves the folder with no state.
    pub fn discard(self) -> Result<()> {
        self.folder.empty(&Manifest::new("")).and_then(|()| self.remove_output())
    }

    /// Opens any job's state, and creates nothing. It gives `None` if the folder is locked.
    pub fn open_for_tool(disk: Disk, root: &Path) -> Result<Option<Self>> {
        let folder = Folder { disk, root: root.to_owned() };
        let manifest = || {
            folder.read_manifest()??.ok_or_else(|| {
                let root = root.display();
                Error::usage(format!(
                    "{root}: no state here; give a job's folder, such as .leister/NAME"
                ))
            })
        };
        manifest()?;
        let Some(lock) = folder.try_lock()? else { return Ok(None) };
        let manifest = manifest()?;
        Self::read(folder, Some(lock), manifest).map(Some)
    }

    fn read(folder: Folder, lock: Option<Lock>, manifest: Manifest) -> Result<Self> {
        let mut this =
            Self { folder, lock, manifest, ledger: Ledger::default(), end: (0, 0), unsure: None };
        if this.manifest.segment > 0 {
            this.read_last_segment()?;
            this.check_files()?;
        }
        Ok(this)
    }

    pub fn job(&self) -> &str {
        &self.manifest.job
    }

    pub fn root(&self) -> &Path {
        &self.folder.root
    }

    /// The size of the snapshot and the segments.
    pub fn bytes(&self) -> Result<u64> {
        let mut bytes = self.end.1 + self.ledger.snapshot.map_or(0, |info| info.bytes);
        for number in first_segment(&self.ledger)..self.end.0 {
            bytes += self.folder.disk.len(&self.folder.path(Kind::Segment, number))?.unwrap_or(0);
        }
        Ok(bytes)
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn id(&self) -> u64 {
        self.manifest.id
    }

    /// Tells this copy of the state from any other.
    pub fn copy_id(&self) -> u64 {
        self.manifest.copy
    }

    /// The remote changelog that the folder is only a copy of.
    pub fn copy_of(&self) -> Option<&str> {
        self.manifest.changelog.as_deref()
    }

    /// Refuses the folder of a cluster's member, whose rows could be taken for all.
    pub fn expect_whole(&self) -> Result<()> {
        match self.ledger.lacking.count() {
            0 => Ok(()),
            lacking => Err(Error::usage(format!(
                "{}: this folder is a cluster member's, and lacks {lacking} of the 256 key groups; \
                 ask a member that is running, or make a whole copy with `leister state restore \
                 --changelog {} --state DIR`",
                self.root().display(),
                self.copy_of().unwrap_or("URL")
            ))),
        }
    }

    pub fn runs_of(&self, snapshot: SnapshotInfo) -> Result<Runs> {
        snapshot::read(&self.folder, self.id(), snapshot)
    }

    fn read_last_segment(&mut self) -> Result<()> {
        let Manifest { id, segment, segment_bytes, .. } = self.manifest;
        let last = self.folder.numbers(Kind::Segment)?.pop().unwrap_or(0).max(segment);
        let mut frames = self.folder.frames(id, Kind::Segment, last)?;
        let mut start = 0;
        while let Some((entry, _)) = frames.next()? {
            self.ledger.apply(entry).map_err(|what| frames.damaged(what))?;
            self.unsure = Some(start).filter(|_| last > segment || start >= segment_bytes);
            start = frames.offset();
        }
        if frames.offset() == 0 || (last == segment && frames.offset() < segment_bytes) {
            return Err(frames.bad_frame());
        }
        frames.expect_torn_end()?;
        self.end = (last, frames.offset());
        Ok(())
    }

    /// A start may not need the older files, but it should not hide that one is gone.
    fn check_files(&self) -> Result<()> {
        if let Some(info) = self.ledger.snapshot {
            let path = self.folder.path(Kind::Snapshot, info.segment);
            if self.folder.disk.len(&path)? != Some(info.bytes) {
                return Err(Error::damaged(&path, "this file is missing or has the wrong size"));
            }
        }
        let present = self.folder.numbers(Kind::Segment)?;
        match (first_segment(&self.ledger)..self.end.0).find(|number| !present.contains(number)) {
            Some(gone) => {
                Err(Error::damaged(&self.folder.path(Kind::Segment, gone), "this file is missing"))
            }
            None => Ok(()),
        }
    }

    /// Visits, oldest first, the runs committed after the txid `after`, which must not be before
    /// the snapshot's. With `None` it visits everything, the snapshot first.
    pub fn replay(
        &self,
        after: Option<u64>,
        mut visit: impl FnMut(StateId, Run) -> Result<()>,
    ) -> Result<()> {
        let (id, mut txid) = (self.id(), self.ledger.snapshot.map_or(0, |info| info.txid));
        let mut first = first_segment(&self.ledger);
        match (after, self.ledger.snapshot) {
            (None, Some(info)) => self
                .runs_of(info)?
                .try_for_each(|run| run.and_then(|(state, run)| visit(state, run)))?,
            (None, None) => {}
            (Some(after), _) => {
                for number in (first..=self.end.0).rev() {
                    (first, txid) = (number, self.opening_txid(number)?);
                    if txid <= after {
                        break;
                    }
                }
            }
        }
        for number in first..=self.end.0 {
            let mut frames = self.folder.frames(id, Kind::Segment, number)?;
            let path = self.folder.path(Kind::Segment, number);
            while let Some((entry, mut runs)) = frames.next()? {
                if matches!(&entry, Entry::Opening(ledger) if ledger.txid != txid) {
                    let what = format!("the segment before it ends at txid {txid}, too early");
                    return Err(Error::damaged(&path, what));
                }
                if let Some(record) = entry.into_commit() {
                    txid = record.txid;
                    for info in record.runs.iter().filter(|_| Some(txid) > after) {
                        let run = runs.split_off(..info.bytes as usize);
                        let run = run.ok_or_else(|| Error::damaged(&path, "a run is missing"))?;
                        visit(info.state, Run::from_bytes(run.to_vec()))?;
                    }
                }
            }
            if number < self.end.0 {
                frames.expect_end()?;
            } else if frames.offset() < self.end.1 {
                return Err(frames.bad_frame());
            }
        }
        Ok(())
    }

    fn opening_txid(&self, segment: u64) -> Result<u64> {
        let mut frames = self.folder.frames(self.id(), Kind::Segment, segment)?;
        match frames.next()? {
            Some((Entry::Opening(ledger), _)) => Ok(ledger.txid),
            _ => Err(frames.bad_frame()),
        }
    }
}

/// The oldest segment that a restore needs.
pub(super) fn first_segment(ledger: &Ledger) -> u64 {
    ledger.snapshot.map_or(1, |info| info.segment)
}
