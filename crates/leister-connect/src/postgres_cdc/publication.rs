//! The publication, which tells the server which tables' changes to send.

use super::layout::Layout;
use super::table::CdcTable;
use crate::postgres::Postgres;
use crate::postgres::connection::{literal, quoted};
use leister::{Error, ErrorKind, Result};
use std::time::{Duration, Instant};

/// The name of the publication for `slot`, unless the job gives one.
pub(super) fn default_name(slot: &str) -> String {
    format!("leister_{slot}")
}

pub(super) fn exists(server: &Postgres, name: &str) -> Result<bool> {
    let select = format!("SELECT FROM pg_publication WHERE pubname = {}", literal(name));
    Ok(!server.texts::<0>(&select)?.is_empty())
}

/// The OID of the catalog's row by which the publication `name` has the table, if it does. It fails
/// if that leaves out any of the table's changes.
pub(super) fn published_by(
    server: &Postgres,
    name: &str,
    table: &CdcTable,
    layout: &Layout,
) -> Result<Option<u32>> {
    let numbers = Vec::from_iter(layout.columns.iter().map(|column| column.number));
    let select = format!(
        "SELECT coalesce(r.oid, p.oid),
             pubinsert AND pubupdate AND pubdelete AND pubtruncate AND to_jsonb(r) ->> 'prqual' IS NULL
                 AND coalesce(nullif(to_jsonb(r) -> 'prattrs', 'null') @> '{numbers:?}', true)
         FROM pg_publication p LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = {0}
         WHERE pubname = {1} AND {0} IN (SELECT relid FROM pg_get_publication_tables(pubname::text))",
        layout.oid,
        literal(name)
    );
    match server.texts(&select)?.pop() {
        None => Ok(None),
        Some([oid, is_whole]) if is_whole == "t" => server.parsed(&oid).map(Some),
        Some(_) => Err(table.refusal(format_args!(
            "has only some of its changes in the publication {name}; publish every insert, update, \
             delete and truncate, with no row filter, and with every column that the job reads"
        ))),
    }
}

/// Adds those of `tables` that it lacks to the publication `name`, which is created if it is missing.
pub(super) fn publish<'a>(
    server: &Postgres,
    name: &str,
    tables: impl Iterator<Item = (&'a CdcTable, &'a Layout)>,
) -> Result<()> {
    let mut missing = Vec::new();
    for (table, layout) in tables {
        let only_name = layout.only_name();
        if published_by(server, name, table, layout)?.is_none() && !missing.contains(&only_name) {
            missing.push(only_name);
        }
    }
    if missing.is_empty() {
        return Ok(());
    }
    let (quoted, missing) = (quoted(name), missing.join(", "));
    let statement = if exists(server, name)? {
        format!("ALTER PUBLICATION {quoted} ADD TABLE {missing}")
    } else {
        format!("CREATE PUBLICATION {quoted} FOR TABLE {missing} WITH (publish_via_partition_root)")
    };
    match server.texts::<0>(&statement) {
        Err(error) if error.kind() == ErrorKind::Usage => Err(Error::usage(format!(
            "{error}; mend that, or have the tables' owner run: {statement}"
        ))),
        outcome => outcome.map(drop),
    }
}

/// Waits for the transactions that are writing to the table now. Those may have changed it before it
/// was published, or have a commit in the log that no query sees yet.
pub(super) fn wait_for_writers(server: &Postgres, layout: &Layout) -> Result<()> {
    let select = format!(
        "SELECT virtualtransaction, pid FROM pg_locks
         WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
             AND (relation = {0} OR relation IN (SELECT relid FROM pg_partition_tree({0})))
             AND granted AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock')",
        layout.oid
    );
    let started = Instant::now();
    let mut writers = server.texts::<2>(&select)?;
    while let Some([_, process]) = writers.first() {
        if started.elapsed() > server.address.timeout {
            return Err(server.address.unavailable(format_args!(
                "waiting for the transaction of process {process}, which writes to {}",
                layout.name
            )));
        }
        std::thread::sleep(started.elapsed().min(Duration::from_millis(200)));
        let left = server.texts::<2>(&select)?;
        writers.retain(|writer| left.contains(writer));
    }
    Ok(())
}
