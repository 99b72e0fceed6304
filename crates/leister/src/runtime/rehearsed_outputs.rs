//! The outputs of a rehearsal, which print what they would write, and change nothing.

use crate::changelog::catalog::StateId;
use crate::codec::value::Blob;
use crate::connector::sink::SinkContext;
use crate::dataflow::Dataflow;
use crate::dataflow::parts::AnyExport;
use crate::dataflow::sinks::{AnySink, Staged};
use crate::disk::Disk;
use crate::error::Result;
use crate::files::ExportContext;
use crate::state::View;
use crate::sync::lock;
use crate::text::harmless;
use rustix::process::{Signal, getpid, kill_process};
use std::any::Any;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};

/// Prints a line of the output `name`.
pub(super) fn print(name: &str, line: &str) -> Result<()> {
    static STOP: Once = Once::new();
    match writeln!(std::io::stdout(), "{name}: {}", harmless(line)) {
        // The reader of stdout, such as `head`, has closed it. Only the command line rehearses, and
        // it takes this signal as a request to stop.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            STOP.call_once(|| _ = kill_process(getpid(), Signal::INT));
            Ok(())
        }
        written => Ok(written?),
    }
}

/// Replaces each sink with one that prints, and each export with one that does nothing.
pub(super) fn replace_outputs(Dataflow { parts, .. }: &mut Dataflow) {
    for sink in &mut parts.sinks {
        sink.part = Arc::new(PrintedSink { real: sink.part.clone(), waiting: Mutex::default() });
    }
    for export in &mut parts.exports {
        export.part = Arc::new(DisabledExport { real: export.part.clone() });
    }
}

/// A sink that prints its committed output in place of writing it.
struct PrintedSink {
    real: Arc<dyn AnySink>,
    waiting: Mutex<PreparedLines>,
}

/// The lines of one txid, which are printed once it has committed.
#[derive(Default)]
struct PreparedLines {
    txid: u64,
    lines: Vec<String>,
}

impl AnySink for PrintedSink {
    fn location(&self) -> String {
        self.real.location()
    }

    fn folder(&self) -> Option<PathBuf> {
        self.real.folder()
    }

    fn claim(&self, _: &SinkContext) -> Result<()> {
        Ok(())
    }

    fn encode_staged(&self, output: Box<dyn Any + Send>) -> Result<Blob> {
        self.real.encode_staged(output)
    }

    fn decode_staged(&self, bytes: Blob) -> Result<Box<dyn Any + Send>> {
        self.real.decode_staged(bytes)
    }

    fn show(&self, staged: Staged) -> Result<Vec<String>> {
        self.real.show(staged)
    }

    fn prepare(
        &self,
        staged: Vec<Staged>,
        _: Option<&Blob>,
        context: &SinkContext,
    ) -> Result<Option<Blob>> {
        let lines =
            staged.into_iter().map(|staged| self.show(staged)).collect::<Result<Vec<_>>>()?;
        *lock(&self.waiting) = PreparedLines { txid: context.txid(), lines: lines.concat() };
        Ok(None)
    }

    fn publish(&self, _: Option<&Blob>, context: &SinkContext) -> Result<()> {
        let PreparedLines { txid, lines } = std::mem::take(&mut *lock(&self.waiting));
        lines
            .iter()
            .filter(|_| txid <= context.txid())
            .try_for_each(|line| print(context.name(), line))
    }

    fn recover(&self, position: Option<&Blob>, context: &SinkContext) -> Result<()> {
        self.publish(position, context)
    }
}

/// An export that writes nothing. `print_differences` shows its rows instead.
struct DisabledExport {
    real: Arc<dyn AnyExport>,
}

impl AnyExport for DisabledExport {
    fn state(&self) -> &str {
        self.real.state()
    }

    fn location(&self) -> String {
        self.real.location()
    }

    fn claim(&self, _: &str, _: bool, _: &Disk) -> Result<()> {
        Ok(())
    }

    fn write(&self, _: &str, _: &View, _: StateId, _: ExportContext) -> Result<u64> {
        Ok(0)
    }

    fn show(&self, key: &[u8], value: &[u8]) -> Result<String> {
        self.real.show(key, value)
    }
}
