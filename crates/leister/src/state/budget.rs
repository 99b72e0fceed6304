//! How the one memory budget is shared out.

/// A start replays the changelog's tail, so this bounds its time.
const MAX_TAIL_BYTES: usize = 128 << 20;

pub(super) const BUSY_SLACK: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Budget {
    /// All workers' tables together.
    pub table_bytes: usize,
    /// All batches in flight together.
    pub batch_bytes: usize,
    /// The store starts to take in the tail at this size, and commits wait for it at twice this.
    pub tail_bytes: usize,
    pub store_cache_bytes: usize,
    /// How much the changelog may exceed twice the live rows before a snapshot is taken. While
    /// batches keep coming it is `BUSY_SLACK` times that, since most rows may be about to go.
    pub changelog_slack_bytes: u64,
}

impl Budget {
    pub fn new(memory_bytes: u64) -> Self {
        let percent =
            |share: u64| usize::try_from(memory_bytes / 100 * share).unwrap_or(usize::MAX);
        Self {
            table_bytes: percent(35),
            batch_bytes: percent(25),
            tail_bytes: percent(10).min(MAX_TAIL_BYTES),
            store_cache_bytes: percent(20),
            changelog_slack_bytes: (memory_bytes / 16).min(32 << 20),
        }
    }

    /// How many timers each key group of a step may fire in one batch, taking one and its output
    /// to need 256 bytes.
    pub fn quota(&self, max_pending: usize) -> u32 {
        let groups = usize::from(crate::codec::key::KEY_GROUPS);
        (self.batch_bytes / max_pending / groups / 256).clamp(16, 4096) as u32
    }
}
