//! Noticing a table's name that lacks the double quotes which PostgreSQL's SQL needs for it.

use super::connection::{Postgres, literal, quoted};
use leister::{Error, ErrorKind, Result};

/// `name` with each of its parts in quotes, unless it has some already.
fn with_quotes(name: &str) -> Option<String> {
    (!name.contains('"')).then(|| Vec::from_iter(name.split('.').map(quoted)).join("."))
}

impl Postgres {
    /// Refuses a `name` that is not valid, or that finds no table although one is spelt just so.
    pub(crate) fn check_table_name(&self, name: &str) -> Result<()> {
        let Some(exact) = with_quotes(name) else { return Ok(()) };
        let select = format!(
            "SELECT WHERE to_regclass({}) IS NULL AND to_regclass({}) IS NOT NULL",
            literal(name),
            literal(&exact)
        );
        if self.texts::<0>(&select).map_err(|error| advise_quotes(error, name))?.is_empty() {
            return Ok(());
        }
        Err(Error::usage(format!(
            "{}: there is no table {name}, since a name without quotes is put in lower case; write \
             it as '{exact}'",
            self.address
        )))
    }
}

/// Adds the remedy to the server's refusal of `name`, if that has characters which need quotes.
pub(super) fn advise_quotes(error: Error, name: &str) -> Error {
    let is_plain = |part: &str| {
        !part.starts_with(|first: char| first.is_ascii_digit())
            && part.chars().all(|own| own.is_alphanumeric() || own == '_')
    };
    match with_quotes(name) {
        Some(exact) if error.kind() == ErrorKind::Usage && !name.split('.').all(is_plain) => {
            Error::usage(format!("{error}; write the table's name as '{exact}'"))
        }
        _ => error,
    }
}
