//! One connection to PostgreSQL, and its transactions.
//!
//! Every statement runs in a transaction that makes its own settings. A pooler such as PgBouncer
//! may give the next transaction another session, and this session to another client.

use super::errors::{failure, wait};
use super::login::log_in;
use super::url::Settings;
use crate::address::Address;
use futures_util::TryStreamExt;
use futures_util::future::{join_all, join3};
use leister::{Error, Result};
use std::cell::Cell;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row, SimpleQueryMessage, SimpleQueryRow};

/// A statement's parameters.
pub(super) type Parameters<'a> = [(&'a (dyn ToSql + Sync), Type)];
/// The rows of a statement, or why the server has refused it.
type Answer<T> = std::result::Result<T, tokio_postgres::Error>;

/// The settings under which values are read as text, whatever the server's own are.
pub(crate) const TEXT_FORMS: [(&str, &str); 5] = [
    ("DateStyle", "ISO"),
    ("IntervalStyle", "postgres"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
];

/// One connection. After any failure it must be dropped, which ends its transaction.
pub(crate) struct Postgres {
    pub address: Arc<Address>,
    client: Client,
    runtime: Runtime,
    /// The statements that start a transaction.
    begin: String,
    is_in_transaction: Cell<bool>,
}

/// A name as a quoted identifier.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// A text as a string constant, whose type the server infers.
pub(crate) fn literal(text: &str) -> String {
    postgres_protocol::escape::escape_literal(text)
}

/// The statements that begin a transaction of `isolation`, which reads values in their
/// [`TEXT_FORMS`].
pub(crate) fn begin_with_text_forms(isolation: &str, limit: Duration) -> String {
    let forms = TEXT_FORMS.map(|(name, value)| format!("SET LOCAL {name} = '{value}';"));
    format!(
        "BEGIN ISOLATION LEVEL {isolation}; {} SET LOCAL jit = off;
         SET LOCAL synchronous_commit = local; SET LOCAL statement_timeout = {};",
        forms.concat(),
        limit.as_millis().clamp(1, i32::MAX as u128)
    )
}

impl Postgres {
    pub fn connect(address: Arc<Address>, settings: &Settings) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = log_in(&runtime, &address, settings)?;
        // - `synchronous_commit`: a write must be durable when it returns.
        // - `jit`: compiling a plan costs more than it saves here.
        // - The idle timeout: a job whose machine is lost in a transaction must not keep its locks.
        // - The statement timeout: otherwise each retry would leave a process waiting on the
        // server.
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED;
             SELECT set_config('synchronous_commit', 'on', true)
             WHERE current_setting('synchronous_commit') = 'off';
             SET LOCAL jit = off; SET LOCAL bytea_output = hex; SET LOCAL extra_float_digits = 3;
             SET LOCAL idle_in_transaction_session_timeout = '60s';
             SET LOCAL statement_timeout = {}",
            address.timeout.as_millis().clamp(1, i32::MAX as u128)
        );
        Ok(Self { address, client, runtime, begin, is_in_transaction: Cell::new(false) })
    }

    /// Opens a transaction that lasts until `commit_transaction`.
    pub(super) fn begin_transaction(&self) -> Result<()> {
        self.is_in_transaction.set(true);
        self.execute(&self.begin)
    }

    pub(super) fn commit_transaction(&self) -> Result<()> {
        self.is_in_transaction.set(false);
        self.execute("COMMIT")
    }

    pub(super) fn execute(&self, statements: &str) -> Result<()> {
        let work = self.client.batch_execute(statements);
        wait(&self.runtime, &self.address, self.address.timeout, work)?
            .map_err(|error| failure(&self.address, &error))
    }

    /// Runs `statements`, and gives `visit` each row as it arrives, with its values as text. The
    /// server may be silent for `limit` at a time.
    pub(crate) fn each_row(
        &self,
        statements: &str,
        limit: Duration,
        mut visit: impl FnMut(SimpleQueryRow) -> Result<()>,
    ) -> Result<()> {
        let refused = |error| failure(&self.address, &error);
        self.runtime.block_on(async {
            let mut messages =
                pin!(self.client.simple_query_raw(statements).await.map_err(refused)?);
            loop {
                let next = tokio::time::timeout(limit, messages.try_next()).await;
                match next.map_err(|_| self.address.timed_out())?.map_err(refused)? {
                    Some(SimpleQueryMessage::Row(row)) => visit(row)?,
                    Some(_) => {}
                    None => return Ok(()),
                }
            }
        })
    }

    /// Runs `statements` in a transaction of their own, and returns their rows as text. A null is
    /// an empty text.
    pub(crate) fn texts<const N: usize>(&self, statements: &str) -> Result<Vec<[String; N]>> {
        let limit = self.address.timeout;
        let begin = begin_with_text_forms("READ COMMITTED", limit);
        let mut rows = Vec::new();
        self.each_row(&format!("{begin} {statements}; COMMIT"), limit, |row| {
            let text = |at| row.try_get(at).ok().flatten().unwrap_or_default().to_owned();
            rows.push(std::array::from_fn(text));
            Ok(())
        })?;
        Ok(rows)
    }

    /// Parses a text that the server has given.
    pub(crate) fn parsed<T: std::str::FromStr>(&self, text: &str) -> Result<T> {
        let unexpected = |_| Error::failed(format!("{}: unexpected answer {text:?}", self.address));
        text.parse().map_err(unexpected)
    }

    /// Runs statements in one round trip: in the open transaction, or else in one of their own.
    pub(super) fn pipeline(
        &self,
        statements: &[(&str, &Parameters)],
    ) -> Result<Answer<Vec<Vec<Row>>>> {
        let unless_open = async |statement| {
            if self.is_in_transaction.get() {
                Ok(())
            } else {
                self.client.batch_execute(statement).await
            }
        };
        // The client sends each request when it is first polled, and so in this order.
        let queries = statements.iter().map(|(text, values)| self.client.query_typed(text, values));
        let work = join3(unless_open(&self.begin), join_all(queries), unless_open("COMMIT"));
        let (begun, answers, committed) =
            wait(&self.runtime, &self.address, self.address.timeout, work)?;
        let rows = begun.and_then(|()| answers.into_iter().collect::<Answer<_>>());
        Ok(rows.and_then(|rows| committed.map(|()| rows)))
    }

    /// As `pipeline`, but a missing table gives `None`, and any other refusal is an error.
    pub(super) fn query_all(
        &self,
        statements: &[(&str, &Parameters)],
    ) -> Result<Option<Vec<Vec<Row>>>> {
        match self.pipeline(statements)? {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
            rows => rows.map(Some).map_err(|error| failure(&self.address, &error)),
        }
    }

    /// As `query_all`, with one statement.
    pub(super) fn query(
        &self,
        statement: &str,
        parameters: &Parameters,
    ) -> Result<Option<Vec<Row>>> {
        Ok(self.query_all(&[(statement, parameters)])?.and_then(|mut answers| answers.pop()))
    }

    pub(super) fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
        &self,
        row: &'a Row,
        at: usize,
    ) -> Result<T> {
        row.try_get(at).map_err(|error| {
            Error::usage(format!("{}: the table is not Leister's: {error}", self.address))
        })
    }
}
