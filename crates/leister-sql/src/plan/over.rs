//! Planning the functions with `OVER`. One that goes by time is worked out as rows come. Any other
//! `ROW_NUMBER` waits for the filter that limits it, and becomes a top-N.

use super::bind::{self, place_of};
use super::describe;
use super::lower::{Lowering, no_time};
use super::node::{Identity, Node, Over, Rank, Ranking};
use super::relation::{Relation, Role, Slot, Step, slot_of};
use crate::data::arrays;
use crate::functions::over::{self, Direction, Function, MAX_ROWS, Parts};
use crate::mistake::{At, Result, refuse};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_expr::{BinaryExpr, Expr, Operator};
use std::rc::Rc;

/// A call in terms of slots.
struct Planned {
    function: Function,
    arguments: Vec<usize>,
    ranking: Ranking,
}

impl Lowering<'_> {
    /// Works out each function with `OVER` in some expressions, and gives it with its slot.
    pub fn overs(
        &self,
        relation: &mut Relation,
        exprs: &[Expr],
        schema: &DFSchema,
    ) -> Result<Vec<(Expr, usize)>> {
        let (mut known, mut calls) = (Vec::<(Expr, usize)>::new(), Vec::new());
        let mut markers = Vec::new();
        for expr in exprs {
            let _ = expr.apply(|expr| {
                markers.extend(over::marked(expr).map(|args| (expr, args)));
                Ok(over::marked(expr)
                    .map_or(TreeNodeRecursion::Continue, |_| TreeNodeRecursion::Jump))
            });
        }
        for (marker, args) in markers {
            if known.iter().all(|(other, _)| other != marker) {
                let call = self.plan_call(relation, args, schema).at(place_of(marker))?;
                known.push((marker.clone(), call.ranking.slot));
                calls.push(call);
            }
        }
        let place = known.first().map_or(sqlparser::tokenizer::Span::empty(), |it| place_of(&it.0));
        // A top-N goes last, since nothing that goes by time can follow it.
        let ranks = Vec::from_iter(calls.extract_if(.., |call| is_top(relation, call)));
        while let Some(Ranking { partition, order, .. }) =
            calls.first().map(|it| it.ranking.clone())
        {
            let is_alike =
                |it: &mut Planned| it.ranking.partition == partition && it.ranking.order == order;
            let alike = calls.extract_if(.., is_alike).collect();
            self.over(relation, partition.clone(), &order, alike).at(place)?;
        }
        for rank in ranks {
            relation.expect_complete().at(place)?;
            relation.steps.push(Step::Rank(rank.ranking, self.owner.to_owned()));
        }
        Ok(known)
    }

    fn plan_call(
        &self,
        relation: &mut Relation,
        args: &[Expr],
        schema: &DFSchema,
    ) -> Result<Planned> {
        let args =
            args.iter().map(|arg| bind::typed(arg.clone(), schema)).collect::<Result<Vec<_>>>()?;
        let Parts { function, arguments, returns, partition, order } =
            over::parts(&args, self.zone)?;
        let (order, directions): (Vec<_>, Vec<_>) = order.into_iter().unzip();
        let mut slots = |all: Vec<crate::functions::Typed>| {
            all.iter().map(|it| relation.slot_for(&it.expr, schema)).collect::<Result<Vec<_>>>()
        };
        let (arguments, partition) = (slots(arguments)?, slots(partition)?);
        let order = Vec::from_iter(slots(order)?.into_iter().zip(directions));
        let text = format!(
            "{} over {} by {}",
            describe::function(&function, &relation.typed_texts(&arguments)),
            relation.typed_texts(&partition),
            relation.order_text(&order)
        );
        let text = Relation::distinct_text(&relation.slots, describe::abridge(text));
        let slot = relation.add_slot(returns, text, Role::Plain);
        Ok(Planned { function, arguments, ranking: Ranking { slot, partition, order } })
    }

    fn over(
        &self,
        relation: &mut Relation,
        partition: Vec<usize>,
        order: &[(usize, Direction)],
        calls: Vec<Planned>,
    ) -> Result<()> {
        relation.expect_appending("OVER")?;
        let &[(time, Direction { descends: false, .. })] = order else {
            refuse!("OVER is ordered by one column, the event time or PROCTIME(), rising");
        };
        if relation.slots[time].role == Role::Plain {
            return Err(no_time(&relation.slots[time].text));
        }
        let calls = Vec::from_iter(
            calls.into_iter().map(|it| (it.function, it.arguments, it.ranking.slot)),
        );
        let does = relation.texts(&Vec::from_iter(calls.iter().map(|call| call.2)));
        let identity = Identity::new(self.owner, "over", &does, &[relation]);
        let node = Node::Over(Over { identity, input: relation.clone(), partition, time, calls });
        relation.wait_for(time);
        (relation.node, relation.steps) = (Rc::new(node), Vec::new());
        Ok(())
    }
}

fn is_top(relation: &Relation, Planned { function, ranking, .. }: &Planned) -> bool {
    let is_in_time = matches!(ranking.order[..], [(slot, Direction { descends: false, .. })]
        if relation.slots[slot].role != Role::Plain && relation.change.is_none());
    matches!(function, Function::RowNumber)
        && (!is_in_time || relation.window_among(&ranking.partition).is_some())
}

/// The most that `slot` can be if `condition` holds, and whether that is all that it says.
fn limit(condition: &Expr, slot: usize) -> Option<(i64, bool)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    let (op, bound) = match (slot_of(left), slot_of(right)) {
        (Some(own), _) if own == slot => (*op, right),
        (_, Some(own)) if own == slot => (op.swap()?, left),
        _ => return None,
    };
    let bound = arrays::of_scalar(bound.as_literal()?).as_int()?;
    match op {
        Operator::LtEq => Some((bound, true)),
        Operator::Lt => Some((bound.saturating_sub(1), true)),
        Operator::Eq => Some((bound, bound == 1)),
        _ => None,
    }
}

impl Relation {
    /// Once rows have waited for the watermark to pass `time`, it may have passed their other times too.
    fn wait_for(&mut self, time: usize) {
        if self.slots[time].role != Role::EventTime {
            return;
        }
        let ends = self.steps.iter().filter_map(|step| match step {
            Step::Window(window) if window.time == time => Some(window.first + 2),
            _ => None,
        });
        let ahead = Vec::from_iter(ends.chain([time]));
        for (at, slot) in self.slots.iter_mut().enumerate() {
            if slot.role == Role::EventTime && !ahead.contains(&at) {
                slot.role = Role::Plain;
            }
        }
        self.windows.retain(|window| ahead.contains(&window.time));
    }

    /// Makes a top-N of a `ROW_NUMBER` that `condition` limits, and says whether that meets it.
    pub(super) fn limit_rank(&mut self, condition: &Expr) -> Result<bool> {
        let found = self.steps.iter().enumerate().find_map(|(at, step)| match step {
            Step::Rank(ranking, owner) => {
                Some((at, ranking, owner, limit(condition, ranking.slot)?))
            }
            _ => None,
        });
        let Some((at, ranking, owner, (limit, is_met))) = found else { return Ok(false) };
        if !(1..=MAX_ROWS).contains(&limit) {
            refuse!("a top-N keeps from 1 to {MAX_ROWS} rows of each partition");
        }
        let (ranking, owner, mut input) = (ranking.clone(), owner.clone(), self.clone());
        input.steps.truncate(at);
        let window = input.window_among(&ranking.partition).map(|window| window.time);
        window.inspect(|&time| self.wait_for(time));
        self.change = window.is_none().then_some(self.slots.len());
        self.slots.extend(self.change.map(|_| Slot::change()));
        let is_expanded =
            self.steps[at..].iter().any(|it| matches!(it, Step::Unnest { .. } | Step::Window(_)));
        let number = (limit > 1).then_some(ranking.slot);
        self.unique = (!is_expanded).then(|| [&ranking.partition[..], number.as_slice()].concat());

        let changes = if input.change.is_some() { " of changes" } else { "" };
        let does = format!("{} up to {limit}{changes}", self.slots[ranking.slot].text);
        let identity = Identity::new(&owner, "top", &does, &[&input]);
        let (limit, change) = (limit as usize, self.change);
        self.node = Rc::new(Node::Rank(Rank { identity, input, ranking, limit, window, change }));
        self.steps.drain(..=at);
        Ok(is_met)
    }
}
