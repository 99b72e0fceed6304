//! Running `GROUP BY`, with a window or without.

use super::Builder;
use super::accumulators::{Accumulator, Aggregation, Calls, Keyed};
use super::retracting::{Retracting, Signed};
use super::shape::{Each, Keys, Picked};
use super::tally::Tally;
use crate::data::{Change, Row, Value, time, types};
use crate::functions::aggregates::Kind;
use crate::functions::windows::Shape;
use crate::plan::node::Groups;
use crate::plan::relation::{Role, Windowing};
use jiff::tz::TimeZone;
use leister::keyed::{Context, Process, StateSpec};
use leister::time::Windows;
use leister::{Data, GroupedStream, Result, Stream, internal};
use std::time::Duration;

type Step<A> = Process<Value, (Value, A), Row>;

impl Builder<'_> {
    /// Without `before`, nothing needs the rows that updates take back.
    pub(super) fn groups(
        &mut self,
        groups: &Groups,
        name: &str,
        before: bool,
    ) -> Result<Stream<Row>> {
        let (Groups { identity, input, keys, calls, window, .. }, owner) =
            (groups, &groups.identity.owner);
        let time = window
            .as_ref()
            .map(|it| it.time)
            .filter(|&slot| input.slots[slot].role == Role::EventTime);
        let keys = *keys;
        let rows = if input.change.is_some() {
            let signed = Each(move |row: &mut Picked| {
                let (key, mut rest): Keyed = (row.key(keys), row.collect());
                let is_taken_back = rest.pop().is_some_and(|change| Change::takes_back(&change));
                ((key, rest), is_taken_back)
            });
            let grouped = self
                .select(input, &input.output, None, owner, signed)?
                .group_by_ref(|((key, _), _): &Signed| key);
            let calls = Retracting(Calls::new(calls));
            let mut step = self.step(&grouped, &calls, name);
            if groups.keeps_values() && !self.has_ttl() {
                let sift = calls.sifter(internal::part_of_step(
                    &mut step,
                    StateSpec::new(&format!("{name}.values")),
                ));
                self.updating(step, calls, keys, name, sift)
            } else {
                self.updating(step, calls, keys, name, |_, _| Ok(()))
            }
        } else if let [(call, Some(constant))] = &calls[..]
            && (call.kind, call.is_distinct, constant.is_null()) == (Kind::Count, false, false)
        {
            let grouped =
                self.select(input, &input.output, time, owner, Keys)?.group_by_ref(|key| key);
            self.aggregate(&grouped, Tally, groups, name, before)
        } else {
            let keyed = Each(move |row: &mut Picked| (row.key(keys), row.collect()));
            let grouped = self
                .select(input, &input.output, time, owner, keyed)?
                .group_by_ref(|(key, _): &Keyed| key);
            match groups.keeps_values() && !self.has_ttl() {
                true => self.with_distinct(&grouped, Calls::new(calls), keys, name),
                false => self.aggregate(&grouped, Calls::new(calls), groups, name, before),
            }
        };
        Ok(rows.named(&identity.owner))
    }

    fn aggregate<T: Data, A: Aggregation<T>>(
        &self,
        grouped: &GroupedStream<Value, T>,
        aggregation: A,
        groups: &Groups,
        name: &str,
        before: bool,
    ) -> Stream<Row> {
        let keys = groups.keys;
        match &groups.window {
            Some(window) => {
                let time = &groups.input.slots[window.time];
                let zone = if time::is_instant(&time.ty) && !groups.regroups {
                    self.plan.settings.zone.clone()
                } else {
                    TimeZone::UTC
                };
                let windows = windows(window, time.role == Role::Clock, &zone);
                let is_session = matches!(window.shape, Shape::Session { .. });
                grouped.window(name, windows, aggregation.clone()).try_map(
                    move |(key, window, value)| {
                        let mut row = Row::from(key.key_parts(keys));
                        row.extend(window_columns(window, is_session, &zone).map(Value::Int));
                        aggregation.results(&value, &mut row).map(|()| row)
                    },
                )
            }
            None if before || groups.calls.is_empty() => self.updating(
                self.step(grouped, &aggregation, name),
                aggregation,
                keys,
                name,
                |_, _| Ok(()),
            ),
            None => grouped
                .persistent_aggregate(self.state(name), aggregation.clone())
                .new_values_stream()
                .try_map(move |(key, value)| {
                    let mut row = Row::from(key.key_parts(keys));
                    aggregation.results(&value, &mut row)?;
                    row.push(Change::After.into());
                    Ok(row)
                }),
        }
    }

    /// A batch's rows are combined first, so that each group changes once in a batch at most.
    fn step<T: Data, A: Aggregation<T>>(
        &self,
        grouped: &GroupedStream<Value, T>,
        aggregation: &A,
        name: &str,
    ) -> Step<A::Value> {
        internal::timeless(
            grouped.aggregate(aggregation.clone()).group_by_ref(|(key, _)| key).process(name),
            "",
        )
    }

    /// Each value that a `DISTINCT` has seen is a row of its own. With a time to live they are in
    /// their group's row instead, so that they expire with it.
    fn with_distinct(
        &self,
        grouped: &GroupedStream<Value, Keyed>,
        calls: Calls,
        keys: usize,
        name: &str,
    ) -> Stream<Row> {
        let mut step = self.step(grouped, &calls, name);
        let seen = internal::part_of_step::<_, _, _, (usize, Value), ()>(
            &mut step,
            StateSpec::new(&format!("{name}.distinct")),
        );
        self.updating(step, calls.clone(), keys, name, move |partials, context| {
            for (at, (call, partial)) in calls.0.iter().zip(partials).enumerate() {
                if let Accumulator::Distinct(values) = partial {
                    let values = std::mem::take(&mut **values);
                    *partial = call.plain();
                    for entry in values.into_iter().map(|value| (at, value)) {
                        if seen.update(context, &entry, |known| known.replace(()).is_none())? {
                            call.add(partial, &entry.1)?;
                        }
                    }
                }
            }
            Ok(())
        })
    }

    /// Emits each change of a group's results. `sift` first sees what a batch brings to the group.
    fn updating<T, A: Aggregation<T>>(
        &self,
        mut step: Step<A::Value>,
        aggregation: A,
        keys: usize,
        name: &str,
        sift: impl Fn(&mut A::Value, &mut Context<Value, Row>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<Row> {
        let totals = step.value_state(self.state::<A::Value>(name));
        let changes = step.on_record(move |(key, mut partial), context| {
            sift(&mut partial, context)?;
            let row = |total: &Option<A::Value>| {
                let row = |value| {
                    let mut row = Row::from(key.key_parts(keys));
                    aggregation.results(value, &mut row).map(|()| row)
                };
                total.as_ref().filter(|it| aggregation.has_rows(it)).map(row).transpose()
            };
            let (before, after) = totals.update(context, |total| {
                let before = row(total)?;
                match total {
                    Some(total) => aggregation.combine(total, partial)?,
                    None => *total = Some(partial),
                }
                total.take_if(|total| aggregation.is_empty(total));
                row(total).map(|after| (before, after))
            })??;
            Change::between(before, after, |row| context.emit(row));
            Ok(())
        });
        Stream::clone(&changes)
    }
}

fn windows(window: &Windowing, by_clock: bool, zone: &TimeZone) -> Windows {
    let ms = |ms: i64| Duration::from_millis(ms as u64);
    let on_clock = |windows| {
        if *zone == TimeZone::UTC {
            windows
        } else {
            internal::on_wall_clock(windows, zone.clone())
        }
    };
    let windows = match window.shape {
        Shape::Hop { size_ms, slide_ms, offset_ms } => {
            on_clock(Windows::sliding(ms(size_ms), ms(slide_ms)).offset_ms(offset_ms))
        }
        Shape::Cumulate { size_ms, step_ms, offset_ms } => {
            on_clock(Windows::cumulating(ms(size_ms), ms(step_ms)).offset_ms(offset_ms))
        }
        Shape::Session { gap_ms } => Windows::sessions(ms(gap_ms)),
    };
    if by_clock { windows.in_processing_time() } else { windows }
}

/// The start and the end on the zone's clocks, and the window's last instant.
fn window_columns(window: leister::time::Window, is_session: bool, zone: &TimeZone) -> [i64; 3] {
    let local = |ms| {
        let local = time::to_local(ms, &types::timestamp(types::unit(3), true), zone);
        local.and_then(|it| time::from_local(it, &types::TIMESTAMP, zone)).unwrap_or(ms)
    };
    match is_session {
        _ if *zone == TimeZone::UTC => [window.start, window.end, window.end - 1],
        true => [local(window.start), local(window.end), window.end - 1],
        false => [window.start, window.end, internal::last_time_showing(zone, window.end - 1)],
    }
}
