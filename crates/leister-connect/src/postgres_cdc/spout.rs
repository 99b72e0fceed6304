//! The spout of one table. For each batch it takes its changes from the feed's round and, until it
//! has all the table's rows, a chunk of those.

use super::changes::{self, TableChanges};
use super::feed::{Entry, Feed, lock};
use super::kept_rows::{KeptRows, RowDecoder};
use super::layout::Layout;
use super::position::{KnownTable, PARTITION, Position, Progress, Snapshot};
use super::round::Round;
use super::snapshot::{self, Chunk, ChunkSize};
use super::table::CdcTable;
use super::{publication, slot};
use crate::postgres::Postgres;
use crate::postgres::rows::{Packer, RowChange, Rows};
use leister::spout::{History, Origin, Plan, Replay, Spout, SpoutContext};
use leister::{BatchInfo, Emitter, Error, Result};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How often the catalog is asked for the changes to a table that the log does not tell.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The number of the next spout that is made.
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

impl CdcTable {
    /// The spout that reads the table. Add a job's spouts to it in the order in which you make them.
    pub fn spout<D: RowDecoder>(self, decoder: D) -> impl Spout<Record = D::Record> {
        let number = NEXT_NUMBER.fetch_add(1, Ordering::Relaxed);
        CdcSpout {
            number,
            table: Arc::new(self),
            decoder,
            earlier_slot: OnceLock::new(),
            run: Mutex::default(),
        }
    }
}

struct CdcSpout<D> {
    number: u64,
    table: Arc<CdcTable>,
    decoder: D,
    /// The slot that the job had before an edit, which may have given the spout another name.
    earlier_slot: OnceLock<String>,
    run: Mutex<Option<Run>>,
}

/// What a spout has while it is open.
struct Run {
    feed: Arc<Mutex<Feed>>,
    cache: Cache,
}

/// What one plan leaves for the next, unless it fails.
#[derive(Default)]
struct Cache {
    checked: Option<Checked>,
    /// The chunk that waits for its round.
    chunk: Option<Chunk>,
    row_bytes: Option<u64>,
}

/// A table that has been found to be as the job knows it.
struct Checked {
    layout: Layout,
    known: KnownTable,
    at: Instant,
}

impl<D: RowDecoder> CdcSpout<D> {
    fn plan_with(
        &self,
        feed: &mut Feed,
        cache: &mut Cache,
        plan: &mut Plan<Position, Rows>,
    ) -> Result<()> {
        let context = plan.context();
        let stored = plan.position(PARTITION).cloned();
        let old = stored.as_ref().and_then(|position| position.progress.as_ref());
        let entry = feed.enter(self.number, old.is_none(), self.earlier_slot.get(), context)?;
        if !matches!(entry, Entry::Ready) {
            if let (Entry::Claim(slot), None) = (entry, &stored) {
                plan.set_position(PARTITION, Position { slot, progress: None });
            }
            expect_backlog(plan);
            return Ok(());
        }
        let server = feed.server()?;
        let is_current = |checked: &Checked| {
            checked.at.elapsed() < CHECK_INTERVAL
                && old.is_some_and(|old| old.table == checked.known)
        };
        let checked = match cache.checked.take().filter(is_current) {
            Some(checked) => checked,
            None => self.check(feed, &lock(&server), old, context)?,
        };
        let mut progress = match old {
            Some(old) => Progress { table: checked.known.clone(), ..old.clone() },
            None => self.begin(feed, &lock(&server), &checked)?,
        };

        let allowance = (plan.max_records(), plan.max_bytes());
        let round =
            feed.round(self.number, (progress.table.oid, progress.point), allowance, context)?;
        let server = &*lock(&server);
        let kept = KeptRows { table: &self.table, decoder: &self.decoder, context };
        let limits = feed.limits(context);
        let mut packer = Packer::new(self.table.shape.columns.len());
        let changes = changes::of_table(&round, &self.table, &progress)?;
        if let Some(begin) = changes.truncated_by {
            if progress.snapshot != Snapshot::NotBegun {
                kept.delete_all(begin, limits, &mut packer)?;
            }
            // Every row that the table has from now on comes through the log.
            progress.snapshot = Snapshot::Done;
        }
        let chunk = take_due_chunk(cache, &progress.snapshot, &round, &changes);
        let mut changes = changes.changes;
        if progress.snapshot != Snapshot::Done {
            let (layout, is_keyed) = (&checked.layout, !self.table.shape.key.is_empty());
            let read = &progress.snapshot;
            snapshot::keep_relevant(&mut changes, server, layout, is_keyed, read, chunk.as_ref())?;
        }
        let rows = chunk.iter().flat_map(|chunk| &chunk.rows).map(RowChange::of_table);
        let mut changes = Vec::from_iter(rows.chain(changes.into_iter().map(|own| own.change)));
        kept.complete_moves(&mut changes, server, &checked.layout)?;
        changes.into_iter().for_each(|change| packer.push(&change));
        packer.splits.into_iter().for_each(|split| plan.add_split(PARTITION, split));
        progress.point = progress.point.max(round.to);
        progress.snapshot = chunk.map_or(progress.snapshot, |chunk| chunk.to);

        if progress.snapshot != Snapshot::Done && cache.chunk.is_none() {
            let (max_rows, max_bytes) = allowance;
            let size = ChunkSize { max_rows, max_bytes, row_bytes: cache.row_bytes, limits };
            let next =
                Chunk::read(server, &self.table, &checked.layout, &progress.snapshot, &size)?;
            feed.must_reach(next.until);
            cache.row_bytes = next.row_bytes;
            cache.chunk = Some(next);
        }
        if round.has_more || progress.snapshot != Snapshot::Done {
            expect_backlog(plan);
        }
        let position = Position { slot: feed.slot()?.name.clone(), progress: Some(progress) };
        if stored.as_ref() != Some(&position) {
            plan.set_position(PARTITION, position);
        } else if round.waits && context.has_committed(PARTITION, &position)? {
            feed.note_settled(self.number);
        }
        cache.checked = Some(checked);
        Ok(())
    }

    /// Checks that the log has told, and will tell, all changes to a table that has made `progress`.
    fn check(
        &self,
        feed: &Feed,
        server: &Postgres,
        progress: Option<&Progress>,
        context: &SpoutContext,
    ) -> Result<Checked> {
        let (table, old) = (&*self.table, progress.map(|progress| &progress.table));
        let system = slot::check_server(server)?;
        if old.is_some_and(|old| old.system != system) {
            return Err(Error::usage(format!(
                "{}: this is not the server that the job has read, nor a standby of it; pass --fresh \
                 to read its tables anew",
                table.database
            )));
        }
        let layout = Layout::read(server, table, old)?;
        let name = &feed.slot()?.publication;
        let published_by = publication::published_by(server, name, table, &layout)?.unwrap_or(0);
        if old.is_some_and(|old| old.published_by != published_by) {
            return Err(table.lost(format_args!("has not always been in the publication {name}")));
        } else if published_by == 0 && !context.is_rehearsal() {
            return Err(table.refusal(format_args!(
                "is not published under its own name by {name}; a partitioned table needs \
                 publish_via_partition_root, and its partitions cannot be read beside it"
            )));
        }
        let order = Vec::from_iter(layout.columns_at(&layout.order).map(|column| column.number));
        let is_reordered = |own: &Progress| own.table.order != order;
        if progress
            .filter(|own| matches!(own.snapshot, Snapshot::UpTo(_)))
            .is_some_and(is_reordered)
        {
            return Err(table.lost("has changed its key while its rows were being read"));
        }
        let old_columns = old.map_or(&[][..], |old| &old.columns);
        let columns = layout.known_columns(table, old_columns, slot::log_place(server)?)?;
        let known = KnownTable { system, oid: layout.oid, published_by, order, columns };
        Ok(Checked { layout, known, at: Instant::now() })
    }

    /// The progress with which a table begins that the job has not read before.
    fn begin(&self, feed: &Feed, server: &Postgres, checked: &Checked) -> Result<Progress> {
        let point = feed.origin(self.number)?;
        let mut snapshot = Snapshot::Done;
        if self.table.takes_snapshot {
            publication::wait_for_writers(server, &checked.layout)?;
            snapshot = Snapshot::NotBegun;
        }
        Ok(Progress { point, snapshot, table: checked.known.clone() })
    }
}

/// Takes the chunk that follows the rows `read`, if it can join `round`. A chunk that must wait is
/// dropped if it has not seen all the round's `changes`, since those would then be lost.
fn take_due_chunk(
    cache: &mut Cache,
    read: &Snapshot,
    round: &Round,
    changes: &TableChanges,
) -> Option<Chunk> {
    let chunk = cache.chunk.take().filter(|chunk| chunk.from == *read)?;
    if round.to >= chunk.until.into() {
        return Some(chunk);
    }
    cache.chunk = Some(chunk).filter(|chunk| chunk.has_seen(&changes.changes));
    None
}

fn expect_backlog(plan: &mut Plan<Position, Rows>) {
    plan.add_backlog(PARTITION, 1);
    plan.expect_more();
}

impl<D: RowDecoder> Spout for CdcSpout<D> {
    type Record = D::Record;
    type Position = Position;
    type Split = Rows;

    fn replay(&self) -> Replay {
        Replay::Opaque
    }

    fn open(&self, context: &SpoutContext) -> Result<()> {
        self.close();
        let feed = Feed::join(self.number, &self.table, context);
        *lock(&self.run) = Some(Run { feed, cache: Cache::default() });
        Ok(())
    }

    fn plan(&self, plan: &mut Plan<Position, Rows>) -> Result<()> {
        let mut run = lock(&self.run);
        let Run { feed, cache } =
            run.as_mut().ok_or_else(|| Error::retry("the spout is closed"))?;
        let feed = &mut *lock(feed);
        plan.expect_partition(PARTITION);
        plan.poll_after(POLL_INTERVAL);
        self.plan_with(feed, cache, plan).inspect_err(|_| {
            feed.disconnect();
            *cache = Cache::default();
        })
    }

    fn read(&self, split: &Rows, out: &mut Emitter<D::Record>, _: &BatchInfo) -> Result<()> {
        self.decoder.decode(split, out)
    }

    fn location(&self) -> String {
        format!("{} in {}", self.table.name(), self.table.source())
    }

    /// The server may have another address. The first plan checks that it is the same one.
    fn has_moved(&self, from: &str, _: &BTreeMap<String, Position>) -> bool {
        self.location()
            .rsplit_once(" at postgres at ")
            .is_some_and(|(own, _)| from.starts_with(own))
    }

    fn trace(&self, split: &Rows, numbers: &[usize]) -> Vec<Origin> {
        let shape = &self.table.shape;
        let key = Vec::from_iter(shape.key.iter().map(|&at| (at, shape.columns[at].clone())));
        split.trace(numbers, &self.table.name(), &shape.columns, &key)
    }

    fn history(&self, positions: &BTreeMap<String, Position>, _: &SpoutContext) -> Result<History> {
        if let Some(Position { slot, progress: Some(_) }) = positions.get(PARTITION) {
            self.earlier_slot.get_or_init(|| slot.clone());
        }
        Ok(History::CurrentRows(
            "PostgreSQL keeps no past changes, and reading the table anew would leave a gap in an \
             output that is only appended to; insert into a new table in place of that output"
                .into(),
        ))
    }

    fn close(&self) {
        if let Some(Run { feed, .. }) = lock(&self.run).take() {
            lock(&feed).leave(self.number);
        }
    }
}
