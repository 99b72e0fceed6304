//! One version of a job: its dataflow, and the options with which it takes over the stored state. A
//! process has a second version while `leister apply` changes its job.

use super::rehearsed_outputs;
use crate::changelog::catalog::original_of;
use crate::changelog::commit::Positions;
use crate::changelog::metadata::JobMetadata;
use crate::changelog::remote::Location;
use crate::connector::spout::{History, SpoutContext};
use crate::dataflow::Dataflow;
use crate::dataflow::parts::{Named, Parts};
use crate::dataflow::sinks::{self, AnySink};
use crate::disk::paths::normalize;
use crate::error::{Error, Result, contain};
use crate::files::{self, Output};
use crate::observe::ApplyRequest;
use crate::options::Options;
use crate::state::Budget;
use crate::state::dead_letters::SINK_PREFIX;
use crate::sync::lock;
use crate::text_formats::encoder::JsonLines;
use crate::upgrade::preview::{Fate, preview};
use crate::upgrade::{self, Request, Upgrade};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

pub(crate) struct Version {
    pub dataflow: Dataflow,
    pub options: Options,
    /// What `leister apply` has sent, unless the process was started with this version.
    pub request: Option<ApplyRequest>,
    /// The job's state and output folders, which must never be read as input.
    own_folders: Vec<PathBuf>,
    spout_buffer_bytes: usize,
    /// By the spout's index: what it has said about its history. It is asked once.
    histories: Mutex<BTreeMap<usize, History>>,
}

impl Version {
    pub fn new(
        mut dataflow: Dataflow,
        options: Options,
        request: Option<ApplyRequest>,
    ) -> Result<Self> {
        dataflow.parts.sinks.extend(options.dead_letters.as_deref().map(dead_letter_sink));
        if options.rehearses {
            rehearsed_outputs::replace_outputs(&mut dataflow);
        }
        let mut own_folders = own_folders(&dataflow.parts, &options.state_folder(&dataflow.job))?;
        own_folders.extend(
            options.changelog.as_ref().and_then(Location::folder).map(|folder| normalize(&folder)),
        );
        let spout_buffer_bytes = Budget::new(options.memory_bytes()).spout_buffer_bytes
            / dataflow.parts.spouts.len().max(1);
        let histories = Mutex::default();
        Ok(Self { dataflow, options, request, own_folders, spout_buffer_bytes, histories })
    }

    /// The context of the spout named `name`. A shadow has that of its real spout.
    pub(super) fn spout_context(&self, name: &str) -> SpoutContext {
        let Options { follow, keep_open, rehearses, fresh, is_only_run, .. } = self.options;
        let sinks = self.dataflow.parts.sinks.iter().map(|sink| sink.part.location());
        let locations = sinks.chain(self.options.changelog.iter().map(ToString::to_string));
        SpoutContext {
            name: original_of(name).unwrap_or(name).to_owned(),
            follow,
            keep_open,
            rehearses,
            fresh,
            is_only_run,
            is_shadow: original_of(name).is_some(),
            buffer_bytes: self.spout_buffer_bytes,
            memory_bytes: self.options.memory_bytes(),
            state: None,
            own_folders: self.own_folders.clone(),
            own_urls: locations.filter(|location| location.contains("://")).collect(),
            state_folder: self.options.state_folder(&self.dataflow.job),
        }
    }

    pub(super) fn open_spouts(&self) -> Result<()> {
        self.dataflow.parts.spouts.iter().try_for_each(|spout| {
            contain(&spout.name, || spout.part.open(&self.spout_context(&spout.name)))
        })
    }

    pub(super) fn close_spouts(&self) {
        self.dataflow.parts.spouts.iter().for_each(|spout| spout.part.close());
    }

    fn history(&self, index: usize, positions: &Positions) -> Result<History> {
        if let Some(known) = lock(&self.histories).get(&index) {
            return Ok(known.clone());
        }
        let spout = &self.dataflow.parts.spouts[index];
        let context = self.spout_context(&spout.name);
        let history = contain(&spout.name, || spout.part.history(positions, &context))?;
        lock(&self.histories).insert(index, history.clone());
        Ok(history)
    }

    fn check_positions(&self, metadata: &JobMetadata) -> Result<()> {
        self.dataflow.parts.spouts.iter().try_for_each(|spout| {
            let Some(positions) = metadata.positions.get(&spout.name) else { return Ok(()) };
            let context = self.spout_context(&spout.name);
            contain(&spout.name, || spout.part.check_positions(positions, &context))
        })
    }

    /// Calls `work` with this version's request to start.
    fn with_request<T>(&self, work: impl FnOnce(Request) -> T) -> T {
        work(Request {
            dataflow: &self.dataflow,
            options: &self.options,
            history: &|spout, positions| self.history(spout, positions),
            prefers_history: self.request.is_some(),
            has_caught_up: false,
            is_preview: false,
        })
    }

    /// How this version starts on the state of `metadata`. `has_caught_up` says that the stored
    /// recomputation has been run to its end.
    pub(super) fn upgrade(&self, metadata: &JobMetadata, has_caught_up: bool) -> Result<Upgrade> {
        self.check_positions(metadata)?;
        self.with_request(|request| upgrade::decide(Request { has_caught_up, ..request }, metadata))
    }

    /// What would become of each spout, state and output: its kind, its name and its fate.
    pub fn preview(&self, metadata: &JobMetadata) -> Result<Vec<(&'static str, String, Fate)>> {
        self.check_positions(metadata)?;
        self.with_request(|request| preview(Request { is_preview: true, ..request }, metadata))
    }
}

/// The absolute paths of the job's output folders and its state folder.
fn own_folders(parts: &Parts, state: &Path) -> Result<Vec<PathBuf>> {
    let sinks = parts.sinks.iter().filter_map(|sink| sink.part.folder());
    let exports = parts.exports.iter().map(|export| export.part.location().into());
    let mut folders: Vec<_> = sinks.chain(exports).map(|folder| normalize(&folder)).collect();
    let absolute = normalize(state);
    let is_visible = |rest: &Path| !rest.as_os_str().as_encoded_bytes().starts_with(b".");
    if folders.iter().any(|output| absolute.strip_prefix(output).is_ok_and(is_visible)) {
        let state = state.display();
        return Err(Error::usage(format!(
            "{state}: the state would be in the output folder; keep the two apart"
        )));
    }
    folders.push(absolute);
    Ok(folders)
}

/// The sink that writes dead letters to `folder`. It is added as the job's last sink.
fn dead_letter_sink(folder: &Path) -> Named<dyn AnySink> {
    let output = files::json_lines(folder);
    let name = format!("{SINK_PREFIX}{}", output.absolute_folder());
    Named { name, part: sinks::erase::<(), Output<JsonLines>>(Arc::new(output)) }
}
