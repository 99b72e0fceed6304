//! Dates and times: between stored counts, the calendar, and the ways people write them.

use super::types::{self, Type};
use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{Offset, TimeZone};

const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const DAYS: [&str; 7] =
    ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// How many nanoseconds one of a type's counts is.
pub(crate) fn tick_ns(ty: &Type) -> i64 {
    match ty {
        Type::Date32 => 86_400_000_000_000,
        Type::Timestamp(unit, _) => 10i64.pow(9 - types::digits(*unit)),
        _ => 1_000_000,
    }
}

pub(crate) fn is_instant(ty: &Type) -> bool {
    matches!(ty, Type::Timestamp(_, Some(_)))
}

/// What a clock in `zone` shows at a date, time or timestamp.
pub(crate) fn to_local(count: i64, ty: &Type, zone: &TimeZone) -> Option<DateTime> {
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
pub(crate) fn from_local(local: DateTime, ty: &Type, zone: &TimeZone) -> Option<i64> {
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

/// With as many digits of a second as given, or else as many as it takes.
pub(crate) fn show(local: DateTime, ty: &Type, digits: Option<u32>) -> String {
    let fraction = format!(".{:09}", local.subsec_nanosecond());
    let fraction = digits.map_or(fraction.trim_end_matches('0'), |it| &fraction[..=it as usize]);
    let (date, fraction) = (local.date(), fraction.trim_end_matches('.'));
    let (hour, minute, second) = (local.hour(), local.minute(), local.second());
    match ty {
        Type::Date32 => date.to_string(),
        Type::Time32(_) => format!("{hour:02}:{minute:02}:{second:02}{fraction}"),
        _ => format!("{date} {hour:02}:{minute:02}:{second:02}{fraction}"),
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum NotATime {
    Malformed,
    /// Day and month could be either way round.
    Ambiguous,
    /// They are the other way round from the rest of the file.
    Contrary,
    ShortYear,
}

/// A date, time or timestamp in any usual spelling.
pub(crate) fn parse(
    text: &str,
    ty: &Type,
    zone: &TimeZone,
    day_first: Option<bool>,
) -> Result<i64, NotATime> {
    if let (Type::Timestamp(..), Some((local, rest))) = (ty, standard(text.as_bytes()))
        && (rest.is_empty() || (rest == b"Z" && is_instant(ty)))
    {
        let zone = if rest.is_empty() { zone } else { &TimeZone::UTC };
        return from_local(local, ty, zone).ok_or(NotATime::Malformed);
    }
    let mut words = Words(text.trim());
    let date = if matches!(ty, Type::Time32(_)) { EPOCH.date() } else { words.date(day_first)? };
    let mut rest = || {
        let time = if words.0.is_empty() { Time::midnight() } else { words.time()? };
        let (local, offset) = (date.to_datetime(time), words.offset()?);
        match (ty, offset) {
            (Type::Date32, _) if time != Time::midnight() => None,
            (Type::Timestamp(unit, _), Some(offset)) => {
                let utc =
                    local.checked_sub(SignedDuration::from_secs(offset.seconds().into())).ok()?;
                let instant = types::timestamp(*unit, true);
                let count = from_local(utc, &instant, &TimeZone::UTC)?;
                if is_instant(ty) {
                    Some(count)
                } else {
                    from_local(to_local(count, &instant, zone)?, ty, zone)
                }
            }
            _ => from_local(local, ty, zone),
        }
    };
    rest().filter(|_| !text.trim().is_empty()).ok_or(NotATime::Malformed)
}

/// The spelling that programs write, `2026-03-14 15:09:00.123`, and what follows it.
fn standard(text: &[u8]) -> Option<(DateTime, &[u8])> {
    let number = |digits: &[u8]| {
        digits
            .iter()
            .try_fold(0, |all, it| it.is_ascii_digit().then(|| 10 * all + i32::from(it - b'0')))
    };
    let (head, mut rest) = text.split_first_chunk::<19>()?;
    let [_, _, _, _, b'-', _, _, b'-', _, _, b' ' | b'T', _, _, b':', _, _, b':', _, _] = head
    else {
        return None;
    };
    let mut nanoseconds = 0;
    if let [b'.', fraction @ ..] = rest {
        let digits = fraction.iter().take(9).take_while(|it| it.is_ascii_digit()).count();
        nanoseconds = number(&fraction[..digits])? * 10i32.pow(9 - digits as u32);
        rest = &fraction[digits..];
    }
    let two = |at: usize| number(&head[at..at + 2]).map(|it| it as i8);
    let year = number(&head[..4])? as i16;
    let local = DateTime::new(year, two(5)?, two(8)?, two(11)?, two(14)?, two(17)?, nanoseconds);
    Some((local.ok()?, rest))
}

/// What is left to read.
#[derive(Clone, Copy)]
struct Words<'a>(&'a str);

/// A part of a date: a number with its count of digits, or a month by name.
#[derive(Clone, Copy)]
enum Part {
    Number(i32, usize),
    Month(i32),
}

impl<'a> Words<'a> {
    fn take(&mut self, is_in: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.find(|c| !is_in(c)).unwrap_or(self.0.len()));
        taken
    }

    fn skip(&mut self, word: &str) -> bool {
        let is_next = self.0.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
        self.0 = &self.0[if is_next { word.len() } else { 0 }..];
        is_next
    }

    fn number(&mut self, most_digits: usize) -> Option<i32> {
        let digits = self.0.bytes().take(most_digits).take_while(u8::is_ascii_digit).count();
        let number = self.0[..digits].parse().ok();
        self.0 = &self.0[digits..];
        number
    }

    /// The place among `names` of the next word, which may be cut to three letters.
    fn name(&mut self, names: &[&str]) -> Option<usize> {
        let mut after = *self;
        let word = after.take(|c| c.is_ascii_alphabetic());
        let is_it =
            |name: &&str| name.get(..word.len()).is_some_and(|it| it.eq_ignore_ascii_case(word));
        names.iter().position(is_it).filter(|_| word.len() >= 3).inspect(|_| *self = after)
    }

    fn part(&mut self) -> Option<Part> {
        self.take(|c| " ,.-/".contains(c));
        let before = self.0.len();
        let Some(number) = self.number(8) else {
            return self.name(&MONTHS).map(|at| Part::Month(at as i32 + 1));
        };
        let part = Part::Number(number, before - self.0.len());
        ["st", "nd", "rd", "th"].iter().any(|ending| self.skip(ending));
        Some(part)
    }

    fn date(&mut self, day_first: Option<bool>) -> Result<Date, NotATime> {
        use {NotATime::*, Part::*};
        self.name(&DAYS);
        let first = self.0.starts_with(['-', '.']).then_some(Err(Malformed));
        let first = first.unwrap_or_else(|| self.part().ok_or(Malformed))?;
        // Nobody puts the month first between full stops.
        let day_first = if self.0.starts_with('.') { Some(true) } else { day_first };
        let (year, month, day) = match first {
            Number(all, 8) => (all / 10_000, all / 100 % 100, all % 100),
            _ => match (first, self.part().ok_or(Malformed)?, self.part().ok_or(Malformed)?) {
                (Number(year, 4), Number(month, ..=2) | Month(month), Number(day, ..=2))
                | (Number(day, ..=2), Month(month), Number(year, 4))
                | (Month(month), Number(day, ..=2), Number(year, 4)) => (year, month, day),
                (Number(a, ..=2), Number(b, ..=2), Number(year, 4)) => {
                    let shown = ((a > 12) != (b > 12)).then_some(a > 12);
                    match (day_first, shown) {
                        (Some(habit), Some(shown)) if habit != shown => return Err(Contrary),
                        (None, None) if a != b && a <= 12 => return Err(Ambiguous),
                        _ if day_first.or(shown) == Some(true) => (year, b, a),
                        _ => (year, a, b),
                    }
                }
                (_, _, Number(_, 2)) => return Err(ShortYear),
                _ => return Err(Malformed),
            },
        };
        Date::new(year as i16, month as i8, day as i8).map_err(|_| Malformed)
    }

    fn time(&mut self) -> Option<Time> {
        self.take(|c| " ,:Tt_".contains(c));
        let (mut hour, mut minute, mut second, mut fraction) = (self.number(2)?, None, 0, "");
        let has_colons = self.skip(":");
        if has_colons || self.0.starts_with(|c: char| c.is_ascii_digit()) {
            minute = Some(self.number(2)?);
            if self.skip(":") || (!has_colons && self.0.starts_with(|c: char| c.is_ascii_digit())) {
                second = self.number(2)?;
                if self.skip(".") || self.skip(",") {
                    fraction = self.take(|c| c.is_ascii_digit());
                }
            }
        }
        self.take(char::is_whitespace);
        if let Some(half) = ["AM", "PM"].iter().position(|word| self.skip(word)) {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * half as i32)?;
            minute.get_or_insert(0);
        }
        let digits = fraction.len().min(9);
        let nanoseconds = fraction[..digits].parse().unwrap_or(0) * 10i32.pow(9 - digits as u32);
        Time::new(hour as i8, minute? as i8, second as i8, nanoseconds).ok()
    }

    /// Reads to the end.
    fn offset(&mut self) -> Option<Option<Offset>> {
        self.take(char::is_whitespace);
        let mut offset =
            ["Z", "UTC", "GMT"].iter().any(|word| self.skip(word)).then_some(Offset::UTC);
        if let Some(sign) = ["+", "-"].iter().position(|sign| self.skip(sign)) {
            let hours = self.number(2)?;
            self.skip(":");
            let minutes = self.number(2).unwrap_or(0);
            let seconds = (minutes < 60).then_some(60 * (60 * hours + minutes))?;
            offset = Some(Offset::from_seconds(if sign == 0 { seconds } else { -seconds }).ok()?);
            if self.skip("[") {
                self.take(|c| c != ']');
                self.skip("]");
            }
        }
        self.0.is_empty().then_some(offset)
    }
}

/// A length of time in an option or a setting.
pub(crate) fn duration(text: &str) -> crate::mistake::Result<std::time::Duration> {
    let duration = text
        .trim()
        .parse()
        .map(std::time::Duration::from_millis)
        .or_else(|_| humantime::parse_duration(text));
    duration.map_err(|_| {
        crate::mistake::Mistake::new("give a time with its unit, such as '10 s' or '36 h'")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, day_first: Option<bool>) -> Result<String, NotATime> {
        let (ty, zone) = (types::TIMESTAMP, TimeZone::get("Europe/Paris").unwrap());
        let count = parse(text, &ty, &zone, day_first)?;
        Ok(show(to_local(count, &ty, &zone).unwrap(), &ty, None))
    }

    #[test]
    fn the_usual_spellings_of_one_moment_agree() {
        for text in [
            "2026-03-14 15:09:00",
            "2026-03-14T15:09",
            "2026/3/14 15:09:00.000",
            "20260314T150900",
            "2026-03-14T14:09:00Z",
            "2026-03-14 14:09:00 UTC",
            "2026-03-14T19:39:00+05:30",
            "2026-03-14 09:09:00-05",
            "2026-03-14T15:09:00+01:00[Europe/Paris]",
            "14.03.2026 15:09",
            "14/03/2026 15:09",
            "3/14/2026 3:09:00\u{202f}PM",
            "14-Mar-2026 15:09",
            "March 14th, 2026, 3:09 pm",
            "Sat, 14 Mar 2026 14:09:00 GMT",
            "14/Mar/2026:07:09:00 -0700",
        ] {
            assert_eq!(read(text, None).as_deref(), Ok("2026-03-14 15:09:00"), "{text}");
        }
        assert_eq!(read("9999-12-31 23:59:59,5", None).as_deref(), Ok("9999-12-31 23:59:59.5"));
        assert_eq!(read("1/1/2026 12 AM", None).as_deref(), Ok("2026-01-01 00:00:00"));
    }

    #[test]
    fn the_standard_spelling_reads_as_it_does_the_long_way() {
        let (mut rng, zone) = (fastrand::Rng::with_seed(1), TimeZone::get("Europe/Paris").unwrap());
        for _ in 0..5000 {
            let [month, day, hour, minute, second] = [14, 33, 26, 62, 62].map(|end| rng.u8(..end));
            let (year, end) =
                (rng.u16(..10_000), ["", ".", ".5", ".123456789", ".1234567891"][rng.usize(..5)]);
            let offset = ["", "Z", "+01"][rng.usize(..3)];
            let text = format!(
                "{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{end}{offset}"
            );
            let ty = types::timestamp(types::unit(3 * rng.usize(..4)), rng.bool());
            assert_eq!(
                parse(&text, &ty, &zone, None),
                parse(&format!(" {text}"), &ty, &zone, None),
                "{text}"
            );
        }
    }

    #[test]
    fn day_and_month_are_never_guessed() {
        assert_eq!(read("01/02/2026", None), Err(NotATime::Ambiguous));
        assert_eq!(read("01/02/2026", Some(true)).as_deref(), Ok("2026-02-01 00:00:00"));
        assert_eq!(read("01/02/2026", Some(false)).as_deref(), Ok("2026-01-02 00:00:00"));
        assert_eq!(read("01/13/2026", Some(true)), Err(NotATime::Contrary));
        assert_eq!(read("01/02/26", Some(true)), Err(NotATime::ShortYear));
        for text in ["", "2026-02-30", "1700000000", "2026-01-01 25:00", "2026-01-01 10:00 EST"] {
            assert_eq!(read(text, None), Err(NotATime::Malformed), "{text}");
        }
    }
}
