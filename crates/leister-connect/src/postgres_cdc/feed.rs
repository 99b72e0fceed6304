//! The feed: the one reading of a database's log that all of a job's tables there share.
//!
//! The job asks its spouts for each batch in the order in which they were made. So a spout that is no
//! later in that order than the last one to ask begins a new round, and the others get the same round.

use super::layout::Layout;
use super::position::{PARTITION, Point, Position};
use super::publication;
use super::receiver::{Limits, Receiver};
use super::round::{Demand, Round};
use super::slot::{self, Slot, SlotKind};
use super::table::CdcTable;
use crate::postgres::Postgres;
use crate::postgres::rows::Lsn;
use leister::spout::SpoutContext;
use leister::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

const MIN_BUFFER_BYTES: usize = 256 << 10;

/// A job's state folder, and a database.
type FeedKey = (PathBuf, String);

/// The feeds of this process. An edited job that is applied has new spouts, which thus join the feed
/// of the old ones.
static FEEDS: Mutex<BTreeMap<FeedKey, Weak<Mutex<Feed>>>> = Mutex::new(BTreeMap::new());

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
pub(super) struct Feed {
    /// By their numbers, which rise in the order in which the job asks them.
    members: BTreeMap<u64, Member>,
    /// The connection for all but the log.
    server: Option<Arc<Mutex<Postgres>>>,
    slot: Option<Slot>,
    stream: Option<Stream>,
    round: Arc<Round>,
    /// The members that have asked for the round, each with whether all its batches have committed.
    /// They find that out only if the round waits for it.
    served: BTreeMap<u64, bool>,
    /// Where a member is that the stream has passed, and from where it must start again.
    straggler: Option<Point>,
    /// The furthest place that the job is known to need.
    goal: Lsn,
    /// The context of the last plan, with which the last commit is confirmed at the end.
    context: Option<SpoutContext>,
}

/// One table's spout.
struct Member {
    spout: String,
    table: Arc<CdcTable>,
    /// It is known once the table is published.
    oid: Option<u32>,
    /// For a table that is read from its start: where the log was once it was published.
    origin: Option<Lsn>,
}

struct Stream {
    receiver: Receiver,
    tables: BTreeSet<u32>,
    moved_at: Instant,
}

/// Whether a member can begin to read.
pub(super) enum Entry {
    /// Not yet: first commit that this slot is the job's.
    Claim(String),
    /// Not until a commit has ended.
    Wait,
    Ready,
}

impl Feed {
    /// Makes a spout a member of its job's feed for its database, and returns that feed.
    pub fn join(number: u64, table: &Arc<CdcTable>, context: &SpoutContext) -> Arc<Mutex<Self>> {
        let mut feeds = lock(&FEEDS);
        feeds.retain(|_, feed| feed.strong_count() > 0);
        let entry = feeds.entry((context.scratch_folder().into(), table.source())).or_default();
        let feed = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&feed);
        drop(feeds);
        let spout = context.name().to_owned();
        let member = Member { spout, table: table.clone(), oid: None, origin: None };
        lock(&feed).members.insert(number, member);
        feed
    }

    pub fn leave(&mut self, number: u64) {
        // Only the first to leave confirms, since every member has a say in how far.
        if let Some(context) = self.context.take() {
            let _ = self.confirm(&context);
        }
        self.members.remove(&number);
        self.served.remove(&number);
        if self.members.is_empty() {
            *self = Self::default();
        }
    }

    fn first_table(&self) -> Result<Arc<CdcTable>> {
        let first = self.members.values().next().map(|member| member.table.clone());
        first.ok_or_else(|| Error::retry("the job's spouts have been closed"))
    }

    /// The connection for all but the log. It has the login of the job's first table.
    pub fn server(&mut self) -> Result<Arc<Mutex<Postgres>>> {
        if let Some(server) = &self.server {
            return Ok(server.clone());
        }
        let database = &self.first_table()?.database;
        let server = Postgres::connect(database.address.clone(), &database.postgres)?;
        Ok(self.server.insert(Arc::new(Mutex::new(server))).clone())
    }

    /// Drops the connections after a failure. One may be in a transaction, and the log's would keep a
    /// server from shutting down, which waits for a confirmation. A temporary slot must stay.
    pub fn disconnect(&mut self) {
        self.server = None;
        if !self.slot.as_ref().is_some_and(|slot| matches!(slot.kind, SlotKind::Temporary(_))) {
            self.stream = None;
        }
    }

    pub fn slot(&self) -> Result<&Slot> {
        self.slot.as_ref().ok_or_else(|| Error::retry("the job's spouts have been closed"))
    }

    /// Gets the member `number` ready to read, and with it all others that are not. `is_new` says that
    /// it has read nothing, and `earlier_slot` is the one that it has had under another name.
    pub fn enter(
        &mut self,
        number: u64,
        is_new: bool,
        earlier_slot: Option<&String>,
        context: &SpoutContext,
    ) -> Result<Entry> {
        let is_ready = |own: &Member| if is_new { own.origin.is_some() } else { own.oid.is_some() };
        if self.members.get(&number).is_some_and(is_ready) {
            return Ok(Entry::Ready);
        }
        let Some(committed) = self.committed_positions(context)? else { return Ok(Entry::Wait) };
        let claimed =
            committed.values().map(|position| &position.slot).chain(earlier_slot).next().cloned();
        let has_begun = !is_new
            || earlier_slot.is_some()
            || committed.values().any(|position| position.progress.is_some());
        let server = self.server()?;
        let server = &*lock(&server);
        slot::check_server(server)?;
        if self.slot.is_none() {
            self.slot = Some(self.choose_slot(claimed.clone(), has_begun, context));
        }
        let slot = self.slot()?;
        if claimed.is_none() && matches!(slot.kind, SlotKind::Durable) {
            for member in self.members.values() {
                Layout::read(server, &member.table, None)?;
            }
            slot.expect_free(server, context.is_fresh())?;
            return Ok(Entry::Claim(slot.name.clone()));
        }
        let oid = |position: &Position| Some(position.progress.as_ref()?.table.oid);
        let mut oids = BTreeMap::new();
        for (&own, member) in self.members.iter().filter(|&(&own, _)| !(is_new && own == number)) {
            oids.extend(member.oid.or_else(|| oid(committed.get(&own)?)).map(|oid| (own, oid)));
        }
        self.admit(server, oids, has_begun, context).map(|()| Entry::Ready)
    }

    /// The slot that the job has claimed, or else the first by name that its tables give.
    fn choose_slot(
        &self,
        claimed: Option<String>,
        has_begun: bool,
        context: &SpoutContext,
    ) -> Slot {
        let tables = || self.members.values().map(|member| &member.table);
        let given = || tables().map(|table| table.slot.clone()).min().unwrap_or_default();
        let name = claimed.unwrap_or_else(given);
        let publication = tables().filter_map(|table| table.publication.clone()).min();
        let publication = publication.unwrap_or_else(|| publication::default_name(&name));
        let kind = match (context.is_rehearsal(), has_begun) {
            (true, true) => SlotKind::Copy,
            (true, false) => SlotKind::Absent,
            _ if context.has_temporary_state() => SlotKind::Temporary(None),
            _ => SlotKind::Durable,
        };
        Slot { name, publication, kind }
    }

    /// Publishes the tables of the members whose `oids` are not known, and makes the slot of a new job.
    fn admit(
        &mut self,
        server: &Postgres,
        oids: BTreeMap<u64, u32>,
        has_begun: bool,
        context: &SpoutContext,
    ) -> Result<()> {
        let first = self.first_table()?;
        let mut new = BTreeMap::new();
        for (&number, member) in self.members.iter().filter(|(own, _)| !oids.contains_key(own)) {
            new.insert(number, Layout::read(server, &member.table, None)?);
        }
        if let Some(slot) = self.slot.as_mut().filter(|_| !context.is_rehearsal()) {
            let is_new_job = !has_begun && oids.is_empty();
            if is_new_job {
                slot.drop_if_useless(server)?;
            }
            let tables = new.iter().map(|(number, layout)| (&*self.members[number].table, layout));
            publication::publish(server, &slot.publication, tables)?;
            if is_new_job {
                slot.create(server, &first.database)?;
            }
            new.values().try_for_each(|layout| publication::wait_for_writers(server, layout))?;
        }
        let now = slot::log_end(server)?;
        self.must_reach(now);
        for (number, member) in &mut self.members {
            match new.get(number) {
                Some(layout) => (member.oid, member.origin) = (Some(layout.oid), Some(now)),
                None => member.oid = oids.get(number).copied(),
            }
        }
        Ok(())
    }

    /// Where in the log a member begins that has no position. With a snapshot, it needs none of the
    /// log that the others have read.
    pub fn origin(&self, number: u64) -> Result<Point> {
        let member = self.members.get(&number).and_then(|own| own.origin.zip(Some(&own.table)));
        let (origin, table) = member.ok_or_else(|| Error::failed("a table's position has gone"))?;
        Ok(if table.takes_snapshot { self.round.to.max(origin.into()) } else { origin.into() })
    }

    /// The positions of the members that have one, or `None` while a commit is under way.
    fn committed_positions(
        &self,
        context: &SpoutContext,
    ) -> Result<Option<BTreeMap<u64, Position>>> {
        let mut positions = BTreeMap::new();
        for (&number, member) in &self.members {
            let Some(position) = context.committed_position(&member.spout, PARTITION)? else {
                return Ok(None);
            };
            positions.extend(position.map(|position| (number, position)));
        }
        Ok(Some(positions))
    }

    /// Advances the slot as far as every member has committed.
    fn confirm(&self, context: &SpoutContext) -> Result<()> {
        if let Some(Stream { receiver, .. }) = &self.stream
            && receiver.confirmed() < self.round.to.lsn
            && let Some(positions) = self.committed_positions(context)?
        {
            let lsn = |number| Some(positions.get(number)?.progress.as_ref()?.point.lsn);
            self.members
                .keys()
                .map(lsn)
                .min()
                .flatten()
                .into_iter()
                .for_each(|lsn| receiver.confirm(lsn));
        }
        Ok(())
    }

    /// Has the job read the log at least to `lsn`.
    pub fn must_reach(&mut self, lsn: Lsn) {
        self.goal = self.goal.max(lsn);
    }

    /// Notes that all the batches of the member `number` have committed.
    pub fn note_settled(&mut self, number: u64) {
        self.served.insert(number, true);
    }

    /// The round for the member `number`, which has read the table `oid` up to `point`. The round may
    /// end before that point, but it does not begin after it.
    pub fn round(
        &mut self,
        number: u64,
        (oid, point): (u32, Point),
        allowance: (u64, u64),
        context: &SpoutContext,
    ) -> Result<Arc<Round>> {
        self.members.entry(number).and_modify(|member| member.oid = Some(oid));
        self.must_reach(point.lsn);
        if matches!(self.slot()?.kind, SlotKind::Absent) {
            return Ok(Arc::new(Round::empty(self.goal.into())));
        }
        if self.served.last_key_value().is_none_or(|(&last, _)| number <= last) {
            self.context = Some(context.clone());
            let begun = self.begin_round(point, allowance, context);
            begun.inspect_err(|_| self.stream = None)?;
            self.served.clear();
        }
        self.served.insert(number, false);
        let has_table = self.stream.as_ref().is_some_and(|stream| stream.tables.contains(&oid));
        if has_table && self.round.from <= point {
            return Ok(self.round.clone());
        }
        self.straggler = Some(self.straggler.map_or(point, |other| other.min(point)));
        Ok(Arc::new(Round { has_more: true, ..Round::empty(point) }))
    }

    fn begin_round(
        &mut self,
        point: Point,
        (max_changes, max_bytes): (u64, u64),
        context: &SpoutContext,
    ) -> Result<()> {
        self.confirm(context)?;
        let straggler = self.straggler.take();
        if self.stream.is_none() || straggler.is_some() || point < self.round.to {
            self.restart(straggler.map_or(point, |other| other.min(point)), context)?;
        }
        let Some(stream) = &self.stream else { return Ok(()) };
        let heartbeat = self.members.values().map(|member| member.table.heartbeat).min();
        let demand = Demand {
            max_changes: max_changes.saturating_mul(stream.tables.len() as u64),
            max_bytes,
            goal: self.goal,
            follows: context.follow(),
            is_settled: self.round.waits && self.served.values().all(|&is_settled| is_settled),
            is_heartbeat: stream.moved_at.elapsed() >= heartbeat.unwrap_or(Duration::MAX),
        };
        let from = self.round.to;
        let round = stream.receiver.with_queue(|queue| Round::take(queue, from, &demand))?;
        if let Some(stream) = self.stream.as_mut().filter(|_| round.to > from) {
            stream.moved_at = Instant::now();
        }
        self.round = Arc::new(round);
        Ok(())
    }

    /// Reads the log anew, from `from` on.
    fn restart(&mut self, from: Point, context: &SpoutContext) -> Result<()> {
        self.stream = None;
        let (server, first) = (self.server()?, self.first_table()?);
        let limits = self.limits(context);
        let Some(slot) = &mut self.slot else { return Ok(()) };
        let wire = slot.stream(&lock(&server), &first.database, from.lsn)?;
        let tables = BTreeSet::from_iter(self.members.values().filter_map(|member| member.oid));
        let receiver = Receiver::start(wire, from, tables.clone(), limits)?;
        self.stream = Some(Stream { receiver, tables, moved_at: Instant::now() });
        self.round = Arc::new(Round::empty(from));
        Ok(())
    }

    pub fn limits(&self, context: &SpoutContext) -> Limits {
        let mut tables = self.members.values().map(|member| &member.table);
        Limits {
            buffer_bytes: (context.buffer_bytes() * self.members.len()).max(MIN_BUFFER_BYTES),
            memory_bytes: context.memory_bytes(),
            splits_large_transactions: tables.any(|table| table.splits_large_transactions),
        }
    }
}
