//! What the format knows of a table: its columns and its options.

use super::read::Target;
use super::schema;
use super::write::RowWriter;
use crate::error::TableError;
use crate::format::FormatContext;
use crate::options::Options;
use crate::scalar::Conversion;
use arrow::datatypes::Fields;
use prost_reflect::{FileDescriptor, MessageDescriptor};

#[derive(Clone)]
pub(super) struct Table {
    pub name: String,
    fields: Fields,
    /// The name of the message, if the options give it.
    pub message_name: Option<String>,
    /// The whole key of the option for that.
    message_key: String,
    conversion: Conversion,
    reads_defaults: bool,
    null_text: String,
}

impl Table {
    pub fn new(context: &FormatContext, options: &mut Options) -> Result<Self, TableError> {
        let message_key = context.key("message-class-name");
        Ok(Self {
            name: context.schema.name.clone(),
            fields: context.schema.fields(),
            message_name: options.text(&message_key),
            message_key,
            conversion: Conversion {
                parsing: context.parsing(options)?,
                has_utc_timestamps: false,
            },
            reads_defaults: options.flag(&context.key("read-default-values"))?.unwrap_or(false),
            null_text: options.text(&context.key("write-null-string-literal")).unwrap_or_default(),
        })
    }

    /// The table's message in a schema.
    pub fn message_in(&self, file: &FileDescriptor) -> Result<MessageDescriptor, String> {
        schema::find_message(file, self.message_name.as_deref(), &self.message_key)
    }

    /// The columns at the indexes `wanted`, to read messages into.
    pub fn target(&self, wanted: &[usize]) -> Target {
        let Self { fields, conversion, reads_defaults, .. } = self.clone();
        Target { fields, wanted: wanted.to_vec(), conversion, reads_defaults }
    }

    pub fn writer(&self, message: &MessageDescriptor) -> Result<RowWriter, String> {
        RowWriter::new(message, &self.fields, &self.conversion, &self.null_text)
    }
}
