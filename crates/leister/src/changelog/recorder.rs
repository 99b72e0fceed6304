//! Making an entry durable: in the remote changelog if there is one, and then in the state folder.

use super::ledger::{Catalog, Entry, Ledger, SnapshotInfo};
use super::remote::{Base, Cargo, Output, Parts, Remote, Shipper, Turn};
use super::snapshot::Runs;
use super::{Changelog, Recovered};
use crate::error::Result;
use crate::sync::lock;
use std::sync::{Mutex, MutexGuard, OnceLock};

pub(crate) struct Recorder {
    local: Mutex<Changelog>,
    /// Its turn is taken before `local`, which is never held while the store is waited for.
    shipper: OnceLock<Shipper>,
}

impl Recorder {
    /// The `shipper`'s changelog must have a base, and the folder must be up to date with it.
    pub fn start(recovered: Recovered, shipper: Option<Shipper>) -> Result<Self> {
        let mut local = Changelog::start(recovered)?;
        match &shipper {
            Some(shipper) => local.become_copy_of(shipper.remote().location())?,
            None if local.ledger().link.is_some() && !local.is_copy() => {
                local.append(Entry::Detach, &[])?
            }
            None => {}
        }
        Ok(Self {
            local: Mutex::new(local),
            shipper: shipper.map_or(OnceLock::new(), OnceLock::from),
        })
    }

    pub fn local(&self) -> MutexGuard<'_, Changelog> {
        lock(&self.local)
    }

    pub fn shipper(&self) -> Option<&Shipper> {
        self.shipper.get()
    }

    pub fn remote(&self) -> Option<&Remote> {
        self.shipper().map(Shipper::remote)
    }

    /// Fails only if another process is known to have taken over.
    pub fn expect_unfenced(&self) -> Result<()> {
        self.shipper().map_or(Ok(()), Shipper::expect_unfenced)
    }

    /// Returns once `entry` is durable, with its runs and, in a remote changelog, `output`.
    pub fn append(&self, entry: Entry, runs: &[&[u8]], output: &Output) -> Result<()> {
        match self.shipper().map(Shipper::turn) {
            Some(mut turn) => {
                let kept = output.keys().cloned().map(Entry::Kept);
                let cargo = Cargo { runs, output: Some(output) };
                self.ship(&mut turn, [entry].into_iter().chain(kept).collect(), cargo, None, false)
            }
            None => self.local().append(entry, runs),
        }
    }

    /// Appends the entry that `choose` gives, if any. No other comes between the two.
    pub fn append_if(&self, choose: impl FnOnce(&Ledger) -> Result<Option<Entry>>) -> Result<()> {
        let (turn, mut local) = (self.shipper().map(Shipper::turn), self.local());
        match (choose(local.ledger())?, turn) {
            (None, _) => Ok(()),
            (Some(entry), None) => local.append(entry, &[]),
            (Some(entry), Some(mut turn)) => {
                drop(local);
                self.ship(&mut turn, vec![entry], Cargo::default(), None, false)
            }
        }
    }

    /// Appends an entry that need be durable only once a later one is, if `check` allows it. That
    /// saves a remote changelog a request for each batch.
    pub fn defer(&self, entry: Entry, check: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut local = self.local();
        check()?;
        if self.shipper().is_some() { local.defer(entry) } else { local.append(entry, &[]) }
    }

    fn ship(
        &self,
        turn: &mut Turn,
        entries: Vec<Entry>,
        cargo: Cargo,
        base: Option<&mut Base>,
        is_last: bool,
    ) -> Result<()> {
        let mut all = self.local().prepare_piece(&entries)?;
        let deferred = all.len();
        all.extend(entries);
        let link = turn.ship(all.clone(), cargo, base, is_last)?;
        self.local().append_piece(link, all, deferred, cargo.runs)
    }

    /// Whether this folder's rows alone can be a base of the remote changelog.
    pub fn ships_alone(&self) -> bool {
        self.shipper().is_some_and(|shipper| !shipper.leads_cluster())
    }

    /// Whether the remote changelog is more than twice `live_bytes`, and `slack_bytes`.
    pub fn is_remote_long(&self, live_bytes: u64, slack_bytes: u64) -> bool {
        self.shipper().is_some_and(|shipper| {
            let ledger = {
                let local = self.local();
                let Ledger { link, unpublished, .. } = local.ledger();
                Ledger { link: *link, unpublished: unpublished.clone(), ..Ledger::default() }
            };
            shipper.replaceable_bytes(&ledger) > 2 * live_bytes + slack_bytes
        })
    }

    /// Makes the remote changelog start from a snapshot, and cleans up. If `ledger` has no link,
    /// it is the ledger after `entries`, and the snapshot takes effect together with them.
    pub fn rebase(&self, ledger: Ledger, runs: Runs, entries: Vec<Entry>) -> Result<()> {
        let Some(shipper) = self.shipper() else { return Ok(()) };
        self.announce(ledger, vec![shipper.upload(runs)?], entries)
    }

    /// As `rebase`, with rows that have been stored.
    pub fn announce(&self, ledger: Ledger, rows: Vec<Parts>, entries: Vec<Entry>) -> Result<()> {
        let Some(shipper) = self.shipper() else { return Ok(()) };
        let folder = self.local().reread();
        let mut base = Base { job: folder.job().to_owned(), id: folder.id(), ledger, rows };
        self.local().become_copy_of(shipper.remote().location())?;
        self.ship(&mut shipper.turn(), entries, Cargo::default(), Some(&mut base), false)?;
        shipper.clean_up(&base);
        Ok(())
    }

    /// Starts a remote changelog with the folder's state, whose rows are `runs`.
    pub fn seed(&self, shipper: Shipper, runs: Runs) -> Result<()> {
        self.shipper.get_or_init(|| shipper);
        let ledger = self.local().ledger().clone();
        self.rebase(ledger, runs, Vec::new())
    }

    /// Puts a snapshot with rewritten rows into effect, with the catalog that they are for.
    pub fn migrate(&self, snapshot: SnapshotInfo, catalog: Catalog) -> Result<()> {
        let entry = Entry::Migration(snapshot, catalog);
        if self.shipper().is_none() {
            return self.local().finish_snapshot(entry);
        }
        let folder = self.local().reread();
        let mut ledger = Ledger { link: None, ..folder.ledger().clone() };
        ledger.apply(entry.clone()).map_err(super::bug)?;
        self.rebase(ledger, folder.runs_of(snapshot)?, vec![entry])?;
        self.local().remove_unneeded()
    }

    /// Notes where the changelog ends, so that losing its last entries is not taken for a crash.
    pub fn seal(&self) -> Result<()> {
        if let Some(shipper) = self.shipper() {
            shipper.expect_whole()?;
            self.ship(&mut shipper.turn(), Vec::new(), Cargo::default(), None, true)?;
        }
        self.local().seal()
    }
}
