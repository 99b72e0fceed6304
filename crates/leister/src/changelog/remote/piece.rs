//! The pieces of a remote changelog. Each is one frame.

use super::bucket::Remote;
use super::rows::Parts;
use crate::changelog::file;
use crate::changelog::ledger::{Entry, Ledger, Link};
use crate::codec::value::Blob;
use crate::error::Result;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

pub(super) const PIECES: &str = "log";

/// Output that is committed but not published: by sink, its bytes in order.
pub(crate) type Output = BTreeMap<String, Vec<Vec<u8>>>;

/// What follows a piece's entries.
#[derive(Clone, Copy, Default)]
pub(in crate::changelog) struct Cargo<'a> {
    pub runs: &'a [&'a [u8]],
    pub output: Option<&'a Output>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Head {
    /// With its writer, as eight bytes. Clean-up knows it by its size, and leaves it for good.
    Fence(Blob),
    /// A fence that stops nobody, since the writer before had ended. Clean-up removes it.
    Handover(Blob),
    Piece(Box<Piece>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Piece {
    pub writer: u64,
    /// The piece before it that is no fence.
    pub previous: Option<Link>,
    /// The number of the latest piece with a base, which may be this one.
    pub base_at: u64,
    pub base: Option<Base>,
    pub entries: Vec<Entry>,
    /// How much output of each sink follows the runs.
    pub output: Vec<(String, u64)>,
    /// Whether its writer has ended with it.
    pub is_last: bool,
}

/// A whole state, as of the piece that its ledger names.
#[derive(Clone, Serialize, Deserialize)]
pub(in crate::changelog) struct Base {
    pub job: String,
    pub id: u64,
    pub ledger: Ledger,
    /// One for each member of a cluster.
    pub rows: Vec<Parts>,
}

impl Base {
    pub(super) fn bytes(&self) -> u64 {
        self.rows.iter().map(|parts| parts.bytes).sum()
    }

    /// The first piece that is not part of it.
    pub(super) fn end(&self) -> u64 {
        self.ledger.link.map_or(0, |link| link.number) + 1
    }
}

impl Head {
    pub fn writer(&self) -> u64 {
        match self {
            Self::Fence(writer) | Self::Handover(writer) => {
                writer.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
            }
            Self::Piece(piece) => piece.writer,
        }
    }
}

impl Piece {
    /// Splits what follows the head into the runs and each sink's output.
    pub fn unload<'a>(&'a self, cargo: &'a [u8]) -> (&'a [u8], Vec<(&'a str, &'a [u8])>) {
        let (mut runs, mut output) = (cargo, Vec::new());
        for (sink, bytes) in self.output.iter().rev() {
            let own;
            (runs, own) = runs.split_at(runs.len().saturating_sub(*bytes as usize));
            output.push((&**sink, own));
        }
        (runs, output)
    }
}

pub(super) fn name(number: u64) -> String {
    format!("{PIECES}/{number:020}")
}

/// An object is valid only under its own name.
pub(super) fn encode(name: &str, head: &impl Serialize, cargo: &[&[u8]]) -> Result<Bytes> {
    file::encode(xxh3_64(name.as_bytes()), head, cargo).map(Bytes::from)
}

impl Remote {
    /// An object's head and what follows it.
    pub(super) fn find<H: DeserializeOwned>(&self, name: &str) -> Result<Option<(H, Bytes)>> {
        let Some(bytes) = self.call(|bucket| bucket.get(name))? else { return Ok(None) };
        let place = format_args!("{}/{name}", self.location);
        match file::decode(xxh3_64(name.as_bytes()), &bytes, place)? {
            Some((head, cargo)) => Ok(Some((head, bytes.slice_ref(cargo)))),
            None => Err(self.damaged(name, "this piece is cut short or fails its checksum")),
        }
    }

    pub(super) fn read<H: DeserializeOwned>(&self, name: &str) -> Result<(H, Bytes)> {
        self.find(name)?.ok_or_else(|| self.damaged(name, "this piece is missing"))
    }

    /// The size of each piece, by its number.
    pub(super) fn pieces(&self) -> Result<BTreeMap<u64, u64>> {
        let number = |text: &str| {
            let number = text.strip_prefix(PIECES)?.strip_prefix('/')?.parse().ok()?;
            (name(number) == text).then_some(number)
        };
        let all = self.call(|bucket| bucket.list(PIECES))?;
        Ok(all.into_iter().filter_map(|(name, bytes)| Some((number(&name)?, bytes))).collect())
    }
}
