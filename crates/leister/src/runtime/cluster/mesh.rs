//! The wires between every two members, over which timely moves one generation's parcels.

use super::poll;
use super::protocol::{Purpose, Report};
use super::term::Term;
use crate::error::{Error, Result};
use crate::network::{SILENCE, Wire, Wires};
use crate::runtime::exchange::{self, Transport};
use crate::runtime::halt::Halt;
use crate::sync::lock;
use std::collections::BTreeMap;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use timely::communication::Hooks;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::allocator::{AllocatorBuilder, ProcessBuilder};

/// Timely's header is six big-endian numbers, and the fifth is the length of what follows.
const HEADER_BYTES: usize = 48;
const LENGTH_AT: usize = 32;
/// How long a member may take to call, since it may be busy with its store.
const PATIENCE: Duration = Duration::from_secs(60);

/// The wires that later members have opened, by generation and member.
#[derive(Default)]
pub(super) struct Arrivals(Mutex<BTreeMap<(u64, usize), Wire>>);

impl Arrivals {
    pub fn add(&self, generation: u64, member: usize, wire: Wire) {
        lock(&self.0).insert((generation, member), wire);
    }
}

pub(super) fn connect(term: &Arc<Term>, halt: &Halt, wires: &Wires) -> Result<Transport> {
    let (own, members, threads) = (term.layout.member, term.layout.members, term.layout.threads);
    if members == 1 {
        return exchange::between_threads(threads, false);
    }
    let mut streams = Vec::new();
    for member in 0..members {
        let wire = (member != own).then(|| meet(term, halt.number(), member)).transpose()?;
        wire.iter().for_each(|wire| [wires, &term.wires].iter().for_each(|all| all.add(wire)));
        let (term, halt) = (term.clone(), halt.clone());
        streams.push(wire.map(|wire| Guarded {
            wire,
            term,
            halt,
            member,
            message: Default::default(),
            has_ended: false,
        }));
    }
    let hooks = Hooks::default();
    let local =
        ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), hooks.spill.clone());
    let (builders, guard) =
        initialize_networking_from_sockets(local, streams, own, threads, hooks)?;
    Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(guard)))
}

/// The later of two members calls the earlier.
fn meet(term: &Term, generation: u64, member: usize) -> Result<Wire> {
    let address = &term.charter.addresses[member];
    let wire = if member > term.layout.member {
        let arrived = || match lock(&term.arrivals.0).remove(&(generation, member)) {
            None => term.reason().map(|_| None),
            wire => Some(wire),
        };
        let wire = poll(PATIENCE, arrived).flatten();
        wire.ok_or_else(|| Error::unavailable(format!("{address} has not started its workers")))?
    } else {
        let purpose =
            Purpose::Workers { term: term.charter.term, generation, member: term.layout.member };
        let wire = term.network.dial(address).and_then(|mut it| it.send(&purpose).map(|()| it));
        wire.map_err(Error::unavailable).inspect_err(|error| {
            term.report(&Report::Unreachable(error.to_string()));
            term.ends_within(2 * SILENCE);
        })?
    };
    wire.be_patient().map(|()| wire)
}

/// A wire as timely needs it. Timely panics when one fails, so this one never does: it passes on
/// whole messages only, and then a proper end. The workers wait until they are halted.
struct Guarded {
    wire: Wire,
    term: Arc<Term>,
    halt: Halt,
    member: usize,
    message: io::Cursor<Vec<u8>>,
    has_ended: bool,
}

impl Guarded {
    fn next_message(&mut self) -> io::Result<()> {
        let bytes = self.message.get_mut();
        bytes.resize(bytes.len().max(HEADER_BYTES), 0);
        self.wire.read_exact(&mut bytes[..HEADER_BYTES])?;
        match bytes[LENGTH_AT..].first_chunk().map_or(0, |length| u64::from_be_bytes(*length)) {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            length => {
                bytes.resize(HEADER_BYTES + length as usize, 0);
                self.wire.read_exact(&mut bytes[HEADER_BYTES..])
            }
        }
    }
}

impl Read for Guarded {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.message.position() == self.message.get_ref().len() as u64 && !self.has_ended {
            self.message.set_position(0);
            if self.next_message().is_err() {
                (*self.message.get_mut(), self.has_ended) = (vec![0; HEADER_BYTES], true);
                // A member that discards the generation hangs up, and this one may not know yet.
                if poll(SILENCE, || self.halt.is_set().then_some(())).is_none() {
                    let address = &self.term.charter.addresses[self.member];
                    self.term.end(format!("the workers of {address} are out of reach"));
                }
            }
        }
        self.message.read(buffer)
    }
}

impl Write for Guarded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.wire.write_all(bytes).unwrap_or_else(|_| self.wire.cut());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Guarded {
    fn try_clone(&self) -> io::Result<Self> {
        let (wire, term, halt) = (self.wire.clone(), self.term.clone(), self.halt.clone());
        Ok(Self { wire, term, halt, message: Default::default(), ..*self })
    }

    fn set_nonblocking(&self, _: bool) -> io::Result<()> {
        Ok(())
    }

    /// The wire is cut with its generation.
    fn shutdown(&self, _: Shutdown) -> io::Result<()> {
        Ok(())
    }
}
