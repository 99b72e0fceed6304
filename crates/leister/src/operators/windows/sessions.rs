//! Session windows. A key's open sessions share one row.
//!
//! A record exactly one gap after another joins its session, so a session fires when the watermark
//! reaches its end, and not a millisecond before as other windows do.

use super::fold::Fold;
use super::{Firing, Out, Window};
use crate::changelog::shape::TimeDomain::Event;
use crate::codec::{Data, Key};
use crate::error::{Error, Result};
use crate::operators::keyed::ValueState;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct OpenSessions<V> {
    /// In order. Those that have fired come first.
    sessions: VecDeque<Session<V>>,
    /// The one reminder that counts.
    wake: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session<V> {
    start: i64,
    end: i64,
    value: Option<V>,
    fired: bool,
}

pub(crate) struct Sessions<T, F: Fold<T>> {
    pub firing: Firing<T, F>,
    pub gap_ms: i64,
    pub open: ValueState<OpenSessions<F::Value>>,
}

impl<V: Clone> Session<V> {
    fn fire(&mut self, purge: bool) -> Option<(Window, V)> {
        self.fired = true;
        let value = if purge { self.value.take() } else { self.value.clone() };
        Some((Window { start: self.start, end: self.end }, value?))
    }

    fn next_time(&self, lateness_ms: i64) -> i64 {
        self.end + if self.fired { lateness_ms } else { 0 }
    }
}

impl<T: Data, F: Fold<T>> Sessions<T, F> {
    pub fn on_record<K: Key>(&self, record: T, context: &mut Out<K, T, F>) -> Result<()> {
        let (Firing { fold, lateness_ms, purge, late }, (time, watermark)) =
            (&self.firing, context.times()?);
        let (at, own_end) = ((time, context.batch()), time + self.gap_ms);
        let touched = |sessions: &VecDeque<Session<F::Value>>| {
            sessions.partition_point(|it| it.end < time)
                ..sessions.partition_point(|it| it.start <= own_end)
        };
        let merged_end = self
            .open
            .get(context)?
            .and_then(|open| Some(open.sessions.range(touched(&open.sessions)).next_back()?.end));
        let end = merged_end.map_or(own_end, |end| end.max(own_end));
        if end + lateness_ms <= watermark {
            return context.late(*late, record);
        }

        // The row is not copied for dead letters, so a bad record must fail before it is changed.
        let mut alone = None;
        if context.keeps_letters() {
            fold.add(&mut alone, &record, at)?;
        }
        let (result, wake) = self.open.update(context, |open| {
            let open = open
                .get_or_insert_with(|| OpenSessions { sessions: VecDeque::new(), wake: i64::MAX });
            let places = touched(&open.sessions);
            let mut merged = Session { start: time, end, value: None, fired: false };
            for session in open.sessions.drain(places.clone()) {
                merged.start = merged.start.min(session.start);
                session
                    .value
                    .map_or(Ok(()), |value| fold.merge(&mut merged.value, value))
                    .map_err(Error::firm)?;
            }
            match alone {
                Some(alone) => fold.merge(&mut merged.value, alone).map_err(Error::firm)?,
                None => fold.add(&mut merged.value, &record, at)?,
            }
            let result = (end <= watermark).then(|| merged.fire(*purge)).flatten();
            let wake = Some(merged.next_time(*lateness_ms)).filter(|&wake| wake < open.wake);
            open.wake = wake.unwrap_or(open.wake);
            open.sessions.insert(places.start, merged);
            Ok::<_, Error>((result, wake))
        })??;
        context.open_until(end + lateness_ms);
        wake.map_or(Ok(()), |wake| context.remind(Event, wake))?;
        result
            .map_or(Ok(()), |(window, value)| self.firing.emit(window, value, context))
            .map_err(Error::firm)
    }

    pub fn on_timer<K: Key>(&self, time: i64, context: &mut Out<K, T, F>) -> Result<()> {
        if self.open.get(context)?.is_none_or(|open| open.wake != time) {
            return Ok(());
        }
        let (Firing { lateness_ms, purge, .. }, mut results) = (&self.firing, Vec::new());
        let wake = self.open.update(context, |row| {
            let OpenSessions { sessions, wake } = row.as_mut()?;
            let ended = sessions.iter_mut().take_while(|it| it.end <= time).filter(|it| !it.fired);
            results.extend(ended.filter_map(|it| it.fire(*purge || *lateness_ms == 0)));
            while sessions.pop_front_if(|it| it.end + lateness_ms <= time).is_some() {}
            let first = sessions.front().into_iter().chain(sessions.iter().find(|it| !it.fired));
            let next = first.map(|it| it.next_time(*lateness_ms)).min();
            match next {
                Some(next) => *wake = next,
                None => *row = None,
            }
            next
        })?;
        wake.map_or(Ok(()), |wake| context.remind(Event, wake))?;
        results.into_iter().try_for_each(|(window, value)| self.firing.emit(window, value, context))
    }
}
