//! Stores: where committed rows go when they leave the changelog's tail in memory.
//!
//! A store is only ever a copy of what the changelog says. One that is missing, stale or of another
//! kind is rebuilt.

mod fjall;
mod memory;
#[cfg(feature = "rocksdb")]
mod rocks;
#[cfg(test)]
mod tests;

use crate::changelog::cursor::Cursor;
use crate::changelog::ledger::StateId;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// No state has the id 0.
const MARK_KEY: [u8; 2] = [0, 0];

type StoreKey = SmallVec<[u8; 64]>;

/// Where working state is kept. Every backend is durable, and a job may change between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Hot rows in memory and the rest on disk, so that state can outgrow the memory budget.
    #[default]
    Disk,
    /// Every row in memory, whatever the budget. A start reads the whole changelog.
    Memory,
    /// As `Disk`, on RocksDB. It needs the cargo feature `rocksdb`.
    RocksDb,
}

/// What a store's rows are a copy of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub copy_id: u64,
    pub history: u64,
    pub txid: u64,
}

pub(super) trait Store: Send + Sync {
    /// The mark of the last `ingest`.
    fn mark(&self) -> Result<Option<Mark>>;
    fn clear(&self) -> Result<()>;
    /// Takes in the rows of each state, and then the mark. A crash may leave part of the rows under
    /// the old mark: replaying from there writes them all again.
    fn ingest(&self, states: Vec<(StateId, Box<dyn Cursor>)>, mark: Option<Mark>) -> Result<()>;
    /// Makes these all its rows, in one step, if that costs it less than taking in their changes.
    fn replace(&self, _: Vec<(StateId, Box<dyn Cursor>)>, _: Mark) -> Result<bool> {
        Ok(false)
    }

    /// The rows as they are now, whatever is ingested later.
    fn reader(&self) -> Arc<dyn Reader>;

    fn disk_bytes(&self) -> u64 {
        0
    }

    /// Gives back the space of deleted and replaced rows, once no reader sees them. It is never
    /// called during an `ingest`.
    fn compact(&self) -> Result<()> {
        Ok(())
    }
}

pub(crate) trait Reader: Send + Sync {
    /// Appends the row's value to `value`, and says whether there is one.
    fn get(&self, state: StateId, key: &[u8], value: &mut Vec<u8>) -> Result<bool>;
    fn range(&self, state: StateId, from: &[u8], to: Option<&[u8]>) -> Result<Box<dyn Cursor>>;
}

pub(super) fn in_memory() -> Arc<dyn Store> {
    Arc::new(memory::Memory::default())
}

pub(super) fn open(backend: Backend, root: &Path, cache_bytes: usize) -> Result<Arc<dyn Store>> {
    Ok(match backend {
        Backend::Disk => Arc::new(fjall::Fjall::open(root.join("store"), cache_bytes)?),
        Backend::Memory => in_memory(),
        #[cfg(feature = "rocksdb")]
        Backend::RocksDb => Arc::new(rocks::Rocks::open(root.join("rocksdb"), cache_bytes)?),
        #[cfg(not(feature = "rocksdb"))]
        Backend::RocksDb => {
            return Err(Error::usage(
                "this program was built without RocksDB; build it with the cargo feature \
                 `leister/rocksdb`, or pass --backend disk",
            ));
        }
    })
}

/// The key in a store on disk, which holds all states together.
fn row_key(state: StateId, key: &[u8]) -> StoreKey {
    let mut row = SmallVec::from_slice(&state.to_be_bytes());
    row.extend_from_slice(key);
    row
}

fn bounds(state: StateId, from: &[u8], to: Option<&[u8]>) -> Range<StoreKey> {
    // No key group is this high.
    row_key(state, from)..row_key(state, to.unwrap_or(&[0xff, 0xff]).max(from))
}

fn remove_folder(dir: &Path) -> Result<()> {
    // Renamed first: a half-removed store might still open, mark and all.
    let doomed = dir.with_extension("old");
    let remove = |()| if doomed.exists() { std::fs::remove_dir_all(&doomed) } else { Ok(()) };
    remove(())
        .and_then(|()| if dir.exists() { std::fs::rename(dir, &doomed) } else { Ok(()) })
        .and_then(remove)
        .map_err(|error| Error::io("remove", dir, &error))
}
