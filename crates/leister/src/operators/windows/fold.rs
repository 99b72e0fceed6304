//! `Fold`: one interface for windows over the three kinds of aggregator.

use crate::codec::value::{self, Blob};
use crate::codec::{Data, Record, key};
use crate::connector::{BatchInfo, Emitter};
use crate::error::{Error, Result};
use crate::operators::aggregator::{Aggregator, Combiner, Reducer};

/// The event time and the batch of the record that is being added.
#[derive(Clone, Copy)]
pub struct At {
    pub(crate) time: i64,
    pub(crate) batch: BatchInfo,
}

/// An item of an accumulator's collection, as it is stored outside the window's row. Two entries
/// with the same key are the same item.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub(crate) key: Blob,
    pub(crate) value: Option<Blob>,
}

/// Sets a bad record aside.
pub(super) type Reject<'a, T> = dyn FnMut(Error, &T) -> Result<()> + 'a;

/// How a window accumulates records, and produces its results. It is `pub` only because public
/// bounds use it, and cannot be named outside the library.
pub trait Fold<T>: Send + Sync + 'static {
    /// A window's accumulator.
    type Value: Data;
    type Output: Record;
    /// Whether `merge` works.
    const MERGES: bool = false;
    /// Whether the accumulator has collections that can be stored as entries.
    const SPILLS: bool = false;

    /// Adds a record to the accumulator, which is `None` before the first record.
    fn add(&self, value: &mut Option<Self::Value>, record: &T, at: At) -> Result<()>;

    /// Merges the second accumulator into the first.
    fn merge(&self, _: &mut Option<Self::Value>, _: Self::Value) -> Result<()> {
        Err(Error::failed("a bug in Leister: this aggregator cannot merge"))
    }

    /// Whether the accumulator's collections are too large to rewrite in each commit.
    fn is_large(&self, _: &Self::Value) -> bool {
        false
    }

    /// Empties the accumulator's collections, and returns their items. The number is greater in
    /// each call for one key.
    fn take_entries(&self, _: &mut Self::Value, _: u128) -> Result<Vec<Entry>> {
        Ok(Vec::new())
    }

    /// As `finish`, for an accumulator whose items have all been taken. They come as `entries`, in
    /// key order, and may be too many for memory. With `reject`, a bad record does not fail it.
    fn finish_spilled(
        &self,
        _: Self::Value,
        _entries: impl Iterator<Item = Result<Entry>>,
        _: BatchInfo,
        _reject: Option<&mut Reject<T>>,
        _emit: &mut dyn FnMut(Self::Output),
    ) -> Result<()> {
        Err(Error::failed("a bug in Leister: this aggregator cannot spill"))
    }

    /// Removes and rejects the records that the accumulator has buffered, and that `finish` would
    /// fail on.
    fn remove_bad_records(
        &self,
        _: &mut Self::Value,
        _: BatchInfo,
        _: &mut Reject<T>,
    ) -> Result<()> {
        Ok(())
    }

    /// Emits the window's results.
    fn finish(
        &self,
        value: Self::Value,
        batch: BatchInfo,
        emit: &mut dyn FnMut(Self::Output),
    ) -> Result<()>;
}

/// A `Combiner` as a `Fold`.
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

/// A `Reducer` as a `Fold`.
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

/// An `Aggregator` as a `Fold`. What it emits early is kept with its state until the window fires.
pub struct OfAggregator<A>(pub(crate) A);

impl<T, A: Aggregator<T, State: Data, Output: Data>> Fold<T> for OfAggregator<A> {
    type Value = (A::State, Vec<A::Output>);
    type Output = A::Output;

    fn add(&self, value: &mut Option<Self::Value>, record: &T, At { batch, .. }: At) -> Result<()> {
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

/// Lets session windows, which must merge, use a fold that cannot. It buffers the records, and
/// gives them to the fold in time order when the window fires.
pub(crate) struct Deferred<F>(pub F);

/// The most records that a session buffers in its row.
const MAX_INLINE_RECORDS: usize = 256;
/// The fewest of a session's spilled records that are in memory at once when it fires.
const BLOCK_RECORDS: usize = 1024;
/// The accumulator is copied for each block, so a block has a record for this many of its bytes.
const COPIED_BYTES_PER_RECORD: usize = 64;

/// Adds `records` to a copy of the accumulator `start`, and returns the copy. It removes and
/// rejects the records that fail.
fn add_good_records<T, F: Fold<T>>(
    fold: &F,
    start: &Option<F::Value>,
    records: &mut Vec<(i64, T)>,
    batch: BatchInfo,
    reject: &mut Reject<T>,
) -> Result<Option<F::Value>> {
    // A failure may leave the accumulator half changed, so start again without that record.
    loop {
        let mut value = start.clone();
        let failure = records.iter().enumerate().find_map(|(index, (time, record))| {
            Some((index, fold.add(&mut value, record, At { time: *time, batch }).err()?))
        });
        let Some((index, error)) = failure else { return Ok(value) };
        let (_, record) = records.remove(index);
        reject(error, &record)?;
    }
}

impl<T: Data, F: Fold<T>> Fold<T> for Deferred<F> {
    type Value = Vec<(i64, T)>;
    type Output = F::Output;
    const MERGES: bool = true;
    const SPILLS: bool = true;

    fn add(&self, value: &mut Option<Self::Value>, record: &T, At { time, .. }: At) -> Result<()> {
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

    fn is_large(&self, records: &Self::Value) -> bool {
        records.len() > MAX_INLINE_RECORDS
    }

    /// The keys sort by time, and then by arrival.
    fn take_entries(&self, records: &mut Self::Value, sequence: u128) -> Result<Vec<Entry>> {
        let entry = |(index, (time, record)): (usize, (i64, T))| {
            let mut key = Vec::new();
            key::write(&(time, sequence, index), &mut key)?;
            Ok(Entry { key: key.into(), value: Some(value::encode(&(time, record))?) })
        };
        std::mem::take(records).into_iter().enumerate().map(entry).collect()
    }

    fn finish_spilled(
        &self,
        _: Self::Value,
        entries: impl Iterator<Item = Result<Entry>>,
        batch: BatchInfo,
        reject: Option<&mut Reject<T>>,
        emit: &mut dyn FnMut(F::Output),
    ) -> Result<()> {
        let decode = |entry: Entry| value::decode::<(i64, T)>(&entry.value.unwrap_or_default());
        let mut records = entries.map(|entry| decode(entry?)).peekable();
        let mut value = None;
        if let Some(reject) = reject {
            while records.peek().is_some() {
                let count = BLOCK_RECORDS + value::encode(&value)?.len() / COPIED_BYTES_PER_RECORD;
                let mut block = records.by_ref().take(count).collect::<Result<Vec<_>>>()?;
                value = add_good_records(&self.0, &value, &mut block, batch, reject)?;
            }
        } else {
            for record in records {
                let (time, record) = record?;
                self.0.add(&mut value, &record, At { time, batch })?;
            }
        }
        value.map_or(Ok(()), |value| self.0.finish(value, batch, emit))
    }

    fn remove_bad_records(
        &self,
        records: &mut Self::Value,
        batch: BatchInfo,
        reject: &mut Reject<T>,
    ) -> Result<()> {
        records.sort_by_key(|(time, _)| *time);
        add_good_records(&self.0, &None, records, batch, reject).map(drop)
    }

    fn finish(
        &self,
        mut records: Self::Value,
        batch: BatchInfo,
        emit: &mut dyn FnMut(F::Output),
    ) -> Result<()> {
        records.sort_by_key(|(time, _)| *time);
        let mut value = None;
        records.iter().try_for_each(|(time, record)| {
            self.0.add(&mut value, record, At { time: *time, batch })
        })?;
        value.map_or(Ok(()), |value| self.0.finish(value, batch, emit))
    }
}
