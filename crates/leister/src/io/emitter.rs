//! The collector that spouts and steps hand their records to.

use crate::error::{Error, Result};
use std::mem::ManuallyDrop;

/// Records travel between steps this many at a time, so that they stay in the processor's cache.
pub(crate) const CHUNK_RECORDS: usize = 1024;

type Deliver<'a, T> = dyn FnMut(&mut Vec<T>) -> Result<()> + 'a;

/// Takes any number of records and passes them on.
///
/// Emitting cannot fail. If a later step does, further records are dropped and the batch fails when
/// the caller returns.
pub struct Emitter<'a, T> {
    chunk: Vec<T>,
    /// Records that the next steps only looked at.
    spent: Vec<T>,
    delivered: usize,
    failure: Option<Error>,
    deliver: &'a mut Deliver<'a, T>,
}

impl<'a, T> Emitter<'a, T> {
    /// Runs `work`, and delivers what it emits. An error from `deliver` that names a record comes
    /// back naming its place among all that were emitted.
    pub(crate) fn run<R>(
        buffer: &mut Vec<T>,
        deliver: &'a mut Deliver<'a, T>,
        work: impl FnOnce(&mut Self) -> Result<R>,
    ) -> Result<Result<R>> {
        let chunk = std::mem::take(buffer);
        let mut this = Self { chunk, spent: Vec::new(), delivered: 0, failure: None, deliver };
        let own = work(&mut this);
        // Even after an error, so that an earlier record that is bad further on is the one named.
        this.flush();
        *buffer = this.chunk;
        this.failure.map_or(Ok(own), Err)
    }

    /// Runs `work`, and emits what `convert` makes of each record that it emits.
    pub(crate) fn adapt<U, R>(
        &mut self,
        buffer: &mut Vec<U>,
        convert: impl Fn(U) -> T,
        work: impl FnOnce(&mut Emitter<U>) -> Result<R>,
    ) -> Result<R> {
        let mut deliver = |chunk: &mut Vec<U>| {
            self.emit_all(chunk.drain(..).map(&convert));
            Ok(())
        };
        Emitter::run(buffer, &mut deliver, work)?
    }

    /// Emits one record.
    #[inline]
    pub fn emit(&mut self, record: T) {
        // With no path that drops it, the record can stay in registers. Going through the stack
        // doubled the cost of emitting a word.
        let record = ManuallyDrop::new(record);
        // A vector of empty records is never full.
        if size_of::<T>() == 0 && self.chunk.len() >= CHUNK_RECORDS {
            self.flush();
        }
        while self.chunk.len() >= self.chunk.capacity() {
            self.make_room();
        }
        self.chunk.push(ManuallyDrop::into_inner(record));
    }

    #[cold]
    fn make_room(&mut self) {
        if self.chunk.len() >= CHUNK_RECORDS {
            self.flush();
        }
        self.chunk.reserve(1);
    }

    /// Emits each of `records`.
    #[inline]
    pub fn emit_all(&mut self, records: impl IntoIterator<Item = T>) {
        records.into_iter().for_each(|record| self.emit(record));
    }

    /// Emits the record that `fill` writes over a used one, or over a new default, which saves
    /// allocating for types such as `String`.
    #[inline]
    pub fn emit_reusing(&mut self, fill: impl FnOnce(&mut T))
    where
        T: Default,
    {
        let mut record = self.spent.pop().unwrap_or_default();
        fill(&mut record);
        self.chunk.push(record);
        if self.chunk.len() >= CHUNK_RECORDS {
            self.send();
            self.spent.append(&mut self.chunk);
        }
    }

    /// How many records have been emitted.
    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.delivered + self.chunk.len()
    }

    #[inline]
    pub(crate) fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    #[inline(never)]
    fn send(&mut self) {
        let before = self.delivered;
        self.delivered += self.chunk.len();
        if self.failure.is_none() && !self.chunk.is_empty() {
            let result = (self.deliver)(&mut self.chunk);
            self.failure = result.err().map(|error| error.trace(|index| Some(before + index)));
        }
    }

    #[inline(never)]
    fn flush(&mut self) {
        self.send();
        self.chunk.clear();
    }
}
