//! The nodes of a plan: the names of their states, and the columns that are read of each.

use crate::plan::Plan;
use crate::plan::describe::{digest, list, plain_name};
use crate::plan::node::{Method, Node};
use crate::plan::relation::Relation;
use crate::plan::table::Table;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

#[derive(Default)]
pub(crate) struct Nodes<'a> {
    /// Each once, after its inputs.
    pub all: Vec<&'a Node>,
    wanted: BTreeMap<*const Node, BTreeSet<usize>>,
    /// What decides the layout of a node's state, or of one whose rows it takes back, beyond their
    /// identities.
    forms: BTreeMap<*const Node, String>,
}

impl<'a> Nodes<'a> {
    pub fn of(plan: &'a Plan) -> Self {
        let mut this = Self::default();
        for output in &plan.outputs {
            this.add(&output.relation.node);
            this.want(
                &output.relation,
                [&output.relation.output[..], output.key.as_deref().unwrap_or_default()].concat(),
            );
        }
        for node in this.all.clone().into_iter().rev() {
            node.inputs(this.carried(node).as_deref())
                .into_iter()
                .for_each(|(input, slots)| this.want(input, slots));
        }
        this.share_numbers();
        for node in this.all.clone() {
            this.forms.insert(node, this.form(node, !plan.settings.state_ttl.is_zero()));
        }
        this
    }

    fn add(&mut self, node: &'a Node) {
        if !self.wanted.contains_key(&std::ptr::from_ref(node)) {
            self.wanted.insert(node, BTreeSet::new());
            node.inputs(None).into_iter().for_each(|(input, _)| self.add(&input.node));
            self.all.push(node);
        }
    }

    fn want(&mut self, relation: &Relation, slots: Vec<usize>) {
        self.wanted.entry(Rc::as_ptr(&relation.node)).or_default().extend(relation.needs(slots).1);
    }

    /// Top-Ns that are one step give the numbers of their rows if any of them must.
    fn share_numbers(&mut self) {
        let ranks = Vec::from_iter(self.all.iter().filter_map(|&node| match node {
            Node::Rank(rank) => Some((node, rank, self.is_wanted(node, rank.ranking.slot))),
            _ => None,
        }));
        for (node, rank, _) in &ranks {
            if ranks.iter().any(|it| it.2 && it.1.identity.meaning == rank.identity.meaning) {
                self.wanted.entry(*node).or_default().insert(rank.ranking.slot);
            }
        }
    }

    pub fn is_wanted(&self, node: &Node, slot: usize) -> bool {
        self.wanted[&std::ptr::from_ref(node)].contains(&slot)
    }

    /// See [`Node::carried`].
    pub fn carried(&self, node: &Node) -> Option<Vec<usize>> {
        node.carried(&self.wanted[&std::ptr::from_ref(node)])
    }

    fn form(&self, node: &Node, has_ttl: bool) -> String {
        let (carried, inputs) = (self.carried(node), node.inputs(None));
        let columns = carried.map(|carried| match node {
            Node::Join(join) => {
                let sides = join.sides.iter().enumerate();
                list(sides.map(|(at, side)| {
                    format!("({})", side.input.typed_texts(&join.behind(at, &carried)))
                }))
            }
            _ => inputs[0].0.typed_texts(&carried),
        });
        // A time to live moves a group's values into its row, and has a join's rows keep their age.
        let is_moved = has_ttl
            && match node {
                Node::Groups(groups) => groups.keeps_values(),
                Node::Join(join) => matches!(join.method, Method::Regular),
                _ => false,
            };
        let updating = inputs.iter().filter(|(input, _)| input.change.is_some());
        let earlier = updating
            .map(|(input, _)| &self.forms[&Rc::as_ptr(&input.node)])
            .filter(|it| !it.is_empty());
        format!(
            "{}{}{}",
            columns.map(|columns| format!(" with {columns}")).unwrap_or_default(),
            if is_moved { " with a time to live" } else { "" },
            String::from_iter(earlier.map(|form| format!(" after {}", digest(form))))
        )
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
        let mut others = self.all.iter().filter_map(|node| node.identity());
        let has_twin = others.any(|it| {
            (&it.owner, &it.meaning) == (&own.owner, &own.meaning) && it.detail != own.detail
        });
        let (meaning, form) = (
            if has_twin { &own.detail } else { &own.meaning },
            &self.forms[&std::ptr::from_ref(node)],
        );
        Some(format!(
            "{}-{}-{}",
            plain_name(&own.owner),
            own.kind,
            digest(&format!("{meaning}{form}"))
        ))
    }

    /// Its name, or those of a union's parts.
    pub fn lineage(&self, node: &Node) -> String {
        self.name(node).unwrap_or_else(|| {
            list(node.inputs(None).iter().map(|(input, _)| self.lineage(&input.node)))
        })
    }

    pub fn tables(&self) -> impl Iterator<Item = &'a Table> {
        self.all
            .iter()
            .filter_map(|node| if let Node::Table(table) = node { Some(&**table) } else { None })
    }

    /// The places of the columns that the job reads of a table's node.
    pub fn columns(&self, node: &Node, table: &Table) -> Vec<usize> {
        let mut read = self.wanted[&std::ptr::from_ref(node)].clone();
        read.extend(table.watermark.iter().flat_map(|(time, _)| time.needs(time.output.clone()).1));
        read.range(..table.schema.columns.len()).copied().collect()
    }
}
