//! What Leister's own crates need beyond the public API. Their versions are locked together, and
//! nothing here is promised to anyone else.

use crate::api::Topology;
use crate::error::{Error, Result};
use crate::io::files::{Input, Output};
use crate::runtime::{Job, Options};
use std::path::Path;

pub use super::tools::{
    absolute_location, inspect, preview, read_import, savepoint_place, savepoints, stage,
};
pub use crate::api::for_sql::{
    Machinery, by_batch, by_time, generate, holding_back, map_chunks, note_view, on_wall_clock,
    part_of_step, timeless,
};
pub use crate::codec::short::head;
pub use crate::io::files::csv_layout::CsvColumns;
pub use crate::io::files::decoder::{Decoder, Layout, Miss, Piece, Sample};
pub use crate::io::files::flat_json::FlatNames;
pub use crate::io::files::format::sealed::{Encode, Named as NamedFormat};
pub use crate::io::files::framing::json_extent;
pub use crate::io::files::json_input::{detect_json, explain_json};
pub use crate::io::files::listing::show;
pub use crate::io::files::plain_csv::PlainRow;
pub use crate::io::files::spelling::{
    CellKind, Habits, NotANumber, boolean, is_missing, plain_number,
};
pub use crate::io::files::stdin::stdin_as;
pub use crate::io::files::text_line::shorten;
pub use crate::io::files::unpack::read_text;
pub use crate::operators::chunks::Mapped;
pub use crate::operators::windows::assign::last_time_showing;
pub use crate::runtime::preview::Fate;
pub use crate::state::{Change, Question};

#[cfg(fuzzing)]
pub use crate::{io::files::fuzz::fuzz_files, state::fuzz::fuzz_stored};

/// What the Kafka connector shares with the changelog.
#[cfg(feature = "kafka")]
pub mod kafka {
    pub use crate::kafka::{Consumer, PATIENCE, Producer, Reports, Settings, explain};
}

/// Shows the progress and the warnings of a tool.
pub fn log_to_stderr() {
    let logs =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).with_level(false);
    // A program that has set up its own logging keeps it.
    let _ = tracing::subscriber::set_global_default(logs.without_time().finish());
}

/// Fails a batch whose input is no longer as it was planned, so that it is planned anew.
pub fn stale_input(message: String) -> Error {
    Error::stale_input(message)
}

/// The same text, which cannot move a terminal's cursor or start a line.
pub fn harmless(text: &str) -> String {
    crate::text::harmless(text)
}

/// Reads files in any format.
pub fn input<F: Decoder>(path: &Path, format: F) -> Input<F> {
    Input::new(path, format)
}

/// Writes files in any format.
pub fn output<F: NamedFormat>(folder: &Path, format: F) -> Output<F> {
    Output::new(folder, format)
}

/// The same error, which stops the job even if it keeps dead letters.
pub fn firm(error: Error) -> Error {
    error.firm()
}

/// Adds the run options to a command.
pub fn with_run_options(command: clap::Command) -> clap::Command {
    super::flags::add_to(command)
}

/// Runs a job as [`App`](super::App) does, with the run options in `matches`. `finish` sees the job
/// once it has ended well.
pub fn run(
    name: &str,
    matches: &clap::ArgMatches,
    defaults: Options,
    build: impl FnOnce(&Topology) -> Result<()>,
    finish: impl FnOnce(&Job) -> Result<()>,
) -> std::process::ExitCode {
    super::main(name, matches, defaults, build, finish)
}

/// Stops the job that [`run`] runs, as Ctrl-C would.
pub fn interrupt() {
    if let Err(error) = signal_hook::low_level::raise(signal_hook::consts::SIGINT) {
        tracing::warn!("cannot stop the job: {error}");
    }
}

/// Adds to what the members of a cluster must have in common.
pub fn note_recipe(topology: &Topology, bytes: &[u8]) {
    topology.note_recipe(bytes);
}

/// The guarantee with its reasons.
pub fn describe_guarantee(topology: &Topology) -> String {
    topology.describe_guarantee()
}
