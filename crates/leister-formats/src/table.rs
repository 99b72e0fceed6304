//! A table's columns, as its connector and its format see them.

use crate::data::types::Type;
use arrow::datatypes::{Field, Fields};

/// The physical and metadata columns of a table. Computed columns are the planner's concern.
#[derive(Clone, Debug)]
pub struct TableSchema {
    /// The table's name.
    pub name: String,
    /// The columns, in the order of their declaration.
    pub columns: Vec<Column>,
    /// The primary key, as indexes among the physical columns.
    pub key: Vec<usize>,
    /// The columns of `PARTITIONED BY`, in its order, as indexes among the physical columns.
    pub partitioned_by: Vec<usize>,
}

/// One column of a table.
#[derive(Clone, Debug)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: Type,
    /// Whether it is declared `NOT NULL`. The engine checks that, so a format need not.
    pub not_null: bool,
    /// The key of a metadata column, such as `offset`.
    pub metadata: Option<String>,
}

impl Column {
    /// A physical column that may be null.
    pub fn plain(name: &str, ty: Type) -> Self {
        Self { name: name.to_owned(), ty, not_null: false, metadata: None }
    }

    /// The column as a field of a batch.
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.ty.clone(), true)
    }
}

impl TableSchema {
    /// The physical columns: those that are in the records themselves.
    pub fn physical(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns.iter().filter(|column| column.metadata.is_none())
    }

    /// The physical columns as the fields of a batch.
    pub fn fields(&self) -> Fields {
        self.physical().map(Column::field).collect()
    }

    /// The columns at these indexes, as the fields of a batch.
    pub fn fields_at(&self, columns: &[usize]) -> Fields {
        columns.iter().map(|&at| self.columns[at].field()).collect()
    }

    /// The indexes of the physical columns among all.
    pub fn physical_places(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|&at| self.columns[at].metadata.is_none()).collect()
    }

    /// The indexes of the key's columns among all.
    pub fn key_columns(&self) -> Vec<usize> {
        let physical = self.physical_places();
        self.key.iter().map(|&at| physical[at]).collect()
    }

    /// The table without its metadata columns, which is how a format sees it.
    pub fn without_metadata(&self) -> Self {
        Self { columns: self.physical().cloned().collect(), ..self.clone() }
    }
}
