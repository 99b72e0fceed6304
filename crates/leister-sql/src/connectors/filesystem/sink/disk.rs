//! A folder on the local disk, as the sink's store.

use super::store::{Fill, Store};
use leister::{Error, ErrorKind, Result};
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

pub(in super::super) struct Folder {
    root: PathBuf,
}

/// The canonical form of a path whose end may not exist yet.
fn canonical(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| match path.parent().zip(path.file_name()) {
        Some((parent, name)) => canonical(parent).join(name),
        None => path.to_owned(),
    })
}

fn failure(path: &Path, error: &io::Error) -> Error {
    let message = format!(
        "{}: {error}; check the path, its permissions and the free space, and run again; nothing \
         committed is lost",
        path.display()
    );
    Error::new(ErrorKind::Io, message)
}

/// Turns "not found" into `None`.
fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn sync_folder_of(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

/// Whether two files have the same bytes.
fn is_same(one: &Path, other: &Path) -> io::Result<bool> {
    let bytes =
        |path| Ok::<_, io::Error>(BufReader::new(File::open(path)?).bytes().map_while(Result::ok));
    Ok(bytes(one)?.eq(bytes(other)?))
}

impl Folder {
    pub fn new(path: &Path) -> Self {
        Self { root: canonical(&std::path::absolute(path).unwrap_or_else(|_| path.to_owned())) }
    }

    fn with<T>(&self, name: &str, work: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let path = self.root.join(name);
        work(&path).map_err(|error| failure(&path, &error))
    }

    /// Creates the folders above `path`. One below the root is synced even if it exists, since the
    /// thread or the process that made it may not have got that far.
    fn create_folders(&self, path: &Path) -> io::Result<()> {
        let Some(folder) = path.parent() else { return Ok(()) };
        if folder.is_dir() && self.root.starts_with(folder) {
            return Ok(());
        }
        self.create_folders(folder)?;
        match fs::create_dir(folder) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => sync_folder_of(folder),
        }
    }
}

impl Store for Folder {
    fn location(&self) -> String {
        self.root.display().to_string()
    }

    fn folder(&self) -> Option<PathBuf> {
        Some(self.root.clone())
    }

    fn list(&self, prefix: &str, visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        for entry in self.with("", |root| if_found(fs::read_dir(root)))?.into_iter().flatten() {
            let name = entry.map_err(|error| failure(&self.root, &error))?.file_name();
            Some(&*name.to_string_lossy())
                .filter(|n| n.starts_with(prefix))
                .map(&mut *visit)
                .transpose()?;
        }
        Ok(())
    }

    fn exists(&self, name: &str) -> Result<bool> {
        self.with(name, Path::try_exists)
    }

    fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.with(name, |path| if_found(fs::read(path)))
    }

    fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        // An empty file is never seen half written.
        if bytes.is_empty() {
            self.write(name, &|_| Ok(()))?;
            return self.with(name, sync_folder_of);
        }
        let draft = format!("{name}.draft");
        self.write(&draft, &|file| self.with(&draft, |_| file.write_all(&bytes)))?;
        self.with(name, |path| {
            fs::rename(self.root.join(draft), path).and_then(|()| sync_folder_of(path))
        })
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        let mut folders = BTreeSet::new();
        for name in names {
            if self.with(name, |path| if_found(fs::remove_file(path)))?.is_some() {
                folders.insert(name.rsplit_once('/').map_or("", |(folder, _)| folder));
            }
        }
        folders
            .into_iter()
            .try_for_each(|name| self.with(name, |path| File::open(path)?.sync_all()))
    }

    fn can_rename(&self) -> bool {
        true
    }

    fn write(&self, name: &str, fill: Fill) -> Result<()> {
        let create = |path: &Path| self.create_folders(path).and_then(|()| File::create(path));
        let mut file = BufWriter::with_capacity(64 << 10, self.with(name, create)?);
        fill(&mut file).map_err(|error| error.at(self.root.join(name).display()))?;
        self.with(name, |_| file.flush().and_then(|()| file.get_ref().sync_data()))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        if !self.exists(from)? {
            return Ok(());
        }
        // A process that has been replaced may have published the same file.
        if self.exists(to)? && !self.with(to, |path| is_same(&self.root.join(from), path))? {
            return Err(Error::usage(format!(
                "{}: there is another file of this name already; remove it, or if the disk ignores \
                 letter case, partition by values that differ in more than that",
                self.root.join(to).display()
            )));
        }
        self.with(to, |path| {
            self.create_folders(path)?;
            if_found(fs::rename(self.root.join(from), path))?;
            sync_folder_of(path)
        })
    }
}
