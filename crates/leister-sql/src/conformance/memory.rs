//! The table in memory that is at the other end of the job under test.

use super::TestRow;
use crate::connector::{Connector, Scan, Sink, SinkInput, SinkMode, Source};
use crate::data::batches::to_rows;
use crate::data::types::Type;
use crate::library::Sql;
use arrow::datatypes::{Field, Fields};
use leister::spout::{Plan, Replay, Spout};
use leister::testing::CollectingSink;
use leister::{BatchInfo, Emitter, Result, Stream};
use leister_formats::{Batch, BatchBuilder};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The name of the connector, and of its one partition.
pub(super) const NAME: &str = "conformance-memory";

/// A table that a job reads or writes. Clones share their rows.
#[derive(Clone, Default)]
pub(super) struct Memory {
    input: Arc<Mutex<Input>>,
    output: CollectingSink<(i64, String)>,
}

#[derive(Default)]
struct Input {
    rows: Vec<TestRow>,
    /// For each txid, how many rows it and those before it have read.
    read: BTreeMap<u64, usize>,
}

impl Memory {
    pub fn register(&self, sql: Sql) -> Sql {
        let this = self.clone();
        sql.connector(NAME, move |_, _| Ok(Box::new(this.clone())))
    }

    fn input(&self) -> MutexGuard<'_, Input> {
        self.input.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds rows for the job to read.
    pub fn append(&self, rows: Vec<TestRow>) {
        self.input().rows.extend(rows);
    }

    /// How many rows the transactions up to `txid` have read.
    pub fn read_until(&self, txid: u64) -> usize {
        self.input().read.range(..=txid).next_back().map_or(0, |(_, &rows)| rows)
    }

    /// The rows that the job has written and committed.
    pub fn written(&self) -> Vec<TestRow> {
        self.output.records().into_iter().map(|(id, note)| TestRow { id, note }).collect()
    }
}

impl Connector for Memory {
    fn describe(&self) -> String {
        "in memory".into()
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self)
    }
}

impl Source for Memory {
    fn read(&self, scan: &Scan) -> Result<Stream<Batch>> {
        let spout = MemorySpout { memory: self.clone(), columns: scan.columns.to_vec() };
        Ok(scan.topology.stream(scan.name, spout))
    }
}

impl Sink for Memory {
    fn write(&self, input: &SinkInput) -> Result<()> {
        let rows = input.map("writing to memory", |batch, out| {
            for (at, row) in to_rows(&batch.rows).enumerate() {
                // A null becomes a value that no expected row has.
                out.emit(
                    at,
                    (row[0].as_int().unwrap_or(-1), row[1].as_str().unwrap_or("NULL").to_owned()),
                );
            }
            Ok(())
        })?;
        rows.sink(input.name(), self.output.clone());
        Ok(())
    }

    /// A table of changes can be tested too. A row that it takes back then counts as doubled.
    fn mode(&self) -> SinkMode {
        SinkMode::Retract
    }
}

struct MemorySpout {
    memory: Memory,
    columns: Vec<usize>,
}

impl Spout for MemorySpout {
    type Record = Batch;
    type Position = usize;
    type Split = Range<usize>;

    fn replay(&self) -> Replay {
        Replay::Transactional
    }

    fn plan(&self, plan: &mut Plan<usize, Range<usize>>) -> Result<()> {
        let all = self.memory.input().rows.len();
        let from = plan.position(NAME).copied().unwrap_or(0);
        let to = all.min(from + plan.max_records() as usize);
        if from < to {
            plan.add_split(NAME, from..to);
            plan.set_position(NAME, to);
            plan.add_backlog(NAME, (all - to) as u64);
        }
        Ok(())
    }

    fn read(
        &self,
        split: &Range<usize>,
        out: &mut Emitter<Batch>,
        batch: &BatchInfo,
    ) -> Result<()> {
        let fields = [Field::new("id", Type::Int64, true), Field::new("note", Type::Utf8, true)];
        let mut builder = BatchBuilder::new(&Fields::from(fields.to_vec()));
        let mut input = self.memory.input();
        input.read.insert(batch.txid(), split.end);
        for TestRow { id, note } in &input.rows[split.clone()] {
            builder.record(|row| {
                row.set_integer(0, *id);
                row.set_text(1, note);
                Ok(())
            });
        }
        drop(input);
        let rows =
            builder.finish()?.batch.rows.project(&self.columns).map_err(leister::Error::failed)?;
        Batch::from(rows).emit(split.len(), out);
        Ok(())
    }
}
