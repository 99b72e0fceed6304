//! What the sink commits: where the output is that it has not published yet.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// The position of the sink. It names no partition, so its size does not grow with their number.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(in super::super) struct Position {
    /// A random number that stands for the job, or 0 before its first commit.
    pub(super) owner: u64,
    /// The number of the last set that has been released.
    pub(super) number: u64,
    /// The sets that this commit publishes. The last one has that number.
    pub(super) released: Vec<FileSet>,
    /// The sets that wait for a roll. New output goes into the last one.
    pub(super) waiting: Vec<FileSet>,
    pub(super) open: OpenResults,
    /// The highest watermark so far, if a success file waits for it.
    pub(super) watermark_ms: Option<i64>,
}

/// The results that only the end of the input has released. They go by the id of their flush.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct OpenResults {
    /// Those of a flush that is under way.
    pub waiting: Option<(u64, FileSet)>,
    /// The flush whose files are visible.
    pub shown: Option<u64>,
    /// The set of that flush, if this commit publishes it.
    pub released: Option<FileSet>,
    /// The flush whose files this commit removes.
    pub withdrawn: Option<u64>,
}

/// Output that becomes one file in each of its partitions. It waits in hidden files, the *pieces*.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct FileSet {
    /// What each file starts with.
    pub header: ByteBuf,
    pub series: Vec<Series>,
    /// The sections after the last piece, which are too few for a piece of their own.
    pub tail: ByteBuf,
    pub bytes: u64,
    /// At least as much as the largest partition has.
    pub widest_bytes: u64,
}

/// Pieces that one process has written with no failure in between.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Series {
    /// The writer's epoch, or 0.
    pub writer: u64,
    /// A random number, so that a write which arrives late replaces no piece that counts.
    pub id: u64,
    pub pieces: u64,
}

impl Position {
    /// The sets that a later commit may publish.
    pub(super) fn unreleased(&self) -> impl Iterator<Item = &FileSet> {
        self.waiting.iter().chain(self.open.waiting.iter().map(|(_, set)| set))
    }
}
