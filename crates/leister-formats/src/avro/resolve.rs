//! Schema resolution: planning how the values of a writer's schema are read as a table's.

use super::binary::Cursor;
use super::json::encode_default;
use super::read::{Branch, Read, Reading, RecordRead, RowReader, Step};
use super::schema::{Field, Leaf, Logical, Node, NodeId, Physical, Record, Schema};
use crate::data::Value;
use crate::data::time;
use crate::data::types::{self, Type};
use crate::field_names::Matches;
use crate::scalar::{self, Conversion, Scalar};
use arrow::datatypes::{Fields, TimeUnit};
use std::sync::Arc;

/// How many steps a plan may have. Unions of named records can make a short schema stand for many.
const MAX_STEPS: usize = 200_000;

/// A type in the table's own schema, which has the defaults and the aliases of its columns.
#[derive(Clone)]
pub(crate) struct ReaderSchema {
    pub schema: Arc<Schema>,
    pub node: NodeId,
    /// Whether an enum's default takes the place of a symbol that it lacks.
    pub limits_enums: bool,
}

/// Some of a table's columns, which records are read into.
#[derive(Clone)]
pub(crate) struct Target {
    /// All the columns. Which field a column gets does not depend on which are wanted.
    pub fields: Fields,
    /// The indexes of the wanted ones.
    pub wanted: Vec<usize>,
    pub conversion: Conversion,
}

impl Target {
    pub fn wanted_fields(&self) -> Fields {
        self.wanted.iter().map(|&at| self.fields[at].clone()).collect()
    }

    /// Plans the reading of values of the type `node` of the `writer`, as rows.
    pub fn resolve(
        &self,
        writer: &Arc<Schema>,
        node: NodeId,
        reader: Option<&ReaderSchema>,
    ) -> RowReader {
        let mut resolver = Resolver::new(writer, reader, &self.conversion);
        let reader_node = reader.map(|reader| reader.node);
        let branches = writer.branches(node).into_iter().map(|node| match &writer[node] {
            Node::Null => Branch::Null,
            Node::Record(record) => {
                Branch::Row(resolver.record(record, &self.fields, Some(&self.wanted), reader_node))
            }
            // A message's key is often a bare string or number.
            _ if let [only] = &self.fields[..] => {
                let read = resolver.value(node, only.data_type(), reader_node);
                let target = Some((0, read)).filter(|_| !self.wanted.is_empty());
                let names = self.wanted.iter().map(|_| only.name().clone()).collect();
                Branch::Row(RecordRead {
                    steps: vec![Step { node, target }],
                    names,
                    defaults: Vec::new(),
                })
            }
            _ => Branch::Refused(format!(
                "its schema is {}, and not a record, so it fits only one column",
                writer.describe(node)
            )),
        });
        RowReader {
            branches: branches.collect(),
            is_union: matches!(writer[node], Node::Union(_)),
            lacks: resolver.lacks,
            reading: Reading { schema: writer.clone(), conversion: self.conversion.clone() },
        }
    }
}

struct Resolver<'a> {
    writer: &'a Schema,
    reader: Option<&'a ReaderSchema>,
    conversion: &'a Conversion,
    steps: usize,
    lacks: Vec<(Option<usize>, String)>,
}

fn match_fields<'a>(columns: &'a Fields, record: &'a Record) -> Matches<'a> {
    let names = columns.iter().map(|column| column.name().as_str());
    Matches::exact(names, record.fields.iter().map(|field| field.name.as_str()))
}

impl<'a> Resolver<'a> {
    fn new(
        writer: &'a Schema,
        reader: Option<&'a ReaderSchema>,
        conversion: &'a Conversion,
    ) -> Self {
        Self { writer, reader, conversion, steps: 0, lacks: Vec::new() }
    }

    /// What `pick` finds in a branch of the reader's type `node`.
    fn in_reader<T>(
        &self,
        node: Option<NodeId>,
        pick: impl Fn(&'a Node) -> Option<T>,
    ) -> Option<T> {
        let schema: &'a Schema = &self.reader?.schema;
        schema.values(node?).find_map(|branch| pick(&schema[branch]))
    }

    /// Plans the reading of the writer's type `node` as `to`, whose type in the reader is `reader`.
    fn value(&mut self, node: NodeId, to: &Type, reader: Option<NodeId>) -> Read {
        self.steps += 1;
        if self.steps > MAX_STEPS {
            return Read::Refused(format!("its schema has more than {MAX_STEPS} types in all"));
        }
        let writer = self.writer;
        let inner = self.in_reader(reader, |node| match node {
            Node::Array(inner) | Node::Map(inner) => Some(*inner),
            _ => None,
        });
        let parts = types::parts(to);
        match (&writer[node], to) {
            (Node::Null, _) => Read::Null,
            (Node::Union(branches), _) => {
                Read::Union(branches.iter().map(|&node| self.value(node, to, reader)).collect())
            }
            (Node::Leaf(leaf), _) if !to.is_nested() => self.leaf(*leaf, to),
            (Node::Enum { symbols, .. }, _) if !to.is_nested() => self.symbols(symbols, to, reader),
            (Node::Record(record), Type::Struct(fields)) => {
                Read::Record(self.record(record, fields, None, reader))
            }
            (Node::Array(item), Type::List(_)) => {
                Read::Array(Box::new(self.value(*item, parts[0], inner)))
            }
            (Node::Map(value), Type::Map(..)) => {
                let key = self.leaf(Leaf::STRING, parts[0]);
                Read::Map(Box::new([key, self.value(*value, parts[1], inner)]))
            }
            (Node::Array(item), Type::Map(..)) if let Some([key, value]) = writer.entry(*item) => {
                let key = self.value(key, parts[0], None);
                Read::Map(Box::new([key, self.value(value, parts[1], None)]))
            }
            _ if writer.is_variable_decimal(node) => Read::VariableDecimal(to.clone()),
            (_, Type::Utf8) => Read::Json(node),
            _ => Read::Refused(format!(
                "its schema has {}, which cannot be read as {}; change the column's type",
                writer.describe(node),
                types::name(to)
            )),
        }
    }

    fn leaf(&self, leaf: Leaf, to: &Type) -> Read {
        let is_unchanged = match (leaf.logical, to) {
            _ if to.is_integer() => true,
            (Logical::None, Type::Timestamp(unit, _)) => *unit != TimeUnit::Second,
            (Logical::None | Logical::Date, Type::Date32) => true,
            (Logical::None | Logical::Time(TimeUnit::Millisecond), Type::Time32(_)) => true,
            (Logical::Timestamp { unit, is_instant }, Type::Timestamp(to_unit, _)) => {
                let is_same_kind = is_instant == time::is_instant(to);
                unit == *to_unit && (is_same_kind || !self.conversion.shifts(to))
            }
            _ => false,
        };
        match (leaf.physical, leaf.logical, to) {
            (Physical::Int | Physical::Long, ..) if is_unchanged => {
                Read::Integer { range: scalar::range_of(to), leaf, to: to.clone() }
            }
            (Physical::String, _, Type::Utf8) | (Physical::Bytes, Logical::None, Type::Utf8) => {
                Read::Text
            }
            (physical, _, Type::Binary) => {
                let physical =
                    if physical == Physical::String { Physical::Bytes } else { physical };
                Read::Leaf(Leaf { physical, logical: Logical::None }, Type::Binary)
            }
            _ => Read::Leaf(leaf, to.clone()),
        }
    }

    fn symbols(&mut self, symbols: &[String], to: &Type, reader: Option<NodeId>) -> Read {
        self.steps += symbols.len();
        let reader = reader.filter(|_| self.reader.is_some_and(|reader| reader.limits_enums));
        let known = self.in_reader(reader, |node| match node {
            Node::Enum { symbols, default: Some(default) } => Some((symbols, default)),
            _ => None,
        });
        let value = |symbol: &String| {
            let default = known.filter(|(known, _)| !known.contains(symbol));
            let symbol = default.map_or(symbol, |(_, default)| default);
            self.conversion.value(Scalar::Text(symbol), to).map_err(|error| error.reason)
        };
        Read::Enum(symbols.iter().map(value).collect())
    }

    /// Plans the reading of a record as `columns`. Only a whole row has some that are `wanted`.
    fn record(
        &mut self,
        record: &Record,
        columns: &Fields,
        wanted: Option<&[usize]>,
        reader: Option<NodeId>,
    ) -> RecordRead {
        self.steps += record.fields.len();
        let declared = self.declared_fields(columns, reader);
        let matches = match_fields(columns, record)
            .or(|column, field| {
                declared[column].is_some_and(|own| own.aliases.contains(&record.fields[field].name))
            })
            .or(|column, field| record.fields[field].aliases.contains(columns[column].name()))
            .or_in_any_case();
        let steps = record.fields.iter().map(|field| Step { node: field.node, target: None });
        let mut read = RecordRead { steps: steps.collect(), ..RecordRead::default() };
        let all = Vec::from_iter(0..columns.len());
        for (at, &column) in wanted.unwrap_or(&all).iter().enumerate() {
            let (to, declared) = (columns[column].data_type(), declared[column]);
            read.names.push(columns[column].name().clone());
            if let Some(field) = matches.found[column] {
                let value = self.value(read.steps[field].node, to, declared.map(|own| own.node));
                read.steps[field].target = Some((at, value));
            } else if let Some(default) = declared.and_then(|own| self.default(own, to)) {
                read.defaults.push((at, default));
            } else {
                self.lacks.push((wanted.map(|_| at), matches.lack(column)));
            }
        }
        read
    }

    /// The field of each column in the reader's record.
    fn declared_fields(&self, columns: &Fields, reader: Option<NodeId>) -> Vec<Option<&'a Field>> {
        let record = self.reader.zip(reader).and_then(|(reader, node)| reader.schema.record(node));
        let Some(record) = record else { return vec![None; columns.len()] };
        let found = match_fields(columns, record).or_in_any_case().found;
        found.into_iter().map(|field| Some(&record.fields[field?])).collect()
    }

    /// The default of one of the reader's fields, as a value of the type `to`.
    fn default(&self, field: &Field, to: &Type) -> Option<Value> {
        let schema = &self.reader?.schema;
        let bytes = encode_default(schema, field.node, field.default.as_ref()?)?;
        let read = Resolver::new(schema, None, self.conversion).value(field.node, to, None);
        let reading = Reading { schema: schema.clone(), conversion: self.conversion.clone() };
        reading.value(&read, &mut Cursor::new(&bytes)).ok()
    }
}
