//! Giving the job's columns the names, ids and types that they have in a table's files.

use super::types::position;
use crate::data::{arrays, time};
use arrow::array::*;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use leister::{Error, Result};
use std::sync::Arc;

/// The rows with the columns of `schema`, which are found by name. One that they lack is null.
pub(super) fn conform(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let columns =
        members(rows.schema_ref().fields(), rows.columns(), schema.fields(), rows.num_rows())?;
    RecordBatch::try_new(schema.clone(), columns).map_err(Error::input)
}

pub(super) fn schema_of(fields: Fields) -> SchemaRef {
    Arc::new(Schema::new(fields))
}

fn members(own: &Fields, columns: &[ArrayRef], to: &Fields, rows: usize) -> Result<Vec<ArrayRef>> {
    let mut members = Vec::from_iter(to.iter().map(|_| None));
    let names = to.iter().map(|field| field.name().as_str());
    for (field, column) in own.iter().zip(columns) {
        if let Some(at) = position(names.clone(), field.name()) {
            let converted = convert(column, to[at].data_type());
            members[at] =
                Some(converted.map_err(|why| why.at(format_args!("column {:?}", field.name())))?);
        }
    }
    let or_null = |(member, field): (Option<ArrayRef>, &Arc<Field>)| {
        member.unwrap_or_else(|| new_null_array(field.data_type(), rows))
    };
    Ok(members.into_iter().zip(to).map(or_null).collect())
}

fn has_null(_: arrow::error::ArrowError) -> Error {
    Error::input("it has a null where the table requires a value; replace that with COALESCE")
}

fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match (array.data_type(), to) {
        (from, _) if from == to => array.clone(),
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let columns = members(own, array.as_struct().columns(), fields, array.len())?;
            Arc::new(StructArray::try_new(fields.clone(), columns, nulls).map_err(has_null)?)
        }
        (DataType::List(_), DataType::List(element)) => {
            let lists = array.as_list::<i32>();
            let items = convert(lists.values(), element.data_type())?;
            let lists = ListArray::try_new(element.clone(), lists.offsets().clone(), items, nulls);
            Arc::new(lists.map_err(has_null)?)
        }
        (DataType::Map(..), DataType::Map(field, _)) => {
            let maps = array.as_map();
            let entries =
                convert(&(Arc::new(maps.entries().clone()) as ArrayRef), field.data_type())?;
            let (offsets, entries) = (maps.offsets().clone(), entries.as_struct().clone());
            Arc::new(
                MapArray::try_new(field.clone(), offsets, entries, nulls, false)
                    .map_err(has_null)?,
            )
        }
        (from @ DataType::Timestamp(..), DataType::Timestamp(..)) => {
            let factor = time::tick_ns(from) / time::tick_ns(to);
            let counts = arrays::integers(array).unwrap_or_default();
            let overflows =
                |&at: &usize| counts[at].checked_mul(factor).is_none() && array.is_valid(at);
            if (0..counts.len()).any(|at| overflows(&at)) {
                return Err(Error::input("a timestamp is more than 290,000 years away"));
            }
            arrays::of_integers(counts.iter().map(|count| count.wrapping_mul(factor)), nulls, to)
        }
        (DataType::Utf8, &DataType::FixedSizeBinary(length)) => {
            let uuids = array.as_string::<i32>().iter().map(|text| text.map(uuid).transpose());
            let uuids = uuids.collect::<Result<Vec<_>>>()?.into_iter();
            let uuids = FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, length);
            Arc::new(uuids.map_err(Error::input)?)
        }
        _ => {
            let options = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(array, to, &options).map_err(Error::input)?
        }
    })
}

fn uuid(text: &str) -> Result<[u8; 16]> {
    let mut bytes = [0; 16];
    hex::decode_to_slice(text.replace('-', ""), &mut bytes)
        .map_err(|_| Error::input(format!("{} is not a UUID", crate::data::text::quote(text))))?;
    Ok(bytes)
}
