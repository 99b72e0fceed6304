//! Combining a window's records before the shuffle.

use super::assign::Grid;
use super::fold::Fold;
use super::{Piece, Window};
use crate::changelog::times::NO_TIME;
use crate::codec::{Data, Key};
use crate::error::{Error, Result};
use crate::io::CHUNK_RECORDS;
use crate::operators::combine::blame;
use crate::operators::groups::{BLOCK, Groups, KeyOf};
use crate::operators::keyed::no_event_time;
use crate::operators::send::estimate_bytes;
use crate::runtime::operator::{Chunk, Flow, Operator, Setup, records};
use crate::runtime::stamp::{self, Stamp};
use std::sync::Arc;

/// Emits a partial result for each key and pane. A record that may be late, or may make a window
/// fire again, is passed on as it is.
pub(crate) struct CombinePanes<K, T, F: Fold<T>> {
    key_of: KeyOf<T, K>,
    fold: Arc<F>,
    panes: Grid,
    /// The window's step among the timed ones, unless it goes by the clock.
    step: Option<usize>,
    groups: Groups<(K, i64), Option<F::Value>>,
    budget_bytes: usize,
}

impl<K, T, F: Fold<T>> CombinePanes<K, T, F> {
    pub fn new(key_of: KeyOf<T, K>, fold: Arc<F>, panes: Grid, name: &str, setup: &Setup) -> Self {
        let steps = &setup.shared.dataflow.parts.timed_steps;
        let step = setup.timed_step(name).filter(|&step| !steps[step].by_clock);
        let budget_bytes = setup.shared.budget.batch_bytes / 4 / setup.partitions;
        Self { key_of, fold, panes, step, groups: Groups::default(), budget_bytes }
    }
}

impl<K: Key, T: Data, F: Fold<T>> CombinePanes<K, T, F> {
    /// Passes on the records at or before `ceiling`, and returns their places in the chunk.
    fn pass_on_old(
        &self,
        records: &[T],
        stamps: &[Stamp],
        ceiling: i64,
        flow: &mut Flow,
    ) -> Result<Vec<usize>> {
        let old = Vec::from_iter((0..records.len()).filter(|&at| stamps[at].time <= ceiling));
        if old.iter().any(|&at| stamps[at].time == NO_TIME) {
            return Err(no_event_time());
        }
        if !old.is_empty() {
            let records = Vec::from_iter(old.iter().map(|&at| records[at].clone()));
            let keys = self.key_of.keys(&records).into_iter();
            let mut pieces =
                Vec::from_iter(keys.zip(records.into_iter().map(Piece::<T, F::Value>::Record)));
            flow.emit_stamped(&mut pieces, &|| old.iter().map(|&at| stamps[at]).collect())?;
        }
        Ok(old)
    }
}

impl<K: Key, T: Data, F: Fold<T>> Operator for CombinePanes<K, T, F> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let records = records::<T>(chunk);
        let mut stamps = stamp::filled(flow.stamps, records.len());
        let ceiling =
            self.step.zip(flow.work.plan.as_ref()).map(|(at, plan)| plan.time.ceilings[at]);
        let old = self.pass_on_old(records, &stamps, ceiling.unwrap_or(NO_TIME), flow)?;
        let mut places = Vec::from_iter(0..if old.is_empty() { 0 } else { records.len() });
        stamp::remove(&mut places, &old);
        stamp::remove(&mut stamps, &old);
        stamp::remove(records, &old);

        let (mut pane, mut ends) = (Window { start: 0, end: 0 }, Vec::with_capacity(stamps.len()));
        for stamp in &stamps {
            if !(pane.start..pane.end).contains(&stamp.time) {
                pane = self.panes.last(stamp.time).map_err(Error::firm)?;
            }
            // The pane may have begun before the watermark, though none of these records has.
            ends.push(pane.end - 1);
        }
        let (fold, at, keeps_letters) =
            (&*self.fold, (NO_TIME, flow.work.batch), flow.work.keeps_letters);
        let init = |record: &T| {
            let mut value = None;
            fold.add(&mut value, record, at).map(|()| value)
        };
        let add = |value: &mut Option<F::Value>, record: &T| match keeps_letters {
            true => init(record)?.map_or(Ok(()), |one| fold.merge(value, one).map_err(Error::firm)),
            false => fold.add(value, record, at).map_err(|error| blame(error, init(record))),
        };
        let fold_all = |own: &[&K]| {
            let keys = Vec::from_iter(own.iter().copied().zip(ends));
            let mut blocks = keys.chunks(BLOCK).zip(records.chunks(BLOCK)).enumerate();
            blocks.try_for_each(|(number, (keys, block))| {
                self.groups.fold_block(keys, block, &init, &add, &mut |index, error| {
                    let index = number * BLOCK + index;
                    flow.reject(places.get(index).copied().unwrap_or(index), error)
                })
            })
        };
        self.key_of.with_keys(records, fold_all)?;
        if 2 * estimate_bytes(self.groups.entries()) > self.budget_bytes {
            self.finish(flow)?;
        }
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        let mut partials = self.groups.drain().filter_map(|((key, time), value)| {
            Some(((key, Piece::<T, F::Value>::Partial(value?)), Stamp::at(time)))
        });
        loop {
            let (mut pieces, stamps): (Vec<_>, Vec<_>) =
                partials.by_ref().take(CHUNK_RECORDS).unzip();
            if pieces.is_empty() {
                return Ok(());
            }
            flow.emit_stamped(&mut pieces, &|| stamps.clone())?;
        }
    }
}
