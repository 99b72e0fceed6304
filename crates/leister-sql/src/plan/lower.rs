//! From DataFusion's logical plan to a relation.

use super::bind::{self, explain};
use super::node::{Identity, Node, Union};
use super::relation::{Bounds, Relation, Role, Slot, Step, Windowing, column};
use super::{Catalog, describe, subquery};
use crate::data::Change;
use crate::data::types::{self, Type};
use crate::functions::kernel::Kernel;
use crate::functions::{Typed, cast, over, windows};
use crate::mistake::{At, Mistake, Result, refuse};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_expr::utils::split_conjunction_owned;
use datafusion_expr::{Distinct, Expr, LogicalPlan, Projection};
use jiff::tz::TimeZone;

pub(super) fn lower(
    plan: &LogicalPlan,
    catalog: &Catalog,
    owner: &str,
    zone: &TimeZone,
) -> Result<Relation> {
    let mut relation = Lowering { catalog, owner, zone }.relation(plan, Vec::new())?;
    relation.rename(plan.schema().fields().iter().map(|field| field.name().clone()));
    Ok(relation)
}

pub(super) struct Lowering<'a> {
    pub catalog: &'a Catalog,
    pub owner: &'a str,
    pub zone: &'a TimeZone,
}

impl Relation {
    /// An expression over `schema`, which describes this relation's columns, in terms of slots.
    pub(super) fn translate(&self, expr: &Expr, schema: &DFSchema) -> Result<Typed> {
        self.translate_with(expr, schema, &[])
    }

    /// As `translate`, where some expressions are `known` to be in slots.
    fn translate_with(
        &self,
        expr: &Expr,
        schema: &DFSchema,
        known: &[(Expr, usize)],
    ) -> Result<Typed> {
        let Typed { expr, ty } = bind::typed(expr.clone().unalias_nested().data, schema)?;
        let in_slots = expr.transform_down(|expr| {
            let slot = match &expr {
                Expr::Column(own) | Expr::OuterReferenceColumn(_, own) => {
                    self.output[schema.index_of_column(own)?]
                }
                _ if let Some((_, slot)) = known.iter().find(|it| it.0 == expr) => *slot,
                _ => return Ok(expect_plain(&expr).map(|()| Transformed::no(expr))?),
            };
            Ok(Transformed::new(column(slot), true, TreeNodeRecursion::Jump))
        });
        Ok(Typed { expr: in_slots.map_err(explain)?.data, ty })
    }

    pub(super) fn conditions(&self, conditions: &[Expr], schema: &DFSchema) -> Result<Vec<Expr>> {
        let translate = |it| self.translate(it, schema).at(bind::place_of(it)).map(|it| it.expr);
        conditions.iter().map(translate).collect()
    }

    pub(super) fn slot_for(&mut self, expr: &Expr, schema: &DFSchema) -> Result<usize> {
        self.translate(expr, schema).map(|typed| self.compute(typed))
    }

    pub(super) fn filter(&mut self, conditions: &[Expr], schema: &DFSchema) -> Result<()> {
        for (condition, given) in self.conditions(conditions, schema)?.into_iter().zip(conditions) {
            if !self.limit_rank(&condition).at(bind::place_of(given))? {
                self.keep_if(condition);
            }
        }
        Ok(())
    }

    fn project(
        &mut self,
        exprs: Vec<Expr>,
        schema: &DFSchema,
        known: &[(Expr, usize)],
    ) -> Result<()> {
        let (mut output, mut window) = (Vec::new(), 0..0);
        for expr in exprs {
            let ty = bind::typed(expr.clone(), schema)?.ty;
            let Some((shape, time, partition)) = windows::marked(&expr) else {
                output.push(self.compute(self.translate_with(&expr, schema, known)?));
                continue;
            };
            if window.is_empty() {
                self.expect_appending("a window").at(bind::place_of(time))?;
                let partition =
                    partition.iter().map(|it| self.slot_for(it, schema)).collect::<Result<_>>()?;
                let (place, time, first) =
                    (bind::place_of(time), self.slot_for(time, schema)?, self.slots.len());
                let Slot { text, role, .. } = self.slots[time].clone();
                if role == Role::Plain {
                    return Err(no_time(&text).at(place));
                }
                for (name, role) in [("start", Role::Plain), ("end", Role::Plain), ("time", role)] {
                    self.add_slot(
                        Type::Null,
                        Self::distinct_text(
                            &self.slots,
                            describe::abridge(format!(
                                "{name} of the {} on {text}",
                                describe::shape(shape)
                            )),
                        ),
                        role,
                    );
                }
                self.steps.push(Step::Window(Windowing { shape, time, partition, first }));
                if role == Role::EventTime {
                    self.windows.push(Bounds { start: first, end: first + 1, time: first + 2 });
                }
                (self.unique, window) = (None, first..first + 3);
            }
            output.extend(window.next().inspect(|&slot| self.slots[slot].ty = ty));
        }
        self.output = output;
        Ok(())
    }

    /// Adds the columns of an `UNNEST` of its own columns, which `schema` describes.
    pub(super) fn unnest(
        &mut self,
        markers: &Projection,
        schema: &DFSchema,
        outer: bool,
    ) -> Result<()> {
        let marker = markers.expr[0].clone().unalias();
        let of =
            self.translate(Kernel::of(&marker).map_or(&marker, |(_, args)| &args[0]), schema)?.expr;
        let (first, text) = (self.slots.len(), describe::expression(&of, &self.slots));
        for (at, field) in markers.schema.fields().iter().enumerate() {
            let part = if at == 0 { String::new() } else { format!(" {}", at + 1) };
            let slot = self.add_slot(
                field.data_type().clone(),
                Self::distinct_text(
                    &self.slots,
                    describe::abridge(format!("item{part} of {text}")),
                ),
                Role::Plain,
            );
            self.output.push(slot);
        }
        self.steps.push(Step::Unnest { of, slots: first..self.slots.len(), outer });
        self.unique = None;
        Ok(())
    }
}

/// Refuses what stands for more than a function of one row.
pub(super) fn expect_plain(expr: &Expr) -> Result<()> {
    match expr {
        Expr::AggregateFunction(call) => {
            refuse!("{} needs a GROUP BY, and goes in SELECT or HAVING", call.func.name())
        }
        Expr::Exists(_) | Expr::InSubquery(_) => {
            refuse!("a subquery can be a condition of WHERE or HAVING, alone or after AND")
        }
        _ if over::marked(expr).is_some() => {
            refuse!("OVER goes in a SELECT list, outside aggregates; use a subquery")
        }
        _ => Ok(()),
    }
}

pub(super) fn no_time(text: &str) -> Mistake {
    if text.starts_with("start of the ") || text.starts_with("end of the ") {
        return Mistake::new("a window's start and end are no event time; use window_time");
    }

    Mistake::new(format!(
        "{text} has no watermark; give its table WATERMARK FOR column AS column - INTERVAL '5' \
         SECOND, and use that column as it is, or window_time after a window"
    ))
}

/// The markers of the `UNNEST` that `plan` is, whatever names it has been given.
pub(super) fn as_unnest(plan: &LogicalPlan) -> Option<&Projection> {
    match plan {
        LogicalPlan::Projection(own)
            if Kernel::of(&own.expr.first()?.clone().unalias())
                .is_some_and(|(it, _)| it.name == "UNNEST") =>
        {
            Some(own)
        }
        LogicalPlan::Projection(own) => {
            let renamed = own.expr.iter().map(|it| {
                own.input.schema().maybe_index_of_column(it.clone().unalias().try_as_col()?)
            });
            as_unnest(&own.input)
                .filter(|_| renamed.eq((0..own.input.schema().fields().len()).map(Some)))
        }
        LogicalPlan::SubqueryAlias(own) => as_unnest(&own.input),
        LogicalPlan::Subquery(own) => as_unnest(&own.subquery),
        _ => None,
    }
}

impl Lowering<'_> {
    /// The rows of `plan` that meet some conditions.
    pub fn relation(&self, plan: &LogicalPlan, mut conditions: Vec<Expr>) -> Result<Relation> {
        let single = || Relation::new(Node::Single(self.owner.to_owned()), Vec::new());
        let mut relation = match plan {
            _ if let Some(markers) = as_unnest(plan) => {
                let mut relation = single();
                relation.unnest(markers, &DFSchema::empty(), false).map(|()| relation)?
            }
            LogicalPlan::Filter(filter) => {
                conditions.splice(..0, split_conjunction_owned(filter.predicate.clone()));
                let nested =
                    Vec::from_iter(conditions.extract_if(.., |it| subquery::parts(it).is_some()));
                let having = |rows, it: &Expr| {
                    self.having_partner(rows, plan.schema(), it).at(bind::place_of(it))
                };
                return nested.iter().try_fold(self.relation(&filter.input, conditions)?, having);
            }
            LogicalPlan::Join(join) => return self.join(join, conditions),
            LogicalPlan::EmptyRelation(_) => single(),
            LogicalPlan::TableScan(scan) => {
                let relation = self.catalog.relations[scan.table_name.table()].clone();
                if let Node::Table(table) = &*relation.node {
                    table.connector.expect_readable(&table.schema)?;
                }
                relation
            }
            LogicalPlan::SubqueryAlias(alias) => self.relation(&alias.input, Vec::new())?,
            LogicalPlan::Projection(Projection { expr, input, .. }) => {
                let exprs = Vec::from_iter(expr.iter().map(|it| it.clone().unalias_nested().data));
                let mut relation = self.relation(input, Vec::new())?;
                let known = self.overs(&mut relation, &exprs, input.schema())?;
                relation.project(exprs, input.schema(), &known).map(|()| relation)?
            }
            LogicalPlan::Aggregate(own) => {
                self.groups(&own.input, &own.group_expr, &own.aggr_expr)?
            }
            LogicalPlan::Distinct(Distinct::All(input)) => self.groups(
                input,
                &Vec::from_iter(input.schema().columns().into_iter().map(Expr::Column)),
                &[],
            )?,
            LogicalPlan::Union(_) => self.union(plan)?,
            other => return Err(Mistake::unsupported(other.display())),
        };
        relation.filter(&conditions, plan.schema()).map(|()| relation)
    }

    fn union(&self, plan: &LogicalPlan) -> Result<Relation> {
        let (mut inputs, mut waiting) = (Vec::new(), vec![plan]);
        while let Some(plan) = waiting.pop() {
            match plan {
                LogicalPlan::Union(union) => {
                    waiting.extend(union.inputs.iter().rev().map(|it| &**it))
                }
                _ => inputs.push(self.relation(plan, Vec::new())?),
            }
        }
        let mut slots = Vec::new();
        for (at, field) in plan.schema().fields().iter().enumerate() {
            let (ty, own) = (
                field.data_type().clone(),
                Vec::from_iter(inputs.iter().map(|it| it.slots[it.output[at]].clone())),
            );
            if own.iter().try_fold(Type::Null, |all, slot| types::common(&all, &slot.ty)).as_ref()
                != Some(&ty)
            {
                let all = describe::list(own.iter().map(|slot| types::name(&slot.ty)));
                refuse!(
                    "the UNION's column {} is {all} in its parts; CAST them to one type",
                    field.name()
                );
            }
            let role = if own.iter().all(|slot| slot.role == own[0].role && slot.ty == ty) {
                own[0].role
            } else {
                Role::Plain
            };
            for input in &mut inputs {
                input.expect_complete()?;
                input.output[at] =
                    input.compute(cast::to(input.typed(input.output[at]), &ty, self.zone)?);
            }
            let text = describe::abridge(
                Vec::from_iter(own.into_iter().map(|slot| slot.text)).join(" | "),
            );
            slots.push(Slot { ty, text: Relation::distinct_text(&slots, text), role });
        }
        let change = inputs.iter().any(|input| input.change.is_some()).then_some(slots.len());
        let output = Vec::from_iter(0..slots.len());
        slots.extend(change.map(|_| Slot::change()));
        for input in inputs.iter_mut().filter(|_| change.is_some()) {
            let insert = || Typed::literal(&Change::Insert.into(), Type::Int8);
            let own = input.change.unwrap_or_else(|| input.compute(insert()));
            input.output.push(own);
        }
        let identity = Identity::new(self.owner, "union", "all", &Vec::from_iter(&inputs));
        Ok(Relation {
            output,
            change,
            ..Relation::new(Node::Union(Union { identity, inputs }), slots)
        })
    }
}
