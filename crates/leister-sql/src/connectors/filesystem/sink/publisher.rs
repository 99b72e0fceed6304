//! Making what a committed position describes visible. Every step may be done again after a crash.

use super::super::encoder::FileEncoder;
use super::super::parallel;
use super::super::partitions::Partitions;
use super::ledger::Ledger;
use super::names::{Names, numbered_label, open_label};
use super::position::{FileSet, Position};
use super::sections::{Chain, Sorter};
use super::store::Store;
use super::success::SuccessFile;
use leister::format::FileType;
use leister::sink::SinkContext;
use leister::{Error, ErrorKind, Result};
use std::fs::File;
use std::io::Read;

/// About how many bytes of pieces are fetched at once.
const FETCHED_BYTES: u64 = 8 << 20;
/// Files with no more rows than this are written side by side, and others one at a time.
const SMALL_FILE_BYTES: u64 = 1 << 20;

/// Where and how a table's files are written.
pub(in super::super) struct Target {
    pub store: Box<dyn Store>,
    pub encoder: FileEncoder,
    pub partitions: Partitions,
    pub success_file: Option<SuccessFile>,
}

/// One call that publishes.
pub(super) struct Publisher<'a> {
    pub target: &'a Target,
    pub ledger: &'a mut Ledger,
    pub names: Names<'a>,
    pub context: &'a SinkContext<'a>,
}

impl Target {
    /// The error for a hidden file that has gone.
    pub(super) fn lost(&self, piece: &str) -> Error {
        let message = format!(
            "{}/{piece}: this file held committed output, and is now missing; put it back, or \
             empty the folder and pass --fresh to write everything again",
            self.store.location()
        );
        Error::new(ErrorKind::Io, message)
    }

    /// The files of a flush's open results.
    pub(super) fn open_files(&self, names: Names, flush: u64, folders: &[String]) -> Vec<String> {
        let name = names.published(&open_label(flush), self.encoder.extension());
        folders.iter().map(|folder| format!("{folder}{name}")).collect()
    }
}

impl Publisher<'_> {
    pub fn publish(&mut self, position: &Position) -> Result<()> {
        // This comes first, so that a reader never finds a result twice.
        position.open.withdrawn.map_or(Ok(()), |flush| self.withdraw(flush))?;
        let first = position.number + 1 - position.released.len() as u64;
        for (number, set) in (first..).zip(&position.released) {
            if self.ledger.number < number {
                self.publish_set(set, &numbered_label(number), |ledger, _| ledger.number = number)?;
            }
        }
        if let Some((flush, set)) = position.open.shown.zip(position.open.released.as_ref())
            && self.ledger.open_flush() != Some(flush)
        {
            let note = |ledger: &mut Ledger, folders| ledger.open = Some((flush, folders));
            self.publish_set(set, &open_label(flush), note)?;
        }
        self.write_success_files(position)
    }

    fn store(&self) -> &dyn Store {
        &*self.target.store
    }

    fn save(&self) -> Result<()> {
        self.ledger.save(self.store(), self.names)
    }

    /// Writes the set's files, has `note` enter their folders in the ledger, and removes the pieces.
    fn publish_set(
        &mut self,
        set: &FileSet,
        label: &str,
        note: impl FnOnce(&mut Ledger, Vec<String>),
    ) -> Result<()> {
        let pieces = self.names.pieces(set);
        let Some((first, others)) = pieces.split_first() else { return Ok(()) };
        // The set is published, and a reader has taken the ledger away with the files.
        if !self.store().exists(first)? {
            return Ok(());
        }
        let (file, folders) = self.sort(set, &pieces)?;
        self.write_files(set, label, &file, &folders)?;
        let folders = Vec::from_iter(folders.into_iter().map(|(folder, _)| folder));
        self.await_success_files(&folders);
        self.ledger.finished = None;
        note(self.ledger, folders);
        self.save()?;
        self.store().remove(std::slice::from_ref(first))?;
        self.store().remove(others)
    }

    fn sort(&self, set: &FileSet, pieces: &[String]) -> Result<(File, Vec<(String, Chain)>)> {
        let target = self.target;
        let mut sorter = Sorter::new(self.context.scratch_folder())?;
        let at_once = FETCHED_BYTES * pieces.len() as u64 / set.bytes.max(1);
        for pieces in pieces.chunks((at_once as usize).clamp(1, parallel::MAX_CALLS)) {
            let get = |piece: &String| target.store.get(piece)?.ok_or_else(|| target.lost(piece));
            for (sections, piece) in parallel::map(pieces, get)?.iter().zip(pieces) {
                let place = format_args!("{}/{piece}", target.store.location());
                sorter.add(sections).map_err(|error| error.at(place))?;
            }
        }
        sorter.finish()
    }

    /// Writes one file in each folder. If the store can rename, all are finished under hidden names
    /// first, so that none is written again after a reader has moved it away.
    fn write_files(
        &mut self,
        set: &FileSet,
        label: &str,
        sorted: &File,
        folders: &[(String, Chain)],
    ) -> Result<()> {
        let (Target { store, encoder, .. }, names) = (self.target, self.names);
        let finished_by = self.ledger.finished.as_ref().filter(|(own, _)| own == label);
        let finished_by = finished_by.map(|(_, writer)| *writer);
        let hidden = |at: usize| names.finished(finished_by.unwrap_or(names.writer()), label, at);
        let name = names.published(label, encoder.extension());
        let published = |at: usize| format!("{}{name}", folders[at].0);
        let write = |&at: &usize| {
            let name = if store.can_rename() { hidden(at) } else { published(at) };
            store.write(&name, &|file| {
                encoder.finalize(&mut set.header.chain(folders[at].1.read(sorted)?), file)
            })
        };
        let all = Vec::from_iter(0..folders.len());
        if finished_by.is_none() {
            let is_small = |at: &usize| folders[*at].1.bytes <= SMALL_FILE_BYTES;
            let (small, large): (Vec<_>, Vec<_>) = all.iter().copied().partition(is_small);
            parallel::map(&small, write)?;
            large.iter().try_for_each(write)?;
        }
        if store.can_rename() {
            self.ledger.finished = Some((label.into(), finished_by.unwrap_or(names.writer())));
            self.save()?;
            parallel::map(&all, |&at| store.rename(&hidden(at), &published(at)))?;
        }
        Ok(())
    }

    /// Removes the open results of `flush`, and the success files that stood for them.
    fn withdraw(&mut self, flush: u64) -> Result<()> {
        let Some(folders) = self.ledger.open_folders(flush).map(<[_]>::to_vec) else {
            return Ok(());
        };
        self.context.expect_unfenced()?;
        self.store().remove(&self.success_files(folders.iter()))?;
        self.store().remove(&self.target.open_files(self.names, flush, &folders))?;
        self.await_success_files(&folders);
        self.ledger.open = None;
        self.save()
    }

    fn success_files<'f>(&self, folders: impl Iterator<Item = &'f String>) -> Vec<String> {
        let Some(SuccessFile { name, .. }) = &self.target.success_file else { return Vec::new() };
        folders.map(|folder| format!("{folder}{name}")).collect()
    }

    fn await_success_files(&mut self, folders: &[String]) {
        let now_ms = jiff::Timestamp::now().as_millisecond();
        for folder in folders.iter().filter(|_| self.target.success_file.is_some()) {
            self.ledger.uncommitted.entry(folder.clone()).or_insert(now_ms);
        }
    }

    /// At a roll, which leaves no committed row unpublished, marks the partitions that are ready.
    fn write_success_files(&mut self, position: &Position) -> Result<()> {
        let Target { store, partitions, success_file: Some(success_file), .. } = self.target else {
            return Ok(());
        };
        if self.context.must_roll() {
            let now_ms = jiff::Timestamp::now().as_millisecond();
            let due = self.ledger.uncommitted.extract_if(.., |folder, since_ms| {
                let waiting = (folder.as_str(), *since_ms);
                self.context.is_input_complete()
                    || success_file.is_due(partitions, waiting, now_ms, position.watermark_ms)
            });
            let due = Vec::from_iter(due.map(|(folder, _)| folder));
            if !due.is_empty() {
                parallel::map(&self.success_files(due.iter()), |name| store.put(name, Vec::new()))?;
                self.save()?;
            }
        }
        if !self.ledger.uncommitted.is_empty() {
            self.context.roll_again();
        }
        Ok(())
    }
}
