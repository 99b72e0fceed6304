//! Planning batches: listing a table's objects, and reading those that have new records.

use super::super::decoder::FileDecoder;
use super::super::parallel;
use super::download::{self, RANGE_BYTES};
use super::listing::Listing;
use super::positions::{
    self, Entry, Index, Known, OBJECTS, Position, Summary, Unfinished, entry_in, key_hash,
    page_name, version,
};
use super::reading::{Allowance, Reading, Records, Split};
use super::selection::Selection;
use leister::files::ReplayedOriginals;
use leister::files::natural_key;
use leister::s3::{Bytes, Object};
use leister::spout::Plan;
use leister::{Error, Result};
use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::time::{Duration, Instant};

/// A partition with no records. It holds the watermark back while objects are left to read, since
/// their names say nothing of their times.
const UNREAD: &str = "(unread objects)";
/// How long a plan goes on with more requests.
const PLAN_TIME: Duration = Duration::from_millis(250);
/// The most objects that a batch begins. Each may keep a temporary file open.
const MAX_OBJECTS_PER_BATCH: usize = 64;
/// How many objects one listing finds, if they must be read in another order than that of their keys.
const MAX_SORTED_OBJECTS: usize = 20_000;
/// How many deleted objects are remembered at least, in case they come back.
const KEPT_DELETED_OBJECTS: usize = 1000;
const MIN_PAUSE: Duration = Duration::from_secs(1);

pub(super) type Positions = BTreeMap<String, Position>;

/// What a table's spout reads.
pub(super) struct Input {
    pub selection: Selection,
    pub decoder: FileDecoder,
    /// Whether the order of the objects matters.
    pub is_sequential: bool,
    /// The pause between two listings, if the table gives one.
    pub monitor_interval: Option<Duration>,
}

/// What is kept from one plan to the next. It is valid for the positions that have its token.
#[derive(Default)]
pub(super) struct Planner {
    /// In a second reading, once it has begun.
    originals: Option<ReplayedOriginals>,
    pub token: u64,
    reading: Option<Reading>,
    queue: VecDeque<Found>,
    pass: Option<Pass>,
    /// When the next listing is due. It is `None` until one has found all that there is.
    next_pass: Option<Instant>,
    has_started: bool,
}

/// An object that may have records to read.
struct Found {
    object: Object,
    /// The page of its entry, if it has one.
    page: Option<u32>,
    /// In a second reading: the entry at which the first one ended.
    end: Option<Entry>,
    /// Its first bytes, once they have been fetched.
    head: Option<Bytes>,
}

/// The order in which objects are read: that of the first reading, or else that of their names.
type Rank = ((u32, u16), Vec<(usize, Vec<u8>)>, String);

/// A listing that is under way.
struct Pass {
    listing: Listing,
    own: Index,
    /// In a second reading: the entries of the first.
    until: Index,
    until_token: u64,
    sorted: BTreeMap<Rank, Found>,
    /// Whether there were more objects than `sorted` may hold.
    has_overflowed: bool,
    has_found: bool,
    time: Duration,
}

/// One call to plan a batch.
struct Turn<'a, 'p> {
    input: &'a Input,
    planner: &'a mut Planner,
    plan: &'a mut Plan<'p, Position, Split>,
    /// In a second reading: the positions at which it ends.
    until: Option<&'a Positions>,
    summary: Summary,
}

fn vanished(what: impl std::fmt::Display) -> Error {
    Error::input(format!("the history cannot be read again, since {what}")).fatal()
}

impl Planner {
    /// Plans the next batch. A second reading goes `until` some positions.
    pub fn plan(
        &mut self,
        input: &Input,
        plan: &mut Plan<Position, Split>,
        until: Option<&Positions>,
    ) -> Result<()> {
        let summary = positions::summary(plan.position(OBJECTS));
        if until.is_some() {
            self.originals.get_or_insert_with(|| ReplayedOriginals::of(plan.context()));
        }
        let mut turn = Turn { input, planner: self, plan, until, summary };
        turn.take_splits()?;
        turn.report();
        Ok(())
    }
}

impl Turn<'_, '_> {
    fn take_splits(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.planner.has_started, true) {
            self.queue_unfinished()?;
        }
        let started = Instant::now();
        let batch_bytes = self.plan.max_bytes();
        let records = self.plan.batch_size();
        let mut allowance = Allowance { batch_bytes, bytes: batch_bytes.max(1), records };
        let (mut objects, mut passes) = (0, 0);
        while !allowance.is_spent() && started.elapsed() < PLAN_TIME {
            if let Some(reading) = self.planner.reading.take() {
                self.read(reading, &mut allowance, started)?;
            } else if !self.planner.queue.is_empty() && objects < MAX_OBJECTS_PER_BATCH {
                objects += 1;
                self.open_next()?;
            } else if !self.planner.queue.is_empty() {
                break;
            } else if let Some(pass) = self.planner.pass.take() {
                self.list(pass)?;
            } else if passes == 0 && self.wants_pass() {
                passes += 1;
                self.planner.pass = Some(self.new_pass());
            } else {
                break;
            }
        }
        Ok(())
    }

    /// Stores the summary, and says what is left to read.
    fn report(&mut self) {
        if self.summary.token != self.planner.token {
            self.planner.token = self.summary.token;
            self.plan.set_position(OBJECTS, Position::Summary(self.summary.clone()));
        }
        let pages = self.plan.positions().map(|(name, _)| name).filter(|name| *name != OBJECTS);
        for page in Vec::from_iter(pages.map(str::to_owned)) {
            self.plan.end_partition(&page);
        }
        self.plan.expect_partition(OBJECTS);
        let Planner { reading, queue, pass, next_pass, .. } = &*self.planner;
        let is_behind = match self.until {
            Some(_) => self.wants_pass(),
            None => next_pass.is_none() || pass.as_ref().is_some_and(|pass| pass.has_found),
        };
        let queued_bytes: u64 = queue.iter().map(|found| found.object.bytes).sum();
        let backlog = queued_bytes + u64::from(is_behind || reading.is_some());
        self.plan.add_backlog(UNREAD, backlog);
        if backlog > 0 && self.until.is_none() {
            self.plan.expect_more();
        }
        let pause = next_pass.filter(|_| backlog == 0 && pass.is_none());
        let pause = pause.map(|due| due.saturating_duration_since(Instant::now()));
        self.plan.poll_after(pause.unwrap_or_default().clamp(Duration::from_millis(1), MIN_PAUSE));
    }

    fn wants_pass(&self) -> bool {
        match (self.until, self.planner.next_pass) {
            (Some(until), _) => self.summary.extent < positions::summary(until.get(OBJECTS)).extent,
            (None, Some(due)) => self.plan.context().follow() && due <= Instant::now(),
            (None, None) => true,
        }
    }

    /// Goes on in the object that the last batch left unfinished. A second reading finds it again
    /// in its own time.
    fn queue_unfinished(&mut self) -> Result<()> {
        let unfinished = self.summary.unfinished.clone().filter(|_| self.until.is_none());
        let Some(Unfinished { key, page, .. }) = unfinished else { return Ok(()) };
        self.queue_again(&key, Some(page), None)
    }

    /// Puts the present version of an object at the front of the queue, unless it has been deleted.
    fn queue_again(&mut self, key: &str, page: Option<u32>, end: Option<Entry>) -> Result<()> {
        let place = &self.input.selection.place;
        if let Some(object) = place.client()?.head(key)? {
            self.planner.queue.push_front(Found { object, page, end, head: None });
        } else if self.until.is_some() {
            return Err(vanished(format_args!("{} has been deleted", place.url_of(key))));
        } else {
            let url = place.url_of(key);
            self.plan.report_gap(format!("{url} was deleted before the job had read all of it"));
            self.summary.unfinished.take_if(|unfinished| unfinished.key == key);
            self.summary.token = fastrand::u64(1..);
        }
        Ok(())
    }

    fn new_pass(&self) -> Pass {
        let until = self.until.into_iter().flatten();
        Pass {
            // A second reading prunes nothing, so that it can tell when it has read all.
            listing: Listing::new(self.plan.context(), self.until.is_none()),
            own: Index::new(self.plan.positions()),
            until: Index::new(until.map(|(name, position)| (name.as_str(), position))),
            until_token: positions::summary(self.until.and_then(|until| until.get(OBJECTS))).token,
            sorted: BTreeMap::new(),
            has_overflowed: false,
            has_found: false,
            time: Duration::ZERO,
        }
    }

    /// Lists one page.
    fn list(&mut self, mut pass: Pass) -> Result<()> {
        let started = Instant::now();
        for object in pass.listing.next_page(&self.input.selection)? {
            let hash = key_hash(&object.key);
            let page = pass.own.visit(hash).map(|known| known.page);
            let own = page.and_then(|page| entry_in(self.plan.position(&page_name(page)), hash));
            let first = pass.until.visit(hash).zip(self.until);
            let end = first.and_then(|(at, until)| entry_in(until.get(&page_name(at.page)), hash));
            let has_more = match self.until {
                Some(_) => end.is_some_and(|end| end.extent > own.map_or(0, |own| own.extent)),
                None => own.is_none_or(|own| own.version != version(&object)),
            };
            if !has_more {
                continue;
            }
            pass.has_found = true;
            let found = Found { object, page, end, head: None };
            if self.until.is_none() && !self.input.is_sequential {
                self.planner.queue.push_back(found);
                continue;
            }
            let place = first.map_or((0, 0), |(Known { page, place, .. }, _)| (page, place));
            let key = &found.object.key;
            let name = if first.is_some() { Vec::new() } else { natural_key(Path::new(key)) };
            pass.sorted.insert((place, name, key.clone()), found);
            if pass.sorted.len() > MAX_SORTED_OBJECTS {
                pass.sorted.pop_last();
                pass.has_overflowed = true;
            }
        }
        pass.time += started.elapsed();
        if pass.listing.is_done() {
            return self.end_pass(pass);
        }
        self.planner.pass = Some(pass);
        Ok(())
    }

    fn end_pass(&mut self, pass: Pass) -> Result<()> {
        let url = self.input.selection.place.url();
        if let Some(until) = self.until {
            // The end may have moved on since the listing began.
            if !pass.has_found && pass.until_token == positions::summary(until.get(OBJECTS)).token {
                return Err(vanished(format_args!("objects in {url} have been deleted")));
            }
        } else if !pass.listing.has_objects && self.summary.token == 0 {
            if !self.plan.context().follow() {
                return Err(Error::usage(format!(
                    "{url}: no such object or folder; check the path, or pass --follow to wait"
                )));
            }
        } else if !pass.listing.has_pruned {
            let gone = pass.own.unlisted();
            if gone.len() > 2 * KEPT_DELETED_OBJECTS {
                self.summary.forget(self.plan, &gone[..gone.len() - KEPT_DELETED_OBJECTS]);
            }
        }
        let pause = self.input.monitor_interval.unwrap_or(MIN_PAUSE.max(pass.time * 4));
        let due = Instant::now() + pause.min(Duration::from_secs(u32::MAX.into()));
        self.planner.next_pass = (!pass.has_overflowed).then_some(due);
        self.planner.queue.extend(pass.sorted.into_values());
        Ok(())
    }

    /// Fetches the first bytes of the next few objects at once.
    fn fetch_ahead(&mut self) -> Result<()> {
        let client = self.input.selection.place.client()?;
        let mut room = self.plan.context().buffer_bytes() as u64;
        let fits = |found: &&Found| {
            room = room.saturating_sub(found.object.bytes.min(RANGE_BYTES));
            room > 0
        };
        let queue = &mut self.planner.queue;
        let count = queue.iter().take(parallel::MAX_CALLS).take_while(fits).count().max(1);
        let next = Vec::from_iter(queue.iter().take(count));
        let heads = parallel::map(&next, |found| match &found.head {
            Some(head) => Ok(Some(head.clone())),
            None => download::fetch(client, &found.object, 0),
        })?;
        queue.iter_mut().zip(heads).for_each(|(found, head)| found.head = head);
        Ok(())
    }

    fn open_next(&mut self) -> Result<()> {
        if self.planner.queue.front().is_some_and(|found| found.head.is_none()) {
            self.fetch_ahead()?;
        }
        let Some(Found { object, page, end, head }) = self.planner.queue.pop_front() else {
            return Ok(());
        };
        let Some(head) = head else { return self.queue_again(&object.key, page, end) };
        let client = self.input.selection.place.client()?;
        let hash = key_hash(&object.key);
        let scratch_folder = self.plan.context().scratch_folder();
        let mut reading = Reading::open(client, &self.input.decoder, object, head, scratch_folder)?;
        (reading.page, reading.end) = (page, end);
        if let Some(entry) = page.and_then(|at| entry_in(self.plan.position(&page_name(at)), hash))
        {
            reading.resume(client, entry, self.summary.unfinished.as_ref())?;
        }
        self.planner.reading = Some(reading);
        Ok(())
    }

    /// Adds splits of an object to a plan that has `started`, and stores how far they go.
    fn read(
        &mut self,
        mut reading: Reading,
        allowance: &mut Allowance,
        started: Instant,
    ) -> Result<()> {
        while let Some(mut split) = reading.next_split(allowance)? {
            if let (Some(Records::Text(text)), Some(originals)) =
                (&mut split.held, &self.planner.originals)
            {
                text.skip_originals(originals);
            }
            self.plan.add_split(OBJECTS, split);
            if allowance.is_spent() || started.elapsed() >= PLAN_TIME {
                break;
            }
        }
        let Object { key, etag, .. } = reading.object.clone();
        let entry = reading.entry();
        if reading.is_done && reading.end.is_some_and(|end| end != entry) {
            let url = self.input.selection.place.url_of(&key);
            return Err(vanished(format_args!("{url} has been replaced")));
        }
        let page = self.summary.store(self.plan, reading.page, entry);
        reading.page = Some(page);
        self.summary.unfinished =
            (!reading.is_done).then(|| Unfinished { key, etag, page, offset: reading.offset() });
        self.planner.reading = Some(reading).filter(|reading| !reading.is_done);
        Ok(())
    }
}
