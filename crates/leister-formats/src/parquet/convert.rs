//! Converting a decoded column, with all that is nested in it, to the table's type.

use super::file_schema::Leaf;
use super::scalar::{self, Converted, Failure};
use crate::data::text::{ParseError, ParseOptions};
use crate::data::types::Type;
use crate::data::{Value, arrays, json};
use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, StructArray, new_null_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{CastOptions, cast_with_options, filter};
use arrow::datatypes::{FieldRef, Fields};
use arrow::error::ArrowError;
use std::sync::Arc;

type Result<T> = std::result::Result<T, ArrowError>;

/// How a decoded array gets the table's type. The Arrow fields in it are the table's.
pub(super) enum Conversion {
    Scalar {
        leaf: Leaf,
        to: Type,
    },
    /// Arrow's cast, which fails the whole array if a value does not fit.
    Cast(Type),
    Row {
        fields: Fields,
        members: Vec<Member>,
    },
    Array {
        field: FieldRef,
        item: Box<Conversion>,
    },
    Map {
        field: FieldRef,
        key: Box<Conversion>,
        value: Box<Conversion>,
    },
    /// For types of different kinds, such as a string and a date: `nearest` gives the values as the
    /// file has them, and each is then parsed as it would be in a JSON file.
    Parse {
        nearest: Box<Conversion>,
        to: Type,
    },
}

/// Where a column of the table, or a field of one of its rows, comes from.
pub(super) enum Member {
    /// The file lacks it, so it is null.
    Absent(Type),
    /// It is the decoded column or field at `index`.
    Present { index: usize, conversion: Conversion },
}

impl Member {
    /// Makes the member's array from the `decoded` columns or fields of `rows` rows.
    pub fn convert(
        &self,
        decoded: &[ArrayRef],
        rows: usize,
        parsing: &ParseOptions,
    ) -> Result<Converted> {
        match self {
            Self::Absent(ty) => Ok(new_null_array(ty, rows).into()),
            Self::Present { index, conversion } => conversion.apply(&decoded[*index], parsing),
        }
    }
}

impl Conversion {
    fn apply(&self, array: &ArrayRef, parsing: &ParseOptions) -> Result<Converted> {
        match self {
            Self::Scalar { leaf, to } => scalar::convert(array, leaf, to, &parsing.zone),
            Self::Cast(to) => {
                let options = CastOptions { safe: false, ..CastOptions::default() };
                cast_with_options(array, to, &options).map(Converted::from)
            }
            Self::Row { fields, members } => rows(array.as_struct(), fields, members, parsing),
            Self::Array { field, item } => {
                let lists = array.as_list::<i32>();
                let items = item.apply(lists.values(), parsing)?;
                let offsets = lists.offsets().clone();
                let failures = of_holders(items.failures, &offsets);
                let nulls = lists.nulls().cloned();
                let lists = ListArray::try_new(field.clone(), offsets, items.array, nulls)?;
                Ok(Converted { array: Arc::new(lists), failures })
            }
            // A table format's own keys need not be of SQL's types, and are kept as they are.
            Self::Map { field, key, value }
                if let (Self::Cast(_), Type::Struct(fields)) = (&**key, field.data_type()) =>
            {
                let maps = array.as_map();
                let columns = [(key, maps.keys()), (value, maps.values())];
                let columns = columns.map(|(part, array)| Ok(part.apply(array, parsing)?.array));
                let entries = StructArray::try_new(
                    fields.clone(),
                    columns.into_iter().collect::<Result<_>>()?,
                    None,
                )?;
                let (offsets, nulls) = (maps.offsets().clone(), maps.nulls().cloned());
                let maps = MapArray::try_new(field.clone(), offsets, entries, nulls, false)?;
                Ok((Arc::new(maps) as ArrayRef).into())
            }
            Self::Map { field, key, value } => {
                let maps = array.as_map();
                let keys = key.apply(maps.keys(), parsing)?;
                with_entries(maps, field, keys, value.apply(maps.values(), parsing)?)
            }
            Self::Parse { nearest, to } => Ok(parse(nearest.apply(array, parsing)?, to, parsing)),
        }
    }
}

fn rows(
    rows: &StructArray,
    fields: &Fields,
    members: &[Member],
    parsing: &ParseOptions,
) -> Result<Converted> {
    let mut columns = Vec::new();
    let mut failures = Vec::new();
    for (field, member) in fields.iter().zip(members) {
        let column = member.convert(rows.columns(), rows.len(), parsing)?;
        columns.push(column.array);
        let of_rows = column.failures.into_iter().filter(|failure| rows.is_valid(failure.index));
        failures.extend(
            of_rows.map(|failure| Failure { error: failure.error.within(field.name()), ..failure }),
        );
    }
    let rows = StructArray::try_new(fields.clone(), columns, rows.nulls().cloned())?;
    Ok(Converted { array: Arc::new(rows), failures })
}

/// Turns the failures of items into those of the arrays or maps that hold them.
fn of_holders(mut failures: Vec<Failure>, offsets: &[i32]) -> Vec<Failure> {
    for failure in &mut failures {
        failure.index = offsets[1..].partition_point(|&end| end as usize <= failure.index);
    }
    failures
}

/// The same maps, with converted entries. Of several entries with one key, the last is kept.
fn with_entries(
    maps: &MapArray,
    field: &FieldRef,
    keys: Converted,
    values: Converted,
) -> Result<Converted> {
    let mut failures = keys.failures;
    failures.extend(values.failures);
    let all_keys = arrays::to_values(&keys.array);
    let mut is_kept = vec![false; all_keys.len()];
    let mut lengths = Vec::with_capacity(maps.len());
    let mut seen = foldhash::HashSet::default();
    for bounds in maps.offsets().windows(2) {
        let entries = bounds[0] as usize..bounds[1] as usize;
        seen.clear();
        // Clearing costs as much as the set's capacity, which one large map must not decide.
        seen.shrink_to(entries.len().max(64));
        for index in entries.rev() {
            if all_keys[index].is_null() {
                let error = ParseError::new("a map has a null key".into());
                failures.push(Failure { index, error });
            } else {
                is_kept[index] = seen.insert(&all_keys[index]);
            }
        }
        lengths.push(seen.len());
    }
    let Type::Struct(fields) = field.data_type() else {
        return Err(ArrowError::SchemaError("a map's entries must be rows".into()));
    };
    let is_kept = BooleanArray::from(is_kept);
    let columns = vec![filter(&keys.array, &is_kept)?, filter(&values.array, &is_kept)?];
    let entries = StructArray::try_new(fields.clone(), columns, None)?;
    let offsets = OffsetBuffer::from_lengths(lengths);
    let array = MapArray::try_new(field.clone(), offsets, entries, maps.nulls().cloned(), false)?;
    Ok(Converted { array: Arc::new(array), failures: of_holders(failures, maps.offsets()) })
}

/// Parses the text of each value as the type `to`.
fn parse(
    Converted { array, mut failures }: Converted,
    to: &Type,
    parsing: &ParseOptions,
) -> Converted {
    let mut or_null = |(index, parsed): (usize, std::result::Result<Value, ParseError>)| {
        parsed.map_err(|error| failures.push(Failure { index, error })).unwrap_or_default()
    };
    let values = if let Some(texts) = array.as_string_opt::<i32>() {
        let parsed =
            texts.iter().map(|text| text.map_or(Ok(Value::Null), |text| parsing.cell(text, to)));
        Vec::from_iter(parsed.enumerate().map(&mut or_null))
    } else {
        let mut text = Vec::new();
        let parsed = arrays::to_values(&array).into_iter().map(|value| {
            text.clear();
            json::write(&value, array.data_type(), false, &mut text);
            json::read(&String::from_utf8_lossy(&text), to, parsing)
        });
        Vec::from_iter(parsed.enumerate().map(&mut or_null))
    };
    Converted { array: arrays::to_array(&Vec::from_iter(&values), to), failures }
}
