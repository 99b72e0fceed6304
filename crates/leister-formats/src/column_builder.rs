//! Building one Arrow array. Unlike Arrow's builders, it can take back the values of a record that
//! turns out to be bad, and a row that is never set costs nothing until a later one is.

use crate::data::types::Type;
use crate::data::{Value, arrays};
use arrow::array::{ArrayRef, Int64Array, StringArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::error::ArrowError;
use std::sync::Arc;

/// The values of one column so far.
#[derive(Debug)]
pub(crate) struct ColumnBuilder {
    values: Values,
    /// The rows that are null, in rising order. `Values::Other` holds its own nulls too.
    nulls: Vec<usize>,
}

#[derive(Debug)]
enum Values {
    Integers(Vec<i64>),
    /// `ends` starts with 0, and then has the end of each string.
    Texts {
        ends: Vec<i32>,
        bytes: Vec<u8>,
    },
    Other(Vec<Value>),
}

impl ColumnBuilder {
    pub fn new(ty: &Type) -> Self {
        let values = match ty {
            Type::Utf8 => Values::Texts { ends: vec![0], bytes: Vec::new() },
            _ if ty.is_integer() || ty.is_temporal() => Values::Integers(Vec::new()),
            _ => Values::Other(Vec::new()),
        };
        Self { values, nulls: Vec::new() }
    }

    fn len(&self) -> usize {
        match &self.values {
            Values::Integers(numbers) => numbers.len(),
            Values::Texts { ends, .. } => ends.len() - 1,
            Values::Other(values) => values.len(),
        }
    }

    pub fn truncate(&mut self, rows: usize) {
        if rows < self.len() {
            self.resize(rows);
        }
    }

    /// Drops values, or adds nulls, until there are `rows` of them.
    #[cold]
    fn resize(&mut self, rows: usize) {
        self.nulls.truncate(self.nulls.partition_point(|&row| row < rows));
        self.nulls.extend(self.len()..rows);
        match &mut self.values {
            Values::Integers(numbers) => numbers.resize(rows, 0),
            Values::Texts { ends, bytes } => {
                ends.resize(rows + 1, bytes.len() as i32);
                bytes.truncate(ends[rows] as usize);
            }
            Values::Other(values) => values.resize(rows, Value::Null),
        }
    }

    #[inline]
    pub fn set_integer(&mut self, row: usize, number: i64) {
        match &mut self.values {
            Values::Integers(numbers) if numbers.len() == row => numbers.push(number),
            _ => self.set(row, Value::Int(number)),
        }
    }

    #[inline]
    pub fn set_text(&mut self, row: usize, text: &str) {
        self.set_utf8(row, text.as_bytes());
    }

    /// If `text` is not UTF-8, [`finish`](Self::finish) fails.
    #[inline]
    pub fn set_utf8(&mut self, row: usize, text: &[u8]) {
        if self.len() != row {
            self.resize(row);
        }
        if let Values::Texts { ends, bytes } = &mut self.values {
            bytes.extend_from_slice(text);
            ends.push(bytes.len() as i32);
        }
    }

    pub fn set(&mut self, row: usize, value: Value) {
        if self.len() != row {
            self.resize(row);
        }
        match (&mut self.values, value) {
            (_, Value::Null) => {}
            (Values::Integers(numbers), value) => numbers.extend(value.as_int()),
            (Values::Texts { .. }, value) => {
                value.as_str().into_iter().for_each(|text| self.set_text(row, text));
            }
            (Values::Other(values), value) => values.push(value),
        }
    }

    /// The array of `rows` values of the type `ty`.
    pub fn finish(mut self, rows: usize, ty: &Type) -> Result<ArrayRef, ArrowError> {
        self.resize(rows);
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut is_valid = vec![true; rows];
            self.nulls.iter().for_each(|&row| is_valid[row] = false);
            NullBuffer::from(is_valid)
        });
        Ok(match self.values {
            Values::Integers(numbers) if *ty == Type::Int64 => {
                Arc::new(Int64Array::new(numbers.into(), nulls))
            }
            Values::Integers(numbers) => arrays::of_integers(numbers.into_iter(), nulls, ty),
            Values::Texts { bytes, .. } if bytes.len() > i32::MAX as usize => {
                return Err(ArrowError::OffsetOverflowError(bytes.len()));
            }
            Values::Texts { ends, bytes } => {
                Arc::new(StringArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), nulls)?)
            }
            Values::Other(values) => arrays::to_array(&Vec::from_iter(&values), ty),
        })
    }
}
