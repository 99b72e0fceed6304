//! Committing a sink's sealed rows to its table, once, and making sure that they stay there.
//!
//! A roll's files are committed together with a marker that has the roll's number, unless the table
//! has that marker already. Some catalogs confirm two commits that come at the same moment, and keep
//! only one. So the rows are kept until a later look has found the marker.

use super::address::Address;
use super::marker::Marker;
use super::roll::{Caches, Roll};
use super::spool::Spool;
use leister::sink::{Fence, FenceCheck};
use leister::{Error, ErrorKind, Result};
use leister_connect::iceberg::{Commit, Outcome, PartitionSpec, Schema, Table};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// After this many conflicts in a row, the job pauses as it does in an outage.
const MAX_CONFLICTS: u32 = 20;
/// How long after a commit the second look comes at the earliest: if other writers have been seen
/// lately, and otherwise at the end of a run.
const SETTLING_AMONG_WRITERS: Duration = Duration::from_millis(500);
const SETTLING_AT_END: Duration = Duration::from_millis(50);
const LATELY: Duration = Duration::from_secs(60);

/// The last roll of a sink.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sealed {
    pub fence: Fence,
    pub snapshot_id: i64,
    /// The last transaction that it has rows of.
    pub txid: u64,
    /// Its rows, until they are known to stay in the table.
    pub spool: Spool,
}

pub(super) struct Publisher {
    address: Address,
    writer_id: String,
    /// The schema and the spec that the table gets if it is missing.
    declared: (Schema, PartitionSpec),
    caches: Caches,
    /// When it last committed, and when it last saw another writer's commit.
    committed: Option<Instant>,
    contended: Option<Instant>,
    /// Whether the pieces that earlier failures have left are removed.
    pub is_swept: bool,
    /// How much memory a roll may take.
    pub buffer_bytes: usize,
}

fn refusal(problem: &str) -> Error {
    Error::usage(format!("{problem}; put it back as it was, or drop the table and pass --fresh"))
}

impl Publisher {
    pub fn new(address: Address, writer_id: &str, declared: (Schema, PartitionSpec)) -> Self {
        Self {
            address,
            writer_id: writer_id.to_owned(),
            declared,
            caches: Caches::default(),
            committed: None,
            contended: None,
            is_swept: false,
            buffer_bytes: 0,
        }
    }

    /// Fails if the table has a marker under the writer's id.
    pub fn claim(&self) -> Result<()> {
        let Some(table) = self.address.find()? else { return Ok(()) };
        let is_taken = Marker::read(&table.metadata, &self.writer_id)?.number > 0;
        if is_taken { Err(self.taken()) } else { Ok(()) }
    }

    fn taken(&self) -> Error {
        Error::usage(format!(
            "another job has written it, or this one has with a state that is gone; to write all \
             rows anew, drop the table; to write beside that job, give this one a 'sink.writer-id' \
             other than '{}'",
            self.writer_id
        ))
    }

    /// The table as it is now. It is created if it is missing, unless the job has written to it.
    pub fn load(&self, sealed: &Sealed) -> Result<Table> {
        let table = match self.address.find()? {
            Some(table) => table,
            None if sealed.fence.number > 0 => return Err(refusal("it has been dropped")),
            None => {
                let Address { catalog, name } = &self.address;
                catalog.create(name, &self.declared.0, &self.declared.1)?;
                self.address.load()?
            }
        };
        if table.metadata.format_version < 2 {
            return Err(Error::usage(
                "a table of format version 1 can only be read; set its property format-version to 2",
            ));
        }
        Ok(table)
    }

    /// Whether the table has the roll. It fails unless that is so, or the roll comes next.
    fn has(&mut self, table: &Table, sealed: &Sealed) -> Result<bool> {
        let marker = Marker::read(&table.metadata, &self.writer_id)?;
        let current = table.metadata.current_snapshot().map(|current| current.snapshot_id);
        if marker.number > 0 && current != Some(marker.snapshot_id) {
            self.contended = Some(Instant::now());
        }
        Err(refusal(match sealed.fence.compare(marker.fence()) {
            _ if marker.is_undone(&table.metadata) => {
                "it has lost rows that the job wrote, since it was rolled back or replaced"
            }
            FenceCheck::Next if sealed.spool.rows > 0 => return Ok(false),
            FenceCheck::Written if marker.snapshot_id == sealed.snapshot_id => return Ok(true),
            FenceCheck::Written | FenceCheck::Ahead => {
                "it is ahead of the job's state, which must be an older copy"
            }
            FenceCheck::Next | FenceCheck::Behind => {
                "it has lost rows that the job wrote: it was made anew or restored, or its catalog \
                 has dropped a commit"
            }
            FenceCheck::OtherOwner => return Err(self.taken()),
        }))
    }

    /// Commits the roll unless `table` has it, and again while other commits come first.
    pub fn publish(&mut self, table: &Table, sealed: &Sealed) -> Result<()> {
        if self.has(table, sealed)? {
            return Ok(());
        }
        let (mut roll, mut reloaded) = (None, None);
        for conflicts in 1..=MAX_CONFLICTS {
            let table = reloaded.as_ref().unwrap_or(table);
            let outcome = match self.commit(table, &mut roll, sealed) {
                // A file may be gone because a later commit has removed it.
                Err(error) if error.kind() == ErrorKind::Io && !table.is_current()? => {
                    Outcome::Conflict(Vec::new())
                }
                outcome => outcome?,
            };
            self.committed = Some(Instant::now());
            let Outcome::Conflict(unused) = outcome else { return Ok(()) };
            self.contended = self.committed;
            std::thread::sleep(Duration::from_millis(fastrand::u64(..10 << conflicts.min(6))));
            let table = reloaded.insert(self.load(sealed)?);
            // A proxy may have sent the commit twice, and an old process may have sent its own.
            if self.has(table, sealed)? {
                return Ok(());
            }
            table.storage.discard(&unused);
        }
        if let Some(roll) = roll {
            roll.abandon(table);
        }
        Err(Error::unavailable("other writers keep committing first"))
    }

    fn commit(
        &mut self,
        table: &Table,
        roll: &mut Option<Roll>,
        sealed: &Sealed,
    ) -> Result<Outcome> {
        let &Sealed { fence, snapshot_id, txid, ref spool } = sealed;
        let kept = roll.take().map_or_else(|| Roll::new(spool, table, self.buffer_bytes), Ok)?;
        let files = roll.insert(kept).files(table, &mut self.caches).map_err(Error::fatal)?;
        let sequence_number = table.next_sequence_number();
        let marker =
            Marker { job: fence.owner, number: fence.number, txid, snapshot_id, sequence_number };
        let marker = serde_json::to_string(&marker).map_err(Error::failed)?;
        let summary =
            [("leister.writer-id", self.writer_id.clone()), ("leister.txid", txid.to_string())];
        let commit = Commit {
            snapshot_id,
            added: &[&files.data[..], &files.deletes].concat(),
            removed: &files.plan.removed,
            summary: summary.map(|(name, text)| (name.to_owned(), text)).into(),
            properties: [(Marker::property(&self.writer_id), marker)].into(),
        };
        table.commit(&commit, &mut self.caches.manifests)
    }

    /// Takes the second look at a published roll, and commits it again if it is gone. Then it
    /// removes the roll's pieces, and returns the table.
    pub fn confirm(&mut self, sealed: &Sealed, is_ending: bool) -> Result<Table> {
        for _ in 0..MAX_CONFLICTS {
            let settling = match self.contended {
                Some(seen) if seen.elapsed() < LATELY => SETTLING_AMONG_WRITERS,
                _ if is_ending => SETTLING_AT_END,
                _ => Duration::ZERO,
            };
            if let Some(committed) = self.committed {
                std::thread::sleep(settling.saturating_sub(committed.elapsed()));
            }
            let table = self.load(sealed)?;
            if self.has(&table, sealed)? {
                table.storage.discard(&sealed.spool.pieces());
                self.sweep(&table, sealed.fence.number);
                return Ok(table);
            }
            tracing::warn!(
                "{}: the catalog has dropped a commit, which is made again",
                self.address
            );
            self.contended = Some(Instant::now());
            self.publish(&table, sealed)?;
        }
        Err(Error::unavailable("the catalog keeps dropping commits that it has confirmed"))
    }

    /// What the URLs of the pieces of the roll with this number start with. Engines that remove
    /// unknown files pass over a folder whose name starts with `_`.
    pub fn piece_prefix(&self, table: &Table, roll: i64) -> String {
        format!("{}/{roll}-", self.spool_folder(table))
    }

    fn spool_folder(&self, table: &Table) -> String {
        format!("{}/_leister/{}", table.data_folder(), self.writer_id)
    }

    /// Removes the pieces that failures have left, of the rolls up to `confirmed`.
    fn sweep(&mut self, table: &Table, confirmed: i64) {
        if std::mem::replace(&mut self.is_swept, true) {
            return;
        }
        let folder = self.spool_folder(table);
        let roll = |name: &String| name.split('-').next()?.parse::<i64>().ok();
        let names = table.storage.list(&folder).unwrap_or_default();
        let (old, new): (Vec<_>, Vec<_>) =
            names.into_iter().partition(|name| roll(name).is_some_and(|roll| roll <= confirmed));
        table.storage.discard(&Vec::from_iter(old.iter().map(|name| format!("{folder}/{name}"))));
        // Some pieces of the next roll may be left over too.
        self.is_swept = !new.iter().any(|name| roll(name) == Some(confirmed + 1));
    }
}
