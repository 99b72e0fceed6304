//! What the runtime knows about a record: its event time, and where it came from.

use crate::changelog::times::NO_TIME;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub time: i64,
    /// The split, counted over the whole batch, and the record's number in it.
    split: u32,
    number: u32,
}

/// Works out the stamps of the chunk being pushed: one for each record, or none at all. Most steps
/// never ask, and then stamps cost nothing.
pub(crate) type Stamps<'a> = &'a dyn Fn() -> Vec<Stamp>;

impl Stamp {
    pub const NONE: Self = Self::at(NO_TIME);

    /// For a record that stands for no one record of the input.
    pub const fn at(time: i64) -> Self {
        Self { time, split: u32::MAX, number: 0 }
    }

    pub fn read_from(split: u64, number: usize) -> Self {
        Self { time: NO_TIME, split: split as u32, number: number as u32 }
    }

    #[inline]
    pub fn with_time(self, time: i64) -> Self {
        Self { time, ..self }
    }

    pub fn origin(self) -> Option<(u32, u32)> {
        (self.split != u32::MAX).then_some((self.split, self.number))
    }
}

/// The stamps of a chunk of `records`, with `NONE` where it has none.
pub(crate) fn filled(stamps: Stamps, records: usize) -> Vec<Stamp> {
    let mut stamps = stamps();
    stamps.resize(records, Stamp::NONE);
    stamps
}

/// Removes the records or stamps at `dropped`, which rise.
pub(crate) fn remove<T>(items: &mut Vec<T>, dropped: &[usize]) {
    if !dropped.is_empty() {
        let (mut dropped, mut indexes) = (dropped.iter().copied().peekable(), 0..);
        items.retain(|_| dropped.next_if_eq(&indexes.next().unwrap_or(0)).is_none());
    }
}

/// The stamps of what is left of a chunk without the records at `dropped`.
pub(crate) fn without(stamps: Stamps, dropped: &[usize]) -> Vec<Stamp> {
    let mut stamps = stamps();
    remove(&mut stamps, dropped);
    stamps
}
