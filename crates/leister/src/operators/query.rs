//! The steps that read state, and the one that answers a query.

use crate::changelog::ledger::StateId;
use crate::codec::serializer::Codec;
use crate::codec::{Data, Key, Record, key};
use crate::error::{Error, Result};
use crate::io::outside::{Role, State, StateFactory};
use crate::runtime::operator::{Chunk, Flow, Operator, Outside, Setup, records};
use crate::runtime::stamp::{self, Stamp};
use serde::Serialize;
use std::marker::PhantomData;
use std::sync::Arc;

/// Emits each record with the committed value of its key in a local state.
pub(crate) struct LocalGet<T, K, V> {
    pub state: StateId,
    pub key: Arc<dyn Fn(&T) -> K + Send + Sync>,
    pub codec: Codec<V>,
}

impl<T: Record, K: Key, V: Data> Operator for LocalGet<T, K, V> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (mut row, mut bytes, mut found, mut dropped) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for (index, record) in records::<T>(chunk).drain(..).enumerate() {
            if let Err(error) = key::write_row(&(self.key)(&record), &mut row) {
                flow.reject(index, error)?;
                dropped.push(index);
                continue;
            }
            let is_there = flow.work.view.get(self.state, &row, &mut bytes)?;
            found.push((record, is_there.then(|| self.codec.decode(&bytes)).transpose()?));
        }
        let stamps = flow.stamps;
        flow.emit_stamped(&mut found, &|| stamp::without(stamps, &dropped))
    }
}

/// Emits every committed row of a local state for each record.
pub(crate) struct LocalScan<T, K, V> {
    pub state: StateId,
    pub codec: Codec<V>,
    pub types: PhantomData<(T, K)>,
}

impl<T: Record, K: Key, V: Data> Operator for LocalScan<T, K, V> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let view = flow.work.view.clone();
        flow.emit_with(|out| {
            for record in records::<T>(chunk).iter() {
                for row in view.rows::<K, V, _>(self.state, |bytes| self.codec.decode(bytes))? {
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
    stamps: Vec<Stamp>,
}

impl<S, T, R> OutsideGet<S, T, R> {
    pub fn new(
        name: &str,
        role: Role,
        factory: StateFactory<S>,
        retrieve: Arc<Retrieve<S, T, R>>,
        setup: &Setup,
    ) -> Self {
        Self {
            outside: setup.outside(name),
            role,
            factory,
            retrieve,
            records: Vec::new(),
            stamps: Vec::new(),
        }
    }
}

impl<S: State, T: Record, R: Record> Operator for OutsideGet<S, T, R> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let records = records::<T>(chunk);
        flow.work.vote.memory_bytes += size_of_val(&records[..]);
        self.stamps.extend(stamp::filled(flow.stamps, records.len()));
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
        let stamps = std::mem::take(&mut self.stamps);
        flow.emit_stamped(&mut Vec::from_iter(self.records.drain(..).zip(results)), &|| {
            stamps.clone()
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
