//! How a new writer gets its fence in.
//!
//! A refused write takes longer than one that succeeds, so a busy writer cannot be outrun. The new
//! one *knocks* instead, and the old one then leaves a number free for a while. Safety does not rest
//! on that, so a knock may be lost or left behind.

use super::bucket::Remote;
use super::piece::{self, Head, encode};
use crate::codec::value::Blob;
use crate::error::{Error, Result};
use bytes::Bytes;
use std::time::Duration;

const KNOCK: &str = "knock";
/// A writer looks for a knock before one piece in this many.
const LISTEN_EVERY: u64 = 16;
const PAUSE: Duration = Duration::from_millis(50);
/// A knock holds a writer up for at most this many pauses.
const PAUSES: u32 = 60;

fn fence(name: &str, writer: u64, is_lasting: bool) -> Result<Bytes> {
    let writer = Blob::from(writer.to_le_bytes());
    encode(name, &if is_lasting { Head::Fence(writer) } else { Head::Handover(writer) }, &[])
}

/// The size by which clean-up knows a fence that must stay.
pub(super) fn lasting_bytes() -> Result<u64> {
    Ok(fence("", 0, true)?.len() as u64)
}

/// Returns the number of a new fence that nothing follows.
pub(super) fn put(remote: &Remote, writer: u64) -> Result<u64> {
    let create = |name: &str, is_lasting| {
        let bytes = fence(name, writer, is_lasting)?;
        remote.call(|bucket| bucket.create(name, bytes))
    };
    let (mut placed, mut has_knocked) = (None, false);
    loop {
        let end = remote.pieces()?.last_key_value().map_or(0, |(&number, _)| number);
        // Otherwise this process was so slow that it took a number which clean-up had freed.
        if placed == Some(end) {
            if has_knocked {
                let _ = remote.bucket.remove(&[KNOCK.into()]);
            }
            return match create(&piece::name(end), true)? {
                false => Ok(end),
                true if remote.pieces()?.keys().any(|&number| number > end) => continue,
                true => Err(Error::usage(format!(
                    "{}: this store overwrites an object even when told not to, so it cannot keep \
                     a second writer out; use one with conditional writes (If-None-Match)",
                    remote.location
                ))),
            };
        }
        let has_ended = end == 0
            || matches!(remote.find(&piece::name(end)), Ok(Some((Head::Piece(it), _))) if it.is_last);
        if create(&piece::name(end + 1), !has_ended)? {
            placed = Some(end + 1);
        } else if !remote.bucket.has_one_writer() {
            has_knocked = true;
            let _ = create(KNOCK, false);
            std::thread::sleep(PAUSE);
        }
    }
}

/// If somebody has knocked, waits a while for them to take the number `next`.
pub(super) fn give_way(remote: &Remote, next: u64) {
    let exists = |name: &str| remote.bucket.get(name).map(|found| found.is_some());
    let listens = next.is_multiple_of(LISTEN_EVERY) && !remote.bucket.has_one_writer();
    if !listens || !exists(KNOCK).unwrap_or(false) {
        return;
    }
    for _ in 0..PAUSES {
        if exists(&piece::name(next)).unwrap_or(true) {
            return;
        }
        std::thread::sleep(PAUSE);
    }
    let _ = remote.bucket.remove(&[KNOCK.into()]);
}

#[cfg(test)]
mod tests {
    use super::super::bucket::Bucket;
    use super::super::simulated::SimulatedBucket;
    use super::super::{Cargo, Shipper};
    use super::*;
    use crate::changelog::Recovered;
    use crate::disk::simulated::SimulatedDisk;
    use std::collections::BTreeMap;
    use std::sync::Arc;

    /// Its writes take as long as ten of the other writer's commits.
    struct Far(SimulatedBucket);

    impl Bucket for Far {
        fn create(&self, name: &str, bytes: Bytes) -> Result<bool> {
            std::thread::sleep(Duration::from_millis(10));
            self.0.create(name, bytes)
        }

        fn get(&self, name: &str) -> Result<Option<Bytes>> {
            self.0.get(name)
        }

        fn list(&self, folder: &str) -> Result<BTreeMap<String, u64>> {
            self.0.list(folder)
        }

        fn remove(&self, names: &[String]) -> Result<()> {
            self.0.remove(names)
        }
    }

    fn writer(bucket: &SimulatedBucket) -> Shipper {
        let folder = Recovered::open(SimulatedDisk::default().disk(), "/state".as_ref(), "", false);
        Shipper::take_over(bucket.remote(), &mut folder.unwrap(), true).unwrap()
    }

    fn commit(writer: &Shipper, times: u32) -> Result<()> {
        (0..times).try_for_each(|_| {
            std::thread::sleep(Duration::from_millis(1));
            writer.turn().ship(Vec::new(), Cargo::default(), None, false).map(drop)
        })
    }

    #[test]
    fn a_fenced_writer_knows_it_before_and_after_its_next_commit() {
        let bucket = SimulatedBucket::new(0);
        let old = writer(&bucket);
        old.expect_unfenced().unwrap();
        writer(&bucket);
        for outcome in [old.expect_unfenced(), commit(&old, 1), old.expect_unfenced()] {
            assert!(outcome.unwrap_err().is_fenced());
        }
    }

    #[test]
    fn a_slow_writer_takes_over_from_a_busy_one() {
        let bucket = SimulatedBucket::new(0);
        let old = writer(&bucket);
        let busy = std::thread::spawn(move || commit(&old, 20_000));
        let fence = put(&Remote::new(Arc::new(Far(bucket.clone())), "far".into(), 0), 7).unwrap();
        assert!(busy.join().unwrap().unwrap_err().is_fenced());
        assert!(bucket.remote().pieces().unwrap().into_keys().eq(1..=fence));
        assert_eq!(bucket.get(KNOCK).unwrap(), None);
    }

    #[test]
    fn a_knock_that_is_left_behind_stops_nobody() {
        let bucket = SimulatedBucket::new(0);
        bucket.create(KNOCK, Bytes::new()).unwrap();
        commit(&writer(&bucket), 40).unwrap();
        assert_eq!(bucket.get(KNOCK).unwrap(), None);
    }
}
