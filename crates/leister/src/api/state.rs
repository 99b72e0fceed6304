//! Handles to the states that a job keeps, and the steps that update them.

use super::process::Process;
use super::{StateSpec, Stream, Topology};
use crate::codec::serializer::Codec;
use crate::codec::{Data, Key, Record, key};
use crate::error::Result;
use crate::io::Emitter;
use crate::io::files::{ExportRow, Format, Output};
use crate::io::outside::{
    OutsideMap, Role, Semantics, StampedMap, State, StateContext, StateFactory,
};
use crate::operators::keyed::states::RawChange;
use crate::operators::output::Export;
use crate::operators::outside::{PartitionPersist, Updater};
use crate::plan::{Effect, Graph, Kind};
use crate::runtime::dataflow::Named;
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

/// A value of type `V` for each key of type `K`, kept across batches and runs, in the job or in an
/// outside database. An ungrouped aggregate has the one key `()`.
pub struct StateTable<K, V> {
    pub(super) name: String,
    pub(super) outside: Option<StateFactory<StampedMap<K, V>>>,
    pub(super) codec: Codec<V>,
    /// Of a local state its rows' raw changes, and of an outside one its new values.
    updates: Stream<()>,
    keys: PhantomData<fn() -> K>,
}

/// An outside [`State`] of type `S` that the job can query. Its updater, if any, emits `U`.
pub struct OutsideState<S, U = ()> {
    pub(super) name: String,
    pub(super) factory: StateFactory<S>,
    pub(super) role: Role,
    graph: Rc<RefCell<Graph>>,
    new_values: Option<Stream<U>>,
}

impl<K: Key, V: Data> StateTable<K, V> {
    pub(super) fn local(name: String, codec: Codec<V>, step: Stream<()>, outlet: usize) -> Self {
        Self { name, outside: None, codec, updates: step.outlet(outlet), keys: PhantomData }
    }

    /// Sends each update to its key's partition, and applies it there.
    pub(super) fn persist<U: Data>(
        updates: &Stream<(K, U)>,
        spec: StateSpec<V>,
        outside: Option<OutsideMap>,
        apply: impl Fn(&mut Option<V>, U) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let (name, label) = (spec.name.clone(), format!("state {:?}", spec.name));
        if let Some(map) = outside {
            let updates = updates.to_owners(&label, &[]);
            let state =
                updates.partition_persist(&name, map.factory(), move |map, updates, out| {
                    let values = map.multi_update(updates, &apply)?.into_iter();
                    out.emit_all(values.filter_map(|(key, value)| Some((key, value?))));
                    Ok(())
                });
            let (updates, outside) = (state.new_values_stream().cast(), Some(state.factory));
            return Self { name, outside, codec: spec.codec, updates, keys: PhantomData };
        }
        updates.graph.borrow_mut().reserve(&name);
        let mut step = Process::<K, U, ()>::new(&name, label, std::slice::from_ref(updates));
        step.design.reads_time = false;
        let values = step.value_state(spec);
        step.on_record(move |update, context| {
            values.update(context, |value| apply(value, update))?
        })
        .table(values)
    }

    /// Each key of a batch with its value after that batch.
    pub fn new_values_stream(&self) -> Stream<(K, V)> {
        if self.outside.is_some() {
            return self.updates.cast();
        }
        let live = self.changes().filter(|(_, value)| value.is_some());
        live.map(|(key, value)| (key, value.expect("only values are left")))
    }

    /// As [`new_values_stream`](Self::new_values_stream), and with `None` each key that a batch
    /// deleted or that expired. This is the form in which joins take a table.
    pub fn changes(&self) -> Stream<(K, Option<V>)> {
        let label = format!("the changes of {:?}", self.name);
        match self.outside {
            Some(_) => {
                self.updates.cast::<(K, V)>().map_as(&label, |(key, value)| Ok((key, Some(value))))
            }
            None => self
                .updates
                .cast::<RawChange<V>>()
                .map_as(&label, |(row, value)| Ok((key::read_row(&row)?, value))),
        }
    }

    /// Spreads the state's keys over at most `partitions` partitions. It may change between runs.
    pub fn parallelism_hint(self, partitions: usize) -> Self {
        Self { updates: self.updates.parallelism_hint(partitions), ..self }
    }

    /// Keeps a local state's current rows, in key order, in the file `NAME.csv` or `NAME.jsonl` of
    /// a folder. The file is replaced at every clean end and, while following, as often as a tenth
    /// of the time allows.
    pub fn export<F: Format<ExportRow<K, V>>>(&self, name: &str, output: Output<F>) {
        self.expect_local("exported");
        let graph = &mut *self.updates.graph.borrow_mut();
        let export = Export::<K, V, F> {
            state: self.name.clone(),
            output,
            codec: self.codec.clone(),
            keys: PhantomData,
        };
        let export = Named { name: graph.reserve(name), part: Arc::new(export) as _ };
        graph.parts.exports.push(export);
    }

    pub(super) fn expect_local(&self, verb: &str) {
        if self.outside.is_some() {
            let mistake = format!(
                "the state {:?} is in an outside database, so it cannot be {verb}; read it there",
                self.name
            );
            self.updates.graph.borrow_mut().refuse(mistake);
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
        self.note_effect(name, semantics, conditional);
        self.graph.borrow_mut().reserve(name)
    }

    /// As `add_effect`, under a name that is taken already.
    pub(super) fn note_effect(&self, name: &str, semantics: Option<Semantics>, conditional: bool) {
        let effect = Effect { node: self.node, name: name.to_owned(), semantics, conditional };
        self.graph.borrow_mut().add_effect(effect);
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

impl<K, V> Clone for StateTable<K, V> {
    fn clone(&self) -> Self {
        Self {
            name: self.name.clone(),
            outside: self.outside.clone(),
            codec: self.codec.clone(),
            updates: self.updates.clone(),
            keys: PhantomData,
        }
    }
}

impl<K, V> fmt::Debug for StateTable<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateTable").field(&self.name).finish()
    }
}

impl<S, U> fmt::Debug for OutsideState<S, U> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("OutsideState").field(&self.name).finish()
    }
}
