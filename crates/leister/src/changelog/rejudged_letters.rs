//! Which dead letters are still bad after a recomputation.
//!
//! A recomputation reads the records of a spout's dead letters again, and the changed job may accept
//! them. Such a record has counted, so replaying its letter would count it twice.

use super::commit::RefusedAgain;
use super::replays::{ReplayedLetter, letter_hash};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What the recomputations of a job have made of its dead letters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RejudgedLetters {
    /// What the recomputation that is under way has found so far.
    pending: Arc<RefusedAgain>,
    /// By spout, what the last recomputation that read its history has found.
    verdicts: BTreeMap<String, Verdict>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Verdict {
    /// How many recomputations the job had made after this one.
    recomputations: u64,
    still_bad: Arc<BTreeSet<u64>>,
}

impl RejudgedLetters {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty() && self.verdicts.is_empty()
    }

    /// Whether a recomputation has accepted the record of a letter, which was made when the job had
    /// had so many `recomputations`.
    pub fn has_accepted(&self, spout: &str, recomputations: u64, letter_hash: u64) -> bool {
        self.verdicts.get(spout).is_some_and(|verdict| {
            recomputations < verdict.recomputations && !verdict.still_bad.contains(&letter_hash)
        })
    }

    pub(super) fn add(&mut self, refused: RefusedAgain) {
        for (spout, hashes) in refused {
            Arc::make_mut(&mut self.pending).entry(spout).or_default().extend(hashes);
        }
    }

    /// Notes that a replayed letter has been withdrawn. No recomputation has read its original since
    /// it was replayed.
    pub(super) fn reopen(&mut self, spout: &str, letter: &ReplayedLetter, is_recomputing: bool) {
        let hash = letter_hash(&letter.position, letter.id());
        if is_recomputing {
            self.add([(spout.to_owned(), [hash].into())].into());
        }
        if let Some(verdict) = self.verdicts.get_mut(spout) {
            Arc::make_mut(&mut verdict.still_bad).insert(hash);
        }
    }

    /// Ends a recomputation. If it was given up, it has `judged` no spout.
    pub(super) fn end<'a>(
        &mut self,
        judged: impl Iterator<Item = &'a String>,
        recomputations: u64,
    ) {
        let mut pending = Arc::unwrap_or_clone(std::mem::take(&mut self.pending));
        for spout in judged {
            let still_bad = Arc::new(pending.remove(spout).unwrap_or_default());
            self.verdicts.insert(spout.clone(), Verdict { recomputations, still_bad });
        }
    }
}
