//! The graph of named steps that the API builds, and its lowering to stages.

mod guarantee;
mod job_graph;
mod lower;
mod pairings;
mod time;

pub use guarantee::Guarantee;

use crate::connector::outside::Semantics;
use crate::dataflow::TextPlanner;
use crate::dataflow::exchange_message::Decode;
use crate::dataflow::parts::Parts;
use crate::dataflow::stage::{MakeOperator, Width};
use crate::error::Error;
use std::collections::BTreeSet;
use std::sync::Arc;

const MAX_NAME_BYTES: usize = 64;

pub(crate) type NodeId = usize;

/// The logical plan of a job. A node comes after all its inputs.
#[derive(Default)]
pub(crate) struct Graph {
    pub job: String,
    pub parts: Parts,
    /// A hash of the settings that shaped the job but do not show in its graph, such as its
    /// arguments.
    pub recipe: u64,
    /// The weakest guarantee that the job accepts. `None` means exactly-once.
    pub accepted: Option<Guarantee>,
    /// The keyed steps that have been begun and have no callback for records yet.
    pub unfinished: BTreeSet<String>,
    /// Whether the steps being added come from SQL, so that their places in the Rust source mean
    /// nothing to the user.
    pub is_generated: bool,
    pub text_planner: Option<Arc<TextPlanner>>,
    nodes: Vec<Node>,
    effects: Vec<Effect>,
    /// The queries that have a reply.
    replies: BTreeSet<NodeId>,
    names: BTreeSet<String>,
    /// The first error in building the graph. It is reported when the job starts, so that the API's
    /// calls can be chained.
    first_error: Option<Error>,
}

struct Node {
    name: Arc<str>,
    kind: Kind,
    /// The query that the node belongs to, or `None` if it processes batches.
    query: Option<NodeId>,
    /// For the first node of a stage: the most partitions that the job asked for.
    parallelism: Option<usize>,
    keeps_state: bool,
    /// Whether Leister added the node, as a part of one of the author's steps.
    is_internal: bool,
    timing: Option<Timing>,
}

impl Node {
    /// The nodes that feed it.
    fn inputs(&self) -> &[NodeId] {
        match &self.kind {
            Kind::Step { input, .. } => std::slice::from_ref(input),
            Kind::Exchange { senders, .. } => senders,
            Kind::Spout(_) | Kind::Query(_) => &[],
        }
    }
}

/// A step that writes state or output, and so counts towards the job's guarantee.
pub(crate) struct Effect {
    pub node: NodeId,
    pub name: String,
    /// For an external state: how it handles a replay. It is `None` for local state and sinks.
    pub semantics: Option<Semantics>,
    /// Whether its writes are conditional, so that a delayed write cannot overwrite a later one.
    pub conditional: bool,
    /// Whether it is a sink that may show a record twice.
    pub may_repeat: bool,
}

/// What a node is.
pub(crate) enum Kind {
    Spout(usize),
    Query(String),
    Step {
        input: NodeId,
        /// Which output of `input` the step reads. The main output is 0.
        outlet: usize,
        make: Arc<MakeOperator>,
    },
    /// Starts a new stage with the records that `senders` send. With no `width`, the stage has the
    /// width of the senders' stages.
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
        graph.check_name(job);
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
        let is_internal =
            place.is_some_and(|(_, file)| self.is_generated || file.starts_with(own_sources));
        let name = name.into();
        self.nodes.push(Node {
            name,
            kind,
            query,
            parallelism: None,
            keeps_state: false,
            is_internal,
            timing: None,
        });
        id
    }

    pub fn is_in_query(&self, node: NodeId) -> bool {
        self.nodes[node].query.is_some()
    }

    /// Registers a step that writes state or output.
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

    /// Limits the partitions of the stage that `node` is in, and of the gated stages that follow it
    /// without repartitioning.
    pub fn limit_parallelism(&mut self, node: NodeId, partitions: usize) {
        if partitions == 0 {
            self.refuse("a parallelism hint must be at least 1");
        }
        let root = self.last_repartitioning(node);
        self.nodes[root].parallelism = Some(partitions);
    }

    /// Records that the stage which starts at `root` has local state.
    pub fn note_state(&mut self, root: NodeId) {
        self.nodes[root].keeps_state = true;
    }

    pub fn rename(&mut self, node: NodeId, name: &str) {
        self.nodes[node].name = format!("step {name:?}").into();
        self.nodes[node].is_internal &= self.is_generated;
    }

    /// Records an error in building the graph, unless there is one already.
    pub fn refuse(&mut self, message: impl std::fmt::Display) {
        self.first_error.get_or_insert_with(|| Error::usage(message));
    }

    /// Reserves a unique name for a spout, state, sink or export.
    pub fn reserve(&mut self, name: &str) -> String {
        self.check_name(name);
        if !self.names.insert(name.to_owned()) {
            self.refuse(format!(
                "the name {name:?} is used twice; give each spout, state and output its own"
            ));
        }
        self.parts.generated.extend(self.is_generated.then(|| name.to_owned()));
        name.to_owned()
    }

    /// Checks that no other query has this name.
    pub fn reserve_function(&mut self, name: &str) -> String {
        self.check_name(name);
        if self.nodes.iter().any(|node| matches!(&node.kind, Kind::Query(taken) if taken == name)) {
            self.refuse(format!("there are two queries named {name:?}; give each its own name"));
        }
        name.to_owned()
    }

    /// Checks that a name is safe to use in file names, URLs and database keys.
    pub fn check_name(&mut self, name: &str) {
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

    /// The exchange that last repartitioned the records of `node` or, if there is none, their
    /// source.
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

/// A node's role in event time. Most nodes have none, and only pass times on.
#[derive(Clone, Copy)]
enum Timing {
    /// The node assigns event times to the records of this spout.
    Source(usize),
    /// The node is the timed step with this index.
    Step(usize),
    /// The node sends a table's rows to a step that only stores them, so their times go no further.
    End,
}
