//! A set of the rows of one file, with a bit for each.

use std::ops::Range;

#[derive(Clone, Default)]
pub(super) struct RowSet {
    words: Vec<u64>,
    len: u64,
}

impl RowSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn contains(&self, row: u64) -> bool {
        self.words.get((row / 64) as usize).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    pub fn insert(&mut self, row: u64) {
        self.len += u64::from(!self.contains(row));
        let word = (row / 64) as usize;
        self.words.resize(self.words.len().max(word + 1), 0);
        self.words[word] |= 1 << (row % 64);
    }

    /// The rows, in rising order.
    pub fn rows(&self) -> impl Iterator<Item = u64> {
        (0..self.words.len() as u64 * 64).filter(|&row| self.contains(row))
    }

    /// The runs of `rows` that are not in the set.
    pub fn gaps(&self, rows: Range<u64>) -> Vec<Range<u64>> {
        let mut gaps = Vec::new();
        let mut start = rows.start;
        let end = rows.end.min(self.words.len() as u64 * 64);
        for row in (rows.start..end).filter(|&row| self.contains(row)).chain([rows.end]) {
            gaps.extend((start < row).then_some(start..row));
            start = row + 1;
        }
        gaps
    }
}
