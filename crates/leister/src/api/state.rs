//! Handles to the states that a job keeps, and the steps that update them.

use super::{Stream, Topology};
use crate::codec::serializer::Codec;
use crate::codec::{Data, Key, Record, key};
use crate::connector::Emitter;
use crate::connector::outside::{Role, Semantics, StampedMap, State, StateContext, StateFactory};
use crate::dataflow::parts::Named;
use crate::error::Result;
use crate::files::Output;
use crate::operators::external::{PartitionPersist, Updater};
use crate::operators::keyed::states::RawChange;
use crate::operators::output::Export;
use crate::plan::{Effect, Graph, Kind};
use crate::text_formats::encoder::{Encoder, ExportRow};
use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

/// A value of type `V` for each key of type `K`, kept across batches and runs, in the job or in an
/// external database. An ungrouped aggregate has the one key `()`.
pub struct StateTable<K, V> {
    pub(super) name: String,
    pub(super) external: Option<StateFactory<StampedMap<K, V>>>,
    pub(super) codec: Codec<V>,
    /// The raw changes of a local state's rows, or the new values of an external state.
    pub(super) updates: Stream<()>,
    pub(super) keys: PhantomData<fn() -> K>,
}

/// An external [`State`] of type `S` that the job can query. Its updater, if any, emits `U`.
pub struct OutsideState<S, U = ()> {
    pub(super) name: String,
    pub(super) factory: StateFactory<S>,
    pub(super) role: Role,
    graph: Rc<RefCell<Graph>>,
    new_values: Option<Stream<U>>,
}

impl<K: Key, V: Data> StateTable<K, V> {
    pub(super) fn local(name: String, codec: Codec<V>, step: Stream<()>, outlet: usize) -> Self {
        Self { name, external: None, codec, updates: step.outlet(outlet), keys: PhantomData }
    }

    /// Each key of a batch with its value after that batch.
    pub fn new_values_stream(&self) -> Stream<(K, V)> {
        if self.external.is_some() {
            return self.updates.cast();
        }
        let live = self.changes().filter(|(_, value)| value.is_some());
        live.map(|(key, value)| (key, value.expect("only values are left")))
    }

    /// As [`new_values_stream`](Self::new_values_stream), and with `None` each key that a batch
    /// deleted or that expired. This is the form in which joins take a table.
    pub fn changes(&self) -> Stream<(K, Option<V>)> {
        let label = format!("the changes of {:?}", self.name);
        match self.external {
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
    pub fn export<F: Encoder<ExportRow<K, V>>>(&self, name: &str, output: Output<F>) {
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
        if self.external.is_some() {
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
    /// Reserves the name of a state or sink that this stream writes to.
    pub(super) fn add_effect(
        &self,
        name: &str,
        semantics: Option<Semantics>,
        conditional: bool,
    ) -> String {
        self.note_effect(name, semantics, conditional);
        self.graph.borrow_mut().reserve(name)
    }

    /// As `add_effect`, under a name that is reserved already.
    pub(super) fn note_effect(&self, name: &str, semantics: Option<Semantics>, conditional: bool) {
        let name = name.to_owned();
        let effect = Effect { node: self.node, name, semantics, conditional, may_repeat: false };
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
        let external = Named { name: name.clone(), part: Arc::new(check) as _ };
        self.graph.borrow_mut().parts.external_states.push(external);
        let step = format!("state {name:?}");
        let state = name.clone();
        let own = factory.clone();
        let updater = Arc::new(updater) as Arc<Updater<S, T, U>>;
        let new_values = self.after_previous_commit(&step).step(&step, move |setup| {
            Ok(PartitionPersist::new(&state, own.clone(), updater.clone(), setup))
        });
        self.graph.borrow_mut().parts.external_nodes.insert(new_values.node, name.clone());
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
    /// An external state that the job only [queries](Stream::state_query_with).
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
            external: self.external.clone(),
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
