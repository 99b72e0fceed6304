//! How SQL's types and Iceberg's correspond, and the Arrow types of Iceberg's files.

use crate::data::types::{self as sql, Type as SqlType};
use arrow::datatypes::{DataType, Field as ArrowField, Fields, TimeUnit};
use leister::{Error, Result};
use leister_connect::iceberg::{Field, PartitionField, PartitionSpec, Schema, Type};
use leister_formats::{TableError, TableSchema};
use std::collections::HashMap;

const FIRST_PARTITION_FIELD_ID: i32 = 1000;

/// The schema and the partition spec of a table that is created for `table`.
pub(super) fn new_table(table: &TableSchema) -> Result<(Schema, PartitionSpec), TableError> {
    let mut last_id = table.physical().count() as i32;
    let mut fields = Vec::new();
    for (column, id) in table.physical().zip(1..) {
        let ty = new_type(&column.ty, &mut last_id);
        let ty = ty.map_err(|reason| TableError::in_column(&column.name, reason))?;
        fields.push(Field { id, name: column.name.clone(), required: column.not_null, ty });
    }
    for field in table.key.iter().map(|&at| &fields[at]) {
        if !field.ty.parts().is_empty() || matches!(field.ty, Type::Float | Type::Double) {
            let reason = format!("a key in Iceberg cannot have a {}", field.ty);
            return Err(TableError::in_column(&field.name, reason));
        }
    }
    let mut spec = PartitionSpec::default();
    for (&at, field_id) in table.partitioned_by.iter().zip(FIRST_PARTITION_FIELD_ID..) {
        let Field { id, name, ty, .. } = &fields[at];
        if !ty.parts().is_empty() {
            return Err(TableError::in_column(name, format!("a partition cannot have a {ty}")));
        }
        let (name, transform) = (name.clone(), "identity".into());
        spec.fields.push(PartitionField { source_id: *id, field_id, name, transform });
    }
    let identifier_field_ids = table.key.iter().map(|&at| fields[at].id).collect();
    Ok((Schema { schema_id: 0, fields, identifier_field_ids }, spec))
}

fn new_type(ty: &SqlType, last_id: &mut i32) -> Result<Type, String> {
    let mut part = |name: &str, ty: &SqlType, required: bool| -> Result<Field, String> {
        *last_id += 1;
        Ok(Field { id: *last_id, name: name.to_owned(), required, ty: new_type(ty, last_id)? })
    };
    Ok(match (ty, &sql::parts(ty)[..]) {
        (SqlType::Boolean, _) => Type::Boolean,
        (SqlType::Int8 | SqlType::Int16 | SqlType::Int32, _) => Type::Int,
        (SqlType::Int64, _) => Type::Long,
        (SqlType::Float32, _) => Type::Float,
        (SqlType::Float64, _) => Type::Double,
        (&SqlType::Decimal128(precision, scale), _) => {
            Type::Decimal { precision, scale: scale as u8 }
        }
        (SqlType::Date32, _) => Type::Date,
        (SqlType::Time32(_), _) => Type::Time,
        (SqlType::Timestamp(TimeUnit::Nanosecond, _), _) => {
            return Err("Iceberg keeps microseconds; declare a precision of 6".into());
        }
        (SqlType::Timestamp(_, None), _) => Type::Timestamp,
        (SqlType::Timestamp(_, Some(_)), _) => Type::Timestamptz,
        (SqlType::Utf8, _) => Type::String,
        (SqlType::Binary, _) => Type::Binary,
        (SqlType::Struct(fields), _) => {
            let fields = fields.iter().map(|field| part(field.name(), field.data_type(), false));
            Type::Struct(fields.collect::<Result<_, _>>()?)
        }
        (SqlType::List(_), [item]) => Type::List(part("element", item, false)?.into()),
        (SqlType::Map(..), [key, value]) => {
            Type::Map([part("key", key, true)?, part("value", value, false)?].into())
        }
        _ => return Err(format!("Iceberg has no type for {}", sql::name(ty))),
    })
}

/// A field as data files hold it, with its id.
pub(super) fn arrow_field(field: &Field) -> ArrowField {
    let id = HashMap::from([("PARQUET:field_id".to_owned(), field.id.to_string())]);
    ArrowField::new(&field.name, arrow_type(&field.ty), !field.required).with_metadata(id)
}

pub(super) fn arrow_fields(fields: &[Field]) -> Fields {
    fields.iter().map(arrow_field).collect()
}

pub(super) fn arrow_type(ty: &Type) -> DataType {
    match ty {
        Type::Boolean => DataType::Boolean,
        Type::Int => DataType::Int32,
        Type::Long => DataType::Int64,
        Type::Float => DataType::Float32,
        Type::Double => DataType::Float64,
        Type::Decimal { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
        Type::Date => DataType::Date32,
        Type::Time => DataType::Time64(TimeUnit::Microsecond),
        Type::Timestamp => sql::timestamp(TimeUnit::Microsecond, false),
        Type::Timestamptz => sql::timestamp(TimeUnit::Microsecond, true),
        Type::String => DataType::Utf8,
        Type::Uuid => DataType::FixedSizeBinary(16),
        Type::Fixed(length) => DataType::FixedSizeBinary(*length as i32),
        Type::Binary => DataType::Binary,
        Type::Struct(fields) => DataType::Struct(arrow_fields(fields)),
        Type::List(element) => DataType::List(arrow_field(element).into()),
        Type::Map(entry) => {
            let entries = ArrowField::new_struct("key_value", arrow_fields(&entry[..]), false);
            DataType::Map(entries.into(), false)
        }
    }
}

/// The index of the one of `names` that is `name`, or else is so in another letter case.
pub(super) fn position<'a>(
    names: impl Iterator<Item = &'a str> + Clone,
    name: &str,
) -> Option<usize> {
    let lower = name.to_lowercase();
    let mut alike = names.clone().enumerate().filter(|(_, own)| own.to_lowercase() == lower);
    let only = || alike.next().filter(|_| alike.next().is_none()).map(|(at, _)| at);
    names.clone().position(|own| own == name).or_else(only)
}

/// The one of a table's `fields` that the job calls `name`. Errors put `prefix` before that.
pub(super) fn find<'a>(fields: &'a [Field], prefix: &str, name: &str) -> Result<&'a Field> {
    let names = fields.iter().map(|field| field.name.as_str());
    position(names.clone(), name).map(|at| &fields[at]).ok_or_else(|| {
        let unknown = TableError::unknown("column", name, names);
        let place = if prefix.is_empty() {
            String::new()
        } else {
            format!("in {}, ", prefix.trim_end_matches('.'))
        };
        Error::usage(format!("{place}{unknown}; add it to the table, or leave it out of the job"))
    })
}

/// Checks that the table's `fields` hold all values of the job's `declared` ones. Returns whether
/// that also depends on the values, as it does for a UUID.
pub(super) fn check_writable(declared: &[Field], fields: &[Field], prefix: &str) -> Result<bool> {
    let mut may_refuse = false;
    let mut written = Vec::new();
    for own in declared {
        let field = find(fields, prefix, &own.name)?;
        if written.contains(&field.id) {
            return Err(Error::usage(format!(
                "the job declares the column {prefix}{} twice",
                field.name
            )));
        }
        written.push(field.id);
        if prefix.is_empty() && field.required && !own.required {
            return Err(Error::usage(format!(
                "the table requires a value in the column {}; declare it NOT NULL",
                own.name
            )));
        }
        may_refuse |= check_type(own, field, &format!("{prefix}{}", own.name))?;
    }
    match fields.iter().find(|field| field.required && !written.contains(&field.id)) {
        Some(field) => Err(Error::usage(format!(
            "the table requires the column {prefix}{}; declare it in the job",
            field.name
        ))),
        None => Ok(may_refuse),
    }
}

fn check_type(own: &Field, field: &Field, path: &str) -> Result<bool> {
    let may_refuse = match (&own.ty, &field.ty) {
        (Type::Struct(declared), Type::Struct(fields)) => {
            check_writable(declared, fields, &format!("{path}."))?
        }
        (Type::List(_), Type::List(_)) | (Type::Map(_), Type::Map(_)) => {
            let mut parts = own.ty.parts().iter().zip(field.ty.parts());
            parts.try_fold(false, |found, (own, field)| {
                check_type(own, field, path).map(|may_refuse| found | may_refuse)
            })?
        }
        (Type::String, Type::Uuid) | (Type::Binary, Type::Fixed(_)) => true,
        (Type::Int, Type::Long) | (Type::Float, Type::Double) => false,
        (Type::Decimal { precision, scale }, Type::Decimal { precision: room, scale: kept })
            if scale <= kept && precision - scale <= room - kept =>
        {
            false
        }
        (from, to) if from == to => false,
        (from, to) => {
            return Err(Error::usage(format!(
                "the column {path} is {to} in the table, and the job's is {from}; declare it as the \
                 table has it"
            )));
        }
    };
    Ok(may_refuse || (field.required && !own.required))
}
