//! The split of a dead letter that is replayed, which is decoded in the layout of its file.

use super::position::FilePosition;
use super::splits::FileSplit;
use crate::connector::spout::DeadLetter;
use crate::error::{Error, Result};
use crate::text_formats::encoding::{Encoding, StoredEncoding};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

/// The offset of a split that is in no file, and so is never taken for a file's first.
pub(super) const NOWHERE: u64 = u64::MAX;

/// Makes a split of the letter's record.
pub(super) fn split_of(
    letter: DeadLetter,
    positions: &BTreeMap<String, FilePosition>,
) -> Result<FileSplit> {
    let (path, _line) = letter.position().rsplit_once(':').unwrap_or_default();
    let path = Path::new(path);
    let file = file_named(path, positions)?;
    let mut layout = file.layout.clone();
    let mut bytes = letter.record().to_vec();
    // The letter has such a record as text, whatever the file's encoding is.
    if str::from_utf8(&bytes).is_ok() {
        Arc::make_mut(&mut layout).encoding = StoredEncoding::Known(Encoding::UTF_8);
    }
    if !bytes.ends_with(b"\n") {
        bytes.push(b'\n');
    }
    let records = layout.framing.spans(&bytes).len();
    if records > 1 {
        return Err(Error::input(format!(
            "this is {records} records; give each a line of its own among the dead letters"
        )));
    }
    Ok(FileSplit {
        // The names of its folders may give columns, so another file's path will not do.
        path: if file.path.ends_with(path) { &file.path } else { path }.to_owned(),
        id: file.id,
        start: NOWHERE,
        end: NOWHERE,
        tail_hash: 0,
        layout,
        decompressed_line: None,
        held: None,
        sent: Some(bytes.into()),
        partition: None,
        replaced: Default::default(),
    })
}

/// A file that has been called `path`. If none has, any file will do, as long as all are alike.
fn file_named<'a>(
    path: &Path,
    positions: &'a BTreeMap<String, FilePosition>,
) -> Result<&'a FilePosition> {
    // A partition is named after its file's first path, with a number if that was taken.
    let has_name = |partition: &str, file: &FilePosition| {
        let numbered = partition.rsplit_once('#').map(|(first, _)| first);
        let names = [partition].into_iter().chain(numbered).map(Path::new);
        names.chain([file.path.as_path()]).any(|name| name.ends_with(path))
    };
    let mut files = Vec::from_iter(positions.iter().filter(|(_, file)| file.offset > 0));
    if files.iter().any(|(partition, file)| has_name(partition, file)) {
        files.retain(|(partition, file)| has_name(partition, file));
    }
    let (_, first) = *files.first().ok_or_else(|| Error::input("the job has read no file yet"))?;
    let is_alike = |file: &FilePosition| {
        let (own, other) = (&file.layout, &first.layout);
        (own.framing, &own.header, own.has_spaces)
            == (other.framing, &other.header, other.has_spaces)
    };
    if files.iter().all(|(_, file)| is_alike(file)) {
        return Ok(first);
    }
    Err(Error::input(
        "the files that this position could name differ in their header or delimiter; add the \
         record to the input instead",
    ))
}
