//! Starting a job, and the handle to one that has started.

use super::dataflow::Dataflow;
use super::launch::Launch;
use super::options::Options;
use super::socket::Socket;
use super::summary::Summary;
use super::{query, supervisor};
use crate::codec::key;
use crate::error::{Error, Result, contain};
use crate::state::View;
use crate::sync::spawn;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::Duration;

/// A job that has started. Its state can be read for as long as this handle lives, even after the
/// job has ended. Dropping it stops the job and unlocks the state folder.
///
/// In a cluster, reading fails as [unavailable](crate::ErrorKind::Unavailable) while the members
/// regroup, and once the others have gone.
pub struct Job {
    pub(crate) launch: Arc<Launch>,
    socket: Option<Socket>,
}

impl Job {
    pub(crate) fn start(dataflow: Dataflow, options: Options) -> Result<Self> {
        Self::start_with(dataflow, options).map(|(job, _)| job)
    }

    /// For a rehearsal, it also gives the rows that the job starts with.
    pub(crate) fn start_with(
        dataflow: Dataflow,
        options: Options,
    ) -> Result<(Self, Option<Arc<View>>)> {
        let (launch, mut before) = (Arc::new(Launch::new(dataflow, options)?), None);
        launch.open_spouts()?;
        let own = launch.clone();
        let run: Box<dyn FnOnce() -> Result<()> + Send> = match launch.options.cluster {
            Some(_) => super::cluster::join(own)?,
            None => {
                let (shared, messages) = launch.open_alone(launch.open_folder()?)?;
                launch.install(&shared);
                before = launch.options.rehearses.then(|| shared.storage.view());
                Box::new(move || supervisor::run(&shared, &own, messages))
            }
        };
        // Some file systems have no sockets. The job is as right without one.
        let socket = Socket::listen(&launch);
        let socket =
            socket.inspect_err(|error| tracing::warn!("tools cannot reach this job: {error}")).ok();
        let own = launch.clone();
        spawn("leister-supervisor", move || {
            let outcome = contain("the job", run);
            own.close_spouts();
            own.progress.end(outcome);
        })?;
        Ok((Self { launch, socket }.once_started()?, before))
    }

    /// A cluster's member has started when it has its key groups.
    fn once_started(self) -> Result<Self> {
        loop {
            let status = self.launch.progress.wait(Duration::from_millis(50), |it| it.has_started);
            let (has_started, outcome) = (status.has_started, status.outcome.clone());
            drop(status);
            match outcome {
                Some(Err(error)) if !has_started => return Err(error),
                None if !has_started && self.launch.options.is_interrupted() => self.stop(),
                None if !has_started => {}
                _ => return Ok(self),
            }
        }
    }

    /// Tells the job to commit the batches it has begun, publish its output and end. In a cluster,
    /// the other members go on.
    pub fn stop(&self) {
        self.launch.stop();
    }

    /// Publishes all committed output, and keeps the state as of then under `name`: in the job's
    /// changelog if it has one, and otherwise in its state folder. It returns the txid.
    pub fn savepoint(&self, name: &str) -> Result<u64> {
        self.launch.shared()?.savepoint(name, None)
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
        let status = self.launch.progress.wait(timeout, |_| false);
        Some(status.outcome.clone()?.map(|()| status.summary.clone()))
    }

    /// Waits until `txid` is committed. It is an error if the job ends or `timeout` passes first.
    pub fn wait_for_commit(&self, txid: u64, timeout: Duration) -> Result<()> {
        let status = self.launch.progress.wait(timeout, |it| it.summary.txid >= txid);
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
        self.launch.progress.summary()
    }

    /// The committed value for `key` in the local state named `state`.
    pub fn get<V: DeserializeOwned>(
        &self,
        state: &str,
        key: &(impl Serialize + ?Sized),
    ) -> Result<Option<V>> {
        let shared = self.launch.shared()?;
        shared.whole_view().typed_value(&shared.catalog, state, key)
    }

    /// Calls the [query](crate::Topology::query) named `function`, and returns its rows as a JSON
    /// array of arrays, such as `[[8]]`.
    pub fn call(&self, function: &str, args: &str) -> Result<String> {
        query::find(&self.launch.shared()?, function)?.call(args)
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
        let shared = self.launch.shared()?;
        shared.whole_view().typed_entries(&shared.catalog, state, key::default_prefix(key)?)
    }

    /// The rows of the local state named `state`, in key order and as of one commit. A key has one
    /// for each namespace, map entry or list element.
    pub fn rows<K, V>(&self, state: &str) -> Result<impl Iterator<Item = Result<(K, V)>> + '_>
    where
        K: DeserializeOwned + 'static,
        V: DeserializeOwned + 'static,
    {
        let shared = self.launch.shared()?;
        shared.whole_view().typed_rows(&shared.catalog, state)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.stop();
        // Whoever wanted the outcome has called `wait`.
        let _ = self.wait();
        self.socket = None;
        self.launch.close();
    }
}

impl std::fmt::Debug for Job {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Job").field(&self.launch.dataflow.job).field(&self.summary()).finish()
    }
}
