//! The join of a stream with a table as it was at each record's time.
//!
//! Records and the table's changes both wait, in the namespace of their time, until the watermark
//! reaches it. So they are taken in order of time, and only one version of a row is kept.

use super::Either;
use crate::changelog::shape::TimeDomain::Event;
use crate::codec::{Data, Key};
use crate::error::Result;
use crate::operators::keyed::{Context, SideOutput, ValueState};
use serde::{Deserialize, Serialize};

/// What came for one key at one time.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Instant<T, V> {
    /// At most one: the last change.
    change: Vec<Option<(V,)>>,
    records: Vec<T>,
}

pub(crate) struct AsOfJoin<T, V> {
    /// The row as of the watermark, and its time.
    pub current: ValueState<(i64, V)>,
    pub waiting: ValueState<Instant<T, V>>,
    pub late: SideOutput<Either<T, Option<V>>>,
}

impl<T: Data, V: Data> AsOfJoin<T, V> {
    pub fn on_record<K: Key>(
        &self,
        record: Either<T, Option<V>>,
        context: &mut Context<K, (T, Option<V>)>,
    ) -> Result<()> {
        let (time, watermark) = context.times()?;
        // A late change still counts for the records to come, unless the row has a later one.
        let is_late = time <= watermark
            && (matches!(record, Either::Left(_))
                || self.current.get(context)?.is_some_and(|row| row.0 > time));
        if is_late {
            return context.late(self.late, record);
        }
        if let Either::Left(_) = record {
            context.open_until(time);
        }
        context.set_namespace(&time)?;
        let is_new = self.waiting.update(context, |instant| {
            let is_new = instant.is_none();
            let instant =
                instant.get_or_insert_with(|| Instant { change: Vec::new(), records: Vec::new() });
            match record {
                Either::Left(record) => instant.records.push(record),
                Either::Right(row) => instant.change = vec![row.map(|row| (row,))],
            }
            is_new
        })?;
        if is_new { context.remind(Event, time) } else { Ok(()) }
    }

    pub fn on_timer<K: Key>(
        &self,
        time: i64,
        context: &mut Context<K, (T, Option<V>)>,
    ) -> Result<()> {
        let Some(Instant { mut change, records }) = self.waiting.take(context)? else {
            return Ok(());
        };
        context.set_namespace(&())?;
        if let Some(row) = change.pop() {
            self.current.update(context, |current| *current = row.map(|(row,)| (time, row)))?;
        }
        for record in records {
            let row = self.current.get(context)?.map(|(_, row)| row.clone());
            context.emit((record, row));
        }
        Ok(())
    }
}
