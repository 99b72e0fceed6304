//! From DataFusion's logical plan to a relation.

use super::bind::{self, explain};
use super::relation::{Identity, Node, Relation, Role, Slot, Step, Union, Windowing, column};
use super::{Catalog, describe};
use crate::data::types::{self, Type};
use crate::functions::kernel::Kernel;
use crate::functions::{Typed, cast, windows};
use crate::mistake::{At, Mistake, Result, refuse};
use datafusion_common::DFSchema;
use datafusion_common::tree_node::{Transformed, TreeNode};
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
    catalog: &'a Catalog,
    pub owner: &'a str,
    pub zone: &'a TimeZone,
}

impl Relation {
    /// An expression over `schema`, which describes this relation's columns, in terms of slots.
    pub(super) fn translate(&self, expr: &Expr, schema: &DFSchema) -> Result<Typed> {
        let Typed { expr, ty } = bind::typed(expr.clone().unalias_nested().data, schema)?;
        let in_slots = expr.transform_up(|expr| match &expr {
            Expr::Column(own) | Expr::OuterReferenceColumn(_, own) => {
                Ok(Transformed::yes(column(self.output[schema.index_of_column(own)?])))
            }
            Expr::AggregateFunction(call) => Err(Mistake::new(format!(
                "{} needs a GROUP BY, and goes in SELECT or HAVING",
                call.func.name()
            ))
            .into()),
            _ => Ok(Transformed::no(expr)),
        });
        Ok(Typed { expr: in_slots.map_err(explain)?.data, ty })
    }

    pub(super) fn slot_for(&mut self, expr: &Expr, schema: &DFSchema) -> Result<usize> {
        self.translate(expr, schema).map(|typed| self.compute(typed))
    }

    pub(super) fn filter(&mut self, conditions: &[Expr], schema: &DFSchema) -> Result<()> {
        for condition in conditions {
            self.keep_if(self.translate(condition, schema).at(bind::place_of(condition))?.expr);
        }
        Ok(())
    }

    fn project(&mut self, Projection { expr: exprs, input, .. }: &Projection) -> Result<()> {
        let (schema, mut output, mut window) = (input.schema(), Vec::new(), 0..0);
        for expr in exprs.iter().map(|expr| expr.clone().unalias()) {
            let ty = bind::typed(expr.clone(), schema)?.ty;
            let Some((shape, time, partition)) = windows::marked(&expr) else {
                output.push(self.slot_for(&expr, schema)?);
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

pub(super) fn no_time(text: &str) -> Mistake {
    if text.starts_with("start of the ") || text.starts_with("end of the ") {
        return Mistake::new(
            "a window's start and end are no event time, and joins on them are not supported; use \
             window_time",
        );
    }

    Mistake::new(format!(
        "{text} has no watermark; give its table WATERMARK FOR column AS column - INTERVAL '5' \
         SECOND, and use that column as it is"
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
                return self.relation(&filter.input, conditions);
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
            LogicalPlan::Projection(projection) => {
                let mut relation = self.relation(&projection.input, Vec::new())?;
                relation.project(projection).map(|()| relation)?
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
                input.expect_appending("a UNION")?;
                input.output[at] =
                    input.compute(cast::to(input.typed(input.output[at]), &ty, self.zone)?);
            }
            let text = describe::abridge(
                Vec::from_iter(own.into_iter().map(|slot| slot.text)).join(" | "),
            );
            slots.push(Slot { ty, text: Relation::distinct_text(&slots, text), role });
        }
        let identity = Identity::new(self.owner, "union", "all", &Vec::from_iter(&inputs));
        Ok(Relation::new(Node::Union(Union { identity, inputs }), slots))
    }
}
