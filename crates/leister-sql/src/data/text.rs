//! Values as text: reading a cell, and writing one.

use super::time::{self, NotATime};
use super::types::{self, Type};
use super::{Value, decimal};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::tz::TimeZone;
use leister::Error;
use leister::internal::{self, Habits, NotANumber};
use std::borrow::Cow;

/// All that the meaning of a cell depends on.
#[derive(Clone, Debug)]
pub(crate) struct Reading {
    pub zone: TimeZone,
    pub habits: Habits,
    /// The table's format, to name its options. A cast has none.
    pub format: Option<&'static str>,
}

/// Why a text is no value of a type.
#[derive(Debug)]
pub(crate) struct Unreadable {
    pub why: String,
    /// The table lacks an option, so setting the record aside would lose a good one.
    pub needs_option: bool,
}

impl Unreadable {
    pub fn new(why: String) -> Self {
        Self { why, needs_option: false }
    }

    pub fn within(self, place: impl std::fmt::Display) -> Self {
        Self { why: format!("{place}: {}", self.why), ..self }
    }

    pub fn in_column(self, name: &str) -> Error {
        let error = Error::input(format!("column {name:?}: {}", self.why));
        if self.needs_option { internal::firm(error) } else { error }
    }
}

pub(crate) fn quote(text: &str) -> String {
    format!("{:?}", internal::shorten(text))
}

impl Reading {
    /// A cell, in which a column that is not text may spell a missing value in any usual way.
    #[inline]
    pub fn cell(&self, text: &str, ty: &Type) -> Result<Value, Unreadable> {
        match ty {
            Type::Utf8 => Ok(Value::text(text)),
            Type::Int64 if let Ok(number) = text.parse() => Ok(Value::Int(number)),
            _ if internal::is_missing(text) => Ok(Value::Null),
            _ => self.value(text, ty),
        }
    }

    pub fn value(&self, text: &str, ty: &Type) -> Result<Value, Unreadable> {
        let value = match ty {
            Type::Utf8 => Some(Value::text(text)),
            Type::Boolean => internal::boolean(text).map(Value::Bool),
            Type::Binary => BASE64_STANDARD.decode(text).ok().map(|it| Value::Bytes(it.into())),
            Type::Date32 | Type::Time32(_) | Type::Timestamp(..) => return self.time(text, ty),
            _ if !ty.is_numeric() => None,
            _ if (self.habits.decimal_comma == Some(false)
                || self.format != Some("csv")
                || !text.contains('.'))
                && let Some(value) = number(text, ty) =>
            {
                Some(value)
            }
            _ => match internal::plain_number(text, self.habits.decimal_comma) {
                Ok(plain) => number(&plain, ty),
                Err(NotANumber::Ambiguous) if self.format == Some("csv") => {
                    let doubt = "may have a decimal mark or group thousands";
                    return Err(self.doubt(text, doubt, "decimal-separator' = ',' or '.'"));
                }
                Err(_) => number(text.trim(), ty),
            },
        };
        value.ok_or_else(|| malformed(text, ty, ""))
    }

    fn time(&self, text: &str, ty: &Type) -> Result<Value, Unreadable> {
        let is_count = || !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        time::parse(text, ty, &self.zone, self.habits.day_first).map(Value::Int).map_err(|why| {
            match why {
                NotATime::Ambiguous => self.doubt(
                    text,
                    "may have the day or the month first",
                    "date-order' = 'dmy' or 'mdy'",
                ),
                NotATime::Contrary => {
                    malformed(text, ty, ", since the file has day and month the other way round")
                }
                NotATime::ShortYear => malformed(
                    text,
                    ty,
                    ", since its year has two digits; read it as a STRING, and give TO_TIMESTAMP \
                     its pattern",
                ),
                NotATime::Malformed if is_count() && text.len() == 5 => malformed(
                    text,
                    ty,
                    "; if it is a spreadsheet's count of days, save the column as dates",
                ),
                NotATime::Malformed if is_count() && text.len() > 8 => malformed(
                    text,
                    ty,
                    "; read a count since 1970 as a BIGINT, and use TO_TIMESTAMP_LTZ",
                ),
                NotATime::Malformed => malformed(text, ty, ""),
            }
        })
    }

    fn doubt(&self, text: &str, doubt: &str, option: &str) -> Unreadable {
        let remedy = self.format.map_or("give TO_TIMESTAMP its pattern".into(), |format| {
            format!("give the table '{format}.{option}")
        });
        Unreadable {
            why: format!("{} {doubt}; {remedy}", quote(text)),
            needs_option: self.format.is_some(),
        }
    }
}

pub(crate) fn malformed(text: &str, ty: &Type, more: &str) -> Unreadable {
    let name = types::name(ty);
    let article = if name.starts_with(['A', 'I']) { "an" } else { "a" };
    Unreadable::new(format!("{} is not {article} {name}{more}", quote(text)))
}

/// A number as Rust spells it. An integer may have only zeros after its point.
pub(crate) fn number(text: &str, ty: &Type) -> Option<Value> {
    match ty {
        Type::Float32 => text.parse::<f32>().ok().map(|it| Value::float(it.into())),
        Type::Float64 => text.parse().ok().map(Value::float),
        _ if ty.is_integer()
            && let Ok(whole) = text.parse::<i64>() =>
        {
            decimal::fit(whole.into(), ty)
        }
        _ => {
            let (digits, scale) = decimal::parse(text)?;
            let is_whole = || decimal::shift(decimal::shift(digits, scale.checked_neg()?)?, scale);
            decimal::round(digits, scale, ty)
                .filter(|_| !ty.is_integer() || is_whole() == Some(digits))
        }
    }
}

/// As Java prints it, so that files and casts match Flink's.
pub(crate) fn show_float(number: f64, ty: &Type) -> String {
    let is_plain = number == 0.0 || (1e-3..1e7).contains(&number.abs());
    let text = match (is_plain, ty) {
        _ if number.is_infinite() => {
            return format!("{}Infinity", if number < 0.0 { "-" } else { "" });
        }
        (true, Type::Float32) => format!("{:?}", number as f32),
        (true, _) => format!("{number:?}"),
        (false, Type::Float32) => format!("{:E}", number as f32),
        (false, _) => format!("{number:E}"),
    };
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

/// A value as a cast to a string gives it.
pub(crate) fn show<'a>(value: &'a Value, ty: &Type, zone: &TimeZone) -> Cow<'a, str> {
    let parts = types::parts(ty);
    let joined = |texts: Vec<Cow<str>>, [open, close]: [char; 2]| {
        format!("{open}{}{close}", texts.join(", "))
    };
    Cow::Owned(match (value, ty) {
        (Value::Null, _) => "NULL".into(),
        (_, Type::Decimal128(_, scale)) => {
            decimal::show(value.as_wide().unwrap_or(0), (*scale).into())
        }
        (Value::Short(_) | Value::Long(_), _) => return value.as_str().unwrap_or_default().into(),
        (Value::Bool(truth), _) => if *truth { "TRUE" } else { "FALSE" }.into(),
        (Value::Float(bits), _) => show_float(f64::from_bits(*bits), ty),
        (Value::Bytes(bytes), _) => return String::from_utf8_lossy(bytes),
        (Value::Int(count), Type::Date32 | Type::Time32(_) | Type::Timestamp(..)) => {
            let digits =
                if let Type::Timestamp(unit, _) = ty { Some(types::digits(*unit)) } else { None };
            time::to_local(*count, ty, zone)
                .map_or(count.to_string(), |it| time::show(it, ty, digits))
        }
        (Value::Int(number), _) => number.to_string(),
        (Value::List(items), _) => {
            let texts = items.iter().zip(parts.iter().cycle()).map(|(it, ty)| show(it, ty, zone));
            joined(
                texts.collect(),
                if matches!(ty, Type::List(_)) { ['[', ']'] } else { ['(', ')'] },
            )
        }
        (Value::Map(entries), _) => {
            let entry = |(key, item): &(Value, Value)| {
                format!("{}={}", show(key, parts[0], zone), show(item, parts[1], zone)).into()
            };
            joined(entries.iter().map(entry).collect(), ['{', '}'])
        }
    })
}

/// A value that is not nested or null as files have it: an instant is in UTC, and says so.
pub(crate) fn cell<'a>(value: &'a Value, ty: &Type) -> Cow<'a, str> {
    match (value, ty) {
        (Value::Bool(truth), _) => if *truth { "true" } else { "false" }.into(),
        (Value::Bytes(bytes), _) => BASE64_STANDARD.encode(&**bytes).into(),
        (Value::Int(count), Type::Timestamp(_, zone))
            if let Some(utc) = time::to_local(*count, ty, &TimeZone::UTC) =>
        {
            (time::show(utc, ty, None) + if zone.is_some() { "Z" } else { "" }).into()
        }
        _ => show(value, ty, &TimeZone::UTC),
    }
}
