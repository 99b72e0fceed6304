//! The steps that read state, and the one that answers a query.

use crate::changelog::ledger::StateId;
use crate::codec::{Data, Key, Record, key, value};
use crate::error::{Error, Result};
use crate::io::outside::{Role, State, StateFactory};
use crate::runtime::operator::{Chunk, Flow, Operator, Outside, Setup, records};
use serde::Serialize;
use std::marker::PhantomData;
use std::sync::Arc;

/// Emits each record with the committed value of its key in a local state.
pub(crate) struct LocalGet<T, K, V> {
    pub state: StateId,
    pub key: Arc<dyn Fn(&T) -> K + Send + Sync>,
    pub value: PhantomData<V>,
}

impl<T: Record, K: Key, V: Data> Operator for LocalGet<T, K, V> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (view, mut row, mut bytes) = (flow.work.view.clone(), Vec::new(), Vec::new());
        flow.emit_with(|out| {
            records::<T>(chunk).drain(..).try_for_each(|record| {
                key::write_row(&(self.key)(&record), &mut row)?;
                let found = view.get(self.state, &row, &mut bytes)?;
                out.emit((record, found.then(|| value::decode::<V>(&bytes)).transpose()?));
                Ok(())
            })
        })
    }
}

/// Emits every committed row of a local state for each record.
pub(crate) struct LocalScan<T, K, V> {
    pub state: StateId,
    pub types: PhantomData<(T, K, V)>,
}

impl<T: Record, K: Key, V: Data> Operator for LocalScan<T, K, V> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let view = flow.work.view.clone();
        flow.emit_with(|out| {
            for record in records::<T>(chunk).iter() {
                for row in view.rows::<K, V>(self.state)? {
                    out.emit((record.clone(), row?));
                    if out.has_failed() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        })
    }

    fn reads(&self) -> bool {
        true
    }
}

pub(crate) type Retrieve<S, T, R> = dyn Fn(&mut S, &[T]) -> Result<Vec<R>> + Send + Sync;

/// Gathers its partition of a batch, and looks all of it up in an outside state at once.
pub(crate) struct OutsideGet<S, T, R> {
    outside: Outside,
    role: Role,
    factory: StateFactory<S>,
    retrieve: Arc<Retrieve<S, T, R>>,
    records: Vec<T>,
}

impl<S, T, R> OutsideGet<S, T, R> {
    pub fn new(
        name: &str,
        role: Role,
        factory: StateFactory<S>,
        retrieve: Arc<Retrieve<S, T, R>>,
        setup: &Setup,
    ) -> Self {
        Self { outside: setup.outside(name), role, factory, retrieve, records: Vec::new() }
    }
}

impl<S: State, T: Record, R: Record> Operator for OutsideGet<S, T, R> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let records = records::<T>(chunk);
        flow.work.vote.memory_bytes += size_of_val(&records[..]);
        self.records.append(records);
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        if self.records.is_empty() {
            return Ok(());
        }
        let context = self.outside.context(flow.work.batch, self.role);
        let results = self
            .outside
            .with_reader(&context, &self.factory, |state| (self.retrieve)(state, &self.records))?;
        if results.len() != self.records.len() {
            let (results, records) = (results.len(), self.records.len());
            return Err(Error::failed(format!(
                "the query gave {results} results for {records} records; give one for each"
            )));
        }
        flow.emit_with(|out| {
            out.emit_all(self.records.drain(..).zip(results));
            Ok(())
        })
    }
}

/// Adds each record to the query's reply, as a row: an array of its fields.
pub(crate) struct Reply<T>(pub PhantomData<T>);

impl<T: Record + Serialize> Operator for Reply<T> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        for record in records::<T>(chunk).iter() {
            let json = serde_json::to_string(record).map_err(Error::failed)?;
            flow.work.vote.memory_bytes += json.len() + 3;
            flow.work.reply.push(if json.starts_with('[') { json } else { format!("[{json}]") });
        }
        Ok(())
    }

    fn reads(&self) -> bool {
        true
    }
}
