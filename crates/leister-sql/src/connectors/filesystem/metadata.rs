//! The metadata columns of a table of files.

use crate::data::Value;
use crate::data::types::{self, Type};
use leister_formats::{Column, Subject, TableError};
use serde::{Deserialize, Serialize};
use std::path::Path;

const KEYS: [&str; 4] = ["file.modification-time", "file.name", "file.path", "file.size"];

/// Checks that a metadata column has a key and a type that a file can supply.
pub(super) fn check(column: &Column) -> Result<(), TableError> {
    let ty = match column.metadata.as_deref() {
        None => return Ok(()),
        Some("file.name" | "file.path") => Type::Utf8,
        Some("file.size") => Type::Int64,
        Some("file.modification-time") => types::timestamp(types::unit(3), true),
        Some(other) => {
            let subject = Subject::Column(column.name.clone());
            return Err(TableError::unknown("metadata", other, KEYS).about(subject));
        }
    };
    if ty == column.ty {
        Ok(())
    } else {
        Err(TableError::in_column(&column.name, format!("this metadata is {}", types::name(&ty))))
    }
}

/// What is known of a file, apart from its path.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct FileFacts {
    pub bytes: u64,
    pub modified_ms: i64,
}

impl FileFacts {
    /// Those of a local file, if it is still there.
    fn on_disk(path: &Path) -> Option<Self> {
        let file = std::fs::metadata(path).ok()?;
        let modified = jiff::Timestamp::try_from(file.modified().ok()?).ok()?;
        Some(Self { bytes: file.len(), modified_ms: modified.as_millisecond() })
    }
}

/// The value of the metadata `key` for the file at `path`, which is on disk unless its `facts` are
/// given.
pub(super) fn value(key: &str, path: &Path, facts: Option<FileFacts>) -> Option<Value> {
    let facts = || facts.or_else(|| FileFacts::on_disk(path));
    Some(match key {
        "file.path" => Value::text(&path.to_string_lossy()),
        "file.name" => Value::text(&path.file_name()?.to_string_lossy()),
        "file.size" => Value::wide(facts()?.bytes.into()),
        _ => Value::Int(facts()?.modified_ms),
    })
}
