//! The step that SQL adds: a function of whole chunks.

use crate::codec::Record;
use crate::error::{Error, Result};
use crate::io::BatchInfo;
use crate::runtime::operator::{Chunk, Flow, Operator, records};
use crate::runtime::stamp::Stamp;
use std::sync::Arc;

/// What a function made of a chunk.
#[derive(Debug)]
pub struct Mapped<U> {
    /// The batch that the chunk is in.
    pub batch: BatchInfo,
    /// Whether there is a point in going on after a bad record.
    pub keeps_letters: bool,
    /// The output. It comes with what is left of the last chunk's, which the function must clear.
    pub records: Vec<U>,
    /// For each of those, the index of the input that it came from.
    pub origins: Vec<u32>,
    /// For each of them or for none, a new event time, which must not be behind the watermark.
    pub times: Vec<i64>,
    /// The inputs that were refused, in order.
    pub bad: Vec<(usize, Error)>,
}

impl<U> Mapped<U> {
    /// An empty one for the same chunk.
    pub fn beside<V>(&self) -> Mapped<V> {
        let (records, origins, times, bad) = Default::default();
        Mapped {
            batch: self.batch,
            keeps_letters: self.keeps_letters,
            records,
            origins,
            times,
            bad,
        }
    }
}

pub(crate) type ChunkFunction<T, U> = dyn Fn(&mut Vec<T>, &mut Mapped<U>) + Send + Sync;

pub(crate) struct MapChunks<T, U> {
    pub function: Arc<ChunkFunction<T, U>>,
    /// Whether the function may take the records.
    pub takes: bool,
    pub spare: (Vec<U>, Vec<u32>),
}

impl<T: Record, U: Record> Operator for MapChunks<T, U> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (batch, keeps_letters, stamps) =
            (flow.work.batch, flow.work.keeps_letters, flow.stamps);
        let (output, origins) = std::mem::take(&mut self.spare);
        let mut mapped = Mapped {
            batch,
            keeps_letters,
            records: output,
            origins,
            times: Vec::new(),
            bad: Vec::new(),
        };
        (self.function)(records(chunk), &mut mapped);
        let Mapped { mut records, mut origins, times, bad, .. } = mapped;
        flow.emit_stamped(&mut records, &|| {
            let stamps = stamps();
            let own = origins.iter().map(|&origin| stamps.get(origin as usize).copied());
            match times.is_empty() {
                true => own.map_while(|stamp| stamp).collect(),
                false => own
                    .zip(&times)
                    .map(|(it, &time)| it.unwrap_or(Stamp::NONE).with_time(time))
                    .collect(),
            }
        })?;
        origins.clear();
        self.spare = (records, origins);
        bad.into_iter().try_for_each(|(index, error)| flow.reject(index, error))
    }

    fn reads(&self) -> bool {
        !self.takes
    }
}
