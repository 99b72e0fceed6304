//! What a keyed step's callbacks work with: the current key, its timers, and the outputs.

use super::handles::{Handle, SideOutput};
use super::outbox::{AnyOutbox, Outbox};
use super::states::{AnyBroadcast, AnyState, Kept, downcast};
use crate::changelog::shape::TimeDomain;
use crate::changelog::times::NO_TIME;
use crate::clock::{self, MAX_TIME_MS};
use crate::codec::key::{self, DEFAULT_NAMESPACE};
use crate::codec::{Data, Record};
use crate::error::{Error, Result};
use crate::io::BatchInfo;
use crate::runtime::stamp::Stamp;
use crate::state::{Moment, Quota, Schedule};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::any::Any;

/// A timer that has come due. The context has the key and the namespace that it was set with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timer {
    /// Which kind of time it waited for.
    pub domain: TimeDomain,
    /// The time that it was set for, in epoch milliseconds.
    pub time_ms: i64,
}

/// What lasts from batch to batch in one worker's instance of a keyed step.
#[derive(Default)]
pub(super) struct Holdings {
    pub step: u32,
    pub states: Vec<Box<dyn AnyState>>,
    pub broadcasts: Vec<Box<dyn AnyBroadcast>>,
    pub sides: Vec<Box<dyn AnyOutbox>>,
    /// By domain: event time, then processing time.
    pub schedules: [Option<Schedule>; 2],
    /// The state with a row for each timer that is set, if the step has timers and not only
    /// reminders.
    pub timers: Option<usize>,
    pub horizon: i64,
    pub encore: i64,
}

/// A record that came too late: its stamp, its delay, and the record as JSON if that is wanted.
pub(super) type Late = (Stamp, u64, Option<String>);

/// Whether the end of the input fires the timers that a callback sets.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    /// It is one for a record, or for a timer that the records brought due.
    Horizon,
    /// It is one for a timer that the end of the input fires on its way to the horizon.
    Encore,
    Beyond,
}

/// Where the step is in the batch.
pub(super) struct Scope {
    pub held: Holdings,
    pub batch: BatchInfo,
    pub at: Moment,
    pub watermark: i64,
    pub quota: Quota,
    pub keeps_letters: bool,
    pub late: Vec<Late>,
    /// By key group, so that a replay counts alike at any worker count.
    pub sequences: Vec<u32>,
    /// Bad records that a callback has set aside by itself: why, and the record as JSON.
    pub rejects: Vec<(Error, Option<String>)>,
    pub stamp: Stamp,
    /// The key group, the key and the namespace, and after them whatever was last looked up.
    pub row: Vec<u8>,
    pub key_end: usize,
    pub namespace_end: usize,
    pub reach: Reach,
}

impl Scope {
    #[inline]
    pub fn check(&self, handle: Handle) -> Result<usize> {
        match handle.step == self.held.step {
            true => Ok(handle.index),
            false => Err(Error::usage(
                "a state or side output belongs to the step that declared it; to use it elsewhere, \
                 read its stream",
            )),
        }
    }

    /// A state, with the row of the current key and namespace in a value state.
    #[inline]
    pub fn value<V: 'static>(&mut self, handle: Handle) -> Result<(&mut Kept<V>, &[u8], &Moment)> {
        let index = self.check(handle)?;
        let row = value_row(&self.row[..self.namespace_end], self.key_end);
        Ok((downcast(&mut *self.held.states[index]), row, &self.at))
    }

    /// A state, with the current key and namespace and, after them, `entry`.
    #[inline]
    pub fn entry<V: 'static>(
        &mut self,
        handle: Handle,
        entry: Option<&(impl Serialize + ?Sized)>,
    ) -> Result<(&mut Kept<V>, &[u8], &Moment)> {
        let index = self.check(handle)?;
        self.row.truncate(self.namespace_end);
        entry.map_or(Ok(()), |entry| key::extend_row(entry, &mut self.row))?;
        Ok((downcast(&mut *self.held.states[index]), &self.row, &self.at))
    }

    /// Sets or deletes the row of a timer, and says whether there was one.
    pub fn put_timer(&mut self, timer: Timer, is_set: bool) -> Result<bool> {
        let index = self.held.timers.ok_or_else(|| {
            Error::usage("the step sets a timer, and has no callback for it; give it on_timer")
        })?;
        let handle = Handle { step: self.held.step, index };
        let (state, row, at) = self.entry::<()>(handle, Some(&(timer.domain, timer.time_ms)))?;
        let was_set = state.rows.get(row, at)?.is_some();
        if was_set != is_set {
            state.rows.update(row, at, |row| *row = is_set.then_some(()))?;
        }
        Ok(was_set)
    }
}

/// A value state leaves the default namespace out, so that its rows are those of an aggregate.
#[inline]
pub(super) fn value_row(row: &[u8], key_end: usize) -> &[u8] {
    if row[key_end..] == *DEFAULT_NAMESPACE { &row[..key_end] } else { row }
}

/// A callback's view of its step, for one key of type `K`. The step emits records of type `U`.
///
/// Times are in epoch milliseconds.
pub struct Context<'a, K, U> {
    pub(super) key: &'a K,
    pub(super) scope: &'a mut Scope,
    pub(super) out: &'a mut Outbox<U>,
}

impl<K, U> Context<'_, K, U> {
    /// The key of the record or timer.
    pub fn key(&self) -> &K {
        self.key
    }

    /// The event time of the record, or of an event-time timer. What is emitted has it too.
    pub fn timestamp(&self) -> Option<i64> {
        Some(self.scope.stamp.time).filter(|&time| time != NO_TIME)
    }

    /// How far event time has come, once there is a watermark.
    pub fn watermark(&self) -> Option<i64> {
        Some(self.scope.watermark).filter(|&time| time != NO_TIME)
    }

    /// The batch's clock reading.
    pub fn processing_time(&self) -> i64 {
        self.scope.at.clock_ms
    }

    /// Which batch this is.
    pub fn batch(&self) -> BatchInfo {
        self.scope.batch
    }

    /// Emits a record.
    #[inline]
    pub fn emit(&mut self, record: U) {
        self.out.push(record, self.scope.stamp);
    }

    /// Emits a record to a side output.
    pub fn emit_to<S: Record>(&mut self, side: SideOutput<S>, record: S) -> Result<()> {
        let index = self.scope.check(side.0)?;
        let outbox = &mut *self.scope.held.sides[index] as &mut dyn Any;
        let outbox: &mut Outbox<S> = outbox.downcast_mut().expect("a handle has its output's type");
        outbox.push(record, self.scope.stamp);
        Ok(())
    }

    /// Scopes all states and timers to a namespace of the key, for the rest of this callback. A
    /// record starts in the default namespace, `()`.
    #[inline]
    pub fn set_namespace(&mut self, namespace: &(impl Serialize + ?Sized)) -> Result<()> {
        let Scope { row, key_end, namespace_end, .. } = &mut *self.scope;
        row.truncate(*key_end);
        let written = key::extend_row(namespace, row);
        if written.is_err() {
            row.splice(*key_end.., DEFAULT_NAMESPACE.iter().copied());
        }
        *namespace_end = row.len();
        written
    }

    /// The current namespace.
    pub fn namespace<N: DeserializeOwned>(&self) -> Result<N> {
        key::read(&mut &self.scope.row[self.scope.key_end..self.scope.namespace_end])
    }

    /// Sets a timer for the current key and namespace. Setting one twice does nothing.
    pub fn set_timer(&mut self, domain: TimeDomain, time_ms: i64) -> Result<()> {
        if time_ms.unsigned_abs() > 16 * MAX_TIME_MS as u64 {
            return Err(Error::input(format!(
                "{time_ms} is no time for a timer; give epoch milliseconds"
            )));
        }
        if !self.scope.put_timer(Timer { domain, time_ms }, true)? {
            self.remind(domain, time_ms)?;
        }
        match (domain, self.scope.reach) {
            (TimeDomain::Event, Reach::Horizon) => self.open_until(time_ms),
            (TimeDomain::Event, Reach::Encore) => {
                self.scope.held.encore = self.scope.held.encore.max(time_ms)
            }
            _ => {}
        }
        Ok(())
    }

    /// Deletes a timer of the current key and namespace, if there is one.
    pub fn delete_timer(&mut self, domain: TimeDomain, time_ms: i64) -> Result<()> {
        self.scope.put_timer(Timer { domain, time_ms }, false).map(drop)
    }

    /// A timer with no row of its own, which is cheaper. It cannot be deleted and may come twice.
    #[inline]
    pub(crate) fn remind(&mut self, domain: TimeDomain, time_ms: i64) -> Result<()> {
        let Scope { held, row, namespace_end, .. } = &mut *self.scope;
        let schedule = held.schedules[domain as usize].as_mut().ok_or_else(no_event_time)?;
        schedule.add(time_ms, &row[..*namespace_end]);
        Ok(())
    }

    /// Has the end of the input move the watermark at least this far.
    #[inline]
    pub(crate) fn open_until(&mut self, time_ms: i64) {
        self.scope.held.horizon = self.scope.held.horizon.max(time_ms);
    }

    /// The record's event time, and the watermark.
    #[inline]
    pub(crate) fn times(&self) -> Result<(i64, i64)> {
        Ok((self.timestamp().ok_or_else(no_event_time)?, self.scope.watermark))
    }

    #[inline]
    pub(crate) fn emit_at(&mut self, time_ms: i64, record: U) {
        self.out.push(record, self.scope.stamp.with_time(time_ms));
    }

    /// Counts a late record, and passes it to its stream and to the dead letters.
    pub(crate) fn late<L: Data>(&mut self, side: SideOutput<L>, record: L) -> Result<()> {
        let Scope { stamp, watermark, keeps_letters, .. } = *self.scope;
        let json = keeps_letters.then(|| serde_json::to_string(&record).ok()).flatten();
        self.scope.late.push((stamp, watermark.abs_diff(stamp.time), json));
        self.emit_to(side, record)
    }

    /// Takes one unit of the key group's quota, unless the rest must wait for the next batch.
    pub(crate) fn spend(&mut self) -> bool {
        self.scope.quota.spend(&self.scope.row)
    }

    /// A number that is greater than all that this key has been given before.
    pub(crate) fn sequence(&mut self) -> u128 {
        let count = &mut self.scope.sequences[usize::from(key::group_in(&self.scope.row))];
        *count += 1;
        u128::from(self.scope.batch.txid) << 32 | u128::from(*count)
    }

    pub(crate) fn keeps_letters(&self) -> bool {
        self.scope.keeps_letters
    }

    /// Makes a dead letter of a record that was kept in state, if `error` allows that.
    pub(crate) fn set_aside(&mut self, error: Error, record: &impl Serialize) -> Result<()> {
        if !error.can_be_set_aside() {
            return Err(error);
        }
        self.scope.rejects.push((error, serde_json::to_string(record).ok()));
        Ok(())
    }
}

#[cold]
pub(crate) fn no_event_time() -> Error {
    Error::usage(
        "the record has no event time; call event_time on the stream of each spout before this \
         step, and note that aggregates of a batch and changes of a state have none",
    )
}

pub(super) fn describe_late(stamp: Stamp, delay_ms: u64) -> String {
    format!("late: its time, {}, was {delay_ms} ms behind the watermark", clock::show(stamp.time))
}
