//! What a row of an updating relation does.

use super::{Row, Value};

/// A row, and how many more times it is there.
pub(crate) type Delta = (Row, i64);

/// Leaves each row once at most, and those that are taken back ahead of the others.
pub(crate) fn consolidate(deltas: &mut Vec<Delta>) {
    if deltas.len() > 1 {
        let mut firsts = foldhash::HashMap::default();
        let firsts = Vec::from_iter(
            deltas.iter().enumerate().map(|(at, it)| *firsts.entry(&it.0).or_insert(at)),
        );
        for (at, first) in firsts.into_iter().enumerate() {
            deltas[first].1 += std::mem::take(&mut deltas[at].1);
        }
        deltas.retain(|delta| delta.1 != 0);
        deltas.sort_by_key(|delta| delta.1 > 0);
    }
}

/// `Before` and `After` come in pairs, in this order.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Insert,
    Before,
    After,
    Delete,
}

impl Change {
    /// Whether the row that has this change is taken back.
    pub fn takes_back(change: &Value) -> bool {
        [Self::Before, Self::Delete].iter().any(|&it| change.as_int() == Some(it as i64))
    }

    /// By how many a change makes its row more.
    pub fn count(change: Option<Value>) -> i64 {
        if change.is_some_and(|it| Self::takes_back(&it)) { -1 } else { 1 }
    }

    /// Gives `emit` the deletions and then the insertions that some deltas come to.
    pub fn of_deltas(mut deltas: Vec<Delta>, emit: impl FnMut(Row)) {
        if deltas.iter().any(|delta| delta.1 < 0) {
            consolidate(&mut deltas);
        }
        let rows = deltas.into_iter().flat_map(|(mut row, count)| {
            row.push(if count < 0 { Self::Delete } else { Self::Insert }.into());
            std::iter::repeat_n(row, count.unsigned_abs() as usize)
        });
        rows.for_each(emit);
    }

    /// Gives `emit` what it takes to get from one row to the other, each with its change.
    pub fn between(before: Option<Row>, after: Option<Row>, mut emit: impl FnMut(Row)) {
        let changes = match (&before, &after) {
            (Some(_), Some(_)) if before == after => return,
            (Some(_), Some(_)) => [Self::Before, Self::After],
            _ => [Self::Delete, Self::Insert],
        };
        for (row, change) in [before, after].into_iter().zip(changes) {
            if let Some(mut row) = row {
                row.push(change.into());
                emit(row);
            }
        }
    }
}

impl From<Change> for Value {
    fn from(change: Change) -> Self {
        Self::Int(change as i64)
    }
}
