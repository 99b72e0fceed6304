//! Partition pruning: finding the conditions that tell which partitions of a table no query uses.

use super::calc::Calc;
use crate::connector::PartitionFilter;
use crate::data::{Row, Value};
use crate::plan::Plan;
use crate::plan::nodes::Nodes;
use crate::plan::relation::{Method, Node, Relation, Table};
use crate::plan::slots::reads_clock;
use crate::plan::steps::Step;
use leister::Result;
use std::sync::Arc;

/// A filter that reads only partition columns.
struct Condition {
    calc: Calc,
    /// The places of those columns in `PARTITIONED BY`.
    places: Vec<usize>,
}

impl Condition {
    fn rules_out(&self, values: &[Option<Value>]) -> bool {
        let row = self.places.iter().map(|&place| values.get(place)?.clone());
        row.collect::<Option<Row>>().is_some_and(|row| self.calc.drops(row))
    }
}

/// The filter for the `node` of a `table`, unless some query may use all its partitions.
///
/// If the job goes by the table's event time there is none, since every row moves the watermark.
pub(super) fn filter(
    plan: &Plan,
    nodes: &Nodes,
    node: &Node,
    table: &Table,
) -> Result<Option<PartitionFilter>> {
    let uses_watermark = nodes.reads_watermark(node, table)
        || (table.watermark.is_some() && nodes.all.iter().copied().any(may_use_event_time));
    if table.schema.partitioned_by.is_empty() || uses_watermark {
        return Ok(None);
    }
    let inputs = nodes.all.iter().flat_map(|node| node.inputs(None)).map(|input| input.relation);
    let readers = inputs.chain(plan.outputs.iter().map(|output| &output.relation)).filter(
        |reader| matches!(&*reader.node, Node::Table(read) if read.schema.name == table.schema.name),
    );
    let readers = readers.map(|reader| conditions(plan, reader, table));
    let readers = readers.collect::<Result<Vec<_>>>()?;
    if readers.is_empty() || readers.iter().any(Vec::is_empty) {
        return Ok(None);
    }
    Ok(Some(PartitionFilter(Arc::new(move |values| {
        let may_match = |all: &Vec<Condition>| !all.iter().any(|one| one.rules_out(values));
        readers.iter().any(may_match)
    }))))
}

fn may_use_event_time(node: &Node) -> bool {
    match node {
        Node::Single(_) | Node::Table(_) | Node::Union(_) | Node::SetOperation(_) => false,
        Node::Aggregate(group_by) => group_by.window.is_some(),
        Node::Join(join) => {
            !matches!(join.method, Method::Regular | Method::Lookup(_) | Method::LocalLookup)
        }
        Node::TopN(_) | Node::Over(_) | Node::Match(_) => true,
    }
}

/// Those filters of `reader` whose outcome depends on the table's partition columns alone.
fn conditions(plan: &Plan, reader: &Relation, table: &Table) -> Result<Vec<Condition>> {
    let physical = table.schema.physical_places();
    let place_of =
        |slot: &usize| table.schema.partitioned_by.iter().position(|&at| physical[at] == *slot);
    let is_computed = |step: &&Step| matches!(step, Step::Compute(..));
    let mut conditions = Vec::new();
    for (at, step) in reader.steps.iter().enumerate() {
        let Step::Filter(_) = step else { continue };
        let steps = reader.steps[..at].iter().filter(is_computed).chain([step]).cloned();
        let alone = Relation { steps: steps.collect(), ..reader.clone() };
        let needs = alone.needs([]);
        let is_fixed = needs.steps.iter().all(|needed| match needed.step {
            Step::Compute(_, expr) | Step::Filter(expr) => !reads_clock(expr),
            _ => false,
        });
        let slots = Vec::from_iter(needs.node_slots);
        if let Some(places) = slots.iter().map(place_of).collect::<Option<_>>().filter(|_| is_fixed)
        {
            let calc = Calc::new(&alone, &slots, &[], None, &plan.settings.zone)?;
            conditions.push(Condition { calc, places });
        }
    }
    Ok(conditions)
}
