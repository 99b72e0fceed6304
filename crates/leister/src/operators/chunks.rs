//! The operator behind `Stream::map_chunks`, which gives a function many records at once.

use crate::codec::Record;
use crate::connector::BatchInfo;
use crate::dataflow::chunk::{Chunk, records};
use crate::dataflow::operator::{Flow, Operator};
use crate::dataflow::record_info::RecordInfo;
use crate::error::{Error, Result};
use std::sync::Arc;

/// The output of [`Stream::map_chunks`](crate::Stream::map_chunks) for one chunk of input.
///
/// It starts empty. Fill it a record at a time with [`emit`](Self::emit) and
/// [`reject`](Self::reject), or a column at a time through its fields.
#[derive(Debug)]
pub struct ChunkOutput<U> {
    /// The records to emit.
    pub records: Vec<U>,
    /// For each record, the index of the input that it came from. The record gets that input's
    /// event time, and a later error names that input's line. If the records are
    /// [`Columns`](crate::columns::Columns), there is an origin for each of their rows.
    pub origins: Vec<u32>,
    /// Empty, or a new event time for each record, which must not be behind the watermark.
    pub times: Vec<i64>,
    /// The index of each input that is a bad record, with its error, in rising order.
    pub rejected: Vec<(usize, Error)>,
    batch: BatchInfo,
    split: u64,
    is_being_read: bool,
    keeps_dead_letters: bool,
    is_rehearsal: bool,
    /// What later steps have left of the previous chunk's output.
    spent: Vec<U>,
}

impl<U> ChunkOutput<U> {
    fn new(batch: BatchInfo, split: u64, keeps_dead_letters: bool) -> Self {
        Self {
            records: Vec::new(),
            origins: Vec::new(),
            times: Vec::new(),
            rejected: Vec::new(),
            batch,
            split,
            is_being_read: false,
            keeps_dead_letters,
            is_rehearsal: false,
            spent: Vec::new(),
        }
    }

    /// Emits a record that was made from the input at the index `origin`.
    #[inline]
    pub fn emit(&mut self, origin: usize, record: U) {
        self.records.push(record);
        self.origins.push(origin as u32);
    }

    /// Refuses the input at the index `origin`. With an [`Error::input`], it becomes a dead letter
    /// if the job keeps those. Otherwise the batch fails.
    pub fn reject(&mut self, origin: usize, error: Error) {
        self.rejected.push((origin, error));
    }

    /// The batch that the chunk is part of.
    pub fn batch(&self) -> BatchInfo {
        self.batch
    }

    /// Before any shuffle: the number of the chunk's split within its batch. One worker reads all of
    /// a split, and a source partition's later records are in splits with greater numbers.
    pub fn split(&self) -> u64 {
        self.split
    }

    /// Whether this worker is reading the chunk's [split](Self::split), so no shuffle has come between.
    pub fn is_being_read(&self) -> bool {
        self.is_being_read
    }

    /// Whether the job keeps dead letters. If not, the function can stop at the first bad record.
    pub fn keeps_dead_letters(&self) -> bool {
        self.keeps_dead_letters
    }

    /// Whether the run is a rehearsal, in which the function must change nothing outside the job.
    pub fn is_rehearsal(&self) -> bool {
        self.is_rehearsal
    }

    /// Fills [`records`](Self::records) with what later steps have left of the previous chunk's
    /// output, so that their memory can be reused. The caller must overwrite or remove them all.
    pub fn recycle(&mut self) -> &mut Vec<U> {
        std::mem::swap(&mut self.records, &mut self.spent);
        &mut self.records
    }

    /// An empty output for the same chunk, to hold intermediate results.
    pub fn scratch<V>(&self) -> ChunkOutput<V> {
        ChunkOutput {
            is_being_read: self.is_being_read,
            is_rehearsal: self.is_rehearsal,
            ..ChunkOutput::new(self.batch, self.split, self.keeps_dead_letters)
        }
    }
}

pub(crate) type ChunkFunction<T, U> = dyn Fn(&mut Vec<T>, &mut ChunkOutput<U>) + Send + Sync;

pub(crate) struct MapChunks<T, U> {
    function: Arc<ChunkFunction<T, U>>,
    /// Whether the function may change or take its input.
    takes_input: bool,
    /// The buffers of the previous chunk's output. Only `spent` is not empty.
    records: Vec<U>,
    origins: Vec<u32>,
    spent: Vec<U>,
}

impl<T, U> MapChunks<T, U> {
    pub fn new(function: Arc<ChunkFunction<T, U>>, takes_input: bool) -> Self {
        Self { function, takes_input, records: Vec::new(), origins: Vec::new(), spent: Vec::new() }
    }
}

impl<T: Record, U: Record> Operator for MapChunks<T, U> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let mut output = ChunkOutput {
            records: std::mem::take(&mut self.records),
            origins: std::mem::take(&mut self.origins),
            spent: std::mem::take(&mut self.spent),
            is_being_read: flow.work.is_reading,
            is_rehearsal: flow.work.rehearses,
            ..ChunkOutput::new(flow.work.batch, flow.work.split, flow.work.keeps_dead_letters)
        };
        (self.function)(records(chunk), &mut output);
        let ChunkOutput { mut records, mut origins, times, rejected, mut spent, .. } = output;
        let input_infos = flow.infos;
        let count = records.len().max(origins.len());
        flow.emit_counted(&mut records, count, &|| {
            let input_infos = input_infos();
            let infos = origins.iter().map(|&origin| input_infos.get(origin as usize).copied());
            if times.is_empty() {
                infos.map_while(|info| info).collect()
            } else {
                let timed = infos.zip(&times);
                timed
                    .map(|(info, &time)| info.unwrap_or(RecordInfo::NONE).with_time(time))
                    .collect()
            }
        })?;
        origins.clear();
        spent.clear();
        self.origins = origins;
        self.records = spent;
        self.spent = records;
        rejected.into_iter().try_for_each(|(index, error)| flow.reject(index, error))
    }

    fn reads(&self) -> bool {
        !self.takes_input
    }
}
