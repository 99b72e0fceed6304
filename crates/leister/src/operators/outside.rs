//! The steps that write to an outside state. They run in a stage that waits for the previous
//! commit.

use crate::codec::Record;
use crate::error::Result;
use crate::fault::Point;
use crate::io::Emitter;
use crate::io::outside::{Role, Semantics, State, StateContext, StateFactory};
use crate::runtime::operator::{Chunk, Flow, Operator, Outside, Setup, records};
use std::sync::Arc;

pub(crate) type Updater<S, T, U> =
    dyn Fn(&mut S, Vec<T>, &mut Emitter<U>) -> Result<()> + Send + Sync;

/// Gathers its partition of a batch, and gives all of it to the updater.
pub(crate) struct PartitionPersist<S, T, U> {
    outside: Outside,
    role: Role,
    factory: StateFactory<S>,
    updater: Arc<Updater<S, T, U>>,
    state: Option<S>,
    records: Vec<T>,
}

impl<S, T, U> PartitionPersist<S, T, U> {
    pub fn new(
        name: &str,
        factory: StateFactory<S>,
        updater: Arc<Updater<S, T, U>>,
        setup: &Setup,
    ) -> Self {
        let role = Role::Writer { first_txid: setup.shared.first_txid(name) };
        Self {
            outside: setup.outside(name),
            role,
            factory,
            updater,
            state: None,
            records: Vec::new(),
        }
    }
}

impl<S: State, T: Record, U: Record> Operator for PartitionPersist<S, T, U> {
    fn push(&mut self, chunk: &mut dyn Chunk, _: &mut Flow) -> Result<()> {
        self.records.append(records(chunk));
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        let context: StateContext = self.outside.context(flow.work.batch, self.role);
        let state = match &mut self.state {
            Some(state) => state,
            none => none.insert((self.factory.make)(&context)?),
        };
        // What the updater makes of each record is several times the record.
        flow.work.vote.memory_bytes += 256 * self.records.len();
        self.outside.before_write(context.batch.txid, self.factory.semantics)?;
        state.begin_commit(&context)?;
        flow.emit_with(|out| (self.updater)(state, std::mem::take(&mut self.records), out))?;
        state.commit(&context)?;
        self.outside.reach(Point::AfterOutsideWrite, context.batch.txid)
    }
}

/// Passes records on to a committer, whose writes the job cannot see.
pub(crate) struct BeforeCommitter(pub Outside, pub Semantics);

impl Operator for BeforeCommitter {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        self.0.bind(flow.work.batch.txid, self.1)?;
        flow.emit(chunk)
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        self.0.before_write(flow.work.batch.txid, self.1)
    }
}

/// Follows a committer, so that a test can fail the batch just after its writes.
pub(crate) struct AfterCommitter(pub Outside);

impl Operator for AfterCommitter {
    fn push(&mut self, _: &mut dyn Chunk, _: &mut Flow) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        self.0.reach(Point::AfterOutsideWrite, flow.work.batch.txid)
    }

    fn reads(&self) -> bool {
        true
    }
}
