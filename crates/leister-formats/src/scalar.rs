//! The scalars of formats that have types of their own, and their conversion to a column's type.

use crate::data::text::{self, ParseError, ParseOptions};
use crate::data::types::{self, Type};
use crate::data::{Value, decimal, json, time};
use arrow::datatypes::{TimeUnit, i256};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::tz::TimeZone;
use std::borrow::Cow;
use std::ops::RangeInclusive;

pub(crate) const MILLISECOND_NS: i64 = 1_000_000;
pub(crate) const SECOND_NS: i64 = 1_000_000_000;
const DAY_NS: i64 = 86_400 * SECOND_NS;

/// The most digits after the point that a decimal may have. It is PostgreSQL's limit.
pub(crate) const MAX_SCALE: i32 = 16_383;

/// A value that is neither nested nor null, as its record has it.
#[derive(Clone, Copy)]
pub(crate) enum Scalar<'a> {
    Bool(bool),
    Integer(i128),
    Float(f32),
    Double(f64),
    Decimal { digits: i256, scale: i32 },
    Text(&'a str),
    Bytes(&'a [u8]),
    Date { days: i128 },
    Time { count: i128, tick_ns: i64 },
    Timestamp { count: i128, tick_ns: i64, is_instant: bool },
}

impl<'a> Scalar<'a> {
    /// The decimal whose digits are a big-endian two's complement.
    pub fn decimal(bytes: &[u8], scale: i32) -> Result<Self, ParseError> {
        let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { 0xff } else { 0 };
        let (padding, bytes) = bytes.split_at(bytes.len().saturating_sub(31));
        if padding.iter().any(|&byte| byte != sign) || !(-MAX_SCALE..=MAX_SCALE).contains(&scale) {
            return Err(ParseError::new("the decimal has too many digits".into()));
        }
        let mut extended = [sign; 32];
        extended[32 - bytes.len()..].copy_from_slice(bytes);
        Ok(Self::Decimal { digits: i256::from_be_bytes(extended), scale })
    }

    /// The scalar as a file's cell would have it. A time that the calendar lacks gives its count.
    pub fn to_text(self) -> Cow<'a, str> {
        let show_time = |count: i128, tick_ns: i64, ty: &Type, suffix: &str| {
            let since = jiff::SignedDuration::try_from_nanos_i128(count * i128::from(tick_ns));
            let local = since.and_then(|since| time::EPOCH.checked_add(since).ok());
            local.map_or(count.to_string(), |local| time::show(local, ty, None) + suffix)
        };
        Cow::Owned(match self {
            Self::Text(text) => return text.into(),
            Self::Bool(truth) => truth.to_string(),
            Self::Integer(number) => number.to_string(),
            Self::Float(number) => text::show_float(number.into(), &Type::Float32),
            Self::Double(number) => text::show_float(number, &Type::Float64),
            Self::Decimal { digits, scale } => {
                match decimal::shift(digits, (-scale).max(0)).and_then(i256::to_i128) {
                    Some(plain) => decimal::show(plain, scale.max(0)),
                    None => format!("{digits}e{}", -scale),
                }
            }
            Self::Bytes(bytes) => BASE64_STANDARD.encode(bytes),
            Self::Date { days } => show_time(days, DAY_NS, &Type::Date32, ""),
            Self::Time { count, tick_ns } if is_time_of_day(count, tick_ns) => {
                show_time(count, tick_ns, &types::TIME, "")
            }
            Self::Time { count, .. } => count.to_string(),
            Self::Timestamp { count, tick_ns, is_instant } => {
                show_time(count, tick_ns, &types::TIMESTAMP, if is_instant { "Z" } else { "" })
            }
        })
    }

    pub fn write_json(self, out: &mut Vec<u8>) {
        let is_bare = match self {
            Self::Bool(_) | Self::Integer(_) | Self::Decimal { .. } => true,
            Self::Float(number) => number.is_finite(),
            Self::Double(number) => number.is_finite(),
            _ => false,
        };
        if is_bare {
            out.extend_from_slice(self.to_text().as_bytes());
        } else {
            json::write_string(&self.to_text(), out);
        }
    }
}

fn is_time_of_day(count: i128, tick_ns: i64) -> bool {
    (0..i128::from(DAY_NS / tick_ns)).contains(&count)
}

/// The values of a type whose values are `Value::Int`. Years have four digits.
pub(crate) fn range_of(ty: &Type) -> RangeInclusive<i64> {
    /// The days since 1970 of 0000-01-01 and of 10000-01-01.
    const DAYS: [i64; 2] = [-719_528, 2_932_897];
    let ticks_in_day = DAY_NS / time::tick_ns(ty);
    match ty {
        Type::Int8 => i8::MIN.into()..=i8::MAX.into(),
        Type::Int16 => i16::MIN.into()..=i16::MAX.into(),
        Type::Int32 => i32::MIN.into()..=i32::MAX.into(),
        Type::Time32(_) => 0..=ticks_in_day - 1,
        Type::Timestamp(TimeUnit::Nanosecond, _) => i64::MIN..=i64::MAX,
        Type::Date32 | Type::Timestamp(..) => DAYS[0] * ticks_in_day..=DAYS[1] * ticks_in_day - 1,
        _ => i64::MIN..=i64::MAX,
    }
}

/// The shortest big-endian two's complement of `digits`.
pub(crate) fn twos_complement(digits: i128) -> Vec<u8> {
    let sign_bits = if digits < 0 { digits.leading_ones() } else { digits.leading_zeros() };
    digits.to_be_bytes()[(sign_bits as usize - 1) / 8..].to_vec()
}

/// The settings that decide what value a scalar stands for.
#[derive(Clone)]
pub(crate) struct Conversion {
    pub parsing: ParseOptions,
    /// Whether a `TIMESTAMP` column stands for an instant in UTC, and not in the job's time zone.
    pub has_utc_timestamps: bool,
}

impl Conversion {
    /// Converts a scalar to a value of the type `to`.
    pub fn value(&self, scalar: Scalar, to: &Type) -> Result<Value, ParseError> {
        use Scalar::*;
        let count_of = |count: Option<i128>| {
            let count = i64::try_from(count?).ok();
            count.filter(|count| range_of(to).contains(count)).map(Value::Int)
        };
        let value = match (scalar, to) {
            (Bool(truth), Type::Boolean) => Some(Value::Bool(truth)),
            (Double(number), Type::Float64) => Some(Value::float(number)),
            (Double(number), Type::Float32) => Some(Value::float((number as f32).into())),
            (Float(number), Type::Float32 | Type::Float64) => Some(Value::float(number.into())),
            (Text(text), Type::Binary) => Some(Value::Bytes(text.as_bytes().into())),
            (Text(text), _) => return self.parsing.cell(text, to),
            (Bytes(bytes), Type::Binary) => Some(Value::Bytes(bytes.into())),
            (Bytes(bytes), Type::Utf8) => Some(Value::text(utf8(bytes)?)),
            (Bytes(bytes), Type::Decimal128(_, scale)) => {
                return self.value(Scalar::decimal(bytes, (*scale).into())?, to);
            }
            (_, Type::Utf8) => Some(Value::text(&scalar.to_text())),
            (Integer(number), Type::Float32) => Some(Value::float((number as f32).into())),
            (Integer(number), Type::Float64) => Some(Value::float(number as f64)),
            (Integer(number), Type::Decimal128(..)) => {
                decimal::round(i256::from_i128(number), 0, to)
            }
            // A bare count has the unit that the column would be written in.
            (Integer(count), Type::Timestamp(TimeUnit::Second, _)) => {
                count_of(Some(count.div_euclid(1000)))
            }
            (Integer(count), _) if to.is_integer() || to.is_temporal() => count_of(Some(count)),
            (Decimal { digits, scale }, Type::Decimal128(_, to_scale))
                if scale == i32::from(*to_scale) =>
            {
                digits.to_i128().and_then(|digits| decimal::fit(digits, to))
            }
            (Decimal { digits, scale }, Type::Decimal128(..)) => decimal::round(digits, scale, to),
            (Float(_) | Double(_) | Decimal { .. }, _) if to.is_numeric() => {
                text::number(&scalar.to_text(), to)
            }
            (Date { days: count } | Time { count, .. } | Timestamp { count, .. }, _)
                if to.is_numeric() =>
            {
                return self.value(Integer(count), to);
            }
            (Date { days }, Type::Date32) => count_of(Some(days)),
            (Date { days }, Type::Timestamp(..)) => {
                count_of(self.timestamp(days * i128::from(DAY_NS), false, to, to))
            }
            (Time { count, tick_ns }, Type::Time32(_)) => {
                count_of(Some((count * i128::from(tick_ns)).div_euclid(MILLISECOND_NS.into())))
            }
            (Timestamp { count, tick_ns, is_instant }, Type::Timestamp(..)) => {
                count_of(self.timestamp(count * i128::from(tick_ns), is_instant, to, to))
            }
            _ => None,
        };
        value.ok_or_else(|| text::malformed(&scalar.to_text(), to, ""))
    }

    /// Converts a time since 1970 to a count of the type `to`, rounding down. `column` is the type
    /// of the column that is read or written.
    pub fn timestamp(
        &self,
        mut time_ns: i128,
        is_instant: bool,
        to: &Type,
        column: &Type,
    ) -> Option<i128> {
        if is_instant != time::is_instant(to) && self.shifts(column) {
            let zone = &self.parsing.zone;
            let in_seconds = |is_instant| types::timestamp(TimeUnit::Second, is_instant);
            let seconds = i64::try_from(time_ns.div_euclid(SECOND_NS.into())).ok()?;
            let local = time::to_local(seconds, &in_seconds(is_instant), zone)?;
            let shifted = time::from_local(local, &in_seconds(!is_instant), zone)?;
            time_ns += i128::from(shifted - seconds) * i128::from(SECOND_NS);
        }
        Some(time_ns.div_euclid(time::tick_ns(to).into()))
    }

    /// Whether a time changes on its way between a `column` and the other kind of timestamp.
    pub fn shifts(&self, column: &Type) -> bool {
        self.parsing.zone != TimeZone::UTC && (time::is_instant(column) || !self.has_utc_timestamps)
    }
}

pub(crate) fn utf8(bytes: &[u8]) -> Result<&str, ParseError> {
    str::from_utf8(bytes)
        .map_err(|_| ParseError::new("it is not UTF-8; declare it as BYTES".into()))
}
