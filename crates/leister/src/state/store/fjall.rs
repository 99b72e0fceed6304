//! The store of the `disk` backend, on fjall. Rows arrive by bulk ingestion only, which syncs its
//! own files and leaves fjall's journal empty.

use super::{MARK_KEY, Mark, Reader, Store, bounds, memory, remove_folder, row_key};
use crate::changelog::cursor::{Cursor, Row};
use crate::changelog::ledger::StateId;
use crate::codec::value;
use crate::error::{Error, Result};
use crate::sync::lock;
use fjall::config::{PartitioningPolicy, PinningPolicy};
use fjall::{Database, Keyspace, KeyspaceCreateOptions, KvPair, Readable, Snapshot};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub(super) struct Fjall {
    dir: Arc<Path>,
    cache_bytes: usize,
    /// Created by the first ingestion, so that a job with little state never pays for it.
    open: Mutex<Option<Open>>,
}

#[derive(Clone)]
struct Open {
    rows: Keyspace,
    /// The name of `rows`.
    number: u64,
    database: Database,
}

fn failure(dir: &Path, error: fjall::Error) -> Error {
    match error {
        fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error))
            if error.raw_os_error().is_some() =>
        {
            Error::io("use the store", dir, &error)
        }
        fjall::Error::Locked => {
            Error::unavailable(format!("{}: something is still reading the store", dir.display()))
        }
        other => Error::state(format!(
            "{}: the store is damaged ({other}); delete this one folder, and the next run \
             rebuilds it from the changelog",
            dir.display()
        )),
    }
}

impl Fjall {
    pub fn open(dir: PathBuf, cache_bytes: usize) -> Result<Self> {
        let this = Self { dir: dir.into(), cache_bytes, open: Mutex::default() };
        if this.dir.exists() {
            match this.connect() {
                Ok(_) => {}
                Err(error @ fjall::Error::Locked) => return Err(failure(&this.dir, error)),
                Err(error) => {
                    tracing::warn!("{}: rebuilding the store: {error}", this.dir.display());
                    this.clear()?;
                }
            }
        }
        Ok(this)
    }

    fn connect(&self) -> fjall::Result<Open> {
        if let Some(open) = &*lock(&self.open) {
            return Ok(open.clone());
        }
        let database = Database::builder(&self.dir)
            .cache_size(self.cache_bytes as u64)
            .worker_threads(1)
            .open()?;
        // A later keyspace is a copy that a crash cut short, or one that is not in use yet.
        let names = database.list_keyspace_names();
        let mut numbers = Vec::from_iter(names.iter().filter_map(|name| name.parse::<u64>().ok()));
        numbers.sort_unstable();
        for &later in numbers.iter().skip(1) {
            database.delete_keyspace(keyspace(&database, later)?)?;
        }
        let number = numbers.first().copied().unwrap_or(0);
        let rows = keyspace(&database, number)?;
        Ok(lock(&self.open).insert(Open { rows, number, database }).clone())
    }

    /// Has `fill` write a new keyspace, which then takes the place of the old.
    fn renew(&self, fill: impl FnOnce(&Keyspace, &Keyspace) -> Result<()>) -> Result<()> {
        let failed = |error| failure(&self.dir, error);
        let Open { rows: old, number, database } = self.connect().map_err(failed)?;
        let rows = keyspace(&database, number + 1).map_err(failed)?;
        fill(&old, &rows)?;
        database.delete_keyspace(old).map_err(failed)?;
        *lock(&self.open) = Some(Open { rows, number: number + 1, database });
        Ok(())
    }

    fn fill(
        &self,
        keyspace: &Keyspace,
        is_new: bool,
        states: Vec<(StateId, Box<dyn Cursor>)>,
        mark: Option<Mark>,
    ) -> Result<()> {
        let failed = |error| failure(&self.dir, error);
        // One ingestion becomes visible all at once, so the mark can go first, where it sorts.
        let mut ingestion = keyspace.start_ingestion().map_err(failed)?;
        ingestion.write(MARK_KEY, &value::encode(&mark)?[..]).map_err(failed)?;
        for (state, mut rows) in states {
            while let Some(Row { key, value }) = rows.row() {
                match value {
                    Some(value) => ingestion.write(&row_key(state, key)[..], value),
                    None if is_new => Ok(()),
                    None => ingestion.write_tombstone(&row_key(state, key)[..]),
                }
                .map_err(failed)?;
                rows.advance()?;
            }
        }
        ingestion.finish().map_err(failed)
    }
}

fn keyspace(database: &Database, number: u64) -> fjall::Result<Keyspace> {
    // Whole indexes and filters would stay in memory, outside the budget.
    database.keyspace(&number.to_string(), || {
        KeyspaceCreateOptions::default()
            .index_block_partitioning_policy(PartitioningPolicy::all(true))
            .filter_block_partitioning_policy(PartitioningPolicy::all(true))
            .index_block_pinning_policy(PinningPolicy::all(false))
            .filter_block_pinning_policy(PinningPolicy::all(false))
    })
}

impl Store for Fjall {
    fn mark(&self) -> Result<Option<Mark>> {
        let Some(open) = lock(&self.open).clone() else { return Ok(None) };
        let bytes = open.rows.get(MARK_KEY).map_err(|error| failure(&self.dir, error))?;
        Ok(bytes.and_then(|bytes| value::decode(&bytes).ok()).flatten())
    }

    fn clear(&self) -> Result<()> {
        *lock(&self.open) = None;
        remove_folder(&self.dir)
    }

    fn ingest(&self, states: Vec<(StateId, Box<dyn Cursor>)>, mark: Option<Mark>) -> Result<()> {
        let open = self.connect().map_err(|error| failure(&self.dir, error))?;
        self.fill(&open.rows, false, states, mark)
    }

    fn replace(&self, states: Vec<(StateId, Box<dyn Cursor>)>, mark: Mark) -> Result<bool> {
        self.renew(|_, new| self.fill(new, true, states, Some(mark))).map(|()| true)
    }

    fn reader(&self) -> Arc<dyn Reader> {
        match lock(&self.open).clone() {
            Some(open) => {
                Arc::new(Frozen { snapshot: open.database.snapshot(), open, dir: self.dir.clone() })
            }
            None => Arc::new(memory::Rows::default()),
        }
    }

    fn disk_bytes(&self) -> u64 {
        lock(&self.open).as_ref().map_or(0, |open| open.rows.disk_space())
    }

    /// fjall's own compaction keeps old files until later writes let it, which an idle job never
    /// makes. So the live rows are copied to a new keyspace, and the old one goes whole.
    fn compact(&self) -> Result<()> {
        let copy = |old: &Keyspace, new: &Keyspace| {
            let mut ingestion = new.start_ingestion()?;
            for row in old.iter() {
                row.into_inner().and_then(|(key, value)| ingestion.write(key, value))?;
            }
            ingestion.finish()
        };
        self.renew(|old, new| copy(old, new).map_err(|error| failure(&self.dir, error)))
    }
}

struct Frozen {
    snapshot: Snapshot,
    open: Open,
    dir: Arc<Path>,
}

impl Reader for Frozen {
    fn get(&self, state: StateId, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        let found = self.snapshot.get(&self.open.rows, row_key(state, key));
        let found = found.map_err(|error| failure(&self.dir, error))?;
        Ok(found.map(|bytes| value.extend_from_slice(&bytes)).is_some())
    }

    fn range(&self, state: StateId, from: &[u8], to: Option<&[u8]>) -> Result<Box<dyn Cursor>> {
        let rows = self.snapshot.range(&self.open.rows, bounds(state, from, to));
        let mut cursor = Rows { rows, current: None, dir: self.dir.clone() };
        cursor.advance()?;
        Ok(Box::new(cursor))
    }
}

struct Rows {
    rows: fjall::Iter,
    current: Option<KvPair>,
    dir: Arc<Path>,
}

impl Cursor for Rows {
    fn row(&self) -> Option<Row<'_>> {
        let (key, value) = self.current.as_ref()?;
        Some(Row { key: &key[size_of::<StateId>()..], value: Some(value) })
    }

    fn advance(&mut self) -> Result<()> {
        let next = self.rows.next().map(fjall::Guard::into_inner).transpose();
        self.current = next.map_err(|error| failure(&self.dir, error))?;
        Ok(())
    }
}
