//! Reading a job's dead letters, for `leister dead-letters list` and for the page.

use crate::changelog::catalog::{Catalog, LATE_RECORDS};
use crate::changelog::metadata::JobMetadata;
use crate::changelog::replays::Replays;
use crate::codec::value;
use crate::error::{Error, Result};
use crate::state::View;
use crate::state::dead_letter_line::{DeadLetterLine, reason_hash};
use crate::state::dead_letters::{DeadLetterKey, SINK_PREFIX};
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

/// The names of the published files in a folder of dead letters, oldest first.
pub(crate) fn published_files(folder: &Path) -> Vec<std::ffi::OsString> {
    let start = SINK_PREFIX.trim_end_matches(':').as_bytes();
    let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut names = Vec::from_iter(names.filter(|name| name.as_encoded_bytes().starts_with(start)));
    names.sort_unstable();
    names
}

/// How many listed letters have been replayed.
struct Replaced(HashMap<LetterKey, usize>);

/// What a listed letter has in common with its replayed line.
#[derive(PartialEq, Eq, Hash)]
struct LetterKey {
    source: String,
    position: String,
    id: Option<Vec<u8>>,
    reason_hash: Option<u64>,
}

impl Replaced {
    fn new(replays: &Replays) -> Self {
        let mut counts = HashMap::new();
        for (spout, letters) in replays.iter() {
            for letter in letters {
                let reasons = letter.reasons.iter().copied().map(Some);
                for reason_hash in reasons.chain(letter.reasons.is_empty().then_some(None)) {
                    let (source, position) = (spout.clone(), letter.position.clone());
                    let id = letter.id().map(Vec::from);
                    *counts.entry(LetterKey { source, position, id, reason_hash }).or_default() +=
                        1;
                }
            }
        }
        Self(counts)
    }

    /// Whether `letter` has been replayed. The replayed line may have lacked its id or its reason. A
    /// later letter may then look the same, after a rotation, so each replay stands for one only.
    fn take(&mut self, letter: &DeadLetterLine) -> bool {
        let (id, reason) = (letter.id(), Some(reason_hash(&letter.reason)));
        [(id, reason), (id, None), (None, reason), (None, None)].into_iter().any(
            |(id, reason_hash)| {
                let (source, position) = (letter.source.clone(), letter.position.clone());
                let key = LetterKey { source, position, id: id.map(Vec::from), reason_hash };
                let count = self.0.get_mut(&key).filter(|count| **count > 0);
                count.map(|count| *count -= 1).is_some()
            },
        )
    }
}

/// Prints as a line of JSON every dead letter whose record has not counted since, through a replay or
/// an edit of the job.
pub(super) fn list(metadata: &JobMetadata, view: &View, out: &mut dyn Write) -> Result<()> {
    let mut replaced = Replaced::new(&metadata.replays);
    let shows_all = metadata.replays.is_empty() && metadata.rejudged_letters.is_empty();
    each_line(&metadata.catalog, view, |line| {
        let has_counted = !shows_all
            && DeadLetterLine::parse(line)
                .is_ok_and(|letter| replaced.take(&letter) || letter.is_accepted(metadata));
        if has_counted { Ok(()) } else { Ok(out.write_all(&[line, b"\n"].concat())?) }
    })
}

/// Gives `visit` the line of every dead letter: those in folders, and then those in the state.
pub(crate) fn each_line(
    catalog: &Catalog,
    view: &View,
    mut visit: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    for folder in catalog.items.keys().filter_map(|name| name.strip_prefix(SINK_PREFIX)) {
        for name in published_files(Path::new(folder)) {
            let path = Path::new(folder).join(name);
            let unreadable = |error: std::io::Error| Error::io("read", &path, &error);
            let file = std::fs::File::open(&path).map_err(unreadable)?;
            for line in BufReader::new(file).split(b'\n') {
                visit(&line.map_err(unreadable)?)?;
            }
        }
    }
    let mut shown = None;
    for row in view.rows::<DeadLetterKey, String, _>(LATE_RECORDS, |bytes| value::decode(bytes))? {
        let (DeadLetterKey { txid, origin, .. }, line) = row?;
        let record = origin.map(|origin| (txid, origin));
        if std::mem::replace(&mut shown, record) != record || record.is_none() {
            visit(line.as_bytes())?;
        }
    }
    Ok(())
}

/// The most recent dead letters that have been published in `folder`, the latest first.
#[cfg_attr(not(feature = "app"), allow(dead_code))]
pub(crate) fn latest(folder: &Path) -> Result<Vec<serde_json::Value>> {
    const COUNT: usize = 20;
    const TAIL_BYTES: u64 = 256 << 10;
    let names = published_files(folder);
    let mut letters = Vec::new();
    // Whoever consumes the folder may remove a file at any time.
    for mut file in
        names.iter().rev().take(COUNT).flat_map(|name| std::fs::File::open(folder.join(name)))
    {
        let start = file.metadata()?.len().saturating_sub(TAIL_BYTES);
        let mut tail = Vec::new();
        file.seek(SeekFrom::Start(start))?;
        file.take(TAIL_BYTES).read_to_end(&mut tail)?;
        let own = tail
            .rsplit(|&byte| byte == b'\n')
            .flat_map(serde_json::from_slice::<serde_json::Value>);
        letters
            .extend(own.filter(|letter| letter["reason"].is_string()).take(COUNT - letters.len()));
        if letters.len() == COUNT {
            break;
        }
    }
    Ok(letters)
}
