//! What a row of an updating relation does.

use super::{Row, Value};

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
