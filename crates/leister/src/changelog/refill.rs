//! Writing to a state folder before a job has started on it, to make it a copy of another state.

use super::file::{self, Frames};
use super::folder::{Manifest, random_id};
use super::ledger::{Ledger, SnapshotInfo};
use super::snapshot::{PendingSnapshot, Push};
use super::{Changelog, Recovered, begin_segment};
use crate::error::Result;
use std::path::PathBuf;

impl Recovered {
    /// Replaces all that the folder holds. A crash meanwhile leaves it empty.
    pub(super) fn refill(
        &mut self,
        job: &str,
        id: u64,
        mut ledger: Ledger,
        rows: impl FnOnce(Push) -> Result<()>,
    ) -> Result<()> {
        let (folder, changelog) = (&self.folder, self.manifest.changelog.take());
        self.manifest = Manifest { id, copy: random_id(), changelog, ..Manifest::new(job) };
        (self.ledger, self.end, self.unsure) = Default::default();
        folder.empty(&self.manifest)?;
        self.remove_output()?;
        let info = SnapshotInfo { segment: 1, txid: ledger.txid, bytes: 0, growth: ledger.growth };
        ledger.snapshot = Some(PendingSnapshot { folder: folder.clone(), id, info }.fill(rows)?);
        let segment = begin_segment(folder, &mut self.manifest, 1, &ledger)?;
        (self.ledger, self.end) = (ledger, (1, segment.len()));
        Ok(())
    }

    /// From here on, a run that does not name a changelog is refused.
    pub fn become_copy_of(&mut self, location: &str) -> Result<()> {
        self.write(|changelog| changelog.become_copy_of(location))
    }

    /// Lends the folder to a writer.
    pub(super) fn write(&mut self, write: impl FnOnce(&mut Changelog) -> Result<()>) -> Result<()> {
        let (folder, manifest, ledger) =
            (self.folder.clone(), self.manifest.clone(), self.ledger.clone());
        let mut changelog = Changelog::start(Self {
            folder,
            lock: None,
            manifest,
            ledger,
            end: self.end,
            unsure: self.unsure,
        })?;
        let outcome = write(&mut changelog);
        // After a failed write, only the disk knows where the changelog ends.
        changelog.writer()?;
        *self = Self { lock: self.lock.take(), ..changelog.reread() };
        outcome
    }

    fn output_path(&self) -> PathBuf {
        self.folder.root.join("unpublished")
    }

    /// Keeps the sinks' unpublished output until a job has started.
    pub(super) fn write_output(
        &self,
        fill: impl FnOnce(&mut dyn FnMut(&str, &[u8]) -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        self.folder.disk.replace(&self.output_path(), |out| {
            fill(&mut |sink, bytes| file::append(out, self.manifest.copy, &sink, &[bytes]))
        })
    }

    /// What `write_output` kept for a sink, if anything.
    pub fn read_output(&self, sink: &str) -> Result<Option<Vec<u8>>> {
        let (disk, path, mut output) = (&self.folder.disk, self.output_path(), None::<Vec<u8>>);
        if disk.len(&path)?.is_some() {
            let mut frames = Frames::open(disk, &path, self.manifest.copy)?;
            while let Some((owner, bytes)) = frames.next::<String>()? {
                if owner == sink {
                    output.get_or_insert_default().extend_from_slice(bytes);
                }
            }
            frames.expect_end()?;
        }
        Ok(output)
    }

    pub fn remove_output(&self) -> Result<()> {
        match self.folder.disk.len(&self.output_path())? {
            Some(_) => self.folder.disk.remove(&self.output_path()),
            None => Ok(()),
        }
    }
}
