//! Running a top-N. Each partition keeps its top. If rows can be taken back, it keeps all others too.

use super::shape::{Each, Picked};
use super::sorted::{RowOrder, Sorted};
use super::{Builder, waiting};
use crate::data::{Change, Delta, Row, Value, consolidate};
use crate::plan::node::Rank;
use crate::plan::relation::Role;
use leister::keyed::Context;
use leister::{Result, Stream, internal};

struct Top {
    order: RowOrder,
    limit: usize,
    /// Whether a row goes ahead of an equal one that came before it, as it does for a key's last.
    later_wins: bool,
}

impl Top {
    fn is_ahead(&self, new: &Row, old: &Row) -> bool {
        let ordering = self.order.compare(new, old);
        ordering.is_lt() || (ordering.is_eq() && self.later_wins)
    }

    fn admits(&self, top: &[Row], row: &Row) -> bool {
        top.get(self.limit - 1).is_none_or(|last| self.is_ahead(row, last))
    }

    fn insert(&self, top: &mut Vec<Row>, row: Row) {
        if self.admits(top, &row) {
            top.truncate(self.limit - 1);
            top.insert(top.partition_point(|old| !self.is_ahead(&row, old)), row);
        }
    }
}

/// How the changes of a top come out.
#[derive(Clone, Copy)]
struct Telling {
    by_place: bool,
    is_numbered: bool,
}

impl Telling {
    fn tell(self, before: &[Row], after: &[Row], context: &mut Context<Value, Row>) {
        if !self.by_place {
            let copies =
                |rows: &[Row], count| Vec::from_iter(rows.iter().map(|row| (row.clone(), count)));
            return Change::of_deltas([copies(before, -1), copies(after, 1)].concat(), |row| {
                context.emit(row)
            });
        }
        for at in (0..before.len().max(after.len())).filter(|&at| before.get(at) != after.get(at)) {
            let [before, after] = [before, after].map(|rows| {
                let mut row = Row::with_capacity(rows.get(at)?.len() + 2);
                rows[at].iter().for_each(|value| row.push(value.clone()));
                row.extend(self.is_numbered.then_some(Value::Int(at as i64 + 1)));
                Some(row)
            });
            Change::between(before, after, |row| context.emit(row));
        }
    }
}

impl Builder<'_> {
    /// Its rows are the slots `carried`, then the number if that is wanted, then any change.
    pub(super) fn rank(
        &mut self,
        rank: &Rank,
        name: &str,
        carried: &[usize],
        is_numbered: bool,
    ) -> Result<Stream<Row>> {
        let Rank { identity, input, ranking, limit, window, .. } = rank;
        let place = |slot: usize| carried.iter().position(|&it| it == slot).unwrap_or(0);
        let order = RowOrder::new(
            ranking
                .order
                .iter()
                .map(|&(slot, direction)| (place(slot), &input.slots[slot].ty, direction)),
        );
        let (keys, limit, owner) = (ranking.partition.len(), *limit, &identity.owner);
        let slots = [input.change.as_slice(), &ranking.partition, carried].concat();
        let telling = Telling { by_place: is_numbered || limit == 1, is_numbered };
        if input.change.is_some() {
            let delta = Each(move |row: &mut Picked| {
                let count = Change::count(row.next());
                (row.key(keys), (row.row(), count))
            });
            let deltas = self.select(input, &slots, None, owner, delta)?;
            return Ok(self.rank_changes(&deltas, name, order, limit, telling));
        }
        let keyed = Each(move |row: &mut Picked| (row.key(keys), row.row()));
        let rows = [self.select(input, &slots, *window, owner, keyed)?];
        let later_wins = ranking
            .order
            .last()
            .is_some_and(|&(slot, it)| it.descends && input.slots[slot].role != Role::Plain);
        let top = Top { order, limit, later_wins };
        if window.is_some() {
            let (mut step, tops) = internal::by_time::<_, _, _, Vec<Row>>(name, &rows);
            waiting::on_time(&mut step, tops, move |top, _, context| {
                for (number, mut row) in (1..).zip(top) {
                    row.extend(is_numbered.then_some(Value::Int(number)));
                    context.emit(row);
                }
                Ok(())
            });
            return Ok(waiting::gather(step, tops, move |rows, row| top.insert(rows, row)));
        }
        let mut step = internal::by_batch(name, &rows);
        let (tops, expires) = (step.value_state(self.state::<Vec<Row>>(name)), self.has_ttl());
        let changes = step.on_record(move |rows: Vec<Row>, context| {
            let stored = tops.get(context).map_err(internal::firm)?.map_or(&[][..], |top| top);
            if !expires && !rows.iter().any(|row| top.admits(stored, row)) {
                return Ok(());
            }
            let (before, mut after) = (stored.to_vec(), stored.to_vec());
            rows.into_iter().for_each(|row| top.insert(&mut after, row));
            telling.tell(&before, &after, context);
            tops.set(context, after).map_err(internal::firm)
        });
        Ok(Stream::clone(&changes))
    }

    fn rank_changes(
        &self,
        deltas: &Stream<(Value, Delta)>,
        name: &str,
        order: RowOrder,
        limit: usize,
        telling: Telling,
    ) -> Stream<Row> {
        let mut step = internal::by_batch(name, std::slice::from_ref(deltas));
        let tops = step.value_state(self.state::<Vec<Row>>(name));
        let entries = internal::part_of_step(&mut step, self.state(&format!("{name}.rows")));
        let sorted = Sorted { entries, number: 0, order, expires: self.has_ttl() };
        let on_deltas = move |mut deltas: Vec<Delta>, context: &mut Context<Value, Row>| {
            consolidate(&mut deltas);
            let last = tops.get(context)?.and_then(|top| top.get(limit - 1));
            let reaches_top = last.is_none_or(|last| {
                deltas.iter().any(|it| sorted.order.compare(&it.0, last).is_le())
            });
            deltas.into_iter().try_for_each(|delta| sorted.add(delta, context).map(drop))?;
            if reaches_top || sorted.expires {
                let (before, after) = (tops.take(context)?, sorted.first(limit, context)?);
                telling.tell(&before.unwrap_or_default(), &after, context);
                tops.update(context, |top| *top = Some(after).filter(|it| !it.is_empty()))?;
            }
            Ok(())
        };
        Stream::clone(
            &step.on_record(move |deltas, context| {
                on_deltas(deltas, context).map_err(internal::firm)
            }),
        )
    }
}
