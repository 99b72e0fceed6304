//! Streams, and the steps that need no exchange between workers.

use crate::codec::Record;
use crate::connector::Emitter;
use crate::connector::sink::Sink;
use crate::dataflow::cache_share::CacheShare;
use crate::dataflow::operator::Operator;
use crate::dataflow::parts::Named;
use crate::dataflow::setup::Setup;
use crate::dataflow::sinks;
use crate::error::Result;
use crate::operators::output::Stage;
use crate::operators::stateless::{Each, Filter, Map};
use crate::plan::{Effect, Graph, Kind, NodeId};
use std::cell::RefCell;
use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;
use std::sync::Arc;

/// Records of type `T`, batch after batch, spread over partitions.
///
/// Any number of steps can read one stream. A step's function runs on every worker, and again for
/// a replayed batch, so it should have no effects of its own. It can fail its batch with
/// [`Error::retry`](crate::Error::retry) in the `try_` form of the step, and refuse a bad record
/// with [`Error::input`](crate::Error::input). Any other error, or a panic, stops the job.
pub struct Stream<T> {
    pub(super) graph: Rc<RefCell<Graph>>,
    pub(super) node: NodeId,
    /// Which output of the node it is. The main one is 0.
    pub(super) outlet: usize,
    records: PhantomData<fn() -> T>,
}

impl<T> Clone for Stream<T> {
    fn clone(&self) -> Self {
        self.cast()
    }
}

impl<T> std::fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Stream<{}>", std::any::type_name::<T>())
    }
}

/// A step's name until the job gives it one: what it is, and where the job made it.
#[track_caller]
pub(super) fn label(what: &str) -> String {
    let place = Location::caller();
    format!("step {what} at {}:{}", place.file(), place.line())
}

impl<T> Stream<T> {
    pub(super) fn new(graph: &Rc<RefCell<Graph>>, node: NodeId) -> Self {
        Self { graph: graph.clone(), node, outlet: 0, records: PhantomData }
    }

    /// Reserves a share of `--memory` for a cache that a step of this job keeps. The job's caches
    /// divide a twentieth of the budget evenly.
    pub fn cache_share(&self) -> CacheShare {
        let share = CacheShare::new();
        self.graph.borrow_mut().parts.cache_shares.push(share.clone());
        share
    }

    /// Another output of the same step, which must emit chunks of `U` there.
    pub(super) fn outlet<U>(&self, outlet: usize) -> Stream<U> {
        Stream { outlet, ..Stream::new(&self.graph, self.node) }
    }

    pub(super) fn cast<U>(&self) -> Stream<U> {
        self.outlet(self.outlet)
    }

    /// Adds a step, of which each worker makes an operator that must emit chunks of `U`.
    pub(super) fn step<U, O: Operator + 'static>(
        &self,
        name: &str,
        make: impl Fn(&Setup) -> Result<O> + Send + Sync + 'static,
    ) -> Stream<U> {
        let make = Arc::new(move |setup: &Setup| Ok(Box::new(make(setup)?) as Box<dyn Operator>));
        Stream::new(
            &self.graph,
            self.graph
                .borrow_mut()
                .add(name, Kind::Step { input: self.node, outlet: self.outlet, make }),
        )
    }
}

impl<T: Record> Stream<T> {
    /// Names the step that made this stream, for errors to use in place of its file and line.
    pub fn named(&self, name: &str) -> Self {
        self.graph.borrow_mut().rename(self.node, name);
        self.clone()
    }

    /// Emits any number of records for each one.
    #[track_caller]
    pub fn each<U: Record>(
        &self,
        function: impl Fn(&T, &mut Emitter<U>) + Send + Sync + 'static,
    ) -> Stream<U> {
        self.try_each(move |record, out| {
            function(record, out);
            Ok(())
        })
    }

    /// As [`each`](Self::each), with a function that can fail.
    #[track_caller]
    pub fn try_each<U: Record>(
        &self,
        function: impl Fn(&T, &mut Emitter<U>) -> Result<()> + Send + Sync + 'static,
    ) -> Stream<U> {
        let function = Arc::new(function);
        self.step(&label("each"), move |_| Ok(Each::new(function.clone())))
    }

    /// Turns each record into one other. This is also how to project.
    #[track_caller]
    pub fn map<U: Record>(&self, function: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.try_map(move |record| Ok(function(record)))
    }

    /// As [`map`](Self::map), with a function that can fail.
    #[track_caller]
    pub fn try_map<U: Record>(
        &self,
        function: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.map_as(&label("map"), function)
    }

    pub(super) fn map_as<U: Record>(
        &self,
        name: &str,
        function: impl Fn(T) -> Result<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        let function = Arc::new(function);
        self.step(name, move |_| Ok(Map::new(function.clone())))
    }

    /// Keeps the records for which `keep` is true.
    #[track_caller]
    pub fn filter(&self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.try_filter(move |record| Ok(keep(record)))
    }

    /// As [`filter`](Self::filter), with a function that can fail.
    #[track_caller]
    pub fn try_filter(&self, keep: impl Fn(&T) -> Result<bool> + Send + Sync + 'static) -> Self {
        let keep = Arc::new(keep);
        self.step(&label("filter"), move |_| Ok(Filter::new(keep.clone())))
    }

    /// Shows each record to `look`, for debugging. A replayed batch is shown again.
    #[track_caller]
    pub fn peek(&self, look: impl Fn(&T) + Send + Sync + 'static) -> Self {
        let look = Arc::new(move |record: &T| {
            look(record);
            Ok(true)
        });
        self.step(&label("peek"), move |_| Ok(Filter::new(look.clone())))
    }

    /// Writes the records to a sink: exactly once, unless the sink [may repeat](Sink::may_repeat) them.
    pub fn sink(&self, name: &str, sink: impl Sink<T>) {
        self.add_sink(name, sink, <[T]>::len);
    }

    /// Adds a sink. `count` says how many records a chunk counts as.
    pub(super) fn add_sink(&self, name: &str, sink: impl Sink<T>, count: fn(&[T]) -> usize) {
        let sink = Arc::new(sink);
        self.graph.borrow_mut().add_effect(Effect {
            node: self.node,
            name: name.to_owned(),
            semantics: None,
            conditional: true,
            may_repeat: sink.may_repeat(),
        });
        let name = self.graph.borrow_mut().reserve(name);
        let part = Named { name: name.clone(), part: sinks::erase(sink.clone()) };
        let step = self.step::<(), _>(&format!("sink {name:?}"), move |setup| {
            Ok(Stage::new(sink.clone(), setup.sink(&name)?, count))
        });
        let parts = &mut self.graph.borrow_mut().parts;
        parts.sinks.push(part);
        parts.sink_nodes.push(step.node);
    }
}
