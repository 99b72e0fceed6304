//! What all the threads of a job share.

use super::known_letters::KnownLetters;
use super::message::Message;
use super::peers::Peers;
use super::version::Version;
use crate::changelog::Recovered;
use crate::changelog::catalog::{Catalog, StateId};
use crate::changelog::commit::Positions;
use crate::changelog::cursor::Cursor;
use crate::changelog::remote::savepoint;
use crate::changelog::replays::ReplayedLetter;
use crate::connector::spout::SpoutContext;
use crate::connector::spout::context::CommittedState;
use crate::dataflow::Dataflow;
use crate::dataflow::external::Readers;
use crate::dataflow::query_limits::QueryPriority;
use crate::dataflow::shadows::Mode;
use crate::dataflow::worker_layout::Layout;
use crate::error::{Error, Result};
use crate::observe::monitor::{Diagnostics, Monitor};
use crate::observe::{Inspection, Question};
use crate::options::Options;
use crate::state::{Budget, Storage, View, without_rewind_point};
use crate::state_tools::replay::{ReplayRequest, Replayed};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::mpsc::{self, Sender};

/// The job, its options and its open state. It lasts for one phase of a run and, in a cluster, for
/// one term.
pub(crate) struct Shared {
    /// The version of the job that `dataflow` runs or recomputes.
    pub version: Arc<Version>,
    pub dataflow: Arc<Dataflow>,
    pub options: Options,
    pub budget: Budget,
    /// The total bytes that the workers' state tables hold in memory.
    pub table_pool: Arc<AtomicUsize>,
    pub catalog: Catalog,
    pub(super) known_letters: KnownLetters,
    pub(super) started_ms: u64,
    pub(super) started_txid: u64,
    pub storage: Arc<Storage>,
    pub layout: Layout,
    pub(crate) peers: Option<Arc<dyn Peers>>,
    /// One for each spout.
    pub spout_contexts: Vec<SpoutContext>,
    pub query_priority: QueryPriority,
    pub monitor: Arc<Monitor>,
    pub(crate) readers: Arc<Readers>,
    pub(crate) supervisor: Sender<Message>,
}

impl CommittedState for Shared {
    fn each_row(&self, state: &str, visit: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let mut rows = self.whole_view().range(self.state_id(state)?, &[], None)?;
        loop {
            rows.skip_deletions()?;
            let Some(row) = rows.row() else { return Ok(()) };
            visit(row.key)?;
            rows.advance()?;
        }
    }

    fn value(&self, state: &str, row: &[u8]) -> Result<Option<Vec<u8>>> {
        let mut value = Vec::new();
        Ok(self.whole_view().get(self.state_id(state)?, row, &mut value)?.then_some(value))
    }

    fn has_state(&self, state: &str) -> bool {
        self.state_id(state).is_ok()
    }

    // The metadata moves before its commit is synced, and the view only afterwards.
    fn durable_positions(&self, spout: &str) -> Option<Positions> {
        let changelog = self.storage.changelog();
        let txid = changelog.metadata().txid;
        let positions = changelog.metadata().positions.get(spout).cloned().unwrap_or_default();
        drop(changelog);
        (self.storage.view().txid >= txid).then_some(positions)
    }

    fn is_rereading(&self) -> bool {
        self.storage.changelog().metadata().rewinds.is_unordered
    }

    fn replayed_letters(&self, spout: &str) -> Option<Arc<Vec<ReplayedLetter>>> {
        self.storage.changelog().metadata().replays.of(spout).cloned()
    }

    fn recomputations(&self) -> u64 {
        self.catalog.switches
    }

    fn rows(&self, state: StateId, from: &[u8]) -> Result<Box<dyn Cursor>> {
        self.whole_view().range(state, from, None)
    }

    fn positions(&self, spout: &str) -> Positions {
        self.storage.changelog().metadata().positions.get(spout).cloned().unwrap_or_default()
    }
}

impl Shared {
    /// Whether it recomputes a text that `leister apply` has sent, which a failure gives up.
    pub(super) fn is_applying(&self) -> bool {
        self.dataflow.shadows.as_ref().is_some_and(|shadows| shadows.mode != Mode::Alone)
    }

    pub fn state_id(&self, name: &str) -> Result<StateId> {
        self.catalog.state_id(name)
    }

    /// Publishes all output, saves the state at that moment under `name`, and returns its txid.
    ///
    /// The savepoint goes to `place`, or else to the remote changelog, or else to the state folder.
    pub(crate) fn savepoint(&self, name: &str, place: Option<&str>) -> Result<u64> {
        if let Some(txid) = self.peers.as_ref().and_then(|peers| peers.savepoint(name, place)) {
            return txid;
        }
        let (answer, answered) = mpsc::channel();
        self.tell(Message::Cut(answer));
        // If the job has ended, its state no longer changes, and can be read directly.
        let ended = |_| Ok((self.storage.changelog().reread(), self.whole_view()));
        let (folder, view) = answered.recv().unwrap_or_else(ended)?;
        let (folder, view) = without_rewind_point(&folder, view)?;
        let remote = match (place, self.storage.recorder().remote()) {
            (None, Some(remote)) => remote.clone(),
            _ => savepoint::place(&folder, place)?,
        };
        savepoint::create(&remote, name, &folder, view.runs(&folder.metadata().catalog)?)?;
        Ok(view.txid)
    }

    /// Gives dead letters back to the job's spouts.
    pub(crate) fn replay(&self, request: &ReplayRequest) -> Result<Replayed> {
        let by_leader = self.peers.as_ref().and_then(|peers| peers.replay(request));
        by_leader.unwrap_or_else(|| request.append_to(self.storage.recorder()))
    }

    /// A view of the committed rows of every key group, including those of other members.
    pub fn whole_view(&self) -> Arc<View> {
        self.widen(self.storage.view())
    }

    /// Extends this member's `view` with the other members' rows.
    pub fn widen(&self, view: Arc<View>) -> Arc<View> {
        self.peers.clone().into_iter().fold(view, |view, peers| peers.cluster_view(view))
    }

    /// The approximate size of all the job's rows.
    pub fn live_bytes(&self) -> u64 {
        match &self.peers {
            Some(peers) => peers.members().iter().map(|member| member.live_bytes).sum(),
            None => self.storage.changelog().metadata().live_bytes(),
        }
    }

    pub(crate) fn own_diagnostics(&self) -> Diagnostics {
        self.monitor
            .diagnostics(self.storage.recorder().remote_writer().and_then(|writer| writer.outage()))
    }

    /// The job metadata and the rows as of the same txid. It retries, since a commit updates the
    /// metadata a moment before the rows.
    fn cut(&self) -> Result<(Recovered, Arc<View>)> {
        let attempt = |_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            let view = self.storage.view();
            let folder = self.storage.changelog().reread();
            (view.txid == folder.metadata().txid).then(|| (folder, self.widen(view)))
        };
        (0..10_000).find_map(attempt).ok_or_else(|| Error::failed("the job is too busy; try again"))
    }

    /// Answers a question from a command such as `leister status`.
    pub fn inspect(&self, question: &Question, out: &mut dyn Write) -> Result<()> {
        if let Question::Savepoint { name, place } = question {
            return Ok(writeln!(out, "{}", self.savepoint(name, place.as_deref())?)?);
        }
        if let Question::Replay(request) = question {
            return serde_json::to_writer(out, &self.replay(request)?).map_err(Error::failed);
        }
        let (changelog, rows) = match question {
            Question::Copy { .. } => self.cut().map(|(folder, view)| (folder, Some(view)))?,
            _ => (self.storage.changelog().reread(), None),
        };
        let changelog = &changelog;
        let view = &|| Ok(rows.clone().unwrap_or_else(|| self.whole_view()));
        let members = &self.peers.as_ref().map(|peers| peers.members()).unwrap_or_default();
        let inspection = Inspection { changelog, view, running: true, members };
        inspection.answer(question, out).map_err(|error| {
            if self.storage.changelog().metadata().snapshot == changelog.metadata().snapshot {
                error
            } else {
                Error::failed("the job compacted its changelog meanwhile; try again")
            }
        })
    }

    /// Sends the supervisor a message. It is dropped if the supervisor has ended.
    pub(crate) fn tell(&self, message: Message) {
        let _ = self.supervisor.send(message);
    }
}
