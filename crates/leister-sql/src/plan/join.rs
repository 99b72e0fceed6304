//! Planning joins: with an `UNNEST`, within an interval or a window, or of all rows.

use super::bind::place_of;
use super::describe;
use super::lower::{Lowering, as_unnest};
use super::node::{Gives, Identity, Join, Method, Node, Side};
use super::relation::{Bounds, Relation, Role, Slot, reads_clock};
use super::terms::{renumber, same_window, take_interval, take_keys};
use crate::functions::kernel::Kernel;
use crate::mistake::{At, Mistake, Result, refuse};
use datafusion_common::DFSchema;
use datafusion_expr::utils::{conjunction, split_conjunction_owned};
use datafusion_expr::{Expr, JoinType, lit};

/// Whether `expr` reads columns, and only those of `schema`.
fn is_within(expr: &Expr, schema: &DFSchema) -> bool {
    let columns = expr.column_refs();
    !columns.is_empty() && columns.iter().all(|column| schema.has_column(column))
}

/// The columns of both sides, to translate conditions with.
pub(super) fn both(inputs: &[Relation; 2]) -> Relation {
    let mut slots: Vec<Slot> = Vec::new();
    for input in inputs {
        for Slot { ty, text, .. } in input.output.iter().map(|&slot| input.slots[slot].clone()) {
            slots.push(Slot { ty, text: Relation::distinct_text(&slots, text), role: Role::Plain });
        }
    }
    Relation::new(Node::Single(String::new()), slots)
}

impl Lowering<'_> {
    /// The rows of a join that meet the conditions `after`.
    pub fn join(&self, join: &datafusion_expr::Join, mut after: Vec<Expr>) -> Result<Relation> {
        let schemas = [&**join.left.schema(), join.right.schema()];
        let is_kept = [JoinType::Left, JoinType::Right]
            .map(|side| [side, JoinType::Full].contains(&join.join_type));
        let mut on = join.filter.clone().map_or(Vec::new(), split_conjunction_owned);
        let is_time = |it: &mut Expr| Kernel::of(it).is_some_and(|it| it.0.name == "AS OF");
        let as_of = on.extract_if(.., is_time).last();
        on.retain(|condition| *condition != lit(true));
        if join.join_type == JoinType::Inner {
            on.append(&mut after);
        }
        let place =
            as_of.as_ref().or(on.first()).map_or(sqlparser::tokenizer::Span::empty(), place_of);
        let mut input = |at: usize, plan| {
            let mut early =
                Vec::from_iter(on.extract_if(.., |it| !is_kept[at] && is_within(it, schemas[at])));
            early.extend(after.extract_if(.., |it| !is_kept[1 - at] && is_within(it, schemas[at])));
            self.relation(plan, early)
        };
        let mut left = input(0, &join.left)?;
        let mut relation = match (as_unnest(&join.right), as_of) {
            (Some(markers), _) => {
                if let (Some(condition), true) = (on.first(), join.join_type != JoinType::Inner) {
                    let message = "an outer join with UNNEST takes ON TRUE; move this to WHERE";
                    return Err(Mistake::new(message).at(place_of(condition)));
                }
                after.splice(..0, on);
                left.unnest(markers, schemas[0], is_kept[0]).map(|()| left)?
            }
            (None, Some(as_of)) => self.temporal(join, left, &as_of, &on).at(place)?,
            (None, None) => {
                let inputs = [left, input(1, &join.right)?];
                let conditions = both(&inputs).conditions(&on, &join.schema)?;
                self.pair(inputs, conditions, Gives::Pairs, is_kept).at(place)?
            }
        };
        relation.filter(&after, &join.schema).map(|()| relation)
    }

    /// Chooses how to join by what the conditions say. Those are in the slots of [`both`].
    pub fn pair(
        &self,
        mut inputs: [Relation; 2],
        mut conditions: Vec<Expr>,
        gives: Gives,
        is_kept: [bool; 2],
    ) -> Result<Relation> {
        inputs.iter().try_for_each(Relation::expect_complete)?;
        let is_appending = inputs.iter().all(|input| input.change.is_none());
        let interval = (is_appending && gives == Gives::Pairs)
            .then(|| take_interval(&mut conditions, &inputs));
        let keys = take_keys(&mut conditions, &mut inputs);
        let is_plain = gives == Gives::Pairs && (is_kept == [false; 2] || conditions.is_empty());
        let (width, window) = (inputs[0].output.len(), same_window(&keys, &inputs));
        let (method, times) = match (interval.flatten(), window) {
            (Some((_, lower_ms, upper_ms)), _) if lower_ms > upper_ms => {
                refuse!("no two times are within the bounds of this join; check their order")
            }
            (Some(_), _) if !is_plain => refuse!(
                "the ON of an outer join within an interval can have equalities, bounds on time, \
                 and conditions on the side that may be missing; move the rest to WHERE or a subquery"
            ),
            (Some((times, lower_ms, upper_ms)), _) => {
                (Method::Interval(lower_ms, upper_ms), Some(times))
            }
            (None, Some(windows)) => {
                let method = if is_plain { Method::Interval(0, 0) } else { Method::Window };
                (method, Some(windows.map(|window| window.time)))
            }
            (None, None) if !is_plain && conditions.iter().any(reads_clock) => refuse!(
                "the clock cannot decide which rows are partners, since they could then not be \
                 taken back; read it in a subquery of one side"
            ),
            (None, None) => (Method::Regular, None),
        };

        // What follows may need a window's time though the query does not name it.
        let shown = inputs.each_ref().map(|input| input.output.len());
        for (input, window) in inputs.iter_mut().zip(window.into_iter().flatten()) {
            if !input.output.contains(&window.time) {
                input.output.push(window.time);
            }
        }
        let added = inputs[0].output.len() - width;
        let conditions = conditions
            .iter()
            .map(|it| renumber(it, |slot| slot + added * usize::from(slot >= width)));
        let mut at = 0..;
        let sides = inputs.map(|input| {
            let at = at.next().unwrap_or(0);
            Side {
                input,
                keys: keys[at].clone(),
                time: times.map(|it| it[at]),
                is_kept: is_kept[at],
            }
        });
        let mut relation = self.joined(sides, method, gives, conditions.collect());
        let right = width + added..width + added + if gives == Gives::Pairs { shown[1] } else { 0 };
        relation.output = (0..width).chain(right).collect();
        Ok(relation)
    }

    /// Makes the node. An inner join leaves its `conditions` to a filter.
    pub fn joined(
        &self,
        sides: [Side; 2],
        method: Method,
        gives: Gives,
        mut conditions: Vec<Expr>,
    ) -> Relation {
        let (pairs, width) =
            (both(&sides.each_ref().map(|it| it.input.clone())), sides[0].input.output.len());
        let own_slot = |at: usize, slot: usize| {
            sides[at].input.output.iter().position(|&it| it == slot).map(|place| at * width + place)
        };
        let (mut slots, mut windows) = (pairs.slots.clone(), Vec::new());
        for (at, Side { input, time, .. }) in sides.iter().enumerate() {
            // A row comes out when its time says, unless it can be missing or waits for a partner.
            let is_timely = |slot: usize| match method {
                Method::Interval(..) | Method::Window => {
                    Some(slot) == *time && !sides[1 - at].is_kept
                }
                Method::Versions { by_clock: false, .. } => at == 0 && Some(slot) == *time,
                Method::Versions { .. } | Method::Lookup(_) => at == 0,
                Method::Regular => false,
            };
            for (place, &slot) in input.output.iter().enumerate().filter(|(_, it)| is_timely(**it))
            {
                slots[at * width + place].role = input.slots[slot].role;
            }
            windows.extend(input.windows.iter().filter(|it| is_timely(it.time)).filter_map(|it| {
                let [start, end, time] = [it.start, it.end, it.time].map(|slot| own_slot(at, slot));
                Some(Bounds { start: start?, end: end?, time: time? })
            }));
        }
        let is_regular = matches!(method, Method::Regular);
        let updates = gives == Gives::Unmatched
            || sides.iter().any(|it| it.is_kept || it.input.change.is_some());
        let change = (is_regular && updates).then_some(slots.len());
        slots.extend(change.map(|_| Slot::change()));
        let unique = is_regular.then(|| unique(&sides, gives)).flatten();
        let unique =
            unique.and_then(|all| all.into_iter().map(|(at, slot)| own_slot(at, slot)).collect());

        let is_inner = gives == Gives::Pairs && sides.iter().all(|side| !side.is_kept);
        let later = if is_inner { std::mem::take(&mut conditions) } else { Vec::new() };
        let condition = conjunction(conditions).map(|condition| (pairs, condition));
        let does = describe::join(&sides, &method, gives, condition.as_ref());
        let identity =
            Identity::new(self.owner, "join", &does, &sides.each_ref().map(|it| &it.input));
        let output = Vec::from_iter(0..change.unwrap_or(slots.len()));
        let node = Node::Join(Box::new(Join { identity, sides, method, gives, condition, change }));
        let mut relation =
            Relation { output, change, unique, windows, ..Relation::new(node, slots) };
        later.into_iter().for_each(|condition| relation.keep_if(condition));
        relation
    }
}

/// The sides and slots in which no two results are the same, as far as that is known.
fn unique(sides: &[Side; 2], gives: Gives) -> Option<Vec<(usize, usize)>> {
    let of = |at: usize| {
        Some(Vec::from_iter(sides[at].input.unique.as_ref()?.iter().map(|&it| (at, it))))
    };
    let has_one_partner = |at: usize| {
        let Side { input, keys, is_kept, .. } = &sides[1 - at];
        !is_kept && input.unique.as_ref().is_some_and(|all| all.iter().all(|it| keys.contains(it)))
    };
    match gives {
        Gives::Pairs if has_one_partner(0) => of(0),
        Gives::Pairs if has_one_partner(1) => of(1),
        // Two rows with no partner could both be null in all of these.
        Gives::Pairs if sides.iter().all(|side| side.is_kept) => None,
        Gives::Pairs => Some([of(0)?, of(1)?].concat()),
        _ => of(0),
    }
}
