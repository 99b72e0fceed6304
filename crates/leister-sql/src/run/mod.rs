//! Putting a plan on a topology, with the same steps and states that a Rust job has.

mod accumulators;
mod calc;
mod groups;
mod join;
pub(crate) mod nodes;
mod outputs;
mod sketch;

pub(crate) use outputs::LastWords;

use crate::connectors;
use crate::data::{Row, Value, time};
use crate::plan::Plan;
use crate::plan::describe::plain_name;
use crate::plan::relation::{Node, Relation};
use crate::plan::table::Table;
use calc::{Calc, Picked};
use leister::time::Watermarks;
use leister::{Record, Result, Stream, Topology};
use nodes::Nodes;
use std::collections::BTreeMap;
use std::rc::Rc;

/// With `is_live`, a bare `SELECT` prints each change, and otherwise only its last rows.
pub(crate) fn build(plan: &Plan, topology: &Topology, is_live: bool) -> Result<LastWords> {
    let mut builder = Builder {
        plan,
        nodes: Nodes::of(plan),
        topology,
        made: BTreeMap::new(),
        built: BTreeMap::new(),
    };
    builder.outputs(is_live)
}

/// A node's rows, and which of its slots they hold.
type Made = (Stream<Row>, Vec<usize>);

struct Builder<'a> {
    plan: &'a Plan,
    nodes: Nodes<'a>,
    topology: &'a Topology,
    made: BTreeMap<*const Node, Made>,
    /// By the name of a state or a spout, since one `WITH` query can become several nodes.
    built: BTreeMap<String, Made>,
}

impl Builder<'_> {
    /// What `shape` makes of some slots of each row. With `time`, that slot is its event time.
    fn select<U: Record>(
        &mut self,
        relation: &Relation,
        slots: &[usize],
        time: Option<usize>,
        owner: &str,
        shape: impl Fn(&mut Picked) -> U + Send + Sync + 'static,
    ) -> Result<Stream<U>> {
        let (rows, held) = self.node(&relation.node)?;
        let is_stamped = |&slot: &usize| matches!(&*relation.node, Node::Table(table) if table.watermark.is_some() && slot == table.schema.columns.len());
        let calc = Calc::new(
            relation,
            &held,
            slots,
            time.filter(|slot| !is_stamped(slot)),
            &self.plan.settings.zone,
        )?;
        Ok(calc.apply(&rows, &format!("in {owner}"), shape))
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
            Node::Table(table) => self.table(table, &own, self.nodes.wanted(table))?,
            Node::Union(union) => {
                let mut parts = union.inputs.iter().map(|it| {
                    self.select(it, &it.output, None, &union.identity.owner, |row| row.collect())
                });
                let first = parts.next().expect("a union has parts")?;
                all(
                    parts.try_fold(first, |all, part| part.map(|part| all.merge(&part)))?,
                    union.inputs[0].output.len(),
                )
            }
            Node::Groups(groups) => all(self.groups(groups, &own)?, groups.width),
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
        let rows: Stream<Row> =
            calc.apply(&rows, &format!("in {}", table.schema.name), |row| row.collect());
        held.push(table.schema.columns.len());
        let timed = rows.event_time(watermarks, move |row| {
            Value::as_int(&row[at]).unwrap_or(0).saturating_mul(tick_ms)
        });
        Ok((timed.named(&plain_name(&table.schema.name)), held))
    }
}
