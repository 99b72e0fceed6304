//! Literals other than strings.

use super::{Call, Functions, Typed};
use crate::data::text::{self, Reading};
use crate::data::types::{self, Type};
use crate::data::{Value, decimal};
use crate::mistake::{Mistake, Result, refuse};

pub(super) const FUNCTIONS: Functions = &[("LITERAL", literal), ("INTERVAL", interval)];

fn literal(call: Call) -> Result<Typed> {
    let (kind, text) = (call.constant_text(0)?, call.constant_text(1)?);
    let fraction = text.rsplit_once('.').map_or(0, |(_, digits)| digits.len());
    let ty = match &*kind {
        "NUMBER" if text.contains(['e', 'E']) => Type::Float64,
        "NUMBER" if text.parse::<i32>().is_ok() => Type::Int32,
        "NUMBER" if text.parse::<i64>().is_ok() => Type::Int64,
        "NUMBER" => {
            let digits =
                text.trim_start_matches(['-', '0']).bytes().filter(u8::is_ascii_digit).count();
            let precision = digits + usize::from(digits == fraction);
            if digits > types::MAX_PRECISION.into() {
                refuse!("a number has 38 digits at most");
            }
            Type::Decimal128(precision.min(types::MAX_PRECISION.into()) as u8, fraction as i8)
        }
        "BYTES" => {
            let bytes = (0..text.len())
                .step_by(2)
                .map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok());
            let bytes = bytes
                .collect::<Option<_>>()
                .ok_or_else(|| Mistake::new("give pairs of hexadecimal digits"))?;
            return Ok(Typed::literal(&Value::Bytes(bytes), Type::Binary));
        }
        "DATE" => Type::Date32,
        "TIME" => types::TIME,
        _ => types::timestamp(types::unit(fraction), false),
    };
    let reading = Reading { zone: call.zone.clone(), habits: Default::default(), format: None };
    Ok(Typed::literal(&reading.value(&text, &ty).map_err(|it| Mistake::new(it.why))?, ty))
}

/// How many months or milliseconds a unit is, and which of the two.
pub(super) fn length_of(unit: &str) -> Result<(i64, Type)> {
    let months = |count| Ok((count, types::MONTHS));
    let milliseconds = |count| Ok((count, types::MILLISECONDS));
    match unit {
        "YEAR" => months(12),
        "QUARTER" => months(3),
        "MONTH" => months(1),
        "WEEK" => milliseconds(7 * 86_400_000),
        "DAY" => milliseconds(86_400_000),
        "HOUR" => milliseconds(3_600_000),
        "MINUTE" => milliseconds(60_000),
        "SECOND" => milliseconds(1000),
        "MILLISECOND" => milliseconds(1),
        _ => refuse!("{unit} is no length of time"),
    }
}

fn interval(call: Call) -> Result<Typed> {
    const ORDER: [&str; 6] = ["YEAR", "MONTH", "DAY", "HOUR", "MINUTE", "SECOND"];
    let (amount, first, last) =
        (call.constant_text(0)?, call.constant_text(1)?, call.constant_text(call.args.len() - 1)?);
    let (ty, unsigned) = (length_of(&first)?.1, amount.trim().trim_start_matches(['-', '+']));
    let place = |unit: &str| ORDER.iter().position(|it| *it == unit);
    let units = match place(&first).zip(place(&last)) {
        Some((first, last)) if first < last => &ORDER[first..=last],
        _ => &[&*first],
    };
    let parts = Vec::from_iter(unsigned.split([' ', ':', '-']));
    let total = parts.iter().zip(units).try_fold(0i64, |total, (part, unit)| {
        let (length, own) = length_of(unit).ok()?;
        let count = match *unit {
            "SECOND" => text::number(&format!("{part}e3"), &Type::Int64)?.as_int()?,
            _ => part.parse::<i64>().ok()?.checked_mul(length)?,
        };
        total.checked_add(count).filter(|_| own == ty)
    });
    let sign = if amount.matches('-').count() > unsigned.matches('-').count() { -1 } else { 1 };
    // Ten thousand years: sums of times and intervals then fit their type.
    let most = if ty == types::MONTHS { 120_000 } else { 320_000_000_000_000 };
    let total = total
        .filter(|total| parts.len() == units.len() && units.ends_with(&[&*last]) && *total <= most);
    match total.and_then(|total| decimal::fit((sign * total).into(), &Type::Int64)) {
        Some(value) => Ok(Typed::literal(&value, ty)),
        None => refuse!(
            "'{amount}' is no amount of this interval; write one such as INTERVAL '5' MINUTE"
        ),
    }
}
