//! Where a query's rows go, and whether they can.

use super::describe::plain_name;
use super::node::Node;
use super::relation::{Relation, Step, column, slots_in};
use super::table::{Table, find};
use crate::data::types::{self, Type};
use crate::data::{Change, Value};
use crate::functions::kernel::Kernel;
use crate::functions::{Typed, cast, logic};
use crate::mistake::{Result, refuse};
use datafusion_expr::{Expr, when};
use jiff::tz::TimeZone;
use sqlparser::ast::Ident;
use std::rc::Rc;

pub(crate) enum Target {
    Table(Rc<Table>),
    /// A materialized view.
    View(String),
    /// A bare `SELECT`.
    Screen,
}

pub(crate) struct Output {
    pub target: Target,
    /// Its columns are the target's.
    pub relation: Relation,
    /// The slots by which a row replaces an earlier one, if any can.
    pub key: Option<Vec<usize>>,
}

/// Whether a row and the one that takes its place come from one worker, in that order.
fn is_orderly(relation: &Relation) -> bool {
    matches!(*relation.node, Node::Table(_) | Node::Groups(_) | Node::Rank(_))
}

impl Output {
    pub(super) fn screen(relation: Relation) -> Result<Self> {
        relation.expect_complete()?;
        let key = relation.change.and(relation.unique.clone());
        Ok(Self { target: Target::Screen, relation, key })
    }

    pub(super) fn view(name: &str, relation: Relation) -> Result<Self> {
        relation.expect_complete()?;
        if plain_name(name) != name {
            refuse!(
                "the name of a materialized view has up to 40 ASCII letters, digits, `_` and `-`"
            );
        } else if relation.unique.is_none() {
            refuse!(
                "a materialized view is read by key, so it needs a GROUP BY, a DISTINCT or a top-N; or insert into a table"
            );
        }
        Ok(Self { target: Target::View(name.to_owned()), key: relation.unique.clone(), relation })
    }

    pub(super) fn insert(
        table: &Rc<Table>,
        named: &[Ident],
        mut relation: Relation,
        zone: &TimeZone,
    ) -> Result<Self> {
        let (name, columns) = (&table.schema.name, Vec::from_iter(table.schema.physical()));
        relation.expect_complete().and(table.connector.expect_writable(&table.schema))?;
        let places = named
            .iter()
            .map(|name| find(name, columns.iter().map(|it| &it.name)))
            .collect::<Result<Vec<_>>>()?;
        let places = if named.is_empty() { Vec::from_iter(0..columns.len()) } else { places };
        if places.len() != relation.output.len() {
            let wanted = Vec::from_iter(places.iter().map(|&at| &*columns[at].name)).join(", ");
            refuse!(
                "{name} takes {} columns ({wanted}), and the query gives {} ({})",
                places.len(),
                relation.names.len(),
                relation.names.join(", ")
            );
        } else if (1..places.len()).any(|at| places[..at].contains(&places[at])) {
            refuse!("a column of {name} is named twice");
        }
        let given =
            Vec::from_iter((0..columns.len()).map(|at| {
                places.iter().position(|&place| place == at).map(|at| relation.output[at])
            }));
        if relation.change.is_some() && !table.connector.takes_any_change() {
            let in_key = |slot: &usize| table.schema.key.iter().any(|&at| given[at] == Some(*slot));
            let keys =
                relation.unique.as_ref().map_or("its key".into(), |unique| relation.texts(unique));
            if let Node::Table(source) = &*relation.node
                && !relation.unique.as_ref().is_some_and(|unique| unique.iter().all(in_key))
            {
                let source = &source.schema.name;
                refuse!(
                    "{source} updates its rows, so it needs a PRIMARY KEY, and {name} one that has \
                     those columns as they are"
                );
            } else if table.schema.key.is_empty() && !matches!(*relation.node, Node::Groups(_)) {
                refuse!(
                    "{name} can only be appended to, and this is {}; give {name} a PRIMARY KEY{}",
                    relation.updater(),
                    relation.way_to_append().replacen(';', ", or", 1)
                );
            } else if table.schema.key.is_empty() {
                refuse!(
                    "this GROUP BY updates its results, and {name} can only be appended to; give \
                     {name} a PRIMARY KEY with the columns of the GROUP BY, or group by a window"
                );
            } else if matches!(*relation.node, Node::Groups(_))
                && !relation.unique.as_ref().is_some_and(|unique| unique.iter().all(in_key))
            {
                refuse!(
                    "the PRIMARY KEY of {name} must have every column of the GROUP BY as it is \
                     ({keys}), or results would overwrite one another"
                );
            }
        }
        let (mut converted, mut output) = (Vec::new(), Vec::new());
        for (column, slot) in columns.iter().zip(given) {
            let value =
                slot.map_or(Typed::literal(&Value::Null, Type::Null), |slot| relation.typed(slot));
            if !cast::is_assignable(&value.ty, &column.ty) {
                refuse!(
                    "the column {} of {name} is {}, and the query gives {} there; check the order \
                     of the columns, or CAST",
                    column.name,
                    types::name(&column.ty),
                    types::name(&value.ty)
                );
            }
            let is_group = relation.change.is_some()
                && slot.is_some_and(|slot| relation.unique.iter().flatten().any(|it| *it == slot));
            if is_group
                && !column.ty.is_integer()
                && types::common(&value.ty, &column.ty).as_ref() != Some(&column.ty)
            {
                refuse!(
                    "the column {} of {name} is {}, in which groups of {} could become one; CAST \
                     in the GROUP BY",
                    column.name,
                    types::name(&column.ty),
                    types::name(&value.ty)
                );
            }
            let slot = relation.compute(cast::to(value, &column.ty, zone)?);
            let missing = format!(
                "column {:?} of {name} cannot be NULL; leave such rows out, or use COALESCE",
                column.name
            );
            output.push(if column.not_null {
                relation.compute(logic::not_null(relation.typed(slot), missing, zone)?)
            } else {
                slot
            });
            converted.push(slot);
        }
        (relation.output, relation.names) =
            (output, columns.iter().map(|it| it.name.clone()).collect());
        let key = Some(Vec::from_iter(table.schema.key.iter().map(|&at| converted[at])));
        let key = key.filter(|key| !key.is_empty() && !table.connector.takes_any_change());
        Ok(Self { target: Target::Table(table.clone()), relation, key })
    }

    /// Whether several current rows may have one key, if only for a moment, so that a state must
    /// keep them all to know which is left.
    pub fn has_rivals(&self) -> bool {
        let (Some(_), Some(key)) = (self.relation.change, &self.key) else { return false };
        let is_cast = |slot: usize, of: usize| {
            self.relation.steps.iter().any(|step| {
                matches!(step, Step::Compute(own, expr) if *own == slot && Kernel::of(expr)
                    .is_some_and(|(it, args)| it.name == "CAST" && args[0] == column(of)))
            })
        };
        let in_key = |&of: &usize| key.iter().any(|&slot| slot == of || is_cast(slot, of));
        match *self.relation.node {
            Node::Rank(_) => !self.relation.unique.as_ref().is_some_and(|it| it.iter().all(in_key)),
            _ => !is_orderly(&self.relation),
        }
    }

    /// Checks every place where rows that update are kept.
    pub(super) fn expect_repeatable(&self) -> Result<()> {
        let mut waiting = vec![(&self.relation, self.relation.output.clone(), true)];
        let mut seen = std::collections::BTreeSet::new();
        while let Some((relation, slots, is_last)) = waiting.pop() {
            match (is_last, &self.key) {
                (true, None) => {}
                (true, Some(_)) if !self.has_rivals() => {}
                (true, Some(key)) => relation.expect_repeatable(key)?,
                (false, _) => relation.expect_repeatable(&slots)?,
            }
            let wanted = relation.needs(slots).1;
            if seen.insert((Rc::as_ptr(&relation.node), wanted.clone())) {
                let inputs = relation.node.inputs(relation.node.carried(&wanted).as_deref());
                waiting.extend(inputs.into_iter().map(|(input, slots)| (input, slots, false)));
            }
        }
        Ok(())
    }

    /// Whether some slots are the same in both sides of every update.
    fn is_steady(&self, slots: impl IntoIterator<Item = usize>) -> bool {
        let unique = self.relation.unique.as_deref().unwrap_or_default();
        self.relation.roots(slots).iter().all(|root| unique.contains(root))
    }

    /// Whether each row that an update takes back is followed by one with the same key.
    pub fn only_replaces(&self) -> bool {
        let may_differ =
            |step: &Step| matches!(step, Step::Filter(it) if !self.is_steady(slots_in(it)));
        self.key.as_ref().is_some_and(|key| self.is_steady(key.iter().copied()))
            && !self.has_rivals()
            && !self.relation.steps.iter().any(may_differ)
    }

    /// The relation for a target that replaces rows by key. A row that is taken back then needs
    /// only its key. If no other `INSERT` can have written that key, it passes the filters on
    /// results, since those may have been edited since it was written.
    pub fn upserts(&self, is_alone: bool) -> Relation {
        let mut relation = self.relation.clone();
        let (Some(change), Some(key)) = (relation.change, &self.key) else { return relation };
        let is = |it: Change| column(change).eq(Typed::literal(&it.into(), Type::Int8).expr);
        let is_before = is(Change::Before).or(is(Change::Delete));
        if self.only_replaces() {
            relation.steps.insert(0, Step::Filter(!is(Change::Before)));
        } else if is_alone && self.is_steady(key.iter().copied()) {
            for step in &mut relation.steps {
                match step {
                    Step::Filter(condition) if !self.is_steady(slots_in(condition)) => {
                        *condition = is_before.clone().or(std::mem::take(condition));
                    }
                    Step::Compute(slot, expr)
                        if !self.is_steady([*slot]) || is_null_check(expr) =>
                    {
                        *expr = when(!is_before.clone(), std::mem::take(expr))
                            .end()
                            .unwrap_or_default();
                    }
                    _ => {}
                }
            }
        }
        relation
    }
}

fn is_null_check(expr: &Expr) -> bool {
    Kernel::of(expr).is_some_and(|(kernel, _)| kernel.name == "NOT NULL")
}

impl Target {
    pub fn is(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Table(a), Self::Table(b)) if Rc::ptr_eq(a, b))
            || std::ptr::eq(self, other)
    }
}
