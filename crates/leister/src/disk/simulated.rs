//! A disk in memory that breaks on cue and, on power loss, keeps only part of what was not synced.

use super::{Disk, FileSystem, Lock, ReadFile, WriteFile};
use crate::sync::lock;
use std::collections::BTreeMap;
use std::io::{self, Cursor, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug, Default)]
pub(crate) struct SimulatedDisk(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    files: Vec<File>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    /// Changes to names that no `sync_dir` has covered yet.
    renames: Vec<Rename>,
    /// The changes left before every further one fails, and how.
    breaks: Option<(u64, ErrorKind)>,
    skip_file_syncs: bool,
}

/// The name freed, and the name taken by which file.
type Rename = (Option<PathBuf>, Option<(PathBuf, usize)>);

#[derive(Debug, Default)]
struct File {
    bytes: Vec<u8>,
    durable: Vec<u8>,
}

impl Contents {
    fn change(&mut self) -> io::Result<()> {
        match &mut self.breaks {
            Some((0, kind)) => return Err((*kind).into()),
            Some((left, _)) => *left -= 1,
            None => {}
        }
        Ok(())
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn settle_renames(&mut self, mut chosen: impl FnMut(&Path) -> bool) {
        for (freed, taken) in std::mem::take(&mut self.renames) {
            let path = freed.as_ref().or(taken.as_ref().map(|(path, _)| path)).unwrap();
            if chosen(path) {
                freed.and_then(|path| self.durable_names.remove(&path));
                self.durable_names.extend(taken);
            } else {
                self.renames.push((freed, taken));
            }
        }
    }
}

impl SimulatedDisk {
    pub fn disk(&self) -> Disk {
        Disk::new(Arc::new(self.clone()))
    }

    /// After `changes` more changes, all others fail with `kind`.
    pub fn break_after(&self, changes: u64, kind: ErrorKind) {
        lock(&self.0).breaks = Some((changes, kind));
    }

    pub fn heal(&self) {
        lock(&self.0).breaks = None;
    }

    /// Makes the disk lie about `fsync`, to show that a test would notice a missing one.
    pub fn skip_file_syncs(&self) {
        lock(&self.0).skip_file_syncs = true;
    }

    /// Loses any of the unsynced names, and cuts off or punches holes in unsynced bytes.
    pub fn lose_power(&self, rng: &mut fastrand::Rng) {
        let disk = &mut *lock(&self.0);
        disk.settle_renames(|_| rng.bool());
        disk.renames.clear();
        disk.names = disk.durable_names.clone();
        for file in disk.files.iter_mut().filter(|file| file.bytes != file.durable) {
            let same = file.bytes.iter().zip(&file.durable).take_while(|(a, b)| a == b).count();
            let (cut, hole) = (rng.usize(same..=file.bytes.len()), rng.usize(1..64));
            match rng.u8(..4) {
                0 => file.bytes = file.durable.clone(),
                1 => file.bytes.truncate(cut),
                2 => file.bytes[cut..].iter_mut().take(hole).for_each(|byte| *byte = 0),
                _ => {}
            }
            file.durable = file.bytes.clone();
        }
    }

    pub fn contents(&self, path: &Path) -> Vec<u8> {
        let disk = lock(&self.0);
        disk.files[disk.find(path).unwrap()].bytes.clone()
    }
}

impl FileSystem for SimulatedDisk {
    fn create_dir(&self, _: &Path) -> io::Result<()> {
        lock(&self.0).change()
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let disk = lock(&self.0);
        let inside = disk.names.keys().filter(|path| path.parent() == Some(dir));
        Ok(inside.map(|path| path.file_name().unwrap().to_string_lossy().into()).collect())
    }

    fn len(&self, path: &Path) -> io::Result<u64> {
        let disk = lock(&self.0);
        Ok(disk.files[disk.find(path)?].bytes.len() as u64)
    }

    fn read(&self, path: &Path) -> io::Result<Box<dyn ReadFile>> {
        let disk = lock(&self.0);
        Ok(Box::new(Cursor::new(disk.files[disk.find(path)?].bytes.clone())))
    }

    fn write(&self, path: &Path, keep: u64) -> io::Result<Box<dyn WriteFile>> {
        let disk = &mut *lock(&self.0);
        disk.change()?;
        let index = disk.find(path).unwrap_or_else(|_| {
            let index = disk.files.len();
            disk.files.push(File::default());
            disk.names.insert(path.to_owned(), index);
            disk.renames.push((None, Some((path.to_owned(), index))));
            index
        });
        disk.files[index].bytes.resize(keep as usize, 0);
        Ok(Box::new(OpenFile { disk: self.clone(), index }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let disk = &mut *lock(&self.0);
        disk.change()?;
        let index = disk.names.remove(from).ok_or(ErrorKind::NotFound)?;
        disk.names.insert(to.to_owned(), index);
        disk.renames.push((Some(from.to_owned()), Some((to.to_owned(), index))));
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let disk = &mut *lock(&self.0);
        disk.change()?;
        disk.names.remove(path).ok_or(ErrorKind::NotFound)?;
        disk.renames.push((Some(path.to_owned()), None));
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let disk = &mut *lock(&self.0);
        disk.change()?;
        disk.settle_renames(|path| path.parent() == Some(dir));
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Option<Lock>> {
        Ok(Some(Box::new(())))
    }
}

struct OpenFile {
    disk: SimulatedDisk,
    index: usize,
}

impl Write for OpenFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let disk = &mut *lock(&self.disk.0);
        disk.change()?;
        disk.files[self.index].bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl WriteFile for OpenFile {
    fn sync(&mut self) -> io::Result<()> {
        let disk = &mut *lock(&self.disk.0);
        disk.change()?;
        if !disk.skip_file_syncs {
            let file = &mut disk.files[self.index];
            file.durable = file.bytes.clone();
        }
        Ok(())
    }
}
