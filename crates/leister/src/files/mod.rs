//! Reading and writing files, as lines, CSV, JSON or a [format](crate::format) of your own.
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

pub(crate) mod block_decoder;
mod blocks;
mod bytes;
mod compressed;
mod copies;
mod decompress;
mod decompressed_stream;
mod encoded;
mod export;
mod feed;
mod history;
mod input;
mod line_numbers;
pub(crate) mod listing;
mod matches;
mod names;
mod new_files;
mod old_backups;
mod open_results;
mod order;
mod output;
mod planner;
mod position;
mod relocation;
mod replay;
mod replay_originals;
mod rotation;
mod shares;
mod sink;
mod splits;
mod stdin;
mod text_stream;
mod unpacked;

pub use crate::text_formats::csv_input::CsvRecords;
pub use crate::text_formats::encoder::{Csv, Encoder as Format, ExportRow, JsonLines, PlainText};
pub use crate::text_formats::json_input::JsonRecords;
pub use crate::text_formats::lines::Lines;
pub use blocks::BlockInput;
pub use decompress::read_text;
pub use encoded::Encoded;
pub(crate) use export::ExportContext;
pub use input::Input;
pub use order::natural_key;
pub use output::Output;
pub use replay_originals::ReplayedOriginals;
pub use stdin::{Stdin, stdin, stdin_as};
pub use text_stream::{TextOffset, TextSplit, TextStream};

use crate::codec::Record;
use crate::text_formats::csv_dialect::Quoting;
use serde::de::DeserializeOwned;
use std::path::Path;

/// Reads the lines of a file, of every file below a folder, or of the files that match a glob.
///
/// Files and folders whose names start with `.` or `_` are passed over, and so are copies such as
/// `app.log~`. A file may be compressed with gzip or zstd. It is UTF-8, unless it has a byte order
/// mark or the job gives an [encoding](Input::encoding). A line over 16 MiB is a bad record; a byte
/// order mark and the line's ending (LF or CRLF) are not part of it.
pub fn lines(path: impl AsRef<Path>) -> Input<Lines> {
    Input::new(path, Lines(()))
}

/// Reads one JSON value a line, or one array of objects, from files found as by [`lines`]. Blank
/// lines are passed over, and a number may be spelt as a string.
pub fn read_json_lines<T: Record + DeserializeOwned>(
    path: impl AsRef<Path>,
) -> Input<JsonRecords<T>> {
    Input::new(path, JsonRecords(std::marker::PhantomData))
}

/// Reads CSV into structs or tuples, from files found as by [`lines`].
///
/// The delimiter is detected. A row is a header if it names most of a struct's fields, in
/// any case, and then decides the order of the columns. An empty field is `None`, as is `NA` for a
/// number. Blank rows are passed over.
pub fn read_csv<T: Record + DeserializeOwned>(path: impl AsRef<Path>) -> Input<CsvRecords<T>> {
    Input::new(path, CsvRecords::new())
}

/// Writes CSV, with no header, into `folder`. Tuples and structs become the fields of one row.
pub fn csv(folder: impl AsRef<Path>) -> Output<Csv> {
    Output::new(folder, Csv(()))
}

/// Writes one JSON value a line into `folder`.
pub fn json_lines(folder: impl AsRef<Path>) -> Output<JsonLines> {
    Output::new(folder, JsonLines(()))
}

/// Writes each record as one line of text into `folder`.
pub fn text(folder: impl AsRef<Path>) -> Output<PlainText> {
    Output::new(folder, PlainText(()))
}

impl<T> Input<CsvRecords<T>> {
    /// Sets what separates the fields, so that it is not detected.
    #[must_use]
    pub fn delimiter(mut self, delimiter: u8) -> Self {
        self.format.columns.delimiter = Some(delimiter);
        self
    }

    /// Says whether each file starts with a header, so that it is not detected.
    #[must_use]
    pub fn header(mut self, header: bool) -> Self {
        self.format.columns.header = Some(header);
        self
    }

    /// Sets the character that makes the next quote, delimiter or line break part of the text, as
    /// the backslash does in `"a \"big\" box"`. Two of it stand for one.
    #[must_use]
    pub fn escape_character(mut self, escape: u8) -> Self {
        self.format.columns.escape = Some(escape);
        self
    }

    /// Says whether `"` is a character like any other, as in many tab-separated files, or may
    /// enclose a field. Until this is said, a row that could be read either way stops the job.
    #[must_use]
    pub fn disable_quote_character(mut self, is_disabled: bool) -> Self {
        self.format.columns.quoting =
            if is_disabled { Quoting::Disabled } else { Quoting::Enabled };
        self
    }

    /// Says whether the comma in `1,234` is a decimal one.
    #[must_use]
    pub fn decimal_comma(mut self, decimal_comma: bool) -> Self {
        self.format.decimal_comma = Some(decimal_comma);
        self
    }
}
