//! Stretches of a state that are known to hold only deletions. A list that is filled, read and
//! cleared again and again, or a map that is used as a queue, would otherwise pass over all that it
//! ever held in every scan.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

const MAX_GAPS: usize = 1024;

/// From the start of each gap to the first row after it. No two overlap.
#[derive(Default)]
pub(super) struct Gaps(BTreeMap<Vec<u8>, Vec<u8>>);

impl Gaps {
    /// The end of the gap that `row` is in.
    pub fn end_at(&mut self, row: &[u8]) -> Option<&mut Vec<u8>> {
        let (_, end) = self.0.range_mut::<[u8], _>((Unbounded, Included(row))).next_back()?;
        (row < &end[..]).then_some(end)
    }

    /// Notes that `row` exists now.
    #[inline]
    pub fn fill(&mut self, row: &[u8]) {
        if !self.0.is_empty()
            && let Some(end) = self.end_at(row)
        {
            row.clone_into(end);
        }
    }

    /// Notes that no row lies from `from` up to but not including `to`.
    pub fn add(&mut self, from: &[u8], to: &[u8]) {
        if self.0.len() >= MAX_GAPS {
            self.0.clear();
        }
        self.0.extract_if(from.to_vec()..to.to_vec(), |start, _| start != from).for_each(drop);
        match self.end_at(from) {
            Some(end) => to.max(end).to_vec().clone_into(end),
            None => drop(self.0.insert(from.to_vec(), to.to_vec())),
        }
    }
}
