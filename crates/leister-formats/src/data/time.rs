//! Converting dates and times between their stored form, a count of ticks since 1970, and the
//! calendar.

use super::types::{self, Type};
use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

pub(crate) const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// The length of one of a type's ticks, in nanoseconds.
pub fn tick_ns(ty: &Type) -> i64 {
    match ty {
        Type::Date32 => 86_400_000_000_000,
        Type::Timestamp(unit, _) => 10i64.pow(9 - types::digits(*unit)),
        _ => 1_000_000,
    }
}

/// Whether `ty` is `TIMESTAMP_LTZ`.
pub fn is_instant(ty: &Type) -> bool {
    matches!(ty, Type::Timestamp(_, Some(_)))
}

/// What a clock in `zone` shows at a date, time or timestamp.
pub fn to_local(count: i64, ty: &Type, zone: &TimeZone) -> Option<DateTime> {
    let mut since =
        SignedDuration::try_from_nanos_i128(i128::from(count) * i128::from(tick_ns(ty)))?;
    if is_instant(ty) {
        let instant = jiff::Timestamp::from_duration(since).unwrap_or(jiff::Timestamp::MAX);
        since = since
            .checked_add(SignedDuration::from_secs(zone.to_offset(instant).seconds().into()))?;
    }
    EPOCH.checked_add(since).ok()
}

/// The reverse of `to_local`. It drops what the type is too coarse for.
pub fn from_local(local: DateTime, ty: &Type, zone: &TimeZone) -> Option<i64> {
    let since = match ty {
        Type::Time32(_) => local.time().duration_since(Time::midnight()),
        _ if is_instant(ty) && *zone != TimeZone::UTC => {
            zone.to_timestamp(local).ok()?.as_duration()
        }
        _ => local.duration_since(EPOCH),
    };
    // Most times fit 64 bits, where dividing is much quicker.
    match i64::try_from(since.as_nanos()) {
        Ok(nanoseconds) => Some(nanoseconds.div_euclid(tick_ns(ty))),
        Err(_) => since.as_nanos().div_euclid(tick_ns(ty).into()).try_into().ok(),
    }
}

/// Formats a date, time or timestamp. It has `digits` digits of a second, or else as many as it
/// needs.
pub fn show(local: DateTime, ty: &Type, digits: Option<u32>) -> String {
    let fraction = format!(".{:09}", local.subsec_nanosecond());
    let fraction =
        digits.map_or(fraction.trim_end_matches('0'), |digits| &fraction[..=digits as usize]);
    let date = local.date();
    let fraction = fraction.trim_end_matches('.');
    let hour = local.hour();
    let minute = local.minute();
    let second = local.second();
    match ty {
        Type::Date32 => date.to_string(),
        Type::Time32(_) => format!("{hour:02}:{minute:02}:{second:02}{fraction}"),
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}{fraction}"),
    }
}

/// The last instant at which the clocks of `zone` show `local_ms`. Both are in milliseconds.
pub fn last_instant_showing(zone: &TimeZone, local_ms: i64) -> i64 {
    let local = Timestamp::from_millisecond(local_ms).map(|local| TimeZone::UTC.to_datetime(local));
    let instant = local.and_then(|local| zone.to_ambiguous_timestamp(local).later());
    instant.map_or(local_ms, Timestamp::as_millisecond)
}
