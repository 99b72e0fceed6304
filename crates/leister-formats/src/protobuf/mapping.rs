//! The columns that a message's fields stand for.

use super::well_known::{WellKnown, wrapped};
use crate::data::types::{self, Type};
use crate::error::TableError;
use crate::field_names::{MAX_FOUND_FIELDS, MAX_FOUND_NESTING};
use crate::table::Column;
use prost_reflect::{FieldDescriptor, Kind, MessageDescriptor};

pub(super) fn columns_of(message: &MessageDescriptor) -> Result<Vec<Column>, TableError> {
    let mut finder = TypeFinder { enclosing: Vec::new(), fields: 0 };
    let fields = finder.fields(message, 0);
    if finder.fields > MAX_FOUND_FIELDS || fields.is_empty() {
        let name = message.full_name();
        return Err(TableError::new(format!(
            "{name} has no fields, or over {MAX_FOUND_FIELDS}; declare the columns"
        )));
    }
    Ok(fields.into_iter().map(|(name, ty)| Column::plain(&name, ty)).collect())
}

/// The key and the value of a field that is a map.
pub(super) fn entry_of(field: &FieldDescriptor) -> Option<[FieldDescriptor; 2]> {
    let Kind::Message(entry) = field.kind() else { return None };
    Some([entry.get_field(1)?, entry.get_field(2)?]).filter(|_| field.is_map())
}

struct TypeFinder {
    /// The messages that the current field is inside.
    enclosing: Vec<MessageDescriptor>,
    fields: usize,
}

impl TypeFinder {
    /// `depth` is how many SQL types the message is inside.
    fn fields(&mut self, message: &MessageDescriptor, depth: usize) -> Vec<(String, Type)> {
        self.enclosing.push(message.clone());
        self.fields += message.fields().len();
        let fields = message.fields().map(|field| {
            let ty = match entry_of(&field) {
                Some([key, value]) => {
                    types::map(self.ty(key.kind(), depth + 1), self.ty(value.kind(), depth + 1))
                }
                None if field.is_list() => types::array(self.ty(field.kind(), depth + 1)),
                None => self.ty(field.kind(), depth),
            };
            (field.name().to_owned(), ty)
        });
        let fields = fields.collect();
        self.enclosing.pop();
        fields
    }

    /// What SQL has no type for, such as a message inside itself, is a string of JSON.
    fn ty(&mut self, kind: Kind, depth: usize) -> Type {
        match kind {
            Kind::Bool => Type::Boolean,
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Type::Int32,
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 | Kind::Uint32 | Kind::Fixed32 => {
                Type::Int64
            }
            Kind::Uint64 | Kind::Fixed64 => Type::Decimal128(20, 0),
            Kind::Float => Type::Float32,
            Kind::Double => Type::Float64,
            Kind::Bytes => Type::Binary,
            Kind::String | Kind::Enum(_) => Type::Utf8,
            Kind::Message(message) if let Some(field) = wrapped(&message) => {
                self.ty(field.kind(), depth)
            }
            Kind::Message(message) if let Some(known) = WellKnown::of(&message) => {
                known.column_type()
            }
            Kind::Message(message)
                if self.enclosing.contains(&message)
                    || depth >= MAX_FOUND_NESTING
                    || self.fields > MAX_FOUND_FIELDS
                    || message.fields().len() == 0 =>
            {
                Type::Utf8
            }
            Kind::Message(message) => types::row(self.fields(&message, depth + 1)),
        }
    }
}
