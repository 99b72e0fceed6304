//! Dead letters: bad and late records, set aside in a sink that commits with their batch.

use super::Shared;
use super::dataflow::Named;
use super::sinks::{self, AnySink, Staged};
use super::spouts::Batch;
use super::stamp::Stamp;
use super::vote::Vote;
use crate::error::Result;
use crate::io::files::format::sealed::Encode;
use crate::io::files::{self, JsonLines, Output};
use crate::io::spout::Origin;
use serde::Serialize;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

/// The sink's name is this and its folder, so that each folder keeps a position of its own and a
/// run may use any or none.
pub(super) const PREFIX: &str = "dead-letters:";

pub(crate) struct Reject {
    pub stamp: Stamp,
    pub step: Arc<str>,
    pub reason: String,
    /// As JSON, for when the spout cannot show it.
    pub record: Option<String>,
}

#[derive(Serialize)]
struct Letter<'a> {
    source: &'a str,
    position: String,
    reason: String,
    record: Option<String>,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    hex: Option<String>,
}

pub(super) fn sink(folder: &Path) -> Named<dyn AnySink> {
    let output = files::json_lines(folder);
    let name = format!("{PREFIX}{}", output.absolute_folder());
    Named { name, part: sinks::erase::<(), Output<JsonLines>>(Arc::new(output)) }
}

/// Some of the latest letters that have been published in `folder`, the last first.
pub(crate) fn latest(folder: &Path) -> Result<Vec<serde_json::Value>> {
    const COUNT: usize = 20;
    const TAIL_BYTES: u64 = 256 << 10;
    let names = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    let mut names =
        Vec::from_iter(names.filter(|it| {
            it.as_encoded_bytes().starts_with(PREFIX.trim_end_matches(':').as_bytes())
        }));
    names.sort_unstable();
    let mut letters = Vec::new();
    // A reader may take a file away at any time.
    for mut file in
        names.iter().rev().take(COUNT).flat_map(|name| std::fs::File::open(folder.join(name)))
    {
        let (start, mut tail) = (file.metadata()?.len().saturating_sub(TAIL_BYTES), Vec::new());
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

/// Turns what a stage has rejected into output of the last sink.
pub(super) fn stage(
    shared: &Shared,
    batch: &Batch,
    mut rejects: Vec<Reject>,
    vote: &mut Vote,
) -> Result<()> {
    let (parts, mut bytes) = (&shared.dataflow.parts, Vec::new());
    let split_of = |reject: &Reject| reject.stamp.origin().map(|(split, _)| split);
    rejects.sort_by_key(|reject| reject.stamp.origin());
    for of_split in rejects.chunk_by(|a, b| split_of(a) == split_of(b)) {
        let numbers = of_split.iter().filter_map(|it| Some(it.stamp.origin()?.1 as usize));
        let traced =
            split_of(&of_split[0]).map(|split| batch.trace(split, &Vec::from_iter(numbers)));
        let spout = traced.as_ref().map(|(spout, _)| &*parts.spouts[*spout].name);
        let mut origins = traced.into_iter().flat_map(|(_, origins)| origins);
        for Reject { step, reason, record, .. } in of_split {
            let Origin { position, bytes: raw } = origins
                .next()
                .unwrap_or_else(|| Origin::at(format_args!("txid {}", batch.attempt.txid)));
            let binary = raw.as_ref().filter(|raw| str::from_utf8(raw).is_err());
            let letter = Letter {
                source: spout.unwrap_or(step),
                position,
                reason: if spout == Some(step) {
                    reason.clone()
                } else {
                    format!("{step}: {reason}")
                },
                hex: binary.map(hex::encode),
                record: raw
                    .map(|raw| String::from_utf8_lossy(&raw).into())
                    .or_else(|| record.clone()),
            };
            JsonLines(()).encode(&[letter], &mut bytes)?;
        }
    }
    vote.memory_bytes += bytes.len() + size_of_val(&rejects[..]);
    vote.staged.push(Staged {
        sink: parts.sinks.len() - 1,
        split: u64::MAX,
        output: Box::new(bytes),
    });
    Ok(())
}
