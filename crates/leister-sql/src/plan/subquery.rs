//! Planning `EXISTS` and `IN` with a subquery, as joins that give only left rows.

use super::bind::{explain, place_of};
use super::join::both;
use super::lower::Lowering;
use super::node::Gives;
use super::relation::{Relation, column};
use crate::functions;
use crate::mistake::{At, Result, refuse};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{Transformed, TreeNode};
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{Distinct, Expr, LogicalPlan};

/// The subquery of a condition, the value that it must hold, and whether that is negated.
pub(super) fn parts(condition: &Expr) -> Option<(&LogicalPlan, Option<&Expr>, bool)> {
    match condition {
        Expr::Exists(it) => Some((&it.subquery.subquery, None, it.negated)),
        Expr::InSubquery(it) => Some((&it.subquery.subquery, Some(&it.expr), it.negated)),
        Expr::Not(inner) => parts(inner).map(|(plan, value, negated)| (plan, value, !negated)),
        _ => None,
    }
}

/// What a subquery reads, the conditions of its `WHERE`, and its first column.
fn open(plan: &LogicalPlan) -> (&LogicalPlan, Vec<Expr>, Expr) {
    match plan {
        LogicalPlan::Distinct(Distinct::All(input)) => open(input),
        LogicalPlan::Projection(select)
            if let LogicalPlan::Filter(filter) = &*select.input
                && filter.predicate.contains_outer() =>
        {
            (
                &filter.input,
                split_conjunction_owned(filter.predicate.clone()),
                select.expr[0].clone(),
            )
        }
        _ => (plan, Vec::new(), Expr::Column(plan.schema().columns().swap_remove(0))),
    }
}

impl Lowering<'_> {
    /// The rows of `left`, which `outer` describes, that meet a condition with a subquery.
    pub fn having_partner(
        &self,
        left: Relation,
        outer: &DFSchema,
        condition: &Expr,
    ) -> Result<Relation> {
        let Some((plan, value, negated)) = parts(condition) else { return Ok(left) };
        let (plan, mut own, first) = open(plan);
        let shared = Vec::from_iter(own.extract_if(.., |it| it.contains_outer()));
        let is_outer =
            |it: &&Expr| matches!(it, Expr::OuterReferenceColumn(_, it) if outer.has_column(it));
        if let Some(Expr::OuterReferenceColumn(_, name)) =
            plan.all_out_ref_exprs().iter().find(is_outer)
        {
            refuse!(
                "a subquery can use {name} only in its own WHERE, and then has no GROUP BY; write a JOIN"
            );
        }
        let (width, inputs) = (left.output.len(), [left, self.relation(plan, own)?]);
        let pairs = both(&inputs);
        let in_slots = |expr: &Expr| {
            let translated = expr.clone().unalias_nested().data.transform_up(|expr| {
                Ok(match &expr {
                    Expr::OuterReferenceColumn(_, it) => {
                        Transformed::yes(column(outer.index_of_column(it)?))
                    }
                    Expr::Column(it) => {
                        Transformed::yes(column(width + plan.schema().index_of_column(it)?))
                    }
                    _ => super::lower::expect_plain(&expr).map(|()| Transformed::no(expr))?,
                })
            });
            translated.map(|it| it.data).map_err(explain).at(place_of(expr))
        };
        let mut conditions = shared.iter().map(in_slots).collect::<Result<Vec<_>>>()?;
        if let Some(value) = value {
            let sides = vec![pairs.translate(value, outer)?, pairs.with_type(in_slots(&first)?)];
            let equal = functions::resolve("=", sides, self.zone).at(place_of(value))?.expr;
            // A null on either side makes NOT IN unknown, which keeps the row out as a match does.
            conditions.push(if negated { !equal.is_false() } else { equal });
        }
        let gives = if negated { Gives::Unmatched } else { Gives::Matched };
        self.pair(inputs, conditions, gives, [false; 2])
    }
}
