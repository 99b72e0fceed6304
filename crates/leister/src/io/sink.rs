//! Where records go.
//!
//! Output is exactly-once in three moves. Workers *stage* records. Just before the commit, the sink
//! *prepares* them: it makes them durable but not visible, and updates its position, which goes
//! into the commit record. After the commit it *publishes* what that position describes. A crash
//! before the commit leaves the old position, and one after it leads to publishing again. What it
//! prepares on the local disk is lost with the machine, while its position is in the changelog.
//!
//! ```
//! use leister::{BatchInfo, Result};
//! use leister::sink::{Sink, SinkContext};
//!
//! /// Keeps a file that holds the highest number so far.
//! struct Highest(std::path::PathBuf);
//!
//! impl Sink<u64> for Highest {
//!     type Staged = u64;
//!     type Position = u64;
//!
//!     fn stage(&self, numbers: &[u64], staged: &mut u64, _: &BatchInfo) -> Result<usize> {
//!         *staged = numbers.iter().copied().fold(*staged, u64::max);
//!         Ok(0)
//!     }
//!
//!     // The position itself is durable, so here it can hold the whole output.
//!     fn prepare(&self, staged: Vec<u64>, highest: &mut u64, _: &SinkContext) -> Result<()> {
//!         *highest = staged.into_iter().fold(*highest, u64::max);
//!         Ok(())
//!     }
//!
//!     fn publish(&self, highest: &u64, _: &SinkContext) -> Result<()> {
//!         Ok(std::fs::write(&self.0, highest.to_string())?)
//!     }
//! }
//!
//! # let dir = tempfile::tempdir()?;
//! # let (path, state) = (dir.path().join("highest"), dir.path().join("state"));
//! let topology = leister::Topology::new("highest");
//! let numbers = leister::testing::ScriptedSpout::from_batches([vec![3, 9], vec![4]]);
//! topology.stream("numbers", numbers).sink("highest", Highest(path.clone()));
//! topology.run(leister::Options::new().state(state))?;
//! assert_eq!(std::fs::read_to_string(path)?, "9");
//! # Ok::<(), leister::Error>(())
//! ```

use super::BatchInfo;
use crate::codec::Data;
use crate::disk::Disk;
use crate::error::{Error, Result};
use std::path::PathBuf;
use std::sync::Mutex;

/// A destination for records of type `T`.
pub trait Sink<T>: Send + Sync + 'static {
    /// Part of a batch's output, in memory. In a cluster it goes to the leader, which does the rest.
    type Staged: Data + Default;
    /// All that the sink needs to go on from a commit. It starts as the default.
    type Position: Data + Default;

    /// Adds records to `staged`, on a worker, and returns about how many bytes that took. It must
    /// have no other effect, since the batch may yet be discarded.
    fn stage(&self, records: &[T], staged: &mut Self::Staged, batch: &BatchInfo) -> Result<usize>;

    /// Makes a batch's output durable without showing it, and moves `position` past it. The parts
    /// come in source order. A roll between two batches brings none.
    fn prepare(
        &self,
        staged: Vec<Self::Staged>,
        position: &mut Self::Position,
        context: &SinkContext,
    ) -> Result<()>;

    /// Shows what a committed position describes. It may be called again with the same position.
    fn publish(&self, position: &Self::Position, context: &SinkContext) -> Result<()>;

    /// Goes back to a committed position, at a start or after a failure: drops what was prepared
    /// beyond it, and finishes publishing.
    fn recover(&self, position: &Self::Position, context: &SinkContext) -> Result<()> {
        self.publish(position, context)
    }

    /// What `staged` would write, as lines for `--rehearse` to print. The default is its JSON.
    fn show(&self, staged: Self::Staged) -> Result<Vec<String>> {
        Ok(vec![serde_json::to_string(&staged).map_err(Error::failed)?])
    }

    /// Checks, before a job first uses this sink, that it holds nobody else's output.
    fn claim(&self, context: &SinkContext) -> Result<()> {
        let _ = context;
        Ok(())
    }

    /// Where it writes, such as a path. It is stored, so it must hold no secret, and a later run
    /// with another location is refused.
    fn location(&self) -> String {
        String::new()
    }

    /// The local folder that it writes into, if any, so that no spout of the job reads it back.
    fn folder(&self) -> Option<PathBuf> {
        None
    }
}

/// What a sink can know about the call.
#[derive(Debug)]
pub struct SinkContext<'a> {
    pub(crate) name: &'a str,
    pub(crate) txid: u64,
    pub(crate) roll: bool,
    pub(crate) disk: &'a Disk,
    /// With a remote changelog, a number that is higher than any earlier run's.
    pub(crate) writer: Option<u64>,
    pub(crate) spool: Mutex<Spool>,
}

/// How output that is committed but not published outlives the machine, for a sink whose position
/// does not hold it.
#[derive(Debug, Default)]
pub(crate) struct Spool {
    /// What the changelog has of it, if the run is starting and what is on this disk may be stale.
    pub found: Option<Found>,
    /// What the sink adds to it.
    pub kept: Vec<Vec<u8>>,
    /// Whether the sink has published all of it.
    pub is_published: bool,
    /// Whether the changelog has just taken note of that.
    pub is_released: bool,
}

#[derive(Debug)]
pub(crate) enum Found {
    Nothing,
    Output(Vec<u8>),
    /// There is some, but the state comes from a savepoint, which does not hold it.
    Elsewhere,
}

impl<'a> SinkContext<'a> {
    /// What follows a `:` in a name only tells the runtime's own sinks apart.
    pub(crate) fn new(name: &'a str, txid: u64, roll: bool, disk: &'a Disk) -> Self {
        let name = name.split_once(':').map_or(name, |(own, _)| own);
        Self { name, txid, roll, disk, writer: None, spool: Mutex::default() }
    }

    /// The name that the job gave this sink.
    pub fn name(&self) -> &str {
        self.name
    }

    /// The transaction being committed or, between transactions, the last one.
    pub fn txid(&self) -> u64 {
        self.txid
    }

    /// Whether a sink that gathers several batches must now publish them all, because the roll
    /// interval is over or the job is stopping.
    pub fn must_roll(&self) -> bool {
        self.roll
    }
}
