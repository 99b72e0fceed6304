//! A thread that keeps asking which partitions there are, and where they start and end.

use super::{Kafka, lock};
use leister::internal::kafka::{Consumer, PATIENCE, explain};
use leister::{Error, ErrorKind, Result};
use rdkafka::consumer::Consumer as _;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const PAUSE: Duration = Duration::from_secs(1);

/// It prints as the name of its position.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Partition {
    pub topic: Arc<str>,
    pub number: i32,
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.number)
    }
}

pub(super) type Offsets = BTreeMap<Partition, i64>;
/// Each ends before its first open transaction.
pub(super) type Extents = BTreeMap<Partition, Range<i64>>;

pub(super) fn list<'a>(
    offsets: impl Iterator<Item = (&'a Partition, Offset)>,
) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (Partition { topic, number }, offset) in offsets {
        list.add_partition_offset(topic, *number, offset).map_err(Error::failed)?;
    }
    Ok(list)
}

/// Those of a broker's answer that are plain numbers.
pub(super) fn offsets(
    consumer: &Consumer,
    answer: Result<TopicPartitionList, KafkaError>,
) -> Result<Offsets> {
    let mut all = Offsets::new();
    for element in answer.map_err(|error| explain(consumer, &error))?.elements() {
        element.error().map_err(|error| explain(consumer, &error))?;
        if let Offset::Offset(offset) = element.offset() {
            all.insert(
                Partition { topic: element.topic().into(), number: element.partition() },
                offset,
            );
        }
    }
    Ok(all)
}

pub(super) fn partitions(consumer: &Consumer, topic: &Arc<str>) -> Result<Vec<Partition>> {
    let found =
        consumer.fetch_metadata(Some(topic), PATIENCE).map_err(|it| explain(consumer, &it))?;
    let mut all = Vec::new();
    for own in found.topics() {
        match own.error().map(Code::from) {
            Some(Code::UnknownTopicOrPartition) => {
                return Err(Error::usage(format!(
                    "there is no topic {topic:?}; create it, or check its name"
                )));
            }
            Some(code) => return Err(explain(consumer, &KafkaError::MetadataFetch(code))),
            None => all.extend(
                own.partitions()
                    .iter()
                    .map(|it| Partition { topic: topic.clone(), number: it.id() }),
            ),
        }
    }
    Ok(all)
}

pub(super) struct Scout {
    pub consumer: Arc<Consumer>,
    latest: Arc<Mutex<Result<Arc<Extents>>>>,
    /// The thread ends when this is dropped.
    _alive: Sender<()>,
}

/// The first offset at or after a time, where there is one. Two special times give the extents.
pub(super) fn at_time<'a>(
    consumer: &Consumer,
    partitions: impl Iterator<Item = &'a Partition>,
    time: Offset,
) -> Result<Offsets> {
    let question = list(partitions.map(|partition| (partition, time)))?;
    offsets(consumer, consumer.offsets_for_times(question, PATIENCE))
}

fn look(consumer: &Consumer, topics: &[Arc<str>]) -> Result<Arc<Extents>> {
    let all = topics
        .iter()
        .map(|topic| partitions(consumer, topic))
        .collect::<Result<Vec<_>>>()?
        .concat();
    let starts = at_time(consumer, all.iter(), Offset::Beginning)?;
    let ends = at_time(consumer, all.iter(), Offset::End)?;
    let extent = |partition: Partition| match starts.get(&partition).zip(ends.get(&partition)) {
        Some((&start, &end)) => Ok((partition, start..end)),
        None => Err(Error::unavailable(format!("{partition} has no leader"))),
    };
    all.into_iter().map(extent).collect::<Result<_>>().map(Arc::new)
}

impl Scout {
    /// Returns once it has looked for the first time.
    pub fn start(kafka: &Kafka, group: &str, topics: Vec<Arc<str>>) -> Result<Self> {
        let consumer = Arc::new(kafka.0.consumer(group, false, 1 << 20)?);
        let latest = Arc::new(Mutex::new(Ok(look(&consumer, &topics)?)));
        let ((_alive, ended), own) = (mpsc::channel(), (consumer.clone(), latest.clone()));
        std::thread::Builder::new().name("leister-kafka".into()).spawn(move || {
            let mut last_found = Instant::now();
            while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                while own.0.poll(Duration::from_millis(5)).is_some() {}
                // A broker that is starting may not know yet of a topic that exists.
                *lock(&own.1) = match look(&own.0, &topics) {
                    Err(error) if error.kind() == ErrorKind::Unavailable => {
                        last_found = Instant::now();
                        Err(error)
                    }
                    Err(error) if last_found.elapsed() < 3 * PATIENCE => {
                        Err(Error::unavailable(error))
                    }
                    found => found.inspect(|_| last_found = Instant::now()),
                };
            }
        })?;
        Ok(Self { consumer, latest, _alive })
    }

    pub fn latest(&self) -> Result<Arc<Extents>> {
        lock(&self.latest).clone()
    }
}
