//! The steps and settings that only SQL uses. They are no part of the public API.

use super::Stream;
use super::keyed::{MapState, Process, StateSpec};
use super::time::{Interval, Windows};
use crate::changelog::shape::RowKind;
use crate::codec::{Data, Key, Record};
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
