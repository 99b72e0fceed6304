//! Streams whose records are grouped by a key.

use super::aggregate::{Aggregation, Combiner, PersistentAggregation};
use super::repartition::Next;
use super::stream::label;
use super::{StateSpec, StateTable, Stream};
use crate::codec::{Data, Key, Record};
use crate::io::outside::OutsideMap;
use crate::operators::combine::CombineByKey;
use crate::operators::groups::KeyOf;
use crate::operators::send::by_key;
use crate::operators::stateless::WithKeys;
use crate::runtime::dataflow::Width;
use std::sync::Arc;

/// A stream of `T` grouped by keys of type `K`.
#[must_use = "grouping does nothing until the groups are used"]
pub struct GroupedStream<K, T> {
    pub(super) stream: Stream<T>,
    pub(super) key_of: KeyOf<T, K>,
}

impl<K, T> std::fmt::Debug for GroupedStream<K, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GroupedStream").field(&self.stream).finish()
    }
}

impl<K: Key, T: Record> GroupedStream<K, T> {
    /// Aggregates each group of each batch, and emits the results with their keys.
    #[track_caller]
    pub fn aggregate<Kind, A: Aggregation<T, Kind>>(
        &self,
        aggregator: A,
    ) -> Stream<(K, A::Output)> {
        aggregator.groups(self, &label("aggregate"))
    }

    /// Aggregates each group over all batches, into a local state.
    pub fn persistent_aggregate<Kind, A: PersistentAggregation<T, Kind>>(
        &self,
        state: impl Into<StateSpec<A::Value>>,
        aggregator: A,
    ) -> StateTable<K, A::Value> {
        aggregator.persist_groups(self, state.into(), None)
    }

    /// As [`persistent_aggregate`](Self::persistent_aggregate), into an outside database.
    pub fn persistent_aggregate_in<Kind, A: PersistentAggregation<T, Kind>>(
        &self,
        name: &str,
        map: OutsideMap,
        aggregator: A,
    ) -> StateTable<K, A::Value> {
        aggregator.persist_groups(self, name.into(), Some(map))
    }

    /// Each record with its key, still where it was.
    pub(super) fn with_keys(&self, name: &str) -> Stream<(K, T)> {
        let key_of = self.key_of.clone();
        self.stream.step(name, move |_| Ok(WithKeys(key_of.clone())))
    }

    /// Each partition's partial result for each key.
    pub(super) fn combine<C: Combiner<T>>(
        &self,
        name: &str,
        combiner: Arc<C>,
    ) -> Stream<(K, C::Value)> {
        let key_of = self.key_of.clone();
        self.stream.step(name, move |setup| {
            Ok(CombineByKey::partial(key_of.clone(), combiner.clone(), setup))
        })
    }
}

impl<K: Key, V: Data> Stream<(K, V)> {
    /// Sends the pairs of this stream and `others` to the partition that owns their key.
    pub(super) fn to_owners(&self, name: &str, others: &[&Self]) -> Self {
        self.exchange(name, others, Next::Of(Width::ALL), by_key)
    }
}

impl<K, T> Clone for GroupedStream<K, T> {
    fn clone(&self) -> Self {
        Self { stream: self.stream.clone(), key_of: self.key_of.clone() }
    }
}
