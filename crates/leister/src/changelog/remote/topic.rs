//! A bucket in a compacted Kafka topic.
//!
//! An object is a record in partition 0, with its name as the key. A large one has its bytes in
//! further records of partition 1, so that a start need not read them. One transaction writes them
//! all, and tombstones remove them.
//!
//! Kafka has no conditional write. In its place a writer fences all others by their common
//! transactional id, and then looks whether the name is free.
//!
//! Savepoints are written without transactions, since an open one would hide the job's later commits
//! from whoever takes over.

use super::bucket::Bucket;
use super::piece::PIECES;
use super::rows::SNAPSHOTS;
use crate::codec::value::{self, Blob};
use crate::error::{Error, Result};
use crate::kafka::{Consumer, PATIENCE, Producer, Reports, Settings, explain};
use crate::sync::lock;
use bytes::Bytes;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::producer::BaseRecord;
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// Brokers take records of up to 1 MB unless they are told otherwise.
const CHUNK_BYTES: usize = 512 << 10;
/// The partition of the large objects' bytes.
const CHUNKS: i32 = 1;
const INLINE_BYTES: usize = 16 << 10;
const REMOVALS: usize = 1000;

#[derive(Clone, Serialize, Deserialize)]
enum Object {
    Inline(Blob),
    /// Its records have the keys `NAME#0` and so on, and none is before the offset `from`.
    Chunked {
        bytes: u64,
        from: i64,
    },
}

pub(super) struct Topic {
    settings: Settings,
    name: String,
    inner: Mutex<Inner>,
}

struct Inner {
    index: Reader,
    chunks: Reader,
    objects: BTreeMap<String, Object>,
    /// For the log, and for savepoints, which must not fence a job.
    producers: [Option<Producer>; 2],
}

struct Reader {
    consumer: Consumer,
    partition: i32,
    /// Where it goes on, if it is fetching.
    next: Option<i64>,
    /// How far the index has been read.
    read: i64,
}

/// The admin client has a thread of its own, which completes its futures.
fn finish<T>(future: impl Future<Output = T>) -> T {
    let mut future = std::pin::pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(value) => return value,
            Poll::Pending => std::thread::sleep(Duration::from_millis(2)),
        }
    }
}

fn is_log(name: &str) -> bool {
    [PIECES, SNAPSHOTS].contains(&name.split('/').next().unwrap_or_default())
}

/// Sends two sets of records, so that the second is never seen without the first.
fn in_turn(
    producer: &Producer,
    name: &str,
    first: impl FnOnce() -> Result<()>,
    second: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if is_log(name) {
        return producer.transaction(|| first().and_then(|()| second()));
    }
    first().and_then(|()| producer.flush())?;
    second().and_then(|()| producer.flush())
}

fn partition_count(consumer: &Consumer, name: &str) -> Result<usize> {
    let found =
        consumer.fetch_metadata(Some(name), PATIENCE).map_err(|it| explain(consumer, &it))?;
    match found.topics().first().map(|topic| (topic.error().map(Code::from), topic.partitions())) {
        Some((None, partitions)) => Ok(partitions.len()),
        Some((Some(code), _)) if code != Code::UnknownTopicOrPartition => {
            Err(explain(consumer, &KafkaError::MetadataFetch(code)))
        }
        _ => Ok(0),
    }
}

impl Topic {
    pub fn open(
        servers: &str,
        name: &str,
        given: Vec<(String, String)>,
        create: bool,
    ) -> Result<Self> {
        let mut settings = Settings::new(servers)?;
        given.iter().try_for_each(|(key, value)| settings.set(key, value))?;
        // A replica that is near may be behind.
        settings.set("client.rack", "")?;
        let consumer = || settings.consumer(&format!("leister-changelog-{name}"), false, 16 << 20);
        let (index, admin) = (consumer()?, settings.client::<AdminClient<Reports>>(&[], &[])?);
        let options = AdminOptions::new().request_timeout(Some(PATIENCE));
        let (mut count, started) = (partition_count(&index, name)?, Instant::now());
        if count == 0 && create {
            let topic = NewTopic::new(name, 2, TopicReplication::Fixed(-1));
            // The segment that is being written is never compacted.
            let topic = topic.set("cleanup.policy", "compact").set("segment.bytes", "67108864");
            let made = finish(admin.create_topics([&topic], &options));
            match made.map_err(|error| explain(&index, &error))?.pop() {
                Some(Err((_, code))) if code != Code::TopicAlreadyExists => {
                    return Err(Error::usage(format!(
                        "cannot create the topic ({code}); create it with 2 partitions and \
                         cleanup.policy=compact"
                    )));
                }
                _ => {}
            }
            while count == 0 && started.elapsed() < PATIENCE {
                count = partition_count(&index, name).unwrap_or(0);
            }
        }
        match count {
            0 => return Err(Error::usage("there is no such topic")),
            1 => return Err(Error::usage("the topic has one partition; give it 2")),
            _ => {}
        }
        // A login may lack the right to look, and the pieces that expire are then found missing.
        let described = finish(admin.describe_configs([&ResourceSpecifier::Topic(name)], &options));
        let policy = described
            .into_iter()
            .flatten()
            .flatten()
            .find_map(|it| it.get("cleanup.policy")?.value.clone());
        if let Some(policy) = policy.filter(|policy| policy != "compact") {
            return Err(Error::usage(format!(
                "the topic has cleanup.policy={policy}, so Kafka would delete state; set it to compact"
            )));
        }
        let reader = |consumer, partition| Reader { consumer, partition, next: None, read: 0 };
        let (index, producers) = (reader(index, 0), [None, None]);
        let inner = Inner {
            index,
            chunks: reader(consumer()?, CHUNKS),
            objects: BTreeMap::new(),
            producers,
        };
        Ok(Self { settings, name: name.to_owned(), inner: Mutex::new(inner) })
    }

    /// Reads the index up to its last committed record.
    fn refresh(&self, Inner { index, objects, .. }: &mut Inner) -> Result<()> {
        let (start, end) = index.bounds(&self.name)?;
        if index.read >= end {
            return Ok(());
        }
        let mut take = |record: &BorrowedMessage| {
            let name = record.key().and_then(|key| str::from_utf8(key).ok()).unwrap_or_default();
            match record.payload().map(value::decode) {
                _ if name.contains('#') => {}
                Some(Ok(object)) => _ = objects.insert(name.to_owned(), object),
                // What is there then fails its checksum.
                Some(Err(_)) => _ = objects.insert(name.to_owned(), Object::Inline(Blob::new())),
                None => _ = objects.remove(name),
            }
            Ok(record.offset() + 1 < end)
        };
        index.scan(&self.name, index.read.max(start), &mut take)?;
        // A broker that has only just begun to lead can report an earlier end to a fetch. It gives
        // no bounds until it has caught up.
        if index.position().is_none_or(|position| position < end) {
            index.bounds(&self.name).and_then(|_| index.stop())?;
            index.scan(&self.name, index.read.max(start), &mut take)?;
        }
        index.read = end;
        index.stop()
    }

    /// Runs `write` with the producer for `name`, unless that name is taken and must be `free`.
    fn write(
        &self,
        name: &str,
        free: bool,
        write: impl FnOnce(&Producer, &mut Inner) -> Result<()>,
    ) -> Result<bool> {
        let (inner, is_log) = (&mut *lock(&self.inner), is_log(name));
        let is_taken = |inner: &Inner| free && inner.objects.contains_key(name);
        let producer = match inner.producers[usize::from(is_log)].take() {
            Some(producer) => producer,
            None => {
                // A writer that has been fenced finds that out here, and leaves the new one alone.
                self.refresh(inner)?;
                if is_taken(inner) {
                    return Ok(false);
                }
                let producer = match is_log {
                    true => self.settings.producer(&format!("leister-changelog-{}", self.name))?,
                    false => self.settings.plain_producer()?,
                };
                self.refresh(inner).map(|()| producer)?
            }
        };
        let is_written = !is_taken(inner);
        if is_written {
            write(&producer, inner)?;
        }
        inner.producers[usize::from(is_log)] = Some(producer);
        Ok(is_written)
    }

    fn send(
        &self,
        producer: &Producer,
        partition: i32,
        key: &str,
        value: Option<&[u8]>,
    ) -> Result<()> {
        let record = BaseRecord::to(&self.name).partition(partition).key(key.as_bytes());
        producer.send(BaseRecord { payload: value, ..record })
    }
}

impl Reader {
    fn bounds(&self, topic: &str) -> Result<(i64, i64)> {
        let bounds = self.consumer.fetch_watermarks(topic, self.partition, PATIENCE);
        bounds.map_err(|error| explain(&self.consumer, &error))
    }

    fn position(&self) -> Option<i64> {
        self.consumer.position().ok()?.elements().first()?.offset().to_raw()
    }

    fn stop(&mut self) -> Result<()> {
        self.next = None;
        self.consumer.unassign().map_err(|error| explain(&self.consumer, &error))
    }

    /// Gives `take` records from `from` on, until it returns false or they end.
    fn scan(
        &mut self,
        topic: &str,
        from: i64,
        mut take: impl FnMut(&BorrowedMessage) -> Result<bool>,
    ) -> Result<()> {
        /// Reading past a few records costs less than fetching anew.
        const NEAR: i64 = 16;
        let failed = |error| explain(&self.consumer, &error);
        let is_going_on = self.next.take().is_some_and(|next| (next..next + NEAR).contains(&from));
        if !is_going_on {
            let mut list = TopicPartitionList::new();
            list.add_partition_offset(topic, self.partition, Offset::Offset(from))
                .map_err(failed)?;
            self.consumer.assign(&list).map_err(failed)?;
        }
        let mut heard = Instant::now();
        while heard.elapsed() < PATIENCE {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(record)) if record.offset() >= from && !take(&record)? => {
                    self.next = Some(record.offset() + 1);
                    return Ok(());
                }
                Some(Ok(_)) => heard = Instant::now(),
                // It may have been fetched before what is wanted was written.
                Some(Err(KafkaError::PartitionEOF(_))) if is_going_on => break,
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(()),
                Some(Err(error @ KafkaError::MessageConsumption(Code::AutoOffsetReset))) => {
                    return Err(Error::state(format!(
                        "records have been deleted from the topic ({error})"
                    )));
                }
                // After some of these, such as a failed checksum, the client would skip records.
                Some(Err(error)) => return Err(failed(error)),
                None => {}
            }
        }
        match is_going_on {
            true => self.scan(topic, from, take),
            false => Err(failed(KafkaError::MessageConsumption(Code::OperationTimedOut))),
        }
    }
}

impl Object {
    fn bytes(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Chunked { bytes, .. } => *bytes,
        }
    }

    fn chunk_keys(&self, name: &str) -> impl Iterator<Item = String> {
        let count = match self {
            Self::Inline(_) => 0,
            Self::Chunked { bytes, .. } => bytes.div_ceil(CHUNK_BYTES as u64),
        };
        (0..count).map(move |number| format!("{name}#{number}"))
    }
}

impl Bucket for Topic {
    fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
        self.write(name, true, |producer, inner| {
            let object = match bytes.len() {
                ..=INLINE_BYTES => Object::Inline(bytes.to_vec().into()),
                size => {
                    Object::Chunked { bytes: size as u64, from: inner.chunks.bounds(&self.name)?.1 }
                }
            };
            let chunks = || {
                let mut all = object.chunk_keys(name).zip(bytes.chunks(CHUNK_BYTES));
                all.try_for_each(|(key, chunk)| self.send(producer, CHUNKS, &key, Some(chunk)))
            };
            let index = || self.send(producer, 0, name, Some(&value::encode(&object)?));
            in_turn(producer, name, chunks, index)?;
            inner.objects.insert(name.to_owned(), object);
            Ok(())
        })
    }

    fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let inner = &mut *lock(&self.inner);
        if !inner.objects.contains_key(name) {
            self.refresh(inner)?;
        }
        let (object, from) = match inner.objects.get(name) {
            None => return Ok(None),
            Some(Object::Inline(bytes)) => return Ok(Some(bytes.to_vec().into())),
            Some(object @ Object::Chunked { from, .. }) => (object, *from),
        };
        let (mut keys, mut bytes) = (object.chunk_keys(name).peekable(), Vec::new());
        let started = Instant::now();
        // The two partitions learn of a commit one after the other.
        while keys.peek().is_some() && started.elapsed() < PATIENCE {
            inner.chunks.scan(&self.name, from, |record| {
                if keys.next_if(|key| record.key() == Some(key.as_bytes())).is_some() {
                    bytes.extend_from_slice(record.payload().unwrap_or_default());
                }
                Ok(keys.peek().is_some())
            })?;
        }
        Ok(Some(bytes.into()))
    }

    fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
        let (inner, prefix) = (&mut *lock(&self.inner), format!("{folder}/"));
        self.refresh(inner)?;
        let own = inner.objects.iter().filter(|(name, _)| name.starts_with(&prefix));
        Ok(own.map(|(name, object)| (name.clone(), object.bytes())).collect())
    }

    fn remove(&self, names: &[String]) -> Result<()> {
        names.chunks(REMOVALS).try_for_each(|names| {
            let remove = |producer: &Producer, Inner { objects, .. }: &mut Inner| {
                let index = || names.iter().try_for_each(|name| self.send(producer, 0, name, None));
                let chunks = || {
                    let all =
                        names.iter().filter_map(|name| Some(objects.get(name)?.chunk_keys(name)));
                    all.flatten().try_for_each(|key| self.send(producer, CHUNKS, &key, None))
                };
                in_turn(producer, &names[0], index, chunks)?;
                names.iter().for_each(|name| drop(objects.remove(name)));
                Ok(())
            };
            self.write(&names[0], false, remove).map(drop)
        })
    }

    fn has_one_writer(&self) -> bool {
        true
    }

    fn lanes(&self) -> usize {
        1
    }
}
