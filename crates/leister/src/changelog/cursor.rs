//! Reading rows in key order, from one source or from several merged.

use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Row<'a> {
    pub key: &'a [u8],
    /// `None` marks a deletion.
    pub value: Option<&'a [u8]>,
}

impl Row<'_> {
    /// About what it takes in a snapshot.
    #[inline]
    pub fn stored_bytes(&self) -> usize {
        self.value.map_or(0, |value| self.key.len() + value.len() + 2)
    }
}

pub(crate) trait Cursor: Send {
    /// The row under the cursor, or `None` past the last.
    fn row(&self) -> Option<Row<'_>>;
    fn advance(&mut self) -> Result<()>;

    /// Moves on to a live row, unless it is at one.
    fn skip_deletions(&mut self) -> Result<()> {
        while self.row().is_some_and(|row| row.value.is_none()) {
            self.advance()?;
        }
        Ok(())
    }
}

/// What `decode` makes of the key and the value of each live row.
pub(crate) fn decoded<T>(
    mut rows: Box<dyn Cursor>,
    decode: impl Fn(&[u8], &[u8]) -> Result<T>,
) -> impl Iterator<Item = Result<T>> {
    std::iter::from_fn(move || {
        if let Err(error) = rows.skip_deletions() {
            return Some(Err(error));
        }
        let Row { key, value } = rows.row()?;
        let row = decode(key, value?);
        Some(rows.advance().and(row))
    })
}

/// A key's first eight bytes as a number. Keys whose prefixes differ sort as those do.
#[inline]
pub(crate) fn sort_prefix(key: &[u8]) -> u64 {
    match key.first_chunk() {
        Some(head) => u64::from_be_bytes(*head),
        None => key.iter().zip((0..8).rev()).map(|(&byte, at)| u64::from(byte) << (8 * at)).sum(),
    }
}

/// Merges `sources`, newest first. Where several have a key, the newest row hides the others.
/// The first `skip` bytes of every key are left out of the order.
pub(crate) fn merge(mut sources: Vec<Box<dyn Cursor>>, skip: usize) -> Box<dyn Cursor> {
    sources.retain(|source| source.row().is_some());
    if let [_] = sources[..] {
        return sources.remove(0);
    }
    let mut merge = Merge { heap: Vec::new(), sources, skip, passed: Vec::new() };
    merge.heap = (0..merge.sources.len()).filter_map(|source| merge.head(source)).collect();
    (0..merge.heap.len() / 2).rev().for_each(|at| merge.sift_down(at));
    Box::new(merge)
}

/// The heap is by hand because comparing two heads needs the sources that they point into.
struct Merge {
    sources: Vec<Box<dyn Cursor>>,
    heap: Vec<Head>,
    skip: usize,
    passed: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Head {
    prefix: u128,
    source: usize,
}

impl Merge {
    #[inline]
    fn key(&self, source: usize) -> Option<&[u8]> {
        self.sources[source].row().map(|row| row.key.get(self.skip..).unwrap_or_default())
    }

    #[inline]
    fn head(&self, source: usize) -> Option<Head> {
        let key = self.key(source)?;
        let rest = key.get(8..).unwrap_or_default();
        let prefix = u128::from(sort_prefix(key)) << 64 | u128::from(sort_prefix(rest));
        Some(Head { prefix, source })
    }

    #[inline]
    fn is_before(&self, a: Head, b: Head) -> bool {
        if a.prefix != b.prefix {
            return a.prefix < b.prefix;
        }
        (self.key(a.source), a.source) < (self.key(b.source), b.source)
    }

    fn sift_down(&mut self, mut at: usize) {
        loop {
            let mut child = 2 * at + 1;
            let Some(&left) = self.heap.get(child) else { return };
            if let Some(&right) = self.heap.get(child + 1) {
                child += usize::from(self.is_before(right, left));
            }
            if !self.is_before(self.heap[child], self.heap[at]) {
                return;
            }
            self.heap.swap(at, child);
            at = child;
        }
    }
}

impl Cursor for Merge {
    fn row(&self) -> Option<Row<'_>> {
        self.sources[self.heap.first()?.source].row()
    }

    fn advance(&mut self) -> Result<()> {
        let Some(&first) = self.heap.first() else { return Ok(()) };
        let mut passed = std::mem::take(&mut self.passed);
        passed.clear();
        if self.heap.iter().skip(1).take(2).any(|child| child.prefix == first.prefix) {
            passed.extend_from_slice(self.key(first.source).unwrap_or_default());
        }
        let mut source = first.source;
        loop {
            self.sources[source].advance()?;
            match self.head(source) {
                Some(head) => self.heap[0] = head,
                None => drop(self.heap.swap_remove(0)),
            }
            self.sift_down(0);
            match self.heap.first() {
                Some(next)
                    if next.prefix == first.prefix && self.key(next.source) == Some(&passed) =>
                {
                    source = next.source;
                }
                _ => break,
            }
        }
        self.passed = passed;
        Ok(())
    }
}
