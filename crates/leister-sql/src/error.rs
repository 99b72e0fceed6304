//! The error for a mistake in a job's SQL, and how it is shown.

use leister_formats::TableError;
use sqlparser::tokenizer::{Location, Span};
use std::fmt::{self, Display};
use unicode_width::UnicodeWidthStr;

/// How much of a long line is shown on either side of the caret.
const CONTEXT_CHARS: usize = 60;

pub(crate) type Result<T, E = SqlError> = std::result::Result<T, E>;

/// A message for the author of a job, with the place in the SQL that it is about.
#[derive(Clone, Debug)]
pub(crate) struct SqlError {
    pub message: String,
    place: Option<Location>,
}

/// Fails with a message that has no place yet.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err($crate::error::SqlError::new(format!($($message)*)))
    };
}
pub(crate) use refuse;

impl SqlError {
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), place: None }
    }

    pub fn unsupported(what: impl Display) -> Self {
        Self::new(format!("{what} is not supported"))
    }

    /// The error for a `name` that is none of those `known`. It suggests the nearest.
    pub fn unknown<'a>(kind: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Self {
        TableError::unknown(kind, name, known).into()
    }

    /// Gives the error a place, unless it has one.
    pub fn at(self, span: Span) -> Self {
        Self { place: self.place.or(Some(span.start).filter(|place| place.line > 0)), ..self }
    }

    /// The line of the job that the error is about, if it has a place.
    pub fn line(&self) -> Option<u64> {
        self.place.map(|place| place.line)
    }

    /// The message with its place, and the line with a caret under it. The place is in the `text`
    /// of `file`, which follows `lines_before` lines of the job.
    pub fn show(&self, file: &str, text: &str, lines_before: u64) -> String {
        let Some(Location { line, column }) = self.place else {
            return format!("{file}: {}", self.message);
        };
        let line = line - lines_before;
        let source = text.lines().nth((line as usize).saturating_sub(1)).unwrap_or_default();
        let source = hide_passwords(source);
        let chars = Vec::from_iter(source.chars().map(|c| if c.is_control() { ' ' } else { c }));
        let at = (column as usize).saturating_sub(1).min(chars.len());
        let before = String::from_iter(&chars[at.saturating_sub(CONTEXT_CHARS)..at]);
        let after = String::from_iter(chars[at..].iter().take(CONTEXT_CHARS));
        let (margin, indent) = (" ".repeat(line.to_string().len()), " ".repeat(before.width()));
        format!(
            "{file}:{line}:{column}: {}\n {line} | {before}{after}\n {margin} | {indent}^",
            self.message
        )
    }
}

/// Replaces the secrets in a line of SQL with asterisks.
pub(crate) fn hide_passwords(line: &str) -> String {
    let secret = regex::Regex::new(
        r"('[^']*(?:password|secret|token|user-info|properties\.[^']*)'\s*=?\s*'|password=|://[^/@':]*:)((?:[^']|'')*)([@'])",
    );
    let hide = |found: &regex::Captures| match (&found[1], found[2].rsplit_once('@')) {
        (start, None) if start.starts_with(':') => found[0].to_owned(),
        (start, host) => {
            let (secret, rest) = host.filter(|_| start.starts_with(':')).unwrap_or((&found[2], ""));
            let at = if rest.is_empty() { "" } else { "@" };
            format!("{start}{}{at}{rest}{}", "*".repeat(secret.chars().count()), &found[3])
        }
    };
    secret.map_or(String::new(), |secret| secret.replace_all(line, hide).into())
}

/// Gives the error of a result a place.
pub(crate) trait At {
    fn at(self, span: Span) -> Self;
}

impl<T> At for Result<T> {
    fn at(self, span: Span) -> Self {
        self.map_err(|error| error.at(span))
    }
}

impl Display for SqlError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for SqlError {}

impl From<TableError> for SqlError {
    fn from(error: TableError) -> Self {
        Self::new(error)
    }
}

/// The parser puts the place at the end of its messages.
impl From<sqlparser::parser::ParserError> for SqlError {
    fn from(error: sqlparser::parser::ParserError) -> Self {
        use sqlparser::parser::ParserError::*;
        let (ParserError(text) | TokenizerError(text)) = error else {
            return Self::new("the SQL is nested too deeply; break it up with views");
        };
        let placed = text.rsplit_once(" at Line: ").and_then(|(message, place)| {
            let (line, column) = place.split_once(", Column: ")?;
            Some((message, Location::new(line.parse().ok()?, column.parse().ok()?)))
        });
        let message = placed.map_or(&*text, |(message, _)| message);
        let message =
            message.replacen("Expected: ", "expected ", 1).replacen(", found: ", ", found ", 1);
        // A string may be a secret.
        let message = message
            .split_once(", found '")
            .map_or(message.clone(), |(start, _)| format!("{start}, found a string"));
        Self {
            message: message.replace("found EOF", "found the end"),
            place: placed.map(|(_, place)| place),
        }
    }
}

impl From<SqlError> for sqlparser::parser::ParserError {
    fn from(SqlError { message, place }: SqlError) -> Self {
        Self::ParserError(format!("{message}{}", place.unwrap_or(Location::empty())))
    }
}
