//! Flink's mapping of types: the schema that a table's columns stand for, and the reverse.

use super::schema::{Node, NodeId, Record, Schema};
use crate::data::types::{self, Type};
use crate::error::TableError;
use crate::field_names::{MAX_FOUND_FIELDS, MAX_FOUND_NESTING};
use crate::table::Column;
use arrow::datatypes::TimeUnit;
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;

/// Flink's names, so that a subject which Flink has written takes our schema too.
const NAMESPACE: &str = "org.apache.flink.avro.generated";
const RECORD: &str = "record";

/// The schema of `columns`. With `is_legacy`, a `TIMESTAMP` is written as an instant in UTC.
pub(super) fn schema_of(columns: &[Column], is_legacy: bool) -> Result<String, TableError> {
    let mut mapper = Mapper { is_legacy, names: BTreeSet::new() };
    let fields = columns.iter().map(|Column { name, ty, not_null, .. }| {
        mapper
            .field(name, ty, *not_null, RECORD)
            .map_err(|reason| TableError::in_column(name, reason))
    });
    let fields = fields.collect::<Result<Vec<_>, _>>()?;
    let record =
        json!({"type": "record", "name": RECORD, "namespace": NAMESPACE, "fields": fields});
    Ok(record.to_string())
}

struct Mapper {
    is_legacy: bool,
    /// The names of the nested records so far.
    names: BTreeSet<String>,
}

impl Mapper {
    fn field(
        &mut self,
        name: &str,
        ty: &Type,
        not_null: bool,
        parent: &str,
    ) -> Result<Json, String> {
        let is_valid = name.starts_with(|c: char| c.is_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        if !is_valid {
            return Err(format!(
                "Avro cannot name a field {name:?}; use letters, digits and _, and no digit first"
            ));
        }
        let ty = self.ty(ty, &format!("{parent}_{name}"))?;
        Ok(if not_null {
            json!({"name": name, "type": ty})
        } else {
            json!({"name": name, "type": ["null", ty], "default": null})
        })
    }

    /// The Avro type of `ty`. A record in it gets the name `name`.
    fn ty(&mut self, ty: &Type, name: &str) -> Result<Json, String> {
        let parts = types::parts(ty);
        Ok(match ty {
            Type::Boolean => json!("boolean"),
            Type::Int8 | Type::Int16 | Type::Int32 => json!("int"),
            Type::Int64 => json!("long"),
            Type::Float32 => json!("float"),
            Type::Float64 => json!("double"),
            Type::Utf8 => json!("string"),
            Type::Binary => json!("bytes"),
            Type::Decimal128(precision, scale) => {
                json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
            }
            Type::Date32 => json!({"type": "int", "logicalType": "date"}),
            Type::Time32(_) => json!({"type": "int", "logicalType": "time-millis"}),
            Type::Timestamp(unit, zone) => {
                let local = if zone.is_some() || self.is_legacy { "" } else { "local-" };
                let unit = match unit {
                    TimeUnit::Second | TimeUnit::Millisecond => "millis",
                    TimeUnit::Microsecond => "micros",
                    TimeUnit::Nanosecond => "nanos",
                };
                json!({"type": "long", "logicalType": format!("{local}timestamp-{unit}")})
            }
            Type::List(_) => json!({"type": "array", "items": ["null", self.ty(parts[0], name)?]}),
            Type::Map(..) if *parts[0] == Type::Utf8 => {
                json!({"type": "map", "values": ["null", self.ty(parts[1], name)?]})
            }
            Type::Map(..) => {
                return Err("the keys of a map in Avro are strings; declare them so".into());
            }
            Type::Struct(fields) => {
                let mut name = name.to_owned();
                while !self.names.insert(name.clone()) {
                    name.push('_');
                }
                let fields = fields.iter();
                let fields =
                    fields.map(|field| self.field(field.name(), field.data_type(), false, &name));
                let fields = fields.collect::<Result<Vec<_>, _>>()?;
                json!({"type": "record", "name": name, "fields": fields})
            }
            other => return Err(format!("Avro cannot hold {}; CAST it", types::name(other))),
        })
    }
}

/// The columns that hold values of the type `node`. One that is no record gets the column `name`.
pub(crate) fn columns_of(
    schema: &Schema,
    node: NodeId,
    name: &str,
) -> Result<Vec<Column>, TableError> {
    let mut finder = TypeFinder { schema, enclosing: Vec::new(), fields: 0 };
    let mut columns = Vec::<Column>::new();
    // A union of records, one for each kind of event, has the fields of all.
    for branch in schema.values(node) {
        finder.enclosing = vec![branch];
        let fields = match &schema[branch] {
            Node::Record(record) => finder.fields(record),
            _ => vec![(name.to_owned(), finder.ty(branch))],
        };
        for (name, ty) in fields {
            match columns.iter_mut().find(|column| column.name == name) {
                Some(column) => column.ty = common(&column.ty, &ty),
                None => columns.push(Column::plain(&name, ty)),
            }
        }
    }
    if finder.fields > MAX_FOUND_FIELDS || columns.is_empty() {
        let message =
            format!("the schema has no fields, or over {MAX_FOUND_FIELDS}; declare the columns");
        return Err(TableError::new(message));
    }
    Ok(columns)
}

/// A type for the values of both `a` and `b`. A string holds any.
fn common(a: &Type, b: &Type) -> Type {
    let is_exact =
        a == b || (a.is_integer() && b.is_integer()) || (a.is_floating() && b.is_floating());
    types::common(a, b).filter(|_| is_exact).unwrap_or(Type::Utf8)
}

struct TypeFinder<'a> {
    schema: &'a Schema,
    /// The types that the current one is inside.
    enclosing: Vec<NodeId>,
    fields: usize,
}

impl TypeFinder<'_> {
    fn fields(&mut self, record: &Record) -> Vec<(String, Type)> {
        self.fields += record.fields.len();
        record.fields.iter().map(|field| (field.name.clone(), self.ty(field.node))).collect()
    }

    /// What SQL has no type for, such as a record inside itself, is a string of JSON.
    fn ty(&mut self, node: NodeId) -> Type {
        let schema = self.schema;
        match &schema[node] {
            Node::Leaf(leaf) => return leaf.column_type(),
            Node::Union(_) => {
                let types = schema.values(node).map(|branch| self.ty(branch));
                return types.reduce(|a, b| common(&a, &b)).unwrap_or(Type::Utf8);
            }
            _ if self.enclosing.contains(&node)
                || self.enclosing.len() > MAX_FOUND_NESTING
                || self.fields > MAX_FOUND_FIELDS =>
            {
                return Type::Utf8;
            }
            _ => self.enclosing.push(node),
        }
        let ty = match &schema[node] {
            Node::Array(item) => types::array(self.ty(*item)),
            Node::Map(value) => types::map(Type::Utf8, self.ty(*value)),
            Node::Record(record)
                if !record.fields.is_empty() && !schema.is_variable_decimal(node) =>
            {
                types::row(self.fields(record))
            }
            _ => Type::Utf8,
        };
        self.enclosing.pop();
        ty
    }
}
