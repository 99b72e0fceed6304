//! Writing rows as the values of a schema.

use super::binary::{put_bytes, put_long};
use super::json::encode_default;
use super::schema::{Leaf, Logical, Node, NodeId, Physical, Record, Schema};
use crate::batch::Batch;
use crate::data::types::{self, Type};
use crate::data::{Value, arrays, decimal, text, time};
use crate::field_names::Matches;
use crate::scalar::{Conversion, twos_complement};
use arrow::datatypes::{Fields, TimeUnit, i256};
use jiff::tz::TimeZone;
use leister::Error;

type Result<T> = std::result::Result<T, String>;

/// How a value of a SQL type becomes one of an Avro type.
enum Write {
    Leaf(Type, Leaf),
    Enum(Vec<String>),
    /// The index of the null branch, if there is one, and that of the branch for other values.
    Union {
        null: Option<i64>,
        index: i64,
        value: Box<Self>,
    },
    Array(Box<Self>),
    /// The key and the value.
    Map(Box<[Self; 2]>),
    Record(Vec<FieldWrite>),
}

enum FieldWrite {
    Column {
        index: usize,
        name: String,
        write: Write,
    },
    /// The bytes of a field that has no column, or of the index of a union's branch.
    Constant(Vec<u8>),
}

/// Writes a table's rows as the records of one schema.
pub(super) struct RowWriter {
    fields: Vec<FieldWrite>,
    conversion: Conversion,
}

impl RowWriter {
    /// Fails unless each column has a field that can hold it, and each other field has a default.
    pub fn new(schema: &Schema, columns: &Fields, conversion: &Conversion) -> Result<Self> {
        let fields = match &columns[..] {
            [only] if schema.record(schema.root).is_none() => {
                let write = plan(schema, schema.root, only.data_type())?;
                vec![FieldWrite::Column { index: 0, name: only.name().clone(), write }]
            }
            _ => {
                let mut write = plan(schema, schema.root, &Type::Struct(columns.clone()))?;
                let mut start = Vec::new();
                if let Write::Union { index, value, .. } = write {
                    put_long(index, &mut start);
                    write = *value;
                }
                let Write::Record(fields) = write else { return Err("it is no record".into()) };
                [FieldWrite::Constant(start)].into_iter().chain(fields).collect()
            }
        };
        Ok(Self { fields, conversion: conversion.clone() })
    }

    /// Calls `write` with each row's record, which starts with `prefix`.
    pub fn each(
        &self,
        batch: &Batch,
        prefix: &[u8],
        mut write: impl FnMut(&[u8]),
    ) -> leister::Result<()> {
        let columns =
            Vec::from_iter(batch.rows.columns().iter().map(|array| arrays::to_values(array)));
        let mut out = prefix.to_vec();
        #[allow(clippy::needless_range_loop, reason = "it indexes each column")]
        for row in 0..batch.rows.num_rows() {
            out.truncate(prefix.len());
            self.record(&self.fields, |column| &columns[column][row], &mut out)
                .map_err(|reason| Error::input(format!("column {reason}")).for_record(row))?;
            write(&out);
        }
        Ok(())
    }

    fn record<'a>(
        &self,
        fields: &[FieldWrite],
        value: impl Fn(usize) -> &'a Value,
        out: &mut Vec<u8>,
    ) -> Result<()> {
        for field in fields {
            match field {
                FieldWrite::Constant(bytes) => out.extend_from_slice(bytes),
                FieldWrite::Column { index, name, write } => {
                    self.put(write, value(*index), out)
                        .map_err(|why| format!("{name:?}: {why}"))?;
                }
            }
        }
        Ok(())
    }

    fn put(&self, write: &Write, value: &Value, out: &mut Vec<u8>) -> Result<()> {
        match (write, value) {
            (Write::Union { null: Some(null), .. }, Value::Null) => put_long(*null, out),
            (_, Value::Null) => return Err("it is NULL, which the schema does not allow".into()),
            (Write::Union { index, value: write, .. }, _) => {
                put_long(*index, out);
                self.put(write, value, out)?;
            }
            (Write::Leaf(from, leaf), _) => {
                self.leaf(value, from, *leaf, out).ok_or_else(|| {
                    let shown = text::quote(&text::show(value, from, &TimeZone::UTC));
                    format!("{shown} does not fit the schema's {}", describe(*leaf))
                })?
            }
            (Write::Enum(symbols), _) => {
                let text = value.as_str().unwrap_or_default();
                let index = symbols.iter().position(|symbol| symbol == text);
                let unknown = || format!("{} is no symbol of the schema's enum", text::quote(text));
                put_long(index.ok_or_else(unknown)? as i64, out);
            }
            (Write::Array(item), _) => {
                put_block(value.items(), out, |value, out| self.put(item, value, out))?;
            }
            (Write::Map(parts), _) => put_block(value.entries(), out, |(key, value), out| {
                self.put(&parts[0], key, out).and_then(|()| self.put(&parts[1], value, out))
            })?,
            (Write::Record(fields), _) => self.record(fields, |at| &value.items()[at], out)?,
        }
        Ok(())
    }

    /// Writes a value of a type that [`fits`] the leaf. It returns `None` if the value does not.
    fn leaf(&self, value: &Value, from: &Type, leaf: Leaf, out: &mut Vec<u8>) -> Option<()> {
        match (leaf.physical, leaf.logical) {
            (Physical::Boolean, _) => out.push(value.as_bool()?.into()),
            (Physical::Int, logical) => {
                put_long(
                    i32::try_from(self.count(value.as_int()?, from, logical)?).ok()?.into(),
                    out,
                );
            }
            (Physical::Long, logical) => put_long(self.count(value.as_int()?, from, logical)?, out),
            (Physical::Float, _) => {
                out.extend((decimal::to_float(value, from) as f32).to_le_bytes())
            }
            (Physical::Double, _) => out.extend(decimal::to_float(value, from).to_le_bytes()),
            (physical, Logical::Decimal { precision, scale }) if from.is_numeric() => {
                let places = scale - types::exact(from)?.1;
                let before = i256::from_i128(value.as_wide()?);
                let digits = decimal::shift(before, places)?;
                let limit = 10u128.checked_pow(precision).unwrap_or(u128::MAX);
                let is_exact = decimal::shift(digits, -places)? == before;
                let digits =
                    digits.to_i128().filter(|digits| is_exact && digits.unsigned_abs() < limit)?;
                let bytes = twos_complement(digits);
                if let Physical::Fixed(size) = physical {
                    let padding =
                        size.checked_sub(bytes.len()).filter(|&padding| padding < 1024)?;
                    out.extend(std::iter::repeat_n(if digits < 0 { 0xff } else { 0 }, padding));
                    out.extend(bytes);
                } else {
                    put_bytes(&bytes, out);
                }
            }
            (_, Logical::Uuid) if *from == Type::Utf8 => {
                let digits = value.as_str()?.replace('-', "");
                let is_uuid = digits.len() == 32 && digits.bytes().all(|b| b.is_ascii_hexdigit());
                out.extend(
                    u128::from_str_radix(&digits, 16).ok().filter(|_| is_uuid)?.to_be_bytes(),
                );
            }
            (Physical::Fixed(size), _) => {
                out.extend(value.as_bytes().filter(|bytes| bytes.len() == size)?)
            }
            _ if from.is_temporal() => {
                put_bytes(text::cell(value, from).replace(' ', "T").as_bytes(), out)
            }
            _ => put_bytes(value.as_str().map(str::as_bytes).or(value.as_bytes())?, out),
        }
        Some(())
    }

    /// An integer, a date or a time, in the unit of the `logical` type.
    fn count(&self, count: i64, from: &Type, logical: Logical) -> Option<i64> {
        match (from, logical) {
            (Type::Timestamp(..), Logical::Timestamp { unit, is_instant }) => {
                let time_ns = i128::from(count) * i128::from(time::tick_ns(from));
                let to = types::timestamp(unit, is_instant);
                self.conversion
                    .timestamp(time_ns, time::is_instant(from), &to, from)?
                    .try_into()
                    .ok()
            }
            (Type::Timestamp(TimeUnit::Second, _), _) => count.checked_mul(1000),
            (Type::Time32(_), Logical::Time(unit)) => {
                Some(count * 10i64.pow(types::digits(unit) - 3))
            }
            _ => Some(count),
        }
    }
}

fn put_block<T>(
    items: &[T],
    out: &mut Vec<u8>,
    put: impl Fn(&T, &mut Vec<u8>) -> Result<()>,
) -> Result<()> {
    if !items.is_empty() {
        put_long(items.len() as i64, out);
        items.iter().try_for_each(|item| put(item, out))?;
    }
    put_long(0, out);
    Ok(())
}

fn describe(leaf: Leaf) -> String {
    match (leaf.physical, leaf.logical) {
        (_, Logical::Decimal { precision, scale }) => format!("decimal({precision}, {scale})"),
        (_, Logical::Uuid) => "uuid".into(),
        (physical, _) => format!("{physical:?}").to_lowercase(),
    }
}

/// Whether values of the type `from` can be written as `leaf`.
fn fits(from: &Type, leaf: Leaf) -> bool {
    use Physical::{Boolean, Bytes, Double, Fixed, Float, Int, Long};
    match (from, leaf.physical, leaf.logical) {
        (_, _, Logical::Decimal { .. }) if types::exact(from).is_some() => true,
        (_, Int | Long | Float | Double, _) if from.is_integer() => true,
        (_, Physical::String, _) if from.is_temporal() => true,
        (Type::Boolean, Boolean, _)
        | (Type::Float32, Float | Double, _)
        | (Type::Float64, Double, _)
        | (Type::Utf8, Physical::String, _)
        | (Type::Utf8, Bytes | Fixed(_), Logical::Uuid)
        | (Type::Utf8, Bytes, Logical::None)
        | (Type::Binary, Bytes | Fixed(_), _)
        | (Type::Date32, Int, Logical::None | Logical::Date)
        | (Type::Time32(_), Int | Long, Logical::None | Logical::Time(_))
        | (Type::Timestamp(..), Long, Logical::None | Logical::Timestamp { .. }) => true,
        _ => false,
    }
}

/// Plans the writing of values of the type `from` as the type `node`.
fn plan(schema: &Schema, node: NodeId, from: &Type) -> Result<Write> {
    let parts = types::parts(from);
    let mismatch = || {
        format!(
            "{} cannot be written as {}; change its type",
            types::name(from),
            schema.describe(node)
        )
    };
    Ok(match (&schema[node], from) {
        (Node::Union(branches), _) => {
            let is_null = |branch: &NodeId| matches!(schema[*branch], Node::Null);
            let is_same =
                |branch| matches!(schema[branch], Node::Leaf(leaf) if leaf.column_type() == *from);
            let mut values =
                Vec::from_iter((0..).zip(branches).filter(|(_, branch)| !is_null(branch)));
            values.sort_by_key(|&(_, &branch)| !is_same(branch));
            let mut plans =
                values.iter().map(|&(index, &branch)| Ok((index, plan(schema, branch, from)?)));
            let first = plans.next().unwrap_or_else(|| Err(mismatch()));
            let (index, value) =
                first.or_else(|error: String| plans.flatten().next().ok_or(error))?;
            let null = branches.iter().position(is_null).map(|index| index as i64);
            Write::Union { null, index, value: Box::new(value) }
        }
        (Node::Leaf(leaf), _) if fits(from, *leaf) => Write::Leaf(from.clone(), *leaf),
        (Node::Enum { symbols, .. }, Type::Utf8) => Write::Enum(symbols.clone()),
        (Node::Array(item), Type::List(_)) => {
            Write::Array(Box::new(plan(schema, *item, parts[0])?))
        }
        (Node::Map(value), Type::Map(..)) if *parts[0] == Type::Utf8 => {
            let key = Write::Leaf(Type::Utf8, Leaf::STRING);
            Write::Map(Box::new([key, plan(schema, *value, parts[1])?]))
        }
        (Node::Array(item), Type::Map(..)) if let Some([key, value]) = schema.entry(*item) => {
            Write::Map(Box::new([plan(schema, key, parts[0])?, plan(schema, value, parts[1])?]))
        }
        (Node::Record(record), Type::Struct(columns)) => {
            Write::Record(plan_record(schema, record, columns)?)
        }
        _ => return Err(mismatch()),
    })
}

fn plan_record(schema: &Schema, record: &Record, columns: &Fields) -> Result<Vec<FieldWrite>> {
    let names = columns.iter().map(|column| column.name().as_str());
    let matches = Matches::exact(names, record.fields.iter().map(|field| field.name.as_str()))
        .or(|column, field| record.fields[field].aliases.contains(columns[column].name()))
        .or_in_any_case();
    if let Some(column) = matches.found.iter().position(Option::is_none) {
        return Err(format!("{} has {}", record.name, matches.lack(column)));
    }
    let fields = record.fields.iter().enumerate().map(|(at, field)| {
        let name = &field.name;
        if let Some(index) = matches.found.iter().position(|&found| found == Some(at)) {
            let write = plan(schema, field.node, columns[index].data_type());
            let write = write.map_err(|reason| format!("{name:?}: {reason}"))?;
            return Ok(FieldWrite::Column { index, name: columns[index].name().clone(), write });
        }
        let default = field.default.as_ref().unwrap_or(&serde_json::Value::Null);
        encode_default(schema, field.node, default).map(FieldWrite::Constant).ok_or_else(|| {
            format!("the field {name:?} of {} has no default; add a column for it", record.name)
        })
    });
    fields.collect()
}
