//! Turning PostgreSQL's failures and timeouts into errors that say whether to retry.

use crate::address::Address;
use leister::{Error, Result};
use std::error::Error as _;
use std::time::Duration;
use tokio::runtime::Runtime;

/// An error's message with its cause.
pub(super) fn explanation(error: &tokio_postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

/// Classifies an error, by its SQLSTATE if the server sent it.
pub(super) fn failure(address: &Address, error: &tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let why = explanation(error);
        return if why.contains("password missing") {
            address.refused_login()
        } else if why.contains("does not support TLS") || why.contains("channel binding") {
            Error::usage(format!("{address}: {why}; turn TLS on there, or change the URL"))
        } else {
            address.connection_error(why)
        };
    };
    refused(address, refusal.code().code(), refusal.message())
}

/// Classifies the server's refusal by its SQLSTATE, `code`.
pub(crate) fn refused(address: &Address, code: &str, message: &str) -> Error {
    // The user's name may be a secret.
    let mut message = message.to_owned();
    if let Some(user) = &address.user {
        for noun in ["user", "role"] {
            message = message.replace(&format!("{noun} \"{user}\""), &format!("this {noun}"));
        }
    }
    match (code.split_at_checked(2).unwrap_or_default(), message.as_str()) {
        (("28", "P01"), _) => address.refused_login(),
        // How PgBouncer refuses a login.
        (("08", "P01"), why) if why.contains("authentication failed") => address.refused_login(),
        // Connections, resources, shutdowns and recovery, and a standby that is not yet promoted.
        (("08" | "53" | "57" | "58", _) | ("25", "006"), why) => address.unavailable(why),
        // The limits on a transaction's time, and on waiting for a lock.
        (("25", "P03" | "P04") | ("55", "P03"), why) => address.unavailable(why),
        (("40", _), why) => Error::retry(format!("{address}: {why}")),
        (_, why) => Error::usage(format!("{address}: {why}")),
    }
}

/// Runs `work` to its end, or fails after `limit`.
pub(super) fn wait<T>(
    runtime: &Runtime,
    address: &Address,
    limit: Duration,
    work: impl Future<Output = T>,
) -> Result<T> {
    let outcome = runtime.block_on(async { tokio::time::timeout(limit, work).await });
    outcome.map_err(|_| address.timed_out())
}
