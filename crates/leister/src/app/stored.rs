//! The state of a job that is not running: reading it, changing it, and restoring it from a
//! changelog or a savepoint. None of this needs the job's code.
//!
//! ```
//! use leister::aggregate::Count;
//! use leister::stored::{Restore, StoredState};
//! use leister::{Options, Topology};
//!
//! # let dir = tempfile::tempdir()?;
//! # let [state, copy, log] = ["state", "copy", "log"].map(|name| dir.path().join(name));
//! let changelog = format!("file://{}", log.display());
//! let topology = Topology::new("votes");
//! let votes = leister::testing::ScriptedSpout::from_batches([vec![7, 9], vec![7]]);
//! topology.stream("votes", votes).group_by(|&vote: &u32| vote).persistent_aggregate("counts", Count);
//! topology.run(Options::new().state(&state).changelog(&changelog))?;
//!
//! let mut edit = StoredState::open(&state)?.edit()?;
//! edit.delete("counts", &7)?;
//! assert_eq!(edit.commit()?, 3);
//!
//! let before = Restore::from_changelog(&changelog).txid(2).run(&copy)?;
//! assert_eq!(before.get("counts", &7)?, Some(2));
//! # Ok::<(), leister::Error>(())
//! ```

use crate::changelog::Recovered;
use crate::changelog::remote::{Location, Remote, Wanted, fetch, savepoint};
use crate::changelog::shape::RowKind;
use crate::codec::{key, value};
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::state::{self, Editor, View};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fmt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

/// A state folder as of its last commit. No job can start on it while this lives.
pub struct StoredState {
    /// Dropped before the folder's lock.
    view: OnceLock<Arc<View>>,
    folder: Recovered,
    changelog: Option<Location>,
}

impl StoredState {
    /// Opens a state folder. It is an error if a job is running on it.
    pub fn open(folder: impl AsRef<Path>) -> Result<Self> {
        let root = folder.as_ref();
        let folder = Recovered::open_for_tool(Disk::default(), root)?.ok_or_else(|| {
            let root = root.display();
            Error::state(format!(
                "{root}: a job is running on this state, or a tool is reading it; stop it first"
            ))
        })?;
        Ok(Self { view: OnceLock::new(), folder, changelog: None })
    }

    /// Gives the job's changelog, for edits and savepoints. The folder knows where that is, but not
    /// any settings that its URL had.
    #[must_use]
    pub fn with_changelog(self, url: &str) -> Self {
        Self { changelog: Some(Location::new(url)), ..self }
    }

    /// The job's name.
    pub fn job(&self) -> &str {
        self.folder.job()
    }

    /// The last txid committed.
    pub fn txid(&self) -> u64 {
        self.folder.ledger().txid
    }

    /// The names of the job's local states, without those that its steps keep for themselves.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.folder
            .ledger()
            .catalog
            .states()
            .map(|(name, _)| name)
            .filter(|name| !name.contains('.'))
    }

    fn view(&self) -> Result<&View> {
        match self.view.get() {
            Some(view) => Ok(view),
            None => {
                state::read_only_view(&self.folder).map(|view| &**self.view.get_or_init(|| view))
            }
        }
    }

    /// As [`Job::get`](crate::Job::get).
    pub fn get<V: DeserializeOwned>(
        &self,
        state: &str,
        key: &(impl Serialize + ?Sized),
    ) -> Result<Option<V>> {
        self.view()?.typed_value(&self.folder.ledger().catalog, state, key)
    }

    /// As [`Job::entries`](crate::Job::entries).
    pub fn entries<'a, E, V>(
        &'a self,
        state: &str,
        key: &(impl Serialize + ?Sized),
    ) -> Result<impl Iterator<Item = Result<(E, V)>> + 'a>
    where
        E: DeserializeOwned + 'static,
        V: DeserializeOwned + 'static,
    {
        self.view()?.typed_entries(&self.folder.ledger().catalog, state, key::default_prefix(key)?)
    }

    /// As [`Job::rows`](crate::Job::rows).
    pub fn rows<K, V>(&self, state: &str) -> Result<impl Iterator<Item = Result<(K, V)>> + '_>
    where
        K: DeserializeOwned + 'static,
        V: DeserializeOwned + 'static,
    {
        self.view()?.typed_rows(&self.folder.ledger().catalog, state)
    }

    /// Keeps this state under `name`: in the job's changelog if it has one, and otherwise in the
    /// state folder.
    pub fn savepoint(&self, name: &str) -> Result<()> {
        let remote = savepoint::place(&self.folder, self.changelog.as_ref().map(Location::url))?;
        savepoint::create(
            &remote,
            name,
            &self.folder,
            self.view()?.runs(&self.folder.ledger().catalog)?,
        )
    }

    /// Begins a transaction. If the job has a changelog, the folder first catches up with it.
    pub fn edit(self) -> Result<Edit> {
        drop(self.view);
        Editor::new(self.folder, self.changelog.as_ref().map(Location::url)).map(Edit)
    }
}

/// Changes to a stopped job's state, which take effect together at [`commit`](Self::commit).
///
/// They reach no step and no sink. The job's next start checks every row against its types.
#[must_use = "nothing is changed until it commits"]
pub struct Edit(pub(super) Editor);

impl Edit {
    fn put_in(
        &mut self,
        state: &str,
        kind: RowKind,
        row: Vec<u8>,
        value: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        match self.0.target(state)? {
            target if target.kind == kind => {
                self.0.put(target, row, value::encode(value)?.into_vec())
            }
            _ => Err(Error::usage(format!(
                "{state:?} is another kind of state; set a value with `put`, add to a map with \
                 `put_entry`, and to a list with `push`"
            ))),
        }
    }

    /// Sets the value of a key.
    pub fn put(
        &mut self,
        state: &str,
        key: &(impl Serialize + ?Sized),
        value: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        let mut row = Vec::new();
        key::write_row(key, &mut row)?;
        self.put_in(state, RowKind::Value, row, value)
    }

    /// Sets one entry of a key's map.
    pub fn put_entry(
        &mut self,
        state: &str,
        key: &(impl Serialize + ?Sized),
        entry: &(impl Serialize + ?Sized),
        value: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        let mut row = key::default_prefix(key)?;
        key::extend_row(entry, &mut row)?;
        self.put_in(state, RowKind::Map, row, value)
    }

    /// Adds an element to a key's list.
    pub fn push(
        &mut self,
        state: &str,
        key: &(impl Serialize + ?Sized),
        element: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.put_in(state, RowKind::List, key::default_prefix(key)?, element)
    }

    /// Deletes all that a state has for a key.
    pub fn delete(&mut self, state: &str, key: &(impl Serialize + ?Sized)) -> Result<()> {
        let mut row = Vec::new();
        key::write_row(key, &mut row)?;
        self.0.delete(self.0.target(state)?, &row).map(drop)
    }

    /// Moves a spout's position in one partition. Input that it passes is lost, and input that it
    /// goes back over counts twice. The type must be the spout's [`Position`](crate::spout::Spout::Position).
    pub fn seek(
        &mut self,
        spout: &str,
        partition: &str,
        position: &(impl Serialize + ?Sized),
    ) -> Result<()> {
        self.0.seek(spout, partition, Some(value::encode(position)?))
    }

    /// Forgets a spout's position in one partition, which is then read as a new one.
    pub fn rewind(&mut self, spout: &str, partition: &str) -> Result<()> {
        self.0.seek(spout, partition, None)
    }

    /// Commits the changes, to the job's changelog too, and returns their txid.
    pub fn commit(self) -> Result<u64> {
        self.0.commit()
    }
}

/// Makes a state folder from a changelog or a savepoint. A job that is running there goes on.
///
/// The folder stands on its own: a job can run on it with a new changelog, or with none.
#[derive(Clone, Debug)]
#[must_use]
pub struct Restore {
    changelog: Location,
    wanted: Wanted,
}

impl Restore {
    /// Of the last commit at `url`. For a savepoint of a job with no changelog, give its state folder.
    pub fn from_changelog(url: &str) -> Self {
        Self { changelog: Location::new(url), wanted: Wanted::Latest }
    }

    /// Of an earlier commit, which must not be older than the changelog's snapshot.
    pub fn txid(self, txid: u64) -> Self {
        Self { wanted: Wanted::Txid(txid), ..self }
    }

    /// Of a savepoint.
    pub fn savepoint(self, name: &str) -> Self {
        Self { wanted: Wanted::Savepoint(name.to_owned()), ..self }
    }

    /// Fills a new or empty folder. After an error, that holds no state.
    pub fn run(&self, folder: impl AsRef<Path>) -> Result<StoredState> {
        let remote = Remote::for_tool(self.changelog.url(), false)?;
        let mut folder = Recovered::open_empty(Disk::default(), folder.as_ref())?;
        let fetched = fetch(&remote, &mut folder, &self.wanted).and_then(|()| match folder.job() {
            "" => Err(Error::usage(format!(
                "no job has kept a changelog at {}; for a savepoint there, give its name",
                remote.location()
            ))),
            _ => state::build_store(&folder),
        });
        match fetched {
            Ok(()) => Ok(StoredState { view: OnceLock::new(), folder, changelog: None }),
            Err(error) => folder.discard().and(Err(error)),
        }
    }
}

impl fmt::Debug for StoredState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StoredState").field(&self.folder.root()).field(&self.txid()).finish()
    }
}

impl fmt::Debug for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Edit").finish_non_exhaustive()
    }
}
