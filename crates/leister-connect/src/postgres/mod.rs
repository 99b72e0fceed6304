//! PostgreSQL. A state is the table `NAME (key, value)`. Its row in `leister_fences` holds its
//! owner and the newest attempt that has written. A write holds a share lock on that row, and
//! happens only if the row names its own attempt.

mod table;

use crate::address::Address;
use crate::{digest, overtaken, tls};
use leister::outside::{BackingMap, Put, StateContext, Stored};
use leister::{Error, Result};
use std::borrow::Cow;
use std::error::Error as _;
use std::sync::Arc;
use tokio::runtime::Runtime;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Config, Row};
use tokio_postgres_rustls::MakeRustlsConnect;

/// An index entry must fit in a third of a page.
const MAX_KEY_BYTES: usize = 2000;
/// Starts the digest that stands for a key which is too long, or which `text` cannot hold.
const DIGEST_MARK: char = '\u{1}';
const MAX_NAME_BYTES: usize = 63;
/// One statement takes at most this many rows, or about this many bytes.
const STATEMENT_ROWS: usize = 50_000;
const STATEMENT_BYTES: usize = 64 << 20;

pub(crate) struct Postgres {
    address: Arc<Address>,
    client: Client,
    runtime: Runtime,
}

fn failure(address: &Address, error: &tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let why =
            error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"));
        return match why.contains("password missing") {
            true => address.refused_login(),
            false if why.contains("does not support TLS") => {
                Error::usage(format!("{address}: {why}"))
            }
            false => address.broken(why),
        };
    };
    match (refusal.code().code().split_at(2), refusal.message()) {
        (("28", "P01"), _) => address.refused_login(),
        // Connections, resources, shutdowns and recovery, and a standby that is not yet promoted.
        (("08" | "53" | "57" | "58", _) | ("25", "006"), why) => address.down(why),
        // The limits on a transaction's time, and on waiting for a lock.
        (("25", "P03" | "P04") | ("55", "P03"), why) => address.down(why),
        (("40", _), why) => Error::retry(format!("{address}: {why}")),
        (_, why) => Error::usage(format!("{address}: {why}")),
    }
}

fn stored_key(key: &str) -> Cow<'_, str> {
    match key.len() > MAX_KEY_BYTES || key.contains('\0') || key.starts_with(DIGEST_MARK) {
        true => format!("{DIGEST_MARK}{}", digest(key)).into(),
        false => key.into(),
    }
}

/// The state's name as a quoted identifier: the only text of the job's that is not a parameter.
fn table(context: &StateContext) -> Result<String> {
    match context.name() {
        name if name.len() > MAX_NAME_BYTES => {
            Err(Error::usage("PostgreSQL cuts a name at 63 bytes; shorten the state's"))
        }
        name => Ok(format!("\"{}\"", name.replace('"', "\"\""))),
    }
}

impl Postgres {
    pub fn connect(address: Arc<Address>) -> Result<Self> {
        let (mut config, (host, port)) = (Config::new(), &address.servers[0]);
        config.host(host).port(*port).application_name("leister");
        config.ssl_mode(if address.tls { SslMode::Require } else { SslMode::Disable });
        address.user.iter().for_each(|user| _ = config.user(user));
        address.password.iter().for_each(|password| _ = config.password(password));
        address.database.iter().for_each(|database| _ = config.dbname(database));

        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connect = config.connect(MakeRustlsConnect::new(tls::config(&address)?));
        let (client, connection) =
            wait(&runtime, &address, connect)?.map_err(|error| failure(&address, &error))?;
        runtime.spawn(connection);
        // A write must be durable when it returns. Compiling a plan costs more than it saves here.
        // Without the timeout, each retry would leave a process waiting on the server.
        // A job whose machine is lost in a transaction must not keep its locks.
        let settings = format!(
            "SELECT set_config('synchronous_commit', 'on', false) WHERE \
             current_setting('synchronous_commit') = 'off'; SET jit = off; SET bytea_output = hex; \
             SET idle_in_transaction_session_timeout = '60s'; SET statement_timeout \
             = {}",
            address.timeout.as_millis().clamp(1, i32::MAX as u128)
        );
        wait(&runtime, &address, client.batch_execute(&settings))?
            .map_err(|error| failure(&address, &error))?;
        Ok(Self { address, client, runtime })
    }

    /// One round trip. It gives `None` if a table is missing.
    fn query(
        &self,
        statement: &str,
        parameters: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Option<Vec<Row>>> {
        match wait(&self.runtime, &self.address, self.client.query_typed(statement, parameters))? {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
            rows => rows.map(Some).map_err(|error| failure(&self.address, &error)),
        }
    }

    fn column<'a, T: tokio_postgres::types::FromSql<'a>>(
        &self,
        row: &'a Row,
        at: usize,
    ) -> Result<T> {
        row.try_get(at).map_err(|error| {
            Error::usage(format!("{}: the table is not Leister's: {error}", self.address))
        })
    }
}

fn wait<T>(runtime: &Runtime, address: &Address, work: impl Future<Output = T>) -> Result<T> {
    let outcome = runtime.block_on(async { tokio::time::timeout(address.timeout, work).await });
    outcome.map_err(|_| address.silent())
}

impl BackingMap for Postgres {
    fn multi_get(&mut self, keys: &[&str], context: &StateContext) -> Result<Vec<Option<Stored>>> {
        // A subquery for each key uses the index, whatever the planner believes about the table.
        let select = format!(
            "SELECT (SELECT value FROM {} WHERE key = wanted) FROM unnest($1) WITH ORDINALITY AS \
             keys (wanted, place) ORDER BY place",
            table(context)?
        );
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(STATEMENT_ROWS) {
            let keys: Vec<_> = keys.iter().map(|key| stored_key(key)).collect();
            match self.query(&select, &[(&keys, Type::TEXT_ARRAY)])? {
                Some(rows) => {
                    for row in &rows {
                        values.push(self.column::<Option<String>>(row, 0)?.map(Stored::new));
                    }
                }
                None => values.resize(values.len() + keys.len(), None),
            }
        }
        Ok(values)
    }

    fn multi_put(&mut self, puts: &mut [Put], context: &StateContext) -> Result<()> {
        let (state, owner) = (context.name(), context.job_id() as i64);
        let (txid, attempt) = (context.batch().txid() as i64, i64::from(context.batch().attempt()));
        let fence: [(&(dyn ToSql + Sync), _); _] = [
            (&state, Type::TEXT),
            (&owner, Type::INT8),
            (&txid, Type::INT8),
            (&attempt, Type::INT8),
        ];
        // This waits for any older attempt's write that is under way.
        let raise = "UPDATE leister_fences SET txid = $3, attempt = $4
                     WHERE state = $1 AND owner = $2 AND (txid, attempt) < ($3, $4)";
        self.query(raise, &fence)?;

        let upsert = format!(
            "WITH fence AS (
                 SELECT FROM leister_fences
                 WHERE (state, owner, txid, attempt) = ($1, $2, $3, $4) FOR SHARE
             ), written AS (
                 INSERT INTO {} (key, value)
                 SELECT * FROM unnest($5, $6) WHERE EXISTS (SELECT FROM fence)
                 ON CONFLICT (key) DO UPDATE SET value = excluded.value
             )
             SELECT FROM fence",
            table(context)?
        );
        let longest = puts.iter().map(|put| put.value().len()).max().unwrap_or(0) + 1;
        for puts in puts.chunks((STATEMENT_BYTES / longest).clamp(1, STATEMENT_ROWS)) {
            let (keys, values): (Vec<_>, Vec<_>) =
                puts.iter().map(|put| (stored_key(put.key()), put.value())).unzip();
            let rows: [(&(dyn ToSql + Sync), _); _] =
                [(&keys, Type::TEXT_ARRAY), (&values, Type::TEXT_ARRAY)];
            if self
                .query(&upsert, &[&fence[..], &rows].concat())?
                .is_none_or(|fences| fences.is_empty())
            {
                return Err(overtaken(&self.address));
            }
        }
        Ok(())
    }

    fn owner(&mut self, context: &StateContext) -> Result<Option<u64>> {
        // A fence whose table has been dropped is nobody's.
        let select =
            "SELECT owner FROM leister_fences WHERE state = $1 AND to_regclass($2) IS NOT NULL";
        let rows =
            self.query(select, &[(&context.name(), Type::TEXT), (&table(context)?, Type::TEXT)])?;
        rows.unwrap_or_default()
            .first()
            .map(|row| Ok(self.column::<i64>(row, 0)? as u64))
            .transpose()
    }

    fn claim(&mut self, context: &StateContext) -> Result<()> {
        let (table, state) = (table(context)?, (&context.name() as _, Type::TEXT));
        // The lock keeps partitions from creating the tables at once. If anything here fails, the
        // connection is dropped, and the transaction with it.
        self.query("BEGIN", &[])?;
        self.query("SELECT pg_advisory_xact_lock(hashtext('leister_fences'))", &[])?;
        self.query(
            "CREATE TABLE IF NOT EXISTS leister_fences (state text PRIMARY KEY, owner bigint NOT \
             NULL, txid bigint NOT NULL, attempt bigint NOT NULL)",
            &[],
        )?;
        if self.owner(context)?.is_none() {
            // Room in each page lets an update leave the index alone.
            let create = format!(
                "CREATE TABLE {table} (key text COLLATE \"C\" PRIMARY KEY, value text NOT NULL)
                 WITH (fillfactor = 70)"
            );
            self.query(&create, &[])?;
            let insert = "INSERT INTO leister_fences VALUES ($1, $2, 0, 0)
                          ON CONFLICT (state) DO UPDATE SET owner = $2, txid = 0, attempt = 0";
            self.query(insert, &[state, (&(context.job_id() as i64), Type::INT8)])?;
        }
        self.query("COMMIT", &[]).map(drop)
    }
}
