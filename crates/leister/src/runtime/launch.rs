//! What stays the same from a job's start to its end, even in a cluster whose members change.

use super::dataflow::{Dataflow, Parts};
use super::layout::Layout;
use super::message::Message;
use super::options::Options;
use super::peers::Peers;
use super::publisher::Publisher;
use super::shared::Shared;
use super::startup::{self, Opened};
use super::summary::{Progress, Summary};
use super::watch::{Trouble, Watch};
use super::{letters, rehearsal};
use crate::changelog::Recovered;
use crate::changelog::ledger::Catalog;
use crate::changelog::remote::{Location, Shipper};
use crate::error::{Error, Result, contain};
use crate::io::files::normalize;
use crate::io::spout::SpoutContext;
use crate::state::{Budget, Question, Reason, Storage};
use crate::sync::lock;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};

pub(crate) struct Launch {
    pub dataflow: Arc<Dataflow>,
    pub options: Options,
    /// Whether queries can arrive over HTTP.
    pub is_serving: Arc<AtomicBool>,
    pub watch: Arc<Watch>,
    pub(super) root: PathBuf,
    pub(super) budget: Budget,
    pub(super) progress: Progress,
    spout_contexts: Vec<SpoutContext>,
    is_stopping: AtomicBool,
    /// `None` while a cluster regroups.
    current: Mutex<Option<Arc<Shared>>>,
}

impl Launch {
    pub(super) fn new(mut dataflow: Dataflow, options: Options) -> Result<Self> {
        let progress = Progress::new();
        options.check()?;
        dataflow.parts.sinks.extend(options.dead_letters.as_deref().map(letters::sink));
        if options.rehearses {
            rehearsal::disarm(&mut dataflow);
        }
        let root = options.state_folder(&dataflow.job);
        let mut own_folders = own_folders(&dataflow.parts, &root)?;
        own_folders
            .extend(options.changelog.as_ref().and_then(Location::folder).map(|it| normalize(&it)));
        let context = |name: &String| SpoutContext {
            name: name.clone(),
            follow: options.follow,
            keep_open: options.keep_open,
            rehearses: options.rehearses,
            own_folders: own_folders.clone(),
        };
        Ok(Self {
            spout_contexts: dataflow.parts.spouts.iter().map(|it| context(&it.name)).collect(),
            watch: Arc::new(Watch::new(dataflow.outline.blocks.len())),
            dataflow: Arc::new(dataflow),
            budget: Budget::new(options.memory_bytes()),
            options,
            is_serving: Arc::default(),
            root,
            progress,
            is_stopping: false.into(),
            current: Mutex::default(),
        })
    }

    pub(super) fn open_spouts(&self) -> Result<()> {
        let mut spouts = self.dataflow.parts.spouts.iter().zip(&self.spout_contexts);
        spouts.try_for_each(|(spout, context)| contain(&spout.name, || spout.part.open(context)))
    }

    pub(super) fn close_spouts(&self) {
        self.dataflow.parts.spouts.iter().for_each(|spout| spout.part.close());
    }

    pub(super) fn open_folder(&self) -> Result<Recovered> {
        let Options { disk, fresh, .. } = &self.options;
        Recovered::open(disk.clone(), &self.root, &self.dataflow.job, *fresh)
    }

    /// Opens all of the state, for this process alone.
    pub(super) fn open_alone(&self, folder: Recovered) -> Result<(Arc<Shared>, Receiver<Message>)> {
        let Opened { storage, catalog, unseeded } =
            startup::open(&self.dataflow, &self.options, folder, self.budget)?;
        let (supervisor, messages) = mpsc::channel();
        let layout = Layout::alone(self.options.workers);
        let shared = self.share((storage, catalog), layout, None, supervisor);
        if let Some(shipper) = unseeded {
            // Output that waits on this disk alone would be lost with it.
            if shared.storage.view().txid > 0 {
                Publisher::new(&shared).roll()?;
            }
            let runs = shared.storage.view().runs(&shared.catalog)?;
            shared.storage.recorder().seed(shipper, runs)?;
        }
        Ok((shared, messages))
    }

    pub(super) fn share(
        &self,
        (storage, catalog): (Arc<Storage>, Catalog),
        layout: Layout,
        peers: Option<Arc<dyn Peers>>,
        supervisor: Sender<Message>,
    ) -> Arc<Shared> {
        Arc::new(Shared {
            started_ms: self.options.clock.now_ms(),
            dataflow: self.dataflow.clone(),
            options: self.options.clone(),
            budget: self.budget,
            table_pool: Arc::default(),
            catalog,
            storage,
            layout,
            peers,
            spout_contexts: self.spout_contexts.clone(),
            is_serving: self.is_serving.clone(),
            watch: self.watch.clone(),
            readers: Default::default(),
            supervisor,
        })
    }

    pub fn shared(&self) -> Result<Arc<Shared>> {
        lock(&self.current).clone().ok_or_else(|| {
            Error::unavailable("the cluster is regrouping, or waiting for ZooKeeper; try again")
        })
    }

    pub fn summary(&self) -> Summary {
        self.progress.summary()
    }

    /// Answers a tool.
    pub fn inspect(&self, question: &Question, out: &mut dyn Write) -> Result<()> {
        match question {
            Question::Why { json } => Reason::print(&self.why().0, *json, out),
            _ => self.shared()?.inspect(question, out),
        }
    }

    /// Makes `shared` the one that queries and a stop reach.
    pub(super) fn install(&self, shared: &Arc<Shared>) {
        self.progress.resume(shared.storage.view().txid);
        *lock(&self.current) = Some(shared.clone());
        self.watch.note(Trouble::Regrouping, None);
        if self.is_stopping() {
            self.stop();
        }
    }

    /// Unlocks the state folder.
    pub(super) fn close(&self) {
        let shared = lock(&self.current).take();
        shared.inspect(|shared| shared.storage.close());
    }

    pub(super) fn stop(&self) {
        self.is_stopping.store(true, Ordering::SeqCst);
        if let Ok(shared) = self.shared() {
            shared.storage.recorder().shipper().into_iter().for_each(Shipper::stop_waiting);
            shared.tell(Message::Stop);
        }
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }
}

/// The output folders and the state folder, absolute.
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
