//! Handles to the states that a job keeps, and the steps that update them.

use super::{Stream, Topology};
use crate::codec::{Data, Key, Record, key, value};
use crate::error::Result;
use crate::io::Emitter;
use crate::io::files::{Format, Output};
use crate::io::outside::{
    OutsideMap, Role, Semantics, StampedMap, State, StateContext, StateFactory,
};
use crate::operators::output::{Export, Row};
use crate::operators::outside::{PartitionPersist, Updater};
use crate::operators::persist::{Apply, Persist};
use crate::plan::{Effect, Graph, Kind};
use crate::runtime::dataflow::Named;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

/// A value of type `V` for each key of type `K`, kept across batches and runs, in the job or in an
/// outside database. An ungrouped aggregate has the one key `()`.
pub struct MapState<K, V> {
    pub(super) name: String,
    pub(super) outside: Option<StateFactory<StampedMap<K, V>>>,
    new_values: Stream<(K, V)>,
}

/// An outside [`State`] of type `S` that the job can query. Its updater, if any, emits `U`.
pub struct OutsideState<S, U = ()> {
    pub(super) name: String,
    pub(super) factory: StateFactory<S>,
    pub(super) role: Role,
    graph: Rc<RefCell<Graph>>,
    new_values: Option<Stream<U>>,
}

impl<K: Key, V: Data> MapState<K, V> {
    /// Sends each update to its key's partition, and applies it there.
    pub(super) fn persist<U: Data>(
        updates: &Stream<(K, U)>,
        name: &str,
        outside: Option<OutsideMap>,
        apply: impl Fn(&mut Option<V>, U) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let step = format!("state {name:?}");
        let updates = updates.to_owners(&step, &[]);
        if let Some(map) = outside {
            let state = updates.partition_persist(name, map.factory(), move |map, updates, out| {
                let values = map.multi_update(updates, &apply)?.into_iter();
                out.emit_all(values.filter_map(|(key, value)| Some((key, value?))));
                Ok(())
            });
            return Self {
                new_values: state.new_values_stream(),
                name: state.name,
                outside: Some(state.factory),
            };
        }
        let name = updates.add_effect(name, None, true);
        let fits = |key: &[u8], value: &[u8]| {
            key::read_row::<K>(key).and(value::decode::<V>(value)).map(drop)
        };
        updates
            .graph
            .borrow_mut()
            .parts
            .states
            .push(Named { name: name.clone(), part: Arc::new(fits) });
        let (state, apply) = (name.clone(), Arc::new(apply) as Arc<Apply<U, V>>);
        let new_values =
            updates.step(&step, move |setup| Persist::<K, U, V>::new(&state, apply.clone(), setup));
        Self { name, outside: None, new_values }
    }

    /// Each key of a batch with its value after that batch.
    pub fn new_values_stream(&self) -> Stream<(K, V)> {
        self.new_values.clone()
    }

    /// Spreads the state's keys over at most `partitions` partitions. It may change between runs.
    pub fn parallelism_hint(self, partitions: usize) -> Self {
        Self { new_values: self.new_values.parallelism_hint(partitions), ..self }
    }

    /// Keeps a local state's current rows, in key order, in the file `NAME.csv` or `NAME.jsonl` of
    /// a folder. The file is replaced at every clean end and, while following, as often as a tenth
    /// of the time allows.
    pub fn export<F: Format<Row<K, V>>>(&self, name: &str, output: Output<F>) {
        self.expect_local("exported");
        let graph = &mut *self.new_values.graph.borrow_mut();
        let export = Export::<K, V, F> { state: self.name.clone(), output, rows: PhantomData };
        let export = Named { name: graph.reserve(name), part: Arc::new(export) as _ };
        graph.parts.exports.push(export);
    }

    pub(super) fn expect_local(&self, verb: &str) {
        if self.outside.is_some() {
            let mistake = format!(
                "the state {:?} is in an outside database, so it cannot be {verb}; read it there",
                self.name
            );
            self.new_values.graph.borrow_mut().refuse(mistake);
        }
    }
}

impl<S, U: Record> OutsideState<S, U> {
    /// What the updater emits.
    pub fn new_values_stream(&self) -> Stream<U> {
        self.new_values.clone().unwrap_or_else(|| {
            let graph = &mut *self.graph.borrow_mut();
            graph.refuse(format!("the state {:?} is static, so it has no new values", self.name));
            Stream::new(&self.graph, graph.add(&self.name, Kind::Query(String::new())))
        })
    }
}

impl<T> Stream<T> {
    /// Takes a name for a state or sink that this stream writes to.
    pub(super) fn add_effect(
        &self,
        name: &str,
        semantics: Option<Semantics>,
        conditional: bool,
    ) -> String {
        let graph = &mut *self.graph.borrow_mut();
        graph.add_effect(Effect { node: self.node, name: name.to_owned(), semantics, conditional });
        graph.reserve(name)
    }
}

impl<T: Data> Stream<T> {
    /// Gives each partition of each batch, even an empty one, to `updater` with that partition's
    /// state, between its `begin_commit` and `commit`. Batches come strictly in order, each once
    /// the one before has committed.
    pub fn partition_persist<S: State, U: Record>(
        &self,
        name: &str,
        factory: StateFactory<S>,
        updater: impl Fn(&mut S, Vec<T>, &mut Emitter<U>) -> Result<()> + Send + Sync + 'static,
    ) -> OutsideState<S, U> {
        let name = self.add_effect(name, Some(factory.semantics), factory.conditional);
        let StateFactory { make, check, .. } = factory.clone();
        let check =
            move |context: &StateContext| check.map_or(Ok(()), |check| check(&mut make(context)?));
        let outside = Named { name: name.clone(), part: Arc::new(check) as _ };
        self.graph.borrow_mut().parts.outside_states.push(outside);
        let (step, state, own) = (format!("state {name:?}"), name.clone(), factory.clone());
        let updater = Arc::new(updater) as Arc<Updater<S, T, U>>;
        let new_values = self.after_previous_commit(&step).step(&step, move |setup| {
            Ok(PartitionPersist::new(&state, own.clone(), updater.clone(), setup))
        });
        OutsideState {
            name,
            factory,
            role: Role::Reader,
            graph: self.graph.clone(),
            new_values: Some(new_values),
        }
    }
}

impl Topology {
    /// An outside state that the job only [queries](Stream::state_query_with).
    pub fn static_state<S: State>(&self, name: &str, factory: StateFactory<S>) -> OutsideState<S> {
        let name = self.graph.borrow_mut().reserve(name);
        OutsideState {
            name,
            factory,
            role: Role::Static,
            graph: self.graph.clone(),
            new_values: None,
        }
    }
}

impl<K, V> Clone for MapState<K, V> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            outside: self.outside.clone(),
            new_values: self.new_values.clone(),
        }
    }
}

impl<K, V> fmt::Debug for MapState<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("MapState").field(&self.name).finish()
    }
}

impl<S, U> fmt::Debug for OutsideState<S, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OutsideState").field(&self.name).finish()
    }
}
