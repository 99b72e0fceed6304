//! The rows of an output in the form in which they are compared, and how two such sets differ.

use crate::data::types::{self, Type};
use crate::data::{Row, Value, json, text};
use leister_formats::{Column, TableSchema};

/// How many rows of each side of a difference are shown.
const MAX_SHOWN_ROWS: usize = 20;

/// A multiset of rows, whose values are equal if they are in SQL.
#[derive(PartialEq)]
pub(super) struct Rows {
    /// In the order of their values. They have the types of the [file's schema](file_schema).
    pub sorted: Vec<Row>,
}

/// The schema of the expected file of a table.
pub(super) fn file_schema(table: &TableSchema) -> TableSchema {
    let columns = table.physical().map(|column| Column::plain(&column.name, file_type(&column.ty)));
    TableSchema {
        name: table.name.clone(),
        columns: columns.collect(),
        key: Vec::new(),
        partitioned_by: Vec::new(),
    }
}

/// Whether the values of a type are compared as text, since the formats cannot read them all back.
/// Empty bytes, for one, would be null.
fn is_compared_as_text(ty: &Type) -> bool {
    matches!(ty, Type::Binary | Type::Duration(_) | Type::Interval(_) | Type::Null)
}

fn file_type(ty: &Type) -> Type {
    match (ty, &types::parts(ty)[..]) {
        (Type::Struct(fields), _) => types::row(
            fields.iter().map(|field| (field.name().clone(), file_type(field.data_type()))),
        ),
        (_, [item]) => types::array(file_type(item)),
        (_, [key, value]) => types::map(file_type(key), file_type(value)),
        _ if is_compared_as_text(ty) => Type::Utf8,
        _ => ty.clone(),
    }
}

/// The one form of all the values of type `ty` that equal `value`.
fn canonical(value: &Value, ty: &Type) -> Value {
    match value {
        Value::Null => Value::Null,
        Value::List(items) => {
            let parts = types::parts(ty);
            let typed = items.iter().zip(parts.iter().cycle());
            Value::List(typed.map(|(item, ty)| canonical(item, ty)).collect())
        }
        Value::Map(entries) => {
            let parts = types::parts(ty);
            let entry = |(key, item): &(Value, Value)| {
                (canonical(key, parts[0]), canonical(item, parts[1]))
            };
            let mut entries = Vec::from_iter(entries.iter().map(entry));
            entries.sort_by_cached_key(|(key, _)| SortKey::of(key));
            Value::Map(entries.into_iter().collect())
        }
        _ if is_compared_as_text(ty) => Value::text(&text::cell(value, ty)),
        _ => match value.as_float() {
            Some(number) if number.is_nan() => Value::float(f64::NAN),
            // Adding zero makes -0.0 into 0.0.
            Some(number) => Value::float(number + 0.0),
            None => value.clone(),
        },
    }
}

/// What orders canonical values.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SortKey {
    Null,
    Number(i64),
    Text(String),
    List(Vec<SortKey>),
}

impl SortKey {
    fn of(value: &Value) -> Self {
        match value {
            Value::Bool(truth) => Self::Number((*truth).into()),
            Value::Int(number) => Self::Number(*number),
            // The bits of a float rise with its magnitude, and the first is its sign.
            Value::Float(bits) if (*bits as i64) < 0 => Self::Number(*bits as i64 ^ i64::MAX),
            Value::Float(bits) => Self::Number(*bits as i64),
            Value::List(items) => Self::of_all(items.iter()),
            Value::Map(entries) => Self::of_all(entries.iter().flat_map(|(key, item)| [key, item])),
            _ => value.as_str().map_or(Self::Null, |text| Self::Text(text.to_owned())),
        }
    }

    fn of_all<'a>(values: impl Iterator<Item = &'a Value>) -> Self {
        Self::List(values.map(Self::of).collect())
    }
}

impl Rows {
    /// Takes rows that have the physical columns of `schema`, in any order.
    pub fn new(rows: impl IntoIterator<Item = Row>, schema: &TableSchema) -> Self {
        let rows = rows.into_iter().map(|row| {
            let typed = row.iter().zip(schema.physical());
            Row::from_iter(typed.map(|(value, column)| canonical(value, &column.ty)))
        });
        let mut sorted = Vec::from_iter(rows);
        sorted.sort_by_cached_key(|row| SortKey::of_all(row.iter()));
        Self { sorted }
    }

    /// The rows that `other` lacks, or has less often.
    pub fn without<'a>(&'a self, other: &Self) -> Vec<&'a Row> {
        let mut counts = foldhash::HashMap::<&Row, i64>::default();
        other.sorted.iter().for_each(|row| *counts.entry(row).or_default() += 1);
        let mut left = Vec::new();
        for row in &self.sorted {
            match counts.get_mut(row) {
                Some(count) if *count > 0 => *count -= 1,
                _ => left.push(row),
            }
        }
        left
    }

    /// The lines that show the rows which only `self` has, and then those which only `other` has,
    /// each after the label of its side.
    pub fn show_difference(&self, other: &Self, labels: [&str; 2], table: &TableSchema) -> String {
        let fields = file_schema(table).fields();
        let width = labels[0].len().max(labels[1].len());
        let mut shown = String::new();
        for (rows, label) in [self.without(other), other.without(self)].iter().zip(labels) {
            for row in rows.iter().take(MAX_SHOWN_ROWS) {
                let mut object = Vec::new();
                json::write_row(row, &fields, false, &mut object);
                shown += &format!("    {label:width$}  {}\n", String::from_utf8_lossy(&object));
            }
            if rows.len() > MAX_SHOWN_ROWS {
                shown += &format!("    {label:width$}  and {} more\n", rows.len() - MAX_SHOWN_ROWS);
            }
        }
        shown
    }
}
