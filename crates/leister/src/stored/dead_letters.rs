//! Replaying dead letters, whether the job is running or stopped.

use crate::changelog::Recovered;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::job::socket;
use crate::observe::Question;
use crate::state_tools::replay::{self, MAX_REPLAY_BYTES, ReplayRequest, Replayed};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long to wait for a job that is starting, or for another tool.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The way back into a job for its dead letters.
#[derive(Clone, Debug)]
pub struct DeadLetters {
    folder: PathBuf,
    changelog: Option<String>,
}

impl DeadLetters {
    /// The most bytes that [`replay`](Self::replay) takes.
    pub const MAX_BYTES: usize = MAX_REPLAY_BYTES;

    /// Those of the job whose state is in `folder`. Nothing is opened yet.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self { folder: folder.as_ref().to_owned(), changelog: None }
    }

    /// Gives a stopped job's changelog. The folder knows where that is, but not any settings that
    /// its URL had.
    #[must_use]
    pub fn with_changelog(self, url: &str) -> Self {
        Self { changelog: Some(url.to_owned()), ..self }
    }

    /// Gives the job the records in `lines`, which are as
    /// [`Inspector::dead_letters`](super::Inspector::dead_letters) prints them, perhaps edited.
    /// Errors call the lines `file`.
    ///
    /// When it returns, the records are durable, and the job reads each of them once. It passes over
    /// a line that it has been given before, or whose original it has accepted after an edit.
    pub fn replay(&self, file: &str, lines: &str) -> Result<Replayed> {
        if lines.len() > MAX_REPLAY_BYTES {
            return Err(replay::too_large(file));
        }
        let request = ReplayRequest { file: file.to_owned(), text: lines.to_owned() };
        let question = Question::Replay(request.clone());
        let started = Instant::now();
        let mut answer = Vec::new();
        while !socket::ask(&self.folder, &question, &mut answer)? {
            if let Some(folder) = Recovered::open_for_tool(Disk::default(), &self.folder)? {
                return request.append_to_stopped(folder, self.changelog.as_deref());
            }
            if started.elapsed() > TIMEOUT {
                return Err(self.busy("a job is still starting on this state", "try again"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        serde_json::from_slice(&answer).map_err(Error::failed)
    }

    /// Takes back the replayed records that a stopped job has not read, and returns their number.
    /// Their dead letters are listed again.
    pub fn withdraw(&self) -> Result<u64> {
        let folder = Recovered::open_for_tool(Disk::default(), &self.folder)?;
        let folder =
            folder.ok_or_else(|| self.busy("a job is running on this state", "stop it first"))?;
        replay::withdraw(folder, self.changelog.as_deref())
    }

    fn busy(&self, cause: &str, advice: &str) -> Error {
        let folder = self.folder.display();
        Error::state(format!("{folder}: {cause}, or another tool is reading it; {advice}"))
    }
}
