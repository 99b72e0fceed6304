//! A very small database for the examples: one JSON object in a file.

use leister::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Clone)]
pub struct FileDatabase(Arc<Mutex<PathBuf>>);

impl FileDatabase {
    pub fn new(path: impl AsRef<Path>) -> Self {
        Self(Arc::new(Mutex::new(Path::new(".").join(path))))
    }

    /// Gives `work` the rows, and saves them durably if it changed any.
    pub fn with_rows<V, T>(&self, work: impl FnOnce(&mut BTreeMap<String, V>) -> T) -> Result<T>
    where
        V: Serialize + DeserializeOwned,
    {
        let path = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let failed =
            |error: &dyn std::fmt::Display| Error::failed(format!("{}: {error}", path.display()));
        let before = match fs::read(&*path) {
            Err(error) if error.kind() == ErrorKind::NotFound => b"{}".to_vec(),
            read => read.map_err(|error| failed(&error))?,
        };
        let mut rows = serde_json::from_slice(&before).map_err(|error| failed(&error))?;
        let result = work(&mut rows);
        let after = serde_json::to_vec(&rows).map_err(|error| failed(&error))?;
        if after != before {
            save(&path, &after).map_err(|error| failed(&error))?;
        }
        Ok(result)
    }
}

fn save(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let unfinished = path.with_added_extension("new");
    let mut file = File::create(&unfinished)?;
    file.write_all(bytes)?;
    file.sync_all()?;
    fs::rename(unfinished, path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
