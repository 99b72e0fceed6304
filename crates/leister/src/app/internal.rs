//! What Leister's own crates need beyond the public API. Their versions are locked together, and
//! nothing here is promised to anyone else.

use super::stored::{Edit, StoredState};
use crate::api::Topology;
use crate::changelog::Recovered;
use crate::changelog::ledger::Catalog;
use crate::changelog::remote::{Location, Remote, savepoint};
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::io::files::{Input, Output};
use crate::runtime::{self, Job, Options, socket};
use crate::state::{self, Inspection};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

pub use crate::api::for_sql::{
    Machinery, by_batch, by_time, generate, holding_back, map_chunks, note_view, on_wall_clock,
    part_of_step, timeless,
};
pub use crate::io::files::csv_layout::CsvColumns;
pub use crate::io::files::decoder::{Decoder, Layout, Piece, Sample};
pub use crate::io::files::format::sealed::Named as NamedFormat;
pub use crate::io::files::framing::json_extent;
pub use crate::io::files::json_input::{detect_json, explain_json};
pub use crate::io::files::listing::show;
pub use crate::io::files::spelling::{
    CellKind, Habits, NotANumber, boolean, is_missing, plain_number,
};
pub use crate::io::files::stdin::stdin_as;
pub use crate::io::files::text_line::shorten;
pub use crate::io::files::unpack::read_text;
pub use crate::operators::chunks::Mapped;
pub use crate::operators::output::Row as ExportRow;
pub use crate::operators::windows::assign::last_time_showing;
pub use crate::runtime::preview::Fate;
pub use crate::state::{Change, Question};

/// What the Kafka connector shares with the changelog.
#[cfg(feature = "kafka")]
pub mod kafka {
    pub use crate::kafka::{Consumer, PATIENCE, Producer, Reports, Settings, explain};
}

/// How long to wait for a job that is starting, or for another tool.
const PATIENCE: Duration = Duration::from_secs(10);

/// Answers a question about the state in `root`, whether its job is running or stopped.
pub fn inspect(root: &Path, question: &Question, out: &mut dyn Write) -> Result<()> {
    let started = Instant::now();
    while socket::ask(root, question, out)?.is_none() {
        if let Some(changelog) = Recovered::open_for_tool(Disk::default(), root)? {
            let view = || state::read_only_view(&changelog);
            return Inspection { changelog: &changelog, view: &view, running: false, members: &[] }
                .answer(question, out);
        }
        if started.elapsed() > PATIENCE {
            return Err(Error::state(format!(
                "{}: a job is still starting on this state, or another tool is reading it; \
                 try again",
                root.display()
            )));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Stages a change to a stopped job's state, and says what it will do.
pub fn stage(root: &Path, changelog: Option<&str>, change: &Change) -> Result<(Edit, String)> {
    let mut edit =
        changelog.into_iter().fold(StoredState::open(root)?, StoredState::with_changelog).edit()?;
    edit.0.change(change).map(|effect| (edit, effect))
}

/// The text of a file to import.
pub fn read_import(path: &Path) -> Result<String> {
    match read_text(path, state::MAX_EDIT_BYTES + 1)? {
        text if text.len() <= state::MAX_EDIT_BYTES => Ok(text),
        _ => Err(Error::usage(format!(
            "{}: one import takes 1 GiB at most; split the file",
            show(path)
        ))),
    }
}

/// Where the savepoints of the state in `root` are.
pub fn savepoint_place(root: &Path) -> Result<String> {
    let mut place = Vec::new();
    inspect(root, &Question::Place, &mut place).and_then(|()| Ok(String::from_utf8(place)?))
}

/// Lists the savepoints at `url`, or removes one.
pub fn savepoints(url: &str, remove: Option<&str>, out: &mut dyn Write) -> Result<()> {
    let remote = Remote::for_tool(url, false)?;
    match remove {
        Some(name) => savepoint::remove(&remote, name),
        None => savepoint::list(&remote)?.into_iter().try_for_each(|(name, txid, bytes)| {
            Ok(writeln!(out, "{name}: txid {txid}, {}", bytesize::ByteSize::b(bytes))?)
        }),
    }
}

/// The same changelog, whatever the working folder.
pub fn absolute_location(url: &str) -> String {
    let location = Location::new(url);
    location.folder().map_or(url.to_owned(), |_| location.to_string())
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

/// The kind, name and fate of all that the job or the state in `root` has. It writes nothing.
pub fn preview(
    topology: &Topology,
    root: Option<&Path>,
) -> Result<Vec<(&'static str, String, Fate)>> {
    let (parts, mut answer) = (topology.lower(false)?.parts, Vec::new());
    let catalog: Option<Catalog> = match root {
        Some(root) => inspect(root, &Question::Catalog, &mut answer)
            .and_then(|()| serde_json::from_slice(&answer).map_err(Error::failed))?,
        None => None,
    };
    Ok(runtime::preview::preview(&parts, &catalog.unwrap_or_default()))
}
