//! One worker's pass through one batch of a keyed step: its records, and then its timers.

use super::context::{Context, Holdings, Reach, Scope, Timer, describe_late, value_row};
use super::outbox::{AnyOutbox, Outbox};
use super::{Arrival, BLOCK, Design, OnRecord, OnTimer};
use crate::changelog::shape::TimeDomain;
use crate::changelog::times::NO_TIME;
use crate::codec::key::{self, DEFAULT_NAMESPACE, GROUP_BYTES};
use crate::codec::{Data, Key, Record, short};
use crate::error::Result;
use crate::io::CHUNK_RECORDS;
use crate::runtime::letters::Reject;
use crate::runtime::operator::Flow;
use crate::runtime::stamp::Stamp;
use crate::state::{Due, Moment, Quota};
use serde::Serialize;

/// Rows, one after another.
#[derive(Default)]
struct Packed {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Packed {
    fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    #[inline]
    fn push(&mut self, row: &[u8]) {
        short::append(row, &mut self.bytes);
        self.ends.push(self.bytes.len());
    }

    /// Replaces the rows with those of some keys. Their groups come last, since bytes that were
    /// written one by one are slow to read straight away.
    fn fill<'k, K: Key>(&mut self, keys: impl Iterator<Item = &'k K>) -> Result<()> {
        self.clear();
        for key in keys {
            self.bytes.extend_from_slice(&[0; GROUP_BYTES]);
            key::write(key, &mut self.bytes)?;
            self.ends.push(self.bytes.len());
        }
        let mut start = 0;
        for &end in &self.ends {
            key::set_group(&mut self.bytes[std::mem::replace(&mut start, end)..end]);
        }
        Ok(())
    }

    #[inline]
    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }
}

pub(super) struct Pass<'a, 'f, K, T, U> {
    design: &'a Design<K, T, U>,
    scope: Scope,
    out: Outbox<U>,
    flow: &'a mut Flow<'f>,
    /// Whether anything but the main output must hear of the end of each callback.
    must_settle: bool,
}

impl<'a, 'f, K: Key, T: Data, U: Record> Pass<'a, 'f, K, T, U> {
    pub fn new(
        design: &'a Design<K, T, U>,
        held: Holdings,
        at: Moment,
        quota: Quota,
        flow: &'a mut Flow<'f>,
    ) -> Self {
        let keeps_letters = flow.work.keeps_letters;
        let scope = Scope {
            held,
            batch: flow.work.batch,
            watermark: at.event_ms,
            at,
            quota,
            keeps_letters,
            late: Vec::new(),
            sequences: vec![0; key::KEY_GROUPS.into()],
            rejects: Vec::new(),
            stamp: Stamp::NONE,
            row: Vec::new(),
            key_end: 0,
            namespace_end: 0,
            reach: Reach::Horizon,
        };
        Self {
            design,
            scope,
            out: Outbox::new(0),
            flow,
            must_settle: keeps_letters || design.has_ttl,
        }
    }

    /// Reads, in one go, the rows that the records are expected to need and the cache lacks.
    pub fn load_rows(&mut self, arrived: &[Arrival<K, T>]) -> Result<()> {
        let Scope { held, row, at, .. } = &mut self.scope;
        for (state, hint) in &self.design.hints {
            let state = &mut held.states[*state];
            if state.is_complete() {
                continue;
            }
            for ((key, record), stamp) in
                arrived.iter().flat_map(|(_, all, stamps)| all.iter().zip(stamps))
            {
                // The callback meets any error again, and then its record can be named.
                if key::write_row(key, row).and_then(|_| hint(record, stamp.time, row)).is_ok() {
                    state.expect(row);
                }
            }
            state.load(&at.view)?;
        }
        Ok(())
    }

    pub fn take_records(
        &mut self,
        on_record: &OnRecord<K, T, U>,
        records: Vec<(K, T)>,
        stamps: &[Stamp],
    ) -> Result<()> {
        let (mut records, mut keys, mut hinted) =
            (records.into_iter(), Packed::default(), Packed::default());
        for stamps in stamps.chunks(BLOCK) {
            let block = &records.as_slice()[..stamps.len()];
            keys.fill(block.iter().map(|(key, _)| key))?;
            for (state, hint) in &self.design.hints {
                hinted.clear();
                for (index, ((_, record), stamp)) in block.iter().zip(stamps).enumerate() {
                    // Any failure only costs a prefetch.
                    short::append(keys.get(index), &mut hinted.bytes);
                    let _ = hint(record, stamp.time, &mut hinted.bytes);
                    hinted.ends.push(hinted.bytes.len());
                }
                self.scope.held.states[*state].prefetch(&hinted.bytes, &hinted.ends);
            }
            for (index, (&stamp, (key, record))) in stamps.iter().zip(&mut records).enumerate() {
                let scope = &mut self.scope;
                scope.row.clear();
                short::append(keys.get(index), &mut scope.row);
                scope.key_end = scope.row.len();
                scope.row.extend_from_slice(DEFAULT_NAMESPACE);
                (scope.namespace_end, scope.stamp) = (scope.row.len(), stamp);
                scope.at.event_ms = scope.watermark.max(stamp.time);
                let copy = scope.keeps_letters.then(|| record.clone());
                let result =
                    on_record(record, &mut Context { key: &key, scope, out: &mut self.out });
                self.conclude(result, &copy)?;
            }
        }
        Ok(())
    }

    /// Ends a callback. What a failed one did is taken back, if `subject` can be a dead letter.
    #[inline]
    fn conclude(&mut self, result: Result<()>, subject: &impl Serialize) -> Result<()> {
        let (keep, Scope { held, at, stamp, .. }) = (result.is_ok(), &mut self.scope);
        if let Err(error) = result {
            if !self.flow.work.keeps_letters || !error.can_be_set_aside() {
                return Err(error.for_record(0).trace(|_| stamp.origin()));
            }
            let (step, record) = (self.flow.step.clone(), serde_json::to_string(subject).ok());
            self.flow.work.set_aside(Reject {
                stamp: *stamp,
                step,
                reason: error.to_string(),
                record,
            });
        }
        if self.must_settle {
            held.states.iter_mut().try_for_each(|state| state.settle(keep, at))?;
            held.sides.iter_mut().for_each(|side| side.settle(keep));
            self.out.settle(keep);
        }
        if self.out.is_full() { self.pass_on(CHUNK_RECORDS) } else { Ok(()) }
    }

    fn pass_on(&mut self, at_least: usize) -> Result<()> {
        self.out.pass_on(at_least, self.flow)?;
        self.scope.held.sides.iter_mut().try_for_each(|side| side.pass_on(at_least, self.flow))
    }

    /// Fires what is due at `watermark` and at the batch's clock reading, as far as the quota goes.
    /// The records have `reached` some time, and have opened timers up to `horizon`.
    pub fn fire_timers(&mut self, watermark: i64, reached: i64, horizon: i64) -> Result<()> {
        let Some(on_timer) = &self.design.on_timer else { return Ok(()) };
        let clock_ms = self.scope.at.clock_ms;
        self.scope.watermark = watermark;
        for (domain, until) in [(TimeDomain::Event, watermark), (TimeDomain::Processing, clock_ms)]
        {
            let Scope { held, quota, at, .. } = &mut self.scope;
            let Some(schedule) = &mut held.schedules[domain as usize] else { continue };
            schedule.begin_pass(until, quota, &at.view)?;
            self.load_timer_rows(domain)?;
            for fired in 0usize.. {
                if fired % BLOCK == 0 {
                    self.prefetch_timer_rows(domain);
                }
                let Scope { held, quota, at, stamp, .. } = &mut self.scope;
                let Some(due) =
                    held.schedules[domain as usize].as_mut().and_then(|it| it.next(quota))
                else {
                    break;
                };
                (*stamp, at.event_ms) = match domain {
                    TimeDomain::Event => (Stamp::at(due.time), due.time),
                    TimeDomain::Processing => (Stamp::at(NO_TIME), watermark),
                };
                self.scope.reach = match due.time {
                    time if time <= reached || domain == TimeDomain::Processing => Reach::Horizon,
                    time if time <= horizon => Reach::Encore,
                    _ => Reach::Beyond,
                };
                self.fire(on_timer, Timer { domain, time_ms: due.time }, &due.row)?;
            }
        }
        Ok(())
    }

    fn load_timer_rows(&mut self, domain: TimeDomain) -> Result<()> {
        let Scope { held: Holdings { states, schedules, timers, .. }, row, at, .. } =
            &mut self.scope;
        let upcoming = || schedules[domain as usize].iter().flat_map(|it| it.upcoming());
        for &index in self.design.values.iter().chain(&*timers) {
            for due in upcoming().take(if states[index].is_complete() { 0 } else { usize::MAX }) {
                if Some(index) == *timers {
                    due.row[..].clone_into(row);
                    key::write(&(domain, due.time), row)?;
                    states[index].expect(row);
                } else {
                    states[index].expect(likely_value_row(due));
                }
            }
            states[index].load(&at.view)?;
        }
        Ok(())
    }

    fn prefetch_timer_rows(&self, domain: TimeDomain) {
        let (Holdings { states, schedules, .. }, mut rows) = (&self.scope.held, Packed::default());
        let upcoming = schedules[domain as usize].iter().flat_map(|it| it.upcoming());
        upcoming.take(BLOCK).for_each(|due| rows.push(likely_value_row(due)));
        self.design
            .values
            .iter()
            .for_each(|&index| states[index].prefetch(&rows.bytes, &rows.ends));
    }

    fn fire(&mut self, on_timer: &OnTimer<K, U>, timer: Timer, row: &[u8]) -> Result<()> {
        let (scope, mut rest) = (&mut self.scope, &row[GROUP_BYTES..]);
        let key: K = key::read(&mut rest)?;
        scope.row.clear();
        short::append(row, &mut scope.row);
        (scope.key_end, scope.namespace_end) = (row.len() - rest.len(), row.len());
        if let Some(timers) = scope.held.timers {
            let was_set = scope.put_timer(timer, false)?;
            // It is gone even if its callback fails.
            scope.held.states[timers].settle(true, &scope.at)?;
            if !was_set {
                return Ok(());
            }
        }
        let result = on_timer(timer, &mut Context { key: &key, scope, out: &mut self.out });
        let result = result.map_err(|error| {
            let key = serde_json::to_string(&key).unwrap_or_default();
            error.at(format_args!("the timer of the key {key} at {}", timer.time_ms))
        });
        self.conclude(result, &key)
    }

    /// Passes on what is left, and accounts for the late records.
    pub fn end(mut self) -> Result<Holdings> {
        self.pass_on(1)?;
        let work = &mut *self.flow.work;
        for (stamp, delay_ms, record) in self.scope.late {
            work.count_late(stamp, delay_ms);
            if work.keeps_letters {
                let (step, reason) = (self.flow.step.clone(), describe_late(stamp, delay_ms));
                work.rejects.push(Reject { stamp, step, reason, record });
            }
        }
        for (error, record) in self.scope.rejects {
            let (step, reason) = (self.flow.step.clone(), error.to_string());
            work.set_aside(Reject { stamp: Stamp::NONE, step, reason, record });
        }
        Ok(self.scope.held)
    }
}

/// A namespace that only ends like the default one gives a wrong guess, which does no harm.
fn likely_value_row(due: &Due) -> &[u8] {
    value_row(&due.row, due.row.len() - DEFAULT_NAMESPACE.len())
}
