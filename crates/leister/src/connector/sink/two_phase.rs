//! The `Sink` trait: a sink's side of the two-phase commit.

use super::context::SinkContext;
use crate::codec::Data;
use crate::connector::BatchInfo;
use crate::error::{Error, Result};
use std::path::PathBuf;

/// An output for records of type `T`. The [module](super) describes the order of the calls.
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

    /// Whether publishing again may show a record twice, which makes the job at-least-once.
    fn may_repeat(&self) -> bool {
        false
    }

    /// Whether the sink can take part in a rewind, so that a later run can correct the results that
    /// only the end of the input released. For any other sink, those results are final.
    ///
    /// Such a sink publishes nothing while it [must hold](SinkContext::must_hold), and can
    /// [recover](Self::recover) to the position from before that. It also removes the results of a
    /// [flush](SinkContext::open_flush) that has been withdrawn.
    fn can_rewind(&self) -> bool {
        false
    }

    /// For a sink that [can rewind](Self::can_rewind): whether the open results that it has
    /// published are still where it can withdraw them, and have not been moved away by a reader.
    fn has_open_results(&self, position: &Self::Position, context: &SinkContext) -> Result<bool> {
        let _ = (position, context);
        Ok(true)
    }
}
