//! The errors for events that cannot be applied, whatever their encoding.

use super::placeholder::PLACEHOLDER;
use leister::Error;
use leister::format::shorten;

pub(super) fn no_op() -> Error {
    Error::input("it has no \"op\", so it is no change from Debezium")
}

/// `op` is in quotes.
pub(super) fn unknown_op(op: &str) -> Error {
    Error::input(format!("its op is {}, and not c, r, u or d", shorten(op)))
}

/// `option` would have the event passed over.
pub(super) fn truncated(option: &str) -> Error {
    Error::input(format!(
        "the table was truncated, and the event does not say which rows that deleted; start anew \
         with --fresh on the changes after it, or give the table '{option}' = 'true' to keep the rows"
    ))
    .fatal()
}

pub(super) fn no_before() -> Error {
    Error::input(
        "the change has no \"before\"; in PostgreSQL set REPLICA IDENTITY FULL, or give the table \
         a PRIMARY KEY",
    )
}

pub(super) fn no_after() -> Error {
    Error::input("the change has no \"after\"")
}

pub(super) fn no_key(column: &str) -> Error {
    Error::input(format!(
        "column {column:?} is in the PRIMARY KEY, and the deleted row has no value for it; declare \
         the database's key, or in PostgreSQL set REPLICA IDENTITY FULL"
    ))
}

/// The error for a placeholder whose value no key can find.
pub(super) fn unavailable(column: &str, has_key: bool) -> Error {
    let or_key = if has_key { "" } else { ", or give the table a PRIMARY KEY" };
    Error::input(format!(
        "column {column:?}: the change has {PLACEHOLDER} in place of the old value; in PostgreSQL \
         set REPLICA IDENTITY FULL{or_key}"
    ))
    .fatal()
}
