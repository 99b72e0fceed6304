//! Dead letters: bad and late records, set aside so that they commit with their batch. They go to a
//! sink with `--dead-letters`. Without it only late records are set aside, in the job's state.

use super::shared::Shared;
use crate::changelog::catalog::{is_shadow, original_of};
use crate::connector::spout::Origin;
use crate::dataflow::batch::Batch;
use crate::dataflow::sinks::Staged;
use crate::dataflow::vote::Vote;
use crate::dataflow::work::Reject;
use crate::error::{Error, Result};
use crate::state::dead_letter_line::DeadLetterLine;
use crate::state::dead_letters::{self, DeadLetterKey};

/// Adds the records that one worker's stage has rejected to its vote: as output for the dead-letter
/// sink or, if there is none, as rows of state.
pub(crate) fn stage(
    shared: &Shared,
    batch: &Batch,
    stage: usize,
    worker: usize,
    mut rejects: Vec<Reject>,
    vote: &mut Vote,
) -> Result<()> {
    let parts = &shared.dataflow.parts;
    let mut letters = Vec::new();
    let split_of = |reject: &Reject| reject.info.origin().map(|(split, _)| split);
    rejects.sort_by_key(|reject| reject.info.origin());
    // A record may have become several rows, as it does in overlapping windows.
    rejects.dedup_by(|a, b| {
        a.is_late && b.is_late && a.info.origin().is_some() && a.info.origin() == b.info.origin()
    });
    for of_split in rejects.chunk_by(|a, b| split_of(a) == split_of(b)) {
        let numbers = of_split
            .iter()
            .filter_map(|reject| reject.info.origin())
            .map(|(_, number)| number as usize);
        let traced =
            split_of(&of_split[0]).map(|split| batch.trace(split, &Vec::from_iter(numbers)));
        let spout = traced.as_ref().map(|(spout, _)| &*parts.spouts[*spout].name);
        let is_read_again = spout.is_some_and(is_shadow);
        let spout = spout.map(|name| original_of(name).unwrap_or(name));
        let mut origins = traced.into_iter().flat_map(|(_, origins)| origins);
        for Reject { info, step, reason, record, is_late } in of_split {
            let Origin { position, bytes, parts } = origins
                .next()
                .unwrap_or_else(|| Origin::at(format_args!("txid {}", batch.attempt.txid)));
            let reason =
                if spout == Some(step) { reason.clone() } else { format!("{step}: {reason}") };
            let record = bytes.as_deref().or(record.as_deref().map(str::as_bytes));
            let mut letter =
                DeadLetterLine::new(spout.unwrap_or(step), position, reason, record, parts);
            letter.recomputations = shared.catalog.switches;
            let known = &shared.known_letters;
            if is_read_again {
                let found = known.find(&letter, &shared.catalog, || shared.whole_view())?;
                let refused = vote.refused_again.entry(letter.source.clone()).or_default();
                refused.insert(letter.letter_hash());
                if let Some(letters) = found {
                    refused.extend(letters);
                    // The count of late records leaves out repeats later, and so must keep this one.
                    vote.counts.dead -= u64::from(!is_late);
                    continue;
                }
            } else if shared.dataflow.shadows.is_some() {
                known.add(&letter);
            }
            let txid = batch.attempt.txid;
            let origin = info.origin();
            let count = letters.len();
            let line = serde_json::to_string(&letter).map_err(Error::failed)?;
            letters.push((DeadLetterKey { txid, origin, stage, worker, count }, line));
        }
    }
    vote.memory_bytes += size_of_val(&rejects[..]);
    if shared.options.dead_letters.is_none() {
        let own_groups = shared.layout.owners(shared.layout.workers()).groups(worker);
        vote.add(dead_letters::add_late(own_groups.iter().next().unwrap_or(0), &letters)?);
        return Ok(());
    }
    let bytes = Vec::from_iter(letters.iter().flat_map(|(_, line)| line.bytes().chain([b'\n'])));
    vote.memory_bytes += bytes.len();
    let sink = parts.sinks.len() - 1;
    vote.staged.push(Staged { sink, split: u64::MAX, output: Box::new(bytes) });
    Ok(())
}
