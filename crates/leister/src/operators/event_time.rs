//! The steps that give records their time.

use crate::clock::{self, MAX_TIME_MS};
use crate::codec::Record;
use crate::error::{Error, Result};
use crate::runtime::operator::{Chunk, Flow, Operator, records};
use crate::runtime::stamp;
use crate::runtime::watermarks::TimeRules;
use std::marker::PhantomData;
use std::sync::{Arc, Once};

/// As epoch seconds these are the years 2001 to 2096, and as milliseconds a month in 1970.
const LIKE_SECONDS: std::ops::Range<i64> = 1_000_000_000..4_000_000_000;

/// Takes each record's time from the record, and notes the latest for the watermark.
pub(crate) struct EventTime<T, F> {
    pub time_of: Arc<F>,
    pub rules: TimeRules,
    pub warning: Arc<Once>,
    pub records: PhantomData<T>,
}

impl<T, F> EventTime<T, F> {
    #[cold]
    fn refuse(&self, time: i64) -> Error {
        Error::input(match self.rules.max_ahead_ms {
            Some(ms) if time.unsigned_abs() <= MAX_TIME_MS as u64 => {
                format!("the time {} is more than {ms} ms ahead of the clock", clock::show(time))
            }
            _ => format!("the time {time} is not in the years 0 to 9999; give epoch milliseconds"),
        })
    }
}

impl<T: Record, F: Fn(&T) -> i64> Operator for EventTime<T, F> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let records = records::<T>(chunk);
        let limit = self.rules.max_ahead_ms.map(|ms| flow.work.batch.clock_ms as i64 + ms);
        let valid = -MAX_TIME_MS..=limit.unwrap_or(i64::MAX).min(MAX_TIME_MS);
        let mut times = Vec::from_iter(records.iter().map(&*self.time_of));
        let dropped = Vec::from_iter((0..times.len()).filter(|&at| !valid.contains(&times[at])));
        if !dropped.is_empty() {
            dropped.iter().try_for_each(|&at| flow.reject(at, self.refuse(times[at])))?;
            stamp::remove(records, &dropped);
            stamp::remove(&mut times, &dropped);
        }
        if let (Some(plan), Some(latest)) = (&flow.work.plan, times.iter().max()) {
            plan.note_watermark(flow.work.split, latest - self.rules.delay_ms - 1);
        }
        if let Some(&time) = times.first() {
            self.warning.call_once(|| {
                if LIKE_SECONDS.contains(&time) {
                    tracing::warn!(
                        "{}: the time {} looks like seconds; give epoch milliseconds",
                        flow.step,
                        clock::show(time)
                    );
                }
            });
        }
        let before = flow.stamps;
        flow.emit_stamped(records, &|| {
            let mut stamps = stamp::filled(before, times.len() + dropped.len());
            stamp::remove(&mut stamps, &dropped);
            stamps.iter_mut().zip(&times).for_each(|(stamp, &time)| stamp.time = time);
            stamps
        })
    }
}

/// Gives each record the batch's clock reading as its time.
pub(crate) struct ClockTime<T>(pub PhantomData<T>);

impl<T: Record> Operator for ClockTime<T> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (before, count) = (flow.stamps, records::<T>(chunk).len());
        let now = flow.work.batch.clock_ms as i64;
        let stamps = || stamp::filled(before, count).iter().map(|it| it.with_time(now)).collect();
        flow.emit_stamped(chunk, &stamps)
    }
}
