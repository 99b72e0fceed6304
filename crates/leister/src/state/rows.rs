//! The rows of one state as a keyed step uses them: a table, with expiry, and a way to take back
//! what one record did.

use super::layers::Delta;
use super::schedule::{Quota, Schedule};
use super::table::{Slot, Table};
use super::ttl::{Ttl, UNSTAMPED, split_stamp};
use super::view::View;
use crate::changelog::cursor::Cursor;
use crate::changelog::shape::TimeDomain;
use crate::codec::serializer::Codec;
use crate::error::Result;
use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

/// The committed state under an access, and the time in both domains.
pub(crate) struct Moment {
    pub view: Arc<View>,
    pub clock_ms: i64,
    pub event_ms: i64,
}

impl Moment {
    #[inline]
    pub fn time(&self, domain: TimeDomain) -> i64 {
        match domain {
            TimeDomain::Event => self.event_ms,
            TimeDomain::Processing => self.clock_ms,
        }
    }
}

/// The rows that scans have read and that must be renewed or removed for it.
type Visited = Rc<RefCell<Vec<Vec<u8>>>>;

struct Expiry<V> {
    ttl: Ttl,
    /// Every row is in it, at its stamp or before.
    schedule: Schedule,
    visited: Visited,
    /// The expired value that was last returned.
    returned: Option<V>,
}

pub(crate) struct Rows<V> {
    pub table: Table<V>,
    expiry: Option<Expiry<V>>,
    /// The rows as they were before the current record, if it may have to be taken back.
    undo: Option<Vec<(Slot, Option<V>, i64)>>,
}

impl<V: Clone + 'static> Rows<V> {
    pub fn new(table: Table<V>, ttl: Option<(Ttl, Schedule)>, undoable: bool) -> Self {
        let expiry = ttl.map(|(ttl, schedule)| Expiry {
            ttl,
            schedule,
            visited: Visited::default(),
            returned: None,
        });
        Self { table, expiry, undo: undoable.then(Vec::new) }
    }

    #[inline]
    pub fn get(&mut self, row: &[u8], at: &Moment) -> Result<Option<&V>> {
        self.settle_visits(at)?;
        let Some(slot) = self.table.find(row, &at.view)? else { return Ok(None) };
        if self.expiry.is_some() && self.visit(slot, at) {
            return Ok(self.expiry.as_ref().and_then(|expiry| expiry.returned.as_ref()));
        }
        Ok(self.table.get(slot))
    }

    /// Renews or removes a row that is being read, and says whether it had expired.
    fn visit(&mut self, slot: Slot, at: &Moment) -> bool {
        let Some(ttl) = self.ttl().filter(|_| self.table.get(slot).is_some()) else { return false };
        let (stamp, now) = (self.table.stamp(slot), at.time(ttl.domain));
        let has_expired = ttl.has_expired(stamp, now);
        if has_expired {
            let value = self.change(slot).take().filter(|_| ttl.return_expired);
            if let Some(expiry) = &mut self.expiry {
                expiry.returned = value;
            }
        } else if ttl.refresh_on_read && stamp < now {
            self.change(slot);
            self.table.set_stamp(slot, now);
        }
        has_expired
    }

    #[inline]
    fn settle_visits(&mut self, at: &Moment) -> Result<()> {
        let Some(expiry) = &self.expiry else { return Ok(()) };
        for row in expiry.visited.take() {
            if let Some(slot) = self.table.find(&row, &at.view)? {
                self.visit(slot, at);
            }
        }
        Ok(())
    }

    #[inline]
    fn change(&mut self, slot: Slot) -> &mut Option<V> {
        if let Some(undo) = &mut self.undo {
            undo.push((slot, self.table.get(slot).cloned(), self.table.stamp(slot)));
        }
        self.table.change(slot)
    }

    /// Changes a row's value in place. `None` is no row.
    #[inline]
    pub fn update<R>(
        &mut self,
        row: &[u8],
        at: &Moment,
        change: impl FnOnce(&mut Option<V>) -> R,
    ) -> Result<R> {
        self.settle_visits(at)?;
        let slot = self.table.slot(row);
        self.table.load(&at.view)?;
        Ok(self.write(slot, row, at, change))
    }

    /// Adds a row that cannot exist yet, so nothing is read.
    pub fn append(&mut self, row: &[u8], at: &Moment, value: V) -> Result<()> {
        let slot = self.table.new_slot(row, &at.view)?;
        self.write(slot, row, at, |row| *row = Some(value));
        Ok(())
    }

    #[inline]
    fn write<R>(
        &mut self,
        slot: Slot,
        row: &[u8],
        at: &Moment,
        change: impl FnOnce(&mut Option<V>) -> R,
    ) -> R {
        let Some(ttl) = self.ttl() else { return change(self.change(slot)) };
        let stamp = self.table.get(slot).map(|_| self.table.stamp(slot));
        let (now, value) = (at.time(ttl.domain), self.change(slot));
        if !ttl.return_expired && stamp.is_some_and(|stamp| ttl.has_expired(stamp, now)) {
            *value = None;
        }
        let result = change(value);
        if let (true, None, Some(expiry)) = (value.is_some(), stamp, &mut self.expiry) {
            expiry.schedule.add(now, row);
        }
        self.table.set_stamp(slot, now.max(stamp.unwrap_or(now)));
        result
    }

    /// The rows from `from` up to but not including `to`, as they are now.
    pub fn scan(&mut self, from: &[u8], to: &[u8], at: &Moment) -> Result<Scan<V>> {
        self.settle_visits(at)?;
        let rows = self.table.range(from, to, &at.view)?;
        let expiry = self.expiry.as_ref();
        let expiry = expiry.map(|it| (it.ttl, at.time(it.ttl.domain), it.visited.clone()));
        Ok(Scan { rows, codec: self.table.codec().clone(), expiry })
    }

    /// Removes the rows from `from` up to but not including `to`.
    pub fn clear(&mut self, from: &[u8], to: &[u8], at: &Moment) -> Result<()> {
        let mut rows = self.table.range(from, to, &at.view)?;
        while let Some(row) = rows.row() {
            if row.value.is_some() {
                self.update(row.key, at, Option::take)?;
            }
            rows.advance()?;
        }
        Ok(())
    }

    pub fn ttl(&self) -> Option<Ttl> {
        self.expiry.as_ref().map(|expiry| expiry.ttl)
    }

    /// Ends a record or a timer, and either keeps what it did or takes that back.
    pub fn settle(&mut self, keep: bool, at: &Moment) -> Result<()> {
        self.settle_visits(at)?;
        let done = self.undo.iter_mut().flat_map(|undo| undo.drain(..));
        for (slot, value, stamp) in done.rev().filter(|_| !keep) {
            *self.table.change(slot) = value;
            self.table.set_stamp(slot, stamp);
        }
        Ok(())
    }

    /// Removes expired rows, up to `quota` for each key group. Returns when the next are due.
    pub fn sweep(&mut self, at: &Moment, quota: u32) -> Result<Option<(TimeDomain, i64)>> {
        let Some(Expiry { ttl, schedule, .. }) = &mut self.expiry else { return Ok(None) };
        let (now, mut quota, table) =
            (at.time(ttl.domain), Quota::new(quota, Default::default()), &mut self.table);
        if now != UNSTAMPED {
            schedule.begin_pass(now.saturating_sub(ttl.ms), &quota, &at.view)?;
            schedule.upcoming().iter().for_each(|due| table.expect(&due.row));
            while let Some(due) = schedule.next(&mut quota) {
                let slot = table.find(&due.row, &at.view)?;
                let Some(slot) = slot.filter(|&slot| table.get(slot).is_some()) else { continue };
                if table.stamp(slot) == UNSTAMPED {
                    table.change(slot);
                    table.set_stamp(slot, now);
                }
                match ttl.has_expired(table.stamp(slot), now) {
                    true => *table.change(slot) = None,
                    false => schedule.add(table.stamp(slot), &due.row),
                }
            }
        }
        Ok(schedule.earliest().map(|stamp| (ttl.domain, stamp.saturating_add(ttl.ms))))
    }

    /// Ends the batch. Returns the changes to the rows, and those to the schedule of expiry.
    pub fn seal(&mut self, txid: u64, view: &View) -> Result<[Option<Delta>; 2]> {
        let schedule = self.expiry.as_mut().map(|expiry| expiry.schedule.seal(txid, view));
        Ok([self.table.seal(txid, view)?, schedule.transpose()?.flatten()])
    }
}

/// Rows in key order, decoded one at a time. Later writes do not show in it.
pub(crate) struct Scan<V> {
    rows: Box<dyn Cursor>,
    codec: Codec<V>,
    expiry: Option<(Ttl, i64, Visited)>,
}

impl<V: 'static> Scan<V> {
    /// The next value, with what `read_key` makes of its row's key.
    pub fn next<E>(&mut self, read_key: impl Fn(&[u8]) -> Result<E>) -> Result<Option<(E, V)>> {
        while let Some(row) = self.rows.row() {
            let found = row.value.filter(|stored| self.visit(row.key, stored));
            let found = found.map(|value| Ok((read_key(row.key)?, self.codec.decode(value)?)));
            self.rows.advance()?;
            if found.is_some() {
                return found.transpose();
            }
        }
        Ok(None)
    }

    /// Says whether the row is to be seen.
    fn visit(&self, key: &[u8], stored: &[u8]) -> bool {
        let Some((ttl, now, visited)) = &self.expiry else { return true };
        let has_expired = ttl.has_expired(split_stamp(stored).1, *now);
        if if has_expired { ttl.return_expired } else { ttl.refresh_on_read } {
            visited.borrow_mut().push(key.to_vec());
        }
        !has_expired || ttl.return_expired
    }
}
