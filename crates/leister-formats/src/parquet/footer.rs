//! Reading a file's footer, and correcting what some writers are known to get wrong in it.

use super::dremio_footer;
use super::file_schema::FileSchema;
use crate::file_cache::read_range;
use leister::{Error, Result};
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataOptions, ParquetMetaDataReader,
    ParquetStatisticsPolicy, RowGroupMetaData,
};
use std::fmt::Display;
use std::fs::File;
use std::ops::Range;

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";
/// The length of what follows the footer: its own length, and the magic bytes.
const TRAILER_BYTES: u64 = 8;
/// The most by which an old `parquet-mr` understates the size of a column chunk.
const MAX_DICTIONARY_HEADER_BYTES: i64 = 100;

/// What a file's footer says.
pub(super) struct Footer {
    /// The footer itself. Only the row groups that have rows are in it.
    pub metadata: ParquetMetaData,
    pub schema: FileSchema,
    /// The numbers of each row group's records. The footer's own total is not used, since some
    /// writers leave it at 0.
    pub records: Vec<Range<u64>>,
}

/// The error for a file that cannot be decoded.
pub(super) fn damaged(reason: impl Display) -> Error {
    let message = format!(
        "the Parquet file cannot be decoded, and may be damaged ({reason}); replace it, or leave \
         it out with a glob"
    );
    Error::input(message).fatal()
}

impl Footer {
    /// Reads the footer of a file of `len` bytes, or returns `None` if it has none yet.
    pub fn read(file: &File, len: u64) -> Result<Option<Self>> {
        let head = read_range(file, 0..len.min(MAGIC.len() as u64))?;
        if !MAGIC.starts_with(&head) {
            let reason = if head == ENCRYPTED_MAGIC {
                "the file is encrypted Parquet, which cannot be read; decrypt it, or leave it out \
                 with a glob"
            } else {
                "the file is not Parquet; check the format, or leave it out with a glob"
            };
            return Err(Error::input(reason).fatal());
        }
        Self::read_end(len, |range| read_range(file, range))
    }

    /// As [`read`](Self::read), for a file that is known to be Parquet, whose bytes `read` gives.
    pub fn read_end(
        len: u64,
        read: impl Fn(Range<u64>) -> Result<Vec<u8>>,
    ) -> Result<Option<Self>> {
        if len < MAGIC.len() as u64 + TRAILER_BYTES {
            return Ok(None);
        }
        let end = len - TRAILER_BYTES;
        let trailer = read(end..len)?;
        let Some((length, MAGIC)) = trailer.split_first_chunk() else { return Ok(None) };
        let start = end.checked_sub(u32::from_le_bytes(*length).into());
        let start = start.ok_or_else(|| damaged("its footer is longer than the file"))?;
        let mut footer = read(start..end)?;
        dremio_footer::renumber_lists(&mut footer);
        Self::decode(&footer, start).map(Some).map_err(damaged)
    }

    /// Decodes the footer that is at the offset `start` of its file.
    fn decode(bytes: &[u8], start: u64) -> Result<Self, ParquetError> {
        let options = ParquetMetaDataOptions::new()
            .with_column_stats_policy(ParquetStatisticsPolicy::SkipAll)
            .with_encoding_stats_policy(ParquetStatisticsPolicy::SkipAll);
        let metadata = ParquetMetaDataReader::decode_metadata_with_options(bytes, Some(&options))?;
        let schema = FileSchema::new(metadata.file_metadata())?;
        let is_understated = metadata.file_metadata().created_by().is_some_and(is_old_parquet_mr);
        let mut metadata = metadata.into_builder();
        let mut groups = metadata.take_row_groups();
        groups.iter().try_for_each(check_row_count)?;
        groups.retain(|group| group.num_rows() > 0);
        let mut chunks = Vec::from_iter(groups.iter_mut().flat_map(RowGroupMetaData::columns_mut));
        chunks.iter_mut().try_for_each(|chunk| correct_start(chunk, start))?;
        if is_understated {
            correct_sizes(&mut chunks, start)?;
        }
        let mut records = Vec::<Range<u64>>::new();
        for group in &groups {
            let first = records.last().map_or(0, |before| before.end);
            let end = first.checked_add(group.num_rows() as u64);
            records.push(first..end.ok_or_else(|| invalid("it has too many rows"))?);
        }
        Ok(Self { metadata: metadata.set_row_groups(groups).build(), schema, records })
    }

    /// The index of the row group that holds a record, or the number of row groups if none does.
    pub fn row_group_of(&self, record: u64) -> usize {
        self.records.partition_point(|records| records.end <= record)
    }
}

/// Reads these bytes of a file.
fn invalid(reason: impl Display) -> ParquetError {
    ParquetError::General(reason.to_string())
}

/// Checks a row group's count of rows against its columns' counts, so that a wrong one hides none.
fn check_row_count(group: &RowGroupMetaData) -> Result<(), ParquetError> {
    let rows = group.num_rows();
    let disagrees = |chunk: &&ColumnChunkMetaData| {
        let is_repeated = chunk.column_descr().max_rep_level() > 0 && rows > 0;
        if is_repeated { chunk.num_values() < rows } else { chunk.num_values() != rows }
    };
    match group.columns().iter().find(disagrees) {
        Some(chunk) => Err(invalid(format!(
            "its footer gives a row group {rows} rows, and {} values in the column {}",
            chunk.num_values(),
            chunk.column_path()
        ))),
        None => Ok(()),
    }
}

/// Drops a dictionary offset of 0, by which some writers mean that there is none, and checks that
/// the chunk starts before the footer.
fn correct_start(chunk: &mut ColumnChunkMetaData, footer_start: u64) -> Result<(), ParquetError> {
    let data_start = chunk.data_page_offset();
    let is_misplaced = |offset: i64| offset <= 0 || (1..offset).contains(&data_start);
    if chunk.dictionary_page_offset().is_some_and(is_misplaced) {
        *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
    }
    let start = chunk.dictionary_page_offset().unwrap_or(data_start);
    if [start, chunk.compressed_size()].iter().any(|&bytes| bytes as u64 > footer_start) {
        return Err(invalid(format!("the column {} lies outside the file", chunk.column_path())));
    }
    Ok(())
}

/// Whether the writer is a `parquet-mr` before 1.3, which may leave the header of a dictionary page
/// out of its chunk's size.
fn is_old_parquet_mr(created_by: &str) -> bool {
    let Some(rest) = created_by.strip_prefix("parquet-mr") else { return false };
    let is_old =
        |version: &str| ["1.0.", "1.1.", "1.2."].iter().any(|old| version.starts_with(old));
    rest.strip_prefix(" version ").is_none_or(is_old)
}

/// Extends each chunk over a gap of a page header's size before the next chunk or the footer.
fn correct_sizes(
    chunks: &mut [&mut ColumnChunkMetaData],
    footer_start: u64,
) -> Result<(), ParquetError> {
    let mut next_start = footer_start;
    for chunk in chunks.iter_mut().rev() {
        let (start, _) = chunk.byte_range();
        let size = next_start as i64 - start as i64;
        if (1..=MAX_DICTIONARY_HEADER_BYTES).contains(&(size - chunk.compressed_size())) {
            **chunk = chunk.clone().into_builder().set_total_compressed_size(size).build()?;
        }
        next_start = start;
    }
    Ok(())
}
