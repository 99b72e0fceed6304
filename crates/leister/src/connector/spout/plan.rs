//! `Plan`, in which a spout lists its splits for the next batch and the positions after them.

use super::context::SpoutContext;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::time::Duration;

/// What a record is taken to weigh, for spouts that count records and not bytes.
const BYTES_PER_RECORD: u64 = 128;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub bytes: u64,
    pub batch_size: Option<u64>,
}

/// The partitions that are ahead of others in event time, with their watermarks.
pub(crate) type Ahead = BTreeMap<String, i64>;

/// What a spout said about its input.
#[derive(Debug, Default)]
pub(crate) struct Report {
    pub backlog: u64,
    /// Whether more input will come, so that the job must wait for it.
    pub waiting: bool,
    pub is_endless: bool,
    /// Whether the partitions are files, of which a later one can take over from an earlier.
    pub has_files: bool,
    pub poll_after: Option<Duration>,
    pub gaps: Vec<String>,
    /// The partitions of the splits, in order, each with how many follow one another.
    pub splits: Vec<(String, usize)>,
    /// The partitions that it named, with or without a position.
    pub partitions: BTreeSet<String>,
    /// The partitions that have a backlog.
    pub unread: BTreeSet<String>,
    /// Those that cannot be read just now, and so must not be taken for idle.
    pub down: BTreeSet<String>,
    pub ended: BTreeSet<String>,
    /// How much of the batch's allowance the spout did not take.
    pub unused_bytes: u64,
}

/// The next batch of one spout: its splits, and the positions that follow them.
pub struct Plan<'a, P, S> {
    pub(crate) context: &'a SpoutContext,
    pub(crate) allowance: Allowance,
    /// `None` if nothing waits for the spout's event time.
    pub(crate) ahead: Option<&'a Ahead>,
    pub(crate) positions: &'a mut BTreeMap<String, P>,
    /// In a second reading that pauses on its way: the positions at which it will end. They are
    /// newer than those at which it pauses, and so know better where the input is now.
    pub(crate) latest: Option<&'a BTreeMap<String, P>>,
    pub(crate) moved: BTreeSet<String>,
    pub(crate) splits: Vec<S>,
    pub(crate) report: Report,
}

impl<'a, P, S> Plan<'a, P, S> {
    pub(crate) fn new(
        context: &'a SpoutContext,
        allowance: Allowance,
        ahead: Option<&'a Ahead>,
        positions: &'a mut BTreeMap<String, P>,
    ) -> Self {
        Self {
            context,
            allowance,
            ahead,
            positions,
            latest: None,
            moved: Default::default(),
            splits: Vec::new(),
            report: Report::default(),
        }
    }

    /// What the spout can know about the run.
    pub fn context(&self) -> &'a SpoutContext {
        self.context
    }

    /// Where a partition was left by the batch before, or `None` if it is new.
    pub fn position(&self, partition: &str) -> Option<&P> {
        self.positions.get(partition)
    }

    /// Every partition that has a position, by name.
    pub fn positions(&self) -> impl Iterator<Item = (&str, &P)> {
        self.positions.iter().map(|(partition, position)| (partition.as_str(), position))
    }

    /// Says where a partition stands after this batch.
    pub fn set_position(&mut self, partition: &str, position: P) {
        self.positions.insert(partition.to_owned(), position);
        self.moved.insert(partition.to_owned());
    }

    /// Forgets a partition that will never come back.
    pub fn remove_position(&mut self, partition: &str) {
        self.moved.extend(self.positions.remove_entry(partition).map(|(partition, _)| partition));
    }

    /// Adds a split of a partition to the batch.
    pub fn add_split(&mut self, partition: &str, split: S) {
        match self.report.splits.last_mut() {
            Some((last, count)) if last == partition => *count += 1,
            _ => self.report.splits.push((partition.to_owned(), 1)),
        }
        self.splits.push(split);
    }

    /// Names a partition that may have no position yet, so that the watermark waits for it.
    pub fn expect_partition(&mut self, partition: &str) {
        self.report.partitions.insert(partition.to_owned());
    }

    /// Says that a partition has no more input, so that the watermark does not wait for it unless
    /// it gets a split again.
    pub fn end_partition(&mut self, partition: &str) {
        self.report.ended.insert(partition.to_owned());
    }

    /// Whether a partition has been read further in event time than others that have input left.
    /// Taking none of it, and [reporting](Self::add_backlog) its input, keeps the state small.
    pub fn is_ahead(&self, partition: &str) -> bool {
        self.ahead.is_some_and(|ahead| ahead.contains_key(partition))
    }

    /// The most records to take from one partition: `--batch-size`, or a number that adapts.
    pub fn max_records(&self) -> u64 {
        self.max_records_among(self.positions.len())
    }

    /// `--batch-size`, if it is given, for a spout that otherwise goes by [bytes](Self::max_bytes).
    pub fn batch_size(&self) -> Option<u64> {
        self.allowance.batch_size
    }

    pub(super) fn max_records_among(&self, partitions: usize) -> u64 {
        let adapted = self.allowance.bytes / BYTES_PER_RECORD / partitions.max(1) as u64;
        self.allowance.batch_size.unwrap_or(adapted.max(1))
    }

    /// About how many bytes to take from all partitions together, for a spout that knows sizes.
    pub fn max_bytes(&self) -> u64 {
        self.allowance.bytes
    }

    /// Says how much input is left over in a partition, in any unit. While there is some, batches
    /// overlap and grow, and the partition is not idle.
    pub fn add_backlog(&mut self, partition: &str, amount: u64) {
        self.report.unread.extend((amount > 0).then(|| partition.to_owned()));
        self.report.backlog = self.report.backlog.saturating_add(amount);
    }

    /// Says that more input will come, so that the job waits for it even without `--follow`.
    pub fn expect_more(&mut self) {
        self.report.waiting = true;
    }

    /// As [`expect_more`](Self::expect_more), for input that never ends however fast it is read.
    /// The job then gives its results as it goes.
    pub fn expect_no_end(&mut self) {
        self.report.waiting = true;
        self.report.is_endless = true;
    }

    /// Says how soon to ask again if the whole batch turns out empty. The default is 25 ms.
    pub fn poll_after(&mut self, delay: Duration) {
        self.report.poll_after = Some(delay);
    }

    /// Reports input that is, or may be, lost. It is logged and counted when the batch commits.
    pub fn report_gap(&mut self, message: impl Display) {
        self.report.gaps.push(message.to_string());
    }
}
