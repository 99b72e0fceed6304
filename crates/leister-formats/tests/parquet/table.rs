//! Making Parquet files, and reading them as a table.

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use leister::Result;
use leister::format::{BlockFile, BlockSize};
use leister_formats::data::types::Type;
use leister_formats::data::{Row, arrays, json};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{
    BlockReader, Column, Container, Decoded, Decoder, Format, Formats, Options, TableSchema,
};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;
use std::io::Write;
use std::ops::Range;
use std::sync::Arc;
use tempfile::NamedTempFile;

pub fn integers(numbers: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(numbers))
}

pub fn strings<S: AsRef<str>>(texts: impl IntoIterator<Item = S>) -> ArrayRef {
    Arc::new(StringArray::from_iter_values(Vec::from_iter(texts)))
}

/// The bytes of a file with these columns.
pub fn write(columns: &[(&str, ArrayRef)]) -> Vec<u8> {
    write_with(columns, WriterProperties::builder())
}

pub fn write_with(columns: &[(&str, ArrayRef)], properties: WriterPropertiesBuilder) -> Vec<u8> {
    let columns = columns.iter().map(|(name, array)| (name, array.clone(), array.is_nullable()));
    let rows = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let mut writer = ArrowWriter::try_new(vec![], rows.schema(), Some(properties.build())).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

/// The bytes of a file with one leaf, whose `field` is in Parquet's schema language.
pub fn write_leaf(field: &str, fill: impl FnOnce(&mut SerializedColumnWriter)) -> Vec<u8> {
    let schema = parse_message_type(&format!("message m {{ {field} }}")).unwrap();
    let mut writer = SerializedFileWriter::new(vec![], schema.into(), Arc::default()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    fill(&mut column);
    column.close().unwrap();
    group.close().unwrap();
    writer.into_inner().unwrap()
}

pub fn saved(bytes: &[u8]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    file
}

fn block_file(file: &NamedTempFile) -> BlockFile<'_> {
    BlockFile { file: file.as_file(), path: file.path() }
}

/// A table's definition.
pub struct Table {
    pub schema: TableSchema,
    pub zone: TimeZone,
    pub options: Vec<(&'static str, &'static str)>,
}

impl Table {
    pub fn new(columns: &[(&str, Type)]) -> Self {
        let columns = columns.iter().map(|(name, ty)| Column::plain(name, ty.clone())).collect();
        let schema =
            TableSchema { name: "t".into(), columns, key: Vec::new(), partitioned_by: Vec::new() };
        Self { schema, zone: TimeZone::UTC, options: vec![("format", "parquet")] }
    }

    pub fn format(&self) -> Arc<dyn Format> {
        let options = &mut Options::new(self.options.clone());
        let opened =
            Formats::default().open("", &self.schema, &self.zone, Container::Files, options);
        opened.unwrap().format
    }

    pub fn reader_of(&self, columns: &[usize]) -> Reader {
        Reader { decoder: self.format().decoder(columns).unwrap() }
    }

    pub fn reader(&self) -> Reader {
        self.reader_of(&self.schema.physical_places())
    }

    /// All the records of a file, as [`Reader::records`] gives them.
    pub fn read(&self, bytes: &[u8]) -> Vec<String> {
        self.reader().all(&saved(bytes)).unwrap()
    }

    /// Why the file cannot be read.
    pub fn refusal(&self, bytes: &[u8]) -> String {
        self.reader().all(&saved(bytes)).unwrap_err().to_string()
    }
}

/// A reader of some columns of a table.
pub struct Reader {
    decoder: Box<dyn Decoder>,
}

impl Reader {
    fn inner(&self) -> &dyn BlockReader {
        self.decoder.blocks().unwrap()
    }

    pub fn blocks(&self, file: &NamedTempFile) -> Result<Option<Vec<BlockSize>>> {
        self.inner().blocks(&block_file(file))
    }

    pub fn parts(&self, file: &NamedTempFile, records: Range<u64>) -> Result<Vec<Decoded>> {
        let mut parts = Vec::new();
        self.inner().decode(&block_file(file), records, &mut |part| {
            parts.push(part);
            Ok(())
        })?;
        Ok(parts)
    }

    /// Each good record as its values in JSON with commas between them, and each bad one as its error.
    pub fn records(&self, file: &NamedTempFile, records: Range<u64>) -> Result<Vec<String>> {
        Ok(self.parts(file, records)?.iter().flat_map(lines).collect())
    }

    pub fn all(&self, file: &NamedTempFile) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for block in self.blocks(file)?.unwrap_or_default() {
            let start = all.len() as u64;
            all.extend(self.records(file, start..start + block.records)?);
            assert_eq!(all.len() as u64, start + block.records);
        }
        Ok(all)
    }

    pub fn show(&self, file: &NamedTempFile, numbers: &[u64]) -> Vec<String> {
        self.inner().show(&block_file(file), numbers)
    }
}

fn lines(part: &Decoded) -> Vec<String> {
    let rows = &part.batch.rows;
    let columns = Vec::from_iter(rows.columns().iter().map(|column| arrays::to_values(column)));
    let line = |index: usize| {
        let row = Row::from_iter(columns.iter().map(|column| column[index].clone()));
        let cells = row.iter().zip(rows.columns()).map(|(value, column)| {
            let mut text = Vec::new();
            json::write(value, column.data_type(), false, &mut text);
            String::from_utf8(text).unwrap()
        });
        Vec::from_iter(cells).join(",")
    };
    let mut lines = Vec::from_iter((0..rows.num_rows()).map(line));
    for omitted in &part.omitted {
        lines.insert(omitted.record, omitted.error.as_ref().unwrap().to_string());
    }
    assert_eq!(lines.len(), part.records);
    lines
}

/// An array of the type `ty`, from its values in JSON.
pub fn array_of(ty: &Type, values: &[&str]) -> ArrayRef {
    let field = arrow::datatypes::Field::new("value", ty.clone(), true);
    let mut decoder = arrow_json::ReaderBuilder::new_with_field(field).build_decoder().unwrap();
    decoder.decode((values.join("\n") + "\n").as_bytes()).unwrap();
    decoder.flush().unwrap().unwrap().column(0).clone()
}

#[track_caller]
pub fn assert_has(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "{text:?} lacks {phrase:?}");
}
