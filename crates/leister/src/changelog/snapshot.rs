//! Snapshots: every live row as of one txid, in a form that depends on no store.

use super::cursor::Cursor;
use super::file;
use super::folder::{Folder, Kind, salt};
use super::ledger::{SnapshotInfo, StateId};
use super::run::Run;
use crate::error::Result;

/// A snapshot that has its place in the changelog and is yet to be written.
pub(crate) struct PendingSnapshot {
    pub(super) folder: Folder,
    pub(super) id: u64,
    pub(super) info: SnapshotInfo,
}

impl PendingSnapshot {
    /// Writes the rows of each state. It needs no lock, so commits go on meanwhile.
    pub fn write(self, states: Vec<(StateId, Box<dyn Cursor>)>) -> Result<SnapshotInfo> {
        let salt = salt(self.id, Kind::Snapshot, self.info.segment);
        self.folder.disk.replace(&self.folder.path(Kind::Snapshot, self.info.segment), |out| {
            for (state, mut rows) in states {
                while rows.row().is_some() {
                    let mut run = Run::default();
                    while let Some(row) = rows.row().filter(|_| !run.is_full()) {
                        run.push(row);
                        rows.advance()?;
                    }
                    file::append(out, salt, &state, &[run.bytes()])?;
                }
            }
            Ok(SnapshotInfo { bytes: out.len(), ..self.info })
        })
    }
}

pub(super) fn read(
    folder: &Folder,
    id: u64,
    info: SnapshotInfo,
    mut visit: impl FnMut(StateId, Run) -> Result<()>,
) -> Result<()> {
    let mut frames = folder.frames(id, Kind::Snapshot, info.segment)?;
    while let Some((state, run)) = frames.next()? {
        visit(state, Run::from_bytes(run.to_vec()))?;
    }
    frames.expect_end()
}
