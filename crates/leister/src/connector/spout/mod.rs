//! Spouts, which is Storm's word for sources: where records come from.
//!
//! A spout works in two moves. It *plans* a batch: from its positions, it chooses splits of the
//! input and moves the positions past them. Then the workers *read* the splits, side by side. The
//! positions commit with the batch, so a spout remembers nothing itself.
//!
//! Most sources fit one of two shorter forms: [`PartitionedSpout`] for logs, and [`QueueSpout`] for
//! those that cannot go back.
//!
//! ```
//! use leister::spout::{Plan, Replay, Spout};
//! use leister::{BatchInfo, Emitter, Result};
//!
//! /// The numbers below a limit.
//! struct Numbers(u64);
//!
//! impl Spout for Numbers {
//!     type Record = u64;
//!     type Position = u64;
//!     type Split = std::ops::Range<u64>;
//!
//!     fn replay(&self) -> Replay {
//!         Replay::Transactional
//!     }
//!
//!     fn plan(&self, plan: &mut Plan<u64, Self::Split>) -> Result<()> {
//!         let from = plan.position("numbers").copied().unwrap_or(0);
//!         let to = self.0.min(from + plan.max_records());
//!         if from < to {
//!             plan.add_split("numbers", from..to);
//!             plan.set_position("numbers", to);
//!             plan.add_backlog("numbers", self.0 - to);
//!         }
//!         Ok(())
//!     }
//!
//!     fn read(&self, split: &Self::Split, out: &mut Emitter<u64>, _: &BatchInfo) -> Result<()> {
//!         out.emit_all(split.clone());
//!         Ok(())
//!     }
//! }
//!
//! # let state = tempfile::tempdir()?;
//! let topology = leister::Topology::new("numbers");
//! topology.stream("numbers", Numbers(5000));
//! let summary = topology.run(leister::Options::new().state(state.path()))?;
//! assert_eq!(summary.records_read, 5000);
//! # Ok::<(), leister::Error>(())
//! ```

pub(crate) mod context;
mod keys;
mod origin;
mod partitioned;
mod plan;
mod queue;

pub use context::SpoutContext;
pub use keys::{decode_key, encode_key};
pub use origin::{DeadLetter, Origin};
pub use partitioned::{Extent, PartitionedSpout, partitioned};
pub use plan::Plan;
pub(crate) use plan::{Ahead, Allowance, Report};
pub use queue::{QueueSpout, queue};

use super::batch::BatchInfo;
use super::emitter::Emitter;
use crate::codec::{Data, Record};
use crate::error::{Error, Result};
use std::collections::BTreeMap;

/// What a spout gives when a txid is replayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Replay {
    /// The same batch: reading a split again gives the same records.
    Transactional,
    /// Perhaps another batch, from the same positions. Each record is still committed once.
    Opaque,
    /// Records are never lost, but may be committed twice.
    AtLeastOnce,
    /// Records are never committed twice, but a crash may lose some.
    AtMostOnce,
}

/// Whether a spout can read again all the records that a job has committed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum History {
    /// It can.
    Whole {
        /// How much must be read, or 0 if that is not known.
        amount: u64,
        /// What `amount` counts: `"bytes"` or `"records"`.
        unit: &'static str,
    },
    /// It cannot. The text is a clause for users, which says what is missing and how far back the
    /// input still reaches.
    Gone(String),
    /// It cannot, as for `Gone`. But its records are changes to some rows, and from no positions it
    /// gives those rows as they are now. If no kept state can stand in, a recomputation reads it so,
    /// rebuilds all the states that it feeds, and goes on from the positions that it reaches.
    CurrentRows(String),
}

const NO_HISTORY: &str = "the spout cannot read its input again";

/// A source of records, in one or more named partitions.
pub trait Spout: Send + Sync + 'static {
    /// What it emits.
    type Record: Record;
    /// How far one partition has been read.
    type Position: Data;
    /// A piece of a batch that one worker reads. A few milliseconds of work is a good size.
    type Split: Data + Sync;

    /// What a replay gives, from which the job's guarantee is worked out.
    fn replay(&self) -> Replay;

    /// Chooses the next batch. It should not wait for input: add nothing, and it is asked again.
    fn plan(&self, plan: &mut Plan<Self::Position, Self::Split>) -> Result<()>;

    /// Emits the records of one split. Splits reach keyed steps in the order they were added.
    fn read(
        &self,
        split: &Self::Split,
        out: &mut Emitter<Self::Record>,
        batch: &BatchInfo,
    ) -> Result<()>;

    /// The split in a form that another member of a cluster can read, or `None` to have it read
    /// where it was planned. By default only a transactional spout's splits go elsewhere.
    fn portable(&self, split: &Self::Split) -> Option<Self::Split> {
        (self.replay() == Replay::Transactional).then(|| split.clone())
    }

    /// Checks the spout's settings, before the job writes anything.
    fn open(&self, context: &SpoutContext) -> Result<()> {
        let _ = context;
        Ok(())
    }

    /// What it reads, such as a path. It is stored, so it must hold no secret, and a later run with
    /// another location is refused, unless the input [has moved](Self::has_moved).
    fn location(&self) -> String {
        String::new()
    }

    /// Whether its input is the one that earlier runs read up to `positions`, at the location
    /// `from`. If so, the job resumes from those positions. The default is `false`.
    fn has_moved(&self, from: &str, positions: &BTreeMap<String, Self::Position>) -> bool {
        let _ = (from, positions);
        false
    }

    /// Checks that it can go on from the `positions` of earlier runs, before the job writes anything.
    /// A [usage error](Error::usage) refuses the job. It may be called without [`open`](Self::open).
    fn check_positions(
        &self,
        positions: &BTreeMap<String, Self::Position>,
        context: &SpoutContext,
    ) -> Result<()> {
        let _ = (positions, context);
        Ok(())
    }

    /// Where some records of a split came from, for errors and dead letters. `numbers` rise, and
    /// count from 0 over the records emitted, skipped and [rejected](Emitter::reject). Give an origin for
    /// each, or none at all.
    fn trace(&self, split: &Self::Split, numbers: &[usize]) -> Vec<Origin> {
        let _ = (split, numbers);
        Vec::new()
    }

    /// Whether `leister dead-letters replay` may give it dead letters, through
    /// [`split_of`](Self::split_of).
    fn takes_dead_letters(&self) -> bool {
        false
    }

    /// A split that holds the record of a replayed dead letter, for [`read`](Self::read) to decode.
    /// It is never traced or committed. `positions` are the spout's at that moment, and an error
    /// makes the letter a bad record again.
    fn split_of(
        &self,
        letter: DeadLetter,
        positions: &BTreeMap<String, Self::Position>,
    ) -> Result<Self::Split> {
        let _ = (letter, positions);
        Err(Error::input("the spout cannot decode a single record"))
    }

    /// Learns that a split is committed, for instance to acknowledge it. A crash may skip the call.
    fn committed(&self, split: &Self::Split) -> Result<()> {
        let _ = split;
        Ok(())
    }

    /// Whether it could go back from the positions `now` to those of `then`, and give the same records
    /// again, committed ones too. If every spout can, a run without `--follow` need not keep all its
    /// windows open until the end of the input. It asks at its start, with the same positions twice,
    /// and again before it goes back.
    fn can_rewind(
        &self,
        then: &BTreeMap<String, Self::Position>,
        now: &BTreeMap<String, Self::Position>,
    ) -> bool {
        let _ = (then, now);
        false
    }

    /// Whether [`plan_again`](Self::plan_again) can give all the records up to `positions`, so that
    /// a changed job can recompute its state. It must write nothing, and may be called without
    /// [`open`](Self::open).
    fn history(
        &self,
        positions: &BTreeMap<String, Self::Position>,
        context: &SpoutContext,
    ) -> Result<History> {
        let _ = (positions, context);
        Ok(History::Gone(NO_HISTORY.into()))
    }

    /// Like [`plan`](Self::plan), for a second reading. That starts with no positions, and gives
    /// exactly the records up to `until`, under the same partition names and in their first order.
    ///
    /// It has ended when a plan has no splits and no backlog, so it does not
    /// [expect more](Plan::expect_more) unless a partition is down. `until` may grow from one call
    /// to the next. If some records have gone meanwhile, it must fail. Its splits are never
    /// [committed](Self::committed), and [`SpoutContext::committed_keys`] is not for it. It
    /// [skips](Emitter::skip) the originals of [replayed letters](SpoutContext::each_replayed).
    fn plan_again(
        &self,
        plan: &mut Plan<Self::Position, Self::Split>,
        until: &BTreeMap<String, Self::Position>,
    ) -> Result<()> {
        let _ = (plan, until);
        Err(Error::usage(NO_HISTORY))
    }

    /// Lets go of what the run needed, such as connections. A crash skips the call.
    fn close(&self) {}
}
