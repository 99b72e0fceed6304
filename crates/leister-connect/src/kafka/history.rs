//! Reading topics a second time, from where a job began up to the offsets that it has committed.

use super::cluster::{Kafka, now_ms};
use super::dead_letter::replaced_offsets;
use super::discovery::{PartitionDiscovery, TopicMetadata};
use super::fetcher::{Fetcher, POLL_INTERVAL, Plan, SHORT_QUEUE_BYTES, queue_bytes};
use super::identity::TopicIdentity;
use super::partition::{Partition, at_time};
use super::position::{Position, Positions, by_partition, offsets_of};
use super::source::{Source, Start};
use super::split::Split;
use super::tombstones::{MIN_RUNNING_RETENTION_MS, USUAL_RETENTION_MS};
use leister::kafka::{Config, REQUEST_TIMEOUT, topic_config};
use leister::spout::History;
use leister::{Error, ErrorKind, Result};
use rdkafka::Offset;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

/// A clause for users that says why some messages cannot be read again.
type Loss = String;

/// The planner of a second reading.
pub(super) struct SecondReading {
    kafka: Kafka,
    discovery: PartitionDiscovery,
    start: Start,
    /// Whether the job keeps only the last message of each key, which compaction leaves.
    is_by_key: bool,
    /// Each topic's settings, or `None` if Kafka does not show them.
    configs: BTreeMap<Arc<str>, Option<Config>>,
    fetcher: Option<Fetcher>,
    plans_made: usize,
}

fn vanished(loss: &str) -> Error {
    Error::input(format!("the history cannot be read again, since {loss}"))
}

fn replaced(topics: &TopicMetadata) -> Loss {
    let names = Vec::from_iter(topics.topic_ids.keys().cloned()).join(";");
    format!("the topic {names:?} has been deleted and made again, or cut short")
}

/// Whether any offset lies between where the job began and `end`.
fn has_history(end: &Position) -> bool {
    end.offset > end.first_offset.unwrap_or(0)
}

impl SecondReading {
    pub fn connect<T>(source: &Source<T>) -> Result<Self> {
        let kafka = source.kafka.for_reading(&source.topics);
        let discovery = PartitionDiscovery::start(&kafka, source.topics.clone())?;
        let config = |topic: &Arc<str>| {
            Ok((topic.clone(), topic_config(&kafka.settings, &discovery.consumer, topic)?))
        };
        let configs = source.topics.iter().map(config).collect::<Result<_>>()?;
        Ok(Self {
            kafka,
            discovery,
            start: source.start,
            is_by_key: source.states.is_some(),
            configs,
            fetcher: None,
            plans_made: 0,
        })
    }

    /// Says whether the topics still have all the messages up to `until`.
    pub fn history(&self, until: &Positions, spout: &str) -> Result<History> {
        let metadata = self.discovery.latest()?;
        if self.is_replaced(until, &metadata, spout)? {
            return Ok(History::Gone(replaced(&metadata)));
        }
        let mut amount = 0;
        for (partition, end) in until.iter().filter(|(_, end)| has_history(end)) {
            match self.first_offset(partition, end, &metadata)? {
                Ok(first) => amount += (end.offset - first).max(0) as u64,
                Err(loss) => return Ok(History::Gone(loss)),
            }
        }
        Ok(History::Whole { amount, unit: "records" })
    }

    /// Whether the offsets of `until` have lost their meaning. `metadata` must be newer than they.
    fn is_replaced(
        &self,
        until: &Positions,
        metadata: &TopicMetadata,
        spout: &str,
    ) -> Result<bool> {
        let identity = TopicIdentity { spout, positions: until, metadata };
        let is_cut_short = |(partition, end): (&Partition, &Position)| {
            metadata.ranges.get(partition).map_or(0, |range| range.end) < end.offset
        };
        match identity.check_ids().and_then(|()| identity.check_messages(&self.kafka)) {
            Err(error) if error.kind() == ErrorKind::Input => Ok(true),
            checked => checked.map(|()| until.iter().any(is_cut_short)),
        }
    }

    /// Whether the partition's topic is known to have the cleanup `policy`.
    fn cleans_up_by(&self, partition: &Partition, policy: &str) -> bool {
        self.config(partition).is_some_and(|config| config.cleans_up_by(policy))
    }

    fn config(&self, partition: &Partition) -> Option<&Config> {
        self.configs.get(&partition.topic)?.as_ref()
    }

    /// The offset at which the second reading of a partition begins.
    fn first_offset(
        &self,
        partition: &Partition,
        end: &Position,
        metadata: &TopicMetadata,
    ) -> Result<Result<i64, Loss>> {
        let oldest = metadata.ranges.get(partition).map_or(0, |range| range.start);
        if self.cleans_up_by(partition, "compact") {
            if !self.is_by_key {
                return Ok(Err(format!(
                    "the topic {:?} is compacted, so it keeps only the last message of each key",
                    partition.topic
                )));
            }
            if !self.cleans_up_by(partition, "delete") && self.start == Start::Earliest {
                return Ok(Ok(oldest));
            }
        }
        // Release 0.1 and `leister state seek` store no first offset.
        let first = match (end.first_offset, self.start) {
            (Some(first), _) => Some(first),
            (None, Start::Earliest) => Some(0).filter(|_| oldest == 0),
            (None, Start::Time(ms)) if oldest == 0 => {
                let time = Offset::Offset(ms.max(0));
                let found = at_time(&self.discovery.consumer, [partition].into_iter(), time)?;
                Some(found.get(partition).map_or(end.offset, |&found| found.min(end.offset)))
            }
            (None, _) => None,
        };
        let began = match first {
            Some(first) if oldest <= first => return Ok(Ok(first)),
            Some(first) => format!("the job began at {first}"),
            None => "the job's position does not say where the job began".to_owned(),
        };
        Ok(Err(format!("{}, and {began}", self.describe_start(partition, oldest))))
    }

    /// Says where a partition begins, with the time of its `oldest` message if that can be had.
    fn describe_start(&self, partition: &Partition, oldest: i64) -> String {
        let time_ms = self.time_of(partition, oldest).unwrap_or_default();
        let time = time_ms.and_then(|ms| jiff::Timestamp::from_second(ms / 1000).ok());
        let time = time.map(|time| format!(" ({time})")).unwrap_or_default();
        let Partition { topic, number } = partition;
        format!("partition {number} of {topic:?} now begins at offset {oldest}{time}")
    }

    /// The timestamp of the first message from `offset` on.
    fn time_of(&self, partition: &Partition, offset: i64) -> Result<Option<i64>> {
        let mut fetcher = Fetcher::new(&self.kafka, false, SHORT_QUEUE_BYTES)?;
        fetcher.add(&[(partition.clone(), offset)].into())?;
        let reader = fetcher.readers.get_mut(partition).expect("it has been added");
        let asked = Instant::now();
        while !reader.is_at_end && asked.elapsed() < REQUEST_TIMEOUT {
            if let Some(split) = reader.take(&fetcher.consumer, "", partition, i64::MAX, 1)? {
                return Ok(split.messages().find_map(|message| message.timestamp_ms()));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(None)
    }

    /// Plans the next batch.
    pub fn plan(&mut self, plan: &mut Plan, until: &Positions) -> Result<()> {
        let metadata = self.discovery.latest()?;
        let spout = plan.context().name();
        let identity = TopicIdentity { spout, positions: until, metadata: &metadata };
        if identity.check_ids().is_err()
            || (self.plans_made == 0 && self.is_replaced(until, &metadata, spout)?)
        {
            return Err(vanished(&replaced(&metadata)));
        }
        self.plans_made += 1;
        let mut positions = self.complete(plan, until, &metadata)?;
        let splits = self.fetch(plan, &positions, until)?;
        let replaced = replaced_offsets(plan.context());
        for mut split in splits {
            if let Some(offsets) = replaced.get(&split.partition) {
                split.replaced.extend(offsets.range(split.from..split.to));
            }
            let name = split.partition.to_string();
            let position = positions.get_mut(&split.partition).expect("it has a reader");
            split.advance(position);
            self.expect_whole(&split, position, &until[&split.partition])?;
            plan.set_position(&name, position.clone());
            plan.add_split(&name, split);
        }
        for (partition, position) in &positions {
            let backlog = (until[partition].offset - position.offset).max(0);
            plan.add_backlog(&partition.to_string(), backlog as u64);
        }
        Ok(())
    }

    /// The position of the second reading in each partition that has a history. It sets those that
    /// are new.
    fn complete(
        &self,
        plan: &mut Plan,
        until: &Positions,
        metadata: &TopicMetadata,
    ) -> Result<Positions> {
        let mut positions = by_partition(plan.positions());
        positions.retain(|partition, _| until.contains_key(partition));
        for (partition, end) in until {
            let name = partition.to_string();
            plan.expect_partition(&name);
            if has_history(end) && !positions.contains_key(partition) {
                let first = self.first_offset(partition, end, metadata)?;
                let first = first.map_err(|loss| vanished(&loss))?;
                let position = Position {
                    topic_id: end.topic_id,
                    first_offset: Some(first),
                    messages: Some(0),
                    caught_up_ms: self.is_by_key.then(now_ms),
                    ..Position::at(first)
                };
                plan.set_position(&name, position.clone());
                positions.insert(partition.clone(), position);
            }
        }
        Ok(positions)
    }

    /// Waits for the messages that follow `positions`. It gives none only if each partition is at
    /// its end, or is ahead of others.
    fn fetch(
        &mut self,
        plan: &Plan,
        positions: &Positions,
        until: &Positions,
    ) -> Result<Vec<Split>> {
        let end = |partition: &Partition| until.get(partition).map_or(0, |end| end.offset);
        let awaited = positions.iter().find(|(partition, position)| {
            position.offset < end(partition) && !plan.is_ahead(&partition.to_string())
        });
        let Some((awaited, _)) = awaited else { return Ok(Vec::new()) };
        let offsets = offsets_of(positions);
        let queue_bytes = queue_bytes(plan.context().buffer_bytes(), positions.len());
        let kept = self.fetcher.take().filter(|fetcher| fetcher.is_at(&offsets));
        let mut fetcher = kept.map_or_else(|| Fetcher::new(&self.kafka, false, queue_bytes), Ok)?;
        fetcher.add(&fetcher.lacking(&offsets))?;
        let asked = Instant::now();
        while asked.elapsed() < REQUEST_TIMEOUT {
            fetcher.serve()?;
            let splits = fetcher.gather(plan, self.plans_made, end, end).map_err(|error| {
                if error.kind() == ErrorKind::Input {
                    vanished("retention has deleted messages while they were being read")
                } else {
                    error
                }
            })?;
            if !splits.is_empty() {
                self.fetcher = Some(fetcher);
                return Ok(splits);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(Error::unavailable(format!("{awaited} gives no answer")))
    }

    /// Fails if messages that matter have gone from before `position`, which follows `split`.
    fn expect_whole(&self, split: &Split, position: &Position, end: &Position) -> Result<()> {
        let partition = &split.partition;
        let counts = end.messages.zip(position.messages);
        if let Some((before, now)) = counts.filter(|(before, now)| now < before)
            && position.offset == end.offset
            && !self.is_by_key
        {
            return Err(vanished(&format!(
                "{partition} has only {now} of the {before} messages that the job read"
            )));
        }
        // Only a tombstone that compaction meets after the reading has begun can delete a message
        // that the reading has had.
        let retention_ms = self.config(partition).and_then(|own| own.number("delete.retention.ms"));
        let retention_ms = retention_ms.unwrap_or(USUAL_RETENTION_MS).max(MIN_RUNNING_RETENTION_MS);
        let is_overdue = |began_ms: u64| now_ms().saturating_sub(began_ms) > retention_ms;
        let has_gap = (split.to - split.from) as u64 > split.count;
        if has_gap
            && self.cleans_up_by(partition, "compact")
            && position.caught_up_ms.is_some_and(is_overdue)
        {
            return Err(vanished(&format!(
                "reading {partition} has taken longer than its delete.retention.ms, so tombstones \
                 may have gone unread"
            )));
        }
        Ok(())
    }
}
