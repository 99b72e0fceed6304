//! Partition specs, and the transforms that give a row's partition.

use super::literal::Literal;
use super::schema::{Type, null_as_default};
use leister::{Error, Result};
use serde::{Deserialize, Serialize};

const HOUR_US: i128 = 3_600_000_000;

/// A file's value for each field of its partition spec.
pub type Partition = Vec<Option<Literal>>;

/// One version of how a table is partitioned.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionSpec {
    /// Its number among the table's specs.
    pub spec_id: i32,
    /// Its fields. An unpartitioned table has none.
    #[serde(deserialize_with = "null_as_default")]
    pub fields: Vec<PartitionField>,
}

/// A transform of one column.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct PartitionField {
    /// The column's id.
    pub source_id: i32,
    /// Its own id. Those count from 1000.
    #[serde(default)]
    pub field_id: i32,
    /// Its name.
    pub name: String,
    /// The transform as it is written, such as `bucket[16]`.
    pub transform: String,
}

/// A function from a column's value to a partition's.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs, reason = "the variants are named as in Iceberg's specification")]
pub enum Transform {
    Identity,
    Bucket(u32),
    Truncate(u32),
    Year,
    Month,
    Day,
    Hour,
    Void,
}

impl PartitionField {
    /// Its transform. It fails for one that is not in the specification.
    pub fn transform(&self) -> Result<Transform> {
        let name = self.transform.to_lowercase();
        let width = |start: &str| {
            let width = name.strip_prefix(start)?.strip_suffix(']')?.parse().ok();
            width.filter(|&width: &u32| width > 0)
        };
        Ok(match name.as_str() {
            "identity" => Transform::Identity,
            "year" => Transform::Year,
            "month" => Transform::Month,
            "day" => Transform::Day,
            "hour" => Transform::Hour,
            "void" => Transform::Void,
            _ => (width("bucket[").map(Transform::Bucket))
                .or(width("truncate[").map(Transform::Truncate))
                .ok_or_else(|| {
                    Error::usage(format!("its partition transform {name} is not supported"))
                })?,
        })
    }
}

impl Transform {
    /// The type of its results, for a column of the type `source`.
    pub fn result_type(self, source: &Type) -> Type {
        match self {
            Self::Identity | Self::Truncate(_) | Self::Void => source.clone(),
            Self::Day => Type::Date,
            Self::Bucket(_) | Self::Year | Self::Month | Self::Hour => Type::Int,
        }
    }

    /// The partition value for a `value` of the type `source`.
    pub fn apply(self, value: Literal, source: &Type) -> Option<Literal> {
        let day =
            |time: i128| if *source == Type::Date { time } else { time.div_euclid(24 * HOUR_US) };
        let number = match (self, value) {
            (Self::Identity, value) => return Some(value),
            (Self::Bucket(count), value) => {
                // All integers are hashed as longs, so that widening a column moves no row.
                let ty = if matches!(source, Type::Decimal { .. }) { source } else { &Type::Long };
                ((murmur3(&value.to_bytes(ty)) & i32::MAX as u32) % count).into()
            }
            (Self::Truncate(width), Literal::Bytes(mut bytes)) => {
                let is_start = |&at: &usize| *source != Type::String || bytes[at] & 0xc0 != 0x80;
                let end = (0..bytes.len()).filter(is_start).nth(width as usize);
                bytes.truncate(end.unwrap_or(bytes.len()));
                return Some(Literal::Bytes(bytes));
            }
            (Self::Truncate(width), Literal::Int(number)) => {
                number - number.rem_euclid(width.into())
            }
            (Self::Year, Literal::Int(time)) => month_of(day(time)).div_euclid(12),
            (Self::Month, Literal::Int(time)) => month_of(day(time)),
            (Self::Day, Literal::Int(time)) => day(time),
            (Self::Hour, Literal::Int(time)) => time.div_euclid(HOUR_US),
            _ => return None,
        };
        Some(Literal::Int(number))
    }
}

/// The months since January 1970 of a day since 1970.
fn month_of(day: i128) -> i128 {
    /// The calendar repeats every 400 years.
    const CYCLE_DAYS: i64 = 146_097;
    let day = day as i64;
    let since = jiff::SignedDuration::from_hours(24 * day.rem_euclid(CYCLE_DAYS));
    let date = jiff::civil::date(1970, 1, 1).saturating_add(since);
    let in_cycle = (i64::from(date.year()) - 1970) * 12 + i64::from(date.month()) - 1;
    (day.div_euclid(CYCLE_DAYS) * 400 * 12 + in_cycle).into()
}

/// The 32-bit MurmurHash3 for x86, with the seed 0.
fn murmur3(bytes: &[u8]) -> u32 {
    let scramble =
        |word: u32| word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
    let (words, rest) = bytes.as_chunks::<4>();
    let mut hash = words.iter().fold(0, |hash: u32, &word| {
        let hash = (hash ^ scramble(u32::from_le_bytes(word))).rotate_left(13);
        hash.wrapping_mul(5).wrapping_add(0xe654_6b64)
    });
    hash ^= scramble(rest.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte)));
    hash ^= bytes.len() as u32;
    hash = (hash ^ (hash >> 16)).wrapping_mul(0x85eb_ca6b);
    hash = (hash ^ (hash >> 13)).wrapping_mul(0xc2b2_ae35);
    hash ^ (hash >> 16)
}
