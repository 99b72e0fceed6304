//! Functions of dates and times. An instant is taken apart in the job's time zone.

use super::kernel::{CLOCK_MS, Outcome};
use super::literals::length_of;
use super::patterns::{self, Pattern};
use super::{Call, Functions, Typed, cast};
use crate::data::types::{self, Type};
use crate::data::{Value, arrays, decimal, time};
use crate::mistake::{Mistake, Result, refuse};
use arrow::array::Array;
use jiff::civil::{DateTime, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Span, Unit};

const OUT_OF_RANGE: &str = "the time is not in the years 0 to 9999";
const RANGE_MS: std::ops::RangeInclusive<i64> = -62_167_219_200_000..=253_402_300_799_999;

pub(super) const FUNCTIONS: Functions = &[
    ("NOW|CURRENT_TIMESTAMP|PROCTIME", |call| now(call, instant())),
    ("LOCALTIMESTAMP", |call| now(call, types::TIMESTAMP)),
    ("CURRENT_DATE", |call| now(call, Type::Date32)),
    ("CURRENT_TIME|LOCALTIME", |call| now(call, types::TIME)),
    ("EXTRACT", |mut call| {
        let unit = call.constant_text(0)?;
        call.args.remove(0);
        extract(Call { name: &unit, ..call })
    }),
    ("YEAR|QUARTER|MONTH|WEEK|DAYOFYEAR|DAYOFMONTH|DAYOFWEEK|HOUR|MINUTE|SECOND", extract),
    ("TIMESTAMPADD", |call| {
        let call = call.takes("si.")?;
        let (length, ty) = length_of(&call.constant_text(0)?)?;
        let is_part_of_day = ty == types::MILLISECONDS && length < 86_400_000;
        let time = match call.args[2].clone() {
            date if date.ty == Type::Date32 && is_part_of_day => {
                cast::to(date, &types::timestamp(types::unit(6), false), call.zone)?
            }
            time => time,
        };
        let interval =
            call.other("*", vec![Typed::literal(&Value::Int(length), ty), call.args[1].clone()])?;
        call.other("+", vec![time, interval])
    }),
    ("TIMESTAMPDIFF", difference),
    ("DATE_FORMAT", |call| {
        let call = call.takes("ts")?;
        let (pattern, ty, zone) =
            (Pattern::new(&call.constant_text(1)?)?, call.args[0].ty.clone(), call.zone.clone());
        call.text(move |args| Ok(show(&pattern, args.int(0), &ty, &zone).map(Into::into)))
    }),
    ("FROM_UNIXTIME", |call| {
        let call = call.takes("i?s")?;
        let (pattern, zone) = (pattern_at(&call, 1)?, call.zone.clone());
        let ty = types::timestamp(types::unit(0), true);
        call.text(move |args| Ok(show(&pattern, args.int(0), &ty, &zone).map(Into::into)))
    }),
    ("TO_DATE", |call| parse(call, Type::Date32, Type::Date32)),
    ("TO_TIMESTAMP", |call| parse(call, types::TIMESTAMP, types::TIMESTAMP)),
    ("UNIX_TIMESTAMP", |call| match call.args.is_empty() {
        true => call.lenient(Type::Int64, |_| Ok(Value::Int(CLOCK_MS.get().div_euclid(1000)))),
        false => parse(call, types::timestamp(types::unit(0), true), Type::Int64),
    }),
    ("TO_TIMESTAMP_LTZ", to_instant),
    ("CONVERT_TZ", |call| {
        let call = call.takes("sss")?;
        let (from, to) =
            (zone_named(&call.constant_text(1)?)?, zone_named(&call.constant_text(2)?)?);
        let pattern = Pattern::new(patterns::DEFAULT)?;
        call.text(move |args| {
            let count = time::parse(args.text(0), &instant(), &from, None).ok();
            Ok(count.and_then(|count| show(&pattern, count, &instant(), &to)).map(Into::into))
        })
    }),
];

fn instant() -> Type {
    types::timestamp(types::unit(3), true)
}

pub(crate) fn zone_named(name: &str) -> Result<TimeZone> {
    let offset = name.strip_prefix("GMT").or(name.strip_prefix("UTC")).unwrap_or(name);
    let fixed = || {
        jiff::fmt::temporal::DateTimeParser::new()
            .parse_time_zone(offset)
            .ok()
            .filter(|_| offset.starts_with(['+', '-']))
    };
    TimeZone::get(name).ok().or_else(fixed).ok_or_else(|| {
        let known = Vec::from_iter(jiff::tz::db().available());
        Mistake::unknown("time zone", name, known.iter().map(|it| it.as_str()))
    })
}

fn local(count: i64, ty: &Type, zone: &TimeZone) -> Outcome<DateTime> {
    time::to_local(count, ty, zone).ok_or_else(|| OUT_OF_RANGE.into())
}

fn stored(local: Option<DateTime>, ty: &Type, zone: &TimeZone) -> Outcome<Value> {
    local
        .and_then(|local| time::from_local(local, ty, zone))
        .map(Value::Int)
        .ok_or_else(|| OUT_OF_RANGE.into())
}

fn now(call: Call, ty: Type) -> Result<Typed> {
    let zone = if time::is_instant(&ty) { TimeZone::UTC } else { call.zone.clone() };
    call.takes("")?.lenient(ty.clone(), move |_| {
        stored(time::to_local(CLOCK_MS.get(), &instant(), &zone), &ty, &zone)
    })
}

/// The sum or difference of a time and an interval.
pub(super) fn shift(call: Call) -> Result<Typed> {
    let (from, sign) = (call.args[0].ty.clone(), if call.name == "+" { 1 } else { -1 });
    if call.args[1].ty == types::MONTHS {
        return call.strict(from.clone(), move |args| {
            let (start, months) = (
                local(args.int(0), &from, &TimeZone::UTC)?,
                Span::new().try_months(sign * args.int(1)),
            );
            stored(months.and_then(|months| start.checked_add(months)).ok(), &from, &TimeZone::UTC)
        });
    }
    let has_fraction =
        call.args[1].constant().and_then(|it| it.as_int()).is_some_and(|ms| ms % 1000 != 0);
    let ty = match &from {
        Type::Timestamp(unit, zone) if has_fraction => {
            Type::Timestamp((*unit).max(types::unit(3)), zone.clone())
        }
        other => other.clone(),
    };
    let (from_ns, to_ns) = (i128::from(time::tick_ns(&from)), i128::from(time::tick_ns(&ty)));
    call.strict(ty.clone(), move |args| {
        // A date moves by whole days only.
        let length_ns = i128::from(sign) * i128::from(args.int(1)) * 1_000_000 / to_ns * to_ns;
        let sum_ns = i128::from(args.int(0)) * from_ns + length_ns;
        let sum_ns = if ty == types::TIME { sum_ns.rem_euclid(86_400_000_000_000) } else { sum_ns };
        let is_in_range = i64::try_from(sum_ns / 1_000_000).is_ok_and(|ms| RANGE_MS.contains(&ms));
        decimal::fit(sum_ns / to_ns, &Type::Int64)
            .filter(|_| is_in_range)
            .ok_or_else(|| OUT_OF_RANGE.into())
    })
}

fn extract(call: Call) -> Result<Typed> {
    let is_time = call.args.first().is_some_and(|it| it.ty == types::TIME)
        && ["HOUR", "MINUTE", "SECOND"].contains(&call.name);
    let call = call.takes(if is_time { "." } else { "t" })?;
    let part: fn(DateTime) -> i64 = match call.name {
        "YEAR" => |it| it.year().into(),
        "QUARTER" => |it| i64::from(it.month() + 2) / 3,
        "MONTH" => |it| it.month().into(),
        "WEEK" => |it| it.iso_week_date().week().into(),
        "DOY" | "DAYOFYEAR" => |it| it.day_of_year().into(),
        "DAY" | "DAYOFMONTH" => |it| it.day().into(),
        "DOW" | "DAYOFWEEK" => |it| it.weekday().to_sunday_one_offset().into(),
        "ISODOW" => |it| it.weekday().to_monday_one_offset().into(),
        "HOUR" => |it| it.hour().into(),
        "MINUTE" => |it| it.minute().into(),
        "SECOND" => |it| it.second().into(),
        "MILLISECOND" => |it| it.millisecond().into(),
        _ => |it| {
            time::from_local(it, &types::timestamp(types::unit(0), false), &TimeZone::UTC)
                .unwrap_or(0)
        },
    };
    let (ty, zone) = (
        call.args[0].ty.clone(),
        if call.name == "EPOCH" { TimeZone::UTC } else { call.zone.clone() },
    );
    call.strict(Type::Int64, move |args| {
        local(args.int(0), &ty, &zone).map(|it| Value::Int(part(it)))
    })
}

/// `FLOOR` or `CEIL` of a time to a unit.
pub(super) fn floor(call: Call) -> Result<Typed> {
    let is_time = call.args[0].ty == types::TIME;
    let call = call.takes(if is_time { ".s" } else { "ts" })?;
    let ((length, kind), is_floor) = (length_of(&call.constant_text(1)?)?, call.name == "FLOOR");
    let (ty, zone, in_months) = (call.args[0].ty.clone(), call.zone.clone(), kind == types::MONTHS);
    call.strict(ty.clone(), move |args| {
        let given = local(args.int(0), &ty, &zone)?;
        if !in_months && length < 86_400_000 {
            // By the distance, so that an hour which repeats stays the one that it was.
            let (past_ns, unit_ns) = (
                given.time().duration_since(Time::midnight()).as_nanos() as i64,
                length * 1_000_000,
            );
            let move_ns =
                if is_floor { -(past_ns % unit_ns) } else { (-past_ns).rem_euclid(unit_ns) };
            let count = args.int(0).saturating_add(move_ns / time::tick_ns(&ty));
            return Ok(Value::Int(if is_time { count % 86_400_000 } else { count }));
        }
        let (start, step) = match (in_months, length / 86_400_000) {
            (true, _) => {
                let months = Span::new().months(i64::from(given.month() - 1) % length);
                (given.first_of_month().checked_sub(months), Span::new().months(length))
            }
            (false, days) => {
                let past =
                    Span::new().days(i64::from(given.weekday().to_sunday_zero_offset()) % days);
                (given.checked_sub(past), Span::new().days(days))
            }
        };
        let start = start.ok().map(|it| it.start_of_day());
        stored(
            if is_floor || start == Some(given) {
                start
            } else {
                start.and_then(|it| it.checked_add(step).ok())
            },
            &ty,
            &zone,
        )
    })
}

fn difference(call: Call) -> Result<Typed> {
    let mut call = call.takes("stt")?;
    let ((length, kind), ty) = (length_of(&call.constant_text(0)?)?, call.unify(1..3)?);
    call.strict(Type::Int32, move |args| {
        let (from, to) =
            (local(args.int(1), &ty, &TimeZone::UTC)?, local(args.int(2), &ty, &TimeZone::UTC)?);
        let count = match kind == types::MONTHS {
            true => from
                .until((Unit::Month, to))
                .map_err(|error| error.to_string())?
                .get_months()
                .into(),
            false => SignedDuration::as_millis(&to.duration_since(from)),
        };
        decimal::fit(count / i128::from(length), &Type::Int32)
            .ok_or_else(|| "the difference does not fit INT; use a longer unit".into())
    })
}

fn pattern_at(call: &Call, at: usize) -> Result<Pattern> {
    if at < call.args.len() {
        Pattern::new(&call.constant_text(at)?)
    } else {
        Pattern::new(patterns::DEFAULT)
    }
}

fn show(pattern: &Pattern, count: i64, ty: &Type, zone: &TimeZone) -> Option<String> {
    let (local, utc) =
        (time::to_local(count, ty, zone)?, time::to_local(count, ty, &TimeZone::UTC)?);
    pattern.show(local, Offset::try_from(local.duration_since(utc)).ok()?)
}

/// Reads a string as `ty`, by a pattern or else in any usual spelling. What does not fit is null.
fn parse(call: Call, ty: Type, returns: Type) -> Result<Typed> {
    let call = call.takes("s?s")?;
    let (pattern, zone) =
        ((call.args.len() > 1).then(|| pattern_at(&call, 1)).transpose()?, call.zone.clone());
    call.strict(returns, move |args| {
        let whole = if ty == Type::Date32 { &types::TIMESTAMP } else { &ty };
        let count = match &pattern {
            Some(pattern) => pattern.parse(args.text(0), &zone).and_then(|it| time::from_local(it, &ty, &zone)),
            None => match time::parse(args.text(0), whole, &zone, None) {
                Err(time::NotATime::Ambiguous) => {
                    return Err(format!("{:?} may have the day or the month first; give its pattern, such as 'dd/MM/yyyy'", args.text(0)));
                }
                count => count.ok().map(|it| if ty == Type::Date32 { it.div_euclid(86_400_000) } else { it }),
            },
        };
Ok(count.map_or(Value::Null, Value::Int))
    })
}

fn to_instant(call: Call) -> Result<Typed> {
    let Some(from) = call.args.first().map(|it| it.ty.clone()).filter(Type::is_numeric) else {
        return parse(call, instant(), instant());
    };
    let call = call.takes(".?i")?;
    let factor = match call.args.get(1).map_or(Some(3), |it| it.constant()?.as_int()) {
        Some(0) => 1000,
        Some(3) => 1,
        _ => refuse!(
            "the second argument of TO_TIMESTAMP_LTZ is 0 for seconds, or 3 for milliseconds"
        ),
    };
    let by_value = move |value: &Value| {
        let ms = (decimal::to_float(value, &from) * factor as f64).round_ties_even();
        if ms.is_finite() && RANGE_MS.contains(&(ms as i64)) {
            Value::Int(ms as i64)
        } else {
            Value::Null
        }
    };
    let is_whole = call.args[0].ty.is_integer();
    call.arrays(instant(), move |args, rows| {
        let array = args[0].to_array(rows).map_err(|error| error.to_string())?;
        let counts = arrays::integers(&array).filter(|_| is_whole);
        Ok(
            match counts
                .filter(|all| all.iter().all(|it| RANGE_MS.contains(&it.saturating_mul(factor))))
            {
                Some(counts) => arrays::of_integers(
                    counts.iter().map(|it| it * factor),
                    array.nulls().cloned(),
                    &instant(),
                ),
                None => arrays::to_array(
                    &Vec::from_iter(&Vec::from_iter(
                        arrays::to_values(&array).iter().map(&by_value),
                    )),
                    &instant(),
                ),
            },
        )
    })
}
