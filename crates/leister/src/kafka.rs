//! What the changelog in Kafka, and the spouts and sinks of `leister-connect`, share: settings that
//! are never shown, errors sorted by their remedy, and a transactional producer.

use crate::error::{Error, Result};
use crate::sync::lock;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::DeliveryResult;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer as _, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// How long a broker may stay silent before it counts as down.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// Names a file of settings, one `key=value` a line, for every Kafka client of the process.
const SETTINGS_FILE: &str = "LEISTER_KAFKA_CONFIG";

/// Exactly-once results depend on these.
const FIXED: [&str; 10] = [
    "acks",
    "auto.offset.reset",
    "enable.auto.commit",
    "enable.auto.offset.store",
    "enable.idempotence",
    "enable.partition.eof",
    "isolation.level",
    "request.required.acks",
    "transactional.id",
    "delivery.report.only.error",
];

/// The brokers to ask first, and librdkafka's settings. It prints as the brokers alone.
#[derive(Clone)]
pub struct Settings {
    servers: String,
    values: BTreeMap<String, String>,
}

/// Keeps what a client reports on the side, which is often the only word of the real cause.
#[derive(Clone, Default)]
pub struct Reports(Arc<Mutex<Reported>>);

#[derive(Default)]
struct Reported {
    last: Option<(Instant, Option<Code>, String)>,
    undelivered: Option<KafkaError>,
}

/// A consumer that reads committed records from the offsets it is given.
pub type Consumer = BaseConsumer<Reports>;

impl ClientContext for Reports {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // librdkafka calls it a failed login when the broker goes down during one.
        let is_cut_off = ["Local: Broker transport failure", "Local: Timed out"]
            .iter()
            .any(|it| reason.contains(it));
        let code = error
            .rdkafka_error_code()
            .filter(|code| !(is_cut_off && *code == Code::Authentication));
        if !matches!(code, Some(Code::PartitionEOF | Code::AllBrokersDown)) {
            lock(&self.0).last = Some((Instant::now(), code, reason.to_owned()));
        }
    }
}

impl ConsumerContext for Reports {}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        if let Err((error, _)) = result {
            lock(&self.0).undelivered.get_or_insert_with(|| error.clone());
        }
    }
}

fn remedy(code: Code) -> Option<&'static str> {
    Some(match code {
        Code::Authentication | Code::SaslAuthenticationFailed | Code::UnsupportedSASLMechanism => {
            "check security.protocol and the sasl.* settings"
        }
        Code::SSL => "check security.protocol and the ssl.* settings",
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => "give this login the right to it",
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
            "raise the topic's max.message.bytes and the setting message.max.bytes, and run again"
        }
        Code::InvalidTransactionTimeout => "lower the setting transaction.timeout.ms",
        Code::InvalidRecord => "a compacted topic takes only records that have a key",
        Code::InvalidTimestamp => {
            "widen the topic's message.timestamp.after.max.ms or .before.max.ms, and run again"
        }
        Code::InvalidTopic => "check the topic's name",
        _ => return None,
    })
}

impl Reports {
    /// An outage, unless it is one that only a person can end.
    pub fn explain(&self, error: &KafkaError) -> Error {
        let reported = lock(&self.0).last.clone().filter(|(at, ..)| at.elapsed() < 3 * PATIENCE);
        let codes = [error.rdkafka_error_code(), reported.as_ref().and_then(|(_, code, _)| *code)];
        let cause = reported.map_or(String::new(), |(.., reason)| format!(" ({reason})"));
        match codes.into_iter().flatten().find_map(remedy) {
            Some(remedy) => Error::usage(format!("{error}{cause}; {remedy}")),
            None => Error::unavailable(format!("{error}{cause}")),
        }
    }
}

/// Explains the failure of a call that waited, and so left the consumer's reports unread. Any
/// record in its main queue is dropped.
pub fn explain(consumer: &Consumer, error: &KafkaError) -> Error {
    use rdkafka::consumer::Consumer as _;
    // With no time at all, a poll would end at the first line of the client's log.
    (0..1000).map_while(|_| consumer.poll(Duration::from_millis(10))).for_each(drop);
    consumer.context().explain(error)
}

/// The value of `name="…"` in a JAAS entry.
fn jaas_value(entry: &str, name: &str) -> Option<String> {
    let mut after = entry.match_indices(name).map(|(at, _)| entry[at + name.len()..].trim_start());
    let mut rest = after.find_map(|rest| rest.strip_prefix('='))?.trim_start().chars();
    let (quote, mut value) = (rest.next().filter(|it| ['"', '\''].contains(it))?, String::new());
    loop {
        match rest.next()? {
            '\\' => value.push(rest.next()?),
            end if end == quote => return Some(value),
            other => value.push(other),
        }
    }
}

impl Settings {
    /// With those of the file that `LEISTER_KAFKA_CONFIG` names.
    pub fn new(servers: &str) -> Result<Self> {
        if servers.trim().is_empty() || servers.contains('@') {
            return Err(Error::usage(
                "give Kafka's brokers as HOST:PORT, with commas between them",
            ));
        }
        let mut this = Self { servers: servers.to_owned(), values: BTreeMap::new() };
        let Some(path) = std::env::var_os(SETTINGS_FILE).filter(|it| !it.is_empty()) else {
            return Ok(this);
        };
        let place = format!("{} (from {SETTINGS_FILE})", path.display());
        let text =
            std::fs::read_to_string(&path).map_err(|error| Error::usage(error).at(&place))?;
        this.read(&text).map_err(|error| error.at(place)).map(|()| this)
    }

    fn read(&mut self, text: &str) -> Result<()> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        for (number, line) in lines.filter(|(_, it)| !it.is_empty() && !it.starts_with(['#', '!']))
        {
            match line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
                // Kafka's own tools read such a file too.
                Some(("bootstrap.servers", _)) => Ok(()),
                // Otherwise the `=` may be part of a secret.
                Some((key, value)) if !key.contains([':', ' ', '\t']) => self.set(key, value),
                _ => Err(Error::usage("write KEY=VALUE")),
            }
            .map_err(|error| error.at(format_args!("line {number}")))?;
        }
        Ok(())
    }

    /// An error never shows the value.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let refuse = |why: &str| Err(Error::usage(format!("the Kafka setting {key:?} {why}")));
        match key {
            "sasl.jaas.config" => {
                let [user, password] = ["username", "password"].map(|it| jaas_value(value, it));
                let (Some(user), Some(password)) = (user, password) else {
                    return refuse("must have username=\"…\" and password=\"…\"");
                };
                return self.set("sasl.username", &user).and(self.set("sasl.password", &password));
            }
            "ssl.truststore.location" => {
                return refuse("is Java's; give a PEM file as ssl.ca.location");
            }
            _ if [("isolation.level", "read_committed"), ("acks", "all")]
                .contains(&(key, value)) =>
            {
                return Ok(());
            }
            _ if FIXED.contains(&key) => return refuse("is Leister's own to set; leave it out"),
            _ => {}
        }
        match ClientConfig::new().set(key, value).create_native_config() {
            Ok(_) => self.values.insert(key.to_owned(), value.to_owned()),
            Err(KafkaError::ClientConfig(_, why, ..)) if why.starts_with("No such") => {
                return refuse("is unknown; librdkafka's CONFIGURATION.md lists them all");
            }
            Err(_) => return refuse("cannot have this value; see librdkafka's CONFIGURATION.md"),
        };
        Ok(())
    }

    /// A setting that was given.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// Any kind of client. The given settings take the place of `defaults`, but not of `fixed`.
    pub fn client<C: FromClientConfigAndContext<Reports>>(
        &self,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<C> {
        let mut config = ClientConfig::new();
        // The OpenSSL that is built in does not know where the system's authorities are.
        let own = [
            ("client.id", "leister"),
            ("ssl.ca.location", "probe"),
            ("reconnect.backoff.max.ms", "1000"),
        ];
        let given = self.values.iter().map(|(key, value)| (&**key, &**value));
        let always = [("bootstrap.servers", &*self.servers)];
        let is_wanted =
            |(key, _): &(&str, &str)| *key != "ssl.ca.location" || self.get("ssl.ca.pem").is_none();
        let all = own.into_iter().filter(is_wanted).chain(defaults.iter().copied()).chain(given);
        for (key, value) in all.chain(always).chain(fixed.iter().copied()) {
            config.set(key, value);
        }
        config.create_with_context(Reports::default()).map_err(|error| match error {
            KafkaError::ClientConfig(_, _, key, _) => {
                Error::usage(format!("Kafka refuses {key:?}"))
            }
            other => Error::usage(other),
        })
    }

    /// With `mirrors`, it commits the offsets that it is told to store to its group.
    pub fn consumer(&self, group: &str, mirrors: bool, queue_bytes: u64) -> Result<Consumer> {
        let queue_kbytes = (queue_bytes >> 10).to_string();
        let defaults = [
            ("queued.max.messages.kbytes", &*queue_kbytes),
            ("queued.min.messages", "1000000"),
            // Otherwise one request for all partitions brings no more than one of them may queue.
            ("fetch.max.bytes", "33554432"),
            ("check.crcs", "true"),
            ("fetch.queue.backoff.ms", "5"),
            ("fetch.wait.max.ms", "50"),
            ("auto.commit.interval.ms", "1000"),
            // It never joins its group. This bounds how long closing waits for a broker that is down.
            ("session.timeout.ms", "6000"),
        ];
        let fixed = [
            ("group.id", group),
            ("allow.auto.create.topics", "false"),
            ("isolation.level", "read_committed"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("enable.auto.offset.store", "false"),
            ("enable.auto.commit", if mirrors { "true" } else { "false" }),
        ];
        self.client(&defaults, &fixed)
    }

    /// Fences any other producer with this `id`, and settles the transaction that it left open.
    pub fn producer(&self, id: &str) -> Result<Producer> {
        let defaults = [
            ("partitioner", "murmur2_random"),
            ("linger.ms", "2"),
            // Starting over loses requests, and one that fails is replaced anyway.
            ("metadata.recovery.strategy", "none"),
        ];
        let this = Producer(self.client(&defaults, &[("transactional.id", id)])?);
        this.check(this.0.init_transactions(PATIENCE)).map(|()| this)
    }

    /// One that has no transactions.
    pub(crate) fn plain_producer(&self) -> Result<Producer> {
        self.client(&[("linger.ms", "2")], &[("enable.idempotence", "true")]).map(Producer)
    }
}

impl Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.servers)
    }
}

/// A producer that writes in transactions. After any failure, drop it and make another.
pub struct Producer(pub BaseProducer<Reports>);

impl Producer {
    /// Explains the failure of a call to the inner producer.
    pub fn check<T>(&self, result: Result<T, KafkaError>) -> Result<T> {
        result.map_err(|error| {
            self.0.poll(Duration::from_millis(10));
            let undelivered = lock(&self.0.context().0).undelivered.take();
            self.0.context().explain(&undelivered.unwrap_or(error))
        })
    }

    /// Commits all that `fill` sends, or with an error perhaps none of it.
    pub fn transaction(&self, fill: impl FnOnce() -> Result<()>) -> Result<()> {
        self.check(self.0.begin_transaction())?;
        fill()?;
        self.flush()?;
        self.check(self.0.commit_transaction(PATIENCE))
    }

    /// Waits for room in the queue if need be.
    pub fn send(&self, mut record: BaseRecord<[u8], [u8]>) -> Result<()> {
        loop {
            match self.0.send(record) {
                Err((KafkaError::MessageProduction(Code::QueueFull), back)) => record = back,
                sent => return self.check(sent.map_err(|(error, _)| error)),
            }
            self.wait_for(self.0.in_flight_count() / 2)?;
        }
    }

    /// Returns once the brokers have every record. `rdkafka`'s own takes 100 ms at the least.
    pub fn flush(&self) -> Result<()> {
        self.wait_for(0)
    }

    fn wait_for(&self, in_flight: i32) -> Result<()> {
        let (mut left, mut moved) = (self.0.in_flight_count(), Instant::now());
        while left > in_flight {
            self.0.poll(Duration::from_millis(1));
            if std::mem::replace(&mut left, self.0.in_flight_count()) != left {
                moved = Instant::now();
            } else if moved.elapsed() > PATIENCE {
                return self.check(Err(KafkaError::Flush(Code::OperationTimedOut)));
            }
        }
        let undelivered = lock(&self.0.context().0).undelivered.take();
        self.check(undelivered.map_or(Ok(()), Err))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_of_settings_is_read_as_kafkas_own_tools_have_it() {
        let mut settings = Settings::new("broker:9092").unwrap();
        let text = "\u{feff}# The login\r\nbootstrap.servers=other:1\r\n\r\nsecurity.protocol = SASL_SSL\r\n\
                    sasl.jaas.config=org.Login required username='me' password = \"a\\\"=b\";\r\n";
        settings.read(text).unwrap();
        let read =
            ["security.protocol", "sasl.username", "sasl.password"].map(|it| settings.get(it));
        assert_eq!(read, [Some("SASL_SSL"), Some("me"), Some("a\"=b")]);
        assert_eq!(settings.to_string(), "broker:9092");
    }

    #[test]
    fn a_refusal_names_the_line_and_never_the_value() {
        for line in [
            "sasl.pasword=secret",
            "security.protocol=secret",
            "secret",
            "sasl.password: secret==",
            "acks=secret",
            "sasl.jaas.config=secret",
        ] {
            let refusal = Settings::new("broker")
                .unwrap()
                .read(&format!("\n{line}"))
                .unwrap_err()
                .to_string();
            assert!(refusal.starts_with("line 2: ") && !refusal.contains("secret"), "{refusal}");
        }
    }
}
