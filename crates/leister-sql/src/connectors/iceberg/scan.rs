//! Listing and reading the files of a table's snapshots, with the columns that a job uses.

use super::address::Address;
use super::data_file::{self, OpenFile};
use super::deletes::{EqualityDeletes, apply_positions};
use super::row_set::RowSet;
use crate::data::text::ParseOptions;
use arrow::datatypes::Fields;
use leister::{Error, Result};
use leister_connect::iceberg::{DataFile, Listing, ManifestCache, Snapshot, Table};
use leister_formats::parquet::Wanted;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

/// How long the keys that a catalog gives are taken to last.
const TABLE_LIFETIME: Duration = Duration::from_secs(60);
/// After this long with no split, a reading is taken to have ended.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// How many files that have been read in part are kept open.
const MAX_OPEN_FILES: usize = 4;

/// Some rows of one data file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Split {
    pub path: String,
    pub file_bytes: u64,
    pub file_rows: u64,
    /// The values that the file's partition gives, by their field ids.
    pub constants: Vec<(i32, Vec<u8>)>,
    pub rows: Range<u64>,
    /// If the file has deletes: the snapshot that lists them, and the file's index there.
    pub deletes: Option<(i64, usize)>,
}

/// The files that are read of one snapshot.
pub(super) struct Files {
    snapshot_id: i64,
    pub listing: Listing,
    /// How many rows there are up to the end of each data file.
    pub ends: Vec<u64>,
}

/// A data file that is open, and its deleted rows.
pub(super) struct LiveFile {
    pub file: OpenFile,
    pub deleted: RowSet,
}

/// A file that one worker opens while the others wait for it.
type Slot = Arc<Mutex<Option<Arc<LiveFile>>>>;

/// One table of a job, as its planner and its workers read it.
pub(super) struct TableScan {
    pub address: Address,
    declared: Fields,
    parsing: ParseOptions,
    /// The columns, which keep their ids even if they are renamed while the job runs.
    wanted: OnceLock<Wanted>,
    table: Mutex<Option<(Arc<Table>, Instant)>>,
    /// The snapshots that were listed last: whole, and for what was appended.
    whole: Mutex<Option<Arc<Files>>>,
    appended: Mutex<Option<Arc<Files>>>,
    open: Mutex<VecDeque<(String, Slot)>>,
    equality_deletes: EqualityDeletes,
    last_read: Mutex<Option<Instant>>,
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl TableScan {
    pub fn new(address: Address, declared: Fields, parsing: ParseOptions) -> Self {
        Self {
            address,
            declared,
            parsing,
            wanted: OnceLock::new(),
            table: Mutex::default(),
            whole: Mutex::default(),
            appended: Mutex::default(),
            open: Mutex::default(),
            equality_deletes: EqualityDeletes::default(),
            last_read: Mutex::default(),
        }
    }

    /// The table as it was a short while ago.
    pub fn table(&self) -> Result<Arc<Table>> {
        self.table_as_of(TABLE_LIFETIME)
    }

    /// The table as it was at most `age` ago.
    pub fn table_as_of(&self, age: Duration) -> Result<Arc<Table>> {
        let mut kept = lock(&self.table);
        let table = match &*kept {
            Some((table, checked)) if checked.elapsed() < age => return Ok(table.clone()),
            Some((table, _)) if table.is_current()? => table.clone(),
            _ => Arc::new(self.address.load()?),
        };
        *kept = Some((table.clone(), Instant::now()));
        Ok(table)
    }

    /// How the job's columns are found in the table's files.
    pub fn wanted(&self, table: &Table) -> Result<&Wanted> {
        if let Some(wanted) = self.wanted.get() {
            return Ok(wanted);
        }
        let wanted = data_file::as_declared(&table.metadata, &self.declared, &self.parsing)?;
        Ok(self.wanted.get_or_init(|| wanted))
    }

    /// All files of a snapshot if `is_whole`, or else those that it has appended. It is `None` if it
    /// has done more than append.
    pub fn files(
        &self,
        table: &Table,
        snapshot: &Snapshot,
        is_whole: bool,
    ) -> Result<Option<Arc<Files>>> {
        let mut kept = lock(if is_whole { &self.whole } else { &self.appended });
        if kept.as_ref().is_none_or(|files| files.snapshot_id != snapshot.snapshot_id) {
            let listing = if is_whole {
                Some(Listing::whole(table, snapshot, &mut ManifestCache::without_metrics())?)
            } else {
                Listing::appended(table, snapshot)?
            };
            *kept = listing.map(|listing| {
                let ends = listing.data.iter().scan(0, |end: &mut u64, entry| {
                    *end = end.saturating_add(entry.file.rows);
                    Some(*end)
                });
                Arc::new(Files { snapshot_id: snapshot.snapshot_id, ends: ends.collect(), listing })
            });
        }
        Ok(kept.clone())
    }

    /// Lets go of what only a reading in progress needs.
    pub fn release_if_idle(&self) {
        if lock(&self.last_read).take_if(|at| at.elapsed() > IDLE_TIME).is_none() {
            return;
        }
        *lock(&self.whole) = None;
        lock(&self.open).clear();
        self.equality_deletes.clear();
    }

    /// The file of a split.
    pub fn file(&self, split: &Split) -> Result<Arc<LiveFile>> {
        *lock(&self.last_read) = Some(Instant::now());
        if split.rows == (0..split.file_rows) {
            return self.open_file(split).map(Arc::new);
        }
        let table = self.table()?;
        // A file keeps its storage, so it is opened again when the catalog has given new keys.
        let name = format!("{} {:?} {:p}", split.path, split.deletes, table.storage);
        let slot = {
            let mut open = lock(&self.open);
            let at = open.iter().position(|(own, _)| *own == name);
            let (name, slot) = at.and_then(|at| open.remove(at)).unwrap_or((name, Slot::default()));
            open.push_front((name, slot.clone()));
            open.truncate(MAX_OPEN_FILES);
            slot
        };
        let mut slot = lock(&slot);
        let file = slot.take().map_or_else(|| self.open_file(split).map(Arc::new), Ok)?;
        Ok(slot.insert(file).clone())
    }

    fn open_file(&self, split: &Split) -> Result<LiveFile> {
        let table = self.table()?;
        let (path, bytes, rows) = (split.path.clone(), split.file_bytes, split.file_rows);
        let described = DataFile { path, bytes, rows, ..DataFile::default() };
        let file =
            OpenFile::with_constants(&table, &described, &split.constants, self.wanted(&table)?)?;
        let deleted =
            split.deletes.map(|(snapshot, index)| self.deleted_rows(table, snapshot, index));
        Ok(LiveFile { file, deleted: deleted.transpose()?.unwrap_or_default() })
    }

    fn deleted_rows(
        &self,
        mut table: Arc<Table>,
        snapshot_id: i64,
        index: usize,
    ) -> Result<RowSet> {
        if table.metadata.snapshot(snapshot_id).is_none() {
            table = self.table_as_of(Duration::ZERO)?;
        }
        let expired = || Error::stale_input(format!("the snapshot {snapshot_id} has expired"));
        let snapshot = table.metadata.snapshot(snapshot_id).ok_or_else(expired)?;
        let files = self.files(&table, snapshot, true)?.ok_or_else(expired)?;
        let entry = files.listing.data.get(index).ok_or_else(expired)?;
        let deletes = files.listing.deletes_of(entry);
        let mut deleted = RowSet::default();
        apply_positions(&table, &entry.file, &deletes, &mut deleted)?;
        self.equality_deletes.apply(&table, &entry.file, &deletes, &mut deleted)?;
        Ok(deleted)
    }
}
