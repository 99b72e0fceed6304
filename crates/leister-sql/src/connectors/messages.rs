//! Rows from Kafka's messages and to them. The key and the value each hold some of the columns.

use super::formats::{Format, Kind};
use super::options::Options;
use super::reader::Reader;
use super::{Column, Schema, Writer};
use crate::data::json::{self, Members};
use crate::data::types::{self, Type};
use crate::data::{Change, Row, Value, time};
use crate::mistake::{self, Mistake, refuse};
use jiff::tz::TimeZone;
use leister::{Error, Result, internal};
use leister_connect::kafka::{Message, Outgoing};

const METADATA: [&str; 6] = ["headers", "key", "offset", "partition", "timestamp", "topic"];

/// The row that a message takes away, of which only the key may be known, and the one that it brings.
pub(crate) type Revision = [Option<Row>; 2];

pub(super) fn check_metadata(column: &Column) -> mistake::Result<()> {
    let types = match column.metadata.as_deref() {
        None => return Ok(()),
        Some("headers") => [Type::Binary, Type::Utf8].map(|it| types::map(Type::Utf8, it)).into(),
        Some("key") => vec![Type::Utf8, Type::Binary],
        Some("offset") => vec![Type::Int64],
        Some("partition") => vec![Type::Int32, Type::Int64],
        Some("timestamp") => vec![types::timestamp(types::unit(3), true), types::TIMESTAMP],
        Some("topic") => vec![Type::Utf8],
        Some(other) => return Err(Mistake::unknown("metadata", other, METADATA).at(column.place)),
    };
    if types.contains(&column.ty) {
        return Ok(());
    }
    let names = Vec::from_iter(types.iter().map(types::name)).join(" or ");
    Err(Mistake::new(format!("this metadata is {names}")).at(column.place))
}

/// The key or the value.
#[derive(Clone)]
pub(super) struct Part {
    pub format: Format,
    /// Its columns, under the names that they have in it.
    schema: Schema,
    /// Their places among the table's physical columns.
    places: Vec<usize>,
}

impl Part {
    /// Its columns' names lose `strip`, and its options start with `prefix`.
    pub fn new(
        table: &Schema,
        places: Vec<usize>,
        strip: &str,
        prefix: &str,
        options: &mut Options,
        zone: &TimeZone,
    ) -> mistake::Result<Self> {
        let mut this = Self::of(table, places, strip, Format::json(zone));
        if this.places.is_empty() {
            refuse!("the value needs a column that is not in the key");
        }
        this.format = Format::for_messages(&this.schema, prefix, options, zone)?;
        Ok(this)
    }

    /// Lets it lack some columns that are `NOT NULL`, which another part has.
    pub fn excuse(&mut self, places: &[usize]) {
        let own = self.places.iter().zip(&mut self.schema.columns);
        own.for_each(|(place, column)| column.not_null &= !places.contains(place));
    }

    pub fn of(table: &Schema, places: Vec<usize>, strip: &str, format: Format) -> Self {
        let own = places.iter().filter_map(|&place| table.physical().nth(place));
        let renamed = |it: &Column| Column {
            name: it.name.strip_prefix(strip).unwrap_or(&it.name).to_owned(),
            ..it.clone()
        };
        Self {
            format,
            schema: Schema {
                name: table.name.clone(),
                columns: own.map(renamed).collect(),
                key: Vec::new(),
            },
            places,
        }
    }
}

struct PartReader {
    format: Format,
    reader: Reader,
    /// For each value that `reader` gives, its place in a row.
    targets: Vec<usize>,
    /// Whether the two are the same.
    is_whole: bool,
}

impl PartReader {
    fn new(table: &Schema, part: &Part, wanted: &[usize]) -> Self {
        let physical = Vec::from_iter(
            (0..table.columns.len()).filter(|&at| table.columns[at].metadata.is_none()),
        );
        let target = |(own, place): (usize, &usize)| {
            Some((own, wanted.iter().position(|it| *it == physical[*place])?))
        };
        let (own, targets): (Vec<_>, Vec<_>) =
            part.places.iter().enumerate().filter_map(target).unzip();
        let (reader, is_whole) = (
            Reader::new(&part.schema, &part.format, &own),
            targets.iter().copied().eq(0..wanted.len()),
        );
        Self { format: part.format.clone(), reader, targets, is_whole }
    }

    fn fill(&self, bytes: &[u8], row: &mut Row) -> Result<()> {
        let values = self.reader.message(bytes)?;
        if self.is_whole {
            *row = values;
        } else {
            self.targets.iter().zip(values).for_each(|(&at, value)| row[at] = value);
        }
        Ok(())
    }
}

pub(super) struct Decoder {
    key: Option<PartReader>,
    value: PartReader,
    width: usize,
    /// Each with its place in a row.
    metadata: Vec<(usize, Column)>,
}

fn bytes_as(bytes: Option<&[u8]>, ty: &Type) -> Result<Value> {
    Ok(match bytes {
        None => Value::Null,
        Some(bytes) if *ty == Type::Binary => Value::Bytes(bytes.into()),
        Some(bytes) => Value::text(
            str::from_utf8(bytes)
                .map_err(|_| Error::input("it is not UTF-8; declare it as BYTES"))?,
        ),
    })
}

impl Decoder {
    pub fn new(table: &Schema, key: Option<&Part>, value: &Part, wanted: &[usize]) -> Self {
        let columns = wanted.iter().map(|&at| table.columns[at].clone()).enumerate();
        Self {
            key: key
                .map(|key| PartReader::new(table, key, wanted))
                .filter(|it| !it.targets.is_empty()),
            value: PartReader::new(table, value, wanted),
            width: wanted.len(),
            metadata: columns.filter(|(_, column)| column.metadata.is_some()).collect(),
        }
    }

    fn metadata(&self, message: &Message, Column { metadata, ty, .. }: &Column) -> Result<Value> {
        Ok(match metadata.as_deref().unwrap_or_default() {
            "headers" => {
                let entry =
                    |(name, value)| Ok((Value::text(name), bytes_as(value, types::parts(ty)[1])?));
                json::map_of(message.headers().map(entry).collect::<Result<_>>()?)
            }
            "key" => bytes_as(message.key(), ty)?,
            "offset" => Value::Int(message.offset()),
            "partition" => Value::Int(message.partition().into()),
            "topic" => Value::text(message.topic()),
            _ if time::is_instant(ty) => message.timestamp_ms().map_or(Value::Null, Value::Int),
            _ => {
                let (zone, instant) =
                    (&self.value.format.reading.zone, types::timestamp(types::unit(3), true));
                let local =
                    message.timestamp_ms().and_then(|ms| time::to_local(ms, &instant, zone));
                local.and_then(|it| time::from_local(it, ty, zone)).map_or(Value::Null, Value::Int)
            }
        })
    }

    /// As in Flink, a column that is in both parts is taken from the value.
    fn with_value(&self, message: &Message, value: Option<&[u8]>) -> Result<Row> {
        let within =
            |what: &str, error: Error| Error::new(error.kind(), format!("{what}: {error}"));
        let mut row = Row::new();
        if !self.value.is_whole || value.is_none() {
            row.resize(self.width, Value::Null);
            if let Some((reader, key)) = self.key.as_ref().zip(message.key()) {
                reader.fill(key, &mut row).map_err(|error| within("the key", error))?;
            }
        }
        value.map_or(Ok(()), |value| self.value.fill(value, &mut row))?;
        for (at, column) in &self.metadata {
            row[*at] =
                self.metadata(message, column).map_err(|error| within(&column.name, error))?;
        }
        Ok(row)
    }

    pub fn row(&self, message: &Message) -> Result<Row> {
        self.with_value(message, message.value())
    }

    pub fn upsert(&self, message: &Message) -> Result<Revision> {
        let (Some(reader), Some(key)) = (&self.key, message.key()) else {
            return Err(Error::input("the message has no key, which upsert-kafka needs"));
        };
        let mut row = self.row(message)?;
        reader.fill(key, &mut row)?;
        Ok(if message.value().is_some() { [None, Some(row)] } else { [Some(row), None] })
    }

    pub fn debezium(&self, message: &Message, needs_before: bool) -> Result<Revision> {
        let parse = |text| {
            serde_json::from_str::<Members>(text)
                .map_err(|error| internal::explain_json(&error, text))
        };
        let mut event = parse(message.text()?)?;
        if let (None, Some(payload)) = (event.get("op"), event.get("payload")) {
            event = parse(payload.get())?;
        }
        let side = |name: &str, is_needed: bool| match event
            .get(name)
            .map(|it| it.get())
            .filter(|it| *it != "null")
        {
            Some(row) => self.with_value(message, Some(row.as_bytes())).map(Some),
            None if !is_needed => Ok(None),
            None if name == "after" => Err(Error::input("the change has no \"after\"")),
            None => Err(Error::input(
                "the change has no \"before\"; in PostgreSQL set REPLICA IDENTITY FULL, or give the table a PRIMARY KEY",
            )),
        };
        match event.get("op").map_or("", |op| op.get()) {
            "\"c\"" | "\"r\"" => Ok([None, side("after", true)?]),
            "\"u\"" => Ok([side("before", needs_before)?, side("after", true)?]),
            "\"d\"" => Ok([side("before", true)?, None]),
            "" => Err(Error::input("it has no \"op\", so it is no change from Debezium")),
            other => Err(Error::input(format!(
                "its op is {}, and not c, r, u or d",
                internal::shorten(other)
            ))),
        }
    }
}

pub(super) struct Encoder {
    key: Option<(Writer, Vec<usize>)>,
    value: (Writer, Vec<usize>),
    /// For Debezium: the place of a row's change.
    change: Option<usize>,
}

impl Encoder {
    pub fn new(table: &Schema, key: Option<&Part>, value: &Part) -> Self {
        let writer = |part: &Part| (Writer::new(&part.schema, &part.format), part.places.clone());
        let change =
            matches!(value.format.kind, Kind::Debezium { .. }).then(|| table.physical().count());
        Self { key: key.map(writer), value: writer(value), change }
    }

    pub fn key(&self, values: &[Value], message: &mut Outgoing) -> Result<()> {
        let mut bytes = Vec::new();
        if let Some((writer, _)) = &self.key
            && writer.message(values, &mut bytes)?
        {
            message.key(bytes);
        }
        Ok(())
    }

    pub fn row(&self, row: &Row, message: &mut Outgoing) -> Result<()> {
        let pick = |places: &[usize]| Row::from_iter(places.iter().map(|&at| row[at].clone()));
        self.key.iter().try_for_each(|(_, places)| self.key(&pick(places), message))?;
        let [start, end] = match self.change.map(|at| row.get(at).is_some_and(Change::takes_back)) {
            None => ["", ""],
            Some(true) => [r#"{"before":"#, r#","after":null,"op":"d"}"#],
            Some(false) => [r#"{"before":null,"after":"#, r#","op":"c"}"#],
        };
        let mut bytes = Vec::with_capacity(128);
        bytes.extend(start.as_bytes());
        if self.value.0.message(&pick(&self.value.1), &mut bytes)? {
            bytes.extend(end.as_bytes());
            message.value(bytes);
        }
        Ok(())
    }
}
