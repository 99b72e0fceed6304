//! Files in and files out.
//!
//! ```
//! use leister::{Options, Topology, files};
//!
//! # let dir = tempfile::tempdir()?;
//! # let [log, errors, state] = ["app.log", "errors", "state"].map(|name| dir.path().join(name));
//! std::fs::write(&log, "INFO started\nERROR out of tea\n")?;
//!
//! let topology = Topology::new("errors");
//! topology
//!     .stream("log", files::lines(&log))
//!     .filter(|line| line.starts_with("ERROR"))
//!     .sink("errors", files::text(&errors));
//! topology.run(Options::new().state(state))?;
//!
//! let written = std::fs::read_to_string(errors.join("errors-00000001.txt"))?;
//! assert_eq!(written, "ERROR out of tea\n");
//! # Ok::<(), leister::Error>(())
//! ```

mod csv_input;
pub(crate) mod csv_layout;
mod cut;
pub(crate) mod decoder;
mod digits;
mod feed;
pub(crate) mod flat_json;
mod flat_serde;
pub(crate) mod format;
pub(crate) mod framing;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod input;
pub(crate) mod json_input;
mod lines;
pub(crate) mod listing;
mod output;
mod packed;
pub(crate) mod plain_csv;
mod plain_serde;
mod position;
mod rotation;
pub(crate) mod spelling;
pub(crate) mod stdin;
pub(crate) mod text_line;
pub(crate) mod unpack;

pub use csv_input::CsvRecords;
pub use format::{Csv, ExportRow, Format, JsonLines, PlainText};
pub use input::Input;
pub use json_input::JsonRecords;
pub use lines::Lines;
pub(crate) use output::Desk;
pub use output::Output;
pub use stdin::stdin;

use crate::codec::Record;
use serde::de::DeserializeOwned;
use std::path::{Component, Path, PathBuf};

/// Reads the lines of a file, of every file below a folder, or of the files that match a glob.
///
/// Files and folders whose names start with `.` are passed over. A file is UTF-8 or UTF-16, and
/// may be compressed with gzip or zstd. A line is at most 16 MiB long; a byte order mark and the
/// line's ending (LF or CRLF) are not part of it.
pub fn lines(path: impl AsRef<Path>) -> Input<Lines> {
    Input::new(path.as_ref(), Lines(()))
}

/// Reads one JSON value a line, or one array of objects, from files found as by [`lines`]. Blank
/// lines are passed over, and a number may be spelt as a string.
pub fn read_json_lines<T: Record + DeserializeOwned>(
    path: impl AsRef<Path>,
) -> Input<JsonRecords<T>> {
    Input::new(path.as_ref(), JsonRecords(std::marker::PhantomData))
}

/// Reads CSV into structs or tuples, from files found as by [`lines`].
///
/// The delimiter is detected. A row is a header if it names most of a struct's fields, in
/// any case, and then decides the order of the columns. An empty field is `None`, as is `NA` for a
/// number. Blank rows are passed over.
pub fn read_csv<T: Record + DeserializeOwned>(path: impl AsRef<Path>) -> Input<CsvRecords<T>> {
    Input::new(path.as_ref(), CsvRecords::new())
}

/// Writes CSV, with no header, into `folder`. Tuples and structs become the fields of one row.
pub fn csv(folder: impl AsRef<Path>) -> Output<Csv> {
    Output::new(folder.as_ref(), Csv(()))
}

/// Writes one JSON value a line into `folder`.
pub fn json_lines(folder: impl AsRef<Path>) -> Output<JsonLines> {
    Output::new(folder.as_ref(), JsonLines(()))
}

/// Writes each record as one line of text into `folder`.
pub fn text(folder: impl AsRef<Path>) -> Output<PlainText> {
    Output::new(folder.as_ref(), PlainText(()))
}

/// One spelling for a path however it was typed, whether or not it exists yet. A link at its end is
/// kept, since rotation may point that elsewhere.
pub(crate) fn normalize(path: &Path) -> PathBuf {
    let Ok(absolute) = std::path::absolute(path) else { return path.to_owned() };
    match (absolute.parent(), absolute.components().next_back()) {
        (Some(parent), Some(Component::Normal(name))) if !absolute.is_dir() => {
            parent.canonicalize().unwrap_or_else(|_| normalize(parent)).join(name)
        }
        _ => absolute.canonicalize().unwrap_or(absolute),
    }
}
