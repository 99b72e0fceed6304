//! Reading the rows of all members as if they were here, as of one txid.

use super::poll;
use super::protocol::Call;
use super::term::Term;
use crate::changelog::cursor::Cursor;
use crate::changelog::ledger::StateId;
use crate::changelog::run::{self, Run, blocks};
use crate::codec::key::{KEY_GROUPS, group_in};
use crate::codec::value::Blob;
use crate::error::{Error, Result};
use crate::network::{SILENCE, Wire};
use crate::state::{Reader, Storage, View};
use crate::sync::lock;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// How long a commit's rows can still be asked for after the next. They hold on to memory.
const RETENTION: Duration = Duration::from_secs(2);
/// Reads start small and double, so that a short scan stays short.
const FIRST_READ_BYTES: usize = 256;
const MAX_READ_BYTES: usize = 64 << 10;

/// A view that a reader keeps for as long as it likes, but not beyond the term. Otherwise a slow
/// one would keep the store from being opened again.
pub(super) struct Pin {
    pub txid: u64,
    view: Mutex<Option<Arc<View>>>,
}

/// This member's recent views.
pub(super) struct Views {
    storage: Arc<Storage>,
    /// Each with when the next took its place.
    recent: Mutex<VecDeque<(Option<Instant>, Arc<View>)>>,
    pins: Mutex<Option<Vec<Weak<Pin>>>>,
}

fn regrouping() -> Error {
    Error::unavailable("the cluster's members have changed meanwhile; try again")
}

impl Views {
    pub fn new(storage: Arc<Storage>) -> Self {
        let recent = Mutex::new([(None, storage.view())].into());
        Self { storage, recent, pins: Mutex::new(Some(Vec::new())) }
    }

    pub fn note_commit(&self) {
        let (pins, mut recent) = (lock(&self.pins), lock(&self.recent));
        recent.back_mut().into_iter().for_each(|last| last.0 = Some(Instant::now()));
        recent.extend(pins.as_ref().map(|_| (None, self.storage.view())));
    }

    /// Lets go of old views, and says whether any are left.
    pub fn expire(&self) -> bool {
        let (mut recent, current) = (lock(&self.recent), self.storage.view());
        recent.retain(|(replaced, _)| replaced.is_none_or(|at| at.elapsed() < RETENTION));
        // The same rows, without the runs that the store has taken in since.
        if let Some((_, last)) = recent.back_mut().filter(|last| last.1.txid == current.txid) {
            *last = current;
        }
        recent.len() > 1
    }

    fn pin(&self, view: Arc<View>) -> Arc<Pin> {
        let pins = &mut *lock(&self.pins);
        let pin = Arc::new(Pin { txid: view.txid, view: Mutex::new(pins.as_ref().map(|_| view)) });
        if let Some(pins) = pins {
            pins.retain(|pin| pin.strong_count() > 0);
            pins.push(Arc::downgrade(&pin));
        }
        pin
    }

    /// It waits if this member has yet to hear of that commit.
    pub fn pin_txid(&self, txid: u64) -> Result<Arc<Pin>> {
        let current = poll(SILENCE, || Some(self.storage.view()).filter(|view| view.txid >= txid));
        let earlier = || Some(lock(&self.recent).iter().find(|it| it.1.txid == txid)?.1.clone());
        let view = current.filter(|view| view.txid == txid).or_else(earlier);
        let gone = || Error::unavailable(format!("it does not have txid {txid} now; try again"));
        view.map(|view| self.pin(view)).ok_or_else(gone)
    }

    pub fn clear(&self) {
        let pins = lock(&self.pins).take();
        pins.iter().flatten().filter_map(Weak::upgrade).for_each(|pin| *lock(&pin.view) = None);
        lock(&self.recent).clear();
    }
}

impl Pin {
    fn view(&self) -> Result<Arc<View>> {
        lock(&self.view).clone().ok_or_else(regrouping)
    }

    /// About `bytes` of live rows, and whether more follow.
    pub fn read(
        &self,
        state: StateId,
        from: &[u8],
        to: &[u8],
        bytes: usize,
    ) -> Result<(Blob, bool)> {
        let (mut rows, mut run) = (self.view()?.range(state, from, Some(to))?, Run::default());
        rows.skip_deletions()?;
        while let Some(row) = rows.row().filter(|_| run.bytes().len() < bytes) {
            run.push(row);
            rows.advance().and_then(|()| rows.skip_deletions())?;
        }
        Ok((run.bytes().to_vec().into(), rows.row().is_some()))
    }
}

#[derive(Clone)]
pub(super) struct Spread(Arc<Sources>);

struct Sources {
    term: Arc<Term>,
    own: Arc<Pin>,
    /// For each member, the wire on which it keeps the txid pinned.
    wires: Vec<Mutex<Option<Wire>>>,
}

impl Spread {
    pub fn view(term: Arc<Term>, own: Arc<View>) -> Arc<View> {
        let (own, wires) =
            (term.views.pin(own), (0..term.layout.members).map(|_| Mutex::default()));
        let sources = Sources { wires: wires.collect(), own, term };
        Arc::new(View::of(sources.own.txid, Arc::new(Self(Arc::new(sources)))))
    }
}

impl Sources {
    fn owner(&self, group: u16) -> usize {
        self.term.charter.shares.iter().position(|share| share.contains(group)).unwrap_or(0)
    }

    /// All of the range must be one member's.
    fn read(&self, state: StateId, from: &[u8], to: &[u8], bytes: usize) -> Result<(Blob, bool)> {
        let member = self.owner(group_in(from));
        if member == self.term.layout.member {
            return self.own.read(state, from, to, bytes);
        }
        let (from, to, slot) =
            (from.to_vec().into(), to.to_vec().into(), &mut *lock(&self.wires[member]));
        let mut wire = slot.take().map_or_else(|| self.term.borrow_wire(member), Ok)?;
        let call = Call::Read { txid: self.own.txid, state, from, to, bytes };
        self.term.call(member, &mut wire, &call).inspect(|_| *slot = Some(wire))
    }
}

impl Drop for Sources {
    fn drop(&mut self) {
        for (member, slot) in self.wires.iter().enumerate() {
            if let Some(mut wire) = lock(slot).take()
                && wire.send(&Call::Release).is_ok()
            {
                self.term.return_wire(member, wire);
            }
        }
    }
}

impl Reader for Spread {
    fn get(&self, state: StateId, key: &[u8], value: &mut Vec<u8>) -> Result<bool> {
        if self.0.owner(group_in(key)) == self.0.term.layout.member {
            return self.0.own.view()?.get(state, key, value);
        }
        let run = Run::from_bytes(self.0.read(state, key, &[key, &[0]].concat(), 1)?.0.into_vec());
        Ok(run.get(key).and_then(|row| row.value).map(|it| value.extend_from_slice(it)).is_some())
    }

    fn range(&self, state: StateId, from: &[u8], to: Option<&[u8]>) -> Result<Box<dyn Cursor>> {
        let (sources, last) = (self.0.clone(), KEY_GROUPS.to_be_bytes());
        let (mut from, to) = (from.max(&[0, 0]).to_vec(), to.unwrap_or(&last).min(&last).to_vec());
        let mut bytes = FIRST_READ_BYTES;
        // A long read would otherwise come to the last members when they have moved on.
        if from == [0, 0] && to == last {
            for group in sources.term.charter.shares.iter().filter_map(|share| share.iter().next())
            {
                sources.read(state, &group.to_be_bytes(), &group.to_be_bytes(), 0)?;
            }
        }
        blocks(move |block: &mut Run| {
            while block.bytes().is_empty() && from < to {
                let (group, owner) = (group_in(&from), sources.owner(group_in(&from)));
                let next = (group..KEY_GROUPS).find(|&next| sources.owner(next) != owner);
                let end = next.unwrap_or(KEY_GROUPS).to_be_bytes().to_vec().min(to.clone());
                let (rows, has_more) = sources.read(state, &from, &end, bytes)?;
                let last_key = run::keys(&rows).last().filter(|_| has_more);
                from = last_key.map_or(end, |(key, _)| [key, &[0]].concat());
                (*block, bytes) = (Run::from_bytes(rows.into_vec()), MAX_READ_BYTES.min(4 * bytes));
            }
            Ok(())
        })
    }
}
