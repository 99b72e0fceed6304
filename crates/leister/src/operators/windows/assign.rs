//! Which windows a time falls into, for the kinds whose bounds do not depend on the records.

use super::Window;
use crate::error::{Error, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;

#[derive(Clone, Debug)]
pub(crate) enum Grid {
    Even(Even),
    /// Calendar days, which clock changes make longer or shorter.
    Days(TimeZone),
}

/// Windows of one size that start at a fixed interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Even {
    pub size: i64,
    pub slide: i64,
    pub offset: i64,
}

pub(crate) fn greatest_common_divisor(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

impl Even {
    /// The start of the last window that starts at or before `time`.
    #[inline]
    pub fn last_start(self, time: i64) -> i64 {
        time - (time - self.offset).rem_euclid(self.slide)
    }

    /// The start of the first window that ends after `time`.
    pub fn first_start(self, time: i64) -> i64 {
        self.last_start(time - self.size) + self.slide
    }

    /// The longest spans that no window starts or ends inside.
    pub fn panes(self) -> Self {
        let size = greatest_common_divisor(self.size, self.slide);
        Self { size, slide: size, ..self }
    }
}

impl Grid {
    /// The last window that starts at or before `time`.
    #[inline]
    pub fn last(&self, time: i64) -> Result<Window> {
        match self {
            Self::Even(even) => {
                let start = even.last_start(time);
                Ok(Window { start, end: start + even.size })
            }
            Self::Days(zone) => day(zone, time).map_err(|error| {
                Error::input(format!("the time {time} is in no calendar day: {error}"))
            }),
        }
    }

    /// The windows that hold `time`, earliest first.
    #[inline]
    pub fn windows(&self, time: i64) -> Result<impl Iterator<Item = Window> + use<>> {
        let last = self.last(time)?;
        let (first, step) = match self {
            Self::Even(even) if even.size != even.slide => (even.first_start(time), even.slide),
            _ => (last.start, 1),
        };
        let starts = (first..=last.start).step_by(step as usize);
        Ok(starts.map(move |start| Window { start, end: start + last.end - last.start }))
    }

    pub fn panes(&self) -> Self {
        match self {
            Self::Even(even) => Self::Even(even.panes()),
            days => days.clone(),
        }
    }
}

fn day(zone: &TimeZone, time: i64) -> Result<Window, jiff::Error> {
    let start = |date: jiff::civil::Date| {
        Ok::<_, jiff::Error>(
            date.to_zoned(zone.clone())?.start_of_day()?.timestamp().as_millisecond(),
        )
    };
    let mut date = zone.to_datetime(Timestamp::from_millisecond(time)?).date();
    // Where the clocks go back across midnight, the hour that repeats belongs to the new day.
    while start(date.tomorrow()?)? <= time {
        date = date.tomorrow()?;
    }
    Ok(Window { start: start(date)?, end: start(date.tomorrow()?)? })
}
