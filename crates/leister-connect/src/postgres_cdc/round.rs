//! Rounds. A *round* is the stretch of the log that one batch has, which is the same for all of the
//! job's tables.

use super::position::Point;
use super::receiver::{Queue, Transaction};
use crate::postgres::rows::Lsn;
use leister::Result;

/// How much log the server may have to keep for nothing. It frees its log in files of this size.
const MAX_QUIET_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Round {
    pub from: Point,
    pub to: Point,
    pub transactions: Vec<Transaction>,
    /// Whether the log is known to have more.
    pub has_more: bool,
    /// Whether it is empty because the next transaction waits for the earlier batches to commit.
    pub waits: bool,
}

/// What decides where a round ends.
pub(super) struct Demand {
    pub max_changes: u64,
    pub max_bytes: u64,
    /// A place that the job must reach, even if no change is there.
    pub goal: Lsn,
    /// Whether the job reads on beyond `goal`.
    pub follows: bool,
    /// Whether it is time to move on, even if there is no change.
    pub is_heartbeat: bool,
    /// Whether all earlier batches are known to have committed.
    pub is_settled: bool,
}

impl Round {
    /// A round that does not move.
    pub fn empty(at: Point) -> Self {
        Self { from: at, to: at, ..Self::default() }
    }

    /// Takes whole transactions from `queue`, which has those after `from`.
    pub fn take(queue: &mut Queue, from: Point, demand: &Demand) -> Result<Self> {
        let goal = Point::from(demand.goal);
        let is_wanted = |next: &&Transaction| demand.follows || next.begin.lsn < demand.goal;
        let mut round = Self::empty(from);
        let (mut changes, mut bytes) = (0, 0);
        while let Some(next) = queue.front().filter(is_wanted) {
            let is_first = round.transactions.is_empty();
            let is_full = changes >= demand.max_changes || bytes >= demand.max_bytes;
            // These two are completed from the job's committed rows.
            let must_wait = (next.truncates || next.moves_large_values) && !demand.is_settled;
            if must_wait || (!is_first && (is_full || next.truncates)) {
                return Ok(Self { has_more: true, waits: is_first, ..round });
            }
            changes += next.changes.len() as u64;
            bytes += next.bytes() as u64;
            round.to = next.end;
            round.transactions.extend(queue.pop());
        }
        let end = if demand.follows { queue.received } else { queue.received.min(goal) };
        let has_reached_goal = from < goal && goal <= end;
        if round.transactions.is_empty()
            && !has_reached_goal
            && let Some(error) = &queue.error
        {
            return Err(error.clone());
        }
        let is_due = has_reached_goal
            || demand.is_heartbeat
            || std::mem::take(&mut queue.is_asked)
            || end.lsn.0.saturating_sub(from.lsn.0) >= MAX_QUIET_BYTES;
        if is_due || !round.transactions.is_empty() {
            round.to = round.to.max(end);
        }
        Ok(Self { has_more: round.to < goal, ..round })
    }
}
