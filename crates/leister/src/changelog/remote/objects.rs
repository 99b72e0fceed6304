//! A bucket in a folder or in S3, through `object_store`.

use super::bucket::{Bucket, LOG_OBJECTS, SHARES, SNAPSHOTS};
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::object_calls::{Calls, explain};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Name;
use object_store::{Error as Failure, ObjectStore, ObjectStoreExt, PutMode};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// S3 removes this many objects in one request.
const REMOVALS_PER_REQUEST: usize = 1000;

/// A [`Bucket`] that makes blocking calls to an `object_store` backend.
pub(super) struct ObjectStoreBucket {
    store: Box<dyn ObjectStore>,
    /// The bucket's root, if it is a local folder.
    folder: Option<PathBuf>,
    calls: Calls,
}

impl ObjectStoreBucket {
    pub fn in_folder(folder: &Path, create: bool) -> Result<Self> {
        if create {
            Disk::default().create_dir(folder)?;
        }
        if !folder.is_dir() {
            return Err(Error::usage("there is no such folder"));
        }
        let store = LocalFileSystem::new_with_prefix(folder).map_err(Error::usage)?;
        Self::new(Box::new(store.with_fsync(true)), Some(folder.to_owned()))
    }

    #[cfg(feature = "s3")]
    pub fn in_s3(bucket: &str, prefix: &str, settings: Vec<(String, String)>) -> Result<Self> {
        let store = crate::s3::connect(bucket, settings)?;
        let prefix = Name::parse(prefix).map_err(Error::usage)?;
        Self::new(Box::new(object_store::prefix::PrefixStore::new(store, prefix)), None)
    }

    fn new(store: Box<dyn ObjectStore>, folder: Option<PathBuf>) -> Result<Self> {
        Ok(Self { store, folder, calls: Calls::new()? })
    }

    /// Checks that an object whose name was reported as taken exists and is durable. S3 also
    /// refuses a name while another write of it is under way, which may yet fail. In a folder, the
    /// write that took the name may not have synced it.
    fn expect_durable(&self, name: &Name) -> Result<()> {
        self.calls.wait(0, self.store.head(name))?.map_err(explain)?;
        let path = self.folder.as_ref().map(|root| root.join(name.as_ref()));
        path.as_deref().and_then(Path::parent).map_or(Ok(()), |dir| Disk::default().sync_dir(dir))
    }
}

impl Bucket for ObjectStoreBucket {
    fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        let name = Name::from(name);
        let size = bytes.len() as u64;
        match self
            .calls
            .wait(size, self.store.put_opts(&name, bytes.into(), PutMode::Create.into()))?
        {
            Ok(_) => Ok(true),
            Err(Failure::AlreadyExists { .. }) => self.expect_durable(&name).map(|()| false),
            Err(failure) => Err(explain(failure)),
        }
    }

    fn get(&self, name: &str) -> Result<Option<Bytes>> {
        match self.calls.wait(0, self.store.get(&name.into()))? {
            Ok(found) => {
                self.calls.wait(found.meta.size, found.bytes())?.map(Some).map_err(explain)
            }
            Err(Failure::NotFound { .. }) => Ok(None),
            Err(failure) => Err(explain(failure)),
        }
    }

    fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        let mut pages = self.store.list(Some(&folder.into())).chunks(1000);
        let mut all = BTreeMap::new();
        while let Some(page) = self.calls.wait(0, pages.next())? {
            for object in page {
                let object = object.map_err(explain)?;
                all.insert(object.location.into(), object.size);
            }
        }
        Ok(all)
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        names.chunks(REMOVALS_PER_REQUEST).try_for_each(|names| {
            let names = Vec::from_iter(names.iter().map(|name| Ok(Name::from(&**name))));
            let removals = self.store.delete_stream(stream::iter(names).boxed());
            let removals = removals.map(|removal| match removal {
                Err(Failure::NotFound { .. }) => Ok(()),
                other => other.map(drop),
            });
            self.calls.wait(0, removals.try_collect::<()>())?.map_err(explain)
        })
    }

    /// Removes temporary files. In a folder, an object is first written as `NAME#1`, which no
    /// listing shows.
    fn tidy(&self) {
        let folders = [LOG_OBJECTS, SNAPSHOTS, SHARES];
        let folders = self.folder.iter().flat_map(|root| folders.map(|name| root.join(name)));
        for file in folders.filter_map(|folder| folder.read_dir().ok()).flatten().flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if name.contains('#') && name.bytes().all(|byte| b"0123456789-#".contains(&byte)) {
                // A failure only wastes space.
                let _ = std::fs::remove_file(file.path());
            }
        }
    }
}
