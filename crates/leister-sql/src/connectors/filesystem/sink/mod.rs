//! The sink of a table that is in S3 or has partitions.
//!
//! Each commit adds its rows, for all partitions, to a hidden *piece* in the table's own folder. So
//! nothing is lost with the machine, and no file stays open. A roll *releases* the pieces, and after
//! its commit they are sorted into one file for each partition.

mod disk;
mod ledger;
mod names;
mod position;
mod publisher;
mod sections;
mod store;
mod success;

pub(super) use disk::Folder;
pub(super) use publisher::Target;
#[cfg(feature = "s3")]
pub(super) use store::Fill;
pub(super) use store::Store;
pub(super) use success::SuccessFile;

use super::parallel;
use arrow::array::UInt32Array;
use arrow::compute::take_record_batch;
use ledger::Ledger;
use leister::format::{Encoder, FileType};
use leister::sink::{Sink, SinkContext};
use leister::{BatchInfo, Error, Result};
use leister_formats::Batch;
use names::Names;
use position::{FileSet, Position, Series};
use publisher::Publisher;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A set is full once a partition may have this much,
const FILE_BYTES: u64 = 128 << 20;
/// or all have this much together, which bounds the temporary file and the time of a roll.
const SET_BYTES: u64 = 1 << 30;
/// Less output than this waits in the position, which saves a request for each small commit.
const MAX_TAIL_BYTES: usize = 16 << 10;

pub(super) struct PieceSink {
    target: Target,
    session: Mutex<Session>,
}

/// What the sink has learnt since it last recovered.
#[derive(Default)]
struct Session {
    ledger: Option<Ledger>,
    /// The id of the series to which pieces may be added.
    series: Option<u64>,
}

impl FileSet {
    fn is_full(&self) -> bool {
        self.widest_bytes >= FILE_BYTES || self.bytes >= SET_BYTES
    }
}

impl PieceSink {
    pub fn new(target: Target) -> Self {
        Self { target, session: Mutex::default() }
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn new_set(&self) -> FileSet {
        FileSet { header: self.target.encoder.header().to_vec().into(), ..FileSet::default() }
    }

    /// Adds a batch's output to the set that takes it.
    fn add_batch(
        &self,
        staged: &[Vec<u8>],
        position: &mut Position,
        context: &SinkContext,
    ) -> Result<()> {
        let names = Names::of(context);
        if let Some(flush) = context.open_flush().filter(|_| context.is_flushing()) {
            position.open.waiting.take_if(|(own, _)| *own != flush);
            let (_, set) = position.open.waiting.get_or_insert_with(|| (flush, self.new_set()));
            self.add(set, staged, names)?;
        } else {
            let header = self.target.encoder.header();
            let last = position.waiting.pop_if(|set| !set.is_full() && set.header[..] == *header);
            let mut set = last.unwrap_or_else(|| self.new_set());
            self.add(&mut set, staged, names)?;
            if set.is_full() {
                self.write_tail(&mut set, names)?;
            }
            position.waiting.push(set);
        }
        Ok(())
    }

    /// Adds a batch's output to `set`, with one section for each partition.
    fn add(&self, set: &mut FileSet, staged: &[Vec<u8>], names: Names) -> Result<()> {
        let Target { partitions, success_file, .. } = &self.target;
        let before = set.tail.len();
        let mut widest_bytes = 0;
        for (folder, parts) in sections::by_folder(staged)? {
            success_file.as_ref().map(|file| file.time_ms(partitions, folder)).transpose()?;
            widest_bytes = widest_bytes.max(parts.iter().map(|rows| rows.len() as u64).sum());
            sections::append(&mut set.tail, folder, |out| {
                parts.iter().for_each(|rows| out.extend_from_slice(rows));
                Ok(())
            })?;
        }
        set.bytes += (set.tail.len() - before) as u64;
        set.widest_bytes += widest_bytes;
        if set.tail.len() > MAX_TAIL_BYTES { self.write_tail(set, names) } else { Ok(()) }
    }

    /// Makes a piece of the set's tail.
    fn write_tail(&self, set: &mut FileSet, names: Names) -> Result<()> {
        if set.tail.is_empty() {
            return Ok(());
        }
        let current = &mut self.session().series;
        let series = set.series.pop_if(|last| Some(last.id) == *current);
        let new = || Series { writer: names.writer(), id: fastrand::u64(..), pieces: 0 };
        let series = series.unwrap_or_else(new);
        let tail = std::mem::take(&mut set.tail).into_vec();
        self.target.store.put(&names.piece(&series, series.pieces), tail)?;
        set.series.push(Series { pieces: series.pieces + 1, ..series });
        *current = Some(series.id);
        Ok(())
    }

    /// Fails unless all pieces of the `sets` are there. Returns the sink's other hidden files.
    fn check_pieces<'a>(
        &self,
        sets: impl Iterator<Item = &'a FileSet>,
        names: Names,
    ) -> Result<Vec<String>> {
        let mut missing = BTreeSet::from_iter(sets.flat_map(|set| names.pieces(set)));
        let mut others = Vec::new();
        self.target.store.list(&names.hidden_prefix(), &mut |name| {
            others.extend((!missing.remove(name)).then(|| name.to_owned()));
            Ok(())
        })?;
        missing.first().map_or(Ok(others), |piece| Err(self.target.lost(piece)))
    }

    /// Releases the open results of a flush that has ended, and withdraws those of an earlier one.
    fn replace_open_results(position: &mut Position, context: &SinkContext) {
        let (open, current) = (&mut position.open, context.open_flush());
        if open.shown.is_none() || open.shown != current {
            open.withdrawn = open.shown;
            (open.shown, open.released) =
                open.waiting.take().filter(|(flush, _)| Some(*flush) == current).unzip();
        }
    }

    /// Fails if `name`, at the top of the folder, is output.
    fn expect_no_output(&self, name: &str) -> Result<()> {
        if !names::is_output(name) {
            return Ok(());
        }
        Err(Error::usage(format!(
            "{}: this folder already holds {name:?}, which this job's state knows nothing of; \
             empty it, choose another output folder, or pass the --state that wrote it",
            self.target.store.location()
        )))
    }

    /// Calls `work` with the ledger, which is read first if need be.
    fn with_ledger<T>(
        &self,
        position: &Position,
        names: Names,
        work: impl FnOnce(&mut Ledger) -> Result<T>,
    ) -> Result<T> {
        let session = &mut *self.session();
        let store = &*self.target.store;
        let mut ledger = match session.ledger.take() {
            Some(ledger) => ledger,
            None => Ledger::load(store, names, position.owner)?,
        };
        let result = work(&mut ledger)?;
        session.ledger = Some(ledger);
        Ok(result)
    }
}

impl Sink<Batch> for PieceSink {
    type Staged = Vec<u8>;
    type Position = Position;

    fn stage(&self, batches: &[Batch], staged: &mut Vec<u8>, _: &BatchInfo) -> Result<usize> {
        let Target { encoder, partitions, .. } = &self.target;
        let before = staged.len();
        if partitions.is_empty() {
            sections::append(staged, "", |out| encoder.encode(batches, out))?;
            return Ok(staged.len() - before);
        }
        for Batch { rows, .. } in batches {
            let groups = partitions.group(rows)?;
            let mut sorted =
                rows.project(&partitions.in_files(rows.num_columns())).map_err(Error::failed)?;
            if groups.len() > 1 {
                let order = groups.iter().flat_map(|(_, rows)| rows).copied();
                sorted = take_record_batch(&sorted, &UInt32Array::from_iter_values(order))
                    .map_err(Error::failed)?;
            }
            let mut start = 0;
            for (folder, indexes) in &groups {
                let own = [sorted.slice(start, indexes.len()).into()];
                sections::append(staged, folder, |out| encoder.encode(&own, out)).map_err(
                    |error| match error.record().and_then(|at| indexes.get(at)) {
                        Some(&row) => error.for_record(row as usize),
                        None => error,
                    },
                )?;
                start += indexes.len();
            }
        }
        Ok(staged.len() - before)
    }

    fn prepare(
        &self,
        staged: Vec<Vec<u8>>,
        position: &mut Position,
        context: &SinkContext,
    ) -> Result<()> {
        let names = Names::of(context);
        if position.owner == 0 {
            position.owner = fastrand::u64(1..);
        }
        position.released.clear();
        (position.open.released, position.open.withdrawn) = (None, None);
        position.open.shown.take_if(|flush| context.is_flush_final(*flush));
        if self.target.success_file.as_ref().is_some_and(SuccessFile::needs_watermark) {
            position.watermark_ms = position.watermark_ms.max(context.watermark_ms());
        }

        if !staged.is_empty() {
            self.add_batch(&staged, position, context)?;
        }
        let is_due = context.must_roll() || position.waiting.iter().any(FileSet::is_full);
        if is_due && !context.must_hold() {
            position.released = std::mem::take(&mut position.waiting);
            position.number += position.released.len() as u64;
        }
        if !position.released.is_empty() || context.is_ending() {
            Self::replace_open_results(position, context);
        }
        let mut released = Vec::from_iter(position.released.iter_mut());
        released.extend(&mut position.open.released);
        if released.is_empty() {
            return Ok(());
        }
        released.iter_mut().try_for_each(|set| self.write_tail(set, names))?;
        // After the commit, a set whose first piece is missing counts as published.
        self.check_pieces(released.into_iter().map(|set| &*set), names).map(drop)
    }

    fn publish(&self, position: &Position, context: &SinkContext) -> Result<()> {
        if position.owner == 0 {
            return Ok(());
        }
        let names = Names::of(context);
        let store = &*self.target.store;
        self.with_ledger(position, names, |ledger| {
            let has_output = !position.released.is_empty() || position.open.released.is_some();
            if has_output && ledger.number == 0 && ledger.open.is_none() {
                // Of two jobs that begin in one folder, at least one finds the other's ledger.
                ledger.save(store, names)?;
                Ledger::load(store, names, position.owner)?;
            }
            Publisher { target: &self.target, ledger, names, context }.publish(position)
        })
    }

    fn recover(&self, position: &Position, context: &SinkContext) -> Result<()> {
        *self.session() = Session::default();
        let names = Names::of(context);
        let store = &*self.target.store;
        if position.owner == 0 {
            // The state may be a copy from before the first commit.
            store.list("", &mut |name| {
                if name.starts_with('.') { Ok(()) } else { self.expect_no_output(name) }
            })?;
        } else {
            self.with_ledger(position, names, |ledger| {
                if ledger.number <= position.number {
                    return Ok(());
                }
                Err(Error::usage(format!(
                    "{}: the files from number {} on are ahead of the job's state, which must be \
                     an older copy; remove them and the hidden file that ends in .ledger to have \
                     them written again, or use the newer state",
                    store.location(),
                    position.number + 1
                )))
            })?;
            self.publish(position, context)?;
        }
        let mut others = self.check_pieces(position.unreleased(), names)?;
        others.retain(|name| names.may_remove(name) && *name != names.ledger(position.owner));
        if position.owner != 0 && others.iter().any(|name| names::is_ledger(name)) {
            self.with_ledger(position, names, |ledger| ledger.save(store, names))?;
        }
        store.remove(&others)
    }

    fn show(&self, staged: Vec<u8>) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for section in sections::parse(&staged) {
            let (folder, rows) = section?;
            let gap = if folder.is_empty() { "" } else { " " };
            let rows = self.target.encoder.show(rows)?;
            lines.extend(rows.iter().map(|row| format!("{folder}{gap}{row}")));
        }
        Ok(lines)
    }

    fn claim(&self, _: &SinkContext) -> Result<()> {
        self.target.store.list("", &mut |name| self.expect_no_output(name))
    }

    fn location(&self) -> String {
        let Target { store, encoder, partitions, .. } = &self.target;
        let columns = String::from_iter(partitions.names().map(|name| format!(", by {name}")));
        format!("{} ({}{columns})", store.location(), encoder.extension())
    }

    fn folder(&self) -> Option<PathBuf> {
        self.target.store.folder()
    }

    fn can_rewind(&self) -> bool {
        true
    }

    fn has_open_results(&self, position: &Position, context: &SinkContext) -> Result<bool> {
        let Some(flush) = position.open.shown.filter(|shown| Some(*shown) == context.open_flush())
        else {
            return Ok(true);
        };
        let (target, names) = (&self.target, Names::of(context));
        self.with_ledger(position, names, |ledger| {
            let Some(folders) = ledger.open_folders(flush) else { return Ok(false) };
            let files = target.open_files(names, flush, folders);
            Ok(!parallel::map(&files, |name| target.store.exists(name))?.contains(&false))
        })
    }
}
