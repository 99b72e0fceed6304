//! The one writer of a remote changelog.

use super::bucket::Remote;
use super::fence;
use super::fetch::{Portion, Wanted, expect_same_job, fetch_portion};
use super::piece::{self, Base, Cargo, Head, Piece, encode};
use super::rows::{self, Parts, SNAPSHOTS};
use super::share::{self, SHARES};
use crate::changelog::Recovered;
use crate::changelog::ledger::{Entry, Ledger, Link};
use crate::changelog::snapshot::Runs;
use crate::error::{Error, ErrorKind, Result};
use crate::sync::lock;
use bytes::Bytes;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// A piece counts as at least this large, so that a restore never has too many to ask for.
const MIN_WEIGHT: u64 = 16 << 10;
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const REMINDER: Duration = Duration::from_secs(30);

pub(crate) struct Shipper {
    remote: Remote,
    /// Drawn at the start. It tells this writer's pieces from any other's.
    writer: u64,
    /// The number of its fence, which is higher than any earlier writer's.
    fence: u64,
    log: Mutex<Log>,
    /// Whether an outage is no longer waited out.
    is_stopping: AtomicBool,
    /// Why the store is being waited for.
    outage: Mutex<Option<String>>,
    /// The leader of a cluster has one, and its pieces hold no runs.
    herald: Option<Herald>,
}

/// Hears of each piece once it is durable, in order.
type Herald = Box<dyn Fn(Link, &[Entry]) + Send + Sync>;

struct Log {
    /// After a failure nobody knows what was written, so that error is final.
    next: Result<u64>,
    previous: Option<Link>,
    base_at: u64,
    base_bytes: u64,
    /// Each piece that a restore may need, with the weight of all up to it.
    weights: VecDeque<(u64, u64)>,
    freed_weight: u64,
}

/// The right to write the next piece.
pub(in crate::changelog) struct Turn<'a> {
    shipper: &'a Shipper,
    log: MutexGuard<'a, Log>,
}

impl Log {
    fn note(&mut self, number: u64, bytes: u64) {
        let before = self.weights.back().map_or(self.freed_weight, |&(_, weight)| weight);
        self.weights.push_back((number, before + bytes.max(MIN_WEIGHT)));
    }

    fn note_base(&mut self, number: u64, base: &Base) {
        (self.base_at, self.base_bytes) = (number, base.bytes());
        let first = first_needed(&base.ledger).min(number);
        while let Some((_, weight)) = self.weights.pop_front_if(|(number, _)| *number < first) {
            self.freed_weight = weight;
        }
    }
}

/// The oldest piece that a restore from a base with this ledger needs, besides the base itself.
fn first_needed(ledger: &Ledger) -> u64 {
    ledger
        .unpublished
        .values()
        .copied()
        .chain(ledger.link.map(|it| it.number + 1))
        .min()
        .unwrap_or(0)
}

/// Tries a few times, for what cannot wait out an outage.
fn with_retries<T>(attempt: impl Fn() -> Result<T>) -> Result<T> {
    for pause_ms in [10, 30, 100] {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                std::thread::sleep(Duration::from_millis(pause_ms))
            }
            outcome => return outcome,
        }
    }
    attempt()
}

impl Shipper {
    /// Fences any other writer, and brings the folder up to its last commit. With `fresh`, what the
    /// changelog holds is left to be replaced.
    pub fn take_over(remote: Remote, folder: &mut Recovered, fresh: bool) -> Result<Self> {
        Self::take_over_portion(remote, folder, fresh, Portion::WHOLE)
    }

    /// As `take_over`, for a folder that keeps only some key groups.
    pub fn take_over_portion(
        remote: Remote,
        folder: &mut Recovered,
        fresh: bool,
        portion: Portion,
    ) -> Result<Self> {
        if fresh && let Ok(Some(survey)) = remote.survey(true) {
            expect_same_job(&remote, &survey.base.job, folder.job())?;
        }
        let writer = crate::changelog::folder::random_id();
        // In Kafka, a writer that is running may win its place back before the fence is there.
        let fence = with_retries(|| fence::put(&remote, writer))?;
        remote.bucket.tidy();
        let mut log = Log {
            next: Ok(fence + 1),
            previous: None,
            base_at: 0,
            base_bytes: 0,
            weights: VecDeque::new(),
            freed_weight: 0,
        };
        if !fresh {
            fetch_portion(&remote, folder, &Wanted::Latest, portion)?;
            if let Some(survey) = remote.survey(false)? {
                let shares: u64 = remote.call(|bucket| bucket.list(SHARES))?.values().sum();
                for (&number, &bytes) in &survey.sizes {
                    log.note(number, bytes + if number == survey.last.number { shares } else { 0 });
                }
                log.note_base(survey.base_at, &survey.base);
                log.previous = folder.ledger().link;
            }
        }
        Ok(Self {
            remote,
            writer,
            fence,
            log: Mutex::new(log),
            is_stopping: false.into(),
            outage: Mutex::default(),
            herald: None,
        })
    }

    pub fn with_herald(self, herald: impl Fn(Link, &[Entry]) + Send + Sync + 'static) -> Self {
        Self { herald: Some(Box::new(herald)), ..self }
    }

    pub(in crate::changelog) fn leads_cluster(&self) -> bool {
        self.herald.is_some()
    }

    /// The number of the next piece.
    pub fn next(&self) -> Result<u64> {
        lock(&self.log).next.clone()
    }

    pub fn remote(&self) -> &Remote {
        &self.remote
    }

    pub fn fence(&self) -> u64 {
        self.fence
    }

    /// Whether the changelog has a state yet.
    pub fn has_base(&self) -> bool {
        lock(&self.log).base_at > 0
    }

    pub fn stop_waiting(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    pub(in crate::changelog) fn turn(&self) -> Turn<'_> {
        Turn { shipper: self, log: lock(&self.log) }
    }

    /// What the changelog would be rid of, if a base with `ledger` took the place of its own.
    pub(in crate::changelog) fn replaceable_bytes(&self, ledger: &Ledger) -> u64 {
        let (log, first) = (lock(&self.log), first_needed(ledger));
        let older = log.weights.partition_point(|&(number, _)| number < first).checked_sub(1);
        log.base_bytes + older.map_or(0, |last| log.weights[last].1 - log.freed_weight)
    }

    pub fn outage(&self) -> Option<String> {
        lock(&self.outage).clone()
    }

    /// Tries until the store is back.
    fn patiently<T>(&self, attempt: impl Fn() -> Result<T>) -> Result<T> {
        let (mut pause, mut warned) = (Duration::from_millis(10), None::<Instant>);
        loop {
            let outcome = attempt();
            *lock(&self.outage) = outcome.as_ref().err().map(Error::to_string);
            match outcome {
                Err(error) if error.kind() == ErrorKind::State => return Err(error),
                Err(error) if self.is_stopping.load(Ordering::Relaxed) => {
                    return Err(Error::failed(format!(
                        "{error}; the job has stopped without a last commit, and nothing is lost"
                    )));
                }
                Err(error) if warned.is_none_or(|at| at.elapsed() > REMINDER) => {
                    tracing::warn!("{error}; the job is paused until it is back");
                    warned = Some(Instant::now());
                }
                Err(_) => {}
                Ok(value) => {
                    warned.inspect(|_| tracing::info!("{} is back", self.remote.location));
                    return Ok(value);
                }
            }
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    fn fenced(&self) -> Error {
        Error::state(format!(
            "another process has taken over the changelog {}, so this one stops; all that it \
             committed is safe there",
            self.remote.location
        ))
        .fenced()
    }

    /// Fails only if another writer is known to have taken over.
    pub fn expect_unfenced(&self) -> Result<()> {
        let next = match self.next() {
            Ok(next) => next,
            Err(error) if error.is_fenced() => return Err(error),
            Err(_) => return Ok(()),
        };
        match self.remote.find::<Head>(&piece::name(next)) {
            Ok(Some((head, _))) if head.writer() != self.writer => Err(self.fenced()),
            _ => Ok(()),
        }
    }

    /// Stores a snapshot that no piece announces yet. Commits go on meanwhile.
    pub(in crate::changelog) fn upload(&self, runs: Runs) -> Result<Parts> {
        let prefix = rows::prefix(self.next()?);
        let write = |name: &str, bytes: Bytes| {
            // If the name is taken, an earlier try did get through.
            self.patiently(|| self.remote.call(|bucket| bucket.create(name, bytes.clone())))
                .map(drop)
        };
        self.remote.upload(prefix, runs, write)
    }

    /// Removes what only an older base than this one needs. A writer that has been fenced may do so
    /// too, since no later one needs that either.
    pub(in crate::changelog) fn clean_up(&self, base: &Base) {
        if let Err(error) = with_retries(|| self.remove_older(base)) {
            tracing::warn!("{error}; old pieces stay there until a later clean-up");
        }
    }

    fn remove_older(&self, base: &Base) -> Result<()> {
        let fence_bytes = fence::lasting_bytes()?;
        let pieces = self.remote.pieces()?;
        let old = pieces.range(..first_needed(&base.ledger).min(lock(&self.log).base_at));
        let old = old.filter(|(_, bytes)| **bytes != fence_bytes).map(|(&at, _)| piece::name(at));
        let mut names = Vec::from_iter(old);
        let snapshot = base.rows.first().and_then(|it| it.prefix.get(..rows::prefix(0).len()));
        let shares = share::prefix(self.fence, base.ledger.txid + 1);
        for (folder, first) in [(SNAPSHOTS, snapshot.unwrap_or_default()), (SHARES, &shares)] {
            let is_older = |name: &String| {
                let numbers = name.get(folder.len() + 1..).unwrap_or_default();
                name.len() > first.len()
                    && **name < *first
                    && numbers.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-')
            };
            names.extend(self.remote.call(|it| it.list(folder))?.into_keys().filter(is_older));
        }
        self.remote.call(|bucket| bucket.remove(&names))
    }

    /// Checks that nobody has removed what a restore needs, which no write would notice.
    pub(in crate::changelog) fn expect_whole(&self) -> Result<()> {
        let needed = Vec::from_iter(lock(&self.log).weights.iter().map(|&(number, _)| number));
        let present = self.patiently(|| self.remote.pieces())?;
        // Clean-up may have run meanwhile.
        let first = lock(&self.log).weights.front().map_or(0, |&(number, _)| number);
        match needed.iter().find(|&&number| number >= first && !present.contains_key(&number)) {
            Some(&gone) => self.expect_unfenced().and(Err(self
                .remote
                .damaged(&piece::name(gone), "this piece was removed while the job ran"))),
            None => Ok(()),
        }
    }
}

impl Turn<'_> {
    /// Returns once the piece is durable. A base whose ledger has no link stands for this piece.
    pub fn ship(
        &mut self,
        mut entries: Vec<Entry>,
        mut cargo: Cargo,
        mut base: Option<&mut Base>,
        is_last: bool,
    ) -> Result<Link> {
        let (Shipper { remote, writer, herald, .. }, log) = (self.shipper, &mut *self.log);
        let link = Link { number: log.next.clone()?, writer: *writer };
        base.iter_mut().for_each(|base| _ = base.ledger.link.get_or_insert(link));
        let mut shared_bytes = 0;
        for record in entries.iter_mut().filter_map(Entry::as_commit).filter(|_| herald.is_some()) {
            (record.runs, record.growth, cargo.runs) = Default::default();
            shared_bytes += record.shares.iter().map(|share| share.bytes).sum::<u64>();
        }
        let output = cargo.output.into_iter().flatten();
        let size = |parts: &[Vec<u8>]| parts.iter().map(|part| part.len() as u64).sum();
        let head = Head::Piece(Box::new(Piece {
            writer: *writer,
            previous: log.previous,
            base_at: if base.is_some() { link.number } else { log.base_at },
            base: base.as_deref().cloned(),
            entries,
            output: output.clone().map(|(sink, parts)| (sink.clone(), size(parts))).collect(),
            is_last,
        }));
        let output = output.flat_map(|(_, parts)| parts).map(Vec::as_slice);
        let name = piece::name(link.number);
        let bytes =
            encode(&name, &head, &Vec::from_iter(cargo.runs.iter().copied().chain(output)))?;
        fence::give_way(remote, link.number);
        let created = self.shipper.patiently(|| {
            if remote.call(|bucket| bucket.create(&name, bytes.clone()))? {
                return Ok(());
            }
            // An earlier try may have got through, though it seemed to fail.
            match remote.find::<Head>(&name)? {
                Some((found, _)) if found.writer() == *writer => Ok(()),
                Some(_) => Err(self.shipper.fenced()),
                None => {
                    Err(Error::unavailable(format!("{}/{name} is being written", remote.location)))
                }
            }
        });
        created.inspect_err(|error| log.next = Err(error.clone()))?;
        log.next =
            if is_last { Err(Error::failed("the job has ended")) } else { Ok(link.number + 1) };
        log.previous = Some(link);
        log.note(link.number, bytes.len() as u64 + shared_bytes);
        if let (Some(herald), Head::Piece(piece)) = (herald, &head) {
            herald(link, &piece.entries);
        }
        base.into_iter().for_each(|base| log.note_base(link.number, base));
        Ok(link)
    }
}
