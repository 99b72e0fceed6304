//! A term as one member sees it, and what the runtime asks of it.

use super::bases::Bases;
use super::calls::Callers;
use super::mesh::{self, Arrivals};
use super::protocol::{Call, Charter, Order, Report};
use super::spread::{Spread, Views};
use super::voter::{self, Stash};
use super::{Member, poll};
use crate::changelog::ledger::Entry;
use crate::changelog::remote::{Remote, Shipper};
use crate::error::{Error, Result};
use crate::network::{Link, Network, Wires};
use crate::runtime::dataflow::Dataflow;
use crate::runtime::exchange::Transport;
use crate::runtime::halt::Halt;
use crate::runtime::layout::Layout;
use crate::runtime::message::Message;
use crate::runtime::peers::{Peers, PutBack};
use crate::runtime::shared::Shared;
use crate::runtime::spouts::{Batch, Note};
use crate::runtime::vote::{Counts, Vote};
use crate::runtime::watch::{Commit, Sighting};
use crate::state::{MemberStatus, Pace, Storage, View};
use crate::sync::lock;
use crate::txn::Attempt;
use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub(super) enum Role {
    /// With a link to each of the others, in order.
    Leader(Vec<Link<Order>>),
    Follower(Link<Report>),
}

pub(super) struct Term {
    pub charter: Charter,
    pub layout: Layout,
    pub role: Role,
    pub dataflow: Arc<Dataflow>,
    pub storage: Arc<Storage>,
    pub remote: Remote,
    pub network: Arc<Network>,
    pub supervisor: Sender<Message>,
    /// Every wire of the term.
    pub wires: Arc<Wires>,
    pub callers: Callers,
    pub arrivals: Arrivals,
    pub views: Views,
    pub stash: Stash,
    pub bases: Bases,
    /// The size of each member's rows.
    pub live_bytes: Mutex<Vec<u64>>,
    /// The batches that the leader has sent out, by txid.
    pub batches: Mutex<BTreeMap<u64, Arc<Batch>>>,
    /// The latest generation, and the wires of its workers.
    generation: Mutex<(Halt, Arc<Wires>)>,
    votes: Sender<(Halt, Attempt, Vote)>,
    /// Why it has ended.
    over: OnceLock<String>,
}

/// A term that has begun. Dropping it ends the term.
pub(super) struct Begun {
    pub term: Arc<Term>,
    pub shared: Arc<Shared>,
}

impl Drop for Begun {
    fn drop(&mut self) {
        self.term.end("this member has left");
    }
}

impl Term {
    pub fn begin(
        member: &Member,
        (charter, place): (Charter, usize),
        (role, wires): (Role, Arc<Wires>),
        (storage, remote): (Arc<Storage>, Remote),
    ) -> Result<(Begun, Receiver<Message>)> {
        let ((supervisor, messages), (votes, voted)) = (mpsc::channel(), mpsc::channel());
        let layout = Layout::new(&charter.shares, place, charter.threads);
        let mut live_bytes = vec![0; layout.members];
        live_bytes[place] = storage.changelog().ledger().live_bytes();
        let term = Arc::new(Self {
            layout: layout.clone(),
            role,
            dataflow: member.launch.dataflow.clone(),
            views: Views::new(storage.clone()),
            storage: storage.clone(),
            remote,
            network: member.network.clone(),
            supervisor: supervisor.clone(),
            wires,
            callers: Callers::default(),
            arrivals: Arrivals::default(),
            stash: Stash::default(),
            bases: Bases::default(),
            live_bytes: Mutex::new(live_bytes),
            batches: Mutex::default(),
            generation: Mutex::default(),
            votes,
            over: OnceLock::new(),
            charter,
        });
        voter::start(Arc::downgrade(&term), voted)?;
        let state = (storage, term.charter.catalog.clone());
        let shared = member.launch.share(state, layout, Some(term.clone()), supervisor);
        member.launch.install(&shared);
        *lock(&member.term) = Arc::downgrade(&term);
        let Charter { addresses, shares, txid, .. } = &term.charter;
        tracing::info!(
            "{} is member {} of {}, with {} key groups, after txid {txid}; the leader is {}",
            addresses[place],
            place + 1,
            addresses.len(),
            shares[place].count(),
            addresses[0]
        );
        Ok((Begun { term, shared }, messages))
    }

    /// Frees every thread that waits for another member or for the changelog.
    pub fn end(&self, reason: impl ToString) {
        if self.over.set(reason.to_string()).is_ok() {
            self.tell(Message::Abort(Error::unavailable(reason.to_string())));
            self.storage.recorder().shipper().into_iter().for_each(Shipper::stop_waiting);
            self.wires.cut();
            self.views.clear();
        }
    }

    pub fn reason(&self) -> Option<&String> {
        self.over.get()
    }

    /// Waits up to `patience` for the term to end, and says whether it has.
    pub fn ends_within(&self, patience: Duration) -> bool {
        poll(patience, || self.reason()).is_some()
    }

    /// Once the supervisor has ended, nobody needs to know.
    pub fn tell(&self, message: Message) {
        let _ = self.supervisor.send(message);
    }

    pub fn order_all(&self, order: &Order) {
        if let Role::Leader(links) = &self.role {
            links.iter().for_each(|link| link.send(order));
        }
    }

    pub fn report(&self, report: &Report) {
        if let Role::Follower(link) = &self.role {
            link.send(report);
        }
    }

    /// The generation of that number, unless it has been discarded.
    pub fn generation(&self, number: u64) -> Result<Halt> {
        let halt = lock(&self.generation).0.clone();
        match halt.number() == number {
            true => halt.expect_current().map(|()| halt),
            false => Err(Error::retry("the attempt has been given up")),
        }
    }

    fn follows(&self) -> bool {
        matches!(self.role, Role::Follower(_))
    }
}

impl Peers for Term {
    fn connect(self: Arc<Self>, halt: &Halt) -> Result<Transport> {
        let wires = Arc::<Wires>::default();
        *lock(&self.generation) = (halt.clone(), wires.clone());
        self.order_all(&Order::Build(halt.number()));
        mesh::connect(&self, halt, &wires)
    }

    fn discard(&self, halt: &Halt) {
        let (current, wires) = &*lock(&self.generation);
        if current.number() == halt.number() {
            self.order_all(&Order::Discard);
            lock(&self.batches).clear();
            wires.cut();
        }
    }

    fn dispatch(&self, batch: &Arc<Batch>, spread: bool) -> Result<()> {
        lock(&self.batches).insert(batch.attempt.txid, batch.clone());
        self.send_batch(batch, spread)
    }

    fn note_reading(&self, attempt: Attempt, note: &Note) {
        self.report(&Report::Read(attempt, note.clone()));
    }

    fn vote(&self, halt: &Halt, attempt: Attempt, vote: Vote) {
        // The voter ends only with the term.
        let _ = self.votes.send((halt.clone(), attempt, vote));
    }

    fn append(&self, halt: &Halt, entry: &Entry) -> Option<Result<()>> {
        self.follows().then(|| self.ask_to_append(halt, entry))
    }

    fn repair(&self, halt: &Halt, state: &str, put_back: PutBack) -> Option<Result<()>> {
        self.follows().then(|| self.ask_to_repair(halt, state, put_back))
    }

    fn savepoint(&self, name: &str, place: Option<&str>) -> Option<Result<u64>> {
        self.follows().then(|| self.ask_for_savepoint(name, place))
    }

    fn committed(&self, commit: Commit, counts: Counts) {
        lock(&self.batches).remove(&commit.txid);
        self.views.note_commit();
        let live_bytes = lock(&self.live_bytes).clone();
        self.order_all(&Order::Committed { commit, counts, live_bytes });
    }

    fn maintain(self: Arc<Self>, pace: Pace) -> Result<bool> {
        Ok(self.views.expire() | self.keep_changelog_short(pace)?)
    }

    fn whole(self: Arc<Self>, view: Arc<View>) -> Arc<View> {
        if self.layout.members == 1 { view } else { Spread::view(self, view) }
    }

    fn sightings(&self) -> Vec<Sighting> {
        let others = (0..self.layout.members).filter(|&member| member != self.layout.member);
        others.filter_map(|member| self.call_member(member, &Call::Sighting).ok()).collect()
    }

    fn members(&self) -> Vec<MemberStatus> {
        let (Charter { addresses, shares, threads, .. }, live) =
            (&self.charter, lock(&self.live_bytes));
        let status = |at: usize| MemberStatus {
            address: addresses[at].clone(),
            leader: at == 0,
            workers: *threads,
            key_groups: shares[at].count(),
            live_bytes: live[at],
        };
        (0..addresses.len()).map(status).collect()
    }
}
