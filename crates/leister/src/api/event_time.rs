//! Giving a spout's records their event time.

use super::Stream;
use super::stream::label;
use crate::clock::duration_ms;
use crate::codec::Record;
use crate::operators::event_time::EventTime;
use crate::runtime::watermarks::TimeRules;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

/// How a spout's watermark follows its records.
///
/// Each partition has a watermark: its latest time, less the delay and 1 ms. A step goes by the
/// least of those that feed it and are not idle or, if all are idle, by the greatest.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Watermarks(TimeRules);

impl Watermarks {
    /// For records that are at most `delay` older than the latest before them in their partition.
    pub fn delayed_by(delay: Duration) -> Self {
        let delay_ms = duration_ms(delay);
        Self(TimeRules { delay_ms, idle_ms: Some(10_000), quiet_ms: None, max_ahead_ms: None })
    }

    /// How long a partition may have no input before it stops holding the watermark back. The
    /// default is 10 s. One with unread input is never idle.
    pub fn idle_after(self, silence: Duration) -> Self {
        Self(TimeRules { idle_ms: Some(duration_ms(silence)), ..self.0 })
    }

    /// Waits for every partition, however long it is silent.
    pub fn never_idle(self) -> Self {
        Self(TimeRules { idle_ms: None, ..self.0 })
    }

    /// Once the whole spout has had no input for `silence`, lets event time run on with the clock
    /// from its last record, so that the last windows close. Records that were only held up are
    /// then late.
    pub fn advance_when_quiet(self, silence: Duration) -> Self {
        Self(TimeRules { quiet_ms: Some(duration_ms(silence)), ..self.0 })
    }

    /// Takes a record whose time is more than `skew` ahead of the clock for a bad one, so that it
    /// cannot make all that follow it late.
    pub fn max_ahead(self, skew: Duration) -> Self {
        Self(TimeRules { max_ahead_ms: Some(duration_ms(skew)), ..self.0 })
    }
}

impl<T: Record> Stream<T> {
    /// Gives each record the event time that `time_ms` finds in it, in epoch milliseconds. What
    /// later steps make of a record keeps that time.
    ///
    /// It comes once for a spout, before any repartitioning or aggregate.
    #[track_caller]
    pub fn event_time(
        &self,
        watermarks: Watermarks,
        time_ms: impl Fn(&T) -> i64 + Send + Sync + 'static,
    ) -> Self {
        let (time_of, rules) = (Arc::new(time_ms), watermarks.0);
        let warning = Arc::new(std::sync::Once::new());
        let timed = self.step(&label("event_time"), move |_| {
            Ok(EventTime {
                time_of: time_of.clone(),
                rules,
                warning: warning.clone(),
                records: PhantomData::<T>,
            })
        });
        self.graph.borrow_mut().add_event_time(timed.node, rules);
        timed
    }
}
