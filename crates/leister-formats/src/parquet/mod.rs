//! The format `parquet`, and the reader and the writer that table formats use for their files.

// The layers, from the top. Each imports only from those below it.
mod encoder;
mod file_writer;
mod reader;
mod remote_file;

mod fetched;
mod scan;

mod field_ids;
mod projection;

mod convert;
mod row_group;

mod footer;
mod scalar;

mod checked_pages;
mod dremio_footer;
mod file_schema;

mod varint;

pub use field_ids::FieldId;
pub use file_writer::{ColumnMetrics, FileWriter, WrittenFile};
pub use remote_file::{RemoteFile, Wanted};

use crate::data::text::ParseOptions;
use crate::error::{Subject, TableError};
use crate::format::{Container, Decoder, Encoder, Format, FormatContext};
use crate::options::Options;
use crate::table::TableSchema;
use encoder::ParquetEncoder;
use reader::ParquetReader;

struct Parquet {
    schema: TableSchema,
    /// How a file's strings are parsed, where the table declares another type.
    parsing: ParseOptions,
}

/// Opens the format for one table.
pub(crate) fn open(
    context: &FormatContext,
    options: &mut Options,
) -> Result<Box<dyn Format>, TableError> {
    if context.container == Container::Messages {
        let key = format!("{}format", context.prefix.trim_end_matches("parquet."));
        let reason = "the format parquet is for files, and not for messages; use json or csv";
        return Err(TableError::new(reason).about(Subject::Value(key)));
    }
    let parsing = context.parsing(options)?;
    Ok(Box::new(Parquet { schema: context.schema.clone(), parsing }))
}

impl Format for Parquet {
    fn decoder(&self, columns: &[usize]) -> Result<Box<dyn Decoder>, TableError> {
        Ok(Box::new(ParquetReader::new(&self.schema, columns, self.parsing.clone())))
    }

    fn encoder(&self) -> Result<Box<dyn Encoder>, TableError> {
        Ok(Box::new(ParquetEncoder::new(self.schema.fields())))
    }
}
