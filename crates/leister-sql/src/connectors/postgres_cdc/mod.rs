//! The connector `postgres-cdc`: a table's rows, and then its changes from PostgreSQL's log.

mod decoder;
mod metadata;

use super::Opened;
use super::database::DatabaseScan;
use crate::connector::{Connector, Scan, Source, TableContext};
use crate::data::text::ParseOptions;
use decoder::ChangeDecoder;
use leister::Stream;
use leister_connect::Database;
use leister_connect::postgres_cdc::CdcTable;
use leister_connect::table::TableShape;
use leister_formats::{Batch, Options, Subject, TableError, TableSchema};
use metadata::{Metadata, Names};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

type Result<T> = std::result::Result<T, TableError>;

/// How the options start that only tune how Flink and Debezium read.
const TUNING: [&str; 12] = [
    "chunk-key.",
    "chunk-meta.",
    "connect.max-retries",
    "connect.pool.size",
    "connection.pool.size",
    "debezium.max.",
    "debezium.poll.interval.ms",
    "debezium.publication.autocreate.mode",
    "scan.incremental.",
    "scan.lsn-commit.",
    "scan.snapshot.fetch.size",
    "table-id.include-database",
];

/// The parameters of libpq that are options after `debezium.database.`.
const TLS_PARAMETERS: [&str; 4] = ["sslcert", "sslkey", "sslmode", "sslrootcert"];

/// A table that is followed.
struct FollowedTable {
    table: CdcTable,
    schema: TableSchema,
    metadata: Vec<(usize, Metadata)>,
    parsing: ParseOptions,
    description: String,
}

/// A table of which only the snapshot is read.
struct ScannedTable {
    scan: DatabaseScan,
    description: String,
}

pub(super) fn open(context: &TableContext, options: &mut Options) -> Opened {
    let schema = context.schema;
    let names = Names {
        database: options.need("database-name", "DATABASE", name)?,
        schema: options.get("schema-name", name)?.unwrap_or("public".into()),
        table: options.need("table-name", &schema.name, name)?,
    };
    let database = database(&names.database, options)?;
    let description = format!("{}.{} at {database}", names.schema, names.table);
    let parsing = ParseOptions::new(context.zone);
    let mode = startup_mode(options)?;
    let slot = options.need("slot.name", "leister", |slot| {
        CdcTable::check_slot_name(slot).map(|()| slot.to_owned()).map_err(TableError::new)
    })?;
    let columns = schema.physical().map(|column| column.name.clone()).collect();
    let shape = TableShape { name: names.table.clone(), columns, key: schema.key.clone() };
    let mut table =
        CdcTable::new(&database, &names.schema, shape, &slot).map_err(TableError::new)?;
    table.takes_snapshot = mode != "latest-offset";
    table.publication = options.get("debezium.publication.name", name)?;
    table.heartbeat = options.duration("heartbeat.interval.ms")?.unwrap_or(table.heartbeat);
    table.may_be_partitioned =
        options.flag("scan.include-partitioned-tables.enabled")? == Some(true);
    table.splits_large_transactions =
        options.choice("scan.large-transactions", &["split", "stop"])? == Some("split");
    take_needless(options)?;

    if mode == "snapshot" {
        let scan =
            DatabaseScan { database, name: table.quoted_name(), schema: schema.clone(), parsing };
        return Ok(Box::new(ScannedTable { scan, description }));
    }
    let mut metadata = Vec::new();
    for (at, column) in schema.columns.iter().enumerate() {
        metadata.extend(Metadata::of(column, &names)?.map(|own| (at, own)));
    }
    let description = format!("the changes of {description}");
    Ok(Box::new(FollowedTable { table, schema: schema.clone(), metadata, parsing, description }))
}

fn name(text: &str) -> Result<String> {
    if text.is_empty() || text.contains('\0') {
        return Err(TableError::new("give a name"));
    }
    Ok(text.to_owned())
}

/// The database named `database_name`, at the server and with the login that the options give.
fn database(database_name: &str, options: &mut Options) -> Result<Database> {
    let mut parameters = vec![
        ("host", options.need("hostname", "HOST", name)?),
        ("port", options.number::<u16>("port")?.unwrap_or(5432).to_string()),
        ("dbname", database_name.to_owned()),
    ];
    let timeout = options.duration("connect.timeout")?;
    parameters.extend(timeout.map(|timeout| ("timeout", timeout.as_secs_f64().to_string())));
    for parameter in TLS_PARAMETERS {
        let value = options.get(&format!("debezium.database.{parameter}"), name)?;
        parameters.extend(value.map(|value| (parameter, value)));
    }
    let pair = |(name, value): &(&str, String)| {
        format!("{name}={}", utf8_percent_encode(value, NON_ALPHANUMERIC))
    };
    let url = format!("postgres:///?{}", Vec::from_iter(parameters.iter().map(pair)).join("&"));
    let user = options.need("username", "USER", name)?;
    let database = Database::from_url(&url).map_err(TableError::new)?;
    Ok(database.with_login(Some(user), options.text("password")))
}

/// Flink's name for where reading starts, which an option of Debezium's can also give.
fn startup_mode(options: &mut Options) -> Result<&'static str> {
    let own = options.choice("scan.startup.mode", &["initial", "latest-offset", "snapshot"])?;
    let modes = ["initial", "initial_only", "never", "no_data"];
    Ok(own.unwrap_or(match options.choice("debezium.snapshot.mode", &modes)? {
        Some("initial_only") => "snapshot",
        Some("never" | "no_data") => "latest-offset",
        _ => "initial",
    }))
}

/// Takes the options that make no difference here.
fn take_needless(options: &mut Options) -> Result<()> {
    // The changes are the same whichever decoder Flink would use, and the job finds old rows itself.
    let decoders = [
        "decoderbufs",
        "pgoutput",
        "wal2json",
        "wal2json_rds",
        "wal2json_streaming",
        "wal2json_rds_streaming",
    ];
    options.choice("decoding.plugin.name", &decoders)?;
    options.choice("changelog-mode", &["all", "upsert"])?;
    let key = "scan.read-changelog-as-append-only.enabled";
    if options.flag(key)? == Some(true) {
        let message = "this is not supported; to keep every change, insert them into a table in debezium-json";
        return Err(TableError::new(message).about(Subject::Key(key.into())));
    }
    let tuning = options.keys().filter(|key| TUNING.iter().any(|start| key.starts_with(start)));
    for key in Vec::from_iter(tuning.map(str::to_owned)) {
        options.text(&key);
    }
    Ok(())
}

impl Connector for FollowedTable {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self)
    }

    fn has_metadata(&self) -> bool {
        true
    }
}

impl Source for FollowedTable {
    fn read(&self, scan: &Scan) -> leister::Result<Stream<Batch>> {
        let decoder = ChangeDecoder {
            schema: self.schema.clone(),
            physical: self.schema.physical_places(),
            metadata: self.metadata.clone(),
            parsing: self.parsing.clone(),
            key_states: scan.key_states.to_vec(),
            row_state: scan.row_state.map(str::to_owned),
        };
        Ok(scan.topology.stream(scan.name, self.table.clone().spout(decoder)))
    }

    fn has_changes(&self) -> bool {
        true
    }

    fn forgets_changes(&self) -> bool {
        true
    }
}

impl Connector for ScannedTable {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(&self.scan)
    }
}
