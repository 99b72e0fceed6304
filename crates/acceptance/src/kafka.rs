//! A Kafka broker for tests, written and read with a client that shares no code with Leister's.
//!
//! It is the one at `LEISTER_TEST_KAFKA`, or else an emulator, `noida-db`, on a free loopback port.

use crate::process::Process;
use crate::sandbox::Sandbox;
use crate::servers::{free_port, program};
use crate::{PATIENCE, ms, wait_until};
use leister_connect::kafka::Kafka;
use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use std::net::TcpStream;
use std::process::Command;
use std::task::{Context, Poll, Waker};

/// Dropping it stops the emulator.
pub struct Broker {
    /// `HOST:PORT`.
    pub address: String,
    _emulator: Option<(Process, Sandbox)>,
}

fn finish<T>(future: impl Future<Output = T>) -> T {
    let (mut future, mut outcome) = (std::pin::pin!(future), Poll::Pending);
    wait_until("the broker answers", || {
        outcome = future.as_mut().poll(&mut Context::from_waker(Waker::noop()));
        outcome.is_ready()
    });
    let Poll::Ready(value) = outcome else { unreachable!() };
    value
}

/// Waits until the broker has all that was sent.
pub fn flush(producer: &BaseProducer) {
    wait_until("the messages are delivered", || {
        producer.poll(ms(1));
        producer.in_flight_count() == 0
    });
}

/// A message's key and value as text.
pub fn texts(message: &OwnedMessage) -> (Option<String>, Option<String>) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    (message.key().map(text), message.payload().map(text))
}

impl Broker {
    /// Starts the emulator, unless a real broker is given.
    pub fn start() -> Self {
        if let Ok(address) = std::env::var("LEISTER_TEST_KAFKA") {
            return Self::at(address);
        }
        let (port, files) = (free_port(), Sandbox::default());
        let args =
            format!("start --only kafka --host 127.0.0.1 --kafka-port {port} --data-dir data");
        let mut command = Command::new(program("noida-db"));
        let mut process = Process::spawn(command.args(args.split(' ')).current_dir(files.path("")));
        let address = format!("127.0.0.1:{port}");
        wait_until("the broker is up", || {
            assert!(!process.has_ended(), "the broker did not start: {}", process.said());
            TcpStream::connect(&address).is_ok()
        });
        Self { address, _emulator: Some((process, files)) }
    }

    /// One that is running already.
    pub fn at(address: String) -> Self {
        Self { address, _emulator: None }
    }

    /// For Leister.
    pub fn kafka(&self) -> Kafka {
        Kafka::new(&self.address).unwrap()
    }

    /// For a client of the test's own.
    pub fn config(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.address);
        config
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    /// A name that no topic has.
    pub fn name(&self) -> String {
        format!("t{:08x}", fastrand::u32(..))
    }

    /// Creates a topic, and returns its name.
    pub fn topic(&self, partitions: i32) -> String {
        let name = self.name();
        let topic = NewTopic::new(&name, partitions, TopicReplication::Fixed(1));
        finish(self.admin().create_topics([&topic], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
        name
    }

    /// Gives a topic more partitions.
    pub fn grow(&self, topic: &str, partitions: usize) {
        let more = NewPartitions::new(topic, partitions);
        finish(self.admin().create_partitions([&more], &AdminOptions::new()))
            .unwrap()
            .remove(0)
            .unwrap();
    }

    /// Deletes the start of partition 0, as retention does.
    pub fn delete_before(&self, topic: &str, offset: i64) {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        finish(self.admin().delete_records(&list, &AdminOptions::new())).unwrap();
    }

    /// With `is_transactional`, one that is ready to begin a transaction.
    pub fn producer(&self, is_transactional: bool) -> BaseProducer {
        let mut config = self.config();
        config.extend(is_transactional.then(|| ("transactional.id".into(), self.name())));
        let producer: BaseProducer = config.set("enable.idempotence", "true").create().unwrap();
        is_transactional.then(|| producer.init_transactions(PATIENCE).unwrap());
        producer
    }

    /// Writes messages, each with its partition, its key and its value.
    pub fn send<K: AsRef<str>, V: AsRef<str>>(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = (i32, Option<K>, Option<V>)>,
    ) {
        let producer = self.producer(false);
        for (partition, key, value) in messages {
            let (key, payload) = (key.as_ref().map(K::as_ref), value.as_ref().map(V::as_ref));
            let record = BaseRecord { key, payload, ..BaseRecord::to(topic).partition(partition) };
            producer.send(record).map_err(|(error, _)| error).unwrap();
        }
        flush(&producer);
    }

    /// Writes values with no keys to one partition.
    pub fn send_values(
        &self,
        topic: &str,
        partition: i32,
        values: impl IntoIterator<Item: ToString>,
    ) {
        self.send(
            topic,
            values.into_iter().map(|value| (partition, None::<&str>, Some(value.to_string()))),
        );
    }

    fn consumer(&self, group: &str) -> BaseConsumer {
        let mut config = self.config();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        config.set("isolation.level", "read_committed").create().unwrap()
    }

    fn all_of(consumer: &BaseConsumer, topic: &str) -> TopicPartitionList {
        let (mut list, found) =
            (TopicPartitionList::new(), consumer.fetch_metadata(Some(topic), PATIENCE).unwrap());
        for number in 0..found.topics()[0].partitions().len() {
            list.add_partition_offset(topic, number as i32, Offset::Beginning).unwrap();
        }
        list
    }

    /// The committed messages of a topic, partition after partition.
    pub fn read(&self, topic: &str) -> Vec<OwnedMessage> {
        let consumer = self.consumer("reader");
        let (list, mut messages) = (Self::all_of(&consumer, topic), Vec::new());
        let mut unread = std::collections::BTreeSet::from_iter(0..list.count() as i32);
        consumer.assign(&list).unwrap();
        while !unread.is_empty() {
            match consumer.poll(PATIENCE).expect("the broker answers") {
                Err(KafkaError::PartitionEOF(partition)) => _ = unread.remove(&partition),
                message => messages.push(message.unwrap().detach()),
            }
        }
        messages.sort_by_key(|message| (message.partition(), message.offset()));
        messages
    }

    /// The committed values of a topic, as text.
    pub fn values(&self, topic: &str) -> Vec<String> {
        self.read(topic).iter().filter_map(|message| texts(message).1).collect()
    }

    /// How far a group is behind in each partition, as a lag monitor sees it.
    pub fn lag(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let consumer = self.consumer(group);
        let committed =
            consumer.committed_offsets(Self::all_of(&consumer, topic), PATIENCE).unwrap();
        let lag = |it: &rdkafka::topic_partition_list::TopicPartitionListElem| {
            let end = consumer.fetch_watermarks(topic, it.partition(), PATIENCE).unwrap().1;
            it.offset().to_raw().filter(|&offset| offset >= 0).map(|offset| end - offset)
        };
        committed.elements().iter().map(lag).collect()
    }
}
