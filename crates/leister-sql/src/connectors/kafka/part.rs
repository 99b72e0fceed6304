//! Which of a table's columns are in a message's key or value, and in what format.

use crate::connector::TableContext;
use leister_formats::{Column, Container, NamedFormat, Options, TableError, TableSchema};

/// The layout of the messages' key, or of their value.
#[derive(Clone)]
pub(super) struct Part {
    pub format: NamedFormat,
    /// The indexes of the part's columns among the table's physical ones.
    pub places: Vec<usize>,
}

impl Part {
    /// Makes a part whose format is in the options that start with `prefix`. `strip` is removed
    /// from the front of its columns' names.
    pub fn new(
        table: &TableContext,
        places: Vec<usize>,
        strip: &str,
        prefix: &str,
        options: &mut Options,
    ) -> Result<Self, TableError> {
        if places.is_empty() {
            return Err(TableError::new("the value needs a column that is not in the key"));
        }
        let physical = table.schema.without_metadata();
        let renamed = |&place: &usize| {
            let column = &physical.columns[place];
            let name = column.name.strip_prefix(strip).unwrap_or(&column.name).to_owned();
            Column { name, ..column.clone() }
        };
        let key = physical.key.iter().map(|key| places.iter().position(|place| place == key));
        let schema = TableSchema {
            name: physical.name.clone(),
            columns: places.iter().map(renamed).collect(),
            key: key.collect::<Option<_>>().unwrap_or_default(),
            partitioned_by: Vec::new(),
        };
        let format =
            table.formats.open(prefix, &schema, table.zone, Container::Messages, options)?;
        Ok(Self { format, places })
    }

    /// The primary key's columns, in JSON.
    pub fn primary_key(table: &TableContext) -> Result<Self, TableError> {
        Self::new(table, table.schema.key.clone(), "", "", &mut Options::new([("format", "json")]))
    }

    pub fn has_changes(&self) -> bool {
        self.format.format.has_changes()
    }
}
