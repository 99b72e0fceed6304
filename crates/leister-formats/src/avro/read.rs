//! The steps that read a writer's values as a table's, and running them.

use super::binary::{self, Cursor};
use super::json::to_json;
use super::schema::{Leaf, NodeId, Schema};
use crate::builder::BatchBuilder;
use crate::data::text::ParseError;
use crate::data::types::Type;
use crate::data::{Value, json};
use crate::scalar::{self, Conversion};
use leister::{Error, Result};
use std::ops::RangeInclusive;
use std::sync::Arc;

/// How a value of one of the writer's types becomes a value of a SQL type.
pub(super) enum Read {
    Null,
    /// An `int` or a `long` that is the column's value as it is, if it is in `range`.
    Integer {
        range: RangeInclusive<i64>,
        leaf: Leaf,
        to: Type,
    },
    /// A `string` or `bytes`, as a string.
    Text,
    Leaf(Leaf, Type),
    /// The value of each symbol, or why it has none.
    Enum(Vec<Result<Value, String>>),
    VariableDecimal(Type),
    Union(Vec<Self>),
    Array(Box<Self>),
    /// The key and the value.
    Map(Box<[Self; 2]>),
    Record(RecordRead),
    /// A nested value, as a string.
    Json(NodeId),
    /// No value of the writer's type fits, for this reason.
    Refused(String),
}

/// How a record becomes a row.
#[derive(Default)]
pub(super) struct RecordRead {
    /// One step for each of the writer's fields.
    pub steps: Vec<Step>,
    /// The columns that the writer lacks and that have a default, with that.
    pub defaults: Vec<(usize, Value)>,
    /// The name of each column.
    pub names: Vec<String>,
}

pub(super) struct Step {
    pub node: NodeId,
    /// The column that gets the field. Without one, the field is skipped.
    pub target: Option<(usize, Read)>,
}

/// What running a [`Read`] needs.
pub(super) struct Reading {
    pub schema: Arc<Schema>,
    pub conversion: Conversion,
}

impl Reading {
    pub fn value(&self, read: &Read, cursor: &mut Cursor) -> Result<Value, ParseError> {
        let convert = |cursor: &mut Cursor, leaf: Leaf, to| {
            cursor.scalar(leaf, |scalar| self.conversion.value(scalar, to))
        };
        Ok(match read {
            Read::Null => Value::Null,
            Read::Integer { range, leaf, to } => match cursor.long()? {
                number if range.contains(&number) => Value::Int(number),
                number => self.conversion.value(binary::number(number, leaf.logical), to)?,
            },
            Read::Text => Value::text(scalar::utf8(cursor.bytes()?)?),
            Read::Leaf(leaf, to) => convert(cursor, *leaf, to)?,
            Read::Enum(values) => cursor.choose(values)?.clone().map_err(ParseError::new)?,
            Read::VariableDecimal(to) => self.conversion.value(cursor.variable_decimal()?, to)?,
            Read::Union(branches) => self.value(cursor.choose(branches)?, cursor)?,
            Read::Array(item) => {
                let mut items = Vec::new();
                cursor.each_item(|cursor| self.value(item, cursor).map(|item| items.push(item)))?;
                Value::List(items.into())
            }
            Read::Map(parts) => {
                let mut entries = Vec::new();
                cursor.each_item(|cursor| {
                    let key = self.value(&parts[0], cursor)?;
                    if key.is_null() {
                        return Err(ParseError::new("a key of the map is null".into()));
                    }
                    self.value(&parts[1], cursor).map(|value| entries.push((key, value)))
                })?;
                json::map_of(entries)
            }
            Read::Record(record) => {
                let mut values = vec![Value::Null; record.names.len()];
                for Step { node, target } in &record.steps {
                    match target {
                        None => cursor.skip(&self.schema, *node, 0)?,
                        Some((at, read)) => {
                            let value = self.value(read, cursor);
                            values[*at] =
                                value.map_err(|error| error.within(&record.names[*at]))?;
                        }
                    }
                }
                record.defaults.iter().for_each(|(at, value)| values[*at] = value.clone());
                Value::List(values.into())
            }
            Read::Json(node) => Value::text(&to_json(cursor, &self.schema, *node)?),
            Read::Refused(reason) => return Err(ParseError::new(reason.clone())),
        })
    }

    /// Reads a value into a column of the current row. The common kinds go straight to its array.
    #[inline(always)]
    fn set(
        &self,
        mut read: &Read,
        cursor: &mut Cursor,
        column: usize,
        out: &mut BatchBuilder,
    ) -> Result<(), ParseError> {
        if let Read::Union(branches) = read {
            read = cursor.choose(branches)?;
        }
        match read {
            Read::Null => {}
            Read::Integer { range, leaf, to } => match cursor.long()? {
                number if range.contains(&number) => out.set_integer(column, number),
                number => {
                    out.set(
                        column,
                        self.conversion.value(binary::number(number, leaf.logical), to)?,
                    );
                }
            },
            Read::Text => {
                let bytes = cursor.bytes()?;
                if !bytes.is_ascii() {
                    scalar::utf8(bytes)?;
                }
                out.set_utf8(column, bytes);
            }
            other => out.set(column, self.value(other, cursor)?),
        }
        Ok(())
    }
}

/// One of the types that the writer's whole record may have.
pub(super) enum Branch {
    Null,
    Row(RecordRead),
    /// It is no row, for this reason.
    Refused(String),
}

/// Reads the records of one writer's schema as rows with some of a table's columns.
pub(crate) struct RowReader {
    pub(super) reading: Reading,
    pub(super) branches: Vec<Branch>,
    /// Whether a record starts with the index of its branch.
    pub(super) is_union: bool,
    /// Words for each field that the writer lacks, with the index of its column if it is one.
    pub(super) lacks: Vec<(Option<usize>, String)>,
}

impl RowReader {
    /// Words for each field that the writer lacks.
    pub fn lacks(&self) -> impl Iterator<Item = &String> {
        self.lacks.iter().map(|(_, lack)| lack)
    }

    #[inline]
    fn start(&self, cursor: &mut Cursor) -> Result<Option<&RecordRead>> {
        match if self.is_union { cursor.choose(&self.branches)? } else { &self.branches[0] } {
            Branch::Row(record) => Ok(Some(record)),
            Branch::Null => Ok(None),
            Branch::Refused(reason) => Err(Error::input(reason)),
        }
    }

    /// Reads a record into the current row of `out`.
    #[inline]
    pub fn read(&self, cursor: &mut Cursor, out: &mut BatchBuilder) -> Result<()> {
        let record = self.start(cursor)?.ok_or_else(|| Error::input("the record is null"))?;
        for Step { node, target } in &record.steps {
            match target {
                None => cursor.skip(&self.reading.schema, *node, 0)?,
                Some((column, read)) => (self.reading.set(read, cursor, *column, out))
                    .map_err(|error| error.in_column(&record.names[*column]))?,
            }
        }
        record.defaults.iter().for_each(|(column, value)| out.set(*column, value.clone()));
        Ok(())
    }

    /// Reads a message, which is one record, into the current row of `out`.
    #[inline]
    pub fn read_message(&self, message: &[u8], out: &mut BatchBuilder) -> Result<()> {
        let cursor = &mut Cursor::new(message);
        self.read(cursor, out)?;
        cursor.expect_end()
    }

    /// Reads a record into `cells`, which stay empty if it is null. A value that does not fit its
    /// column fails only its own cell.
    pub fn read_cells(&self, cursor: &mut Cursor, cells: &mut Vec<Result<Value>>) -> Result<bool> {
        cells.clear();
        let Some(record) = self.start(cursor)? else { return Ok(false) };
        cells.resize(record.names.len(), Ok(Value::Null));
        for Step { node, target } in &record.steps {
            let start = *cursor;
            if let Some((column, read)) = target {
                let value = self.reading.value(read, cursor);
                cells[*column] = value.map_err(|error| error.in_column(&record.names[*column]));
                if cells[*column].is_ok() {
                    continue;
                }
            }
            *cursor = start;
            cursor.skip(&self.reading.schema, *node, 0)?;
        }
        record.defaults.iter().for_each(|(column, value)| cells[*column] = Ok(value.clone()));
        Ok(true)
    }
}
