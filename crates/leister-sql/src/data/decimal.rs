//! Exact numbers: integers, and decimals as their digits without the point.

use super::Value;
use super::types::{self, Type};
use arrow::datatypes::i256;

pub(crate) fn power(exponent: i32) -> Option<i256> {
    i256::from_i128(10).checked_pow(exponent.try_into().ok()?)
}

/// Rounds half away from zero.
pub(crate) fn divide(number: i256, by: i256) -> Option<i256> {
    let (whole, rest) = (number.checked_div(by)?, number.checked_rem(by)?.wrapping_abs());
    let is_half = rest >= by.wrapping_abs() - rest;
    Some(if is_half { whole + number.signum() * by.signum() } else { whole })
}

/// Multiplies by a power of ten, which may be negative.
pub(crate) fn shift(number: i256, places: i32) -> Option<i256> {
    match places {
        0 => Some(number),
        _ if number == i256::ZERO => Some(number),
        1.. => number.checked_mul(power(places)?),
        _ => power(places.saturating_neg()).map_or(Some(i256::ZERO), |by| divide(number, by)),
    }
}

/// The digits as a value of an exact type, if they fit it.
#[inline]
pub(crate) fn fit(digits: i128, ty: &Type) -> Option<Value> {
    let fits = match ty {
        Type::Int8 => i8::try_from(digits).is_ok(),
        Type::Int16 => i16::try_from(digits).is_ok(),
        Type::Int32 => i32::try_from(digits).is_ok(),
        Type::Decimal128(precision, _) => digits.unsigned_abs() < 10u128.pow((*precision).into()),
        _ => i64::try_from(digits).is_ok(),
    };
    fits.then(|| Value::wide(digits))
}

/// Digits with `scale` of them after the point, rounded to an exact type.
pub(crate) fn round(digits: i256, scale: i32, ty: &Type) -> Option<Value> {
    fit(shift(digits, types::exact(ty)?.1.saturating_sub(scale))?.to_i128()?, ty)
}

/// The digits and the scale of a number as Rust spells it.
pub(crate) fn parse(text: &str) -> Option<(i256, i32)> {
    let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let unsigned = whole.strip_prefix(['-', '+']).unwrap_or(whole);
    let all_digits = unsigned.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    if !all_digits || unsigned.len() + fraction.len() == 0 {
        return None;
    }
    // Later digits cannot change how any type rounds it.
    let fraction = &fraction[..fraction.len().min(75usize.saturating_sub(unsigned.len()))];
    let digits = i256::from_string(&format!("{whole}{fraction}"))?;
    Some((digits, (fraction.len() as i32).checked_sub(exponent.parse().ok()?)?))
}

pub(crate) fn show(digits: i128, scale: i32) -> String {
    let (scale, sign) = (scale as usize, if digits < 0 { "-" } else { "" });
    let text = format!("{:0>width$}", digits.unsigned_abs(), width = scale + 1);
    let (whole, fraction) = text.split_at(text.len() - scale);
    format!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" })
}

/// A number of any type, as near as a double comes.
pub(crate) fn to_float(value: &Value, ty: &Type) -> f64 {
    match (value, ty) {
        (_, Type::Decimal128(_, scale)) => {
            show(value.as_wide().unwrap_or(0), (*scale).into()).parse().unwrap_or(f64::NAN)
        }
        (Value::Int(number), _) => *number as f64,
        _ => value.as_float().unwrap_or(f64::NAN),
    }
}
