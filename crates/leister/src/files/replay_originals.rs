//! Leaving out of a second reading the records whose dead letters have been replayed, since a
//! replayed record takes the place of its original.

use super::position::FilePosition;
use super::splits::{FilePlan, FileSplit};
use crate::changelog::replays::ID;
use crate::connector::Emitter;
use crate::connector::spout::{DeadLetter, Origin, SpoutContext};
use crate::disk::paths::show;
use crate::error::Result;
use crate::text_formats::decoder::{self, Decoder, Piece};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

type Positions = BTreeMap<String, FilePosition>;

/// Adds the id of the record that starts at `offset` in a partition. Unlike a path and a line, that
/// stays the same when the file is rotated or compressed, and no later file has it.
pub(super) fn with_id(origin: Origin, partition: &Path, offset: u64) -> Origin {
    origin.with_part(ID, format!("{}@{offset}", show(partition)))
}

/// Where the originals of a spout's replayed dead letters are, for a second reading to
/// [skip](super::TextSplit::skip_originals).
#[derive(Debug, Default)]
pub struct ReplayedOriginals {
    by_name: BTreeMap<String, Originals>,
}

impl ReplayedOriginals {
    /// Those of the letters that the spout of `context` has been given.
    pub fn of(context: &SpoutContext) -> Self {
        let mut by_name = BTreeMap::new();
        context.each_replayed(|letter| _ = note(letter, &mut by_name));
        Self { by_name }
    }

    /// The offsets in `range` at which originals start, in the file at `path`.
    pub(super) fn offsets(&self, path: &Path, range: Range<u64>) -> BTreeSet<u64> {
        let originals = self.by_name.get(&show(path).to_string());
        originals.map_or_else(BTreeSet::new, |own| own.offsets.range(range).copied().collect())
    }
}

/// Where the originals are in one file.
#[derive(Debug, Default)]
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
    for (name, originals) in &ReplayedOriginals::of(plan.context()).by_name {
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

/// Decodes a piece that starts at the offset `start` of its file, and skips the records that start
/// at the offsets `replaced`.
pub(super) fn decode_without<F: Decoder>(
    format: &F,
    piece: &Piece,
    start: u64,
    replaced: &BTreeSet<u64>,
    out: &mut Emitter<F::Record>,
) -> Result<()> {
    if replaced.is_empty() {
        return decoder::decode(format, piece, out);
    }
    let decode = |range: Range<usize>, out: &mut Emitter<F::Record>| {
        let is_first = piece.is_first && range.start == 0;
        let part = Piece { bytes: &piece.bytes[range], is_first, ..*piece };
        if part.bytes.is_empty() { Ok(()) } else { decoder::decode(format, &part, out) }
    };
    let spans = piece.layout.framing.spans(piece.bytes);
    let mut from = 0;
    for (index, span) in spans.iter().enumerate() {
        if replaced.contains(&(start + span.start as u64)) {
            decode(from..span.start, out)?;
            out.skip();
            from = spans.get(index + 1).map_or(piece.bytes.len(), |next| next.start);
        }
    }
    decode(from..piece.bytes.len(), out)
}
