//! What a keyed step has emitted to one of its outlets and not yet passed on.

use crate::codec::Record;
use crate::error::Result;
use crate::io::CHUNK_RECORDS;
use crate::runtime::operator::Flow;
use crate::runtime::stamp::Stamp;
use std::any::Any;

pub(crate) struct Outbox<U> {
    outlet: usize,
    records: Vec<U>,
    stamps: Vec<Stamp>,
    /// How many of them come from callbacks that have succeeded.
    settled: usize,
}

pub(crate) trait AnyOutbox: Any {
    /// Ends a callback: keeps what it emitted or takes that back.
    fn settle(&mut self, keep: bool);
    fn pass_on(&mut self, at_least: usize, flow: &mut Flow) -> Result<()>;
}

impl<U> Outbox<U> {
    pub fn new(outlet: usize) -> Self {
        Self { outlet, records: Vec::new(), stamps: Vec::new(), settled: 0 }
    }

    #[inline]
    pub fn push(&mut self, record: U, stamp: Stamp) {
        self.records.push(record);
        self.stamps.push(stamp);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.records.len() >= CHUNK_RECORDS
    }
}

impl<U: Record> AnyOutbox for Outbox<U> {
    #[inline]
    fn settle(&mut self, keep: bool) {
        if !keep {
            self.records.truncate(self.settled);
            self.stamps.truncate(self.settled);
        }
        self.settled = self.records.len();
    }

    fn pass_on(&mut self, at_least: usize, flow: &mut Flow) -> Result<()> {
        if self.records.len() >= at_least {
            flow.emit_to(self.outlet, &mut self.records, &|| self.stamps.clone())?;
            self.settled = 0;
            self.settle(false);
        }
        Ok(())
    }
}
