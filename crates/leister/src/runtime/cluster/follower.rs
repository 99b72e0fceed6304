//! Following a leader for one term.

use super::protocol::{Charter, Order, Purpose, Report};
use super::term::{Begun, Role, Term};
use super::{Member, Next, TICK, portion};
use crate::changelog::Recovered;
use crate::changelog::ledger::{Entry, Link as Piece};
use crate::changelog::remote::{Wanted, fetch_portion};
use crate::codec::value;
use crate::error::{Error, ErrorKind, Result};
use crate::network::{Link, Seats, Wire, Wires};
use crate::runtime::generation::Generation;
use crate::runtime::message::{Failure, Message};
use crate::runtime::upgrade;
use crate::state::{Pace, Storage};
use crate::sync::{lock, spawn};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// How long a discarded generation gets to end before it is left behind.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a member that is told to stop waits for the leader's last commit.
const LAST_COMMIT: Duration = Duration::from_secs(20);
const IDLE: Duration = Duration::from_secs(2);

type Orders = Receiver<Result<Order>>;

pub(super) fn follow(member: &Member, seats: &Seats, folder: Recovered) -> Result<Next> {
    lock(&member.applicants).clear();
    let address = seats.leader().map_or("", |(_, address)| address);
    let mut wire = member.network.dial(address).map_err(|error| {
        // Once this process has been a member, it is the other that has something wrong.
        match error.is_passing() || member.launch.progress.has_started() {
            true => Error::unavailable(format!("the leader is out of reach: {error}")),
            false => error.at("the cluster's leader"),
        }
    })?;
    let application = value::encode(&member.application(seats, &folder))?;
    wire.send(&Purpose::Join(member.identity.clone(), application))?;
    let wires = Arc::<Wires>::default();
    wires.add(&wire);
    let orders = receive(member, wire.clone(), address, &wires)?;
    let next =
        Link::new(wire).and_then(|link| take_part(member, seats, folder, (link, &wires), &orders));
    wires.cut();
    next
}

/// Reads the leader's orders on a thread of its own, so that its silence is noticed at any time.
fn receive(member: &Member, mut wire: Wire, address: &str, wires: &Arc<Wires>) -> Result<Orders> {
    let ((orders, received), lost) = (mpsc::channel(), format!("the leader {address} is lost"));
    let (current, wires) = (member.term.clone(), wires.clone());
    spawn("leister-orders", move || {
        let error = loop {
            match wire.receive() {
                Ok(order) => _ = orders.send(Ok(order)),
                Err(error) => break error.at(lost),
            }
        };
        let term = lock(&current).upgrade().filter(|term| Arc::ptr_eq(&term.wires, &wires));
        term.inspect(|term| term.end(&error));
        let _ = orders.send(Err(error));
    })?;
    Ok(received)
}

fn take_part(
    member: &Member,
    seats: &Seats,
    mut folder: Recovered,
    (link, wires): (Link<Report>, &Arc<Wires>),
    orders: &Orders,
) -> Result<Next> {
    let (charter, place) = loop {
        match orders.recv_timeout(TICK).ok().transpose()? {
            _ if member.launch.is_stopping() => return Ok(Next::End(Ok(()))),
            Some(Order::Refused(reason)) => {
                return Err(Error::usage(format!("the cluster refuses this process: {reason}")));
            }
            Some(Order::Prepare(groups)) => {
                // Whatever is wrong shows again below, unless it was the leader's work under way.
                let _ = member.open_changelog(&folder).and_then(|remote| {
                    fetch_portion(&remote, &mut folder, &Wanted::Latest, portion(groups, false))
                });
            }
            Some(Order::Begin(charter, place)) => break (charter, place),
            None if member.roster.seats().is_none_or(|now| now.leader() != seats.leader()) => {
                return Ok(Next::Regroup("the leader has changed".into()));
            }
            _ => {}
        }
    };
    let (launch, remote) = (&member.launch, member.open_changelog(&folder)?);
    let Charter { shares, txid, catalog, .. } = &charter;
    if !fetch_portion(&remote, &mut folder, &Wanted::Latest, portion(shares[place], false))? {
        return Err(Error::usage(format!(
            "{} is empty here, though the leader has written to it; all members must share it",
            remote.location()
        )));
    }
    if folder.ledger().txid != *txid {
        return Err(Error::retry("a later leader has committed"));
    }
    folder.become_copy_of(remote.location())?;
    let (parts, before) = (&launch.dataflow.parts, folder.ledger().catalog.clone());
    let check = |view: &_| upgrade::check_rows(parts, &before, catalog, &[], view);
    let storage =
        Storage::start(folder, None, catalog, &[], launch.options.backend, launch.budget, check)?;
    let live_bytes = storage.changelog().ledger().live_bytes();
    launch.open_spouts()?;
    let role = (Role::Follower(link), wires.clone());
    let (begun, messages) = Term::begin(member, (charter, place), role, (storage, remote))?;
    let (term, own_fault) = (begun.term.clone(), Arc::new(OnceLock::new()));
    let noted = own_fault.clone();
    spawn("leister-relay", move || relay(&term, &messages, &noted))?;
    begun.term.report(&Report::Ready { live_bytes });
    let mut follower = Follower { member, begun: &begun, generation: None };
    let next = follower.obey(orders);
    follower.discard();
    launch.close_spouts();
    own_fault.get().cloned().map_or(Ok(()), Err)?;
    // What goes wrong after the term has ended is only its echo.
    next.or_else(|error| begun.term.reason().map_or(Err(error), |it| Ok(Next::Regroup(it.clone()))))
}

/// Passes on to the leader what its supervisor would have heard.
fn relay(term: &Term, messages: &Receiver<Message>, own_fault: &OnceLock<Error>) {
    let mut patience = Duration::MAX;
    loop {
        match messages.recv_timeout(patience) {
            // Its disk or its files are at fault, and the others can go on without it.
            Ok(Message::Failed(Failure { error, .. }))
                if matches!(error.kind(), ErrorKind::Io | ErrorKind::State) =>
            {
                let reason = error.to_string();
                own_fault.get_or_init(|| error);
                return term.end(reason);
            }
            Ok(Message::Failed(Failure { error, attempt, halt, reading })) => {
                let (generation, error) = (halt.map_or(0, |halt| halt.number()), error.into());
                term.report(&Report::Failed { generation, error, attempt, reading });
            }
            Ok(Message::Stop) => {
                term.report(&Report::Leaving);
                patience = LAST_COMMIT;
            }
            Ok(Message::Abort(_)) | Err(_) => return term.end("this member has been stopped"),
            Ok(_) => {}
        }
    }
}

struct Follower<'a> {
    member: &'a Member,
    begun: &'a Begun,
    generation: Option<Generation>,
}

impl Follower<'_> {
    fn obey(&mut self, orders: &Orders) -> Result<Next> {
        let Begun { term, shared } = self.begun;
        loop {
            let order = match orders.recv_timeout(IDLE) {
                Ok(order) => order?,
                Err(RecvTimeoutError::Timeout) => {
                    term.storage.maintain(Pace::Idle)?;
                    term.views.expire();
                    continue;
                }
                Err(RecvTimeoutError::Disconnected) => return Err(Error::unavailable("no leader")),
            };
            match order {
                Order::Build(number) => {
                    lock(&term.stash).clear();
                    self.generation = Some(Generation::start(shared, number)?);
                }
                Order::Batch(sent) => {
                    let batch = Arc::new(term.receive_batch(sent)?);
                    self.generation.iter().for_each(|generation| generation.dispatch(&batch));
                }
                Order::Discard => self.discard(),
                Order::Piece(piece, entries) => self.take_piece(piece, entries)?,
                Order::Committed { commit, counts, live_bytes } => {
                    shared.watch.committed(commit);
                    *lock(&term.live_bytes) = live_bytes;
                    self.member.launch.progress.count(
                        term.storage.view().txid,
                        commit.lag,
                        &counts,
                    );
                }
                Order::Snapshot(next) => term.store_rows(next)?,
                Order::End(outcome) => {
                    term.storage.recorder().seal()?;
                    return Ok(Next::End(outcome.map_err(|error| error.arrive())));
                }
                Order::Regroup(reason) => return Ok(Next::Regroup(reason)),
                Order::Refused(_) | Order::Prepare(_) | Order::Begin(..) => {}
            }
        }
    }

    fn discard(&mut self) {
        self.generation.take().inspect(|generation| generation.halt(PATIENCE));
    }

    fn take_piece(&self, piece: Piece, mut entries: Vec<Entry>) -> Result<()> {
        let term = &self.begun.term;
        // It may have been there when the folder was brought up to date.
        if term.storage.changelog().ledger().link.is_some_and(|own| own.number >= piece.number) {
            return Ok(());
        }
        let Some(record) = entries.iter_mut().find_map(Entry::as_commit) else {
            return term.storage.follow(piece, entries, Vec::new());
        };
        let own =
            record.shares.iter().find(|it| it.groups == term.charter.shares[term.layout.member]);
        let deltas = own.map(|share| lock(&term.stash).remove(&(record.txid, share.name.clone())));
        let missing = || Error::retry(format!("its share of txid {} is not at hand", record.txid));
        let deltas = deltas.unwrap_or(Some(Vec::new())).ok_or_else(missing)?;
        lock(&term.stash).retain(|(txid, _), _| *txid > record.txid);
        term.storage.follow(piece, entries, deltas)?;
        term.views.note_commit();
        term.views.expire();
        self.generation.iter().for_each(Generation::wake);
        term.storage.maintain(Pace::Busy).map(drop)
    }
}
