//! What the letters of a pattern stand for.

use crate::error::{Result, refuse};
use jiff::civil::{Date, DateTime, Time};

const MONTHS: &str =
    "January February March April May June July August September October November December";
const WEEKDAYS: &str = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday";

/// Which of Java's two classes a function's pattern is for. A few letters differ between them.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Dialect {
    DateTimeFormatter,
    SimpleDateFormat,
}

/// A compiled pattern.
pub(crate) struct Pattern {
    pub(super) parts: Vec<Part>,
    pub(super) dialect: Dialect,
}

pub(super) enum Part {
    Literal(char),
    /// A field's number, with zeros in front up to a width.
    Number(Field, usize),
    /// The last two digits of a year.
    ShortYear(Field),
    /// So many digits of a second.
    Fraction(usize),
    Name(Field, Style),
    /// An offset from UTC, with the letter that asks for it and how often that is repeated.
    Offset(char, usize),
    /// A zone's abbreviation, such as `CET`.
    ZoneName,
    /// A zone's IANA name.
    ZoneId,
    /// The start of a section that a text may lack.
    Open,
    Close,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Narrow,
    Short,
    Full,
}

/// A number that a time has. Weeks start on Sunday, and the first has the first day of its period.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Era,
    Year,
    /// The year in which the week ends.
    WeekYear,
    Quarter,
    Month,
    WeekOfYear,
    WeekOfMonth,
    DayOfYear,
    Day,
    /// Which of the month's Mondays, say, the day is.
    WeekdayInMonth,
    /// From 1 for Monday.
    Weekday,
    /// From 1 for Sunday.
    DayOfWeek,
    /// 1 before noon, and 2 from then on.
    HalfOfDay,
    Hour,
    HourFrom1,
    HourOfHalf,
    HourOfHalfFrom1,
    Minute,
    Second,
    Millisecond,
    Nanosecond,
    MillisecondOfDay,
    NanosecondOfDay,
}

impl Field {
    /// The field's number at a time.
    pub fn of(self, local: DateTime) -> i64 {
        let since_sunday = |date: Date| i64::from(date.weekday().to_sunday_zero_offset());
        let (date, day, hour) = (local.date(), i64::from(local.day()), i64::from(local.hour()));
        // The day of the year on which the week ends, which may be past the end of the year.
        let saturday = || i64::from(local.day_of_year()) + 6 - since_sunday(date);
        let ends_next_year = || saturday() > local.days_in_year().into();
        let since_midnight = || local.time().duration_since(Time::midnight());
        match self {
            Self::Era => 1 + i64::from(local.year() > 0),
            Self::Year => local.year().into(),
            Self::WeekYear => i64::from(local.year()) + i64::from(ends_next_year()),
            Self::Quarter => i64::from(local.month() + 2) / 3,
            Self::Month => local.month().into(),
            Self::WeekOfYear if ends_next_year() => 1,
            Self::WeekOfYear => (saturday() + 6) / 7,
            Self::WeekOfMonth => (day + since_sunday(date.first_of_month()) + 6) / 7,
            Self::DayOfYear => local.day_of_year().into(),
            Self::Day => day,
            Self::WeekdayInMonth => (day + 6) / 7,
            Self::Weekday => local.weekday().to_monday_one_offset().into(),
            Self::DayOfWeek => since_sunday(date) + 1,
            Self::HalfOfDay => hour / 12 + 1,
            Self::Hour => hour,
            Self::HourFrom1 => (hour + 23) % 24 + 1,
            Self::HourOfHalf => hour % 12,
            Self::HourOfHalfFrom1 => (hour + 11) % 12 + 1,
            Self::Minute => local.minute().into(),
            Self::Second => local.second().into(),
            Self::Millisecond => local.millisecond().into(),
            Self::Nanosecond => local.subsec_nanosecond().into(),
            Self::MillisecondOfDay => since_midnight().as_millis() as i64,
            Self::NanosecondOfDay => since_midnight().as_nanos() as i64,
        }
    }

    /// The names of the field's numbers, from 1.
    pub fn names(self, style: Style) -> impl Iterator<Item = &'static str> {
        let (names, separator) = match (self, style) {
            (Self::Month, _) => (MONTHS, ' '),
            (Self::Weekday, _) => (WEEKDAYS, ' '),
            (Self::Era, Style::Full) => ("Before Christ,Anno Domini", ','),
            (Self::Era, _) => ("BC,AD", ','),
            (Self::Quarter, Style::Full) => {
                ("1st quarter,2nd quarter,3rd quarter,4th quarter", ',')
            }
            (Self::Quarter, Style::Short) => ("Q1,Q2,Q3,Q4", ','),
            (Self::Quarter, Style::Narrow) => ("1,2,3,4", ','),
            _ => ("AM,PM", ','),
        };
        names.split(separator).map(move |name| match style {
            Style::Narrow => &name[..1],
            Style::Short => &name[..name.len().min(3)],
            Style::Full => name,
        })
    }
}

impl Pattern {
    /// Compiles a pattern with which times are written.
    pub fn new(java: &str, dialect: Dialect) -> Result<Self> {
        let chars = Vec::from_iter(java.chars());
        let mut parts = Vec::new();
        let mut is_quoted = false;
        for run in chars.chunk_by(|a, b| a == b && (*a == '\'' || a.is_ascii_alphabetic())) {
            match run[0] {
                '\'' => {
                    is_quoted ^= run.len() % 2 == 1;
                    parts.extend((0..run.len() / 2).map(|_| Part::Literal('\'')));
                }
                '[' if !is_quoted && dialect == Dialect::DateTimeFormatter => {
                    parts.push(Part::Open)
                }
                ']' if !is_quoted && dialect == Dialect::DateTimeFormatter => {
                    parts.push(Part::Close)
                }
                c if is_quoted || !c.is_ascii_alphabetic() => {
                    parts.extend(run.iter().copied().map(Part::Literal));
                }
                letter => match part(letter, run.len(), dialect) {
                    Some(part) => parts.push(part),
                    None => refuse!(
                        "{} is not supported in a pattern; write one such as yyyy-MM-dd HH:mm:ss, \
                         with any other letters between two quotes",
                        String::from_iter(run)
                    ),
                },
            }
        }
        Ok(Self { parts, dialect })
    }

    /// Compiles a pattern with which times are read.
    pub fn for_reading(java: &str, dialect: Dialect) -> Result<Self> {
        use Field::*;
        let pattern = Self::new(java, dialect)?;
        if pattern.has_any(&[WeekYear, WeekOfYear, WeekOfMonth, WeekdayInMonth]) {
            refuse!("Y, w, W and F count weeks, by which no date can be read; the year is yyyy");
        }
        Ok(pattern)
    }

    /// Whether what it writes depends on the fraction of a second.
    pub fn has_fraction(&self) -> bool {
        use Field::*;
        self.parts.iter().any(|part| matches!(part, Part::Fraction(_)))
            || self.has_any(&[Millisecond, Nanosecond, MillisecondOfDay, NanosecondOfDay])
    }

    fn has_any(&self, fields: &[Field]) -> bool {
        self.parts.iter().any(|part| match part {
            Part::Number(field, _) | Part::ShortYear(field) => fields.contains(field),
            _ => false,
        })
    }
}

/// What a letter stands for when it is repeated `count` times.
fn part(letter: char, count: usize, dialect: Dialect) -> Option<Part> {
    let is_simple = dialect == Dialect::SimpleDateFormat;
    let number = |field| Part::Number(field, count);
    let name = |field| match count {
        ..=3 => Part::Name(field, Style::Short),
        5 if !is_simple => Part::Name(field, Style::Narrow),
        _ => Part::Name(field, Style::Full),
    };
    Some(match (letter, count) {
        (_, 20..) => return None,
        ('u', _) if is_simple => number(Field::Weekday),
        ('S', _) if is_simple => number(Field::Millisecond),
        ('Z', _) if is_simple => Part::Offset('Z', 1),
        ('G', _) if is_simple => Part::Name(Field::Era, Style::Short),
        ('G', _) => name(Field::Era),
        ('y' | 'u', 2) => Part::ShortYear(Field::Year),
        ('y' | 'u', _) => number(Field::Year),
        ('Y', 2) => Part::ShortYear(Field::WeekYear),
        ('Y', _) => number(Field::WeekYear),
        ('Q' | 'q', ..=2) => number(Field::Quarter),
        ('Q' | 'q', _) => name(Field::Quarter),
        ('M' | 'L', ..=2) => number(Field::Month),
        ('M' | 'L', _) => name(Field::Month),
        ('w', _) => number(Field::WeekOfYear),
        ('W', _) => number(Field::WeekOfMonth),
        ('D', _) => number(Field::DayOfYear),
        ('d', _) => number(Field::Day),
        ('F', _) => number(Field::WeekdayInMonth),
        ('e' | 'c', ..=2) => number(Field::DayOfWeek),
        ('E' | 'e' | 'c', _) => name(Field::Weekday),
        ('a', _) => Part::Name(Field::HalfOfDay, Style::Short),
        ('H', _) => number(Field::Hour),
        ('k', _) => number(Field::HourFrom1),
        ('K', _) => number(Field::HourOfHalf),
        ('h', _) => number(Field::HourOfHalfFrom1),
        ('m', _) => number(Field::Minute),
        ('s', _) => number(Field::Second),
        ('S', ..=9) => Part::Fraction(count),
        ('n', _) => number(Field::Nanosecond),
        ('A', _) => number(Field::MillisecondOfDay),
        ('N', _) => number(Field::NanosecondOfDay),
        ('X' | 'x' | 'Z', ..=5) | ('O', 1 | 4) => Part::Offset(letter, count),
        ('z', ..=3) => Part::ZoneName,
        ('V', 2) => Part::ZoneId,
        _ => return None,
    })
}
