//! The names of the files that the sink writes.

use super::position::{FileSet, Series};
use leister::sink::SinkContext;

const UNFINISHED: &str = ".unfinished";
const LEDGER: &str = ".ledger";

/// The names of one sink's files. Its hidden ones are all at the top of the table's folder, and are
/// called `.NAME.WRITER.…`.
#[derive(Clone, Copy)]
pub(super) struct Names<'a> {
    sink: &'a str,
    /// The epoch of this process, with a remote changelog.
    epoch: Option<u64>,
}

/// Whether a name at the top of a folder is that of some job's output, published or not.
pub(super) fn is_output(name: &str) -> bool {
    (!name.starts_with('.') && name != "lost+found") || name.ends_with(UNFINISHED)
}

pub(super) fn is_ledger(name: &str) -> bool {
    name.ends_with(LEDGER)
}

impl<'a> Names<'a> {
    pub fn of(context: &'a SinkContext) -> Self {
        Self { sink: context.name(), epoch: context.writer_epoch() }
    }

    pub fn writer(&self) -> u64 {
        self.epoch.unwrap_or(0)
    }

    /// What all the hidden names start with.
    pub fn hidden_prefix(&self) -> String {
        format!(".{}.", self.sink)
    }

    /// Whether a hidden file is from this process or an earlier one.
    pub fn may_remove(&self, name: &str) -> bool {
        let rest = name.strip_prefix(&self.hidden_prefix()).and_then(|rest| rest.split_once('.'));
        let writer = rest.and_then(|(writer, _)| writer.parse::<u64>().ok());
        writer.is_some_and(|writer| self.epoch.is_none_or(|own| writer <= own))
    }

    pub fn piece(&self, series: &Series, index: u64) -> String {
        format!(".{}.{}.{:016x}-{index}{UNFINISHED}", self.sink, series.writer, series.id)
    }

    /// The pieces of a set, in order.
    pub fn pieces(&self, set: &FileSet) -> Vec<String> {
        let all = set.series.iter();
        all.flat_map(|series| (0..series.pieces).map(move |at| self.piece(series, at))).collect()
    }

    /// The file that `writer` has finished for the partition at `index` of a set, before it is
    /// renamed.
    pub fn finished(&self, writer: u64, label: &str, index: usize) -> String {
        format!(".{}.{writer}.file-{label}-{index}{UNFINISHED}", self.sink)
    }

    pub fn ledger(&self, owner: u64) -> String {
        format!(".{}.{}.{owner:016x}{LEDGER}", self.sink, self.writer())
    }

    /// The name of a set's file in each of its folders.
    pub fn published(&self, label: &str, extension: &str) -> String {
        // Readers skip a name that starts with `_`, which also stands for any letter beyond ASCII.
        let start = if self.sink.starts_with('_') { "part" } else { "" };
        format!("{start}{}-{label}.{extension}", self.sink)
    }
}

/// What stands for a set in the names of its files.
pub(super) fn numbered_label(number: u64) -> String {
    format!("{number:08}")
}

/// The same for the open results of a flush. Each flush has its own, so that a process which has
/// been replaced cannot remove its successor's files.
pub(super) fn open_label(flush: u64) -> String {
    format!("open.{flush}")
}
