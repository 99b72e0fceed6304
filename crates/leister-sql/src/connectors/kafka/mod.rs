//! The `kafka` and `upsert-kafka` connectors: their options, and their spouts and sinks.

mod decoder;
mod encoder;
mod formats;
mod metadata;
mod part;
mod part_decoder;

pub(super) use formats::find_columns;

use super::Opened;
use crate::connector::{Connector, Scan, Sink, SinkInput, SinkMode, Source, TableContext};
use decoder::{Meaning, MessageDecoder};
use encoder::{Encoded, MessageEncoder};
use jiff::tz::TimeZone;
use leister::{Error, Stream};
use leister_connect::kafka::{Kafka, KafkaSink, Start};
use leister_formats::{Batch, Options, TableError, TableSchema};
use part::Part;
use std::sync::Arc;

type Result<T> = std::result::Result<T, TableError>;

pub(super) fn open(table: &TableContext, options: &mut Options) -> Opened {
    Ok(Box::new(Topic::new(false, table, options)?))
}

pub(super) fn open_upsert(table: &TableContext, options: &mut Options) -> Opened {
    Ok(Box::new(Topic::new(true, table, options)?))
}

/// Where reading stops.
enum End {
    /// Nowhere: under `--follow`, reading goes on.
    Unbounded,
    /// At the latest offsets, even under `--follow`.
    Latest,
    /// At a time in milliseconds since 1970, even under `--follow`.
    Time(i64),
}

/// A table in Kafka.
struct Topic {
    schema: TableSchema,
    zone: TimeZone,
    kafka: Kafka,
    /// The names of the topics. A table that is only read may have several.
    names: Vec<String>,
    start: Start,
    end: End,
    is_opaque: bool,
    id_prefix: Option<String>,
    resends_unknown: Option<bool>,
    refused_topic: Option<String>,
    meaning: Meaning,
    /// The key, if the options give its format.
    key: Option<Part>,
    /// The key that is written. Without one, the changes of a row would go to different partitions
    /// and lose their order.
    written_key: Option<Part>,
    value: Part,
}

/// The cluster that the `properties.*` options describe.
fn cluster(options: &mut Options) -> Result<Kafka> {
    let servers = |text: &str| Kafka::new(text).map_err(TableError::new);
    let mut kafka = options.need("properties.bootstrap.servers", "HOST:9092", servers)?;
    let keys = options.keys().filter(|key| key.starts_with("properties.")).map(str::to_owned);
    for key in Vec::from_iter(keys) {
        let set = |value: &str| {
            kafka.clone().set(&key["properties.".len()..], value).map_err(TableError::new)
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
            return Err(TableError::new("group-offsets needs the option 'properties.group.id'"));
        }
        Some("group-offsets") | None if has_group => Start::Group,
        _ => Start::Earliest,
    })
}

fn topic_name(text: &str) -> Result<String> {
    leister_connect::kafka::check_topic(text.trim()).map_err(TableError::new)?;
    Ok(text.trim().to_owned())
}

fn time(text: &str) -> Result<i64> {
    text.parse().map_err(|_| TableError::new("give the milliseconds since 1970"))
}

/// The indexes, among the physical columns, of those that `key.fields` names.
fn key_columns(schema: &TableSchema, options: &mut Options) -> Result<Vec<usize>> {
    let names = || schema.physical().map(|column| &*column.name);
    let place = |name: &str| {
        names()
            .position(|column| column == name.trim())
            .ok_or_else(|| TableError::unknown("column", name, names()))
    };
    options.need("key.fields", "COLUMN;COLUMN", |text| text.split(';').map(place).collect())
}

/// The layouts of the messages' key, if the options give one, and of their value.
fn parts(
    is_upsert: bool,
    table: &TableContext,
    options: &mut Options,
) -> Result<(Option<Part>, Part)> {
    let schema = table.schema;
    if is_upsert && schema.key.is_empty() {
        return Err(TableError::new("upsert-kafka needs a PRIMARY KEY"));
    }
    let mut in_value = Vec::from_iter(0..schema.physical().count());
    let mut key = None;
    if is_upsert || options.has("key.format") {
        let places = if is_upsert { schema.key.clone() } else { key_columns(schema, options)? };
        if options.choice("value.fields-include", &["ALL", "EXCEPT_KEY"])? == Some("EXCEPT_KEY") {
            in_value.retain(|place| !places.contains(place));
        }
        let prefix = options.text("key.fields-prefix").unwrap_or_default();
        key = Some(Part::new(table, places, &prefix, "key.", options)?);
    } else if options.choice("value.fields-include", &["ALL", "EXCEPT_KEY"])? == Some("EXCEPT_KEY")
    {
        return Err(TableError::new("EXCEPT_KEY needs a key; give 'key.format' and 'key.fields'"));
    }
    let prefix = formats::value_prefix(is_upsert, options);
    Ok((key, Part::new(table, in_value, "", prefix, options)?))
}

/// What the messages mean, by the connector and the formats.
fn meaning(
    is_upsert: bool,
    schema: &TableSchema,
    key: Option<&Part>,
    value: &Part,
) -> Result<Meaning> {
    let refusal = if let Some(key) = key.filter(|key| key.has_changes()) {
        format!("a key cannot be {}; use json", key.format.name)
    } else if is_upsert && value.has_changes() {
        format!("{} goes with 'connector' = 'kafka'", value.format.name)
    } else if is_upsert {
        return Ok(Meaning::Upsert);
    } else if value.has_changes() {
        return Ok(Meaning::Changes);
    } else if schema.key.is_empty() {
        return Ok(Meaning::Append);
    } else {
        "a kafka table is only appended to, so it has no PRIMARY KEY; use upsert-kafka, or \
         'key.fields'"
            .to_owned()
    };
    Err(TableError::new(refusal))
}

impl Topic {
    fn new(is_upsert: bool, table: &TableContext, options: &mut Options) -> Result<Self> {
        let schema = table.schema;
        formats::set_subjects(options);
        let names = options
            .need("topic", &schema.name, |text| text.split(';').map(topic_name).collect())?;
        let group = options.text("properties.group.id");
        let start = if is_upsert { Start::Earliest } else { start(options, group.is_some())? };
        let kafka = group
            .iter()
            .try_fold(cluster(options)?, |kafka, group| kafka.set("group.id", group))
            .map_err(TableError::new)?;
        let end = match options
            .choice("scan.bounded.mode", &["latest-offset", "timestamp", "unbounded"])?
        {
            Some("latest-offset") => End::Latest,
            Some("timestamp") => {
                End::Time(options.need("scan.bounded.timestamp-millis", "1700000000000", time)?)
            }
            _ => End::Unbounded,
        };
        // The sink is always exactly-once, which satisfies each of these.
        options.choice("sink.delivery-guarantee", &["at-least-once", "exactly-once", "none"])?;

        let (key, value) = parts(is_upsert, table, options)?;
        let meaning = meaning(is_upsert, schema, key.as_ref(), &value)?;
        let written_key = match &key {
            None if !schema.key.is_empty() => Some(Part::primary_key(table)?),
            _ => key.clone(),
        };
        schema.columns.iter().try_for_each(metadata::check)?;
        Ok(Self {
            schema: schema.clone(),
            zone: table.zone.clone(),
            kafka,
            names,
            start,
            end,
            is_opaque: options.choice("scan.replay", &["opaque", "transactional"])?
                == Some("opaque"),
            id_prefix: options.text("sink.transactional-id-prefix"),
            resends_unknown: options.flag("sink.resend-unknown")?,
            refused_topic: options.get("sink.refused-topic", topic_name)?,
            meaning,
            key,
            written_key,
            value,
        })
    }

    fn encoder(&self) -> Result<MessageEncoder> {
        MessageEncoder::new(self.written_key.as_ref(), &self.value, self.meaning == Meaning::Upsert)
    }
}

impl Connector for Topic {
    fn describe(&self) -> String {
        format!("{} in {} of {}", self.value.format.name, self.names.join(";"), self.kafka)
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self)
    }

    fn has_metadata(&self) -> bool {
        true
    }
}

impl Source for Topic {
    fn read(&self, scan: &Scan) -> leister::Result<Stream<Batch>> {
        let Self { schema, meaning, key, value, zone, .. } = self;
        let decoder =
            MessageDecoder::new(schema, *meaning, key.as_ref(), value, scan.columns, zone)?;
        let decoder = Arc::new(decoder);
        let for_spout = decoder.clone();
        let spout = self.kafka.batch_spout(&self.names[0], move |messages, out| {
            for_spout.decode(messages).map(|decoded| decoded.emit(out))
        });
        let spout =
            self.names.iter().fold(spout.start(self.start), |spout, name| spout.and_topic(name));
        let spout = if self.is_opaque { spout.opaque() } else { spout };
        let mut spout = match self.end {
            End::Time(time_ms) => spout.until_ms(time_ms),
            End::Latest => spout.bounded(),
            End::Unbounded => spout,
        };
        if !schema.key.is_empty() {
            let states = Vec::from_iter(scan.key_states.iter().map(String::as_str));
            let for_keys = decoder.clone();
            let key_of = move |message: &leister_connect::kafka::Message| for_keys.key_of(message);
            spout = spout.try_reconcile(&states, key_of, move |key| decoder.deletion(&key));
        }
        Ok(scan.topology.stream(scan.name, spout))
    }

    fn has_changes(&self) -> bool {
        self.meaning != Meaning::Append
    }
}

impl Sink for Topic {
    fn write(&self, input: &SinkInput) -> leister::Result<()> {
        let encoder = self.encoder().map_err(Error::usage)?;
        let step = format!("writing {}", self.schema.name);
        let messages = input.map(&step, move |batch, out| encoder.encode(batch, out))?;
        let sink = self.kafka.sink(&self.names[0], |encoded: &Encoded, message| {
            encoded.fill(message);
            Ok(())
        });
        let sink = self.id_prefix.iter().fold(sink, |sink, prefix| sink.id_prefix(prefix));
        let sink = self.refused_topic.iter().fold(sink, |sink, topic| sink.refused_topic(topic));
        messages.sink(
            input.name(),
            self.resends_unknown.into_iter().fold(sink, KafkaSink::resend_unknown),
        );
        Ok(())
    }

    fn check(&self) -> Result<()> {
        if self.names.len() > 1 {
            return Err(TableError::new("a table that is inserted into has one topic"));
        }
        self.encoder().map(drop)
    }

    fn mode(&self) -> SinkMode {
        if self.meaning == Meaning::Changes { SinkMode::Retract } else { SinkMode::Upsert }
    }
}
