//! Declaring the states and side outputs of a keyed step.

use super::process::Process;
use super::{StateSpec, Stream};
use crate::changelog::shape::{RowKind, Shape, TimeDomain};
use crate::codec::{Data, Key, Record, key};
use crate::error::Result;
use crate::operators::keyed::states::{Broadcast, Kept, Reduce};
use crate::operators::keyed::{
    BroadcastState, Handle, ListState, MapState, Outbox, ReducingState, SideOutput, ValueState,
};
use crate::operators::send::To;
use crate::runtime::dataflow::Named;
use crate::runtime::dataflow::StateForm;
use crate::state::EXPIRY;
use std::marker::PhantomData;
use std::sync::Arc;

impl<K: Key, T: Data, U: Record> Process<K, T, U> {
    fn handle(&self, index: usize) -> Handle {
        Handle { step: self.design.id, index }
    }

    pub(super) fn add_schedule(&self, name: String) -> String {
        let (shape, migrations) = (Shape::of(RowKind::Schedule), Default::default());
        let part = Arc::new(StateForm { shape, types: "", check: None, migrations });
        self.graph().parts.states.push(Named { name: name.clone(), part });
        name
    }

    /// Adds a state under a name that has been taken already, or that has a `.` and cannot be.
    pub(super) fn keep<E: Key, V: Record>(
        &mut self,
        spec: StateSpec<V>,
        kind: RowKind,
        reduce: Option<Reduce<V>>,
    ) -> Handle {
        let (index, form) = (self.design.states.len(), spec.form::<K, E>(kind, &self.meaning));
        let (StateSpec { name, codec, ttl, .. }, undoable) = (spec, self.undoable);
        self.graph().parts.states.push(Named { name: name.clone(), part: Arc::new(form) });
        if let Some(ttl) = ttl {
            self.add_schedule(format!("{name}{EXPIRY}"));
            self.design.has_ttl = true;
            if ttl.ms == 0 {
                self.refuse(format!("the time to live of {name:?} must be at least 1 ms"));
            } else if ttl.domain == TimeDomain::Event {
                self.need_event_time();
            }
        }
        if kind == RowKind::Value {
            self.design.values.push(index);
            self.design.hints.push((index, Box::new(|_, _, _| Ok(()))));
        }
        self.declared.push((name.clone(), Box::new(codec.clone())));
        self.design.states.push(Box::new(move |setup| {
            let state = Kept::new(&name, codec.clone(), ttl, undoable, setup)?;
            Ok(Box::new(Kept { reduce: reduce.clone(), ..state }))
        }));
        self.handle(index)
    }

    /// A state may share its step's name, which is taken already.
    fn declare<E: Key, V: Record>(
        &mut self,
        spec: StateSpec<V>,
        kind: RowKind,
        reduce: Option<Reduce<V>>,
    ) -> Handle {
        if spec.name != self.design.name || self.declared.iter().any(|(name, _)| *name == spec.name)
        {
            self.graph().reserve(&spec.name);
        }
        self.keep::<E, V>(spec, kind, reduce)
    }

    /// A value state that is named after the step.
    pub(super) fn own_value<V: Data>(&mut self, what: &str) -> ValueState<V> {
        let spec = StateSpec::<V>::new(&format!("{}.{what}", self.design.name));
        ValueState(self.keep::<(), V>(spec, RowKind::Value, None), PhantomData)
    }

    /// A map state that is named after the step.
    pub(super) fn own_map<E: Key, V: Data>(&mut self, what: &str) -> MapState<E, V> {
        let spec = StateSpec::<V>::new(&format!("{}.{what}", self.design.name));
        MapState(self.keep::<E, V>(spec, RowKind::Map, None), PhantomData)
    }

    /// Declares a value for each key.
    pub fn value_state<V: Record>(&mut self, spec: impl Into<StateSpec<V>>) -> ValueState<V> {
        ValueState(self.declare::<(), V>(spec.into(), RowKind::Value, None), PhantomData)
    }

    /// Declares a map for each key, from `E` to `V`.
    pub fn map_state<E: Key, V: Record>(
        &mut self,
        spec: impl Into<StateSpec<V>>,
    ) -> MapState<E, V> {
        MapState(self.declare::<E, V>(spec.into(), RowKind::Map, None), PhantomData)
    }

    /// Declares a list for each key.
    pub fn list_state<V: Record>(&mut self, spec: impl Into<StateSpec<V>>) -> ListState<V> {
        ListState(self.declare::<(), V>(spec.into(), RowKind::List, None), PhantomData)
    }

    /// Declares a value for each key, into which `reduce` merges each one that is added.
    pub fn reducing_state<V: Record>(
        &mut self,
        spec: impl Into<StateSpec<V>>,
        reduce: impl Fn(&mut V, V) -> Result<()> + Send + Sync + 'static,
    ) -> ReducingState<V> {
        let reduce = Some(Arc::new(reduce) as _);
        ReducingState(self.declare::<(), V>(spec.into(), RowKind::Value, reduce), PhantomData)
    }

    /// Declares a map that all keys see, such as a set of rules. `changes` writes it, where `None`
    /// deletes. A batch's changes come before its records.
    pub fn broadcast_state<E: Key, V: Data>(
        &mut self,
        name: &str,
        changes: &Stream<(E, Option<V>)>,
    ) -> BroadcastState<E, V> {
        let (spec, state) = (StateSpec::<V>::new(name), self.design.states.len());
        let (name, part) =
            (self.graph().reserve(name), Arc::new(spec.form::<E, ()>(RowKind::Value, "")));
        self.graph().parts.states.push(Named { name: name.clone(), part });
        self.declared.push((name.clone(), Box::new(())));
        let own = name.clone();
        self.design.states.push(Box::new(move |setup| {
            Ok(Box::new(Kept::new(&own, spec.codec.clone(), None, false, setup)?))
        }));
        self.design.broadcasts.push(Box::new(move |setup| {
            Ok(Box::new(Broadcast::<E, V>::new(&name, state, setup)?))
        }));
        let to_all = Arc::new(|| {
            |(key, _): &(E, Option<V>), _| key::write(key, &mut Vec::new()).map(|()| To::All)
        });
        self.sending.extend(self.input.sender_for(changes, &self.label, to_all));
        BroadcastState(self.handle(self.design.broadcasts.len() - 1), PhantomData)
    }

    /// Declares a further output, which [`side_output`](super::keyed::Processed::side_output) gives as a stream.
    pub fn side_output<S: Record>(&mut self) -> SideOutput<S> {
        self.design.sides.push(|outlet| Box::new(Outbox::<S>::new(outlet)));
        SideOutput(self.handle(self.design.sides.len() - 1), PhantomData)
    }

    /// Says which entry of a map a record is going to use, so that the entries of a whole batch are
    /// read in one go. That is done for value states anyway. It changes no result.
    pub fn prefetch<E: Key, V>(
        &mut self,
        map: MapState<E, V>,
        entry: impl Fn(&T) -> E + Send + Sync + 'static,
    ) {
        if map.0.step != self.design.id {
            return self.refuse("it can only prefetch its own states");
        }
        self.design.hints.push((
            map.0.index,
            Box::new(move |record, _, row| {
                row.extend_from_slice(key::DEFAULT_NAMESPACE);
                key::extend_row(&entry(record), row)
            }),
        ));
    }
}
