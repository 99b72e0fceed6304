//! Where a record came from, and the dead letter that brings it back.

use crate::changelog::replays::{REPLAY_MARK, ReplayedLetter};
use std::collections::BTreeMap;

/// Where a record came from.
#[derive(Clone, Debug)]
pub struct Origin {
    pub(crate) position: String,
    pub(crate) bytes: Option<Vec<u8>>,
    pub(crate) parts: BTreeMap<String, Vec<u8>>,
}

impl Origin {
    /// A place that a person can find, such as `views.csv:1042`.
    pub fn at(position: impl std::fmt::Display) -> Self {
        Self { position: position.to_string(), bytes: None, parts: BTreeMap::new() }
    }

    /// Adds the record as the source has it, which a dead letter then holds.
    #[must_use]
    pub fn with_record(self, bytes: impl Into<Vec<u8>>) -> Self {
        Self { bytes: Some(bytes.into()), ..self }
    }

    /// Adds something that the source has beside the record, such as a message's key. A dead letter
    /// holds it as the field `name`, which must not be one that every dead letter has.
    #[must_use]
    pub fn with_part(mut self, name: impl Into<String>, bytes: impl Into<Vec<u8>>) -> Self {
        self.parts.insert(name.into(), bytes.into());
        self
    }

    pub(crate) fn with_any_record(self, bytes: Option<Vec<u8>>) -> Self {
        Self { bytes, ..self }
    }

    /// The origin of the spout's replayed letter at `index`. It has a position of its own, so that
    /// its record can be replayed once more if it is still bad.
    pub(crate) fn of_replay(letter: &ReplayedLetter, index: usize) -> Self {
        let position = DeadLetter(letter).position();
        let origin = Self::at(format_args!("{position}{REPLAY_MARK}{}", index + 1));
        let parts = letter.parts.iter().map(|(name, part)| (name.clone(), part.to_vec()));
        Self { parts: parts.collect(), ..origin.with_record(letter.record.to_vec()) }
    }
}

/// A dead letter that a user has given back to its spout, perhaps edited.
#[derive(Clone, Copy, Debug)]
pub struct DeadLetter<'a>(pub(crate) &'a ReplayedLetter);

impl<'a> DeadLetter<'a> {
    /// The place that its [origin](Origin::at) had.
    pub fn position(&self) -> &'a str {
        let position = self.0.position.as_str();
        position.rsplit_once(REPLAY_MARK).map_or(position, |(first, _)| first)
    }

    /// Its record.
    pub fn record(&self) -> &'a [u8] {
        &self.0.record
    }

    /// One of its [parts](Origin::with_part).
    pub fn part(&self, name: &str) -> Option<&'a [u8]> {
        self.0.parts.get(name).map(|part| &part[..])
    }

    /// All its parts, by name.
    pub fn parts(&self) -> impl Iterator<Item = (&'a str, &'a [u8])> + use<'a> {
        self.0.parts.iter().map(|(name, part)| (name.as_str(), &part[..]))
    }
}
