//! A test that any connector can run, to show that it is exact through crashes.
//!
//! The test runs a small job on a table `(id BIGINT, note STRING)` of the connector. It crashes that
//! job in every transaction, and resumes it with another number of workers. Once the job has ended, it
//! adds more input and goes on. It does all this once for each [step](leister::testing::Point) of a
//! transaction, and fails unless every row has arrived exactly once.
//!
//! You supply a fixture, which makes tables and fills or reads them without Leister.
//! `docs/reference/extending-sql.md` has an example.

mod memory;

use crate::library::Sql;
use leister::testing::{Fault, Faults, Point};
use leister::{Error, ErrorKind, Options, Result, Topology};
use memory::Memory;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const POINTS: [Point; 6] = [
    Point::Planned,
    Point::Read,
    Point::Processed,
    Point::Prepared,
    Point::Committed,
    Point::Published,
];
/// The ids of the rows that are there at first, and of those that are added later.
const ROUNDS: [std::ops::Range<i64>; 2] = [0..25, 25..45];
const BATCH_SIZE: u64 = 10;
/// With fewer crashes than this, a trial has shown too little.
const MIN_CRASHES: u64 = 4;
/// A job that needs more transactions than this for the test's few rows will never end.
const MAX_TXID: u64 = 200;
/// The upsert job counts ids by their remainder, and deletes a key while it has `DELETED_AT` of them.
const KEYS: i64 = 7;
const DELETED_AT: i64 = 6;

/// A row of the table under test.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TestRow {
    /// The column `id`.
    pub id: i64,
    /// The column `note`. It has quotes, commas and letters beyond ASCII, and no line break.
    pub note: String,
}

/// What makes and fills the tables of a source under test.
pub trait SourceFixture {
    /// Makes a new, empty table, and returns what goes between the brackets of its `WITH` clause.
    fn create(&mut self) -> Result<String>;

    /// Adds rows to the table that was made last.
    fn append(&mut self, rows: &[TestRow]) -> Result<()>;
}

/// What makes and reads the tables of a sink under test.
pub trait SinkFixture {
    /// Makes a new, empty table, and returns what goes between the brackets of its `WITH` clause.
    fn create(&mut self) -> Result<String>;

    /// The rows that a reader sees now in the table that was made last, in any order.
    fn rows(&mut self) -> Result<Vec<TestRow>>;

    /// The columns of the table's `PARTITIONED BY` in [`check_sink`], if it has one.
    fn partitioned_by(&self) -> Option<&str> {
        None
    }
}

/// Checks that a source gives each row once. `register` adds the connector or format under test to
/// a job. The error says at which step which rows were lost or doubled.
pub fn check_source(register: impl Fn(Sql) -> Sql, fixture: &mut impl SourceFixture) -> Result<()> {
    for_each_point(|point| {
        let memory = Memory::default();
        let job = job(&fixture.create()?, "", "INSERT INTO memory SELECT * FROM tested");
        let mut trial = Trial::new(memory.register(register(job)), point)?;
        for round in ROUNDS {
            fixture.append(&test_rows(round.clone()))?;
            trial.run_through_crashes(|_| Ok(()))?;
            compare(memory.written(), test_rows(0..round.end))?;
        }
        trial.expect_enough_crashes()
    })
}

/// Checks that a sink appends each row once, and shows none before its commit.
pub fn check_sink(register: impl Fn(Sql) -> Sql, fixture: &mut impl SinkFixture) -> Result<()> {
    for_each_point(|point| {
        let memory = Memory::default();
        let layout = fixture.partitioned_by().map(|columns| format!(") PARTITIONED BY ({columns}"));
        let insert = "INSERT INTO tested SELECT * FROM memory";
        let job = job(&fixture.create()?, &layout.unwrap_or_default(), insert);
        let mut trial = Trial::new(memory.register(register(job)), point)?;
        for round in ROUNDS {
            memory.append(test_rows(round.clone()));
            trial.run_through_crashes(|last_txid| {
                let committed = memory.read_until(last_txid) as i64;
                match fixture.rows()?.into_iter().find(|row| row.id >= committed) {
                    Some(row) => Err(Error::failed(format!("{row:?} is seen before its commit"))),
                    None => Ok(()),
                }
            })?;
            compare(fixture.rows()?, test_rows(0..round.end))?;
        }
        trial.expect_enough_crashes()
    })
}

/// Checks that a sink, with the primary key `id`, ends with the right rows after updates and deletes.
pub fn check_upsert_sink(
    register: impl Fn(Sql) -> Sql,
    fixture: &mut impl SinkFixture,
) -> Result<()> {
    let insert = format!(
        "INSERT INTO tested SELECT MOD(id, {KEYS}), CAST(COUNT(*) AS STRING) FROM memory \
         GROUP BY MOD(id, {KEYS}) HAVING COUNT(*) <> {DELETED_AT}"
    );
    for_each_point(|point| {
        let memory = Memory::default();
        let job = job(&fixture.create()?, ", PRIMARY KEY (id) NOT ENFORCED", &insert);
        let mut trial = Trial::new(memory.register(register(job)), point)?;
        for round in ROUNDS {
            memory.append(test_rows(round.clone()));
            trial.run_through_crashes(|_| Ok(()))?;
            let count = |key| (0..round.end).filter(|id| id % KEYS == key).count() as i64;
            let keys = (0..KEYS).filter(|&key| count(key) != DELETED_AT);
            let expected = keys.map(|id| TestRow { id, note: count(id).to_string() });
            compare(fixture.rows()?, expected.collect())?;
        }
        trial.expect_enough_crashes()
    })
}

fn for_each_point(mut trial: impl FnMut(Point) -> Result<()>) -> Result<()> {
    POINTS.into_iter().try_for_each(|point| {
        trial(point).map_err(|error| error.at(format_args!("with crashes at {point:?}")))
    })
}

/// `more` goes between the last column and the closing bracket.
fn job(options: &str, more: &str, insert: &str) -> Sql {
    Sql::new(format!(
        "CREATE TABLE tested (id BIGINT, note STRING{more}) WITH ({options});
         CREATE TABLE memory (id BIGINT, note STRING) WITH ('connector' = '{}');
         {insert}",
        memory::NAME
    ))
}

fn test_rows(ids: std::ops::Range<i64>) -> Vec<TestRow> {
    ids.map(|id| TestRow { id, note: format!("row {id}, \"naïve\" 行") }).collect()
}

/// Fails unless `found` has each of the `expected` rows once, and no other.
fn compare(found: Vec<TestRow>, expected: Vec<TestRow>) -> Result<()> {
    let mut counts = BTreeMap::<TestRow, usize>::new();
    found.into_iter().for_each(|row| *counts.entry(row).or_default() += 1);
    let expected = BTreeSet::from_iter(expected);
    let lost =
        Vec::from_iter(expected.iter().filter(|row| !counts.contains_key(row)).map(|row| row.id));
    let doubled =
        Vec::from_iter(counts.iter().filter(|&(_, &count)| count > 1).map(|(row, _)| row.id));
    let wrong = Vec::from_iter(counts.keys().filter(|row| !expected.contains(row)));
    if lost.is_empty() && doubled.is_empty() && wrong.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format!(
        "ids lost: {lost:?}; ids doubled: {doubled:?}; wrong rows: {wrong:?}"
    )))
}

/// One job and its state, which crashes at one step of each transaction.
struct Trial {
    sql: Sql,
    state: tempfile::TempDir,
    point: Point,
    /// The transaction in which the next crash is planted.
    next_txid: u64,
    crashes: u64,
}

impl Trial {
    fn new(sql: Sql, point: Point) -> Result<Self> {
        Ok(Self { sql, state: tempfile::tempdir()?, point, next_txid: 1, crashes: 0 })
    }

    /// Runs the job again and again until it ends. After each crash, it calls `inspect` with the
    /// highest txid that can have committed.
    fn run_through_crashes(&mut self, mut inspect: impl FnMut(u64) -> Result<()>) -> Result<()> {
        while self.next_txid <= MAX_TXID {
            // Each run plans the job anew, as a new process would.
            let topology = Topology::new("conformance");
            self.sql.add_to(&topology)?;
            let options = Options::new()
                .state(self.state.path())
                .batch_size(BATCH_SIZE)
                .roll_interval(Duration::ZERO)
                .workers(1 + self.crashes as usize % 3)
                .faults(&Faults::new().at(self.point, self.next_txid, Fault::Crash));
            match topology.run(options) {
                Ok(summary) => {
                    self.next_txid = summary.txid + 1;
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::Crashed => {
                    let has_committed = matches!(self.point, Point::Committed | Point::Published);
                    inspect(self.next_txid - u64::from(!has_committed))?;
                    self.crashes += 1;
                    self.next_txid += 1;
                }
                Err(error) => return Err(error),
            }
        }
        Err(Error::failed(format!("the job has not ended after {MAX_TXID} transactions")))
    }

    fn expect_enough_crashes(&self) -> Result<()> {
        if self.crashes >= MIN_CRASHES {
            return Ok(());
        }
        Err(Error::failed(format!(
            "the job crashed only {} times; a spout must plan no more than `Plan::max_records`",
            self.crashes
        )))
    }
}
