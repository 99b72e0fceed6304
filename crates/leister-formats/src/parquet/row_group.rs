//! Decoding some leaves of some rows of one row group, with the `parquet` crate.

use super::checked_pages::CheckedPages;
use super::footer::Footer;
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection};
use parquet::arrow::{ProjectionMask, parquet_to_arrow_field_levels};
use parquet::column::page::{PageIterator, PageReader};
use parquet::errors::Result;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData};
use parquet::file::page_index::index_reader::decode_offset_index;
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::reader::{ChunkReader, SerializedPageReader};
use std::ops::Range;
use std::sync::Arc;

const MAX_BATCH_ROWS: u64 = 8192;
/// About how large a batch of wide rows may be.
const MAX_BATCH_BYTES: u64 = 16 << 20;

/// About how much memory these leaves of a row group take once they are decoded.
pub(super) fn decoded_bytes(group: &RowGroupMetaData, leaves: &[usize]) -> u64 {
    let sizes = leaves.iter().map(|&leaf| {
        let chunk = group.column(leaf);
        let contents = chunk.unencoded_byte_array_data_bytes().unwrap_or(chunk.uncompressed_size());
        chunk.num_values().saturating_mul(8).saturating_add(contents).max(0) as u64
    });
    sizes.fold(0, u64::saturating_add).max(group.num_rows() as u64)
}

/// Starts to decode the `rows` of the row group at `index`, which count from its start and rise.
pub(super) fn decode<R: ChunkReader + 'static>(
    file: Arc<R>,
    footer: &Footer,
    index: usize,
    leaves: &[usize],
    rows: &[Range<usize>],
) -> Result<ParquetRecordBatchReader> {
    let group = footer.metadata.row_group(index);
    let row_bytes = decoded_bytes(group, leaves) / group.num_rows() as u64;
    let batch_rows = (MAX_BATCH_BYTES / row_bytes).clamp(1, MAX_BATCH_ROWS) as usize;
    let batch_rows = batch_rows.min(rows.iter().map(Range::len).sum());
    let descriptor = &footer.schema.descriptor;
    let mask = ProjectionMask::leaves(descriptor, leaves.iter().copied());
    let levels = parquet_to_arrow_field_levels(descriptor, mask, None)?;
    let end = rows.last().map_or(0, |last| last.end);
    let selection = RowSelection::from_consecutive_ranges(rows.iter().cloned(), end);
    let pages = RowGroupPages {
        file,
        metadata: &footer.metadata,
        group,
        skips_rows: selection.skipped_row_count() > 0,
    };
    ParquetRecordBatchReader::try_new_with_row_groups(&levels, &pages, batch_rows, Some(selection))
}

/// The pages of one row group.
struct RowGroupPages<'a, R> {
    file: Arc<R>,
    metadata: &'a ParquetMetaData,
    group: &'a RowGroupMetaData,
    skips_rows: bool,
}

impl<R: ChunkReader> RowGroupPages<'_, R> {
    /// The places of a chunk's pages, if the file has a page index.
    fn page_locations(&self, chunk: &ColumnChunkMetaData) -> Option<Vec<PageLocation>> {
        let range = chunk.offset_index_range().filter(|range| range.end <= self.file.len())?;
        let bytes = self.file.get_bytes(range.start, (range.end - range.start) as usize).ok()?;
        Some(decode_offset_index(&bytes).ok()?.page_locations().clone())
    }
}

impl<R: ChunkReader + 'static> RowGroups for RowGroupPages<'_, R> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        let chunk = self.group.column(leaf);
        let open = |locations| {
            SerializedPageReader::new(self.file.clone(), chunk, self.num_rows(), locations)
        };
        // Only in a repeated column do the pages' headers not say how many rows they have.
        let max_level = chunk.column_descr().max_rep_level();
        let pages: Box<dyn PageReader> = if self.skips_rows && max_level > 0 {
            Box::new(CheckedPages { pages: open(self.page_locations(chunk))?, max_level })
        } else {
            Box::new(open(None)?)
        };
        Ok(Box::new(OneChunk(Some(pages))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

/// An iterator over a single column chunk.
struct OneChunk(Option<Box<dyn PageReader>>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}

impl PageIterator for OneChunk {}
