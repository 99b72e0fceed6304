//! A table's format, as the decoder that the engine's file spouts take.
//! It adds the columns that come from folders and from metadata.

use super::metadata::{self, FileFacts};
use super::partitions::Partitions;
use crate::data::{Value, arrays};
use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use leister::format::{
    BlockDecoder, BlockFile, BlockSize, Encoding, Framing, Layout, Piece, Sample,
};
use leister::{Emitter, Error, Result};
use leister_formats::{Batch, BlockReader, Decoded, Decoder, NamedFormat, TableSchema};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// Decodes the wanted columns of a table's files.
#[derive(Clone)]
pub(super) struct FileDecoder {
    decoder: Arc<dyn Decoder>,
    schema: SchemaRef,
    /// Where each wanted column comes from.
    origins: Arc<[ColumnOrigin]>,
    partitions: Arc<Partitions>,
    /// Those of the one file that it decodes, if that is not on disk.
    facts: Option<FileFacts>,
}

enum ColumnOrigin {
    /// The column at this index of the format's.
    File(usize),
    /// The partition column at this place.
    Folder(usize),
    /// The metadata of this key.
    Metadata(String),
}

impl ColumnOrigin {
    fn in_file(&self) -> Option<usize> {
        if let Self::File(index) = self { Some(*index) } else { None }
    }
}

impl FileDecoder {
    /// The `format` has the physical columns of `table`, less its `partitions`.
    pub fn new(
        table: &TableSchema,
        format: &NamedFormat,
        partitions: &Partitions,
        columns: &[usize],
    ) -> Result<Self> {
        let physical = table.physical_places();
        let in_files = partitions.in_files(physical.len());
        let origin = |&column: &usize| {
            let index = physical.partition_point(|&at| at < column);
            match (&table.columns[column].metadata, partitions.place_of(index)) {
                (Some(key), _) => ColumnOrigin::Metadata(key.clone()),
                (None, Some(place)) => ColumnOrigin::Folder(place),
                (None, None) => ColumnOrigin::File(in_files.partition_point(|&at| at < index)),
            }
        };
        let origins = Arc::<[_]>::from_iter(columns.iter().map(origin));
        let decoded = Vec::from_iter(origins.iter().filter_map(ColumnOrigin::in_file));
        Ok(Self {
            decoder: format.format.decoder(&decoded).map_err(Error::usage)?.into(),
            schema: Arc::new(Schema::new(table.fields_at(columns))),
            origins,
            partitions: Arc::new(partitions.clone()),
            facts: None,
        })
    }

    /// The decoder of one file that is not on disk.
    #[cfg(feature = "s3")]
    pub fn with_facts(&self, facts: FileFacts) -> Self {
        Self { facts: Some(facts), ..self.clone() }
    }

    /// Whether the files are read by record number, as Parquet's are.
    pub fn reads_blocks(&self) -> bool {
        self.decoder.blocks().is_some()
    }

    fn block_reader(&self) -> Result<&dyn BlockReader> {
        self.decoder.blocks().ok_or_else(|| Error::failed("the format has no blocks"))
    }

    fn emit(&self, mut decoded: Decoded, path: &Path, out: &mut Emitter<Batch>) -> Result<()> {
        let folder_values = self.partitions.of_file(path)?;
        if self.origins.iter().any(|origin| origin.in_file().is_none()) {
            self.add_columns(&mut decoded.batch, path, &folder_values)?;
        }
        decoded.emit(out);
        Ok(())
    }

    /// Adds the columns that are not in the file's records.
    fn add_columns(&self, batch: &mut Batch, path: &Path, folder_values: &[Value]) -> Result<()> {
        let mut from_file = batch.rows.columns().iter().cloned();
        let columns =
            self.origins.iter().zip(self.schema.fields()).filter_map(|(origin, field)| {
                let value = match origin {
                    ColumnOrigin::File(_) => return from_file.next(),
                    ColumnOrigin::Folder(place) => folder_values[*place].clone(),
                    ColumnOrigin::Metadata(key) => {
                        metadata::value(key, path, self.facts).unwrap_or_default()
                    }
                };
                Some(arrays::to_array(&vec![&value; batch.rows.num_rows()], field.data_type()))
            });
        batch.rows =
            RecordBatch::try_new(self.schema.clone(), columns.collect()).map_err(Error::failed)?;
        let physical = (0..self.origins.len()).filter(|&at| self.origins[at].in_file().is_some());
        let physical = Vec::from_iter(physical);
        batch.unchanged.iter_mut().for_each(|cell| cell.column = physical[cell.column]);
        Ok(())
    }
}

impl leister::format::Decoder for FileDecoder {
    type Record = Batch;

    fn detect(&self, sample: &Sample) -> Result<Option<Layout>> {
        self.decoder.detect(sample)
    }

    fn decode(&self, piece: &Piece, out: &mut Emitter<Batch>) -> Result<()> {
        self.emit(self.decoder.decode_piece(piece)?, piece.path, out)
    }

    fn reframe(&self, stored: Framing) -> Framing {
        self.decoder.reframe(stored)
    }

    fn encoding(&self) -> Option<Encoding> {
        self.decoder.encoding()
    }
}

impl BlockDecoder for FileDecoder {
    type Record = Batch;

    fn blocks(&self, file: &BlockFile) -> Result<Option<Vec<BlockSize>>> {
        self.block_reader()?.blocks(file)
    }

    fn decode(
        &self,
        file: &BlockFile,
        records: Range<u64>,
        out: &mut Emitter<Batch>,
    ) -> Result<()> {
        self.block_reader()?
            .decode(file, records, &mut |decoded| self.emit(decoded, file.path, out))
    }

    fn show(&self, file: &BlockFile, numbers: &[u64]) -> Vec<String> {
        self.decoder.blocks().map(|reader| reader.show(file, numbers)).unwrap_or_default()
    }
}
