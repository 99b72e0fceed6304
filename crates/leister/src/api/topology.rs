//! The topology: where a job is put together and started.

use super::Stream;
use crate::error::Result;
use crate::io::spout::Spout;
use crate::plan::{Graph, Guarantee, Kind};
use crate::runtime::dataflow::{Dataflow, Named};
use crate::runtime::{Job, Options, Summary};
use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

/// A job: its spouts, and all that is done with their records.
///
/// Spouts, states and outputs have names, under which their state is kept from run to run. A name
/// is 1 to 64 ASCII letters, digits, `_` and `-`. Mistakes in building are reported by
/// [`start`](Self::start).
pub struct Topology {
    pub(super) graph: Rc<RefCell<Graph>>,
}

impl Topology {
    /// An empty job. Its state folder belongs to this name.
    pub fn new(name: &str) -> Self {
        Self { graph: Rc::new(RefCell::new(Graph::new(name))) }
    }

    /// The records of a spout. Every transaction has a batch from each of the job's spouts.
    pub fn stream<S: Spout>(&self, name: &str, spout: S) -> Stream<S::Record> {
        let graph = &mut *self.graph.borrow_mut();
        let spout = Named { name: graph.reserve(name), part: Arc::new(spout) as _ };
        graph.parts.spouts.push(spout);
        Stream::new(&self.graph, graph.add(name, Kind::Spout(graph.parts.spouts.len() - 1)))
    }

    /// Agrees to less than exactly-once. Without this, a job is refused if one of its spouts feeds
    /// a state or sink with which it cannot be exact.
    pub fn accept(&self, guarantee: Guarantee) {
        self.graph.borrow_mut().accepted = Some(guarantee);
    }

    /// The weakest guarantee among the pairs of a spout and a state or sink that it feeds.
    pub fn guarantee(&self) -> Guarantee {
        self.graph.borrow().guarantee()
    }

    pub(crate) fn describe_guarantee(&self) -> String {
        self.graph.borrow().describe_guarantee()
    }

    pub(crate) fn lower(&self, is_cluster: bool) -> Result<Dataflow> {
        self.graph.borrow().lower(is_cluster)
    }

    /// Adds to what the members of a cluster must have in common.
    pub(crate) fn note_recipe(&self, bytes: &[u8]) {
        let recipe = &mut self.graph.borrow_mut().recipe;
        *recipe = xxhash_rust::xxh3::xxh3_64_with_seed(bytes, *recipe);
    }

    /// Opens the state, and starts the job on threads of its own.
    pub fn start(&self, options: Options) -> Result<Job> {
        Job::start(self.lower(options.cluster.is_some())?, options)
    }

    /// Runs the job to the end of its input.
    pub fn run(&self, options: Options) -> Result<Summary> {
        self.start(options)?.wait()
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topology").field(&self.graph.borrow().job).finish()
    }
}
