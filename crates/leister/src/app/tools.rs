//! What the command's tools ask of a job's state, whether the job is running or stopped.

use super::stored::{Edit, StoredState};
use crate::api::Topology;
use crate::changelog::Recovered;
use crate::changelog::ledger::Catalog;
use crate::changelog::remote::{Location, Remote, savepoint};
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::io::files::listing::show;
use crate::io::files::unpack::read_text;
use crate::runtime::preview::Fate;
use crate::runtime::{self, socket};
use crate::state::{self, Change, Inspection, Question};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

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
