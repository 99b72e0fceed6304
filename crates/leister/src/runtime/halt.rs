//! How a generation's threads learn that it has been discarded.

use crate::changelog::ledger::Entry;
use crate::error::{Error, Result};
use crate::state::Storage;
use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// Tells a generation's threads to end, and tells their news from a later generation's.
#[derive(Clone, Default)]
pub(crate) struct Halt(Arc<HaltState>);

#[derive(Default)]
struct HaltState {
    /// Which generation it is, as all members count them.
    number: u64,
    is_set: AtomicBool,
    repaired: Mutex<BTreeSet<Arc<str>>>,
}

impl Halt {
    pub(super) fn numbered(number: u64) -> Self {
        Self(Arc::new(HaltState { number, ..HaltState::default() }))
    }

    pub(super) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// Says whether this call did it.
    pub(super) fn set(&self) -> bool {
        !self.0.is_set.swap(true, Ordering::SeqCst)
    }

    pub(super) fn number(&self) -> u64 {
        self.0.number
    }

    pub fn is_set(&self) -> bool {
        self.0.is_set.load(Ordering::SeqCst)
    }

    /// The outside states in which this generation has undone what earlier ones left.
    pub(super) fn repaired(&self) -> &Mutex<BTreeSet<Arc<str>>> {
        &self.0.repaired
    }

    /// Appends an entry, unless the generation has been discarded. The lock makes the two one step,
    /// so a later generation sees all that this one ever wrote.
    pub(super) fn append(&self, storage: &Storage, entry: Entry) -> Result<()> {
        // Nothing can have been done outside for a first attempt before a later entry is durable.
        if matches!(&entry, Entry::Intent { intent, .. } if intent.attempt == 0) {
            return storage.recorder().defer(entry, || self.expect_current());
        }
        storage.recorder().append_if(|ledger| {
            self.expect_current().map(|()| (!ledger.implies(&entry)).then_some(entry))
        })
    }

    pub(super) fn expect_current(&self) -> Result<()> {
        if self.is_set() { Err(Error::retry("the attempt has been given up")) } else { Ok(()) }
    }
}
