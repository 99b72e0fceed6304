//! A job whose outputs print what they would write, and touch nothing.

use super::dataflow::{AnyExport, Dataflow};
use super::shared::Shared;
use super::sinks::{AnySink, Staged};
use crate::changelog::ledger::StateId;
use crate::codec::value::Blob;
use crate::disk::Disk;
use crate::error::{Error, Result};
use crate::io::files::Desk;
use crate::io::sink::SinkContext;
use crate::state::{Difference, View};
use crate::sync::lock;
use crate::text::harmless;
use std::any::Any;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};

fn print(name: &str, line: &str) -> Result<()> {
    static STOP: Once = Once::new();
    match writeln!(std::io::stdout(), "{name}: {}", harmless(line)) {
        // Its reader, such as `head`, has had enough. Only a command rehearses, and it takes this
        // signal as a request to stop.
        Err(error) if error.kind() == ErrorKind::BrokenPipe => {
            STOP.call_once(|| drop(signal_hook::low_level::raise(signal_hook::consts::SIGINT)));
            Ok(())
        }
        written => Ok(written?),
    }
}

pub(super) fn disarm(Dataflow { parts, .. }: &mut Dataflow) {
    for sink in &mut parts.sinks {
        sink.part = Arc::new(PrintedSink { real: sink.part.clone(), waiting: Mutex::default() });
    }
    for export in &mut parts.exports {
        export.part = Arc::new(IdleExport(export.part.clone()));
    }
}

impl Shared {
    /// Prints how the rows of each export and view differ from those in `before`.
    pub(crate) fn print_differences(&self, before: &View) -> Result<()> {
        let (parts, after) = (&self.dataflow.parts, self.storage.view());
        // Dropped rows are gone before the job starts, so they cannot be listed.
        let warn_of_loss = |name: &str, state: &str| {
            let is_empty = before.scan(self.state_id(state)?, &[], None)?.row().is_none();
            match is_empty && !self.options.dropped.is_empty() {
                true => print(name, "- any earlier rows, since its state starts empty"),
                false => Ok(()),
            }
        };
        for export in &parts.exports {
            warn_of_loss(&export.name, export.part.state())?;
            before.differences(&after, self.state_id(export.part.state())?, |it: Difference| {
                print(&export.name, &format!("{} {}", it.sign, export.part.show(it.key, it.value)?))
            })?;
        }
        parts.views.iter().try_for_each(|name| {
            warn_of_loss(name, name)?;
            before.differences(&after, self.state_id(name)?, |it: Difference| {
                print(name, &format!("{} {}", it.sign, it.json()?))
            })
        })
    }
}

struct PrintedSink {
    real: Arc<dyn AnySink>,
    /// A txid with its lines.
    waiting: Mutex<(u64, Vec<String>)>,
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

    fn pack(&self, output: Box<dyn Any + Send>) -> Result<Blob> {
        self.real.pack(output)
    }

    fn unpack(&self, bytes: Blob) -> Result<Box<dyn Any + Send>> {
        self.real.unpack(bytes)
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
        let lines = staged.into_iter().map(|it| self.show(it)).collect::<Result<Vec<_>>>()?;
        *lock(&self.waiting) = (context.txid(), lines.concat());
        Ok(None)
    }

    fn publish(&self, _: Option<&Blob>, context: &SinkContext) -> Result<()> {
        let (txid, lines) = std::mem::take(&mut *lock(&self.waiting));
        lines
            .iter()
            .filter(|_| txid <= context.txid())
            .try_for_each(|line| print(context.name(), line))
    }

    fn recover(&self, position: Option<&Blob>, context: &SinkContext) -> Result<()> {
        self.publish(position, context)
    }
}

struct IdleExport(Arc<dyn AnyExport>);

impl AnyExport for IdleExport {
    fn state(&self) -> &str {
        self.0.state()
    }

    fn location(&self) -> String {
        self.0.location()
    }

    fn claim(&self, _: &str, _: bool, _: &Disk) -> Result<()> {
        Ok(())
    }

    fn write(&self, _: &str, _: &View, _: StateId, _: Desk) -> Result<u64> {
        Ok(0)
    }

    fn show(&self, key: &[u8], value: &[u8]) -> Result<String> {
        self.0.show(key, value)
    }
}

/// Checks that nothing but its sinks and exports can change the world.
pub(crate) fn expect_harmless(dataflow: &Dataflow) -> Result<()> {
    use crate::io::spout::Replay::{AtLeastOnce, AtMostOnce};
    let mut spouts = dataflow.parts.spouts.iter();
    if let Some(spout) = spouts.find(|it| matches!(it.part.replay(), AtLeastOnce | AtMostOnce)) {
        return Err(Error::usage(format!(
            "--rehearse would take records from the spout {:?} for good; rehearse on a file or a log",
            spout.name
        )));
    }
    dataflow.outside_writers.first().map_or(Ok(()), |name| {
        Err(Error::usage(format!(
            "--rehearse cannot keep {name:?} from writing to its database; run the job on a \
             restored savepoint, with a copy of that database"
        )))
    })
}
