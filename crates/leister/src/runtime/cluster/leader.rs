//! Leading a term: gathering the members, fencing the changelog, and hearing from the others.

use super::assign::assign;
use super::protocol::{Application, Charter, Order, Report};
use super::term::{Begun, Role, Term};
use super::{Member, Next, poll, portion};
use crate::changelog::Recovered;
use crate::changelog::remote::{Remote, Shipper, Wanted, fetch_portion};
use crate::codec::key::{GroupSet, KEY_GROUPS};
use crate::error::{Error, ErrorKind, Result, contain};
use crate::network::{Link, SILENCE, Seat, Seats, Wire, Wires};
use crate::runtime::message::{Failure, Message};
use crate::runtime::peers::Peers;
use crate::runtime::{catalog, supervisor, upgrade};
use crate::state::{Storage, status_json};
use crate::sync::lock;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// How long to wait for those that have a seat. One that comes later starts another term.
const GATHERING: Duration = Duration::from_secs(2);
const BENCH: Duration = Duration::from_secs(30);
const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// ZooKeeper refuses a megabyte.
const MAX_STATUS_BYTES: usize = 512 << 10;

pub(super) struct Applicant {
    pub application: Application,
    pub wire: Wire,
    pub link: Link<Order>,
}

struct Leader<'a> {
    member: &'a Member,
    term: &'a Term,
    seat: &'a Seat,
    followers: &'a [Applicant],
    /// For each follower, whether it has its key groups.
    ready: Vec<AtomicBool>,
    /// Whether a follower has asked to leave, and whether the last order has gone out.
    is_yielding: AtomicBool,
    is_parting: AtomicBool,
}

pub(super) fn lead(member: &Member, seats: &Seats, folder: Recovered) -> Result<Next> {
    let (followers, own) = (gather(member), member.application(seats, &folder));
    let (begun, messages) = begin(member, own, &followers, folder)?;
    let Begun { term, shared } = &begun;
    let (is_yielding, is_parting) = Default::default();
    let ready = followers.iter().map(|_| AtomicBool::new(false)).collect();
    let leader = &Leader {
        member,
        term,
        seat: &seats.own,
        followers: &followers,
        ready,
        is_yielding,
        is_parting,
    };
    std::thread::scope(|scope| {
        let listeners =
            Vec::from_iter((1..=followers.len()).map(|at| scope.spawn(move || leader.listen(at))));
        scope.spawn(|| leader.watch());
        let is_ready = || leader.ready.iter().all(|it| it.load(Ordering::SeqCst));
        let is_over = || term.reason().is_some() || member.launch.is_stopping();
        poll(Duration::MAX, || (is_ready() || is_over()).then_some(()));
        let outcome = match is_ready() {
            true => contain("the job", || supervisor::run(shared, &member.launch, messages)),
            false => Err(Error::unavailable("the leader has been stopped")),
        };
        leader.show_status();
        let next = leader.part(outcome);
        poll(SILENCE, || listeners.iter().all(|it| it.is_finished()).then_some(()));
        term.end("the term is over");
        member.launch.close_spouts();
        next
    })
}

fn is_welcome(member: &Member, seats: &Seats, seat: &Seat) -> bool {
    let is_benched = lock(&member.benched).get(seat).is_some_and(|until| Instant::now() < *until);
    *seat != seats.own && seats.addresses.contains_key(seat) && !is_benched
}

fn gather(member: &Member) -> Vec<Applicant> {
    let have_applied = |seats: &Seats| {
        let applicants = lock(&member.applicants);
        let is_absent = |seat| lock(&member.benched).contains_key(seat);
        seats
            .addresses
            .keys()
            .all(|it| *it == seats.own || applicants.contains_key(it) || is_absent(it))
    };
    let seats = poll(GATHERING, || member.roster.seats().filter(have_applied));
    let Some(seats) = seats.or_else(|| member.roster.seats()) else { return Vec::new() };
    let mut applicants = lock(&member.applicants);
    // One whose seat has only just been made applies again.
    applicants.retain(|seat, _| seats.addresses.contains_key(seat));
    let welcome = applicants.extract_if(.., |seat, _| is_welcome(member, &seats, seat));
    let welcome = Vec::from_iter(welcome.map(|(_, it)| it).take(usize::from(KEY_GROUPS) - 1));
    let is_back = |seat: &Seat| welcome.iter().any(|it| it.application.seat == *seat);
    lock(&member.benched).retain(|seat, _| seats.addresses.contains_key(seat) && !is_back(seat));
    welcome
}

fn begin(
    member: &Member,
    own: Application,
    followers: &[Applicant],
    folder: Recovered,
) -> Result<(Begun, Receiver<Message>)> {
    let (launch, confirm) = (&member.launch, || member.roster.confirm(&own.seat, &own.address));
    let all = Vec::from_iter([&own].into_iter().chain(followers.iter().map(|it| &it.application)));
    let shares = assign(&Vec::from_iter(all.iter().map(|it| it.held)));
    let fewest = all.iter().map(|it| it.workers).min().unwrap_or(1);
    let threads = fewest.min(usize::from(KEY_GROUPS) / all.len());
    confirm()?;
    let links = Vec::from_iter(followers.iter().map(|it| it.link.clone()));
    links.iter().zip(&shares[1..]).for_each(|(link, &share)| link.send(&Order::Prepare(share)));
    let remote = member.open_changelog(&folder)?;
    let mut folder = prepare(member, &remote, folder, shares[0], &confirm)?;

    // A leader that has lost its seat may still place a fence, but then gets no further.
    let shipper =
        Shipper::take_over_portion(remote.clone(), &mut folder, false, portion(shares[0], true))?;
    confirm()?;
    let (parts, before) = (&launch.dataflow.parts, folder.ledger().catalog.clone());
    let catalog = catalog::reconcile(parts, folder.ledger(), &launch.options)?;
    if !upgrade::migrations(parts, &before, &catalog)?.is_empty() {
        return Err(Error::retry("another job has run on the changelog meanwhile"));
    }
    let addresses = all.iter().map(|it| it.address.clone()).collect();
    let (term, txid) = (shipper.fence(), folder.ledger().txid);
    let charter = Charter { term, txid, catalog, addresses, shares, threads };
    (1..).zip(&links).for_each(|(place, link)| link.send(&Order::Begin(charter.clone(), place)));
    let heralded = links.clone();
    let shipper = shipper.with_herald(move |piece, entries| {
        heralded.iter().for_each(|link| link.send(&Order::Piece(piece, entries.to_vec())));
    });
    let wires = Arc::<Wires>::default();
    followers.iter().for_each(|follower| wires.add(&follower.wire));
    let check = |view: &_| upgrade::check_rows(parts, &before, &charter.catalog, &[], view);
    let (backend, budget) = (launch.options.backend, launch.budget);
    launch.open_spouts()?;
    let storage =
        Storage::start(folder, Some(shipper), &charter.catalog, &[], backend, budget, check)?;
    Term::begin(member, (charter, 0), (Role::Leader(links), wires), (storage, remote))
}

/// Catches up before the fence. If the changelog is new, or its rows must be migrated, the leader
/// does that first, alone and with all of them.
fn prepare(
    member: &Member,
    remote: &Remote,
    mut folder: Recovered,
    groups: GroupSet,
    confirm: &dyn Fn() -> Result<i32>,
) -> Result<Recovered> {
    let (launch, parts) = (&member.launch, &member.launch.dataflow.parts);
    if fetch_portion(remote, &mut folder, &Wanted::Latest, portion(groups, false))? {
        let catalog = catalog::reconcile(parts, folder.ledger(), &launch.options)?;
        if upgrade::migrations(parts, &folder.ledger().catalog, &catalog)?.is_empty() {
            return Ok(folder);
        }
    }
    confirm()?;
    launch.open_alone(folder)?.0.storage.close();
    member.reopen_folder()
}

impl Leader<'_> {
    fn listen(&self, place: usize) {
        let Applicant { application: Application { address, seat, .. }, wire, .. } =
            &self.followers[place - 1];
        let mut wire = wire.clone();
        let error = loop {
            if let Err(error) = wire.receive().and_then(|report| self.hear(place, report)) {
                break error;
            }
        };
        if !self.is_parting.load(Ordering::SeqCst) && self.term.reason().is_none() {
            // Its seat may outlast it, and the next term need not wait for it.
            // One that could not even restore would hold up every term.
            let pause =
                if self.ready[place - 1].load(Ordering::SeqCst) { Duration::ZERO } else { BENCH };
            lock(&self.member.benched).entry(seat.clone()).or_insert(Instant::now() + pause);
            self.term.end(format!("the member {address} is lost: {error}"));
        }
    }

    fn hear(&self, place: usize, report: Report) -> Result<()> {
        let (term, Application { address, seat, .. }) =
            (self.term, &self.followers[place - 1].application);
        match report {
            Report::Ready { live_bytes } => {
                lock(&term.live_bytes)[place] = live_bytes;
                self.ready[place - 1].store(true, Ordering::SeqCst);
            }
            Report::Read(attempt, note) => {
                let batch = lock(&term.batches).get(&attempt.txid).cloned();
                batch
                    .filter(|batch| batch.attempt == attempt)
                    .inspect(|it| it.count_as_read(&note));
            }
            Report::Voted(attempt, ballot) => term.tell(match term.open_ballot(place, ballot) {
                Ok(vote) => Message::Voted(attempt, place, vote),
                Err(error) => Message::Failed(Failure {
                    error,
                    attempt: Some(attempt),
                    halt: None,
                    reading: None,
                }),
            }),
            Report::Failed { generation, error, attempt, reading } => {
                let error = match error.arrive() {
                    error if error.kind() == ErrorKind::Input => error,
                    error => error.at(format_args!("on {address}")),
                };
                if let Ok(halt) = term.generation(generation) {
                    term.tell(Message::Failed(Failure {
                        error,
                        attempt,
                        halt: Some(halt),
                        reading,
                    }));
                }
            }
            Report::Rows(rows) => term.bases.add(rows.map_err(|error| error.arrive())),
            // If the other has died, the term ends by itself.
            Report::Unreachable(_) if term.ends_within(SILENCE + Duration::from_secs(1)) => {}
            Report::Unreachable(error) => {
                lock(&self.member.benched).insert(seat.clone(), Instant::now() + BENCH);
                term.end(format!("{address} is left out for {BENCH:?}, since it cannot reach {error}; check --listen and any firewall"));
            }
            Report::Leaving => {
                lock(&self.member.benched).insert(seat.clone(), Instant::now() + BENCH);
                self.is_yielding.store(true, Ordering::SeqCst);
                term.tell(Message::Stop);
            }
        }
        Ok(())
    }

    /// Ends the term when ZooKeeper shows other members, or is lost.
    fn watch(&self) {
        let mut shown = (u64::MAX, Instant::now() - STATUS_INTERVAL);
        while self.term.reason().is_none() {
            if let Some(change) = self.change().filter(|_| !self.is_parting.load(Ordering::SeqCst))
            {
                return self.term.end(change);
            }
            let txid = self.term.storage.view().txid;
            if txid != shown.0 && shown.1.elapsed() >= STATUS_INTERVAL {
                shown = (txid, Instant::now());
                self.show_status();
            }
            std::thread::sleep(super::TICK);
        }
    }

    fn change(&self) -> Option<String> {
        let Some(seats) = self.member.roster.seats().filter(|seats| seats.own == *self.seat) else {
            return Some("ZooKeeper is out of reach".into());
        };
        let mut followers = self.followers.iter().map(|it| &it.application);
        if let Some(gone) = followers.find(|it| !seats.addresses.contains_key(&it.seat)) {
            return Some(format!("the member {} has lost its seat", gone.address));
        }
        let has_room = self.followers.len() + 1 < KEY_GROUPS.into();
        let applicants = lock(&self.member.applicants);
        let (_, new) =
            applicants.iter().find(|it| has_room && is_welcome(self.member, &seats, it.0))?;
        Some(format!("{} joins", new.application.address))
    }

    fn show_status(&self) {
        let (changelog, members) = (self.term.storage.changelog().reread(), self.term.members());
        let mut status = status_json(&changelog, &members).unwrap_or_default();
        if status.is_empty() || status.len() > MAX_STATUS_BYTES {
            status = format!("{{\"txid\":{}}}", changelog.ledger().txid).into();
        }
        self.member.roster.show_status(self.seat, status);
    }

    /// Tells the others how the term has ended, and says what this process does next.
    fn part(&self, outcome: Result<()>) -> Result<Next> {
        self.is_parting.store(true, Ordering::SeqCst);
        let is_stopping = self.member.launch.is_stopping();
        let regroup = |reason: &str| self.term.order_all(&Order::Regroup(reason.into()));
        match (outcome, self.term.reason()) {
            (Ok(()), _) if is_stopping => {
                regroup("the leader leaves");
                Ok(Next::End(Ok(())))
            }
            (Ok(()), _) if self.is_yielding.load(Ordering::SeqCst) => {
                regroup("a member leaves");
                Ok(Next::Regroup("a member leaves".into()))
            }
            (Ok(()), _) => {
                self.term.order_all(&Order::End(Ok(())));
                Ok(Next::End(Ok(())))
            }
            (Err(_), Some(reason)) => Ok(Next::Regroup(reason.clone())),
            // Another leader would meet these too. The rest may be this machine's own trouble.
            (Err(error), None)
                if !is_stopping
                    && matches!(
                        error.kind(),
                        ErrorKind::Input | ErrorKind::Usage | ErrorKind::Failed
                    ) =>
            {
                self.term.order_all(&Order::End(Err(error.clone().into())));
                Err(error)
            }
            (Err(error), None) => {
                regroup(&format!("the leader has failed: {error}"));
                Err(error)
            }
        }
    }
}
