//! A snapshot in a bucket: parts of a few megabytes, which go up and come down side by side.

use super::bucket::Remote;
use super::piece::encode;
use crate::changelog::ledger::{RunInfo, StateId};
use crate::changelog::snapshot::Runs;
use crate::error::{Error, Result};
use crate::sync::lock;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Mutex;

pub(super) const SNAPSHOTS: &str = "snapshot";
const PART_BYTES: usize = 4 << 20;
/// More would take the bandwidth that commits need.
const UPLOAD_LANES: usize = 3;

/// The objects `PREFIX-000000` and so on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(in crate::changelog) struct Parts {
    pub(super) prefix: String,
    pub(super) count: u64,
    pub bytes: u64,
}

impl Parts {
    pub(super) fn name(&self, number: u64) -> String {
        format!("{}-{number:06}", self.prefix)
    }

    /// Takes about a part's worth of `runs`, if any are left.
    fn next(&mut self, runs: &mut Runs) -> Result<Option<(String, Bytes)>> {
        let (mut own, mut bytes) = (Vec::new(), 0);
        while bytes < PART_BYTES
            && let Some((state, run)) = runs.next().transpose()?
        {
            bytes += run.bytes().len();
            own.push((state, run));
        }
        if own.is_empty() {
            return Ok(None);
        }
        let (head, cargo): (Vec<_>, Vec<_>) = own
            .iter()
            .map(|(state, run)| {
                (RunInfo { state: *state, bytes: run.bytes().len() as u64 }, run.bytes())
            })
            .unzip();
        let name = self.name(self.count);
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes as u64);
        encode(&name, &head, &cargo).map(|bytes| Some((name, bytes)))
    }
}

impl Remote {
    /// Has `write` store each part. Nobody else may use the `prefix`.
    pub(super) fn upload(
        &self,
        prefix: String,
        runs: Runs,
        write: impl Fn(&str, Bytes) -> Result<()> + Sync,
    ) -> Result<Parts> {
        let source = Mutex::new(Ok::<_, Error>((Parts { prefix, ..Parts::default() }, runs)));
        let next = || match &mut *lock(&source) {
            Ok((parts, runs)) => parts.next(runs),
            Err(error) => Err(error.clone()),
        };
        let lane = || {
            while let Some((name, bytes)) = next()? {
                write(&name, bytes)?;
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            for _ in 0..self.bucket.lanes().min(UPLOAD_LANES) {
                scope.spawn(|| lane().unwrap_or_else(|error| *lock(&source) = Err(error)));
            }
        });
        lock(&source).as_ref().map(|(parts, _)| parts.clone()).map_err(Error::clone)
    }

    /// Gives `take` each run, in order.
    pub(super) fn download(
        &self,
        parts: &Parts,
        mut take: impl FnMut(StateId, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let read = |number| self.read::<Vec<RunInfo>>(&parts.name(number));
        self.in_order(0..parts.count, PART_BYTES as u64, read, |number, (head, cargo)| {
            let mut rest = &cargo[..];
            for RunInfo { state, bytes } in head {
                let missing = || self.damaged(&parts.name(number), "a run is missing");
                take(state, rest.split_off(..bytes as usize).ok_or_else(missing)?)?;
            }
            Ok(true)
        })
    }
}
