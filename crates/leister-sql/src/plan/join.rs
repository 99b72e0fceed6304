//! Planning joins: of a table with an `UNNEST`, and of two streams within an interval of time.

use super::bind::place_of;
use super::describe;
use super::lower::{Lowering, as_unnest, no_time};
use super::relation::{Identity, Join, Node, Relation, Role, Side, Slot, slot_of};
use crate::data::types::{self, Type};
use crate::data::{arrays, time};
use crate::functions::kernel::Kernel;
use crate::mistake::{At, Mistake, Result, refuse};
use datafusion_common::DFSchema;
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{BinaryExpr, Expr, JoinType, Operator, lit};

/// Whether `expr` reads columns, and only those of `schema`.
fn is_within(expr: &Expr, schema: &DFSchema) -> bool {
    let columns = expr.column_refs();
    !columns.is_empty() && columns.iter().all(|column| schema.has_column(column))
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

/// What a join's conditions have said so far.
#[derive(Default)]
struct Terms {
    keys: [Vec<usize>; 2],
    times: Option<[usize; 2]>,
    lower_ms: Option<i64>,
    upper_ms: Option<i64>,
    /// A timestamp that would have bounded the join if it had a watermark.
    plain_time: Option<String>,
}

impl Terms {
    /// Says whether the join itself will see to the condition.
    fn take(
        &mut self,
        condition: &Expr,
        inputs: &mut [Relation; 2],
        schemas: [&DFSchema; 2],
    ) -> Result<bool> {
        let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return Ok(false) };
        let ways = [([left, right], Some(*op)), ([right, left], op.swap())];
        let mut ways = ways
            .into_iter()
            .filter(|(sides, _)| (0..2).all(|at| is_within(sides[at], schemas[at])));
        let Some((sides, Some(op))) = ways.next() else { return Ok(false) };
        let sides = [
            inputs[0].translate(sides[0], schemas[0])?,
            inputs[1].translate(sides[1], schemas[1])?,
        ];
        if let [Some(left), Some(right)] =
            [0, 1].map(|at| shifted_time(&sides[at].expr, &inputs[at].slots))
        {
            let own = [&inputs[0].slots[left.0], &inputs[1].slots[right.0]];
            let plain = own.iter().find(|slot| slot.role != Role::EventTime);
            self.plain_time = self.plain_time.take().or(plain.map(|slot| slot.text.clone()));
            if plain.is_none() && self.times.is_none_or(|times| times == [left.0, right.0]) {
                let gap_ms = left.1 - right.1;
                let (lower_ms, upper_ms) = match op {
                    Operator::Eq => (Some(gap_ms), Some(gap_ms)),
                    Operator::Lt => (Some(gap_ms + 1), None),
                    Operator::LtEq => (Some(gap_ms), None),
                    Operator::Gt => (None, Some(gap_ms - 1)),
                    Operator::GtEq => (None, Some(gap_ms)),
                    _ => return Ok(false),
                };
                (self.times, self.lower_ms) =
                    (Some([left.0, right.0]), self.lower_ms.max(lower_ms));
                self.upper_ms = self.upper_ms.into_iter().chain(upper_ms).min();
                return Ok(true);
            }
        }
        if op == Operator::Eq {
            sides
                .into_iter()
                .enumerate()
                .for_each(|(at, key)| self.keys[at].push(inputs[at].compute(key)));
        }
        Ok(op == Operator::Eq)
    }
}

impl Lowering<'_> {
    /// The rows of a join that meet the conditions `after`.
    pub fn join(&self, join: &datafusion_expr::Join, mut after: Vec<Expr>) -> Result<Relation> {
        let schemas = [&**join.left.schema(), join.right.schema()];
        let is_kept = [JoinType::Left, JoinType::Right]
            .map(|side| [side, JoinType::Full].contains(&join.join_type));
        let mut on = join.filter.clone().map_or(Vec::new(), split_conjunction_owned);
        on.retain(|condition| *condition != lit(true));
        if join.join_type == JoinType::Inner {
            on.append(&mut after);
        }
        let place = on.first().map_or(sqlparser::tokenizer::Span::empty(), place_of);
        let mut input = |at: usize, plan| {
            let mut early =
                Vec::from_iter(on.extract_if(.., |it| !is_kept[at] && is_within(it, schemas[at])));
            early.extend(after.extract_if(.., |it| !is_kept[1 - at] && is_within(it, schemas[at])));
            self.relation(plan, early)
        };
        let mut left = input(0, &join.left)?;
        let mut relation = match as_unnest(&join.right) {
            Some(markers) => left.unnest(markers, schemas[0], is_kept[0]).map(|()| left)?,
            None => {
                let (mut inputs, mut terms, mut rest) =
                    ([left, input(1, &join.right)?], Terms::default(), Vec::new());
                for condition in on.drain(..) {
                    rest.extend(
                        (!terms.take(&condition, &mut inputs, schemas)?).then_some(condition),
                    );
                }
                on = rest;
                self.within_interval(inputs, terms, is_kept).at(place)?
            }
        };
        if let (Some(condition), true) = (on.first(), join.join_type != JoinType::Inner) {
            let message = "the ON of an outer join can have equalities, bounds on time, and \
                           conditions on the side that may be missing; move this one to WHERE or \
                           a subquery";
            return Err(Mistake::new(message).at(place_of(condition)));
        }
        relation.filter(&[on, after].concat(), &join.schema).map(|()| relation)
    }

    fn within_interval(
        &self,
        inputs: [Relation; 2],
        terms: Terms,
        is_kept: [bool; 2],
    ) -> Result<Relation> {
        inputs.iter().try_for_each(|input| input.expect_appending("a join"))?;
        let (Some(times), Some(lower_ms), Some(upper_ms)) =
            (terms.times, terms.lower_ms, terms.upper_ms)
        else {
            return Err(terms.plain_time.map_or_else(
                || {
                    Mistake::new(
                        "a join without both bounds on event time is not supported; add b.time \
                         BETWEEN a.time AND a.time + INTERVAL '1' HOUR, in days or less",
                    )
                },
                |text| no_time(&text),
            ));
        };
        if lower_ms > upper_ms {
            refuse!("no two times are within the bounds of this join; check their order");
        }
        let mut slots: Vec<Slot> = Vec::new();
        for (at, input) in inputs.iter().enumerate() {
            for &own in &input.output {
                let Slot { ty, text, .. } = input.slots[own].clone();
                let role = if own == times[at] && !is_kept[1 - at] {
                    Role::EventTime
                } else {
                    Role::Plain
                };
                slots.push(Slot { ty, text: Relation::distinct_text(&slots, text), role });
            }
        }
        let side = |at: usize| {
            let (input, kept) = (&inputs[at], if is_kept[at] { "all " } else { "" });
            format!(
                "{kept}({}) by {} at {}",
                input.typed_texts(&input.output),
                input.typed_texts(&terms.keys[at]),
                input.slots[times[at]].text
            )
        };
        let does = format!("{} from {lower_ms} to {upper_ms} ms", describe::list([0, 1].map(side)));
        let identity = Identity::new(self.owner, "join", &does, &inputs.each_ref());
        let mut at = 0..;
        let sides = inputs.map(|input| {
            let at = at.next().unwrap_or(0);
            Side { input, keys: terms.keys[at].clone(), time: times[at], is_kept: is_kept[at] }
        });
        Ok(Relation::new(
            Node::Join(Join { identity, sides, bounds_ms: (lower_ms, upper_ms) }),
            slots,
        ))
    }
}
