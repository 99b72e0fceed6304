//! Steps that take one record at a time and remember nothing.
//!
//! Each gives an output the stamp of the input that it came from.

use super::groups::KeyOf;
use crate::codec::{Key, Record};
use crate::error::{Error, Result};
use crate::io::{Emitter, Trail};
use crate::runtime::operator::{Chunk, Flow, Operator, records};
use crate::runtime::stamp;
use std::marker::PhantomData;
use std::sync::Arc;

/// Keeps an error until the records before it have been passed on, so that an earlier one that is
/// bad further on is the one named. Says whether the step can go on.
#[cold]
fn goes_on(bad: &mut Vec<(usize, Error)>, index: usize, error: Error, keeps_letters: bool) -> bool {
    let goes_on = keeps_letters && error.can_be_set_aside();
    bad.push((index, error));
    goes_on
}

fn reject_all(bad: Vec<(usize, Error)>, flow: &mut Flow) -> Result<()> {
    bad.into_iter().try_for_each(|(index, error)| flow.reject(index, error))
}

pub(crate) struct Each<T, U, F> {
    function: Arc<F>,
    output: Vec<U>,
    input: PhantomData<T>,
}

impl<T, U, F> Each<T, U, F> {
    pub fn new(function: Arc<F>) -> Self {
        Self { function, output: Vec::new(), input: PhantomData }
    }
}

impl<T: Record, U: Record, F: Fn(&T, &mut Emitter<U>) -> Result<()>> Operator for Each<T, U, F> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (function, records) = (&*self.function, records::<T>(chunk));
        let (stamps, keeps_letters, mut bad) = (flow.stamps, flow.work.keeps_letters, Vec::new());
        let mut deliver = |output: &mut Vec<U>, trail: Trail| {
            let count = output.len();
            flow.emit_stamped(output, &|| {
                let stamps = stamps();
                trail.walk(count).map_while(|(_, marks)| stamps.get(marks - 1).copied()).collect()
            })
        };
        Emitter::run(&mut self.output, &mut deliver, |out| {
            out.expect_marks(records.len(), keeps_letters);
            for (index, record) in records.iter().enumerate() {
                out.mark();
                if let Err(error) = function(record, out) {
                    out.retract();
                    if !goes_on(&mut bad, index, error, keeps_letters) {
                        break;
                    }
                }
                if out.has_failed() {
                    break;
                }
            }
            Ok(())
        })??;
        reject_all(bad, flow)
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
        let (stamps, mut bad) = (flow.stamps, Vec::new());
        for (index, record) in records::<T>(chunk).drain(..).enumerate() {
            match (self.function)(record) {
                Ok(output) => self.output.push(output),
                Err(error) => {
                    if !goes_on(&mut bad, index, error, flow.work.keeps_letters) {
                        break;
                    }
                }
            }
        }
        let dropped = Vec::from_iter(bad.iter().map(|(index, _)| *index));
        let count = self.output.len();
        let later = flow.emit_stamped(&mut self.output, &|| {
            let mut stamps = stamp::without(stamps, &dropped);
            stamps.truncate(count);
            stamps
        });
        self.output.clear();
        later.and_then(|()| reject_all(bad, flow))
    }
}

pub(crate) struct Filter<T, F> {
    keep: Arc<F>,
    dropped: Vec<usize>,
    input: PhantomData<T>,
}

impl<T, F> Filter<T, F> {
    pub fn new(keep: Arc<F>) -> Self {
        Self { keep, dropped: Vec::new(), input: PhantomData }
    }
}

impl<T: Record, F: Fn(&T) -> Result<bool>> Operator for Filter<T, F> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (records, stamps, keeps_letters) =
            (records::<T>(chunk), flow.stamps, flow.work.keeps_letters);
        let (mut index, mut bad, mut is_going) = (0, Vec::new(), true);
        self.dropped.clear();
        records.retain(|record| {
            let keep = is_going
                && (self.keep)(record).unwrap_or_else(|error| {
                    is_going = goes_on(&mut bad, index, error, keeps_letters);
                    false
                });
            self.dropped.extend((!keep).then_some(index));
            index += 1;
            keep
        });
        flow.emit_stamped(records, &|| stamp::without(stamps, &self.dropped))?;
        reject_all(bad, flow)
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
