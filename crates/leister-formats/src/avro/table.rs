//! What all of Avro's formats know of a table: its columns, and the schema that its options give.

use super::mapping;
use super::resolve::{ReaderSchema, Target};
use super::schema::Schema;
use super::write::RowWriter;
use crate::error::{Subject, TableError};
use crate::format::FormatContext;
use crate::options::Options;
use crate::scalar::Conversion;
use crate::table::Column;
use std::sync::Arc;

type Result<T> = std::result::Result<T, TableError>;

/// A schema, with its JSON.
#[derive(Clone)]
pub(super) struct SchemaText {
    pub text: String,
    pub schema: Arc<Schema>,
}

impl SchemaText {
    pub fn parse(text: &str) -> Result<Self> {
        let schema = Schema::parse(text, [])
            .map_err(|reason| TableError::new(format!("this is not an Avro schema: {reason}")))?;
        Ok(Self { text: text.to_owned(), schema: Arc::new(schema) })
    }
}

#[derive(Clone)]
pub(crate) struct Table {
    pub name: String,
    pub columns: Vec<Column>,
    /// The schema in the option `schema`.
    pub(super) given: Option<SchemaText>,
    /// The whole key of that option.
    pub(super) schema_key: String,
    pub(super) conversion: Conversion,
}

impl Table {
    pub(super) fn new(context: &FormatContext, options: &mut Options) -> Result<Self> {
        let older_key = context.key("schema-registry.schema");
        let schema_key = if options.has(&older_key) { older_key } else { context.key("schema") };
        let is_legacy = options.flag(&context.key("timestamp_mapping.legacy"))?.unwrap_or(true);
        Ok(Self {
            name: context.schema.name.clone(),
            columns: context.schema.columns.clone(),
            given: options.get(&schema_key, SchemaText::parse)?,
            schema_key,
            conversion: Conversion {
                parsing: context.parsing(options)?,
                has_utc_timestamps: is_legacy,
            },
        })
    }

    /// The columns at the indexes `wanted`, to read records into.
    pub fn target(&self, wanted: &[usize]) -> Target {
        Target {
            fields: self.columns.iter().map(Column::field).collect(),
            wanted: wanted.to_vec(),
            conversion: self.conversion.clone(),
        }
    }

    /// The given schema, as the source of the columns' defaults and aliases.
    pub(super) fn reader_schema(&self) -> Option<ReaderSchema> {
        let schema = &self.given.as_ref()?.schema;
        Some(ReaderSchema { schema: schema.clone(), node: schema.root, limits_enums: true })
    }

    /// The given schema, or else the one that the columns stand for.
    pub(super) fn own_schema(&self) -> Result<SchemaText> {
        match &self.given {
            Some(given) => Ok(given.clone()),
            None => SchemaText::parse(&mapping::schema_of(
                &self.columns,
                self.conversion.has_utc_timestamps,
            )?),
        }
    }

    /// The table's [own schema](Self::own_schema), and the writer of its rows in that.
    pub(super) fn own_writer(&self) -> Result<(SchemaText, RowWriter)> {
        let own = self.own_schema()?;
        let writer = self.writer(&own.schema).map_err(|reason| {
            let message = format!("the table does not fit this schema: {reason}");
            TableError::new(message).about(Subject::Value(self.schema_key.clone()))
        })?;
        Ok((own, writer))
    }

    pub(super) fn writer(&self, schema: &Schema) -> std::result::Result<RowWriter, String> {
        let fields = self.columns.iter().map(Column::field).collect();
        RowWriter::new(schema, &fields, &self.conversion)
    }

    /// The name of the column for a schema that is no record.
    pub(super) fn bare_column(&self) -> &'static str {
        if self.schema_key.starts_with("key.") { "key" } else { "val" }
    }
}
