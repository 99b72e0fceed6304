//! Walking a plan: adding the operator of each node to the topology once, after its inputs.

use super::calc::{Calc, Records};
use super::input::Input;
use super::operators::joins::keys::keyed_left_rows;
use super::operators::joins::{interval, local_lookup, lookup, regular, temporal, window};
use super::operators::table_changes::ChangeMessage;
use super::operators::{
    changelog_normalize, current_watermark, group_aggregate, lead, match_recognize, over_aggregate,
    set_operation, table_changes, table_scan, top_n, union, versioned_table, watermark_assigner,
    window_aggregate,
};
use super::partition_pruning;
use crate::connectors::datagen;
use crate::data::Row;
use crate::names::plain_name;
use crate::plan::aggregate_order::needs_order;
use crate::plan::nodes::Nodes;
use crate::plan::relation::{Join, LEFT, Method, Node, RIGHT, Relation, Table};
use crate::plan::states::States;
use crate::plan::{Plan, Target};
use leister::{Result, Stream, Topology};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// Adds the nodes of a plan to a topology on demand, and remembers their streams.
pub(super) struct Builder<'a> {
    pub plan: &'a Plan,
    pub nodes: Nodes<'a>,
    pub states: States,
    pub topology: &'a Topology,
    /// Whether a bare `SELECT` prints each change, and not only its final rows.
    pub is_live: bool,
    /// The rows of each node that has been added.
    by_node: BTreeMap<*const Node, Records>,
    /// The same by the name of a state or a spout, since one `WITH` query can become several nodes.
    by_name: BTreeMap<String, Records>,
    /// The messages of each updating table, each with a row before and a row after.
    messages: BTreeMap<String, Stream<ChangeMessage>>,
}

impl<'a> Builder<'a> {
    pub fn new(plan: &'a Plan, topology: &'a Topology, is_live: bool) -> Self {
        let nodes = Nodes::of(&plan.outputs);
        Self {
            plan,
            states: plan.states(&nodes),
            nodes,
            topology,
            is_live,
            by_node: BTreeMap::new(),
            by_name: BTreeMap::new(),
            messages: BTreeMap::new(),
        }
    }

    /// The rows of the node that `relation` starts from. Adds that node if it is not there yet.
    pub fn input(&mut self, relation: &Relation) -> Result<Input> {
        Ok(Input {
            rows: self.rows(&relation.node)?,
            slots: self.nodes.row_slots(&relation.node),
            zone: self.plan.settings.zone.clone(),
        })
    }

    fn rows(&mut self, node: &Rc<Node>) -> Result<Records> {
        let name = self.states.of_node(node);
        let name_or_empty = name.as_deref().unwrap_or_default();
        if let Some(rows) = self.by_node.get(&Rc::as_ptr(node)).or(self.by_name.get(name_or_empty))
        {
            return Ok(rows.clone());
        }
        let rows = self.add_node(node, name_or_empty)?;
        self.by_node.insert(Rc::as_ptr(node), rows.clone());
        self.by_name.extend(name.map(|name| (name, rows.clone())));
        Ok(rows)
    }

    /// Adds the operator of `node`, whose spout or state is called `name`.
    fn add_node(&mut self, node: &Node, name: &str) -> Result<Records> {
        let settings = &self.plan.settings;
        let carried = self.nodes.carried(node).unwrap_or_default();
        let rows = match node {
            Node::Single(_) => {
                return Ok(Records::Batches(datagen::single_row(self.topology, name)));
            }
            Node::Table(table) if table.updates() => {
                let messages = self.messages(table)?;
                Ok(changelog_normalize::build(&messages, table, self.states.input_rows(table)))
            }
            Node::Table(table) => {
                let columns = self.nodes.columns(node, table);
                let in_order =
                    self.nodes.takes_first_rows_of(node) || needs_order(&self.nodes.all, table);
                let filter = partition_pruning::filter(self.plan, &self.nodes, node, table)?;
                let batches = table_scan::build(
                    self.topology,
                    name,
                    table,
                    &columns,
                    in_order,
                    filter.as_ref(),
                )?;
                let rows = watermark_assigner::build(
                    Records::Batches(batches),
                    &columns,
                    table,
                    settings,
                )?;
                if !self.nodes.reads_watermark(node, table) {
                    return Ok(rows);
                }
                let slots = [&columns[..], &[table.schema.columns.len()]].concat();
                let input = Input { rows, slots, zone: settings.zone.clone() };
                current_watermark::build(&input, self.nodes.reader(node), name)
            }
            Node::Union(parts) => {
                let inputs = node.inputs(self.nodes.carried(node).as_deref());
                union::build(inputs.into_iter().map(|part| {
                    let owner = &parts.meaning.owner;
                    self.input(part.relation)?.select_rows(part.relation, &part.slots, None, owner)
                }))
            }
            Node::SetOperation(operation) => {
                let [left, right] = &operation.inputs;
                let left = set_operation::count_side(&self.input(left)?, operation, LEFT)?;
                let right = set_operation::count_side(&self.input(right)?, operation, RIGHT)?;
                Ok(set_operation::build(&left, &right, operation, name, settings))
            }
            Node::Aggregate(group_by) => {
                let input = self.input(&group_by.input)?;
                let rows = match &group_by.window {
                    // Only a group aggregate can take an updating input.
                    Some(window) if group_by.input.change.is_none() => {
                        window_aggregate::build(&input, group_by, window, name, settings)?
                    }
                    _ => {
                        let needs_before = self.needs_before(name);
                        let settings = &settings.with_state_ttl(group_by.input.state_ttl);
                        group_aggregate::build(&input, group_by, name, needs_before, settings)?
                    }
                };
                Ok(rows.named(&group_by.meaning.owner))
            }
            Node::Join(join) => self.add_join(join, name, &carried),
            Node::TopN(ranked) => {
                let is_numbered = self.nodes.row_slots(node).contains(&ranked.ranking.slot);
                top_n::build(
                    &self.input(&ranked.input)?,
                    ranked,
                    name,
                    &carried,
                    is_numbered,
                    self.needs_before(name),
                    settings,
                )
            }
            Node::Match(node) => match_recognize::build(&self.input(&node.input)?, node, name),
            Node::Over(over) if over.is_lead() => {
                lead::build(&self.input(&over.input)?, over, name, &carried)
            }
            Node::Over(over) => {
                over_aggregate::build(&self.input(&over.input)?, over, name, &carried, settings)
            }
        };
        rows.map(Records::Rows)
    }

    /// Adds a join, whose rows are the slots `carried`, and then any change.
    fn add_join(&mut self, join: &Join, name: &str, carried: &[usize]) -> Result<Stream<Row>> {
        let settings = &self.plan.settings;
        let [left, right] = join.sides.each_ref().map(|side| &side.input);
        match &join.method {
            Method::Interval { lower_ms, upper_ms } => {
                let left = interval::key_side(&self.input(left)?, join, LEFT, carried)?;
                let right = interval::key_side(&self.input(right)?, join, RIGHT, carried)?;
                Ok(interval::build(&left, &right, join, name, carried, *lower_ms..=*upper_ms))
            }
            Method::Window => {
                let left = window::key_side(&self.input(left)?, join, LEFT, carried)?;
                let right = window::key_side(&self.input(right)?, join, RIGHT, carried)?;
                window::build(&[left, right], join, name, carried, settings)
            }
            Method::Regular => {
                let left = regular::key_side(&self.input(left)?, join, LEFT, carried)?;
                let right = regular::key_side(&self.input(right)?, join, RIGHT, carried)?;
                regular::build(&[left, right], join, name, carried, settings)
            }
            Method::Temporal { is_live, is_processing_time } => {
                let left = keyed_left_rows(&self.input(left)?, join, carried)?;
                let versions = self.add_versions(join, carried, *is_live)?;
                temporal::build(
                    &left,
                    &versions,
                    join,
                    name,
                    carried,
                    *is_processing_time,
                    settings,
                )
            }
            Method::LocalLookup => {
                let left = keyed_left_rows(&self.input(left)?, join, carried)?;
                local_lookup::build(&left, &self.input(right)?, join, name, carried, settings)
            }
            Method::Lookup(table) => {
                let left = keyed_left_rows(&self.input(left)?, join, carried)?;
                lookup::build(&left, table, join, carried, settings)
            }
        }
    }

    /// Adds the right side of a temporal join. An updating table is read from its messages, so
    /// that the join needs no changelog normalize.
    fn add_versions(
        &mut self,
        join: &Join,
        carried: &[usize],
        is_live_slot: usize,
    ) -> Result<temporal::Versions> {
        let side = &join.sides[RIGHT];
        let owner = &join.meaning.owner;
        let slots = temporal::version_slots(join, carried, is_live_slot);
        let records = temporal::version_records(join);
        match &*side.input.node {
            Node::Table(table) if table.updates() => {
                let input_slots = Vec::from_iter(0..=table.schema.columns.len());
                let calc =
                    Calc::new(&side.input, &input_slots, &slots, None, &self.plan.settings.zone)?;
                Ok(calc.apply(&self.versioned_table(table)?, &format!("in {owner}"), records))
            }
            _ => self.input(&side.input)?.select(&side.input, &slots, side.time, owner, records),
        }
    }

    /// The versions of an updating table, which all temporal joins with it share.
    fn versioned_table(&mut self, table: &Table) -> Result<Records> {
        let name = format!("versions of {}", table.schema.name);
        if let Some(rows) = self.by_name.get(&name) {
            return Ok(rows.clone());
        }
        let rows = versioned_table::build(&self.messages(table)?, table, &self.plan.settings)?;
        Ok(self.by_name.entry(name).or_insert(Records::Rows(rows)).clone())
    }

    /// The messages of an updating table. Adds its spout if that is not there yet.
    fn messages(&mut self, table: &Table) -> Result<Stream<ChangeMessage>> {
        let name = plain_name(&table.schema.name);
        if let Some(messages) = self.messages.get(&name) {
            return Ok(messages.clone());
        }
        let states = self.states_keyed_by(table);
        let input_rows = self.states.input_rows(table);
        let messages = table_changes::build(self.topology, &name, table, &states, input_rows)?;
        Ok(self.messages.entry(name).or_insert(messages).clone())
    }

    /// The states that keep a table's rows under its primary key: those of the temporal joins with
    /// the table, and that of its changelog normalize if anything else reads the table.
    fn states_keyed_by(&self, table: &Table) -> Vec<String> {
        let reads_table = |input: &Relation| matches!(&*input.node, Node::Table(read) if read.schema.name == table.schema.name);
        let mut states = BTreeSet::new();
        let mut is_normalized =
            self.plan.outputs.iter().any(|output| reads_table(&output.relation));
        for &node in &self.nodes.all {
            match node {
                Node::Join(join) if matches!(join.method, Method::Temporal { .. }) => {
                    states.extend(
                        self.states.of_node(node).filter(|_| reads_table(&join.sides[RIGHT].input)),
                    );
                }
                _ => {
                    is_normalized |=
                        node.inputs(None).iter().any(|input| reads_table(input.relation))
                }
            }
        }
        states.extend(self.states.input_rows(table).filter(|_| is_normalized).map(str::to_owned));
        states.into_iter().collect()
    }

    /// Whether any output or later node needs the `Before` rows of the updates of `state`.
    fn needs_before(&self, state: &str) -> bool {
        let reads_state =
            |input: &Relation| self.states.of_node(&input.node).is_some_and(|name| name == state);
        let mut nodes = self.nodes.all.iter();
        if nodes.any(|node| node.inputs(None).iter().any(|input| reads_state(input.relation))) {
            return true;
        }
        let mut fed = self
            .plan
            .outputs
            .iter()
            .filter(|output| output.relation.change.is_some() && reads_state(&output.relation));
        fed.any(|output| match &output.target {
            Target::Table(table) if table.sink().is_ok_and(|sink| sink.discards_rows()) => false,
            Target::Screen if self.is_live => true,
            _ => !output.only_replaces(),
        })
    }
}
