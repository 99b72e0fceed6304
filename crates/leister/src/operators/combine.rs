//! Combining a batch's records by key.

use super::aggregator::Combiner;
use super::groups::{Groups, KeyOf};
use super::send::estimate_bytes;
use crate::codec::{Key, Record};
use crate::error::{Error, Result};
use crate::runtime::operator::{Chunk, Flow, Operator, Setup, records};
use std::sync::Arc;

/// Emits `(key, partial result)`, once for each key unless the keys outgrow their memory.
pub(crate) struct CombineByKey<T, K, C: Combiner<T>> {
    key_of: KeyOf<T, K>,
    combiner: Arc<C>,
    groups: Groups<K, C::Value>,
    budget_bytes: usize,
}

impl<T, K, C: Combiner<T>> CombineByKey<T, K, C> {
    pub fn partial(key_of: KeyOf<T, K>, combiner: Arc<C>, setup: &Setup) -> Self {
        let budget_bytes = setup.shared.budget.batch_bytes / 4 / setup.partitions;
        Self { key_of, combiner, groups: Groups::default(), budget_bytes }
    }
}

impl<K: Key, V, C: Combiner<(K, V)>> CombineByKey<(K, V), K, C> {
    /// For after the shuffle, where each key must come out only once.
    pub fn whole(combiner: Arc<C>) -> Self {
        let key_of = KeyOf::borrowed(|(key, _): &(K, V)| key);
        Self { key_of, combiner, groups: Groups::default(), budget_bytes: usize::MAX }
    }
}

impl<T: Record, K: Key, C: Combiner<T>> Operator for CombineByKey<T, K, C> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (combiner, keeps_letters) = (&*self.combiner, flow.work.keeps_letters);
        let init = |record: &T| combiner.init(record);
        match keeps_letters {
            true => self.groups.fold(
                &self.key_of,
                records(chunk),
                init,
                |value, record| add_whole(combiner, value, record),
                flow,
            )?,
            false => self.groups.fold(
                &self.key_of,
                records(chunk),
                init,
                |value, record| {
                    combiner.add(value, record).map_err(|error| blame(error, combiner.init(record)))
                },
                flow,
            )?,
        }
        if 2 * estimate_bytes(self.groups.entries()) > self.budget_bytes {
            self.finish(flow)?;
        }
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        flow.emit_with(|out| {
            out.emit_all(self.groups.drain());
            Ok(())
        })
    }

    fn reads(&self) -> bool {
        true
    }
}

/// Adds a record so that a bad one leaves `value` as it was.
pub(crate) fn add_whole<T, C: Combiner<T>>(
    combiner: &C,
    value: &mut C::Value,
    record: &T,
) -> Result<()> {
    combiner.combine(value, combiner.init(record)?).map_err(Error::firm)
}

/// An error from adding a record that is sound `alone` comes from merging, which is final.
#[cold]
pub(crate) fn blame<V>(error: Error, alone: Result<V>) -> Error {
    if alone.is_ok() { error.firm() } else { error }
}
