//! Running the functions with `OVER`, each of which remembers what it needs of a key's rows so far.

use super::accumulators::{Accumulator, Call};
use super::shape::{Each, Picked};
use super::{Builder, waiting};
use crate::data::{Row, Value};
use crate::functions::aggregates::Kind;
use crate::functions::over::{Function, Reach};
use crate::plan::node::Over;
use crate::plan::relation::Role;
use leister::keyed::{Context, Process, StateSpec, Ttl, ValueState};
use leister::{Result, Stream, internal};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::Duration;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Memory {
    rows: i64,
    /// Each with its row's number or time. Of a `MIN` or `MAX`, only those that could still win.
    #[serde(skip_serializing_if = "VecDeque::is_empty")]
    values: VecDeque<(i64, Value)>,
    #[serde(skip_serializing_if = "foldhash::HashMap::is_empty")]
    distinct: foldhash::HashMap<Value, i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<Accumulator>,
}

enum Work {
    Number,
    Lag(usize),
    Aggregate(Call, Reach),
}

impl Memory {
    fn shift(&mut self, call: &Call, value: &Value, count: i64) -> Result<()> {
        if call.takes_each_once() {
            let own = self.distinct.entry(value.clone()).or_default();
            *own += count;
            match *own {
                0 => _ = self.distinct.remove(value),
                1 if count > 0 => {}
                _ => return Ok(()),
            }
        }
        call.shift(self.total.get_or_insert_with(|| call.exact()), value, count)
    }

    /// Takes a value into the frame, and drops those that are then out of reach.
    fn advance(&mut self, call: &Call, reach: Reach, value: &Value, time_ms: i64) -> Result<()> {
        let (position, back) = match reach {
            Reach::Rows(back) => (self.rows, back),
            Reach::Range(back) => (time_ms, back),
        };
        self.rows += 1;
        let Some(back) = back else {
            return if value.is_null() { Ok(()) } else { self.shift(call, value, 1) };
        };
        let is_extreme = matches!(call.aggregate.kind, Kind::Min | Kind::Max);
        while let Some((_, old)) =
            self.values.pop_front_if(|it| it.0 < position.saturating_sub(back))
        {
            if !is_extreme {
                self.shift(call, &old, -1)?;
            }
        }
        if !value.is_null() {
            while self
                .values
                .pop_back_if(|it| is_extreme && !call.is_better(&it.1, value))
                .is_some()
            {}
            self.values.push_back((position, value.clone()));
        }
        if is_extreme {
            self.total = self.values.front().map(|it| Accumulator::Extreme(it.1.clone()));
        } else if !value.is_null() {
            self.shift(call, value, 1)?;
        }
        Ok(())
    }

    fn result(&self, call: &Call) -> Result<Value> {
        self.total.as_ref().map_or_else(|| call.result(&call.exact()), |total| call.result(total))
    }

    /// Adds a result to each of some rows of one time, whose arguments start at `first`.
    fn work(&mut self, work: &Work, rows: &mut [Row], first: usize, time_ms: i64) -> Result<()> {
        for row in &mut *rows {
            let result = match work {
                Work::Number => {
                    self.rows += 1;
                    Value::Int(self.rows)
                }
                Work::Lag(offset) => {
                    self.values.push_back((0, row[first].clone()));
                    let is_full = self.values.len() > *offset;
                    self.values.pop_front_if(|_| is_full).map_or(row[first + 1].clone(), |it| it.1)
                }
                Work::Aggregate(call, reach) => {
                    self.advance(call, *reach, &row[first], time_ms)?;
                    if let Reach::Range(_) = reach { continue } else { self.result(call)? }
                }
            };
            row.push(result);
        }
        if let Work::Aggregate(call, Reach::Range(_)) = work {
            let result = self.result(call)?;
            rows.iter_mut().for_each(|row| row.push(result.clone()));
        }
        Ok(())
    }
}

struct Functions {
    /// Each with the place of its first argument. Those follow the columns that are carried.
    works: Vec<(Work, usize)>,
    arguments: std::ops::Range<usize>,
}

impl Functions {
    fn run(
        &self,
        memories: ValueState<Vec<Memory>>,
        mut rows: Vec<Row>,
        time_ms: i64,
        context: &mut Context<Value, Row>,
    ) -> Result<()> {
        memories.update(context, |memories| {
            let memories =
                memories.get_or_insert_with(|| vec![Memory::default(); self.works.len()]);
            let mut each = memories.iter_mut().zip(&self.works);
            each.try_for_each(|(memory, (work, first))| {
                memory.work(work, &mut rows, *first, time_ms)
            })
        })??;
        for mut row in rows {
            row.drain(self.arguments.clone());
            context.emit(row);
        }
        Ok(())
    }
}

impl Builder<'_> {
    /// Its rows are the slots `carried`, and then the results.
    pub(super) fn over(
        &mut self,
        over: &Over,
        name: &str,
        carried: &[usize],
    ) -> Result<Stream<Row>> {
        let Over { identity, input, partition, time, calls } = over;
        let (mut slots, mut works) = (carried.to_vec(), Vec::new());
        for (function, arguments, _) in calls {
            let work = match function {
                Function::RowNumber => Work::Number,
                Function::Lag(offset) => Work::Lag(*offset),
                Function::Aggregate(aggregate, reach) => {
                    Work::Aggregate(Call::new(aggregate.clone(), None), *reach)
                }
            };
            works.push((work, slots.len()));
            slots.extend(arguments);
        }
        let functions = Functions { works, arguments: carried.len()..slots.len() };
        let (keys, by_clock) = (partition.len(), input.slots[*time].role == Role::Clock);
        let keyed = Each(move |row: &mut Picked| (row.key(keys), row.row()));
        let time = Some(*time).filter(|_| !by_clock);
        let rows =
            self.select(input, &[&partition[..], &slots].concat(), time, &identity.owner, keyed)?;
        let spec = over.reach_ms().map_or(self.state(name), |ms| {
            let reach = Duration::from_millis(ms as u64 + 1);
            StateSpec::new(name).ttl(if by_clock {
                Ttl::processing_time(reach)
            } else {
                Ttl::event_time(reach)
            })
        });
        if by_clock {
            let mut step: Process<_, (Value, Row), _> =
                rows.group_by_ref(|(key, _)| key).process(name);
            let memories = step.value_state(spec);
            let rows = step.on_record(move |(_, row), context| {
                functions.run(memories, vec![row], context.processing_time(), context)
            });
            return Ok(Stream::clone(&rows));
        }
        let (mut step, peers) = internal::by_time(name, &[rows]);
        let memories = step.value_state(spec);
        waiting::on_time(&mut step, peers, move |rows, time_ms, context| {
            functions.run(memories, rows, time_ms, context)
        });
        Ok(waiting::gather(step, peers, Vec::push))
    }
}
