//! A new base for the changelog: every member stores its rows as of one txid, while commits go on,
//! and the leader announces them all.

use super::TICK;
use super::protocol::{Order, Report};
use super::term::Term;
use crate::changelog::remote::Parts;
use crate::error::{Error, Result};
use crate::state::Pace;
use crate::sync::{lock, spawn};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

#[derive(Default)]
pub(super) struct Bases {
    /// Where the members' rows go, for the base that is under way.
    gathering: Mutex<Option<Sender<Result<Parts>>>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Bases {
    pub fn add(&self, rows: Result<Parts>) {
        // The leader stops waiting only when the term ends.
        let _ = lock(&self.gathering).as_ref().map(|gathering| gathering.send(rows));
    }
}

impl Term {
    /// Call it between commits. It says whether a base is under way.
    pub fn keep_changelog_short(self: &Arc<Self>, pace: Pace) -> Result<bool> {
        let thread = &mut *lock(&self.bases.thread);
        // It reports its own failures.
        let reap = |thread: &mut Option<JoinHandle<()>>| {
            drop(
                thread.take_if(|it| pace == Pace::Ending || it.is_finished()).map(JoinHandle::join),
            )
        };
        reap(thread);
        let live_bytes = lock(&self.live_bytes).iter().sum();
        if thread.is_none() && self.storage.wants_base(live_bytes, pace) {
            *thread = Some(self.begin_base()?);
            reap(thread);
        }
        Ok(thread.is_some())
    }

    fn begin_base(self: &Arc<Self>) -> Result<JoinHandle<()>> {
        let next = self.storage.recorder().shipper().map_or(Ok(0), |shipper| shipper.next())?;
        let (ledger, (gathering, gathered)) =
            (self.storage.changelog().ledger().clone(), mpsc::channel());
        *lock(&self.bases.gathering) = Some(gathering);
        self.order_all(&Order::Snapshot(next));
        self.store_rows(next)?;
        let this = self.clone();
        spawn("leister-base", move || {
            let mut rows = Vec::new();
            while rows.len() < this.layout.members && this.reason().is_none() {
                rows.extend(gathered.recv_timeout(TICK));
            }
            let rows = rows.into_iter().collect::<Result<_>>();
            let announce = |rows| this.storage.recorder().announce(ledger, rows, Vec::new());
            if this.reason().is_none()
                && let Err(error) = rows.and_then(announce)
            {
                tracing::warn!("{error}; the changelog stays long until a later snapshot");
            }
        })
    }

    /// Stores this member's rows as of its last commit, in the background.
    pub fn store_rows(self: &Arc<Self>, next: u64) -> Result<()> {
        let (this, view) = (self.clone(), self.storage.view());
        let store = move || {
            let term = this.clone();
            let until_over = move |run| term.reason().map_or(run, |it| Err(Error::unavailable(it)));
            let rows = view.runs(&this.charter.catalog).and_then(|runs| {
                this.remote.upload_rows(next, this.layout.member, Box::new(runs.map(until_over)))
            });
            this.report(&Report::Rows(rows.clone().map_err(Into::into)));
            this.bases.add(rows);
        };
        spawn("leister-snapshot", store).map(drop)
    }
}
