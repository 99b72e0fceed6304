//! What all the threads of a job share.

use super::dataflow::Dataflow;
use super::layout::Layout;
use super::message::Message;
use super::options::Options;
use super::outside::Readers;
use super::peers::Peers;
use super::watch::{Sighting, Watch};
use crate::changelog::Recovered;
use crate::changelog::ledger::{Catalog, Item, StateId};
use crate::changelog::remote::savepoint;
use crate::error::{Error, Result};
use crate::io::spout::SpoutContext;
use crate::state::{Budget, Inspection, Question, Storage, View};
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Sender};

/// It lasts for a whole run or, in a cluster, until the members change.
pub(crate) struct Shared {
    pub dataflow: Arc<Dataflow>,
    pub options: Options,
    pub budget: Budget,
    /// The bytes that all tables hold.
    pub table_pool: Arc<AtomicUsize>,
    pub catalog: Catalog,
    pub(super) started_ms: u64,
    pub storage: Arc<Storage>,
    pub layout: Layout,
    pub(super) peers: Option<Arc<dyn Peers>>,
    /// One for each spout.
    pub spout_contexts: Vec<SpoutContext>,
    /// Whether queries can arrive over HTTP.
    pub is_serving: Arc<AtomicBool>,
    pub watch: Arc<Watch>,
    pub(super) readers: Readers,
    pub(super) supervisor: Sender<Message>,
}

impl Shared {
    pub fn state_id(&self, name: &str) -> Result<StateId> {
        self.catalog.state_id(name)
    }

    /// The first txid that had the outside state `name`.
    pub fn first_txid(&self, name: &str) -> u64 {
        match self.catalog.items.get(name) {
            Some(Item::OutsideState { first_txid }) => *first_txid,
            _ => 0,
        }
    }

    /// Lets a query's thread have the core. Otherwise it can wait out a worker's whole time slice,
    /// once for each thread that it passes through.
    pub fn make_way_for_queries(&self) {
        if self.is_serving.load(Ordering::Relaxed) {
            std::thread::yield_now();
        }
    }

    /// Publishes all output, and keeps the state as of then under `name`. It goes to `place`, or
    /// else to the remote changelog, or else to the state folder.
    pub(super) fn savepoint(&self, name: &str, place: Option<&str>) -> Result<u64> {
        if let Some(txid) = self.peers.as_ref().and_then(|peers| peers.savepoint(name, place)) {
            return txid;
        }
        let (answer, answered) = mpsc::channel();
        self.tell(Message::Cut(answer));
        // A job that has ended changes nothing more.
        let ended = |_| Ok((self.storage.changelog().reread(), self.whole_view()));
        let (folder, view) = answered.recv().unwrap_or_else(ended)?;
        let remote = match (place, self.storage.recorder().remote()) {
            (None, Some(remote)) => remote.clone(),
            _ => savepoint::place(&folder, place)?,
        };
        savepoint::create(&remote, name, &folder, view.runs(&folder.ledger().catalog)?)?;
        Ok(view.txid)
    }

    /// The committed rows of every key group, wherever they are.
    pub fn whole_view(&self) -> Arc<View> {
        self.widen(self.storage.view())
    }

    /// Adds the other members' rows to this one's.
    pub fn widen(&self, view: Arc<View>) -> Arc<View> {
        self.peers.clone().into_iter().fold(view, |view, peers| peers.whole(view))
    }

    /// About how large all the job's rows are.
    pub fn live_bytes(&self) -> u64 {
        match &self.peers {
            Some(peers) => peers.members().iter().map(|member| member.live_bytes).sum(),
            None => self.storage.changelog().ledger().live_bytes(),
        }
    }

    pub(super) fn own_sighting(&self) -> Sighting {
        self.watch.sighting(self.storage.recorder().shipper().and_then(|it| it.outage()))
    }

    /// The ledger and the rows as of one txid. A commit brings the first a moment before the second.
    fn cut(&self) -> Result<(Recovered, Arc<View>)> {
        let attempt = |_| {
            std::thread::sleep(std::time::Duration::from_millis(1));
            let (view, folder) = (self.storage.view(), self.storage.changelog().reread());
            (view.txid == folder.ledger().txid).then(|| (folder, self.widen(view)))
        };
        (0..10_000).find_map(attempt).ok_or_else(|| Error::failed("the job is too busy; try again"))
    }

    /// Answers a tool.
    pub fn inspect(&self, question: &Question, out: &mut dyn Write) -> Result<()> {
        if let Question::Savepoint { name, place } = question {
            return Ok(writeln!(out, "{}", self.savepoint(name, place.as_deref())?)?);
        }
        let (changelog, rows) = match question {
            Question::Copy { .. } => self.cut().map(|(folder, view)| (folder, Some(view)))?,
            _ => (self.storage.changelog().reread(), None),
        };
        let (changelog, view) =
            (&changelog, &|| Ok(rows.clone().unwrap_or_else(|| self.whole_view())));
        let members = &self.peers.as_ref().map(|peers| peers.members()).unwrap_or_default();
        let inspection = Inspection { changelog, view, running: true, members };
        inspection.answer(question, out).map_err(|error| {
            match self.storage.changelog().ledger().snapshot == changelog.ledger().snapshot {
                true => error,
                false => Error::failed("the job compacted its changelog meanwhile; try again"),
            }
        })
    }

    /// Once the supervisor has ended, nobody needs to know.
    pub(super) fn tell(&self, message: Message) {
        let _ = self.supervisor.send(message);
    }
}
