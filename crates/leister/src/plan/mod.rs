//! The graph of named steps that the API builds, and its lowering to stages.

mod lower;

use crate::error::Error;
use crate::runtime::dataflow::{MakeOperator, Parts, Width};
use crate::runtime::parcel::Decode;
use std::collections::BTreeSet;
use std::sync::Arc;

const MAX_NAME_BYTES: usize = 64;

pub(crate) type NodeId = usize;

/// A node comes after all its inputs.
#[derive(Default)]
pub(crate) struct Graph {
    pub job: String,
    pub parts: Parts,
    nodes: Vec<Node>,
    names: BTreeSet<String>,
    /// The first mistake made in building. It is kept for the start, so that calls can be chained.
    mistake: Option<Error>,
}

struct Node {
    name: Arc<str>,
    kind: Kind,
    /// For the first node of a stage: the most partitions that the job asked for.
    parallelism: Option<usize>,
}

pub(crate) enum Kind {
    Spout(usize),
    Step {
        input: NodeId,
        make: Arc<MakeOperator>,
    },
    /// Starts a stage with what `senders` send. With no `width`, it has that of their stages.
    Exchange {
        senders: Vec<NodeId>,
        width: Option<Width>,
        decode: Decode,
    },
}

impl Graph {
    pub fn new(job: &str) -> Self {
        let mut graph = Self { job: job.to_owned(), ..Self::default() };
        graph.check_spelling(job);
        graph
    }

    pub fn add(&mut self, name: &str, kind: Kind) -> NodeId {
        self.nodes.push(Node { name: name.into(), kind, parallelism: None });
        self.nodes.len() - 1
    }

    pub fn rename(&mut self, node: NodeId, name: &str) {
        self.nodes[node].name = format!("step {name:?}").into();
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

    /// The first node of the stage that `node` is in.
    fn root_of(&self, mut node: NodeId) -> NodeId {
        while let Kind::Step { input, .. } = self.nodes[node].kind {
            node = input;
        }
        node
    }
}
