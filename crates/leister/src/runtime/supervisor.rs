//! The thread that runs the coordinator: it turns news into events, and carries out the actions.

use super::generation::Generation;
use super::launch::Launch;
use super::message::{Failure, Message};
use super::shared::Shared;
use super::spouts::Batch;
use super::vote::{Counts, Vote};
use super::watch::Trouble;
use super::{committer, planner};
use crate::changelog::ledger::{Entry, Intent, Ledger};
use crate::error::{Error, ErrorKind, Result, contain};
use crate::sync::spawn;
use crate::txn::{Action, Attempt, Coordinator, Cost, Event, Outcome, Rules, Severity, Sizer};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

/// How long a discarded generation gets to end before it is left behind.
const PATIENCE: Duration = Duration::from_secs(1);
const STUBBORN_ATTEMPTS: u32 = 5;
/// A smaller batch is over too soon to be worth waiting for.
const TRIAL_BYTES: u64 = 4 << 20;

struct Supervisor<'a> {
    shared: &'a Arc<Shared>,
    launch: &'a Launch,
    messages: Receiver<Message>,
    /// Messages that were taken early, while looking for the earliest bad record.
    put_back: VecDeque<Message>,
    committer: Sender<committer::Request>,
    generation: Option<Generation>,
    generations: u64,
    /// Up to this txid a cluster's leader reads all input itself, to find the earliest bad record.
    alone_until: u64,
    sizer: Sizer,
    planning: Option<Attempt>,
    last_allowance_bytes: u64,
    /// A batch that is much larger than the one before. The next is planned once its cost is known.
    trial: Option<u64>,
    batches: BTreeMap<u64, Tally>,
    committing: Option<(Arc<Batch>, Counts)>,
    failure: Option<Failure>,
    stopped: bool,
}

struct Tally {
    batch: Arc<Batch>,
    votes: Vote,
    longest: Duration,
}

fn severity(error: &Error) -> Severity {
    match error.kind() {
        ErrorKind::Retry => Severity::Retry,
        ErrorKind::Unavailable => Severity::Outage,
        _ => Severity::Fatal,
    }
}

fn is_bad_record(failure: &Failure) -> bool {
    failure.reading.is_some() && failure.error.kind() == ErrorKind::Input
}

pub(super) fn run(
    shared: &Arc<Shared>,
    launch: &Launch,
    messages: Receiver<Message>,
) -> Result<()> {
    let (committer, requests) = mpsc::channel();
    let for_committer = shared.clone();
    let thread = spawn("leister-commit", move || {
        if let Err(error) = contain("the commit", || committer::run(&for_committer, requests)) {
            for_committer.tell(Message::Written {
                durable: false,
                exported: 0,
                failure: Some(error),
            });
        }
    })?;
    let options = &shared.options;
    let mut supervisor = Supervisor {
        shared,
        launch,
        messages,
        put_back: VecDeque::new(),
        committer,
        generation: None,
        generations: 0,
        alone_until: 0,
        sizer: Sizer::new(options.batch_timeout, shared.budget.batch_bytes / options.max_pending),
        planning: None,
        last_allowance_bytes: 0,
        trial: None,
        batches: BTreeMap::new(),
        committing: None,
        failure: None,
        stopped: false,
    };
    let result = supervisor.supervise();
    supervisor.generation.take().inspect(|generation| generation.halt(PATIENCE));
    drop(supervisor);
    // It reports its own failures.
    let _ = thread.join();
    // A new writer's doings, such as removing this one's unfinished files, may show first.
    let was_aborted = |error: &Error| error.is_passing() && shared.peers.is_some();
    result.or_else(|error| match was_aborted(&error) {
        true => Err(error),
        false => shared.storage.recorder().expect_unfenced().and(Err(error)),
    })
}

impl Supervisor<'_> {
    fn coordinator(&self) -> Coordinator {
        let (options, changelog) = (&self.shared.options, self.shared.storage.changelog());
        let rules = Rules {
            workers: if self.shared.peers.is_some() {
                self.shared.layout.members
            } else {
                options.workers
            },
            max_pending: options.max_pending,
            max_attempts: options.max_attempts,
            batch_timeout: options.batch_timeout,
        };
        let intents = changelog.ledger().intents.iter();
        let next_attempts = intents.map(|(&txid, intent)| (txid, intent.attempt.saturating_add(1)));
        Coordinator::new(rules, changelog.ledger().txid, next_attempts.collect())
    }

    /// A batch that earlier runs kept dying on may be too large, and this run's options smaller.
    fn release_stubborn_input(&self) -> Result<()> {
        self.shared.storage.recorder().append_if(|ledger| {
            let oldest = ledger.intents.values().next();
            let is_stubborn =
                |it: &&Intent| it.attempt >= STUBBORN_ATTEMPTS - 1 && !it.inputs.is_empty();
            Ok(oldest.filter(is_stubborn).map(|_| Entry::Release))
        })
    }

    fn supervise(&mut self) -> Result<()> {
        self.release_stubborn_input()?;
        let (mut coordinator, started) = (self.coordinator(), Instant::now());
        loop {
            let wait = coordinator
                .deadline()
                .map_or(Duration::MAX, |at| at.saturating_sub(started.elapsed()));
            let message =
                self.put_back.pop_front().or_else(|| self.messages.recv_timeout(wait).ok());
            let event = message.map_or(Ok(Event::Tick), |message| self.receive(message))?;
            for action in coordinator.handle(started.elapsed(), event) {
                if let Some(outcome) = self.act(action)? {
                    return self.conclude(outcome);
                }
            }
        }
    }

    fn receive(&mut self, message: Message) -> Result<Event> {
        Ok(match message {
            Message::Planned(batch) => self.dispatch(batch)?,
            Message::Exhausted(attempt) => Event::Exhausted { attempt },
            Message::Voted(attempt, worker, vote) => {
                if let Some(tally) =
                    self.batches.get_mut(&attempt.txid).filter(|it| it.batch.attempt == attempt)
                {
                    tally.longest = tally.longest.max(vote.time);
                    tally.votes.absorb(vote);
                }
                Event::Voted { attempt, worker }
            }
            Message::Written { durable, exported, failure } => {
                self.written(durable, exported);
                let failure = failure.map(|error| {
                    self.note(Failure { error, attempt: None, halt: None, reading: None })
                });
                Event::Committed { durable, failure }
            }
            Message::Failed(failure) if failure.halt.as_ref().is_some_and(|halt| halt.is_set()) => {
                Event::Tick
            }
            Message::Failed(failure) if self.may_hide_earlier(&failure) => {
                let txid = failure.attempt.map_or(0, |attempt| attempt.txid);
                self.alone_until = txid + self.shared.options.max_pending as u64;
                Event::Failed { attempt: failure.attempt, severity: Severity::Outage }
            }
            Message::Failed(failure) => {
                Event::Failed { attempt: failure.attempt, severity: self.note(failure) }
            }
            Message::Cut(answer) => {
                // If the committer has ended, dropping `answer` says so.
                let _ = self.committer.send(committer::Request::Cut(answer));
                Event::Tick
            }
            Message::Stop => {
                self.stopped = true;
                self.launch.progress.change(|summary| summary.stopped = self.launch.is_stopping());
                self.generation.iter().for_each(|it| it.ask_planner(planner::Request::Stop));
                Event::Stop
            }
            Message::Abort(error) => return Err(error),
        })
    }

    /// Whether it is about a bad record, and another member may not have come to an earlier one.
    fn may_hide_earlier(&self, failure: &Failure) -> bool {
        self.shared.layout.members > 1
            && is_bad_record(failure)
            && failure.attempt.is_some_and(|attempt| attempt.txid > self.alone_until)
    }

    fn dispatch(&mut self, batch: Arc<Batch>) -> Result<Event> {
        let event = Event::Planned { attempt: batch.attempt, backlog: batch.backlog > 0 };
        if let Some(generation) =
            self.generation.as_ref().filter(|_| self.planning == Some(batch.attempt))
        {
            let spread = batch.attempt.txid > self.alone_until;
            self.shared.peers.iter().try_for_each(|peers| peers.dispatch(&batch, spread))?;
            generation.dispatch(&batch);
            if batch.backlog > 0 && self.shared.options.batch_size.is_none() {
                let before =
                    std::mem::replace(&mut self.last_allowance_bytes, batch.allowance_bytes);
                let has_grown = batch.allowance_bytes > TRIAL_BYTES.max(before + before / 2);
                self.trial = has_grown.then_some(batch.attempt.txid);
            }
            let tally = Tally { batch, votes: Vote::default(), longest: Duration::ZERO };
            self.batches.insert(tally.batch.attempt.txid, tally);
        }
        Ok(event)
    }

    fn written(&mut self, durable: bool, exported: u64) {
        let progress = &self.launch.progress;
        progress.change(|summary| summary.records_written += exported);
        if let Some((batch, counts)) = self.committing.take().filter(|_| durable) {
            progress.change(|summary| summary.gaps += batch.gaps.len() as u64);
            progress.count(batch.attempt.txid, batch.backlog, &counts);
            batch.gaps.iter().for_each(|gap| tracing::warn!("gap in {gap}"));
        }
        self.generation.iter().for_each(Generation::wake);
    }

    /// Keeps a failure for the job's last words, unless a fatal one came first.
    fn note(&mut self, failure: Failure) -> Severity {
        let severity = severity(&failure.error);
        if severity != Severity::Fatal {
            let txid = failure.attempt.map_or(self.shared.storage.view().txid + 1, |it| it.txid);
            let (trouble, next) = match severity {
                Severity::Outage => (
                    Trouble::Outage,
                    "trying again until it is back; if it is up, check its address",
                ),
                _ => (Trouble::Retry, "going back to the last commit"),
            };
            self.shared.watch.retried(trouble, txid, &failure.error);
            tracing::warn!("txid {txid}: {}; {next}", failure.error);
            self.launch.progress.change(|summary| summary.retries += 1);
        }
        if self.failure.as_ref().is_none_or(|first| self::severity(&first.error) != Severity::Fatal)
        {
            self.failure = Some(failure);
        }
        severity
    }

    fn act(&mut self, action: Action) -> Result<Option<Outcome>> {
        match action {
            Action::Build => {
                self.generations += 1;
                self.generation = Some(Generation::start(self.shared, self.generations)?);
            }
            Action::Plan(attempt) => {
                self.planning = Some(attempt);
                if self.trial.is_none() {
                    self.plan(attempt);
                }
            }
            Action::Commit(attempt) => self.commit(attempt),
            Action::TimedOut(attempt) => {
                self.sizer.timed_out();
                let timeout = humantime::format_duration(self.shared.options.batch_timeout);
                let error =
                    Error::retry(format!("the batch took longer than --batch-timeout {timeout}"));
                // Batches of a size that adapts can be planned anew, smaller.
                let error = if self.shared.options.batch_size.is_none() {
                    Error::stale_input(error)
                } else {
                    error
                };
                self.note(Failure { error, attempt: Some(attempt), halt: None, reading: None });
            }
            Action::Discard => self.discard()?,
            Action::Close => {
                self.ask_committer(committer::Request::Close { stopped: self.stopped })
            }
            Action::End(outcome) => return Ok(Some(outcome)),
        }
        Ok(None)
    }

    fn plan(&mut self, attempt: Attempt) {
        let Shared { options, budget, .. } = &**self.shared;
        let allowance_bytes = match options.batch_size {
            Some(_) => (budget.batch_bytes / options.max_pending) as u64,
            None => self.sizer.allowance_bytes(),
        };
        let request = || planner::Request::Plan { attempt, allowance_bytes };
        self.generation.iter().for_each(|it| it.ask_planner(request()));
    }

    fn commit(&mut self, attempt: Attempt) {
        let Tally { batch, votes, longest } =
            self.batches.remove(&attempt.txid).expect("a batch with votes was dispatched");
        if batch.backlog > 0 && batch.allowance_bytes > 0 {
            let Batch { allowance_bytes, .. } = *batch;
            self.sizer.observe(Cost {
                allowance_bytes,
                time: longest,
                memory_bytes: votes.memory_bytes,
            });
        }
        if self.trial.take_if(|txid| *txid == attempt.txid).is_some()
            && let Some(next) = self.planning.filter(|next| next.txid > attempt.txid)
        {
            self.plan(next);
        }
        self.committing = Some((batch.clone(), votes.counts));
        self.ask_committer(committer::Request::Commit(batch, votes));
    }

    fn ask_committer(&mut self, request: committer::Request) {
        if self.committer.send(request).is_err() {
            let failure = Some(Error::failed("the thread that commits has ended"));
            self.shared.tell(Message::Written { durable: false, exported: 0, failure });
        }
    }

    fn discard(&mut self) -> Result<()> {
        (self.planning, self.trial, self.batches) = Default::default();
        let Some(generation) = self.generation.take() else { return Ok(()) };
        let Some(failure) = self.failure.as_mut() else { return Ok(()) };
        generation.halt(if is_bad_record(failure) {
            self.shared.options.batch_timeout
        } else {
            PATIENCE
        });

        // Other workers have now finished the splits they were reading, and one may hold an
        // earlier bad record.
        let place = |it: &Failure| (it.attempt.map(|attempt| attempt.txid), it.reading);
        for message in self.messages.try_iter() {
            match message {
                Message::Failed(other)
                    if other.halt.as_ref().is_some_and(|it| generation.owns(it)) =>
                {
                    if is_bad_record(failure)
                        && is_bad_record(&other)
                        && place(&other) < place(failure)
                    {
                        *failure = other;
                    }
                }
                other => self.put_back.push_back(other),
            }
        }

        // This also waits for any entry that the old generation is still sending to the changelog.
        let is_stale = failure.error.needs_other_input();
        let release = |ledger: &Ledger| {
            Ok((is_stale && !ledger.intents.is_empty()).then_some(Entry::Release))
        };
        self.shared.storage.recorder().append_if(release)
    }

    fn conclude(&mut self, outcome: Outcome) -> Result<()> {
        match (outcome, self.failure.take()) {
            (Outcome::Done, _) | (_, None) => Ok(()),
            (Outcome::Fatal, Some(failure)) => Err(failure.error),
            (Outcome::GaveUp { txid, attempts }, Some(failure)) => Err(Error::failed(format!(
                "txid {txid} failed {attempts} times, last with: {}; everything before it is \
                 committed, so remove the cause and run again, or raise --max-attempts",
                failure.error
            ))),
        }
    }
}
