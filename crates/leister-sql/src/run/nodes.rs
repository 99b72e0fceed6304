//! The nodes of a plan: the names of their states, and the columns that are read of each table.

use crate::plan::Plan;
use crate::plan::describe::{digest, plain_name};
use crate::plan::relation::{Node, Relation};
use crate::plan::table::Table;
use std::collections::BTreeSet;
use std::rc::Rc;

pub(crate) struct Nodes<'a> {
    /// Each once, after its inputs.
    pub all: Vec<&'a Node>,
    /// Every relation that is run, with the slots that are read of it.
    uses: Vec<(&'a Relation, Vec<usize>)>,
    has_ttl: bool,
}

impl<'a> Nodes<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let mut this =
            Self { all: Vec::new(), uses: Vec::new(), has_ttl: !plan.settings.state_ttl.is_zero() };
        for output in &plan.outputs {
            this.add(
                &output.relation,
                output.relation.output.iter().chain(output.key.iter().flatten()).copied().collect(),
            );
        }
        this
    }

    fn add(&mut self, relation: &'a Relation, slots: Vec<usize>) {
        self.uses.push((relation, slots));
        if !self.all.iter().any(|&node| std::ptr::eq(node, Rc::as_ptr(&relation.node))) {
            relation.node.inputs().into_iter().for_each(|(input, slots)| self.add(input, slots));
            self.all.push(&relation.node);
        }
    }

    /// The name of its spout or state. That of a state follows from what it means, so it lasts
    /// through any edit that leaves its rows right. Filters count only where they alone tell two
    /// states of one statement apart.
    pub fn name(&self, node: &Node) -> Option<String> {
        let own = match node {
            Node::Single(owner) => return Some(format!("{}-values", plain_name(owner))),
            Node::Table(table) => return Some(plain_name(&table.schema.name)),
            _ => node.identity()?,
        };
        // A time to live moves the values of a DISTINCT into their group's row.
        let is_moved =
            self.has_ttl && matches!(node, Node::Groups(groups) if groups.counts_distinct());
        let form = if is_moved { " with a time to live" } else { "" };
        let mut others = self.all.iter().filter_map(|node| node.identity());
        let has_twin = others.any(|it| {
            (&it.owner, &it.meaning) == (&own.owner, &own.meaning) && it.detail != own.detail
        });
        Some(format!(
            "{}-{}-{}",
            plain_name(&own.owner),
            own.kind,
            digest(&format!("{}{form}", if has_twin { &own.detail } else { &own.meaning }))
        ))
    }

    pub fn tables(&self) -> impl Iterator<Item = &'a Table> {
        self.all
            .iter()
            .filter_map(|node| if let Node::Table(table) = node { Some(&**table) } else { None })
    }

    /// The places of the columns that the job reads.
    pub fn wanted(&self, table: &Table) -> Vec<usize> {
        let is_own = |relation: &Relation| match &*relation.node {
            Node::Table(own) => std::ptr::eq(&**own, table),
            _ => false,
        };
        let uses = self
            .uses
            .iter()
            .filter(|(relation, _)| is_own(relation))
            .map(|(relation, slots)| (*relation, slots));
        let uses = uses.chain(table.watermark.iter().map(|(time, _)| (time, &time.output)));
        let read = BTreeSet::from_iter(
            uses.flat_map(|(relation, slots)| relation.needs(slots.iter().copied()).1),
        );
        read.range(..table.schema.columns.len()).copied().collect()
    }
}
