//! Snapshots: every live row as of one txid, in a form that depends on no store.

use super::cursor::Cursor;
use super::file;
use super::folder::{Folder, Kind, salt};
use super::ledger::{SnapshotInfo, StateId};
use super::run::Run;
use crate::error::Result;

/// Live rows: one or more series with no key group in common, each state after state in key order.
pub(crate) type Runs = Box<dyn Iterator<Item = Result<(StateId, Run)>> + Send>;

/// Takes the next run of a snapshot.
pub(super) type Push<'a> = &'a mut dyn FnMut(StateId, &[u8]) -> Result<()>;

/// Cuts the live rows of each state into runs.
pub(crate) fn runs(mut states: Vec<(StateId, Box<dyn Cursor>)>) -> Runs {
    states.reverse();
    let mut next = move || {
        while let Some((state, rows)) = states.last_mut() {
            let mut run = Run::default();
            while let Some(row) = rows.row().filter(|_| !run.is_full()) {
                if row.value.is_some() {
                    run.push(row);
                }
                rows.advance()?;
            }
            if !run.bytes().is_empty() {
                return Ok(Some((*state, run)));
            }
            states.pop();
        }
        Ok(None)
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

/// A snapshot that has its place in the changelog and is yet to be written.
pub(crate) struct PendingSnapshot {
    pub(super) folder: Folder,
    pub(super) id: u64,
    pub(super) info: SnapshotInfo,
}

impl PendingSnapshot {
    /// It needs no lock, so commits go on meanwhile.
    pub fn write(self, mut runs: Runs) -> Result<SnapshotInfo> {
        self.fill(|push| {
            runs.try_for_each(|run| run.and_then(|(state, run)| push(state, run.bytes())))
        })
    }

    pub(super) fn fill(self, fill: impl FnOnce(Push) -> Result<()>) -> Result<SnapshotInfo> {
        let salt = salt(self.id, Kind::Snapshot, self.info.segment);
        self.folder.disk.replace(&self.folder.path(Kind::Snapshot, self.info.segment), |out| {
            fill(&mut |state, run| file::append(out, salt, &state, &[run]))?;
            Ok(SnapshotInfo { bytes: out.len(), ..self.info })
        })
    }
}

pub(super) fn read(folder: &Folder, id: u64, info: SnapshotInfo) -> Result<Runs> {
    let mut frames = folder.frames(id, Kind::Snapshot, info.segment)?;
    let mut next = move || match frames.next()? {
        Some((state, run)) => Ok(Some((state, Run::from_bytes(run.to_vec())))),
        None => frames.expect_end().map(|()| None),
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}
