//! Temporary files that have no name, so that no crash leaves one behind.

use leister::{Error, ErrorKind, Result};
use std::fs::File;
use std::path::Path;

/// Makes one in the job's `folder`, or else in the system's.
pub(super) fn file(folder: Option<&Path>) -> Result<File> {
    let own = folder.and_then(|folder| tempfile::tempfile_in(folder).ok());
    own.map_or_else(tempfile::tempfile, Ok).map_err(failure)
}

/// The error for a failure to use one.
pub(super) fn failure(error: std::io::Error) -> Error {
    let message = format!(
        "cannot use a temporary file in the state folder: {error}; free some space and run again; \
         nothing committed is lost"
    );
    Error::new(ErrorKind::Io, message)
}
