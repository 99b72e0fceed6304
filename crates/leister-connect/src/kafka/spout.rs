//! The spout: its options, and the reading of the splits that the [`Planner`] plans.

use super::cluster::Kafka;
use super::dead_letter;
use super::fetcher::{Fetcher, POLL_INTERVAL, SHORT_QUEUE_BYTES};
use super::history::SecondReading;
use super::message::Message;
use super::planner::Planner;
use super::position::{Position, by_partition};
use super::reconcile::TypedStates;
use super::source::{End, Source, Start};
use super::split::Split;
use super::topic::check_topic;
use leister::kafka::REQUEST_TIMEOUT;
use leister::spout::{DeadLetter, History, Origin, Plan, Replay, Spout, SpoutContext};
use leister::{BatchInfo, Emitter, Error, ErrorKind, Key, Record, Result};
use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

type Decode<T> = Box<dyn Fn(&[Message], &mut Emitter<T>) -> Result<()> + Send + Sync>;

/// Reads a topic. The tools show and set a position as the next offset, an `i64`, under the name
/// `TOPIC-NUMBER`.
///
/// Without `--follow` it stops at the offsets that the partitions had when the run began.
#[must_use]
pub struct KafkaSpout<T> {
    source: Source<T>,
    decode: Decode<T>,
    replay: Replay,
    planner: Mutex<Option<Planner>>,
    second_reading: Mutex<Option<SecondReading>>,
    /// Fetches the messages of replayed splits.
    refetcher: Mutex<Option<Fetcher>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Kafka {
    /// Reads the committed messages of a topic. An [`Error::input`] from `decode` is a bad record.
    pub fn spout<T>(
        &self,
        topic: &str,
        decode: impl Fn(&Message) -> Result<T> + Send + Sync + 'static,
    ) -> KafkaSpout<T> {
        self.batch_spout(topic, move |messages, out| {
            for message in messages {
                match decode(message) {
                    Ok(record) => out.emit(record),
                    Err(error) => out.reject(error),
                }
            }
            Ok(())
        })
    }

    /// As [`spout`](Self::spout), with a `decode` that takes many messages of one partition at once.
    /// It must emit, skip or reject each, in order.
    pub fn batch_spout<T>(
        &self,
        topic: &str,
        decode: impl Fn(&[Message], &mut Emitter<T>) -> Result<()> + Send + Sync + 'static,
    ) -> KafkaSpout<T> {
        let source = Source {
            kafka: self.clone(),
            topics: vec![topic.into()],
            start: Start::Earliest,
            end: End::Unbounded,
            takes_tombstones: false,
            states: None,
            mirror: Default::default(),
        };
        KafkaSpout {
            source,
            decode: Box::new(decode),
            replay: Replay::Transactional,
            planner: Mutex::default(),
            second_reading: Mutex::default(),
            refetcher: Mutex::default(),
        }
    }
}

impl<T> KafkaSpout<T> {
    /// Reads another topic too.
    pub fn and_topic(mut self, topic: &str) -> Self {
        self.source.topics.push(topic.into());
        self.source.topics.sort();
        self.source.topics.dedup();
        self
    }

    /// Copies the committed positions to a consumer group each second, for lag monitors. The spout
    /// never joins the group, which must have no other members.
    pub fn group(mut self, group: &str) -> Self {
        self.source.kafka.settings.set_group(group);
        self
    }

    /// Sets where a new job starts.
    pub fn start(mut self, start: Start) -> Self {
        self.source.start = start;
        self
    }

    /// Stops at the offsets that the partitions have when the run begins, even under `--follow`.
    pub fn bounded(mut self) -> Self {
        self.source.end = End::Latest;
        self
    }

    /// As [`bounded`](Self::bounded), or at the first message with this timestamp or a later one.
    pub fn until_ms(mut self, timestamp_ms: i64) -> Self {
        self.source.end = End::Time(timestamp_ms);
        self
    }

    /// Lets every replay take other messages than its first attempt did. Otherwise a batch is
    /// planned anew only if compaction has changed it.
    pub fn opaque(self) -> Self {
        Self { replay: Replay::Opaque, ..self }
    }

    /// Decodes the messages that have no value too. Otherwise they are skipped and counted.
    ///
    /// Kafka drops a compacted topic's tombstones after `delete.retention.ms`. A job that may have
    /// missed one stops, unless it can [reconcile](Self::reconcile) its state.
    pub fn with_tombstones(mut self) -> Self {
        self.source.takes_tombstones = true;
        self
    }

    /// As [`with_tombstones`](Self::with_tombstones), and makes up for those that Kafka has dropped
    /// unread.
    ///
    /// `states` name the job's states that have rows for the topic's keys, and for no others. `key`
    /// gives the key that a message has in those states. When a tombstone may have been missed, the
    /// spout searches the topic, and emits `deletion` of each key that is no longer there.
    pub fn reconcile<K: Key>(
        self,
        states: &[&str],
        key: impl Fn(&Message) -> Option<K> + Send + Sync + 'static,
        deletion: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Self
    where
        T: 'static,
    {
        self.try_reconcile(states, move |message| Ok(key(message)), deletion)
    }

    /// As [`reconcile`](Self::reconcile), with a `key` that can fail, such as one that asks a schema
    /// registry. The search then starts again, and deletes nothing meanwhile.
    pub fn try_reconcile<K: Key>(
        mut self,
        states: &[&str],
        key: impl Fn(&Message) -> Result<Option<K>> + Send + Sync + 'static,
        deletion: impl Fn(K) -> T + Send + Sync + 'static,
    ) -> Self
    where
        T: 'static,
    {
        let names = states.iter().map(|&name| name.to_owned()).collect();
        let states = TypedStates { names, key_of: Box::new(key), deletion: Box::new(deletion) };
        self.source.states = Some(Box::new(states));
        self.with_tombstones()
    }

    /// Fetches a replayed split's messages again. Fails if they are not the same as before.
    fn refetch(&self, Split { partition, from, to, count, last, .. }: &Split) -> Result<Vec<u8>> {
        let kept = &mut *lock(&self.refetcher);
        let goes_on = |fetcher: &Fetcher| {
            fetcher.readers.get(partition).is_none_or(|reader| reader.next == *from)
        };
        let new = || {
            Fetcher::new(
                &self.source.kafka.for_reading(&self.source.topics),
                false,
                SHORT_QUEUE_BYTES,
            )
        };
        let mut fetcher = kept.take().filter(goes_on).map_or_else(new, Ok)?;
        if !fetcher.readers.contains_key(partition) {
            fetcher.add(&[(partition.clone(), *from)].into())?;
        }
        let mut messages = Vec::new();
        let mut found = 0;
        let mut heard = Instant::now();
        let mut found_last = None;
        let reader = fetcher.readers.get_mut(partition).expect("it has been added");
        while found < *count && reader.next < *to && !reader.is_at_end {
            // The spout's name is not needed, since the error below replaces that for an offset
            // which has gone.
            match reader.take(&fetcher.consumer, "", partition, *to, count - found) {
                Ok(Some(split)) => {
                    found_last = split.last.or(found_last);
                    messages.extend(split.messages.into_inner().unwrap_or_default());
                    found += split.count;
                    heard = Instant::now();
                }
                Ok(None) if heard.elapsed() < REQUEST_TIMEOUT => std::thread::sleep(POLL_INTERVAL),
                Ok(None) => return Err(Error::unavailable(format!("{partition} gives no answer"))),
                Err(error) if error.kind() == ErrorKind::Input => break,
                Err(error) => return Err(error),
            }
        }
        if found != *count || last.is_some_and(|last| found_last != Some(last)) {
            return Err(Error::stale_input(format!(
                "offsets {from} to {to} of {partition} no longer hold the {count} messages that they \
                 did; if the topic is compacted, use an opaque state in place of a transactional one"
            )));
        }
        // There is no message in what is left of the split.
        reader.next = *to;
        *kept = Some(fetcher);
        Ok(messages)
    }
}

impl<T: Record> Spout for KafkaSpout<T> {
    type Record = T;
    type Position = Position;
    type Split = Split;

    fn replay(&self) -> Replay {
        self.replay
    }

    fn open(&self, _: &SpoutContext) -> Result<()> {
        self.close();
        if self.source.start == Start::Group && !self.source.kafka.has_group() {
            return Err(Error::usage("to start at a consumer group's offsets, name the group"));
        }
        self.source.topics.iter().try_for_each(|topic| check_topic(topic))
    }

    fn plan(&self, plan: &mut Plan<Position, Split>) -> Result<()> {
        *lock(&self.second_reading) = None;
        let planner = &mut *lock(&self.planner);
        let planned = match planner {
            Some(planner) => planner.plan(&self.source, plan),
            None => Planner::begin(&self.source, plan.context().follow())
                .and_then(|new| planner.insert(new).plan(&self.source, plan)),
        };
        planned.map_err(|error| self.source.kafka.annotate(error))
    }

    fn read(&self, split: &Split, out: &mut Emitter<T>, _: &BatchInfo) -> Result<()> {
        if split.messages.get().is_none() && split.count > 0 {
            let messages = split.sent.clone().map_or_else(|| self.refetch(split), Ok)?;
            split.messages.get_or_init(|| messages);
        }
        let is_skipped = |message: &Message| {
            (message.value().is_none() && !self.source.takes_tombstones)
                || split.replaced.contains(&message.offset())
        };
        let is_decoded = |message: &Message| !is_skipped(message) && message.expect_whole().is_ok();
        let messages = Vec::from_iter(split.messages());
        for run in messages.chunk_by(|first, second| is_decoded(first) && is_decoded(second)) {
            if is_skipped(&run[0]) {
                out.skip();
            } else if let Err(error) = run[0].expect_whole() {
                out.reject(error);
            } else {
                (self.decode)(run, out)?;
            }
        }
        if let Some(states) = &self.source.states {
            for key in &split.deleted_keys {
                out.emit(states.deletion(key)?);
            }
        }
        Ok(())
    }

    fn portable(&self, split: &Split) -> Option<Split> {
        let mut copy = split.clone();
        copy.sent = copy.messages.take();
        Some(copy)
    }

    fn location(&self) -> String {
        format!("the Kafka topic {}", self.source.topics.join(";"))
    }

    fn trace(&self, split: &Split, numbers: &[usize]) -> Vec<Origin> {
        let messages = Vec::from_iter(split.messages());
        let origin = |message: &Message| dead_letter::origin(&split.partition, message);
        // In a cluster, another member may have read them.
        let Split { partition, from, to, .. } = split;
        let somewhere = || {
            if split.deleted_keys.is_empty() {
                Origin::at(format_args!("{partition}, an offset from {from} to {}", to - 1))
            } else {
                Origin::at(format_args!("{}, a tombstone that Kafka has dropped", partition.topic))
            }
        };
        numbers.iter().map(|&number| messages.get(number).map_or_else(somewhere, origin)).collect()
    }

    fn takes_dead_letters(&self) -> bool {
        true
    }

    fn split_of(&self, letter: DeadLetter, _: &BTreeMap<String, Position>) -> Result<Split> {
        dead_letter::split_of(letter)
    }

    fn can_rewind(
        &self,
        then: &BTreeMap<String, Position>,
        now: &BTreeMap<String, Position>,
    ) -> bool {
        if then == now {
            // "The latest" would be another offset the second time.
            return !then.is_empty() || self.source.start != Start::Latest;
        }
        let answer = match &mut *lock(&self.planner) {
            Some(planner) => planner.can_rewind(&self.source, then, now),
            None => Planner::begin(&self.source, false)
                .and_then(|mut planner| planner.can_rewind(&self.source, then, now)),
        };
        answer.unwrap_or(false)
    }

    fn history(
        &self,
        positions: &BTreeMap<String, Position>,
        context: &SpoutContext,
    ) -> Result<History> {
        SecondReading::connect(&self.source)
            .and_then(|reading| reading.history(&by_partition(positions), context.name()))
            .map_err(|error| self.source.kafka.annotate(error))
    }

    fn plan_again(
        &self,
        plan: &mut Plan<Position, Split>,
        until: &BTreeMap<String, Position>,
    ) -> Result<()> {
        let kept = &mut *lock(&self.second_reading);
        // One that fails is dropped, so that the next plan looks at the topics anew.
        let planned = kept
            .take()
            .map_or_else(|| SecondReading::connect(&self.source), Ok)
            .and_then(|mut reading| reading.plan(plan, &by_partition(until)).map(|()| reading));
        *kept = Some(planned.map_err(|error| self.source.kafka.annotate(error))?);
        Ok(())
    }

    fn committed(&self, split: &Split) -> Result<()> {
        self.source.mirror.store(&split.partition, split.to);
        Ok(())
    }

    fn close(&self) {
        *lock(&self.planner) = None;
        *lock(&self.second_reading) = None;
        *lock(&self.refetcher) = None;
    }
}

impl<T> fmt::Debug for KafkaSpout<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaSpout").field(&self.source.kafka).field(&self.source.topics).finish()
    }
}
