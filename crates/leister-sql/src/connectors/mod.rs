//! The built-in connectors, and the registry in which a table's `connector` option is looked up.

mod database;
pub(crate) mod datagen;
pub(crate) mod filesystem;
pub(crate) mod found_columns;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "iceberg")]
mod iceberg;
mod kafka;
#[cfg(feature = "postgres-cdc")]
mod postgres_cdc;
pub(crate) mod print;

use crate::connector::{Connector, TableContext};
use leister_formats::{Options, Subject, TableError};
use std::collections::BTreeMap;
use std::sync::Arc;

type Opened = Result<Box<dyn Connector>, TableError>;
type Open = dyn Fn(&TableContext, &mut Options) -> Opened + Send + Sync;

/// Connectors by name. The default has the built-in ones.
#[derive(Clone)]
pub(crate) struct Connectors {
    by_name: BTreeMap<String, Arc<Open>>,
}

impl Default for Connectors {
    fn default() -> Self {
        let mut connectors = Self { by_name: BTreeMap::new() };
        connectors.register("blackhole", print::open_blackhole);
        connectors.register("datagen", datagen::open);
        connectors.register("filesystem", filesystem::open);
        #[cfg(feature = "http")]
        connectors.register("http", http::open);
        #[cfg(feature = "iceberg")]
        connectors.register("iceberg", iceberg::open);
        connectors.register("jdbc", database::open_jdbc);
        connectors.register("kafka", kafka::open);
        #[cfg(feature = "postgres-cdc")]
        connectors.register("postgres-cdc", postgres_cdc::open);
        connectors.register("print", print::open);
        connectors.register("redis", database::open_redis);
        connectors.register("stdin", filesystem::open_stdin);
        connectors.register("upsert-kafka", kafka::open_upsert);
        connectors
    }
}

impl Connectors {
    /// Adds a connector, in place of any that has this name.
    pub fn register(
        &mut self,
        name: &str,
        open: impl Fn(&TableContext, &mut Options) -> Opened + Send + Sync + 'static,
    ) {
        self.by_name.insert(name.to_lowercase(), Arc::new(open));
    }

    /// The name of each connector.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.by_name.keys().map(String::as_str)
    }

    /// Opens the connector that a table's options name.
    pub fn open(&self, table: &TableContext, options: &mut Options) -> Opened {
        let open = options.need("connector", "filesystem", |name| {
            let found = self.by_name.get(&name.to_lowercase());
            found.ok_or_else(|| match name {
                "faker" => {
                    TableError::new("there is no connector faker; datagen makes random rows")
                }
                _ => TableError::unknown("connector", name, self.names()),
            })
        })?;
        let connector = open(table, options)?;
        if !table.schema.partitioned_by.is_empty() && !connector.has_partitions() {
            return Err(TableError::new("this connector has no use for PARTITIONED BY; remove it"));
        }
        match table.schema.columns.iter().find(|column| column.metadata.is_some()) {
            Some(column) if !connector.has_metadata() => {
                Err(TableError::in_column(&column.name, "this connector has no metadata"))
            }
            _ => Ok(connector),
        }
    }
}

/// Fails if an option is left over. For one of Flink's, it says what to use in its place.
pub(crate) fn expect_all_taken(options: &Options) -> Result<(), TableError> {
    let Some((key, unknown)) = options.keys().next().zip(options.left_over()) else {
        return Ok(());
    };
    let instead = match key.split_once('.').map_or("", |(_, rest)| rest) {
        rest if rest.ends_with("ignore-parse-errors") => {
            "pass --dead-letters DIR, which keeps the bad records"
        }
        "monitor-interval" => "pass --follow",
        "topic-partition-discovery.interval" => "new partitions are found within a second",
        "startup.specific-offsets" => "run the job once, and then use `leister state seek`",
        "ignore-first-line" => "a header is recognised by its names, or give 'csv.header' = 'true'",
        rest if rest.starts_with("rolling-policy") => "pass --roll-interval",
        _ => return Err(unknown),
    };
    let message = format!("the option {key} is not supported; {instead}");
    Err(TableError::new(message).about(Subject::Key(key.to_owned())))
}
