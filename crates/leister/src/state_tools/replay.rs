//! Giving dead letters back to a job, and withdrawing those that it has not read.
//!
//! Either is one entry in the changelog, and no transaction. The job's spouts then read the letters
//! in its next batches.

use crate::changelog::catalog::{Catalog, Item};
use crate::changelog::metadata::{Entry, JobMetadata};
use crate::changelog::remote::{Output, Remote, RemoteWriter, Wanted, fetch};
use crate::changelog::replays::{Letters, ReplayPosition, ReplayedLetter};
use crate::changelog::{Recorder, Recovered};
use crate::error::{Error, Result};
use crate::state::dead_letter_line::DeadLetterLine;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, HashMap, HashSet};

/// The most that a job's replayed letters may take. They stay in its metadata, as part of its
/// history.
pub(crate) const MAX_REPLAY_BYTES: usize = 32 << 20;

/// Some lines of dead letters that are to be replayed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ReplayRequest {
    /// The name of their file, for errors.
    pub file: String,
    pub text: String,
}

/// What has become of the records of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Replayed {
    /// How many enter the job.
    pub added: u64,
    /// How many it had been given before, and does not get again.
    pub known: u64,
    /// How many it does not get, because it has accepted their originals after an edit.
    pub accepted: u64,
}

impl ReplayRequest {
    /// Appends the letters that are new to a job's changelog. If any line is wrong, it appends none.
    pub fn append_to(&self, recorder: &Recorder) -> Result<Replayed> {
        let catalog = recorder.local().metadata().catalog.clone();
        let lines = self.lines(&catalog)?;
        let mut replayed = Replayed::default();
        recorder.append_if(|metadata| {
            let entry;
            (entry, replayed) = self.entry(&lines, metadata)?;
            Ok(entry)
        })?;
        Ok(replayed)
    }

    /// Like `append_to`, for a stopped job.
    pub fn append_to_stopped(&self, folder: Recovered, url: Option<&str>) -> Result<Replayed> {
        append_to_stopped(folder, url, |metadata| {
            let (entry, replayed) = self.entry(&self.lines(&metadata.catalog)?, metadata)?;
            Ok((Vec::from_iter(entry), replayed))
        })
    }

    /// Each line, with the letter that it makes.
    fn lines(&self, catalog: &Catalog) -> Result<Vec<(DeadLetterLine, ReplayedLetter)>> {
        let parse = |text: &str| {
            let line = DeadLetterLine::parse(text.as_bytes())?;
            expect_source(&line.source, catalog)?;
            expect_uncounted(&line, catalog)?;
            line.to_replay().map(|letter| (line, letter))
        };
        let lines = (1..).zip(self.text.lines()).filter(|(_, text)| !text.trim().is_empty());
        let at_line =
            |number: usize, error: Error| error.at(format_args!("{}:{number}", self.file));
        lines.map(|(number, text)| parse(text).map_err(|error| at_line(number, error))).collect()
    }

    /// The entry for those of `lines` whose records have not counted. Lines with the same source and
    /// [`identity`] make one letter.
    fn entry(
        &self,
        lines: &[(DeadLetterLine, ReplayedLetter)],
        metadata: &JobMetadata,
    ) -> Result<(Option<Entry>, Replayed)> {
        if metadata.catalog.recomputation.is_some() {
            return Err(Error::usage(
                "the job is being recomputed after an edit, and may yet accept these records; \
                 replay them when that has ended",
            ));
        }
        let given = metadata.replays.iter().flat_map(|(spout, letters)| {
            letters.iter().map(move |letter| (spout, identity(letter)))
        });
        let given = HashSet::<_>::from_iter(given);
        let replaced = given.iter().map(|&(spout, (position, id, _))| (spout, position, id));
        let replaced = HashSet::<_>::from_iter(replaced);
        let mut replayed = Replayed::default();
        let mut letters = Letters::new();
        // For each record that has been met, its index among its spout's new letters.
        let mut met = HashMap::<_, Option<usize>>::new();
        for (line, letter) in lines {
            let key = (&line.source, identity(letter));
            if let Some(&index) = met.get(&key) {
                let same = index.and_then(|index| letters.get_mut(&line.source)?.get_mut(index));
                same.into_iter().for_each(|same| same.reasons.extend(&letter.reasons));
            } else if given.contains(&key) {
                replayed.known += 1;
                met.insert(key, None);
            } else if !line.reason.is_empty()
                && replaced.contains(&(&line.source, &line.position, line.id()))
            {
                return Err(Error::usage(format!(
                    "{}: the record at {} has been replayed before with another text, so it would \
                     count twice; if that text was still bad, list the letters again and repair its \
                     letter, or remove the line's \"reason\" to add one more record",
                    self.file, line.position
                )));
            } else if line.is_accepted(metadata) {
                replayed.accepted += 1;
                met.insert(key, None);
            } else {
                replayed.added += 1;
                let own = letters.entry(line.source.clone()).or_default();
                met.insert(key, Some(own.len()));
                own.push(letter.clone());
            }
        }
        let given = metadata.replays.iter().flat_map(|(_, given)| given);
        let bytes: usize = given.chain(letters.values().flatten()).map(ReplayedLetter::bytes).sum();
        if bytes > MAX_REPLAY_BYTES {
            return Err(too_large(&self.file));
        }
        Ok(((replayed.added > 0).then_some(Entry::Replay(letters)), replayed))
    }
}

/// What tells a letter from the others of its spout: its position, its id and its record.
fn identity(letter: &ReplayedLetter) -> (&str, Option<&[u8]>, &[u8]) {
    (&letter.position, letter.id(), &letter.record)
}

pub(crate) fn too_large(file: &str) -> Error {
    Error::usage(format!(
        "{file}: a job takes back {} MiB of dead letters in all; add these records to its input \
         instead",
        MAX_REPLAY_BYTES >> 20
    ))
}

/// Fails unless `source` is a spout that can decode a single record.
fn expect_source(source: &str, catalog: &Catalog) -> Result<()> {
    let spouts = catalog.items.iter().filter(|(_, item)| matches!(item, Item::Spout { .. }));
    let spouts = Vec::from_iter(spouts.map(|(name, _)| name.as_str()));
    if !spouts.contains(&source) {
        return Err(Error::usage(format!(
            "the job reads no source {source:?}, only {spouts:?}; a dead letter of a computed row \
             cannot be replayed, so leave its line out"
        )));
    }
    if catalog.without_replay.contains(source) {
        return Err(Error::usage(format!(
            "the source {source:?} cannot decode a single record, as text files and Kafka topics \
             can; add the record to its input instead"
        )));
    }
    Ok(())
}

/// Fails if the record of `letter` was refused in only one branch of the job, since a replay goes to
/// all of them.
fn expect_uncounted(letter: &DeadLetterLine, catalog: &Catalog) -> Result<()> {
    match letter.refusing_branch(catalog) {
        Some(step) => Err(Error::usage(format!(
            "the record was refused by one of several readers of {:?} ({step}), so the others may \
             have counted it, and would count it twice; edit that query so that it accepts the \
             record, or remove the line's \"reason\" to give the record to all readers",
            letter.source
        ))),
        None => Ok(()),
    }
}

/// Takes back the letters that a stopped job has not read, and says how many they are.
pub(crate) fn withdraw(folder: Recovered, url: Option<&str>) -> Result<u64> {
    append_to_stopped(folder, url, |metadata| {
        let mut kept = BTreeMap::new();
        let mut withdrawn = 0;
        for (spout, letters) in metadata.replays.iter() {
            let position = metadata.positions.get(spout).map(ReplayPosition::among).transpose()?;
            let read = position.map_or(0, |position| position.replayed);
            withdrawn += letters.len().saturating_sub(read) as u64;
            kept.insert(spout.clone(), read);
        }
        if withdrawn == 0 {
            return Ok((Vec::new(), 0));
        }
        if metadata.pinned {
            return Err(Error::usage(
                "the job ended while it was writing to an outside database; run it until it has \
                 committed, stop it, and try again",
            ));
        }
        Ok((vec![Entry::Release, Entry::Withdraw(kept)], withdrawn))
    })
}

/// Appends the entries that `choose` makes to a stopped job's changelog, which may be at `url`.
fn append_to_stopped<T>(
    mut folder: Recovered,
    url: Option<&str>,
    choose: impl Fn(&JobMetadata) -> Result<(Vec<Entry>, T)>,
) -> Result<T> {
    let remote = url.or(folder.copy_of()).map(|url| Remote::for_tool(url, false)).transpose()?;
    if let Some(remote) = &remote {
        fetch(remote, &mut folder, &Wanted::Latest)?;
    }
    // Taking over a changelog writes to it, so a refusal must come first.
    let (entries, outcome) = choose(folder.metadata())?;
    if entries.is_empty() {
        return Ok(outcome);
    }
    let remote_writer =
        remote.map(|remote| RemoteWriter::take_over(remote, &mut folder, false)).transpose()?;
    if let Some(remote_writer) = &remote_writer {
        remote_writer.stop_waiting();
        if !remote_writer.has_base() {
            return Err(Error::usage("no job has run on this changelog; leave out --changelog"));
        }
    }
    let (entries, outcome) = choose(folder.metadata())?;
    let recorder = Recorder::start(folder, remote_writer)?;
    entries.into_iter().try_for_each(|entry| recorder.append(entry, &[], &Output::new()))?;
    recorder.seal().map(|()| outcome)
}
