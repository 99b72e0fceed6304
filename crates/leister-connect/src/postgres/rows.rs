//! The rows and changes that are read from a table, and the splits that carry them to the workers.

use leister::spout::Origin;
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::fmt;
use tokio_postgres::SimpleQueryRow;

/// A split ends once it has this many rows or bytes.
const SPLIT_ROWS: usize = 2048;
const SPLIT_BYTES: usize = 1 << 20;
/// What a row is taken to weigh in a batch, besides its values.
pub(crate) const ROW_OVERHEAD_BYTES: u64 = 64;

/// One value of a row that PostgreSQL has given.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cell<'a> {
    /// SQL's `NULL`.
    Null,
    /// A large value that an update leaves out, because it stays as it was.
    Unchanged,
    /// The value as PostgreSQL prints it, with dates in ISO's order and instants in UTC.
    Text(Cow<'a, [u8]>),
    /// A value from the job's own state, in the form in which the spout's decoder has given it.
    Kept(Cow<'a, [u8]>),
}

/// An insert, an update or a delete. A row that is read from the table itself is an insert.
#[derive(Clone, Debug)]
pub struct RowChange<'a> {
    /// The place of its transaction's commit in the server's log, or 0 for a row of the table.
    pub lsn: u64,
    /// When its transaction committed, in microseconds since 1970, or 0 for a row of the table.
    pub time_us: i64,
    /// The row before. If the table has a key, this has only the key's values, and an update that
    /// keeps the key has none.
    pub before: Option<Vec<Cell<'a>>>,
    /// The row after, unless it is deleted.
    pub after: Option<Vec<Cell<'a>>>,
}

/// Some changes of one table, packed into bytes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rows {
    width: usize,
    count: usize,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

/// A place in the server's log. It prints as PostgreSQL prints it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Lsn(pub u64);

impl fmt::Display for Lsn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:X}/{:X}", self.0 >> 32, self.0 as u32)
    }
}

impl std::str::FromStr for Lsn {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (high, low) = text.split_once('/').unwrap_or_default();
        Ok(Self(u64::from_str_radix(high, 16)? << 32 | u64::from_str_radix(low, 16)?))
    }
}

/// The values of a row that a query has given.
pub(crate) fn texts_of(row: &SimpleQueryRow) -> impl Iterator<Item = Option<&str>> {
    (0..row.len()).map(|at| row.try_get(at).ok().flatten())
}

/// What a row that a query has given weighs in a batch.
pub(crate) fn bytes_of(row: &SimpleQueryRow) -> u64 {
    texts_of(row).flatten().map(|text| text.len() as u64).sum::<u64>() + ROW_OVERHEAD_BYTES
}

impl<'a> RowChange<'a> {
    /// The insert of a row that a query has given.
    pub(crate) fn of_table(row: &'a SimpleQueryRow) -> Self {
        let cell = |text: &'a str| Cell::Text(text.as_bytes().into());
        let cells = texts_of(row).map(|text| text.map_or(Cell::Null, cell));
        Self { lsn: 0, time_us: 0, before: None, after: Some(cells.collect()) }
    }
}

/// Packs changes into splits.
pub(crate) struct Packer {
    /// How many of each row's first cells are packed.
    width: usize,
    pub splits: Vec<Rows>,
}

impl Packer {
    pub fn new(width: usize) -> Self {
        Self { width, splits: Vec::new() }
    }

    /// Adds a change, unless it has no row at all.
    pub fn push(&mut self, change: &RowChange) {
        if change.before.is_none() && change.after.is_none() {
            return;
        }
        let is_full = |rows: &Rows| rows.count >= SPLIT_ROWS || rows.bytes.len() >= SPLIT_BYTES;
        if self.splits.last().is_none_or(is_full) {
            self.splits.push(Rows { width: self.width, ..Rows::default() });
        }
        let Some(Rows { count, bytes, .. }) = self.splits.last_mut() else { return };
        *count += 1;
        bytes.extend(change.lsn.to_le_bytes());
        bytes.extend(change.time_us.to_le_bytes());
        for row in [&change.before, &change.after] {
            bytes.push(row.is_some().into());
            for cell in row.iter().flatten().take(self.width) {
                let (tag, value) = match cell {
                    Cell::Null => (b'n', None),
                    Cell::Unchanged => (b'u', None),
                    Cell::Text(text) => (b't', Some(text)),
                    Cell::Kept(value) => (b'k', Some(value)),
                };
                bytes.push(tag);
                if let Some(value) = value {
                    bytes.extend((value.len() as u32).to_be_bytes());
                    bytes.extend_from_slice(value);
                }
            }
        }
    }
}

/// Takes `N` bytes off the front of `bytes`.
pub(crate) fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

/// Takes a cell off the front of `bytes`. A split has its cells in the form that pgoutput has.
pub(crate) fn take_cell<'a>(bytes: &mut &'a [u8]) -> Option<Cell<'a>> {
    let [tag] = take(bytes)?;
    let mut value = || {
        let len = u32::from_be_bytes(take(bytes)?);
        bytes.split_off(..len as usize).map(Cow::Borrowed)
    };
    match tag {
        b'n' => Some(Cell::Null),
        b'u' => Some(Cell::Unchanged),
        b't' => value().map(Cell::Text),
        b'k' => value().map(Cell::Kept),
        _ => None,
    }
}

impl Rows {
    /// The changes, in their order.
    pub fn iter(&self) -> impl Iterator<Item = RowChange<'_>> {
        let mut bytes = &self.bytes[..];
        std::iter::from_fn(move || {
            let lsn = u64::from_le_bytes(take(&mut bytes)?);
            let time_us = i64::from_le_bytes(take(&mut bytes)?);
            let mut row = || {
                if take(&mut bytes)? == [0] {
                    return Some(None);
                }
                let mut cells = Vec::with_capacity(self.width);
                for _ in 0..self.width {
                    cells.push(take_cell(&mut bytes)?);
                }
                Some(Some(cells))
            };
            Some(RowChange { lsn, time_us, before: row()?, after: row()? })
        })
    }

    /// Where the changes with these rising `numbers` are from, in the table named `table`. A change
    /// is found by its values at the indexes `key`, each with its name, and quoted as a JSON object of `columns`.
    pub(crate) fn trace(
        &self,
        numbers: &[usize],
        table: &str,
        columns: &[String],
        key: &[(usize, String)],
    ) -> Vec<Origin> {
        let changes = Vec::from_iter(self.iter());
        let origin = |change: &RowChange| {
            let row = change.after.as_deref().or(change.before.as_deref()).unwrap_or_default();
            let text = |at: usize| match row.get(at) {
                Some(Cell::Text(text)) => Some(String::from_utf8_lossy(text)),
                _ => None,
            };
            let mut place = table.to_owned();
            for (at, name) in key {
                let value = text(*at).unwrap_or_default();
                place += &format!(", {name} {:?}", leister::format::shorten(&value));
            }
            if change.lsn > 0 {
                place += &format!(", committed at {}", Lsn(change.lsn));
            }
            let members = columns.iter().enumerate();
            let members = members.map(|(at, name)| (name.clone(), text(at).into()));
            Origin::at(place).with_record(serde_json::Value::Object(members.collect()).to_string())
        };
        numbers.iter().filter_map(|&number| changes.get(number)).map(origin).collect()
    }
}
