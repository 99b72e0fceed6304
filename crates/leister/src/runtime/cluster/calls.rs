//! Questions that a thread asks another member and waits for, and their answers.

use super::protocol::{Call, Purpose};
use super::spread::Pin;
use super::term::Term;
use crate::changelog::ledger::Entry;
use crate::error::{Error, Result, SentError};
use crate::network::Wire;
use crate::runtime::halt::Halt;
use crate::runtime::outside;
use crate::runtime::peers::PutBack;
use crate::runtime::shared::Shared;
use crate::sync::lock;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

const LEADER: usize = 0;

/// The wires that are open and not in use, by member.
pub(super) type Callers = Mutex<BTreeMap<usize, Vec<Wire>>>;

fn answer<T: Serialize>(wire: &mut Wire, outcome: Result<T>) -> Result<()> {
    wire.send(&outcome.map_err(SentError::from))
}

fn outcome<T: DeserializeOwned>(wire: &mut Wire) -> Result<T> {
    wire.receive::<Result<T, SentError>>()?.map_err(SentError::arrive)
}

impl Term {
    pub fn borrow_wire(&self, member: usize) -> Result<Wire> {
        if let Some(wire) = lock(&self.callers).get_mut(&member).and_then(Vec::pop) {
            return Ok(wire);
        }
        let mut wire =
            self.network.dial(&self.charter.addresses[member]).map_err(Error::unavailable)?;
        self.wires.add(&wire);
        wire.send(&Purpose::Calls { term: self.charter.term })?;
        wire.be_patient().map(|()| wire)
    }

    pub fn return_wire(&self, member: usize, wire: Wire) {
        lock(&self.callers).entry(member).or_default().push(wire);
    }

    pub fn call<T: DeserializeOwned>(
        &self,
        member: usize,
        wire: &mut Wire,
        call: &Call,
    ) -> Result<T> {
        let place = format_args!("the member {}", self.charter.addresses[member]);
        wire.send(call).and_then(|()| outcome(wire)).map_err(|error| error.at(place))
    }

    pub fn call_member<T: DeserializeOwned>(&self, member: usize, call: &Call) -> Result<T> {
        let mut wire = self.borrow_wire(member)?;
        self.call(member, &mut wire, call).inspect(|_| self.return_wire(member, wire))
    }

    pub fn ask_to_append(&self, halt: &Halt, entry: &Entry) -> Result<()> {
        halt.expect_current()?;
        if self.storage.changelog().ledger().implies(entry) {
            return Ok(());
        }
        self.call_member(LEADER, &Call::Append { generation: halt.number(), entry: entry.clone() })
    }

    pub fn ask_to_repair(&self, halt: &Halt, state: &str, put_back: PutBack) -> Result<()> {
        let (mut wire, generation) = (self.borrow_wire(LEADER)?, halt.number());
        let call = Call::Repair { generation, state: state.into() };
        if let Some(keys) = self.call::<Option<Vec<String>>>(LEADER, &mut wire, &call)? {
            let repaired = put_back(&Vec::from_iter(keys.iter().map(String::as_str)));
            answer(&mut wire, repaired.clone()).and(repaired)?;
            outcome::<Option<()>>(&mut wire)?;
        }
        self.return_wire(LEADER, wire);
        Ok(())
    }

    pub fn ask_for_savepoint(&self, name: &str, place: Option<&str>) -> Result<u64> {
        self.call_member(
            LEADER,
            &Call::Savepoint { name: name.into(), place: place.map(Into::into) },
        )
    }

    /// Returns when the wire fails.
    pub fn serve_calls(&self, shared: &Arc<Shared>, mut wire: Wire) -> Result<()> {
        self.wires.add(&wire);
        wire.be_patient()?;
        let mut pinned = None::<Arc<Pin>>;
        loop {
            match wire.receive()? {
                Call::Read { txid, state, from, to, bytes } => {
                    let pin = pinned.take().filter(|pin| pin.txid == txid);
                    let pin = pin.map_or_else(|| self.views.pin_txid(txid), Ok);
                    answer(
                        &mut wire,
                        pin.and_then(|it| pinned.insert(it).read(state, &from, &to, bytes)),
                    )
                }
                Call::Release => {
                    pinned = None;
                    Ok(())
                }
                Call::Append { generation, entry } => {
                    let halt = self.generation(generation);
                    answer(&mut wire, halt.and_then(|halt| halt.append(&self.storage, entry)))
                }
                Call::Repair { generation, state } => {
                    let put_back = &mut |keys: &[&str]| {
                        answer(&mut wire, Ok(Some(keys))).and_then(|()| outcome(&mut wire))
                    };
                    let halt = self.generation(generation);
                    let repaired =
                        halt.and_then(|it| outside::repair_for(shared, &it, &state, put_back));
                    answer(&mut wire, repaired.map(|()| None::<()>))
                }
                Call::Sighting => answer(&mut wire, Ok(shared.own_sighting())),
                Call::Savepoint { name, place } => {
                    answer(&mut wire, shared.savepoint(&name, place.as_deref()))
                }
            }?;
        }
    }
}
