//! Putting a plan on a topology, with the same steps and states that a Rust job has.

mod accumulators;
mod calc;
mod frame;
mod groups;
mod join;
pub(crate) mod nodes;
mod outputs;
mod retracting;
mod revisions;
mod shape;
mod sketch;
mod tally;

pub(crate) use outputs::LastWords;

use crate::connectors::{self, Connector};
use crate::data::{Row, Value, time};
use crate::plan::Plan;
use crate::plan::describe::plain_name;
use crate::plan::relation::{Node, Relation};
use crate::plan::table::Table;
use calc::Calc;
use leister::time::Watermarks;
use leister::{Record, Result, Stream, Topology};
use nodes::Nodes;
use shape::Shape;
use std::collections::BTreeMap;
use std::rc::Rc;

pub(crate) fn build(plan: &Plan, topology: &Topology, is_live: bool) -> Result<LastWords> {
    let mut builder = Builder {
        plan,
        nodes: Nodes::of(plan),
        topology,
        is_live,
        made: BTreeMap::new(),
        built: BTreeMap::new(),
    };
    builder.outputs()
}

/// A node's rows, and which of its slots they hold.
type Made = (Stream<Row>, Vec<usize>);

struct Builder<'a> {
    plan: &'a Plan,
    nodes: Nodes<'a>,
    topology: &'a Topology,
    /// Whether a bare `SELECT` prints each change, and not only its last rows.
    is_live: bool,
    made: BTreeMap<*const Node, Made>,
    /// By the name of a state or a spout, since one `WITH` query can become several nodes.
    built: BTreeMap<String, Made>,
}

impl Builder<'_> {
    /// The rows that a relation starts from, their width, and its steps up to some slots. With
    /// `time`, that slot becomes the event time.
    fn calc(
        &mut self,
        relation: &Relation,
        slots: &[usize],
        time: Option<usize>,
    ) -> Result<(Stream<Row>, usize, Calc)> {
        let (rows, held) = self.node(&relation.node)?;
        let stamped = if let Node::Table(table) = &*relation.node {
            table.watermark.as_ref().map(|_| table.schema.columns.len())
        } else {
            None
        };
        let calc = Calc::new(
            relation,
            &held,
            slots,
            time.filter(|_| time != stamped),
            &self.plan.settings.zone,
        )?;
        Ok((rows, held.len(), calc))
    }

    fn select<U: Record>(
        &mut self,
        relation: &Relation,
        slots: &[usize],
        time: Option<usize>,
        owner: &str,
        shape: impl Shape<U>,
    ) -> Result<Stream<U>> {
        let (rows, _, calc) = self.calc(relation, slots, time)?;
        Ok(calc.apply(&rows, &format!("in {owner}"), shape))
    }

    fn select_rows(
        &mut self,
        relation: &Relation,
        slots: &[usize],
        time: Option<usize>,
        owner: &str,
    ) -> Result<Stream<Row>> {
        let (rows, width, calc) = self.calc(relation, slots, time)?;
        Ok(calc.apply_to_rows(&rows, &format!("in {owner}"), width))
    }

    fn node(&mut self, node: &Rc<Node>) -> Result<Made> {
        let name = self.nodes.name(node);
        if let Some(made) =
            self.made.get(&Rc::as_ptr(node)).or(name.as_ref().and_then(|name| self.built.get(name)))
        {
            return Ok(made.clone());
        }
        let (own, all) =
            (name.clone().unwrap_or_default(), |rows, count| (rows, Vec::from_iter(0..count)));
        let made = match &**node {
            Node::Single(_) => all(connectors::single_row(self.topology, &own), 0),
            Node::Table(table)
                if let Connector::Kafka(topic) = &table.connector
                    && table.connector.updates() =>
            {
                all(self.updating_table(table, topic, &own), table.schema.columns.len() + 1)
            }
            Node::Table(table) => self.table(table, &own, self.nodes.wanted(table))?,
            Node::Union(union) => {
                let mut parts = union
                    .inputs
                    .iter()
                    .map(|it| self.select_rows(it, &it.output, None, &union.identity.owner));
                let first = parts.next().expect("a union has parts")?;
                all(
                    parts.try_fold(first, |all, part| part.map(|part| all.merge(&part)))?,
                    union.inputs[0].output.len(),
                )
            }
            Node::Groups(groups) => {
                all(self.groups(groups, &own, self.needs_before(&own))?, groups.width)
            }
            Node::Join(join) => all(
                self.join(join, &own)?,
                join.sides.iter().map(|side| side.input.output.len()).sum(),
            ),
        };
        self.made.insert(Rc::as_ptr(node), made.clone());
        self.built.extend(name.map(|name| (name, made.clone())));
        Ok(made)
    }

    fn table(&mut self, table: &Table, name: &str, mut held: Vec<usize>) -> Result<Made> {
        let rows = table.connector.read(self.topology, name, &table.schema, &held);
        let Some((time, delay)) = &table.watermark else { return Ok((rows, held)) };
        let calc = Calc::new(
            time,
            &held,
            &[&held[..], &time.output].concat(),
            None,
            &self.plan.settings.zone,
        )?;
        let watermarks = match self.plan.settings.idle_timeout {
            None => Watermarks::delayed_by(*delay),
            Some(timeout) if timeout.is_zero() => Watermarks::delayed_by(*delay).never_idle(),
            Some(timeout) => Watermarks::delayed_by(*delay).idle_after(timeout),
        };
        let (at, tick_ms) = (held.len(), time::tick_ns(&time.slots[time.output[0]].ty) / 1_000_000);
        let rows = calc.apply_to_rows(&rows, &format!("in {}", table.schema.name), held.len());
        held.push(table.schema.columns.len());
        let timed = rows.event_time(watermarks, move |row| {
            Value::as_int(&row[at]).unwrap_or(0).saturating_mul(tick_ms)
        });
        Ok((timed.named(&plain_name(&table.schema.name)), held))
    }
}
