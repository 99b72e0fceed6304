//! A table as it was at one moment.

use super::catalog::{Catalog, TableName};
use super::manifest::{self, Entry};
use super::manifest_list::{self, Manifest};
use super::metadata::{Metadata, Snapshot};
use super::storage::Storage;
use leister::Result;
use std::path::PathBuf;
use std::sync::Arc;

/// A table as its catalog has described it.
pub struct Table {
    pub(super) catalog: Arc<Catalog>,
    pub(super) name: TableName,
    /// Its metadata.
    pub metadata: Metadata,
    /// Its files.
    pub storage: Arc<Storage>,
}

impl Table {
    /// Asks the catalog for a table. It is `None` if there is none of that name.
    pub fn load(catalog: &Arc<Catalog>, name: &TableName) -> Result<Option<Self>> {
        let loaded = catalog.load(name, true)?;
        let (catalog, name) = (catalog.clone(), name.clone());
        Ok(loaded.map(|(metadata, storage)| Self { catalog, name, metadata, storage }))
    }

    /// Whether the table still has this snapshot and these keys. It costs less than loading it.
    pub fn is_current(&self) -> Result<bool> {
        let head = |metadata: &Metadata| metadata.current_snapshot().map(|head| head.snapshot_id);
        Ok(self.catalog.load(&self.name, false)?.is_some_and(|(now, storage)| {
            head(&now) == head(&self.metadata) && Arc::ptr_eq(&storage, &self.storage)
        }))
    }

    /// A local folder for temporary files that have no name.
    pub fn scratch_folder(&self) -> PathBuf {
        let given = self.catalog.scratch_folder.get().filter(|folder| folder.is_dir());
        given.cloned().unwrap_or_else(std::env::temp_dir)
    }

    /// The folder for new data files.
    pub fn data_folder(&self) -> String {
        self.folder("data")
    }

    pub(super) fn folder(&self, kind: &str) -> String {
        match self.metadata.properties.get(&format!("write.{kind}.path")) {
            Some(path) => path.trim_end_matches('/').to_owned(),
            None => format!("{}/{kind}", self.metadata.location.trim_end_matches('/')),
        }
    }

    pub(super) fn manifests(&self, snapshot: &Snapshot) -> Result<Vec<Manifest>> {
        let url = &snapshot.manifest_list;
        manifest_list::read(&self.storage.get(url)?).map_err(|error| error.at(url))
    }

    pub(super) fn entries(&self, manifest: &Manifest) -> Result<Vec<Entry>> {
        let url = &manifest.path;
        manifest::read(&self.storage.get(url)?, manifest).map_err(|error| error.at(url))
    }
}
