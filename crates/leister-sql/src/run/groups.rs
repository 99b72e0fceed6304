//! Running `GROUP BY`, with a window or without.

use super::Builder;
use super::accumulators::{Accumulator, Accumulators, Calls, Keyed};
use crate::data::types::{self, Type};
use crate::data::{Row, Value, time};
use crate::functions::windows::Shape;
use crate::plan::relation::{Change, Groups, Role, Windowing};
use jiff::tz::TimeZone;
use leister::keyed::{StateSpec, Ttl};
use leister::time::Windows;
use leister::{Data, GroupedStream, Result, Stream, internal};
use std::time::Duration;

impl Builder<'_> {
    pub(super) fn groups(&mut self, groups: &Groups, name: &str) -> Result<Stream<Row>> {
        let Groups { identity, input, keys, calls, window, .. } = groups;
        let (keys, calls) = (*keys, Calls::new(calls));
        let time = window
            .as_ref()
            .map(|it| it.time)
            .filter(|&slot| input.slots[slot].role == Role::EventTime);
        let keyed = self.select(input, &input.output, time, &identity.owner, move |row| {
            (row.key(keys), row.collect())
        })?;
        let grouped = keyed.group_by_ref(|(key, _): &Keyed| key);
        Ok(match window {
            Some(window) => {
                let ty = &input.slots[window.time].ty;
                let zone = if time::is_instant(ty) {
                    self.plan.settings.zone.clone()
                } else {
                    TimeZone::UTC
                };
                in_windows(&grouped, name, calls, keys, window, time.is_none(), zone)
                    .named(&identity.owner)
            }
            None => self.updating(&grouped, name, calls, keys),
        })
    }

    fn state<V: Data>(&self, name: &str) -> StateSpec<V> {
        match self.plan.settings.state_ttl {
            Duration::ZERO => StateSpec::new(name),
            ttl => StateSpec::new(name).ttl(Ttl::processing_time(ttl)),
        }
    }

    /// A batch's rows are combined first, so each group changes once in a batch at most. Each value
    /// that a `DISTINCT` has seen is a row of its own.
    fn updating(
        &self,
        grouped: &GroupedStream<Value, Keyed>,
        name: &str,
        calls: Calls,
        keys: usize,
    ) -> Stream<Row> {
        let partial = grouped.aggregate(calls.clone());
        let mut step =
            internal::timeless(partial.group_by_ref(|(key, _)| key).process::<Row>(name), "");
        let totals = step.value_state(self.state::<Accumulators>(name));
        let has_distinct = leister::aggregate::Combiner::<Keyed>::zero(&calls)
            .iter()
            .any(|it| matches!(it, Accumulator::Distinct(_)));
        let seen = has_distinct.then(|| {
            internal::part_of_step::<_, _, _, (usize, Value), ()>(
                &mut step,
                self.state(&format!("{name}.distinct")),
            )
        });
        let changes = step.on_record(move |(key, mut partials), context| {
            for (at, (call, partial)) in calls.0.iter().zip(&mut partials).enumerate() {
                if let (Some(seen), Accumulator::Distinct(values)) = (seen, &mut *partial) {
                    let values = std::mem::take(&mut **values);
                    *partial = call.plain();
                    for entry in values.into_iter().map(|value| (at, value)) {
                        if seen.update(context, &entry, |known| known.replace(()).is_none())? {
                            call.add(partial, &entry.1)?;
                        }
                    }
                }
            }
            let row = |accumulators: &Accumulators| {
                let mut row = Row::from(key.key_parts(keys));
                calls.results(accumulators, &mut row).map(|()| row)
            };
            let (before, after) = totals.update(context, |total| match total {
                None => Ok::<_, leister::Error>((None, row(total.insert(partials))?)),
                Some(total) => {
                    let before = row(total)?;
                    leister::aggregate::Combiner::<Keyed>::combine(&calls, total, partials)?;
                    Ok((Some(before), row(total)?))
                }
            })??;
            let mut emit = |mut row: Row, change: Change| {
                row.push(change.into());
                context.emit(row);
            };
            match before {
                None => emit(after, Change::Insert),
                Some(before) if before != after => {
                    [(before, Change::Before), (after, Change::After)]
                        .into_iter()
                        .for_each(|(row, change)| emit(row, change))
                }
                Some(_) => {}
            }
            Ok(())
        });
        Stream::clone(&changes)
    }
}

fn in_windows(
    grouped: &GroupedStream<Value, Keyed>,
    name: &str,
    calls: Calls,
    keys: usize,
    window: &Windowing,
    by_clock: bool,
    zone: TimeZone,
) -> Stream<Row> {
    let ms = |ms: i64| Duration::from_millis(ms as u64);
    let mut windows = match window.shape {
        Shape::Hop { size_ms, slide_ms, offset_ms } => {
            Windows::sliding(ms(size_ms), ms(slide_ms)).offset_ms(offset_ms)
        }
        Shape::Cumulate { size_ms, step_ms, offset_ms } => {
            Windows::cumulating(ms(size_ms), ms(step_ms)).offset_ms(offset_ms)
        }
        Shape::Session { gap_ms } => Windows::sessions(ms(gap_ms)),
    };
    let (is_session, is_utc) =
        (matches!(window.shape, Shape::Session { .. }), zone == TimeZone::UTC);
    if !is_utc && !is_session {
        windows = internal::on_wall_clock(windows, zone.clone());
    }
    let windows = if by_clock { windows.in_processing_time() } else { windows };
    let instant: Type = types::timestamp(types::unit(3), true);
    grouped.window(name, windows, calls.clone()).try_map(move |(key, window, accumulators)| {
        let local = |ms| {
            time::to_local(ms, &instant, &zone)
                .and_then(|it| time::from_local(it, &types::TIMESTAMP, &zone))
                .unwrap_or(ms)
        };
        let times = match (is_utc, is_session) {
            (true, _) => [window.start, window.end, window.end - 1],
            (false, true) => [local(window.start), local(window.end), window.end - 1],
            (false, false) => {
                [window.start, window.end, internal::last_time_showing(&zone, window.end - 1)]
            }
        };
        let mut row = Row::with_capacity(keys + 3 + accumulators.len());
        row.extend(key.key_parts(keys).iter().cloned().chain(times.map(Value::Int)));
        calls.results(&accumulators, &mut row).map(|()| row)
    })
}
