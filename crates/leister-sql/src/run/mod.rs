//! Putting a plan on a topology, with the same steps and states that a Rust job has.

mod accumulators;
mod calc;
mod float_sum;
mod frame;
mod groups;
mod joins;
pub(crate) mod nodes;
mod outputs;
mod over;
mod rank;
mod retracting;
mod revisions;
mod rivals;
mod shape;
mod sketch;
mod sorted;
mod tally;
mod waiting;

pub(crate) use outputs::LastWords;

use crate::connectors;
use crate::data::{Row, Value, time};
use crate::plan::Plan;
use crate::plan::describe::plain_name;
use crate::plan::node::Node;
use crate::plan::relation::Relation;
use crate::plan::table::Table;
use calc::Calc;
use leister::keyed::{StateSpec, Ttl};
use leister::time::Watermarks;
use leister::{Data, Record, Result, Stream, Topology};
use nodes::Nodes;
use shape::Shape;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

pub(crate) fn build(plan: &Plan, topology: &Topology, is_live: bool) -> Result<LastWords> {
    let mut builder = Builder {
        plan,
        nodes: Nodes::of(plan),
        topology,
        is_live,
        made: BTreeMap::new(),
        built: BTreeMap::new(),
        revisions: BTreeMap::new(),
        rivals: BTreeSet::new(),
    };
    leister::internal::generate(topology, || builder.outputs())
}

struct Builder<'a> {
    plan: &'a Plan,
    nodes: Nodes<'a>,
    topology: &'a Topology,
    /// Whether a bare `SELECT` prints each change, and not only its last rows.
    is_live: bool,
    made: BTreeMap<*const Node, Stream<Row>>,
    /// By the name of a state or a spout, since one `WITH` query can become several nodes.
    built: BTreeMap<String, Stream<Row>>,
    /// The messages of each table that updates.
    revisions: BTreeMap<String, Stream<[Option<Row>; 2]>>,
    /// The names of the states that keep rival rows.
    rivals: BTreeSet<String>,
}

impl Builder<'_> {
    fn has_ttl(&self) -> bool {
        !self.plan.settings.state_ttl.is_zero()
    }

    /// A state whose rows have the job's time to live.
    fn state<V: Data>(&self, name: &str) -> StateSpec<V> {
        match self.has_ttl() {
            true => StateSpec::new(name).ttl(Ttl::processing_time(self.plan.settings.state_ttl)),
            false => StateSpec::new(name),
        }
    }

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
            table.is_stamped().then_some(table.schema.columns.len())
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

    /// The slots that a node's rows hold.
    fn held(&self, node: &Node) -> Vec<usize> {
        let (carried, all) = (self.nodes.carried(node), |count| Vec::from_iter(0..count));
        let (carried, more) = match node {
            Node::Single(_) => return Vec::new(),
            Node::Table(table) if table.connector.updates() => {
                return all(table.schema.columns.len() + 1);
            }
            Node::Table(table) => {
                let time = table.is_stamped().then_some(table.schema.columns.len());
                (Some(self.nodes.columns(node, table)), Vec::from_iter(time))
            }
            Node::Union(union) => return all(union.inputs[0].output.len()),
            Node::Groups(groups) => return all(groups.width),
            Node::Join(join) => {
                let width = join.sides.iter().map(|side| side.input.output.len()).sum();
                (carried.or(Some(all(width))), Vec::from_iter(join.change))
            }
            Node::Rank(rank) => {
                let number =
                    Some(rank.ranking.slot).filter(|&slot| self.nodes.is_wanted(node, slot));
                (carried, number.into_iter().chain(rank.change).collect())
            }
            Node::Over(over) => (carried, over.calls.iter().map(|call| call.2).collect()),
        };
        [carried.unwrap_or_default(), more].concat()
    }

    fn node(&mut self, node: &Rc<Node>) -> Result<(Stream<Row>, Vec<usize>)> {
        let (name, held) = (self.nodes.name(node), self.held(node));
        let (own, carried) =
            (name.clone().unwrap_or_default(), self.nodes.carried(node).unwrap_or_default());
        if let Some(rows) = self.made.get(&Rc::as_ptr(node)).or(self.built.get(&own)) {
            return Ok((rows.clone(), held));
        }
        let rows = match &**node {
            Node::Single(_) => connectors::single_row(self.topology, &own),
            Node::Table(table) if table.connector.updates() => self.updating_table(table),
            Node::Table(table) => {
                let columns = self.nodes.columns(node, table);
                let rows = table.connector.read(self.topology, &own, &table.schema, &columns);
                self.with_time(table, &rows, &columns)?
            }
            Node::Union(union) => {
                let mut parts = union
                    .inputs
                    .iter()
                    .map(|it| self.select_rows(it, &it.output, None, &union.identity.owner));
                let first = parts.next().expect("a union has parts")?;
                parts.try_fold(first, |all, part| part.map(|part| all.merge(&part)))?
            }
            Node::Groups(groups) => self.groups(groups, &own, self.needs_before(&own))?,
            Node::Join(join) => self.join(join, &own, &carried)?,
            Node::Rank(rank) => {
                self.rank(rank, &own, &carried, held.contains(&rank.ranking.slot))?
            }
            Node::Over(over) => self.over(over, &own, &carried)?,
        };
        self.made.insert(Rc::as_ptr(node), rows.clone());
        self.built.extend(name.map(|name| (name, rows.clone())));
        Ok((rows, held))
    }

    /// Adds a table's event time, if it has one, to rows with the slots `held`.
    fn with_time(&self, table: &Table, rows: &Stream<Row>, held: &[usize]) -> Result<Stream<Row>> {
        let Some((time, delay)) = &table.watermark else { return Ok(rows.clone()) };
        let calc =
            Calc::new(time, held, &[held, &time.output].concat(), None, &self.plan.settings.zone)?;
        let watermarks = match self.plan.settings.idle_timeout {
            None => Watermarks::delayed_by(*delay),
            Some(timeout) if timeout.is_zero() => Watermarks::delayed_by(*delay).never_idle(),
            Some(timeout) => Watermarks::delayed_by(*delay).idle_after(timeout),
        };
        let watermarks = match self.plan.settings.advance_when_quiet {
            Duration::ZERO => watermarks,
            silence => watermarks.advance_when_quiet(silence),
        };
        let (at, tick_ms) = (held.len(), time::tick_ns(&time.slots[time.output[0]].ty) / 1_000_000);
        let rows = calc.apply_to_rows(rows, &format!("in {}", table.schema.name), held.len());
        let timed = rows.event_time(watermarks, move |row| {
            Value::as_int(&row[at]).unwrap_or(0).saturating_mul(tick_ms)
        });
        Ok(timed.named(&plain_name(&table.schema.name)))
    }
}
