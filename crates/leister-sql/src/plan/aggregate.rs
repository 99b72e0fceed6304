//! Planning `GROUP BY`. With both bounds of a window among the keys, each result comes once.
//! Otherwise results are updated as rows come.

use super::bind::place_of;
use super::describe;
use super::lower::Lowering;
use super::node::{Groups, Identity, Node};
use super::relation::{Bounds, Relation, Role, Slot, Step, Windowing};
use crate::data::time;
use crate::data::types;
use crate::functions::aggregates::Aggregate;
use crate::functions::windows::Shape;
use crate::mistake::{At, Mistake, Result, refuse};
use datafusion_expr::{Expr, LogicalPlan};
use jiff::tz::TimeZone;
use std::collections::BTreeSet;

impl Lowering<'_> {
    pub fn groups(&self, input: &LogicalPlan, keys: &[Expr], calls: &[Expr]) -> Result<Relation> {
        let place =
            keys.iter().chain(calls).next().map_or(sqlparser::tokenizer::Span::empty(), place_of);
        // The schema has a key once, however often it is given.
        let keys = Vec::from_iter(
            keys.iter()
                .enumerate()
                .filter(|(at, key)| !keys[..*at].contains(key))
                .map(|(_, key)| key),
        );
        let (schema, mut input) = (input.schema(), self.relation(input, Vec::new())?);
        let all_keys = keys
            .iter()
            .map(|key| input.slot_for(key, schema))
            .collect::<Result<Vec<_>>>()
            .at(place)?;
        let window = take_window(&mut input, &all_keys);
        let given = input.window_among(&all_keys).filter(|_| window.is_none());
        let window = window.or_else(|| given.map(|bounds| last_instant(&mut input, bounds)));
        let window_slots = window.as_ref().map_or(0..0, |window| window.first..window.first + 3);
        let keys =
            Vec::from_iter(all_keys.iter().copied().filter(|slot| !window_slots.contains(slot)));
        input.expect_complete().at(place)?;

        let mut slots = Vec::from_iter(
            keys.iter().map(|&slot| Slot { role: Role::Plain, ..input.slots[slot].clone() }),
        );
        if slots.iter().any(|slot| types::holds_map(&slot.ty)) {
            return Err(Mistake::new("rows cannot be grouped by a MAP").at(place));
        }
        slots.extend_from_slice(&input.slots[window_slots.clone()]);
        let (mut read, mut aggregates, mut meanings) = (keys.clone(), Vec::new(), Vec::new());
        for (aggregate, argument) in calls.iter().filter_map(Aggregate::of) {
            let argument = input.translate(argument, schema)?;
            let text = format!(
                "{}({})",
                aggregate.name,
                describe::expression(&argument.expr, &input.slots)
            )
            .replace("COUNT(TRUE)", "COUNT(*)")
            .replacen(" DISTINCT(", "(DISTINCT ", 1);
            meanings.push(format!("{text} of {}", types::name(&aggregate.takes)));
            slots.push(Slot {
                ty: aggregate.returns.clone(),
                text: describe::abridge(text),
                role: Role::Plain,
            });
            aggregates.push((aggregate.clone(), argument.constant()));
            read.extend(argument.constant().is_none().then(|| input.compute(argument)));
        }
        read.extend(input.change);
        input.output = read;
        let mut does = format!("{} by {}", describe::list(meanings), input.typed_texts(&keys));
        does += if input.change.is_some() { " of changes" } else { "" };
        if let Some(window) = &window {
            check_window(&input, window, &keys).at(place)?;
            let time = &input.slots[window.time];
            does += &format!(" in {} on {}", describe::shape(window.shape), time.text);
            if time::is_instant(&time.ty) && *self.zone != TimeZone::UTC {
                let offset = self.zone.to_fixed_offset().map(|offset| offset.seconds().to_string());
                does += &format!(
                    " in {}",
                    self.zone.iana_name().map_or(offset.unwrap_or_default(), str::to_owned)
                );
            }
        }

        let own_slot = |slot: &usize| {
            keys.iter()
                .position(|key| key == slot)
                .unwrap_or_else(|| keys.len() + slot - window_slots.start)
        };
        let unique = Vec::from_iter(
            all_keys
                .iter()
                .filter(|&&slot| {
                    slot + 1 != window_slots.end && given.is_none_or(|it| it.time != slot)
                })
                .map(own_slot),
        );
        let own_window = window.as_ref().filter(|it| input.slots[it.time].role == Role::EventTime);
        let windows = Vec::from_iter(own_window.map(|it| {
            let (start, end) = given.map_or((it.first, it.first + 1), |it| (it.start, it.end));
            Bounds { start: own_slot(&start), end: own_slot(&end), time: keys.len() + 2 }
        }));
        let own_time = |slot: &usize| given.filter(|it| it.time == *slot).map(|_| keys.len() + 2);
        let output = all_keys
            .iter()
            .map(|slot| own_time(slot).unwrap_or_else(|| own_slot(slot)))
            .chain(slots.len() - aggregates.len()..slots.len())
            .collect();
        let change = (window.is_none() && (!aggregates.is_empty() || input.change.is_some()))
            .then_some(slots.len());
        slots.extend(change.map(|_| Slot::change()));
        let identity = Identity::new(
            self.owner,
            if window.is_some() { "windows" } else { "groups" },
            &does,
            &[&input],
        );
        let node = Node::Groups(Groups {
            identity,
            input,
            keys: keys.len(),
            width: slots.len(),
            calls: aggregates,
            window,
            regroups: given.is_some(),
        });
        Ok(Relation { output, unique: Some(unique), change, windows, ..Relation::new(node, slots) })
    }
}

/// Rows that are in windows already are grouped by the millisecond of their window's time.
fn last_instant(input: &mut Relation, Bounds { time, .. }: Bounds) -> Windowing {
    let first = input.slots.len();
    let own = input.slots[time].clone();
    input
        .slots
        .extend([Role::Plain, Role::Plain, own.role].map(|role| Slot { role, ..own.clone() }));
    let shape = Shape::Hop { size_ms: 1, slide_ms: 1, offset_ms: 0 };
    Windowing { shape, time, partition: Vec::new(), first }
}

/// Removes the step that makes a window whose start and end are both keys.
fn take_window(input: &mut Relation, keys: &[usize]) -> Option<Windowing> {
    let is_keyed = |step: &Step| match step {
        Step::Window(it) => keys.contains(&it.first) && keys.contains(&(it.first + 1)),
        _ => false,
    };
    match input.steps.remove(input.steps.iter().rposition(is_keyed)?) {
        Step::Window(window) => Some(window),
        _ => None,
    }
}

fn check_window(input: &Relation, window: &Windowing, keys: &[usize]) -> Result<()> {
    if input
        .needs(input.output.iter().copied())
        .1
        .range(window.first..window.first + 3)
        .next()
        .is_some()
    {
        refuse!(
            "a window's columns are known only after its GROUP BY; use them in SELECT or HAVING, \
             outside aggregates"
        );
    }
    if matches!(window.shape, Shape::Session { .. })
        && BTreeSet::from_iter(keys) != BTreeSet::from_iter(&window.partition)
    {
        refuse!(
            "the GROUP BY of a SESSION must have the columns of its PARTITION BY, and no others \
             but the window's"
        );
    }
    Ok(())
}
