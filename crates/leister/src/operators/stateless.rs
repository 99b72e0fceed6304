//! Steps that take one record at a time and remember nothing.
//!
//! When a later step blames one of their outputs, each turns that into the input it came from, so
//! that the spout can name the line.

use super::groups::KeyOf;
use crate::codec::{Key, Record};
use crate::error::Result;
use crate::io::Emitter;
use crate::runtime::operator::{Chunk, Flow, Operator, records};
use std::marker::PhantomData;
use std::sync::Arc;

pub(crate) struct Each<T, U, F> {
    function: Arc<F>,
    output: Vec<U>,
    /// For each input record, how many records had been emitted before it.
    starts: Vec<usize>,
    input: PhantomData<T>,
}

impl<T, U, F> Each<T, U, F> {
    pub fn new(function: Arc<F>) -> Self {
        Self { function, output: Vec::new(), starts: Vec::new(), input: PhantomData }
    }
}

impl<T: Record, U: Record, F: Fn(&T, &mut Emitter<U>) -> Result<()>> Operator for Each<T, U, F> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (function, starts) = (&*self.function, &mut self.starts);
        starts.clear();
        let result = Emitter::run(&mut self.output, &mut |output| flow.emit(output), |out| {
            for (index, record) in records::<T>(chunk).iter().enumerate() {
                starts.push(out.count());
                function(record, out).map_err(|error| error.for_record(index))?;
                if out.has_failed() {
                    break;
                }
            }
            Ok(())
        });
        result.map_err(|e| {
            e.trace(|at| starts.partition_point(|&start| start <= at).checked_sub(1))
        })?
    }

    fn reads(&self) -> bool {
        true
    }
}

pub(crate) struct Map<T, U, F> {
    function: Arc<F>,
    output: Vec<U>,
    input: PhantomData<T>,
}

impl<T, U, F> Map<T, U, F> {
    pub fn new(function: Arc<F>) -> Self {
        Self { function, output: Vec::new(), input: PhantomData }
    }
}

impl<T: Record, U: Record, F: Fn(T) -> Result<U>> Operator for Map<T, U, F> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let own = records::<T>(chunk).drain(..).enumerate().try_for_each(|(index, record)| {
            self.output.push((self.function)(record).map_err(|error| error.for_record(index))?);
            Ok(())
        });
        // Even after an error, so that an earlier record that is bad further on is the one named.
        let later = flow.emit(&mut self.output);
        self.output.clear();
        later.and(own)
    }
}

pub(crate) struct Filter<T, F> {
    keep: Arc<F>,
    /// The input index of each record kept.
    kept: Vec<usize>,
    input: PhantomData<T>,
}

impl<T, F> Filter<T, F> {
    pub fn new(keep: Arc<F>) -> Self {
        Self { keep, kept: Vec::new(), input: PhantomData }
    }
}

impl<T: Record, F: Fn(&T) -> Result<bool>> Operator for Filter<T, F> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (records, mut index, mut own) = (records::<T>(chunk), 0, Ok(()));
        self.kept.clear();
        records.retain(|record| {
            let keep = own.is_ok()
                && (self.keep)(record).unwrap_or_else(|error| {
                    own = Err(error.for_record(index));
                    false
                });
            self.kept.extend(keep.then_some(index));
            index += 1;
            keep
        });
        flow.emit(records).map_err(|error| error.trace(|at| self.kept.get(at).copied())).and(own)
    }
}

/// Puts each record's key in front of it.
pub(crate) struct WithKeys<T, K>(pub KeyOf<T, K>);

impl<T: Record, K: Key> Operator for WithKeys<T, K> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let records = records::<T>(chunk);
        let keys = self.0.keys(records);
        flow.emit(&mut keys.into_iter().zip(records.drain(..)).collect::<Vec<_>>())
    }
}
