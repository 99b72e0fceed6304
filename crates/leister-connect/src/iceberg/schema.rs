//! A table's columns and their types, and the JSON form of those.

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use std::fmt;

/// One version of a table's columns.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", tag = "type", rename = "struct")]
pub struct Schema {
    /// Its number among the table's schemas.
    #[serde(default)]
    pub schema_id: i32,
    /// The columns.
    pub fields: Vec<Field>,
    /// The columns that identify a row.
    #[serde(default, deserialize_with = "null_as_default")]
    pub identifier_field_ids: Vec<i32>,
}

/// Reads `null` as an empty list or map, which is how some catalogs write those.
pub(super) fn null_as_default<'de, D, T>(from: D) -> Result<T, D::Error>
where
    D: serde::Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// A column, a field of a struct, a list's element, or a map's key or value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// What identifies it in files, whatever it is called later.
    pub id: i32,
    /// Its name.
    pub name: String,
    /// Whether it is never null.
    pub required: bool,
    /// Its type.
    #[serde(rename = "type")]
    pub ty: Type,
}

/// One of Iceberg's types. Times and timestamps count microseconds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Json", into = "Json")]
#[allow(missing_docs, reason = "the variants are named as in Iceberg's specification")]
pub enum Type {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal { precision: u8, scale: u8 },
    Date,
    Time,
    Timestamp,
    Timestamptz,
    String,
    Uuid,
    Fixed(u32),
    Binary,
    Struct(Vec<Field>),
    List(Box<Field>),
    Map(Box<[Field; 2]>),
}

const PLAIN_TYPES: [(&str, Type); 12] = [
    ("boolean", Type::Boolean),
    ("int", Type::Int),
    ("long", Type::Long),
    ("float", Type::Float),
    ("double", Type::Double),
    ("date", Type::Date),
    ("time", Type::Time),
    ("timestamp", Type::Timestamp),
    ("timestamptz", Type::Timestamptz),
    ("string", Type::String),
    ("uuid", Type::Uuid),
    ("binary", Type::Binary),
];

impl Schema {
    /// The column, or the field at any depth, that has this id.
    pub fn field(&self, id: i32) -> Option<&Field> {
        fn find(fields: &[Field], id: i32) -> Option<&Field> {
            let in_field = |field| {
                Some(field).filter(|own: &&Field| own.id == id).or(find(field.ty.parts(), id))
            };
            fields.iter().find_map(in_field)
        }
        find(&self.fields, id)
    }
}

impl Type {
    /// The fields of a struct, the element of a list, or the key and the value of a map.
    pub fn parts(&self) -> &[Field] {
        match self {
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_ref(element),
            Self::Map(entry) => &entry[..],
            _ => &[],
        }
    }

    fn parse(name: &str) -> Option<Self> {
        let between = |start: &str, end: char| name.strip_prefix(start)?.strip_suffix(end);
        if let Some((precision, scale)) = between("decimal(", ')').and_then(|p| p.split_once(',')) {
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            let is_valid = (1..=38).contains(&precision) && scale <= precision;
            return is_valid.then_some(Self::Decimal { precision, scale });
        }
        if let Some(length) = between("fixed[", ']') {
            return length.trim().parse().ok().map(Self::Fixed);
        }
        PLAIN_TYPES.into_iter().find(|(own, _)| *own == name).map(|(_, ty)| ty)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision}, {scale})"),
            Self::Fixed(length) => write!(f, "fixed[{length}]"),
            Self::Struct(_) => f.write_str("struct"),
            Self::List(_) => f.write_str("list"),
            Self::Map(_) => f.write_str("map"),
            _ => f.write_str(PLAIN_TYPES.iter().find(|(_, ty)| ty == self).map_or("", |own| own.0)),
        }
    }
}

impl TryFrom<Json> for Type {
    type Error = String;

    fn try_from(json: Json) -> Result<Self, String> {
        let unknown = || format!("the type {json} is not known");
        let part = |name: &str| -> Result<Field, String> {
            let id = json[format!("{name}-id")].as_i64().and_then(|id| id.try_into().ok());
            Ok(Field {
                id: id.ok_or_else(unknown)?,
                name: name.to_owned(),
                required: json[format!("{name}-required")].as_bool().unwrap_or(name == "key"),
                ty: json[name].clone().try_into()?,
            })
        };
        match json["type"].as_str() {
            Some("struct") => {
                Vec::deserialize(&json["fields"]).map(Self::Struct).map_err(|why| why.to_string())
            }
            Some("list") => Ok(Self::List(part("element")?.into())),
            Some("map") => Ok(Self::Map([part("key")?, part("value")?].into())),
            _ => json.as_str().and_then(Self::parse).ok_or_else(unknown),
        }
    }
}

impl From<Type> for Json {
    fn from(ty: Type) -> Self {
        match (&ty, ty.parts()) {
            (Type::Struct(fields), _) => json!({"type": "struct", "fields": fields}),
            (Type::List(_), [element]) => json!({
                "type": "list",
                "element-id": element.id, "element": element.ty,
                "element-required": element.required,
            }),
            (Type::Map(_), [key, value]) => json!({
                "type": "map",
                "key-id": key.id, "key": key.ty,
                "value-id": value.id, "value": value.ty, "value-required": value.required,
            }),
            _ => ty.to_string().into(),
        }
    }
}
