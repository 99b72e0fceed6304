//! Writing a file of a table format from Arrow batches, with the figures that its table keeps.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use leister::{Error, Result};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::properties::WriterProperties;

const ROW_GROUP_BYTES: usize = 32 << 20;

/// A Parquet file that is being written, in memory. A field's id is its metadata
/// `PARQUET:field_id`.
pub struct FileWriter(ArrowWriter<Vec<u8>>);

/// A finished file.
#[derive(Debug)]
pub struct WrittenFile {
    /// Its content.
    pub bytes: Vec<u8>,
    /// How many rows it has.
    pub rows: u64,
    /// Where its row groups start.
    pub row_group_offsets: Vec<i64>,
    /// The figures of its leaves that have an id, and are in no array or map.
    pub columns: Vec<ColumnMetrics>,
}

/// The figures of one leaf of a file.
#[derive(Debug)]
pub struct ColumnMetrics {
    /// Its field id.
    pub id: i32,
    /// What it takes in the file.
    pub bytes: i64,
    /// How many of its values are null, if that is known.
    pub nulls: Option<i64>,
    /// The lower and the upper bound of each row group that has values, in Parquet's plain encoding.
    /// It is `None` if some are not known.
    pub bounds: Option<Vec<[Vec<u8>; 2]>>,
}

fn failed(error: ParquetError) -> Error {
    Error::failed(format!("cannot write Parquet: {error}"))
}

impl FileWriter {
    /// Begins a file. Bounds that are longer than `max_bound_bytes` are shortened.
    pub fn new(schema: SchemaRef, max_bound_bytes: Option<usize>) -> Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_statistics_truncate_length(max_bound_bytes);
        let options = ArrowWriterOptions::new().with_properties(properties.build());
        let options = options.with_skip_arrow_metadata(true);
        ArrowWriter::try_new_with_options(Vec::new(), schema, options).map(Self).map_err(failed)
    }

    /// Adds rows.
    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        self.0.write(rows).map_err(failed)?;
        if self.0.memory_size() > ROW_GROUP_BYTES { self.0.flush().map_err(failed) } else { Ok(()) }
    }

    /// About how long the file would be if it were finished now.
    pub fn file_bytes(&self) -> usize {
        self.0.bytes_written() + self.0.in_progress_size()
    }

    /// About how much memory it takes.
    pub fn memory_bytes(&self) -> usize {
        self.0.bytes_written() + self.0.memory_size()
    }

    /// Ends the file.
    pub fn finish(mut self) -> Result<WrittenFile> {
        let metadata = self.0.finish().map_err(failed)?;
        let groups = metadata.row_groups();
        let leaves = metadata.file_metadata().schema_descr().columns().iter().enumerate();
        let columns = leaves.filter_map(|(index, leaf)| {
            let info = leaf.self_type().get_basic_info();
            (info.has_id() && leaf.max_rep_level() == 0).then(|| metrics(info.id(), index, groups))
        });
        let offsets = groups.iter().filter_map(|group| group.columns().first());
        Ok(WrittenFile {
            bytes: std::mem::take(self.0.inner_mut()),
            rows: metadata.file_metadata().num_rows() as u64,
            row_group_offsets: offsets.map(|chunk| chunk.byte_range().0 as i64).collect(),
            columns: columns.collect(),
        })
    }
}

fn metrics(id: i32, leaf: usize, groups: &[RowGroupMetaData]) -> ColumnMetrics {
    let chunks = groups.iter().map(|group| group.column(leaf));
    let nulls = chunks.clone().map(|chunk| Some(chunk.statistics()?.null_count_opt()? as i64));
    let filled = chunks.clone().zip(nulls.clone());
    let filled = filled.filter(|(chunk, nulls)| *nulls != Some(chunk.num_values()));
    let bounds = filled.map(|(chunk, _)| {
        let statistics = chunk.statistics()?;
        Some([statistics.min_bytes_opt()?.to_vec(), statistics.max_bytes_opt()?.to_vec()])
    });
    ColumnMetrics {
        id,
        bytes: chunks.map(|chunk| chunk.compressed_size()).sum(),
        nulls: nulls.sum(),
        bounds: bounds.collect(),
    }
}
