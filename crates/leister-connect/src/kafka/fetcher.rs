//! Taking messages from a consumer that has a queue for each partition, so that one which is ahead
//! can wait.

use super::Kafka;
use super::message::{Message, put_fetched};
use super::scout::{Offsets, Partition, list, offsets};
use leister::internal::kafka::{Consumer, PATIENCE, Reports};
use leister::{Error, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// A few milliseconds of work.
const SPLIT_BYTES: usize = 512 << 10;
/// What all partitions may have fetched ahead, though each gets at least 1 MiB.
const QUEUE_BYTES: u64 = 64 << 20;

/// A range of offsets in one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    pub(super) partition: Partition,
    pub(super) from: i64,
    pub(super) to: i64,
    /// How many messages it has, since markers and compaction leave gaps.
    pub(super) count: u64,
    /// A replay has to fetch them again.
    #[serde(skip)]
    pub(super) messages: OnceLock<Vec<u8>>,
    /// The same, on their way to another member of a cluster.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "serde_bytes")]
    pub(super) sent: Option<Vec<u8>>,
}

impl Split {
    /// For markers alone, so that the consumer group learns of them too.
    pub(super) fn without_messages(partition: &Partition, from: i64, to: i64) -> Self {
        Self {
            partition: partition.clone(),
            from,
            to,
            count: 0,
            messages: OnceLock::new(),
            sent: None,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.messages.get().is_some_and(|bytes| bytes.len() >= SPLIT_BYTES)
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        Message::all_in(
            self.messages.get().map_or(&[], Vec::as_slice),
            &self.partition.topic,
            self.partition.number,
        )
    }
}

pub(super) struct Fetcher {
    pub feeds: BTreeMap<Partition, Feed>,
    pub consumer: Arc<Consumer>,
}

pub(super) struct Feed {
    queue: PartitionQueue<Reports>,
    /// The offset after all that has been taken.
    pub next: i64,
    /// Whether nothing more is committed, as far as it has heard.
    pub is_at_end: bool,
    /// Whether it has dropped a message past its limit, and so can go no further.
    pub has_overshot: bool,
}

impl Fetcher {
    pub fn new(kafka: &Kafka, group: &str, mirrors: bool, partitions: usize) -> Result<Self> {
        let queue_bytes = (QUEUE_BYTES / partitions.max(1) as u64).clamp(1 << 20, QUEUE_BYTES / 2);
        Ok(Self {
            feeds: BTreeMap::new(),
            consumer: Arc::new(kafka.0.consumer(group, mirrors, queue_bytes)?),
        })
    }

    /// Starts to fetch more partitions.
    pub fn add(&mut self, starts: &Offsets) -> Result<()> {
        if starts.is_empty() {
            return Ok(());
        }
        for (partition, &next) in starts {
            // Before it is assigned, so that none of its messages reaches the main queue.
            let queue = self.consumer.split_partition_queue(&partition.topic, partition.number);
            let queue = queue.ok_or_else(|| Error::failed(format!("{partition} has no queue")))?;
            self.feeds.insert(
                partition.clone(),
                Feed { queue, next, is_at_end: false, has_overshot: false },
            );
        }
        let list =
            list(starts.iter().map(|(partition, &offset)| (partition, Offset::Offset(offset))))?;
        self.consumer.incremental_assign(&list).map_err(Error::unavailable)
    }

    /// Reads the consumer's reports, which would otherwise pile up.
    pub fn serve(&self) -> Result<()> {
        let mut messages = std::iter::from_fn(|| self.consumer.poll(Duration::ZERO)).flatten();
        match messages.next() {
            Some(_) => Err(Error::retry("a message has passed its partition's queue by")),
            None => Ok(()),
        }
    }

    /// Moves the feeds that are at their end past the markers there, up to their `limit`.
    pub fn pass_markers(&mut self, limit: impl Fn(&Partition) -> i64) -> Result<()> {
        for (partition, position) in offsets(&self.consumer, self.consumer.position())? {
            if let Some(feed) = self.feeds.get_mut(&partition).filter(|feed| feed.is_at_end) {
                feed.next = feed.next.max(position.min(limit(&partition)));
            }
        }
        Ok(())
    }
}

/// Says where the input has gone, and how to go on without it.
pub(super) fn out_of_range(
    spout: &str,
    partition: &Partition,
    next: i64,
    extent: std::ops::Range<i64>,
) -> Error {
    let std::ops::Range { start, end } = extent;
    let what = match next < start {
        true => format!("now starts at {start}, so {} offsets were deleted unread", start - next),
        false => format!("ends at {end}, so it has been cut short or made anew"),
    };
    leister::internal::firm(Error::input(format!(
        "the job is at offset {next} of {partition}, which {what}; to accept that and keep the \
         state, run: leister state seek {spout} {partition} {start} --state DIR"
    )))
}

impl Feed {
    /// Takes up to `most` messages before `limit` that have arrived, as one split.
    pub fn take(
        &mut self,
        consumer: &Consumer,
        (spout, partition): (&str, &Partition),
        (limit, most): (i64, u64),
    ) -> Result<Option<Split>> {
        let (from, mut count, mut messages) = (self.next, 0, Vec::new());
        while self.next < limit
            && !self.has_overshot
            && count < most
            && messages.len() < SPLIT_BYTES
        {
            match self.queue.poll(Duration::ZERO) {
                None => break,
                Some(Ok(message)) if message.offset() < self.next => {}
                Some(Ok(message)) if message.offset() >= limit => {
                    (self.next, self.has_overshot) = (limit, true)
                }
                Some(Ok(message)) => {
                    put_fetched(&message, &mut messages);
                    (self.next, self.is_at_end, count) = (message.offset() + 1, false, count + 1);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => self.is_at_end = true,
                Some(Err(KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                    let extent =
                        consumer.fetch_watermarks(&partition.topic, partition.number, PATIENCE);
                    let (start, end) =
                        extent.map_err(|error| consumer.context().explain(&error))?;
                    return Err(match (start..=end).contains(&self.next) {
                        true => Error::retry(format!(
                            "{partition}: the broker refused offset {}",
                            self.next
                        )),
                        false => out_of_range(spout, partition, self.next, start..end),
                    });
                }
                // After some of these, such as a failed checksum, the client would skip messages.
                Some(Err(error)) => {
                    let error = consumer.context().explain(&error);
                    return Err(Error::new(
                        error.kind(),
                        format!("{partition}, after offset {}: {error}", self.next),
                    ));
                }
            }
        }
        let split = || Split {
            partition: partition.clone(),
            from,
            to: self.next,
            count,
            messages: messages.into(),
            sent: None,
        };
        Ok((self.next > from).then(split))
    }
}
