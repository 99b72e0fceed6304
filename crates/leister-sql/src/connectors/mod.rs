//! What a table's options say about where its rows are, and the spouts and sinks for each kind.

mod database;
mod datagen;
mod formats;
pub(crate) mod kafka;
pub(crate) mod lookup;
mod messages;
mod object;
mod options;
mod parquet;
pub(crate) mod print;
mod reader;
mod writer;

pub(crate) use formats::Format;
pub(crate) use writer::Writer;

use crate::data::Row;
use crate::data::types::Type;
use crate::mistake::{Mistake, Result, refuse};
use crate::syntax::statements::Setting;
use arrow::datatypes::{Field, Fields};
use jiff::tz::TimeZone;
use leister::{Stream, Topology, internal};
use options::Options;
use reader::Reader;
use sqlparser::tokenizer::Span;
use std::path::PathBuf;

const NAMES: [&str; 9] = [
    "blackhole",
    "datagen",
    "filesystem",
    "jdbc",
    "kafka",
    "print",
    "redis",
    "stdin",
    "upsert-kafka",
];

/// A table's columns that are not computed.
#[derive(Clone)]
pub(crate) struct Schema {
    pub name: String,
    pub columns: Vec<Column>,
    /// Places among the physical columns.
    pub key: Vec<usize>,
}

#[derive(Clone)]
pub(crate) struct Column {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub metadata: Option<String>,
    pub place: Span,
}

impl Column {
    pub fn plain(name: &str, ty: Type) -> Self {
        Self { name: name.to_owned(), ty, not_null: false, metadata: None, place: Span::empty() }
    }
}

impl Schema {
    /// The columns that are in the records themselves.
    pub fn physical(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns.iter().filter(|column| column.metadata.is_none())
    }

    pub fn fields(&self) -> Fields {
        self.physical().map(|column| Field::new(&column.name, column.ty.clone(), true)).collect()
    }

    /// The places of the key's columns among all.
    pub fn key_places(&self) -> Vec<usize> {
        let physical = Vec::from_iter(
            (0..self.columns.len()).filter(|&at| self.columns[at].metadata.is_none()),
        );
        self.key.iter().map(|&at| physical[at]).collect()
    }

    fn expect_flat(&self, what: &str) -> Result<()> {
        match self.columns.iter().find(|column| column.ty.is_nested()) {
            Some(column) => Err(Mistake::new(format!(
                "{what} cannot hold a nested type; use a STRING, and JSON_STRING to fill it"
            ))
            .at(column.place)),
            None => Ok(()),
        }
    }
}

pub(crate) enum Connector {
    Files(PathBuf, Format),
    Stdin(Format),
    Datagen(datagen::Generator),
    Print { prefix: String },
    Blackhole,
    Database(database::Target),
    Kafka(Box<kafka::Topic>),
}

impl Connector {
    pub fn new(schema: &Schema, settings: Vec<Setting>, zone: &TimeZone) -> Result<Self> {
        let mut options = Options::new(settings)?;
        let name = options
            .need("connector", "filesystem", |name| options::choose("connector", name, &NAMES))?;
        let connector = match name {
            "filesystem" => {
                let path = options.need("path", "FILE OR FOLDER", formats::local_path)?;
                Self::Files(path, Format::new(schema, &mut options, zone)?)
            }
            "stdin" => Self::Stdin(Format::new(schema, &mut options, zone)?),
            "datagen" => Self::Datagen(datagen::Generator::new(schema, &mut options, zone)?),
            "print" => Self::Print {
                prefix: options.text("print-identifier").map_or(String::new(), |it| it + "> "),
            },
            "blackhole" => Self::Blackhole,
            "kafka" | "upsert-kafka" => Self::Kafka(Box::new(kafka::Topic::new(
                name != "kafka",
                schema,
                &mut options,
                zone,
            )?)),
            _ => Self::Database(database::Target::new(name, schema, &mut options, zone)?),
        };
        if matches!(&connector, Self::Stdin(format) if format.name() == "parquet") {
            refuse!("Parquet cannot be read from a pipe; give a path");
        }
        for column in &schema.columns {
            match connector {
                Self::Kafka(_) => messages::check_metadata(column)?,
                _ => reader::check_metadata(column, name == "filesystem")?,
            }
        }
        options.finish().map(|()| connector)
    }

    pub fn expect_readable(&self, schema: &Schema) -> Result<()> {
        match self {
            Self::Files(..) | Self::Stdin(_) | Self::Datagen(_) | Self::Kafka(_) => Ok(()),
            Self::Database(_) => refuse!(
                "{} is in a database, so it can be inserted into, or joined FOR SYSTEM_TIME AS OF \
                 a PROCTIME() column",
                schema.name
            ),
            _ => refuse!(
                "{} can only be inserted into, since it is {}",
                schema.name,
                self.describe()
            ),
        }
    }

    pub fn expect_writable(&self, schema: &Schema) -> Result<()> {
        match self {
            Self::Stdin(_) | Self::Datagen(_) => {
                refuse!("{} can only be read, since it is {}", schema.name, self.describe())
            }
            Self::Kafka(topic) => topic.expect_writable(),
            _ => Ok(()),
        }
    }

    /// Whether it takes updates with no key.
    pub fn takes_any_change(&self) -> bool {
        matches!(self, Self::Print { .. } | Self::Blackhole)
            || matches!(self, Self::Kafka(topic) if topic.takes_any_change())
    }

    /// Whether reading it gives changes to rows, and not only new ones.
    pub fn updates(&self) -> bool {
        matches!(self, Self::Kafka(topic) if topic.updates())
    }

    /// Whether its input never ends, even without `--follow`.
    pub fn is_endless(&self) -> bool {
        matches!(self, Self::Datagen(generator) if generator.rows.is_none())
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Files(path, format) => format!("{} at {}", format.name(), path.display()),
            Self::Stdin(format) => format!("{} on standard input", format.name()),
            Self::Datagen(_) => "generated".into(),
            Self::Print { .. } => "printed".into(),
            Self::Blackhole => "discarded".into(),
            Self::Database(target) => target.describe(),
            Self::Kafka(topic) => topic.describe(),
        }
    }

    /// Rows with the columns at the places `wanted`, which rise.
    pub fn read(
        &self,
        topology: &Topology,
        name: &str,
        schema: &Schema,
        wanted: &[usize],
    ) -> Stream<Row> {
        match self {
            Self::Files(path, format) => {
                topology.stream(name, internal::input(path, Reader::new(schema, format, wanted)))
            }
            Self::Stdin(format) => {
                topology.accept(leister::Guarantee::AtMostOnce);
                topology.stream(name, internal::stdin_as(Reader::new(schema, format, wanted)))
            }
            Self::Datagen(generator) => topology.stream(name, generator.spout(wanted)),
            Self::Kafka(topic) => topic.read(topology, name, schema, wanted),
            _ => unreachable!("the plan has checked that it can be read"),
        }
    }
}

/// One row with no columns.
pub(crate) fn single_row(topology: &Topology, name: &str) -> Stream<Row> {
    topology.stream(name, datagen::Generator::single().spout(&[]))
}
