//! Reading and writing Kafka topics, exactly once.
//!
//! ```no_run
//! use leister::aggregate::Count;
//! use leister::{Options, Topology};
//! use leister_connect::kafka::Kafka;
//!
//! #[derive(Clone, serde::Deserialize)]
//! struct View {
//!     url: String,
//! }
//!
//! let kafka = Kafka::new("localhost:9092")?;
//! let totals = kafka.sink("totals", |(url, count): &(String, u64), message| {
//!     message.key(url).value(count.to_string());
//!     Ok(())
//! });
//! let topology = Topology::new("views");
//! topology
//!     .stream("views", kafka.spout("views", |message| message.json::<View>()).group("views"))
//!     .group_by(|view| view.url.clone())
//!     .persistent_aggregate("counts", Count)
//!     .new_values_stream()
//!     .sink("totals", totals);
//! topology.run(Options::new().follow(true))?;
//! # Ok::<(), leister::Error>(())
//! ```

mod fetcher;
mod message;
mod scout;
mod sink;
mod spout;
pub(crate) mod topic;

pub use message::{Message, Outgoing};
pub use sink::KafkaSink;
pub use spout::{KafkaSpout, Start};

use leister::internal::kafka::Settings;
use leister::{Error, Result};
use std::fmt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use topic::check_topic;

/// Where a Kafka cluster is, and how to log in to it. It prints without its settings.
#[derive(Clone)]
pub struct Kafka(Settings);

impl Kafka {
    /// Takes `HOST:PORT`, or several with commas between them. Nothing is connected yet.
    ///
    /// It starts with the settings in the file that `LEISTER_KAFKA_CONFIG` names, if that is set.
    pub fn new(servers: &str) -> Result<Self> {
        Settings::new(servers).map(Self)
    }

    /// Gives one of librdkafka's settings, such as `security.protocol` or `sasl.password`. Those on
    /// which exactly-once results depend are refused.
    pub fn set(mut self, key: &str, value: &str) -> Result<Self> {
        self.0.set(key, value).map(|()| self)
    }

    /// Reads the committed messages of a topic. An [`Error::input`] from `decode` is a bad record.
    pub fn spout<T>(
        &self,
        topic: &str,
        decode: impl Fn(&Message) -> Result<T> + Send + Sync + 'static,
    ) -> KafkaSpout<T> {
        KafkaSpout::new(self.clone(), topic, Box::new(decode))
    }

    /// Writes a message for each record, as `encode` fills it in.
    pub fn sink<T>(
        &self,
        topic: &str,
        encode: impl Fn(&T, &mut Outgoing) -> Result<()> + Send + Sync + 'static,
    ) -> KafkaSink<T> {
        KafkaSink::new(self.clone(), topic, Box::new(encode))
    }

    /// Names the cluster in an error.
    fn place(&self, error: Error) -> Error {
        Error::new(error.kind(), format!("{self}: {error}"))
    }
}

impl fmt::Display for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kafka at {}", self.0)
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
