//! The file sink, and the export of a state's rows.
//!
//! The sink appends batch after batch to one hidden file, whose committed length is in its
//! position. To roll, it commits a position that has moved on to the next file, and then renames.

use super::format::{Format, sealed::Named};
use super::normalize;
use crate::disk::Disk;
use crate::error::{Error, ErrorKind, Result};
use crate::io::emitter::CHUNK_RECORDS;
use crate::io::sink::{Sink, SinkContext};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const ROLL_BYTES: u64 = 128 << 20;
const UNFINISHED: &str = ".unfinished";

/// A folder that a job writes into.
///
/// As a sink it gets files named `NAME-00000001.csv` and so on, and as an export the one file
/// `NAME.csv`. A file whose name starts with `.` is unfinished; all others are committed.
#[derive(Clone, Debug)]
pub struct Output<F> {
    folder: PathBuf,
    format: F,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OutputPosition {
    finished_files: u64,
    /// The committed length of the next file.
    bytes: u64,
}

impl<F: Named> Output<F> {
    pub(crate) fn new(folder: &Path, format: F) -> Self {
        Self { folder: folder.to_owned(), format }
    }

    pub(crate) fn absolute_folder(&self) -> String {
        normalize(&self.folder).display().to_string()
    }

    /// The unfinished and the final path of a sink's file.
    fn paths(&self, name: &str, number: u64) -> (PathBuf, PathBuf) {
        let file = format!("{name}-{number:08}.{}", self.format.extension());
        (self.folder.join(format!(".{file}{UNFINISHED}")), self.folder.join(file))
    }

    fn export_file(&self, name: &str) -> String {
        format!("{name}.{}", self.format.extension())
    }

    fn refuse_if_filled(&self, disk: &Disk, is_ours: impl Fn(&str) -> bool) -> Result<()> {
        let is_output = |name: &&String| !name.starts_with('.') || name.ends_with(UNFINISHED);
        let names = disk.list(&self.folder).map_err(Error::usage)?;
        match names.iter().filter(is_output).find(|name| !is_ours(name) && *name != "lost+found") {
            None => Ok(()),
            Some(name) => Err(Error::usage(format!(
                "{}: this folder already holds {name:?}, which this job's state knows nothing \
                 of; empty it, choose another output folder, or pass the --state that wrote it",
                self.folder.display()
            ))),
        }
    }

    /// With `replace`, an earlier export under this name is no obstacle.
    pub(crate) fn claim_for_export(&self, name: &str, replace: bool, disk: &Disk) -> Result<()> {
        self.refuse_if_filled(disk, |file| replace && file == self.export_file(name))
    }

    pub(crate) fn export<T>(
        &self,
        name: &str,
        mut rows: impl Iterator<Item = Result<T>>,
        disk: &Disk,
    ) -> Result<u64>
    where
        F: Format<T>,
    {
        disk.create_dir(&self.folder)?;
        let path = self.folder.join(self.export_file(name));
        let encoded = self.folder.join(format!(".{name}.encoded"));
        let count = disk.replace(if self.format.packs() { &encoded } else { &path }, |file| {
            let (mut count, mut bytes) = (0, self.format.header().to_vec());
            loop {
                let chunk: Vec<T> = rows.by_ref().take(4 * CHUNK_RECORDS).collect::<Result<_>>()?;
                count += chunk.len() as u64;
                self.format.encode(&chunk, &mut bytes)?;
                file.append(&bytes)?;
                bytes.clear();
                if chunk.len() < 4 * CHUNK_RECORDS {
                    return Ok(count);
                }
            }
        })?;
        if self.format.packs() {
            self.pack(disk, &encoded, &path)?;
        }
        Ok(count)
    }

    fn pack(&self, disk: &Disk, encoded: &Path, path: &Path) -> Result<()> {
        disk.replace(path, |file| self.format.pack(&mut disk.read(encoded)?, file))?;
        disk.remove(encoded)?;
        disk.sync_dir(&self.folder)
    }
}

fn expect_committed_bytes(disk: &Disk, path: &Path, bytes: u64) -> Result<()> {
    if disk.len(path)?.unwrap_or(0) >= bytes {
        return Ok(());
    }
    let message = format!(
        "{}: this file held {bytes} bytes of committed output, and is now missing or shorter; \
         put it back, or empty the folder and pass --fresh to write everything again",
        path.display()
    );
    Err(Error::new(ErrorKind::Io, message))
}

impl<T, F: Format<T>> Sink<T> for Output<F> {
    type Staged = Vec<u8>;
    type Position = OutputPosition;

    fn stage(&self, records: &[T], staged: &mut Vec<u8>) -> Result<usize> {
        let before = staged.len();
        self.format.encode(records, staged)?;
        Ok(staged.len() - before)
    }

    fn prepare(
        &self,
        staged: Vec<Vec<u8>>,
        position: &mut OutputPosition,
        context: &SinkContext,
    ) -> Result<()> {
        let (path, _) = self.paths(context.name, position.finished_files + 1);
        let rolls = |bytes| bytes >= ROLL_BYTES || (context.roll && bytes > 0);
        if !staged.is_empty() || rolls(position.bytes) {
            expect_committed_bytes(context.disk, &path, position.bytes)?;
        }
        if !staged.is_empty() {
            let mut file = context.disk.write(&path, position.bytes)?;
            if position.bytes == 0 && !self.format.header().is_empty() {
                file.append(self.format.header())?;
            }
            staged.iter().try_for_each(|bytes| file.append(bytes))?;
            file.sync()?;
            if position.bytes == 0 {
                context.disk.sync_dir(&self.folder)?;
            }
            position.bytes = file.len();
        }
        if rolls(position.bytes) {
            *position = OutputPosition { finished_files: position.finished_files + 1, bytes: 0 };
        }
        Ok(())
    }

    fn publish(&self, position: &OutputPosition, context: &SinkContext) -> Result<()> {
        let (unfinished, finished) = self.paths(context.name, position.finished_files);
        if position.bytes == 0 && context.disk.len(&unfinished)?.is_some() {
            match self.format.packs() {
                true => self.pack(context.disk, &unfinished, &finished)?,
                false => context.disk.rename(&unfinished, &finished)?,
            }
        }
        Ok(())
    }

    fn recover(&self, position: &OutputPosition, context: &SinkContext) -> Result<()> {
        let disk = context.disk;
        let (path, finished) = self.paths(context.name, position.finished_files + 1);
        if disk.len(&finished)?.is_some() {
            return Err(Error::usage(format!(
                "{}: this file is ahead of the job's state, which must be an older copy; remove \
                 it and the later ones to have them written again, or use the newer state",
                finished.display()
            )));
        }
        disk.create_dir(&self.folder)?;
        expect_committed_bytes(disk, &path, position.bytes)?;
        if disk.len(&path)?.is_some() {
            match position.bytes {
                0 => disk.remove(&path)?,
                bytes => disk.write(&path, bytes)?.sync()?,
            }
        }
        Sink::<T>::publish(self, position, context)?;
        // A killed process may have renamed without syncing.
        disk.sync_dir(&self.folder)
    }

    fn claim(&self, context: &SinkContext) -> Result<()> {
        self.refuse_if_filled(context.disk, |_| false)
    }

    fn location(&self) -> String {
        format!("{} ({})", self.absolute_folder(), self.format.extension())
    }

    fn folder(&self) -> Option<PathBuf> {
        Some(self.folder.clone())
    }
}
