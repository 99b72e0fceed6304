//! What Leister's own crates need beyond the public API. Their versions are locked together, and
//! nothing here is promised to anyone else.

use crate::changelog::Recovered;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::runtime::socket;
use crate::state::{self, Inspection};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

pub use crate::state::Question;

/// How long to wait for a job that is starting, or for another tool.
const PATIENCE: Duration = Duration::from_secs(10);

/// Answers a question about the state in `root`, whether its job is running or stopped.
pub fn inspect(root: &Path, question: &Question, out: &mut dyn Write) -> Result<()> {
    let started = Instant::now();
    while socket::ask(root, question, out)?.is_none() {
        if let Some(changelog) = Recovered::open_for_tool(Disk::default(), root)? {
            let view = || state::read_only_view(&changelog);
            return Inspection { changelog: &changelog, view: &view, running: false }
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
