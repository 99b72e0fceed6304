//! The sink.
//!
//! A batch's messages are part of the sink's position, so they commit with the job. Then they go to
//! Kafka in one transaction, which also sets the batch's number as the offset of a consumer group of
//! the sink's own. After a crash that offset says whether this has happened. No transaction is open
//! across the job's commit, so none that expires can take output with it.

use super::scout::{Partition, list, offsets, partitions};
use super::{Kafka, Message, Outgoing, check_topic, lock};
use leister::internal::kafka::{PATIENCE, Producer};
use leister::sink::{Sink, SinkContext};
use leister::{Error, Result};
use rdkafka::Offset;
use rdkafka::consumer::{Consumer as _, ConsumerGroupMetadata};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::fmt;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Kafka forgets a group's offsets after a week, and older versions after a day.
const SURELY_REMEMBERED: Duration = Duration::from_secs(23 * 3600);

type Encode<T> = Box<dyn Fn(&T, &mut Outgoing) -> Result<()> + Send + Sync>;

/// Writes to a topic, exactly once for consumers with `isolation.level=read_committed`.
#[must_use]
pub struct KafkaSink<T> {
    kafka: Kafka,
    topic: Arc<str>,
    encode: Encode<T>,
    prefix: String,
    resends_unknown: Option<bool>,
    session: Mutex<Option<Session>>,
}

/// The last batch that had messages.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    /// The transactional id, and the name of the group.
    id: String,
    number: i64,
    /// Random. It tells this batch from the one with its number that a copy of the job has made.
    tag: String,
    /// When it was committed, in seconds since 1970.
    time: u64,
    /// Until Kafka is known to have them.
    messages: ByteBuf,
}

struct Session {
    id: String,
    producer: Arc<Producer>,
    group: Arc<ConsumerGroupMetadata>,
    /// The last batch that Kafka has, if it remembers any.
    written: Option<i64>,
    written_tag: String,
}

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

impl Session {
    fn is_ahead_of(&self, position: &Position) -> bool {
        // Not every broker keeps the tag.
        let is_other = !self.written_tag.is_empty() && self.written_tag != position.tag;
        self.written.is_some_and(|it| it > position.number || (it == position.number && is_other))
    }
}

impl Position {
    /// Whether Kafka lacks its messages, or `None` if nobody can tell any more.
    fn is_unsent(&self, written: Option<i64>, now: u64) -> Option<bool> {
        match written {
            Some(written) => Some(written < self.number),
            None => (now.saturating_sub(self.time) < SURELY_REMEMBERED.as_secs()).then_some(true),
        }
    }
}

impl<T> KafkaSink<T> {
    pub(super) fn new(kafka: Kafka, topic: &str, encode: Encode<T>) -> Self {
        let (topic, prefix) = (topic.into(), "leister-sink".into());
        Self { kafka, topic, encode, prefix, resends_unknown: None, session: Mutex::default() }
    }

    /// Sets how its transactional id and its consumer group start, for Kafka's access rules. The
    /// default is `leister-sink`. A job keeps the id that it first had.
    pub fn id_prefix(self, prefix: &str) -> Self {
        Self { prefix: prefix.to_owned(), ..self }
    }

    /// Settles one case in which the job otherwise stops and asks: it crashed just after a commit,
    /// and stayed down until Kafka had forgotten whether that batch arrived.
    pub fn resend_unknown(self, resend: bool) -> Self {
        Self { resends_unknown: Some(resend), ..self }
    }

    fn marked(&self) -> Partition {
        Partition { topic: self.topic.clone(), number: 0 }
    }

    fn connect(&self, id: &str) -> Result<Session> {
        let (producer, consumer) =
            (self.kafka.0.producer(id)?, self.kafka.0.consumer(id, false, 1 << 20)?);
        // This creates the topic, if the brokers do that for producers, which takes them a moment.
        producer.check(producer.0.client().fetch_metadata(Some(&self.topic), PATIENCE))?;
        let asked = Instant::now();
        while let Err(error) = partitions(&consumer, &self.topic) {
            if asked.elapsed() > PATIENCE / 3 {
                return Err(error);
            }
            std::thread::sleep(PATIENCE / 100);
        }
        let question = list([(&self.marked(), Offset::Invalid)].into_iter())?;
        let answer = consumer.committed_offsets(question, PATIENCE);
        let marks = answer.iter().flat_map(|it| it.elements());
        let written_tag = String::from_iter(marks.map(|mark| mark.metadata().to_owned()));
        let written = offsets(&consumer, answer)?.into_values().next();
        let group =
            consumer.group_metadata().ok_or_else(|| Error::failed("the consumer has no group"))?;
        let (producer, group) = (Arc::new(producer), Arc::new(group));
        Ok(Session { id: id.to_owned(), producer, group, written, written_tag })
    }

    /// After any failure, the next call connects anew and asks Kafka what it has.
    fn with_session(
        &self,
        position: &Position,
        work: impl FnOnce(&mut Session) -> Result<()>,
    ) -> Result<()> {
        let kept = &mut *lock(&self.session);
        let session = kept
            .take()
            .filter(|it| it.id == position.id)
            .map_or_else(|| self.connect(&position.id), Ok);
        let done = session.and_then(|mut session| match session.is_ahead_of(position) {
            true => Err(Error::usage(format!(
                "the topic {:?} is ahead of the job's state, so another copy of the job has written \
                 to it; use the newer state, or to write that output again, rename the sink and pass --drop-state",
                self.topic
            ))),
            false => work(&mut session).map(|()| *kept = Some(session)),
        });
        done.map_err(|error| self.kafka.place(error))
    }

    fn send(&self, Session { producer, group, .. }: &Session, position: &Position) -> Result<()> {
        producer.transaction(|| {
            for message in Message::all_in(&position.messages, &self.topic, 0) {
                let add = |all: Option<OwnedHeaders>, (key, value)| {
                    Some(all.unwrap_or_default().insert(Header { key, value }))
                };
                producer.send(BaseRecord {
                    key: message.key(),
                    payload: message.value(),
                    timestamp: message.timestamp_ms(),
                    headers: message.headers().fold(None, add),
                    ..BaseRecord::to(&self.topic)
                })?;
            }
            let mark = list([(&self.marked(), Offset::Offset(position.number))].into_iter())?;
            mark.elements().iter_mut().for_each(|it| it.set_metadata(&position.tag));
            // librdkafka can lose this request with its broker, and then ignores the timeout.
            let ((done, outcome), own) = (mpsc::channel(), (producer.clone(), group.clone()));
            std::thread::Builder::new().name("leister-kafka".into()).spawn(move || {
                done.send(own.0.0.send_offsets_to_transaction(&mark, &own.1, PATIENCE)).is_ok()
            })?;
            let outcome = outcome.recv_timeout(PATIENCE + Duration::from_secs(1));
            producer.check(outcome.map_err(|_| Error::unavailable("the group gives no answer"))?)
        })
    }
}

impl<T: 'static> Sink<T> for KafkaSink<T> {
    type Staged = Vec<u8>;
    type Position = Position;

    fn stage(&self, records: &[T], staged: &mut Vec<u8>, _: &leister::BatchInfo) -> Result<usize> {
        let max_bytes = self.kafka.0.get("message.max.bytes").and_then(|it| it.parse().ok());
        let (before, mut message) = (staged.len(), Outgoing::default());
        for record in records {
            (self.encode)(record, &mut message)?;
            message.finish(max_bytes.unwrap_or(1_000_000), staged)?;
        }
        Ok(staged.len() - before)
    }

    fn show(&self, staged: Vec<u8>) -> Result<Vec<String>> {
        let line = |message: Message| {
            let [key, value] =
                [message.key(), message.value()].map(|it| it.map(String::from_utf8_lossy));
            let key = key.map(|key| format!("{key} => ")).unwrap_or_default();
            key + value.as_deref().unwrap_or("(tombstone)")
        };
        Ok(Message::all_in(&staged, &self.topic, 0).map(line).collect())
    }

    fn prepare(
        &self,
        staged: Vec<Vec<u8>>,
        position: &mut Position,
        _: &SinkContext,
    ) -> Result<()> {
        // The batch before has been published.
        position.messages = staged.concat().into();
        if position.messages.is_empty() {
            return Ok(());
        }
        if position.id.is_empty() {
            position.id = format!("{}-{:016x}", self.prefix, fastrand::u64(..));
        }
        self.with_session(position, |_| Ok(()))?;
        (position.number, position.time) = (position.number + 1, now());
        position.tag = format!("{:016x}", fastrand::u64(..));
        Ok(())
    }

    fn publish(&self, position: &Position, _: &SinkContext) -> Result<()> {
        if position.messages.is_empty() {
            return Ok(());
        }
        self.with_session(position, |session| {
            match position.is_unsent(session.written, now()).or(self.resends_unknown) {
                Some(true) => self.send(session, position)?,
                Some(false) => {}
                None => {
                    return Err(Error::usage(format!(
                        "the job was down for so long that Kafka has forgotten whether {:?} got its \
                         last batch; look at the topic's end, and say whether to send that again: \
                         resend_unknown in Rust, or 'sink.resend-unknown' in SQL",
                        self.topic
                    )));
                }
            }
            (session.written, session.written_tag) = (Some(position.number), position.tag.clone());
            Ok(())
        })
    }

    fn recover(&self, position: &Position, context: &SinkContext) -> Result<()> {
        *lock(&self.session) = None;
        self.publish(position, context)
    }

    fn claim(&self, _: &SinkContext) -> Result<()> {
        check_topic(&self.topic)
    }

    fn location(&self) -> String {
        format!("the Kafka topic {}", self.topic)
    }
}

impl<T> fmt::Debug for KafkaSink<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaSink").field(&self.kafka).field(&self.topic).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_sent_again_only_if_kafka_is_known_to_lack_it() {
        const DAY: u64 = 86_400;
        let position = Position { number: 7, time: 100 * DAY, ..Position::default() };
        assert_eq!(position.is_unsent(Some(6), 200 * DAY), Some(true));
        assert_eq!(position.is_unsent(Some(7), 200 * DAY), Some(false));
        assert_eq!(
            position.is_unsent(None, 100 * DAY + 3600),
            Some(true),
            "the job had been idle for long"
        );
        assert_eq!(position.is_unsent(None, 108 * DAY), None);
    }
}
