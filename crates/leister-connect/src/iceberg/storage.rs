//! Reading and writing a table's files by their URLs, in S3 or in a folder.

use bytes::Bytes;
use leister::s3::{Client, split_url};
use leister::{Error, ErrorKind, Result};
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// Iceberg's names of S3's settings.
pub(super) type Properties = BTreeMap<String, String>;

const KEYS: [(&str, &str); 3] = [
    ("s3.access-key-id", "access_key_id"),
    ("s3.secret-access-key", "secret_access_key"),
    ("s3.session-token", "session_token"),
];
const PLACES: [(&str, &str); 3] =
    [("s3.endpoint", "endpoint"), ("s3.region", "region"), ("client.region", "region")];

/// The files of a table.
pub struct Storage {
    pub(super) settings: Settings,
    buckets: Mutex<HashMap<String, Client>>,
}

/// How a table's files are reached.
#[derive(PartialEq)]
pub(super) struct Settings {
    s3: BTreeMap<&'static str, String>,
    /// Whether the table is in a folder. One in S3 cannot lead the job to the files of its machine.
    is_local: bool,
}

impl Settings {
    /// What the user has given counts before what the catalog has. Keys are never mixed.
    pub fn new(location: &str, user: &Properties, catalog: &Properties) -> Self {
        let keys = if user.contains_key(KEYS[0].0) { user } else { catalog };
        let mut s3 = BTreeMap::new();
        for (names, properties) in [(KEYS, keys), (PLACES, catalog), (PLACES, user)] {
            s3.extend(
                names.iter().filter_map(|&(key, name)| Some((name, properties.get(key)?.clone()))),
            );
        }
        Self { s3, is_local: local_path(location).is_some() }
    }
}

enum Place<'a> {
    Object(Client, &'a str),
    File(&'a Path),
}

fn local_path(url: &str) -> Option<&Path> {
    let path = url.strip_prefix("file://").or(url.strip_prefix("file:")).unwrap_or(url);
    Some(Path::new(path)).filter(|path| path.is_absolute())
}

fn missing(url: &str) -> Error {
    let reason = "the file is missing; if the table's maintenance has removed it, keep old \
                  snapshots and unknown files for longer";
    Error::new(ErrorKind::Io, reason).at(url)
}

fn disk_error(url: &str, error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::NotFound { missing(url) } else { Error::from(error).at(url) }
}

impl Storage {
    pub(super) fn new(settings: Settings) -> Self {
        Self { settings, buckets: Mutex::default() }
    }

    fn place<'a>(&self, url: &'a str) -> Result<Place<'a>> {
        if let Some(path) = local_path(url).filter(|_| self.settings.is_local) {
            return Ok(Place::File(path));
        }
        let (bucket, key) = split_url(url).ok_or_else(|| {
            Error::usage(format!("{url}: a table's files must be all at s3:// or all at file://"))
        })?;
        let mut buckets = self.buckets.lock().unwrap_or_else(PoisonError::into_inner);
        if !buckets.contains_key(bucket) {
            let settings =
                self.settings.s3.iter().map(|(key, text)| (key.to_string(), text.clone()));
            buckets.insert(bucket.to_owned(), Client::open(bucket, settings.collect())?);
        }
        Ok(Place::Object(buckets[bucket].clone(), key))
    }

    /// The content of a file.
    pub fn get(&self, url: &str) -> Result<Bytes> {
        match self.place(url)? {
            Place::Object(client, key) => client.get(key)?.ok_or_else(|| missing(url)),
            Place::File(path) => {
                fs::read(path).map(Bytes::from).map_err(|why| disk_error(url, why))
            }
        }
    }

    /// Some bytes of a file.
    pub fn get_range(&self, url: &str, range: Range<u64>) -> Result<Bytes> {
        match self.place(url)? {
            Place::Object(client, key) => {
                client.get_range(key, range, None)?.ok_or_else(|| missing(url))
            }
            Place::File(path) => {
                let mut bytes = vec![0; (range.end - range.start) as usize];
                let read = File::open(path).and_then(|f| f.read_exact_at(&mut bytes, range.start));
                read.map(|()| bytes.into()).map_err(|why| disk_error(url, why))
            }
        }
    }

    /// Writes a new file, durably.
    pub fn put(&self, url: &str, content: impl Into<Bytes>) -> Result<()> {
        match self.place(url)? {
            Place::Object(client, key) => client.put(key, content),
            Place::File(path) => {
                write_file(path, &content.into()).map_err(|why| Error::from(why).at(url))
            }
        }
    }

    /// The names of the files in a folder.
    pub fn list(&self, folder: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        match self.place(folder)? {
            Place::Object(client, key) => {
                let (prefix, mut next) = (format!("{key}/"), None);
                loop {
                    let page = client.list(&prefix, false, next)?;
                    let keys = page.objects.iter().map(|object| &object.key);
                    names
                        .extend(keys.filter_map(|key| key.strip_prefix(&prefix)).map(String::from));
                    next = page.next;
                    if next.is_none() {
                        break;
                    }
                }
            }
            Place::File(path) if path.exists() => {
                for entry in fs::read_dir(path)? {
                    names.extend(entry?.file_name().into_string());
                }
            }
            Place::File(_) => {}
        }
        Ok(names)
    }

    /// Removes files that nothing refers to. A failure only wastes space, so it is only logged.
    pub fn discard(&self, urls: &[String]) {
        let remove = || -> Result<()> {
            for urls in urls.chunk_by(|a, b| split_url(a).unzip().0 == split_url(b).unzip().0) {
                if let Place::Object(client, _) = self.place(&urls[0])? {
                    let keys = urls.iter().filter_map(|url| Some(split_url(url)?.1.to_owned()));
                    client.delete(&Vec::from_iter(keys))?;
                }
                let paths = urls.iter().filter_map(|url| local_path(url));
                paths.filter(|path| path.exists()).try_for_each(fs::remove_file)?;
            }
            Ok(())
        };
        if let Err(error) = remove() {
            tracing::warn!("some files that the table does not need are left: {error}");
        }
    }
}

fn write_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let folders = path.ancestors().skip(1);
    let new_folders = folders.clone().take_while(|folder| !folder.exists()).count();
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::create(path)?;
    file.write_all(content)?;
    file.sync_all()?;
    folders.take(new_folders + 1).try_for_each(|folder| File::open(folder)?.sync_all())
}
