//! Parcels: records on their way from one stage to a partition of another.

use super::operator::{Chunk, Flow, records};
use super::spouts::Note;
use super::stamp::Stamp;
use crate::codec::Data;
use crate::codec::value::{self, Blob};
use crate::error::Result;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::any::Any;

/// The stage that notes are addressed to.
pub(super) const NOTES: usize = usize::MAX;

pub(crate) type Decode = fn(&[u8]) -> Result<Box<dyn Chunk>>;

pub(crate) fn decode<T: Data>(bytes: &[u8]) -> Result<Box<dyn Chunk>> {
    Ok(Box::new(value::decode::<Vec<T>>(bytes)?))
}

/// A stage, and one of its senders.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Port {
    pub stage: usize,
    pub sender: usize,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Parcel {
    pub port: Port,
    pub partition: usize,
    /// Set by the sender: the worker that holds that partition for this batch.
    pub worker: usize,
    pub txid: u64,
    pub order: Order,
    payload: Payload,
    stamps: Vec<Stamp>,
}

/// A stage takes its parcels in this order, so records of one split, and one source partition's
/// splits, stay in order whichever worker read them.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Order {
    pub split: u64,
    pub from_stage: usize,
    pub from_worker: usize,
    pub sequence: u64,
}

/// Between threads records stay objects. They become bytes only if the transport asks.
pub(crate) enum Payload {
    Objects {
        chunk: Box<dyn Chunk>,
        encode: fn(&dyn Chunk) -> Result<Blob>,
    },
    /// An error is carried to the receiver, since the transport has no way to report one.
    Bytes(Result<Blob, String>),
}

impl Payload {
    pub fn new<T: Data>(records: Vec<T>) -> Self {
        Self::Objects {
            chunk: Box::new(records),
            encode: |chunk| value::encode(&(chunk as &dyn Any).downcast_ref::<Vec<T>>()),
        }
    }
}

impl Parcel {
    pub fn new(
        port: Port,
        partition: usize,
        split: u64,
        payload: Payload,
        stamps: Vec<Stamp>,
    ) -> Self {
        Self {
            port,
            stamps,
            partition,
            worker: 0,
            txid: 0,
            order: Order { split, ..Order::default() },
            payload,
        }
    }

    /// Tells another process's worker what this one has learned about a batch's time.
    pub(super) fn of_note(note: &Note, txid: u64, worker: usize) -> Self {
        let (port, payload) = (Port { stage: NOTES, sender: 0 }, Payload::new(vec![note.clone()]));
        Self { worker, txid, ..Self::new(port, 0, 0, payload, Vec::new()) }
    }

    pub(super) fn into_notes(self) -> Result<Vec<Note>> {
        match self.payload {
            Payload::Bytes(bytes) => value::decode(&bytes.map_err(crate::Error::failed)?),
            Payload::Objects { mut chunk, .. } => Ok(std::mem::take(records(&mut *chunk))),
        }
    }

    /// Pushes the records into the receiving stage.
    pub fn deliver(self, decode: &[Decode], flow: &mut Flow) -> Result<()> {
        let mut chunk = match self.payload {
            Payload::Objects { chunk, .. } => chunk,
            Payload::Bytes(bytes) => {
                decode[self.port.sender](&bytes.map_err(crate::Error::failed)?)?
            }
        };
        (flow.work.split, flow.work.sender) = (self.order.split, self.port.sender);
        flow.emit_stamped(&mut *chunk, &|| self.stamps.clone())
    }
}

impl Clone for Payload {
    fn clone(&self) -> Self {
        match self {
            Self::Objects { chunk, encode } => {
                Self::Objects { chunk: chunk.duplicate(), encode: *encode }
            }
            Self::Bytes(bytes) => Self::Bytes(bytes.clone()),
        }
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Objects { chunk, encode } => {
                encode(&**chunk).map_err(|e| e.to_string()).serialize(out)
            }
            Self::Bytes(bytes) => bytes.serialize(out),
        }
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(from).map(Self::Bytes)
    }
}
