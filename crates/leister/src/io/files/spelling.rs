//! How people spell numbers, truth values, dates and missing values.

use serde::{Deserialize, Serialize};

/// A file's way with what could be read in two ways. `None` is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Habits {
    /// Whether `1,234` is less than 2.
    pub decimal_comma: Option<bool>,
    /// Whether `01/02/2026` is in February.
    pub day_first: Option<bool>,
}

/// What a column holds, as far as its spelling goes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum CellKind {
    Whole,
    Fraction,
    Boolean,
    Date,
    Text,
}

/// For one habit: whether cells have spoken against it, for it, and either way.
#[derive(Default)]
struct Votes([bool; 3]);

impl Votes {
    fn note(&mut self, vote: Option<bool>) {
        self.0[vote.map_or(2, usize::from)] = true;
    }

    fn outcome(&self) -> Option<bool> {
        (self.0[0] != self.0[1]).then_some(self.0[1])
    }
}

/// What the cells of a sample show.
#[derive(Default)]
pub(super) struct Evidence {
    comma: Votes,
    /// Whether a number is like `1.234`.
    has_doubtful_point: bool,
    day_first: Votes,
}

impl Evidence {
    pub fn note(&mut self, cell: &str, kind: CellKind) {
        match kind {
            CellKind::Whole | CellKind::Fraction if cell.contains([',', '.']) => {
                let read = |comma| read_number(cell.trim(), comma).is_some();
                match (read(false), read(true)) {
                    (true, true) if cell.contains(',') => self.comma.note(None),
                    (true, true) => self.has_doubtful_point = true,
                    (point, comma) if point != comma => self.comma.note(Some(comma)),
                    _ => {}
                }
            }
            CellKind::Date => {
                let mut parts = cell.trim().split(['/', '-', ' ']);
                let mut next = |digits: std::ops::RangeInclusive<usize>| {
                    parts.next().filter(|it| digits.contains(&it.len()))?.parse::<u16>().ok()
                };
                if let (Some(a), Some(b), Some(_)) = (next(1..=2), next(1..=2), next(4..=4))
                    && a != b
                {
                    self.day_first.note(((a > 12) != (b > 12)).then_some(a > 12));
                }
            }
            _ => {}
        }
    }

    /// What the cells show or, failing that, the delimiter suggests, and whether there are cells
    /// that only more of the file could explain.
    pub fn habits(&self, delimiter: u8) -> (Habits, bool) {
        let [has_point, has_comma, has_doubtful_comma] = self.comma.0;
        let decimal_comma = match (has_point, has_comma) {
            (true, true) => None,
            (true, false) => Some(false),
            (false, true) => (delimiter != b',' || !self.has_doubtful_point).then_some(true),
            (false, false) => {
                (delimiter == b',' || (delimiter != b';' && !has_doubtful_comma)).then_some(false)
            }
        };
        let has_doubt = has_doubtful_comma || (self.has_doubtful_point && delimiter == b';');
        let wants_more =
            (has_doubt && !has_point && !has_comma) || self.day_first.0 == [false, false, true];
        (Habits { decimal_comma, day_first: self.day_first.outcome() }, wants_more)
    }
}

/// Whether a cell of a column that is not text stands for no value.
pub fn is_missing(cell: &str) -> bool {
    let cell = cell.trim();
    ["", "NA", "N/A", "#N/A", "NULL", "None", "\\N"].iter().any(|it| cell.eq_ignore_ascii_case(it))
}

/// A truth value in any usual spelling.
pub fn boolean(cell: &str) -> Option<bool> {
    let is_among = |words: [&str; 6]| words.iter().any(|it| cell.trim().eq_ignore_ascii_case(it));
    let is_true = is_among(["true", "t", "yes", "y", "on", "1"]);
    (is_true || is_among(["false", "f", "no", "n", "off", "0"])).then_some(is_true)
}

/// Why a cell could not be read as a number.
#[derive(Debug, PartialEq)]
pub enum NotANumber {
    /// It is none.
    Malformed,
    /// It could be either of two, and the file does not show which.
    Ambiguous,
}

/// A number as Rust spells it, from one that may have a decimal comma and grouped digits.
pub fn plain_number(cell: &str, decimal_comma: Option<bool>) -> Result<String, NotANumber> {
    let cell = cell.trim();
    match (read_number(cell, false), read_number(cell, true), decimal_comma) {
        (Some(point), Some(comma), None) if point != comma => Err(NotANumber::Ambiguous),
        (_, Some(number), Some(true)) | (Some(number), _, _) | (None, Some(number), _) => {
            Ok(number)
        }
        (None, None, _) => Err(NotANumber::Malformed),
    }
}

fn read_number(cell: &str, decimal_comma: bool) -> Option<String> {
    let (mark, other) = if decimal_comma { (',', '.') } else { ('.', ',') };
    let (sign, rest) = match cell.strip_prefix(['-', '\u{2212}']) {
        Some(rest) => ("-", rest),
        None => ("", cell.strip_prefix('+').unwrap_or(cell)),
    };
    let (digits, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
    let (whole, fraction) = digits.split_once(mark).unwrap_or((digits, ""));
    let groups = Vec::from_iter(whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '\u{2019}']));
    let is_grouped = (1..=3).contains(&groups[0].len())
        && !groups[0].starts_with('0')
        && groups[1..].iter().all(|group| group.len() == 3);
    let whole = groups.concat();
    let is_sound = (groups.len() == 1 || is_grouped)
        && whole.len() + fraction.len() > 0
        && whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit())
        && (exponent.is_empty() || exponent[1..].parse::<i32>().is_ok());
    let (whole, fraction) =
        (if whole.is_empty() { "0" } else { &whole }, fraction.trim_end_matches('0'));
    let point = if fraction.is_empty() { "" } else { "." };
    is_sound.then(|| format!("{sign}{whole}{point}{fraction}{exponent}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_by_its_own_form_or_else_by_the_habit_of_its_file() {
        for (cell, habit, number) in [
            ("1,5", None, Ok("1.5")),
            ("0,125", None, Ok("0.125")),
            ("-1.234,50", None, Ok("-1234.5")),
            ("1,234,567", None, Ok("1234567")),
            ("1\u{a0}234,5", None, Ok("1234.5")),
            ("+1,5E3", None, Ok("1.5E3")),
            ("1.234", None, Err(NotANumber::Ambiguous)),
            ("1.2345", None, Ok("1.2345")),
            ("1.234", Some(true), Ok("1234")),
            ("1,234", Some(true), Ok("1.234")),
            ("1,234", Some(false), Ok("1234")),
            ("1,234", None, Err(NotANumber::Ambiguous)),
            ("1,23,4", None, Err(NotANumber::Malformed)),
            ("12 5", None, Err(NotANumber::Malformed)),
            (".", None, Err(NotANumber::Malformed)),
        ] {
            assert_eq!(plain_number(cell, habit), number.map(str::to_owned), "{cell}");
        }
    }
}
