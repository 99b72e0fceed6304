//! From the graph to its outline: nodes that make up one of the author's steps become one block.

use super::{Graph, Kind, NodeId};
use crate::runtime::outline::{Block, BlockKind, Outline};
use std::collections::{BTreeMap, BTreeSet};

impl Graph {
    /// Each pair of a node and one that it feeds, outside queries.
    fn edges(&self) -> Vec<(NodeId, NodeId)> {
        let nodes = self.nodes.iter().enumerate().filter(|(_, node)| node.query.is_none());
        let inputs = nodes.flat_map(|(id, node)| {
            let inputs = match &node.kind {
                Kind::Step { input, .. } => std::slice::from_ref(input),
                Kind::Exchange { senders, .. } => senders,
                Kind::Spout(_) | Kind::Query(_) => &[],
            };
            inputs.iter().map(move |&input| (input, id))
        });
        inputs.collect()
    }

    fn is_spout(&self, node: NodeId) -> bool {
        matches!(self.nodes[node].kind, Kind::Spout(_))
    }

    fn is_exchange(&self, node: NodeId) -> bool {
        matches!(self.nodes[node].kind, Kind::Exchange { .. })
    }

    /// For each node, the one whose name its block has.
    fn heads(&self, edges: &[(NodeId, NodeId)]) -> Vec<NodeId> {
        let mut heads = Vec::from_iter(0..self.nodes.len());
        let merge = |heads: &mut Vec<NodeId>, node: NodeId, into: NodeId| {
            let (old, new) = (heads[node], heads[into]);
            heads.iter_mut().filter(|head| **head == old).for_each(|head| *head = new);
        };
        for &(from, to) in edges.iter().filter(|(from, _)| !self.is_spout(*from)) {
            if self.is_exchange(to) || self.nodes[from].name == self.nodes[to].name {
                merge(&mut heads, from, to);
            }
        }
        // Plumbing that moves records belongs to what it feeds, and any other to what feeds it.
        for head in (0..self.nodes.len()).filter(|&node| self.nodes[node].is_plumbing) {
            let crossing = edges.iter().map(|&(from, to)| (heads[from], heads[to]));
            let crossing = BTreeSet::from_iter(crossing.filter(|(from, to)| from != to));
            let inputs = Vec::from_iter(crossing.iter().filter(|it| it.1 == head).map(|it| it.0));
            let outputs = Vec::from_iter(crossing.iter().filter(|it| it.0 == head).map(|it| it.1));
            let moves = (0..heads.len()).any(|node| heads[node] == head && self.is_exchange(node));
            match (&inputs[..], &outputs[..]) {
                (_, &[output]) if moves && !self.sinks.contains(&output) => {
                    merge(&mut heads, head, output)
                }
                (&[input], _) if !self.is_spout(input) => merge(&mut heads, head, input),
                _ => {}
            }
        }
        heads
    }

    fn block(&self, head: NodeId, heads: &[NodeId]) -> Block {
        let (node, sink) = (&self.nodes[head], self.sinks.iter().position(|&it| it == head));
        let keeps_state =
            self.nodes.iter().zip(heads).any(|(it, own)| *own == head && it.keeps_state);
        let name = match node.name.split_once(" at ") {
            Some((what, _)) if node.is_plumbing => what.to_owned(),
            // SQL's errors start with where they are, which makes no name.
            _ if let Some(owner) = node.name.strip_prefix("in ") => {
                format!("step \"{owner}-calc\"")
            }
            _ => node.name.to_string(),
        };
        let (kind, book, name) = match (&node.kind, sink) {
            (&Kind::Spout(at), _) => {
                (BlockKind::Spout, self.parts.spouts[at].name.clone(), format!("spout {name:?}"))
            }
            (_, Some(at)) => (BlockKind::Sink, self.parts.sinks[at].name.clone(), name),
            _ if keeps_state => (BlockKind::State, String::new(), name),
            _ => (BlockKind::Step, String::new(), name),
        };
        Block { name, kind, book, inputs: Vec::new(), entries: Vec::new(), exits: Vec::new() }
    }

    pub(super) fn outline(&self) -> Outline {
        let edges = self.edges();
        let (heads, is_shown) =
            (self.heads(&edges), |node: &NodeId| self.nodes[*node].query.is_none());
        let shown = Vec::from_iter((0..heads.len()).filter(is_shown).filter(|&it| heads[it] == it));
        let block_of = Vec::from_iter(heads.iter().map(|head| shown.binary_search(head).ok()));
        let mut blocks = Vec::from_iter(shown.iter().map(|&head| self.block(head, &heads)));
        let mut namesakes = BTreeMap::new();
        for block in &mut blocks {
            let count = namesakes.entry(block.name.clone()).and_modify(|it| *it += 1).or_insert(1);
            if *count > 1 {
                block.name += &format!(" ({count})");
            }
            if block.book.is_empty() {
                block.book = block.name.clone();
            }
        }

        // An outlet's records count once, however many steps read them.
        let mut outlets = BTreeSet::new();
        for (from, to) in edges.into_iter().filter(|&(from, to)| heads[from] != heads[to]) {
            let (Some(source), Some(target)) = (block_of[from], block_of[to]) else { continue };
            blocks[target].entries.push(to);
            if !blocks[target].inputs.contains(&source) {
                blocks[target].inputs.push(source);
            }
            if let Kind::Step { outlet, .. } = self.nodes[to].kind
                && outlets.insert((from, outlet))
            {
                blocks[source].exits.push(to);
            }
        }
        for export in &self.parts.exports {
            let keeper = self.keepers.get(export.part.state()).and_then(|&node| block_of[node]);
            blocks.push(Block {
                name: format!("export {:?}", export.name),
                kind: BlockKind::Export,
                book: export.name.clone(),
                inputs: Vec::from_iter(keeper),
                entries: Vec::new(),
                exits: Vec::new(),
            });
        }
        let spouts = (0..heads.len()).filter(|&node| self.is_spout(node));
        Outline {
            spouts: spouts.filter_map(|node| block_of[node]).collect(),
            sinks: self.sinks.iter().filter_map(|&node| block_of[node]).collect(),
            blocks,
            block_of,
        }
    }
}
