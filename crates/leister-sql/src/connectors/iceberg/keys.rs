//! Hashes of keys, which are long enough to stand for them.

use arrow::array::RecordBatch;
use arrow::row::{RowConverter, SortField};
use leister::{Error, Result};

/// The lowest 32 bits of an entry, which hold a row's number.
const ROW_BITS: u128 = u32::MAX as u128;

/// A key's hash of 96 bits, and the number of a row that has the key. It sorts by both.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyEntry(pub u128);

impl KeyEntry {
    pub fn hash(self) -> u128 {
        self.0 & !ROW_BITS
    }

    pub fn row(self) -> u64 {
        (self.0 & ROW_BITS) as u64
    }
}

/// Appends an entry for each row of `keys`. The rows are numbered on from the entries before them.
pub(super) fn push_entries(keys: &RecordBatch, entries: &mut Vec<KeyEntry>) -> Result<()> {
    if (entries.len() + keys.num_rows()) as u128 > ROW_BITS {
        return Err(Error::usage("a file has more than 4 billion rows; rewrite it as several"));
    }
    let fields = keys.columns().iter().map(|column| SortField::new(column.data_type().clone()));
    let rows =
        RowConverter::new(fields.collect()).and_then(|rows| rows.convert_columns(keys.columns()));
    for row in &rows.map_err(Error::failed)? {
        let hash = KeyEntry(xxhash_rust::xxh3::xxh3_128(row.data())).hash();
        entries.push(KeyEntry(hash | entries.len() as u128));
    }
    Ok(())
}
