//! The spout, which reads all rows of one snapshot, and then the rows that each later one appends.

use super::data_file;
use super::history::Position;
use super::scan::{Files, Split, TableScan, lock};
use leister::spout::{History, Origin, Plan, Replay, Spout, SpoutContext};
use leister::{BatchInfo, Emitter, Error, Result};
use leister_connect::iceberg::{Snapshot, Table};
use leister_formats::Batch;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Duration;

/// The name of the one partition.
const PARTITION: &str = "snapshots";
/// A partition with no rows, which holds the watermark back while a snapshot is partly read, since
/// a snapshot's rows are in no order.
const REST: &str = "the rest of a snapshot";
/// A split has at most this many rows, so that several workers share a large file.
const MAX_SPLIT_ROWS: u64 = 128 << 10;
/// Each snapshot costs the planner some requests, so a batch takes at most this many.
const MAX_SNAPSHOTS_IN_BATCH: usize = 64;
/// About how much larger a file's rows are in memory.
const EXPANSION: u64 = 4;

#[derive(Clone, Copy)]
pub(super) struct ReadOptions {
    /// Whether a job with `--follow` looks for new snapshots.
    pub follows: bool,
    pub monitor_interval: Duration,
    pub skips_deletes: bool,
    pub skips_overwrites: bool,
}

pub(super) struct IcebergSpout {
    scan: TableScan,
    options: ReadOptions,
    /// The snapshot at which a run ends that does not follow the table, once that is known.
    last: Mutex<Option<Option<i64>>>,
}

/// How much a batch may still take.
struct Room {
    rows: u64,
    bytes: u64,
}

impl IcebergSpout {
    pub fn new(scan: TableScan, options: ReadOptions) -> Self {
        Self { scan, options, last: Mutex::default() }
    }

    /// Plans the first reading, with the table as it was at most `age` ago.
    fn plan_first(&self, plan: &mut Plan<Position, Split>, age: Duration) -> Result<()> {
        let follows = self.options.follows && plan.context().follow();
        let mut pinned = lock(&self.last);
        let is_pinned = !follows && pinned.is_some() && !age.is_zero();
        let table = if is_pinned { self.scan.table()? } else { self.scan.table_as_of(age)? };
        let current = table.metadata.current_snapshot();
        let last = pinned.filter(|_| is_pinned).unwrap_or(current.map(|last| last.snapshot_id));
        *pinned = Some(last);
        plan.expect_partition(PARTITION);
        let first = last.and_then(|id| table.metadata.snapshot(id));
        let start = || Some(Position::start(&table.metadata, first?));
        let Some(position) = plan.position(PARTITION).cloned().or_else(start) else {
            return Ok(());
        };
        match position.ahead(&table.metadata, last) {
            Ok(ahead) if ahead.is_empty() => {
                self.scan.release_if_idle();
                Ok(())
            }
            Ok(ahead) => self.take(plan, &table, position, &ahead, None),
            // Another member of a cluster may have read on since this one loaded the table.
            Err(_) if !age.is_zero() => {
                drop(pinned);
                self.plan_first(plan, Duration::ZERO)
            }
            Err(error) => Err(error),
        }
    }

    /// Adds rows of the snapshots `ahead` to the batch, up to any position `until`.
    fn take(
        &self,
        plan: &mut Plan<Position, Split>,
        table: &Table,
        mut position: Position,
        ahead: &[&Snapshot],
        until: Option<&Position>,
    ) -> Result<()> {
        let mut room = Room { rows: plan.max_records(), bytes: plan.max_bytes() };
        let mut backlog = ahead.len() as u64;
        for (at, snapshot) in ahead.iter().enumerate().take(MAX_SNAPSHOTS_IN_BATCH) {
            let files = self.scan.files(table, snapshot, snapshot.snapshot_id == position.first)?;
            match self.expect_skipped(snapshot) {
                // What comes before it is committed first.
                Err(_) if files.is_none() && at > 0 => break,
                Err(error) if files.is_none() => return Err(error),
                _ => {}
            }
            if position.is_done {
                position.enter(snapshot);
            }
            let all = files.as_ref().and_then(|files| files.ends.last().copied()).unwrap_or(0);
            let until = until.filter(|until| until.snapshot == snapshot.snapshot_id);
            let end = until.map_or(all, |until| until.rows.min(all));
            if let Some(files) = &files {
                add_splits(plan, table, files, &mut position, end, &mut room)?;
            }
            position.is_done = position.rows >= all;
            backlog = backlog - 1 + end.saturating_sub(position.rows);
            if room.rows == 0 || room.bytes == 0 {
                break;
            }
        }
        plan.add_backlog(REST, u64::from(!position.is_done && until != Some(&position)));
        plan.set_position(PARTITION, position);
        plan.add_backlog(PARTITION, backlog);
        Ok(())
    }

    /// Fails unless the options say to pass over a snapshot that deletes or changes rows.
    fn expect_skipped(&self, snapshot: &Snapshot) -> Result<()> {
        let (kind, is_skipped) = match snapshot.summary.get("operation").map(String::as_str) {
            Some("delete") => ("delete", self.options.skips_deletes),
            _ => ("overwrite", self.options.skips_overwrites),
        };
        if is_skipped {
            return Ok(());
        }
        Err(Error::usage(format!(
            "the snapshot {} deletes or changes rows, and only appends can follow what the job has \
             read; pass --fresh to read the table as it is now, or pass over such snapshots with \
             'streaming-skip-{kind}-snapshots' = 'true'",
            snapshot.snapshot_id
        )))
    }
}

/// Adds splits for the rows of `files` from `position` up to `end`, while there is room.
fn add_splits(
    plan: &mut Plan<Position, Split>,
    table: &Table,
    files: &Files,
    position: &mut Position,
    end: u64,
    room: &mut Room,
) -> Result<()> {
    while position.rows < end && room.rows > 0 && room.bytes > 0 {
        let index = files.ends.partition_point(|&end| end <= position.rows);
        let entry = &files.listing.data[index];
        let file = &entry.file;
        data_file::expect_parquet(file)?;
        let left = files.ends[index] - position.rows;
        let row_bytes = (file.bytes / file.rows).max(1).saturating_mul(EXPANSION);
        let limits =
            [end - position.rows, room.rows, room.bytes.div_ceil(row_bytes), MAX_SPLIT_ROWS];
        let count = limits.into_iter().fold(left, u64::min);
        let start = file.rows - left;
        let has_deletes = !files.listing.deletes_of(entry).is_empty();
        let split = Split {
            path: file.path.clone(),
            file_bytes: file.bytes,
            file_rows: file.rows,
            constants: data_file::constants(&table.metadata, file)?,
            rows: start..start + count,
            deletes: has_deletes.then_some((position.snapshot, index)),
        };
        plan.add_split(PARTITION, split);
        position.rows += count;
        room.rows -= count;
        room.bytes = room.bytes.saturating_sub(count.saturating_mul(row_bytes));
    }
    Ok(())
}

impl Spout for IcebergSpout {
    type Record = Batch;
    type Position = Position;
    type Split = Split;

    fn replay(&self) -> Replay {
        Replay::Transactional
    }

    fn open(&self, context: &SpoutContext) -> Result<()> {
        self.scan.address.catalog.set_scratch_folder(context.scratch_folder());
        *lock(&self.last) = None;
        self.scan.address.during(|| self.scan.wanted(&*self.scan.table()?).map(drop))
    }

    fn plan(&self, plan: &mut Plan<Position, Split>) -> Result<()> {
        self.scan.address.during(|| self.plan_first(plan, self.options.monitor_interval))
    }

    fn read(&self, split: &Split, out: &mut Emitter<Batch>, _: &BatchInfo) -> Result<()> {
        let live = self.scan.address.during(|| self.scan.file(split))?;
        live.file.read(&live.deleted.gaps(split.rows.clone()), |decoded| {
            decoded.emit(out);
            Ok(())
        })
    }

    fn trace(&self, split: &Split, numbers: &[usize]) -> Vec<Origin> {
        let Ok(live) = self.scan.file(split) else { return Vec::new() };
        let kept = Vec::from_iter(live.deleted.gaps(split.rows.clone()).into_iter().flatten());
        let rows = numbers.iter().map(|&number| kept.get(number).copied());
        let rows = rows.collect::<Option<Vec<_>>>().unwrap_or_default();
        let mut texts = live.file.show(&rows).into_iter();
        let origin = |row: &u64| {
            let origin = Origin::at(format_args!("{}:{}", split.path, row + 1));
            match texts.next() {
                Some(text) => origin.with_record(text),
                None => origin,
            }
        };
        rows.iter().map(origin).collect()
    }

    fn location(&self) -> String {
        self.scan.address.to_string()
    }

    fn history(&self, positions: &BTreeMap<String, Position>, _: &SpoutContext) -> Result<History> {
        let table = self.scan.address.during(|| self.scan.table_as_of(Duration::ZERO))?;
        Ok(match positions.get(PARTITION) {
            Some(position) if position.first_position(&table.metadata).is_err() => {
                History::Gone(format!(
                    "some snapshots of {} that the job has read have expired",
                    self.scan.address.name
                ))
            }
            _ => History::Whole { amount: 0, unit: "records" },
        })
    }

    fn plan_again(
        &self,
        plan: &mut Plan<Position, Split>,
        until: &BTreeMap<String, Position>,
    ) -> Result<()> {
        let Some(until) =
            until.get(PARTITION).filter(|&until| plan.position(PARTITION) != Some(until))
        else {
            return Ok(());
        };
        self.scan.address.during(|| {
            let mut table = self.scan.table()?;
            if table.metadata.snapshot(until.snapshot).is_none() {
                table = self.scan.table_as_of(Duration::ZERO)?;
            }
            let position = plan.position(PARTITION).cloned();
            let position = position.map_or_else(|| until.first_position(&table.metadata), Ok)?;
            let ahead = position.ahead(&table.metadata, Some(until.snapshot))?;
            self.take(plan, &table, position, &ahead, Some(until))
        })
    }
}
