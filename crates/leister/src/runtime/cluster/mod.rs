//! One job in several processes.
//!
//! A *term* lasts while the members stay the same. Its leader fences the changelog, and runs the
//! supervisor, the planner and the committer as a single process would. Every member runs workers,
//! stores its share of each transaction, and keeps a copy of the ledger with its own key groups'
//! rows. Any change of members ends the term, and all go back to the last commit.

mod assign;
mod bases;
mod batches;
mod calls;
mod follower;
mod leader;
mod mesh;
mod protocol;
mod spread;
mod term;
mod voter;

use super::launch::Launch;
use crate::changelog::Recovered;
use crate::changelog::remote::{Location, Portion, Remote};
use crate::codec::key::GroupSet;
use crate::codec::value;
use crate::error::{Error, ErrorKind, Result};
use crate::io::spout::Replay;
use crate::network::{Link, Network, Roster, SILENCE, Seat, Seats, Wire};
use crate::state;
use crate::sync::lock;
use protocol::{Application, Identity, Order, Purpose};
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};
use term::Term;

/// How often a thread looks whether what it waits for has happened.
const TICK: Duration = Duration::from_millis(20);
const REMINDER: Duration = Duration::from_secs(30);
/// A leader that is fenced this often in half a minute has a rival outside its cluster.
const MAX_FENCINGS: usize = 3;

/// This process's part in the cluster, from term to term.
struct Member {
    launch: Arc<Launch>,
    network: Arc<Network>,
    roster: Roster,
    identity: Identity,
    changelog: Location,
    /// Those that wait for this process to lead them.
    applicants: Mutex<BTreeMap<Seat, leader::Applicant>>,
    /// The seats that nobody waits for, since they were lost, each with when it may apply again.
    benched: Mutex<BTreeMap<Seat, Instant>>,
    term: Arc<Mutex<Weak<Term>>>,
}

enum Next {
    /// The job is done or has failed, or this process has been stopped.
    End(Result<()>),
    Regroup(String),
}

/// Checks the settings, locks the folder, and returns what takes part until the job ends.
pub(super) fn join(launch: Arc<Launch>) -> Result<Box<dyn FnOnce() -> Result<()> + Send>> {
    let (changelog, options) = (check(&launch)?, &launch.options);
    let network = Arc::new(Network::bind(options.listen.as_deref().unwrap_or("0"))?);
    let (identity, folder) = (identity(&launch, &changelog)?, launch.open_folder()?);
    let roster = Roster::join(options.cluster.as_deref().unwrap_or_default(), &network.address)?;
    let (applicants, benched, term) = Default::default();
    let member = Arc::new(Member {
        launch,
        network,
        roster,
        identity,
        changelog,
        applicants,
        benched,
        term,
    });
    let door = Arc::downgrade(&member);
    // A caller whose wire fails knows that itself.
    member.network.serve(move |wire| drop(door.upgrade().map(|member| member.admit(wire))))?;
    Ok(Box::new(move || {
        let outcome = member.take_part(folder);
        member.network.close();
        member.roster.leave();
        lock(&member.applicants).clear();
        member.launch.progress.change(|summary| summary.stopped = member.launch.is_stopping());
        outcome
    }))
}

fn check(launch: &Launch) -> Result<Location> {
    let is_queue = |replay| matches!(replay, Replay::AtLeastOnce | Replay::AtMostOnce);
    if let Some(spout) = launch.dataflow.parts.spouts.iter().find(|it| is_queue(it.part.replay())) {
        return Err(Error::usage(format!(
            "the spout {:?} cannot go back to a position, so no other member could take it over; \
             read files or a log, or leave out --cluster",
            spout.name
        )));
    }
    if launch.options.fresh {
        return Err(Error::usage(
            "with --fresh, every member that restarts would discard the state; run once with \
             --fresh and without --cluster, or use a new --changelog",
        ));
    }
    launch.options.changelog.clone().filter(|it| !it.url().starts_with("kafka:")).ok_or_else(|| {
        Error::usage("--cluster needs a --changelog that all members reach, at s3:// or file://")
    })
}

fn identity(launch: &Launch, changelog: &Location) -> Result<Identity> {
    let (Launch { dataflow, options, .. }, mut build) = (launch, xxhash_rust::xxh3::Xxh3::new());
    // The path may name a newer program by now.
    let program = std::fs::File::open("/proc/self/exe")
        .or_else(|_| std::env::current_exe().and_then(std::fs::File::open))?;
    let mut program = BufReader::with_capacity(1 << 20, program);
    while let bytes @ [_, ..] = program.fill_buf()? {
        build.update(bytes);
        let count = bytes.len();
        program.consume(count);
    }
    let stages = Vec::from_iter(dataflow.stages.iter().map(|it| (&it.name, it.width)));
    let items = Vec::from_iter(super::catalog::items(&dataflow.parts, 0));
    let items = Vec::from_iter(items.iter().filter(|it| !it.0.starts_with(super::letters::PREFIX)));
    let hash = |text: String| format!("{:016x}", xxhash_rust::xxh3::xxh3_64(text.as_bytes()));
    let all = [
        ("job", dataflow.job.clone()),
        ("build", format!("{} ({:016x})", env!("CARGO_PKG_VERSION"), build.digest())),
        (
            "set of arguments, steps and paths",
            hash(format!("{}{stages:?}{items:?}", dataflow.recipe)),
        ),
        ("--changelog", changelog.to_string()),
        ("--dead-letters", format!("{:?}", options.dead_letters)),
        ("--follow", options.follow.to_string()),
        ("--keep-open", options.keep_open.to_string()),
    ];
    Ok(all.into_iter().map(|(what, value)| (what.to_owned(), value)).collect())
}

fn portion(groups: GroupSet, publishes: bool) -> Portion {
    Portion { groups, own_rows: Some(state::rows_of), publishes }
}

/// Waits up to `patience` for `find` to give something.
fn poll<T>(patience: Duration, mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let (started, mut pause) = (Instant::now(), Duration::from_micros(200));
    loop {
        match find() {
            None if started.elapsed() < patience => std::thread::sleep(pause),
            found => return found,
        }
        pause = TICK.min(pause * 2);
    }
}

impl Member {
    fn take_part(self: &Arc<Self>, folder: Recovered) -> Result<()> {
        let (mut folder, mut fencings, mut said) =
            (Some(folder), Vec::new(), None::<(String, Instant)>);
        while !self.launch.is_stopping() {
            let Some(seats) = self.roster.seats() else {
                self.launch.watch.regrouping("this member cannot reach ZooKeeper");
                lock(&self.applicants).clear();
                std::thread::sleep(TICK);
                continue;
            };
            let outcome = match folder.take().map_or_else(|| self.reopen_folder(), Ok)? {
                own if seats.is_leading() => leader::lead(self, &seats, own),
                own => follower::follow(self, &seats, own),
            };
            let is_fenced = outcome.as_ref().is_err_and(Error::is_fenced);
            fencings.retain(|at: &Instant| at.elapsed() < REMINDER);
            fencings.extend(is_fenced.then(Instant::now));
            let reason = match outcome {
                Ok(Next::End(outcome)) => return outcome,
                Ok(Next::Regroup(reason)) => reason,
                Err(_) if is_fenced && fencings.len() < MAX_FENCINGS => "a later leader".into(),
                // A store that has worked may refuse for a while, as when a key is being replaced.
                Err(error)
                    if error.is_passing()
                        || (error.is_refusal() && self.launch.progress.has_started()) =>
                {
                    std::thread::sleep(5 * TICK);
                    error.to_string()
                }
                Err(error) => return Err(error),
            };
            self.launch.watch.regrouping(&reason);
            self.launch.close();
            folder = Some(self.reopen_folder()?);
            if said.as_ref().is_none_or(|(last, at)| *last != reason || at.elapsed() > REMINDER) {
                tracing::warn!("regrouping: {reason}");
                said = Some((reason, Instant::now()));
            }
        }
        Ok(())
    }

    /// A tool may have taken the lock in the moment that it was free.
    fn reopen_folder(&self) -> Result<Recovered> {
        let is_locked = |it: &Result<_>| it.as_ref().is_err_and(|it| it.kind() == ErrorKind::State);
        let open = || self.launch.open_folder();
        poll(SILENCE, || Some(open()).filter(|it| !is_locked(it))).unwrap_or_else(open)
    }

    fn open_changelog(&self, folder: &Recovered) -> Result<Remote> {
        let may_be_new = folder.copy_of().is_none();
        Remote::open(&self.changelog, may_be_new, self.launch.budget.batch_bytes as u64)
    }

    fn application(&self, seats: &Seats, folder: &Recovered) -> Application {
        let ledger = folder.ledger();
        Application {
            seat: seats.own.clone(),
            address: self.network.address.clone(),
            workers: self.launch.options.workers,
            held: ledger.link.map_or((GroupSet::NONE, 0), |link| (!ledger.lacking, link.number)),
        }
    }

    /// Takes a caller that has proved the secret.
    fn admit(&self, mut wire: Wire) -> Result<()> {
        let find = |id: u64| {
            let term =
                poll(SILENCE, || lock(&self.term).upgrade().filter(|term| term.charter.term == id));
            term.ok_or_else(|| Error::unavailable("that term is over"))
        };
        match wire.receive()? {
            Purpose::Join(..) if self.roster.seats().is_none_or(|it| !it.is_leading()) => Ok(()),
            Purpose::Join(identity, application) => match self.difference(&identity) {
                Some(reason) => {
                    tracing::warn!("a process is refused: {reason}");
                    wire.send(&Order::Refused(reason))?;
                    // Hanging up first could lose the reason on the way.
                    wire.receive()
                }
                None => {
                    let application: Application = value::decode(&application)?;
                    let (seat, link) = (application.seat.clone(), Link::new(wire.clone())?);
                    lock(&self.applicants)
                        .insert(seat, leader::Applicant { application, wire, link });
                    Ok(())
                }
            },
            Purpose::Calls { term } => {
                let (term, shared) = (find(term)?, self.launch.shared()?);
                term.serve_calls(&shared, wire)
            }
            Purpose::Workers { term, generation, member } => {
                find(term)?.arrivals.add(generation, member, wire);
                Ok(())
            }
        }
    }

    fn difference(&self, theirs: &Identity) -> Option<String> {
        let differs = |what: &&str| theirs.get(*what) != self.identity.get(*what);
        let what = ["job", "build"]
            .into_iter()
            .chain(self.identity.keys().map(String::as_str))
            .find(differs)?;
        let (theirs, ours) = (theirs.get(what).map_or("unknown", |it| it), &self.identity[what]);
        Some(format!(
            "its {what} is {theirs}, and the cluster's is {ours}; run the same command and program \
             everywhere, or stop all members before changing either"
        ))
    }
}
