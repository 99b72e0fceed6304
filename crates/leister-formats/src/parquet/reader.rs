//! Reading Parquet files by record number, with a block for each row group.

use super::footer::Footer;
use super::projection::Projection;
use super::row_group;
use super::scan::{Scan, changed, without_bad_records, without_panic};
use crate::batch::Decoded;
use crate::data::arrays;
use crate::data::text::ParseOptions;
use crate::file_cache::{FileCache, FileIdentity};
use crate::format::{BlockReader, Decoder};
use crate::partition_folders::FolderValues;
use crate::table::TableSchema;
use arrow::datatypes::{Schema, SchemaRef};
use leister::format::{BlockFile, BlockSize};
use leister::{Error, Result};
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

/// The decoder of some columns of a table.
pub(super) struct ParquetReader {
    table: TableSchema,
    /// The columns that are decoded.
    schema: SchemaRef,
    parsing: ParseOptions,
    files: FileCache<ParsedFile>,
    /// The columns and fields that some file has lacked, of each of which the job warns once.
    absent: Mutex<BTreeSet<String>>,
}

/// A file's footer, and how the table is read from that file.
struct ParsedFile {
    footer: Footer,
    projection: Projection,
}

impl ParquetReader {
    pub fn new(table: &TableSchema, columns: &[usize], parsing: ParseOptions) -> Self {
        Self {
            table: table.clone(),
            schema: Arc::new(Schema::new(table.fields_at(columns))),
            parsing,
            files: FileCache::new(),
            absent: Mutex::default(),
        }
    }

    /// Parses a file's footer, unless it is cached. Returns `None` if the file has none yet.
    fn parse(&self, file: &BlockFile) -> Result<Option<Arc<ParsedFile>>> {
        let identity = FileIdentity::of(file.file)?;
        if let Some(parsed) = self.files.get(&identity) {
            return Ok(Some(parsed));
        }
        let Some(footer) = without_panic(|| Footer::read(file.file, identity.len))? else {
            return Ok(None);
        };
        let projection =
            Projection::new(&footer.schema, file.path, &self.table, self.schema.fields());
        let projection = projection.map_err(|error| Error::input(error).fatal())?;
        let mut absent = self.absent.lock().unwrap_or_else(PoisonError::into_inner);
        for name in projection.absent.iter().filter(|&name| absent.insert(name.clone())) {
            tracing::warn!(
                "{}: it has no column {name:?}, which is NULL there and in any other file that \
                 lacks it",
                file.path.display()
            );
        }
        let bytes = footer.metadata.memory_size();
        let parsed = Arc::new(ParsedFile { footer, projection });
        self.files.insert(identity, parsed.clone(), bytes);
        Ok(Some(parsed))
    }

    /// The records as JSON objects of the decoded columns, with the values that the file has.
    fn to_json(&self, file: &BlockFile, numbers: &[u64]) -> Result<Vec<String>> {
        let footer = &self.parse(file)?.ok_or_else(changed)?.footer;
        let declared = self.table.fields();
        let fields = Projection::fields_in_file(&footer.schema, &declared, self.schema.fields());
        let projection = Projection::new(&footer.schema, file.path, &self.table, &fields);
        let scan = Scan {
            footer,
            projection: &projection.map_err(Error::failed)?,
            parsing: &self.parsing,
        };
        scan.to_json(|_| Ok(Arc::new(file.file.try_clone()?)), numbers, &fields)
    }
}

impl Decoder for ParquetReader {
    fn decode(&self, _: &[&[u8]]) -> Result<Decoded> {
        Err(Error::usage("Parquet can only be read from a file, since its index is at its end"))
    }

    fn blocks(&self) -> Option<&dyn BlockReader> {
        Some(self)
    }
}

impl BlockReader for ParquetReader {
    fn blocks(&self, file: &BlockFile) -> Result<Option<Vec<BlockSize>>> {
        let Some(parsed) = self.parse(file)? else { return Ok(None) };
        let sizes = parsed.footer.metadata.row_groups().iter().map(|group| BlockSize {
            records: group.num_rows() as u64,
            bytes: row_group::decoded_bytes(group, &parsed.projection.leaves),
        });
        Ok(Some(sizes.collect()))
    }

    fn decode(
        &self,
        file: &BlockFile,
        records: Range<u64>,
        emit: &mut dyn FnMut(Decoded) -> Result<()>,
    ) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let ParsedFile { footer, projection } = &*self.parse(file)?.ok_or_else(changed)?;
        let fields = self.schema.fields();
        let lacking = projection.in_folders.iter().copied();
        let folders = FolderValues::parse(file.path, fields, lacking, &self.parsing)?;
        let scan = Scan { footer, projection, parsing: &self.parsing };
        scan.run(Arc::new(file.file.try_clone()?), &[records], &mut |mut columns, count| {
            for (at, value) in folders.iter() {
                columns[*at] =
                    arrays::to_array(&vec![value; count], fields[*at].data_type()).into();
            }
            emit(without_bad_records(&self.schema, columns, count)?)
        })
    }

    fn show(&self, file: &BlockFile, numbers: &[u64]) -> Vec<String> {
        self.to_json(file, numbers).unwrap_or_default()
    }
}
