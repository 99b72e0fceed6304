//! The formats that a job can name.

use crate::error::TableError;
use crate::format::{Container, Format, FormatContext};
use crate::options::Options;
use crate::table::TableSchema;
use crate::{csv, debezium, json, parquet, raw};
use jiff::tz::TimeZone;
use std::collections::BTreeMap;
use std::sync::Arc;

type Open =
    dyn Fn(&FormatContext, &mut Options) -> Result<Box<dyn Format>, TableError> + Send + Sync;

/// Formats by name. The default has the built-in ones.
#[derive(Clone)]
pub struct Formats {
    by_name: BTreeMap<String, Arc<Open>>,
}

/// A table's format, with the name that the table gave.
#[derive(Clone)]
pub struct NamedFormat {
    /// The name, such as `csv`.
    pub name: String,
    /// The format.
    pub format: Arc<dyn Format>,
}

impl Default for Formats {
    fn default() -> Self {
        let mut formats = Self { by_name: BTreeMap::new() };
        #[cfg(feature = "avro")]
        {
            formats.register("avro", crate::avro::open);
            formats.register("avro-confluent", crate::avro::confluent::open);
            formats.register("debezium-avro-confluent", debezium::avro::open);
        }
        formats.register("csv", csv::open);
        formats.register("debezium-json", debezium::open);
        formats.register("json", json::open);
        formats.register("parquet", parquet::open);
        #[cfg(feature = "protobuf")]
        formats.register("protobuf", crate::protobuf::open);
        formats.register("raw", raw::open);
        formats
    }
}

impl Formats {
    /// Adds a format, in place of any that has this name. `open` takes the format's options, and
    /// refuses a table that it cannot hold.
    pub fn register(
        &mut self,
        name: &str,
        open: impl Fn(&FormatContext, &mut Options) -> Result<Box<dyn Format>, TableError>
        + Send
        + Sync
        + 'static,
    ) {
        self.by_name.insert(name.to_lowercase(), Arc::new(open));
    }

    /// Opens the format that the option `{prefix}format` names, for the physical columns of `schema`.
    pub fn open(
        &self,
        prefix: &str,
        schema: &TableSchema,
        zone: &TimeZone,
        container: Container,
        options: &mut Options,
    ) -> Result<NamedFormat, TableError> {
        let (name, open) = options.need(&format!("{prefix}format"), "csv", |name| {
            let known = self.by_name.keys().map(String::as_str);
            let found = self.by_name.get_key_value(&name.to_lowercase());
            found.ok_or_else(|| TableError::unknown("format", name, known))
        })?;
        let schema = &schema.without_metadata();
        let prefix = &format!("{prefix}{name}.");
        let format = open(&FormatContext { schema, prefix, zone, container }, options)?;
        Ok(NamedFormat { name: name.clone(), format: format.into() })
    }
}

impl std::fmt::Debug for Formats {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.by_name.keys()).finish()
    }
}

impl std::fmt::Debug for NamedFormat {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
