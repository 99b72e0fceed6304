//! Between Avro's values and JSON: a value as text, and a field's default as bytes.

use super::binary::{Cursor, Damage, MAX_DEPTH, put_bytes, put_long};
use super::schema::{Leaf, Node, NodeId, Physical, Schema};
use crate::data::json::write_string;
use crate::data::text::ParseError;
use serde_json::Value as Json;

/// The longest that a default may be, with the defaults of its own fields filled in.
const MAX_DEFAULT_VALUES: usize = 100_000;

/// Reads a value of the type `node` as JSON. A union gives the value of its branch.
pub(super) fn to_json(
    cursor: &mut Cursor,
    schema: &Schema,
    node: NodeId,
) -> Result<String, ParseError> {
    let mut out = Vec::new();
    write(cursor, schema, node, 0, &mut out)?;
    Ok(String::from_utf8_lossy(&out).into_owned())
}

fn write(
    cursor: &mut Cursor,
    schema: &Schema,
    node: NodeId,
    depth: usize,
    out: &mut Vec<u8>,
) -> Result<(), ParseError> {
    let write_leaf = |cursor: &mut Cursor, leaf, out: &mut Vec<u8>| {
        cursor.scalar(leaf, |scalar| {
            scalar.write_json(out);
            Ok(())
        })
    };
    let start = out.len();
    let separate = |out: &mut Vec<u8>| out.extend((out.len() > start + 1).then_some(b','));
    match &schema[node] {
        _ if depth > MAX_DEPTH => return Err(Damage::TooDeep.into()),
        Node::Null => out.extend(b"null"),
        Node::Leaf(leaf) => write_leaf(cursor, *leaf, out)?,
        Node::Enum { symbols, .. } => write_string(cursor.choose(symbols)?, out),
        Node::Union(branches) => {
            let branch = *cursor.choose(branches)?;
            write(cursor, schema, branch, depth, out)?;
        }
        Node::Array(item) => {
            out.push(b'[');
            cursor.each_item(|cursor| {
                separate(out);
                write(cursor, schema, *item, depth + 1, out)
            })?;
            out.push(b']');
        }
        Node::Map(value) => {
            out.push(b'{');
            cursor.each_item(|cursor| {
                separate(out);
                write_leaf(cursor, Leaf::STRING, out)?;
                out.push(b':');
                write(cursor, schema, *value, depth + 1, out)
            })?;
            out.push(b'}');
        }
        Node::Record(_) if schema.is_variable_decimal(node) => {
            cursor.variable_decimal()?.write_json(out);
        }
        Node::Record(record) => {
            cursor.spend(record.is_empty.into())?;
            out.push(b'{');
            for field in &record.fields {
                separate(out);
                write_string(&field.name, out);
                out.push(b':');
                write(cursor, schema, field.node, depth + 1, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

/// The encoding of a field's default, unless that is no value of the type `node`.
pub(super) fn encode_default(schema: &Schema, node: NodeId, default: &Json) -> Option<Vec<u8>> {
    let mut encoder = DefaultEncoder { schema, out: Vec::new(), values_left: MAX_DEFAULT_VALUES };
    encoder.put(node, default, 0).map(|()| encoder.out)
}

struct DefaultEncoder<'a> {
    schema: &'a Schema,
    out: Vec<u8>,
    values_left: usize,
}

impl DefaultEncoder<'_> {
    fn put(&mut self, node: NodeId, json: &Json, depth: usize) -> Option<()> {
        self.values_left = self.values_left.checked_sub(1).filter(|_| depth < MAX_DEPTH)?;
        let schema = self.schema;
        match &schema[node] {
            Node::Null => json.as_null()?,
            Node::Leaf(leaf) => self.put_leaf(leaf.physical, json)?,
            Node::Enum { symbols, .. } => {
                put_long(symbols.iter().position(|symbol| json == symbol)? as i64, &mut self.out);
            }
            Node::Union(branches) => {
                let start = self.out.len();
                (0..).zip(branches).find_map(|(index, &branch)| {
                    self.out.truncate(start);
                    put_long(index, &mut self.out);
                    self.put(branch, json, depth + 1)
                })?;
            }
            Node::Array(item) => {
                for json in json.as_array()? {
                    put_long(1, &mut self.out);
                    self.put(*item, json, depth + 1)?;
                }
                put_long(0, &mut self.out);
            }
            Node::Map(value) => {
                for (key, json) in json.as_object()? {
                    put_long(1, &mut self.out);
                    put_bytes(key.as_bytes(), &mut self.out);
                    self.put(*value, json, depth + 1)?;
                }
                put_long(0, &mut self.out);
            }
            Node::Record(record) => {
                for field in &record.fields {
                    let json = json.as_object()?.get(&field.name).or(field.default.as_ref())?;
                    self.put(field.node, json, depth + 1)?;
                }
            }
        }
        Some(())
    }

    fn put_leaf(&mut self, physical: Physical, json: &Json) -> Option<()> {
        let out = &mut self.out;
        // Each character of such a string is one byte.
        let bytes =
            || json.as_str()?.chars().map(|c| c.try_into().ok()).collect::<Option<Vec<u8>>>();
        let float = || json.as_f64().or_else(|| json.as_str()?.parse().ok());
        match physical {
            Physical::Boolean => out.push(json.as_bool()?.into()),
            Physical::Int | Physical::Long => put_long(json.as_i64()?, out),
            Physical::Float => out.extend((float()? as f32).to_le_bytes()),
            Physical::Double => out.extend(float()?.to_le_bytes()),
            Physical::String => put_bytes(json.as_str()?.as_bytes(), out),
            Physical::Bytes => put_bytes(&bytes()?, out),
            Physical::Fixed(size) => out.extend(bytes().filter(|bytes| bytes.len() == size)?),
        }
        Some(())
    }
}
