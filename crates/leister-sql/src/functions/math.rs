//! Functions of numbers.

use super::arithmetic::overflow;
use super::{Call, Functions, Typed, dates};
use crate::data::types::{self, Type};
use crate::data::{Value, decimal, text};
use crate::mistake::Result;
use arrow::datatypes::i256;

pub(super) const FUNCTIONS: Functions = &[
    ("ABS", |call| alike(call, f64::abs, |digits, _| digits.wrapping_abs(), |ty| ty)),
    ("SIGN", |call| {
        let sign = |it: f64| if it == 0.0 { it } else { it.signum() };
        alike(call, sign, |digits, one| digits.signum() * one, |ty| ty)
    }),
    ("FLOOR|CEIL|CEILING", |call| match call.name {
        _ if call.args.len() == 2 => dates::floor(call),
        "FLOOR" => alike(call, f64::floor, floor, whole),
        _ => alike(call, f64::ceil, |digits, one| -floor(-digits, one), whole),
    }),
    ("ROUND|TRUNCATE", round),
    ("SQRT", |call| real(call, f64::sqrt)),
    ("EXP", |call| real(call, f64::exp)),
    ("LN", |call| real(call, f64::ln)),
    ("LOG10", |call| real(call, f64::log10)),
    ("LOG2", |call| real(call, |it| it.ln() / 2f64.ln())),
    ("LOG", |call| {
        if call.args.len() == 1 {
            real(call, f64::ln)
        } else {
            of_two(call, |base, it| it.ln() / base.ln())
        }
    }),
    ("POWER", |call| of_two(call, f64::powf)),
    ("SIN", |call| real(call, f64::sin)),
    ("COS", |call| real(call, f64::cos)),
    ("TAN", |call| real(call, f64::tan)),
    ("COT", |call| real(call, |it| 1.0 / it.tan())),
    ("ASIN", |call| real(call, f64::asin)),
    ("ACOS", |call| real(call, f64::acos)),
    ("ATAN", |call| real(call, f64::atan)),
    ("ATAN2", |call| of_two(call, f64::atan2)),
    ("SINH", |call| real(call, f64::sinh)),
    ("COSH", |call| real(call, f64::cosh)),
    ("TANH", |call| real(call, f64::tanh)),
    ("DEGREES", |call| real(call, f64::to_degrees)),
    ("RADIANS", |call| real(call, f64::to_radians)),
    ("PI", |call| constant(call, std::f64::consts::PI)),
    ("E", |call| constant(call, std::f64::consts::E)),
];

fn constant(call: Call, number: f64) -> Result<Typed> {
    call.takes("").map(|_| Typed::literal(&Value::float(number), Type::Float64))
}

fn real(call: Call, function: fn(f64) -> f64) -> Result<Typed> {
    call.takes("f")?.strict(Type::Float64, move |args| Ok(Value::float(function(args.float(0)))))
}

fn of_two(call: Call, function: fn(f64, f64) -> f64) -> Result<Typed> {
    call.takes("ff")?
        .strict(Type::Float64, move |args| Ok(Value::float(function(args.float(0), args.float(1)))))
}

fn floor(digits: i256, one: i256) -> i256 {
    digits - (digits % one + one) % one
}

fn whole(ty: Type) -> Type {
    if let Type::Decimal128(precision, _) = ty { Type::Decimal128(precision, 0) } else { ty }
}

/// A function that gives the kind of number that it takes. `exact` gets the digits, and those of 1.
fn alike(
    call: Call,
    float: fn(f64) -> f64,
    exact: fn(i256, i256) -> i256,
    result: fn(Type) -> Type,
) -> Result<Typed> {
    let call = call.takes(".")?;
    let (scale, ty) =
        (types::exact(&call.args[0].ty).map(|it| it.1), result(call.args[0].ty.clone()));
    if !ty.is_numeric() {
        return Err(call.mismatch());
    }
    call.strict(ty.clone(), move |args| match (scale, args.value(0).as_wide()) {
        (Some(scale), Some(digits)) => {
            let digits = exact(i256::from_i128(digits), decimal::power(scale).unwrap_or(i256::ONE));
            decimal::round(digits, scale, &ty).ok_or_else(|| overflow(&ty))
        }
        _ => Ok(Value::float(float(args.float(0)))),
    })
}

/// Rounds the digits as they are printed, half away from zero.
fn round(call: Call) -> Result<Typed> {
    let call = call.takes(".?i")?;
    let (from, truncates) = (call.args[0].ty.clone(), call.name == "TRUNCATE");
    let places = call.args.get(1).map_or(Some(0), |it| it.constant()?.as_int());
    let ty = match (&from, places.map(|it| it.clamp(-100, 100) as i32)) {
        (&Type::Decimal128(precision, scale), Some(places)) if places < scale.into() => {
            types::decimal(
                (1 + i32::from(precision) - i32::from(scale) + places.max(0)).min(38),
                places.max(0),
            )
        }
        _ if from.is_numeric() => from.clone(),
        _ => return Err(call.mismatch()),
    };
    call.strict(ty.clone(), move |args| {
        let (value, places) = (args.value(0), args.int_or(1, 0).clamp(-400, 400) as i32);
        let parts = decimal::parse(&text::show(value, &from, &jiff::tz::TimeZone::UTC));
        let Some((digits, scale)) = parts.filter(|(_, scale)| *scale > places) else {
            return Ok(value.clone());
        };
        let rounded = match truncates {
            true => decimal::power(scale - places).map_or(i256::ZERO, |by| digits / by),
            false => decimal::shift(digits, places - scale).unwrap_or(i256::ZERO),
        };
        text::number(&format!("{rounded}e{}", -places), &ty).ok_or_else(|| overflow(&ty))
    })
}
