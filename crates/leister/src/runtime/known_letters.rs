//! The records that are dead letters already. A recomputation meets them again, and must not set
//! them aside twice.

use crate::changelog::catalog::Catalog;
use crate::error::Result;
use crate::observe::dead_letters::each_line;
use crate::state::View;
use crate::state::dead_letter_line::DeadLetterLine;
use crate::sync::lock;
use smallvec::SmallVec;
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

#[derive(Default)]
pub(super) struct KnownLetters(Mutex<Hashes>);

#[derive(Default)]
struct Hashes {
    /// By the hash of a record, the hashes of its letters.
    by_record: HashMap<u64, SmallVec<[u64; 1]>>,
    /// The hashes of all letters.
    letters: HashSet<u64>,
    /// Whether `by_record` has the letters from before this phase.
    is_loaded: bool,
}

impl Hashes {
    fn add(&mut self, letter: &DeadLetterLine) {
        self.by_record.entry(letter.record_hash()).or_default().push(letter.letter_hash());
        self.letters.insert(letter.letter_hash());
    }
}

impl KnownLetters {
    /// Notes a letter of the old job, which runs beside the recomputation.
    pub fn add(&self, letter: &DeadLetterLine) {
        lock(&self.0).add(letter);
    }

    /// The hashes of the known letters that may be for the record of `letter`, if there are any. The
    /// first call reads the job's dead letters.
    pub fn find(
        &self,
        letter: &DeadLetterLine,
        catalog: &Catalog,
        view: impl FnOnce() -> Arc<View>,
    ) -> Result<Option<SmallVec<[u64; 1]>>> {
        let hashes = &mut *lock(&self.0);
        if !hashes.is_loaded {
            each_line(catalog, &view(), |line| {
                DeadLetterLine::parse(line).iter().for_each(|known| hashes.add(known));
                Ok(())
            })?;
            hashes.is_loaded = true;
        }
        let Some(alike) = hashes.by_record.get(&letter.record_hash()) else { return Ok(None) };
        let own = letter.letter_hash();
        Ok(Some(if hashes.letters.contains(&own) { [own].into() } else { alike.clone() }))
    }
}
