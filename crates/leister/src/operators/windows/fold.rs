//! The three kinds of aggregator, in the one form that windows need.

use crate::codec::{Data, Record};
use crate::error::{Error, Result};
use crate::io::{BatchInfo, Emitter};
use crate::operators::aggregator::{Aggregator, Combiner, Reducer};

/// A record's time, and its batch.
pub(crate) type At = (i64, BatchInfo);

type Reject<'a, T> = dyn FnMut(Error, &T) -> Result<()> + 'a;

/// It cannot be named outside the library.
pub trait Fold<T>: Send + Sync + 'static {
    /// What a window holds.
    type Value: Data;
    type Output: Record;
    /// Whether `merge` works.
    const MERGES: bool = false;

    fn add(&self, value: &mut Option<Self::Value>, record: &T, at: At) -> Result<()>;

    fn merge(&self, _: &mut Option<Self::Value>, _: Self::Value) -> Result<()> {
        Err(Error::failed("a bug in Leister: this aggregator cannot merge"))
    }

    /// Takes out the records that are kept in `value` and that `finish` would fail on.
    fn screen(&self, _: &mut Self::Value, _: BatchInfo, _: &mut Reject<T>) -> Result<()> {
        Ok(())
    }

    fn finish(
        &self,
        value: Self::Value,
        batch: BatchInfo,
        emit: &mut dyn FnMut(Self::Output),
    ) -> Result<()>;
}

pub struct OfCombiner<C>(pub(crate) C);

impl<T, C: Combiner<T>> Fold<T> for OfCombiner<C> {
    type Value = C::Value;
    type Output = C::Value;
    const MERGES: bool = true;

    #[inline]
    fn add(&self, value: &mut Option<C::Value>, record: &T, _: At) -> Result<()> {
        match value {
            Some(value) => self.0.add(value, record),
            None => self.0.init(record).map(|first| *value = Some(first)),
        }
    }

    #[inline]
    fn merge(&self, value: &mut Option<C::Value>, other: C::Value) -> Result<()> {
        match value {
            Some(value) => self.0.combine(value, other)?,
            None => *value = Some(other),
        }
        Ok(())
    }

    fn finish(&self, value: C::Value, _: BatchInfo, emit: &mut dyn FnMut(C::Value)) -> Result<()> {
        emit(value);
        Ok(())
    }
}

pub struct OfReducer<R>(pub(crate) R);

impl<T, R: Reducer<T>> Fold<T> for OfReducer<R> {
    type Value = R::Value;
    type Output = R::Value;

    fn add(&self, value: &mut Option<R::Value>, record: &T, _: At) -> Result<()> {
        self.0.reduce(value.get_or_insert_with(|| self.0.init()), record)
    }

    fn finish(&self, value: R::Value, _: BatchInfo, emit: &mut dyn FnMut(R::Value)) -> Result<()> {
        emit(value);
        Ok(())
    }
}

/// What the aggregator emits early is kept with its state until the window fires.
pub struct OfAggregator<A>(pub(crate) A);

impl<T, A: Aggregator<T, State: Data, Output: Data>> Fold<T> for OfAggregator<A> {
    type Value = (A::State, Vec<A::Output>);
    type Output = A::Output;

    fn add(&self, value: &mut Option<Self::Value>, record: &T, (_, batch): At) -> Result<()> {
        let (state, early) = match value {
            Some(value) => value,
            None => {
                let mut early = Vec::new();
                value.insert((Emitter::collect(&mut early, |out| self.0.init(&batch, out))?, early))
            }
        };
        Emitter::collect(early, |out| self.0.aggregate(state, record, out))
    }

    fn finish(
        &self,
        (state, mut all): Self::Value,
        _: BatchInfo,
        emit: &mut dyn FnMut(A::Output),
    ) -> Result<()> {
        Emitter::collect(&mut all, |out| self.0.complete(state, out))?;
        all.into_iter().for_each(emit);
        Ok(())
    }
}

/// For sessions, which merge, with an aggregator that cannot: it keeps the records, and gives them
/// to the aggregator in the order of their times.
pub(crate) struct Deferred<F>(pub F);

impl<T: Data, F: Fold<T>> Fold<T> for Deferred<F> {
    type Value = Vec<(i64, T)>;
    type Output = F::Output;
    const MERGES: bool = true;

    fn add(&self, value: &mut Option<Self::Value>, record: &T, (time, _): At) -> Result<()> {
        value.get_or_insert_default().push((time, record.clone()));
        Ok(())
    }

    fn merge(&self, value: &mut Option<Self::Value>, other: Self::Value) -> Result<()> {
        match value {
            Some(records) => records.extend(other),
            None => *value = Some(other),
        }
        Ok(())
    }

    fn screen(
        &self,
        records: &mut Self::Value,
        batch: BatchInfo,
        reject: &mut Reject<T>,
    ) -> Result<()> {
        records.sort_by_key(|(time, _)| *time);
        // A failure may leave the value half changed, so it starts again without that record.
        loop {
            let mut value = None;
            let mut results =
                records.iter().map(|(time, it)| self.0.add(&mut value, it, (*time, batch)));
            let Some((at, error)) =
                results.by_ref().enumerate().find_map(|(at, it)| Some((at, it.err()?)))
            else {
                return Ok(());
            };
            reject(error, &records.remove(at).1)?;
        }
    }

    fn finish(
        &self,
        mut records: Self::Value,
        batch: BatchInfo,
        emit: &mut dyn FnMut(F::Output),
    ) -> Result<()> {
        records.sort_by_key(|(time, _)| *time);
        let mut value = None;
        records
            .iter()
            .try_for_each(|(time, record)| self.0.add(&mut value, record, (*time, batch)))?;
        value.map_or(Ok(()), |value| self.0.finish(value, batch, emit))
    }
}
