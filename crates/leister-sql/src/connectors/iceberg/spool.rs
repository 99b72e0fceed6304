//! Rows that the job has committed, and that wait to become data files.
//!
//! A worker encodes its rows as a *chunk*, which is an Arrow stream under zstd. A few small chunks
//! fit in the sink's position. More go into a *piece*, an Avro file in the table's own storage, so
//! that they outlive the job's machine. Both forms are stored: a later release must read them.

use arrow::array::{AsArray, BooleanArray, RecordBatch};
use arrow::datatypes::{DataType, Field, Schema};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use leister::{Error, Result};
use leister_connect::iceberg::{Storage, Table, in_parallel, pack_chunks, unpack_chunks};
use leister_formats::Batch;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// The position is written with each commit, so it holds no more than this.
const MAX_INLINE_BYTES: usize = 32 << 10;
/// A spool is published without waiting for the roll interval when it has this much, or with a key
/// this many rows.
const FULL_BYTES: u64 = 64 << 20;
const FULL_KEYED_ROWS: u64 = 2 << 20;
/// About how much of a spool's pieces is fetched at once.
const FETCHED_BYTES: u64 = 16 << 20;

/// Some rows, decoded.
pub(super) struct Chunk {
    /// The rows, with the job's columns.
    pub rows: RecordBatch,
    /// Which of them only say that their key's row is deleted.
    pub is_deleted: BooleanArray,
}

impl Chunk {
    pub fn encode(batch: &Batch) -> Result<ByteBuf> {
        let retracts = (0..batch.rows.num_rows()).map(|row| batch.change(row).retracts());
        let (schema, mut columns, _) = batch.rows.clone().into_parts();
        columns.push(Arc::new(BooleanArray::new(retracts.collect(), None)));
        let mut fields = schema.fields().to_vec();
        fields.push(Field::new("", DataType::Boolean, false).into());
        let encode = || -> Result<_, Box<dyn std::error::Error>> {
            let rows = RecordBatch::try_new(Schema::new(fields).into(), columns)?;
            let mut stream = StreamWriter::try_new(Vec::new(), rows.schema_ref())?;
            stream.write(&rows)?;
            let mut compressor = zstd::bulk::Compressor::new(1)?;
            compressor.include_checksum(true)?;
            let mut bytes = compressor.compress(&stream.into_inner()?)?;
            bytes.shrink_to_fit();
            Ok(bytes.into())
        };
        encode().map_err(Error::failed)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let decode = || -> Result<_, Box<dyn std::error::Error>> {
            let stream = zstd::decode_all(bytes)?;
            let mut rows =
                StreamReader::try_new(&stream[..], None)?.next().ok_or("it is empty")??;
            let last =
                rows.remove_column(rows.num_columns().checked_sub(1).ok_or("it has no column")?);
            Ok(Self { rows, is_deleted: last.as_boolean_opt().ok_or("it has no changes")?.clone() })
        };
        decode()
            .map_err(|why| Error::failed(format!("the rows that wait for it are damaged: {why}")))
    }
}

/// The chunks of one snapshot, in their order: first those in pieces, and then the others.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spool {
    /// The names of the key's columns, if the rows are upserts.
    pub key: Vec<String>,
    pub rows: u64,
    bytes: u64,
    series: Vec<Series>,
    inline: Vec<ByteBuf>,
}

/// Pieces whose URLs differ only in their numbers. After a failure the sink begins a new series, so
/// that no URL is written twice.
#[derive(Clone, Serialize, Deserialize)]
struct Series {
    prefix: String,
    pieces: u32,
}

impl Spool {
    pub fn is_full(&self) -> bool {
        self.bytes >= FULL_BYTES || (!self.key.is_empty() && self.rows >= FULL_KEYED_ROWS)
    }

    pub fn push(&mut self, chunks: Vec<ByteBuf>, rows: u64) {
        self.rows += rows;
        self.bytes += chunks.iter().map(|chunk| chunk.len() as u64).sum::<u64>();
        self.inline.extend(chunks);
    }

    /// Whether it must [spill](Self::spill) before it is stored.
    pub fn is_too_large(&self) -> bool {
        self.inline.iter().map(|chunk| chunk.len()).sum::<usize>() > MAX_INLINE_BYTES
    }

    /// Moves the chunks that it holds to a piece, whose URL starts with `prefix`.
    pub fn spill(&mut self, storage: &Storage, prefix: String) -> Result<()> {
        let last = self.series.pop_if(|last| last.prefix == prefix);
        let mut series = last.unwrap_or(Series { prefix, pieces: 0 });
        let chunks = self.inline.drain(..).map(ByteBuf::into_vec);
        storage.put(&series.url(series.pieces), pack_chunks(chunks)?)?;
        series.pieces += 1;
        self.series.push(series);
        Ok(())
    }

    /// The URLs of its pieces.
    pub fn pieces(&self) -> Vec<String> {
        let urls =
            self.series.iter().flat_map(|series| (0..series.pieces).map(|at| series.url(at)));
        urls.collect()
    }

    /// Fetches all its chunks.
    pub fn read(&self, table: &Table) -> Result<Chunks> {
        let file = tempfile::tempfile_in(table.scratch_folder())?;
        let mut chunks = Chunks { file, ranges: Vec::new() };
        let pieces = self.pieces();
        let piece_bytes = self.bytes / pieces.len().max(1) as u64;
        let fetch =
            |url: &String| unpack_chunks(&table.storage.get(url)?).map_err(|why| why.at(url));
        for urls in pieces.chunks((FETCHED_BYTES / piece_bytes.max(1)).max(1) as usize) {
            in_parallel(urls, fetch)?.iter().flatten().try_for_each(|chunk| chunks.push(chunk))?;
        }
        self.inline.iter().try_for_each(|chunk| chunks.push(chunk))?;
        Ok(chunks)
    }
}

/// The chunks of a spool, in a temporary file.
pub(super) struct Chunks {
    file: File,
    ranges: Vec<Range<u64>>,
}

impl Chunks {
    fn push(&mut self, chunk: &[u8]) -> Result<()> {
        let start = self.ranges.last().map_or(0, |last| last.end);
        self.ranges.push(start..start + chunk.len() as u64);
        Ok(self.file.write_all_at(chunk, start)?)
    }

    pub fn decode(&self) -> impl Iterator<Item = Result<Chunk>> {
        self.ranges.iter().map(|range| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            self.file.read_exact_at(&mut bytes, range.start)?;
            Chunk::decode(&bytes)
        })
    }
}

impl Series {
    fn url(&self, piece: u32) -> String {
        format!("{}-{piece}.avro", self.prefix)
    }
}
