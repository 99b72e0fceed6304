//! Streams whose records are grouped by a key.

use super::aggregate::Combiner;
use super::{MapState, Stream};
use crate::codec::{Key, Record};
use crate::operators::combine::CombineByKey;
use crate::operators::groups::KeyOf;
use std::sync::Arc;

/// A stream of `T` grouped by keys of type `K`.
#[must_use = "grouping does nothing until the groups are used"]
pub struct GroupedStream<K, T> {
    pub(super) stream: Stream<T>,
    pub(super) key_of: KeyOf<T, K>,
}

impl<K: Key, T: Record> GroupedStream<K, T> {
    /// Aggregates each group over all batches, into the state named `name`.
    pub fn persistent_aggregate<C: Combiner<T>>(
        &self,
        name: &str,
        combiner: C,
    ) -> MapState<K, C::Value> {
        let (combiner, key_of) = (Arc::new(combiner), self.key_of.clone());
        let before = combiner.clone();
        let partials = self.stream.step(&format!("state {name:?}"), move |setup| {
            Ok(CombineByKey::new(key_of.clone(), before.clone(), setup))
        });
        MapState::persist(&partials, name, move |value, partial| match value {
            Some(value) => combiner.combine(value, partial),
            None => {
                *value = Some(partial);
                Ok(())
            }
        })
    }
}
