//! The engine's sinks and encoders that stand between a job's rows and a connector's batches.

use crate::data::batches::to_record_batch;
use crate::data::{Row, Value};
use arrow::datatypes::SchemaRef;
use leister::files::ExportRow;
use leister::format::{Encoder, FileType};
use leister::sink::{Sink, SinkContext};
use leister::{BatchInfo, Result};
use leister_formats::Batch;
use std::io::{Read, Write};
use std::path::PathBuf;

/// A sink of batches, as a sink of the records that `to_batch` takes.
pub(super) struct Batched<S, F> {
    pub sink: S,
    pub to_batch: F,
}

impl<T, S, F> Sink<T> for Batched<S, F>
where
    S: Sink<Batch>,
    F: Fn(&[T]) -> Result<Batch> + Send + Sync + 'static,
{
    type Staged = S::Staged;
    type Position = S::Position;

    fn stage(&self, records: &[T], staged: &mut S::Staged, batch: &BatchInfo) -> Result<usize> {
        self.sink.stage(&[(self.to_batch)(records)?], staged, batch)
    }

    fn prepare(
        &self,
        staged: Vec<S::Staged>,
        position: &mut S::Position,
        context: &SinkContext,
    ) -> Result<()> {
        self.sink.prepare(staged, position, context)
    }

    fn publish(&self, position: &S::Position, context: &SinkContext) -> Result<()> {
        self.sink.publish(position, context)
    }

    fn recover(&self, position: &S::Position, context: &SinkContext) -> Result<()> {
        self.sink.recover(position, context)
    }

    fn show(&self, staged: S::Staged) -> Result<Vec<String>> {
        self.sink.show(staged)
    }

    fn claim(&self, context: &SinkContext) -> Result<()> {
        self.sink.claim(context)
    }

    fn location(&self) -> String {
        self.sink.location()
    }

    fn folder(&self) -> Option<PathBuf> {
        self.sink.folder()
    }

    fn may_repeat(&self) -> bool {
        self.sink.may_repeat()
    }

    fn can_rewind(&self) -> bool {
        self.sink.can_rewind()
    }

    fn has_open_results(&self, position: &S::Position, context: &SinkContext) -> Result<bool> {
        self.sink.has_open_results(position, context)
    }
}

/// The sink that drops its records.
pub(super) struct Discard;

impl<T> Sink<T> for Discard {
    type Staged = ();
    type Position = ();

    fn stage(&self, _: &[T], (): &mut (), _: &BatchInfo) -> Result<usize> {
        Ok(0)
    }

    fn prepare(&self, _: Vec<()>, (): &mut (), _: &SinkContext) -> Result<()> {
        Ok(())
    }

    fn publish(&self, (): &(), _: &SinkContext) -> Result<()> {
        Ok(())
    }

    fn show(&self, (): ()) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn can_rewind(&self) -> bool {
        true
    }
}

/// An encoder of batches, as an encoder of a state's rows.
pub(super) struct Exported<E> {
    pub encoder: E,
    pub schema: SchemaRef,
}

impl<E: Encoder<Batch>> Encoder<ExportRow<Value, Row>> for Exported<E> {
    fn encode(&self, rows: &[ExportRow<Value, Row>], out: &mut Vec<u8>) -> Result<()> {
        let rows = to_record_batch(rows, &self.schema, |row, column| &row.value[column])?;
        self.encoder.encode(&[rows.into()], out)
    }
}

impl<E: FileType> FileType for Exported<E> {
    fn extension(&self) -> &'static str {
        self.encoder.extension()
    }

    fn header(&self) -> &[u8] {
        self.encoder.header()
    }

    fn needs_finalizing(&self) -> bool {
        self.encoder.needs_finalizing()
    }

    fn finalize(&self, encoded: &mut dyn Read, file: &mut (dyn Write + Send)) -> Result<()> {
        self.encoder.finalize(encoded, file)
    }

    fn show(&self, encoded: &[u8]) -> Result<Vec<String>> {
        self.encoder.show(encoded)
    }
}
