//! Finding the columns of a table that declares none, in the schemas of its formats.

use super::kafka;
use crate::connector::TableContext;
use leister_formats::{Container, FoundColumns, Options, TableError};
use std::path::{Path, PathBuf};

/// How many folders deep a table's last file is looked for. A link may lead in a circle.
const MAX_FOLDER_DEPTH: usize = 32;

/// What the schemas of a table's formats say of it.
pub(crate) struct Found {
    pub of_formats: FoundColumns,
    /// Options of the connector that those columns need, and that the table does not give.
    pub layout: Vec<(String, String)>,
}

/// Asks the formats of a `table` that has no columns. It returns `None` if they have no schemas.
pub(crate) fn find(
    table: &TableContext,
    options: &mut Options,
) -> Result<Option<Found>, TableError> {
    let connector = options.text("connector").unwrap_or_default().to_lowercase();
    let (container, file) = match connector.as_str() {
        "kafka" | "upsert-kafka" => {
            let found = kafka::find_columns(connector != "kafka", table, options)?;
            return Ok(found.map(|(of_formats, layout)| Found { of_formats, layout }));
        }
        _ if !options.has("format") => return Ok(None),
        "filesystem" => {
            let path = options.text("path").unwrap_or_default();
            (Container::Files, last_file(Path::new(path.trim_start_matches("file://")), 0))
        }
        _ => (Container::Messages, None),
    };
    let found = table.format(container, options)?.format.find_columns(file.as_deref())?;
    Ok(found.map(|of_formats| Found { of_formats, layout: Vec::new() }))
}

/// The file at `path`, or else the last by name below it, which usually has the newest schema.
fn last_file(path: &Path, depth: usize) -> Option<PathBuf> {
    if path.is_file() {
        return Some(path.to_owned()).filter(|_| path.metadata().is_ok_and(|file| file.len() > 0));
    }
    let entries = path.read_dir().ok().filter(|_| depth < MAX_FOLDER_DEPTH)?.flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name()));
    names.retain(|name| !matches!(name.as_encoded_bytes(), [b'.' | b'_', ..]));
    names.sort();
    names.iter().rev().find_map(|name| last_file(&path.join(name), depth + 1))
}
