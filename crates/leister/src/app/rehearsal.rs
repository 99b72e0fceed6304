//! `--rehearse`: a throw-away copy of a job's state.

use super::stored::Restore;
use super::tools::inspect;
use crate::error::Result;
use crate::runtime::dataflow::Dataflow;
use crate::runtime::{Options, rehearsal};
use crate::state::Question;
use tempfile::TempDir;

const SAVEPOINT: &str = "rehearsal";

/// Dropping it removes the copy.
pub(super) struct Stage {
    _folder: TempDir,
    /// Those of the run on the copy.
    pub options: Options,
    /// What it is a copy of.
    pub news: String,
}

impl Stage {
    /// The job takes the name of the one whose state it is, so that a draft can have any.
    pub fn set(dataflow: &mut Dataflow, options: Options) -> Result<Self> {
        rehearsal::expect_harmless(dataflow)?;
        let job = &mut dataflow.job;
        let (folder, root) = (TempDir::with_prefix("leister-")?, options.state_folder(job));
        let (copy, place) = (folder.path().join("state"), folder.path().join("rows"));
        let source = match &options.changelog {
            _ if options.fresh => None,
            Some(location) => Some((Restore::from_changelog(location.url()), location.to_string())),
            None if root.read_dir().is_ok_and(|mut all| all.next().is_some()) => {
                let (name, url) = (SAVEPOINT.into(), place.display().to_string());
                inspect(&root, &Question::Copy { name, place: url.clone() }, &mut std::io::sink())?;
                Some((
                    Restore::from_changelog(&url).savepoint(SAVEPOINT),
                    root.display().to_string(),
                ))
            }
            None => None,
        };
        let mut news = "rehearsing on empty state; --state DIR names a job's".to_owned();
        if let Some((restore, from)) = source {
            let state = restore.run(&copy)?;
            news = format!("rehearsing on a copy of {from}, after txid {}", state.txid());
            if std::mem::replace(job, state.job().to_owned()) != *job {
                news += &format!("; to take that state over, this job must be named {job}");
            }
        }
        // Whatever stays there goes with the folder.
        let _ = std::fs::remove_dir_all(place);
        let (changelog, cluster, listen) = Default::default();
        let options =
            Options { changelog, cluster, listen, rehearses: true, ..options.state(copy) };
        Ok(Self { _folder: folder, options, news })
    }
}
