//! What workers count in a batch, and how that becomes its books.

use super::outline::{BlockKind, Outline};
use super::spouts::Batch;
use super::stamp::Stamp;
use crate::changelog::books::{Books, SinkBook, SpoutBook, StepBook};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Postings {
    nodes: Vec<Posting>,
    /// The origin of each record that a step has set aside.
    strays: Vec<((u32, u32), Stray)>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Posting {
    /// For a spout, all that it has read.
    pub taken: u64,
    pub skipped: u64,
    late: u64,
    dead: u64,
}

/// A record that is both is dead.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Stray {
    Dead,
    Late,
}

impl Postings {
    #[inline]
    pub fn of(&mut self, node: usize) -> &mut Posting {
        if self.nodes.len() <= node {
            self.nodes.resize(node + 1, Posting::default());
        }
        &mut self.nodes[node]
    }

    pub fn note(&mut self, node: usize, stamp: Stamp, stray: Stray) {
        match stray {
            Stray::Dead => self.of(node).dead += 1,
            Stray::Late => self.of(node).late += 1,
        }
        self.strays.extend(stamp.origin().map(|origin| (origin, stray)));
    }

    pub fn absorb(&mut self, other: Self) {
        for (node, more) in other.nodes.into_iter().enumerate().rev() {
            let own = self.of(node);
            own.taken += more.taken;
            own.skipped += more.skipped;
            own.late += more.late;
            own.dead += more.dead;
        }
        self.strays.extend(other.strays);
    }

    /// With a book for all that the job has.
    pub(super) fn into_books(mut self, outline: &Outline, batch: &Batch) -> Books {
        self.of(outline.block_of.len());
        self.strays.sort_unstable();
        self.strays.dedup_by_key(|(origin, _)| *origin);
        let mut strays = vec![[0, 0]; outline.blocks.len()];
        for &((split, _), stray) in &self.strays {
            strays[outline.spouts[batch.find(split.into()).0]][stray as usize] += 1;
        }
        let (mut books, mut sums) =
            (Books::default(), vec![Posting::default(); outline.blocks.len()]);
        for (posting, block) in self.nodes.iter().zip(&outline.block_of) {
            let Some(sum) = block.map(|block| &mut sums[block]) else { continue };
            (sum.taken, sum.skipped) = (posting.taken, posting.skipped);
            (sum.late, sum.dead) = (sum.late + posting.late, sum.dead + posting.dead);
        }
        let taken = |nodes: &[usize]| nodes.iter().map(|&node| self.nodes[node].taken).sum();
        for ((block, sum), [dead, late]) in outline.blocks.iter().zip(sums).zip(strays) {
            let (name, records_in) = (block.book.clone(), taken(&block.entries));
            match block.kind {
                // Its block has the one node.
                BlockKind::Spout => {
                    let (read, skipped) = (sum.taken, sum.skipped);
                    let passed = read.saturating_sub(skipped + late + dead);
                    books.spouts.insert(name, SpoutBook { read, passed, late, dead, skipped });
                }
                BlockKind::Step | BlockKind::State => {
                    let (records_out, Posting { late, dead, .. }) = (taken(&block.exits), sum);
                    books.steps.insert(name, StepBook { records_in, records_out, late, dead });
                }
                BlockKind::Sink => _ = books.sinks.insert(name, SinkBook { written: records_in }),
                BlockKind::Export => {}
            }
        }
        books
    }
}
