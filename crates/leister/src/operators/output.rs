//! The step that stages records for a sink, and the export of a state's rows.

use crate::changelog::cursor::decoded;
use crate::changelog::ledger::StateId;
use crate::codec::serializer::Codec;
use crate::codec::{Data, Key, Record, key};
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::io::files::{Desk, ExportRow, Format, Output};
use crate::io::sink::Sink;
use crate::runtime::dataflow::AnyExport;
use crate::runtime::operator::{Chunk, Flow, Operator, records};
use crate::runtime::sinks::Staged;
use crate::state::View;
use std::marker::PhantomData;
use std::sync::Arc;

pub(crate) struct Stage<T, S: Sink<T>> {
    sink: Arc<S>,
    index: usize,
    /// The split being staged, and its output so far.
    current: Option<(u64, S::Staged)>,
}

impl<T, S: Sink<T>> Stage<T, S> {
    pub fn new(sink: Arc<S>, index: usize) -> Self {
        Self { sink, index, current: None }
    }
}

impl<T: Record, S: Sink<T>> Operator for Stage<T, S> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (records, split) = (records::<T>(chunk), flow.work.split);
        if records.is_empty() {
            return Ok(());
        }
        if self.current.as_ref().is_some_and(|(current, _)| *current != split) {
            self.finish(flow)?;
        }
        let (_, staged) = self.current.get_or_insert_with(|| (split, S::Staged::default()));
        flow.work.vote.memory_bytes +=
            self.sink.stage(records, staged, &flow.work.batch).map_err(Error::firm)?;
        flow.work.vote.counts.written += records.len() as u64;
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        if let Some((split, output)) = self.current.take() {
            flow.work.vote.staged.push(Staged {
                sink: self.index,
                split,
                output: Box::new(output),
            });
        }
        Ok(())
    }

    fn reads(&self) -> bool {
        true
    }
}

pub(crate) struct Export<K, V, F> {
    pub state: String,
    pub output: Output<F>,
    pub codec: Codec<V>,
    pub keys: PhantomData<fn() -> K>,
}

impl<K: Key, V: Data, F: Format<ExportRow<K, V>>> AnyExport for Export<K, V, F> {
    fn state(&self) -> &str {
        &self.state
    }

    fn location(&self) -> String {
        self.output.absolute_folder()
    }

    fn claim(&self, name: &str, replace: bool, disk: &Disk) -> Result<()> {
        self.output.claim_for_export(name, replace, disk)
    }

    fn write(&self, name: &str, view: &View, state: StateId, desk: Desk) -> Result<u64> {
        let rows = decoded(view.scan_all(state)?, |row, value| {
            Ok(ExportRow { key: key::read_row::<K>(row)?, value: self.codec.decode(value)? })
        });
        self.output.export(name, rows, desk)
    }

    fn show(&self, row: &[u8], value: &[u8]) -> Result<String> {
        let (row, mut bytes) = (
            ExportRow { key: key::read_row::<K>(row)?, value: self.codec.decode(value)? },
            Vec::new(),
        );
        self.output.format.encode(&[row], &mut bytes)?;
        Ok(self.output.format.show(&bytes)?.join("\n"))
    }
}
