//! The metadata columns of a `postgres-cdc` table.

use crate::data::Value;
use crate::data::types::{self, Type};
use leister_connect::table::RowChange;
use leister_formats::{Column, Subject, TableError};

const KEYS: [&str; 4] = ["database_name", "op_ts", "schema_name", "table_name"];

/// Where a table is.
pub(super) struct Names {
    pub database: String,
    pub schema: String,
    pub table: String,
}

/// What a metadata column holds.
#[derive(Clone)]
pub(super) enum Metadata {
    Name(Value),
    CommitTime,
}

impl Metadata {
    /// What `column` holds, if it is a metadata column.
    pub fn of(column: &Column, names: &Names) -> Result<Option<Self>, TableError> {
        let name = |name: &str| (Self::Name(Value::text(name)), Type::Utf8);
        let (metadata, ty) = match column.metadata.as_deref() {
            None => return Ok(None),
            Some("database_name") => name(&names.database),
            Some("schema_name") => name(&names.schema),
            Some("table_name") => name(&names.table),
            Some("op_ts") => (Self::CommitTime, types::timestamp(types::unit(3), true)),
            Some(other) => {
                let subject = Subject::Column(column.name.clone());
                return Err(TableError::unknown("metadata", other, KEYS).about(subject));
            }
        };
        if column.ty != ty {
            let message = format!("this metadata is {}", types::name(&ty));
            return Err(TableError::in_column(&column.name, message));
        }
        Ok(Some(metadata))
    }

    pub fn value(&self, change: &RowChange) -> Value {
        match self {
            Self::Name(name) => name.clone(),
            Self::CommitTime => Value::Int(change.time_us.div_euclid(1000)),
        }
    }
}
