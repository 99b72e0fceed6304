//! One run of the job. In place of threads it has a list of what could happen next.

use super::model::Model;
use crate::changelog::Recovered;
use crate::changelog::ledger::{Catalog, CommitRecord, Item, StateId};
use crate::changelog::remote::Shipper;
use crate::changelog::remote::simulated::SimulatedBucket;
use crate::codec::{key, serializer, value};
use crate::disk::simulated::SimulatedDisk;
use crate::error::Result;
use crate::state::{Backend, Budget, Claim, Delta, Pace, Storage, Table};
use crate::txn::{Action, Attempt, Coordinator, Event, Outcome, Rules, Severity};
use fastrand::Rng;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

const STATE: StateId = 1;
const TIMEOUT: Duration = Duration::from_secs(60);
/// So small that every few commits evict, flush and snapshot.
const BUDGET: Budget = Budget {
    table_bytes: 1000,
    batch_bytes: 0,
    tail_bytes: 700,
    churning_tail_bytes: 1400,
    store_cache_bytes: 1 << 20,
    changelog_slack_bytes: 2000,
};

pub(super) struct Process {
    /// Which start it is.
    number: usize,
    storage: Arc<Storage>,
    coordinator: Coordinator,
    rules: Rules,
    now: Duration,
    /// Any of them may come first.
    chores: Vec<Chore>,
    workers: Vec<Worker>,
    /// By txid.
    batches: BTreeMap<u64, Batch>,
    planned_offset: usize,
}

enum Chore {
    Tell(Event),
    Plan(Attempt),
    /// A worker, by its index, takes its next batch.
    Work(usize),
    Commit(u64, Batch),
    Close,
}

struct Worker {
    table: Table<String>,
    queue: VecDeque<Attempt>,
}

struct Batch {
    records: Range<usize>,
    deltas: Vec<Delta>,
}

impl Process {
    pub fn start(
        disk: &SimulatedDisk,
        bucket: Option<&SimulatedBucket>,
        model: &mut Model,
        rng: &mut Rng,
    ) -> Result<Self> {
        let items = [("rows".into(), Item::State { id: STATE, shape: Default::default() })].into();
        let catalog = Catalog { items, last_state_id: STATE, ..Catalog::default() };
        let mut folder = Recovered::open(disk.disk(), Path::new("/state"), "job", false)?;
        let take_over = |it: &SimulatedBucket| Shipper::take_over(it.remote(), &mut folder, false);
        let mut shipper = bucket.map(take_over).transpose()?;
        model.starts += 1;
        let slack =
            if bucket.is_some() && rng.bool() { 300_000 } else { BUDGET.changelog_slack_bytes };
        let budget = Budget { changelog_slack_bytes: slack, ..BUDGET };
        let seeded = shipper.take_if(|it| it.has_base());
        let storage =
            Storage::start(folder, seeded, &catalog, &[], Backend::Memory, budget, |_| Ok(()))?;
        let (workers, max_pending) = (rng.usize(1..4), rng.usize(1..5));
        let rules = Rules { workers, max_pending, max_attempts: u32::MAX, batch_timeout: TIMEOUT };
        let this = Self {
            number: model.starts,
            coordinator: Coordinator::new(rules, storage.view().txid, BTreeMap::new()),
            storage,
            rules,
            now: Duration::ZERO,
            chores: Vec::new(),
            workers: Vec::new(),
            batches: BTreeMap::new(),
            planned_offset: 0,
        };
        if let Some(shipper) = shipper {
            this.storage.recorder().seed(shipper, this.storage.view().runs(&catalog)?)?;
        }
        this.show(model).map(|()| this)
    }

    fn committed_offset(&self) -> Result<usize> {
        let positions = self.storage.changelog().ledger().positions.get("input").cloned();
        positions.map_or(Ok(0), |positions| value::decode(&positions["only"]))
    }

    fn show(&self, model: &mut Model) -> Result<()> {
        let (view, mut rows) = (self.storage.view(), Vec::new());
        let mut cursor = view.range(STATE, &[], None)?;
        while let Some(row) = cursor.row() {
            if let Some(bytes) = row.value {
                rows.push((key::read_row(row.key)?, value::decode(bytes)?));
            }
            cursor.advance()?;
        }
        rows.sort();
        model.check(view.txid, self.committed_offset()?, &rows);
        Ok(())
    }

    /// Says whether the process goes on. While it `is_troubled`, batches fail and time out.
    pub fn step(&mut self, model: &mut Model, rng: &mut Rng, is_troubled: bool) -> Result<bool> {
        let (deadline, trouble) = (self.coordinator.deadline(), rng.u16(..400));
        let event = match trouble {
            0 if is_troubled => Event::Stop,
            1..=4 if is_troubled => Event::Failed { attempt: None, severity: Severity::Retry },
            _ if self.chores.is_empty() || (is_troubled && trouble < 8) => {
                self.now = self.now.max(deadline.unwrap_or_default());
                Event::Tick
            }
            _ => {
                let chore = self.chores.swap_remove(rng.usize(..self.chores.len()));
                // The coordinator hears of a batch before any worker does. Other news takes time.
                let is_instant = matches!(chore, Chore::Tell(_) | Chore::Plan(_));
                let news = self.carry_out(chore, model, rng)?;
                if !is_instant {
                    self.chores.push(Chore::Tell(news));
                    return Ok(true);
                }
                news
            }
        };
        for action in self.coordinator.handle(self.now, event) {
            match action {
                Action::Build => self.build()?,
                Action::Plan(attempt) => self.chores.push(Chore::Plan(attempt)),
                Action::Commit(Attempt { txid, .. }) => {
                    self.chores.push(Chore::Commit(txid, self.batches.remove(&txid).unwrap()))
                }
                Action::TimedOut(_) => {}
                // What is on its way to the coordinator still arrives.
                Action::Discard => {
                    self.chores.retain(|it| !matches!(it, Chore::Plan(_) | Chore::Work(_)))
                }
                Action::Close => self.chores.push(Chore::Close),
                Action::End(outcome) => {
                    assert_eq!(outcome, Outcome::Done);
                    return self.storage.recorder().seal().map(|()| false);
                }
            }
        }
        Ok(true)
    }

    fn build(&mut self) -> Result<()> {
        let worker = |_| {
            let claim = Claim::new(Arc::default(), BUDGET.table_bytes, 1);
            let table =
                Table::new(STATE, serializer::with_serde(), false, &self.storage.view(), claim);
            Ok(Worker { table: table?, queue: VecDeque::new() })
        };
        self.workers = (0..self.rules.workers).map(worker).collect::<Result<_>>()?;
        (self.batches, self.planned_offset) = (BTreeMap::new(), self.committed_offset()?);
        Ok(())
    }

    fn carry_out(&mut self, chore: Chore, model: &mut Model, rng: &mut Rng) -> Result<Event> {
        Ok(match chore {
            Chore::Tell(event) => event,
            Chore::Plan(attempt) if self.planned_offset == model.input.len() => {
                Event::Exhausted { attempt }
            }
            Chore::Plan(attempt) => {
                let end = model.input.len().min(self.planned_offset + rng.usize(..16));
                let records = std::mem::replace(&mut self.planned_offset, end)..end;
                self.batches.insert(attempt.txid, Batch { records, deltas: Vec::new() });
                self.workers.iter_mut().for_each(|worker| worker.queue.push_back(attempt));
                self.chores.extend((0..self.rules.workers).map(Chore::Work));
                Event::Planned { attempt, backlog: rng.u8(..8) > 0 }
            }
            Chore::Work(worker) => Event::Voted { attempt: self.work(worker, model)?, worker },
            Chore::Commit(txid, Batch { records, deltas }) => {
                let moves = [("only".into(), Some(value::encode(&records.end)?))].into();
                let record = CommitRecord {
                    txid,
                    moves: [("input".into(), moves)].into(),
                    ..Default::default()
                };
                self.storage.commit(record, deltas, &Default::default())?;
                assert_eq!(self.number, model.starts, "a writer has committed after its fence");
                self.show(model)?;
                self.storage.maintain(rng.choice([Pace::Idle, Pace::Busy]).unwrap())?;
                self.storage.finish_background_work()?;
                Event::Committed { durable: true, failure: None }
            }
            Chore::Close => Event::Committed { durable: true, failure: None },
        })
    }

    /// A worker runs ahead of the commits.
    fn work(&mut self, worker: usize, model: &Model) -> Result<Attempt> {
        let (Worker { table, queue }, view) = (&mut self.workers[worker], self.storage.view());
        let (attempt, mut row) = (queue.pop_front().unwrap(), Vec::new());
        let batch =
            self.batches.get_mut(&attempt.txid).expect("a batch commits before all have voted");
        for record in &model.input[batch.records.clone()] {
            key::write_row(&record.key, &mut row)?;
            if usize::from(row[1]) * self.rules.workers / 256 == worker {
                let slot = table.slot(&row);
                table.load(&view)?;
                record.apply(table.change(slot));
            }
        }
        batch.deltas.extend(table.seal(attempt.txid, &view)?);
        Ok(attempt)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.storage.close();
    }
}
