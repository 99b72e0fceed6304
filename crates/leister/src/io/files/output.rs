//! The file sink, and the export of a state's rows.
//!
//! The sink appends batch after batch to one hidden file, whose committed length is in its
//! position. To roll, it commits a position that has moved on to the next file, and then renames.
//!
//! With a remote changelog each run has hidden files of its own, filled from there, so that neither
//! a stale disk nor a process that has been fenced can spoil them. A *receipt* then stands for a
//! finished file, which a reader may take away, until the changelog knows that it is published.

use super::format::{Format, sealed::Named};
use super::normalize;
use crate::disk::Disk;
use crate::error::{Error, ErrorKind, Result};
use crate::io::emitter::CHUNK_RECORDS;
use crate::io::sink::{Found, Sink, SinkContext};
use crate::sync::lock;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

const ROLL_BYTES: u64 = 128 << 20;
const UNFINISHED: &str = ".unfinished";
/// Comes before that in the name of a file that is in its final form.
const PACKED: &str = ".packed";
/// Comes between an export's name and its writer.
const DRAFT: &str = ".draft-";

/// A folder that a job writes into.
///
/// As a sink it gets files named `NAME-00000001.csv` and so on, and as an export the one file
/// `NAME.csv`. A file whose name starts with `.` is unfinished; all others are committed.
#[derive(Clone, Debug)]
pub struct Output<F> {
    folder: PathBuf,
    pub(crate) format: F,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OutputPosition {
    finished_files: u64,
    /// The committed length of the next file.
    bytes: u64,
}

/// Who writes an export.
#[derive(Clone, Copy)]
pub(crate) struct Desk<'a> {
    pub disk: &'a Disk,
    /// With a remote changelog, a number that is higher than any earlier run's.
    pub writer: u64,
    pub expect_unfenced: &'a dyn Fn() -> Result<()>,
}

impl<F: Named> Output<F> {
    pub(crate) fn new(folder: &Path, format: F) -> Self {
        Self { folder: folder.to_owned(), format }
    }

    pub(crate) fn absolute_folder(&self) -> String {
        normalize(&self.folder).display().to_string()
    }

    /// The unfinished and the final path of a sink's file.
    fn paths(&self, context: &SinkContext, number: u64) -> (PathBuf, PathBuf) {
        let file = format!("{}-{number:08}.{}", context.name, self.format.extension());
        let writer = context.writer.map_or(String::new(), |writer| format!(".{writer}"));
        (self.folder.join(format!(".{file}{writer}{UNFINISHED}")), self.folder.join(file))
    }

    fn receipt(&self, context: &SinkContext, number: u64) -> PathBuf {
        self.folder.join(format!(".{}-{number:08}.published", context.name))
    }

    /// The sink's unfinished files from earlier runs, each after its writer and its number. One that
    /// was never written whole has the number 0.
    fn left_over(&self, context: &SinkContext) -> Result<Vec<(u64, u64, PathBuf)>> {
        let parse = |file: &String| {
            let cut_short = file.strip_prefix('.').and_then(|it| it.strip_suffix(".tmp"));
            let rest = cut_short
                .unwrap_or(file)
                .strip_prefix('.')?
                .strip_prefix(context.name)?
                .strip_prefix('-')?;
            let (number, rest) = rest.strip_suffix(UNFINISHED)?.split_once('.')?;
            let rest = rest.strip_suffix(PACKED).unwrap_or(rest);
            let writer = match rest.strip_prefix(self.format.extension())? {
                "" => 0,
                writer => writer.strip_prefix('.')?.parse().ok()?,
            };
            let number = if cut_short.is_some() { 0 } else { number.parse().ok()? };
            Some((writer, number, self.folder.join(file)))
        };
        let mut all = Vec::from_iter(context.disk.list(&self.folder)?.iter().filter_map(parse));
        all.retain(|&(writer, ..)| context.writer.map_or(writer > 0, |own| writer < own));
        all.sort();
        Ok(all)
    }

    /// Makes the unfinished file what the changelog says, and removes those of earlier runs.
    fn take_over(
        &self,
        found: Found,
        position: &OutputPosition,
        context: &SinkContext,
    ) -> Result<()> {
        let (disk, number) =
            (context.disk, position.finished_files + u64::from(position.bytes > 0));
        let ((path, finished), left_over) = (self.paths(context, number), self.left_over(context)?);
        let latest = left_over.iter().rfind(|(_, own, _)| *own == number).map(|(.., path)| path);
        let receipt = self.receipt(context, number);
        match found {
            Found::Nothing => disk.remove(&receipt)?,
            _ if disk.len(&finished)?.is_some() => {}
            _ if latest.is_none() && disk.len(&receipt)?.is_some() => {}
            Found::Output(bytes) => disk.replace(&path, |file| file.append(&bytes))?,
            Found::Elsewhere => match latest {
                Some(latest) if is_packed(latest) => disk.rename(latest, &packed(&path))?,
                Some(latest) => disk.rename(latest, &path)?,
                None => expect_committed_bytes(disk, &path, position.bytes.max(1))?,
            },
        }
        left_over.iter().try_for_each(|(.., path)| disk.remove(path))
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
        Desk { disk, writer, expect_unfenced }: Desk,
    ) -> Result<u64>
    where
        F: Format<T>,
    {
        disk.create_dir(&self.folder)?;
        // Either a fenced process finds out below, or its draft is there for the new one to remove.
        for file in disk.list(&self.folder)? {
            let rest = file.trim_start_matches('.').strip_prefix(&format!("{name}{DRAFT}"));
            let author = rest.and_then(|rest| rest.split('.').next()?.parse::<u64>().ok());
            if author.is_some_and(|author| author < writer || writer == 0) {
                disk.remove(&self.folder.join(file))?;
            }
        }
        let path = self.folder.join(format!(".{name}{DRAFT}{writer}"));
        let encoded = self.folder.join(format!(".{name}{DRAFT}{writer}.encoded"));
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
        expect_unfenced()?;
        disk.rename(&path, &self.folder.join(self.export_file(name))).map(|()| count)
    }

    fn pack(&self, disk: &Disk, encoded: &Path, path: &Path) -> Result<()> {
        disk.replace(path, |file| self.format.pack(&mut disk.read(encoded)?, file))?;
        disk.remove(encoded)?;
        disk.sync_dir(&self.folder)
    }
}

fn packed(unfinished: &Path) -> PathBuf {
    unfinished.with_extension(format!("{}{UNFINISHED}", &PACKED[1..]))
}

fn is_packed(path: &Path) -> bool {
    path.to_string_lossy().ends_with(&format!("{PACKED}{UNFINISHED}"))
}

fn expect_committed_bytes(disk: &Disk, path: &Path, bytes: u64) -> Result<()> {
    if disk.len(path)?.unwrap_or(0) >= bytes {
        return Ok(());
    }
    let message = format!(
        "{}: this file held committed output, and is now missing or shorter; \
         put it back, or empty the folder and pass --fresh to write everything again",
        path.display()
    );
    Err(Error::new(ErrorKind::Io, message))
}

impl<T, F: Format<T>> Sink<T> for Output<F> {
    type Staged = Vec<u8>;
    type Position = OutputPosition;

    fn stage(&self, records: &[T], staged: &mut Vec<u8>, _: &crate::BatchInfo) -> Result<usize> {
        let before = staged.len();
        self.format.encode(records, staged)?;
        Ok(staged.len() - before)
    }

    fn show(&self, staged: Vec<u8>) -> Result<Vec<String>> {
        self.format.show(&staged)
    }

    fn prepare(
        &self,
        staged: Vec<Vec<u8>>,
        position: &mut OutputPosition,
        context: &SinkContext,
    ) -> Result<()> {
        let (path, _) = self.paths(context, position.finished_files + 1);
        let rolls = |bytes| bytes >= ROLL_BYTES || (context.roll && bytes > 0);
        if !staged.is_empty() || rolls(position.bytes) {
            expect_committed_bytes(context.disk, &path, position.bytes)?;
        }
        if !staged.is_empty() {
            let mut file = context.disk.write(&path, position.bytes)?;
            let header =
                Some(self.format.header()).filter(|it| position.bytes == 0 && !it.is_empty());
            let staged = Vec::from_iter(header.map(<[u8]>::to_vec).into_iter().chain(staged));
            staged.iter().try_for_each(|bytes| file.append(bytes))?;
            file.sync()?;
            if position.bytes == 0 {
                context.disk.sync_dir(&self.folder)?;
            }
            position.bytes = file.len();
            if context.writer.is_some() {
                lock(&context.spool).kept = staged;
            }
        }
        if rolls(position.bytes) {
            *position = OutputPosition { finished_files: position.finished_files + 1, bytes: 0 };
        }
        Ok(())
    }

    fn publish(&self, position: &OutputPosition, context: &SinkContext) -> Result<()> {
        if position.bytes > 0 {
            return Ok(());
        }
        let (disk, number) = (context.disk, position.finished_files);
        if lock(&context.spool).is_released {
            return disk.remove(&self.receipt(context, number));
        }
        let (mut unfinished, finished) = self.paths(context, number);
        if self.format.packs() {
            if disk.len(&unfinished)?.is_some() {
                self.pack(disk, &unfinished, &packed(&unfinished))?;
            }
            unfinished = packed(&unfinished);
        }
        if disk.len(&unfinished)?.is_some() {
            if context.writer.is_some() {
                disk.write(&self.receipt(context, number), 0)?;
                disk.sync_dir(&self.folder)?;
            }
            disk.rename(&unfinished, &finished)?;
        }
        lock(&context.spool).is_published = true;
        Ok(())
    }

    fn recover(&self, position: &OutputPosition, context: &SinkContext) -> Result<()> {
        let disk = context.disk;
        let (path, finished) = self.paths(context, position.finished_files + 1);
        if disk.len(&finished)?.is_some() {
            return Err(Error::usage(format!(
                "{}: this file is ahead of the job's state, which must be an older copy; remove \
                 it and the later ones to have them written again, or use the newer state",
                finished.display()
            )));
        }
        disk.create_dir(&self.folder)?;
        let found = lock(&context.spool).found.take();
        found.map_or(Ok(()), |found| self.take_over(found, position, context))?;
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
