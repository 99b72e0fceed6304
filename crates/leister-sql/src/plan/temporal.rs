//! Planning `FOR SYSTEM_TIME AS OF`: a join with the versions of rows, or a lookup in a database.

use super::join::both;
use super::lower::{Lowering, no_time};
use super::node::{Gives, Method, Node, Rank, Side};
use super::relation::{Relation, Role, Step, column};
use super::terms::comparison;
use crate::connectors::Connector;
use crate::data::types::Type;
use crate::data::{Change, Value};
use crate::functions::Typed;
use crate::functions::kernel::Kernel;
use crate::mistake::{Result, refuse};
use datafusion_expr::{Expr, JoinType, LogicalPlan, Operator, lit};

/// The rows of a table as they come and go.
struct Versions {
    input: Relation,
    key: Vec<usize>,
    /// The slot of their time, unless that is the table's own.
    time: Option<usize>,
    has_event_time: bool,
    is_live: usize,
}

fn scanned(plan: &LogicalPlan) -> Option<&str> {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => scanned(&alias.input),
        LogicalPlan::TableScan(scan) => Some(scan.table_name.table()),
        _ => None,
    }
}

/// A version that a view's filter leaves out is a deletion.
fn versions(mut input: Relation) -> Result<Versions> {
    let (node, later) = (input.node.clone(), std::mem::take(&mut input.steps));
    let mut is_live = lit(true);
    let (key, time, has_event_time) = match &*node {
        Node::Table(table) if !table.schema.key.is_empty() => {
            let deletion = Typed::literal(&Change::Delete.into(), Type::Int8).expr;
            is_live = input.change.map_or(is_live, |change| column(change).not_eq(deletion));
            (table.schema.key_places(), None, table.watermark.is_some())
        }
        Node::Rank(Rank { input: before, ranking, limit: 1, window: None, .. })
            if let [(time, direction)] = ranking.order[..]
                && direction.descends
                && before.slots[time].role != Role::Plain
                && before.change.is_none() =>
        {
            (input.node, input.steps, input.change) =
                (before.node.clone(), before.steps.clone(), None);
            input.steps.push(Step::Compute(
                ranking.slot,
                Typed::literal(&Value::Int(1), Type::Int64).expr,
            ));
            (ranking.partition.clone(), Some(time), before.slots[time].role == Role::EventTime)
        }
        _ => refuse!(
            "FOR SYSTEM_TIME AS OF takes a table with a PRIMARY KEY, a table in a database, or a view \
             of each key's last row by ROW_NUMBER() OVER (PARTITION BY key ORDER BY time DESC)"
        ),
    };
    for step in later {
        match step {
            Step::Filter(condition) => is_live = is_live.and(condition),
            Step::Compute(..) => input.steps.push(step),
            _ => refuse!("the view of a temporal join can only filter and compute"),
        }
    }
    let is_live = input.compute(Typed { expr: is_live, ty: Type::Boolean });
    Ok(Versions { input, key, time, has_event_time, is_live })
}

/// Takes out the equality that gives a column of the right side its value, and gives that value's
/// slot on the left.
fn take_key(
    slot: usize,
    conditions: &mut Vec<Expr>,
    inputs: &mut [Relation; 2],
    zone: &jiff::tz::TimeZone,
) -> Option<usize> {
    let (at, value) = conditions.iter().enumerate().find_map(|(at, condition)| {
        let (Operator::Eq, [value, own]) = comparison(condition, inputs)? else { return None };
        let widened =
            Kernel::of(&own).filter(|(it, _)| it.name == "CAST").map(|(_, args)| &args[0]);
        (*widened.unwrap_or(&own) == column(slot)).then(|| (widened.is_none().then_some(at), value))
    })?;
    let value = inputs[0].with_type(value);
    let value = match at {
        Some(at) => {
            conditions.remove(at);
            value
        }
        // The left side's type is wider. The condition stays, in case this rounds.
        None => {
            let ty = Value::text(&crate::data::types::name(&inputs[1].slots[slot].ty));
            crate::functions::resolve(
                "TRY_CAST",
                vec![value, Typed::literal(&ty, Type::Utf8)],
                zone,
            )
            .ok()?
        }
    };
    Some(inputs[0].compute(value))
}

impl Lowering<'_> {
    pub fn temporal(
        &self,
        join: &datafusion_expr::Join,
        mut left: Relation,
        as_of: &Expr,
        on: &[Expr],
    ) -> Result<Relation> {
        if !matches!(join.join_type, JoinType::Inner | JoinType::Left) {
            refuse!("FOR SYSTEM_TIME AS OF goes with JOIN or LEFT JOIN");
        }
        left.expect_appending("FOR SYSTEM_TIME AS OF")?;
        let time = Kernel::of(as_of).map_or(as_of, |(_, args)| &args[0]);
        let time = left.slot_for(time, join.left.schema())?;
        let by_clock = left.slots[time].role == Role::Clock;
        if left.slots[time].role == Role::Plain {
            return Err(no_time(&left.slots[time].text));
        }
        let named = scanned(&join.right).and_then(|name| self.catalog.relations.get(name));
        let right = named.cloned().map_or_else(|| self.relation(&join.right, Vec::new()), Ok)?;

        let (right, key, right_time, method) = match &*right.node.clone() {
            Node::Table(table) if let Connector::Database(target) = &table.connector => {
                if !by_clock {
                    refuse!(
                        "a database has only today's rows; add a column now AS PROCTIME(), and join AS OF that"
                    );
                } else if !right.steps.is_empty() {
                    refuse!("a table to look rows up in can have no computed columns");
                }
                (
                    right,
                    target.needs_key().then(|| table.schema.key_places()),
                    None,
                    Method::Lookup(table.clone()),
                )
            }
            _ => {
                let Versions { input, key, time, has_event_time, is_live } = versions(right)?;
                if !by_clock && !has_event_time {
                    refuse!(
                        "the versions of rows need their own event time; give that table a WATERMARK"
                    );
                } else if by_clock && has_event_time && time.is_some() {
                    refuse!(
                        "this view's rows go by event time, so join it AS OF an event time, or order it by PROCTIME()"
                    );
                }
                (
                    input,
                    Some(key),
                    time.filter(|_| !by_clock),
                    Method::Versions { is_live, by_clock },
                )
            }
        };
        let mut inputs = [left, right];
        let mut conditions = both(&inputs).conditions(on, &join.schema)?;
        let candidates = key.clone().unwrap_or(inputs[1].output.clone()).into_iter();
        let (right_keys, left_keys): (Vec<_>, Vec<_>) = candidates
            .filter_map(|slot| {
                Some((slot, take_key(slot, &mut conditions, &mut inputs, self.zone)?))
            })
            .unzip();
        match key {
            Some(key) if key != right_keys => {
                refuse!(
                    "the ON must say what each column of the key equals: {}",
                    inputs[1].texts(&key)
                )
            }
            None if right_keys.is_empty() => {
                refuse!("the ON must say what a column of the table equals")
            }
            _ => {}
        }
        let ([left, right], is_kept) = (inputs, join.join_type == JoinType::Left);
        let sides = [
            Side { input: left, keys: left_keys, time: (!by_clock).then_some(time), is_kept },
            Side { input: right, keys: right_keys, time: right_time, is_kept: false },
        ];
        Ok(self.joined(sides, method, Gives::Pairs, conditions))
    }
}
