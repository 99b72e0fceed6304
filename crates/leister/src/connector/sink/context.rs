//! What the runtime tells a sink in each call.

use crate::changelog::Recorder;
use crate::changelog::rewind::PastFlush;
use crate::disk::Disk;
use crate::error::Result;
use std::fmt;
use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// The circumstances of one call to a [`Sink`](super::Sink).
pub struct SinkContext<'a> {
    pub(crate) name: &'a str,
    pub(crate) txid: u64,
    pub(crate) roll: bool,
    pub(crate) disk: &'a Disk,
    /// See [`writer_epoch`](Self::writer_epoch).
    pub(crate) writer: Option<u64>,
    /// The job's changelog, once that has been opened.
    pub(crate) recorder: Option<&'a Recorder>,
    pub(crate) spool: Mutex<SpoolBackup>,
    /// See [`must_hold`](Self::must_hold).
    pub(crate) holds: bool,
    /// Whether this is the last roll of a run that has read all its input.
    pub(crate) is_ending: bool,
    pub(crate) flush: Flushes,
    pub(crate) keeps_open: bool,
    /// See [`watermark_ms`](Self::watermark_ms).
    pub(crate) watermark_ms: Option<i64>,
    pub(crate) state_folder: Option<&'a Path>,
    pub(crate) buffer_bytes: usize,
    /// Set by [`roll_again`](Self::roll_again).
    pub(crate) wants_roll: AtomicBool,
}

/// What a sink must know about the flushes at the end of the input. A flush is identified by the
/// txid of its rewind point.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flushes {
    /// The flush whose results are open.
    pub current: Option<u64>,
    /// Whether the staged output is a part of those results.
    pub is_writing: bool,
    /// Whether the disk that had its first results may be gone, so that it will be done again.
    pub is_lost: bool,
    pub past: Option<PastFlush>,
}

/// The remote changelog's copy of output that is committed but not yet published.
///
/// The file sink spools on the local disk and not in its position, so it needs this copy to
/// survive the loss of the machine.
#[derive(Debug, Default)]
pub(crate) struct SpoolBackup {
    /// What the changelog has, if the run is starting and what is on this disk may be stale.
    pub found: Option<Found>,
    /// The bytes that the sink adds to the copy in this commit.
    pub kept: Vec<Vec<u8>>,
    /// Set by the sink once it has published all that the copy holds.
    pub is_published: bool,
    /// Whether the changelog has just recorded that, and dropped the copy.
    pub is_released: bool,
}

/// The unpublished output that a starting run finds in the changelog.
#[derive(Debug)]
pub(crate) enum Found {
    Nothing,
    Output(Vec<u8>),
    /// There is some, but the state comes from a savepoint, which does not hold it.
    Elsewhere,
}

impl<'a> SinkContext<'a> {
    /// What follows a `:` in `name` is left out, since it only tells the runtime's own sinks apart.
    pub(crate) fn new(name: &'a str, txid: u64, roll: bool, disk: &'a Disk) -> Self {
        Self {
            name: name.split_once(':').map_or(name, |(own, _)| own),
            txid,
            roll,
            disk,
            writer: None,
            recorder: None,
            spool: Mutex::default(),
            holds: false,
            is_ending: false,
            flush: Flushes::default(),
            keeps_open: false,
            watermark_ms: None,
            state_folder: None,
            buffer_bytes: 0,
            wants_roll: AtomicBool::new(false),
        }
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

    /// Asks for another roll after the roll interval, even if no output comes until then.
    pub fn roll_again(&self) {
        self.wants_roll.store(true, Ordering::Relaxed);
    }

    /// Whether this is the last roll of a run that has read all its input.
    pub fn is_ending(&self) -> bool {
        self.is_ending
    }

    /// Whether the run [is ending](Self::is_ending), and has no `--keep-open` to say that more input
    /// will come.
    pub fn is_input_complete(&self) -> bool {
        self.is_ending && !self.keeps_open
    }

    /// While a batch is prepared: the watermark of the sink's input after that batch, if it has one.
    /// It can go back.
    pub fn watermark_ms(&self) -> Option<i64> {
        self.watermark_ms
    }

    /// The share of `--memory` that a call may use until it returns. Sinks are called one at a time.
    pub fn buffer_bytes(&self) -> usize {
        self.buffer_bytes
    }

    /// A folder on the job's own disk, for temporary files that have no name.
    pub fn scratch_folder(&self) -> Option<&Path> {
        self.state_folder
    }

    /// A fencing token: a number that is higher than that of every earlier run of the job.
    ///
    /// With a remote changelog, a new process can take the job over while the old one still runs.
    /// The old one can no longer commit, but it can still prepare. A sink that prepares outside its
    /// position should put this number into the names of what it prepares, and never remove what
    /// has a higher one.
    ///
    /// It is `None` without a remote changelog, where the state folder's lock allows one writer.
    pub fn writer_epoch(&self) -> Option<u64> {
        self.writer
    }

    /// Fails if another process is known to have taken the job over.
    ///
    /// The takeover may come just after this has passed. So first leave something that the change
    /// you are about to make depends on, and that a later writer removes when it recovers.
    pub fn expect_unfenced(&self) -> Result<()> {
        self.recorder.map_or(Ok(()), Recorder::expect_unfenced)
    }

    /// Whether the sink must publish nothing new, because the job may still rewind. It is only ever
    /// true for a sink that [can rewind](super::Sink::can_rewind).
    pub fn must_hold(&self) -> bool {
        self.holds
    }

    /// The id of the flush whose results are open, if there is one.
    ///
    /// At the end of the input, a flush fires the windows that are still open. A later run may
    /// withdraw those results. Records that are prepared while this is `Some` belong to that flush.
    /// Once it names another flush or none, the sink must remove them, unless the flush
    /// [is final](Self::is_flush_final).
    pub fn open_flush(&self) -> Option<u64> {
        self.flush.current
    }

    /// Whether the job is still firing the windows of the [open flush](Self::open_flush).
    pub fn is_flushing(&self) -> bool {
        self.flush.is_writing
    }

    /// Whether the results of the last flush that was [open](Self::open_flush), whose id is
    /// `flush`, now stand for good.
    pub fn is_flush_final(&self, flush: u64) -> bool {
        self.flush.past.is_some_and(|past| past.is_final && past.txid == flush)
    }
}

impl fmt::Debug for SinkContext<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("SinkContext");
        fields.field("name", &self.name).field("txid", &self.txid).finish_non_exhaustive()
    }
}
