//! What the conditions of a join say about its keys and its times. They are in the join's slots:
//! the left side's columns, and then the right's.

use super::relation::{Bounds, Relation, Role, Slot, column, slot_of, slots_in};
use crate::data::types::{self, Type};
use crate::data::{arrays, time};
use crate::functions::kernel::Kernel;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_expr::{BinaryExpr, Expr, Operator};

/// The same expression, with other slots.
pub(super) fn renumber(expr: &Expr, new: impl Fn(usize) -> usize) -> Expr {
    let renumbered = expr.clone().transform_up(|expr| {
        Ok(slot_of(&expr).map_or(Transformed::no(expr), |slot| Transformed::yes(column(new(slot)))))
    });
    renumbered.data().unwrap_or_default()
}

/// A comparison of something on the left with something on the right, each in its input's slots.
pub(super) fn comparison(
    condition: &Expr,
    inputs: &[Relation; 2],
) -> Option<(Operator, [Expr; 2])> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let width = inputs[0].output.len();
    let is_right = |expr: &Expr| {
        let slots = slots_in(expr);
        let (first, last) = (*slots.first()? >= width, *slots.last()? >= width);
        (first == last).then_some(first)
    };
    let (op, sides) = match (is_right(left)?, is_right(right)?) {
        (false, true) => (*op, [left, right]),
        (true, false) => (op.swap()?, [right, left]),
        _ => return None,
    };
    Some((op, [0, 1].map(|at| renumber(sides[at], |slot| inputs[at].output[slot - at * width]))))
}

/// A timestamp's slot and the milliseconds that are added to it.
fn shifted_time(expr: &Expr, slots: &[Slot]) -> Option<(usize, i64)> {
    let Some((kernel, args)) = Kernel::of(expr) else {
        return slot_of(expr)
            .filter(|&slot| matches!(slots[slot].ty, Type::Timestamp(..)))
            .map(|slot| (slot, 0));
    };
    let (slot, shift_ms) = shifted_time(args.first()?, slots)?;
    let interval_ms = || {
        arrays::of_scalar(
            args.get(1)?.as_literal().filter(|it| it.data_type() == types::MILLISECONDS)?,
        )
        .as_int()
    };
    match &*kernel.name {
        "CAST"
            if types::common(&slots[slot].ty, &kernel.returns).as_ref()
                == Some(&kernel.returns)
                && time::is_instant(&slots[slot].ty) == time::is_instant(&kernel.returns) =>
        {
            Some((slot, shift_ms))
        }
        "+" => Some((slot, shift_ms + interval_ms()?)),
        "-" => Some((slot, shift_ms - interval_ms()?)),
        _ => None,
    }
}

/// If both sides' event times are bounded by each other, this takes those conditions out, and gives
/// the two slots and the least and the most that the right time may be after the left.
pub(super) fn take_interval(
    conditions: &mut Vec<Expr>,
    inputs: &[Relation; 2],
) -> Option<([usize; 2], i64, i64)> {
    let (mut times, mut lower_ms, mut upper_ms) = (None, None, None::<i64>);
    let mut bounds = |condition: &Expr| {
        let (op, sides) = comparison(condition, inputs)?;
        let event_time = |at: usize| {
            let found = shifted_time(&sides[at], &inputs[at].slots);
            found.filter(|it| inputs[at].slots[it.0].role == Role::EventTime)
        };
        let (left, right) = (event_time(0)?, event_time(1)?);
        let gap_ms = left.1 - right.1;
        let (lower, upper) = match op {
            _ if times.is_some_and(|times| times != [left.0, right.0]) => return None,
            Operator::Eq => (Some(gap_ms), Some(gap_ms)),
            Operator::Lt => (Some(gap_ms + 1), None),
            Operator::LtEq => (Some(gap_ms), None),
            Operator::Gt => (None, Some(gap_ms - 1)),
            Operator::GtEq => (None, Some(gap_ms)),
            _ => return None,
        };
        (times, lower_ms) = (Some([left.0, right.0]), lower_ms.max(lower));
        upper_ms = upper_ms.into_iter().chain(upper).min();
        Some(())
    };
    let rest = conditions.iter().filter(|condition| bounds(condition).is_none()).cloned().collect();
    Some((times?, lower_ms?, upper_ms?)).inspect(|_| *conditions = rest)
}

/// Takes the equalities out, and gives the slots that they compare on each side.
pub(super) fn take_keys(conditions: &mut Vec<Expr>, inputs: &mut [Relation; 2]) -> [Vec<usize>; 2] {
    let mut keys = [Vec::new(), Vec::new()];
    conditions.retain(|condition| {
        let Some((Operator::Eq, sides)) = comparison(condition, inputs) else { return true };
        let sides = sides.into_iter().zip(&mut *inputs).zip(&mut keys);
        sides.for_each(|((key, input), keys)| keys.push(input.compute(input.with_type(key))));
        false
    });
    keys
}

/// The window of each side, if the keys say that the two are the same.
pub(super) fn same_window(keys: &[Vec<usize>; 2], inputs: &[Relation; 2]) -> Option<[Bounds; 2]> {
    let [left, right] = [0, 1].map(|at| inputs[at].window_among(&keys[at]));
    let (left, right) = (left?, right?);
    let are_equal =
        |pair| keys[0].iter().copied().zip(keys[1].iter().copied()).any(|it| it == pair);
    let is_instant = |at: usize, slot: usize| time::is_instant(&inputs[at].slots[slot].ty);
    (are_equal((left.start, right.start))
        && are_equal((left.end, right.end))
        && is_instant(0, left.time) == is_instant(1, right.time))
    .then_some([left, right])
}
