//! The *ledger*: a hidden file in which the sink notes what it has published. It holds the lists of
//! partitions, which would be too long for every commit record.

use super::names::{Names, is_ledger};
use super::store::Store;
use leister::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Each process writes a ledger of its own, and removes those of earlier ones.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The job whose ledger it is.
    pub owner: u64,
    /// The number of the last set that is published in full.
    pub number: u64,
    /// The label of a set whose files only have to be renamed, and the writer of those.
    pub finished: Option<(String, u64)>,
    /// The folders that wait for their success file, each with the time of its first new file.
    pub uncommitted: BTreeMap<String, i64>,
    /// The last flush whose open results are published in full, and their folders.
    pub open: Option<(u64, Vec<String>)>,
}

impl Ledger {
    /// What the ledgers of the job `owner` say. It fails if another job has one.
    pub fn load(store: &dyn Store, names: Names, owner: u64) -> Result<Self> {
        let mut all = Vec::new();
        store.list(&names.hidden_prefix(), &mut |name| {
            let Some(bytes) = is_ledger(name).then(|| store.get(name)).transpose()?.flatten()
            else {
                return Ok(());
            };
            let place = format!("{}/{name}", store.location());
            let ledger: Self = serde_json::from_slice(&bytes).map_err(|error| {
                Error::failed(format!("{place}: the file is damaged ({error}); remove it"))
            })?;
            if ledger.owner != owner {
                return Err(Error::usage(format!(
                    "{place}: another job has written this folder; choose another, or pass the \
                     --state that wrote it"
                )));
            }
            all.push(ledger);
            Ok(())
        })?;
        all.sort_by_key(|ledger| (ledger.number, ledger.open_flush(), ledger.finished.clone()));
        let mut latest = all.pop().unwrap_or(Self { owner, ..Self::default() });
        latest.uncommitted.extend(all.into_iter().flat_map(|older| older.uncommitted));
        Ok(latest)
    }

    pub fn save(&self, store: &dyn Store, names: Names) -> Result<()> {
        store.put(&names.ledger(self.owner), serde_json::to_vec(self).map_err(Error::failed)?)
    }

    pub fn open_flush(&self) -> Option<u64> {
        self.open.as_ref().map(|(flush, _)| *flush)
    }

    /// The folders that have open results of `flush`.
    pub fn open_folders(&self, flush: u64) -> Option<&[String]> {
        self.open.as_ref().filter(|(own, _)| *own == flush).map(|(_, folders)| &folders[..])
    }
}
