//! Which workers there are, and which key groups each owns.

use crate::codec::key::{GroupSet, Owners};

/// Workers are numbered member after member. A job in one process is one member.
#[derive(Clone)]
pub(crate) struct Layout {
    /// This process. The leader is 0.
    pub member: usize,
    pub members: usize,
    /// How many workers each member has.
    pub threads: usize,
    owners: Owners,
}

impl Layout {
    pub fn alone(threads: usize) -> Self {
        Self::new(&[GroupSet::ALL], 0, threads)
    }

    /// `shares` has each member's key groups.
    pub fn new(shares: &[GroupSet], member: usize, threads: usize) -> Self {
        Self { member, members: shares.len(), threads, owners: Owners::new(shares, threads) }
    }

    pub fn workers(&self) -> usize {
        self.members * self.threads
    }

    /// The workers in other processes.
    pub fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.workers()).filter(|worker| worker / self.threads != self.member)
    }

    /// For a stage of so many partitions.
    pub fn owners(&self, partitions: usize) -> Owners {
        match partitions == self.workers() {
            true => self.owners.clone(),
            false => Owners::new(&[GroupSet::ALL], partitions),
        }
    }
}
