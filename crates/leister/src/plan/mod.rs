//! The graph of named steps that the API builds, and its lowering to stages.

mod guarantee;
mod lower;
mod outline;
mod time;

pub(crate) use guarantee::Effect;
pub use guarantee::Guarantee;

use crate::error::Error;
use crate::runtime::dataflow::{MakeOperator, Parts, Width};
use crate::runtime::parcel::Decode;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MAX_NAME_BYTES: usize = 64;

pub(crate) type NodeId = usize;

/// A node comes after all its inputs.
#[derive(Default)]
pub(crate) struct Graph {
    pub job: String,
    pub parts: Parts,
    /// A hash of what shaped the job and does not show in its graph, such as its arguments.
    pub recipe: u64,
    /// The least that the job agrees to.
    pub accepted: Option<Guarantee>,
    /// The keyed steps that have been begun and have no callback for records yet.
    pub unfinished: BTreeSet<String>,
    /// Whether the steps that are being added come from SQL, so that their lines of Rust mean nothing.
    pub is_generated: bool,
    /// The node of each sink, and the step of each state.
    pub sinks: Vec<NodeId>,
    pub keepers: BTreeMap<String, NodeId>,
    nodes: Vec<Node>,
    effects: Vec<Effect>,
    /// The queries that have a reply.
    replies: BTreeSet<NodeId>,
    names: BTreeSet<String>,
    /// The first mistake made in building. It is kept for the start, so that calls can be chained.
    mistake: Option<Error>,
}

struct Node {
    name: Arc<str>,
    kind: Kind,
    /// The query whose records pass through it, if they are not a batch's.
    query: Option<NodeId>,
    /// For the first node of a stage: the most partitions that the job asked for.
    parallelism: Option<usize>,
    keeps_state: bool,
    /// Whether Leister added it, as a part of one of the job's own steps.
    is_plumbing: bool,
    timing: Option<time::Timing>,
}

pub(crate) enum Kind {
    Spout(usize),
    Query(String),
    Step {
        input: NodeId,
        /// Which output of `input` it reads. The main one is 0.
        outlet: usize,
        make: Arc<MakeOperator>,
    },
    /// Starts a stage with what `senders` send. With no `width`, it has that of their stages.
    Exchange {
        senders: Vec<NodeId>,
        width: Option<Width>,
        gated: bool,
        decode: Vec<Decode>,
    },
}

impl Graph {
    pub fn new(job: &str) -> Self {
        let mut graph = Self { job: job.to_owned(), ..Self::default() };
        graph.check_spelling(job);
        graph
    }

    pub fn add(&mut self, name: &str, kind: Kind) -> NodeId {
        let id = self.nodes.len();
        let query = match &kind {
            Kind::Spout(_) => None,
            Kind::Query(_) => Some(id),
            Kind::Step { input, .. } => self.nodes[*input].query,
            Kind::Exchange { senders, .. } => {
                let query = self.nodes[senders[0]].query;
                if senders.iter().any(|&sender| self.nodes[sender].query != query) {
                    self.refuse(format!(
                        "{name}: a query cannot be merged or joined with another query or a \
                         spout's stream; use state_query"
                    ));
                }
                query
            }
        };
        let own_sources = file!().trim_end_matches("plan/mod.rs");
        let place = name.split_once(" at ").filter(|(what, _)| !what.contains('"'));
        let is_plumbing =
            place.is_some_and(|(_, file)| self.is_generated || file.starts_with(own_sources));
        let name = name.into();
        self.nodes.push(Node {
            name,
            kind,
            query,
            parallelism: None,
            keeps_state: false,
            is_plumbing,
            timing: None,
        });
        id
    }

    pub fn is_in_query(&self, node: NodeId) -> bool {
        self.nodes[node].query.is_some()
    }

    /// Notes a step that writes state or output.
    pub fn add_effect(&mut self, effect: Effect) {
        if self.is_in_query(effect.node) {
            self.refuse(format!(
                "{:?}: a query only reads; write from a spout's stream",
                effect.name
            ));
        }
        self.effects.push(effect);
    }

    pub fn add_reply(&mut self, node: NodeId) {
        match self.nodes[node].query {
            Some(query) => drop(self.replies.insert(query)),
            None => self.refuse("reply() ends a query's stream, not a spout's; use sink()"),
        }
    }

    /// Limits the partitions of the stage that `node` is in, and of those that only wait for it.
    pub fn limit_parallelism(&mut self, node: NodeId, partitions: usize) {
        if partitions == 0 {
            self.refuse("a parallelism hint must be at least 1");
        }
        let root = self.last_repartitioning(node);
        self.nodes[root].parallelism = Some(partitions);
    }

    /// Notes that the stage which `root` starts has local state.
    pub fn note_state(&mut self, root: NodeId) {
        self.nodes[root].keeps_state = true;
    }

    pub fn rename(&mut self, node: NodeId, name: &str) {
        self.nodes[node].name = format!("step {name:?}").into();
        self.nodes[node].is_plumbing &= self.is_generated;
    }

    pub fn refuse(&mut self, mistake: impl std::fmt::Display) {
        self.mistake.get_or_insert_with(|| Error::usage(mistake));
    }

    /// Takes a name for a spout, state, sink or export.
    pub fn reserve(&mut self, name: &str) -> String {
        self.check_spelling(name);
        if !self.names.insert(name.to_owned()) {
            self.refuse(format!(
                "the name {name:?} is used twice; give each spout, state and output its own"
            ));
        }
        name.to_owned()
    }

    pub fn reserve_function(&mut self, name: &str) -> String {
        self.check_spelling(name);
        if self.nodes.iter().any(|node| matches!(&node.kind, Kind::Query(taken) if taken == name)) {
            self.refuse(format!("there are two queries named {name:?}; give each its own name"));
        }
        name.to_owned()
    }

    /// Names end up in file names, URLs and database keys.
    fn check_spelling(&mut self, name: &str) {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        if name.is_empty()
            || name.len() > MAX_NAME_BYTES
            || name.starts_with('-')
            || !name.chars().all(is_plain)
        {
            self.refuse(format!(
                "{name:?} is not a valid name; use 1 to {MAX_NAME_BYTES} ASCII letters, digits, \
                 `_` and `-`, and do not start with `-`"
            ));
        }
    }

    /// The exchange that last chose the partitions of `node`'s records, or their source.
    fn last_repartitioning(&self, node: NodeId) -> NodeId {
        let root = self.root_of(node);
        match &self.nodes[root].kind {
            Kind::Exchange { senders, gated: true, .. } => self.last_repartitioning(senders[0]),
            _ => root,
        }
    }

    /// The first node of the stage that `node` is in.
    fn root_of(&self, mut node: NodeId) -> NodeId {
        while let Kind::Step { input, .. } = self.nodes[node].kind {
            node = input;
        }
        node
    }
}
