//! Turning the rows that PostgreSQL prints into batches.

use super::array_text;
use super::cells;
use crate::data::Value;
use crate::data::text::{ParseError, ParseOptions};
use crate::data::types::Type;
use leister::{Error, Result};
use leister_connect::table::Cell;
use leister_formats::{BatchBuilder, Column};

/// Parses a value as PostgreSQL prints it.
fn parse(text: &str, ty: &Type, parsing: &ParseOptions) -> Result<Value, ParseError> {
    match ty {
        Type::List(_) if array_text::is_array(text) => {
            array_text::parse(text, ty, &|item, ty| parse(item, ty, parsing))
        }
        _ => cells::read(text, ty, parsing),
    }
}

/// The value of a `column` that `cell` has. A value that is left out is null.
pub(crate) fn value(cell: &Cell, column: &Column, parsing: &ParseOptions) -> Result<Value> {
    match cell {
        Cell::Null | Cell::Unchanged => Ok(Value::Null),
        Cell::Text(bytes) => {
            let parsed = parse(text(bytes, column)?, &column.ty, parsing);
            parsed.map_err(|why| why.in_column(&column.name))
        }
        Cell::Kept(bytes) => rmp_serde::from_slice(bytes).map_err(Error::failed),
    }
}

fn text<'a>(bytes: &'a [u8], column: &Column) -> Result<&'a str> {
    str::from_utf8(bytes)
        .map_err(|_| ParseError::new("it is not UTF-8".into()).in_column(&column.name))
}

/// Sets the value at the index `at` of the builder's current row, which is that of `column`.
pub(crate) fn set(
    builder: &mut BatchBuilder,
    at: usize,
    cell: &Cell,
    column: &Column,
    parsing: &ParseOptions,
) -> Result<()> {
    match cell {
        Cell::Null => {}
        Cell::Unchanged => builder.set_unchanged(at),
        Cell::Text(bytes) if column.ty == Type::Utf8 => builder.set_text(at, text(bytes, column)?),
        _ => builder.set(at, value(cell, column, parsing)?),
    }
    Ok(())
}
