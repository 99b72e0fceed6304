//! A folder of output files, and the steps of writing one that the sink and the export share.

use crate::connector::sink::SinkContext;
use crate::disk::Disk;
use crate::disk::paths::normalize;
use crate::error::{Error, ErrorKind, Result};
use crate::text_formats::encoder::FileType;
use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The suffix of a file that is not published yet.
pub(super) const UNFINISHED: &str = ".unfinished";
/// What comes before that suffix once the format has finalized the file.
pub(super) const FINAL_FORM: &str = ".packed";

/// A folder that a job writes into.
///
/// As a sink it gets files named `NAME-00000001.csv` and so on, and `NAME-open.csv` for the results
/// that a later run may correct. As an export it gets the one file `NAME.csv`. A file whose name starts
/// with `.` is unfinished; all others are committed.
#[derive(Clone, Debug)]
pub struct Output<F> {
    pub(super) folder: PathBuf,
    pub(crate) format: F,
}

impl<F: FileType> Output<F> {
    /// Writes into `folder`, in any [format](crate::format::Encoder).
    pub fn new(folder: impl AsRef<Path>, format: F) -> Self {
        Self { folder: folder.as_ref().to_owned(), format }
    }

    pub(crate) fn absolute_folder(&self) -> String {
        normalize(&self.folder).display().to_string()
    }

    pub(super) fn unfinished_path(&self, context: &SinkContext, label: impl Display) -> PathBuf {
        let name = context.name;
        let extension = self.format.extension();
        let writer = context.writer.map_or(String::new(), |writer| format!(".{writer}"));
        self.folder.join(format!(".{name}-{label}.{extension}{writer}{UNFINISHED}"))
    }

    /// The name of a sink's published file. Readers would skip one that starts with `_`.
    pub(super) fn visible_name(&self, context: &SinkContext, label: impl Display) -> String {
        let start = if context.name.starts_with('_') { "part" } else { "" };
        format!("{start}{}-{label}.{}", context.name, self.format.extension())
    }

    /// The unfinished and the final path of a sink's file.
    pub(super) fn paths(&self, context: &SinkContext, number: u64) -> (PathBuf, PathBuf) {
        let file = self.visible_name(context, format_args!("{number:08}"));
        (self.unfinished_path(context, format_args!("{number:08}")), self.folder.join(file))
    }

    /// Adds output to an unfinished file that has `bytes` of it, durably, and returns its length.
    pub(super) fn append(
        &self,
        path: &Path,
        bytes: u64,
        staged: &[Vec<u8>],
        context: &SinkContext,
    ) -> Result<u64> {
        expect_committed_bytes(context.disk, path, bytes)?;
        let mut file = context.disk.write(path, bytes)?;
        let header = self.format.header();
        if bytes == 0 && !header.is_empty() {
            file.append(header)?;
        }
        staged.iter().try_for_each(|part| file.append(part))?;
        file.sync()?;
        if bytes == 0 {
            context.disk.sync_dir(&self.folder)?;
        }
        Ok(file.len())
    }

    /// Finalizes an unfinished file, and returns the path that then only has to be renamed. It is
    /// `None` if the file has been published already.
    pub(super) fn in_final_form(&self, mut path: PathBuf, disk: &Disk) -> Result<Option<PathBuf>> {
        if self.format.needs_finalizing() {
            if disk.len(&path)?.is_some() {
                self.pack(disk, &path, &final_form_path(&path))?;
            }
            path = final_form_path(&path);
        }
        Ok(disk.len(&path)?.map(|_| path))
    }

    /// Fails if the folder holds output that is not this job's.
    pub(super) fn refuse_if_filled(
        &self,
        disk: &Disk,
        is_ours: impl Fn(&str) -> bool,
    ) -> Result<()> {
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

    pub(super) fn pack(&self, disk: &Disk, encoded: &Path, path: &Path) -> Result<()> {
        disk.replace(path, |file| self.format.finalize(&mut disk.read(encoded)?, file))?;
        disk.remove(encoded)?;
        disk.sync_dir(&self.folder)
    }
}

pub(super) fn final_form_path(unfinished: &Path) -> PathBuf {
    unfinished.with_extension(format!("{}{UNFINISHED}", &FINAL_FORM[1..]))
}

pub(super) fn is_final_form(path: &Path) -> bool {
    path.to_string_lossy().ends_with(&format!("{FINAL_FORM}{UNFINISHED}"))
}

/// Fails if a file is shorter than its committed length.
pub(super) fn expect_committed_bytes(disk: &Disk, path: &Path, bytes: u64) -> Result<()> {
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
