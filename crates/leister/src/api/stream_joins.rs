//! Joins of a stream with another stream, or with a table, across batches.

use super::changes::WithLate;
use super::process::{Process, step_label};
use super::windows::shared;
use super::{Either, GroupedStream, StateSpec, Stream};
use crate::clock::{MAX_TIME_MS, duration_ms};
use crate::codec::{Data, Key, Record, key};
use crate::operators::joins::as_of::AsOfJoin;
use crate::operators::joins::interval::IntervalJoin;
use std::ops::{Bound, RangeBounds};
use std::time::Duration;

/// How much later than a left record its right partners may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interval {
    pub(super) lower_ms: i64,
    pub(super) upper_ms: i64,
    /// Whether later steps wait for the earlier record of a pair.
    pub(super) holds_back: bool,
}

impl Interval {
    /// From the left record's time to `delay` after it, both included.
    pub fn within(delay: Duration) -> Self {
        Self { lower_ms: 0, upper_ms: duration_ms(delay), holds_back: false }
    }

    /// Any bounds on the right time less the left, such as `-1000..=5000`.
    pub fn between_ms(bounds: impl RangeBounds<i64>) -> Self {
        let limit = |bound: Bound<&i64>, inward: i64| match bound {
            Bound::Included(&ms) => ms,
            Bound::Excluded(ms) => ms.saturating_add(inward),
            Bound::Unbounded => -inward * i64::MAX,
        };
        Self {
            lower_ms: limit(bounds.start_bound(), 1),
            upper_ms: limit(bounds.end_bound(), -1),
            holds_back: false,
        }
    }
}

/// When a stream that is joined with a table begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TableLoad {
    /// In each run, once the table's spouts have been read to their end.
    First,
    /// At once, so early records may find rows missing.
    Alongside,
}

type Joined<K, R, A, B> = WithLate<(K, R), Either<A, B>>;

/// An interval join pairs records that have the same key and whose event times are close. It emits
/// a pair as soon as it has both, with the later time, and keeps a record in the state `name` until
/// the watermark rules out any further partner. A record behind the watermark is late.
impl<K: Key, A: Data> GroupedStream<K, A> {
    /// The pairs within `interval`.
    pub fn interval_join<B: Data>(
        &self,
        name: &str,
        right: &GroupedStream<K, B>,
        interval: Interval,
    ) -> Joined<K, (A, B), A, B> {
        self.within(name, right, interval, [false, false], |a, b| Some((a?.clone(), b?.clone())))
    }

    /// As [`interval_join`](Self::interval_join), and each record of this side that has no partner,
    /// once the watermark rules one out. That moment is then its event time.
    pub fn left_interval_join<B: Data>(
        &self,
        name: &str,
        right: &GroupedStream<K, B>,
        interval: Interval,
    ) -> Joined<K, (A, Option<B>), A, B> {
        self.within(name, right, interval, [true, false], |a, b| Some((a?.clone(), b.cloned())))
    }

    /// As [`left_interval_join`](Self::left_interval_join), for the other side.
    pub fn right_interval_join<B: Data>(
        &self,
        name: &str,
        right: &GroupedStream<K, B>,
        interval: Interval,
    ) -> Joined<K, (Option<A>, B), A, B> {
        self.within(name, right, interval, [false, true], |a, b| Some((a.cloned(), b?.clone())))
    }

    /// As [`left_interval_join`](Self::left_interval_join), for both sides.
    pub fn full_interval_join<B: Data>(
        &self,
        name: &str,
        right: &GroupedStream<K, B>,
        interval: Interval,
    ) -> Joined<K, (Option<A>, Option<B>), A, B> {
        self.within(name, right, interval, [true, true], |a, b| Some((a.cloned(), b.cloned())))
    }

    fn within<B: Data, R: Record>(
        &self,
        name: &str,
        right: &GroupedStream<K, B>,
        Interval { lower_ms, upper_ms, holds_back }: Interval,
        outer: [bool; 2],
        pair: fn(Option<&A>, Option<&B>) -> Option<R>,
    ) -> Joined<K, R, A, B> {
        let mut step = self.process_with(name, right);
        if lower_ms > upper_ms
            || lower_ms.unsigned_abs().max(upper_ms.unsigned_abs()) > 4 * MAX_TIME_MS as u64
        {
            step.refuse(
                "the interval needs both bounds, and the lower must not be above the upper",
            );
        }
        step.need_event_time();
        if holds_back {
            step.time.lag_ms = upper_ms.max(lower_ms.saturating_neg()).saturating_add(1);
        }
        let kind = [["an inner", "a right"], ["a left", "a full"]][usize::from(outer[0])]
            [usize::from(outer[1])];
        (step.meaning, step.exact_timers) =
            (format!("{kind} join from {lower_ms} to {upper_ms} ms"), false);
        let (heads, late) = (step.value_state(name), step.side_output());
        let (more, probes) = (step.own_map("more"), step.own_map("probes"));
        let (first, second) =
            shared(IntervalJoin { lower_ms, upper_ms, outer, pair, heads, more, probes, late });
        step.on_timer(move |timer, context| {
            first.on_timer(timer.time_ms, context).map_err(crate::Error::firm)
        });
        WithLate::new(
            step.on_record(move |record, context| second.on_record(record, context)),
            late,
        )
    }
}

/// A table is a stream of changes: a key with its new row, or with `None` to delete it.
impl<K: Key, T: Data> GroupedStream<K, T> {
    /// Pairs each record with its key's row in `table` as that is now. The rows are the state
    /// `state`, and a batch's changes come before its records.
    pub fn join_latest<V: Data>(
        &self,
        state: impl Into<StateSpec<V>>,
        table: &Stream<(K, Option<V>)>,
        load: TableLoad,
    ) -> Stream<(T, Option<V>)> {
        let spec = state.into();
        let label = step_label(&spec.name);
        let mut step = Process::of_two(&spec.name, &self.with_keys(&label), table);
        if load == TableLoad::First && step.design.senders == 2 {
            table.graph.borrow_mut().load_first(&label, table.node, self.stream.node);
        }
        (step.design.first_sender, step.design.reads_time) = (Some(1), false);
        let rows = step.value_state(spec);
        let joined = step.on_record(move |record, context| match record {
            Either::Left(record) => {
                rows.get(context).map(|row| row.cloned()).map(|row| context.emit((record, row)))
            }
            Either::Right(row) => rows.update(context, |stored| *stored = row),
        });
        joined.output
    }

    /// Pairs each record with its key's row in `table` as that was at the record's event time,
    /// whichever input is read first. A record waits until the watermark of both reaches it.
    pub fn join_as_of<V: Data>(
        &self,
        name: &str,
        table: &Stream<(K, Option<V>)>,
    ) -> WithLate<(T, Option<V>), Either<T, Option<V>>> {
        let mut step = Process::of_two(name, &self.with_keys(&step_label(name)), table);
        step.need_event_time();
        (step.meaning, step.exact_timers) = ("a join as of event time".into(), false);
        step.undoable = false;
        let (current, waiting, late) =
            (step.value_state(name), step.own_value("waiting"), step.side_output());
        step.design.values = vec![waiting.0.index];
        step.design.hints =
            vec![(waiting.0.index, Box::new(|_, time, row| key::extend_row(&time, row)))];
        let (first, second) = shared(AsOfJoin { current, waiting, late });
        step.on_timer(move |timer, context| {
            first.on_timer(timer.time_ms, context).map_err(crate::Error::firm)
        });
        WithLate::new(
            step.on_record(move |record, context| second.on_record(record, context)),
            late,
        )
    }
}
