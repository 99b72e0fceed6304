//! The options in a table's `WITH` clause.

use crate::error::{Subject, TableError, nearest};
use std::time::Duration;

type Result<T> = std::result::Result<T, TableError>;

/// A table's options. Its connector and its formats each take theirs, and any that is left over is
/// a mistake.
pub struct Options {
    /// The keys and values that have not been taken yet.
    left: Vec<(String, String)>,
    /// The keys that have been asked for, from which a misspelt one gets its suggestion.
    known: Vec<String>,
    /// The keys whose values are not to be parsed.
    forgotten: Vec<String>,
    /// The keys and values that hold where the table gives none.
    defaults: Vec<(String, String)>,
}

impl Options {
    /// Holds these keys and values.
    pub fn new<S: Into<String>>(pairs: impl IntoIterator<Item = (S, S)>) -> Self {
        let left = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        Self { left, known: Vec::new(), forgotten: Vec::new(), defaults: Vec::new() }
    }

    /// Says that the value of `key` is not known, as in a test of a job. [`get`](Self::get) then
    /// finds none, and [`need`](Self::need) parses its example.
    pub fn forget_value(&mut self, key: &str) {
        self.forgotten.push(key.to_owned());
    }

    /// Gives `key` a value for the case that the table gives it none, as a connector may for an option
    /// of its format. It is no mistake if nobody takes it.
    pub fn set_default(&mut self, key: &str, value: &str) {
        self.defaults.push((key.to_owned(), value.to_owned()));
    }

    /// The value of an option that has not been taken yet, which this leaves there.
    pub fn peek(&self, key: &str) -> Option<&str> {
        self.left.iter().find(|(given, _)| given == key).map(|(_, value)| value.as_str())
    }

    fn is_forgotten(&self, key: &str) -> bool {
        self.forgotten.iter().any(|forgotten| forgotten == key)
    }

    /// Takes an option if it is there, and parses it with `parse`.
    pub fn get<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<Option<T>> {
        let value = self.text(key).filter(|_| !self.is_forgotten(key));
        let parsed = value.map(|value| parse(&value)).transpose();
        parsed.map_err(|error| error.about(Subject::Value(key.to_owned())))
    }

    /// As [`get`](Self::get), for an option that is required. The error shows `example` as its value.
    pub fn need<T>(
        &mut self,
        key: &str,
        example: &str,
        parse: impl FnOnce(&str) -> Result<T>,
    ) -> Result<T> {
        if self.is_forgotten(key) && self.text(key).is_some() {
            let needed = TableError::new("even a test needs this value; pass its --var");
            return parse(example).map_err(|_| needed.about(Subject::Value(key.to_owned())));
        }
        self.get(key, parse)?.ok_or_else(|| {
            match self.keys().find(|given| nearest(given, &[key]).is_some()) {
                Some(given) => {
                    TableError::unknown("option", given, [key]).about(Subject::Key(given.into()))
                }
                None => {
                    TableError::new(format!("the table needs the option '{key}' = '{example}'"))
                }
            }
        })
    }

    /// The keys of the options that have not been taken yet.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.left.iter().map(|(key, _)| key.as_str())
    }

    /// Whether the option is there, and has not been taken yet.
    pub fn has(&self, key: &str) -> bool {
        self.keys().any(|given| given == key)
    }

    /// Takes an option as it is written.
    pub fn text(&mut self, key: &str) -> Option<String> {
        self.known.push(key.to_owned());
        let given = self.left.extract_if(.., |(given, _)| given == key).next();
        let default = || self.defaults.iter().find(|(known, _)| known == key).cloned();
        given.or_else(default).map(|(_, value)| value)
    }

    /// Takes an option that is one of `choices`, in any letter case.
    pub fn choice<'a>(&mut self, key: &str, choices: &[&'a str]) -> Result<Option<&'a str>> {
        self.get(key, |text| {
            let found = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(text));
            found.ok_or_else(|| TableError::unknown(key, text, choices.iter().copied()))
        })
    }

    /// Takes an option that is `true` or `false`.
    pub fn flag(&mut self, key: &str) -> Result<Option<bool>> {
        Ok(self.choice(key, &["true", "false"])?.map(|text| text == "true"))
    }

    /// Takes an option that is a count.
    pub fn number<T: std::str::FromStr>(&mut self, key: &str) -> Result<Option<T>> {
        let refusal = |_| TableError::new(format!("{key} takes a number that is not negative"));
        self.get(key, |text| text.parse().map_err(refusal))
    }

    /// Takes an option that is a [length of time](parse_duration).
    pub fn duration(&mut self, key: &str) -> Result<Option<Duration>> {
        self.get(key, parse_duration)
    }

    /// The error for the first option that nobody has taken, if there is one.
    pub fn left_over(&self) -> Option<TableError> {
        let key = self.keys().next()?;
        let known = self.known.iter().map(String::as_str);
        Some(TableError::unknown("option", key, known).about(Subject::Key(key.into())))
    }
}

/// The values may be passwords.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.keys()).finish()
    }
}

/// Parses a length of time, such as `10 s`. A bare number is milliseconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let duration = text.trim().parse().map(Duration::from_millis);
    duration
        .or_else(|_| humantime::parse_duration(text))
        .map_err(|_| TableError::new("give a time with its unit, such as '10 s' or '36 h'"))
}
