//! Writing the current rows of states to files: at a clean end, and meanwhile when following.

use super::message::{Failure, Message};
use super::shared::Shared;
use crate::changelog::ledger::StateId;
use crate::changelog::remote::Shipper;
use crate::error::{ErrorKind, Result, contain};
use crate::io::files::Desk;
use crate::sync::spawn;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// A pause is nine times as long as the export before it, and at least this long.
const MIN_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Exporter {
    shared: Arc<Shared>,
    states: Vec<StateId>,
    /// A way to say that rows have changed, one to end a pause by hanging up, and the thread.
    following: Option<(SyncSender<()>, SyncSender<()>, JoinHandle<()>)>,
}

impl Exporter {
    pub fn start(shared: &Arc<Shared>) -> Result<Self> {
        let exports = shared.dataflow.parts.exports.iter();
        let states = exports.map(|export| shared.state_id(export.part.state()));
        let mut this = Self {
            shared: shared.clone(),
            states: states.collect::<Result<_>>()?,
            following: None,
        };
        if shared.options.follow && !this.states.is_empty() {
            let ((changed, changes), (alive, pause)) =
                (mpsc::sync_channel(1), mpsc::sync_channel(0));
            let shared = shared.clone();
            let thread = spawn("leister-export", move || {
                if let Err(error) = follow(&shared, &changes, &pause) {
                    shared.tell(Message::Failed(Failure {
                        error,
                        attempt: None,
                        halt: None,
                        reading: None,
                    }));
                }
            })?;
            this.following = Some((changed, alive, thread));
        }
        Ok(this)
    }

    pub fn note_changes(&self, has_changed: impl Fn(&StateId) -> bool) {
        if let Some((changed, ..)) = &self.following
            && self.states.iter().any(has_changed)
        {
            // If the channel is full, an export is due anyway.
            let _ = changed.try_send(());
        }
    }

    /// Ends the exports in the background, writes the last ones, and counts their rows.
    pub fn write_all(&mut self) -> Result<u64> {
        self.stop_following();
        write_all(&self.shared)
    }

    fn stop_following(&mut self) {
        if let Some((changed, alive, thread)) = self.following.take() {
            drop((changed, alive));
            // It reports its own failures.
            let _ = thread.join();
        }
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.stop_following();
    }
}

/// Starts with an export, since the last run may have been killed after a commit.
fn follow(shared: &Shared, changes: &Receiver<()>, pause: &Receiver<()>) -> Result<()> {
    loop {
        let started = Instant::now();
        // In a cluster, the rows of a member may be out of reach for a moment.
        let is_written = match write_all(shared) {
            Err(error) if error.kind() == ErrorKind::Unavailable => false,
            outcome => outcome.map(|_| true)?,
        };
        let paused = pause.recv_timeout((started.elapsed() * 9).max(MIN_PAUSE));
        if paused != Err(RecvTimeoutError::Timeout) || (is_written && changes.recv().is_err()) {
            return Ok(());
        }
    }
}

fn write_all(shared: &Shared) -> Result<u64> {
    let (view, recorder) = (shared.whole_view(), shared.storage.recorder());
    let desk = Desk {
        disk: &shared.options.disk,
        writer: recorder.shipper().map_or(0, Shipper::fence),
        expect_unfenced: &|| recorder.expect_unfenced(),
    };
    let rows = shared.dataflow.parts.exports.iter().map(|export| {
        let state = shared.state_id(export.part.state())?;
        contain(&export.name, || export.part.write(&export.name, &view, state, desk))
    });
    rows.sum()
}
