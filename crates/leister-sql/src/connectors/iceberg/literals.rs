//! Converting between the arrays of Iceberg's files and single values.

use super::types::arrow_type;
use crate::data::arrays;
use arrow::array::*;
use arrow::compute::cast;
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Time64MicrosecondType};
use leister::{Error, Result};
use leister_connect::iceberg::{Field, Literal, Type};
use std::sync::Arc;

/// The values of an array whose type is not nested.
pub(super) fn of_array(array: &dyn Array) -> Vec<Option<Literal>> {
    fn each<T>(
        items: impl IntoIterator<Item = Option<T>>,
        literal: impl Fn(T) -> Literal,
    ) -> Vec<Option<Literal>> {
        items.into_iter().map(|item| item.map(&literal)).collect()
    }
    let bytes = |bytes: &[u8]| Literal::Bytes(bytes.into());
    let long = |number: i64| Literal::Int(number.into());
    match array.data_type() {
        DataType::Boolean => each(array.as_boolean(), |truth| Literal::Int(truth.into())),
        DataType::Float32 => {
            each(array.as_primitive::<Float32Type>(), |number| Literal::float(number.into()))
        }
        DataType::Float64 => each(array.as_primitive::<Float64Type>(), Literal::float),
        DataType::Decimal128(..) => each(array.as_primitive::<Decimal128Type>(), Literal::Int),
        DataType::Time64(_) => each(array.as_primitive::<Time64MicrosecondType>(), long),
        DataType::Utf8 => each(array.as_string::<i32>(), |text| bytes(text.as_bytes())),
        DataType::Binary => each(array.as_binary::<i32>(), bytes),
        DataType::FixedSizeBinary(_) => each(array.as_fixed_size_binary(), bytes),
        _ => {
            let numbers = arrays::integers(array).unwrap_or_default();
            each(
                (0..array.len()).map(|at| numbers.get(at).copied().filter(|_| array.is_valid(at))),
                long,
            )
        }
    }
}

/// The values of the field `id`, which is one of the `fields` of these `columns` or is in a struct
/// among them.
pub(super) fn of_field(
    fields: &[Field],
    columns: &[ArrayRef],
    id: i32,
) -> Option<Vec<Option<Literal>>> {
    fields.iter().zip(columns).find_map(|(field, column)| match &field.ty {
        _ if field.id == id => Some(of_array(column)),
        Type::Struct(fields) => {
            let values =
                of_field(fields, column.as_struct().columns(), id)?.into_iter().enumerate();
            Some(values.map(|(at, value)| value.filter(|_| column.is_valid(at))).collect())
        }
        _ => None,
    })
}

/// An array of the type `to` that repeats a `value` of the type `ty`.
pub(super) fn repeated(value: &Literal, ty: &Type, to: &DataType, rows: usize) -> Result<ArrayRef> {
    let array: ArrayRef = match (value, arrow_type(ty)) {
        (Literal::Bytes(bytes), _) => Arc::new(BinaryArray::from_vec(
            vec![bytes; rows].into_iter().map(Vec::as_slice).collect(),
        )),
        (Literal::Float(_), _) => Arc::new(Float64Array::from(vec![value.as_float(); rows])),
        (Literal::Int(digits), own @ DataType::Decimal128(..)) => {
            Arc::new(Decimal128Array::from_value(*digits, rows).with_data_type(own))
        }
        (Literal::Int(number), own) => {
            cast(&Int64Array::from_value(*number as i64, rows), &own).map_err(Error::failed)?
        }
    };
    let converted = cast(&array, to).ok().filter(|converted| converted.null_count() == 0);
    converted.ok_or_else(|| {
        Error::usage(format!("its partition has a {ty} that the job's column cannot hold; declare it as the table has it"))
    })
}
