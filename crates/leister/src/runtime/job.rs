//! Starting a job, and the handle to one that has started.

use super::dataflow::{Dataflow, Parts};
use super::generation::{Message, Shared};
use super::options::Options;
use super::publisher::Publisher;
use super::socket::Socket;
use super::startup::{self, Opened};
use super::{letters, query, supervisor};
use crate::changelog::remote::{Location, Shipper};
use crate::codec::key;
use crate::error::{Error, Result, contain};
use crate::io::files::normalize;
use crate::io::spout::SpoutContext;
use crate::state::Budget;
use crate::sync::{lock, spawn};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

/// What a run has done. The counts cover this run only, and only what it committed.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// The last txid that was committed before this run; 0 for new state.
    pub resumed_txid: u64,
    /// The last txid committed.
    pub txid: u64,
    /// Records read from all spouts.
    pub records_read: u64,
    /// Records written to sinks, and rows in the last exports.
    pub records_written: u64,
    /// Bad records that became dead letters.
    pub records_dead: u64,
    /// Records that came too late for a window or a join.
    pub records_late: u64,
    /// How far behind the watermark the latest of those was.
    pub max_lateness: Duration,
    /// Records that a spout passed over, such as tombstones in a stream of events.
    pub records_skipped: u64,
    /// How much input the spouts knew to be left after that txid, in their own units.
    pub backlog: u64,
    /// How many gaps in the input were reported.
    pub gaps: u64,
    /// How often the job went back to its last commit.
    pub retries: u64,
    /// Whether the job was told to stop.
    pub stopped: bool,
    /// How long it has run.
    pub elapsed: Duration,
}

pub(super) struct Progress {
    status: Mutex<Status>,
    changed: Condvar,
    started: Instant,
}

struct Status {
    summary: Summary,
    outcome: Option<Result<()>>,
}

impl Progress {
    pub fn change(&self, change: impl FnOnce(&mut Summary)) {
        change(&mut lock(&self.status).summary);
        self.changed.notify_all();
    }

    fn end(&self, outcome: Result<()>) {
        let mut status = lock(&self.status);
        (status.summary.elapsed, status.outcome) = (self.started.elapsed(), Some(outcome));
        self.changed.notify_all();
    }

    /// Waits until `reached`, the end of the job, or the timeout.
    fn wait(
        &self,
        timeout: Duration,
        reached: impl Fn(&Summary) -> bool,
    ) -> MutexGuard<'_, Status> {
        let waiting = |status: &mut Status| status.outcome.is_none() && !reached(&status.summary);
        let waited = self.changed.wait_timeout_while(lock(&self.status), timeout, waiting);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// A job that has started. Its state can be read for as long as this handle lives, even after the
/// job has ended. Dropping it stops the job and unlocks the state folder.
pub struct Job {
    pub(crate) shared: Arc<Shared>,
    progress: Arc<Progress>,
    socket: Option<Socket>,
}

impl Job {
    pub(crate) fn start(mut dataflow: Dataflow, options: Options) -> Result<Self> {
        let started = Instant::now();
        options.check()?;
        dataflow.parts.sinks.extend(options.dead_letters.as_deref().map(letters::sink));
        let (root, parts) = (options.state_folder(&dataflow.job), &dataflow.parts);
        let mut own_folders = own_folders(parts, &root)?;
        own_folders
            .extend(options.changelog.as_ref().and_then(Location::folder).map(|it| normalize(&it)));
        let mut spout_contexts = Vec::new();
        for spout in &parts.spouts {
            let context = SpoutContext {
                name: spout.name.to_string(),
                follow: options.follow,
                keep_open: options.keep_open,
                own_folders: own_folders.clone(),
            };
            contain(&spout.name, || spout.part.open(&context))?;
            spout_contexts.push(context);
        }

        let budget = Budget::new(options.memory_bytes());
        let Opened { storage, catalog, unseeded } =
            startup::open(&dataflow, &options, &root, budget)?;
        let txid = storage.view().txid;
        let (supervisor, messages) = mpsc::channel();
        let shared = Arc::new(Shared {
            started_ms: options.clock.now_ms(),
            dataflow,
            options,
            budget,
            table_pool: Arc::default(),
            catalog,
            storage,
            spout_contexts,
            is_serving: false.into(),
            readers: Default::default(),
            supervisor,
        });
        if let Some(shipper) = unseeded {
            // Output that waits on this disk alone would be lost with it.
            if txid > 0 {
                Publisher::new(&shared).roll()?;
            }
            let runs = shared.storage.view().runs(&shared.catalog)?;
            shared.storage.recorder().seed(shipper, runs)?;
        }
        // Some file systems have no sockets. The job is as right without one.
        let socket = Socket::listen(&root, &shared);
        let socket =
            socket.inspect_err(|error| tracing::warn!("tools cannot reach this job: {error}")).ok();

        let summary = Summary { resumed_txid: txid, txid, ..Summary::default() };
        let status = Mutex::new(Status { summary, outcome: None });
        let progress = Arc::new(Progress { status, changed: Condvar::new(), started });
        let (own, report) = (shared.clone(), progress.clone());
        spawn("leister-supervisor", move || {
            let outcome = contain("the job", || supervisor::run(&own, &report, messages));
            // A new writer's doings, such as removing this one's unfinished files, may show first.
            report.end(
                outcome.or_else(|error| own.storage.recorder().expect_unfenced().and(Err(error))),
            );
        })?;
        Ok(Self { shared, progress, socket })
    }

    /// Tells the job to commit the batches it has begun, publish its output and end.
    pub fn stop(&self) {
        self.shared.storage.recorder().shipper().into_iter().for_each(Shipper::stop_waiting);
        self.shared.tell(Message::Stop);
    }

    /// Publishes all committed output, and keeps the state as of then under `name`: in the job's
    /// changelog if it has one, and otherwise in its state folder. It returns the txid.
    pub fn savepoint(&self, name: &str) -> Result<u64> {
        self.shared.savepoint(name, None)
    }

    /// Waits for the job to end.
    pub fn wait(&self) -> Result<Summary> {
        loop {
            if let Some(outcome) = self.wait_timeout(Duration::from_secs(3600)) {
                return outcome;
            }
        }
    }

    /// Waits for the job to end, or gives `None` after `timeout`.
    pub fn wait_timeout(&self, timeout: Duration) -> Option<Result<Summary>> {
        let status = self.progress.wait(timeout, |_| false);
        Some(status.outcome.clone()?.map(|()| status.summary.clone()))
    }

    /// Waits until `txid` is committed. It is an error if the job ends or `timeout` passes first.
    pub fn wait_for_commit(&self, txid: u64, timeout: Duration) -> Result<()> {
        let status = self.progress.wait(timeout, |summary| summary.txid >= txid);
        match (&status.outcome, status.summary.txid) {
            (_, reached) if reached >= txid => Ok(()),
            (Some(Err(error)), _) => Err(error.clone()),
            (Some(Ok(())), at) => {
                Err(Error::failed(format!("the job ended at txid {at}, before {txid}")))
            }
            (None, at) => Err(Error::new(
                crate::ErrorKind::TimedOut,
                format!("the job is still at txid {at}, not {txid}"),
            )),
        }
    }

    /// What the job has done so far.
    pub fn summary(&self) -> Summary {
        let status = lock(&self.progress.status);
        let elapsed = if status.outcome.is_some() {
            status.summary.elapsed
        } else {
            self.progress.started.elapsed()
        };
        Summary { elapsed, ..status.summary.clone() }
    }

    /// The committed value for `key` in the local state named `state`.
    pub fn get<V: DeserializeOwned>(
        &self,
        state: &str,
        key: &(impl Serialize + ?Sized),
    ) -> Result<Option<V>> {
        self.shared.storage.view().typed_value(&self.shared.catalog, state, key)
    }

    /// Calls the [query](crate::Topology::query) named `function`, and returns its rows as a JSON
    /// array of arrays, such as `[[8]]`.
    pub fn call(&self, function: &str, args: &str) -> Result<String> {
        query::find(&self.shared, function)?.call(args)
    }

    /// The committed entries for `key` in the map state named `state`, in order.
    pub fn entries<E, V>(
        &self,
        state: &str,
        key: &(impl Serialize + ?Sized),
    ) -> Result<impl Iterator<Item = Result<(E, V)>> + '_>
    where
        E: DeserializeOwned + 'static,
        V: DeserializeOwned + 'static,
    {
        self.shared.storage.view().typed_entries(
            &self.shared.catalog,
            state,
            key::default_prefix(key)?,
        )
    }

    /// The rows of the local state named `state`, in key order and as of one commit. A key has one
    /// for each namespace, map entry or list element.
    pub fn rows<K, V>(&self, state: &str) -> Result<impl Iterator<Item = Result<(K, V)>> + '_>
    where
        K: DeserializeOwned + 'static,
        V: DeserializeOwned + 'static,
    {
        self.shared.storage.view().typed_rows(&self.shared.catalog, state)
    }
}

/// The output folders and the state folder, absolute.
fn own_folders(parts: &Parts, state: &Path) -> Result<Vec<PathBuf>> {
    let sinks = parts.sinks.iter().filter_map(|sink| sink.part.folder());
    let exports = parts.exports.iter().map(|export| export.part.location().into());
    let mut folders: Vec<_> = sinks.chain(exports).map(|folder| normalize(&folder)).collect();
    let absolute = normalize(state);
    let is_visible = |rest: &Path| !rest.as_os_str().as_encoded_bytes().starts_with(b".");
    if folders.iter().any(|output| absolute.strip_prefix(output).is_ok_and(is_visible)) {
        let state = state.display();
        return Err(Error::usage(format!(
            "{state}: the state would be in the output folder; keep the two apart"
        )));
    }
    folders.push(absolute);
    Ok(folders)
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stop();
        // Whoever wanted the outcome has called `wait`.
        let _ = self.wait();
        self.socket = None;
        self.shared.storage.close();
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Job").field(&self.shared.dataflow.job).field(&self.summary()).finish()
    }
}
