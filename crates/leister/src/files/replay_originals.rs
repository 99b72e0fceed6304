//! Leaving out of a second reading the records whose dead letters have been replayed, since a
//! replayed record takes the place of its original.

use super::position::FilePosition;
use super::splits::{FilePlan, FileSplit};
use crate::changelog::replays::ID;
use crate::connector::spout::DeadLetter;
use crate::disk::paths::show;
use crate::error::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

type Positions = BTreeMap<String, FilePosition>;

/// The id of the record that starts `offset` bytes into `split`. Unlike a path and a line, it stays
/// the same when the file is rotated or compressed, and no later file has it.
pub(super) fn id_of(split: &FileSplit, offset: usize) -> String {
    format!("{}@{}", show(split.partition()), split.start + offset as u64)
}

/// Where the originals are in one file.
#[derive(Default)]
struct Originals {
    offsets: BTreeSet<u64>,
    /// The letters of format 1 have no id, and give only a line.
    lines: BTreeSet<u64>,
}

/// Marks the originals in the splits of `plan`. `load` gives a split's bytes and its first line.
pub(super) fn mark(
    plan: &mut FilePlan,
    until: &Positions,
    load: impl Fn(&FileSplit) -> Result<(Arc<Vec<u8>>, u64)>,
) -> Result<()> {
    let mut by_name = BTreeMap::<String, Originals>::new();
    plan.context().each_replayed(|letter| _ = note(letter, &mut by_name));
    for (name, originals) in &by_name {
        let Some(partition) = partition_named(name, until) else { continue };
        // After a rotation, a line could be in any of the files that have had the name.
        let successors = format!("{partition}#");
        let has_successor = until.keys().any(|other| other.starts_with(&successors));
        let is_in_file = |split: &&mut FileSplit| split.partition() == Path::new(partition);
        for split in plan.splits.iter_mut().filter(is_in_file) {
            split.replaced.extend(originals.offsets.range(split.start..split.end));
            if !originals.lines.is_empty() && !has_successor {
                let (bytes, first_line) = load(split)?;
                mark_lines(split, &bytes, first_line, &originals.lines);
            }
        }
    }
    Ok(())
}

/// Adds the place of a letter's original, if the letter names one.
fn note(letter: DeadLetter, by_name: &mut BTreeMap<String, Originals>) -> Option<bool> {
    if let Some(id) = letter.part(ID) {
        let (name, offset) = str::from_utf8(id).ok()?.rsplit_once('@')?;
        return Some(by_name.entry(name.into()).or_default().offsets.insert(offset.parse().ok()?));
    }
    let (name, line) = letter.position().rsplit_once(':')?;
    Some(by_name.entry(name.into()).or_default().lines.insert(line.parse().ok()?))
}

/// The partition that a letter calls `name`, which may be relative to where the job once ran.
fn partition_named<'a>(name: &str, positions: &'a Positions) -> Option<&'a String> {
    let fitting = positions.keys().filter(|partition| Path::new(partition).ends_with(name));
    fitting.min_by_key(|partition| partition.len())
}

/// Marks the records of `split` that start in one of `lines`, and are the only ones that do.
fn mark_lines(split: &mut FileSplit, bytes: &[u8], mut line: u64, lines: &BTreeSet<u64>) {
    let mut counted = 0;
    let starts = Vec::from_iter(split.layout.framing.spans(bytes).into_iter().map(|span| {
        line += memchr::memchr_iter(b'\n', &bytes[counted..span.start]).count() as u64;
        counted = span.start;
        (line, span.start)
    }));
    for in_line in starts.chunk_by(|(one, _), (other, _)| one == other) {
        if let [(line, start)] = in_line
            && lines.contains(line)
        {
            split.replaced.insert(split.start + *start as u64);
        }
    }
}

/// Cuts the `bytes` of a split into the ranges that are to be read. One original lies between each
/// range and the next.
pub(super) fn ranges_to_read(split: &FileSplit, bytes: &[u8]) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut from = 0;
    if !split.replaced.is_empty() {
        let spans = split.layout.framing.spans(bytes);
        for (index, span) in spans.iter().enumerate() {
            if split.replaced.contains(&(split.start + span.start as u64)) {
                ranges.push(from..span.start);
                from = spans.get(index + 1).map_or(bytes.len(), |next| next.start);
            }
        }
    }
    ranges.push(from..bytes.len());
    ranges
}
