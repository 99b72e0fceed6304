//! A file's columns, as a tree whose leaves are Parquet's physical columns.
//!
//! Strings and INT96 timestamps are decoded as plain bytes. The `parquet` crate would fail a whole
//! batch for one string that is not UTF-8, and would wrap a timestamp that does not fit.

use crate::data::types::{self, Type};
use arrow::datatypes::Fields;
use parquet::arrow::{PARQUET_FIELD_ID_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type as Node, TypePtr};
use std::sync::Arc;

/// The columns of a file.
pub(super) struct FileSchema {
    /// The schema with which the file's pages are decoded.
    pub descriptor: SchemaDescriptor,
    pub columns: Vec<FileField>,
}

/// A column of a file, or a field of one of its rows.
pub(super) struct FileField {
    pub name: String,
    /// The id by which a table format knows it.
    pub id: Option<i32>,
    pub ty: FileType,
}

/// The type of a column of a file, or of a part of one.
pub(super) enum FileType {
    Leaf(Leaf),
    Row(Vec<FileField>),
    Array(Box<FileType>),
    Map { key: Box<FileType>, value: Box<FileType> },
}

/// One of Parquet's physical columns.
#[derive(Clone)]
pub(super) struct Leaf {
    /// Its index among the file's physical columns.
    pub index: usize,
    /// The Arrow type of its values.
    pub ty: Type,
    pub annotation: Annotation,
}

/// What a leaf's bytes stand for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Annotation {
    None,
    Text,
    Uuid,
    Int96,
}

impl FileSchema {
    pub fn new(metadata: &FileMetaData) -> Result<Self> {
        let original = metadata.schema_descr();
        let descriptor = SchemaDescriptor::new(with_plain_bytes(&original.root_schema_ptr())?);
        let decoded = parquet_to_arrow_schema(&descriptor, None)?;
        // Arrow's writers store some dates and times as bare integers, and say so in a schema of
        // their own.
        let mut hints = Vec::new();
        if let Ok(hinted) = parquet_to_arrow_schema(original, metadata.key_value_metadata()) {
            push_leaf_types(&Type::Struct(hinted.fields), &mut hints);
        }
        let mut leaves = 0;
        let columns = fields_of(decoded.fields(), &mut |ty| {
            let index = leaves;
            leaves += 1;
            let hint = hints.get(index).filter(|hint| ty.is_integer() && is_date_or_time(hint));
            let annotation = annotation_of(&original.column(index));
            Leaf { index, ty: hint.unwrap_or(ty).clone(), annotation }
        });
        if leaves != original.num_columns() {
            return Err(ParquetError::General("a map has an empty key or value".into()));
        }
        Ok(Self { descriptor, columns })
    }
}

impl FileType {
    /// SQL's type for the values as the file has them. Bytes are text, unless the table's type
    /// `declared` asks for bytes.
    pub fn nearest(&self, declared: &Type) -> Type {
        match self {
            Self::Leaf(leaf) => leaf.nearest(declared),
            Self::Row(fields) => types::row(
                fields.iter().map(|field| (field.name.clone(), field.ty.nearest(declared))),
            ),
            Self::Array(item) => types::array(item.nearest(declared)),
            Self::Map { key, value } => types::map(key.nearest(declared), value.nearest(declared)),
        }
    }
}

impl Leaf {
    /// As [`FileType::nearest`]. It is `STRING` where no other type holds every value.
    pub fn nearest(&self, declared: &Type) -> Type {
        match &self.ty {
            _ if self.annotation == Annotation::Int96 => Type::Utf8,
            Type::Binary | Type::FixedSizeBinary(_) => {
                let is_bytes = *declared == Type::Binary
                    || (self.annotation != Annotation::Text && holds_bytes(declared));
                if is_bytes { Type::Binary } else { Type::Utf8 }
            }
            Type::Float16 => Type::Float32,
            Type::UInt8 | Type::UInt16 | Type::UInt32 => Type::Int64,
            Type::UInt64 => Type::Decimal128(20, 0),
            Type::Decimal256(..) => Type::Utf8,
            Type::Date64 => Type::Date32,
            Type::Time32(_) | Type::Time64(_) => types::TIME,
            Type::Timestamp(unit, zone) => types::timestamp(*unit, zone.is_some()),
            other => other.clone(),
        }
    }
}

fn holds_bytes(ty: &Type) -> bool {
    *ty == Type::Binary || types::parts(ty).into_iter().any(holds_bytes)
}

fn is_date_or_time(ty: &Type) -> bool {
    matches!(ty, Type::Date64 | Type::Time32(_) | Type::Time64(_) | Type::Timestamp(..))
}

fn is_text(converted: ConvertedType) -> bool {
    matches!(converted, ConvertedType::UTF8 | ConvertedType::JSON | ConvertedType::ENUM)
}

fn annotation_of(column: &ColumnDescriptor) -> Annotation {
    if column.physical_type() == PhysicalType::INT96 {
        Annotation::Int96
    } else if column.logical_type_ref() == Some(&LogicalType::Uuid) {
        Annotation::Uuid
    } else if is_text(column.converted_type()) {
        Annotation::Text
    } else {
        Annotation::None
    }
}

/// The same schema, with strings and INT96 as bytes. Parquet encodes them just as it does bytes.
fn with_plain_bytes(node: &TypePtr) -> Result<TypePtr> {
    let info = node.get_basic_info();
    let id = info.has_id().then(|| info.id());
    let plain = if node.is_group() {
        let fields = node.get_fields().iter().map(with_plain_bytes).collect::<Result<_>>()?;
        Node::GroupType { basic_info: info.clone(), fields }
    } else if node.get_physical_type() == PhysicalType::INT96 {
        let bytes = Node::primitive_type_builder(node.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY);
        bytes.with_length(12).with_repetition(info.repetition()).with_id(id).build()?
    } else if is_text(info.converted_type()) {
        let bytes = Node::primitive_type_builder(node.name(), PhysicalType::BYTE_ARRAY);
        bytes.with_repetition(info.repetition()).with_id(id).build()?
    } else {
        return Ok(node.clone());
    };
    Ok(Arc::new(plain))
}

/// Appends the types of the leaves of `ty`, in the file's order.
fn push_leaf_types(ty: &Type, leaves: &mut Vec<Type>) {
    match ty {
        Type::Struct(fields) => {
            fields.iter().for_each(|field| push_leaf_types(field.data_type(), leaves));
        }
        Type::List(item)
        | Type::LargeList(item)
        | Type::ListView(item)
        | Type::LargeListView(item)
        | Type::FixedSizeList(item, _)
        | Type::Map(item, _) => push_leaf_types(item.data_type(), leaves),
        Type::Dictionary(_, values) => push_leaf_types(values, leaves),
        leaf => leaves.push(leaf.clone()),
    }
}

/// The tree of `fields`. It calls `next_leaf` for each leaf, in the file's order.
fn fields_of(fields: &Fields, next_leaf: &mut dyn FnMut(&Type) -> Leaf) -> Vec<FileField> {
    let fields = fields.iter().map(|field| FileField {
        name: field.name().clone(),
        id: field.metadata().get(PARQUET_FIELD_ID_META_KEY).and_then(|id| id.parse().ok()),
        ty: type_of(field.data_type(), next_leaf),
    });
    fields.collect()
}

fn type_of(ty: &Type, next_leaf: &mut dyn FnMut(&Type) -> Leaf) -> FileType {
    match (ty, &types::parts(ty)[..]) {
        (Type::Struct(fields), _) => FileType::Row(fields_of(fields, next_leaf)),
        (Type::List(_), [item]) => FileType::Array(type_of(item, next_leaf).into()),
        (Type::Map(..), [key, value]) => FileType::Map {
            key: type_of(key, next_leaf).into(),
            value: type_of(value, next_leaf).into(),
        },
        _ => FileType::Leaf(next_leaf(ty)),
    }
}
