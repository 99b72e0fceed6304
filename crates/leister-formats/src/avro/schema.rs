//! An Avro schema, and its parser. It keeps what Kafka Connect and Debezium say of a type, which a
//! general parser drops.

use crate::data::types::{self, Type};
use crate::scalar::MAX_SCALE;
use arrow::datatypes::TimeUnit::{self, Microsecond, Millisecond, Nanosecond};
use serde_json::Value as Json;
use std::collections::HashMap;

/// The index of a type in its [`Schema`].
pub(crate) type NodeId = usize;

/// The types of a schema. They refer to each other by index, since a record may hold itself.
pub(crate) struct Schema {
    nodes: Vec<Node>,
    pub root: NodeId,
}

pub(crate) enum Node {
    Null,
    Leaf(Leaf),
    Enum { symbols: Vec<String>, default: Option<String> },
    Array(NodeId),
    Map(NodeId),
    Union(Vec<NodeId>),
    Record(Record),
}

pub(crate) struct Record {
    /// Its name, with its namespace.
    pub name: String,
    pub fields: Vec<Field>,
    /// Whether its values take no bytes.
    pub is_empty: bool,
}

pub(crate) struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub node: NodeId,
    pub default: Option<Json>,
}

/// A type that holds no others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Leaf {
    pub physical: Physical,
    pub logical: Logical,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Physical {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
}

/// What a leaf's number, bytes or text stand for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Logical {
    None,
    Decimal {
        precision: u32,
        scale: i32,
    },
    /// Sixteen bytes.
    Uuid,
    Date,
    Time(TimeUnit),
    Timestamp {
        unit: TimeUnit,
        is_instant: bool,
    },
    /// ISO 8601 text with an offset.
    InstantText,
    /// ISO 8601 text of a date or a time in no zone, which ends in a `Z` all the same.
    LocalText,
}

impl Leaf {
    pub const STRING: Self = Self { physical: Physical::String, logical: Logical::None };

    /// The type of a column that holds its values.
    pub fn column_type(self) -> Type {
        match (self.logical, self.physical) {
            (Logical::Decimal { precision, scale }, _) => {
                // Kafka Connect says 64 digits if it does not know.
                let precision = precision.clamp(1, types::MAX_PRECISION.into()) as u8;
                match u8::try_from(scale) {
                    Ok(scale) if scale <= precision => Type::Decimal128(precision, scale as i8),
                    _ => Type::Utf8,
                }
            }
            (Logical::Date, _) => Type::Date32,
            (Logical::Time(_), _) => types::TIME,
            (Logical::Timestamp { unit, is_instant }, _) => types::timestamp(unit, is_instant),
            (Logical::InstantText, _) => types::timestamp(Microsecond, true),
            (Logical::Uuid, _) | (_, Physical::String) => Type::Utf8,
            (_, Physical::Boolean) => Type::Boolean,
            (_, Physical::Int) => Type::Int32,
            (_, Physical::Long) => Type::Int64,
            (_, Physical::Float) => Type::Float32,
            (_, Physical::Double) => Type::Float64,
            (_, Physical::Bytes | Physical::Fixed(_)) => Type::Binary,
        }
    }
}

impl std::ops::Index<NodeId> for Schema {
    type Output = Node;

    #[inline]
    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }
}

impl Schema {
    /// Parses a schema, which may use the named types of the schemas in `references`.
    pub fn parse<'a>(
        text: &'a str,
        references: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, String> {
        let mut parser = Parser::default();
        let mut root = 0;
        for text in references.into_iter().chain([text]) {
            let json =
                serde_json::from_str(text).map_err(|error| format!("it is not JSON: {error}"));
            root = parser.node(&json?, "")?;
        }
        Ok(Self { nodes: parser.nodes, root })
    }

    /// The branches of a union. Any other type is its own only branch.
    pub fn branches(&self, node: NodeId) -> Vec<NodeId> {
        if let Node::Union(branches) = &self[node] { branches.clone() } else { vec![node] }
    }

    /// The branches that are not null.
    pub fn values(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.branches(node).into_iter().filter(|&branch| !matches!(self[branch], Node::Null))
    }

    /// The record that `node` is, or the first in its union.
    pub fn record(&self, node: NodeId) -> Option<&Record> {
        self.values(node).find_map(|branch| match &self[branch] {
            Node::Record(record) => Some(record),
            _ => None,
        })
    }

    /// The index of that record's branch, if `node` is a union.
    pub fn record_branch(&self, node: NodeId) -> Option<i64> {
        let Node::Union(branches) = &self[node] else { return None };
        let is_record = |&branch: &NodeId| matches!(self[branch], Node::Record(_));
        branches.iter().position(is_record).map(|index| index as i64)
    }

    /// The key and the value of Kafka Connect's map entry, if `node` is one. A map whose keys are not
    /// strings is an array of those.
    pub fn entry(&self, node: NodeId) -> Option<[NodeId; 2]> {
        let Node::Record(Record { fields, .. }) = &self[node] else { return None };
        let [key, value] = &fields[..] else { return None };
        (key.name == "key" && value.name == "value").then_some([key.node, value.node])
    }

    /// Whether `node` is Debezium's decimal that has a scale of its own in each value.
    pub fn is_variable_decimal(&self, node: NodeId) -> bool {
        let Node::Record(Record { name, fields, .. }) = &self[node] else { return false };
        let physical = |field: &Field| match self[field.node] {
            Node::Leaf(leaf) => Some(leaf.physical),
            _ => None,
        };
        name == "io.debezium.data.VariableScaleDecimal"
            && fields.iter().map(physical).eq([Physical::Int, Physical::Bytes].map(Some))
    }

    /// A few words on a type, for a message.
    pub fn describe(&self, node: NodeId) -> String {
        match &self[node] {
            Node::Null => "null".into(),
            Node::Leaf(Leaf { physical, logical: Logical::None }) => {
                format!("{physical:?}").to_lowercase()
            }
            Node::Leaf(leaf) => types::name(&leaf.column_type()),
            Node::Enum { .. } => "an enum".into(),
            Node::Array(_) => "an array".into(),
            Node::Map(_) => "a map".into(),
            Node::Union(_) => {
                Vec::from_iter(self.values(node).map(|branch| self.describe(branch))).join(" or ")
            }
            Node::Record(record) => format!("the record {}", record.name),
        }
    }
}

/// Its recursion is bounded by the JSON parser's limit on depth.
#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    by_name: HashMap<String, NodeId>,
}

fn strings(json: &Json) -> Vec<String> {
    json.as_array().into_iter().flatten().filter_map(Json::as_str).map(str::to_owned).collect()
}

fn full_name(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.into()
    } else {
        format!("{namespace}.{name}")
    }
}

impl Parser {
    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// Adds a type that has a name, and returns that name too.
    fn add_named(&mut self, json: &Json, namespace: &str) -> Result<(NodeId, String), String> {
        let name = json["name"].as_str().ok_or("a record, an enum or a fixed has no name")?;
        let name = full_name(name, json["namespace"].as_str().unwrap_or(namespace));
        let node = self.add(Node::Record(Record {
            name: name.clone(),
            fields: Vec::new(),
            is_empty: false,
        }));
        self.by_name.insert(name.clone(), node);
        Ok((node, name))
    }

    fn node(&mut self, json: &Json, namespace: &str) -> Result<NodeId, String> {
        let kind = match json {
            Json::String(name) => name,
            Json::Array(branches) => {
                let branches = branches.iter().map(|branch| self.node(branch, namespace));
                let branches = branches.collect::<Result<Vec<_>, _>>()?;
                if branches.iter().any(|&branch| matches!(self.nodes[branch], Node::Union(_))) {
                    return Err("a union holds a union".into());
                }
                return Ok(self.add(Node::Union(branches)));
            }
            Json::Object(members) => match members.get("type") {
                Some(Json::String(name)) => name,
                inner => return self.node(inner.unwrap_or(&Json::Null), namespace),
            },
            _ => return Err("a type is missing".into()),
        };
        let leaf = |physical| {
            Ok::<_, String>(Node::Leaf(Leaf { physical, logical: logical(json, physical)? }))
        };
        let node = match kind.as_str() {
            "null" => Node::Null,
            "boolean" => leaf(Physical::Boolean)?,
            "int" => leaf(Physical::Int)?,
            "long" => leaf(Physical::Long)?,
            "float" => leaf(Physical::Float)?,
            "double" => leaf(Physical::Double)?,
            "bytes" => leaf(Physical::Bytes)?,
            "string" => leaf(Physical::String)?,
            name if json.is_string() => return self.named(name, namespace),
            "array" => Node::Array(self.node(&json["items"], namespace)?),
            "map" => Node::Map(self.node(&json["values"], namespace)?),
            "record" | "error" | "enum" | "fixed" => {
                let (node, name) = self.add_named(json, namespace)?;
                self.nodes[node] = match kind.as_str() {
                    "enum" => Node::Enum {
                        symbols: strings(&json["symbols"]),
                        default: json["default"].as_str().map(str::to_owned),
                    },
                    "fixed" => {
                        let size = json["size"].as_u64().ok_or(format!("{name} has no size"))?;
                        leaf(Physical::Fixed(size as usize))?
                    }
                    _ => Node::Record(self.record(json, name)?),
                };
                return Ok(node);
            }
            name => return self.named(name, namespace),
        };
        Ok(self.add(node))
    }

    fn named(&self, name: &str, namespace: &str) -> Result<NodeId, String> {
        let found = self.by_name.get(&full_name(name, namespace)).or(self.by_name.get(name));
        found.copied().ok_or_else(|| format!("there is no type {name:?}"))
    }

    fn record(&mut self, json: &Json, name: String) -> Result<Record, String> {
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        let mut fields = Vec::new();
        for field in json["fields"].as_array().ok_or(format!("{name} has no fields"))? {
            let field_name = field["name"].as_str();
            fields.push(Field {
                name: field_name.ok_or_else(|| format!("a field of {name} has no name"))?.into(),
                aliases: strings(&field["aliases"]),
                node: self.node(&field["type"], namespace)?,
                default: field.get("default").cloned(),
            });
        }
        let is_empty = fields.iter().all(|field| match &self.nodes[field.node] {
            Node::Null | Node::Leaf(Leaf { physical: Physical::Fixed(0), .. }) => true,
            Node::Record(record) => record.is_empty,
            _ => false,
        });
        Ok(Record { name, fields, is_empty })
    }
}

/// As Avro prescribes, a logical type that is unknown, or is on another physical type, is ignored.
fn logical(json: &Json, physical: Physical) -> Result<Logical, String> {
    use Physical::{Bytes, Fixed, Int, Long};
    let timestamp = |unit, is_instant| Logical::Timestamp { unit, is_instant };
    let name = json["logicalType"].as_str().or(json["connect.name"].as_str()).unwrap_or_default();
    let short = ["io.debezium.time.", "org.apache.kafka.connect.data."];
    let short = short.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
    Ok(match (short, physical) {
        ("decimal" | "Decimal", Bytes | Fixed(_)) => {
            let in_connect = json["connect.parameters"]["scale"].as_str();
            let scale = json["scale"].as_i64().or_else(|| in_connect?.parse().ok()).unwrap_or(0);
            if scale.unsigned_abs() > MAX_SCALE as u64 {
                return Err(format!("a decimal has the scale {scale}"));
            }
            let precision = json["precision"].as_u64().and_then(|digits| digits.try_into().ok());
            Logical::Decimal { precision: precision.unwrap_or(u32::MAX), scale: scale as i32 }
        }
        ("uuid", Fixed(16)) => Logical::Uuid,
        ("date" | "Date", Int) => Logical::Date,
        ("time-millis" | "Time", Int) => Logical::Time(Millisecond),
        ("time-micros" | "MicroTime", Long) => Logical::Time(Microsecond),
        ("NanoTime", Long) => Logical::Time(Nanosecond),
        ("timestamp-millis", Long) => timestamp(Millisecond, true),
        ("timestamp-micros", Long) => timestamp(Microsecond, true),
        ("timestamp-nanos", Long) => timestamp(Nanosecond, true),
        ("local-timestamp-millis" | "Timestamp", Long) => timestamp(Millisecond, false),
        ("local-timestamp-micros" | "MicroTimestamp", Long) => timestamp(Microsecond, false),
        ("local-timestamp-nanos" | "NanoTimestamp", Long) => timestamp(Nanosecond, false),
        ("ZonedTimestamp", Physical::String) => Logical::InstantText,
        ("IsoDate" | "IsoTime" | "IsoTimestamp", Physical::String) => Logical::LocalText,
        _ => Logical::None,
    })
}
