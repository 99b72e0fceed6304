//! Tables in Kafka: their options, and the spouts and sinks that those call for.

use super::messages::{self, Part, Revision};
use super::options::Options;
use super::{Format, Schema};
use crate::data::{Row, Value};
use crate::mistake::{Mistake, Result, refuse};
use jiff::tz::TimeZone;
use leister::{Record, Stream, Topology};
use leister_connect::kafka::{Kafka, KafkaSink, Message, Outgoing, Start};

pub(crate) struct Topic {
    kafka: Kafka,
    names: Vec<String>,
    start: Start,
    /// Whether reading stops even under `--follow`, and if so whether at a time.
    end: Option<Option<i64>>,
    is_opaque: bool,
    id_prefix: Option<String>,
    resends_unknown: Option<bool>,
    is_upsert: bool,
    key: Option<Part>,
    value: Part,
}

fn cluster(options: &mut Options) -> Result<Kafka> {
    let servers = |text: &str| Kafka::new(text).map_err(Mistake::new);
    let mut kafka = options.need("properties.bootstrap.servers", "HOST:9092", servers)?;
    for key in options.starting_with("properties.") {
        let set = |value: &str| {
            kafka.clone().set(&key["properties.".len()..], value).map_err(Mistake::new)
        };
        kafka = options.get(&key, set)?.unwrap_or(kafka);
    }
    Ok(kafka)
}

fn start(options: &mut Options, has_group: bool) -> Result<Start> {
    options.choice("properties.auto.offset.reset", &["earliest"])?;
    let modes = ["earliest-offset", "group-offsets", "latest-offset", "timestamp"];
    Ok(match options.choice("scan.startup.mode", &modes)? {
        Some("latest-offset") => Start::Latest,
        Some("timestamp") => {
            Start::Time(options.need("scan.startup.timestamp-millis", "1700000000000", time)?)
        }
        Some("group-offsets") if !has_group => {
            refuse!("group-offsets needs the option 'properties.group.id'")
        }
        Some("group-offsets") | None if has_group => Start::Group,
        _ => Start::Earliest,
    })
}

fn time(text: &str) -> Result<i64> {
    text.parse().map_err(|_| Mistake::new("give the milliseconds since 1970"))
}

/// The places, among the physical columns, of those in the key.
fn key_columns(schema: &Schema, options: &mut Options) -> Result<Vec<usize>> {
    let names = || schema.physical().map(|column| &*column.name);
    let place = |name: &str| {
        names()
            .position(|it| it == name.trim())
            .ok_or_else(|| Mistake::unknown("column", name, names()))
    };
    options.need("key.fields", "COLUMN;COLUMN", |text| text.split(';').map(place).collect())
}

impl Topic {
    pub(super) fn new(
        is_upsert: bool,
        schema: &Schema,
        options: &mut Options,
        zone: &TimeZone,
    ) -> Result<Self> {
        let names = options.need("topic", &schema.name, |text| {
            let check =
                |name: &str| leister_connect::internal::check_topic(name).map(|()| name.to_owned());
            text.split(';').map(|name| check(name.trim()).map_err(Mistake::new)).collect()
        })?;
        let group = options.text("properties.group.id");
        let start = if is_upsert { Start::Earliest } else { start(options, group.is_some())? };
        let kafka = group
            .iter()
            .try_fold(cluster(options)?, |it, group| it.set("group.id", group))
            .map_err(Mistake::new)?;
        let end = match options
            .choice("scan.bounded.mode", &["latest-offset", "timestamp", "unbounded"])?
        {
            Some("latest-offset") => Some(None),
            Some("timestamp") => {
                Some(Some(options.need("scan.bounded.timestamp-millis", "1700000000000", time)?))
            }
            _ => None,
        };
        // Each is met by more than it asks for.
        options.choice("sink.delivery-guarantee", &["at-least-once", "exactly-once", "none"])?;

        let mut in_value = Vec::from_iter(0..schema.physical().count());
        let key = match (is_upsert, options.has("key.format")) {
            (true, _) if schema.key.is_empty() => refuse!("upsert-kafka needs a PRIMARY KEY"),
            (false, false) => None,
            _ => {
                let places =
                    if is_upsert { schema.key.clone() } else { key_columns(schema, options)? };
                if options.choice("value.fields-include", &["ALL", "EXCEPT_KEY"])?
                    == Some("EXCEPT_KEY")
                {
                    in_value.retain(|place| !places.contains(place));
                }
                let prefix = options.text("key.fields-prefix").unwrap_or_default();
                Some(Part::new(schema, places, &prefix, "key.", options, zone)?)
            }
        };
        let prefix = if is_upsert || options.has("value.format") { "value." } else { "" };
        let mut value = Part::new(schema, in_value, "", prefix, options, zone)?;
        value.excuse(if is_upsert { &schema.key } else { &[] });
        match (is_upsert, value.format.is_debezium()) {
            _ if key.as_ref().is_some_and(|key| key.format.is_debezium()) => {
                refuse!("a key cannot be debezium-json; use json")
            }
            (true, true) => refuse!("debezium-json goes with 'connector' = 'kafka'"),
            (false, false) if !schema.key.is_empty() => {
                refuse!(
                    "a kafka table is only appended to, so it has no PRIMARY KEY; use upsert-kafka, or 'key.fields'"
                )
            }
            _ => {}
        }
        // Without a key, the changes of one row would go to different partitions and lose their order.
        let by_key = || Part::of(schema, schema.key.clone(), "", Format::json(zone));
        Ok(Self {
            kafka,
            names,
            start,
            end,
            is_opaque: options.choice("scan.replay", &["opaque", "transactional"])?
                == Some("opaque"),
            id_prefix: options.text("sink.transactional-id-prefix"),
            resends_unknown: options.flag("sink.resend-unknown")?,
            is_upsert,
            key: key.or_else(|| (!schema.key.is_empty()).then(by_key)),
            value,
        })
    }

    pub(super) fn describe(&self) -> String {
        format!("{} in {} of {}", self.value.format.name(), self.names.join(";"), self.kafka)
    }

    pub(super) fn expect_writable(&self) -> Result<()> {
        if self.names.len() > 1 {
            refuse!("a table that is inserted into has one topic");
        }
        Ok(())
    }

    /// Whether its messages change rows, and do not only add them.
    pub(super) fn updates(&self) -> bool {
        self.is_upsert || self.takes_any_change()
    }

    pub(super) fn takes_any_change(&self) -> bool {
        self.value.format.is_debezium()
    }

    pub fn is_upsert(&self) -> bool {
        self.is_upsert
    }

    fn stream<T: Record>(
        &self,
        topology: &Topology,
        name: &str,
        decode: impl Fn(&Message) -> leister::Result<T> + Send + Sync + 'static,
    ) -> Stream<T> {
        let spout = self.kafka.spout(&self.names[0], decode).start(self.start);
        let spout = self.names.iter().fold(spout, |spout, name| spout.and_topic(name));
        let spout = if self.is_opaque { spout.opaque() } else { spout };
        let spout = if self.is_upsert { spout.with_tombstones() } else { spout };
        topology.stream(
            name,
            match self.end {
                Some(Some(time_ms)) => spout.until_ms(time_ms),
                Some(None) => spout.bounded(),
                None => spout,
            },
        )
    }

    /// Rows with the columns at the places `wanted`, which rise.
    pub(super) fn read(
        &self,
        topology: &Topology,
        name: &str,
        schema: &Schema,
        wanted: &[usize],
    ) -> Stream<Row> {
        let decoder = messages::Decoder::new(schema, self.key.as_ref(), &self.value, wanted);
        self.stream(topology, name, move |message| decoder.row(message))
    }

    /// What each message does to a table that updates, with all its columns.
    pub fn read_revisions(
        &self,
        topology: &Topology,
        name: &str,
        schema: &Schema,
    ) -> Stream<Revision> {
        let (key, all) =
            (self.key.as_ref().filter(|_| self.is_upsert), Vec::from_iter(0..schema.columns.len()));
        let decoder = messages::Decoder::new(schema, key, &self.value, &all);
        match (self.is_upsert, schema.key.is_empty()) {
            (true, _) => self.stream(topology, name, move |message| decoder.upsert(message)),
            (_, needs_before) => {
                self.stream(topology, name, move |message| decoder.debezium(message, needs_before))
            }
        }
    }

    fn sink<T>(
        &self,
        encode: impl Fn(&T, &mut Outgoing) -> leister::Result<()> + Send + Sync + 'static,
    ) -> KafkaSink<T> {
        let sink = self.kafka.sink(&self.names[0], encode);
        let sink = self.id_prefix.iter().fold(sink, |sink, prefix| sink.id_prefix(prefix));
        self.resends_unknown.into_iter().fold(sink, KafkaSink::resend_unknown)
    }

    /// A row that has one value more than the table has columns ends in its change.
    pub fn write(&self, name: &str, schema: &Schema, rows: &Stream<Row>) {
        let encoder = messages::Encoder::new(schema, self.key.as_ref(), &self.value);
        rows.sink(name, self.sink(move |row, message| encoder.row(row, message)));
    }

    /// Each record is a key with its row, or with none for a tombstone.
    pub fn write_upserts(
        &self,
        name: &str,
        schema: &Schema,
        changes: &Stream<(Value, Option<Row>)>,
    ) {
        let (encoder, keys) =
            (messages::Encoder::new(schema, self.key.as_ref(), &self.value), schema.key.len());
        // No row has a null in its key, so there is none to delete.
        let changes =
            changes.filter(move |(key, _)| !key.key_parts(keys).iter().any(Value::is_null));
        changes.sink(
            name,
            self.sink(move |(key, row): &(Value, Option<Row>), message| match row {
                Some(row) => encoder.row(row, message),
                None => encoder.key(key.key_parts(keys), message),
            }),
        );
    }
}
