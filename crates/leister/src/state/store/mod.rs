//! Stores: where committed rows go when they leave the changelog's tail in memory.
//!
//! A store is only ever a copy of what the changelog says. One that is missing, stale or of another
//! kind is rebuilt.

mod fjall;
mod memory;

use crate::changelog::cursor::Cursor;
use crate::changelog::ledger::StateId;
use crate::error::Result;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::sync::Arc;

/// Where working state is kept. Every backend is durable, and a job may change between them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Backend {
    /// Hot rows in memory and the rest on disk, so that state can outgrow the memory budget.
    #[default]
    Disk,
    /// Every row in memory, whatever the budget. A start reads the whole changelog.
    Memory,
}

/// What a store's rows are a copy of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Mark {
    pub job_id: u64,
    pub drops: u32,
    pub txid: u64,
}

pub(super) trait Store: Send + Sync {
    /// The mark of the last `ingest`.
    fn mark(&self) -> Result<Option<Mark>>;
    fn clear(&self) -> Result<()>;
    /// Takes in the rows of each state, and then the mark. A crash may leave part of the rows under
    /// the old mark: replaying from there writes them all again.
    fn ingest(&self, states: Vec<(StateId, Box<dyn Cursor>)>, mark: Option<Mark>) -> Result<()>;
    /// The rows as they are now, whatever is ingested later.
    fn reader(&self) -> Arc<dyn Reader>;
}

pub(super) trait Reader: Send + Sync {
    /// Appends the row's value to `value`, and says whether there is one.
    fn get(&self, state: StateId, key: &[u8], value: &mut Vec<u8>) -> Result<bool>;
    fn range(&self, state: StateId, from: &[u8], to: Option<&[u8]>) -> Result<Box<dyn Cursor>>;
}

pub(super) fn open(backend: Backend, root: &Path, cache_bytes: usize) -> Result<Arc<dyn Store>> {
    Ok(match backend {
        Backend::Disk => Arc::new(fjall::Fjall::open(root.join("store"), cache_bytes)?),
        Backend::Memory => Arc::new(memory::Memory::default()),
    })
}
