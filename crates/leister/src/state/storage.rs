//! A job's durable state: the changelog, the committed view, and the background work that keeps
//! both of them short.

use super::budget::{Budget, Pace};
use super::layers::Delta;
use super::migrate::{Migration, rows_after};
use super::restore::restore;
use super::store::{self, Backend, Mark, Reader, Store};
use super::view::{Tail, View};
use crate::changelog::cursor::{Cursor, Row};
use crate::changelog::ledger::{Catalog, CommitRecord, Entry, Ledger, Link, RunInfo, StateId};
use crate::changelog::remote::{Output, Shipper};
use crate::changelog::{Changelog, PendingSnapshot, Recorder, Recovered, snapshot};
use crate::error::{Error, Result, contain};
use crate::sync::{lock, spawn};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::thread::JoinHandle;

/// The store takes in the tail when a read could have to search this many runs.
const MAX_TAIL_DEPTH: usize = 64;

pub(crate) struct Storage {
    recorder: Recorder,
    view: Mutex<Arc<View>>,
    /// `None` once closed.
    store: Mutex<Option<Arc<dyn Store>>>,
    background: Mutex<Background>,
    cancelled: Arc<AtomicBool>,
    job_id: u64,
    copy_id: u64,
    backend: Backend,
    budget: Budget,
}

#[derive(Default)]
struct Background {
    flush: Option<JoinHandle<Result<()>>>,
    snapshot: Option<JoinHandle<Result<()>>>,
    /// What has been committed since the last flush began, which a start would have to read.
    unflushed_bytes: usize,
    /// The size of the live rows when it began.
    flushed_live_bytes: usize,
    /// Whether it has left the rows in memory, so that the store lacks more than the tail.
    is_store_behind: bool,
}

/// Joins a thread if it has ended or `wait` is set, and passes on its error.
fn reap(thread: &mut Option<JoinHandle<Result<()>>>, wait: bool) -> Result<()> {
    match thread.take_if(|thread| wait || thread.is_finished()) {
        Some(thread) => contain("the store", || {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }),
        None => Ok(()),
    }
}

impl Storage {
    /// Brings the store up to the last commit and, if `check` accepts the rows, applies
    /// `migrations` and starts writing under `catalog`.
    pub fn start(
        recovered: Recovered,
        shipper: Option<Shipper>,
        catalog: &Catalog,
        migrations: &[Migration],
        backend: Backend,
        budget: Budget,
        check: impl FnOnce(&View) -> Result<()>,
    ) -> Result<Arc<Self>> {
        let store = store::open(backend, recovered.root(), budget.store_cache_bytes)?;
        let (job_id, copy_id, txid) =
            (recovered.id(), recovered.copy_id(), recovered.ledger().txid);
        let open_view = |recovered: &Recovered, catalog: &Catalog| {
            let (tail, bytes) = restore(recovered, catalog, &*store, backend, budget)?;
            Ok::<_, Error>((
                View { txid, tail, flushing: Tail::default(), store: store.reader() },
                bytes,
            ))
        };
        let (mut view, mut unflushed_bytes) = open_view(&recovered, catalog)?;
        check(&view)?;
        // A cluster's leader writes the catalog, and sends it to the others.
        let follows =
            shipper.is_none() && recovered.copy_of().and(recovered.ledger().link).is_some();
        let recorder = Recorder::start(recovered, shipper)?;
        if !migrations.is_empty() {
            let rows = catalog.states().map(|(_, id)| Ok((id, rows_after(&view, id, migrations)?)));
            let pending = recorder.local().begin_snapshot()?;
            let snapshot = pending.write(snapshot::runs(rows.collect::<Result<_>>()?))?;
            let mut catalog = catalog.clone();
            migrations.iter().for_each(|migration| catalog.note_rewrite(migration.state));
            recorder.migrate(snapshot, catalog.clone())?;
            drop(view);
            (view, unflushed_bytes) = open_view(&recorder.local().reread(), &catalog)?;
        }
        let is_changed =
            |ledger: &Ledger| !follows && migrations.is_empty() && ledger.catalog != *catalog;
        recorder
            .append_if(|ledger| Ok(is_changed(ledger).then(|| Entry::Catalog(catalog.clone()))))?;
        Ok(Arc::new(Self {
            recorder,
            view: Mutex::new(Arc::new(view)),
            store: Mutex::new(Some(store)),
            background: Mutex::new(Background { unflushed_bytes, ..Background::default() }),
            cancelled: Arc::default(),
            job_id,
            copy_id,
            backend,
            budget,
        }))
    }

    pub fn job_id(&self) -> u64 {
        self.job_id
    }

    pub fn view(&self) -> Arc<View> {
        lock(&self.view).clone()
    }

    pub fn changelog(&self) -> MutexGuard<'_, Changelog> {
        self.recorder.local()
    }

    pub fn recorder(&self) -> &Recorder {
        &self.recorder
    }

    /// The commit point. Only one thread calls this and `maintain`.
    pub fn commit(&self, record: CommitRecord, deltas: Vec<Delta>, output: &Output) -> Result<()> {
        self.apply(record, deltas, |entry, runs| self.recorder.append(entry, runs, output))
    }

    /// Takes in a piece that a cluster's leader has shipped. If it holds a commit, `deltas` are
    /// this member's share of that.
    pub fn follow(&self, link: Link, mut entries: Vec<Entry>, deltas: Vec<Delta>) -> Result<()> {
        let append =
            |entries, runs: &[&[u8]]| self.changelog().append(Entry::Shipped(link, entries), runs);
        let commit = |(at, entry): (usize, &mut Entry)| Some((at, entry.as_commit()?.clone()));
        match entries.iter_mut().enumerate().find_map(commit) {
            Some((at, record)) => self.apply(record, deltas, |entry, runs| {
                entries[at] = entry;
                append(entries, runs)
            }),
            None => append(entries, &[]),
        }
    }

    fn apply(
        &self,
        mut record: CommitRecord,
        deltas: Vec<Delta>,
        append: impl FnOnce(Entry, &[&[u8]]) -> Result<()>,
    ) -> Result<()> {
        let runs: Vec<_> = deltas.iter().map(|delta| delta.run.bytes()).collect();
        let info =
            |delta: &Delta| RunInfo { state: delta.state, bytes: delta.run.bytes().len() as u64 };
        record.runs = deltas.iter().map(info).collect();
        record.growth = deltas.iter().map(|delta| delta.growth).sum();
        let txid = record.txid;
        append(Entry::Commit(record), &runs)?;
        lock(&self.background).unflushed_bytes += runs.iter().map(|run| run.len()).sum::<usize>();

        let mut tail = self.view().tail.clone();
        deltas.into_iter().try_for_each(|delta| tail.push(delta.state, delta.run))?;
        self.change_view(|view| (view.txid, view.tail) = (txid, tail));
        Ok(())
    }

    fn change_view(&self, change: impl FnOnce(&mut View)) {
        change(Arc::make_mut(&mut lock(&self.view)));
    }

    /// Starts whatever background work is due, and waits for it only if it has fallen far behind.
    /// Says whether any is under way, after which more may be due.
    pub fn maintain(self: &Arc<Self>, pace: Pace) -> Result<bool> {
        let background = &mut *lock(&self.background);
        let tail = self.view().tail.clone();
        let live_bytes = self.changelog().ledger().live_bytes() as usize;
        let growth_bytes = live_bytes.saturating_sub(background.flushed_live_bytes);
        let is_churning = live_bytes <= 2 * self.budget.tail_bytes
            && growth_bytes < background.unflushed_bytes / 4;
        let limit = match self.backend {
            // Its flush copies every row, so the tail must grow with them.
            Backend::Memory => self.budget.tail_bytes.max(live_bytes),
            _ if is_churning => self.budget.churning_tail_bytes,
            _ => self.budget.tail_bytes,
        };
        let fullness = (background.unflushed_bytes / limit).max(tail.depth() / MAX_TAIL_DEPTH);
        reap(&mut background.flush, fullness >= 2)?;
        reap(&mut background.snapshot, false)?;

        let is_long = |it: fn(&Self, Pace) -> bool| background.snapshot.is_none() && it(self, pace);
        let wants_base = is_long(Self::is_remote_long);
        let (wants_snapshot, mut changelog) =
            (wants_base || is_long(Self::is_long), self.changelog());
        let Some(store) = lock(&self.store).clone() else { return Ok(false) };
        let wants_store = background.is_store_behind && pace == Pace::Idle;
        if background.flush.is_some() || (fullness == 0 && !wants_snapshot && !wants_store) {
            return Ok(background.flush.is_some() || background.snapshot.is_some());
        }

        // A snapshot is read from what a flush leaves, so that is never older than the snapshot.
        let (flushed, reader) = mpsc::channel();
        let mut states = Vec::from_iter(changelog.ledger().catalog.states().map(|(_, id)| id));
        states.sort_unstable();
        if wants_snapshot {
            let (this, pending) = (self.clone(), changelog.begin_snapshot()?);
            let (states, base) = (states.clone(), wants_base.then(|| changelog.ledger().clone()));
            background.snapshot = Some(spawn("leister-snapshot", move || match reader.recv() {
                Ok(reader) => this.snapshot(pending, &states, reader, base),
                Err(_flush_failed) => Ok(()),
            })?);
        } else {
            changelog.roll()?;
        }
        let ledger = changelog.ledger();
        let mark =
            Mark { copy_id: self.copy_id, history: ledger.catalog.history, txid: ledger.txid };
        self.change_view(|view| view.flushing = std::mem::take(&mut view.tail));
        let tail_bytes = std::mem::take(&mut background.unflushed_bytes) as u64;
        let has_churned =
            wants_snapshot || ledger.live_bytes() + store.disk_bytes() < tail_bytes / 2;
        let bloated_bytes = 4 * ledger.live_bytes() + self.budget.changelog_slack_bytes;
        background.flushed_live_bytes = live_bytes;
        // Rows that will soon be gone are not worth writing twice. A start loads the snapshot.
        let stays_in_memory = is_churning && pace == Pace::Busy && self.backend == Backend::Disk;
        let was_behind = std::mem::replace(&mut background.is_store_behind, stays_in_memory);
        let is_whole =
            stays_in_memory || was_behind || (wants_snapshot && live_bytes as u64 <= tail_bytes);
        let whole = is_whole.then(|| self.view());
        let store = if stays_in_memory { store::in_memory() } else { store };
        let this = self.clone();
        background.flush = Some(spawn("leister-flush", move || {
            let is_replaced = whole.map_or(Ok(false), |view| {
                let rows = states.iter().map(|&state| Ok((state, view.range(state, &[], None)?)));
                store.replace(this.cancellable(rows.collect::<Result<_>>()?), mark)
            })?;
            if !is_replaced {
                let changes = match has_churned {
                    true => tail.changes_to(&*store.reader())?,
                    false => tail.changes(),
                };
                store.ingest(this.cancellable(changes), Some(mark))?;
            }
            let reader = store.reader();
            this.change_view(|view| (view.flushing, view.store) = (Tail::default(), reader));
            // A store compacts as rows come in, so one that has mostly lost rows needs to be told.
            if wants_snapshot && store.disk_bytes() > bloated_bytes {
                store.compact()?;
                this.change_view(|view| view.store = store.reader());
            }
            let _ = flushed.send(store.reader());
            Ok(())
        })?);
        Ok(true)
    }

    /// With a `base`, the snapshot goes to the remote changelog too.
    fn snapshot(
        &self,
        pending: PendingSnapshot,
        states: &[StateId],
        reader: Arc<dyn Reader>,
        base: Option<Ledger>,
    ) -> Result<()> {
        let rows = states.iter().map(|&state| Ok((state, reader.range(state, &[], None)?)));
        let info = pending.write(snapshot::runs(self.cancellable(rows.collect::<Result<_>>()?)))?;
        drop(reader);
        self.changelog().finish_snapshot(Entry::Snapshot(info))?;
        let Some(ledger) = base else { return Ok(()) };
        let (runs, cancelled) = (self.changelog().reread().runs_of(info)?, self.cancelled.clone());
        let runs =
            runs.map(move |run| if cancelled.load(Ordering::Relaxed) { Err(ended()) } else { run });
        self.recorder.rebase(ledger, Box::new(runs), Vec::new())
    }

    fn cancellable(
        &self,
        states: Vec<(StateId, Box<dyn Cursor>)>,
    ) -> Vec<(StateId, Box<dyn Cursor>)> {
        let wrap = |rows| Box::new(Cancellable { rows, cancelled: self.cancelled.clone() }) as _;
        states.into_iter().map(|(state, rows)| (state, wrap(rows))).collect()
    }

    /// Takes a snapshot if one is due, and waits for it. A job that is run often and briefly would
    /// otherwise never finish one.
    pub fn finish_snapshot(self: &Arc<Self>) -> Result<()> {
        let wants_snapshot = || self.is_long(Pace::Ending) || self.is_remote_long(Pace::Ending);
        for is_last in [false, true] {
            {
                let (is_wanted, background) = (wants_snapshot(), &mut *lock(&self.background));
                reap(&mut background.flush, is_wanted || background.snapshot.is_some())?;
                reap(&mut background.snapshot, true)?;
            }
            if !is_last && wants_snapshot() {
                self.maintain(Pace::Ending)?;
            }
        }
        Ok(())
    }

    fn is_long(&self, pace: Pace) -> bool {
        let changelog = self.changelog();
        changelog.bytes() > 2 * changelog.ledger().live_bytes() + self.budget.slack_bytes(pace)
    }

    fn is_remote_long(&self, pace: Pace) -> bool {
        let live_bytes = self.changelog().ledger().live_bytes();
        self.recorder.ships_alone() && self.wants_base(live_bytes, pace)
    }

    /// Whether the remote changelog is long, for a job whose rows take `live_bytes` in all.
    pub fn wants_base(&self, live_bytes: u64, pace: Pace) -> bool {
        self.recorder.is_remote_long(live_bytes, self.budget.remote_slack_bytes(pace))
    }

    #[cfg(test)]
    pub fn finish_background_work(self: &Arc<Self>) -> Result<()> {
        let flushed = reap(&mut lock(&self.background).flush, true);
        flushed.and(self.finish_snapshot())
    }

    /// Drops the background work, which the next run does again, and unlocks the folder.
    pub fn close(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
        let background = &mut *lock(&self.background);
        let _cancelled = (reap(&mut background.flush, true), reap(&mut background.snapshot, true));
        *lock(&self.store) = None;
        self.change_view(|view| {
            (view.tail, view.flushing, view.store) =
                (Tail::default(), Tail::default(), Arc::new(Closed));
        });
        self.changelog().close();
    }
}

struct Cancellable {
    rows: Box<dyn Cursor>,
    cancelled: Arc<AtomicBool>,
}

impl Cursor for Cancellable {
    fn row(&self) -> Option<Row<'_>> {
        self.rows.row()
    }

    fn advance(&mut self) -> Result<()> {
        if self.cancelled.load(Ordering::Relaxed) { Err(ended()) } else { self.rows.advance() }
    }
}

fn ended() -> Error {
    Error::failed("the job has ended")
}

/// Stands in for the store once the job has ended, so that no handle keeps its files open.
struct Closed;

impl Reader for Closed {
    fn get(&self, _: StateId, _: &[u8], _: &mut Vec<u8>) -> Result<bool> {
        Err(ended())
    }

    fn range(&self, _: StateId, _: &[u8], _: Option<&[u8]>) -> Result<Box<dyn Cursor>> {
        Err(ended())
    }
}
