//! Where a remote changelog is kept: named objects that are written once.

use super::objects::Objects;
use crate::error::{Error, Result};
use bytes::Bytes;
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

/// Any call may fail with an unknown outcome.
pub(crate) trait Bucket: Send + Sync {
    /// Writes an object durably unless its name is taken, and says whether it did.
    fn create(&self, name: &str, bytes: Bytes) -> Result<bool>;
    fn get(&self, name: &str) -> Result<Option<Bytes>>;
    /// The objects in a folder, with their sizes. It may miss some that are made meanwhile.
    fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>>;
    fn remove(&self, names: &[String]) -> Result<()>;

    /// Removes what writes that were cut short have left.
    fn tidy(&self) {}

    /// Whether a new writer's first write stops the old one, so that they never race.
    fn has_one_writer(&self) -> bool {
        false
    }

    /// How many calls at once are of use.
    fn lanes(&self) -> usize {
        8
    }
}

/// A changelog's URL. It prints without its settings, which may be secret.
#[derive(Clone)]
pub(crate) struct Location(String);

impl Location {
    pub fn new(url: &str) -> Self {
        Self(url.to_owned())
    }

    /// With its settings.
    pub fn url(&self) -> &str {
        &self.0
    }

    /// The absolute path of a changelog in a folder.
    pub fn folder(&self) -> Option<PathBuf> {
        let path = match self.0.split_once("://") {
            Some((scheme, path)) => (scheme == "file").then_some(path)?,
            // A URL with a slash missing is no folder, and its settings are no name.
            None => {
                Some(&*self.0).filter(|it| !it.starts_with("s3:") && !it.starts_with("kafka:"))?
            }
        };
        std::path::absolute(path).ok()
    }

    fn settings(&self) -> impl Iterator<Item = (String, String)> {
        let decode = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into();
        let pairs = self.0.split_once('?').into_iter().flat_map(|(_, query)| query.split('&'));
        pairs.map(move |pair| {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            (decode(key), decode(value))
        })
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(folder) = self.folder() {
            return write!(f, "file://{}", folder.display());
        }
        let bare = self.0.split('?').next().unwrap_or_default().trim_end_matches('/');
        match (bare.split_once("://"), bare.rsplit_once('@')) {
            (Some((scheme, _)), Some((_login, rest))) => write!(f, "{scheme}://{rest}"),
            _ => f.write_str(bare),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// An open bucket.
#[derive(Clone)]
pub(crate) struct Remote {
    pub(super) bucket: Arc<dyn Bucket>,
    pub(super) location: String,
    /// How much it may hold while it reads ahead.
    memory_bytes: u64,
}

impl Remote {
    /// With `create`, a folder or a topic that is missing is made.
    pub fn open(location: &Location, create: bool, memory_bytes: u64) -> Result<Self> {
        let name = location.to_string();
        let bucket = match location.folder() {
            Some(folder) => Objects::in_folder(&folder, create).map(|it| Arc::new(it) as _),
            None if location.0.split('?').next().is_some_and(|bare| bare.contains('@')) => {
                Err(Error::usage("a login goes after a `?`, as settings such as sasl.username=…"))
            }
            None => connect(&name, location.settings().collect(), create),
        };
        let bucket = bucket.map_err(|error| error.at(format_args!("the changelog {name}")))?;
        Ok(Self::new(bucket, name, memory_bytes))
    }

    pub fn for_tool(url: &str, create: bool) -> Result<Self> {
        Self::open(&Location::new(url), create, 256 << 20)
    }

    pub fn new(bucket: Arc<dyn Bucket>, location: String, memory_bytes: u64) -> Self {
        Self { bucket, location, memory_bytes }
    }

    pub fn location(&self) -> &str {
        &self.location
    }

    /// Runs a call on the bucket, and names the changelog if it fails.
    pub(super) fn call<T>(&self, call: impl FnOnce(&dyn Bucket) -> Result<T>) -> Result<T> {
        call(&*self.bucket)
            .map_err(|error| error.at(format_args!("the changelog {}", self.location)))
    }

    pub(super) fn damaged(&self, name: &str, what: impl Display) -> Error {
        Error::state(format!(
            "{}: the changelog is damaged ({what}); put this piece back from a copy, or get what \
             came before it with `leister state restore` and --txid or --savepoint",
            Path::new(&self.location).join(name).display()
        ))
    }

    /// Runs `work` for several items at once, each of which takes up to `item_bytes`, and gives
    /// `take` the results in order until it returns false.
    pub(super) fn in_order<T: Send>(
        &self,
        items: std::ops::Range<u64>,
        item_bytes: u64,
        work: impl Fn(u64) -> Result<T> + Sync,
        mut take: impl FnMut(u64, T) -> Result<bool>,
    ) -> Result<()> {
        let affordable = usize::try_from(self.memory_bytes / 2 / item_bytes.max(1));
        let lanes = affordable.unwrap_or(usize::MAX).clamp(1, self.bucket.lanes());
        std::thread::scope(|scope| {
            let lane = |first| {
                let ((results, receiver), work) = (mpsc::sync_channel(0), &work);
                let mut own = items.clone().skip(first).step_by(lanes);
                scope.spawn(move || own.all(|item| results.send(work(item)).is_ok()));
                receiver
            };
            let receivers = Vec::from_iter((0..lanes.min(items.clone().count())).map(lane));
            for (item, receiver) in items.clone().zip(receivers.iter().cycle()) {
                if !take(item, receiver.recv().map_err(Error::failed)??)? {
                    break;
                }
            }
            Ok(())
        })
    }
}

#[allow(unused_variables, reason = "they are used when a feature is on")]
fn connect(url: &str, settings: Vec<(String, String)>, create: bool) -> Result<Arc<dyn Bucket>> {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
    match scheme {
        #[cfg(feature = "s3")]
        "s3" if !host.is_empty() => Ok(Arc::new(Objects::in_s3(host, path, settings)?)),
        #[cfg(feature = "kafka")]
        "kafka" if !host.is_empty() && !path.is_empty() => {
            Ok(Arc::new(super::topic::Topic::open(host, path, settings, create)?))
        }
        "s3" | "kafka" if !host.is_empty() && (scheme == "s3" || !path.is_empty()) => {
            Err(Error::usage(format!(
                "this program was built without it; turn on the cargo feature `leister/{scheme}`"
            )))
        }
        _ => {
            Err(Error::usage("give file:///FOLDER, s3://BUCKET/PREFIX or kafka://HOST:PORT/TOPIC"))
        }
    }
}
