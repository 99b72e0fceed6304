//! The steps and settings that only SQL uses. They are no part of the public API.

use super::keyed::{Context, MapState, Process, SideOutput, StateSpec, TimeDomain, ValueState};
use super::time::{Interval, Windows};
use super::{Stream, Topology};
use crate::changelog::shape::RowKind;
use crate::codec::{Data, Key, Record, key};
use crate::error::Result;
use crate::operators::chunks::{MapChunks, Mapped};
use std::sync::Arc;

/// Gives `function` the records a chunk at a time. It may change them only if it `takes` them.
/// Errors call the step `name`.
pub fn map_chunks<T: Record, U: Record>(
    stream: &Stream<T>,
    name: &str,
    takes: bool,
    function: impl Fn(&mut Vec<T>, &mut Mapped<U>) + Send + Sync + 'static,
) -> Stream<U> {
    let function = Arc::new(function);
    stream.step(name, move |_| {
        Ok(MapChunks::<T, U> { function: function.clone(), takes, spare: Default::default() })
    })
}

/// Runs `build`, whose steps stand for SQL and not for the lines of Rust that add them.
pub fn generate<T>(topology: &Topology, build: impl FnOnce() -> T) -> T {
    topology.graph.borrow_mut().is_generated = true;
    (build(), topology.graph.borrow_mut().is_generated = false).0
}

/// Notes that a state is one of the job's outputs.
pub fn note_view(topology: &Topology, state: &str) {
    topology.graph.borrow_mut().parts.views.push(state.to_owned());
}

/// The same step, which has no use for event time, and whose rows are refused if `meaning` changes.
pub fn timeless<K, T, U>(mut step: Process<K, T, U>, meaning: &str) -> Process<K, T, U> {
    (step.design.reads_time, step.meaning) = (false, meaning.to_owned());
    step
}

/// Declares a map state whose name is its step's, a `.` and more, so that it is dropped with that.
pub fn part_of_step<K: Key, T: Data, U: Record, E: Key, V: Data>(
    step: &mut Process<K, T, U>,
    spec: StateSpec<V>,
) -> MapState<E, V> {
    MapState(step.keep::<E, V>(spec, RowKind::Map, None), std::marker::PhantomData)
}

/// The same interval, for a join whose results may be given the time of either of their records.
pub fn holding_back(interval: Interval) -> Interval {
    Interval { holds_back: true, ..interval }
}

/// The same windows on the wall clock of a time zone, in which their bounds are then given.
pub fn on_wall_clock(windows: Windows, zone: jiff::tz::TimeZone) -> Windows {
    Windows { wall_clock: Some(zone), ..windows }
}

/// A step that is called once for each key of a batch, with all its records in order. It has no
/// event time, its timers are [reminders](Machinery::remind), and it cannot take a callback back.
pub fn by_batch<K: Key, T: Data, U: Record>(
    name: &str,
    inputs: &[Stream<(K, T)>],
) -> Process<K, Vec<T>, U> {
    let mut step = Process::gathering(name, inputs);
    (step.time.spouts, step.time.upstream) = Default::default();
    (step.design.reads_time, step.exact_timers, step.undoable) = (false, false, false);
    step
}

/// A step with a state in which records wait, each in the namespace of its event time. Its timers
/// are [reminders](Machinery::remind), and it cannot take a callback back.
pub fn by_time<K: Key, T: Data, U: Record, W: Data>(
    name: &str,
    inputs: &[Stream<(K, T)>],
) -> (Process<K, T, U>, ValueState<W>) {
    let mut step = Process::named(name, inputs);
    step.need_event_time();
    (step.exact_timers, step.undoable) = (false, false);
    let waiting = step.own_value("waiting");
    step.design.hints =
        vec![(waiting.0.index, Box::new(|_, time, row| key::extend_row(&time, row)))];
    (step, waiting)
}

/// What the built-in steps can do beyond a job's own.
pub trait Machinery {
    /// A timer with no row of its own. It cannot be deleted, and may come twice.
    fn remind(&mut self, domain: TimeDomain, time_ms: i64) -> Result<()>;
    /// Has the end of the input move the watermark at least this far.
    fn open_until(&mut self, time_ms: i64);
    /// The record's event time, and the watermark.
    fn times(&self) -> Result<(i64, i64)>;
    /// Counts a late record, and passes it to `side` and to the dead letters.
    fn late<L: Data>(&mut self, side: SideOutput<L>, record: L) -> Result<()>;
    /// Takes one unit of the key group's quota, unless the rest must wait for the next batch.
    fn spend(&mut self) -> bool;
}

impl<K, U> Machinery for Context<'_, K, U> {
    fn remind(&mut self, domain: TimeDomain, time_ms: i64) -> Result<()> {
        Context::remind(self, domain, time_ms)
    }

    fn open_until(&mut self, time_ms: i64) {
        Context::open_until(self, time_ms);
    }

    fn times(&self) -> Result<(i64, i64)> {
        Context::times(self)
    }

    fn late<L: Data>(&mut self, side: SideOutput<L>, record: L) -> Result<()> {
        Context::late(self, side, record)
    }

    #[inline]
    fn spend(&mut self) -> bool {
        Context::spend(self)
    }
}
