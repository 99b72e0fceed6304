//! What the changelog remembers of the dead letters that have been replayed.
//!
//! For each spout, the job metadata has a list of letters, which no rewind touches. The spout reads
//! that list like one more partition, so its position there commits with the batch.

use super::commit::{Moves, Positions};
use crate::codec::value::{self, Blob};
use crate::error::Result;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// The part of a letter that names its record for good, where a position may come to mean another.
pub(crate) const ID: &str = "id";

/// The name of a spout's position in its replayed letters.
pub(crate) const REPLAY_PARTITION: &str = "(dead letters)";

/// What stands between a record's first position and the number that it has as a replayed letter.
pub(crate) const REPLAY_MARK: &str = ", replay ";

/// If `position` is that of a replayed letter: its number among its spout's, from 1.
pub(crate) fn replay_number(position: &str) -> Option<usize> {
    position.rsplit_once(REPLAY_MARK)?.1.parse().ok()
}

/// A hash of where a letter's record came from, which a repair does not change.
pub(crate) fn letter_hash(position: &str, id: Option<&[u8]>) -> u64 {
    let first_place = id.filter(|_| replay_number(position).is_none());
    xxh3_64(first_place.unwrap_or(position.as_bytes()))
}

/// By spout, some letters in the order in which they were given.
pub(crate) type Letters = BTreeMap<String, Vec<ReplayedLetter>>;

/// A dead letter that has been given back to its spout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReplayedLetter {
    pub position: String,
    pub record: Blob,
    /// What else the source had with the record, such as a message's key.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, Blob>,
    /// A hash of the reason of each listed letter that this one replaces. There are several if
    /// several steps refused the record.
    pub reasons: Vec<u64>,
}

impl ReplayedLetter {
    /// Its part [`ID`], if it has one.
    pub fn id(&self) -> Option<&[u8]> {
        self.parts.get(ID).map(|id| &id[..])
    }

    /// About how many bytes it takes.
    pub fn bytes(&self) -> usize {
        let parts = self.parts.iter().map(|(name, part)| name.len() + part.len());
        size_of::<Self>() + self.position.len() + self.record.len() + parts.sum::<usize>()
    }
}

/// All the letters that a job has been given. Clones share them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Replays(BTreeMap<String, Arc<Vec<ReplayedLetter>>>);

impl Replays {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn of(&self, spout: &str) -> Option<&Arc<Vec<ReplayedLetter>>> {
        self.0.get(spout)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &[ReplayedLetter])> {
        self.0.iter().map(|(spout, letters)| (spout, &letters[..]))
    }

    pub(super) fn add(&mut self, letters: Letters) {
        for (spout, letters) in letters {
            Arc::make_mut(self.0.entry(spout).or_default()).extend(letters);
        }
    }

    /// Keeps only so many letters of some spouts.
    pub(super) fn truncate(&mut self, counts: BTreeMap<String, usize>) {
        for (spout, count) in counts {
            Arc::make_mut(self.0.entry(spout).or_default()).truncate(count);
        }
    }

    pub(super) fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|spout, _| is_kept(spout));
    }
}

/// A spout's position in its replayed letters.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ReplayPosition {
    /// How many of them it has read.
    pub replayed: usize,
    /// The encoded rounds. As bytes, they stay out of `leister status`.
    rounds: Blob,
}

/// Some letters that were read with no other input between them.
#[derive(Serialize, Deserialize)]
struct Round {
    /// How many letters had been read at its end.
    end: usize,
    /// How the spout's other positions had moved since the round before.
    moves: Moves,
}

impl ReplayPosition {
    /// The one among a spout's `positions`.
    pub fn among(positions: &Positions) -> Result<Self> {
        positions.get(REPLAY_PARTITION).map_or(Ok(Self::default()), |bytes| value::decode(bytes))
    }

    fn rounds(&self) -> Result<Vec<Round>> {
        if self.rounds.is_empty() { Ok(Vec::new()) } else { value::decode(&self.rounds) }
    }

    /// Notes that the letters up to `end` are read after the spout's input up to `positions`.
    pub fn advance(&mut self, end: usize, positions: &Positions) -> Result<()> {
        let mut rounds = self.rounds()?;
        let before = positions_at(&rounds);
        let names = before.keys().chain(positions.keys());
        let moved = names.filter(|name| before.get(*name) != positions.get(*name));
        let moves =
            Moves::from_iter(moved.map(|name| (name.clone(), positions.get(name).cloned())));
        match rounds.last_mut() {
            Some(last) if moves.is_empty() => last.end = end,
            _ => rounds.push(Round { end, moves }),
        }
        self.replayed = end;
        self.rounds = value::encode(&rounds)?;
        Ok(())
    }

    /// For the letter at `index`, if it has been read: where its round ends, and the positions of
    /// the input that came before it.
    pub fn round_of(&self, index: usize) -> Result<Option<(usize, Positions)>> {
        if index >= self.replayed {
            return Ok(None);
        }
        let rounds = self.rounds()?;
        let own = rounds.iter().position(|round| index < round.end);
        Ok(own.map(|own| (rounds[own].end, positions_at(&rounds[..=own]))))
    }
}

/// The spout's other positions at the last of `rounds`.
fn positions_at(rounds: &[Round]) -> Positions {
    let latest = BTreeMap::from_iter(rounds.iter().flat_map(|round| &round.moves));
    latest.into_iter().filter_map(|(name, at)| Some((name.clone(), at.clone()?))).collect()
}
