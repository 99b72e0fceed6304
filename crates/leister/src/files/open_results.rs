//! A file sink's `NAME-open.EXT`, which holds its *open results*: those of windows that only the
//! end of the input closed.
//!
//! A flush appends them to a hidden file, which is named after the flush's rewind point and
//! replaces the visible file when the run ends. After a later run has withdrawn the results, the
//! visible file stays until something takes its place, so that a reader never finds a result twice.

use super::output::{Output, UNFINISHED, expect_committed_bytes, final_form_path};
use crate::connector::sink::SinkContext;
use crate::error::{Error, Result};
use crate::text_formats::encoder::FileType;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// The part of a file sink's position that describes its open results. A flush is identified by the
/// txid of its rewind point.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct OpenFile {
    pending: Option<PendingFlush>,
    /// The flush whose results are visible.
    shown: Option<u64>,
    /// The number that the visible file gets, because its results have become final.
    renumbered: Option<u64>,
}

/// The flush that is being written. It is stored as a pair.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u64, u64)", into = "(u64, u64)")]
struct PendingFlush {
    flush: u64,
    /// The committed length of its hidden file.
    bytes: u64,
}

impl From<(u64, u64)> for PendingFlush {
    fn from((flush, bytes): (u64, u64)) -> Self {
        Self { flush, bytes }
    }
}

impl From<PendingFlush> for (u64, u64) {
    fn from(pending: PendingFlush) -> Self {
        (pending.flush, pending.bytes)
    }
}

impl<F: FileType> Output<F> {
    fn open_path(&self, context: &SinkContext) -> PathBuf {
        self.folder.join(self.open_name(context))
    }

    fn open_name(&self, context: &SinkContext) -> String {
        self.visible_name(context, "open")
    }

    fn hidden_open_path(&self, context: &SinkContext, flush: u64) -> PathBuf {
        self.unfinished_path(context, format_args!("open-{flush}"))
    }

    /// Returns false if the results of the current flush were published and their file is gone.
    pub(super) fn has_open_file(&self, open: &OpenFile, context: &SinkContext) -> Result<bool> {
        let is_shown = open.shown.is_some() && open.shown == context.flush.current;
        Ok(!is_shown || context.disk.len(&self.open_path(context))?.is_some())
    }

    /// If the open results have become final, schedules the visible file to be renamed to the
    /// output file with the number `next`. Returns whether it did.
    pub(super) fn renumber_open(
        &self,
        open: &mut OpenFile,
        next: u64,
        context: &SinkContext,
    ) -> Result<bool> {
        let is_final = |shown: &mut u64| {
            context.flush.past.is_some_and(|past| past.is_final && past.txid == *shown)
        };
        let is_there = open.shown.take_if(is_final).is_some()
            && context.disk.len(&self.open_path(context))?.is_some();
        if is_there {
            open.renumbered = Some(next);
        }
        Ok(is_there)
    }

    /// Appends the output of a flush to its hidden file.
    pub(super) fn append_open(
        &self,
        open: &mut OpenFile,
        flush: u64,
        staged: Vec<Vec<u8>>,
        context: &SinkContext,
    ) -> Result<()> {
        let pending = open.pending.filter(|pending| pending.flush == flush);
        let committed_bytes = pending.map_or(0, |pending| pending.bytes);
        if !staged.is_empty() && !context.flush.is_lost {
            let path = self.hidden_open_path(context, flush);
            let bytes = self.append(&path, committed_bytes, &staged, context)?;
            open.pending = Some(PendingFlush { flush, bytes });
        }
        Ok(())
    }

    /// Sets up the next `publish_open` to show the results of a flush that has just ended, or else
    /// to remove results that have been withdrawn.
    pub(super) fn replace_open(&self, open: &mut OpenFile, context: &SinkContext) -> Result<()> {
        let path = self.open_path(context);
        let flush = context.flush;
        if open.shown.is_some() && open.shown == flush.current {
            return Ok(());
        }
        // With a remote changelog, an unfinished flush's file may have been lost with its disk.
        let is_withdrawn = open.shown.is_some_and(|shown| {
            context.writer.is_none() || flush.past.is_some_and(|past| past.txid == shown)
        });
        if is_withdrawn && context.disk.len(&path)?.is_none() {
            return Err(Error::usage(format!(
                "{}: this file was moved away while the job was correcting its results; discard \
                 what was taken from it, put it or an empty file back, and run again",
                path.display()
            )));
        }
        let finished = open.pending.take().filter(|pending| Some(pending.flush) == flush.current);
        open.shown = finished.map(|finished| finished.flush);
        if let Some(PendingFlush { flush, bytes }) = finished {
            expect_committed_bytes(context.disk, &self.hidden_open_path(context, flush), bytes)?;
            open.renumbered = None;
        }
        Ok(())
    }

    /// Renames or removes the visible file, so that it agrees with the committed position `open`.
    pub(super) fn publish_open(&self, open: &OpenFile, context: &SinkContext) -> Result<()> {
        let disk = context.disk;
        let path = self.open_path(context);
        if let Some(flush) = open.shown {
            let hidden = self.in_final_form(self.hidden_open_path(context, flush), disk)?;
            return hidden.map_or(Ok(()), |hidden| disk.rename(&hidden, &path));
        }
        if disk.len(&path)?.is_none() {
            return Ok(());
        }
        self.unless_fenced(context, |path| match open.renumbered {
            Some(number) => disk.rename(path, &self.paths(context, number).1),
            None => disk.remove(path).and_then(|()| disk.sync_dir(&self.folder)),
        })
    }

    /// Calls `change` with a path that leads to the visible file only until another process takes
    /// the job over. A process that freezes here and wakes later then leaves its successor's file alone.
    ///
    /// The path goes in and out of a *guard*, an empty folder that a later writer removes.
    fn unless_fenced(
        &self,
        context: &SinkContext,
        change: impl FnOnce(&Path) -> Result<()>,
    ) -> Result<()> {
        let Some(writer) = context.writer_epoch() else { return change(&self.open_path(context)) };
        let guard = self.folder.join(format!("{}{writer}", guard_prefix(context)));
        context.disk.create_dir(&guard)?;
        let changed = context
            .expect_unfenced()
            .and_then(|()| change(&guard.join("..").join(self.open_name(context))));
        changed.and(context.disk.remove_dir(&guard))
    }

    /// Removes the [guards](Self::unless_fenced) of this writer and of earlier ones.
    pub(super) fn remove_old_guards(&self, context: &SinkContext) -> Result<()> {
        for name in context.disk.list(&self.folder)? {
            let writer = name.strip_prefix(&guard_prefix(context)).map(str::parse::<u64>);
            if let Some(Ok(writer)) = writer
                && context.writer_epoch().is_none_or(|own| writer <= own)
            {
                context.disk.remove_dir(&self.folder.join(name))?;
            }
        }
        Ok(())
    }

    /// Removes the hidden files of abandoned flushes, except those of a later writer.
    pub(super) fn remove_old_open(&self, open: &OpenFile, context: &SinkContext) -> Result<()> {
        let start = format!(".{}-open-", context.name);
        let wanted = open.shown.into_iter().chain(context.flush.current);
        let wanted = wanted.map(|flush| self.hidden_open_path(context, flush));
        let wanted = Vec::from_iter(wanted.flat_map(|path| [final_form_path(&path), path]));
        for name in context.disk.list(&self.folder)? {
            let rest = name.strip_prefix(&start).and_then(|rest| rest.strip_suffix(UNFINISHED));
            let Some((_, rest)) = rest.and_then(|rest| rest.split_once('.')) else { continue };
            let writer = rest.split('.').find_map(|part| part.parse::<u64>().ok());
            let path = self.folder.join(&name);
            if !wanted.contains(&path) && context.writer.is_none_or(|own| writer <= Some(own)) {
                context.disk.remove(&path)?;
            }
        }
        Ok(())
    }
}

/// The name of a guard, but for its writer's number.
fn guard_prefix(context: &SinkContext) -> String {
    format!(".{}-guard.", context.name)
}
